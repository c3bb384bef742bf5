"""Fitting an encoder again on other rows: those of a fold, or of all files together."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy import sparse

from thetalab.data.columns.base import Column
from thetalab.data.columns.dates import Date
from thetalab.data.columns.matrices import Pixels, SparseFeatures
from thetalab.data.columns.numbers import Boolean, Number
from thetalab.data.encoder import Encoder
from thetalab.data.fitting import NOT_LEARNED, Fitters, fit_encoder
from thetalab.data.options import DataOptions
from thetalab.data.readers.folders import stacked
from thetalab.data.table import Cells, Table
from thetalab.data.trends import mark_season
from thetalab.data.weights import read_weights


def learns_from_rows(encoder: Encoder, table: Table) -> bool:
    """Whether fewer training rows could give other features. Numbers without gaps cannot."""

    def learns(column: Column) -> bool:
        if isinstance(column, Number | Boolean):
            return column.trend or bool(np.isnan(column.values(table)).any())
        return True

    return table.matrix is None and any(map(learns, encoder.columns))


def refitted(
    like: Encoder, table: Table, rows: np.ndarray, options: DataOptions, fitters: Fitters
) -> Encoder:
    """Fills, categories and words from these rows. Each column keeps its type and its role."""
    if like.whole_row or table.matrix is not None:
        return replace(
            like, columns=fit_encoder(table, rows, like.outcome, options, fitters).columns
        )
    columns = [column.refitted(table, rows) for column in like.columns]
    mark_season(columns, table, rows, options.time and table.find(options.time))
    if NOT_LEARNED["empty"] not in like.unused.values():
        return replace(like, columns=columns)
    # A column that was empty may have values in these rows.
    empty = {name for name, reason in like.unused.items() if reason == NOT_LEARNED["empty"]}
    anew = fit_encoder(table, rows, like.outcome, options, fitters).columns
    columns += [column for column in anew if column.name in empty]
    unused = {n: why for n, why in like.unused.items() if all(n != c.name for c in columns)}
    return replace(like, columns=columns, unused=unused)


def one_table(tables: list[Table], encoder: Encoder) -> Table:
    """The training file's rows and then those of the others, however each was written."""
    first, *others = tables
    tables = [_as_read(t, first, encoder) for t in (first, *map(encoder.aligned, others))]
    whole, column = stacked(tables), encoder.columns[0]
    if encoder.weight:
        whole.weights = read_weights(whole, encoder.weight)
    if isinstance(column, Pixels):
        pixels = [encoder.encode(table) * column.white for table in (first, *others)]
        whole.matrix = np.concatenate(pixels).clip(max=column.white)
    elif isinstance(column, SparseFeatures):
        numbered = [(t.first_index, t.matrix) for t in others if not t.by_position]
        last = max((start + x.shape[1] for start, x in numbered if x is not None), default=0)
        wider = replace(
            encoder, columns=[replace(column, width=max(column.width, last - column.first))]
        )
        whole.matrix = sparse.vstack([*map(wider.encode, (first, *others))], format="csr")
    return whole


def _as_read(table: Table, first: Table, encoder: Encoder) -> Table:
    """With the first's columns. Numbers and dates are typed, as files may spell them apart."""
    learned = {column.name: column for column in encoder.columns}

    def cells(name: str) -> Cells:
        column = learned.get(name)
        if table.find(name) is None:
            values = pa.repeat(1.0 if name == encoder.weight else None, len(table))
        elif name == encoder.weight:
            values = pa.array(read_weights(table, name))
        elif name == encoder.target and encoder.outcome and encoder.outcome.cells == "number":
            values = pa.array(replace(encoder.outcome, classes=None).encode(table))
        elif isinstance(column, Number):
            values = pa.array(column.values(table))
        elif isinstance(column, Date):
            microseconds = np.rint(column.values(table) * 86_400e6)
            values = pa.array(microseconds.astype("datetime64[us]"), from_pandas=True)
        else:
            return table[name]
        return pa.chunked_array([values])

    if encoder.whole_row:  # its kind has its own way to bring every table to one form
        first, table = encoder.aligned(first), encoder.aligned(table)
        names = dict.fromkeys([*first.columns, *filter(None, [encoder.weight])])
        return replace(table, columns={name: cells(name) for name in names})
    return replace(table, columns={name: cells(name) for name in first.columns})
