"""Data that is larger than memory. It is read twice: for a sample, and then to be encoded."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from thetalab.data.columns.cells import as_text, read_labels
from thetalab.data.dataset import Dataset, dataset_of, digest_of
from thetalab.data.encoder import Encoder, Part, take
from thetalab.data.options import DataOptions
from thetalab.data.readers.pieces import read_pieces
from thetalab.data.split import PARTS
from thetalab.data.spool import Spool, joined
from thetalab.data.table import Table
from thetalab.data.target import MAX_CLASSES, TargetKind, choose_target
from thetalab.data.weights import with_class_weights
from thetalab.data.wording import counted, listing
from thetalab.errors import UserError

SAMPLE_CELLS = 10**6
MOST_NOTES = 20


@dataclass
class StreamedPart(Part):
    """Its own rows are an even sample of those that `read` gives."""

    spool: Spool = field(default_factory=Spool)
    class_weights: np.ndarray | None = None

    def read(self, seed: int | None = None) -> Iterator[Part]:
        return map(self.weighed, self.spool.read(seed))

    def weighed(self, part: Part) -> Part:
        if self.class_weights is None:
            return part
        own = 1 if part.weight is None else part.weight
        return replace(part, weight=own * self.class_weights[part.y])


def load_stream(options: DataOptions, target_kind: TargetKind, seed: int) -> Dataset:
    """The encoder is fitted on an even sample of the training rows, which has every class."""
    if options.group or options.time:
        raise UserError("A stream is split at random. Give later or other rows as data.test_path.")
    sample, firsts, total = _sample(options, target_kind, seed)
    alone = replace(options, split=[1, 0, 0], test_path=None, class_weight=None)
    sampled = dataset_of(sample, alone, target_kind, seed)
    encoder, notes, digest = sampled.encoder, sampled.notes, hashlib.sha256()
    notes[:] = [note for note in notes if not note.startswith("Left out")]  # counted below

    spools = {name: Spool() for name in PARTS}
    kept: dict[str, list[Part]] = {name: [] for name in PARTS}
    every = max(1, total // len(sample))
    class_totals = np.zeros(len(encoder.classes or []))

    def add(name: str, part: Part) -> None:
        kept[name].append(take(part, np.arange(-spools[name].count % every, len(part.rows), every)))
        spools[name].add(part)
        digest.update(digest_of({name: part}).encode())
        if name == "train" and encoder.classes:
            class_totals[:] += np.bincount(np.asarray(part.y), part.weight, len(class_totals))

    parts_of = _Splitter(options, seed)
    for part, count in labelled_pieces(options, encoder, notes):
        start, which = parts_of.done, parts_of.draw(count)[0]
        which[[first - start for first in firsts if start <= first < start + count]] = 0
        for index, name in enumerate(PARTS):
            add(name, take(part, np.flatnonzero(which[part.rows - start] == index)))
    if options.test_path:
        elsewhere = replace(options, path=options.test_path, ignore_rows=[])
        for part, _ in labelled_pieces(elsewhere, encoder, notes):
            add("test", part)

    parts = {
        n: StreamedPart(**vars(joined(kept[n])), spool=s) for n, s in spools.items() if s.count
    }
    if options.class_weight:
        _weigh_classes(parts["train"], class_totals, encoder, options.class_weight)
    notes.append(f"Columns, scaling, baselines and plots use a sample of {len(sample):,} rows.")
    return Dataset(encoder, dict(parts), notes, digest.hexdigest())


def labelled_pieces(
    options: DataOptions, encoder: Encoder, notes: list[str]
) -> Iterator[tuple[Part, int]]:
    """Each piece's rows that can be scored, and how many rows the piece had."""
    start = scored = 0
    for table in read_pieces(options, like=encoder):
        part = encoder.labelled(table, allow_none=True)[0]
        collect_notes(notes, table)
        yield replace(part, rows=part.rows + start), len(table)
        start, scored = start + len(table), scored + len(part.rows)
    if not scored:
        raise UserError(f"No row of {options.path} has a target that training knows.")
    if scored < start:
        notes.append(f"Left out {counted(start - scored, 'row')} without a known target, in all.")


def collect_notes(notes: list[str], table: Table) -> None:
    notes += [note for note in table.notes if note not in notes][: max(MOST_NOTES - len(notes), 0)]


class _Splitter:
    """A seeded draw for each row in turn, which is the same on every reading."""

    def __init__(self, options: DataOptions, seed: int) -> None:
        shares = np.array(options.split) * [1, 1, not options.test_path]
        self._bounds, self._random = np.cumsum(shares) / shares.sum(), np.random.default_rng(seed)
        self.done = 0

    def draw(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The next rows' parts, and their draws. The lowest draws are training rows."""
        draws = self._random.random(count)
        self.done += count
        return np.searchsorted(self._bounds[:2], draws, side="right"), draws


def _sample(options: DataOptions, kind: TargetKind, seed: int) -> tuple[Table, list[int], int]:
    """The training rows with the lowest draws, the first row of each class, and the row count."""
    splitter, firsts = _Splitter(options, seed), dict[str, int]()
    sample, draws, target, many = None, np.empty(0), None, kind == "number"
    for table in read_pieces(options):
        start, (which, drawn) = splitter.done, splitter.draw(len(table))
        drawn[which > 0] = np.inf
        target = target or choose_target(table, options.target, kind)
        if not many and target is not None:
            labels, codes = read_labels(table, target)
            many = len(firsts.keys() | labels) > MAX_CLASSES
            for code, row in zip(*np.unique(codes[: 0 if many else None], True), strict=True):
                if firsts.setdefault(labels[code], start + int(row)) == start + row:
                    drawn[row] = -1
        size = max(SAMPLE_CELLS // len(table.columns), 2 * MAX_CLASSES)
        wanted = np.flatnonzero(drawn < (draws.max() if len(draws) == size else np.inf))
        sample = _stacked(sample, table.take(wanted))
        draws = np.concatenate([draws, drawn[wanted]])
        lowest = np.sort(np.argsort(draws, kind="stable")[:size])
        sample, draws = sample.take(lowest), draws[lowest]
    if sample is None or not len(sample):
        raise UserError(f"{options.path} has too few rows to stream. Leave data.stream out.")
    return sample, list(firsts.values()), splitter.done


def _stacked(above: Table | None, below: Table) -> Table:
    if above is None:
        return below
    if len(below.columns) != len(above.columns) or not all(map(below.find, above.columns)):
        raise UserError(
            f"{below.source} has the columns {listing(below.columns, 30)}, and {above.source} has "
            f"{listing(above.columns, 30)}. Every file of a stream needs the same ones."
        )
    columns = {}
    for name, cells in above.columns.items():
        both = [cells, below[name]]
        both = both if cells.type == both[1].type else [as_text(side) for side in both]
        columns[name] = pa.chunked_array([c for side in both for c in side.chunks], both[0].type)
    numbers = np.concatenate([above.row_numbers, below.row_numbers])
    same_file = below.source in above.source.split(" or ") or above.source.endswith("beside it")
    source = above.source if same_file else f"{above.source} or a file beside it"
    return replace(above, source=source, columns=columns, row_numbers=numbers)


def _weigh_classes(
    train: StreamedPart, totals: np.ndarray, encoder: Encoder, option: str | dict[str, float]
) -> None:
    weighted = with_class_weights(np.arange(len(totals)), totals, encoder.outcome, option)
    train.class_weights = weighted / np.where(totals > 0, totals, 1)
    train.weight, train.spool.weight = train.weighed(train).weight, float(weighted.sum())
