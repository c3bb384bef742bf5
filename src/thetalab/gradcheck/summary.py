"""From comparisons to the rows and curves of a report."""

import math

import torch
from torch import Tensor

from thetalab.gradcheck.differences import EPSILON, Comparison
from thetalab.gradcheck.hints import hint
from thetalab.gradcheck.plot import Curve
from thetalab.gradcheck.probes import Probes
from thetalab.gradcheck.report import ParameterResult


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
