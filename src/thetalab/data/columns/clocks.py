"""Durations, times of day and time zones as people write them, read as seconds."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from typing import Literal
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from thetalab.data.columns.cells import distinct, null_where_missing
from thetalab.data.table import Table

#: For text in lower case.
ZONE = (
    r"(?: ?(?:z|utc|gmt)? ?(?P<offset>[+-]\d\d?(?::?\d\d)?))?"
    r"(?: ?[(\[]?(?P<zone>z|utc|msk|wib|wita|mes?z|[a-z]{1,4}t|[a-z]+(?:/[\w+-]+)+|[a-z. ]+ time)"
    r"[)\]]?)?"
)
# Names that the zone database lacks, or gives to several places.
_PLACES = {"ist": "Asia/Kolkata", "sgt": "Asia/Singapore", "brt": "America/Sao_Paulo"}
_PLACES |= {"et": "America/New_York", "ct": "America/Chicago", "mt": "America/Denver"}
_PLACES |= {"pt": "America/Los_Angeles", "mez": "Etc/GMT-1", "mesz": "Etc/GMT-2"}
_PLACES |= {"china standard time": "Asia/Shanghai", "coordinated universal time": "UTC"}
DAY = 86400
#: What the first figure of 12:30 counts.
Lead = Literal["hours", "minutes"]
CLOCK = (
    r"(?P<hour>\d\d?)(?:[:.h](?P<minute>[0-5]\d)(?:[:.](?P<second>[0-6]\d(?:[.,]\d+)?))?"
    r"|(?= ?[ap]\.?m))(?: ?(?P<half>[ap])\.?m\b\.?| uhr)?"
)
TIME = re.compile(rf"(?!\d+\.\d+$){CLOCK}{ZONE}", re.ASCII)
COLONS = re.compile(
    r"(?P<sign>-)?(?:(?P<days>\d{1,9})(?: ?d(?:ays?)?,? \+?|[.:]))??"
    r"(?P<first>\d{1,9}):(?P<next>[0-5]\d)(?::(?P<last>[0-5]\d))?(?P<fraction>[.,]\d+)?",
    re.ASCII,
)
_UNITS = {"d(?:ays?)?": DAY, "h(?:ours?|rs?)?": 3600, "m(?:inutes?|ins?)?": 60}
_UNITS |= {"s(?:econds?|ecs?)?": 1}
WORDS = re.compile(  # 1h 4m 11s, and ISO 8601's PT1H4M11S
    "p?" + "[t, ]*".join(rf"(?:(\d{{1,9}}(?:\.\d+)?) ?{unit})?" for unit in _UNITS), re.ASCII
)


@cache
def zone_of(offset: str | None, name: str | None) -> tzinfo | None:
    """None for a name that is not known."""
    if offset:
        digits = offset[1:].replace(":", "")
        hours, minutes = (digits, "0") if len(digits) <= 2 else (digits[:-2], digits[-2:])
        return timezone(int(offset[0] + "1") * timedelta(hours=int(hours), minutes=int(minutes)))
    if name in (None, "z", "utc", "gmt"):
        return UTC
    words = str(name).split()
    if len(words) > 3 and "standard" in words:  # Central European Standard Time is CET
        words.remove("standard")
    return _zones().get(str(name)) or _zones().get("".join(word[0] for word in words))


@cache
def _zones() -> dict[str, tzinfo]:
    """By name in lower case. An abbreviation has the offset that most places mean by it."""
    places = {name.lower(): ZoneInfo(name) for name in sorted(available_timezones())}
    offsets = defaultdict[str, Counter[timedelta]](Counter)
    for place in places.values():
        for moment in (datetime(2024, month, 15, tzinfo=place) for month in (1, 7)):
            offsets[str(moment.tzname()).lower()][moment.utcoffset() or timedelta()] += 1
    fixed = {name: timezone(votes.most_common(1)[0][0]) for name, votes in offsets.items()}
    return {**places, **fixed, **{name: ZoneInfo(place) for name, place in _PLACES.items()}}


def plain(text: str) -> str:
    return " ".join(text.lower().split())


def clock_seconds(fields: dict[str, str]) -> float:
    """Seconds since midnight for the groups of CLOCK, or NaN if no day has such a time."""
    hour = int(fields["hour"] or 0)
    if fields["half"] and hour <= 24:
        hour = hour % 12 + 12 * (fields["half"] == "p")
    second = float((fields["second"] or "0").replace(",", "."))
    total = 3600 * hour + 60 * int(fields["minute"] or 0) + second
    return total if total <= DAY else np.nan


def seconds(text: str, lead: Lead) -> float:
    """A duration or a time of day, or NaN for any other text."""
    if match := COLONS.fullmatch(text := plain(text)):
        sign, days, first, following, last, fraction = match.groups()
        if days and not last and "d" not in text:  # 1:61:00 is not a day and 61 hours
            return np.nan
        total: float = 60 * int(first) + int(following)
        if last or days or (lead == "hours" and not fraction):
            total = 60 * total + int(last or 0)
        total += float((fraction or "0").replace(",", "."))
        if sign and " " in text:  # as pandas writes it: -1 days +23:00:00
            return total - DAY * int(days)
        return (-1 if sign else 1) * (total + DAY * int(days or 0))
    if (match := WORDS.fullmatch(text)) and any(match.groups()):
        amounts = zip(match.groups("0"), _UNITS.values(), strict=True)
        return sum(float(amount) * unit for amount, unit in amounts)
    return clock_seconds(match.groupdict()) if (match := TIME.fullmatch(text)) else np.nan


def lead_of(labels: Sequence[str]) -> Lead:
    """53:19 is minutes and seconds, and so is 12:30 beside it or beside 1:04:11."""
    found = [match for label in labels if (match := COLONS.fullmatch(label))]
    short = [match for match in found if not match["last"]]
    hours = [int(match["first"]) for match in found if match["last"]]
    no_clock = any(match["fraction"] or seconds(match[0], "hours") > DAY for match in short)
    return "minutes" if no_clock or (short and hours and max(hours) < 12) else "hours"


def kind_of_times(labels: Sequence[str]) -> Literal["time", "duration"] | None:
    """What most of these values are. 5m may be metres, and 1.10.12 a version."""
    lead, texts = lead_of(labels), [plain(label) for label in labels]
    values = np.array([seconds(text, lead) for text in texts])
    read = [text for text, value in zip(texts, values, strict=True) if not np.isnan(value)]
    if len(read) <= len(texts) / 2 or all(re.fullmatch(r"[\d.]+ ?[dhms]", text) for text in read):
        return None
    if all(re.fullmatch(r"\d(\.[1-9]\d){2}", text) for text in read):
        return None
    if not all(TIME.fullmatch(text) for text in read):
        return "duration"
    if not all(COLONS.fullmatch(text) for text in read):  # with dots, a zone, or am and pm
        return "time"
    return "time" if lead == "hours" and DAY / 2 <= np.nanmax(values) <= DAY else "duration"


def read_seconds(table: Table, name: str, lead: Lead) -> np.ndarray:
    """A column of text as seconds, NaN for a gap."""
    if ("seconds", name) not in table.cache:
        labels, codes = distinct(null_where_missing(table[name]))
        values = np.array([0 if label == "0" else seconds(label, lead) for label in labels])
        if (strays := np.isnan(values) & [label != "" for label in labels]).any():
            problem = "is not a duration or a time of day. Write it like 1:04:11, empty the cell, "
            problem += "add the column to data.drop, or set its type to category in data.types."
            raise table.fault(name, int(strays[codes].argmax()), problem)
        table.cache["seconds", name] = values[codes].astype(float)
    return table.cache["seconds", name]
