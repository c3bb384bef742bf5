"""The fitted preprocessing: from a raw table to the features that a model was trained on."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from thetalab.data.codebook import decoded
from thetalab.data.columns.base import Column
from thetalab.data.columns.cells import read_labels, with_own_gaps
from thetalab.data.columns.dates import Date
from thetalab.data.columns.matrices import Pixels
from thetalab.data.columns.numbers import Quantity
from thetalab.data.stored import SchemaError, from_plain, to_plain
from thetalab.data.table import Layout, Matrix, Table, fold
from thetalab.data.target import Label, Target, read_weights, rows_with_target
from thetalab.errors import UserError, counted, listing, quoted

# Rows are gathered in blocks of about this many values, which stay in the processor's cache.
BLOCK_VALUES = 2**19
#: Past this many indicators, even a few rows are kept sparse.
DENSE_INDICATORS = 1000


@dataclass
class Part:
    """Rows ready for a model. `rows` holds their positions in the source, counted from 0."""

    x: Matrix
    y: np.ndarray | None
    weight: np.ndarray | None
    rows: np.ndarray
    _: KW_ONLY
    #: Rows with one value are not independent, and no split or fold may part them: they are copies,
    #: or share a value of data.group or data.time.
    group: np.ndarray | None = None
    #: Each row's data.time, as a number.
    time: np.ndarray | None = None


def take(part: Part, rows: slice | np.ndarray) -> Part:
    columns = (part.y, part.weight, part.group, part.time)
    y, weight, group, time = (None if values is None else values[rows] for values in columns)
    return Part(part.x[rows], y, weight, part.rows[rows], group=group, time=time)


def joined(parts: Sequence[Part]) -> Part:
    """The rows of all. A part from another file may lack the first's weights, groups or times."""

    def column(name: str, absent: Callable[[np.ndarray], np.ndarray]) -> np.ndarray | None:
        if getattr(parts[0], name) is None:
            return None
        pairs = ((getattr(part, name), part.rows) for part in parts)
        return np.concatenate([absent(rows) if given is None else given for given, rows in pairs])

    blocks = [part.x for part in parts]
    return Part(
        sparse.vstack(blocks, format="csr") if sparse.issparse(blocks[0]) else np.vstack(blocks),
        column("y", np.zeros_like),
        column("weight", lambda rows: np.ones(len(rows))),
        np.concatenate([part.rows for part in parts]),
        group=column("group", lambda rows: -1 - rows),
        time=column("time", lambda rows: np.full(len(rows), np.nan)),
    )


@dataclass
class Encoder:
    """How each column is read. All of it comes from the training rows, and is plain data."""

    columns: list[Column]
    unused: dict[str, str]  # column → why it is not a feature
    outcome: Target | None
    weight: str | None
    is_sparse: bool
    layout: Layout

    @cached_property
    def feature_names(self) -> list[str]:
        return [name for column in self.columns for name in column.feature_names()]

    @property
    def scalable(self) -> np.ndarray:
        """Which features are quantities, as opposed to indicators, tf-idf or pixels."""
        return np.array([flag for column in self.columns for flag in column.scalable()], dtype=bool)

    @property
    def is_wide(self) -> bool:
        """Whether the rows are sparse by nature, and not merely because they are many."""
        always = any(column.always_sparse for column in self.columns)
        return self.is_sparse and (always or int((~self.scalable).sum()) > DENSE_INDICATORS)

    @cached_property
    def trends(self) -> dict[int, list[float]]:
        """By position, training's range of each feature that moves with time."""
        if not any(isinstance(column, Quantity) and column.trend for column in self.columns):
            return {}
        starts = accumulate((len(column.scalable()) for column in self.columns), initial=0)
        found = zip(starts, self.columns, strict=False)
        return {j: c.span for j, c in found if isinstance(c, Quantity) and c.trend and c.span}

    @property
    def seasonal(self) -> list[int]:
        """The positions of the trends whose season has features of its own."""
        starts = accumulate((len(column.scalable()) for column in self.columns), initial=0)
        found = zip(starts, self.columns, strict=False)
        return [j for j, c in found if isinstance(c, Date) and c.year_harmonics > 1 and c.trend]

    @property
    def inputs(self) -> list[str]:
        """The columns that prediction needs, in the training file's order."""
        needed = {name for column in self.columns for name in column.sources()}
        return [name for name in self.layout.names if name in needed]

    @property
    def target(self) -> str | None:
        return self.outcome.name if self.outcome else None

    @property
    def classes(self) -> list[Label] | None:
        return self.outcome.classes if self.outcome else None

    @property
    def positive(self) -> int:
        """Of two classes, the index of the one that metrics and thresholds are about."""
        return self.outcome.positive if self.outcome else 1

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """(height, width), or (height, width, channels) for colour."""
        return tuple(self.columns[0].shape) if isinstance(self.columns[0], Pixels) else None

    @property
    def whole_row(self) -> str | None:
        """The kind of the only column, if it reads whole rows."""
        return next((column.kind for column in self.columns[:1] if column.reads_whole_row), None)

    def summary(self) -> list[tuple[str, str, str]]:
        """(column, how it was read, detail): the features, the target, then the unused columns."""
        lines = [(column.name, column.kind, column.detail()) for column in self.columns]
        if self.outcome:
            lines.append((self.outcome.name, "target", self.outcome.detail()))
        unused = (name for name in self.layout.names if name in self.unused)
        return lines + [(name, "not used", self.unused[name]) for name in unused]

    def without_missing_marks(self) -> "Encoder":
        """With no target to predict, a gap would only set its row apart from the others."""
        plain = [
            replace(c, marks_missing=False) if isinstance(c, Quantity) else c for c in self.columns
        ]
        return replace(self, columns=plain)

    def to_json(self) -> dict[str, Any]:
        return to_plain(self)

    @staticmethod
    def from_json(data: object) -> "Encoder":
        encoder = from_plain(data, Encoder, "encoder")
        if not encoder.columns:
            raise SchemaError("encoder.columns is empty")
        return encoder

    def encode(self, table: Table) -> Matrix:
        """One row of features for each row of the table. Remarks go into `table.notes`."""
        table = self.aligned(table)
        return self.gather(self.blocks(table), np.arange(len(table)))

    def labelled(self, table: Table, allow_none: bool = False) -> tuple[Part, list[str]]:
        """The rows that can be scored, and notes on the others."""
        if self.outcome is None:
            raise UserError("This run was trained without a target, so it has nothing to score.")
        table = self.aligned(table)
        if table.find(self.outcome.name) is None:
            raise UserError(
                f"{table.source} lacks the target column {quoted(self.outcome.name)}, so it "
                f"cannot be scored. {self.columns[0].how_to_label}, or use thetalab predict."
            )
        if allow_none:  # a piece of a stream, whose rows without a target are counted at the end
            rows = np.flatnonzero(self.outcome.present(table))
        else:
            rows = rows_with_target(table, self.outcome)
        if self.weight and table.find(self.weight):
            rows = rows[read_weights(table.take(rows), self.weight) > 0]
            if not len(rows) and not allow_none:
                raise UserError(f"Every row of {table.source} has weight 0, so none can be scored.")
        table = table if len(rows) == len(table) else table.take(rows)
        part = self.part(table, self.blocks(table), np.arange(len(table)), "")
        if not len(part.rows) and not allow_none:
            raise UserError(f"No row can be scored. {table.notes[-1]}")
        return replace(part, rows=rows[part.rows]), table.notes

    def aligned(self, table: Table) -> Table:
        """The table under training's column names, with its codes read as training's were."""
        return decoded(self._named(table), self.layout.codebooks)

    def _named(self, table: Table) -> Table:
        """The table under training's column names, or an error that lists the missing ones."""
        table = with_own_gaps(table, self.layout.missing)
        if (adopted := self.columns[0].adopted(table, self.target, self.weight)) is not None:
            return adopted
        if not self.inputs:
            return self._with_target_named(table)
        if table.matrix is not None:
            raise UserError(
                f"{table.source} holds images or sparse vectors, but the model was trained on "
                f"the columns {listing(self.inputs)}."
            )
        if not table.layout.has_header and (table.by_position or not self.layout.has_header):
            return self._by_position(table)
        missing = [name for name in self.inputs if table.find(name) is None]
        if missing:
            hint = "" if table.layout.has_header else " Give data.header=false to match by order."
            raise UserError(
                f"{table.source} lacks {counted(len(missing), 'column')} that the model needs: "
                f"{listing(missing, 30)}. Its columns are {listing(table.columns, 30)}.{hint}"
            )
        if len({table.find(name) for name in self.inputs}) < len(self.inputs):
            raise UserError(
                f"{table.source} lacks one of the model's columns whose names differ only in "
                f"case. It needs {listing(self.inputs, 30)}."
            )
        return table

    def _by_position(self, table: Table) -> Table:
        names = self.layout.names
        features = [name for name in names if name != self.target]
        own_target = [self.target or table.target] if table.target else []
        count = len(table.columns) - len(own_target)
        for order in [features, self.inputs] if own_target else [names, features, self.inputs]:
            if len(order) == count:
                return table.renamed(order + own_target)
        raise UserError(
            f"{table.source} has {counted(count, 'column')} and no header. The model needs "
            f"{len(features):,}, in this order: {listing(features, 30)}."
        )

    def _with_target_named(self, table: Table) -> Table:
        """For a model of pixels or sparse vectors, whose target each format names in its way."""
        if self.target is None or table.find(self.target):
            return table
        own = table.target
        if own is None and len(table.columns) == len(self.feature_names) + 1:
            usual = [name for name in table.columns if fold(name) in ("label", "target", "y")]
            own = usual[0] if usual else None if table.layout.has_header else [*table.columns][-1]
        return table.renamed(self.target if name == own else name for name in table.columns)

    def blocks(self, table: Table) -> list[Matrix]:
        """Each column's features, for all rows of an aligned table."""
        if not self.inputs and self.target:
            columns = {n: c for n, c in table.columns.items() if n != table.find(self.target)}
            table = replace(table, columns=columns)
        return [column.encode(table) for column in self.columns]

    def gather(self, blocks: Sequence[Matrix], rows: np.ndarray) -> Matrix:
        """The blocks side by side, for these rows."""
        if self.is_sparse:
            return sparse.hstack([sparse.csr_matrix(b[rows]) for b in blocks], format="csr")
        if self.image_shape:
            return np.ascontiguousarray(blocks[0][rows])
        x = np.empty((len(rows), sum(block.shape[1] for block in blocks)))
        step = max(1024, BLOCK_VALUES // max(1, x.shape[1]))

        def fill(start: int) -> None:
            some = rows[start : start + step]
            pieces = [b[some].toarray() if sparse.issparse(b) else b.take(some, 0) for b in blocks]
            x[start : start + step] = np.concatenate([piece.T for piece in pieces]).T

        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            list(pool.map(fill, range(0, len(rows), step)))
        return x

    def part(self, table: Table, blocks: Sequence[Matrix], rows: np.ndarray, role: str) -> Part:
        """These rows as a Part, without those whose class training never saw."""
        y = weight = None
        if self.outcome and table.find(self.outcome.name):
            y = self.outcome.encode(table)[rows]
            if self.classes is not None and (unseen := y < 0).any():
                labels, codes = read_labels(table, self.outcome.name)
                names = [labels[code] for code in np.unique(codes[rows[unseen]])]
                table.note(
                    f"Left {counted(int(unseen.sum()), f'{role} row'.strip())} out of the scores, "
                    f"with labels that training did not see: {listing(names, 20)}."
                )
                rows, y = rows[~unseen], y[~unseen]
        if self.weight and table.find(self.weight):
            weight = read_weights(table, self.weight)[rows]
        elif self.weight:
            table.note(f"{table.source} has no {quoted(self.weight)}, so its rows count equally.")
        return Part(self.gather(blocks, rows), y, weight, rows)
