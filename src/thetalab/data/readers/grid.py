"""From a sheet of text cells to a table: without titles, blank rows, units or totals."""

import re
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thetalab.data.columns.cells import PADDING, as_text, mask
from thetalab.data.columns.numerals import read_numbers
from thetalab.data.readers.header import find_header
from thetalab.data.readers.request import Request, Top, is_figure
from thetalab.data.table import Cells, Layout, RowError, Table, fold, numbered, unique_names
from thetalab.errors import UserError, counted, quoted

TOP_ROWS, TOP_CELLS = 200, 100_000
TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|totaal|totale|合计|总计|總計):?")


@dataclass
class Grid:
    columns: list[Cells]
    numbers: np.ndarray  # each row's number in the file
    widths: dict[int, int] = field(default_factory=dict)  # of rows with too few or many cells
    blanks_are_missing: bool = False

    def keep(self, rows: np.ndarray) -> "Grid":
        """The rows at these ascending positions."""
        if len(rows) and rows[-1] - rows[0] + 1 == len(rows):
            columns = [cells.slice(rows[0], len(rows)) for cells in self.columns]
        else:
            columns = [cells.take(rows) for cells in self.columns]
        return replace(self, columns=columns, numbers=self.numbers[rows])

    def rows(self, start: int, count: int) -> list[list[str]]:
        columns = [cells.slice(start, count).to_pylist() for cells in self.columns]
        return [[cell.strip(PADDING) for cell in row] for row in zip(*columns, strict=True)]


def to_table(grid: Grid, request: Request) -> Table:
    path, options = request.path, request.options
    grid = _without_blanks(grid, request)
    if not len(grid.numbers):
        raise UserError(f"{path} is empty, or the options leave out all of its rows.")
    count = min(TOP_ROWS, max(20, TOP_CELLS // len(grid.columns)))
    top = Top(grid.rows(0, count), grid.numbers[:count].tolist(), grid.widths)
    header, start = find_header(top, request)
    notes = []
    if header is not None and _has_row_names(grid, top, header, start, request):
        top.rows[header] = ["", *top.rows[header][:-1]]
        del grid.widths[top.numbers[header]]
        notes.append(f"The header of {path} is one name short, so column 1 holds row names.")
    if above := start if header is None else header:
        notes.append(f"Skipped {counted(above, 'row')} above the table in {path}.")
    if header is not None and start > header + 1:
        notes.append(f"Skipped row {top.numbers[header + 1]} of {path}, which looks like units.")
    stop = _end_of_data(grid, start)
    if stop <= start:
        raise UserError(f"{path} has a header but no rows of data.")
    if stop < len(grid.numbers):
        notes.append(f"Skipped the notes from row {grid.numbers[stop]} on in {path}.")

    body = grid.keep(np.arange(start, stop))
    skipped = body.numbers[-1] - body.numbers[0] + 1 - len(body.numbers)
    if skipped and request.trained:
        notes.append(f"Skipped {counted(skipped, 'blank or ignored row')} within {path}.")
    titles = [""] * len(body.columns) if header is None else top.rows[header]
    used = [i for i, cells in enumerate(body.columns) if titles[i] or _holds_anything(cells)]
    _check_widths(body, None if header is None else top.numbers[header], used[-1] + 1, request)
    if header is None:
        # Inner columns keep their place, and so their names, when they happen to be empty.
        width = used[-1] + 1
        if request.trained and not request.trained.has_header:
            width = max(width, min(len(body.columns), len(request.trained.names) - 1))
        used, names = list(range(width)), numbered(width)
        if options.header is None and request.trained is None:
            notes.append(f"{path} has no header, so its columns are named 1, 2, ...")
    else:
        names = unique_names([titles[i] for i in used], notes)
    columns = {name: body.columns[i] for name, i in zip(names, used, strict=True)}
    table = Table(str(path), columns, body.numbers, Layout(has_header=header is not None), notes)
    table.by_position = options.header is not None and header is None and bool(request.trained)
    table.positions = used
    return _without_totals(table)


def _has_row_names(grid: Grid, top: Top, header: int, start: int, request: Request) -> bool:
    """R's write.table gives them no cell in the header."""
    if grid.widths.get(top.numbers[header]) != len(grid.columns) - 1:
        return False
    body = grid.keep(np.arange(start, _end_of_data(grid, start)))
    # One row alone may as well have a cell too many.
    expected = len(body.numbers) > 1 or bool(request.count_names(["unnamed 1"]))
    all_differ = pc.count_distinct(body.columns[0]).as_py() == len(body.numbers)
    return expected and all_differ and _holds_anything(body.columns[-1])


def continued(grid: Grid, first: Table, above: int, request: Request, last: bool) -> Table:
    """More rows of the table that began with `first`, `above` rows into the file."""
    widths = {number + above: width for number, width in grid.widths.items()}
    body = _without_blanks(replace(grid, numbers=grid.numbers + above, widths=widths), request)
    if last:
        body = body.keep(np.arange(_end_of_data(body, 0)))
    _check_widths(body, None, first.positions[-1] + 1, request)
    columns = dict(zip(first.columns, (body.columns[i] for i in first.positions), strict=True))
    table = replace(first, columns=columns, row_numbers=body.numbers, notes=[])
    return _without_totals(table) if last else table


def _holds_anything(cells: Cells) -> bool:
    return any(pc.any(pc.not_equal(as_text(part), "")).as_py() for part in (cells[:100], cells))


def _without_blanks(grid: Grid, request: Request) -> Grid:
    blank = np.arange(len(grid.numbers))
    for cells in grid.columns:
        if len(blank):
            candidates = cells if len(blank) == len(cells) else cells.take(blank)
            blank = blank[mask(pc.equal(pc.utf8_trim(candidates, PADDING + "\x1a`"), ""))]
    kept = np.ones(len(grid.numbers), dtype=bool)
    kept[blank] = grid.blanks_are_missing
    long = [number for number, width in grid.widths.items() if width > len(grid.columns)]
    kept[np.isin(grid.numbers, long)] = True
    header = request.options.header
    for rows in [*request.options.ignored_ranges(), range(1, header or 1)]:
        kept &= (grid.numbers < rows.start) | (grid.numbers >= rows.stop)
    return grid.keep(np.flatnonzero(kept))


def _end_of_data(grid: Grid, start: int) -> int:
    """Notes under a table are single cells of words, set off by a blank row or by a #."""
    stop = end = len(grid.numbers)
    first = max(start + 1, end - 10)
    if len(grid.columns) < 2 or first >= end:
        return stop
    for index, row in reversed(list(enumerate(grid.rows(first, end - first), start=first))):
        if any(row[1:]) or is_figure(row[0]):
            break
        if grid.numbers[index] > grid.numbers[index - 1] + 1 or row[0].startswith("# "):
            stop = index
    return stop


def _check_widths(body: Grid, header: int | None, width: int, request: Request) -> None:
    numbers = np.array(list(body.widths), dtype=np.int64)
    for number in numbers[np.isin(numbers, body.numbers) | (numbers == header)].tolist():
        found = body.widths[number]
        if width <= found <= len(body.columns):
            continue  # it lacks only the trailing separators
        if number == header:
            remedy = "Give each column one name, or set data.header or data.separator."
        elif found < width and number == body.numbers[-1]:
            remedy = f"The file may be cut short; data.ignore_rows=[{number}] leaves the row out."
        else:
            remedy = "Correct the row, quoting any cell that holds the separator, or leave it out "
            remedy += f"with data.ignore_rows=[{number}]."
        raise RowError(
            f"{request.path}, row {number}: {counted(found, 'cell')} where the other rows have "
            f"{width}. {remedy}",
            number,
        )


def _without_totals(table: Table) -> Table:
    """Leave out a last row that is labelled as a total, or that adds up the rows above it."""
    if len(table) < 3:
        return table
    last = {name: cells[-1].as_py().strip() for name, cells in table.columns.items()}
    figures = [name for name, cell in last.items() if is_figure(cell)]
    label = next((name for name, cell in last.items() if cell), "")
    labelled = bool(figures and TOTAL.fullmatch(fold(last[label])))
    labelled = labelled and pc.sum(pc.equal(table[label], table[label][-1])).as_py() == 1
    above = replace(table, columns={name: cells[:-1] for name, cells in table.columns.items()})
    if not labelled:
        sums = sum(_adds_up(table, name) for name in figures[:20])
        if len(table) < 6 or sums < max(2, len(figures[:20]) / 2):
            return table
    word = f" ({quoted(last[label])})" if labelled else ""
    table.note(f"Skipped row {table.row_numbers[-1]} of {table.source}, a row of totals{word}.")
    return replace(above, row_numbers=table.row_numbers[:-1])


def _adds_up(table: Table, name: str) -> bool:
    def numbers(cells: Cells) -> np.ndarray:
        alone = Table(table.source, {name: cells}, np.arange(len(cells)))
        return np.nan_to_num(read_numbers(alone, name))

    cells = table[name]
    try:
        # Reading the whole column is worth it only if the last value outgrows the first ones.
        ends = numbers(pa.chunked_array(cells[:-1][:TOP_ROWS].chunks + cells[-1:].chunks))
        least = ends[:-1].sum() * 0.99 if (ends >= 0).all() else np.abs(ends[:-1]).max()
        if len(cells) > TOP_ROWS and abs(ends[-1]) <= least:
            return False
        values = numbers(cells)
    except UserError:
        return False
    with np.errstate(all="ignore"):
        adds_up = np.isclose(values[:-1].sum(), values[-1], rtol=1e-6, atol=0)
    return bool(adds_up and np.count_nonzero(values) > 4)
