"""From a sheet of text cells to a table: without titles, blank rows, notes or totals."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow.compute as pc

from thetalab.data.columns.cells import PADDING, as_text, mask
from thetalab.data.readers.footnotes import start_of_notes
from thetalab.data.readers.header import find_header
from thetalab.data.readers.merged import filled_down, unmerged
from thetalab.data.readers.request import Merge, Request, Top
from thetalab.data.readers.totals import without_totals
from thetalab.data.table import Cells, Layout, RowError, Table, numbered, unique_names
from thetalab.errors import UserError, counted, quoted

TOP_ROWS, TOP_CELLS = 200, 100_000


@dataclass
class Grid:
    columns: list[Cells]
    numbers: np.ndarray  # each row's number in the file
    widths: dict[int, int] = field(default_factory=dict)  # of rows with too few or many cells
    blanks_are_missing: bool = False
    merges: Sequence[Merge] = ()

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
    return with_rows_read(as_written(grid, request), request, grid.merges)


def with_rows_read(table: Table, request: Request, merges: Sequence[Merge] = ()) -> Table:
    """Without its totals, and with each row given the label that stands above it."""
    return filled_down(unmerged(without_totals(table), merges), request.trained)


def as_written(grid: Grid, request: Request) -> Table:
    """The rows between the header and the notes."""
    path, options = request.path, request.options
    grid = _without_blanks(grid, request)
    if not len(grid.numbers):
        raise UserError(f"{path} is empty, or the options leave out all of its rows.")
    count = min(_judged_rows(grid), _end_of_data(grid, 1))
    top = Top(grid.rows(0, count), grid.numbers[:count].tolist(), grid.widths, grid.merges)
    header, start = find_header(top, request)
    notes = []
    if header is not None and _has_row_names(grid, top, header.last, start, request):
        header.names = ["", *header.names[:-1]]
        del grid.widths[top.numbers[header.last]]
        notes.append(f"The header of {path} is one name short, so column 1 holds row names.")
    if above := start if header is None else header.first:
        notes.append(f"Skipped {counted(above, 'row')} above the table in {path}.")
    if header is not None and header.last > header.first:
        rows = f"{top.numbers[header.first]} to {top.numbers[header.last]}"
        notes.append(f"Joined rows {rows} of {path} into the names of its columns.")
    under = range(start if header is None else header.last + 1, start)
    if under:
        rows = " and ".join(f"row {top.numbers[index]}" for index in under)
        notes.append(f"Skipped {rows} of {path}: units or questions under the header.")
    stop = _end_of_data(grid, start)
    if stop <= start:
        raise UserError(f"{path} has a header but no rows of data.")
    if stop < len(grid.numbers):
        notes.append(_skipped_notes(grid, stop, request))

    body = grid.keep(np.arange(start, stop))
    skipped = body.numbers[-1] - body.numbers[0] + 1 - len(body.numbers)
    if skipped and request.trained:
        notes.append(f"Skipped {counted(skipped, 'blank or ignored row')} within {path}.")
    titles = [""] * len(body.columns) if header is None else header.names
    used = [i for i, cells in enumerate(body.columns) if titles[i] or _holds_anything(cells)]
    named_in = None if header is None else top.numbers[header.last]
    _check_widths(body, named_in, used[-1] + 1, request)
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
    if under:
        table.layout.header_rows = [names, *([top.rows[row][i] for i in used] for row in under)]
    return table


def _judged_rows(grid: Grid) -> int:
    return min(TOP_ROWS, max(20, TOP_CELLS // len(grid.columns)))


def _skipped_notes(grid: Grid, stop: int, request: Request) -> str:
    rows, first = counted(len(grid.numbers) - stop, "row"), quoted(grid.rows(stop, 1)[0][0])
    place = f"from row {grid.numbers[stop]} on in {request.path}"
    return f"Skipped the notes {place}: {rows}, beginning {first}."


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
    notes = []
    if last and (stop := _end_of_data(body, 0)) < len(body.numbers):
        notes.append(_skipped_notes(body, stop, request))
        body = body.keep(np.arange(stop))
    _check_widths(body, None, first.positions[-1] + 1, request)
    columns = dict(zip(first.columns, (body.columns[i] for i in first.positions), strict=True))
    return replace(first, columns=columns, row_numbers=body.numbers, notes=notes)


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
    end = len(grid.numbers)
    first = max(0, end - _judged_rows(grid))
    if len(grid.columns) < 2 or start + 1 >= end:
        return end
    rows, numbers = grid.rows(first, end - first), grid.numbers[first:].tolist()
    return first + start_of_notes(rows, numbers, max(1, start + 1 - first))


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
