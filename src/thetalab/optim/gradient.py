"""The optimality test that every gradient method shares."""

import math
from typing import Any

import torch

from thetalab.optim.curvature import Curvature, Scaling, preconditioner
from thetalab.optim.objective import Objective
from thetalab.optim.options import OptimizerOptions
from thetalab.optim.solver import Solver


class GradientSolver(Solver):
    """Keeps J and ∇J at the current θ, and a preconditioner to judge ∇J by."""

    distributes = streams = True
    remembered: tuple[str, ...] = ("cost", "gradient", "_measured_at", "_measured_theta")

    def __init__(self, objective: Objective, options: OptimizerOptions) -> None:
        super().__init__(objective, options)
        self._preconditioner: Curvature | Scaling | None = None
        self._measured_at, self._measured_theta = 0, objective.theta
        self.cost, self.gradient = math.nan, torch.empty(0)
        self.costs.append(self.first_cost())

    def first_cost(self) -> float:
        return self.evaluate()

    def evaluate(self) -> float:
        """Compute J and ∇J at the model's parameters."""
        self.cost, self.gradient = self.objective.cost_and_gradient()
        return self.cost

    def preconditioner(self, fresh: bool = False) -> Curvature | Scaling:
        """The change of variables. Curvature is measured again ever more rarely as θ settles."""
        passes = len(self.costs) - 1
        due = passes >= 3 * self._measured_at + 4 or (fresh and passes > self._measured_at)
        if self._preconditioner is None or (due and isinstance(self._preconditioner, Curvature)):
            self._preconditioner = None  # free the old factors before making new ones
            self._preconditioner, self._measured_at = preconditioner(self.objective), passes
            self._measured_theta = self.objective.theta
        return self._preconditioner

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"measured": self._preconditioner is not None}

    def restore(self, snapshot: dict[str, Any]) -> None:
        super().restore(snapshot)
        if snapshot["measured"]:  # the factors are large, and come out the same again
            theta, self.objective.theta = self.objective.theta, self._measured_theta
            self._preconditioner = preconditioner(self.objective)
            self.objective.theta = theta

    def gap(self) -> float | None:
        gap = self.gap_under(self.preconditioner())
        return self.gap_under(self.preconditioner(fresh=True)) if gap <= self.tol else gap

    def gap_under(self, variables: Curvature | Scaling) -> float:
        length = float(variables.whiten(self.gradient).norm())
        if isinstance(variables, Curvature):
            return self.relative(length * length / 2)  # Newton's estimate of J − J*
        slope = self.relative(length)
        return slope * slope
