"""Rows as their owner knows them: by their ids, and with values in the columns' own terms."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

import numpy as np

from thetalab.data.columns.base import Column
from thetalab.data.columns.dates import Date, Duration
from thetalab.data.columns.infer import infer
from thetalab.data.columns.numbers import Boolean, Number, Quantity
from thetalab.data.encoder import Encoder
from thetalab.data.fitting import NOT_LEARNED
from thetalab.data.table import Table
from thetalab.errors import UserError

_NAMES_ROWS = (NOT_LEARNED["identifier"], "counts the rows", "named in data.group")


def id_columns(encoder: Encoder, table: Table, given: Sequence[str] = ()) -> list[str]:
    """Those of data.ids, or else the format's own, or else whichever identify the rows."""
    given = given or [name for name, why in encoder.unused.items() if why == "named in data.ids"]
    found = []
    for name, why in {} if given or table.ids else encoder.unused.items():
        with suppress(UserError):  # a column that was left out may hold anything
            if why in _NAMES_ROWS or (
                why == "not in data.features"
                and infer(table.aside(), table.resolve(name), np.arange(len(table))) == "identifier"
            ):
                found.append(name)
    return [own for name in given or table.ids or found if (own := table.find(name))]


def feature_spans(encoder: Encoder) -> Iterator[tuple[Column, slice]]:
    """Each column, with the place of its features among all."""
    stop = 0
    for column in encoder.columns:
        yield column, slice(stop, stop := stop + len(column.scalable()))


def as_cell(column: Quantity, value: float) -> float | str | None:
    """A quantity for a spreadsheet: a number stays one, and a date or a time is written out."""
    if np.isnan(value):
        return None
    if isinstance(column, Boolean):
        return "yes" if value > 0.5 else "no"
    if isinstance(column, Date):
        moment = datetime(1970, 1, 1) + timedelta(minutes=round(value * 24 * 60))
        return moment.isoformat(" ", "minutes") if "day" in column.cycles else str(moment.date())
    if isinstance(column, Duration):
        minutes, seconds = divmod(round(abs(value), 3), 60)
        clock = f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
        return "-" * bool(value < 0) + clock
    return float(value)


def in_words(column: Quantity, value: float) -> str:
    """A quantity for a sentence, with its unit if it was written with one."""
    if not isinstance(cell := as_cell(column, value), float):
        return cell or "empty"
    unit = column.notation.unit if isinstance(column, Number) and column.notation else ""
    return f"{figure(cell)} {unit or ''}".strip()


def figure(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.5g}"


def percent(share: float) -> str:
    return f"{100 * share:.{2 if share < 0.995 else 3}g}%"
