"""Other things to check, each put as a module and a loss."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from thetalab.gradcheck.checker import check
from thetalab.gradcheck.objective import Loss, autograd
from thetalab.gradcheck.report import Report
from thetalab.gradcheck.witnesses import witness_for
from thetalab.models.base import Model


def assert_gradients(module: nn.Module, loss: Loss, *batch: Any, **options: Any) -> Report:
    """`check` for a test suite: raises AssertionError, with the report, unless it passes."""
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


def check_hessian(
    module: nn.Module, loss: Loss, *batch: Any, seed: int = 0, **options: Any
) -> Report:
    """Compares Hv, by double backward, with differences of v·∇J, for a random vector v."""
    generator = torch.Generator().manual_seed(seed + 1)  # v is unrelated to the check's directions
    vector: list[Tensor] = []

    def slope(copy: nn.Module, *batch: Any) -> Tensor:
        parameters = [parameter for parameter in copy.parameters() if parameter.requires_grad]
        if not vector:
            draws = [torch.randn(p.shape, generator=generator, device="cpu") for p in parameters]
            vector.extend(draw.to(p) for draw, p in zip(draws, parameters, strict=True))
        value = loss(copy, *batch)
        if not isinstance(value, Tensor) or value.numel() != 1:
            return value  # for check to refuse
        parts = zip(autograd(value, parameters, create_graph=True), vector, strict=True)
        return sum(((part * v).sum() for part, v in parts if part is not None), 0 * value.detach())

    # A loss that is not a function goes to check as it is, to be refused there.
    usable = callable(loss) and not isinstance(loss, nn.modules.loss._Loss)
    report = check(module, slope if usable else loss, *batch, seed=seed, **options)
    return replace(report, subject="Hessian-vector check")


def check_model(model: Model, x: Any, y: Tensor | None, **options: Any) -> Report:
    """Checks `model.objective`, and the course's hand-derived gradient of it if there is one."""

    def objective(copy: Model, x: Any, y: Tensor) -> Tensor:
        return copy.objective(x, y)

    report = check(model, objective, x, y, **options)
    derivation = witness_for(model)
    if derivation is None:
        return report

    def by_hand(copy: Model, x: Any, y: Tensor) -> list[Tensor]:
        with torch.no_grad():
            parts = derivation(copy, x.to_dense(), y)
        return [parts[name] for name, p in copy.named_parameters() if p.requires_grad]

    witness = check(model, objective, x, y, gradient=by_hand, **options)
    return replace(report, witness=replace(witness, subject="Hand-derived gradient"))
