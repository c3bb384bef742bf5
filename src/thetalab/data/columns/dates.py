"""Dates, times of day and durations: a count, and waves for the cycles that it goes through."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from thetalab.data.columns.calendars import Convention, read_dates
from thetalab.data.columns.cells import is_text, read_labels
from thetalab.data.columns.clocks import DAY, Lead, lead_of, read_seconds
from thetalab.data.columns.numbers import Quantity
from thetalab.data.columns.numerals import read_numbers
from thetalab.data.table import Table

Cycle = Literal["year", "week", "day"]
CYCLE_DAYS: dict[Cycle, float] = {"year": 365.2425, "week": 7, "day": 1}
MOST_HARMONICS = 4


def _cycles(days: np.ndarray) -> list[Cycle]:
    seen = np.unique(days[~np.isnan(days)])
    # A cycle that training has not seen through would only repeat the trend, and one that the
    # dates step over, as months step over the week, would be noise.
    return [
        cycle
        for cycle, length in CYCLE_DAYS.items()
        if len(seen) > 1
        and np.ptp(seen) >= 0.9 * length
        and np.ptp(seen % length) > 1e-6
        and (cycle == "day" or np.diff(seen).min() < 0.9 * length)
    ]


@dataclass
class Date(Quantity):
    kind = "date"
    day_first: bool | None
    first_year: int
    cycles: list[Cycle]
    #: Whether the count of days is a feature, or only the cycles are.
    with_days: bool = True
    #: Waves of a year, of half a year, of a third, ..., so that a season can have any shape.
    year_harmonics: int = 1

    @classmethod
    def fit(cls, table: Table, name: str, rows: np.ndarray) -> Self:
        days, written = read_dates(table, name)
        column = cls(name, written.day_first, 0, _cycles(days[rows])).fitted(table, rows)
        column.trend = True
        column.first_year = written.first_year or 1920 + int(column.fill // CYCLE_DAYS["year"])
        return column

    def refitted(self, table: Table, rows: np.ndarray) -> Self:
        column, cycles = super().refitted(table, rows), _cycles(self.values(table)[rows])
        if cycles or self.with_days:  # or no feature would be left
            column.cycles = cycles
        return column

    def values(self, table: Table) -> np.ndarray:
        return read_dates(table, self.name, Convention(self.day_first, self.first_year))[0]

    def periods(self) -> list[float]:
        return list(self._waves().values())

    def _waves(self) -> dict[str, float]:
        """By name, the days that each takes."""
        higher = range(2, self.year_harmonics + 1) if "year" in self.cycles else ()
        waves: dict[str, float] = {cycle: CYCLE_DAYS[cycle] for cycle in self.cycles}
        return waves | {f"year/{k}": CYCLE_DAYS["year"] / k for k in higher}

    def value_names(self) -> list[str]:
        waves = [f"{cycle} {wave}" for cycle in self._waves() for wave in ("sin", "cos")]
        return [f"{self.name} ({part})" for part in ["days"] * self.with_days + waves]

    def scalable(self) -> list[bool]:
        return [self.with_days and flag for flag in super().scalable()]

    def detail(self) -> str:
        order = {True: "day first; ", False: "month first; ", None: ""}[self.day_first]
        parts = ["days since 1970"] * self.with_days
        parts += [f"place in the {', '.join(self.cycles)}"] if self.cycles else []
        return order + ", and ".join(parts)


@dataclass
class Duration(Quantity):
    kind = "duration"
    lead: Lead

    @classmethod
    def fit(cls, table: Table, name: str, rows: np.ndarray) -> Self:
        return cls(name, lead_of(read_labels(table, name)[0])).fitted(table, rows)

    def values(self, table: Table) -> np.ndarray:
        if is_text(table[self.name]):
            return read_seconds(table, self.name, self.lead)
        return read_numbers(table, self.name)  # typed durations arrive as seconds

    def detail(self) -> str:
        short = "; 12:30 is minutes and seconds" if self.lead == "minutes" else ""
        return f"seconds{short}; {super().detail()}"


@dataclass
class TimeOfDay(Duration):
    kind = "time"
    #: Waves of 24 hours, of 12, of 8, ..., so that a day can have several peaks.
    harmonics: int = 1

    @classmethod
    def fit(cls, table: Table, name: str, rows: np.ndarray) -> Self:
        return cls(name, "hours").fitted(table, rows)

    def fitted(self, table: Table, rows: np.ndarray) -> Self:
        hours = np.unique(self.values(table)[rows] // 3600)
        self.harmonics = int(np.clip(len(hours) // 5, 1, MOST_HARMONICS))
        return super().fitted(table, rows)

    def periods(self) -> list[float]:
        return [DAY / k for k in range(1, self.harmonics + 1)]

    def value_names(self) -> list[str]:
        periods = [f"{24 // k} h" for k in range(1, self.harmonics + 1)]
        waves = [f"{period} {wave}" for period in periods for wave in ("sin", "cos")]
        return [f"{self.name} ({part})" for part in ["seconds", *waves]]

    def detail(self) -> str:
        return "seconds since midnight, and place in the day"
