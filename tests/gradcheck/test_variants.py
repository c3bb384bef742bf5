"""Hand-written gradients, Hessians, witnesses and the assertion."""

import numpy as np
import pytest
import torch
from gradcheck.planted import Network, rows, scaled
from torch import nn

from thetalab.errors import UserError
from thetalab.gradcheck import assert_gradients, check, check_gradient, check_hessian, check_model
from thetalab.linalg.sparse import SparseRows
from thetalab.models import MLP, Linear, Logistic
from thetalab.models.base import example


def test_assertion():
    assert assert_gradients(Network({}), Network.cost, *rows()).passed
    with pytest.raises(AssertionError, match="b1: wrong sign"):
        assert_gradients(Network({"b1": scaled(-1)}), Network.cost, *rows())


@pytest.mark.parametrize("library", [np, torch])
def test_gradient_of_a_plain_vector(library):
    x, y, theta = (
        library.asarray(a) for a in ([[1.0, 2], [1, 3], [1, 5]], [1.0, 0, 2], [0.3, -0.2])
    )

    def cost(theta, x, y):
        return (((x @ theta - y) ** 2).sum() + theta[1] ** 2) / 6

    def gradient(theta, x, y):
        return (x.T @ (x @ theta - y) + theta * library.asarray([0, 1])) / 3

    def penalises_the_intercept(theta, x, y):
        return (x.T @ (x @ theta - y) + theta) / 3

    assert check_gradient(cost, gradient, theta, x, y).passed
    report = check_gradient(cost, penalises_the_intercept, theta, x, y)
    assert report.failures == ["theta"] and report.parameters[0].worst == "[0]"
    with pytest.raises(UserError, match="has 1 entries, not 2"):
        check_gradient(cost, lambda theta, x, y: theta[:1], theta, x, y)


def test_unrolled_gradient_of_a_module_is_blamed_by_parameter():
    def run(bias_slope):
        return check(
            nn.Linear(2, 1),
            lambda m, x: m(x).sum(),
            torch.tensor([[1.0, 2.0], [3.0, 4.0]]),
            gradient=lambda m, x: [*x.sum(0), bias_slope],
        )

    assert run(2.0).passed
    assert run(1.0).failures == ["bias"]


class Cube(torch.autograd.Function):
    """Its first derivative is right; its second is missing."""

    @staticmethod
    def forward(ctx, value):
        ctx.slope = 3 * value**2
        return value**3

    @staticmethod
    def backward(ctx, upstream):
        return upstream * ctx.slope


@pytest.mark.parametrize(("unit", "max_coordinates"), [(nn.Tanh, 0), (nn.ReLU, 5000)])
def test_hessian_vector_products(unit, max_coordinates, device):
    torch.manual_seed(0)
    where = "cuda" if device == "gpu" else "cpu"
    model = nn.Sequential(nn.Linear(3, 4), unit(), nn.Dropout(0.2), nn.Linear(4, 1)).to(where)
    x = torch.randn(6, 3).to(where)

    def run(checker, cube):
        def loss(model, x):
            return model(x).square().mean() + cube(model[0].weight).sum()

        return checker(model, loss, x, max_coordinates=max_coordinates)

    assert run(check_hessian, lambda weight: weight**3).passed
    assert run(check, Cube.apply).passed
    report = run(check_hessian, Cube.apply)
    assert report.failures == ["0.weight"] and str(report).startswith("Hessian-vector")


@pytest.mark.parametrize("model_class", [Linear, Logistic, MLP])
def test_witness_catches_a_wrong_objective_that_autograd_follows(model_class, monkeypatch):
    *_, (_, model, x, y) = (case for case in model_class.examples() if "l1" not in case[0])
    assert check_model(model, x, y).witness.passed

    def penalise_everything(self):
        unit = self.loss_unit() if isinstance(self, MLP) else 1
        return self.l2 / 2 * unit * sum(p.square().sum() for p in self.parameters())

    monkeypatch.setattr(model_class, "penalty", penalise_everything)
    report = check_model(model, x, y)
    assert all(row.status == "ok" for row in report.parameters)
    assert not report.passed
    assert report.failures == [name for name, _ in model.named_parameters() if "bias" in name]
    assert "Hand-derived gradient FAILED" in str(report)


def test_subclass_has_no_witness():
    class Robust(Linear):
        def output_loss(self, h, y):
            return (h[:, 0] - y).cosh().log()

    report = check_model(*example(Robust(3), "")[1:])
    assert report.passed and report.witness is None


@pytest.mark.parametrize("model_class", [Linear, Logistic, MLP])
def test_sparse_rows_in_float32(model_class, device):
    where = "cuda" if device == "gpu" else "cpu"
    *_, (_, model, x, y) = model_class.examples()
    kept = x > 0
    starts = torch.cat([torch.zeros(1, dtype=torch.int64), kept.sum(1).cumsum(0)])
    sparse = SparseRows(starts, kept.nonzero()[:, 1], x[kept].float(), x.shape[1])
    report = check_model(model.float().to(where), sparse.to(where), y.to(where))
    assert report.passed and report.witness.passed and not report.unresolved


def test_witness_gives_the_course_answer(reference_data):
    table = torch.tensor(np.loadtxt(reference_data / "course" / "ex2data1.txt", delimiter=","))
    model, x, y = Logistic(2, l2=0).double(), table[:, :2], table[:, 2].long()
    parts = model.hand_gradient(x, y, torch.ones(len(x)).double())
    found = parts["bias"].tolist() + parts["weight"][0].tolist()
    assert found == pytest.approx([-0.1, -12.009217, -11.262842], abs=1e-6)
    assert check_model(model, x, y).passed
