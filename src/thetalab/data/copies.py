"""Rows that repeat one another. A model that is tested on copies of its training rows can recite.

Not every repeat is a copy. With three yes/no columns all rows repeat, and so will new ones, so
keeping them apart would score the model on a task that it never meets. Repeats count as copies
where chance does not explain them, and where their targets agree.
"""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from thetalab.data.columns.cells import read_labels
from thetalab.data.columns.infer import infer, is_counter, named_as_id
from thetalab.data.columns.numerals import plain_numbers
from thetalab.data.table import Matrix, Table

#: A repeat is put down to chance if independent columns would give so many rows like it.
_EXPECTED = 0.05
#: With fewer different rows, or more repeats of each, they are the few cases that there are.
_FEWEST_CASES, _MOST_REPEATS = 10, 50
_MOST_COLUMNS = 64  # of an array, past which it is compared by whole rows
_SAMPLE, _FEW_COLUMNS = 2000, 8


class Values(NamedTuple):
    """A column, as numbers that are equal where its cells are."""

    keys: np.ndarray
    #: Whether they stand for labels, which recur by their nature.
    are_labels: bool = False


def copies_in_table(
    table: Table, names: Sequence[str], y: np.ndarray | None, has_classes: bool
) -> np.ndarray | None:
    """For each row, the first that it is a copy of in these columns, or itself. None if none is."""
    if table.matrix is not None:
        return copies_in_matrix(table.matrix, y, has_classes)
    return _copies(list(_compared_columns(table, names).values()), y, has_classes)


def copies_in_matrix(x: Matrix, y: np.ndarray | None, has_classes: bool) -> np.ndarray | None:
    if sparse.issparse(x):
        x = sparse.csr_matrix(x)
        totals = np.append(np.uint64(0), row_keys([x.indices, x.data]).cumsum())
        return _copies([Values(np.diff(totals[x.indptr]))], y, has_classes)
    if x.shape[1] <= _MOST_COLUMNS:
        return _copies([Values(column) for column in x.T], y, has_classes)
    return _copies([Values(np.array([hash(row.tobytes()) for row in x]))], y, has_classes)


def telling_columns(table: Table, names: Sequence[str], y: np.ndarray) -> list[str]:
    """A few columns that tell a stream's rows apart, or none if its repeats are natural."""
    if not (columns := {} if table.matrix is not None else _compared_columns(table, names)):
        return []
    cases = _count(row_keys(column.keys for column in columns.values()))
    if cases < 0.95 * len(table) and _copies(list(columns.values()), y, True) is None:
        return []
    few = sorted(columns, key=lambda name: -_count(_bits(columns[name].keys)))[:_FEW_COLUMNS]
    return few if _count(row_keys(columns[name].keys for name in few)) == cases else list(columns)


def content_keys(table: Table, names: Sequence[str], seed: int) -> np.ndarray:
    """A hash of each row's cells, which is the same in any piece and any process."""

    def keys(name: str) -> np.ndarray:
        if (plain := plain_numbers(table, name)) is not None:
            return plain[0]
        labels, codes = read_labels(table, name)
        return np.array([zlib.crc32(label.encode()) for label in labels])[codes]

    return row_keys([np.array([seed]), *map(keys, names)])


def _compared_columns(table: Table, names: Sequence[str]) -> dict[str, Values]:
    """Without ids and counters, which a copy is given anew."""
    with ThreadPoolExecutor(pa.cpu_count()) as pool:  # Arrow parses outside the interpreter lock
        numbers = list(pool.map(partial(plain_numbers, table), names))
    columns, sample = dict[str, Values](), np.arange(0, len(table), 1 + len(table) // _SAMPLE)
    for name, plain in zip(names, numbers, strict=True):
        if plain is not None and not named_as_id(name):
            columns |= {} if is_counter(table, name) else {name: Values(plain[0])}
            continue
        labels, codes = read_labels(table, name)
        if len(labels) <= 0.95 * len(table) or infer(table.aside(), name, sample) != "identifier":
            is_prose = (
                len(labels) > _FEWEST_CASES
                and np.mean([text.count(" ") for text in labels[:50]]) >= 2
            )
            columns[name] = Values(codes, not is_prose)
    return columns


def row_keys(columns: Iterable[np.ndarray]) -> np.ndarray:
    """A 64-bit hash of each row, mixed as in SplitMix64."""
    key = np.full(1, 0x9E3779B97F4A7C15, dtype=np.uint64)
    for values in columns:
        key = key + _bits(values)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            key ^= key >> np.uint64(shift)
            key *= np.uint64(factor)
    return key


def _bits(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind != "f":
        return values.astype(np.uint64)
    return np.where(np.isnan(values), np.nan, values + np.float64(0)).view(np.uint64)  # no −0


def _count(keys: np.ndarray) -> int:
    """How many differ."""
    return 1 + int(np.count_nonzero(np.diff(np.sort(keys))))


def _copies(columns: list[Values], y: np.ndarray | None, has_classes: bool) -> np.ndarray | None:
    first = _unlikely_repeats(columns) if columns else None
    if first is None or y is None or _targets_agree(first, y):
        return first
    # These are separate observations of one case. A whole row that recurs may still be a copy.
    return None if has_classes else _unlikely_repeats([*columns, Values(y)])


def _unlikely_repeats(columns: list[Values]) -> np.ndarray | None:
    keys = row_keys(column.keys for column in columns)
    m, cases = len(keys), _count(keys)
    if not max(_FEWEST_CASES, m / _MOST_REPEATS) <= cases < m:
        return None
    _, first, case, counts = np.unique(keys, True, True, True)
    # A case that fills a good share of the file is sure to come again.
    repeated = np.flatnonzero((counts > 1) & (counts <= min(max(25, m / 20), 0.15 * m)))
    expected = np.full(len(repeated), float(m))
    for share in _shares(columns, first[repeated], counts[repeated], cases):
        expected *= share
        if not (expected >= _EXPECTED).any():
            break
    is_copy = np.isin(case, repeated[expected < _EXPECTED])
    return np.where(is_copy, first[case], np.arange(m)) if is_copy.any() else None


def _shares(
    columns: list[Values], rows: np.ndarray, counts: np.ndarray, cases: int
) -> Iterator[np.ndarray]:
    """By column, how common each row's value is.

    A measurement's own repeats count for at most one row, as far as different cases share values.
    """
    for keys, are_labels in columns:
        bits = _bits(keys)
        ordered = np.sort(bits)
        alike = ordered.searchsorted(bits[rows], "right") - ordered.searchsorted(bits[rows])
        own = 0 if are_labels else counts - 1 + _count(ordered) / cases
        yield (alike - own) / (len(keys) - own)


def _targets_agree(first: np.ndarray, y: np.ndarray) -> bool:
    """Whether repeats differ in their target at most half as often as any two rows do."""
    repeats = first != np.arange(len(y))
    shares = np.unique(y, return_counts=True)[1] / len(y)
    return bool(np.mean(y[repeats] != y[first[repeats]]) <= (1 - shares @ shares) / 2)
