"""The ℓ₁ penalty: J, its zeros and its optimality test, against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import logsumexp
from sklearn import datasets, linear_model
from sklearn.preprocessing import scale

import thetalab
from thetalab import LinearRegression, LogisticRegression
from thetalab.errors import UserError
from thetalab.optim import proximal


def cost(model, x, y, l1, l2, weight=None):
    theta = np.atleast_2d(model.coef_)
    h, weight = x @ theta.T + model.intercept_, np.ones(len(y)) if weight is None else weight
    if hasattr(model, "classes_"):
        h = np.column_stack([0 * h, h]) if len(theta) == 1 else h
        losses = logsumexp(h, axis=1) - h[np.arange(len(y)), y]
    else:
        losses = (h[:, 0] - y) ** 2 / 2
    return (weight @ losses + l1 * abs(theta).sum() + l2 / 2 * (theta**2).sum()) / weight.sum()


def net(l1, l2, m):
    options = {"tol": 1e-13, "max_iter": 10**6}
    return linear_model.ElasticNet((l1 + l2) / m, l1_ratio=l1 / (l1 + l2), **options)


def problem(seed, m, n):
    """Correlated columns of unlike scales and offsets."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(m, n)) + random.normal(size=(m, 1))
    y = x[:, :4] @ [3, -2, 1, 0.5] + random.normal(size=m)
    return x * 10 ** random.uniform(-1, 1, n) + 50 * random.normal(size=n), y


@pytest.mark.parametrize(("m", "n"), [(80, 12), (40, 300)])
@pytest.mark.parametrize(("l1", "l2"), [(2, 0), (40, 0), (10, 5)])
def test_lasso_and_elastic_net(m, n, l1, l2, device):
    x, y = problem(l1, m, n)
    weight = np.random.default_rng(0).integers(4, size=m).astype(float)
    ours = LinearRegression(l2, l1=l1, device=device).fit(x, y, weight)
    peer = net(l1, l2, weight.sum()).fit(x, y, weight)
    assert (ours.result_.optimizer, ours.result_.status) == ("proximal", "converged")
    assert ours.result_.objective == pytest.approx(cost(ours, x, y, l1, l2, weight), rel=1e-10)
    assert ours.result_.objective == pytest.approx(cost(peer, x, y, l1, l2, weight), rel=1e-8)
    np.testing.assert_array_equal(ours.coef_ == 0, peer.coef_ == 0)


@pytest.mark.parametrize("held", [True, False])
@pytest.mark.parametrize(("classes", "l2", "form"), [(2, 0, sparse.csr_matrix), (3, 1, np.array)])
def test_logistic(classes, l2, form, held, device, monkeypatch):
    monkeypatch.setattr(proximal, "_MOST_OUTPUTS", 32 * held)
    x, y = datasets.load_wine(return_X_y=True)
    x, y = scale(x), y % classes
    ours = LogisticRegression(l2, l1=3, device=device).fit(form(x), y)
    options = {"solver": "saga", "tol": 1e-10, "max_iter": 10**5, "random_state": 0}
    peer = linear_model.LogisticRegression(C=1 / (3 + l2), l1_ratio=3 / (3 + l2), **options)
    assert ours.result_.status == "converged"
    assert cost(ours, x, y, 3, l2) == pytest.approx(cost(peer.fit(x, y), x, y, 3, l2), rel=1e-8)
    np.testing.assert_array_equal(ours.coef_ == 0, peer.coef_ == 0)


def test_the_optimality_test_is_an_upper_bound():
    x, y = datasets.load_breast_cancer(return_X_y=True)
    best = LogisticRegression(0, l1=1).fit(x, y).result_.objective
    for passes in (1, 4, 7):
        early = LogisticRegression(0, l1=1, max_iter=passes, tol=0).fit(x, y).result_
        assert 0 < 1 - best / early.objective <= early.optimality


@pytest.mark.parametrize("l1", [1e-9, 5, 1e9])
def test_redundant_and_constant_columns_change_nothing(l1):
    x, y = problem(0, 60, 5)
    plain = LinearRegression(l1=l1).fit(x, y).result_
    padded = LinearRegression(l1=l1).fit(np.column_stack([x, x, 0 * y, 0 * y + 7]), y).result_
    assert (plain.status, padded.status) == ("converged", "converged")
    assert padded.objective == pytest.approx(plain.objective, rel=1e-8)


def test_nearly_collinear_columns_outlast_a_rough_hessian(monkeypatch):
    x, y = problem(0, 60, 5)
    x = np.column_stack([x, x[:, 0] + 1e-4 * y * np.cos(np.arange(60))])
    exact = LinearRegression(l1=1e-7).fit(x, y).result_
    monkeypatch.setattr(proximal, "_SLOW", 0)
    rough = LinearRegression(l1=1e-7).fit(x, y).result_
    least_squares = LinearRegression().fit(x, y)
    assert rough.status == exact.status == "converged"
    assert rough.objective == pytest.approx(exact.objective, rel=1e-8)
    assert rough.objective <= cost(least_squares, x, y, 1e-7, 0) * (1 + 1e-8)


def test_other_solvers_minimise_the_same_cost_or_refuse():
    x, y = problem(0, 60, 5)
    x, best = scale(x), LinearRegression(l1=30).fit(scale(x), y).result_.objective
    by_rows = LinearRegression(l1=30, optimizer="sgd", max_iter=10, tol=0).fit(x, y)
    assert best <= cost(by_rows, x, y, 30, 0) < 1.02 * best
    with pytest.raises(UserError, match="normal_equation cannot train this model"):
        LinearRegression(l1=30, optimizer="normal_equation").fit(x, y)


def test_a_stream_gets_the_same_zeros(cli):
    x, y = problem(0, 200, 12)
    pd.DataFrame(x).add_prefix("x").assign(y=y).to_csv("rows.csv", index=False)
    data = "data.path=rows.csv data.split=[1,0,0] data.stream=true"
    cli(f"train model=linear model.l1=60 {data} out=a")
    peer = net(60, 0, 200).fit(scale(x), y)
    found = pd.read_csv("a/coefficients.csv").coefficient[1:]
    np.testing.assert_allclose(found, peer.coef_ / x.std(0), rtol=1e-6)
    assert thetalab.load("a").result["nonzero_weights"] == np.count_nonzero(peer.coef_) < 12
