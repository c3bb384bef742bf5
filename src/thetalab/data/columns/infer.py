"""Deciding what a column means, from its name and its training rows."""

import re
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thetalab.data.columns.calendars import (
    DOTTED_MONTH,
    is_date,
    lack_year,
    looks_like_date,
    may_lack_year,
)
from thetalab.data.columns.categories import FEW_VALUES, POSTAL_NAME
from thetalab.data.columns.cells import (
    as_text,
    is_text,
    mask,
    matches,
    null_where_missing,
    read_labels,
)
from thetalab.data.columns.clocks import kind_of_times, seconds
from thetalab.data.columns.notation import look_like_amounts
from thetalab.data.columns.numbers import looks_boolean
from thetalab.data.columns.numerals import NO_NUMBER, NUMBER, plain_numbers, tidy
from thetalab.data.columns.tags import holds_tags
from thetalab.data.columns.tokens import UNSPACED
from thetalab.data.table import Cells, Table, fold
from thetalab.errors import listing, quoted

ID_NAME = re.compile(
    r"(.*[\W_])?(id|uuid|guid)|id[\W_].*|.*(编号|序号)|unnamed:? \d+|__index_level_\d+__"
    r"|(user|customer|client|item|order|product|patient|passenger|record|sample|movie)id"
    r"|(row|record|serial|line|case|obs|s|sl|sr)[\W_]*(no|nr|num|number|index)\.?"
    r"|#|index|idx|key|row|rownames|no\.?|nr\.?|obs"
)
PERSON_NAME = re.compile(r"(.*[\W_])?(name|surname|e-?mail|phone)|姓名")
# Digits that a float would spoil: a leading zero, or more than it can hold.
DIGIT_CODE = r"0[0-9]+|[0-9]{16,}"
# Dates and times in forms that cannot be read, such as 3 janv. 2024 or 25:61:00.
_YEAR, _WORD = r"(?:19|20)\d\d", r"(?:de )?\pL{3,10}\.?,?(?: de)?"
DATE_SHAPE = (
    rf"(?:\pL+\.?,? )?(?:{_YEAR}(?:[-/._ 年년月월] ?\d\d?){{2}}[.日일]?"
    rf"|(?:\d\d?[-/._ ] ?){{2}}{_YEAR}"
    rf"|\d\d?\.?[-/ ]{_WORD}[-/ ]{_YEAR}|\d\d?-\pL{{3,4}}\.?-\d\d|{_WORD} \d\d?,? {_YEAR}"
    r"|\pL{3,5}\.-\d\d|\d\d?[-/.]\d\d?(?:[-/.]\d\d)? \d\d?:\d\d|[A-Z][a-z]{2} +\d\d? \d\d:\d\d)"
    r"(?:.{0,6}\d[:.h时時시-] ?\d\d.{0,24})?"
    r"|(?:0[1-9]|1[0-2])[-/]\d\d|(?:[0-2]\d|3[01])(?:/(?:0[1-9]|1[0-2])|\.(?:0[1-9]|1[0-2])\.)"
)
TIME_SHAPE = (
    r"-?\d{1,4}(?:(?::\d\d?){2,3}|:\d\d)(?:[.,:]\d+)? ?\pL{0,4}"
    r"|\d\d?[时時]\d\d?分(?:\d\d?秒)?"
)
_IN_NO_NUMBER = "(?i)[:/@_a-dghj-mo-su-xz]"  # the other letters spell 1e5 and infinity
TIMES = ("date", "time", "duration")
SAMPLE = 2000


def named_as_id(name: str) -> bool:
    return bool(ID_NAME.fullmatch(fold(name)) or re.search(r"[a-z](Id|ID)$", name))


def infer(table: Table, name: str, rows: np.ndarray, keep: bool = False) -> str:
    """One of the types that data.types takes, or empty.

    With `keep`, the user wants the column learned from, so it is never an identifier.
    """
    cells = table[name]
    if pa.types.is_temporal(cells.type) or _are_dotted_months(cells):
        return "date"
    plain = None if pa.types.is_boolean(cells.type) else plain_numbers(table, name)
    if plain is not None and (keep or not named_as_id(name)):
        values = plain[0][rows]
        if not np.isfinite(values).any():
            return "empty"
        if POSTAL_NAME.fullmatch(fold(name)) and _are_postal_codes(values):
            table.note(f"{quoted(name)} is read as postal codes. data.types overrides that.")
            return "label"
        if not _has_digit_codes(table, name, rows, values):
            return "number"

    labels, codes = read_labels(table, name)
    counts = np.bincount(codes[rows], minlength=len(labels))
    text = null_where_missing(pa.chunked_array([labels], pa.string()))
    is_seen = mask(text.is_valid()) & (counts > 0)
    seen, counts = list(compress(labels, is_seen.tolist())), counts[is_seen]
    if not seen:
        return "empty"
    if holds_tags(name, seen[:SAMPLE]):
        return "tags"
    kind = _judge(table, name, seen, counts)
    if keep or kind in ("boolean", *TIMES):
        return kind
    all_differ = len(seen) > 0.95 * counts.sum()
    if named_as_id(name):
        if kind == "number" and not all(re.fullmatch(r"\d+(\.0)?", label) for label in seen):
            return kind  # a measurement, such as a refractive index
        return "identifier" if all_differ else "label"
    names_rows = PERSON_NAME.fullmatch(fold(name)) or (kind != "text" and len(seen) > FEW_VALUES)
    return "identifier" if all_differ and names_rows and kind != "number" else kind


def _are_dotted_months(cells: Cells) -> bool:
    """02.2019 also passes for a number, but nobody writes one with that zero."""
    if not is_text(cells):
        return False
    first = null_where_missing(cells.slice(0, 100)).drop_null()
    return bool(matches(first, DOTTED_MONTH).all() and matches(first, "0.*").any())


def _are_postal_codes(values: np.ndarray) -> bool:
    """Also after a spreadsheet has dropped their leading zeros."""
    return not (values % 1 > 0).any() and np.nanmin(values) >= 0 and np.nanmax(values) >= 1000


def _has_digit_codes(table: Table, name: str, rows: np.ndarray, values: np.ndarray) -> bool:
    cells = table[name]
    if pa.types.is_floating(cells.type) or (values > np.floor(values)).any():
        return False
    if np.nanmax(values) < 1e15:
        if not is_text(cells):
            return False
        cells = as_text(cells)
        padded = pc.and_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 1))
        if not len(rows := rows[mask(padded)[rows]]):
            return False
    return bool(matches(as_text(cells.take(rows)), DIGIT_CODE).any())


def _judge(table: Table, name: str, labels: list[str], counts: np.ndarray) -> str:
    """The kind that these distinct values suggest. A few strays do not change it: they are
    refused, with their row, when the column is read."""
    if looks_boolean(labels):
        return "boolean"
    text = pa.chunked_array([labels], pa.string())
    numeric = ~mask(pc.match_substring_regex(text, _IN_NO_NUMBER))  # as tidying is slow
    numeric[numeric] = matches(tidy(text.filter(numeric)), NUMBER)
    coded = matches(text, DIGIT_CODE)
    if coded.any() and not matches(text, r"-?[0-9]*[.,][0-9]*[1-9]0*").any():
        if not named_as_id(name):
            table.note(
                f"{quoted(name)} holds codes such as {quoted(labels[coded.argmax()])}, so it is "
                "not read as numbers. data.types overrides that."
            )
        return "label"
    if numeric.any() and (numeric | matches(text, NO_NUMBER)).all():
        return "number"
    if look_like_amounts(labels[:SAMPLE], counts[:SAMPLE]):
        return _kind_of_moments(name, labels[:SAMPLE], counts[:SAMPLE]) or "number"
    if _mostly(numeric, counts):
        words = [label for label, number in zip(labels, numeric, strict=True) if not number]
        share = counts[~numeric].sum() / counts.sum()
        scale = len(labels) <= FEW_VALUES and counts.min() > 1 and share > 0.05  # 1, 2, 3+
        codes = share > 0.1 and matches(text, r"[0-9]*[A-Z][^a-z]*").sum() > max(1, len(words) / 2)
        if not (scale or (codes and matches(text, "[0-9]+")[numeric].all())):
            return "number"
        table.note(
            f"{quoted(name)} mixes numbers with {listing(words, 3)}, so it is read as labels."
        )
        return "category"

    sample = labels[:SAMPLE]
    if kind := _kind_of_moments(name, sample, counts[:SAMPLE]):
        return kind
    lengths = [len(label.split()) + len(re.findall(f"[{UNSPACED}]", label)) / 3 for label in sample]
    varied = len(labels) > FEW_VALUES and (len(labels) > 0.5 * counts.sum() or np.mean(lengths) > 6)
    return "text" if varied and np.mean(lengths) >= 3 else "category"


def _kind_of_moments(name: str, labels: list[str], counts: np.ndarray) -> str | None:
    """Date, time or duration, also for a form that only has the shape: reading then stops at it.

    A few values that are not all readable, such as 08:00, 09:00 and closed, are left as labels.
    """
    many, text = len(labels) > FEW_VALUES, pa.chunked_array([labels], pa.string())
    times = kind_of_times(labels)
    readable = times and not np.isnan([seconds(label, "hours") for label in labels]).any()
    if readable and np.mean([is_date(label) for label in labels]) < 0.8:  # 13.03.21 is a date
        return times
    if _mostly(np.array([looks_like_date(label) for label in labels]), counts):
        if not any(map(may_lack_year, labels)):
            return times if times and np.mean([*map(is_date, labels)]) < 0.5 else "date"
        if all(map(is_date, labels)) and not lack_year(labels):
            return "date"
        return "date" if many else None  # a spreadsheet makes Oct-14 of the range 10-14
    if not many or named_as_id(name):
        return None
    if _mostly(matches(text, DATE_SHAPE), counts):
        return "date"
    return times or ("duration" if _mostly(matches(text, TIME_SHAPE), counts) else None)


def is_counter(table: Table, name: str) -> bool:
    """Whether a column numbers the rows: 1, 2, 3, ... Years do that too, and are no counter."""
    plain = plain_numbers(table, name)
    if plain is None or len(values := plain[0]) < 5 or not (np.diff(values) >= 1).all():
        return False
    # Against the rows' own numbers, since some may have been left out.
    in_step = np.mean(np.diff(values) == np.diff(table.row_numbers)) >= 0.75
    from_start = values[0] in (0, 1) or values[0] - table.row_numbers[0] in (0, -1)
    years = values[0] >= 1700 and values[-1] <= 2100
    return bool(in_step and (from_start or (len(values) >= 30 and not years)))


def _mostly(flags: np.ndarray, counts: np.ndarray) -> bool:
    """Whether the flagged values are most of the distinct values, or of the cells."""
    return bool(flags.mean() > 0.5 or counts[flags].sum() > 0.5 * counts.sum())
