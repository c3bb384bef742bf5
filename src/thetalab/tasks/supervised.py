"""What the tasks that predict a target share: how their rows and their baselines are scored.

Both know only the rows before those that they forecast. Where several rows share a time, its value
is their mean.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from thetalab.data import Dataset, Part
from thetalab.data.columns.dates import CYCLE_DAYS
from thetalab.data.encoder import take
from thetalab.data.stream import StreamedPart
from thetalab.data.table import Matrix
from thetalab.metrics import (
    ClassificationMetrics,
    Costs,
    Metrics,
    RunningMetrics,
    default_metric,
    running_metrics,
)
from thetalab.models import distribution_of
from thetalab.tasks.job import Job
from thetalab.tasks.measures import Contest, Measure, class_shares, independent_units
from thetalab.tasks.pipeline import Pipeline
from thetalab.tasks.task import Task
from thetalab.tasks.threshold import is_cost

#: By name, the arguments of `RunningMetrics.add` that a model gives.
Predicted = dict[str, np.ndarray]

#: Rows × classes that are predicted at once, and past which a second pass spares keeping them.
_BLOCK_SCORES, _KEPT_SCORES = 2**22, 2**25
#: For a time that is a plain number, the lengths of a season that are tried, in its steps.
_USUAL_STEPS = (4, 7, 12, 24, 52, 168, 365)
_MOST_SHARES = 2**24  # times × classes


@dataclass
class Supervised(Task):
    streams = refits = exports = True
    #: What mistakes cost, if `metrics` is to count that too.
    costs: Costs | None = None

    def predicted(self, pipeline: Pipeline, x: Matrix) -> Predicted:
        raise NotImplementedError

    def decisions(self, pipeline: Pipeline, x: Matrix) -> np.ndarray:
        """A number or a class index for each row."""
        return pipeline.predict(x)

    def constant(self, pipeline: Pipeline, train: Part) -> Predicted:
        """For one row, the best prediction that ignores the features."""
        raise NotImplementedError

    def metrics(self, pipeline: Pipeline, part: Part) -> Metrics:
        return _scored(pipeline, part, partial(self.predicted, pipeline), self.costs)

    def streamed_metrics(self, pipeline: Pipeline, parts: Iterable[Part]) -> Metrics:
        if not self.streams:
            return super().streamed_metrics(pipeline, parts)
        return _scored(pipeline, parts, partial(self.predicted, pipeline), self.costs)

    def baselines(self, pipeline: Pipeline, dataset: Dataset, part: Part) -> dict[str, Metrics]:
        one = self.constant(pipeline, dataset.scored_parts["train"])

        def for_all(x: Matrix) -> Predicted:
            return {key: np.broadcast_to(v, (x.shape[0], *v.shape)) for key, v in one.items()}

        return {"constant": _scored(pipeline, part, for_all)} | {
            name: _tally(pipeline).add(np.asarray(part.y), naive, weight=part.weight).metrics()
            for name, naive in _forecasts(dataset, part).items()
        }

    def contest(
        self, job: Job, pipeline: Pipeline, dataset: Dataset, part: Part, metric: str | None
    ) -> Contest | None:
        if metric is None and is_cost(job.threshold):
            metric = str(job.threshold)
        elif metric is None:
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


def _tally(pipeline: Pipeline, bounded: bool = True, costs: Costs | None = None) -> RunningMetrics:
    encoder, counts = pipeline.encoder, distribution_of(pipeline.model).counts
    return running_metrics(len(encoder.classes or []), encoder.positive, bounded, counts, costs)


def _scored(
    pipeline: Pipeline,
    rows: Part | Iterable[Part],
    predict: Callable[[Matrix], Predicted],
    costs: Costs | None = None,
) -> Metrics:
    """Exact for rows in memory, and in bounded memory for a stream."""
    rows = rows.read() if isinstance(rows, StreamedPart) else rows
    total = _tally(pipeline, not isinstance(rows, Part), costs)
    n_classes = len(pipeline.encoder.classes or [])
    step = _BLOCK_SCORES // max(n_classes, 1)

    def blocks() -> Iterator[tuple[Part, Predicted]]:
        for part in [rows] if isinstance(rows, Part) else rows:
            for start in range(0, len(part.rows), step):
                block = part if len(part.rows) <= step else take(part, slice(start, start + step))
                yield block, predict(block.x)

    if isinstance(rows, Part) and len(rows.rows) * n_classes > _KEPT_SCORES:
        assert isinstance(total, ClassificationMetrics)
        own = np.concatenate([_own_scores(*pair) for pair in blocks()])
        total.foresee(np.asarray(rows.y), own, rows.weight)
    for block, predicted in blocks():
        total.add(np.asarray(block.y), weight=block.weight, **predicted)
    return total.metrics()


def _own_scores(part: Part, predicted: Predicted) -> np.ndarray:
    scores = predicted["probabilities" if "probabilities" in predicted else "margins"]
    return scores[np.arange(len(scores)), np.asarray(part.y)]


def naive_forecasts(
    known: list[Part], part: Part, n_classes: int, are_dates: bool
) -> dict[str, np.ndarray]:
    """By name, a number or a class for each row of `part`. Nothing where the rows have no times."""
    if any(rows.time is None for rows in (*known, part)):
        return {}
    times, moment = np.unique(np.concatenate([rows.time for rows in known]), return_inverse=True)
    y, later = np.concatenate([rows.y for rows in known]), np.asarray(part.time)
    weight = np.concatenate([np.ones(len(p.rows)) if p.weight is None else p.weight for p in known])
    if np.isnan(later).any() or later.min() < times[-1] or len(times) * n_classes > _MOST_SHARES:
        return {}
    sums = np.zeros((len(times), n_classes or 1))
    np.add.at(sums, (moment, y if n_classes else 0 * moment), weight if n_classes else weight * y)
    means = sums / np.bincount(moment, weight)[:, None]

    values = means.argmax(1) if n_classes else means[:, 0]
    forecasts = {"last_value": np.full(len(later), values[-1])}
    if (season := _season(times, means, are_dates)) is not None:
        forecasts["seasonal"] = values[_last_season(times, later, season)]
    return forecasts


def _season(times: np.ndarray, means: np.ndarray, are_dates: bool) -> float | None:
    """Of the lengths that fit, the one that best forecasts the last stretch from the rest."""
    if len(times) < 4:
        return None
    step, span = float(np.median(np.diff(times))), times[-1] - times[0]
    lengths = CYCLE_DAYS.values() if are_dates else (count * step for count in _USUAL_STEPS)
    if not (fitting := [length for length in lengths if 1.5 * step < length <= span + step]):
        return None
    # A length that the rest cannot show is judged on the times from one season after the first.
    cut = int(
        np.clip(times.searchsorted(times[0] + max(fitting)), len(times) * 3 // 4, len(times) - 1)
    )

    def error(length: float) -> float:
        forecast = means[_last_season(times[:cut], times[cut:], length)]
        return float(np.square(forecast - means[cut:]).mean())

    return min(fitting, key=error)


def _last_season(times: np.ndarray, later: np.ndarray, length: float) -> np.ndarray:
    """For each later time, the known one that is nearest to whole seasons before it."""
    end = times[-1] + np.median(np.diff(times)) / 2
    earlier = later - length * np.ceil((later - end) / length).clip(min=1)
    return np.searchsorted((times[1:] + times[:-1]) / 2, earlier)
