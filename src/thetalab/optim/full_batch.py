"""Batch gradient descent: θ ← θ − α∇J on all rows."""

from typing import Any

from thetalab.optim.gradient import GradientSolver
from thetalab.optim.objective import Objective
from thetalab.optim.options import OptimizerOptions
from thetalab.optim.rates import best_rate, natural_rate
from thetalab.optim.solver import register


@register("full_batch")
class FullBatch(GradientSolver):
    """Without a given α, each step takes Barzilai and Borwein's, halved until J falls.

    That would stick at the hinge's corner, so there a rate found by trial falls to 0 instead.
    """

    uses = ("lr",)
    remembered = (*GradientSolver.remembered, "rate")
    default_max_iter = 5000

    def __init__(self, objective: Objective, options: OptimizerOptions) -> None:
        super().__init__(objective, options)
        self._first_theta = objective.theta
        self.rate = options.lr or natural_rate(self.cost, self.gradient)
        self._scheduled = not options.lr and objective.model.ends_at_corner
        if self._scheduled:
            self.rate, self.max_iter = 2 * self.working_rate(), int(options.max_iter or 2000)
            objective.theta = self._first_theta
            self.evaluate()

    def advance(self) -> float:
        if self.options.lr:
            return self._descend(self.rate)
        if self._scheduled:
            return self._descend(self.rate * (1 - (len(self.costs) - 1) / self.max_iter))
        theta, cost, gradient = self.objective.theta, self.cost, self.gradient
        for _ in range(0 if self.stuck else 60):
            if self._descend(self.rate) < cost:
                change = gradient - self.gradient
                bend = float(gradient @ change)
                self.rate *= bend / float(change @ change) if bend > 0 else 2
                return self.cost
            self.objective.theta, self.cost, self.gradient = theta, cost, gradient
            self.rate /= 2
        self.stuck = True
        return cost

    def gap(self) -> float | None:
        return None if self._scheduled else super().gap()  # at a corner ∇J does not vanish

    def working_rate(self) -> float:
        def cost_after(rate: float, steps: int = 20) -> float:
            self.objective.theta = self._first_theta
            self.evaluate()
            for _ in range(steps):
                self._descend(rate)
            return self.cost

        first_cost = cost_after(0, steps=0)
        return best_rate(cost_after, first_cost, natural_rate(first_cost, self.gradient)) / 2

    def details(self) -> dict[str, Any]:
        return {"lr": self.options.lr} if self.options.lr else {}

    def _descend(self, rate: float) -> float:
        self.objective.theta -= rate * self.gradient
        return self.evaluate()
