"""Headers of several rows: group names over columns, and the questions of a survey export."""

import re
from dataclasses import dataclass
from itertools import pairwise

from thetalab.data.readers.request import Request, Top, is_figure
from thetalab.data.table import fold

#: What SurveyMonkey writes under a question that has one column, and Qualtrics under each.
ANSWER = re.compile(r"(open[- ]ended )?response", re.IGNORECASE)
IMPORT_ID = re.compile(r"""\{\s*["']ImportId["']""")
YEAR = re.compile(r"(19|20)\d\d")
_MOST_ROWS = 4


@dataclass
class Header:
    """The columns' names, and the indices in `top` of the rows that they come from."""

    first: int
    last: int
    names: list[str]


def survey_header(top: Top, request: Request) -> int | None:
    """The first row of a header that a survey tool's own words give away."""
    for index, row in enumerate(top.rows[1:10], start=1):
        if any(map(IMPORT_ID.match, row)) and not any(map(is_figure, row)):
            # The user may name a column by its question, in the row under the codes.
            return max(
                range(max(0, index - 2), index), key=lambda i: request.count_names(top.rows[i])
            )
        if _is_answer_row(top, index):
            return index - 1
    return None


def whole_header(top: Top, found: int, request: Request) -> tuple[Header, int]:
    """The header of which row `found` is a part, and the first row of data."""
    first = last = found
    while last - first < _MOST_ROWS and last + 2 < len(top.rows) and _divides(top, last):
        last += 1
    if request.names and last + 2 < len(top.rows) and _has_groups(*top.rows[last : last + 2]):
        # The names of training or of the options settle what a few rows cannot.
        ends = range(last, min(first + _MOST_ROWS, len(top.rows) - 1))
        last = max(
            ends,
            key=lambda end: request.count_names(_joined(top, first, end, request)),
            default=last,
        )
    if request.options.header is None or request.options.header is True:
        while last - first < _MOST_ROWS and first and _groups(top, first, last, request):
            first -= 1
    names = _joined(top, first, last, request)
    start = last + 1
    marked = [
        i for i, row in enumerate(top.rows[start : start + 2]) if any(map(IMPORT_ID.match, row))
    ]
    start += marked[0] + 1 if marked else 0
    while start < min(len(top.rows), last + _MOST_ROWS) and (
        _as_in_training(top.rows[start], names, request) or _describes(top, start, names)
    ):
        start += 1
    return Header(first, last, names), start


def _is_answer_row(top: Top, index: int) -> bool:
    row, above = top.rows[index], top.rows[index - 1]
    answers = [i for i, cell in enumerate(row) if ANSWER.fullmatch(cell)]
    return (
        bool(answers)
        and (len(answers) > 1 or (not row[0] and bool(above[0])))
        and all(above[i] and not is_figure(above[i]) for i in answers)
        and not any(ANSWER.fullmatch(r[i]) for r in top.rows[index + 1 :] for i in answers)
    )


def has_years_as_groups(top: Top, index: int) -> bool:
    """Whether the figures in a row are years, each over several names in the next."""
    row, lower = top.rows[index], top.rows[min(index + 1, len(top.rows) - 1)]
    are_years = all(YEAR.fullmatch(cell) for cell in row if is_figure(cell))
    return are_years and _has_spans(row, lower) and not any(map(is_figure, lower))


def _has_groups(upper: list[str], lower: list[str]) -> bool:
    """Pandas writes a group's name over each of its columns, and a spreadsheet over the first."""
    is_repeated = any(name and name == following for name, following in pairwise(upper))
    return (is_repeated and _has_repeats(lower)) or _has_spans(upper, lower)


def _has_spans(upper: list[str], lower: list[str]) -> bool:
    """Whether a name stands over the first of several cells."""
    filled = [i for i in range(len(upper)) if upper[i] or lower[i]]
    return any(upper[i] and lower[i] and not upper[j] for i, j in pairwise(filled))


def _has_repeats(row: list[str], least: int = 1) -> bool:
    return sum(map(bool, row)) - len(set(row) - {""}) >= least


def _divides(top: Top, index: int) -> bool:
    """Whether the next row divides the names in this one among several columns."""
    upper, lower = top.rows[index], top.rows[index + 1]
    if not _has_groups(upper, lower):
        return False
    if any(is_figure(cell) and not YEAR.fullmatch(cell) for cell in lower):
        return _is_answer_row(top, index + 1)
    words, years = top.words_and_figures(index + 1)
    is_new = not any(
        cell and cell == row[i] for row in top.rows[index + 2 :] for i, cell in enumerate(lower)
    )
    is_merged = any(m.rows[-1] == top.numbers[index] and len(m.columns) > 1 for m in top.merges)
    return (
        _is_answer_row(top, index + 1)
        or (words > 1 and not years)
        or (is_new and (is_merged or (_has_repeats(lower, 2) and len(top.rows) > index + 5)))
    )


def _groups(top: Top, first: int, last: int, request: Request) -> bool:
    """Whether the row above is needed to tell the columns apart, and so is not a title."""
    upper, names = top.rows[first - 1], _joined(top, first, last, request)
    if top.numbers[first] > top.numbers[first - 1] + 1 or not any(upper[1:]):
        return False
    unnamed = [i for i, name in enumerate(names) if upper[i] and not name]
    # Pandas leaves the first name blank, and a title may have a date beside it.
    if any(unnamed) or (unnamed and (top.filled(first - 1) > 2 or bool(top.merges))):
        return True
    joined = _joined(top, first - 1, last, request)
    if request.trained and request.count_names(joined) > request.count_names(names):
        return True
    return _has_repeats(names) and len(set(joined)) > len(set(names)) and sum(map(bool, upper)) > 1


def _joined(top: Top, first: int, last: int, request: Request) -> list[str]:
    """Each column's name, with the names of its groups in front."""
    lowest = top.rows[last]
    if first == last:
        return lowest
    levels, edges = [], set[int]()
    for index in range(first, last):
        edges |= {i for i, cell in enumerate(top.rows[index]) if cell}
        levels.append(_spread(top, index, last, sorted(edges)))
    names = []
    for *groups, own in zip(*levels, lowest, strict=True):
        parts = [*groups, "" if any(groups) and ANSWER.fullmatch(own) else own]
        name = " ".join(dict.fromkeys(filter(None, parts)))
        is_asked_for = lowest.count(own) == 1 and request.count_names([own]) > request.count_names(
            [name]
        )
        names.append(own if is_asked_for else name)
    return names


def _spread(top: Top, index: int, last: int, edges: list[int]) -> list[str]:
    """A row of group names, with each repeated over its columns."""
    row, lowest = list(top.rows[index]), top.rows[last]
    merged = {m.columns[0]: m.columns.stop for m in top.merges if top.numbers[index] in m.rows}
    before: list[str] = []
    for start, edge in zip(edges, [*edges[1:], len(row)], strict=True):
        stop = start + 1
        while stop < edge and lowest[start] and lowest[stop]:
            stop += 1
        if merged:
            stop = min(merged.get(start, start + 1), edge)
        elif len(before) > 1 and lowest[start:stop][: len(before)] == before:
            stop = start + len(before)  # it repeats the group before, so what follows is apart
        row[start:stop] = [row[start]] * (stop - start)
        before = lowest[start:stop]
    return row


def _as_in_training(row: list[str], names: list[str], request: Request) -> bool:
    """Whether training skipped this very row under its header."""
    stored = request.trained.header_rows if request.trained else []
    for skipped in stored[1:]:
        expected = dict(zip(map(fold, stored[0]), skipped, strict=True))
        pairs = [
            (expected[fold(n)], c) for n, c in zip(names, row, strict=True) if fold(n) in expected
        ]
        if any(cell for _, cell in pairs) and all(fold(old) == fold(cell) for old, cell in pairs):
            return True
    return False


def _describes(top: Top, index: int, names: list[str]) -> bool:
    """Whether a row holds the questions, or one word under them all, and so no answers."""
    row, below = top.rows[index], top.rows[index + 1 :]
    filled = [i for i, cell in enumerate(row) if cell]
    if _is_answer_row(top, index):
        return True
    if len(below) < 5 or len(filled) < 2 or any(is_figure(row[i]) for i in filled):
        return False
    if any(row[i] == other[i] for other in below for i in filled):
        return False
    choices = [i for i in filled if len({other[i] for other in below}) < len(below) / 2]

    def is_question(column: int) -> bool:
        cell, answers = row[column], [other[column] for other in below]
        if fold(cell).replace(" ", "") == fold(names[column]).replace(" ", ""):
            return True
        if cell.endswith(("?", "？", ":")) and not any(a.endswith(cell[-1]) for a in answers):
            return True
        return column in choices and len(cell.split()) > 1 + max(len(a.split()) for a in answers)

    questions = sum(map(is_question, filled))
    is_one_word = len({row[i] for i in filled}) == 1
    return bool(choices) and (is_one_word or questions >= max(2, len(filled) / 2))
