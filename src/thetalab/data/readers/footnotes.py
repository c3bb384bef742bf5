"""Notes under a table: a line that reads as a note, with no row of data after it."""

import re

from thetalab.data.columns.cells import MISSING_MARKS
from thetalab.data.readers.request import is_figure

HEADING = re.compile(
    r"(data )?(sources?|(foot)?notes?|quellen?|fuentes?|fonte|bron|notas?|anmerkung(en)?|legend"
    r"|special values?|(available |observation )?flags)( \d+)?\s*(:|$)|# |©|资料来源|注[:：]",
    re.IGNORECASE,
)
#: (1), [note 2], a), 3., "b ", any sign, or "Last updated:", before some words.
MARK = re.compile(r"([^\w\s\"']|[¹²³⁴]|\w{1,2}[.)/] |[a-z\d] [A-Z]|\w+ ?= |[^\W\d][\w ]*: ).*\w")
_COMPARED_ROWS = 50


def start_of_notes(rows: list[list[str]], numbers: list[int], least: int) -> int:
    """Where the notes begin among a sheet's last rows, of which `least` are known to be data."""
    for index in range(least, len(rows)):
        first = rows[index][0]
        is_alone = not any(rows[index][1:])
        is_set_off = numbers[index] > numbers[index - 1] + 1 and is_alone
        if not (is_alone or _reads_as_note(first)) or is_figure(first):
            continue
        above = rows[max(0, index - _COMPARED_ROWS) : index]
        if is_set_off and not any(any(row[1:]) or is_figure(row[0]) for row in rows[index:]):
            return index
        if not (first.startswith("# ") or any(any(row[1:]) for row in above[-3:][-index + 1 :])):
            continue  # the other cells are blank in the data too
        column = [row[0] for row in above]
        is_heading = bool(HEADING.match(first))
        if sum(map(_is_prose, column)) > len(column) / 4:
            opens = is_heading and all(_reads_as_note(row[0]) for row in rows[index:])
        else:
            opens = is_heading or _is_unlike(first, column)
        if opens and not _holds_data(rows[index:], above):
            return index
    return len(rows)


def _reads_as_note(cell: str) -> bool:
    return bool(HEADING.match(cell) or MARK.match(cell)) or len(cell.split()) > 3


def _is_prose(cell: str) -> bool:
    """A name of several words has capitals, which a sentence lacks."""
    words = cell.split()
    uncapitalised = sum(not word[0].isupper() for word in words[1:])
    is_sentence = cell.endswith(".") and uncapitalised > 1
    return len(words) > 2 and (is_sentence or uncapitalised > 0.7 * (len(words) - 1))


def _is_unlike(cell: str, column: list[str]) -> bool:
    """Whether a cell is a remark where its column holds figures or names."""
    words, most = len(cell.split()), max(len(other.split()) for other in column)
    if all(map(is_figure, column[-5:])):
        return words > 1
    if words > 1 and MARK.match(cell) and not any(map(MARK.match, column[-10:])):
        return True
    return words > max(2 * most, 5) or (_is_prose(cell) and not any(map(_is_prose, column[1:])))


def _holds_data(rows: list[list[str]], above: list[list[str]]) -> bool:
    known = [
        [cell for cell in cells if cell.casefold() not in MISSING_MARKS]
        for cells in zip(*above[-10:], strict=True)
    ]
    figures = [
        i for i, cells in enumerate(known) if 0 < len(cells) <= 2 * sum(map(is_figure, cells))
    ]
    words = [i for i in range(1, len(known)) if i not in figures]
    return any(_is_data(row, figures) or any(row[i] in known[i] for i in words) for row in rows)


def _is_data(row: list[str], figure_columns: list[int]) -> bool:
    """A note's own commas may have spread it over several cells, and one may hold a year."""
    figures = [column for column in figure_columns if is_figure(row[column])]
    if HEADING.match(row[0]):
        return len(figures) > 1 or (":" not in row[0] and bool(figures))
    if not figure_columns:
        return all(row) or (any(row[1:]) and not _reads_as_note(row[0]))
    if _reads_as_note(row[0]):
        return len(figures) > len(figure_columns) / 2
    return any(figures) or len(figures) > len(figure_columns) / 2
