"""From options to encoded training, validation and test rows."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from scipy import sparse

from thetalab.data.encoder import Encoder, Part
from thetalab.data.fitting import FITTERS, Fitters, declared_types, fit_encoder
from thetalab.data.leaks import giveaways
from thetalab.data.oddities import Oddities
from thetalab.data.options import DataOptions
from thetalab.data.readers import read_table
from thetalab.data.sources import sources
from thetalab.data.split import PARTS, split_rows
from thetalab.data.table import Table
from thetalab.data.target import LAST, Target, TargetKind, choose_target, rows_with_target
from thetalab.data.weights import read_weights, with_class_weights
from thetalab.data.wording import listing, quoted
from thetalab.errors import UserError

ROLES = {"train": "training", "val": "validation", "test": "test"}


@dataclass
class Dataset:
    encoder: Encoder
    parts: dict[str, Part]  # "train", and "val" and "test" where they have rows
    notes: list[str]
    digest: str
    #: Each part's raw cells, for the report: whole rows where a column reads those, and else
    #: only the time and the sources of derived columns.
    tables: dict[str, Table] = field(default_factory=dict, kw_only=True)
    #: The training rows without data.class_weight, which serves the fit and no score.
    plain_train: Part | None = field(default=None, kw_only=True)
    #: Whether only chance sets the validation rows apart from the training rows.
    is_split_at_random: bool = field(default=False, kw_only=True)

    @property
    def scored_parts(self) -> dict[str, Part]:
        return self.parts | ({"train": self.plain_train} if self.plain_train else {})


def load_dataset(
    options: DataOptions,
    target_kind: TargetKind,
    seed: int = 0,
    fitters: Fitters = FITTERS,
    revise: Callable[[Encoder], Encoder] | None = None,
) -> Dataset:
    """Read, split and encode the data, fitting the encoder on the training rows alone.

    `fitters` says how each type of column becomes features, and `revise` changes the encoder
    before it is used.
    """
    for source in sources():
        source.check(options)
    return dataset_of(read_table(options), options, target_kind, seed, fitters, revise)


def dataset_of(
    table: Table,
    options: DataOptions,
    target_kind: TargetKind,
    seed: int,
    fitters: Fitters = FITTERS,
    revise: Callable[[Encoder], Encoder] | None = None,
) -> Dataset:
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

    held_out = dict(table.held_out)
    classes = target.encode(table) if target and target.classes else None
    ready = [*held_out, *(["test"] if options.test_path else [])]
    rows = split_rows(table, classes, ready, options, seed)
    if target and target_kind != "optional":
        target = target.fitted(table, rows["train"])
        _check_classes(table, target)
        target = _with_positive(table, target, options.positive)
    elif target and target.classes == [0]:  # normal rows only, whose anomalies are yet to come
        target = replace(target, classes=[0, 1])
    outcome = target or _held_out_target(table)
    encoder = fit_encoder(table, rows["train"], outcome, options, fitters)
    encoder = encoder.without_gap_marks() if target_kind == "optional" else encoder
    encoder = revise(encoder) if revise else encoder

    blocks = encoder.blocks(table)
    for sentence in Oddities().add(encoder.columns, table).notes(["filled"]):
        table.note(sentence)
    derived = (column for column in encoder.columns if column.kind == "derived")
    reported = [options.time, *(source for column in derived for source in column.sources())]
    if not table.kind:  # a large file's text is let go of before its features take their room
        table = table.only([encoder.target, encoder.weight, *reported])
        pa.default_memory_pool().release_unused()
    parts = {part: encoder.part(table, blocks, rows[part], ROLES[part]) for part in rows}
    giveaways(table, encoder, blocks, parts["train"])
    del blocks
    cells = table if table.kind else table.only(reported)
    tables = {key: cells.take(p.rows) for key, p in parts.items() if table.kind or any(reported)}
    parts = {key: replace(part, rows=positions[part.rows]) for key, part in parts.items()}
    plain = replace(parts["train"]) if options.class_weight else None
    _weigh(parts["train"], target, options)

    if options.test_path:
        elsewhere = replace(options, path=options.test_path, ignore_rows=[])
        held_out["test"] = read_table(elsewhere, like=encoder)
    for part, other in held_out.items():
        parts[part] = _ready_made(other, encoder, scored=target_kind != "optional")
        if tables:
            cells = other if table.kind else encoder.aligned(other).only(reported)
            tables[part] = cells.take(parts[part].rows)
        for sentence in other.notes:
            table.note(sentence)
    parts = {part: parts[part] for part in PARTS if part in parts and len(parts[part].rows)}
    dataset = Dataset(
        encoder, parts, table.notes, digest_of(parts), tables=tables, plain_train=plain
    )
    dataset.is_split_at_random = not (options.group or options.time or "val" in held_out)
    return dataset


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
    return target.with_positive(np.bincount(target.encode(table) + 1, minlength=3)[1:], named)


def _held_out_target(table: Table) -> Target | None:
    """Anomaly sets label only their validation rows."""
    for other in table.held_out.values():
        if other.target:
            return Target.judge(other, other.target, "optional", None)
    return None


def _ready_made(table: Table, encoder: Encoder, scored: bool) -> Part:
    if scored or (encoder.target and encoder.aligned(table).find(encoder.target)):
        return encoder.labelled(table)[0]
    return Part(encoder.encode(table), None, None, np.arange(len(table)))


def _weigh(train: Part, target: Target | None, options: DataOptions) -> None:
    if options.class_weight:
        train.weight = with_class_weights(train.y, train.weight, target, options.class_weight)
    if train.weight is not None and not train.weight.any():
        raise UserError("Every training row has weight 0. Check data.weight and data.class_weight.")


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
