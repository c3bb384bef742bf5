"""One basket on each line, read as a log in which the basket stands for the user."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from thetalab.data.columns.cells import ALWAYS_MISSING, as_text
from thetalab.data.readers import delimited, read_by_format
from thetalab.data.readers.request import Request, Top, is_figure
from thetalab.data.readers.unpack import inner_suffix, read_text
from thetalab.data.table import Table, fold
from thetalab.errors import counted
from thetalab.methods.collaborative.data.ids import usual_column

TEXT = {"", ".csv", ".tsv", ".txt", ".dat", ".data", ".basket"}
_NUMBERED = re.compile(r"(\D*?)[\W_]*(\d+)")
_ITEM = re.compile(r"(item|product|article|sku)s?(\(s\))?")
#: A log has its user, item, rating and time in these first places.
_JUDGED_PLACES = 4
_TITLE_ROWS = 10


@dataclass
class Baskets(Table):
    """A row for each item of each basket."""


class _Sheet(Request):
    """A workbook's first rows tell whether it holds baskets, and then none of them is skipped."""

    holds_baskets = False

    def header(self, top: Top) -> tuple[int | None, int] | None:
        self.holds_baskets = _are_baskets(list(map(_tidy, top.rows)), self)
        return (None, 0) if self.holds_baskets else None


def read(request: Request) -> Table:
    """Baskets if the file holds them, and else its ordinary table.

    A `trained` layout is that of baskets, so the file then holds more unless it names a user.
    """
    path, options = request.path, request.options
    roles = [options.user, options.item, options.target, options.weight, options.time]
    if any(roles) or options.group or path.is_dir():
        return read_by_format(request)
    if inner_suffix(path) not in TEXT:
        table = read_by_format(sheet := _Sheet(**vars(request)))
        if not sheet.holds_baskets:
            return table
        cells = zip(*(as_text(own).to_pylist() for own in table.columns.values()), strict=True)
        return _table(request, dict(zip(table.row_numbers, map(_tidy, cells), strict=True)))
    text, encoding = read_text(request)
    if lines := delimited.sample_lines(delimited.SEP_LINE.sub(b"", text[: 2**20], 1), request):
        separator = _separator(lines, request)
        if _are_baskets([_cells(line, separator) for line in lines], request):
            table = _table(request, _rows(request, text, separator))
            table.layout.separator = separator
            table.guessed(encoding)
            return table
    return delimited.read(request, text, encoding)


def _separator(lines: list[str], request: Request) -> str:
    counts = {mark: sum(mark in line for line in lines) for mark in "\t;|,"}
    if given := request.separator(lines):
        return given
    if any(counts.values()):
        return max(counts, key=counts.__getitem__)
    return (request.trained and request.trained.separator) or delimited.SPACE


def _cells(line: str, separator: str) -> list[str]:
    mark = separator if len(separator) == 1 else delimited.NONE
    return _tidy(delimited.split_lines([line.replace(separator, mark)], mark)[0])


def _tidy(cells: Iterable[str]) -> list[str]:
    return ["" if cell.casefold() in ALWAYS_MISSING else cell for cell in map(str.strip, cells)]


def _are_baskets(rows: list[list[str]], request: Request) -> bool:
    if _names_a_user(rows[0]):
        return False
    if request.trained or any(map(_names_items, rows[:_TITLE_ROWS])):
        return True
    rows = [items for row in rows[_has_header(rows) :] if (items := _unpadded(row))]
    lengths = Counter(map(len, rows))
    if not rows or max(lengths.values()) > 0.9 * len(rows):
        return False
    if sum("" in row for row in rows) > 0.05 * len(rows):  # a table's cells keep their places
        return False
    columns = [[row[p] for row in rows if len(row) > p] for p in range(_JUDGED_PLACES)]
    columns = [cells for cells in columns if cells]
    figures = [np.mean([is_figure(cell) for cell in cells]) for cells in columns]
    if len(columns) < 3 or max(figures) - min(figures) > 0.8:
        return False
    # Numbered users, items and ratings share their values, so numbers need more signs.
    if max(figures) > 0.8 and (len(lengths.keys() - {1}) < 3 or _are_log_columns(*columns[:3])):
        return False
    # In a log, the values of one column are not found in the others.
    places = defaultdict(set)
    for row in rows:
        for place, cell in enumerate(row):
            places[cell].add(place)
    shares = [np.mean([len(places[cell]) > 1 for cell in cells]) for cells in columns]
    return bool(min(shares) > 0.05 * max(shares))


def _are_log_columns(first: list[str], second: list[str], third: list[str]) -> bool:
    """Whether the first place counts the users up, or the third has a rating's few values."""
    steps = np.diff([int(cell) for cell in first if cell.isdecimal()])
    is_counter = len(steps) > 10 and np.isin(steps, (0, 1)).mean() > 0.9
    return bool(is_counter) or 2 * len(set(third)) < min(len(third), len(set(second)))


def _unpadded(row: list[str]) -> list[str]:
    return row[: max((place + 1 for place, cell in enumerate(row) if cell), default=0)]


def _names_a_user(row: list[str]) -> bool:
    names = Table("", dict.fromkeys(row, pa.chunked_array([[""]])), np.arange(1))
    return bool(usual_column(names, "user") or (names.find("basket") and names.find("item")))


def _stem(row: list[str]) -> str | None:
    """What stands before the numbers, in names that count up such as V1, V2, V3."""
    names = [_NUMBERED.fullmatch(fold(cell)) for cell in _unpadded(row)]
    found = [(name[1], int(name[2]) - place) for place, name in enumerate(names) if name]
    return found[0][0] if 1 < len(found) == len(names) and len(set(found)) == 1 else None


def _names_items(row: list[str]) -> bool:
    return bool(_ITEM.fullmatch(_stem(row[_leads(row) :]) or ""))


def _leads(header: list[str]) -> int:
    """1 if the first column is no item: pandas' index, or a count of the items."""
    return int(not header[0] or bool(_ITEM.fullmatch(fold(header[0]))))


def _has_header(rows: list[list[str]]) -> bool:
    first, *below = rows
    if (stem := _stem(first[_leads(first) :])) is None:
        return False
    if stem:
        return set(filter(None, first)).isdisjoint(cell for row in below for cell in row)
    return first[_leads(first)] in "01" and all(first[1:]) and len(set(map(len, rows))) == 1


def _rows(request: Request, text: bytes, separator: str) -> dict[int, list[str]]:
    options, ignored = request.options, request.options.ignored_ranges()
    return {
        number: _cells(line.decode(), separator)
        for number, line in enumerate(text.splitlines(), start=1)
        if line.strip()
        and number >= (options.header or 0)
        and not any(number in own for own in ignored)
        and not delimited.SEP_LINE.match(line + b"\n")
    }


def _table(request: Request, rows: dict[int, list[str]]) -> Baskets:
    """`rows` go by their numbers in the file."""
    header = next((n for n in list(rows)[:_TITLE_ROWS] if _names_items(rows[n])), min(rows))
    below = {number: row for number, row in rows.items() if number >= header}
    has_header = request.options.header
    has_header = _has_header(list(below.values())) if has_header is None else has_header
    rows = below if has_header else rows
    start = _leads(rows.pop(header)) if has_header else 0
    baskets = {number: list(filter(None, row[start:])) for number, row in rows.items()}
    numbers = np.repeat(list(baskets), list(map(len, baskets.values())))
    # Line 1 of a later file is not training's first basket.
    names = [f"new {number}" for number in numbers] if request.trained else numbers
    items = pa.array([item for basket in baskets.values() for item in basket], pa.string())
    columns = {"basket": pa.chunked_array([names]), "item": pa.chunked_array([items])}
    table = Baskets(str(request.path), columns, numbers)
    count = counted(sum(map(bool, baskets.values())), "basket")
    table.note(
        f"{request.path} is read as {count}, one on each line"
        + (f" below the header in row {header}. " if has_header else ". ")
        + (
            "They are new to the run."
            if request.trained
            else "Each stands for a user, whose id is its line number. If it is a table, name its "
            "columns with data.user and data.item."
        )
    )
    return table
