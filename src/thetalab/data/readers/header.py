"""Finding the header and the first row of data among the top rows of a sheet."""

import re

from thetalab.data.columns.cells import MISSING_MARKS
from thetalab.data.readers.request import JUDGED_COLUMNS, SEARCHED_ROWS, Request, Top, is_figure
from thetalab.data.readers.subheaders import (
    Header,
    has_years_as_groups,
    survey_header,
    whole_header,
)
from thetalab.data.table import fold
from thetalab.errors import UserError, quoted

UNIT = re.compile(r"[(\[].*[)\]]|\D{0,4}[$€£¥₹%‰°²³µ]\D{0,6}|[kcm]?[gml]|k?wh?|usd|eur|gbp", re.I)


def find_header(top: Top, request: Request) -> tuple[Header | None, int]:
    """The header, if there is one, and the index in `top` of the first row of data."""
    if known := request.header(top):
        row, start = known
        return None if row is None else Header(row, row, top.rows[row]), start
    given = request.options.header
    if given and given is not True:
        if given not in top.numbers:
            raise UserError(f"data.header={given}, but that row of {request.path} holds nothing.")
        row = top.numbers.index(given)
    elif given is None or given:
        row = survey_header(top, request)
        if row is None:
            row = _by_names(top, request)
        if row is None:
            row = _by_contents(top, request)
    else:
        row = None
    if row is None:
        return None, _first_values(top)
    header, start = whole_header(top, row, request)
    if start == header.last + 1 and start + 1 < len(top.rows) and _is_units(top, start):
        start += 1
    return header, start


def _by_names(top: Top, request: Request) -> int | None:
    searched = range(min(len(top.rows), SEARCHED_ROWS))
    best = max(searched, key=lambda i: (request.count_names(top.rows[i]), top.filled(i)))
    found = request.count_names(top.rows[best])
    # A name such as 2020 may also be a value further down.
    below_data = any(
        top.words_and_figures(i)[0] == 0 and top.filled(i) >= top.filled(best) for i in range(best)
    )
    doubtful = found == 1 and below_data and top.words_and_figures(best)[0] == 0
    return best if found and not doubtful else None


def _by_contents(top: Top, request: Request) -> int | None:
    searched = range(min(len(top.rows), SEARCHED_ROWS))
    fullest = max(map(top.filled, searched))
    first = next(index for index in searched if top.filled(index) == fullest)
    if not top.figure_columns:
        had_none = request.trained and not request.trained.has_header
        is_header = request.options.header or (not had_none and names_above_text(top, first))
        return first if is_header else None

    header, values_seen = None, 0
    for index in searched:
        words, figures = top.words_and_figures(index)
        if words and words >= figures and top.filled(index) > fullest / 2:
            eligible = not values_seen or top.filled(index) == fullest
            if eligible and (header is None or _better(top, index, header)):
                header = index
        elif figures and top.filled(index) > fullest / 2 and not has_years_as_groups(top, index):
            values_seen += 1
            if values_seen > 2 or (top.filled(index) == fullest and not words):
                break
    if header is not None:
        return header
    if request.options.header or _counts_columns(top, first):
        return first
    if top.words_and_figures(first)[0]:
        row = top.rows[first]
        odd = next(c for c in top.figure_columns if not is_figure(row[c]) and row[c])
        raise UserError(
            f"{request.path}, row {top.numbers[first]}: {quoted(row[odd])} in "
            f"column {odd + 1} stands among numbers, so the row could be a header or data. "
            "Set data.header=true, or correct the cell."
        )
    return None


def _better(top: Top, index: int, header: int) -> bool:
    """Whether a later row of words is the header: titles and group names have fewer names."""
    names, earlier = (len(set(top.rows[i]) - {""}) + (not top.rows[i][0]) for i in (index, header))
    after_blank = top.numbers[index] > top.numbers[index - 1] + 1
    overlong = top.widths.get(top.numbers[header], 0) > len(top.rows[0])
    return names > earlier or (names == earlier and (after_blank or overlong))


def names_above_text(top: Top, first: int) -> bool:
    """In a table of text alone, a header is a row whose cells do not recur below it."""
    below = top.rows[first + 1 :]
    return not any(
        cell and (len(cell) > 100 or any(fold(row[column]) == fold(cell) for row in below))
        for column, cell in enumerate(top.rows[first][:JUDGED_COLUMNS])
    )


def _counts_columns(top: Top, index: int) -> bool:
    """Whether a row is 0, 1, 2, ..., the names that pandas gives to an array's columns."""
    cells = top.rows[index][0 if top.rows[index][0] else 1 :]
    if cells != [str(position) for position in range(len(cells))] or len(cells) < 2:
        return False
    below = top.rows[index + 1 :]
    return len(cells) > 4 or (bool(below) and not any(row[-2].isdigit() for row in below))


def _first_values(top: Top) -> int:
    """Where the data starts in a sheet without a header: below any titles."""
    for index in range(min(len(top.rows), SEARCHED_ROWS)):
        words, figures = top.words_and_figures(index)
        if top.filled(index) > len(top.rows[0]) / 2 or (figures and not words):
            return index
    return 0


def _is_units(top: Top, index: int) -> bool:
    """One word among figures could also be a slip in the data, so it needs a further sign."""
    words, figures = top.words_and_figures(index)
    if figures or words != 1:
        return not figures and words > 1
    cells = [cell for cell in top.rows[index] if cell.casefold() not in MISSING_MARKS]
    word = next(top.rows[index][c] for c in top.figure_columns if top.rows[index][c] in cells)
    is_alone = len(cells) == 1 and len(top.rows[index]) > 1 and len(word) <= 12
    return is_alone or bool(UNIT.fullmatch(word))
