"""Other things to check, each put as a module and a loss."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from thetalab.gradcheck.checker import Problem, check
from thetalab.gradcheck.objective import Loss
from thetalab.gradcheck.report import Report
from thetalab.linalg.sparse import Matrix, dense
from thetalab.models.base import Model, overrides


def assert_gradients(module: nn.Module, loss: Loss, *batch: Any, **options: Any) -> Report:
    """`check` for a test suite: raises AssertionError, with the report, unless it passes.

    Args:
        module: any module with real parameters.
        loss: a function of the module and the batch that returns a tensor of one number.
        *batch: the loss's other arguments.
        **options: those of `check`.

    Returns:
        The report of a check that passed.

    Example:
        >>> import torch
        >>> from thetalab.gradcheck import assert_gradients
        >>> model, x = torch.nn.Linear(3, 1), torch.randn(5, 3)
        >>> report = assert_gradients(model, lambda model, x: model(x).square().mean(), x)
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    report = check(module, loss, *batch, **options)
    if not report.passed:
        raise AssertionError(str(report))
    return report


def check_gradient(
    cost: Callable[..., Any], gradient: Callable[..., Any], theta: Any, *batch: Any, **options: Any
) -> Report:
    """Compares `gradient(theta, *batch)` with differences of `cost(theta, *batch)`.

    Autograd plays no part. The functions get a tensor if `theta` is one, and else a NumPy array.

    Args:
        cost: returns one number.
        gradient: returns as many numbers as `theta` has, in its shape or unrolled.
        theta: the point to check at: a tensor, an array or a list, of any shape.
        *batch: the functions' other arguments.
        **options: `tolerance`, `max_coordinates` and `seed`, as in `check`.

    Returns:
        A report with one row, `theta`.

    Example:
        >>> from thetalab.gradcheck import check_gradient
        >>> check_gradient(lambda t: (t**3).sum(), lambda t: 3 * t**2, [1.0, -2.0]).passed
        True
    """
    holder = nn.Module()
    with torch.inference_mode(False):
        holder.theta = nn.Parameter(torch.as_tensor(theta, dtype=torch.float64).detach().clone())

    def of_module(function: Callable[..., Any]) -> Loss:
        def call(module: Any, *batch: Any) -> Any:
            vector = module.theta.detach().clone()
            return function(vector if isinstance(theta, Tensor) else vector.numpy(), *batch)

        return call

    def as_tensor(*arguments: Any) -> Tensor:
        return torch.as_tensor(cost(*arguments), dtype=torch.float64)

    return check(holder, of_module(as_tensor), *batch, gradient=of_module(gradient), **options)


def check_hessian(module: nn.Module, loss: Loss, *batch: Any, **options: Any) -> Report:
    """Compares Hv, by double backward, with differences of v·∇J, for a random vector v.

    Args:
        module: any module with real parameters.
        loss: a function of the module and the batch that returns a tensor of one number, J.
        *batch: the loss's other arguments.
        **options: `inputs`, `tolerance`, `max_coordinates` and `seed`, as in `check`.

    Returns:
        A report with a row for each parameter's part of Hv.

    Example:
        >>> import torch
        >>> from thetalab.gradcheck import check_hessian
        >>> model, x = torch.nn.Linear(3, 1), torch.randn(5, 3)
        >>> check_hessian(model, lambda model, x: model(x).tanh().sum(), x).passed
        True
    """
    return Problem(module, loss, batch, **options).compare("second")


def check_model(
    model: Model, x: Matrix, y: Tensor | None, weight: Tensor | None = None, **options: Any
) -> Report:
    """Checks `model.objective`, which the solvers minimise, and the model's `hand_gradient`.

    Args:
        model: a thetalab model that has been built for these features.
        x: the features, of shape (rows, features).
        y: the targets, one for each row, or None for a model that has none.
        weight: the rows' weights, of shape (rows,).
        **options: those of `check`.

    Returns:
        The report on autograd. Its `witness` is the report on the hand-derived gradient, if the
        model has one.

    Example:
        >>> import torch
        >>> from thetalab.gradcheck import check_model
        >>> from thetalab.models import Linear
        >>> report = check_model(Linear(3), torch.randn(8, 3), torch.randn(8))
        >>> report.passed, report.witness.passed
        (True, True)
    """
    report = check(model, Model.objective, x, y, weight, **options)
    author = next(cls for cls in type(model).__mro__ if "hand_gradient" in vars(cls))
    if author is Model or overrides(model, author):  # then it is another objective's gradient
        return report

    def by_hand(copy: Model, x: Matrix, y: Tensor, weight: Tensor | None) -> list[Tensor]:
        ones = torch.ones(len(x), dtype=torch.float64, device=x.device)
        with torch.no_grad():
            parts = copy.hand_gradient(dense(x), y, ones if weight is None else weight) or {}
        trained = {name: p for name, p in copy.named_parameters() if p.requires_grad}
        return [parts.get(name, torch.zeros_like(p)) for name, p in trained.items()]

    # The formula gives the parameters' first derivatives, and nothing else.
    options |= {"inputs": False, "forward_mode": False, "second_order": False}
    witness = check(model, Model.objective, x, y, weight, gradient=by_hand, **options)
    return replace(report, witness=replace(witness, subject="Hand-derived gradient"))
