"""A batch of two-class problems, each min C Σ hinge + ½‖θ‖², its dual, and a step towards both.

The dual variable of row i is aᵢ = yᵢαᵢ. The dual is max Σ yᵢaᵢ − ½‖Σ aᵢxᵢ‖², over Σ aᵢ = 0 and
0 ≤ αᵢ ≤ Cᵢ. The squared hinge has no upper bound, and pays Σ aᵢ²/4Cᵢ instead.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from thetalab.optim.distributed import SINGLE_PROCESS, ProcessGroup


class Problems:
    """Every tensor is (B, r): B problems of r rows. Rows of cost 0 pad the shorter ones."""

    def __init__(self, rows: Tensor, sign: Tensor, cost: Tensor, squared: bool) -> None:
        self.rows, self.sign, self.cost, self.squared = rows, sign, cost, squared
        bound = sign * (cost.where(cost == 0, torch.inf) if squared else cost)
        self.lower, self.upper = bound.clamp(max=0), bound.clamp(min=0)
        self.inverse_cost = cost.reciprocal().where(cost > 0, 0)
        #: The dual's own curvature in aᵢ, times Cᵢ.
        self.softness = 0.5 if squared else 0.0

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, some: slice) -> "Problems":
        return Problems(self.rows[some], self.sign[some], self.cost[some], self.squared)

    def part(self, index: Tensor) -> "Problems":
        """Some rows of each problem."""
        rows, sign, cost = (part.gather(1, index) for part in (self.rows, self.sign, self.cost))
        return Problems(rows, sign, cost, self.squared)

    def primal(self, h: Tensor, norm: Tensor) -> Tensor:
        """From the outputs h and ‖θ‖², (B,)."""
        shortfall = (1 - self.sign * h).clamp_(min=0)
        return dot(self.cost, shortfall.square() if self.squared else shortfall) + norm / 2

    def dual(self, a: Tensor, norm: Tensor) -> Tensor:
        """From a feasible a and ‖Σ aᵢxᵢ‖², (B,). It is a lower bound on the primal."""
        return dot(a, self.sign - self.softness / 2 * self.inverse_cost * a) - norm / 2

    def gaps(self, a: Tensor, h: Tensor) -> Tensor:
        """Each row's share of primal − dual, where a is feasible and gives the outputs h."""
        shortfall = (1 - self.sign * h).clamp_(min=0)
        loss = self.cost * (shortfall.square() if self.squared else shortfall)
        return loss - a * (self.sign - h - self.softness / 2 * self.inverse_cost * a)

    def is_free(self, a: Tensor) -> Tensor:
        return (a > self.lower) & (a < self.upper)

    def best_constant(self) -> Tensor:
        """The best intercept when θ is 0, (B,)."""
        balance = (dot(self.cost, self.sign) / self.cost.sum(1)).nan_to_num(0)
        return balance if self.squared else balance.sign()

    def pull(self, a: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        """How far each row is from optimal, in units of h, and whether its a should rise.

        A row that is rightly at a bound has a negative distance.
        """
        slope = self.sign - h - self.softness * self.inverse_cost * a
        rises = (a < self.upper) & ((slope > 0) | (a <= self.lower))
        return slope.where(rises, -slope).where(self.cost > 0, -torch.inf), rises

    def feasible(self, a: Tensor, like: Tensor) -> Tensor:
        """a within its bounds, and with the same sum as the feasible point `like`."""
        a = a.clamp(self.lower, self.upper)
        excess = (a - like).sum(1, keepdim=True)
        direction, excess = excess.sign(), excess.abs()
        # Rows between their bounds give first, so that exact zeros stay.
        between = torch.minimum(a - self.lower, self.upper - a)
        room = between.sum(1, keepdim=True)
        a = a - direction * between * (excess / room).nan_to_num(0).clamp(max=1)
        moved = ((a - like) * direction).clamp(min=0)
        share = (excess - room).clamp(min=0) / moved.sum(1, keepdim=True)
        return a - direction * moved * share.nan_to_num(0).clamp(max=1)


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1)


def packed(mask: Tensor) -> tuple[Tensor, Tensor]:
    """The positions that each row of a mask marks, padded to one length, and which are real."""
    if len(mask) == 1:
        (position,) = torch.where(mask[0])
        return position[None], torch.ones_like(position, dtype=torch.bool)[None]
    counts = mask.sum(1)
    real = torch.arange(int(counts.max()), device=mask.device) < counts[:, None]
    if mask.is_cuda:  # `nonzero` would wait for it a second time
        order = mask.byte().argsort(dim=1, descending=True, stable=True)
        return order[:, : real.shape[1]] * real, real
    owner, position = mask.nonzero().T
    place = torch.arange(len(owner), device=mask.device) - (counts.cumsum(0) - counts)[owner]
    return position.new_zeros(real.shape).index_put_((owner, place), position), real


def solve_positive(matrix: Tensor, right: Tensor) -> Tensor:
    """matrix⁻¹ right. Overwrites `matrix`."""
    return solve_factored(cholesky(matrix), right)


def cholesky(matrix: Tensor) -> Tensor:
    """The lower factor, with `matrix` damped in place by as little as rounding allows."""
    damping = 10 * torch.finfo(matrix.dtype).eps
    factor, failed = torch.linalg.cholesky_ex(matrix)
    while failed.any() and damping < 1e3:
        matrix.diagonal(dim1=1, dim2=2).mul_(1 + damping * (failed > 0)[:, None].to(matrix.dtype))
        factor, failed = torch.linalg.cholesky_ex(matrix)
        damping *= 10
    return factor


def solve_factored(factor: Tensor, right: Tensor) -> Tensor:
    half = torch.linalg.solve_triangular(factor, right.to(factor.dtype), upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True).double()


_NEWTON_STEPS = 50
_SLACK = 0.1  # the share of a step's possible gain in the dual that may be left
FIRST_WIDTH = 2.0  # every row starts inside the band


@dataclass
class Point:
    """Weights (B, d), intercepts (B,) and the outputs that they give, (B, r); or a move in them."""

    theta: Tensor
    bias: Tensor
    h: Tensor

    def __getitem__(self, some: slice) -> "Point":
        return Point(self.theta[some], self.bias[some], self.h[some])

    def part(self, index: Tensor) -> "Point":
        """Some rows of a point whose θ has a number for each row."""
        return Point(self.theta.gather(1, index), self.bias, self.h.gather(1, index))

    def moved(self, move: "Point", length: Tensor) -> "Point":
        theta = self.theta.addcmul(move.theta, length[:, None])
        return Point(theta, self.bias + length * move.bias, self.h.addcmul(move.h, length[:, None]))

    def where(self, chosen: Tensor, other: "Point") -> "Point":
        """This point in the chosen problems, and the other in the rest."""
        theta, h = self.theta.where(chosen[:, None], other.theta), self.h
        return Point(theta, self.bias.where(chosen, other.bias), h.where(chosen[:, None], other.h))


class Space(Protocol):
    """How θ is represented: by feature, or by training row."""

    def newton(
        self, theta: Tensor, a: Tensor, curvature: Tensor, excess: Tensor, damping: Tensor
    ) -> tuple[Point, Tensor, Tensor]:
        """Newton's move, the rate at which the objective falls along it, and its ‖Δθ‖².

        `curvature` is each row's ∂²loss/∂h². The intercept's gradient is −`excess`, and
        `damping` is added to its curvature.
        """

    def distance_to(self, a: Tensor) -> Callable[[Tensor], Tensor]:
        """θ ↦ ‖θ − Σ aᵢxᵢ‖², (B,)."""


def proximal_step(
    space: Space,
    problems: Problems,
    point: Point,
    centre: Tensor,
    width: Tensor,
    active: Tensor,
    group: ProcessGroup = SINGLE_PROCESS,
) -> tuple[Point, Tensor, Tensor]:
    """The next primal point, the next feasible centre, and which problems got there.

    It is a step of the augmented Lagrangian method. Holding the dual near a centre a⁰ rounds the
    hinge's corner over a band of the given width. The primal is then piecewise quadratic, with
    ∂loss/∂h = −clamp(a⁰ + C(y − h)/width), and only the rows inside the band enter its Hessian.
    Its minimum gives the next centre, and the centres converge to the optimum of the true hinge.
    """
    lower, upper, band = problems.lower, problems.upper, width[:, None] + problems.softness
    slope, inverse_slope = problems.cost / band, problems.inverse_cost * band
    offset = centre * (width[:, None] / band) + slope * problems.sign
    least_damping = 1e-6 * problems.cost.mean(1) + torch.finfo(centre.dtype).tiny

    def error(dual: Tensor, distance: Callable[[Tensor], Tensor]) -> Tensor:
        """The rounded problem's duality gap between the current point and `dual`."""
        pointwise = dot((a - dual).mul_(inverse_slope), z - a.lerp(dual, 0.5))
        return pointwise.add_(distance(point.theta), alpha=0.5)

    best, busy, straight_steps = centre, active, torch.zeros_like(width)
    z, to_centre = offset.addcmul(slope, point.h, value=-1), space.distance_to(centre)
    a = z.clamp(lower, upper)
    for step in range(_NEWTON_STEPS):
        inside, guess = problems.is_free(z) & busy[:, None], a
        # A narrower band throws most free rows out for a while. The first move keeps them in.
        if not step and (was_free := problems.is_free(centre) & busy[:, None]).any():
            inside, guess = was_free, z.where(was_free, centre)
        curvature, excess = slope * inside, (guess - centre).sum(1)
        # With no row in the band nothing curves the intercept, which then tries a move of 1.
        damping = (excess.abs() + least_damping) * ~inside.any(1)
        move, fall, norm = space.newton(point.theta, guess, curvature, excess, damping)
        fall = fall if guess is a else fall + dot(a - guess, move.h)
        length, straight = line_search(problems, z, slope * move.h, move.h, fall, norm)
        length = group.agree(length)  # on a GPU, a running sum differs from one call to the next
        predicted = guess.addcmul(curvature, move.h, value=-1)
        point = point.moved(move, length.where(busy, 0))
        z = offset.addcmul(slope, point.h, value=-1)
        a = z.clamp(lower, upper)
        straight_steps += straight & (guess is a) & (damping <= 2 * least_damping)
        candidate = problems.feasible(predicted, centre)
        left, whole = error(candidate, space.distance_to(candidate)), error(centre, to_centre)
        best = candidate.where((busy & (left < whole))[:, None], best)
        # One move that crosses no corner solves the problem. More only polish its rounding.
        busy = busy & (left > _SLACK * whole) & (straight_steps < 3)
        if not busy.any():
            break
    return point, best, ~busy


def next_width(
    problems: Problems, a: Tensor, violation: Tensor, width: Tensor, arrived: Tensor
) -> Tensor:
    """A narrow band converges in fewer steps, but Newton's method needs it to hold the errors."""
    narrower = (0.3 * violation.amax(1)).clamp(width / 10, (2 * width).clamp(min=FIRST_WIDTH))
    # Rounding error in h reaches a multiplied by C/width, and must stay small beside a.
    filled = (a.abs() * problems.inverse_cost).amax(1)
    least = (1e-10 / filled).where(filled > 0, 10 * width)
    return narrower.where(arrived, 4 * width).maximum(least)


def line_search(
    problems: Problems, z: Tensor, speed: Tensor, dh: Tensor, fall: Tensor, norm: Tensor
) -> tuple[Tensor, Tensor]:
    """The exact minimum for lengths from 0 to 1, and whether no row meets the band's edge.

    The derivative is piecewise linear in the length: a row adds curvature while it is in the band.
    """
    one, other = (
        ((z - edge) / speed).nan_to_num_(0).clamp_(0, 1)
        for edge in (problems.lower, problems.upper)
    )
    stay, bend = (one - other).abs_(), speed * dh
    always = norm + dot(bend, stay == 1)
    real = (stay > 0) & (stay < 1)
    if not real.is_cuda:  # a GPU sorts every row sooner than it says how many matter
        index, real = packed(real)
        one, other, bend = (part.gather(1, index) for part in (one, other, bend))
    bend = bend * real * (other - one).sign()

    ends = torch.stack([torch.zeros_like(fall), torch.ones_like(fall)], dim=1)
    knots, order = torch.cat([ends, one, other], dim=1).sort(dim=1)
    changes = torch.cat([ends.flip(1) * always[:, None], bend, -bend], dim=1)
    curvature = changes.gather(1, order).cumsum(1)[:, :-1].clamp(min=0)
    rises = curvature * knots.diff(dim=1)
    still_falling = fall[:, None] - (rises.cumsum(1) - rises)
    travelled = (still_falling / curvature).nan_to_num(0).clamp(min=0).minimum(knots.diff(dim=1))
    return travelled.sum(1), ~real.any(1)
