"""The textbook updates, against loops written out in NumPy."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import special
from torch.autograd.functional import hessian, jacobian

from thetalab.models import Linear, Logistic
from thetalab.optim import Objective, OptimizerOptions, Rows, choose_solver
from thetalab.optim.sgd import SGD
from thetalab.training.devices import resolve_device
from thetalab.training.fit import fit

rng = np.random.default_rng(0)
X, LABELS, WEIGHTS = rng.normal(size=(300, 4)), rng.integers(3, size=300), rng.random(300)


@pytest.mark.parametrize(("name", "size"), [("sgd", 1), ("mini_batch", 7)])
@pytest.mark.parametrize("rate", [0.01, 0.2])
@pytest.mark.parametrize("softmax", [False, True])
def test_one_update_after_another(name, size, rate, softmax, device):
    m, k, l2 = len(X), 3 if softmax else 1, 5
    order = rng.permutation(m)
    batches = [order[start : start + size] for start in range(0, m, size)]
    rates = rate / (1 + np.arange(len(batches)) / 100)
    weight, bias = np.zeros((k, 4)), np.zeros(k)
    for rows, alpha in zip(batches, rates, strict=True):
        h = X[rows] @ weight.T + bias
        miss = (
            special.softmax(h, 1) - np.eye(3)[LABELS[rows]] if softmax else h - LABELS[rows, None]
        )
        miss *= WEIGHTS[rows, None] / WEIGHTS.mean() / len(rows)
        weight -= alpha * (miss.T @ X[rows] + l2 / WEIGHTS.sum() * weight)
        bias -= alpha * miss.sum(0)

    data = Rows.of(X, LABELS, WEIGHTS).to(resolve_device(device))
    model = (Logistic(4, 3, l2=l2) if softmax else Linear(4, l2=l2)).place(data.x)
    options = OptimizerOptions(name, lr=rate, batch_size=size)
    solver = choose_solver(options, model, data)[1](Objective(model, data), options)
    shuffled = data[torch.tensor(order, device=data.x.device)]
    solver.run(shuffled, torch.tensor(rates), solver.make_optimizer(rate))
    assert_allclose(solver.objective.theta.cpu(), np.append(weight, bias), rtol=1e-9)


@pytest.mark.parametrize(
    ("m", "n", "rate", "l2"),
    [(3001, 5, 1e-3, 1), (3001, 5, 0.1, 1), (700, 300, 1e-3, 0), (1500, 5, 0.1, 14_000)],
)
@pytest.mark.parametrize("model_class", [Logistic, Linear])
def test_sgds_long_runs_are_its_single_updates(m, n, rate, l2, model_class):
    """Runs grow at a low rate, shrink at a high one, and are cut short by a crushing penalty."""
    x, y = rng.normal(size=(m, n)), rng.integers(2, size=m)
    weight, bias, losses = np.zeros(n), 0.0, []
    for row, target in zip(x, y, strict=True):
        z = row @ weight + bias
        miss = (special.expit(z) if model_class is Logistic else z) - target
        losses.append(np.logaddexp(0, z) - target * z if model_class is Logistic else miss**2 / 2)
        weight, bias = weight - rate * (miss * row + l2 / m * weight), bias - rate * miss

    data, options = Rows.of(x, y), OptimizerOptions("sgd", lr=rate)
    solver = SGD(Objective(model_class(n, l2=l2).double(), data), options)
    found = solver.run(data, torch.full([m], rate, dtype=torch.float64), solver.optimizer)
    assert_allclose(solver.objective.theta, np.append(weight, bias), rtol=0, atol=1e-12)
    assert_allclose(found, losses, rtol=0, atol=1e-11)


@pytest.mark.parametrize("case", [*Logistic.examples(), *Linear.examples()])
def test_the_formulas_for_a_rows_derivatives_are_autograds(case):
    _, model, _, y, *_ = case
    h = torch.tensor(3 * rng.normal(size=(len(y), len(model.bias))))

    def loss(h):
        return model.output_loss(h, y).sum()

    assert_allclose(model.output_slope(h, y), jacobian(loss, h), atol=1e-13)
    assert_allclose(model.output_hessian(h), hessian(loss, h).sum(2), atol=1e-13)
    diagonal = model.output_hessian(h).diagonal(dim1=1, dim2=2)
    assert_allclose(model.output_hessian(h, whole=False), diagonal, atol=1e-13)


@pytest.mark.parametrize("parent", [Logistic, Linear])
def test_a_subclass_with_another_loss_does_not_inherit_the_formulas(parent):
    class Cubic(parent):
        def output_loss(self, h, y):
            return h[:, 0] ** 3

    h = torch.tensor([[1.0], [2.0]])
    assert Cubic(1).output_slope(h, torch.zeros(2)).tolist() == [[3], [12]]
    assert Cubic(1).output_hessian(h) is None


def test_decay_is_c1_over_t_plus_c2():
    model, bias, c1, c2 = Linear(1), 0.0, 2.0, 20.0
    options = OptimizerOptions("sgd", lr=c1 / c2, decay=c2, max_iter=3, tol=0)
    fit(model, Rows.of(np.zeros((5, 1)), np.ones(5)), options)
    for t in range(15):
        bias -= c1 / (t + c2) * (bias - 1)
    assert model.bias.item() == pytest.approx(bias, rel=1e-12)


def test_sgd_traces_each_thousand_rows_across_passes():
    options = OptimizerOptions("sgd", lr=1e-12, max_iter=7, tol=0)
    result = fit(Linear(4), Rows.of(X, np.full(300, 3.0)), options)
    assert_allclose(result.trace, [4.5, 4.5], rtol=1e-6)
