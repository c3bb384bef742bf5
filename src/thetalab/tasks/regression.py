"""Predicting a number."""

import numpy as np

from thetalab.data import Part
from thetalab.tasks.pipeline import Pipeline
from thetalab.tasks.task import Metrics, Task, register


@register("regression")
class Regression(Task):
    target_kind = "number"
    streams = True

    def metrics(self, pipeline: Pipeline, part: Part) -> Metrics:
        return regression_metrics(part, pipeline.apply("predict", part.x))

    def baselines(self, pipeline: Pipeline, train: Part, part: Part) -> dict[str, Metrics]:
        mean = np.average(np.asarray(train.y), weights=train.weight)
        return {"constant": regression_metrics(part, np.full(len(part.rows), mean))}


def regression_metrics(part: Part, predicted: np.ndarray) -> Metrics:
    """R² is left out where the target does not vary."""
    y = np.asarray(part.y)
    squared, absolute, spread = (
        float(np.average(values, weights=part.weight))
        for values in (
            (predicted - y) ** 2,
            np.abs(predicted - y),
            (y - np.average(y, weights=part.weight)) ** 2,
        )
    )
    metrics = {"rmse": squared**0.5, "mae": absolute}
    return metrics | ({"r2": 1 - squared / spread} if np.ptp(y) and spread else {})
