"""The modules, losses and batches that users bring."""

import random
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from gradcheck.planted import scaled
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from thetalab.errors import UserError
from thetalab.gradcheck import check

pytestmark = pytest.mark.usefixtures("seeded")


@pytest.fixture
def seeded():
    torch.manual_seed(0)


def power(model, x):
    return model(x).sin().mean()


def judge(model, loss, *batch):
    """The check passes, with every parameter compared, and would fail at 0.05% off."""
    report = check(model, loss, *batch)
    assert report.passed and not report.unresolved, report
    assert report.max_error < 1e-6
    spoilt = check(model, lambda *arguments: scaled(1.0005)(loss(*arguments)), *batch)
    assert spoilt.failures == [row.name for row in report.parameters if row.status == "ok"]
    return report


def test_everything_of_the_user_is_left_alone(device):
    where = "cuda" if device == "gpu" else "cpu"
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.BatchNorm1d(4), nn.Dropout()).to(where)
    x, generator = torch.randn(9, 3, dtype=torch.float64, device=where), torch.Generator()
    model[0].weight.grad = torch.ones_like(model[0].weight)

    def loss(model, x):
        noise = random.random() + np.random.rand() + torch.rand((), generator=generator).item()
        return power(model, x.mul_(1 + noise))

    def snapshot():
        tensors = [*model.state_dict().values(), model[0].weight.grad, x, generator.get_state()]
        tensors += [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if x.is_cuda else [])]
        numpy_state = np.random.get_state()
        others = random.getstate(), numpy_state[1].tolist(), numpy_state[2], model.training
        return [(t.dtype, t.tolist()) for t in tensors], others, model[0].bias.grad

    before = snapshot()
    judge(model, loss, x)
    assert snapshot() == before


def test_random_state_survives_an_error():
    model = nn.Linear(2, 2)
    before = torch.get_rng_state()
    with pytest.raises(ZeroDivisionError):
        check(model, lambda model: len(torch.rand(3)) / 0)
    assert torch.get_rng_state().equal(before)


def test_tied_frozen_and_unused_parameters():
    model = nn.ModuleDict({name: nn.Linear(3, 3) for name in ("a", "b", "spare")})
    model["b"].weight = model["a"].weight
    model["b"].bias.requires_grad_(False)
    report = judge(model, lambda m, x: power(m["b"], m["a"](x).tanh()), torch.randn(5, 3))
    assert {row.name: row.status for row in report.parameters} == {
        "a.weight": "ok",
        "a.bias": "ok",
        "b.bias": "frozen",
        "spare.weight": "unused",
        "spare.bias": "unused",
    }


def test_other_methods_and_a_penalty_over_parameters_are_vectorised():
    def loss(model, x):
        return model.forward(x).sin().mean() + sum(p.square().sum() for p in model.parameters())

    assert "vectorised" in judge(nn.Linear(3, 2), loss, torch.randn(5, 3)).method


def test_parameter_reached_through_a_plain_list():
    """vmap cannot swap this reference, so the check must notice and do without it."""
    model = nn.Linear(3, 2)
    model.decayed = [model.weight]
    report = judge(model, lambda m, x: power(m, x) + m.decayed[0].square().sum(), torch.randn(5, 3))
    assert "one at a time" in report.method


WEIGHTS, PROJECTION = torch.tensor([0.3, 1.7]), torch.tensor([[0.1, 0.7], [-0.4, 0.2]])


class Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx, h):
        return torch.from_numpy(h.detach().numpy()) @ PROJECTION

    @staticmethod
    def backward(ctx, upstream):
        return upstream.float() @ PROJECTION.T


def through_a_new_tensor(h):
    out = torch.zeros(h.shape)
    out[:] = h
    return out


@pytest.mark.parametrize(
    "step",
    [
        lambda h: h @ PROJECTION,
        lambda h: F.cross_entropy(h, torch.arange(5) % 2, weight=WEIGHTS),
        lambda h: h.float(),
        lambda h: h.half(),
        lambda h: h.to(torch.float32),
        lambda h: h.type(torch.FloatTensor),
        lambda h: h.softmax(1, dtype=torch.float32),
        lambda h: h.to(PROJECTION),
        lambda h: checkpoint(lambda h: h.float().tanh() @ PROJECTION, h, use_reentrant=False),
        through_a_new_tensor,
        Project.apply,
    ],
)
def test_float32_inside_the_loss(step):
    judge(nn.Linear(3, 2), lambda m, x: step(m(x)).sin().mean(), torch.randn(5, 3))


def test_loss_that_closes_over_its_rows():
    x = torch.randn(5, 3)
    judge(nn.Linear(3, 2).bfloat16(), lambda model: power(model, x))


def test_loss_that_closes_over_the_original_is_refused():
    model, x = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 2)), torch.randn(5, 3)
    earlier = model[1].weight.square().sum()
    for loss in [
        lambda copy, x: power(model, x),
        lambda copy, x: power(copy, x) + model[1].weight.square().sum(),
        lambda copy, x: power(copy, x) + model[1].weight.data.sum(),
        lambda copy, x: power(copy, x) + earlier,
    ]:
        with pytest.raises(UserError, match="original module"):
            check(model, loss, x)
    assert model[0].num_batches_tracked == 0
    judge(model, lambda copy, x: power(copy, x.to(model[1].weight.device)), x)


def test_batches_of_any_structure():
    @dataclass
    class Extra:
        shift: torch.Tensor

    def loss(model, batch, nothing, pair, extra):
        assert nothing is None and batch["ids"].dtype == torch.int64
        return (model(batch["ids"])[batch["mask"]] @ pair.right + extra.shift).sin().sum()

    batch = {"ids": torch.tensor([0, 2, 2]), "mask": torch.tensor([True, False, True])}
    pair = namedtuple("Pair", "left right")("text", torch.randn(3))
    judge(nn.Embedding(4, 3, sparse=True), loss, batch, None, pair, Extra(torch.randn(2)))


@pytest.mark.parametrize(
    "context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_called_inside_a_context(context):
    with context():
        judge(nn.Linear(3, 2), power, torch.randn(5, 3))


def test_loss_that_differentiates_by_its_input():
    def loss(model, x):
        return torch.autograd.grad(power(model, x), x, create_graph=True)[0].square().sum()

    judge(nn.Linear(3, 2), loss, torch.randn(5, 3, requires_grad=True))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: nn.GRU(2, 2), (3, 2, 2)),
        (lambda: nn.TransformerEncoderLayer(4, 2, 3), (3, 2, 4)),
        (lambda: nn.Conv2d(2, 2, 2).to(memory_format=torch.channels_last), (2, 2, 3, 3)),
        (lambda: nn.utils.weight_norm(nn.Linear(3, 2)), (4, 3)),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(3, 2)), (4, 3)),
        (lambda: nn.BatchNorm1d(3, momentum=None), (4, 3)),
    ],
)
def test_library_modules(build, shape, device):
    where = "cuda" if device == "gpu" else "cpu"
    report = check(
        build().to(where), lambda m, x: m(x)[0].exp().sum(), torch.randn(shape).to(where)
    )
    assert report.passed and not report.unresolved, report


def test_buffer_that_feeds_back_into_the_loss():
    def loss(model, x):
        model.calls = model.calls + 1
        return power(model, x * model.calls)

    model = nn.Linear(3, 2)
    model.register_buffer("calls", torch.zeros(()))
    judge(model, loss, torch.randn(5, 3))


@pytest.mark.parametrize(
    ("model", "loss"),
    [
        (nn.Tanh(), lambda m: torch.ones(())),
        (nn.Linear(2, 1).requires_grad_(False), lambda m: m.weight.sum()),
        (nn.Linear(2, 1), lambda m: torch.ones(())),
        (nn.Linear(2, 1), lambda m: 0 * m.weight.sum()),
        (nn.Linear(2, 1), lambda m: 1e30 + m.weight.sum()),
    ],
)
def test_nothing_to_compare_does_not_pass(model, loss):
    report = check(model, loss)
    assert not report.passed and not report.failures
    assert "nothing could be compared" in str(report)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_loss_that_is_not_finite_fails(value):
    report = check(nn.Linear(2, 1), lambda m: m.weight.sum() + value)
    assert report.failures == ["weight", "bias"] and report.max_error == torch.inf
    assert f"The loss is {value}" in str(report)


def test_wholly_detached_loss_fails():
    report = check(nn.Linear(3, 2), lambda m, x: power(m, x).detach(), torch.randn(5, 3))
    assert report.failures == ["weight", "bias"]


def test_saturated_network_is_checked_with_smaller_weights():
    model, x = nn.Linear(1, 1), torch.ones(2, 1)
    model.weight.data.fill_(500)
    assert "smaller weights" in str(judge(model, lambda m, x: m(x).sigmoid().sum(), x))


STREAM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("model", "loss", "cause"),
    [
        (torch.sin, power, "needs an nn.Module"),
        (nn.Linear(3, 2), nn.MSELoss(), "function of the module"),
        (nn.Linear(3, 2), lambda m, x: m(x), r"shape \(5, 2\)"),
        (nn.Linear(3, 2), lambda m, x: power(m, x).item(), "float"),
        (nn.Linear(3, 2), lambda m, x: power(m, x) + STREAM.random(), "same parameters"),
        (nn.LazyLinear(2), power, "no values yet"),
        (nn.Linear(3, 2, dtype=torch.cfloat), power, "complex"),
    ],
)
def test_bad_input_is_refused(model, loss, cause):
    with pytest.raises(UserError, match=cause):
        check(model, loss, torch.randn(5, 3))
