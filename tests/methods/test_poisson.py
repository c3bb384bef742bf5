"""Poisson regression, from the loss of one row to a trained pipeline."""

import math
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance

from thetalab import LinearRegression, MLPRegressor, tasks
from thetalab.data import DataOptions
from thetalab.errors import UserError
from thetalab.metrics import running_metrics
from thetalab.models import MLP, Ensemble, Linear
from thetalab.models.distributions import Poisson
from thetalab.optim import OptimizerOptions, Rows
from thetalab.optim.sgd import _update_in_turn
from thetalab.tasks.measures import Measure

POISSON = {"distribution": "poisson"}


def counts(m=300, level=1.0):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(m, 3))
    mean = level * np.exp(x @ [0.8, -0.4, 0] + 0.5)
    return x, rng.poisson(mean).astype(float), mean


def trained(folder, y, x, model="linear", data=None, **more):
    pd.DataFrame(x, columns=[*"abc"]).assign(n=y).to_csv(path := folder / "n.csv", index=False)
    data = DataOptions(path=str(path), target="n", **data or {})
    job = tasks.Job(model, POISSON, data=data, **more)
    name, dataset = tasks.load(job)
    return (task := tasks.task_named(name)), task.train(job, dataset).pipeline, dataset


@pytest.mark.parametrize(
    ("optimizer", "form"),
    [("auto", np.array), ("auto", sparse.csr_matrix), ("newton", np.array), ("cg", np.array)],
)
def test_coefficients_are_scikit_learns_with_weights_and_a_penalty(optimizer, form):
    (x, y, _), weight = counts(), np.arange(300) % 4 / 2
    theirs = PoissonRegressor(alpha=30 / weight.sum(), tol=1e-12, solver="newton-cholesky")
    ours = LinearRegression(30, optimizer=optimizer, tol=1e-13, **POISSON).fit(form(x), y, weight)
    theirs.fit(x, y, weight)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.predict(x), theirs.predict(x), rtol=1e-5)


def test_the_lasso_meets_its_conditions_for_an_optimum():
    x, y, _ = counts()
    fitted = LinearRegression(l1=60, tol=1e-12, **POISSON).fit(x, y)
    pull = (y - fitted.predict(x)) @ x
    assert fitted.coef_[2] == 0 and abs(pull[2]) < 60
    np.testing.assert_allclose(pull[:2], [60, -60], rtol=1e-5)


def test_the_normal_equation_refuses_it():
    with pytest.raises(UserError, match="squared error"):
        LinearRegression(optimizer="normal_equation", **POISSON).fit(*counts()[:2])


def test_sgds_triangular_solve_makes_the_updates_of_one_row_after_another():
    x, y, _ = counts(60)
    model, theta = Linear(3, **POISSON).double(), np.zeros(4)
    _update_in_turn(model, Rows.of(x, y), torch.full([60], 0.02, dtype=torch.float64), 1, 60)
    for row, count in zip(np.c_[x, np.ones(60)], y, strict=True):
        theta -= 0.02 * (np.exp(row @ theta) - count) * row
    np.testing.assert_allclose([*model.weight[0].tolist(), model.bias.item()], theta, atol=1e-10)


def test_the_deviance_is_scikit_learns_and_twice_the_loss():
    (_, y, mean), weight = counts(), np.arange(300) % 3
    first, second = (
        running_metrics(None, counts=True).add(y[rows], mean[rows], weight=weight[rows])
        for rows in (np.s_[:90], np.s_[90:])
    )
    expected = mean_poisson_deviance(y, mean, sample_weight=weight)
    assert (first + second).metrics()["deviance"] == pytest.approx(expected)
    losses = Poisson().loss(torch.tensor(mean).log(), torch.tensor(y))
    assert 2 * np.average(losses.numpy(), weights=weight) == pytest.approx(expected)
    assert math.isfinite(running_metrics(None, counts=True).add(y, 0 * y).metrics()["deviance"])


def test_the_loss_keeps_its_digits_near_a_large_count():
    y, z = 1e15, math.log(1e15 + 1e8)
    exact = Decimal(z).exp() - Decimal(y) * (1 + Decimal(z) - Decimal(y).ln())
    loss = Poisson().loss(*torch.tensor([[z], [y]], dtype=torch.float64))
    assert loss.item() == pytest.approx(float(exact), rel=1e-6)


def test_the_losss_slope_and_curvature_are_those_of_its_values():
    poisson, y = Poisson(), torch.tensor([0, 0.5, 7], dtype=torch.float64).repeat(4)
    poisson.observe(y, None)
    z = y.new_tensor([-5, 1, 4, 10]).repeat_interleave(3).requires_grad_()  # 10 is past the cap
    assert torch.autograd.gradcheck(lambda z: poisson.loss(z, y), z, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda z: poisson.loss(z, y), z)


def test_far_outputs_have_a_finite_loss_whose_slope_is_the_error():
    poisson, y = Poisson(), torch.tensor([0, 5, 1e-30]).repeat(3)
    poisson.observe(y, None)
    z = torch.tensor([-1e6, 1, 1e6]).repeat_interleave(3).requires_grad_()
    (loss := poisson.loss(z, y).sum()).backward()
    assert loss.isfinite() and poisson.mean(z).min() > 0
    assert poisson.mean(z).max().item() == pytest.approx(5000)
    torch.testing.assert_close(z.grad, poisson.mean(z) - y)


@pytest.mark.parametrize("kind", [LinearRegression, MLPRegressor])
def test_large_counts_and_far_rows_do_not_overflow(kind):
    x, y, mean = counts(level=1e12)
    fitted = kind(max_iter=30, **POISSON).fit(x.astype(np.float32), y)
    assert np.median(np.abs(fitted.predict(x) / mean - 1)) < 0.05
    far = fitted.predict(1e9 * x)
    assert far.min() > 0 and far.max() < 1001 * y.max()


def test_partial_fit_learns_counts_after_a_first_lot_of_zeros():
    (x, y, mean), online = counts(3000, level=50), LinearRegression(**POISSON)
    online.partial_fit(x[:5], np.zeros(5)).partial_fit(x, y)
    assert np.median(np.abs(online.predict(x) / mean - 1)) < 0.1
    with pytest.raises(UserError, match="one is -2"):
        online.partial_fit(x[:1], [-2])


def test_impossible_requests_are_refused(tmp_path):
    x, y, _ = counts(level=20)
    with pytest.raises(UserError, match="one is -1"):
        MLPRegressor(**POISSON).fit(x, np.r_[y[1:], -1])
    for stream in (False, True):
        with pytest.raises(UserError, match="one is -1"):
            trained(tmp_path, np.r_[y[1:], -1], x, data={"stream": stream})
    with pytest.raises(UserError, match="already works on the log scale"):
        trained(tmp_path, y + 1, x, data={"target_transform": "log"})
    with pytest.raises(UserError, match="poisson"):
        Linear(3, distribution="poison")
    with pytest.raises(UserError, match="read as classes"):
        MLP(3, 2, **POISSON)


@pytest.mark.parametrize("stream", [False, True])
def test_a_run_reports_deviance_and_labels_its_coefficients(stream, tmp_path):
    x, y, _ = counts()
    task, pipeline, dataset = trained(tmp_path, y, x, data={"stream": stream})
    train, test = dataset.parts["train"], dataset.parts["test"]
    expected = mean_poisson_deviance(test.y, pipeline.predict(test.x))
    assert task.metrics(pipeline, test)["deviance"] == pytest.approx(expected)
    constant = mean_poisson_deviance(test.y, np.full(len(test.y), train.y.mean()))
    baseline = task.baselines(pipeline, dataset, test)["constant"]
    assert baseline["deviance"] == pytest.approx(constant)
    measure, places = Measure.named("deviance", test, dataset.encoder), np.arange(len(test.y))
    assert measure.errors(pipeline.predict(test.x), test, places).value == pytest.approx(expected)
    assert measure.of_constant(train, test, places).value == pytest.approx(constant)
    assert pipeline.coefficients()[0] == ["coefficient (log scale)"]


def test_a_table_still_gets_the_ensemble_whose_intervals_cover(tmp_path):
    x, y, mean = counts(3000, level=3)
    short = OptimizerOptions(max_iter=8)
    _, pipeline, _ = trained(tmp_path, y[:1500], x[:1500], "mlp", optimizer=short)
    assert isinstance(pipeline.model, Ensemble)
    predicted, y, mean = pipeline.predict(x[1500:]), y[1500:], mean[1500:]
    assert mean_poisson_deviance(y, predicted) < 1.2 * mean_poisson_deviance(y, mean)
    lower, upper = pipeline.held_out_errors.bounds(predicted, 0.9)
    assert lower.min() == 0 and 0.85 < np.mean((lower <= y) & (y <= upper)) < 0.95
