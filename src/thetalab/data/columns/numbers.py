"""Quantities, and yes-or-no columns."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar, Literal, Self

import numpy as np

from thetalab.data.columns.base import Column, Oddity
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


def _median(present: np.ndarray, weights: np.ndarray | None) -> float:
    if weights is None:
        present.partition(middle := len(present) // 2)
        above = present[middle]
        below = above if len(present) % 2 else present[:middle].max()
    else:
        ends = weights[order := present.argsort()].cumsum()
        halves = ends[-1] / 2 * np.array([1 - 1e-10, 1 + 1e-10])  # a tie survives rounding
        below, above = present[order[ends.searchsorted(halves)]]
    return float(below / 2 + above / 2)  # halved first, so that it cannot overflow


@dataclass
class Quantity(Column):
    """A column with one number for each row, from which its features follow."""

    _: KW_ONLY
    fill: float = 0.0
    #: The least and the greatest value of the training rows.
    span: list[float] | None = None
    #: Whether a last feature marks the gaps, which may themselves tell something.
    marks_gaps: bool = False
    #: Whether it moves with time, so that later rows lie outside `span`.
    trend: bool = False
    #: Whether a sole value beside gaps is a flag, as in a column of `yes` and `none`.
    may_be_flag: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.trend if self.span is None else len(self.span) != 2:
            raise ValueError(f"the span of {self.name!r} should be two numbers")

    @abstractmethod
    def values(self, table: Table) -> np.ndarray:
        """NaN for a gap."""

    def periods(self) -> list[float]:
        """The length of each cycle that it goes through, which gets a sine and a cosine."""
        return []

    def features(self, values: np.ndarray) -> list[np.ndarray]:
        angles = [2 * np.pi * (values / period % 1) for period in self.periods()]
        waves = [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
        return [values] * (len(self.value_names()) - len(waves)) + waves

    def value_names(self) -> list[str]:
        return [self.name]

    def fitted(self, table: Table, rows: np.ndarray) -> Self:
        gaps = np.isnan(values := self.values(table)[rows])
        present, weights, repeats = values[~gaps], table.weights_of(rows), table.repeats_of(rows)
        count = gaps.sum() if repeats is None else repeats[gaps].sum()
        self.marks_gaps = bool(count > 1)  # a single gap would be learned by heart
        self.span, self.fill = [0.0, 0.0], 0.0
        if len(present):
            self.span = [float(present.min()), float(present.max())]
            self.fill = _median(present, None if weights is None else weights[~gaps])
        is_sole = self.may_be_flag and len(present) > 0 and self.span[0] == self.span[1]
        if is_sole and (self.marks_gaps or (count and self.fill in (0, 1))):
            # The gap is the other answer, which the median would erase.
            self.fill, self.marks_gaps = float(self.fill == 0), False
        return self

    def refitted(self, table: Table, rows: np.ndarray) -> Self:
        return replace(self).fitted(table, rows)

    def encode(self, table: Table) -> np.ndarray:
        gaps = np.isnan(values := self.values(table))
        features = self.features(np.where(gaps, self.fill, values) if gaps.any() else values)
        features += [gaps] * self.marks_gaps
        return np.column_stack(features) if len(features) > 1 else features[0][:, None]

    def oddities(self, table: Table) -> dict[Oddity, int]:
        values, far = self.values(table), 0
        if self.span is not None and self.scalable()[0]:
            low, high = min(*self.span, self.fill), max(*self.span, self.fill)
            far = int(((values < low - (high - low)) | (values > high + (high - low))).sum())
        is_filled = self.span is None or self.span[0] <= self.fill <= self.span[1]
        return {"filled" if is_filled else "empty": int(np.isnan(values).sum()), "far": far}

    def detail(self) -> str:
        return f"a gap becomes {self.fill:.6g}{' and is marked' if self.marks_gaps else ''}"

    def feature_names(self) -> list[str]:
        return self.value_names() + [f"{self.name} (gap)"] * self.marks_gaps

    def scalable(self) -> list[bool]:
        return [place == 0 for place in range(len(self.feature_names()))]


@dataclass
class Number(Quantity):
    kind = "number"
    may_be_flag = True
    decimal: Mark

    @classmethod
    def fit(cls, table: Table, name: str, rows: np.ndarray) -> Self:
        return cls(name, "," if read_with_mark(table, name)[1] == "," else ".").fitted(table, rows)

    def values(self, table: Table) -> np.ndarray:
        return read_numbers(table, self.name, self.decimal)

    def detail(self) -> str:
        remarks = ["decimal comma"] * (self.decimal == ",") + ["moves with time"] * self.trend
        return "; ".join([*remarks, super().detail()])


def looks_boolean(labels: list[str]) -> bool:
    """Whether these are the words for yes and no. NO alone is Norway, and F alone is female."""
    words = {label.casefold() for label in labels} - GAPS
    if not words or not words <= TRUTH.keys():
        return False
    return any(words >= set(pair) for pair in BOOLEAN_WORDS) or bool(
        words & {"true", "false", "yes"}
    )


def read_booleans(table: Table, name: str, truth: Mapping[str, float] = TRUTH) -> np.ndarray:
    """A column as 0 and 1, NaN for a gap."""
    labels, codes = read_labels(table, name)
    words = [label.casefold() for label in labels]
    values = np.array([truth.get(word, np.nan if word in GAPS else -1.0) for word in words])[codes]
    if (strays := values < 0).any():
        problem = "is neither yes nor no. Correct the cell, or train with the column's type "
        raise table.fault(name, int(strays.argmax()), problem + "set to category in data.types.")
    return values


@dataclass
class Boolean(Quantity):
    kind = "boolean"
    may_be_flag = True

    @classmethod
    def fit(cls, table: Table, name: str, rows: np.ndarray) -> Self:
        return cls(name).fitted(table, rows)

    def fitted(self, table: Table, rows: np.ndarray) -> Self:
        self.fill = float(super().fitted(table, rows).fill > 0.5)
        return self

    def values(self, table: Table) -> np.ndarray:
        return read_booleans(table, self.name)

    def detail(self) -> str:
        return f"yes is 1; {super().detail()}"

    def scalable(self) -> list[bool]:
        return [False] * len(self.feature_names())
