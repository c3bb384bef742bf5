"""The training and validation rows of a job, to be divided again and again."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from thetalab import tasks
from thetalab.data import Dataset, Encoder, Part, Table, read_table
from thetalab.data.dataset import RawRows
from thetalab.data.embedding import embedding_of, small_pictures
from thetalab.data.encoder import joined, take
from thetalab.data.fitting import learns_from_rows
from thetalab.data.split import Division, deal_folds, interleaved
from thetalab.data.target import Label
from thetalab.diagnostics.changes import Strongest
from thetalab.errors import UserError
from thetalab.models import model_class

_MOST_FOLDS = 5
MOST_KEPT = 32
_MOST_ROWS, _MOST_PAIRED, _MOST_CLASSES = 4000, 128, 10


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

    def pictures(self, val: np.ndarray) -> tuple[np.ndarray, Sequence[int]] | None:
        """The pixels of these validation rows and their shape, if they are pictures."""
        if shape := self.encoder.image_shape:
            return self.pool.x[val], shape
        return small_pictures(self.cells(val)) if embedding_of(self.encoder) else None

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


def k_folds(study: Study, k: int, seed: int) -> list[Split]:
    """Each row is validated once, or with data.time each block after the blocks before it."""
    data, random = study.job.data, np.random.default_rng(seed)
    size = study.n_train if study.has_own_validation else len(study)
    pool = take(replace(study.pool, x=np.empty((len(study), 0))), slice(size))
    if pool.time is not None:
        block = np.searchsorted(np.sort(pool.time), pool.time) * (k + 1) // size
        parts = [(block < later, block == later) for later in range(1, k + 1)]
    else:
        y = np.asarray(pool.y) if study.classes else np.zeros(size, int)
        fold = _stratified(y, random.permutation(size).argsort(), pool.group, k)
        parts = [(fold != held, fold == held) for held in range(min(k, size + 1))]
    if not all(train.any() and val.any() for train, val in parts):
        units = "times" if data.time else "groups" if data.group else "rows"
        raise UserError(f"There are too few {units} for {k:,} folds. Use fewer, or more data.")
    return [Split(np.flatnonzero(train), np.flatnonzero(val)) for train, val in parts]


def natural_folds(study: Study) -> int:
    """How many folds leave each fit about as many training rows as the job has."""
    n_val = len(study) - study.n_train
    return min(max(round(len(study) / n_val), 2), _MOST_FOLDS) if n_val else _MOST_FOLDS


def repeated(study: Study, count: int) -> list[Split]:
    """Splits like the job's own, which show how much a result owes to the choice of rows."""
    seed, given = study.job.seed, study.given_split()
    if len(given.val) and (study.has_own_validation or study.job.data.time):
        kept = round(0.9 * study.n_train)
        others = (study.subset(given.train, kept, seed + repeat) for repeat in range(1, count))
        return [given, *(Split(train, given.val) for train in others)]
    k = natural_folds(study)
    if study.job.data.time:
        return k_folds(study, 2 * k, seed)[::-1][: min(count, k)]
    rounds = (k_folds(study, k, seed + turn) for turn in range(-(-count // k)))
    return [split for splits in rounds for split in splits][:count]


def _stratified(y: np.ndarray, ties: np.ndarray, group: np.ndarray | None, k: int) -> np.ndarray:
    """Each row's fold. The only row of a class is in none, so that every fit knows the class."""
    dealt, fold = np.bincount(y)[y] > 1, np.full(len(y), -1)
    if group is not None:
        dealt = ~np.isin(group, group[~dealt])
    fold[dealt] = deal_folds(y[dealt], ties[dealt], None if group is None else group[dealt], k)
    return fold


def can_screen(encoder: Encoder) -> bool:
    """Whether data.features can choose among these columns."""
    named = isinstance(encoder, Encoder) and encoder.inputs and not encoder.is_wide
    return bool(named) and all(column.kind != "derived" for column in encoder.columns)


def narrowed(fold: Fold, wanted: Strongest) -> Dataset:
    """The fold's data with only the columns that are strongest on its training rows."""
    dataset, encoder = fold.dataset, fold.dataset.encoder
    if wanted.curved not in fold.rankings:
        fold.rankings[wanted.curved] = ranking(encoder, dataset.parts["train"], wanted.curved)
    kept = sorted(fold.rankings[wanted.curved][: wanted.count])
    features = np.isin(_owners(encoder), kept)
    parts = {name: replace(part, x=part.x[:, features]) for name, part in dataset.parts.items()}
    plain = replace(dataset.scored_parts["train"], x=parts["train"].x)
    encoder = replace(encoder, columns=[encoder.columns[index] for index in kept])
    return replace(dataset, encoder=encoder, parts=parts, plain_train=plain)


def ranking(encoder: Encoder, part: Part, curved: bool) -> list[int]:
    """Columns by forward selection: each step takes the term most like what is still unexplained.

    Terms are the features and, if `curved`, their squares and products.
    """
    step = -(-len(part.rows) // _MOST_ROWS)
    x, y, owners = part.x[::step], np.asarray(part.y)[::step], _owners(encoder)
    x = x.toarray() if encoder.is_sparse else x
    x = x / np.where((size := abs(x).max(0)) > 0, size, 1)  # so that its squares are finite
    if encoder.classes:
        y = y[:, None] == np.argsort(-np.bincount(y), kind="stable")[:_MOST_CLASSES]
    left = y.reshape(len(x), -1) - y.mean(0)
    # With a first column of ones, the products of two columns include the columns themselves.
    z = np.column_stack([np.ones(len(x)), (x - x.mean(0)) / x.std(0).clip(min=1e-12)])
    partners = z if curved and z.shape[1] <= _MOST_PAIRED else z[:, :1]
    spread = (partners**2).T @ z**2 - (partners.T @ z) ** 2 / len(x)
    spread[spread < 1e-6 * len(x)] = np.inf
    spread[1:] *= 1.5  # products are many, so they must be clearer to be believed

    basis, order = z[:, :1] / len(x) ** 0.5, dict[int, None]()
    for _ in range(min(2 * MOST_KEPT, spread.size)):
        likeness = sum(((partners * column[:, None]).T @ z) ** 2 for column in left.T) / spread
        i, j = np.unravel_index(likeness.argmax(), likeness.shape)
        order |= {int(owners[index - 1]): None for index in (i, j) if index}
        if len(order) >= min(MOST_KEPT, len(encoder.columns)):
            break
        term, spread[i, j] = z[:, i] * z[:, j], np.inf
        term = term - basis @ (basis.T @ term)
        if (length := np.linalg.norm(term)) > 1e-6:
            basis = np.column_stack([basis, term / length])
            left = left - np.outer(basis[:, -1], basis[:, -1] @ left)
    return list(order | dict.fromkeys(range(len(encoder.columns))))


def _owners(encoder: Encoder) -> np.ndarray:
    """The column that each feature comes from."""
    widths = [len(column.feature_names()) for column in encoder.columns]
    return np.repeat(np.arange(len(widths)), widths)
