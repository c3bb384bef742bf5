"""The kernel machine's exact solver: Newton's method on a working set of rows."""

from collections.abc import Callable, Generator, Iterator

import torch
from torch import Tensor

from thetalab.methods.svm.solver.chunks import Chunks
from thetalab.methods.svm.solver.hinge import HingeSolver, Round
from thetalab.methods.svm.solver.margins import (
    FIRST_WIDTH,
    Point,
    Problems,
    dot,
    next_width,
    packed,
    proximal_step,
    solve_positive,
)
from thetalab.methods.svm.solver.working_set import WorkingSet, times
from thetalab.models import Model
from thetalab.models.svm import SVM
from thetalab.optim.rows import Rows
from thetalab.optim.solver import register

_SETBACKS = 3  # rounds in a row


@register("dual_newton")
class DualNewton(HingeSolver):
    """Each round takes in the rows that are furthest from optimal, and solves for those held.

    The first rounds pivot, which is fast. Should that stop closing the gap, proximal steps take
    over, which always converge. Once the working set is full, the rest is solved in chunks.
    """

    @classmethod
    def refusal(cls, model: Model, rows: Rows) -> str | None:
        if isinstance(model, SVM) and model.is_dual:
            return super().refusal(model, rows)
        return "it needs a kernel SVM with penalty=kernel and no n_landmarks"

    def batch_size(self, rows: int) -> int:
        n, held = self.model.n_features, min(rows, 4096)
        fitting = self.model.budget() // (8 * (rows * (held + n) + 4 * held**2))
        # A CPU gains from batches only while each operation is small, and pays for their padding.
        return fitting if self.y.is_cuda else min(fitting, 2**20 // (rows * max(n, 32)))

    def rounds(self, problems: Problems, active: Tensor) -> Iterator[Round]:
        model, x = self.model, self.objective.rows.x
        working = WorkingSet(model, x, problems)
        point = yield from _pivoting_rounds(working, problems, active)
        point = yield from _proximal_rounds(working, problems, active, point)
        del working  # its kernel values make room for the chunk
        yield from _chunk_rounds(Chunks(model, x, problems, self.tol), problems, active, point)

    def weights(self, problems: Problems, theta: Tensor) -> Tensor:
        by_row = theta.new_zeros(len(theta), len(self.y)).scatter_add_(1, problems.rows, theta)
        return by_row if self.objective.rows.weight is None else by_row[:, self.row_cost > 0]

    def raise_precision(self) -> bool:
        single = self.model.weight.dtype == torch.float32
        self.model.double()
        return single

    def finish(self) -> float:
        cost = super().finish()
        self.model.keep_support_vectors()
        return cost


def _pivoting_rounds(
    working: WorkingSet, problems: Problems, active: Tensor
) -> Generator[Round, None, Point]:
    """Go on while either bound keeps improving, and return the best feasible point."""
    zeros = torch.zeros_like(problems.cost)
    guess = best = Point(zeros, zeros[:, 0], zeros)
    highest = setbacks = zeros[:, 0]
    lowest = problems.primal(zeros, highest)
    while not working.is_full and not (active & (setbacks >= _SETBACKS)).any():
        # After a setback the guess is a poor guide to other rows, so those held settle first.
        if not setbacks[active].all():
            working.renew(guess.theta, *problems.pull(guess.theta, guess.h), active)
        held = working.held
        part, start = problems.part(held), guess.part(held)
        moved = RowSpace(working.gram()).pivot(part, start, active)
        allowed = part.feasible(moved.theta, best.theta.gather(1, held))
        feasible, norm = _whole(working, allowed, moved.bias)
        yield Round(feasible, norm, feasible.theta, norm)
        guess, _ = _whole(working, moved.theta, moved.bias)
        dual, gap = problems.dual(feasible.theta, norm), lowest - highest
        best, rose = feasible.where(dual > highest, best), dual > 1.05 * highest
        highest, lowest = dual.fmax(highest), problems.primal(feasible.h, norm).fmin(lowest)
        setbacks = (setbacks + 1).where(~rose & (lowest - highest >= 0.8 * gap), 0)
    # The intercept may have gone astray. Move it to where the median support vector wants it.
    wanted = (problems.sign - best.h).where(best.theta != 0, torch.nan)
    shift = wanted.nanquantile(0.5, dim=1, interpolation="lower").nan_to_num(0)
    return Point(best.theta, best.bias + shift, best.h + shift[:, None])


def _proximal_rounds(
    working: WorkingSet, problems: Problems, active: Tensor, point: Point
) -> Generator[Round, None, Point]:
    violation, rises = problems.pull(point.theta, point.h)
    width = violation.amax(1).clamp(1e-3, FIRST_WIDTH)
    while not working.is_full:
        held = working.renew(point.theta, violation, rises, active)
        start = point.part(held)
        moved, centre, arrived = proximal_step(
            RowSpace(working.gram()), problems.part(held), start, start.theta, width, active
        )
        point, norm = _whole(working, centre, moved.bias)
        yield Round(point, norm, point.theta, norm)
        violation, rises = problems.pull(point.theta, point.h)
        width = next_width(problems, point.theta, violation, width, arrived)
    return point


def _chunk_rounds(
    chunks: Chunks, problems: Problems, active: Tensor, point: Point
) -> Iterator[Round]:
    while True:
        points = [
            chunks.improve(problems[b : b + 1], point[b : b + 1]) if is_active else point[b : b + 1]
            for b, is_active in enumerate(active.tolist())
        ]
        point = Point(*map(torch.cat, zip(*((p.theta, p.bias, p.h) for p in points), strict=True)))
        norm = dot(point.theta, point.h - point.bias[:, None])
        yield Round(point, norm, point.theta, norm)


def _whole(working: WorkingSet, held: Tensor, bias: Tensor) -> tuple[Point, Tensor]:
    """The point on all rows whose θ is `held` in the working set and 0 outside, and its ‖θ‖²."""
    products = working.products(held)
    theta = torch.zeros_like(products).scatter_(1, working.held, held)
    return Point(theta, bias, products + bias[:, None]), dot(theta, products)


_PIVOTS = 2  # between two looks at the rows outside the working set
_BATCHED_SIDE = 128  # beyond it, a CPU loses more to padding than it gains from a batch


class RowSpace:
    """Newton's move where θ = Σ θᵢxᵢ is known only through Gram matrices."""

    def __init__(self, gram: Tensor) -> None:
        self.gram = gram  # (B, q, q)

    def newton(
        self, theta: Tensor, a: Tensor, curvature: Tensor, excess: Tensor, damping: Tensor
    ) -> tuple[Point, Tensor, Tensor]:
        free, wanted = curvature > 0, a - theta
        jumps, surplus = wanted * ~free, excess - dot(wanted, free)
        move = self._solve(free, 1 / curvature, wanted / curvature, jumps, surplus, damping)
        dh = move.h - move.bias[:, None]
        return move, dot(wanted, dh) + excess * move.bias, dot(move.theta, dh).clamp(min=0)

    def distance_to(self, a: Tensor) -> Callable[[Tensor], Tensor]:
        return lambda theta: dot(theta - a, times(theta - a, self.gram)).abs()

    def pivot(self, problems: Problems, point: Point, active: Tensor) -> Point:
        """Guess which rows lie on the margin, and put them exactly there, whatever their bounds.

        This is the primal-dual active-set method. It needs few steps where the kernel matrix is
        well conditioned, and can go astray where it is not.
        """
        lower, upper = problems.lower, problems.upper
        own_curvature = problems.softness * problems.inverse_cost
        size = self.gram.diagonal(dim1=1, dim2=2).amax(1, keepdim=True).double()
        softness = own_curvature + size * torch.finfo(self.gram.dtype).eps ** 0.7
        for _ in range(_PIVOTS):
            theta, slope = point.theta, problems.sign - point.h - own_curvature * point.theta
            free = problems.is_free(theta)
            free |= (theta == lower) & (slope > 0) | (theta == upper) & (slope < 0)
            free &= (problems.cost > 0) & active[:, None]
            bounded = theta.clamp(lower, upper)
            jumps = bounded - theta
            damping = torch.zeros_like(point.bias).where(free.any(1), torch.inf)
            move = self._solve(free, softness, slope, jumps, bounded.sum(1), damping)
            theta = (theta + move.theta).where(free, bounded)
            point = Point(theta, point.bias + move.bias, point.h + move.h)
        return point

    def _solve(
        self,
        free: Tensor,
        softness: Tensor,
        wanted: Tensor,
        jumps: Tensor,
        surplus: Tensor,
        damping: Tensor,
    ) -> Point:
        """The move in which free rows meet Δh + softness · Δθ = wanted, and others make `jumps`.

        The intercept moves so that the free rows' Δθ cancel `surplus`.
        """
        right = torch.stack([wanted - times(jumps, self.gram), torch.ones_like(wanted)], dim=2)
        own, per_bias = self._inverse_times(free, softness, right).unbind(2)
        bias = (surplus + own.sum(1)) / (per_bias.sum(1) + damping)
        step = jumps + own - bias[:, None] * per_bias
        return Point(step, bias, times(step, self.gram) + bias[:, None])

    def _inverse_times(self, free: Tensor, softness: Tensor, right: Tensor) -> Tensor:
        """(K + softness)⁻¹ right among the free rows, and 0 for the others."""
        index, real = packed(free)
        if len(index) > 1 and index.shape[1] > _BATCHED_SIDE and not free.is_cuda:
            each = zip(*(part.split(1) for part in (self.gram, free, softness, right)), strict=True)
            return torch.cat([RowSpace(gram)._inverse_times(*rest) for gram, *rest in each])
        matrix, places = self._submatrices(index, real), index[..., None].expand(-1, -1, 2)
        matrix.diagonal(dim1=1, dim2=2).add_(softness.gather(1, index).where(real, 1))
        solved = solve_positive(matrix, right.gather(1, places).where(real[..., None], 0))
        return torch.zeros_like(right).scatter_add_(1, places, solved)

    def _submatrices(self, index: Tensor, real: Tensor) -> Tensor:
        """The chosen rows and columns of each Gram matrix, with zeros for the padding."""
        problem = torch.arange(len(index), device=index.device)[:, None]
        chosen = self.gram[problem, index].gather(2, index[:, None].expand(-1, index.shape[1], -1))
        return chosen if len(index) == 1 else chosen.mul_(real[:, None] & real[:, :, None])
