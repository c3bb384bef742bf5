"""Deciding what a column means, from its name and its training rows."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thetalab.data.columns.categories import FEW_VALUES
from thetalab.data.columns.cells import GAPS, as_text, is_text, mask, matches, read_labels
from thetalab.data.columns.dates import looks_like_date
from thetalab.data.columns.numbers import looks_boolean
from thetalab.data.columns.numerals import NUMBER, plain_numbers, tidy
from thetalab.data.columns.text import UNSPACED
from thetalab.data.table import Table, fold
from thetalab.data.wording import listing, quoted

ID_NAME = re.compile(
    r"(.*[\W_])?(id|uuid|guid)|id[\W_].*|.*(编号|序号)|unnamed:? \d+|__index_level_\d+__"
    r"|(user|customer|client|item|order|product|patient|passenger|record|sample|movie)id"
    r"|(row|record|serial|line|case|obs|s|sl|sr)[\W_]*(no|nr|num|number|index)\.?"
    r"|#|index|idx|key|row|rownames|no\.?|nr\.?|obs"
)
PERSON_NAME = re.compile(r"(.*[\W_])?(name|surname|e-?mail|phone)|姓名")
# Digits that a float would spoil: a leading zero, or more than it can hold.
DIGIT_CODE = r"0[0-9]+|[0-9]{16,}"
MEASURE = r"-?[0-9][0-9.,]* ?[°\p{Ll}][\pL/²³]{0,5}"  # 12 kg
SAMPLE = 2000


def named_as_id(name: str) -> bool:
    return bool(ID_NAME.fullmatch(fold(name)) or re.search(r"[a-z](Id|ID)$", name))


def infer(table: Table, name: str, rows: np.ndarray, keep: bool = False) -> str:
    """One of number, boolean, date, category, label, text, identifier or empty.

    With `keep`, the user wants the column learned from, so it is never an identifier.
    """
    cells = table[name]
    if pa.types.is_temporal(cells.type):
        return "date"
    plain = None if pa.types.is_boolean(cells.type) else plain_numbers(table, name)
    if plain is not None and (keep or not named_as_id(name)):
        values = plain[0][rows]
        if np.isnan(values).all():
            return "empty"
        if not _has_digit_codes(table, name, rows, values):
            return "number"

    labels, codes = read_labels(table, name)
    counts = np.bincount(codes[rows], minlength=len(labels))
    seen = [i for i in np.flatnonzero(counts).tolist() if labels[i].casefold() not in GAPS]
    if not seen:
        return "empty"
    kind = _judge(table, name, [labels[i] for i in seen], counts[seen])
    if keep or kind in ("boolean", "date"):
        return kind
    all_differ = len(seen) > 0.95 * counts[seen].sum()
    if named_as_id(name):
        if kind == "number" and not all(re.fullmatch(r"\d+(\.0)?", labels[i]) for i in seen):
            return kind  # a measurement, such as a refractive index
        return "identifier" if all_differ else "label"
    names_rows = PERSON_NAME.fullmatch(fold(name)) or (kind != "text" and len(seen) > FEW_VALUES)
    return "identifier" if all_differ and names_rows and kind != "number" else kind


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
    numeric = matches(tidy(text), NUMBER)
    coded = matches(text, DIGIT_CODE)
    if coded.any() and not matches(text, r"-?[0-9]*[.,][0-9]*[1-9]0*").any():
        if not named_as_id(name):
            table.note(
                f"{quoted(name)} holds codes such as {quoted(labels[coded.argmax()])}, so it is "
                "not read as numbers. data.types overrides that."
            )
        return "label"
    if numeric.all():
        return "number"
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
    if len(labels) > FEW_VALUES and matches(text[:SAMPLE], MEASURE).mean() > 0.9:
        return "number"
    if _mostly(np.array([looks_like_date(label) for label in sample]), counts[:SAMPLE]):
        return "date"
    lengths = [len(label.split()) + len(re.findall(f"[{UNSPACED}]", label)) / 3 for label in sample]
    varied = len(labels) > FEW_VALUES and (len(labels) > 0.5 * counts.sum() or np.mean(lengths) > 6)
    return "text" if varied and np.mean(lengths) >= 3 else "category"


def _mostly(flags: np.ndarray, counts: np.ndarray) -> bool:
    """Whether the flagged values are most of the distinct values, or of the cells."""
    return bool(flags.mean() > 0.5 or counts[flags].sum() > 0.5 * counts.sum())
