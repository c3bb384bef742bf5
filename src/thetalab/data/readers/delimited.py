"""CSV, TSV and whitespace-separated text. Arrow splits it; every cell stays text."""

import csv
import re
from collections import Counter
from collections.abc import Callable
from functools import cache
from itertools import islice

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from thetalab.data.columns.calendars import looks_like_date
from thetalab.data.columns.numerals import NUMBER
from thetalab.data.options import check_columns, check_unpacked
from thetalab.data.readers import delimited as separators
from thetalab.data.readers.grid import Grid, as_written, with_rows_read
from thetalab.data.readers.request import Request, reading
from thetalab.data.table import RowError, Table, numbered
from thetalab.errors import UserError

SEP_LINE = re.compile(rb'"?sep=([ -~\t])"?[,;\t ]*(?=[\r\n])', re.IGNORECASE)
QUOTED = rb'"(?:[^"]++|"")*+"'
SPACE = " "  # any run of spaces and tabs
NONE = "\x1f"  # for a file of one column
NAMES = re.compile(r'"[^"]*"( +"[^"]*")+')  # a header as R writes it
SAMPLE_BYTES, SAMPLE_LINES = 2**18, 300


def read(request: Request, text: bytes, encoding: str | None) -> Table:
    return with_rows_read(read_as_written(request, text, encoding), request)


def read_as_written(request: Request, text: bytes, encoding: str | None) -> Table:
    declared = SEP_LINE.match(text)
    text = text[declared.end() :] if declared else text  # its line stays, to keep row numbers
    lines = separators.sample_lines(text, request)
    if not lines:
        raise UserError(f"{request.path} is empty, or the options leave out all of its rows.")
    if text.count(b"\0", 0, 1000) > min(len(text), 1000) / 4:
        raise UserError(
            f"{request.path} is not plain text. If it is UTF-16, give data.encoding=utf-16-le."
        )
    if declared and not request.options.separator:
        separator = declared[1].decode()
    else:
        separator = separators.choose_separator(lines, request)

    table = as_written(split(request, text, separator), request)
    table.layout.separator = separator
    table.guessed(encoding)
    return table


def split(
    request: Request, text: bytes, separator: str, width: int | None = None, above: int = 0
) -> Grid:
    """`above` rows of the file came before this text."""
    if separator == SPACE:
        lines = (line.removeprefix(b"# ").split() for line in text.splitlines())
        text = b"\n".join(b" ".join(cells) for cells in lines)
    elif len(separator.encode()) > 1:
        text, separator = text.replace(separator.encode(), NONE.encode()), NONE
    quoted = b'"' in text and not request.quotes_are_text(text, separator)
    if quoted:
        text, quoted = _check_quotes(request, text, separator, above)
    if not text.endswith((b"\n", b"\r")):
        text += b"\n"
    if width is None:
        sample = separators.split_lines(separators.sample_lines(text, request), separator, quoted)
        width = separators.usual_width(sample)[0]
    check_columns(request.path, width)
    if width > 20:  # every line, however short, becomes a row of this width
        check_unpacked(request.path, 4 * width * text.count(b"\n"), request.options)

    odd: dict[int, list[str]] = {}

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        odd[row.number] = separators.split_lines([row.text], separator, quoted)[0]
        return "skip"

    with reading(request.path, "a table"):
        try:
            regular = _parse(text, separator, quoted, width, None)
        except pa.ArrowInvalid:
            regular = _parse(text, separator, quoted, width, set_aside)
    grid = _with_odd_rows(regular, odd)
    # In a file of one column, programs write a gap as "" to tell it from a blank line.
    seen = set(text.splitlines()) if width == 1 and quoted else set()
    grid.blanks_are_missing = b'""' in seen and b"" not in seen and not text.startswith(b'""')
    return grid


def _parse(
    text: bytes,
    separator: str,
    quoted: bool,
    width: int,
    on_odd_row: Callable[[arrow_csv.InvalidRow], str] | None,
) -> pa.Table:
    """Arrow knows the number of an odd row only when it reads on a single thread."""
    names = numbered(width)
    return arrow_csv.read_csv(
        pa.BufferReader(text),
        arrow_csv.ReadOptions(column_names=names, use_threads=not on_odd_row, block_size=2**23),
        arrow_csv.ParseOptions(
            delimiter=separator,
            quote_char='"' if quoted else False,
            newlines_in_values=quoted,
            ignore_empty_lines=False,
            invalid_row_handler=on_odd_row,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )


def _with_odd_rows(regular: pa.Table, odd: dict[int, list[str]]) -> Grid:
    """Put back the rows of another width: titles, notes, and faults to be named later."""
    numbers = np.arange(1, len(regular) + len(odd) + 1)
    if not odd:
        return Grid(regular.columns, numbers)
    width = regular.num_columns
    padded = [(cells + [""] * width)[:width] for cells in odd.values()]
    extra = pa.table(list(map(list, zip(*padded, strict=True))), schema=regular.schema)
    order = np.argsort(np.concatenate([np.delete(numbers, np.array(list(odd)) - 1), list(odd)]))
    widths = {
        number: len(cells)
        for number, cells in odd.items()
        if len(cells) < width or "".join(cells[width:]).strip()
    }
    return Grid(pa.concat_tables([regular, extra]).take(order).columns, numbers, widths)


def _check_quotes(request: Request, text: bytes, separator: str, above: int) -> tuple[bytes, bool]:
    """The text, and whether its quotes enclose cells. An open quote would swallow rows."""
    edge = b"[" + re.escape(separator.encode()) + rb"\r\n]"
    inside = b"[^" + edge[1:]
    if separator != SPACE and separator.encode() + b' "' in text:
        unpadded = re.sub(rb"(?<!%s) *(%s)" % (inside, QUOTED), rb"\1", text)
    else:
        unpadded = text
    closed = rb"%s(?= *(?:%s|\Z))" % (QUOTED, edge)
    if separator not in ("\t", NONE):
        closed += rb'|"[^"\r\n]*+"'
    sound = re.match(rb'(?:[^"]++|(?<=%s)"|%s)*+' % (inside, closed), unpadded)
    end = sound.end() if sound else 0
    if end == len(unpadded):
        return unpadded, True
    if separator in ("\t", NONE):
        return text, False  # in such files a quote is often just a character
    line = len(unpadded[: end + 1].splitlines()) + above
    raise RowError(
        f"{request.path}, line {line}: a quote is opened and not closed. The file may be cut "
        "short; otherwise close the quote or remove it.",
        line,
    )


def sample_lines(text: bytes, request: Request) -> list[str]:
    """The first lines that hold anything, without those that the options leave out."""
    size = SAMPLE_BYTES
    while size < len(text) and text.count(b"\n", 0, size) + text.count(b"\r", 0, size) < 40:
        size *= 4
    lines = text[:size].splitlines()[: None if size >= len(text) else -1]
    header, ignored = request.options.header, request.options.ignored_ranges()
    kept = (
        line.decode(errors="replace")
        for number, line in enumerate(lines, start=1)
        if line.strip() and number >= (header or 0) and not any(number in r for r in ignored)
    )
    return list(islice(kept, SAMPLE_LINES))


def split_lines(lines: list[str], separator: str, quoted: bool = True) -> list[list[str]]:
    if separator == SPACE:
        lines = [" ".join(line.split()) for line in lines]
    csv.field_size_limit(2**31 - 1)
    quote = '"' if quoted else None
    return list(csv.reader(lines, delimiter=separator, quotechar=quote, skipinitialspace=True))


def usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """The number of cells in the table's rows, and how many rows have that many."""
    counts = Counter(map(len, rows))
    width = max(counts, key=lambda width: (width > 1, counts[width] * width, width))
    return width, counts[width]


def choose_separator(lines: list[str], request: Request) -> str:
    if known := request.separator(lines):
        return known
    trained = request.trained
    candidates = ["\t", ";", "|", ","]
    if trained and request.single_input:
        if request.count_names([lines[0].strip('" ')]):
            return NONE
        if not trained.has_header and trained.separator and len(trained.separator) == 1:
            candidates = [trained.separator]
    if all(re.match(r"[^\s:,;]+::", line) for line in lines):
        return "::"
    if len(candidates) > 1 and _spaced_numbers(lines[len(lines) // 2 :]):
        candidates.insert(-1, SPACE)  # ahead of the comma, which is then a decimal mark

    @cache
    def merit(separator: str) -> tuple[bool, int, int]:
        rows = split_lines(lines, separator, quoted=separator != "\t")
        width, agreeing = usual_width(rows)
        names = max((request.count_names(row) for row in rows[:20] if len(row) > 1), default=0)
        splits = width > 1 and (agreeing > len(rows) / 2 or len(rows[0]) > 1 or names > 0)
        return splits, names, agreeing

    best = max(candidates, key=merit)
    if best == "\t" and merit(SPACE)[1:] >= merit(best)[1:] and _numbers_between_tabs(lines):
        return SPACE
    if merit(best)[0] and (
        merit(best)[2] >= len(lines) / 2 or merit(best)[1] > max(1, merit(SPACE)[1])
    ):
        return best
    splits, _, agreeing = merit(SPACE)
    if (
        len(candidates) > 1
        and splits
        and (agreeing > 0.7 * len(lines) or NAMES.fullmatch(lines[0]))
    ):
        return SPACE
    return best if merit(best)[0] else NONE


def _spaced_numbers(lines: list[str]) -> bool:
    cells = [line.split()[:50] for line in lines]
    return all(
        len(row) > 1 and all(re.fullmatch(NUMBER, cell) and cell[-1] != "," for cell in row)
        for row in cells
    )


def _numbers_between_tabs(lines: list[str]) -> bool:
    """Whether tabs are just more blank space: what they set off is itself a row of numbers."""

    def is_row(cell: str) -> bool:
        parts = cell.split()
        numbers = sum(bool(re.fullmatch(NUMBER, part)) for part in parts)
        is_one = re.fullmatch(NUMBER, cell.strip()) or looks_like_date(cell.strip())
        return numbers > max(1, len(parts) / 2) and not is_one

    later = lines[len(lines) // 2 :][:50]
    return sum(any(map(is_row, line.split("\t"))) for line in later) > len(later) / 2
