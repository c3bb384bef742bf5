"""Minimising a convex quadratic plus a weighted ℓ₁ norm, with exact zeros.

    q(z) = slopeᵀ(z − start) + ½ (z − start)ᵀ H (z − start) + Σ priceⱼ |zⱼ|

Coordinate descent, the usual way, would take a Python step for every coordinate. Each step here is
one matrix operation on all of them, in units that give H a diagonal of 1.
"""

from collections.abc import Callable

import torch
from torch import Tensor

_FISTA_STEPS = 300
_FEW = 150  # variables, for which a factorisation costs no more than some products
_LENGTHS = 12  # step lengths that the line search tries at once


def held_lasso(
    slope: Tensor, start: Tensor, price: Tensor, hessian: Tensor, exactly: bool
) -> Tensor:
    """The minimum for an H in memory. FISTA finds most zeros, and an active set finishes."""
    units, damping = _units(hessian.diagonal()), max(10 * torch.finfo(hessian.dtype).eps, 1e-11)
    hessian, unit = (hessian * units).mul_(units[:, None]).nan_to_num_().cpu(), units.double()
    hessian.diagonal().fill_(1 + damping)  # redundant columns leave H singular
    slope, z, price = (part.cpu() for part in (slope * unit, start / unit, price * unit))
    if len(z) > _FEW:
        share = 1e-3 if exactly else 3e-2
        z, slope = _fista(slope, z, price, lambda v: hessian.mv(v.to(hessian)).double(), share)
    if exactly or len(z) <= _FEW:
        z = _active_set(slope, z, price, hessian.double())
    return z.to(unit.device) * unit


def iterated_lasso(
    slope: Tensor,
    start: Tensor,
    price: Tensor,
    diagonal: Tensor,
    times: Callable[[Tensor], Tensor],
    share: float,
) -> Tensor:
    """FISTA alone, until about `share` of q's fall is left. `times` multiplies by H."""
    unit = _units(diagonal)
    scaled = slope * unit, start / unit, price * unit
    return unit * _fista(*scaled, lambda v: unit * times(unit * v), share**0.5)[0]


def _units(diagonal: Tensor) -> Tensor:
    return diagonal.where(diagonal > 0, 1).rsqrt()


def _shrunk(z: Tensor, amount: Tensor) -> Tensor:
    """Soft thresholding, the proximal step of amount · |z|."""
    return z - z.clamp(-amount, amount)


def _least_subgradient(slope: Tensor, z: Tensor, price: Tensor) -> Tensor:
    """The subgradient of least size. It is 0 at the minimum, and only there."""
    return torch.where(z == 0, _shrunk(slope, price), slope + price * z.sign())


def _fista(
    slope: Tensor, z: Tensor, price: Tensor, times: Callable[[Tensor], Tensor], share: float
) -> tuple[Tensor, Tensor]:
    """z and its slope, once accelerated proximal steps leave this share of the subgradient."""
    ahead, slope_ahead, run, bend = z, slope, 0, 1.0
    enough = share * _least_subgradient(slope, z, price).norm()
    for _ in range(_FISTA_STEPS):
        new = _shrunk(ahead - slope_ahead / bend, price / bend)
        product = times(step := new - ahead)
        if (met := float(step @ product / (step @ step))) > bend:  # the step was too long
            bend = max(1.5 * bend, met)
            continue
        new_slope = slope_ahead + product
        run = 0 if step @ (new - z) < 0 else run + 1  # momentum that leads uphill is dropped
        ahead, slope_ahead = (
            a.lerp(b, 1 + run / (run + 3)) for a, b in ((z, new), (slope, new_slope))
        )
        z, slope, bend = new, new_slope, 0.97 * bend
        if _least_subgradient(slope, z, price).norm() <= enough:
            break
    return z, slope


def _active_set(slope: Tensor, z: Tensor, price: Tensor, hessian: Tensor) -> Tensor:
    """The exact minimum.

    While no sign changes, q is a plain quadratic of the entries that are not 0. Newton's step
    goes to its minimum, or stops where entries reach 0. At such a minimum others may enter.
    """
    settled = True
    for turn in range(50 + len(z)):
        pull, held = _least_subgradient(slope, z, price), (z == 0) & (price > 0)
        entering = held & (pull != 0) & settled
        if turn and settled and not entering.any():
            break
        step = _newton(hessian, pull, ~held | entering)
        while (backward := entering & (step * pull >= 0)).any():
            entering &= ~backward
            step = _newton(hessian, pull, ~held | entering)

        reach = torch.where((price > 0) & (z * step < 0), -z / step, torch.inf)
        first = min(float(reach.min()), 1.0)  # q falls at least until an entry reaches 0
        lengths = (
            first ** torch.linspace(1, 0, _LENGTHS if first < 1 else 1, dtype=z.dtype)[:, None]
        )
        moves = torch.where(lengths >= reach, -z, lengths * step)
        bends = moves @ hessian
        changes = (moves * (slope + bends / 2)).sum(1) + ((z + moves).abs() - z.abs()) @ price
        best = int(changes.argmin())
        if turn and settled and changes[best] >= 0:  # only rounding is left
            break
        z, slope, settled = z + moves[best], slope + bends[best], first == 1
    return z


def _newton(hessian: Tensor, pull: Tensor, is_free: Tensor) -> Tensor:
    (free,) = torch.where(is_free)
    own, damping = hessian.index_select(0, free).gather(1, free.expand(len(free), -1)), 1e-11
    while (factored := torch.linalg.cholesky_ex(own)).info:
        own.diagonal().add_(damping := 10 * damping)
    half = torch.linalg.solve_triangular(factored.L, -pull[free, None], upper=False)
    step = torch.linalg.solve_triangular(factored.L.T, half, upper=True)
    return torch.zeros_like(pull).index_copy_(0, free, step[:, 0])
