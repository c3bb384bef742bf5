"""What the tasks that predict a target share: how their rows are scored."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from thetalab.data import Dataset, Part
from thetalab.data.encoder import take
from thetalab.data.stream import StreamedPart
from thetalab.data.table import Matrix
from thetalab.metrics import Metrics, default_metric, tally
from thetalab.tasks.measures import class_shares
from thetalab.tasks.pipeline import Pipeline
from thetalab.tasks.task import Task

#: By name, the arguments of `Tally.add` that a model gives.
Predicted = dict[str, np.ndarray]

_BLOCK_SCORES = 2**22


class Supervised(Task):
    streams = refits = exports = True

    def predicted(self, pipeline: Pipeline, x: Matrix) -> Predicted:
        raise NotImplementedError

    def constant(self, pipeline: Pipeline, train: Part) -> Predicted:
        """For one row, the best prediction that ignores the features."""
        raise NotImplementedError

    def metrics(self, pipeline: Pipeline, part: Part) -> Metrics:
        return _scored(pipeline, part, partial(self.predicted, pipeline))

    def streamed_metrics(self, pipeline: Pipeline, parts: Iterable[Part]) -> Metrics:
        if not self.streams:
            return super().streamed_metrics(pipeline, parts)
        return _scored(pipeline, parts, partial(self.predicted, pipeline))

    def baselines(self, pipeline: Pipeline, train: Part, part: Part) -> dict[str, Metrics]:
        one = self.constant(pipeline, train)

        def for_all(x: Matrix) -> Predicted:
            return {key: np.broadcast_to(v, (x.shape[0], *v.shape)) for key, v in one.items()}

        return {"constant": _scored(pipeline, part, for_all)}

    def default_metric(self, dataset: Dataset) -> str:
        known = [part for name, part in dataset.scored_parts.items() if name != "test"]
        classes = dataset.encoder.classes
        shares = class_shares(known, len(classes)) if classes else None
        return default_metric(shares, dataset.encoder.positive)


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
