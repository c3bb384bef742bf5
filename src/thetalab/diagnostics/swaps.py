"""What a model predicts for held-out rows that take another row's value in one column."""

from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
from scipy import sparse

from thetalab.data import Dataset, Part, Table
from thetalab.data.columns.base import Column
from thetalab.data.columns.derived import Derived
from thetalab.data.encoder import take
from thetalab.data.spool import joined
from thetalab.data.table import Matrix
from thetalab.tasks import Pipeline
from thetalab.tasks.classification import class_scores

#: The rows that are kept: fewer where they are wide, to hold about so many values.
_MOST_ROWS, _MOST_WIDE_ROWS, _MOST_VALUES = 2**16, 2**12, 2**24
_BATCH_VALUES = 2**20


def unlearned_rows(
    dataset: Dataset, names: list[str], random: np.random.Generator
) -> tuple[Part, Table | None]:
    """The rows of these parts together, or a sample of very many, and their raw cells if known."""
    parts = [dataset.scored_parts[name] for name in names]
    most = np.clip(_MOST_VALUES / _width(parts[0].x), _MOST_WIDE_ROWS, _MOST_ROWS)
    share = most / sum(len(part.rows) for part in parts)
    if share >= 1 and len(parts) == 1:
        return parts[0], dataset.tables.get(names[0])
    kept = [np.flatnonzero(random.random(len(part.rows)) < share) for part in parts]
    part = joined([take(part, rows) for part, rows in zip(parts, kept, strict=True)])
    if not dataset.tables:
        return part, None
    tables = [dataset.tables[name].take(rows) for name, rows in zip(names, kept, strict=True)]
    columns = {
        name: pa.chunked_array([c for table in tables for c in table[name].chunks], cells.type)
        for name, cells in tables[0].columns.items()
    }
    numbers = np.concatenate([table.row_numbers for table in tables])
    return part, replace(tables[0], columns=columns, row_numbers=numbers, weights=None)


def _width(x: Matrix) -> float:
    """The values that a row holds."""
    return max(x.nnz / x.shape[0], 1) if sparse.issparse(x) else x.shape[1]


class Swaps:
    """Encoded rows, any of which can take another's value of an original column.

    A derived column follows its sources where their `cells` are known, and else stands alone.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        part: Part,
        cells: Table | None,
        out_of_fold: bool,
        training_targets: np.ndarray,
    ) -> None:
        self.pipeline, self.part, self.out_of_fold = pipeline, part, out_of_fold
        self.cells = cells and replace(cells, notes=[])
        columns = pipeline.encoder.columns
        starts = accumulate((len(column.scalable()) for column in columns), initial=0)
        #: By original column, the encoder's columns that read it, with their features' places.
        self.readers: dict[str, list[tuple[Column, slice]]] = {}
        for column, (start, stop) in zip(columns, pairwise(starts), strict=True):
            for name in dict.fromkeys(column.sources() if cells else [column.name]):
                self.readers.setdefault(name, []).append((column, slice(start, stop)))
        self.names = list(self.readers)

        #: The least and greatest of a target that is a number, and a unit in which its errors can
        #: be squared without overflow.
        self.span: tuple[float, float] | None = None
        self.unit = 1.0
        if not pipeline.encoder.classes:
            targets = np.concatenate([training_targets, np.asarray(part.y)])
            self.span = float(targets.min()), float(targets.max())
            self.unit = self.span[1] - self.span[0] or 1.0
        self._signature = np.random.default_rng(0).uniform(1, 2, part.x.shape[1])
        rows = np.arange(len(part.rows))
        self.unchanged = self.outputs(None, rows, rows)

    def row_work(self) -> float:
        """About what a prediction costs, in values moved. A multiplication costs a thirtieth."""
        pipeline, part = self.pipeline, self.part
        model, x = pipeline.model, pipeline.rows(take(part, slice(8))).x
        held = sum(tensor.numel() for tensor in model.state_dict().values())
        density = _width(part.x) / part.x.shape[1]
        return density * (pipeline.features.width + held / 30) + model.working_width(x)

    def differ(self, name: str, rows: np.ndarray, donors: np.ndarray) -> np.ndarray:
        """Whether each swap may change its row."""
        if self.cells and any(isinstance(column, Derived) for column, _ in self.readers[name]):
            return rows != donors
        ((_, place),) = self.readers[name]
        values = self.part.x[:, place] @ self._signature[place]
        return values[rows] != values[donors]

    def outputs(self, name: str | None, rows: np.ndarray, donors: np.ndarray) -> np.ndarray:
        """The classes' scores or the predicted numbers, with the donors' values of this column.

        They are finite. A number stays within the targets' span, widened by its length each way.
        """
        step = max(int(_BATCH_VALUES / _width(self.part.x)), 64)
        batches = (slice(start, start + step) for start in range(0, len(rows), step))
        with np.errstate(over="ignore"):
            outputs = np.concatenate([self._batch(name, rows[b], donors[b]) for b in batches])
        if self.span is None:
            return np.nan_to_num(outputs)
        low, high = self.span[0] - self.unit, self.span[1] + self.unit
        return np.nan_to_num(outputs.astype(np.float64), nan=high).clip(low, high)

    def _batch(self, name: str | None, rows: np.ndarray, donors: np.ndarray) -> np.ndarray:
        drawn = take(self.part, rows)
        judge = self.pipeline.out_of_fold(drawn) if self.out_of_fold else self.pipeline
        x = drawn.x if name is None else self._swapped(drawn.x, name, rows, donors)
        return class_scores(judge, x) if self.span is None else judge.predict(x)

    def _swapped(self, x: Matrix, name: str, rows: np.ndarray, donors: np.ndarray) -> Matrix:
        for column, place in self.readers[name]:
            if self.cells and isinstance(column, Derived):
                cells = self.cells.take(rows)
                cells.columns[cells.resolve(name)] = self.cells[name].take(donors)
                block = column.encode(cells)
            else:
                block = self.part.x[donors, place]
            if sparse.issparse(x):
                pieces = x[:, : place.start], sparse.csr_matrix(block), x[:, place.stop :]
                x = sparse.hstack(pieces, format="csr")
            else:
                x[:, place] = block
        return x
