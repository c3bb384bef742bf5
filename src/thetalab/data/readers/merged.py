"""Labels that stand once for several rows: merged cells, or the blanks they leave in a CSV."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa

from thetalab.data.columns.calendars import looks_like_date
from thetalab.data.columns.cells import as_text, distinct
from thetalab.data.readers.request import Merge, is_figure
from thetalab.data.table import Cells, Layout, Table
from thetalab.errors import listing, quoted

_LABEL_COLUMNS, _PROBED_ROWS = 3, 200


def unmerged(table: Table, merges: Sequence[Merge]) -> Table:
    """Give each row of a workbook's merged cell its value."""
    names = dict(zip(table.positions, table.columns, strict=True))
    by_name = defaultdict(list)
    for merge in merges:
        if len(merge.rows) > 1 and merge.value and merge.columns[0] in names:
            rows = slice(*np.searchsorted(table.row_numbers, [merge.rows.start, merge.rows.stop]))
            if rows.stop > rows.start:
                by_name[names[merge.columns[0]]].append((rows, merge.value))
    columns = {}
    for name, runs in by_name.items():
        cells = table[name].to_numpy()
        for rows, value in runs:
            cells[rows] = value
        columns[name] = pa.chunked_array([cells], pa.string())
    return _with(table, columns, "merged cells")


def filled_down(table: Table, trained: Layout | None) -> Table:
    """Repeat labels down the blanks beneath them, where those cannot be missing values."""
    known = {table.find(name) for name in trained.filled_down} if trained else set()
    leading = list(islice(table.columns, _LABEL_COLUMNS)) if len(table.columns) > 1 else []
    columns: dict[str, Cells] = {}
    groups = np.zeros(len(table), dtype=np.int64)
    for place, name in enumerate(table.columns):
        if name not in known and name not in leading:
            continue
        head = as_text(table[name][:_PROBED_ROWS]).to_pylist()
        if not head[0] or any(cell and cell == below for cell, below in pairwise(head)):
            continue
        if name in known:
            table.layout.filled_down.append(name)  # later pieces of a stream may have blanks
        elif 2 * head.count("") < len(head) or not _is_label(head[0]):
            continue
        values, codes = distinct(as_text(table[name]))
        given = np.array([bool(value) for value in values])[codes]
        rows = np.flatnonzero(given)
        heads_groups = len(rows) > 1 and np.mean(np.diff(rows) > 1) > 0.7
        once_each = len(set(zip(groups[rows], codes[rows], strict=True))) == len(rows)
        nested = place == len(columns) and given[np.flatnonzero(np.diff(groups)) + 1].all()
        signs = (heads_groups, once_each)
        if not given.all() and (any(signs) if name in known else all(signs) and nested):
            columns[name], groups = _repeated(table[name], given), given.cumsum()
        elif heads_groups and len(rows) > 2:
            table.note(
                f"Column {quoted(name)} of {table.source} is blank below each label, which is read "
                "as missing. If those were merged cells, give the workbook or fill them in."
            )
    return _with(table, columns, "blank cells below a label")


def carried_on(table: Table, labels: dict[str, str]) -> Table:
    """A later piece of a stream, given the last label of each column that is filled down."""
    columns = {}
    for name, label in labels.items():
        cells = pa.chunked_array([[label], *as_text(table[name]).chunks], pa.string())
        if not (given := cells.to_numpy() != "").all():
            columns[name] = _repeated(cells, given)[1:]
    return _with(table, columns, "blank cells below a label")


def _is_label(cell: str) -> bool:
    return not is_figure(cell) or looks_like_date(cell) or bool(re.fullmatch(r"(19|20)\d\d", cell))


def _repeated(cells: Cells, given: np.ndarray) -> Cells:
    return cells.take(np.maximum.accumulate(np.arange(len(given)) * given))


def _with(table: Table, columns: dict[str, Cells], what: str) -> Table:
    if not columns:
        return table
    table.note(f"Filled down the {what} in {listing(columns)} of {table.source}.")
    names = list(dict.fromkeys([*table.layout.filled_down, *columns]))
    layout = replace(table.layout, filled_down=names)
    return replace(table, columns=table.columns | columns, layout=layout)
