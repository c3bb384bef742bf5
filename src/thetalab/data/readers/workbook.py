"""Excel workbooks. Cells become text, so that a sheet is judged exactly as a CSV file is."""

import re
import zipfile
from datetime import timedelta
from typing import IO

import numpy as np
import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from thetalab.data.options import check_unpacked
from thetalab.data.readers.grid import Grid, to_table
from thetalab.data.readers.request import SEARCHED_ROWS, Merge, Request
from thetalab.data.readers.unpack import unpacked
from thetalab.data.table import Table, fold
from thetalab.errors import UserError, listing, quoted

FILLED_CELL = re.compile(rb'<(?:\w+:)?c\s[^>]*?\br="([A-Z]{1,3})(\d{1,9})"[^>]*(?<!/)>')
BYTES_PER_CELL = 40


def read(request: Request) -> Table:
    with unpacked(request, "an Excel workbook") as file:
        if file.read(2) == b"PK":  # an .xls sheet has at most 65,536 × 256 cells
            _check_size(file, request)
        file.seek(0)
        book = CalamineWorkbook.from_filelike(file)
        name = _choose_sheet(book, request)
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        rows = sheet.to_python(skip_empty_area=False)
    columns = [
        pa.chunked_array([list(map(_as_text, cells))], pa.string())
        for cells in zip(*rows, strict=True)
    ]
    while columns and not any(columns[0].to_pylist()):
        columns.pop(0)  # a margin to the left of the table
    if not columns:
        raise UserError(f"Sheet {quoted(name)} of {request.path} is empty.")
    margin = len(rows[0]) - len(columns)
    merges = [
        Merge(
            range(top + 1, bottom + 2),
            range(left - margin, right - margin + 1),
            _as_text(rows[top][left]),
        )
        for (top, left), (bottom, right) in sheet.merged_cell_ranges or []
        if top < len(rows) and margin <= left < len(rows[0])
    ]
    table = to_table(Grid(columns, np.arange(1, len(rows) + 1), merges=merges), request)
    if len(book.sheet_names) > 1 and request.options.sheet is None:
        table.note(f"Read sheet {quoted(name)} of {request.path}; data.sheet chooses another.")
    return table


def _check_size(file: IO[bytes], request: Request) -> None:
    """A sheet is held as a full rectangle, so one far-off cell can make it enormous."""
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        check_unpacked(request.path, sum(member.file_size for member in members), request.options)
        for member in members:
            letters, height, tail = {b"A"}, 0, b""
            with archive.open(member) as xml:
                while "sheet" in member.filename and (block := xml.read(2**20)):
                    if cells := FILLED_CELL.findall(tail + block):
                        letters.update(column for column, _ in cells)
                        height = max(height, *(int(row) for _, row in cells))
                    tail = block[-200:]
            last = max(letters, key=lambda column: (len(column), column))
            width = sum(26**place * (letter - 64) for place, letter in enumerate(last[::-1]))
            source = f"{request.path}, whose cells reach {last.decode()}{height},"
            check_unpacked(source, width * height * BYTES_PER_CELL, request.options)


def _choose_sheet(book: CalamineWorkbook, request: Request) -> str:
    """The sheet asked for, or the first visible one with the expected columns, or with rows."""
    names, wanted = book.sheet_names, request.options.sheet
    if wanted is not None:
        by_name = {str(number): name for number, name in enumerate(names, start=1)}
        by_name |= {fold(name): name for name in names}
        if fold(wanted) not in by_name:
            raise UserError(f"{request.path} has no sheet {quoted(wanted)}, only {listing(names)}.")
        return by_name[fold(wanted)]

    def merit(name: str) -> tuple[int, bool]:
        rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(nrows=SEARCHED_ROWS)
        found = (request.count_names(list(map(_as_text, row))) for row in rows)
        return max(found, default=0), len(rows) > 1

    shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    names = [s.name for s in book.sheets_metadata if (s.typ, s.visible) == shown] or names
    return names[0] if len(names) == 1 else max(names, key=merit)


def _as_text(cell: object) -> str:
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(abs(cell).total_seconds(), 3), 60)
        clock = f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
        return "-" * (cell.days < 0) + clock
    if not isinstance(cell, float):
        return str(cell)
    if cell.is_integer() and abs(cell) < 2**63:
        return str(int(cell))
    text = repr(cell)
    # A fourth decimal shows that the point in 1.234 does not group thousands.
    return text + "0" if text[-4:-3] == "." and "e" not in text else text
