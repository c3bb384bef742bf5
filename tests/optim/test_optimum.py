"""Convex models reach the optimum that scikit-learn or NumPy finds."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn import datasets, linear_model
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import scale

from thetalab import LinearRegression, LogisticRegression
from thetalab.optim import full_batch

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def problem(seed, m=150, n=6, classes=None):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(m, n)) + 0.5 * rng.normal(size=(m, 1))
    h = x @ rng.normal(size=(n, classes or 1)) / n**0.5 + rng.gumbel(size=(m, classes or 1))
    return x, h.argmax(1) if classes else h[:, 0]


def logistic_cost(model, x, y, l2):
    h = x @ model.coef_.T.astype(float) + model.intercept_
    h = np.column_stack([0 * h, h]) if h.shape[1] == 1 else h
    losses = special.logsumexp(h, axis=1) - h[np.arange(len(y)), y]
    return losses.mean() + l2 / 2 / len(y) * (model.coef_.astype(float) ** 2).sum()


def peer_logistic(l2=1, solver="newton-cholesky"):
    return linear_model.LogisticRegression(C=1 / l2, solver=solver, tol=1e-12, max_iter=1000)


@pytest.mark.parametrize("optimizer", ["auto", "lbfgs", "cg"])
@pytest.mark.parametrize("name", ["breast_cancer", "wine", "digits"])
def test_logistic_on_unscaled_real_data(name, optimizer, device):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    x, y = x[:600], y[:600]
    ours = LogisticRegression(optimizer=optimizer, device=device).fit(x, y)
    peer = peer_logistic().fit(x, y)
    assert ours.result_.status == "converged"
    assert ours.result_.objective == pytest.approx(logistic_cost(ours, x, y, 1), rel=1e-10)
    assert ours.result_.objective <= logistic_cost(peer, x, y, 1) * (1 + 1e-6)


@pytest.mark.parametrize("name", ["wine", "iris"])
def test_newton_needs_few_hessians_and_ends_far_within_tol(name):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    ours, peer = LogisticRegression().fit(x := scale(x), y), peer_logistic().fit(x, y)
    assert ours.n_iter_ <= 4
    assert ours.result_.objective == pytest.approx(logistic_cost(peer, x, y, 1), rel=1e-11)


@settings(max_examples=20)
@given(st.integers(0, 2**31), st.sampled_from([2, 4]), st.sampled_from([0, 1e3]))
def test_column_scales_do_not_move_the_unpenalised_optimum(seed, classes, offset):
    x, y = problem(seed, classes=classes)
    ours = LogisticRegression(l2=0).fit((x + offset) * np.logspace(-6, 6, 6), y)
    best = logistic_cost(peer_logistic(1e-12).fit(x, y), x, y, 0)
    assert ours.result_.status == "converged"
    assert ours.result_.objective == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("l2", [1e-9, 1, 100])
def test_penalised_logistic_on_wild_scales_matches_newtons_method(l2):
    x, y = problem(0, classes=2)
    scales = np.logspace(-6, 6, 6)
    design, ridge = np.column_stack([x, np.ones(len(x))]), np.append(l2 / scales**2, 0)
    theta = np.zeros(7)
    for _ in range(30):
        p = special.expit(design @ theta)
        hessian = design.T * (p * (1 - p)) @ design + np.diag(ridge)
        theta -= np.linalg.solve(hessian, design.T @ (p - y) + ridge * theta)
    ours = LogisticRegression(l2=l2).fit(x * scales, y)
    assert_allclose(ours.coef_[0] * scales, theta[:6], rtol=1e-5, atol=1e-9)


@settings(max_examples=20)
@given(st.integers(0, 2**31), st.sampled_from([0, 1]), st.sampled_from(["auto", "lbfgs", "cg"]))
def test_linear_on_wild_scales(seed, l2, optimizer):
    x, y = problem(seed)
    scales = np.logspace(-6, 6, 6)
    stacked = np.vstack([x - x.mean(0), np.diag(l2**0.5 / scales)])
    best = np.linalg.lstsq(stacked, np.append(y - y.mean(), np.zeros(6)))[1][0] / 2 / len(y)
    ours = LinearRegression(l2=l2, optimizer=optimizer).fit(x * scales, y)
    assert ours.result_.status == "converged"
    assert ours.result_.objective == pytest.approx(best, rel=1e-6)


def test_nearly_collinear_float32_columns():
    x, y = problem(6, classes=4)
    x = (1e3 * x[:, :1] + x).astype(np.float32)
    best = logistic_cost(peer_logistic().fit(x.astype(float), y), x, y, 1)
    assert logistic_cost(LogisticRegression().fit(x, y), x, y, 1) <= best * (1 + 1e-6)


def test_one_vs_all_is_one_binary_fit_per_class():
    x, y = problem(1, classes=3)
    ours = LogisticRegression(multiclass="one_vs_all").fit(x, y)
    peer = OneVsRestClassifier(peer_logistic()).fit(x, y)
    assert_allclose(ours.predict_proba(x), peer.predict_proba(x), atol=1e-6)


@pytest.mark.parametrize(("dtype", "slack"), [(np.float64, 1e-6), (np.float32, 1e-4)])
def test_a_hessian_too_large_to_form(dtype, slack, device):
    x, y = problem(2, m=3000, n=300, classes=5)
    x[:, 0] = np.arange(3000) < 2  # rare enough for a sample to miss
    x[:, 1] = 7
    ours = LogisticRegression(device=device).fit(x.astype(dtype), y)
    best = logistic_cost(peer_logistic(solver="newton-cg").fit(x, y), x, y, 1)
    assert logistic_cost(ours, x, y, 1) <= best * (1 + slack)
    assert ours.coef_.dtype == dtype


@pytest.mark.parametrize("width", [20, 5000])
def test_sparse_rows(width, device):
    x = sparse.random(300, width, density=5 / width, random_state=0, format="csr") * 5
    y = np.arange(300) % 3
    ours = LogisticRegression(device=device).fit(x, y)
    best = logistic_cost(peer_logistic(solver="newton-cg").fit(x, y), x, y, 1)
    assert logistic_cost(ours, x, y, 1) <= best * (1 + 1e-6)
    ridge = LinearRegression(l2=2, optimizer="normal_equation", device=device).fit(x, y)
    chosen = LinearRegression(l2=2, device=device).fit(x, y)
    assert chosen.result_.objective == pytest.approx(ridge.result_.objective, rel=1e-8)
    assert_allclose(ridge.coef_, linear_model.Ridge(2).fit(x.toarray(), y).coef_, atol=1e-8)


@pytest.mark.parametrize("shape", [(40, 5), (5, 40), (1, 3)])
def test_redundant_columns_get_the_minimum_norm_solution(shape, device):
    x, y = problem(3, *shape)
    x = np.column_stack([x, x[:, 0], 10 * x[:, 1], x[:, 0] - x[:, 2], np.full(len(x), 0.1)])
    expected = np.linalg.pinv(x - x.mean(0), rcond=1e-10) @ (y - y.mean())
    assert_allclose(LinearRegression(device=device).fit(x, y).coef_, expected, atol=1e-10)


def test_duplicates_share_their_weight_beside_a_tiny_column():
    x, y = problem(4, n=2)
    alone = LinearRegression().fit(x, y).coef_
    wild = np.column_stack([1e6 * x[:, 0], 1e6 * x[:, 0], 1e-6 * x[:, 1]])
    expected = [alone[0] / 2e6, alone[0] / 2e6, alone[1] * 1e6]
    assert_allclose(LinearRegression().fit(wild, y).coef_, expected, rtol=1e-9)


@pytest.mark.parametrize("optimizer", ["full_batch", "sgd", "mini_batch", "adam"])
def test_descent_approaches_the_same_optimum(optimizer, device):
    # λ is large, so that a penalty divided by the batch's size instead of m would show.
    x, y = datasets.load_diabetes(return_X_y=True)
    for estimator, target in [(LinearRegression, y), (LogisticRegression, y > 150)]:
        best = estimator(l2=100).fit(scale(x), target).result_.objective
        ours = estimator(l2=100, optimizer=optimizer, max_iter=40, device=device)
        assert ours.fit(scale(x), target).result_.objective == pytest.approx(best, rel=1e-3)


def test_weights_match_scikit_learns():
    x, y = problem(5, classes=3)
    weight = np.random.default_rng(0).exponential(size=len(y))
    ours, peer = LogisticRegression(class_weight="balanced"), peer_logistic()
    peer.set_params(class_weight="balanced")
    assert_allclose(ours.fit(x, y, weight).coef_, peer.fit(x, y, weight).coef_, atol=1e-6)
    ridge = linear_model.Ridge(3).fit(x, y, weight)
    assert_allclose(LinearRegression(l2=3).fit(x, y, weight).coef_, ridge.coef_, atol=1e-10)


@pytest.mark.parametrize("multiclass", ["softmax", "one_vs_all"])
def test_many_classes_on_correlated_columns(multiclass, device):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 30)).cumsum(1)
    y = (x[:, ::6] @ rng.normal(size=(5, 40)) / 4 + rng.gumbel(size=(3000, 40))).argmax(1)
    model = LogisticRegression(multiclass=multiclass, device=device).fit(x, y)
    assert model.result_.status == "converged" and model.n_iter_ < 100
    z, wanted = x @ model.coef_.T + model.intercept_, y[:, None] == model.classes_
    miss = (special.softmax(z, 1) if multiclass == "softmax" else special.expit(z)) - wanted
    assert np.abs(miss.T @ x + model.coef_).max() / len(x) < 1e-4


@pytest.mark.parametrize(("values", "optimizer"), [(20, "normal_equation"), (3000, "lbfgs")])
def test_auto_keeps_a_large_category_sparse(values, optimizer):
    rng = np.random.default_rng(0)
    codes, y = rng.permutation(6000) % values, rng.normal(size=6000)
    x = sparse.identity(values, format="csr")[codes]
    model = LinearRegression().fit(x, y)
    assert model.result_.optimizer == optimizer
    means = np.bincount(codes, y) / np.bincount(codes)
    assert np.abs(model.predict(x) - means[codes]).max() < 1e-3


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize("sample", ["typical", "misleading", "weightless"])
def test_newtons_start_on_a_sample_leaves_the_optimum_as_it_is(sample, form, device, monkeypatch):
    (x, y), weight = problem(0, m=3200, classes=2), 1.0 + np.arange(3200) % 3
    if sample == "misleading":
        y[::16] = x[::16, 0] > 0
    weight[::16] *= sample != "weightless"
    plain = LogisticRegression(device=device).fit(form(x), y, weight)
    monkeypatch.setattr(full_batch, "_TALL", 1000)
    ours = LogisticRegression(device=device).fit(form(x), y, weight)
    assert_allclose(ours.coef_, peer_logistic().fit(x, y, weight).coef_, atol=1e-4)
    assert ours.n_iter_ <= plain.n_iter_
    if sample == "misleading":  # its answer is dropped
        assert_allclose(ours.coef_, plain.coef_, rtol=1e-12)
