"""Under mixed precision a regression ends within 2% of float32's error, whatever its units."""

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.plugins import MixedPrecision
from quiet_trainer import trainer
from torch.utils.data import DataLoader, TensorDataset

from thetalab import Learner
from thetalab.models import MLP, Ensemble, Linear
from thetalab.optim import OptimizerOptions, Rows
from thetalab.training.fit import fit

SOURCE = torch.Generator().manual_seed(0)
X = torch.randn(640, 4, generator=SOURCE)
Y = X @ torch.tensor([0.6, -0.5, 0.5, 0.4]) + 0.1 * torch.randn(640, generator=SOURCE)
MODELS = {
    "linear": lambda: Linear(4),
    "mlp": lambda: MLP(4, hidden_layer_sizes=(16, 16)),
    "ensemble": lambda: Ensemble(4, members=2, hidden_layer_sizes=16),
}
CASES = [
    *((model, name) for model in ("linear", "mlp") for name in ("adam", "mini_batch")),
    *(("mlp", "muon"), ("ensemble", "averaged_adam"), ("ensemble", "averaged_muon")),
]


def half(precision):
    """On a CPU, only a plugin of one's own keeps Lightning from swapping float16 for bfloat16."""
    if precision != "16-mixed":
        return {"precision": precision}
    return {"plugins": [MixedPrecision(precision, "cpu", torch.amp.GradScaler("cpu"))]}


def errors(model, optimizer, precision, x, y, **arguments):
    """Of the trained model, and as the Trainer's own test and predictions have it."""
    torch.manual_seed(0)
    learner, loader = Learner(MODELS[model](), optimizer), DataLoader(TensorDataset(x, y), 128)
    driver = trainer(max_epochs=4, **half(precision), **arguments)
    driver.fit(learner, loader)
    predictions = learner.model.predict(x).detach(), torch.cat(driver.predict(learner, loader))
    logged = driver.test(learner, loader, verbose=False)[0]["test_rmse"]
    return [*(float((h - y).square().mean().sqrt()) for h in predictions), logged]


@pytest.mark.parametrize(("model", "optimizer"), CASES)
@pytest.mark.parametrize("unit", [1e-5, 1e5])
def test_under_the_users_own_trainer(model, optimizer, unit):
    x, y = X + 1000 * (model == "mlp"), unit * (Y + 1000)
    expected = errors(model, optimizer, "32-true", x, y)
    for precision in ("bf16-mixed", "16-mixed"):
        assert errors(model, optimizer, precision, x, y) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("optimizer", ["adam", "mini_batch"])
def test_a_fused_optimizers_float16_gradients_can_be_clipped(optimizer):
    plain, mixed = (
        errors("mlp", optimizer, precision, X, Y, gradient_clip_val=0.1)
        for precision in ("32-true", "16-mixed")
    )
    assert mixed == pytest.approx(plain, rel=0.02)


@pytest.mark.parametrize("optimizer", ["adam", "mini_batch"])
def test_features_and_a_target_far_from_zero(optimizer):
    rows, options = Rows(X + 1000, 1e5 * (Y + 1000)), OptimizerOptions(optimizer, max_iter=5)
    plain, mixed = (
        fit(Linear(4), rows, options, device="cpu", trainer={"precision": precision}).objective
        for precision in ("32-true", "bf16-mixed")
    )
    assert mixed == pytest.approx(plain, rel=0.02)
    assert plain < 1e-4 * float(rows.y.square().mean())  # a rate was found that moves the weights


@pytest.mark.parametrize(
    "line",
    [
        "model=linear optimizer=mini_batch data.path=rows.csv data.target=y",
        "model=collaborative model.l2=1 optimizer=adam data.path=ratings.csv",
    ],
)
def test_through_the_command(cli, monkeypatch, line):
    monkeypatch.setattr("thetalab.cli.train.write_report", lambda *_: None)
    pd.DataFrame(X.numpy() + 1000).assign(y=Y.numpy() + 1000).to_csv("rows.csv", index=False)
    user, item = np.divmod(np.arange(400), 20)
    ratings = {"user": user, "item": item, "rating": 1000 + (X[user, 0] * X[item, 1]).numpy()}
    pd.DataFrame(ratings).to_csv("ratings.csv", index=False)
    plain, mixed = (
        cli(f"train {line} optimizer.max_iter=8 trainer.precision={name} out={name}").result
        for name in ("32-true", "bf16-mixed")
    )
    assert mixed["objective"] == pytest.approx(plain["objective"], rel=0.02)
