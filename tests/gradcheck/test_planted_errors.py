"""Each planted mistake is caught, and blamed on exactly the parameters it touches."""

import pytest
import torch
from gradcheck.correct import FAMILIES, case, saturated_output
from gradcheck.planted import Network, mistakes, one_entry, rows, scaled, with_slope
from torch import nn
from torch.nn import functional as F

from thetalab.gradcheck import check

SCALES = [1e-6, 1e6]


def vector(*values):
    return nn.ParameterDict({"w": torch.tensor(values, dtype=torch.float64)})


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("name", mistakes(1))
def test_mistake_is_caught_and_blamed(name, scale):
    plants, culprits, cause = mistakes(scale)[name]
    report = check(Network(plants, scale), Network.cost, *rows())
    assert not report.passed
    assert report.failures == culprits
    assert report.max_error > report.tolerance
    assert all(cause in row.hint for row in report.parameters if row.name in culprits)


@pytest.mark.parametrize("name", mistakes(1))
def test_mistake_is_caught_by_sampling(name):
    plants, culprits, _ = mistakes(1)[name]
    report = check(Network(plants), Network.cost, *rows(), max_coordinates=0)
    assert "random directions" in report.method
    assert report.failures == culprits


@pytest.mark.parametrize("scale", [1e-30, *SCALES, 1e30])
def test_network_passes_without_a_mistake(scale):
    report = check(Network({}, scale), Network.cost, *rows())
    assert report.passed and not report.unresolved
    assert report.max_error < 1e-6


@pytest.mark.parametrize("scale", SCALES)
def test_error_is_the_planted_one(scale):
    report = check(Network({"w2": scaled(1.0005)}, scale), Network.cost, *rows())
    assert report.max_error == pytest.approx(5e-4, rel=0.01)


@pytest.mark.parametrize("gap", [0.0, 1e-9, -1e-9, 1e-7, -1e-7, 1e-5, -1e-3])
def test_wrong_slope_on_either_side_of_a_kink(gap):
    def run(left, right):
        relu = with_slope(torch.relu, lambda z: torch.where(z > 0, right, left))
        return check(vector(gap), lambda m: 1 + relu(m["w"]).sum())

    assert run(0.0, 1.0).passed or gap < 0  # left of the kink there is no slope to confirm
    assert run(0.0, 1.0).failures == []
    if gap >= 0:
        assert run(0.0, 1.0005).failures == ["w"]
        assert run(0.0, 0.5).failures == ["w"]
    if gap <= 0:
        assert run(0.01, 1.0).failures == ["w"]


def test_kink_does_not_excuse_its_neighbour():
    late = with_slope(torch.relu, lambda z: z > 1e-4)
    assert check(vector(0.0, 1e-6, 1.0), lambda m: late(m["w"]).sum()).failures == ["w"]


def test_smooth_loss_built_from_kinks_is_not_excused():
    """A well-known slip: this form of the log loss has the wrong gradient at exactly zero."""

    def loss(m):
        return (m["w"].clamp(min=0) + (-m["w"].abs()).exp().log1p()).sum()

    assert check(vector(0.0, 0.3), loss).failures == ["w"]


def test_wrong_factor_at_a_stationary_point():
    assert check(vector(0.0, 0.0), lambda m: 1 + m["w"].square().sum()).passed
    assert check(vector(0.0, 0.0), lambda m: 1 + scaled(2)(m["w"]).square().sum()).failures == ["w"]


@pytest.mark.parametrize("draw", range(6))
def test_saturation_does_not_hide_a_mistake(draw):
    _, (model, loss, *batch) = case(FAMILIES.index(saturated_output) + draw * len(FAMILIES))
    report = check(model, lambda *arguments: scaled(1.0005)(loss(*arguments)), *batch)
    assert report.failures == ["weight", "bias"]


def test_small_entry_among_large_ones():
    slopes = torch.tensor([1e3] * 5 + [1e-3])
    report = check(vector(*[0.1] * 6), lambda m: one_entry(1.0005)(m["w"]).sin() @ slopes)
    assert report.failures == ["w"]
    assert report.parameters[0].worst == "[5]"


@pytest.mark.parametrize("plant", [scaled(1.0005), one_entry(0), torch.detach])
def test_mistake_in_a_large_relu_network(plant, device):
    torch.manual_seed(0)
    where = "cuda" if device == "gpu" else "cpu"
    model = nn.Sequential(nn.Linear(200, 100), nn.ReLU(), nn.Linear(100, 5)).to(where)

    def loss(model, x, y):
        return F.cross_entropy(model[1:](F.linear(x, plant(model[0].weight), model[0].bias)), y)

    report = check(model, loss, torch.randn(20, 200).to(where), torch.arange(20).to(where) % 5)
    assert report.failures == ["0.weight"]
