"""Cells as exact text, and the marks that people write for a gap."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thetalab.data.table import Cells, Table
from thetalab.errors import listing, quoted

# What pandas reads as missing, in lower case. A frame cannot tell them apart, so neither do we.
MISSING = frozenset(
    {"", "na", "n/a", "nan", "-nan", "null", "none", "<na>", "#na", "#n/a", "#n/a n/a"}
    | {"1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan"}
)
# These mean "no value" wherever they stand.
ALWAYS_MISSING = MISSING - {"na", "none"} | {"?", "\\n", "#div/0!", "#value!", "#ref!", "#name?"}
ALWAYS_MISSING |= {"#num!", "#null!", "1.#inf", "-1.#inf"}
# These could also be labels: NA is Namibia, and "none" may be an answer.
MISSING_MARKS = ALWAYS_MISSING | {
    "na",
    "n.a.",
    "none",
    "nil",
    "nat",
    "missing",
    "-",
    "--",
    "–",
    "—",
    ".",
}
MISSING_MARKS |= {"∞", "+∞", "-∞", "−∞"}
PADDING = " \t\r\n\x00\xa0\u2009\u200b\u202f\u3000\ufeff"


def is_text(cells: Cells) -> bool:
    return pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)


def as_text(cells: Cells) -> Cells:
    """Cells as text without padding; an empty cell is ""."""
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
        # Arrow would write a long whole number as 1.2e+11.
        whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**63))
        digits = pc.if_else(whole, cells, None).cast(pa.int64(), safe=False).cast(pa.string())
        cells = pc.coalesce(digits, cells.cast(pa.string()))
    return pc.utf8_trim(cells.cast(pa.string()).fill_null(""), PADDING)


def null_where_missing(cells: Cells) -> Cells:
    """Cells as text, with null for every mark of a gap."""
    # Arrow before 24 corrupts sliced text in `if_else`, so that is only ever given a fresh array.
    text = as_text(cells)
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(sorted(MISSING_MARKS))), None, text)


def pattern_of(marks: list[str]) -> str:
    """These marks in any case. -1 is also -1.0."""
    zeros = r"(?:[.,]0{1,2})?"
    forms = (re.escape(mark) + zeros * mark.removeprefix("-").isdecimal() for mark in marks)
    return f"(?i:{'|'.join(forms)})"


def with_own_gaps(table: Table, marks: list[str] | None) -> Table:
    """With every cell emptied that data.missing names."""
    if marks is None:
        return table
    table.layout.missing, emptied = marks, {}
    for name, cells in table.columns.items() if marks else ():
        if (found := matches(text := as_text(cells), pattern_of(marks))).any():
            kept, gap = (text, "") if is_text(cells) else (cells, None)
            emptied[name] = pc.if_else(pa.array(found), gap, kept)
            spellings = sorted(text.filter(pa.array(found)).unique().to_pylist())
            table.note(f"In {quoted(name)}, data.missing makes a gap of {listing(spellings, 6)}.")
    return replace(table, columns=table.columns | emptied) if emptied else table


def mask(flags: Cells) -> np.ndarray:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def matches(text: Cells, pattern: str) -> np.ndarray:
    return mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def distinct(text: Cells) -> tuple[list[str], np.ndarray]:
    """The different values, and each cell's index among them."""
    coded = text.fill_null("").combine_chunks().dictionary_encode()
    return coded.dictionary.to_pylist(), coded.indices.to_numpy()


def read_labels(table: Table, name: str) -> tuple[list[str], np.ndarray]:
    """A column as exact labels: "007" is not "7", while 42 and "42" are one label."""
    if ("labels", name) not in table.cache:
        table.cache["labels", name] = distinct(as_text(table[name]))
    return table.cache["labels", name]


def read_values(table: Table, name: str, merge_missing: bool) -> tuple[list[str], np.ndarray]:
    """As `read_labels`, and if asked with "" for each spelling that pandas reads as missing."""
    labels, codes = read_labels(table, name)
    return [x if not merge_missing or x.lower() not in MISSING else "" for x in labels], codes


def count_missing(table: Table, name: str, merge_missing: bool) -> int:
    labels, codes = read_values(table, name, merge_missing)
    return int(np.array([not label for label in labels], dtype=bool)[codes].sum())
