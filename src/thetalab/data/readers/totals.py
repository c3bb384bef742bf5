"""Rows of totals and subtotals. A label makes a row a suspect, and its sums decide."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from thetalab.data.columns.cells import distinct
from thetalab.data.columns.numerals import read_numbers
from thetalab.data.readers.folders import stacked
from thetalab.data.readers.request import is_figure
from thetalab.data.table import Table, fold
from thetalab.errors import UserError, counted, listing

_SUBTOTAL = (
    r"(?:sub|sous|grand)[- ]?tota+l\w{0,2}|(?:zwischen|teil|gesamt|del)summ[ae]|gesamtergebnis"
    r"|total g[eé]n?[eé]?ral|小[计計]|[总總総][计計]|소계"
)
_WORDS = (
    r"tota+l(?:s|e|es|i|t)?|totaux|sum|s[ou]mm?[ae]|(?:ins)?gesamt|ergebnis|zusammen|ensemble"
    r"|overall|all|i alt|razem|ogółem|celkem|yhteensä|összesen|toplam|jumlah|итого?|всего|σύνολο"
)
SUBTOTAL = re.compile(rf"\W*(?:{_SUBTOTAL})\W*")
TOTAL = re.compile(rf"\b(?:{_SUBTOTAL}|{_WORDS})\b|[小合总總総集汇][计計总]|합계")
#: A longer table is searched only if its first or last rows show a total.
PROBED_ROWS = 1000
_LABEL_COLUMNS, _FIGURE_COLUMNS, _NESTED_TOTALS = 3, 20, 200

#: What makes a row a suspect, and what it shares with the suspects that are judged with it.
Sign = tuple[str, str]


def without_totals(table: Table, earlier: Sequence[Table] = (), last: bool = True) -> Table:
    """In a stream, `earlier` are the latest pieces as they were, and more may follow."""
    if len(table) > PROBED_ROWS:
        head = sliced(table, 0, PROBED_ROWS)
        if not (_ends_in_total(table) or _shows_totals(head)):
            return table
    elif not (last or _suspects(table, False)):
        return table
    whole = stacked([*earlier, table]) if earlier else table
    totals, doubtful = _find(whole, _suspects(whole, last))
    above = len(whole) - len(table)
    totals, doubtful = ([r - above for r in rows if r >= above] for rows in (totals, doubtful))
    if doubtful:
        table.note(
            f"Kept {_named(table, doubtful)} as data: the figures are not the sums of other rows. "
            "data.ignore_rows leaves rows out."
        )
    if len(totals) in (0, len(whole)):
        return table
    table.note(f"Skipped {counted(len(totals), 'row')} of totals: {_named(table, totals)}.")
    return table.take(np.delete(np.arange(len(table)), totals))


def sliced(table: Table, start: int, count: int) -> Table:
    columns = {name: cells.slice(start, count) for name, cells in table.columns.items()}
    return replace(table, columns=columns, row_numbers=table.row_numbers[start : start + count])


def _named(table: Table, rows: list[int]) -> str:
    shown = table.take(np.array(rows[:5]))
    cells = (cell for column in _labels(shown, str.strip) for cell in column)
    labels = dict.fromkeys(cell for cell in cells if TOTAL.search(fold(cell)))
    numbers = ", ".join(f"row {number}" for number in shown.row_numbers)
    more = f" and {len(rows) - 5:,} more" if len(rows) > 5 else ""
    return f"{numbers}{more} of {table.source}" + (f" ({listing(labels)})" if labels else "")


def _labels(table: Table, form: Callable[[str], str] = fold) -> list[list[str]]:
    """The leading columns, and the first of words, with their cells in this form."""
    columns = list(islice(table.columns.values(), _FIGURE_COLUMNS))
    words = [i for i, cells in enumerate(columns) if not is_figure(cells[0].as_py().strip())]
    chosen = sorted({*range(min(_LABEL_COLUMNS, len(columns))), *words[:_LABEL_COLUMNS]})
    coded = (distinct(columns[i]) for i in chosen)
    return [np.array([*map(form, values)], dtype=object)[codes].tolist() for values, codes in coded]


def _suspects(table: Table, last: bool) -> dict[int, Sign]:
    if not len(table) or len(table.columns) < 2:
        return {}
    signs: dict[int, Sign] = {}
    blanks = defaultdict[int, str](str)
    columns = _labels(table)
    groups = columns[0]
    ends = [
        r for r in range(1, len(groups)) if groups[r - 1] == groups[r] not in groups[r + 1 : r + 2]
    ]
    for place, labels in enumerate(columns):
        worded = {label for label in set(labels) if TOTAL.search(label)}
        of_words = place == 0 or not is_figure(labels[0])
        if of_words and len(ends) > 1 and labels.count(labels[ends[0]]) == len(ends):
            blanks |= dict.fromkeys(ends, labels[ends[0]])  # one word closes every group
        group = ""
        for row, label in enumerate(labels):
            extends = bool(group) and label != group and group in label
            if label in worded:
                if SUBTOTAL.match(label):
                    signs[row] = ("certain", "")
                elif extends:
                    signs.setdefault(row, ("group", label.replace(group, "", 1)))
                else:
                    bare = TOTAL.fullmatch(label.strip(":*()=- "))
                    signs.setdefault(row, ("bare" if bare else "word", label))
            elif extends and of_words and not is_figure(label):
                blanks[row] += label.replace(group, "", 1)  # a word for "total" that is not known
            elif label:
                group = label
            elif of_words:
                blanks[row] += f"{place},"
    signs = {row: ("blank", key) for row, key in blanks.items()} | signs
    if last:
        signs.setdefault(len(table) - 1, ("last", ""))
    return dict(sorted(signs.items()))


def _figures(table: Table, rows: list[int]) -> np.ndarray:
    """The columns of numbers in which these rows have any, as a matrix."""
    found: list[np.ndarray] = []
    for name, cells in islice(table.columns.items(), 3 * _FIGURE_COLUMNS):
        if len(found) < _FIGURE_COLUMNS and re.search(r"\d", "".join(cells.take(rows).to_pylist())):
            with suppress(UserError):
                alone = Table(table.source, {name: cells}, table.row_numbers)
                found.append(read_numbers(alone, name))
    return np.array(found).reshape(len(found), len(table)).T


def _shows_totals(table: Table) -> bool:
    suspects = _suspects(table, False)
    is_plain = any(kind in ("certain", "group") for kind, _ in suspects.values())
    return is_plain or bool(_find(table, suspects)[0])


def _ends_in_total(table: Table) -> bool:
    """Whether the last row outgrows those above it, as the total of a long group must."""
    tail = sliced(table, len(table) - 100, 100)
    values = np.abs(np.nan_to_num(_figures(tail, [99])))
    return bool((values[-1] > 5 * values[:-2].max(axis=0)).any()) or _shows_totals(tail)


def _find(table: Table, suspects: dict[int, Sign]) -> tuple[list[int], list[int]]:
    """The rows of totals, and those that only have the label of one."""
    if not suspects:
        return [], []
    values = _figures(table, [*suspects][:50] + [*suspects][-1:])
    with np.errstate(all="ignore"):
        evidence = _weigh(values, suspects)
    families = defaultdict(list)
    for row, sign in suspects.items():
        if not np.isnan(values[row]).all():
            families[sign].append(row)
    totals, doubtful = [], []
    for (kind, _), rows in families.items():
        # One row may add up by chance, so rows with the same sort of label are judged together.
        agreeing = [row for row in rows if evidence[row]]
        is_usual = len(agreeing) > len(rows) / 2
        if kind == "certain" or (kind in ("group", "bare") and is_usual):
            totals += rows
        elif is_usual and (kind == "word" or (kind == "blank" and len(agreeing) > 1)):
            totals += agreeing
        elif kind == "bare" and rows == [len(table) - 1] and _lacks_cells(table):
            totals += rows
        else:
            totals += [row for row in agreeing if evidence[row] > 1]
            if kind == "group" or (kind == "bare" and len(rows) == 1):
                doubtful += [row for row in rows if evidence[row] < 2]
    return sorted(totals), sorted(doubtful)


def _lacks_cells(table: Table) -> bool:
    """Whether the last row leaves a cell blank that the rows above it fill."""
    ends = (cells[-20:].to_pylist() for cells in table.columns.values())
    return any(all(cells[:-1]) and not cells[-1].strip() for cells in ends)


def _weigh(values: np.ndarray, suspects: dict[int, Sign]) -> dict[int, int]:
    """For each suspect, the `_evidence` that it totals the rows since the top or a total."""
    plain = np.nan_to_num(values)
    terms = np.stack([plain, plain != 0, ~np.isnan(values)], axis=1)
    running = np.concatenate([np.zeros_like(terms[:1]), terms.cumsum(axis=0)])
    top, left_out = running[0], running[0].copy()
    starts = deque[np.ndarray](maxlen=_NESTED_TOTALS)
    evidence, rows, previous = {}, [*suspects], top
    for row, following in zip(rows, [*rows[1:], len(values)], strict=True):
        kind = suspects[row][0]
        here = running[row] - left_out
        blocks = here - np.array([top, *starts])
        if kind in ("bare", "group"):
            # It may follow a total that is wrong, or stand above its rows.
            blocks = np.array([*blocks, here - previous, running[following] - running[row + 1]])
        evidence[row] = _evidence(values[row], blocks, kind, row == len(values) - 1)
        if evidence[row] or kind == "certain":
            left_out += terms[row]
            starts.append(here)
        if kind != "blank":
            previous = running[row + 1] - left_out
    return evidence


def _evidence(row: np.ndarray, blocks: np.ndarray, kind: str, is_last: bool) -> int:
    """0 if the row sums up none of these blocks, 1 if it does, and 2 if that cannot be chance."""
    sums, nonzero, counts = blocks.transpose(1, 0, 2)
    tolerance = np.abs(row) * 1e-3  # the parts may have been rounded
    # Small whole numbers agree by chance, unless they sum several rows.
    is_telling = (np.abs(row) > 10) | (row % 1 > 0)
    adds_up = (np.abs(sums - row) <= tolerance) & (is_telling | (nonzero > 2)) & (row != 0)
    averages = np.abs(sums / counts - row) <= tolerance
    half = np.count_nonzero(np.nan_to_num(row)) / 2
    many = (adds_up & (nonzero >= (4 if kind == "last" else 3))).sum(axis=1)
    if (many >= max(2, half)).any():
        return 2
    if kind == "group" or (kind == "bare" and is_last):
        # Rows may have been hidden or cut since the total was taken.
        outgrows = (row >= 0.98 * sums) & (sums > 0) & is_telling & (nonzero > 3)
        agrees = (adds_up | outgrows).sum(axis=1) >= max(1, half)
        agrees |= (adds_up | (averages & is_telling & (counts > 1))).sum(axis=1) > half
        return int(agrees.any() or (adds_up & (nonzero > 2)).any())
    agrees = (adds_up | averages).sum(axis=1) >= max(1, half)
    least = 1 if kind == "bare" else 2
    return int(kind != "last" and (agrees & (adds_up & (nonzero >= least)).any(axis=1)).any())
