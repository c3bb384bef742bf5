"""Proximal Newton, for an affine model with an ℓ₁ penalty.

Each epoch replaces the smooth part of J by its quadratic, and minimises that plus λ₁‖θ‖₁ over a
working set: the weights that are not 0, and those that J pulls hardest. The rest stay exactly 0.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional as F

from thetalab.linalg.lasso import held_lasso, iterated_lasso
from thetalab.linalg.moments import column_moments
from thetalab.linalg.products import add_lower_gram, affine, column_sums, mirrored
from thetalab.linalg.sparse import Matrix, SparseRows, dense
from thetalab.models import AffineModel, Model, is_affine, same_objective
from thetalab.optim.curvature import hessian_is_affordable, output_curvature
from thetalab.optim.objective import Objective
from thetalab.optim.options import OptimizerOptions
from thetalab.optim.rows import Rows
from thetalab.optim.solver import Solver, register

_FEWEST_NEW, _MOST_NEW = 128, 300  # weights that join a working set, unless it is very large
_NEARLY = 0.7  # of the pull that moves a weight from 0
_NEAR = 1e-4  # a fall in J, as a share, after which Newton's steps should narrow the gap quickly
_HALVINGS = 40


@register("proximal")
class Proximal(Solver):
    """Works on θ as (k, n + 1): each output's weights, then its value at a central row."""

    distributes = streams = True
    checkpointed = ("_gradient", "_foreseen", "_chosen", "_hessian", "_is_rough")
    default_max_iter = 200

    def __init__(self, objective: Objective, options: OptimizerOptions) -> None:
        super().__init__(objective, options)
        self.model, x = cast(AffineModel, objective.model), objective.rows.x
        some = x if isinstance(x, SparseRows) else x[:: len(x) // 200 + 1]
        self._centre = objective.group.gather(column_moments(some)[0].to(x.dtype), x.device)[0]
        self._price = self.model.l1 / objective.m
        #: The fall in J that the last quadratic promised, if it left out no weight that J pulls.
        self._foreseen = math.inf
        #: The working set and its Hessian, which are kept while they narrow the gap quickly.
        self._chosen, self._hessian = torch.empty(0), cast(Tensor | None, None)
        #: Whether float32 still serves for the Hessian.
        self._is_rough = True
        self.costs.append(self._evaluate())

    @classmethod
    def refusal(cls, model: Model, rows: Rows) -> str | None:
        if not (is_affine(model) and same_objective(model, AffineModel, ["penalty"]) and model.l1):
            return "it is for linear and logistic models whose l1 is above 0"
        return None

    def step(self) -> float:
        before, gap, old = self.costs[-1], self._duality_gap(), self._hessian
        step, is_whole = self._newton_step(min(gap / (abs(before) or 1), 0.1))
        is_fresh = old is None or self._hessian is not old
        cost, moved = self._search(step, before, gap)
        self.stuck = not moved and is_fresh and not self._is_rough
        if not moved or self._duality_gap() > gap / 10:
            self._hessian = None
            is_near = self.relative(before - cost) < _NEAR
            self._is_rough &= moved and not (is_fresh and is_whole and is_near)
        return cost

    def _search(self, step: Tensor, before: float, gap: float) -> tuple[float, bool]:
        """J after the step, halved until it helps, and whether it ever did."""
        start = self.objective.theta
        rounding = 4 * torch.finfo(self.model.weight.dtype).eps * abs(before)
        for halvings in range(_HALVINGS):
            self.objective.theta = start + step / 2**halvings
            fall = before - (cost := self._evaluate())
            # The last steps are too small to show in J, and still narrow the gap.
            if fall > rounding or (fall >= -rounding and self._duality_gap() < gap / 2):
                return cost, True
            if abs(fall) <= rounding:
                break
        self.objective.theta = start
        return self._evaluate(), False

    def optimality(self) -> float:
        """Under a tiny λ₁ rounding holds the bound up, and Newton's estimate stands in."""
        return self.relative(min(self._duality_gap(), self._foreseen if self.stuck else math.inf))

    def details(self) -> dict[str, Any]:
        return {"nonzero_weights": int(self.model.weight.count_nonzero())}

    def _evaluate(self) -> float:
        """J, keeping the gradient of its smooth part."""
        cost, gradient = self.objective.cost_and_gradient()
        k, weight = len(self.model.bias), self._weight()
        on_bias = gradient[-k:, None]
        on_weight = gradient[:-k].view(k, -1) - self._price * weight.sign() - on_bias * self._centre
        self._gradient = torch.cat([on_weight, on_bias], dim=1)
        return cost

    def _duality_gap(self) -> float:
        """An upper bound on J − J*.

        The loss lies above its tangent, so J* is no lower than the least of that tangent plus the
        penalty. The least is sought where the optimum can be: λ₁‖θ‖₁/m is at most J there.
        """
        weight, price, ridge = self._weight(), self._price, self.model.l2 / self.objective.m
        slope = self._gradient[:, :-1] - ridge * weight
        here = (slope * weight + price * weight.abs() + ridge / 2 * weight.square()).sum()
        excess = (slope.abs() - price).clamp(min=0)
        depth = excess.max() * max(abs(self.costs[-1]) / price, float(weight.abs().sum()))
        depth = depth.minimum(excess.square().sum() / ridge / 2) if ridge else depth
        # Intercepts have no penalty to bound them. They are allowed the size of the outputs.
        size = 1 + math.sqrt(2 * abs(self.costs[-1]))
        return float((here + depth).clamp(min=0) + size * self._gradient[:, -1].abs().sum())

    def _newton_step(self, share: float) -> tuple[Tensor, bool]:
        """The unrolled step to the minimum of the quadratic and the penalty on a working set.

        Also whether that set holds every weight that J pulls from 0.
        """
        weight = self._weight()
        pull = self._gradient[:, :-1].abs().where(weight == 0, torch.inf)
        pulled = pull > self._price
        if self._hessian is None or (pulled & ~self._chosen).any():
            used = int(weight.count_nonzero())
            size = min(used + max(min(used, _MOST_NEW), used // 4, _FEWEST_NEW), weight.numel())
            least = pull.flatten().topk(size, sorted=False).values.min()
            self._chosen, self._hessian = pull >= least.clamp(min=_NEARLY * self._price), None
        quadratic = Quadratic(self.objective, self.model, self._centre, self._chosen)
        is_whole = not (pulled & ~self._chosen).any()
        if self._hessian is None and quadratic.can_be_held:
            self._hessian = quadratic.hessian(self._is_rough)

        working = F.pad(self._chosen, (0, 1), value=True)
        slope, start = self._gradient[working], F.pad(weight, (0, 1))[working]
        price = F.pad(torch.full_like(weight, self._price), (0, 1))[working]
        if self._hessian is None:
            end = iterated_lasso(
                slope, start, price, quadratic.diagonal(), quadratic.product(), share
            )
        else:
            end = held_lasso(slope, start, price, self._hessian, exactly=is_whole)
        fall = slope @ (start - end) + price @ (start.abs() - end.abs())
        self._foreseen = abs(float(fall)) if is_whole and self._hessian is not None else math.inf
        step = torch.zeros_like(self._gradient).masked_scatter_(working, end - start)
        on_weight = step[:, :-1]
        on_bias = step[:, -1] - on_weight @ self._centre.double()
        return torch.cat([on_weight.flatten(), on_bias]), is_whole

    def _weight(self) -> Tensor:
        return self.model.weight.detach().double()


_MOST_HELD, _MOST_OUTPUTS = 2048, 32
_PANEL = 1024  # rows that stay in the cache while they are centred and multiplied
_SLOW = 1e8  # multiplications, past which float32 saves time


class Quadratic:
    """Of the loss and the ℓ₂ penalty, on centred columns.

    Its variables are, for each output in turn, the `chosen` weights, (k, n), and the intercept.
    """

    def __init__(
        self, objective: Objective, model: AffineModel, centre: Tensor, chosen: Tensor
    ) -> None:
        self.objective, self.model = objective, model
        (self.columns,) = torch.where(chosen.any(0))
        self.centre = centre[self.columns]
        self.working = F.pad(chosen[:, self.columns], (0, 1), value=True)
        #: For each variable, its output and its place among `columns`.
        self.output, self.column = torch.where(self.working)
        self.ridge = (self.column < len(self.columns)).double() * model.l2 / objective.m
        size, is_dense = len(self.column), isinstance(objective.rows.x, Tensor)
        quick = size <= _MOST_HELD if is_dense else hessian_is_affordable(size, objective.count)
        self.can_be_held = quick and len(chosen) <= _MOST_OUTPUTS

    def hessian(self, roughly: bool) -> Tensor:
        """In the precision that it was summed in."""
        size, ends = len(self.column), self.working.sum(1).cumsum(0).tolist()
        roughly = roughly and self.objective.count * size**2 > _SLOW
        lower = self.centre.new_zeros(size, size, dtype=torch.float32 if roughly else None)
        for rows in self.objective.blocks:
            bends = output_curvature(self.model, rows, whole=True).to(lower.dtype)  # (m, k, k)
            for start in range(0, len(rows), _PANEL):
                x, bend = rows.x[start : start + _PANEL], bends[start : start + _PANEL]
                design = lower.new_ones(len(x), len(self.columns) + 1)
                torch.sub(dense(self._narrowed(x)), self.centre, out=design[:, :-1])
                if len(ends) == 1:
                    add_lower_gram(lower, design.mul_(bend[:, 0].sqrt()))
                    continue
                design = design.index_select(1, self.column)
                for c, (first, end) in enumerate(zip([0, *ends], ends, strict=False)):
                    weighted = design[:, :end] * bend[:, c].index_select(1, self.output[:end])
                    lower[first:end, :end] += design[:, first:end].T @ weighted
        hessian = mirrored(self.objective.group.total(lower)).div_(self.objective.m)
        hessian.diagonal().add_(self.ridge)
        return hessian

    def diagonal(self) -> Tensor:
        total, centre = self.ridge.new_zeros(self.working.shape), self.centre
        for rows in self.objective.blocks:
            x, bend = self._narrowed(rows.x), output_curvature(self.model, rows, whole=False)
            if isinstance(x, SparseRows):
                cross = centre * (2 * column_sums(bend, x) - bend.sum(0)[:, None] * centre)
                squares = column_sums(bend, x.square()) - cross
            else:
                squares = column_sums(bend, x.sub_(centre).square_())
            total += torch.column_stack([squares, bend.sum(0)])
        return self._of_all_rows(total) + self.ridge

    def product(self) -> Callable[[Tensor], Tensor]:
        """v → Hv, from two products with the working columns."""

        def factors() -> Iterator[tuple[Matrix, Callable[[Tensor], Tensor]]]:
            for rows in self.objective.blocks:
                yield self._narrowed(rows.x), _bending(self.model, rows)

        kept = list(factors()) if self.objective.rows.stream is None else None

        def times(v: Tensor) -> Tensor:
            total = v.new_zeros(self.working.shape)
            step = total.masked_scatter(self.working, v).to(self.centre.dtype)
            weight = step[:, :-1].contiguous()
            for x, bend in kept or factors():
                pushed = bend(affine(x, weight, step[:, -1] - weight @ self.centre))
                sums = pushed.sum(0)[:, None]
                total += torch.cat([column_sums(pushed, x) - sums * self.centre, sums], dim=1)
            return self._of_all_rows(total) + self.ridge * v

        return times

    def _narrowed(self, x: Matrix) -> Matrix:
        if isinstance(x, SparseRows):
            return x.only(self.columns)
        return x.gather(1, self.columns.expand(len(x), -1))  # quicker than indexing

    def _of_all_rows(self, total: Tensor) -> Tensor:
        return self.objective.group.total(total)[self.working] / self.objective.m


@torch.enable_grad()
def _bending(model: AffineModel, rows: Rows) -> Callable[[Tensor], Tensor]:
    """From a change in the rows' outputs to the change in their losses' slopes."""
    assert rows.y is not None
    h = model(rows.x).detach().requires_grad_()
    loss = rows.weighted(model.output_loss(h, rows.y)).sum()
    (slope,) = torch.autograd.grad(loss, h, create_graph=True)
    return lambda v: torch.autograd.grad(slope, h, v, retain_graph=True)[0].nan_to_num(0, 0, 0)
