"""Dates as people write them, read as days since 1970."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thetalab.data.columns.cells import distinct, null_where_missing
from thetalab.data.columns.clocks import CLOCK, DAY, ZONE, clock_seconds, plain, zone_of
from thetalab.data.table import Cells, Table
from thetalab.errors import listing, quoted

Fields = dict[str, str]
MONTH_NAMES = "january february march april may june july august september october november "
MONTHS = {
    name[:length]: number
    for number, name in enumerate((MONTH_NAMES + "december").split(), start=1)
    for length in (3, 4, None)
}
#: Two-digit years lie in the century that puts their middle no later than this.
LATEST_MIDDLE = 2035

_TIME = rf"(?:(?:[t:_]|-(?=\d\d\.\d\d\.)|,? (?:at |- )?){CLOCK}{ZONE})?"
_YEAR, _FULL = r"(?P<year>\d{4}|\d\d)", r"(?P<year>(?:19|20)\d\d)"
_DAY, _WORD = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<month>[a-z]+)\.?"
_WEEKDAY = r"(?:[a-z]+, |(?:mon|tue|wed|thu|fri|sat|sun)[a-z]* )?"
_MONTH = r"(?P<month>0?[1-9]|1[0-2])"
FORMS = [
    re.compile(form, re.ASCII)
    for form in (
        rf"(?P<year>\d{{4}})[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)日?{_TIME}",
        rf"{_FULL}[-/年](?P<month>\d\d)月?{_TIME}",
        rf"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{{4}}){_TIME}",
        rf"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d){_TIME}",
        rf"(?P<first>\d\d?)[-/](?P<next>\d\d?)[-/]{_YEAR}{_TIME}",
        rf"{_WEEKDAY}{_DAY}\.?[-/ ]?{_WORD},?[-/ ]?{_YEAR}{_TIME}",
        rf"{_WEEKDAY}{_WORD}[-/ ]{_DAY},?[-/ ]{_YEAR}{_TIME}",
        rf"{_FULL}[-/ ]{_WORD}[-/ ]{_DAY}{_TIME}",
        rf"{_WEEKDAY}{_WORD} {_DAY} {CLOCK}{ZONE} {_FULL}",
        rf"{_FULL}(?P<month>\d\d)(?P<day>\d\d) {CLOCK}{ZONE}",
        rf"{_FULL}(?P<month>\d\d)(?P<day>\d\d)t(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)?{ZONE}",
        # A month, a quarter or a week stands for its first day.
        rf"{_WORD},?[-/ ]?['’]?{_YEAR}",
        rf"{_YEAR}[-/ ]{_WORD}",
        rf"{_FULL}[-/年m]{_MONTH}月?",
        rf"{_MONTH}[-/]{_FULL}",
        r"(?P<month>0[1-9]|1[0-2])/(?P<year>\d\d)",
        rf"{_FULL}[-/ ]?q(?P<quarter>[1-4])",
        rf"q(?P<quarter>[1-4])[-/ ]?['’]?{_YEAR}",
        rf"{_FULL}-?w(?P<week>\d\d)",
    )
]
DOTTED_MONTH = r"(?P<month>0[1-9]|1[0-2])\.(?P<year>(?:19|20)\d\d)"
#: These are also numbers, and so are read only in a column that is known to hold dates.
NUMERIC_FORMS = [
    re.compile(form, re.ASCII)
    for form in (rf"(?P<year>\d{{4}})(?P<month>\d\d)(?P<day>\d\d){_TIME}", DOTTED_MONTH)
]
#: A named place is left out, as a few change their clocks within an hour.
_WITHIN_HOUR = (
    r"^(?P<before>(?:[^:]*\d,?[ tT]|\d\d?/?[A-Za-z]{3}/?\d{2,4}:)(?:[01]?\d|2[0-3]))"
    r":(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?(?P<after>(?:[^\d:.,/][^/]*)?)$"
)
_ABSENT = dict.fromkeys(["day", "hour", "minute", "second", "half", "offset", "zone"], "")


@dataclass(frozen=True)
class Convention:
    """What a column's cells leave open. None where nothing has settled it."""

    day_first: bool | None = None
    #: Two-digit years are of the hundred years from this one on.
    first_year: int | None = None


def _fields(text: str, forms: list[re.Pattern[str]] = FORMS) -> Fields | None:
    text = plain(text)
    for form in forms:
        if match := form.fullmatch(text):
            month = (fields := _ABSENT | match.groupdict()).get("month", "1")
            if month.isdigit() or month in MONTHS:
                return fields
    return None


def looks_like_date(text: str) -> bool:
    return _fields(text) is not None


def is_date(text: str) -> bool:
    return not np.isnan([_seconds(_fields(text), first, 1969) for first in (True, False)]).all()


def may_lack_year(text: str) -> bool:
    """Whether it is like Jan-21, which a spreadsheet also writes for the 21st of January."""
    return (fields := _fields(text)) is not None and _month_and_two_digits(fields)


def lack_year(labels: Iterable[str]) -> bool:
    """Whether they are like Jan-21, with numbers that run as the days of a month do."""
    found = [fields for label in labels if (fields := _fields(label))]
    if not found or not all(map(_month_and_two_digits, found)):
        return False
    numbers, months = [int(f["year"]) for f in found], {f["month"] for f in found}
    return _run_as_days(numbers) or (len(months) == 1 and 1 <= min(numbers) <= max(numbers) <= 31)


def _run_as_days(numbers: list[int]) -> bool:
    return 1 <= min(numbers, default=0) <= 7 and 28 <= max(numbers) <= 31


def _may_start_with_year(found: list[Fields]) -> bool:
    """Whether they are like 19-02-13, and their last figure runs as days do, not their first."""
    short = [
        f for f in found if len(f["year"]) == 2 and f.get("next", f.get("month", "")).isdigit()
    ]
    starts = [start for f in short if len(start := f.get("first", f["day"])) == 2]
    middles = [int(f.get("next") or f["month"]) for f in short]
    return (
        len(starts) == len(found)
        and _run_as_days([int(f["year"]) for f in short])
        and max(middles) <= 12
        and not _run_as_days(list(map(int, starts)))
    )


def _month_and_two_digits(fields: Fields) -> bool:
    return "month" in fields and not fields["day"] and len(fields["year"]) == 2


def _first_year(years: set[str]) -> int | None:
    """The start of the hundred years that keep these years together, if any has two digits."""
    short = sorted(int(year) for year in years if len(year) == 2)
    if not short:
        return None
    if full := [int(year) for year in years if len(year) == 4]:
        return int(np.median(full)) - 50
    missing = np.diff([short[-1] - 100, *short])
    middle = short[missing.argmax()] + (100 - int(missing.max())) // 2
    return LATEST_MIDDLE - (LATEST_MIDDLE - middle) % 100 - 49


def _seconds(fields: Fields | None, day_first: bool, first_year: int) -> float:
    """Since 1970 in UTC, or NaN if there is no such date."""
    if fields is None:
        return np.nan
    year = int(fields["year"])
    if len(fields["year"]) == 2:
        year = first_year + (year - first_year) % 100
    if "first" in fields:
        day, month = (fields["first"], fields["next"])[:: 1 if day_first else -1]
    else:
        day = fields["day"] or "1"
        month = fields.get("month") or str(3 * int(fields.get("quarter", 1)) - 2)
    try:
        date = datetime(year, MONTHS.get(month) or int(month), int(day))
        if "week" in fields:
            date = datetime.fromisocalendar(year, int(fields["week"]), 1)
        date += timedelta(seconds=clock_seconds(fields))
        zone = zone_of(fields["offset"] or None, fields["zone"] or None)
        return date.replace(tzinfo=zone or UTC).timestamp()
    except (ValueError, OverflowError):
        return np.nan


def read_dates(
    table: Table, name: str, usual: Convention | None = None
) -> tuple[np.ndarray, Convention]:
    """A column as days since 1970, NaN for a gap. `usual` is what training settled."""
    if ("dates", name) not in table.cache:
        usual = usual or Convention()
        if table.day_first is not None:
            usual = Convention(table.day_first, usual.first_year)
        text = null_where_missing(table[name])
        if (seconds := _iso_seconds(text)) is None:
            hours, early = _ends_of_hours(text)
            seconds, usual = _parse(table, name, *distinct(hours), usual)
            seconds -= early
        table.cache["dates", name] = seconds / DAY, usual
    return table.cache["dates", name]


def _iso_seconds(text: Cells) -> np.ndarray | None:
    """Arrow reads a column of ISO 8601 if every cell has an offset, or if none has."""
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            text.slice(0, 100).cast(kind)  # fails sooner
            moments = text.cast(kind).cast(pa.int64())
            return moments.cast(pa.float64(), safe=False).to_numpy() / 1e6
    return None


def _ends_of_hours(text: Cells) -> tuple[Cells, np.ndarray]:
    """Each time moved to its hour's last second, and by how many seconds.

    Few different cells are then left to parse. No hour is 59, so a cell whose first colon was not
    the clock's is refused, and not misread.
    """
    parts = pc.extract_regex(text, _WITHIN_HOUR)
    before, minute, second, after = (pc.struct_field(parts, place) for place in range(4))
    ends = pc.binary_join_element_wise(before, after, pa.scalar(":59:59", text.type))
    minutes, seconds = (
        pc.utf8_lpad(figures, 1, "0").cast(pa.float64()).fill_null(59).to_numpy()
        for figures in (minute, second)
    )
    return pc.coalesce(ends, text), 60 * (59 - minutes) + (59 - seconds)


def _doubt_about_year(labels: list[str], found: list[Fields], usual: Convention) -> str | None:
    remedy = "Write years with four digits, or add the column to data.drop."
    if _month_and_two_digits(found[0]) and lack_year(labels):
        return f"could be a month of a year, or a day without its year. {remedy}"
    if usual.day_first is None and _may_start_with_year(found):
        return f"could start with its year. If it does not, set data.day_first. {remedy}"
    return None


def _parse(
    table: Table, name: str, labels: list[str], codes: np.ndarray, usual: Convention
) -> tuple[np.ndarray, Convention]:
    forms = FORMS + NUMERIC_FORMS
    parsed = [_fields(label, forms) for label in labels]
    found = [fields for fields in parsed if fields]
    first_year = usual.first_year or _first_year({fields["year"] for fields in found})
    if found and not usual.first_year and (problem := _doubt_about_year(labels, found, usual)):
        raise table.fault(name, int((np.array(labels) != "")[codes].argmax()), problem)
    zones = {fields["zone"] for fields in found if fields["zone"] and not fields["offset"]}
    if unknown := sorted(zone.upper() for zone in zones if zone_of(None, zone) is None):
        table.note(f"{quoted(name)} names unknown time zones, taken as UTC: {listing(unknown, 5)}.")

    either = usual.day_first is None and any("first" in fields for fields in found)
    orders = [True, False] if either else [usual.day_first]
    year = first_year or 0
    times = np.array([[_seconds(f, bool(first), year) for first in orders] for f in parsed])
    strays = np.isnan(times) & np.array([label != "" for label in labels])[:, None]
    best = int(strays.sum(axis=0).argmin())
    if strays[:, best].any():
        row = int(strays[codes, best].argmax())
        problem = "is not a date, or has its day and month the other way round. Correct or empty "
        problem += "the cell, set data.day_first, or train with another type in data.types."
        if not found:
            problem = "is not a date that can be read. Write it like 2024-01-31 18:00, add the "
            problem += "column to data.drop, or set its type to category in data.types."
        raise table.fault(name, row, problem)
    if either and not strays.any():
        if (differs := np.abs(times[:, 0] - times[:, 1]) > 0).any():
            problem = "could be day/month or month/day. Set data.day_first=true or false."
            raise table.fault(name, int(differs[codes].argmax()), problem)
        return times[codes, 0], Convention(None, first_year)
    return times[codes, best], Convention(orders[best], first_year)
