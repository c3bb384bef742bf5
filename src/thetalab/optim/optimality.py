"""How far J is from its minimum, judged in variables that make J look round.

With H ≈ RᵀR, `whiten` maps a gradient g to R⁻ᵀg, and `unwhiten` maps a step z to R⁻¹z. In those
variables neither a step nor the test depends on a column's scale.
"""

import math
from contextlib import suppress
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor

from thetalab.linalg.sparse import Matrix
from thetalab.models import AffineModel, Model, is_affine
from thetalab.optim.curvature import Curvature, hessian_is_affordable, hessian_product, least_bend
from thetalab.optim.line_search import Eigenbasis
from thetalab.optim.objective import Objective
from thetalab.optim.options import OptimizerOptions
from thetalab.optim.rows import Rows
from thetalab.optim.solver import Solver

_MOST_PARAMETERS = 256  # autograd's Hessian takes a pass for each


@runtime_checkable
class HasScales(Protocol):
    def parameter_scales(self, x: Matrix) -> dict[str, Tensor]:
        """By name, the typical size of any parameter whose size depends on the data."""


@runtime_checkable
class HasCorners(Protocol):
    #: Whether J's minimum lies at a corner, where a step that must lower J gets stuck.
    ends_at_corner: bool


def ends_at_corner(model: Model) -> bool:
    return isinstance(model, HasCorners) and model.ends_at_corner


class Scaling:
    """For any model: each parameter in units of its typical size."""

    exact = is_hessian = False

    def __init__(self, objective: Objective) -> None:
        model = objective.model

        def typical_sizes(rows: Rows) -> Tensor:
            sizes = model.parameter_scales(rows.x) if isinstance(model, HasScales) else {}
            trained = [(n, p) for n, p in model.named_parameters() if p.requires_grad]
            return torch.cat([(torch.ones_like(p) * sizes.get(n, 1)).flatten() for n, p in trained])

        self.scale = objective.on_all_rows(typical_sizes).to(objective.rows.x.device).double()

    def whiten(self, gradient: Tensor) -> Tensor:
        return gradient * self.scale

    unwhiten = whiten


class Hessian(Eigenbasis):
    """For any small model: the Hessian by autograd, with negative curvature taken as positive."""

    exact = True

    @torch.enable_grad()
    def __init__(self, objective: Objective) -> None:
        model, axes = objective.model, torch.ones_like(objective.theta).diag()

        def hessian_of(total: Tensor | float) -> Tensor:
            times = hessian_product(total / objective.m, objective.parameters)
            return torch.stack([times(axis) for axis in axes])

        hessian = torch.zeros_like(axes)
        for rows in objective.blocks:
            losses = model.loss(rows.x, rows.y)
            # This term is 0 and flat, and adds `least_bend` along each row's own gradient.
            bowl = least_bend(losses.detach()) * (losses - losses.detach()).square() / 2
            hessian += hessian_of(rows.weighted(losses + bowl).sum())
        hessian = objective.group.total(hessian) + hessian_of(model.penalty())
        super().__init__(hessian, objective.parameters[0].dtype)


Whitening = Curvature | Hessian | Scaling


def whitening(objective: Objective, whole: bool = False) -> Whitening:
    """The best change of variables that this model allows, at its current θ."""
    model, size = objective.model, sum(p.numel() for p in objective.parameters)
    if is_affine(model):
        return Curvature(objective, model, whole)
    smooth = not ends_at_corner(model)
    if smooth and size <= _MOST_PARAMETERS and hessian_is_affordable(size, objective.count):
        with suppress(RuntimeError):  # some operations have no second derivative
            hessian = Hessian(objective)
            if hessian.convex or isinstance(model, AffineModel):  # a network's would mislead
                return hessian
    return Scaling(objective)


_LOOK_AHEAD = 100  # Newton steps


class GradientSolver(Solver):
    """Keeps J and ∇J at the current θ, and a preconditioner to judge ∇J by.

    Newton's estimate of J − J* is ½ ∇Jᵀ H⁻¹ ∇J. It is too low if the curvature H does not last:
    one far row that is already fitted well can supply nearly all of it, and none a few steps on.
    So an estimate within `tol` must also hold under the curvature further along the step.
    """

    distributes = streams = True
    needs_whole_hessian = False
    checkpointed: tuple[str, ...] = (
        "cost",
        "gradient",
        "refuted",
        "_measured_at",
        "_measured_theta",
    )

    def __init__(self, objective: Objective, options: OptimizerOptions) -> None:
        super().__init__(objective, options)
        self._preconditioner: Whitening | None = None
        self._measured_at, self._measured_theta = 0, objective.theta
        self.cost, self.gradient = math.nan, torch.empty(0)
        #: Whether the curvature ahead showed that the last estimate was too low.
        self.refuted = False

    def evaluate(self) -> float:
        """Compute J and ∇J at the model's parameters."""
        self.gradient = torch.empty(0)  # or the old one would be held beside the new
        self.cost, self.gradient = self.objective.cost_and_gradient()
        return self.cost

    def preconditioner(self, fresh: bool = False) -> Whitening:
        """The change of variables. Curvature is measured again ever more rarely as θ settles."""
        epochs = self.epochs
        due = epochs >= 3 * self._measured_at + 4 or (fresh and epochs > self._measured_at)
        if self._preconditioner is None or (due and not isinstance(self._preconditioner, Scaling)):
            self.forget_variables()
            self._preconditioner = whitening(self.objective, self.needs_whole_hessian)
            self._measured_at, self._measured_theta = epochs, self.objective.theta
        return self._preconditioner

    def forget_variables(self) -> None:
        """Free the old factors, and whatever rests on them, before new ones are made."""
        self._preconditioner = None

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"measured": self._preconditioner is not None}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if state["measured"]:  # the factors are large, and come out the same again
            self._preconditioner = self._whitening_at(self._measured_theta)

    def optimality(self) -> float | None:
        left = self.estimate(self.preconditioner())
        if left <= self.tol and not self.preconditioner().exact:
            left = max(left, self.recent_fall())
        return self.verified(left, self.preconditioner())

    def estimate(self, variables: Whitening) -> float:
        """(J − J*)/J, if these variables make J round."""
        length = float(variables.whiten(self.gradient).norm())
        if isinstance(variables, Scaling):
            slope = self.relative(length)
            return slope * slope
        overflows = isinstance(variables, Curvature) and variables.overflows
        return 1.0 if overflows else self.relative(length * length / 2)

    def recent_fall(self) -> float:
        """Over the last eighth of the epochs. An approximate Hessian can flatter, and this not."""
        window = min(max(2, len(self.costs) // 8), self.epochs)
        return 0.0 if self.stuck else self.relative(abs(self.costs[-1 - window] - self.cost))

    def verified(self, left: float, variables: Whitening) -> float:
        """The estimate, raised to what the curvature here and ahead allows if it is within tol."""
        self.refuted = False
        if not left <= self.tol or isinstance(variables, Scaling):
            return left
        # Where a loss flattens exponentially, twice the estimate is left.
        left = max(left, 2 * self.estimate(variables))
        if left > self.tol or self.penalty_vouches(variables):
            return left
        left = max(left, 2 * self.estimate(here := self.preconditioner(fresh=True)))
        if left <= self.tol and (ahead := self.variables_ahead(here)) is not None:
            left = max(left, min(2 * self.estimate(ahead), 1))
        self.refuted = left > self.tol
        return left

    def relative(self, excess: float) -> float:
        """An amount of J as a share of J, unless one or the other is only rounding error."""
        eps = torch.finfo(self.objective.parameters[0].dtype).eps
        first, last = abs(self.costs[0]), abs(self.costs[-1])
        if last < eps**1.5 * first or (self.stuck and excess <= self._rounding(eps)):
            return 0.0
        return excess / max(last, math.ulp(0))

    def penalty_vouches(self, variables: Whitening) -> bool:
        """Whether the penalty's curvature alone, which holds everywhere, puts J within `tol`."""
        if not isinstance(variables, Curvature):
            return False
        return self.relative(variables.fall_under_penalty(self.gradient)) <= self.tol

    def variables_ahead(self, here: Whitening) -> Whitening | None:
        """From the curvature far along Newton's step, where well-fitted rows have flattened."""
        if isinstance(here, Scaling):
            return None
        step = here.unwhiten(here.whiten(self.gradient))
        ahead = self._whitening_at(step.mul_(-_LOOK_AHEAD).add_(self.objective.theta))
        return None if isinstance(ahead, Scaling) else ahead

    def _whitening_at(self, theta: Tensor) -> Whitening:
        start, self.objective.theta = self.objective.theta, theta
        variables = whitening(self.objective, self.needs_whole_hessian)
        self.objective.theta = start
        return variables

    def _cost_at(self, theta: Tensor) -> float:
        start, self.objective.theta = self.objective.theta, theta
        cost = self.objective.cost()
        self.objective.theta = start
        return cost

    def _rounding(self, eps: float) -> float:
        """What the last digits of θ do to J, or those of a loss that is a difference of ones."""
        theta = self.objective.theta
        jitter = 1 + 16 * eps * torch.arange(len(theta), device=theta.device).double().cos()
        return abs(self._cost_at(theta * jitter) - self.cost) + 10 * math.ulp(min(self.costs[0], 1))
