"""Dividing rows into parts or folds, and finding the ids and dates that a division cuts across."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal, Self

import numpy as np

from thetalab.data.columns.calendars import read_dates
from thetalab.data.columns.categories import FEW_VALUES
from thetalab.data.columns.cells import MISSING_MARKS, read_labels
from thetalab.data.columns.dates import Date, Duration
from thetalab.data.columns.infer import PERSON_NAME, infer, named_as_id
from thetalab.data.columns.numbers import Number
from thetalab.data.columns.numerals import plain_numbers, read_numbers
from thetalab.data.encoder import Encoder
from thetalab.data.fitting import is_unix_time
from thetalab.data.options import DataOptions
from thetalab.data.table import Table, fold
from thetalab.errors import UserError, counted, quoted

PARTS = ("train", "val", "test")
#: By part, the positions of its rows, ascending.
Division = dict[str, np.ndarray]
#: Each costs a fit.
_MOST_IDS, _MOST_DATES = 3, 2
_FEWEST_ROWS, _FEWEST_VALUES, _SAMPLE = 30, 5, 200
_SUBJECT = re.compile(
    r"(subject|subj|patient|participant|respondent|person|individual|student|employee|customer"
    r"|client|user|member|account|household|speaker|author|player|animal|store|shop|site|school"
    r"|hospital|company|firm|device|machine|engine|sensor|session|batch)"
    r"[\W_]*(id|key|code|no|nr|num|number|name)?\.?|.+#"
)
_CODE = re.compile(r"[^\W\d]{1,12}[-_ #]?\d+|0\d+|\d{16,}|(?=.*\d)(?=.*[a-f])[\da-f-]{8,}", re.I)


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
    if (missing := np.isnan(values)).any():
        raise table.fault(
            name, int(missing.argmax()), "is no time. Every row needs one, to be split."
        )
    return values, are_dates


def _by_part(part_of: np.ndarray) -> Division:
    parts = {part: np.flatnonzero(part_of == index) for index, part in enumerate(PARTS)}
    return {part: rows for part, rows in parts.items() if len(rows)}


def other_splits(table: Table, encoder: Encoder) -> list[SplitColumn]:
    """A column that is not learned from counts too, as others may tell its values apart."""
    if len(table) < _FEWEST_ROWS or table.matrix is not None:
        return []
    names = [name for name in table.columns if name not in (encoder.target, encoder.weight)]
    dates = list(islice(_dates(table.aside(), encoder, names), _MOST_DATES))
    names.sort(key=lambda name: not _names_a_subject(name))
    ids = (_as_id(table, name) for name in names if all(name != date.name for date in dates))
    return [*islice(filter(None, ids), _MOST_IDS), *dates]


def groups_in(table: Table, name: str) -> np.ndarray:
    """Each row's group. A row without a value is a group of its own."""
    labels, codes = read_labels(table, name)
    is_missing = np.array([label.casefold() in MISSING_MARKS for label in labels])[codes]
    return np.where(is_missing, len(labels) + np.arange(len(table)), codes)


def _names_a_subject(name: str) -> bool:
    return named_as_id(name) or bool(_SUBJECT.fullmatch(fold(name)))


def _as_id(table: Table, name: str) -> SplitColumn | None:
    plain, is_named = plain_numbers(table, name), _names_a_subject(name)
    if plain is not None and (not is_named or (plain[0] % 1 > 0).any()):
        return None
    labels = [label for label in read_labels(table, name)[0][:_SAMPLE] if label]
    if not is_named and not PERSON_NAME.fullmatch(fold(name)):
        codes = sum(bool(_CODE.fullmatch(label)) for label in labels)
        if codes <= max(FEW_VALUES, 0.9 * len(labels)):
            return None
    sizes = np.bincount(groups := groups_in(table, name))
    repeats = len(labels) >= _FEWEST_VALUES and sizes[sizes > 1].sum() >= len(table) / 4
    return SplitColumn(name, "group", groups) if repeats else None


def _dates(table: Table, encoder: Encoder, names: list[str]) -> Iterator[SplitColumn]:
    """A row without a date is among the earliest, so that it is not scored as a later one."""
    learned, sample = {c.name: c for c in encoder.columns}, np.arange(min(len(table), _SAMPLE))
    for name in names:
        column, values = learned.get(name), np.empty(0)
        if isinstance(column, Date) or (isinstance(column, Number) and is_unix_time(column)):
            values = column.values(table)
        elif column is None and infer(table, name, sample, keep=True) == "date":
            with suppress(UserError):  # it may have been dropped because it cannot be read
                values = read_dates(table, name)[0]
        known = values[~np.isnan(values)]
        if len(known) > len(table) / 2 and len(np.unique(known)) >= _FEWEST_VALUES:
            values = np.nan_to_num(values, nan=known.min())
            yield SplitColumn(name, "time", values, not isinstance(column, Number))
