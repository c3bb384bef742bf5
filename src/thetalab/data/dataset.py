"""From options to encoded training, validation and test rows.

The first fit, a refit, a fold and a split by another column all get their rows from
`RawRows.encoded`, so that none can forget groups, weights or a part.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from thetalab.data.columns.base import UnusualCells
from thetalab.data.columns.cells import with_own_gaps
from thetalab.data.columns.dates import Date
from thetalab.data.copies import copies_in_table
from thetalab.data.describe import id_columns
from thetalab.data.embedding import Embedded, Embedding
from thetalab.data.encoder import Encoder, Part
from thetalab.data.fitting import (
    FITTERS,
    Fitters,
    declared_types,
    fit_encoder,
    one_table,
    refitted,
    set_aside,
)
from thetalab.data.leaks import giveaways
from thetalab.data.options import DataOptions
from thetalab.data.readers import read_table
from thetalab.data.readers.images import Pictures
from thetalab.data.sources import sources
from thetalab.data.split import (
    PARTS,
    Division,
    SplitColumn,
    divide_at_random,
    groups_in,
    other_splits,
    shares_beside,
    times,
)
from thetalab.data.table import Matrix, Table
from thetalab.data.target import (
    LAST,
    Target,
    TargetKind,
    choose_target,
    read_weights,
    rows_with_target,
    weights_of_classes,
)
from thetalab.errors import UserError, counted, listing, quoted

ROLES = {"train": "training", "val": "validation", "test": "test"}


@dataclass
class Dataset:
    encoder: Encoder
    #: "train", and "val" and "test" where they have rows.
    parts: dict[str, Part]
    notes: list[str]
    digest: str
    _: KW_ONLY
    #: Each part's raw cells, for the report: whole rows where a column reads those, and else
    #: only the sources of derived columns.
    tables: dict[str, Table] = field(default_factory=dict)
    #: Each class's factor from data.class_weight, and the training rows without it: it serves the
    #: fit and no score.
    class_weights: np.ndarray | None = None
    plain_train: Part | None = None
    #: Whether a fit may divide the validation rows anew, together with the training rows. Later
    #: rows, ready-made ones and those of a fold must stay apart.
    may_pool_val: bool = False
    #: Whether the parts' times count days since 1970.
    times_are_dates: bool = False
    #: The columns that give the target away.
    giveaways: list[str] = field(default_factory=list)
    #: The ids and dates that a random split cuts across, with a value for each of the `raw` rows.
    other_splits: list[SplitColumn] = field(default_factory=list)
    #: Folders of pictures that came without labels, for the run to predict.
    unlabelled: list[Path] = field(default_factory=list)
    #: Kept only where the rows may be divided again.
    raw: "RawRows | None" = None
    #: Beside `raw`, for a task that needs no target: every row, even those that no part has.
    source: Table | None = None

    @property
    def scored_parts(self) -> dict[str, Part]:
        return self.parts | ({"train": self.plain_train} if self.plain_train else {})

    @property
    def ids(self) -> list[str]:
        """The columns that name its rows."""
        assert self.raw is not None
        return id_columns(self.encoder, self.raw.table, self.raw.options.ids)

    def weighed(self, options: DataOptions) -> Self:
        """With data.class_weight in the training rows' weights."""
        if not (option := options.class_weight):
            return self
        plain = self.scored_parts["train"]
        factors = weights_of_classes(plain.y, plain.weight, self.encoder.outcome, option)
        weight = factors[plain.y] * (1 if plain.weight is None else plain.weight)
        if not weight.any():
            raise UserError("Every training row has weight 0. Check data.class_weight.")
        parts = self.parts | {"train": replace(plain, weight=weight)}
        return replace(self, parts=parts, class_weights=factors, plain_train=plain)

    def whole(self) -> "Dataset":
        """Every row as a training row, with columns that are fitted to them all."""
        assert self.raw is not None
        raw = self.raw if self.raw.target_kind == "optional" else self.raw.joined(self.encoder)
        whole = raw.encoded({"train": np.arange(len(raw.table))}, self.encoder)
        if isinstance(raw.table, Embedded):  # for the report's galleries
            whole.tables["train"] = raw.table.take(
                raw.positions.searchsorted(whole.parts["train"].rows)
            )
        return replace(whole, raw=raw, source=self.source)

    def cells(self, name: str) -> Table:
        """The raw rows of this part, without any pixels or sparse vectors."""
        assert self.raw is not None
        table, rows = self.raw.table, self.parts[name].rows
        if name in self.raw.ready_made:
            table = self.encoder.aligned(self.raw.ready_made[name])
        else:
            rows = self.raw.positions.searchsorted(rows)
        return table.only(table.columns).take(rows)


@dataclass
class RawRows:
    """The rows that have a target and a weight, before they are divided or encoded."""

    table: Table
    #: Their positions in the source, ascending.
    positions: np.ndarray
    #: With the classes of all rows.
    target: Target | None
    target_kind: TargetKind
    options: DataOptions
    fitters: Fitters
    revise: Callable[[Encoder], Encoder] | None
    by: SplitColumn | None = None
    #: Where no column divides them, the first row that each is a copy of.
    copies: np.ndarray | None = None
    #: By part, the rows that came on their own.
    ready_made: dict[str, Table] = field(default_factory=dict)

    def take(self, rows: np.ndarray) -> Self:
        copies = self.copies
        if copies is not None:
            _, first, copy_of = np.unique(copies[rows], True, True)
            copies = first[copy_of]
        table, by = self.table.take(rows), self.by and self.by.take(rows)
        return replace(self, table=table, positions=self.positions[rows], by=by, copies=copies)

    def joined(self, encoder: Encoder, parts: tuple[str, ...] = PARTS) -> Self:
        """With these ready-made parts after them, whose positions go on from theirs."""
        if not (others := [self.ready_made[n] for n in parts if n in self.ready_made]):
            return self
        table = one_table([self.table, *others], encoder)
        if isinstance(table, Embedded):
            table = table.with_rows_of([self.table, *others])
        added = self.positions[-1] + 1 + np.arange(len(table) - len(self.table))
        by = self.by and SplitColumn(self.by.name, "group", groups_in(table, self.by.name))
        raw = replace(self, table=table, positions=np.append(self.positions, added), ready_made={})
        raw = replace(raw, by=by, copies=None)
        counts = np.ones(len(table), dtype=bool) if table.weights is None else table.weights > 0
        counts &= encoder.outcome.present(table) if encoder.outcome else True
        return (raw if counts.all() else raw.take(np.flatnonzero(counts))).with_copies()

    def with_copies(self) -> Self:
        table, target = self.table, self.target
        if self.by is not None:
            return self
        name = target.name if target else None
        unused = {name, *set_aside(table, name, self.options)}
        names = [name for name in table.columns if name not in unused]
        y = target.encode(table) if target else None
        return replace(
            self, copies=copies_in_table(table, names, y, bool(target and target.classes))
        )

    def divide(self, shares: np.ndarray, seed: int) -> Division:
        if self.by is not None:
            return self.by.divide(shares, seed)
        classes = self.target.encode(self.table) if self.target and self.target.classes else None
        return divide_at_random(len(self.table), shares, seed, classes, self.copies)

    def encoded(self, rows: Division, like: Encoder, same_classes: bool = False) -> Dataset:
        """These parts, under an encoder like that one, which has seen their training rows alone."""
        table, outcome = self.table.aside(), like.outcome
        if not same_classes:
            two = like.classes if len(like.classes or []) == 2 else None
            outcome = self.outcome(table, rows["train"], str(two[like.positive]) if two else None)
        like = replace(like, outcome=outcome)
        encoder = self.revised(refitted(like, table, rows["train"], self.options, self.fitters))
        return self.in_parts(table, encoder, encoder.blocks(table), rows)

    def outcome(self, table: Table, train: np.ndarray, positive: str | None) -> Target | None:
        """The target, knowing only the classes of the training rows."""
        if (target := self.target) is None:
            return _held_out_target(table)
        if self.target_kind == "optional":  # normal rows only, whose anomalies are yet to come
            return replace(target, classes=[0, 1]) if target.classes == [0] else target
        _check_classes(table, target := target.fitted(table, train))
        is_carried = positive is not None and len(target.classes or []) == 2
        return _with_positive(table, target, positive if is_carried else self.options.positive)

    def revised(self, encoder: Encoder) -> Encoder:
        encoder = encoder.without_missing_marks() if self.target_kind == "optional" else encoder
        return self.revise(encoder) if self.revise else encoder

    def in_parts(
        self, table: Table, encoder: Encoder, blocks: list[Matrix], rows: Division
    ) -> Dataset:
        by, parts = self.by, dict[str, Part]()
        group = by.units() if by else self.copies
        time = by.values if by and by.kind == "time" else None
        for name, own in rows.items():
            part = encoder.part(table, blocks, own, ROLES[name])
            part.group, part.time = (None if v is None else v[part.rows] for v in (group, time))
            parts |= {name: replace(part, rows=self.positions[part.rows])} if len(part.rows) else {}
        dataset = Dataset(encoder, parts, table.notes, "", may_pool_val=time is None)
        dataset.times_are_dates = by is not None and by.are_dates
        return dataset.weighed(self.options)


def load_dataset(
    options: DataOptions,
    target_kind: TargetKind,
    seed: int = 0,
    fitters: Fitters = FITTERS,
    revise: Callable[[Encoder], Encoder] | None = None,
    keep_raw: bool = False,
    network: str | None = None,
) -> Dataset:
    """Read, split and encode the data, fitting the encoder on the training rows alone.

    Args:
        options: What to read and how.
        target_kind: "number", "class", "auto" for either, or "optional" where none is needed.
        seed: Fixes the split.
        fitters: How each type of column becomes features.
        revise: Changes the encoder before it is used.
        keep_raw: Whether to keep the raw rows, so that they can be divided again.
        network: A pretrained network, whose features take the place of pictures.

    Returns:
        The `parts` by name, each with x, (m, n), and y, (m,), the `encoder`, and `notes`.

    Examples:
        >>> from thetalab.data import DataOptions
        >>> data = load_dataset(DataOptions(name="diabetes"), "number")
        >>> list(data.parts), data.encoder.feature_names[:3]
        (['train', 'val', 'test'], ['age', 'sex', 'bmi'])
    """
    for source in sources():
        source.check(options)
    reading = replace(options, image_size=[]) if network else options
    # No name here may hold the table, or its text would stay in memory beside its features.
    return dataset_of(
        read_table(reading), options, target_kind, seed, fitters, revise, keep_raw, network
    )


def dataset_of(
    table: Table,
    options: DataOptions,
    target_kind: TargetKind,
    seed: int,
    fitters: Fitters = FITTERS,
    revise: Callable[[Encoder], Encoder] | None = None,
    keep_raw: bool = False,
    network: str | None = None,
) -> Dataset:
    unlabelled = table.unlabelled if isinstance(table, Pictures) else []
    if network:
        table = Embedding.for_table(table, network, (options.image_size * 2)[:2]).embedded(table)
    table = with_own_gaps(table, options.missing)
    source = table if keep_raw and target_kind == "optional" else None
    raw = RawRows(
        *_counted_rows(table, options, target_kind), target_kind, options, fitters, revise
    )
    table, raw.by = raw.table, SplitColumn.named(raw.table, options)
    raw, ready = raw.with_copies(), [*table.held_out, *(["test"] if options.test_path else [])]
    rows = raw.divide(shares_beside(ready, options), seed)
    if raw.copies is not None and len(rows) > 1:
        count = int(np.count_nonzero(raw.copies != np.arange(len(table))))
        table.note(
            f"Found {counted(count, 'repeat')} of other rows. Copies stay in one part, so that the "
            "scores are those of new rows."
        )
    outcome = raw.outcome(table, rows["train"], None)
    encoder = raw.revised(fit_encoder(table, rows["train"], outcome, options, fitters))
    blocks = encoder.blocks(table)
    for sentence in UnusualCells().add(encoder.columns, table).notes(["filled"]):
        table.note(sentence)
    is_random = raw.by is None and target_kind != "optional" and len(rows) > 1
    others = other_splits(table, encoder) if is_random else []

    derived = (column for column in encoder.columns if column.kind == "derived")
    reported = [source for column in derived for source in column.sources()]
    if not (keep_raw or others or table.kind):
        # A large file's text is let go of before its features take their room.
        raw.table = table = table.only([encoder.target, encoder.weight, *reported])
        pa.default_memory_pool().release_unused()
    dataset = raw.in_parts(table, encoder, blocks, rows)
    parts, dataset.unlabelled = dataset.parts, unlabelled
    places = {name: raw.positions.searchsorted(part.rows) for name, part in parts.items()}
    if target_kind != "optional":
        train = replace(dataset.scored_parts["train"], rows=places["train"])
        dataset.giveaways = giveaways(table, encoder, blocks, train)
    del blocks
    if table.kind or reported:
        cells = table if table.kind else table.only(reported)
        dataset.tables = {name: cells.take(own) for name, own in places.items()}

    raw.ready_made = dict(table.held_out)
    if options.test_path:
        elsewhere = replace(options, path=options.test_path, ignore_rows=[])
        test = read_table(elsewhere, like=encoder)
        if isinstance(table, Embedded):
            if test.layout.image_shape != table.layout.image_shape:
                raise UserError(f"{test.source} must hold pictures like those of {table.source}.")
            test = table.column.embedded(test)
        raw.ready_made["test"] = test
    for name, other in raw.ready_made.items():
        parts[name] = _ready_made(other, encoder, raw.by, scored=target_kind != "optional")
        if dataset.tables:
            cells = other if table.kind else encoder.aligned(other).only(reported)
            dataset.tables[name] = cells.take(parts[name].rows)
        for sentence in other.notes:
            table.note(sentence)
    dataset.parts = {name: parts[name] for name in PARTS if name in parts and len(parts[name].rows)}
    dataset.may_pool_val &= "val" not in raw.ready_made
    kept = raw if keep_raw or others else None
    given = dataset.parts
    if isinstance(table, Embedded):  # the last digits of its features depend on the machine
        given = {name: replace(part, x=dataset.tables[name].matrix) for name, part in given.items()}
    return replace(dataset, digest=digest_of(given), other_splits=others, raw=kept, source=source)


def _counted_rows(
    table: Table, options: DataOptions, target_kind: TargetKind
) -> tuple[Table, np.ndarray, Target | None]:
    """The rows that have a weight above 0 and a target, their positions, and the target."""
    name = choose_target(table, options.target, target_kind)
    target, positions = None, np.arange(len(table))
    if options.weight:
        table.weights = read_weights(table, table.resolve(options.weight, "weight"))
        if not len(positions := np.flatnonzero(table.weights)):
            raise UserError(f"Every row of {table.source} has weight 0. Check data.weight.")
        table = table if len(positions) == len(table) else table.take(positions)
    if name is not None:
        target = Target.judge(table, name, target_kind, declared_types(table, options).get(name))
        positions = positions[labelled := rows_with_target(table, target)]
        table = table if len(labelled) == len(table) else table.take(labelled)
    return table, positions, target


def _check_classes(table: Table, target: Target) -> None:
    if target.classes is not None and len(target.classes) < 2:
        raise UserError(
            f"The target {quoted(target.name)} has only one class, {listing(target.classes)}, in "
            f"the training rows of {table.source}. A classifier needs examples of at least two."
        )


def _with_positive(table: Table, target: Target, named: str | None) -> Target:
    """A kind of row that knows its classes, as mail knows spam, puts the positive one last."""
    if not target.classes:
        return target.with_positive(np.empty(0), named)
    target = replace(target, classes=(classes := table.in_order(target.classes)))
    if named is None and len(classes) == 2 and table.in_order(classes[::-1]) == classes:
        named = LAST
    return target.with_positive(np.bincount(target.encode(table) + 1, table.weights, 3)[1:], named)


def _held_out_target(table: Table) -> Target | None:
    """Anomaly sets label only their validation rows."""
    for other in table.held_out.values():
        if other.target:
            return Target.judge(other, other.target, "optional", None)
    return None


def _ready_made(table: Table, encoder: Encoder, by: SplitColumn | None, scored: bool) -> Part:
    aligned = encoder.aligned(table)
    if scored or (encoder.target and aligned.find(encoder.target)):
        part = encoder.labelled(table)[0]
    else:
        part = Part(encoder.encode(table), None, None, np.arange(len(table)))
    if by is not None and (name := aligned.find(by.name)):
        part.group = -1 - groups_in(aligned, name)[part.rows]
        date = next((c for c in encoder.columns if isinstance(c, Date) and c.name == by.name), None)
        if by.kind == "time":
            with suppress(UserError):  # it need not say when its rows are from
                part.time = (date.values(aligned) if date else times(aligned, name)[0])[part.rows]
    return part


def digest_of(parts: dict[str, Part]) -> str:
    """A hash of what the model is given, so that one table in two formats has one digest."""
    digest = hashlib.sha256()
    for name, part in parts.items():
        x = [part.x.data, part.x.indices, part.x.indptr] if sparse.issparse(part.x) else [part.x]
        digest.update(f"{name}{part.x.shape}".encode())
        for array in (*x, part.y, part.weight):
            if array is not None:
                digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
