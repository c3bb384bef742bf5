"""Quantities, yes-or-no columns, and products and ratios of named columns."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar, Literal, Self

import numpy as np

from thetalab.data.columns.base import Column, Unusual
from thetalab.data.columns.cells import MISSING_MARKS, read_labels
from thetalab.data.columns.notation import Notation, read_on_scale
from thetalab.data.columns.numerals import read_figures
from thetalab.data.table import Table
from thetalab.errors import UserError, counted, listing, quoted

Mark = Literal[".", ","]
BOOLEAN_WORDS = [("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"), ("否", "是")]
TRUTH = {
    word: float(value)
    for pair in [*BOOLEAN_WORDS, ("0", "1"), ("0.0", "1.0")]
    for value, word in enumerate(pair)
}


def mark_of(table: Table, name: str) -> Mark:
    return "," if read_figures(table, name).mark == "," else "."


def median(present: np.ndarray, weights: np.ndarray | None) -> float:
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
    marks_missing: bool = False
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
        missing = np.isnan(values := self.values(table)[rows])
        present, weights, repeats = values[~missing], table.weights_of(rows), table.repeats_of(rows)
        count = missing.sum() if repeats is None else repeats[missing].sum()
        self.marks_missing = bool(count > 1)  # a single gap would be learned by heart
        self.span, self.fill = [0.0, 0.0], 0.0
        if len(present):
            self.span = [float(present.min()), float(present.max())]
            self.fill = median(present, None if weights is None else weights[~missing])
        is_sole = self.may_be_flag and len(present) > 0 and self.span[0] == self.span[1]
        if is_sole and (self.marks_missing or (count and self.fill in (0, 1))):
            # The gap is the other answer, which the median would erase.
            self.fill, self.marks_missing = float(self.fill == 0), False
        return self

    def refitted(self, table: Table, rows: np.ndarray) -> Self:
        return replace(self).fitted(table, rows)

    def encode(self, table: Table) -> np.ndarray:
        return self.encode_values(self.values(table))

    def encode_values(self, values: np.ndarray) -> np.ndarray:
        missing = np.isnan(values)
        features = self.features(np.where(missing, self.fill, values) if missing.any() else values)
        features += [missing] * self.marks_missing
        return np.column_stack(features) if len(features) > 1 else features[0][:, None]

    def unusual_cells(self, table: Table) -> dict[Unusual, int]:
        values, far = self.values(table), 0
        if self.span is not None and self.scalable()[0]:
            low, high = min(*self.span, self.fill), max(*self.span, self.fill)
            far = int(((values < low - (high - low)) | (values > high + (high - low))).sum())
        is_filled = self.span is None or self.span[0] <= self.fill <= self.span[1]
        return {"filled" if is_filled else "empty": int(np.isnan(values).sum()), "far": far}

    def detail(self) -> str:
        return f"a gap becomes {self.fill:.6g}{' and is marked' if self.marks_missing else ''}"

    def feature_names(self) -> list[str]:
        return self.value_names() + [f"{self.name} (gap)"] * self.marks_missing

    def scalable(self) -> list[bool]:
        return [place == 0 for place in range(len(self.feature_names()))]


@dataclass
class Number(Quantity):
    kind = "number"
    may_be_flag = True
    decimal: Mark
    notation: Notation | None

    @classmethod
    def fit(cls, table: Table, name: str, rows: np.ndarray) -> Self:
        return cls(name, mark_of(table, name), Notation.fit(table, name)).fitted(table, rows)

    def fitted(self, table: Table, rows: np.ndarray) -> Self:
        self.notation = self.notation and self.notation.measured(self.values(table), rows)
        return super().fitted(table, rows)

    def values(self, table: Table) -> np.ndarray:
        return read_on_scale(table, self.name, self.decimal, self.notation)

    def detail(self) -> str:
        remarks = ["decimal comma"] * (self.decimal == ",") + ["moves with time"] * self.trend
        if self.notation and self.notation.unit:
            remarks.insert(0, f"in {self.notation.unit}")
        return "; ".join([*remarks, super().detail()])


def looks_boolean(labels: list[str]) -> bool:
    """Whether these are the words for yes and no. NO alone is Norway, and F alone is female."""
    if any(word not in TRUTH and word not in MISSING_MARKS for word in map(str.casefold, labels)):
        return False
    words = {label.casefold() for label in labels}
    return any(words >= set(pair) for pair in BOOLEAN_WORDS) or bool(
        words & {"true", "false", "yes"}
    )


def read_booleans(table: Table, name: str, truth: Mapping[str, float] = TRUTH) -> np.ndarray:
    """A column as 0 and 1, NaN for a gap."""
    labels, codes = read_labels(table, name)
    words = [label.casefold() for label in labels]
    values = np.array(
        [truth.get(word, np.nan if word in MISSING_MARKS else -1.0) for word in words]
    )[codes]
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


@dataclass
class Factor:
    column: str
    divides: bool
    decimal: Mark
    notation: Notation | None

    def values(self, table: Table) -> np.ndarray:
        return read_on_scale(table, self.column, self.decimal, self.notation)


def _factors(table: Table, name: str, formula: str) -> list[Factor]:
    pieces = ["*", *re.split("([*×/÷])", formula)]  # sign, name, sign, name, ...
    factors, start = [], 1
    while start < len(pieces):
        # The longest name wins, so that a column may be called km/h.
        for stop in range(len(pieces), start, -2):
            if (column := table.find("".join(pieces[start:stop]).strip())) is not None:
                break
        else:
            raise UserError(
                f"The derived column {quoted(name)} uses {quoted(pieces[start].strip())}, which is "
                f"not a column of {table.source}. Join column names with * and /, such as "
                f"length*width. The columns are {listing(table.columns, 30)}."
            )
        mark, notation = mark_of(table, column), Notation.fit(table, column)
        factors.append(Factor(column, pieces[start - 1] in "/÷", mark, notation))
        start = stop + 1
    return factors


@dataclass
class Derived(Quantity):
    kind = "derived"
    factors: list[Factor]

    @classmethod
    def fit(cls, table: Table, name: str, rows: np.ndarray, formula: str) -> "Derived":
        if table.find(name) is not None:
            raise UserError(f"{table.source} already has {quoted(name)}; rename the derived one.")
        return cls(name, _factors(table, name, formula)).fitted(table, rows)

    def fitted(self, table: Table, rows: np.ndarray) -> Self:
        self.factors = [
            replace(f, notation=f.notation and f.notation.measured(f.values(table), rows))
            for f in self.factors
        ]
        return super().fitted(table, rows)

    def values(self, table: Table) -> np.ndarray:
        result, complete = np.ones(len(table)), np.ones(len(table), dtype=bool)
        with np.errstate(all="ignore"):
            for factor in self.factors:
                values = factor.values(table)
                result = result / values if factor.divides else result * values
                complete &= ~np.isnan(values)
        if undefined := int((complete & ~np.isfinite(result)).sum()):
            table.note(
                f"{quoted(self.name)} divides by zero or overflows in {counted(undefined, 'row')}, "
                "where it is filled like a gap."
            )
        return np.where(np.isfinite(result), result, np.nan)

    def detail(self) -> str:
        terms = [f"{'÷' if factor.divides else '×'} {factor.column}" for factor in self.factors]
        return " ".join(terms)[2:]

    def sources(self) -> list[str]:
        return [factor.column for factor in self.factors]
