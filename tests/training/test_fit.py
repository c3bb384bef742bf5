"""What fit() promises for any model: honest outcomes, the same bits, and no side effects."""

import os
import random
import re
import signal

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from sklearn import datasets
from sklearn.preprocessing import scale

from thetalab import LinearRegression, LogisticRegression, MLPClassifier, MLPRegressor
from thetalab.errors import DivergenceError, UserError
from thetalab.models import MLP, Custom, Logistic
from thetalab.optim import Objective, OptimizerOptions, Rows
from thetalab.training.devices import seeded
from thetalab.training.fit import fit

RAW, Y = datasets.load_wine(return_X_y=True)
X = scale(RAW)
OPTIMIZERS = ["full_batch", "sgd", "mini_batch", "adam", "lbfgs", "cg"]

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("activation", ["relu", "sigmoid"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_every_optimizer_trains_a_network(optimizer, activation, device):
    passes = 3 if optimizer == "sgd" else 40
    model = MLPClassifier(16, activation, optimizer=optimizer, max_iter=passes, device=device)
    assert model.fit(X, Y).score(X, Y) > 0.9
    assert model.result_.device == device


def test_a_smooth_network_converges():
    model = MLPClassifier(3, "tanh", l2=1, optimizer="lbfgs").fit(X, Y)
    gradient = Objective(model.module_.cpu(), Rows.of(X, Y)).cost_and_gradient()[1]
    assert model.result_.status == "converged"
    assert gradient.norm() < 1e-4


def test_a_network_does_not_depend_on_the_targets_unit():
    small, large = (MLPRegressor(8, max_iter=10).fit(X, y).predict(X) for y in (Y, 1e5 * Y + 1e6))
    np.testing.assert_allclose((large - 1e6) / 1e5, small, atol=1e-3)


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "lbfgs"])
def test_the_seed_decides_the_bits(optimizer):
    def run(seed):
        model = MLPClassifier(4, optimizer=optimizer, max_iter=1, random_state=seed, device="cpu")
        return model.fit(X, Y).predict_proba(X).tobytes()

    assert run(0) == run(0) != run(1)


def test_the_caller_is_left_alone(capfd, device):
    def state():
        return (
            torch.get_rng_state().tolist(),
            [state.tolist() for state in torch.cuda.get_rng_state_all()],
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2],
            random.getstate(),
            torch.get_num_threads(),
            torch.get_default_dtype(),
            torch.is_grad_enabled(),
            torch.are_deterministic_algorithms_enabled(),
            torch.get_float32_matmul_precision(),
            signal.getsignal(signal.SIGINT),
            signal.getsignal(signal.SIGTERM),
            {key: value for key, value in os.environ.items() if "CUDA" not in key},
        )

    x, y = X.copy(), Y.astype(float)
    models = [MLPClassifier(4, max_iter=2), LogisticRegression(), LinearRegression()]
    with torch.no_grad():
        before = state()
        for model in models:
            model.set_params(device=device).fit(x, y)
        assert state() == before
    assert (x == X).all() and (y == Y).all()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("optimizer", ["full_batch", "sgd", "mini_batch"])
def test_divergence_suggests_a_rate_that_works(optimizer):
    model = LinearRegression(optimizer=optimizer, lr=1, max_iter=30)
    with pytest.raises(DivergenceError) as error:
        model.fit(RAW, Y)
    assert not hasattr(model, "module_")
    rate = float(re.search(r"lr=(\S+),", str(error.value))[1])
    costs = model.set_params(lr=rate).fit(RAW, Y).result_.costs
    assert costs[-1] < costs[0]


def test_a_bounded_loss_can_diverge_too():
    with pytest.raises(DivergenceError):
        LogisticRegression(optimizer="full_batch", lr=1, max_iter=100).fit(RAW, Y)


@pytest.mark.parametrize("optimizer", ["full_batch", "sgd", "mini_batch", "adam"])
def test_slow_progress_is_never_called_converged(optimizer):
    x = X * np.logspace(-6, 6, 13)
    result = LogisticRegression(l2=1e-9, optimizer=optimizer, max_iter=20).fit(x, Y).result_
    assert result.status in ("stalled", "max_iter")
    assert result.fell_short
    assert "Scale the features" in result.message


def test_early_stopping_restores_the_best_weights(device):
    noise = np.random.default_rng(0).integers(2, size=len(X))
    train, held = Rows.of(X[::2], noise[::2]), Rows.of(X[1::2], noise[1::2])
    with seeded(0):
        model = MLP(13, 2, l2=0)
    options = OptimizerOptions(lr=0.01, patience=5)
    result = fit(model, train, options, validation=held, device=device)
    errors = result.validation_errors
    assert result.status == "early_stopped"
    assert len(errors) == np.argmin(errors) + 1 + 5
    assert Objective(model.cpu(), held).error() == pytest.approx(min(errors), rel=1e-12)
    assert Objective(model, train).cost() == pytest.approx(result.objective, rel=1e-12)


def test_a_users_own_module_and_loss(device):
    def loss(module, x, y):
        return (module(x)[:, 0] - y).square().mean() / 2

    model = Custom(torch.nn.Linear(13, 1), loss)
    result = fit(model, Rows.of(X, Y.astype(float)), OptimizerOptions("lbfgs"), device=device)
    assert result.objective == pytest.approx(LinearRegression().fit(X, Y).result_.objective)


@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_an_interrupt_is_not_a_success(number, raised):
    class Interrupt(Callback):
        def on_train_batch_start(self, *_):
            signal.raise_signal(number)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(raised) as error:
        fit(Logistic(13, 3), Rows.of(X, Y), callbacks=[Interrupt()])
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    assert raised is KeyboardInterrupt or error.value.code == 143


def test_gpu_is_never_silently_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UserError, match="needs a CUDA GPU"):
        LogisticRegression(device="gpu").fit(X, Y)
