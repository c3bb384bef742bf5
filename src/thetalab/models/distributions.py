"""How a regression's target scatters about its mean h, and how h follows from the output z.

    normal:    h = z,    loss = ½(h − y)²
    poisson:   h = eᶻ,   loss = y log(y/h) − y + h

Each loss is half the deviance: the negative log likelihood, less that of a perfect fit. For both,
∂loss/∂z = h − y, so one gradient serves them.
"""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from thetalab.errors import UserError, unknown
from thetalab.linalg import is_transformed
from thetalab.linalg.scatter import std_mean
from thetalab.metrics import refuse_negative

_HEADROOM = math.log(1000)  # of a prediction over the largest target
_LOWEST, _HIGHEST = -80.0, 40.0  # of z: float32 holds the one's eᶻ, and the square of the other's


def squared_error(h: Tensor, y: Tensor) -> Tensor:
    """½(h − y)² for each row. Both sides are flattened, so a column target cannot broadcast."""
    return (h.flatten() - y.flatten()).square() / 2


class Distribution(nn.Module):
    #: Whether the target is a count or a rate: never below 0, and with z as its logarithm.
    counts: ClassVar[bool] = False

    def mean(self, z: Tensor) -> Tensor:
        """h, by the inverse of the link."""
        raise NotImplementedError

    def loss(self, z: Tensor, y: Tensor) -> Tensor:
        """Of each row, (m,)."""
        raise NotImplementedError

    def curvature(self, z: Tensor) -> Tensor | float:
        """∂²loss/∂z²."""
        raise NotImplementedError

    def centre_and_scale(self, y: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor]:
        """The best constant z for these targets, and about how far z strays from it."""
        raise NotImplementedError

    def observe(self, y: Tensor, weight: Tensor | None) -> None:
        """Take note of targets that are about to be learned, and refuse impossible ones."""


class Normal(Distribution):
    def mean(self, z: Tensor) -> Tensor:
        return z

    def loss(self, z: Tensor, y: Tensor) -> Tensor:
        return squared_error(z, y)

    def curvature(self, z: Tensor) -> float:
        return 1.0

    def centre_and_scale(self, y: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor]:
        spread, mean = std_mean(y, weight)
        return mean, spread.where(spread > 0, 1)


class Poisson(Distribution):
    """h stops at 1,000 times the largest target, and from there the loss follows its tangent.

    So a far-out row or a long step cannot overflow, and the loss stays convex with slope h − y.
    """

    counts = True
    largest: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("largest", torch.zeros(()))

    def mean(self, z: Tensor) -> Tensor:
        return self._capped(z).clamp(min=_LOWEST).exp()

    def loss(self, z: Tensor, y: Tensor) -> Tensor:
        z, y = z.flatten(), y.flatten().to(z.dtype)
        capped = self._capped(fixed := z.detach())
        h, miss = capped.exp(), capped - y.clamp(min=torch.finfo(z.dtype).tiny).log()  # log(h/y)
        # Near a large count, the terms of the plain form cancel all of each other's digits.
        # So eᵐⁱˢˢ − 1 is taken whole up to h = ey, and the rest of h is added.
        rest = h.sub(y, alpha=math.e).relu()
        loss = rest.addcmul(y, miss.clamp(max=1).expm1() - miss)
        loss = loss.addcmul(h - y, z - capped)
        if not (z.requires_grad or is_transformed()):
            return loss
        # Autograd is spared all but that tangent. This term is 0, and has the higher derivatives.
        step = z - fixed
        return loss.addcmul(h * (fixed == capped), step.expm1() - step)

    def curvature(self, z: Tensor) -> Tensor:
        capped = self._capped(z)
        return capped.exp() * (z == capped)

    def centre_and_scale(self, y: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor]:
        spread, mean = std_mean(y, weight)
        mean = mean.where(mean > 0, 1 / len(y))  # zeros alone have no logarithm
        scale = (spread / mean).square().log1p().sqrt()  # as if y were log-normal
        return mean.log(), scale.where(scale > 0, 1)

    def observe(self, y: Tensor, weight: Tensor | None) -> None:
        counted = y.flatten() if weight is None else y.flatten().where(weight > 0, 0)
        if len(counted):
            refuse_negative(float(counted.min()))
            self.largest = self.largest.maximum(counted.max().to(self.largest))

    def _capped(self, z: Tensor) -> Tensor:
        return z.minimum((self.largest.log() + _HEADROOM).where(self.largest > 0, _HIGHEST))


DISTRIBUTIONS = {"normal": Normal, "poisson": Poisson}


def distribution_named(name: str, n_classes: int | None = None) -> Distribution:
    if not isinstance(name, str) or name not in DISTRIBUTIONS:
        raise unknown("distribution", name, DISTRIBUTIONS)
    if n_classes and name != "normal":
        raise UserError(
            f"distribution={name} is for a target of numbers, and this one was read as classes. "
            "If it holds counts, say so with +data.types.COLUMN=number."
        )
    return DISTRIBUTIONS[name]()


def distribution_of(model: nn.Module) -> Distribution:
    """That of the target of `model`: normal, unless it states another.

    Examples:
        >>> from thetalab.models import Linear
        >>> distribution_of(Linear(2, distribution="poisson"))
        Poisson()
    """
    own = getattr(model, "distribution", None)
    return own if isinstance(own, Distribution) else Normal()
