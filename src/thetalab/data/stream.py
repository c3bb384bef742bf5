"""Data that is larger than memory. It is read twice: for a sample, and then to be encoded."""

import hashlib
import pickle
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from thetalab.data.columns.cells import read_labels
from thetalab.data.copies import content_keys, telling_columns
from thetalab.data.dataset import Dataset, dataset_of, digest_of
from thetalab.data.encoder import Encoder, Part, joined, take
from thetalab.data.fitting import set_aside
from thetalab.data.options import DataOptions
from thetalab.data.readers import locate
from thetalab.data.readers.folders import stacked
from thetalab.data.readers.pieces import piece_files, read_pieces
from thetalab.data.split import PARTS
from thetalab.data.table import Table
from thetalab.data.target import MAX_CLASSES, TargetKind, choose_target, weights_of_classes
from thetalab.errors import UserError, counted
from thetalab.files import naming

RUN_BYTES = 2**17
RUNS_PER_PIECE = 128
SAMPLE_CELLS = 10**6
MOST_NOTES = 20
_SAMPLE_ONLY = ("Left out", "Filled gaps")  # notes whose counts would be those of the sample


class Spool:
    """Rows are kept in short runs. A shuffled piece draws its runs from all over the file, so a
    source that is sorted by label still gives mixed batches."""

    def __init__(self) -> None:
        # It has no name, so nothing else can write what is unpickled here, and it cannot be left.
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        #: For each run: where it starts and stops in the file, and its first and last row.
        self._runs: list[tuple[int, int, int, int]] = []
        self.count, self.weight = 0, 0.0

    def add(self, part: Part) -> None:
        m = len(part.rows)
        values = 1.5 * part.x.nnz if sparse.issparse(part.x) else part.x.size
        step = max(1, int(RUN_BYTES * m / (8 * values + 16 * m + 1)))
        for start in range(0, m, step):
            run = take(part, slice(start, start + step))
            at = self._file.tell()
            with naming(Path(tempfile.gettempdir(), "(a temporary file; TMPDIR moves it)")):
                pickle.dump((run.x, run.y, run.weight, run.rows), self._file, protocol=5)
                self._file.flush()
            self._runs.append((at, self._file.tell(), run.rows[0], run.rows[-1]))
        self.count += m
        self.weight += m if part.weight is None else float(part.weight.sum())

    def read(self, seed: int | None = None, span: range | None = None) -> Iterator[Part]:
        """All the rows, or those whose numbers lie in `span`."""
        runs = np.array(self._runs).reshape(-1, 4)
        if span is not None:
            runs = runs[(runs[:, 2] < span.stop) & (runs[:, 3] >= span.start)]
        runs = runs if seed is None else np.random.default_rng(seed).permutation(runs)
        for some in np.array_split(runs, -(-len(runs) // RUNS_PER_PIECE)) if len(runs) else ():
            part = joined([self._run(start, stop) for start, stop, *_ in some.tolist()])
            yield part if span is None else within(part, span)

    def checksum(self, span: range) -> tuple[int, ...]:
        """Of the rows in the span, however they were cut into runs."""
        sums = [0, 0]
        for part in self.read(span=span):
            values = part.x.data if sparse.issparse(part.x) else part.x
            for index, array in enumerate((values, part.y)):
                sums[index] = zlib.crc32(np.ascontiguousarray(array).data, sums[index])
        return tuple(sums)

    def _run(self, start: int, stop: int) -> Part:
        self._file.seek(start)
        return Part(*pickle.loads(self._file.read(stop - start)))


def within(part: Part, span: range) -> Part:
    return take(part, np.flatnonzero((part.rows >= span.start) & (part.rows < span.stop)))


@dataclass(frozen=True)
class Folder:
    """What another process needs in order to find the same training rows in the same files."""

    options: DataOptions
    encoder: Encoder
    splitter: "_Splitter"
    #: The numbers of each file's rows, counted through all files.
    files: dict[Path, range]

    def spooled(self, span: range) -> Spool:
        spool, notes = Spool(), list[str]()
        files = [path for path, rows in self.files.items() if _overlap(rows, span)]
        start = self.files[files[0]].start if files else 0
        for piece in labelled_pieces(self.options, self.encoder, notes, files, start):
            spool.add(within(self.splitter.divide(*piece)["train"], span))
        return spool


@dataclass
class StreamedPart(Part):
    """Its own rows are an even sample of those that `read` gives."""

    spool: Spool = field(default_factory=Spool)
    class_weights: np.ndarray | None = None
    #: Where the training rows came from, if from several files.
    folder: Folder | None = None
    #: One process's rows, by number, and their checksum.
    span: range | None = None
    checksum: tuple[int, ...] = ()

    def read(self, seed: int | None = None) -> Iterator[Part]:
        return map(self.weighed, self.spool.read(seed, self.span))

    def portion(self, rank: int, size: int) -> "StreamedPart":
        """An even share of the rows, which lies in as few files as it can."""
        assert self.folder is not None
        total = list(self.folder.files.values())[-1].stop
        return replace(self, span=range(total * rank // size, total * (rank + 1) // size))

    def detached(self) -> "StreamedPart":
        """A portion without any rows, to be sent to the process that will `reread` it."""
        assert self.span is not None
        none: Any = {
            **vars(take(Part(self.x, self.y, self.weight, self.rows), slice(0))),
            "spool": None,
        }
        return replace(self, **none, checksum=self.spool.checksum(self.span))

    def reread(self) -> "StreamedPart | None":
        """A portion from the files as this process sees them, if it sees the same ones."""
        assert self.folder is not None and self.span is not None
        with suppress(UserError, OSError):
            if (spool := self.folder.spooled(self.span)).checksum(self.span) == self.checksum:
                return replace(self, spool=spool)
        return None

    def weighed(self, part: Part) -> Part:
        if self.class_weights is None:
            return part
        own = 1 if part.weight is None else part.weight
        return replace(part, weight=own * self.class_weights[part.y])


@dataclass
class StreamedDataset(Dataset):
    #: Reads the files again, with every row as a training row.
    reread: Callable[[], Dataset]

    def whole(self) -> Dataset:
        return self.reread()


def load_stream(
    options: DataOptions, target_kind: TargetKind, seed: int, learns_test: bool = False
) -> Dataset:
    """The encoder is fitted on an even sample of the training rows, which has every class."""
    if options.group or options.time:
        raise UserError("A stream is split at random. Give later or other rows as data.test_path.")
    splitter, stamps = _Splitter(options, seed), _stamps(options)
    sample, files = _sample(options, target_kind, splitter)
    alone = replace(options, split=[1, 0, 0], test_path=None, class_weight=None)
    sampled = dataset_of(sample, alone, target_kind, seed)
    encoder, notes, digest = sampled.encoder, sampled.notes, hashlib.sha256()
    notes[:] = [note for note in notes if not note.startswith(_SAMPLE_ONLY)]

    spools = {name: Spool() for name in PARTS}
    kept: dict[str, list[Part]] = {name: [] for name in PARTS}
    every = max(1, sum(map(len, files.values())) // len(sample))
    class_totals, class_counts = np.zeros((2, len(encoder.classes or [])))

    def add(name: str, part: Part) -> None:
        kept[name].append(take(part, np.arange(-spools[name].count % every, len(part.rows), every)))
        spools[name].add(part)
        digest.update(digest_of({name: part}).encode())
        if encoder.classes:
            class_counts[:] += np.bincount(np.asarray(part.y), part.weight, len(class_counts))
        if name == "train" and encoder.classes:
            class_totals[:] += np.bincount(np.asarray(part.y), part.weight, len(class_totals))

    for piece in labelled_pieces(options, encoder, notes):
        for name, part in splitter.divide(*piece).items():
            add(name, part)
    if options.test_path:
        elsewhere = replace(options, path=options.test_path, ignore_rows=[])
        for part, *_ in labelled_pieces(elsewhere, encoder, notes):
            if learns_test and encoder.weight and part.weight is None:
                part.weight = np.ones(len(part.rows))
            add("train" if learns_test else "test", part)
    _check_unchanged(options, stamps)

    parts = {
        n: StreamedPart(**vars(joined(kept[n])), spool=s) for n, s in spools.items() if s.count
    }
    if len(files) > 1 and not (learns_test and options.test_path):
        anywhere = replace(options, path=str(locate(str(options.path), options.dir).absolute()))
        parts["train"].folder = Folder(anywhere, encoder, splitter, files)
    if encoder.outcome:
        encoder.outcome = encoder.outcome.with_positive(class_counts, options.positive)
    plain = replace(parts["train"]) if options.class_weight else None
    if options.class_weight:
        _weigh_classes(parts["train"], class_totals, encoder, options.class_weight)
    notes.append(f"Columns, scaling and plots come from a sample of {len(sample):,} rows.")

    def reread() -> Dataset:
        whole = load_stream(replace(options, split=[1, 0, 0]), target_kind, seed, learns_test=True)
        _check_unchanged(options, stamps)
        return whole

    dataset = StreamedDataset(encoder, dict(parts), notes, digest.hexdigest(), reread)
    dataset.class_weights, dataset.plain_train = parts["train"].class_weights, plain
    dataset.giveaways = sampled.giveaways
    return dataset


def _stamps(options: DataOptions) -> list[tuple[int, int]]:
    """Each file's size, and the time of its last change."""
    sources = [options, *([replace(options, path=options.test_path)] if options.test_path else [])]
    stats = (path.stat() for source in sources for path in piece_files(source))
    return [(stat.st_size, stat.st_mtime_ns) for stat in stats]


def _check_unchanged(options: DataOptions, stamps: list[tuple[int, int]]) -> None:
    if _stamps(options) != stamps:
        raise UserError(f"{options.path} changed while it was read. Train on a copy of it.")


def labelled_pieces(
    options: DataOptions,
    encoder: Encoder,
    notes: list[str],
    files: Sequence[Path] | None = None,
    start: int = 0,
) -> Iterator[tuple[Part, Table, range]]:
    """Each piece's rows that can be scored, and the cells and the numbers of all its rows."""
    scored = 0
    for table in read_pieces(options, encoder, files):
        part = encoder.labelled(table, allow_none=True)[0]
        collect_notes(notes, table)
        yield replace(part, rows=part.rows + start), table, range(start, start + len(table))
        start, scored = start + len(table), scored + len(part.rows)
    if not scored:
        raise UserError(f"No row of {options.path} has a target that training knows.")
    if scored < start:
        count = counted(start - scored, "row")
        notes.append(f"Left out {count} without a known target, or of weight 0, in all.")


def collect_notes(notes: list[str], table: Table) -> None:
    notes += [note for note in table.notes if note not in notes][: max(MOST_NOTES - len(notes), 0)]


class _Splitter:
    """A seeded draw for each row, which is the same on every reading and in every process.

    It follows from the row's cells, so that copies share a part, or where repeats are natural
    from its number.
    """

    def __init__(self, options: DataOptions, seed: int) -> None:
        shares = np.array(options.split) * [1, 1, not options.test_path]
        self._bounds, self._seed = np.cumsum(shares) / shares.sum(), seed
        #: By class, the draw of its first row, which always trains, with any copies.
        self.firsts: dict[str, float] = {}
        #: The columns that tell rows apart, as the first piece shows.
        self.columns: list[str] = []

    def draw(self, table: Table, rows: range) -> tuple[np.ndarray, np.ndarray]:
        """These rows' parts, and their draws. The lowest draws are training rows."""
        if self.columns and all(map(table.find, self.columns)):
            draws = (content_keys(table, self.columns, self._seed) >> np.uint64(11)) / 2**53
        else:
            random = np.random.Generator(np.random.PCG64(self._seed).advance(rows.start))
            draws = random.random(len(rows))
        return np.searchsorted(self._bounds[:2], draws, side="right"), draws

    def divide(self, part: Part, table: Table, rows: range) -> dict[str, Part]:
        which, draws = self.draw(table, rows)
        which[np.isin(draws, list(self.firsts.values()))] = 0
        which = which[part.rows - rows.start]
        return {name: take(part, np.flatnonzero(which == k)) for k, name in enumerate(PARTS)}


def _overlap(one: range, other: range) -> bool:
    return max(one.start, other.start) < min(one.stop, other.stop)


def _numbered(options: DataOptions, files: dict[Path, range]) -> Iterator[tuple[Table, range]]:
    """Each piece with the numbers of its rows. Those of each file are noted in `files`."""
    stop = 0
    for path in piece_files(options):
        first = stop
        for table in read_pieces(options, files=[path]):
            stop += len(table)
            yield table, range(stop - len(table), stop)
        files[path.absolute()] = range(first, stop)


def _sample(
    options: DataOptions, kind: TargetKind, splitter: _Splitter
) -> tuple[Table, dict[Path, range]]:
    """The training rows with the lowest draws, and each file's rows."""
    files, firsts = dict[Path, range](), splitter.firsts
    sample, draws, target, many = None, np.empty(0), None, kind == "number"
    for table, rows in _numbered(options, files):
        target = target or choose_target(table, options.target, kind)
        if not rows.start and target is not None and any(options.split[1:]):
            unused = {target, *set_aside(table, target, options)}
            names = [name for name in table.columns if name not in unused]
            splitter.columns = telling_columns(table, names, read_labels(table, target)[1])
        which, own = splitter.draw(table, rows)
        drawn = np.where(which > 0, np.inf, own)
        if not many and target is not None:
            labels, codes = read_labels(table, target)
            many = len(firsts.keys() | labels) > MAX_CLASSES
            for code, row in zip(*np.unique(codes[: 0 if many else None], True), strict=True):
                if labels[code] not in firsts:
                    firsts[labels[code]], drawn[row] = float(own[row]), -1
        size = max(SAMPLE_CELLS // len(table.columns), 2 * MAX_CLASSES)
        wanted = np.flatnonzero(drawn < (draws.max() if len(draws) == size else np.inf))
        sample = _stacked(sample, table.take(wanted))
        draws = np.concatenate([draws, drawn[wanted]])
        lowest = np.sort(np.argsort(draws, kind="stable")[:size])
        sample, draws = sample.take(lowest), draws[lowest]
    if sample is None or not len(sample):
        raise UserError(f"{options.path} has too few rows to stream. Leave data.stream out.")
    return sample, files


def _stacked(above: Table | None, below: Table) -> Table:
    if above is None:
        return below
    same_file = below.source in above.source.split(" or ") or above.source.endswith("beside it")
    source = above.source if same_file else f"{above.source} or a file beside it"
    return replace(stacked([above, below]), source=source)


def _weigh_classes(
    train: StreamedPart, totals: np.ndarray, encoder: Encoder, option: str | dict[str, float]
) -> None:
    factors = weights_of_classes(np.arange(len(totals)), totals, encoder.outcome, option)
    train.class_weights, train.spool.weight = factors, float(factors @ totals)
    train.weight = train.weighed(train).weight
