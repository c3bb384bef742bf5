"""Learner and DataModule under a Trainer of the user's own."""

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from quiet_trainer import trainer
from sklearn import datasets, linear_model, metrics
from sklearn.preprocessing import scale
from torch.optim.lr_scheduler import CosineAnnealingLR
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset

from thetalab import DataModule, Learner
from thetalab.errors import UserError
from thetalab.models import MLP, KMeans, Linear, Logistic
from thetalab.optim import Scheduler

RAW, LABELS = datasets.load_wine(return_X_y=True)
X, Y = torch.tensor(scale(RAW), dtype=torch.float32), torch.tensor(LABELS)
L2 = 30  # large, so that a penalty divided by the batch's size would show

pytestmark = [
    pytest.mark.filterwarnings("ignore:::lightning"),
    pytest.mark.usefixtures("seeded_torch"),
]


def loader(*tensors, **options):
    return DataLoader(TensorDataset(*tensors or (X, Y)), **{"batch_size": 32} | options)


def optimum(rows=slice(None), weight=None):
    peer = linear_model.LogisticRegression(C=1 / L2, tol=1e-10, solver="newton-cg")
    return peer.fit(X[rows].double(), Y[rows], sample_weight=weight).coef_


@pytest.mark.parametrize(
    ("optimizer", "error"),
    [("auto", 1e-4), ("lbfgs", 1e-4), ("full_batch", 1e-3), ("adam", 0.02), ("sgd", 0.02)],
)
def test_an_ordinary_loader_reaches_scikit_learns_optimum(optimizer, error):
    learner = Learner(Logistic(13, 3, l2=L2), optimizer)
    trainer(max_epochs=25).fit(learner, loader(shuffle=True))
    assert learner.model.weight.dtype == X.dtype
    np.testing.assert_allclose(learner.model.weight.detach(), optimum(), atol=error)


def test_the_rows_are_those_that_the_loader_can_give():
    rows, weight = list(range(0, 178, 2)), torch.rand(178)
    learner = Learner(Logistic(13, 3, l2=L2))
    batches = loader(X, Y, weight, sampler=SubsetRandomSampler(rows), drop_last=True)
    trainer(max_epochs=25).fit(learner, batches)
    assert learner.result.status == "converged"
    expected = optimum(rows, weight[rows])
    np.testing.assert_allclose(learner.model.weight.detach(), expected, atol=1e-4)


def test_rows_that_do_not_fit_in_memory_are_read_again(monkeypatch):
    monkeypatch.setattr("thetalab.training.data._HELD_BYTES", 100)
    monkeypatch.setattr("thetalab.training.data._READ_ROWS", 50)
    learner = Learner(Logistic(13, 3, l2=L2))
    trainer(max_epochs=25).fit(learner, DataLoader([*zip(X, Y, strict=True)], batch_size=64))
    assert learner.solver.objective.rows.stream is not None
    np.testing.assert_allclose(learner.model.weight.detach(), optimum(), atol=1e-4)


@pytest.mark.parametrize(("optimizer", "steps"), [("adam", 18), ("sgd", 18), ("lbfgs", 3)])
def test_an_epoch_is_a_pass(optimizer, steps):
    learner, driver = Learner(MLP(13, 3, hidden_layer_sizes=4), optimizer), trainer(max_epochs=3)
    driver.fit(learner, loader())
    assert (driver.current_epoch, driver.global_step) == (3, steps)
    assert learner.automatic_optimization == (optimizer == "adam")
    assert (learner.result.status, learner.result.iterations) == ("max_iter", 3)


def test_what_is_logged_and_predicted(tmp_path):
    learner = Learner(Logistic(13, 3), "adam", lr=0.01)
    driver = trainer(max_epochs=2, logger=CSVLogger(tmp_path))
    driver.fit(learner, loader(X[::2], Y[::2]), loader(X[1::2], Y[1::2]))
    model, logged = learner.model, {k: v.item() for k, v in driver.callback_metrics.items()}
    with torch.no_grad():
        chances, cost = model.probabilities(X[1::2]), model.objective(X[::2], Y[::2]).item()
    assert logged["cost"] == pytest.approx(cost, rel=1e-5)
    assert logged["val_error"] == pytest.approx(metrics.log_loss(Y[1::2], chances), rel=1e-5)
    assert logged["val_accuracy"] == metrics.accuracy_score(Y[1::2], chances.argmax(1))
    written = pd.read_csv(f"{driver.log_dir}/metrics.csv")
    assert written.cost.count() == written.val_error.count() == 2
    assert torch.equal(torch.cat(driver.predict(learner, loader(X[1::2]))), chances.argmax(1))
    scored = driver.test(learner, loader(X[1::2], Y[1::2]), verbose=False)[0]
    assert scored["test_accuracy"] == pytest.approx(logged["val_accuracy"])


def test_stock_callbacks_and_schedulers(tmp_path):
    noise = torch.randint(2, (178,))
    cosine = Scheduler(CosineAnnealingLR, {"T_max": None})
    learner = Learner(MLP(13, 2, l2=0), torch.optim.AdamW, lr=0.01, scheduler=cosine)
    best, rates = ModelCheckpoint(tmp_path, monitor="val_error"), LearningRateMonitor()
    callbacks = [EarlyStopping("val_error", patience=2), best, rates]
    driver = trainer(max_epochs=50, callbacks=callbacks, logger=CSVLogger(tmp_path))
    driver.fit(learner, loader(X[::2], noise[::2]), loader(X[1::2], noise[1::2]))
    errors = learner.result.validation_errors
    assert (learner.result.status, len(errors)) == ("stopped", np.argmin(errors) + 3)
    expected = 0.005 * (1 + np.cos(np.pi * np.arange(len(errors)) / 50))
    np.testing.assert_allclose(rates.lrs["lr-AdamW"], expected)
    kept = Learner.load_from_checkpoint(best.best_model_path, model=MLP(13, 2, l2=0))
    with torch.no_grad():
        assert kept.model.loss(X[1::2], noise[1::2]).mean() == pytest.approx(min(errors), rel=1e-5)


@pytest.mark.parametrize("optimizer", ["adam", "sgd", "lbfgs"])
def test_lightnings_own_checkpoint_resumes_to_the_same_bits(optimizer, tmp_path):
    def weights(**resumed):
        torch.manual_seed(0)
        learner = Learner(MLP(13, 3, hidden_layer_sizes=4), optimizer)
        every = ModelCheckpoint(tmp_path / str(len(resumed)), "{epoch}", save_top_k=-1)
        trainer(max_epochs=4, callbacks=[every]).fit(learner, loader(), **resumed)
        return torch.cat([p.flatten() for p in learner.parameters()])

    assert torch.equal(weights(), weights(ckpt_path=tmp_path / "0/epoch=1.ckpt", weights_only=True))


def test_parameters_that_come_from_the_rows():
    learner = Learner(KMeans(13, n_clusters=3))
    trainer(max_epochs=50).fit(learner, loader(X))
    assert learner.result.status == "converged"
    assert metrics.adjusted_rand_score(Y, learner.model(X)) > 0.8


@pytest.mark.parametrize(
    "argument",
    [{"gradient_clip_val": 1}, {"accumulate_grad_batches": 2}, {"precision": "bf16-mixed"}],
)
def test_what_a_solver_cannot_honour_is_refused(argument):
    with pytest.raises(UserError, match=f"lbfgs cannot honour trainer.{next(iter(argument))}"):
        trainer(max_epochs=1, **argument).fit(Learner(Logistic(13, 3), "lbfgs"), loader())


@pytest.mark.parametrize("stream", [False, True])
def test_a_data_module_gives_the_commands_rows(cli, stream):
    table = datasets.load_diabetes(as_frame=True).frame
    table.assign(sex=np.where(table.sex > 0, "f", "m")).to_csv("rows.csv", index=False, sep=";")
    line = f"train model=linear model.l2=3 data.path=rows.csv data.stream={stream} out=run"
    expected = cli(line).result
    data = DataModule(path="rows.csv", target="target", model="linear", stream=stream)
    learner, driver = Learner(Linear(data.n_features, l2=3)), trainer(max_epochs=5)
    driver.fit(learner, datamodule=data)
    assert learner.result.objective == pytest.approx(expected["objective"], rel=1e-5)
    scored = driver.test(learner, datamodule=data, verbose=False)[0]
    assert scored["test_rmse"] == pytest.approx(expected["metrics"]["test"]["rmse"], rel=1e-5)
    x, y = next(iter(data.train_dataloader()))
    assert (x.shape, y.shape, x.dtype) == ((128, data.n_features), (128,), torch.float32)
