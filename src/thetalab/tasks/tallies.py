"""Metrics over a stream, from sums whose size does not grow with the rows."""

from collections.abc import Iterable

import numpy as np

from thetalab.data import Part
from thetalab.errors import UserError
from thetalab.tasks.classification import decision_metrics
from thetalab.tasks.pipeline import Pipeline
from thetalab.tasks.task import Metrics, Task, can_stream

_BINS, _REACH = 2**13, 20.0  # ROC AUC counts log odds in steps of 0.005


def streamed_metrics(task: Task, pipeline: Pipeline, parts: Iterable[Part]) -> Metrics:
    """The task's metrics on all rows of the parts. ROC AUC alone is rounded, by its bins."""
    if not can_stream(type(pipeline.model)):
        raise UserError(f"model={pipeline.name} is not scored on a stream. Leave data.stream out.")
    classes = pipeline.encoder.classes
    tally = _Classes(classes) if classes else _Errors()
    for part in parts:
        if len(part.rows):
            weight = np.ones(len(part.rows)) if part.weight is None else part.weight
            tally.add(np.asarray(part.y), weight, task.outputs(pipeline, part.x))
    return tally.metrics()


class _Errors:
    def __init__(self) -> None:
        self.origin: float | None = None  # near the targets, so that their spread keeps its digits
        self.sums = np.zeros(5)

    def add(self, y: np.ndarray, weight: np.ndarray, outputs: dict[str, np.ndarray]) -> None:
        self.origin = y[0] if self.origin is None else self.origin
        error, level = outputs["prediction"] - y, y - self.origin
        self.sums += np.array([np.ones_like(y), error**2, np.abs(error), level, level**2]) @ weight

    def metrics(self) -> Metrics:
        squared, absolute, mean, square = (self.sums[1:] / self.sums[0]).tolist()
        spread = square - mean**2
        r2 = {"r2": 1 - squared / spread} if spread > 0 else {}
        return {"rmse": squared**0.5, "mae": absolute} | r2


class _Classes:
    def __init__(self, classes: list) -> None:
        self.index, k = {label: position for position, label in enumerate(classes)}, len(classes)
        self.confusion, self.log_loss = np.zeros((k, k)), 0.0
        #: For each class's probability: the weight of other rows, and of its own, in each bin.
        self.histograms = np.zeros((k, 2, _BINS))

    def add(self, y: np.ndarray, weight: np.ndarray, outputs: dict[str, np.ndarray]) -> None:
        labels, codes = np.unique(outputs["prediction"], return_inverse=True)
        predicted = np.array([self.index[label] for label in labels.tolist()])[codes]
        np.add.at(self.confusion, (y, predicted), weight)
        for label, k in self.index.items():
            tiny = np.finfo(outputs[f"p_{label}"].dtype).eps
            p, own = outputs[f"p_{label}"].astype(np.float64).clip(tiny, 1 - tiny), y == k
            self.log_loss -= float(np.log(p[own]) @ weight[own])
            place = (np.log(p / (1 - p)) / _REACH + 1) / 2
            bins = (place * _BINS).astype(int).clip(0, _BINS - 1) + _BINS * own
            self.histograms[k] += np.bincount(bins, weight, 2 * _BINS).reshape(2, _BINS)

    def metrics(self) -> Metrics:
        # Each cell of the confusion matrix stands for its rows, as one row of their weight.
        actual, predicted = self.confusion.nonzero()
        cells = Part(None, actual, self.confusion[actual, predicted], actual)
        metrics = decision_metrics(cells, predicted, len(self.index))
        present = np.unique(actual)
        if len(present) > 1:
            others, own = self.histograms[[1] if len(self.index) == 2 else present].swapaxes(0, 1)
            beaten = (own * (others.cumsum(1) - others / 2)).sum(1)
            metrics["roc_auc"] = float(np.mean(beaten / own.sum(1) / others.sum(1)))
        return metrics | {"log_loss": self.log_loss / float(self.confusion.sum())}
