"""The cases of `claims`: rows to train on, rows that the run never has, and what is known."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.tables import SUITE


@dataclass
class Case:
    name: str
    rows: pd.DataFrame
    new: pd.DataFrame
    target: str
    has_classes: bool
    overrides: list[str] = field(default_factory=list)
    #: The column in which the new rows have new or later values, if that is what sets them apart.
    differs_in: str | None = None
    #: The verdicts that would be true.
    verdicts: tuple[str, ...] = ("better",)
    #: Where the order of the columns is to be checked over seeds, the one that must lead.
    leader: str | None = None
    #: Whether it has five columns that matter more than the rest, which seeds must agree on.
    has_top_five: bool = True
    #: For a series, the length of its season in rows.
    season: int | None = None


def real_cases(data: Path) -> Iterator[Case]:
    """Every fifth row is new, or else the last patients, days or months are."""

    def fifths(name: str, frame: pd.DataFrame, *more: object, **known: object) -> Case:
        return Case(name, frame.drop(frame.index[4::5]), frame[4::5], *more, **known)

    leaders = {"credit": "PAY_1", "bank": "duration", "bike": "hr"}
    for name, (target, has_classes) in SUITE.items():
        frame = pd.read_csv(data / f"suite/{name}.csv.gz")
        # After credit's first two columns come half a dozen that say the same, or as little.
        known = {"leader": leaders.get(name), "has_top_five": name != "credit"}
        yield fifths(name, frame, target, has_classes, **known)
        if name == "bank":
            yield fifths("bank, balanced", frame, target, True, ["data.class_weight=balanced"])
        if name == "diamond":
            yield fifths("diamond, log", frame, target, False, ["data.target_transform=log"])
    tables = data / "tables"
    yield fifths("housing", pd.read_csv(tables / "housing.csv"), "median_house_value", False)
    wine = pd.read_csv(tables / "winequality-red.csv", sep=";").sample(frac=1, random_state=0)
    is_new = wine.groupby(list(wine), sort=False).ngroup() % 5 == 4  # it holds copies
    as_number = ["+data.types.quality=number"]
    yield Case("wine", wine[~is_new], wine[is_new], "quality", False, as_number)

    frame = pd.read_csv(tables / "parkinsons.csv.gz")
    frame = frame.drop(columns=frame.filter(like="motor").columns)
    rows, new = (frame[(frame.patient_id % 4 == 0) == side] for side in (False, True))
    no_gain = ("level", "worse")
    yield Case("parkinsons", rows, new, "total_UPDRS", False, [], "patient_id", no_gain)
    frame = pd.read_csv(tables / "bike_dated.csv.gz")
    rows, new = (frame[(frame.dteday >= "2012-09") == side] for side in (False, True))
    yield Case("bike_dated", rows, new, "cnt", False, [], "dteday")
    yield _series("airline", pd.read_csv(tables / "airline.csv"), "Month", "Passengers")


def generated_cases(m: int = 6000, seed: int = 0) -> Iterator[Case]:
    """Each draws m rows to train on, and as many new ones."""
    random = np.random.default_rng(seed)

    def columns(count: int = m) -> pd.DataFrame:
        return pd.DataFrame(random.normal(size=(count, 6)).round(3), columns=[*"abcdef"])

    def coin(z: object) -> np.ndarray:
        return np.where(random.logistic(size=np.shape(z)) < z, "yes", "no")

    def drawn(name: str, draw: Callable[[], pd.DataFrame], *more: object, **known: object) -> Case:
        return Case(name, draw(), draw(), "y", *more, **known)

    def noise(count: int = m) -> pd.DataFrame:
        return columns(count).assign(y=coin(np.zeros(count)))

    def switches() -> pd.DataFrame:
        x = pd.DataFrame(random.random((m, 3)) < 0.5, columns=[*"abc"])
        return x.assign(y=coin(2.0 * x.a + 1.0 * x.b - 1.0 * x.c - 1))

    def fan() -> pd.DataFrame:
        x = columns()
        return x.assign(y=np.exp(0.6 * x.a + 0.3 * x.b) * random.gamma(16, 1 / 16, m))

    def rare() -> pd.DataFrame:
        x = columns()
        return x.assign(y=coin(1.5 * x.a + x.b - 3.5))

    def patients() -> pd.DataFrame:
        who = random.integers(10**6, size=60)[own := random.integers(60, size=m)]
        x = columns()
        level = 3 * random.normal(size=60)[own]
        return x.assign(patient=[f"P{k}" for k in who], y=x.a + level + random.normal(size=m) / 2)

    def fading() -> pd.DataFrame:
        x = pd.DataFrame(random.normal(size=(15_000, 24))).add_prefix("x")
        return x.assign(y=coin(x @ 0.75 ** np.arange(24)))

    no_gain = ("level", "worse")
    yield drawn("noise", noise, True, verdicts=no_gain)
    copies = pd.concat([noise(m // 5)] * 5, ignore_index=True)
    yield Case("noise, each row five times", copies, noise(), "y", True, verdicts=no_gain)
    yield drawn("three yes/no columns", switches, True)
    yield drawn("errors that grow", fan, False)
    yield drawn("a rare class, balanced", rare, True, ["data.class_weight=balanced"])
    yield drawn("patients", patients, False, [], "patient", ("level", "better", "worse"))
    yield drawn("15,000 rows, fading columns", fading, True, leader="x0")
    yield from monthly_series(seed)


def monthly_series(seed: int) -> Iterator[Case]:
    """Twelve years of a trend and a season, of which the last is new."""
    random, t = np.random.default_rng(seed), np.arange(144)
    wave, december = np.sin(2 * np.pi * t / 12), t % 12 == 11
    uneven = random.normal(size=12)[t % 12]
    shapes = {
        "a straight trend": 100 + 1.5 * t + 20 * wave + random.normal(0, 4, 144),
        "growth, December peaks": 100
        * 1.008**t
        * (1 + 0.5 * december)
        * random.normal(1, 0.03, 144),
        "an uneven season, no trend": 200 + 30 * uneven + random.normal(0, 5, 144),
        "a wandering level": 300 + random.normal(0.3, 4, 144).cumsum() + 25 * uneven,
    }
    months = pd.date_range("2010-01-01", periods=144, freq="MS").strftime("%Y-%m")
    for name, y in shapes.items():
        yield _series(f"months: {name}", pd.DataFrame({"month": months, "y": y}), "month", "y")


def _series(name: str, frame: pd.DataFrame, time: str, target: str) -> Case:
    every = ("better", "level", "worse")
    overrides = [f"data.time={time}"]
    return Case(name, frame[:-12], frame[-12:], target, False, overrides, None, every, season=12)
