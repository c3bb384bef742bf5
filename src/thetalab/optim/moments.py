"""A Gaussian in one step: the mean and covariance of the rows."""

from typing import Any

import torch

from thetalab.models import Model
from thetalab.models.anomaly import Anomaly
from thetalab.models.scatter import Scatter
from thetalab.models.thresholds import false_alarm_threshold
from thetalab.optim.rows import Rows
from thetalab.optim.solver import Solver, register


@register("moments")
class Moments(Solver):
    default_max_iter = 1

    @classmethod
    def refusal(cls, model: Model, rows: Rows) -> str | None:
        return None if isinstance(model, Anomaly) else "it fits the anomaly model only"

    def advance(self) -> float:
        if self.costs:
            return self.costs[-1]
        model: Any = self.objective.model
        rows = self.objective.rows
        self.costs.append(self.objective.cost())
        scatter = Scatter.of(rows.x, rows.weight, origin=model.centre, diagonal=model.diagonal)
        return model.estimate(scatter)

    def gap(self) -> float:
        return 0.0

    @torch.no_grad()
    def finish(self) -> float:
        model, rows = self.objective.model, self.objective.rows
        model.threshold = false_alarm_threshold(model, rows.x, rows.weight)
        return self.costs[-1]
