"""Encoded rows in a temporary file, which can be read back in order or shuffled."""

import pickle
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import sparse

from thetalab.data.encoder import Part, joined, take
from thetalab.files import naming

RUN_BYTES = 2**17
RUNS_PER_PIECE = 128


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
