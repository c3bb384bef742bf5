"""A Gaussian in one step: the mean and covariance of the rows."""

from copy import copy
from dataclasses import replace
from typing import cast

import torch

from thetalab.linalg.moments import divided
from thetalab.models import Model
from thetalab.models.anomaly import Anomaly, false_alarm_threshold
from thetalab.models.base import OBJECTIVE, same_objective
from thetalab.optim.options import OptimizerOptions
from thetalab.optim.rows import Rows
from thetalab.optim.solver import Solver, Work, register


@register("moments")
class Moments(Solver):
    distributes = True
    default_max_iter = 1

    @classmethod
    def refusal(cls, model: Model, rows: Rows) -> str | None:
        own = same_objective(model, Anomaly, (*OBJECTIVE, "deviations"))
        return None if own else "it solves only the anomaly model's own objective"

    @classmethod
    def work(cls, model: Model, rows: Rows, options: OptimizerOptions) -> Work:
        m, n = rows.x.shape
        products = 3 * m * n * (1 if cast(Anomaly, model).diagonal else n)
        return Work(products, products)

    def step(self) -> float:
        if self.costs:
            return self.costs[-1]
        model = cast(Anomaly, self.objective.model)
        self.costs.append(self.objective.cost())
        in_units, rows, units = copy(self.objective), self.objective.rows, model.units()
        in_units.rows = replace(rows, x=divided(rows.x, units))
        return model.estimate(in_units.scatter(model.centre / units, model.diagonal))

    def optimality(self) -> float:
        return 0.0

    @torch.no_grad()
    def finish(self) -> float:
        model = cast(Anomaly, self.objective.model)
        threshold = self.objective.on_all_rows(
            lambda r: false_alarm_threshold(model, r.x, r.weight)
        )
        model.threshold = threshold.to(self.objective.rows.x.device)
        return self.costs[-1]
