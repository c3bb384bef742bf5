"""What defines each optimizer, seen only through `fit` and `select`.

A test of the optimum cannot see these: a wrong step often ends at the right place.
"""

from copy import deepcopy

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.svm import SVC
from torch.testing import assert_close

from thetalab.data import DataOptions
from thetalab.diagnostics.selection import select
from thetalab.diagnostics.study import Study, k_folds
from thetalab.models import MLP, PCA, SVM, Anomaly, Collaborative, Ensemble, Linear, Logistic, Model
from thetalab.optim import OptimizerOptions, Rows
from thetalab.randomness import drawing_from
from thetalab.tasks import Job
from thetalab.training.fit import fit

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 4))
Y = X @ [1, -2, 0.5, 0] + rng.normal(size=40) + 1
ROWS = Rows.of(X, Y)


def fitted(model, rows, name, seed=0, **options):
    """A trained copy of the model."""
    model = deepcopy(model)
    fit(model, rows, OptimizerOptions(name, **options), device="cpu", seed=seed)
    return model


def network(kind, **options):
    with torch.no_grad(), drawing_from(torch.Generator().manual_seed(0)):
        model = kind(4, hidden_layer_sizes=(5, 6), activation="tanh", **options).double()
        model.prepare(ROWS.x, ROWS.y, None)
        for bias in model.biases:
            bias.fill_(0.3)
    return model


def test_full_batch_with_its_own_rate_never_raises_the_cost():
    rows, options = Rows.of(X * [1, 30, 0.2, 5], Y > 1), OptimizerOptions("full_batch", max_iter=60)
    assert (np.diff(fit(Logistic(4), rows, options, device="cpu").costs) <= 0).all()


def test_full_batch_settles_at_the_hinges_corner():
    peer = SVC(kernel="linear", tol=1e-9).fit(X, Y > 1)
    hinge = (1 - np.sign(Y - 1) * peer.decision_function(X)).clip(0)
    least = (hinge.sum() + np.square(peer.coef_).sum() / 2) / len(X)
    options = OptimizerOptions("full_batch", max_iter=200)
    result = fit(SVM(4), Rows.of(X, Y > 1), options, device="cpu")
    assert result.objective == pytest.approx(least, rel=1e-3)


@pytest.mark.parametrize(("name", "size"), [("mini_batch", 4), ("sgd", None)])
def test_an_epoch_takes_every_row_once_in_an_order_that_the_seed_decides(name, size):
    """Each row has a weight of its own, which moves less the later its turn comes."""
    rows, options = Rows.of(np.eye(10), np.ones(10)), {"lr": 0.1, "batch_size": size, "max_iter": 1}
    first, second = (fitted(Linear(10), rows, name, seed, **options).weight[0] for seed in (0, 1))
    bias, expected = 0, []
    for count in (4, 4, 2) if size else [1] * 10:
        expected += [0.1 * (1 - bias) / count] * count
        bias += 0.1 * (1 - bias)
    assert sorted(first.tolist()) == pytest.approx(sorted(expected))
    assert not torch.allclose(first, second)


def test_adam_is_torchs_with_the_given_rate_and_arguments():
    peer, arguments = Linear(4, l2=3).double(), {"betas": (0.5, 0.7)}
    ours = fitted(peer, ROWS, "adam", lr=0.1, batch_size=40, max_iter=5, arguments=arguments)
    optimizer = torch.optim.Adam(peer.parameters(), 0.1, **arguments)
    for _ in range(5):
        optimizer.zero_grad()
        peer.objective(ROWS.x, ROWS.y).backward()
        optimizer.step()
    assert_close(ours.state_dict(), peer.state_dict())


def test_adams_epsilon_does_not_drown_a_tiny_cost():
    usual, tiny = (
        fitted(Linear(4), Rows.of(X, Y * unit), "adam", lr=unit / 10, max_iter=3).weight / unit
        for unit in (1, 1e-9)
    )
    assert_close(tiny, usual, rtol=1e-4, atol=0)


def test_muon_steps_along_the_orthogonalised_nesterov_momentum():
    rate, decay, before, velocity = 0.05, 0.3, network(MLP), 0
    start, options = deepcopy(before), {"batch_size": 40, "arguments": {"weight_decay": decay}}
    for epochs in (1, 2):
        (gradient,) = torch.autograd.grad(before.objective(ROWS.x, ROWS.y), before.weights[1])
        velocity = 0.9 * velocity + gradient
        u, s, vh = torch.linalg.svd(gradient + 0.9 * velocity, full_matrices=False)
        s = s / s.norm()
        for _ in range(5):  # Jordan's polynomial, which takes every singular value near 1
            s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
        after = fitted(start, ROWS, "muon", lr=rate, max_iter=epochs, **options)
        assert_close(after.weights[1], (1 - rate * decay) * before.weights[1] - rate * u * s @ vh)
        before = after


def test_averaged_muon_orthogonalises_each_members_own_gradient():
    start, options = network(Ensemble, members=2), {"batch_size": 40, "max_iter": 1}
    after = fitted(start, ROWS, "averaged_muon", lr=0.01, arguments={"weight_decay": 0}, **options)
    start.to(after.gates).prepare(x := ROWS.x.to(after.gates), y := ROWS.y.to(after.gates), None)
    (gradient,) = torch.autograd.grad(start.objective(x, y), start.weights[1])
    u, s, vh = torch.linalg.svd(gradient, full_matrices=False)
    s = s / s.norm(dim=1, keepdim=True)
    for _ in range(4):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    assert_close(start.weights[1] - after.weights[1], 0.08 * u * s[:, None] @ vh, rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", ["averaged_adam", "averaged_muon"])
def test_an_ensembles_optimizer_decays_the_weights_and_not_the_biases(name):
    start, options = network(Ensemble, members=2), {"lr": 0.1, "batch_size": 40, "max_iter": 1}
    plain, decayed = (
        fitted(start, ROWS, name, arguments={"weight_decay": decay}, **options)
        for decay in (0, 0.5)
    )
    shrinkage = plain.weights[1] - decayed.weights[1]
    assert_close(shrinkage, 0.1 * 0.5 * start.weights[1].to(shrinkage), rtol=1e-4, atol=1e-6)
    assert_close([*plain.biases, plain.gates], [*decayed.biases, decayed.gates])


class Bowl(Model):
    """A quadratic with three distinct curvatures, and too many parameters to precondition."""

    def __init__(self):
        super().__init__(4)
        self.theta = torch.nn.Parameter(torch.zeros(100, 3))

    def loss(self, x, y):
        bowl = ((self.theta - 1).square() * x.new_tensor([1, 30, 1000])).mean()
        return (1 + bowl).expand(len(x))


@pytest.mark.parametrize("name", ["cg", "lbfgs"])
def test_a_quadratic_takes_few_steps_where_steepest_descent_takes_thousands(name):
    assert (fitted(Bowl(), ROWS, name, max_iter=25).theta - 1).abs().max() < 1e-3


@pytest.mark.parametrize(
    ("shape", "route"), [((60, 8), "covariance"), ((12, 30), "gram"), ((1100, 1050), "krylov")]
)
def test_pca_by_every_route_has_the_eigenvalues_of_the_weighted_covariance(shape, route):
    x = sparse.random(*shape, min(5 / shape[1], 1), format="csr", random_state=0)
    weight, model = 1 + np.arange(shape[0]) % 3, PCA(shape[1], n_components=3)
    result = fit(model, Rows.of(x, weight=weight.astype(float)), device="cpu")
    covariance = np.cov(x.toarray().T, fweights=weight, ddof=0)
    axes, variances = model.components.detach().numpy(), np.linalg.eigvalsh(covariance)[:-4:-1]
    assert result.details["decomposition"] == route
    assert np.abs(axes @ covariance - variances[:, None] * axes).max() < 1e-6 * variances[0]


def test_the_false_alarm_rate_is_a_share_of_the_weight():
    x = np.random.default_rng(1).normal(size=(500, 2))
    weight = np.where(np.abs(x).max(1) > 1.5, 5.0, 1.0)
    rows = Rows.of(x, weight=weight)
    flagged = fitted(Anomaly(2, false_alarm_rate=0.1), rows, "moments").predict(rows.x)
    assert np.average(flagged, weights=weight) == pytest.approx(0.1, abs=0.01)


def test_als_leaves_the_flat_saddle_at_zero():
    """The ratings have one singular value, σ, so the least m·J is λσ − λ²/2."""
    signs, sigma, l2 = (-1.0) ** np.arange(40), 40, 30
    pairs = torch.cartesian_prod(torch.arange(40), torch.arange(40))
    rows = Rows(pairs, torch.tensor(np.outer(signs, signs)).flatten())
    model = Collaborative(n_factors=1, l2=l2, form="course")
    result = fit(model, rows, OptimizerOptions("als", tol=1e-3), device="cpu")
    assert result.objective == pytest.approx((l2 * sigma - l2**2 / 2) / 1600, rel=5e-3)


def test_a_search_for_lambda_ends_each_fit_at_its_optimum():
    """Nearly separable classes under a small λ are slow to converge."""
    job, grid = Job("logistic", data=DataOptions(split=[1, 0, 0]), device="cpu"), [0.01, 0.1, 1]
    trials = select(job, {"model.l2": grid}, 2).trials
    (trial,), study = (t for t in trials if t.changes["model.l2"] == grid[0]), Study(job)
    folds = (Rows.of(study.pool.x[s.train], study.pool.y[s.train]) for s in k_folds(study, 2, 0))
    options = OptimizerOptions("newton", tol=1e-9)
    exact = [
        fit(Logistic(64, 10, l2=grid[0]), rows.to("cpu", torch.float64), options, device="cpu")
        for rows in folds
    ]
    assert trial.objective == pytest.approx(np.mean([r.objective for r in exact]), rel=1e-4)
