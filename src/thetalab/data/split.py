"""Dividing rows among training, validation and test, or among folds."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from thetalab.data.columns.calendars import read_dates
from thetalab.data.columns.cells import read_labels
from thetalab.data.columns.dates import Duration
from thetalab.data.columns.infer import infer
from thetalab.data.columns.numerals import read_numbers
from thetalab.data.options import DataOptions
from thetalab.data.table import Table
from thetalab.data.wording import counted, quoted
from thetalab.errors import UserError

PARTS = ("train", "val", "test")
#: By part, the positions of its rows, ascending.
Division = dict[str, np.ndarray]


@dataclass(frozen=True)
class SplitColumn:
    """A column whose groups stay whole, or whose earliest times train."""

    name: str
    kind: Literal["group", "time"]
    #: Each row's group, or its time.
    values: np.ndarray
    #: Whether the times count days since 1970.
    are_dates: bool = False

    @classmethod
    def named(cls, table: Table, options: DataOptions) -> Self | None:
        """The column of data.group or data.time, which must have a value in every row."""
        if options.time:
            name = table.resolve(options.time, "time")
            return cls(name, "time", *times(table, name))
        if not options.group:
            return None
        labels, codes = read_labels(table, name := table.resolve(options.group, "group"))
        if "" in labels:
            row = int((codes == labels.index("")).argmax())
            raise table.fault(name, row, "names no group. Give every row one, to split by group.")
        return cls(name, "group", codes)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, values=self.values[rows])

    def units(self) -> np.ndarray:
        """Each row's place among the different values, from the lowest."""
        return np.unique(self.values, return_inverse=True)[1]

    def divide(self, shares: np.ndarray, seed: int) -> Division:
        """Each part that has a share gets at least one value."""
        units = self.units()
        if self.kind == "group":
            units = np.random.default_rng(seed).permutation(units.max() + 1)[units]
        sizes, wanted = np.bincount(units), np.flatnonzero(shares)
        if len(sizes) < len(wanted):
            raise UserError(
                f"{quoted(self.name)} has {counted(len(sizes), 'different value')}, too few to "
                f"split the rows into {len(wanted)} parts. Choose another column or data.split."
            )
        middles = (np.cumsum(sizes) - sizes / 2) / len(units)
        part_of_unit, start = np.empty(len(sizes), dtype=np.int8), 0
        for done, part in enumerate(wanted, start=1):
            stop = int(np.searchsorted(middles, shares[: part + 1].sum() / shares.sum()))
            stop = min(max(stop, start + 1), len(sizes) - (len(wanted) - done))
            part_of_unit[start:stop], start = part, stop
        return _by_part(part_of_unit[units])


def shares_beside(ready: Collection[str], options: DataOptions) -> np.ndarray:
    """data.split, without the parts that come ready-made."""
    return np.array(options.split) * [1, "val" not in ready, not {"val", "test"} & {*ready}]


def split_rows(
    table: Table, classes: np.ndarray | None, ready: list[str], options: DataOptions, seed: int
) -> Division:
    """Each part's row positions, ascending. The parts in `ready` come from elsewhere."""
    shares, by = shares_beside(ready, options), SplitColumn.named(table, options)
    return by.divide(shares, seed) if by else divide_at_random(len(table), shares, seed, classes)


def divide_at_random(
    count: int,
    shares: np.ndarray,
    seed: int,
    classes: np.ndarray | None = None,
    copies: np.ndarray | None = None,
) -> Division:
    """Classes keep their proportions. `copies` has the first row that each row repeats."""
    copies = np.arange(count) if copies is None else copies
    sizes = np.bincount(copies, minlength=count)
    order, least = np.random.default_rng(seed).permutation(count), 1
    order = order[sizes[order] > 0]
    if classes is not None:
        order, least = interleaved(order, classes), len(np.unique(classes[order]))
    ends = np.rint(np.cumsum(shares) / shares.sum() * count)
    middles = np.cumsum(sizes[order]) - sizes[order] / 2
    part_of = np.empty(count, dtype=np.int8)
    part_of[order] = np.searchsorted(ends, middles)
    part_of[order[:least]] = 0
    return _by_part(part_of[copies])


def interleaved(order: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """An order that starts with one row of each class and then keeps their proportions."""
    by_class = order[np.argsort(classes[order], kind="stable")]
    sizes = np.bincount(classes[order])
    rank = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    progress = np.where(rank == 0, 0, (rank + 0.5) / np.repeat(sizes, sizes))
    return by_class[np.argsort(progress, kind="stable")]


def deal_folds(y: np.ndarray, ties: np.ndarray, group: np.ndarray | None, k: int) -> np.ndarray:
    """Each row's fold, of k. A group stays whole, so fewer than k groups leave some folds empty.

    Dealt in order of target, and among equals of `ties`, every fold has its share of each class
    and of large values.
    """
    if group is None:
        return np.lexsort((ties, y)).argsort() % k
    _, first, unit, sizes = np.unique(group, True, True, True)
    return deal_folds(np.bincount(unit, y) / sizes, ties[first], None, k)[unit]


def moments(table: Table, name: str) -> np.ndarray:
    """Each row's place among the different times, from the earliest."""
    return np.unique(times(table, name)[0], return_inverse=True)[1]


def times(table: Table, name: str) -> tuple[np.ndarray, bool]:
    """Each row's time as a number, and whether that counts days since 1970."""
    rows = np.arange(len(table))
    kind = infer(table, name, rows, keep=True)
    if are_dates := kind not in ("time", "duration", "number", "label"):
        values = read_dates(table, name)[0]
    elif kind in ("time", "duration"):
        values = Duration.fit(table, name, rows).values(table)
    else:
        values = read_numbers(table, name)
    if (gaps := np.isnan(values)).any():
        raise table.fault(name, int(gaps.argmax()), "is no time. Every row needs one, to be split.")
    return values, are_dates


def _by_part(part_of: np.ndarray) -> Division:
    parts = {part: np.flatnonzero(part_of == index) for index, part in enumerate(PARTS)}
    return {part: rows for part, rows in parts.items() if len(rows)}
