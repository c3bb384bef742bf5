"""Columns that a random split cuts across: ids that repeat, and dates."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from thetalab.data.columns.calendars import read_dates
from thetalab.data.columns.categories import FEW_VALUES
from thetalab.data.columns.cells import GAPS, read_labels
from thetalab.data.columns.dates import Date
from thetalab.data.columns.infer import PERSON_NAME, infer, named_as_id
from thetalab.data.columns.numbers import Number
from thetalab.data.columns.numerals import plain_numbers
from thetalab.data.encoder import Encoder
from thetalab.data.split import SplitColumn
from thetalab.data.table import Table, fold
from thetalab.data.trends import is_unix_time
from thetalab.errors import UserError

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
    is_missing = np.array([label.casefold() in GAPS for label in labels])[codes]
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
