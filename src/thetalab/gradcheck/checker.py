"""The check itself, from a module and a loss to a report."""

import math
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from thetalab.errors import UserError
from thetalab.gradcheck.differences import (
    EPSILON,
    PRECISE,
    Comparison,
    Probes,
    every_coordinate,
    sample,
)
from thetalab.gradcheck.objective import Loss, Objective, RandomState
from thetalab.gradcheck.report import Curve, ParameterResult, Report
from thetalab.gradcheck.survey import Survey

MAX_CURVES = 8


def check(
    module: nn.Module,
    loss: Loss,
    *batch: Any,
    gradient: Loss | None = None,
    tolerance: float = 1e-5,
    max_coordinates: int = 5000,
    seed: int = 0,
) -> Report:
    """Compares the gradient of `loss(module, *batch)` with finite differences.

    The work is done on a float64 copy: the module, its gradients, the batch and the random state
    are left as they were.

    Args:
        gradient: checked in place of autograd. `gradient(module, *batch)` returns the gradient of
            the trainable parameters, unrolled in the order of `module.parameters()`.
        tolerance: the largest relative error that passes.
        max_coordinates: a model with more is checked by random directions and sampled coordinates.
        seed: chooses those samples.
    """
    _validate(module, loss, tolerance)
    named = dict(module.named_parameters())
    rows = {n: ParameterResult(n, tuple(p.shape), "frozen") for n, p in named.items()}
    heading = ("Gradient check", "by hand" if gradient else "autograd")
    if not any(parameter.requires_grad for parameter in named.values()):
        return Report(*heading, "No parameter requires a gradient.", tolerance, list(rows.values()))

    devices = {parameter.device for parameter in named.values()}
    randomness = RandomState(devices)
    with ExitStack() as stack:
        stack.callback(randomness.rewind)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        objective = Objective(module, loss, batch, gradient, randomness)
        generator = torch.Generator().manual_seed(seed)
        survey = Survey(objective, tolerance, generator)
        survey.require_repeatable()

        size = sum(part.numel() for part in objective.point)
        if size <= max_coordinates:
            plan = every_coordinate(objective, survey.can_vectorise())
        else:
            plan = sample(objective, survey.level.faint, generator)
        claims, value = objective.first_gradient, survey.level.value
        broken = [not_finite(probes, claims[probes.index], value) for probes in plan]
        method = _describe(plan, size)
        for probes, row in zip(plan, broken, strict=True):
            if row:
                probes.coordinates, probes.directions = probes.coordinates[:0], []
        results = survey.run(plan)

        findings = list(zip(plan, results, claims, strict=True))
        for name, row, finding in zip(objective.names, broken, findings, strict=True):
            rows[name] = row or summarise(*finding)
        drawn = [finding for finding in findings if finding[1].compared.any()]
        drawn.sort(key=lambda finding: -float(finding[1].error.max()))
        curves = [curve(*f) for f in drawn[: MAX_CURVES if size <= max_coordinates else 1]]
    found = list(rows.values())
    return Report(*heading, method, tolerance, found, _notes(survey, found), curves)


def _validate(module: nn.Module, loss: Loss, tolerance: float) -> None:
    if not isinstance(module, nn.Module):
        raise UserError(
            f"The check needs an nn.Module, not {type(module).__name__}. "
            "For a function of one vector, use check_gradient(cost, gradient, theta)."
        )
    if not callable(loss) or isinstance(loss, nn.modules.loss._Loss):
        raise UserError(
            "The loss must be a function of the module and the batch, such as "
            "lambda module, x, y: criterion(module(x), y)."
        )
    if not 0 < tolerance < 1:
        raise UserError(f"tolerance is {tolerance}. Give a relative error between 0 and 1.")
    for name, parameter in module.named_parameters():
        if isinstance(parameter, nn.UninitializedParameter) or parameter.is_meta:
            raise UserError(f"{name!r} has no values yet. Initialise the module, then check it.")
        if parameter.is_complex():
            raise UserError(f"{name!r} is complex. Store it as real pairs with view_as_real.")
        if parameter.device.type == "mps":
            raise UserError("MPS has no float64. Move the module and the batch to the CPU.")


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
    if all(row.status in ("unused", "frozen") for row in rows):
        notes.append("The loss does not depend on the module that it is given.")
    return notes


def not_finite(probes: Probes, gradient: Tensor | None, value: float) -> ParameterResult | None:
    """The failed row of a parameter whose gradient, or the loss itself, is NaN or infinite."""
    name, shape = probes.objective.names[probes.index], tuple(probes.origin.shape)
    if not math.isfinite(value):
        return ParameterResult(name, shape, "FAILED", error=math.inf)
    if gradient is None or math.isfinite(gradient.sum()):
        return None
    count = int((~gradient.isfinite()).sum())
    cause = f"NaN or infinite in {count:,} entries: look for sqrt, log or a division at zero"
    return ParameterResult(name, shape, "FAILED", error=math.inf, hint=cause)


def summarise(probes: Probes, result: Comparison, gradient: Tensor | None) -> ParameterResult:
    name, shape = probes.objective.names[probes.index], tuple(probes.origin.shape)
    compared, wrong, kinks = (int(m.sum()) for m in (result.compared, result.wrong, result.kink))
    if not compared:
        status = "unused" if gradient is None or not len(probes) else "unresolved"
        return ParameterResult(name, shape, status, len(probes), kinks=kinks)
    errors = result.error.masked_fill(~result.compared, -1)
    worst = int(errors.argmax())
    return ParameterResult(
        name,
        shape,
        "FAILED" if wrong else "ok",
        len(probes),
        compared,
        wrong,
        kinks,
        error=float(errors[worst]),
        worst=probes.label(worst),
        claimed=float(result.claimed[worst]),
        measured=float(result.measured[worst]),
        hint=hint(probes, result) if wrong else "",
        resolution=float((result.uncertainty / result.size)[result.compared].min()),
    )


def curve(probes: Probes, result: Comparison, gradient: Tensor | None) -> Curve:
    """The error at each step, for the parameter's worst probe if it failed, else its steepest."""
    merit = result.error if result.wrong.any() else result.size * result.compared
    probe = merit.nan_to_num(0).argmax()
    steps = probes.scale * torch.logspace(-12, -1, 12, dtype=torch.float64, device="cpu")
    ahead, behind = probes.either_side(probe[None], steps[None])
    measured, claimed = (ahead - behind)[0] / (2 * steps), probes.project(gradient)[probe]
    errors = (measured - claimed).abs() / result.size[probe]
    label = f"{probes.objective.names[probes.index]} {probes.label(int(probe))}"
    return Curve(label, steps.tolist(), errors.clamp(min=EPSILON).tolist())


def _factor(target: Tensor, source: Tensor, slack: Tensor) -> float | None:
    """The c for which target = c · source, if there is one. Any single entry would fit."""
    factor = float(target @ source / (source @ source))
    fits = bool(((target - factor * source).abs() <= slack).all())
    return factor if fits and len(target) > 1 else None


def hint(probes: Probes, result: Comparison) -> str:
    """A likely cause of a parameter's failure, or an empty string."""
    seen, wrong = result.compared, result.wrong
    claimed, measured = result.claimed[seen], result.measured[seen]
    slack = (result.uncertainty + result.tolerance * result.size)[seen]
    if not claimed.any():
        return "missing gradient: look for detach(), no_grad(), .data or a backward returning None"
    if ((claimed + measured).abs() <= slack).all():
        return "wrong sign"
    if not measured.any():
        return "a gradient is given, but the loss does not change with this parameter"
    if factor := _factor(
        claimed, measured, slack * max(1, float(claimed.norm() / measured.norm()))
    ):
        return f"constant factor: the gradient is {factor:.6g} times what it should be"

    shape = probes.origin.shape
    if probes.complete and len(shape) == 2:
        for layout in (shape, shape[::-1]):
            turned = result.claimed.view(layout).T.flatten()[seen]
            if torch.allclose(turned, measured, rtol=1e-4, atol=float(slack.max())):
                return "transposed"
    if probes.complete and wrong.sum() == 1 and seen.sum() > 1:
        return "one wrong entry: check the indexing"

    weights = probes.project(probes.origin.view(-1))[seen]
    if factor := _factor(measured - claimed, weights, 2 * slack + slack.mean()):
        if factor > 0:
            return f"missing penalty gradient: {factor:.6g} times the parameter is left out"
        return (
            f"penalised in the gradient but not in the loss, by {-factor:.6g} times the parameter"
        )
    if not result.claimed[wrong].any():
        return "missing gradient in some entries: look for a mask or an index"
    return ""
