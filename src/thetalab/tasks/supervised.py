"""What the tasks that predict a target share: how their rows are scored."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from thetalab.data import Dataset, Part
from thetalab.data.encoder import take
from thetalab.data.stream import StreamedPart
from thetalab.data.table import Matrix
from thetalab.metrics import Metrics, default_metric, tally
from thetalab.tasks.forecasts import naive_forecasts
from thetalab.tasks.job import Job
from thetalab.tasks.measures import Measure, class_shares
from thetalab.tasks.pipeline import Pipeline
from thetalab.tasks.task import Task
from thetalab.tasks.verdict import Contest, independent_units

#: By name, the arguments of `Tally.add` that a model gives.
Predicted = dict[str, np.ndarray]

_BLOCK_SCORES = 2**22


class Supervised(Task):
    streams = refits = exports = True

    def predicted(self, pipeline: Pipeline, x: Matrix) -> Predicted:
        raise NotImplementedError

    def decisions(self, pipeline: Pipeline, x: Matrix) -> np.ndarray:
        """A number or a class index for each row."""
        return pipeline.predict(x)

    def constant(self, pipeline: Pipeline, train: Part) -> Predicted:
        """For one row, the best prediction that ignores the features."""
        raise NotImplementedError

    def metrics(self, pipeline: Pipeline, part: Part) -> Metrics:
        return _scored(pipeline, part, partial(self.predicted, pipeline))

    def streamed_metrics(self, pipeline: Pipeline, parts: Iterable[Part]) -> Metrics:
        if not self.streams:
            return super().streamed_metrics(pipeline, parts)
        return _scored(pipeline, parts, partial(self.predicted, pipeline))

    def baselines(self, pipeline: Pipeline, dataset: Dataset, part: Part) -> dict[str, Metrics]:
        one = self.constant(pipeline, dataset.scored_parts["train"])

        def for_all(x: Matrix) -> Predicted:
            return {key: np.broadcast_to(v, (x.shape[0], *v.shape)) for key, v in one.items()}

        classes, y = dataset.encoder.classes or [], np.asarray(part.y)
        return {"constant": _scored(pipeline, part, for_all)} | {
            name: tally(len(classes), dataset.encoder.positive)
            .add(y, naive, weight=part.weight)
            .metrics()
            for name, naive in _forecasts(dataset, part).items()
        }

    def contest(
        self, job: Job, pipeline: Pipeline, dataset: Dataset, part: Part, metric: str | None
    ) -> Contest | None:
        if metric is None:
            metric = self.default_metric(dataset)
            # Any constant has the same balanced accuracy, wherever a weight or threshold leans.
            leans = dataset.class_weights is not None or pipeline.threshold is not None
            metric = "balanced_accuracy" if leans or metric == "f1" else metric
        if part.weight is not None and not part.weight.any():
            return None
        measure, units = Measure.named(metric, part, dataset.encoder), independent_units(part)
        baselines = {"constant": measure.of_constant(dataset.scored_parts["train"], part, units)}
        baselines |= {
            n: measure.errors(p, part, units) for n, p in _forecasts(dataset, part).items()
        }
        return metric, measure.errors(self.decisions(pipeline, part.x), part, units), baselines

    def default_metric(self, dataset: Dataset) -> str:
        known = [part for name, part in dataset.scored_parts.items() if name != "test"]
        classes = dataset.encoder.classes
        shares = class_shares(known, len(classes)) if classes else None
        return default_metric(shares, dataset.encoder.positive)


def _forecasts(dataset: Dataset, part: Part) -> dict[str, np.ndarray]:
    *earlier, _ = dataset.scored_parts.values()
    n_classes = len(dataset.encoder.classes or [])
    return naive_forecasts(earlier, part, n_classes, dataset.times_are_dates) if earlier else {}


def _scored(
    pipeline: Pipeline, rows: Part | Iterable[Part], predict: Callable[[Matrix], Predicted]
) -> Metrics:
    """Exact for rows in memory, and in bounded memory for a stream."""
    rows = rows.read() if isinstance(rows, StreamedPart) else rows
    n_classes = len(pipeline.encoder.classes or [])
    total = tally(n_classes, pipeline.encoder.positive, bounded=not isinstance(rows, Part))
    step = _BLOCK_SCORES // max(n_classes, 1)
    for part in [rows] if isinstance(rows, Part) else rows:
        for start in range(0, len(part.rows), step):
            block = part if len(part.rows) <= step else take(part, slice(start, start + step))
            total.add(np.asarray(block.y), weight=block.weight, **predict(block.x))
    return total.metrics()
