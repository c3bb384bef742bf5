"""L-BFGS and conjugate gradient, run on whitened variables. J itself is unchanged."""

import math
from typing import Any

import torch
from torch import Tensor

from thetalab.optim.conjugate_gradient import ConjugateGradient
from thetalab.optim.curvature import Curvature, Scaling
from thetalab.optim.gradient import GradientSolver
from thetalab.optim.objective import Objective
from thetalab.optim.options import OptimizerOptions
from thetalab.optim.solver import register

_FIRST_SLOPE = 1e4  # torch's L-BFGS has absolute thresholds; this keeps clear of them
_SEARCH = ("_reach", "_unit", "_origin", "_origin_cost", "_z", "_evaluated_at", "_slope")


class Whitened(GradientSolver):
    """Drives a line-search optimizer over z, where θ = origin + unit · R⁻¹z."""

    def __init__(self, objective: Objective, options: OptimizerOptions) -> None:
        super().__init__(objective, options)
        self._variables: Curvature | Scaling | None = None

    def make_optimizer(self, z: Tensor) -> torch.optim.Optimizer:
        raise NotImplementedError

    def advance(self) -> float:
        if not self.stuck and not self._step(afresh=False):
            self.stuck = not self._step(afresh=True)
        return self.cost

    def gap(self) -> float | None:
        # An approximate Hessian can flatter, so J must also have stopped falling.
        exact = self._variables is not None and self._variables.exact
        window = min(1 if exact else max(2, len(self.costs) // 8), len(self.costs) - 1)
        fall = 0.0 if self.stuck else self.relative(self.costs[-1 - window] - self.cost)
        if fall > self.tol or self._variables is None:
            return fall
        return max(fall, self.gap_under(self.preconditioner(True) if exact else self._variables))

    def snapshot(self) -> dict[str, Any]:
        if self._variables is None or self._variables is not self._preconditioner:
            return super().snapshot()  # the next step starts a new search anyway
        search = {name: getattr(self, name) for name in _SEARCH}
        return super().snapshot() | {"search": search, "optimizer": self._optimizer.state_dict()}

    def restore(self, snapshot: dict[str, Any]) -> None:
        super().restore(snapshot)
        if "search" in snapshot:
            vars(self).update(snapshot["search"], _variables=self._preconditioner)
            self._optimizer = self.make_optimizer(self._z)
            self._optimizer.load_state_dict(snapshot["optimizer"])

    def _step(self, afresh: bool) -> bool:
        """One line search, and whether it lowered J."""
        if afresh or self.preconditioner() is not self._variables:
            self._restart()
        if not self._unit:
            return False
        before = self.cost
        self._optimizer.step(self._closure)
        self._closure()  # the search may have ended on a point that it rejected
        return self.cost < before

    def _restart(self) -> None:
        self._variables = self.preconditioner(fresh=True)
        slope = self._variables.whiten(self.gradient)
        length = float(slope.norm())
        # Under the Hessian a step of 1 is Newton's. Otherwise aim the first step at halving J.
        newton = isinstance(self._variables, Curvature) or not length or not self.cost
        self._reach = 1.0 if newton else abs(self.cost) / 2 / length / length
        self._unit = length / _FIRST_SLOPE
        self._origin, self._origin_cost = self.objective.theta, self.cost
        self._z = torch.zeros_like(slope)
        self._evaluated_at, self._slope = self._z.clone(), slope / self._unit
        self._optimizer = self.make_optimizer(self._z)

    @torch.no_grad()
    def _closure(self) -> Any:
        """J and its gradient in terms of z. The last point is remembered: both sides ask again."""
        assert self._variables is not None
        if not torch.equal(self._z, self._evaluated_at):
            self._evaluated_at = self._z.clone()
            step = self._variables.unwhiten(self._z) * (self._unit * self._reach)
            self.objective.theta = self._origin + step
            self.objective.model.drop_redundancy()
            if not math.isfinite(self.evaluate()):  # show the search a wall that it can back off
                self.cost = self._origin_cost + 1e3 * abs(self._origin_cost)
                self.gradient = torch.zeros_like(self.gradient)
            self._slope = self._variables.whiten(self.gradient) / self._unit
        self._z.grad = self._slope.clone()
        return (self.cost - self._origin_cost) / self._unit / self._unit / self._reach


@register("lbfgs")
class LBFGS(Whitened):
    def make_optimizer(self, z: Tensor) -> torch.optim.Optimizer:
        optimizer = torch.optim.LBFGS(
            [z],
            lr=max(1.0, float(self._slope.abs().sum())),  # torch divides the first step by this
            max_iter=1,
            max_eval=25,
            tolerance_grad=0,
            tolerance_change=0,
            history_size=20,
            line_search_fn="strong_wolfe",
        )
        optimizer.register_step_post_hook(lambda done, *_: done.param_groups[0].update(lr=1.0))
        return optimizer


@register("cg")
class CG(Whitened):
    def make_optimizer(self, z: Tensor) -> torch.optim.Optimizer:
        return ConjugateGradient(z)
