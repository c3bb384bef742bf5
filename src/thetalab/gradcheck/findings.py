"""From one parameter's comparison to its row of the report, with a likely cause of a failure."""

import math

import torch
from torch import Tensor

from thetalab.gradcheck.differences import EPSILON, Comparison, Level, Probes
from thetalab.gradcheck.report import Curve, ParameterResult


def is_flat(probes: Probes, result: Comparison, gradient: Tensor | None, level: Level) -> bool:
    """Whether the claimed slopes are all zero, and rightly so."""
    if not len(probes) or result.claimed.abs().max() > 100 * level.noise:
        return False
    if gradient is None and not probes.objective.uses(probes.index):
        return False
    if not result.compared.any():
        return bool(result.uncertainty.isfinite().any())
    # Fine stairs, as of round(x, decimals=3), pass for rounding error on a slope.
    if gradient is None or result.claimed.any() or level.noise < 1e-6 * abs(level.value):
        return False
    steps = torch.full_like(result.claimed, 1e-6 * probes.scale)[:, None]
    ahead, behind = probes.either_side(probes.numbers, steps)
    rise = torch.minimum((ahead - level.value).abs(), (behind - level.value).abs())
    return bool(rise.max() <= 1e-9 * level.noise)  # vmap may add in another order


def not_finite(probes: Probes, gradient: Tensor | None, value: float) -> ParameterResult | None:
    """The failed row of a parameter whose gradient, or the loss itself, is NaN or infinite."""
    name, shape = probes.objective.names[probes.index], probes.shape
    if not math.isfinite(value):
        return ParameterResult(name, shape, "FAILED", error=math.inf)
    if gradient is None or math.isfinite(gradient.sum()):
        return None
    count = int((~gradient.isfinite()).sum())
    cause = f"NaN or infinite in {count:,} entries: look for sqrt, log or a division at zero"
    return ParameterResult(name, shape, "FAILED", error=math.inf, hint=cause)


def summarise(probes: Probes, result: Comparison, gradient: Tensor | None) -> ParameterResult:
    name, shape = probes.objective.names[probes.index], probes.shape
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
    measured, claimed = (ahead - behind)[0] / (2 * steps), probes.claims(probe[None], gradient)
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
    if probes.complete and len(shape) == 2 and shape == probes.shape:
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
