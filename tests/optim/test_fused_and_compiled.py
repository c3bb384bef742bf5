"""Fused updates and torch.compile change a fit's speed, and nothing else."""

import pickle
from pathlib import Path

import pytest
import torch
from quiet_trainer import trainer
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import thetalab
from thetalab import Learner, LinearRegression
from thetalab.models import Custom, Linear
from thetalab.optim import mini_batch

X = torch.randn(64, 3, generator=torch.Generator().manual_seed(0))
Y = X.sum(1)


class Late(nn.Module):
    """Its second layer gets no gradient from the first batch."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.calls = nn.Linear(3, 1), nn.Linear(3, 1), 0

    def forward(self, x):
        self.calls += 1
        return self.first(x) + (self.second(x) if self.calls > 1 else 0)


class Lookup(nn.Embedding):
    def forward(self, x):
        return super().forward((x[:, 0] > 0).long())


def trained(make, optimizer, **options):
    torch.manual_seed(0)
    model = Custom(make(), lambda module, x, y: (module(x)[:, 0] - y).square().mean())
    learner = Learner(model, optimizer, lr=0.01, **options)
    trainer(max_epochs=2).fit(learner, DataLoader([*zip(X, Y, strict=True)], 16))
    return model.state_dict(), bool(learner.solver.optimizer.defaults["fused"])


@pytest.mark.parametrize(
    ("make", "optimizer", "arguments", "fuses"),
    [
        (Late, "adam", {}, True),
        (Late, "mini_batch", {"momentum": 0.9, "nesterov": True}, True),
        (Late, "adam", {"foreach": True}, False),
        (lambda: Lookup(2, 1, sparse=True), "mini_batch", {}, False),
    ],
)
def test_updates_are_fused_where_they_can_be(make, optimizer, arguments, fuses):
    weights, fused = trained(make, optimizer, arguments=arguments)
    expected, plain = trained(make, optimizer, arguments=arguments | {"fused": False})
    assert (fused, plain) == (fuses, False)
    torch.testing.assert_close(weights, expected)


@pytest.fixture
def graphs(monkeypatch):
    """What torch.compile captures, under a backend that needs no compiler."""
    seen, compile_with = [], torch.compile

    def backend(graph, _):
        seen.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda code: compile_with(code, backend=backend))
    mini_batch._compiled_estimate.cache_clear()
    torch.compiler.reset()
    yield seen
    mini_batch._compiled_estimate.cache_clear()


def test_a_compiled_estimator_and_learner_pickle_as_plain_ones(graphs):
    plain = LinearRegression(optimizer="adam", max_iter=2, tol=0).fit(X, Y)
    assert not graphs
    compiled = LinearRegression(optimizer="adam", max_iter=2, tol=0, compile=True).fit(X, Y)
    assert graphs
    assert pickle.loads(pickle.dumps(compiled)).coef_ == pytest.approx(plain.coef_)
    learner = Learner(Linear(3), "adam", compile=True)
    trainer(max_epochs=1).fit(learner, DataLoader(TensorDataset(X, Y), 16))
    assert [*pickle.loads(pickle.dumps(learner)).state_dict()] == ["model.weight", "model.bias"]


def test_the_command_compiles_and_saves_the_same_run(cli, graphs, monkeypatch):
    monkeypatch.setattr("thetalab.cli.train.write_report", lambda *_: None)
    line = "train data=diabetes model=linear optimizer=adam optimizer.max_iter=2"
    cli(f"{line} out=plain")
    assert not graphs
    cli(f"{line} compile=true out=compiled")
    assert graphs
    weights = (load_file(Path(name, "model.safetensors")) for name in ("plain", "compiled"))
    torch.testing.assert_close(*weights)
    assert "conflicts" in cli(f"{line} compile=true optimizer.compile=false", status=1).err


def test_a_solver_that_cannot_be_compiled_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("thetalab.cli.train.write_report", lambda *_: None)
    run = thetalab.train(data="diabetes", model="linear", compile=True, out=tmp_path / "run")
    assert "compile has no effect on normal_equation." in run.result["notes"]
    with pytest.warns(UserWarning, match="compile has no effect on normal_equation"):
        LinearRegression(compile=True).fit(X, Y)
