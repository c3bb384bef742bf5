"""The mean and covariance of the rows: a Gaussian in one step, or a mixture by EM."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from thetalab.linalg.moments import divided
from thetalab.models import Model
from thetalab.models.anomaly import Anomaly
from thetalab.models.base import OBJECTIVE, same_objective
from thetalab.models.mixture import Mixture
from thetalab.optim.objective import Objective
from thetalab.optim.options import OptimizerOptions
from thetalab.optim.rows import Rows
from thetalab.optim.solver import Solver, Work, register

EM_STEPS, EM_TOL = 500, 1e-5


@register("moments")
class Moments(Solver):
    distributes = True
    checkpointed = ()
    default_max_iter = 1

    def __init__(self, objective: Objective, options: OptimizerOptions) -> None:
        super().__init__(objective, options)
        self.model = cast(Anomaly, objective.model)
        if isinstance(self.model, Mixture):
            self.max_iter = int(options.max_iter or EM_STEPS)
            self.tol = EM_TOL if options.tol is None else self.tol

    @classmethod
    def refusal(cls, model: Model, rows: Rows) -> str | None:
        kind = Mixture if isinstance(model, Mixture) else Anomaly
        own = same_objective(model, kind, (*OBJECTIVE, "deviations", "standardised"))
        return None if own else "it solves only the anomaly model's own objective"

    @classmethod
    def work(cls, model: Model, rows: Rows, options: OptimizerOptions) -> Work:
        products = 3 * len(rows.x) * cast(Anomaly, model).factor.numel()
        return Work(products, products * (30 if isinstance(model, Mixture) else 1))

    def step(self) -> float:
        model = self.model
        if not self.costs:
            self.costs.append(self.objective.cost())
        elif not isinstance(model, Mixture):
            return self.costs[-1]
        if isinstance(model, Mixture):
            self._on_all_rows(lambda rows: model.em_step(rows.x, rows.weight))
            return self.objective.cost()
        in_units, rows, units = copy(self.objective), self.objective.rows, model.units()
        in_units.rows = replace(rows, x=divided(rows.x, units))
        return model.estimate(in_units.scatter(model.centre / units, model.diagonal))

    def optimality(self) -> float:
        """For EM, the last fall of J, which no column's unit changes."""
        return abs(self.costs[-2] - self.costs[-1]) if isinstance(self.model, Mixture) else 0.0

    @torch.no_grad()
    def finish(self) -> float:
        self._on_all_rows(lambda rows: self.model.conclude(rows.x, None, rows.weight))
        return self.costs[-1]

    def _on_all_rows(self, change: Callable[[Rows], None]) -> None:
        """Have the leader change the model, and every other process follow."""

        def changed(rows: Rows) -> dict[str, Tensor]:
            change(rows)
            return self.model.state_dict()

        self.model.load_state_dict(self.objective.on_all_rows(changed))
