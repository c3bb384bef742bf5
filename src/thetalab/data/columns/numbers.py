"""Quantities, and yes-or-no columns."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from thetalab.data.columns.base import Column
from thetalab.data.columns.cells import GAPS, read_labels
from thetalab.data.columns.numerals import read_numbers, read_with_mark
from thetalab.data.table import Table

Mark = Literal[".", ","]
BOOLEAN_WORDS = [("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"), ("否", "是")]
TRUTH = {
    word: float(value)
    for pair in [*BOOLEAN_WORDS, ("0", "1"), ("0.0", "1.0")]
    for value, word in enumerate(pair)
}


def median(values: np.ndarray) -> float:
    """The middle of the values that are present, or 0 if there is none."""
    present = values[~np.isnan(values)]
    if not len(present):
        return 0.0
    present.partition(middle := len(present) // 2)
    below = present[middle] if len(present) % 2 else present[:middle].max()
    return float(below / 2 + present[middle] / 2)  # halved first, so that it cannot overflow


def filled(values: np.ndarray, fill: float) -> np.ndarray:
    """A single feature, with `fill` in its gaps."""
    gaps = np.isnan(values)
    return (np.where(gaps, fill, values) if gaps.any() else values)[:, None]


@dataclass
class Number(Column):
    kind = "number"
    fill: float
    decimal: Mark

    @classmethod
    def fit(cls, table: Table, name: str, rows: np.ndarray) -> "Number":
        values, mark = read_with_mark(table, name)
        return cls(name, median(values[rows]), "," if mark == "," else ".")

    def encode(self, table: Table) -> np.ndarray:
        return filled(read_numbers(table, self.name, self.decimal), self.fill)

    def detail(self) -> str:
        return f"{'decimal comma; ' if self.decimal == ',' else ''}a gap becomes {self.fill:.6g}"

    def scalable(self) -> list[bool]:
        return [True]


def looks_boolean(labels: list[str]) -> bool:
    """Whether these are the words for yes and no. NO alone is Norway, and F alone is female."""
    words = {label.casefold() for label in labels} - GAPS
    if not words or not words <= TRUTH.keys():
        return False
    return any(words >= set(pair) for pair in BOOLEAN_WORDS) or bool(
        words & {"true", "false", "yes"}
    )


def read_booleans(table: Table, name: str) -> np.ndarray:
    """A column as 0 and 1, NaN for a gap."""
    labels, codes = read_labels(table, name)
    words = [label.casefold() for label in labels]
    values = np.array([np.nan if word in GAPS else TRUTH.get(word, -1.0) for word in words])[codes]
    if (strays := values < 0).any():
        problem = "is neither yes nor no. Correct the cell, or train with the column's type "
        raise table.fault(name, int(strays.argmax()), problem + "set to category in data.types.")
    return values


@dataclass
class Boolean(Column):
    kind = "boolean"
    fill: bool

    @classmethod
    def fit(cls, table: Table, name: str, rows: np.ndarray) -> "Boolean":
        return cls(name, median(read_booleans(table, name)[rows]) > 0.5)

    def encode(self, table: Table) -> np.ndarray:
        return filled(read_booleans(table, self.name), self.fill)

    def detail(self) -> str:
        return f"yes is 1; a gap becomes {self.fill:d}"
