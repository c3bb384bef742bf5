"""The training and validation rows of a job, to be divided again and again."""

import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from thetalab import tasks
from thetalab.data import Dataset, Table, read_table
from thetalab.data.dataset import RawRows
from thetalab.data.encoder import joined, take
from thetalab.data.refitting import learns_from_rows
from thetalab.data.split import Division, interleaved
from thetalab.data.target import Label
from thetalab.errors import UserError
from thetalab.models import model_class


@dataclass(frozen=True)
class Split:
    """Positions in the pool."""

    train: np.ndarray
    val: np.ndarray


@dataclass
class Fold:
    """A split's rows, encoded by an encoder that was fitted on its training rows alone."""

    split: Split
    dataset: Dataset
    #: The columns from strongest to weakest, once they have been asked for.
    rankings: dict[bool, list[int]] = field(default_factory=dict)


class Study:
    """Holds the training rows and then the validation rows as one pool, and drops the test rows."""

    def __init__(self, job: tasks.Job) -> None:
        if tasks.task_named(model_class(job.model).tasks[0]).target_kind == "optional":
            raise UserError(
                f"model={job.model} learns no target, so it has no errors to compare. "
                "Compare its settings with thetalab train --multirun."
            )
        if job.data.stream:
            raise UserError("Rows are divided many ways here, in memory. Leave data.stream out.")
        self.job = job
        self.dataset = dataset = tasks.load(replace(job, is_studied=True))[1]
        parts = [part for name, part in dataset.scored_parts.items() if name != "test"]
        self.pool, self.n_train = joined(parts), len(parts[0].rows)
        self.encoder, self.notes = dataset.encoder, dataset.notes
        #: Whether the validation rows came ready-made, and so must stay apart.
        self.has_own_validation = dataset.raw is not None and "val" in dataset.raw.ready_made

    def __len__(self) -> int:
        return len(self.pool.rows)

    @property
    def classes(self) -> list[Label] | None:
        return self.encoder.classes

    @property
    def units(self) -> np.ndarray:
        """For each row, what errs as one with it: its group, its copies, or only itself."""
        group = self.pool.group
        return np.arange(len(self)) if group is None else np.unique(group, return_inverse=True)[1]

    def cells(self, val: np.ndarray) -> Table:
        """The raw cells of these validation rows."""
        if (raw := self.dataset.raw) is None:
            return read_table(self.job.data).take(self.pool.rows[val])
        if self.has_own_validation:
            return raw.ready_made["val"].take(self.pool.rows[val])
        return raw.table.take(raw.positions.searchsorted(self.pool.rows[val]))

    def task_of(self, job: tasks.Job) -> tasks.Task:
        first, *others = model_class(job.model).tasks
        either = "classification" if self.classes else "regression"
        return tasks.task_named(either if others else first)

    def given_split(self) -> Split:
        return Split(np.arange(self.n_train), np.arange(self.n_train, len(self)))

    def outline(self) -> Dataset:
        """The job's own training and validation rows."""
        return self._as_encoded(
            {n: rows for n, rows in vars(self.given_split()).items() if len(rows)}
        )

    def subset(self, rows: np.ndarray, count: int, seed: int) -> np.ndarray:
        """A seeded sample that keeps the classes' proportions. A larger one contains a smaller."""
        order, least = np.random.default_rng(seed).permutation(len(rows)), 1
        if self.classes and len(rows):
            y = np.asarray(self.pool.y)[rows]
            order, least = interleaved(order, y), len(np.unique(y))
        return np.sort(rows[order[: max(count, least)]])

    def sample(self, count: int) -> Self:
        """The same study on about this many of its rows."""
        given, smaller = self.given_split(), copy.copy(self)
        train, val = (
            self.subset(rows, round(len(rows) * count / len(self)), self.job.seed)
            for rows in (given.train, given.val)
        )
        smaller.pool, smaller.n_train = take(self.pool, np.append(train, val)), len(train)
        vars(smaller).pop("_raw", None)
        return smaller

    def encoded_with(self, **options: Any) -> Self:
        """The same rows, whose folds are encoded under other `data` options."""
        other = copy.copy(self)
        other.job = replace(self.job, data=replace(self.job.data, **options))
        return other

    def fold(self, split: Split) -> Fold:
        if self._raw is None:
            return Fold(split, self._as_encoded(vars(split)))
        raw = replace(self._raw, options=self.job.data)
        dataset = raw.encoded(vars(split), self.encoder, same_classes=True)
        return Fold(split, replace(dataset, may_pool_val=False))

    def _as_encoded(self, rows: Division) -> Dataset:
        parts = {name: take(self.pool, own) for name, own in rows.items()}
        dataset = replace(self.dataset, parts=parts, plain_train=None, notes=[], may_pool_val=False)
        return dataset.weighed(self.job.data)

    @cached_property
    def _raw(self) -> RawRows | None:
        """The pool's raw rows, unless any of them would give the encoder that they have."""
        if (raw := self.dataset.raw) is None or not learns_from_rows(self.encoder, raw.table):
            return None
        rows = self.pool.rows.copy()
        if self.has_own_validation:
            rows[self.n_train :] += raw.positions[-1] + 1
            raw = raw.joined(self.encoder, ("val",))
        return raw.take(raw.positions.searchsorted(rows))
