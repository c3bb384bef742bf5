"""Columns that move with time, whose later values lie outside any range that training can see."""

import re
from collections.abc import Container

import numpy as np

from thetalab.data.columns.base import Column
from thetalab.data.columns.dates import CYCLE_DAYS, Date
from thetalab.data.columns.numbers import Number
from thetalab.data.table import Table, fold

FEWEST_MOMENTS, SAMPLE = 10, 2000
MOST_YEAR_HARMONICS = 6  # enough for any twelve months
TIME_NAME = re.compile(r".*(time|date|epoch|stamp).*|(.*[\W_])?(ts|at|t)")


def mark_trends(
    columns: list[Column], table: Table, rows: np.ndarray, time: str | None, exempt: Container[str]
) -> None:
    """Mark the numbers that are the time, and those that only grow or only shrink as it passes.

    `time` is the column that the rows are split by.
    """
    numbers = [c for c in columns if isinstance(c, Number) and c.name not in exempt]
    clocks: list[Date | Number] = [column for column in columns if isinstance(column, Date)]
    for column in numbers:
        # The curve of a sole column is the whole model, and is meant to go on.
        column.trend = is_unix_time(column) or (column.name == time and len(columns) > 1)
        clocks += [column] * column.trend
    for clock in clocks:
        times = clock.values(table)
        for column in numbers:
            tests = (rows[:: 1 + len(rows) // SAMPLE], rows)  # most fail on a sample
            column.trend |= all(_follows(column.values(table)[r], times[r]) for r in tests)


def mark_season(columns: list[Column], table: Table, rows: np.ndarray, time: str | None) -> None:
    """A forecast needs the shape of the year, which the time shows once it has spanned two."""
    for column in columns:
        if isinstance(column, Date) and column.name == time:
            days, year = np.unique(column.values(table)[rows]), CYCLE_DAYS["year"]
            column.year_harmonics = 1
            if len(days) > 1 and np.ptp(days) > 1.9 * year:
                steps = round(year / np.median(np.diff(days)))
                column.year_harmonics = int(np.clip(steps // 2, 1, MOST_YEAR_HARMONICS))


def is_unix_time(column: Number) -> bool:
    low, high = column.span or (0, 0)
    # Without a telling name, only the years 2001 to 2039 are taken for one.
    first, last = (6e8, 4e9) if TIME_NAME.fullmatch(fold(column.name)) else (1e9, 2.2e9)
    whole = low % 1 == 0 == high % 1 or first < 1e9
    return whole and any(first * unit < low and high < last * unit for unit in (1, 1e3, 1e6, 1e9))


def _follows(values: np.ndarray, times: np.ndarray) -> bool:
    present = ~np.isnan(values + times)
    values, times = values[present], times[present]
    if len(np.unique(times)) < FEWEST_MOMENTS or values.min() == values.max():
        return False
    elapsed = (times - times.min()) / np.ptp(times)
    correlation = np.corrcoef(values / abs(values).max(), elapsed)[0, 1]
    if abs(correlation) < 0.5:  # as of a flag that was raised on the last day
        return False
    values = values * np.sign(correlation)
    return bool((np.diff(values[np.lexsort((values, times))]) >= 0).all())
