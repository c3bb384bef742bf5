"""What a Lightning user expects of a LightningModule and of an optimizer, written as they would."""

import io
import itertools
import logging
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import BaseFinetuning, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner
from quiet_trainer import trainer
from torch import nn
from torch.nn import functional as F
from torch.optim.lr_scheduler import CosineAnnealingLR, StepLR
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from thetalab import Learner
from thetalab.errors import DivergenceError, UserError
from thetalab.models import MLP, Custom, KMeans, Linear, Logistic
from thetalab.optim import LBFGS, ConjugateGradient, Newton, OptimizerOptions, Rows, Scheduler
from thetalab.training.fit import fit

TRUTH = torch.tensor([1.0, -2.0, 0.5])
X = torch.randn(64, 3, generator=torch.Generator().manual_seed(0))
Y = X @ TRUTH

pytestmark = [
    pytest.mark.filterwarnings("ignore:::lightning"),
    pytest.mark.usefixtures("seeded_torch"),
]


def squared_error(module, x, y):
    return F.mse_loss(module(x)[..., 0], y)


def line():
    return Custom(nn.Linear(3, 1), squared_error)


def loader(x=X, y=Y, size=16):
    return DataLoader(TensorDataset(x, y), size)


def weights(learner):
    return learner.model.module.weight.detach()[0]


class Endless(IterableDataset):
    made = 0

    def __iter__(self):
        while True:
            self.made += 1
            yield (x := torch.randn(3)), x @ TRUTH


@pytest.mark.parametrize("rate", [0.05, None])
def test_an_endless_loader_is_read_no_further_than_the_steps(rate):
    learner, rows = Learner(line(), optimizer="adam", lr=rate), Endless()
    trainer(max_steps=150, max_epochs=-1).fit(learner, DataLoader(rows, batch_size=8))
    assert rows.made == 8 * (150 + 1)  # Lightning looks one batch ahead
    torch.testing.assert_close(weights(learner), TRUTH, atol=0.02, rtol=0)
    assert learner.result.status == "stopped"


def test_without_a_limit_the_optimizers_own_schedule_ends_the_fit():
    learner = Learner(line(), optimizer="adam")
    trainer(max_epochs=-1).fit(learner, DataLoader([*zip(X, Y, strict=True)], 64))
    assert learner.result.status == "max_iter" and learner.result.objective < 1e-4


@pytest.mark.parametrize(("model", "optimizer"), [(Linear(3), "lbfgs"), (KMeans(3), "auto")])
def test_a_solver_that_needs_every_row_refuses_a_loader_without_a_length(model, optimizer):
    with pytest.raises(UserError, match="needs every row, and this loader has no length"):
        trainer(max_steps=5).fit(Learner(model, optimizer), DataLoader(Endless(), batch_size=8))


@pytest.mark.parametrize("optimizer", ["adam", "sgd", "lbfgs"])
def test_batches_may_be_dicts(optimizer):
    rows = [{"x": x, "y": y, "name": "a row"} for x, y in zip(X, Y, strict=True)]
    learner = Learner(Linear(3), optimizer)
    trainer(max_epochs=40).fit(learner, DataLoader(rows, 16), DataLoader(rows, 32))
    torch.testing.assert_close(learner.model.weight[0], TRUTH, atol=0.02, rtol=0)


def test_batches_may_vary_in_shape():
    sequences = [torch.randn(4, length, 3) for length in range(2, 12)]
    learner = Learner(line(), optimizer="adam", lr=0.1)
    batches = DataLoader([(x, x @ TRUTH) for x in sequences], batch_size=None)
    trainer(max_epochs=12).fit(learner, batches)
    torch.testing.assert_close(weights(learner), TRUTH, atol=0.02, rtol=0)


def test_each_epoch_draws_fresh_transforms_and_nothing_else_reads_the_rows():
    drawn, seen = [], []

    class Noisy(Dataset):
        def __len__(self):
            return 8

        def __getitem__(self, index):
            drawn.append(X[index] + torch.randn(3))
            return drawn[-1], Y[index]

    def loss(module, x, y):
        seen.append(x)
        return squared_error(module, x, y)

    learner = Learner(Custom(nn.Linear(3, 1), loss), optimizer="adam", lr=0.01)
    trainer(max_epochs=3).fit(learner, DataLoader(Noisy(), 4))
    assert len(drawn) == 24 and torch.equal(torch.cat(seen), torch.stack(drawn))


@pytest.mark.parametrize(("m", "divisor"), [(None, 64), (640, 640)])
def test_the_penalty_is_divided_by_all_the_rows(m, divisor):
    learner = Learner(Linear(3, l2=32), "mini_batch", lr=0.1, m=m)
    learner.model.weight.data.fill_(1)
    trainer(max_steps=1).fit(learner, DataLoader([(torch.zeros(3), torch.zeros(()))] * 64, 4))
    assert learner.model.weight[0, 0].item() == pytest.approx(1 - 0.1 * 32 / divisor)


class Shrunk(Learner):
    def training_step(self, batch, batch_idx):
        return super().training_step(batch, batch_idx) + self.model.weight.square().sum() / 2


@pytest.mark.parametrize(("optimizer", "size", "epochs"), [("auto", 16, 40), ("lbfgs", 64, 2)])
def test_a_subclass_minimises_its_own_training_step(optimizer, size, epochs):
    learner = Shrunk(Linear(3), optimizer)
    trainer(max_epochs=epochs).fit(learner, loader(size=size), loader())
    x, y = X - X.mean(0), Y - Y.mean()
    ridge = torch.linalg.solve(x.T @ x / 64 + torch.eye(3), x.T @ y / 64)
    torch.testing.assert_close(learner.model.weight[0], ridge, atol=0.02, rtol=0)
    assert len(learner.result.validation_errors) == epochs


@pytest.mark.parametrize("optimizer", ["normal_equation", "sgd", "lbfgs"])
def test_no_solver_bypasses_a_subclasss_step_in_silence(optimizer):
    with pytest.raises(UserError, match="would bypass"):
        trainer(max_epochs=1).fit(Shrunk(Linear(3), optimizer), loader())


def test_a_subclass_may_have_its_own_batches_and_optimizer():
    class Mine(Learner):
        def training_step(self, batch, batch_idx):
            return squared_error(self.model, batch["features"], batch["price"])

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), lr=0.1)
            return [optimizer], [StepLR(optimizer, 1, 0.5)]

    learner, rows = Mine(line()), [{"features": X, "price": Y}]
    by_hand = nn.Linear(3, 1)
    by_hand.load_state_dict(learner.model.module.state_dict())
    trainer(max_epochs=2).fit(learner, DataLoader(rows, batch_size=None))
    for rate in (0.1, 0.05):
        by_hand.zero_grad()
        squared_error(by_hand, X, Y).backward()
        torch.optim.SGD(by_hand.parameters(), rate).step()
    torch.testing.assert_close(weights(learner), by_hand.weight[0])
    assert (learner.result.optimizer, learner.result.status) == ("SGD", "max_iter")


@pytest.mark.parametrize(
    ("name", "kind"), [("adam", torch.optim.Adam), ("sgd", torch.optim.SGD), ("lbfgs", LBFGS)]
)
def test_the_optimizer_is_a_plain_one(name, kind):
    (driver := trainer(max_epochs=1)).fit(Learner(Linear(3), name), loader())
    assert type(driver.optimizers[0]) is kind


def test_each_steps_loss_and_each_validation_loader_are_logged(tmp_path):
    learner = Learner(line(), optimizer="adam", lr=1e-12)
    driver = trainer(max_epochs=2, logger=CSVLogger(tmp_path), log_every_n_steps=1)
    driver.fit(learner, loader(), [loader(), loader(y=Y + 5)])
    logged, module = pd.read_csv(f"{driver.log_dir}/metrics.csv"), learner.model.module
    each = [squared_error(module, x, y).item() for x, y in loader()]
    np.testing.assert_allclose(logged.train_loss.dropna(), 2 * each, rtol=1e-5)
    for name, y in {"": Y, "/dataloader_idx_0": Y, "/dataloader_idx_1": Y + 5}.items():
        expected = squared_error(module, X, y).item()
        np.testing.assert_allclose(logged[f"val_error{name}"].dropna(), [expected] * 2, rtol=1e-5)


def test_a_checkpoint_holds_the_hyperparameters_as_plain_values(tmp_path):
    cosine = Scheduler(CosineAnnealingLR, {"T_max": None})
    learner = Learner(line(), torch.optim.AdamW, lr=np.float64(0.02), scheduler=cosine)
    (driver := trainer(max_epochs=1)).fit(learner, loader())
    driver.save_checkpoint(path := tmp_path / "last.ckpt")
    assert torch.load(path, weights_only=True)["hyper_parameters"]["lr"] == 0.02
    again = Learner.load_from_checkpoint(path, model=line())
    assert again.hparams["lr"] == 0.02 and torch.equal(weights(again), weights(learner))
    (driver := trainer(max_epochs=1)).fit(again, loader())
    assert type(driver.optimizers[0]) is torch.optim.AdamW


def test_a_fit_that_began_from_its_first_batch_resumes_to_the_same_bits(tmp_path):
    def state(**resumed):
        torch.manual_seed(0)
        learner = Learner(MLP(3, hidden_layer_sizes=4), "mini_batch")
        every = ModelCheckpoint(tmp_path / str(len(resumed)), "{epoch}", save_top_k=-1)
        driver = trainer(max_epochs=3, callbacks=[every])
        driver.fit(learner, DataLoader([*zip(X, Y, strict=True)], 16), **resumed)
        return learner.state_dict()

    whole, resumed = state(), state(ckpt_path=tmp_path / "0/epoch=0.ckpt")
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


@pytest.mark.parametrize("rows", [TensorDataset(X, Y), [*zip(X, Y, strict=True)]])
def test_the_tuner_finds_a_rate_that_the_fit_then_uses(rows, tmp_path):
    learner, driver = Learner(line(), "adam"), trainer(max_epochs=10, default_root_dir=tmp_path)
    before = weights(learner).clone()
    found = Tuner(driver).lr_find(learner, DataLoader(rows, 16), min_lr=1e-4, num_training=30)
    assert found.results["lr"][-1] == pytest.approx(1, rel=0.3)
    assert torch.equal(weights(learner), before)
    driver.fit(learner, DataLoader(rows, 16))
    assert driver.optimizers[0].param_groups[0]["lr"] == learner.hparams.lr == found.suggestion()
    assert learner.result.iterations == 10 and learner.result.costs[-1] < learner.result.costs[1]


def test_the_tuner_is_refused_where_there_is_no_rate(tmp_path):
    with pytest.raises(UserError, match="lr_find cannot sweep"):
        Tuner(trainer(default_root_dir=tmp_path)).lr_find(Learner(Linear(3)), loader())


def backbone_and_head():
    backbone = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
    return Custom(nn.Sequential(backbone, nn.Linear(4, 1)), squared_error), backbone


@pytest.mark.parametrize("rate", [0.01, None])
def test_finetuning_thaws_a_backbone(rate):
    (model, backbone), seen = backbone_and_head(), []

    class Thaw(BaseFinetuning):
        def freeze_before_training(self, learner):
            self.freeze(backbone, train_bn=False)

        def finetune_function(self, learner, epoch, optimizer):
            seen.append(backbone[0].weight.clone())
            if epoch == 2:
                self.unfreeze_and_add_param_group(backbone, optimizer)

    driver = trainer(max_epochs=4, callbacks=[Thaw()])
    driver.fit(Learner(model, optimizer="adam", lr=rate), loader())
    assert [torch.equal(weight, seen[0]) for weight in seen] == [True, True, True, False]
    head, thawed = (
        group.get("initial_lr", group["lr"]) for group in driver.optimizers[0].param_groups
    )
    assert thawed == pytest.approx(head / 10)


@pytest.mark.parametrize("optimizer", ["adam", "lbfgs"])
def test_a_frozen_batch_norm_stays_frozen(optimizer):
    model, backbone = backbone_and_head()
    norm = backbone[1].eval().requires_grad_(False)
    trainer(max_epochs=2).fit(Learner(model, optimizer), loader(), loader())
    assert model.training and not norm.training
    for _ in range(2):  # the second finds the whole model in evaluation mode
        fit(model, Rows(X, Y), OptimizerOptions(optimizer, max_iter=2))
    assert not norm.running_mean.any() and norm.weight.eq(1).all()


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adam", "lbfgs"])
def test_a_compiled_learner_trains_as_a_plain_one(optimizer):
    def trained(wrap):
        torch.manual_seed(0)
        learner = Learner(line(), optimizer)
        trainer(max_epochs=3).fit(wrap(learner), loader(), loader())
        return weights(learner)

    graphs = []
    compiled = trained(lambda x: torch.compile(x, backend=lambda g, _: graphs.append(g) or g))
    torch.testing.assert_close(compiled, trained(lambda x: x))
    assert graphs


SHARDED = """
import os, lightning as L, torch
from torch.optim.lr_scheduler import CosineAnnealingLR
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from thetalab import Learner
from thetalab.models import Linear
from thetalab.optim import Scheduler

torch.manual_seed(0)
x = torch.randn(80, 3, dtype=torch.float64)
y = x.sum(1) + 5 * x[:, 0] * (torch.arange(80) % 4 > 1)  # any part of the rows has another optimum
centred = x - x.mean(0)
expected = torch.linalg.solve(centred.T @ centred + 20 * torch.eye(3), centred.T @ y)
rank = int(os.environ.get("LOCAL_RANK", 0))
pairs = list(zip(x, y))
loaders = [
    DataLoader(TensorDataset(x[rank::2], y[rank::2]), 10),
    DataLoader(pairs[rank::2], 10),
    DataLoader(pairs, 10, sampler=DistributedSampler(pairs, 2, rank)),
]
quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
for loader in loaders:
    for optimizer, error in (("auto", 1e-6), ("lbfgs", 1e-4), ("adam", 0.05)):
        falling = {"lr": 0.2, "scheduler": Scheduler(CosineAnnealingLR, {"T_max": None})}
        learner = Learner(Linear(3, l2=20), optimizer, **falling if optimizer == "adam" else {})
        L.Trainer(
            accelerator="cpu", devices=2, strategy="ddp", use_distributed_sampler=False,
            max_epochs=40, **quiet
        ).fit(learner, loader, loader)
        assert (learner.model.weight[0] - expected).abs().max() < error, optimizer
"""


@pytest.mark.slow
def test_ddp_sees_every_row_of_a_loader_that_is_already_sharded(tmp_path):
    (tmp_path / "sharded.py").write_text(SHARDED)
    subprocess.run([sys.executable, "sharded.py"], cwd=tmp_path, check=True, timeout=300)


def rosenbrock(kind, dtype=torch.float64, **arguments):
    a, b = (torch.tensor(value, dtype=dtype, requires_grad=True) for value in (-1.2, 1.0))
    optimizer = kind([a, b], **arguments)

    def closure():
        optimizer.zero_grad()
        loss = (1 - a) ** 2 + 100 * (b - a**2) ** 2
        loss.backward()
        return loss

    return (a, b), optimizer, closure


@pytest.mark.parametrize("kind", [LBFGS, ConjugateGradient, Newton])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float64, 1e-8), (torch.float32, 1e-3)])
def test_one_step_minimises_rosenbrocks_function(kind, dtype, error):
    point, optimizer, closure = rosenbrock(kind, dtype)
    assert optimizer.step(closure).item() == pytest.approx(24.2)
    assert [part.item() for part in point] == pytest.approx([1, 1], abs=error)


@pytest.mark.parametrize("kind", [LBFGS, ConjugateGradient])
def test_a_state_dict_resumes_an_optimizer_exactly(kind):
    point, optimizer, closure = rosenbrock(kind, torch.float32, max_iter=4)
    optimizer.step(closure)
    torch.save(optimizer.state_dict(), file := io.BytesIO())
    reached, ends = [part.item() for part in point], []
    optimizer.step(closure)
    for resumes in (True, False):
        other, second, closure = rosenbrock(kind, torch.float32, max_iter=4)
        for part, value in zip(other, reached, strict=True):
            part.data.fill_(value)
        if resumes:
            second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
        second.step(closure)
        ends.append(other)
    assert point == ends[0] != ends[1]


def test_fits_leave_flags_logging_and_warning_filters_as_they_were():
    def state():
        logs = [log for log in logging.root.manager.loggerDict.values() if hasattr(log, "filters")]
        return (
            {log.name: (log.level, [*log.filters]) for log in logs if "lightning" in log.name},
            [*warnings.filters],
            torch.are_deterministic_algorithms_enabled(),
            torch.backends.cudnn.benchmark,
            os.environ.get("CUBLAS_WORKSPACE_CONFIG"),
        )

    def train(arguments=None):
        fit(Logistic(3, 2), Rows.of(X.numpy(), (Y > 0).long()), trainer=arguments)

    train()  # torch's modules add filters of their own when they are first imported
    before = state()
    assert not any(filters for _, filters in before[0].values())
    train({"deterministic": True})
    train({"benchmark": True})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(train, [None] * 8))
    assert state() == before


def root_of_weights(module, x, y):
    return squared_error(module, x, y) + (module.weight - module.weight.detach()).abs().sqrt().sum()


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "lbfgs"])
@pytest.mark.parametrize("has_rate", [True, False])
@pytest.mark.parametrize(
    ("loss", "y", "cause"),
    [
        (squared_error, Y.where(torch.arange(64) != 40, torch.nan), "NaN or infinity in y"),
        (lambda *given: (-squared_error(*given)).log(), Y, "loss.* is nan"),
        (root_of_weights, Y, "gradient for module.weight"),
    ],
    ids=["rows", "loss", "gradient"],
)
def test_nan_ends_in_an_error_that_names_its_cause(optimizer, has_rate, loss, y, cause):
    options = {"lr": 0.01 if has_rate else None, "max_iter": 2}
    with pytest.raises(DivergenceError, match=cause):
        fit(Custom(nn.Linear(3, 1), loss), Rows(X, y), OptimizerOptions(optimizer, **options))
    learner = Learner(Custom(nn.Linear(3, 1), loss), optimizer, **options)
    with pytest.raises(DivergenceError, match=cause):
        trainer(max_epochs=2).fit(learner, DataLoader([*zip(X, y, strict=True)], 16))


def test_nan_that_every_epoch_reaches_is_not_undone_in_silence():
    class Brittle(MLP):
        def loss(self, x, y):
            return super().loss(x, y) * (torch.nan if self.biases[-1].ne(first).any() else 1)

    model = Brittle(3, hidden_layer_sizes=4)
    first = model.biases[-1].detach().clone()
    with pytest.raises(DivergenceError, match="to nan"):
        fit(model, Rows(X, Y), OptimizerOptions(max_iter=2))


def test_nan_stops_an_endless_loader():
    class Spoiled(IterableDataset):
        def __iter__(self):
            for step in itertools.count():
                yield X * (torch.nan if step == 5 else 1), Y

    with pytest.raises(DivergenceError, match="NaN or infinity in x"):
        trainer(max_steps=50).fit(Learner(line(), "adam"), DataLoader(Spoiled(), batch_size=None))
