"""Dates and times: a trend, and the cycles of the year, week and day."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

import numpy as np
import pyarrow as pa

from thetalab.data.columns.base import Column
from thetalab.data.columns.cells import distinct, without_gaps
from thetalab.data.columns.numbers import filled, median
from thetalab.data.table import Table

Cycle = Literal["year", "week", "day"]
CYCLE_DAYS: dict[Cycle, float] = {"year": 365.2425, "week": 7, "day": 1}
MONTH_NAMES = "january february march april may june july august september october november "
MONTHS = {
    name[:length]: number
    for number, name in enumerate((MONTH_NAMES + "december").split(), start=1)
    for length in (3, 4, None)
}
CLOCK = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?P<zone>[+-]\d\d(?::?\d\d)?)?)?"
)
YEAR, DAY, WORD = r"(?P<year>\d{4}|\d\d)", r"(?P<day>\d\d?)(?:st|nd|rd|th)?", "(?P<month>[a-z]+)"
FORMS = [
    re.compile(form + CLOCK, re.ASCII)
    for form in (
        r"(?P<year>\d{4})[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)日?",
        r"(?P<year>(?:19|20)\d\d)[-/年](?P<month>\d\d)月?",
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
        r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
        rf"(?P<first>\d\d?)[-/](?P<next>\d\d?)[-/]{YEAR}",
        rf"(?:[a-z]+, )?{DAY}[- ]{WORD}\.?,?[- ]{YEAR}",
        rf"(?:[a-z]+, )?{WORD}\.? {DAY},? {YEAR}",
    )
]
COMPACT = re.compile(r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)" + CLOCK, re.ASCII)


def _fields(text: str, forms: list[re.Pattern[str]]) -> dict[str, str] | None:
    text = text.lower()
    for form in forms:
        if match := form.fullmatch(text):
            fields = match.groupdict()
            month = fields.get("month", "1")
            return fields if month.isdigit() or month in MONTHS else None
    return None


def looks_like_date(text: str) -> bool:
    return _fields(text, FORMS) is not None


def _days(fields: dict[str, str] | None, day_first: bool) -> float:
    """Days since 1970 in UTC, or NaN if there is no such date."""
    if fields is None:
        return np.nan
    if "first" in fields:
        day, month = (fields["first"], fields["next"])[:: 1 if day_first else -1]
    else:
        day, month = fields.get("day", "1"), fields["month"]
    year, hour = int(fields["year"]), int(fields["hour"] or 0)
    if len(fields["year"]) == 2:
        year += 1900 if year >= 69 else 2000
    if fields["half"]:
        hour = hour % 12 + 12 * (fields["half"] == "pm")
    try:
        number, minute = MONTHS.get(month) or int(month), int(fields["minute"] or 0)
        seconds = datetime(year, number, int(day), hour, minute, tzinfo=UTC).timestamp()
    except ValueError:
        return np.nan
    if zone := (fields["zone"] or "").replace(":", ""):
        seconds -= int(zone[0] + "1") * (int(zone[1:3]) * 3600 + int(zone[3:] or 0) * 60)
    return (seconds + float(fields["second"] or 0)) / 86400


def read_dates(
    table: Table, name: str, usual: bool | None = None
) -> tuple[np.ndarray, bool | None]:
    """A column as days since 1970, NaN for a gap, and whether the day came before the month."""
    if ("dates", name) not in table.cache:
        order = usual if table.day_first is None else table.day_first
        text = without_gaps(table[name])
        try:
            moments = text.cast(pa.timestamp("us")).cast(pa.int64())
            result = moments.cast(pa.float64(), safe=False).to_numpy() / 1e6 / 86400, order
        except pa.ArrowInvalid:
            result = _parse(table, name, *distinct(text), order)
        table.cache["dates", name] = result
    return table.cache["dates", name]


def _parse(
    table: Table, name: str, labels: list[str], codes: np.ndarray, order: bool | None
) -> tuple[np.ndarray, bool | None]:
    forms = [*FORMS, COMPACT]
    orders = [True, False] if order is None else [order]
    parsed = (_fields(label, forms) for label in labels)
    days = np.array([[_days(fields, first) for first in orders] for fields in parsed])
    strays = np.isnan(days) & np.array([label != "" for label in labels])[:, None]
    best = int(strays.sum(axis=0).argmin())
    if strays[:, best].any():
        problem = "is not a date, or has its day and month the other way round. Correct or empty "
        problem += "the cell, set data.day_first, or train with another type in data.types."
        raise table.fault(name, int(strays[codes, best].argmax()), problem)
    if order is None and not strays.any():
        if (differs := np.abs(days[:, 0] - days[:, 1]) > 0).any():
            problem = "could be day/month or month/day. Set data.day_first=true or false."
            raise table.fault(name, int(differs[codes].argmax()), problem)
        return days[codes, 0], None
    return days[codes, best], orders[best]


@dataclass
class Date(Column):
    kind = "date"
    fill: float
    day_first: bool | None
    cycles: list[Cycle]

    @classmethod
    def fit(cls, table: Table, name: str, rows: np.ndarray) -> "Date":
        days, day_first = read_dates(table, name)
        seen = days[rows][~np.isnan(days[rows])]
        # A cycle that training has not seen through would only repeat the trend.
        cycles = [
            cycle
            for cycle, length in CYCLE_DAYS.items()
            if len(seen) and np.ptp(seen) >= 0.9 * length and np.ptp(seen % length) > 1e-6
        ]
        return cls(name, median(seen), day_first, cycles)

    def encode(self, table: Table) -> np.ndarray:
        days = filled(read_dates(table, self.name, self.day_first)[0], self.fill)
        angles = [2 * np.pi * (days / CYCLE_DAYS[cycle] % 1) for cycle in self.cycles]
        return np.hstack([days, *(wave(angle) for angle in angles for wave in (np.sin, np.cos))])

    def detail(self) -> str:
        order = {True: "day first; ", False: "month first; ", None: ""}[self.day_first]
        cycles = f", and place in the {', '.join(self.cycles)}" if self.cycles else ""
        return f"{order}days since 1970{cycles}"

    def feature_names(self) -> list[str]:
        waves = [f"{cycle} {wave}" for cycle in self.cycles for wave in ("sin", "cos")]
        return [f"{self.name} ({part})" for part in ["days", *waves]]

    def scalable(self) -> list[bool]:
        return [True] + [False] * 2 * len(self.cycles)
