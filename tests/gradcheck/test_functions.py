"""check_function, and the options that it shares with the model check."""

import pytest
import torch
from gradcheck.planted import one_entry, scaled, tamper, with_slope
from torch import nn

from thetalab.errors import UserError
from thetalab.gradcheck import check, check_function, check_model
from thetalab.models import Linear

OFF = 1.0005


def numbers(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def cube(jvp=1.0, through_x=1.0, through_gradient=1.0):
    """x³ with a right backward. The factors spoil its jvp, or a derivative of its backward."""

    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            ctx.save_for_forward(x)
            return x**3

        @staticmethod
        def backward(ctx, gradient):
            (x,) = ctx.saved_tensors
            return 3 * scaled(through_x)(x) ** 2 * scaled(through_gradient)(gradient)

        @staticmethod
        def jvp(ctx, tangent):
            return jvp * 3 * ctx.saved_tensors[0] ** 2 * tangent

    return Cube


def test_names_the_input_and_the_element():
    def fn(a, power, b, change=lambda b: b):
        return {"product": a @ change(b), "more": (a**power, b.argmax())}

    a, b = numbers(3, 2), numbers(2, 4)
    assert check_function(fn, a, 3, b).passed
    report = check_function(fn, a, 3, b, one_entry(OFF))
    row = report.parameters[1]
    assert (report.failures, row.worst, row.wrong) == (["input 2"], "[1, 1]", 1)
    assert row.claimed / row.measured == pytest.approx(OFF, abs=1e-6)


@pytest.mark.parametrize(
    ("fn", "x"),
    [
        pytest.param(lambda x, f: (1e9 * x.sin(), 1e-9 * f(x).cos()), numbers(6), id="two scales"),
        pytest.param(lambda x, f: f(x).exp(), torch.linspace(20, -20, 6), id="wide range"),
        pytest.param(lambda x, f: f(x).softmax(0), numbers(6), id="constant sum"),
        pytest.param(lambda x, f: f(x).relu(), torch.zeros(6), id="on a kink"),
        pytest.param(lambda x, f: f(x).abs().amax(), torch.tensor([0.0] * 4 + [2, 2]), id="tie"),
        pytest.param(lambda x, f: (f(x), x * 0.3 / 0.3 - x), numbers(6), id="rounding only"),
        pytest.param(lambda x, f: f(x).mul_(x.add_(1)), numbers(6), id="in place"),
        pytest.param(lambda x, f: nn.functional.dropout(f(x), 0.01), numbers(6), id="random"),
        pytest.param(lambda x, f: f(x).float() * torch.full((6,), 0.1), numbers(6), id="float32"),
        pytest.param(
            lambda x, f: f(x).log_softmax(0), torch.tensor([-torch.inf, 1, 2, 0, 1, 1]), id="mask"
        ),
        pytest.param(
            lambda x, f: torch.linalg.cholesky(f(x).diag()), torch.full((6,), 1e-3), id="domain"
        ),
        pytest.param(
            lambda z, f: torch.fft.fft(f(z).cfloat()), numbers(6, dtype=torch.cfloat), id="complex"
        ),
    ],
)
def test_passes_the_right_derivative_and_fails_one_slightly_wrong_entry(fn, x):
    torch.manual_seed(0)
    before, state = x.clone(), torch.get_rng_state()
    assert check_function(fn, x, lambda x: x.clone()).passed
    report = check_function(fn, x, one_entry(OFF))
    assert report.failures == ["input 0"]
    assert report.parameters[0].worst.startswith("[5]")
    assert x.equal(before) and torch.get_rng_state().equal(state)


def test_a_missing_conjugate_is_found_in_the_imaginary_part():
    z = numbers(2, 3, dtype=torch.cfloat).conj()
    (row,) = check_function(tamper(lambda g, _: g.conj()), z).parameters
    assert (row.status, row.shape, row.wrong, row.worst[-5:]) == ("FAILED", (2, 3), 6, ".imag")


def test_a_derivative_of_zero_passes_only_if_it_is_true():
    x = numbers(4)
    assert check_function(torch.floor, x).passed
    assert check_function(lambda x: x.round(decimals=3), numbers(20)).passed
    assert check_function(lambda x: x.norm(0), x).passed  # its backward returns None
    assert not check_function(scaled(0), x).passed
    assert not check_function(lambda _: x.sin(), x).passed  # it ignores its argument
    assert not check_function(torch.detach, x).passed
    assert not check_function(with_slope(torch.floor, torch.ones_like), x).passed


def test_a_gradient_that_leaks_through_a_mask_is_found():
    x = numbers(4)

    def masked(x):
        return x.masked_fill(torch.arange(4) == 2, -1e9)

    assert check_function(masked, x).passed
    assert check_function(with_slope(masked, torch.ones_like), x).parameters[0].worst == "[2]"


def test_an_output_that_is_not_differentiable_is_left_out_with_a_note():
    report = check_function(torch.native_layer_norm, numbers(2, 3), [3], None, None, 1e-5)
    assert report.passed and "output 2" in report.notes[-1]


def test_a_fault_of_vmap_raises_no_alarm():
    # With only the value batched, vmap's rule for a scalar gives every row the last value.
    assert check_function(torch.index_fill, numbers(), 0, torch.tensor([0]), numbers()).passed


def test_labels_given_as_floats_do_not_spoil_the_check():
    def loss(a, b, labels, change):
        return nn.functional.cosine_embedding_loss(change(a), b, labels, margin=-1)

    batch = numbers(2, 3), numbers(3, 2).T.exp(), torch.tensor([1.0, -1.0])
    assert check_function(loss, *batch, torch.clone).passed
    assert check_function(loss, *batch, one_entry(OFF)).failures == ["input 0"]


def test_a_single_output_is_reported_with_its_own_derivative():
    (row,) = check_function(lambda x: x**3, torch.tensor(2.0)).parameters
    assert row.claimed == pytest.approx(12)


def test_inputs_that_require_a_gradient_are_the_ones_checked():
    a = numbers(3).requires_grad_()
    report = check_function(lambda a, rest: a * rest["b"].detach(), a, {"b": numbers(3)})
    rows = [(row.name, row.status) for row in report.parameters]
    assert report.passed and rows == [("input 0", "ok"), ("input 1['b']", "frozen")]
    assert a.grad is None


def test_a_module_has_its_parameters_checked_too():
    rows = check_function(nn.Linear(2, 2), numbers(3, 2)).parameters
    assert [row.name for row in rows if row.status == "ok"] == ["weight", "bias", "input 0"]


def as_model(function, x, **options):
    module = nn.ParameterDict({"w": x})
    return check(module, lambda m: function.apply(m["w"]).sin().sum(), **options)


@pytest.mark.slow  # torch takes seconds to load its forward-mode rules
@pytest.mark.parametrize("checker", [check_function, as_model])
@pytest.mark.parametrize("max_coordinates", [5000, 2])
@pytest.mark.parametrize("fault", [None, "jvp", "through_x", "through_gradient"])
def test_forward_mode_and_second_order(checker, max_coordinates, fault):
    function = cube(**{fault: OFF} if fault else {})
    options = {"forward_mode": True, "second_order": True, "max_coordinates": max_coordinates}
    report = checker(function, numbers(9), **options)
    assert report.parameters[0].status == "ok"
    assert report.forward_mode.passed == (fault != "jvp")
    assert report.second_order.passed == (fault in (None, "jvp"))
    assert report.passed == (fault is None)


def test_second_order_passes_a_linear_loss_and_fails_a_backward_with_no_derivative():
    x = numbers(4, 3)
    assert check(nn.Linear(3, 2), lambda m, x: m(x).sum(), x, second_order=True).passed
    report = check_function(tamper(lambda g, _: g.detach()), x, second_order=True)
    assert report.parameters[0].status == "ok" and not report.second_order.passed


@pytest.mark.slow
def test_a_jvp_that_gives_nan_fails():
    assert check_function(cube(jvp=torch.nan), numbers(3), forward_mode=True).failures


def test_the_model_check_takes_inputs():
    model, x = nn.Linear(3, 2), numbers(4, 3)

    def loss(model, x):
        return model(one_entry(OFF)(x)).square().sum()

    assert check(model, loss, x).passed
    report = check(model, loss, x, inputs=True)
    assert (report.failures, report.parameters[2].worst) == (["input 0"], "[1, 2]")


@pytest.mark.slow
def test_a_thetalab_model_takes_every_option():
    options = {"inputs": True, "forward_mode": True, "second_order": True}
    report = check_model(Linear(2), numbers(4, 2), numbers(4), **options)
    assert report.passed and report.witness.passed and report.second_order.passed


@pytest.mark.parametrize(
    ("fn", "x", "cause"),
    [
        (numbers(2), numbers(2), "a function first"),
        (torch.sin, torch.arange(3), "nothing to check"),
        (torch.argmax, numbers(2), "returned no tensor"),
        (torch.log, -torch.ones(2), "NaN or infinite"),
        (torch.sin, numbers(2).to_sparse(), "sparse"),
        pytest.param(scaled(1), numbers(2), "forward_mode=True needs.*jvp", marks=pytest.mark.slow),
    ],
)
def test_bad_input_is_refused(fn, x, cause):
    with pytest.raises(UserError, match=cause):
        check_function(fn, x, forward_mode=True)
