"""The exact solvers against libsvm, with both objectives recomputed in NumPy."""

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.optimize import minimize
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from thetalab import SVM
from thetalab.methods.svm.solver import DualNewton, dual_newton, primal_newton, working_set
from thetalab.methods.svm.solver.chunks import Chunks
from thetalab.models import svm as svm_module
from thetalab.optim import Objective, Rows


def awkward(name):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 3))
    y = (x[:, 0] + rng.normal(size=60) > 0).astype(int)
    return {
        "noisy": (x, y),
        "duplicates": (np.r_[x, x, x[:20]], np.r_[y, y, y[:20]]),
        "contradictory": (np.r_[x, x[:30]], np.r_[y, 1 - y[:30]]),
        "separable": (x + 4 * y[:, None], y),
    }[name]


def primal(C, y, h, norm, weight=1):
    return C * np.sum(weight * np.maximum(0, 1 - (2 * y - 1) * h)) + norm / 2


def our_primal(svm, x, y, weight=1):
    theta = svm.module_.weight.detach().cpu().numpy()[0]
    if svm.kernel == "linear":
        return primal(svm.C, y, x @ theta + svm.intercept_, theta @ theta, weight)
    gram = rbf_kernel(x, x[svm.support_], gamma=0.5 / svm.sigma_**2)
    norm = theta @ gram[svm.support_] @ theta
    return primal(svm.C, y, gram @ theta + svm.intercept_, norm, weight)


def libsvm_bounds(gram, y, C, weight=None):
    """Its dual and primal values, between which the optimum lies."""
    peer = SVC(C=C, kernel="precomputed", tol=1e-8, max_iter=10**6).fit(gram, y, weight)
    a, support = peer.dual_coef_[0], peer.support_
    norm = a @ gram[np.ix_(support, support)] @ a
    h = peer.decision_function(gram)
    return np.abs(a).sum() - norm / 2, primal(C, y, h, norm, 1 if weight is None else weight)


@pytest.mark.filterwarnings("ignore:Solver terminated early")
@pytest.mark.parametrize("C", [0.01, 1, 1000])
@pytest.mark.parametrize("kernel", ["linear", "gaussian"])
@pytest.mark.parametrize("name", ["noisy", "duplicates", "contradictory", "separable"])
def test_objective_is_libsvms(name, kernel, C, device):
    x, y = awkward(name)
    svm = SVM(C, kernel=kernel, device=device).fit(x, y)
    gram = x @ x.T if kernel == "linear" else rbf_kernel(x, gamma=0.5 / svm.sigma_**2)
    lowest, highest = libsvm_bounds(gram, y, C)
    ours, details = our_primal(svm, x, y), svm.result_.details
    assert svm.result_.status == "converged" and details["duality_gap"] <= 1e-6
    assert lowest * (1 - 1e-9) <= ours <= highest * (1 + 1e-6)
    assert details["dual_objective"] <= highest * (1 + 1e-9)
    assert details["primal_objective"] == pytest.approx(ours, rel=1e-8)
    assert svm.result_.objective == pytest.approx(ours / C / len(x), rel=1e-8)


@pytest.mark.parametrize("C", [0.01, 1000])
@pytest.mark.parametrize("kernel", ["linear", "gaussian"])
@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_unscaled_columns(C, kernel, precision):
    x, y = load_breast_cancer(return_X_y=True)
    svm = SVM(C, kernel=kernel).fit(x.astype(precision), y)
    ours = our_primal(svm, x.astype(precision).astype(float), y)
    assert svm.result_.status == "converged"
    assert ours == pytest.approx(svm.result_.details["dual_objective"], rel=2e-6)


def test_separable_rows_far_apart_give_the_hard_margin():
    x, y = awkward("separable")
    huge, hard = SVM(1000).fit(x * 1e6, y), SVC(kernel="linear", C=1e6, tol=1e-9).fit(x, y)
    assert huge.result_.status == "converged"
    np.testing.assert_allclose(huge.coef_ * 1e6, hard.coef_, atol=1e-4)


@pytest.mark.parametrize("kernel", ["linear", "gaussian"])
def test_a_weight_counts_a_row_that_many_times(kernel, device):
    x, y = awkward("noisy")
    weight = np.arange(len(x)) % 4
    svm = SVM(3, kernel=kernel, tol=1e-10, device=device)
    repeated = svm.fit(x.repeat(weight, 0), y.repeat(weight)).decision_function(x)
    np.testing.assert_allclose(svm.fit(x, y, weight).decision_function(x), repeated, atol=1e-5)
    assert weight[svm.support_].all()


def test_class_weights_match_libsvm():
    x, y = awkward("noisy")
    ours = SVM(class_weight={0: 2, 1: 1}).fit(x, y)
    peer = SVC(kernel="linear", class_weight={0: 2, 1: 1}, tol=1e-9).fit(x, y)
    np.testing.assert_allclose(ours.coef_, peer.coef_, atol=1e-3)
    np.testing.assert_array_equal(ours.support_, np.sort(peer.support_))


@pytest.mark.parametrize("kernel", ["linear", "gaussian"])
def test_a_class_of_weight_zero_is_never_predicted(kernel):
    x, y = load_wine(return_X_y=True)
    svm = SVM(kernel=kernel).fit(x, y, y != 1)
    assert svm.result_.status == "converged" and set(svm.predict(x)) == {0, 2}


@pytest.mark.parametrize("megabytes", [None, 2])  # all problems in one batch, or in several
@pytest.mark.parametrize("kernel", ["linear", "gaussian"])
@pytest.mark.parametrize("multiclass", ["one_vs_one", "one_vs_all"])
def test_many_classes_match_libsvm(multiclass, kernel, megabytes, device):
    x, y = load_digits(n_class=4, return_X_y=True)
    x, y, gamma = x[:240] / 16, y[:240], None if kernel == "linear" else 0.1
    options = {"gamma": gamma, "multiclass": multiclass, "memory_megabytes": megabytes}
    ours = SVM(0.3, kernel=kernel, tol=1e-9, device=device, **options).fit(x, y)
    peer = SVC(C=0.3, kernel=kernel.replace("gaussian", "rbf"), gamma=0.1, tol=1e-9)
    peer = peer if multiclass == "one_vs_one" else OneVsRestClassifier(peer)
    expected = peer.fit(x, y).decision_function(x / 2)
    np.testing.assert_allclose(ours.decision_function(x / 2), expected, atol=1e-3)


@pytest.mark.parametrize("shape", [(300, 20), (40, 400), (700, 3000)])  # each way to a Newton move
def test_sparse_linear(shape, device):
    x = sparse.random(*shape, density=10 / shape[1], format="csr", random_state=0)
    y = np.arange(shape[0]) % 2
    svm = SVM(2, device=device).fit(x, y)
    lowest, highest = libsvm_bounds((x @ x.T).toarray(), y, 2)
    assert svm.result_.status == "converged"
    assert lowest * (1 - 1e-9) <= our_primal(svm, x, y) <= highest * (1 + 1e-6)


@pytest.mark.parametrize("kernel", ["linear", "polynomial"])
def test_squared_hinge_matches_a_smooth_minimiser(kernel, device):
    x, y = awkward("contradictory")

    def cost(theta):
        shortfall = np.maximum(0, 1 - (2 * y - 1) * (x @ theta[1:] + theta[0]))
        return 5 * shortfall @ shortfall + theta[1:] @ theta[1:] / 2

    as_linear = {"degree": 1, "gamma": 1, "coef0": 0} if kernel == "polynomial" else {}
    svm = SVM(5, kernel=kernel, loss="squared_hinge", device=device, **as_linear).fit(x, y)
    expected = minimize(cost, np.zeros(4)).fun
    assert svm.result_.details["primal_objective"] == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize("megabytes", [None, 0.05])  # the features held, or made in blocks
def test_landmark_form_is_a_linear_machine_on_similarities(megabytes, device):
    x, y = awkward("noisy")
    options = {"penalty": "landmark", "memory_megabytes": megabytes, "device": device}
    svm = SVM(2, kernel="gaussian", gamma=0.5, tol=1e-9, **options).fit(x, y)
    features = rbf_kernel(x, gamma=0.5)
    expected = SVC(C=2, kernel="linear", tol=1e-9).fit(features, y).decision_function(features)
    np.testing.assert_allclose(svm.decision_function(x), expected, atol=1e-3)


def test_more_landmarks_come_closer_to_the_exact_optimum(device):
    x, y = awkward("duplicates")
    fits = [SVM(kernel="gaussian", n_landmarks=n, device=device).fit(x, y) for n in (4, 30, 500)]
    few, more, every = (svm.result_.objective for svm in fits)
    assert [svm.module_.weight.shape[1] for svm in fits] == [4, 30, len(x)]
    assert few > more > every
    assert every == pytest.approx(SVM(kernel="gaussian").fit(x, y).result_.objective, rel=1e-5)


def test_a_small_budget_bounds_every_kernel_block_and_keeps_the_optimum(device):
    rng, sizes = np.random.default_rng(1), []
    x = rng.normal(size=(700, 2))
    y = (x[:, 0] * x[:, 1] + 0.3 * rng.normal(size=700) > 0).astype(int)

    def gaussian(a, b):
        sizes.append(len(a) * len(b))
        return torch.exp(-torch.cdist(a, b).square())

    svm = SVM(kernel=gaussian, memory_megabytes=1, device=device).fit(x, y)
    svm.predict(x)
    lowest, highest = libsvm_bounds(rbf_kernel(x, gamma=1), y, 1)
    assert svm.result_.status == "converged"
    assert lowest * (1 - 1e-9) <= svm.result_.details["primal_objective"] <= highest * (1 + 1e-6)
    assert 8 * max(sizes) <= 1e6
    assert len(svm.support_) == len(svm.module_.landmarks()) < len(x) / 2 + 50


@pytest.mark.parametrize(
    ("form", "options"),
    [
        (np.array, {"kernel": "gaussian"}),
        (sparse.csr_matrix, {"kernel": "gaussian", "loss": "squared_hinge"}),
        (np.array, {"kernel": "polynomial", "multiclass": "one_vs_all"}),
    ],
)
def test_chunks_reach_the_optimum_of_an_ample_budget(form, options, monkeypatch, device):
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(450, 3)), rng.integers(0, 3, 450)
    y = (x + 0.5 * rng.normal(size=x.shape)).argmax(1)
    ample = SVM(device=device, **options).fit(form(x), y, weight)

    lists, gram = [], Chunks._gram
    monkeypatch.setattr(Chunks, "_gram", lambda self, x: lists.append(len(x)) or gram(self, x))
    monkeypatch.setattr(DualNewton, "batch_size", lambda self, rows: 3)  # of unequal lengths
    tight = SVM(memory_megabytes=0.4, device=device, **options).fit(form(x), y, weight)
    assert len(lists) > 1 and max(lists) < 300
    assert tight.result_.status == "converged"
    assert tight.result_.objective == pytest.approx(ample.result_.objective, rel=2e-6)
    np.testing.assert_allclose(tight.decision_function(x), ample.decision_function(x), atol=0.02)


@pytest.mark.filterwarnings("ignore:Solver terminated early")
@pytest.mark.parametrize(("columns", "C"), [(2, 2e3), (8, 30)])  # few free rows, and many
def test_chunks_reach_libsvms_optimum_on_noisy_and_repeated_rows(columns, C, monkeypatch, device):
    monkeypatch.setattr(working_set, "_FEW_ROWS", 0)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, columns))[rng.integers(0, 300, 400)]
    y = (x[:, 0] * x[:, 1] + rng.normal(size=400) > 0).astype(int)
    svm = SVM(C, kernel="gaussian", gamma=1 / columns, device=device).fit(x, y)
    lowest, highest = libsvm_bounds(rbf_kernel(x, gamma=1 / columns), y, C)
    ours = our_primal(svm, x, y)
    assert svm.result_.status == "converged"
    assert lowest * (1 - 1e-9) <= ours <= highest * (1 + 1e-6)
    assert svm.result_.details["primal_objective"] == pytest.approx(ours, rel=1e-8)


def test_chunks_leave_float32_where_it_would_falsify_the_gap(monkeypatch, device):
    monkeypatch.setattr(svm_module, "_FLOAT32_WORK", 0)
    monkeypatch.setattr(working_set, "_FEW_ROWS", 0)
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(400, 6)).astype(np.float32), rng.integers(0, 2, 400)
    svm = SVM(1000, kernel="gaussian", sigma=2, device=device).fit(x, y)
    ours, details = our_primal(svm, x.astype(float), y), svm.result_.details
    assert svm.result_.status == "converged"
    assert details["primal_objective"] == pytest.approx(ours, rel=1e-8)


def test_large_problems_of_a_batch_are_factorised_apart_to_the_same_optimum(monkeypatch):
    x, y = load_wine(return_X_y=True)
    together = SVM(3, kernel="gaussian", loss="squared_hinge", tol=1e-10).fit(x, y)
    monkeypatch.setattr(dual_newton, "_BATCHED_SIDE", 0)
    apart = SVM(3, kernel="gaussian", loss="squared_hinge", tol=1e-10).fit(x, y)
    assert apart.result_.status == "converged" and apart.n_iter_ == together.n_iter_
    np.testing.assert_allclose(apart.decision_function(x), together.decision_function(x), atol=1e-6)


@pytest.mark.parametrize(("C", "precision"), [(1, torch.float32), (1e5, torch.float64)])
def test_float32_is_kept_only_while_it_can_close_the_gap(C, precision, monkeypatch, device):
    monkeypatch.setattr(svm_module, "_FLOAT32_WORK", 0)
    x, y = awkward("contradictory")
    svm = SVM(C, kernel="gaussian", sigma=5, device=device).fit(x.astype(np.float32), y)
    assert svm.result_.status == "converged" and svm.module_.weight.dtype == precision
    exact = SVM(C, kernel="gaussian", sigma=5).fit(x.astype(np.float32).astype(float), y)
    assert svm.result_.objective == pytest.approx(exact.result_.objective, rel=2e-4)


@pytest.mark.parametrize("kernel", ["linear", "gaussian"])
def test_an_open_gap_is_not_called_converged(kernel):
    x, y = load_breast_cancer(return_X_y=True)
    with pytest.warns(ConvergenceWarning):
        svm = SVM(100, kernel=kernel, max_iter=1).fit(x, y)
    assert svm.result_.status == "max_iter" and svm.result_.gap > 1e-3
    assert svm.result_.objective == pytest.approx(Objective(svm.module_, Rows.of(x, y)).cost())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kernel", ["linear", "gaussian"])
@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["full_batch", "sgd", "mini_batch", "adam"])
def test_gradient_descent_nears_the_same_optimum(optimizer, kernel, device):
    x, y = (part[:30] for part in awkward("noisy"))
    best = SVM(kernel=kernel).fit(x, y).result_.objective
    passes = {"full_batch": 1000, "mini_batch": 300}.get(optimizer, 100)
    svm = SVM(kernel=kernel, optimizer=optimizer, max_iter=passes, device=device).fit(x, y)
    assert -1e-6 <= svm.result_.objective / best - 1 <= 0.05
    assert 0 < len(svm.support_) < len(x)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize(("classes", "loss"), [(2, "hinge"), (3, "hinge"), (2, "squared_hinge")])
def test_rows_far_from_the_margin_are_left_out_at_no_loss(form, classes, loss, monkeypatch, device):
    rng = np.random.default_rng(0)
    y = np.sort(rng.choice(classes, 900, p=np.arange(1, classes + 1) / sum(range(classes + 1))))
    x = form(rng.normal(size=(900, 4)) + 3 * np.eye(4)[y])
    monkeypatch.setattr(primal_newton, "_FEW_ROWS", 900)
    whole = SVM(loss=loss, tol=1e-9, device=device).fit(x, y)
    monkeypatch.setattr(primal_newton, "_FEW_ROWS", 20)
    some = SVM(loss=loss, tol=1e-9, device=device).fit(x, y)
    assert some.result_.status == "converged"
    assert some.result_.objective == pytest.approx(whole.result_.objective, rel=2e-9)
    assert np.abs(some.coef_ - whole.coef_).max() < 1e-3
