"""The check itself, from a module and a loss to a report."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from thetalab.errors import UserError
from thetalab.gradcheck.differences import (
    PRECISE,
    Probes,
    every_coordinate,
    sample,
)
from thetalab.gradcheck.findings import curve, is_flat, not_finite, summarise
from thetalab.gradcheck.objective import Derivative, Loss, Objective, RandomState, input_parameters
from thetalab.gradcheck.report import Curve, ParameterResult, Report
from thetalab.gradcheck.survey import Survey

MAX_CURVES = 8
HEADINGS = {
    "reverse": ("Gradient check", "autograd"),
    "forward": ("Forward-mode check", "forward mode"),
    "second": ("Hessian-vector check", "autograd"),
}


def check(
    module: nn.Module,
    loss: Loss,
    *batch: Any,
    gradient: Loss | None = None,
    inputs: bool = False,
    forward_mode: bool = False,
    second_order: bool = False,
    tolerance: float = 1e-5,
    max_coordinates: int = 5000,
    seed: int = 0,
) -> Report:
    """Compares the gradient of `loss(module, *batch)` with finite differences.

    The work is done on a float64 copy: the module, its gradients, the batch and the random state
    are left as they were.

    Args:
        module: any module with real parameters.
        loss: a function of the module and the batch that returns a tensor of one number.
        *batch: tensors of any shape, containers of them, or other objects.
        gradient: checked in place of autograd. `gradient(module, *batch)` returns the gradient of
            the trainable parameters, unrolled in the order of `module.parameters()`.
        inputs: also check the gradient of the batch's float and complex tensors. If some of them
            require a gradient, only those are checked.
        forward_mode: also check the slopes that forward-mode autograd gives.
        second_order: also check the second derivatives, as `check_hessian` does.
        tolerance: the largest relative error that passes.
        max_coordinates: a model with more is checked by random directions and sampled coordinates.
        seed: chooses those samples.

    Returns:
        A report with a row for each parameter and input. It is true if the check passed.

    Example:
        >>> import torch
        >>> from thetalab.gradcheck import check
        >>> model, x = torch.nn.Linear(3, 2), torch.randn(5, 3)
        >>> report = check(model, lambda model, x: model(x).tanh().sum(), x, inputs=True)
        >>> report.passed, [row.name for row in report.parameters]
        (True, ['weight', 'bias', 'input 0'])
    """
    problem = Problem(module, loss, batch, gradient, inputs, tolerance, max_coordinates, seed)
    return problem.report(forward_mode, second_order)


@dataclass
class Problem:
    """What to check and how closely. Models and functions are both put in this form."""

    module: nn.Module
    loss: Loss
    batch: tuple[Any, ...]
    gradient: Loss | None = None
    inputs: bool = False
    tolerance: float = 1e-5
    max_coordinates: int = 5000
    seed: int = 0
    #: A loss that is flat everywhere is a mistake, but a function such as `floor` may be.
    may_be_flat: bool = False

    def __post_init__(self) -> None:
        _validate(self.module, self.loss, self.tolerance)
        self.tensors: list[tuple[str, Tensor, bool]] = [
            (n, p, p.requires_grad) for n, p in self.module.named_parameters()
        ]
        self.tensors += input_parameters(self.batch).values() if self.inputs else []
        for name, tensor, checked in self.tensors:
            _validate_tensor(name, tensor, checked)
        self.randomness = RandomState({tensor.device for _, tensor, _ in self.tensors})

    def report(self, forward_mode: bool, second_order: bool) -> Report:
        return replace(
            self.compare("reverse"),
            forward_mode=self.compare("forward") if forward_mode else None,
            second_order=self.compare("second") if second_order else None,
        )

    def objective(self, derivative: Derivative) -> Objective:
        return Objective(
            self.module,
            self.loss,
            self.batch,
            self.randomness,
            by_hand=self.gradient if derivative == "reverse" else None,
            inputs=self.inputs,
            derivative=derivative,
            seed=self.seed,
        )

    def compare(self, derivative: Derivative) -> Report:
        """Checks one kind of derivative."""
        may_be_flat = self.may_be_flat or derivative == "second"
        subject, source = HEADINGS[derivative]
        heading = subject, "by hand" if self.gradient and derivative == "reverse" else source
        rows = {n: ParameterResult(n, tuple(t.shape), "frozen") for n, t, _ in self.tensors}
        if not any(checked for _, _, checked in self.tensors):
            method = "No parameter requires a gradient."
            return Report(*heading, method, self.tolerance, list(rows.values()))

        with ExitStack() as stack:
            stack.callback(self.randomness.rewind)
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
            stack.enter_context(_supported(derivative))
            objective = self.objective(derivative)
            generator = torch.Generator().manual_seed(self.seed)
            survey = Survey(objective, self.tolerance, generator)
            survey.require_repeatable()

            size = sum(part.numel() for part in objective.point)
            complete = size <= self.max_coordinates
            if complete:
                plan = every_coordinate(objective, survey.can_vectorise())
            else:
                plan = sample(objective, survey.level.faint, generator)
            method = _describe(plan, size)
            found, curves = _run(survey, plan, may_be_flat, MAX_CURVES if complete else 1)
        every = list((rows | {row.name: row for row in found}).values())
        return Report(*heading, method, self.tolerance, every, _notes(survey, every), curves)


def _run(
    survey: Survey, plan: list[Probes], may_be_flat: bool, most_curves: int
) -> tuple[list[ParameterResult], list[Curve]]:
    gradient, forward = survey.objective.first_gradient, survey.objective.derivative == "forward"
    claims = [probes.claims(probes.numbers, gradient[probes.index]) for probes in plan]
    broken = [
        not_finite(probes, (claims if forward else gradient)[probes.index], survey.level.value)
        for probes in plan
    ]
    for probes, row in zip(plan, broken, strict=True):
        if row:
            probes.coordinates, probes.directions = probes.coordinates[:0], []
    findings = list(zip(plan, survey.run(plan, claims), gradient, strict=True))
    rows = [row or summarise(*finding) for row, finding in zip(broken, findings, strict=True)]
    for index, finding in enumerate(findings):
        if may_be_flat and is_flat(*finding, survey.level):
            row = rows[index]
            rows[index] = ParameterResult(row.name, row.shape, "zero", row.probes, kinks=row.kinks)
    drawn = [finding for finding in findings if finding[1].compared.any()]
    drawn.sort(key=lambda finding: -float(finding[1].error.max()))
    return rows, [curve(*finding) for finding in drawn[:most_curves]]


@contextmanager
def _supported(derivative: Derivative) -> Iterator[None]:
    """Names the option that asked for a derivative which some operation does not have."""
    try:
        yield
    except RuntimeError as error:
        if derivative == "reverse" or "implement" not in str(error):
            raise
        option = "forward_mode" if derivative == "forward" else "second_order"
        raise UserError(
            f"{option}=True needs a derivative that is not there: {str(error).splitlines()[0]}"
        ) from error


def _validate(module: nn.Module, loss: Loss, tolerance: float) -> None:
    if not isinstance(module, nn.Module):
        raise UserError(
            f"The check needs an nn.Module, not {type(module).__name__}. "
            "For a function, use check_function(fn, *inputs)."
        )
    if not callable(loss) or isinstance(loss, nn.modules.loss._Loss):
        raise UserError(
            "The loss must be a function of the module and the batch, such as "
            "lambda module, x, y: criterion(module(x), y)."
        )
    if not 0 < tolerance < 1:
        raise UserError(f"tolerance is {tolerance}. Give a relative error between 0 and 1.")
    for name, parameter in module.named_parameters():
        if parameter.is_complex():
            raise UserError(f"{name!r} is complex. Store it as real pairs with view_as_real.")


def _validate_tensor(name: str, tensor: Tensor, checked: bool) -> None:
    if isinstance(tensor, nn.UninitializedParameter) or tensor.is_meta:
        raise UserError(f"{name!r} has no values yet. Initialise it, then check it.")
    if tensor.device.type == "mps":
        raise UserError("MPS has no float64. Move the module and the batch to the CPU.")
    if checked and tensor.layout != torch.strided:
        raise UserError(f"{name!r} is sparse. Pass its values, and build it in the function.")


def _describe(plan: list[Probes], size: int) -> str:
    coordinates = sum(len(probes.coordinates) for probes in plan)
    directions = sum(len(probes.directions) for probes in plan)
    if directions:
        return f"Sampled {coordinates} of {size:,} coordinates, and {directions} random directions."
    how = "in vectorised batches" if plan[0].vectorised else "one at a time"
    return f"Every coordinate ({size:,}), {how}."


def _notes(survey: Survey, rows: list[ParameterResult]) -> list[str]:
    if not math.isfinite(survey.level.value):
        return [
            f"The loss is {survey.level.value}. Check the batch and the parameters for the same."
        ]
    notes = []
    if survey.shrunk:
        notes.append("The loss is too flat here, so it was checked with smaller weights.")
    elif survey.moved:
        names = ", ".join(survey.objective.names[index] for index in sorted(survey.moved))
        notes.append(f"Compared at a nearby point, because of kinks or zero slopes: {names}.")
    rough = [row for row in rows if row.status == "ok" and (row.resolution or 0) > PRECISE]
    if rough:
        names = ", ".join(f"{row.name} ({row.resolution:.2%})" for row in rough)
        notes.append(f"Slopes so small that they are confirmed only roughly: {names}.")
    if any(row.status == "unresolved" for row in rows):
        notes.append("Unresolved: every slope is zero, or lost in the rounding of the loss.")
    if any(row.status == "zero" for row in rows):
        notes.append("Zero: autograd and the differences both find no slope, here or nearby.")
    if all(row.status in ("unused", "frozen") for row in rows):
        notes.append("The loss does not depend on the module that it is given, or on its inputs.")
    return notes
