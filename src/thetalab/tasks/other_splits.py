"""The same job, scored on new values of an id or on later dates.

A random split puts one patient's rows, or one day's, on both sides. Its score is then that of more
rows of known patients and days, which may not be what the user is asking about.
"""

from dataclasses import dataclass, replace

import numpy as np

from thetalab.data import Dataset
from thetalab.data.dataset import RawRows
from thetalab.data.split import SplitColumn
from thetalab.errors import UserError, quoted
from thetalab.metrics import Metrics
from thetalab.tasks.job import Job
from thetalab.tasks.measures import Comparison
from thetalab.tasks.task import Task


@dataclass(frozen=True)
class OtherSplit:
    column: str
    #: The data option that makes this split a run's own: group or time.
    option: str
    metrics: Metrics
    comparison: Comparison
    #: Whether it differs materially from the random split.
    differs: bool


def score_other_splits(
    task: Task, job: Job, dataset: Dataset, own: Comparison | None
) -> list[OtherSplit]:
    """One more fit for each column. Its score is reported, and chooses nothing."""
    if dataset.raw is None or own is None or not job.other_splits:
        return []
    return _others(task, job, dataset, dataset.raw, dataset.other_splits, own)


def score_without_test_rows(
    task: Task, job: Job, dataset: Dataset
) -> tuple[Comparison | None, list[OtherSplit]]:
    """A random split and the others, of the training and validation rows alone."""
    if dataset.raw is None or not dataset.other_splits or not job.other_splits:
        return None, []
    known = [
        p.rows for n, p in dataset.parts.items() if n != "test" and n not in dataset.raw.ready_made
    ]
    raw = dataset.raw.take(
        rows := dataset.raw.positions.searchsorted(np.sort(np.concatenate(known)))
    )
    job = replace(job, data=replace(job.data, split=[0.6, 0.15, 0.25]))
    if (own := _scored(task, job, dataset, raw, None)[1]) is None:
        return None, []
    columns = [column.take(rows) for column in dataset.other_splits]
    return replace(own, part="val"), _others(task, job, dataset, raw, columns, own)


def _others(
    task: Task, job: Job, like: Dataset, raw: RawRows, columns: list[SplitColumn], own: Comparison
) -> list[OtherSplit]:
    found = []
    for by in columns:
        options = replace(raw.options, time=by.name if by.kind == "time" else None)
        try:
            metrics, other = _scored(
                task, job, like, replace(raw, by=by, options=options), own.metric
            )
        except UserError as error:
            like.notes.append(f"A split by {quoted(by.name)} cannot be scored. {error}")
            continue
        if other is not None:
            found.append(OtherSplit(by.name, by.kind, metrics, other, other.differs_from(own)))
    return found


def _scored(
    task: Task, job: Job, like: Dataset, raw: RawRows, metric: str | None
) -> tuple[Metrics, Comparison | None]:
    dataset = raw.encoded(raw.divide(np.array(job.data.split), job.seed), like.encoder)
    pipeline, (name, part) = task.train(job, dataset).pipeline, list(dataset.parts.items())[-1]
    metrics = task.metrics(pipeline.unlearned(name, dataset), part)
    return metrics, task.compare(job, pipeline, dataset, metric)
