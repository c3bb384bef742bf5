"""Names the usual mistakes from the pattern of the errors."""

import torch
from torch import Tensor

from thetalab.gradcheck.differences import Comparison
from thetalab.gradcheck.probes import Probes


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
