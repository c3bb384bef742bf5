"""Seeded stand-ins for the course's files. Each has its file's shape and its lesson."""

from collections.abc import Callable, Iterator
from pathlib import PurePath

import numpy as np
from numpy.random import Generator, default_rng

from thetalab.data.options import DataOptions
from thetalab.data.readers.arrays import from_array
from thetalab.data.table import Table

#: The set that stands in for a file is named this, and then the file's name.
PREFIX = "generated/"
PHOTO = f"{PREFIX}bird_small.png"
#: By part, X and y.
Parts = dict[str, tuple[np.ndarray, np.ndarray | None]]
VISITS = 8000


def note(name: str) -> str:
    return (
        f"This is generated data, in place of the course's {name.removeprefix(PREFIX)}, so its "
        "numbers are not the course's. If you have that file, give its folder as data.dir."
    )


def read(options: DataOptions) -> Table:
    """The named stand-in, with the columns that its file would have."""
    name = str(options.name)
    parts = STAND_INS[name](default_rng(0))
    if PurePath(name).suffix == ".txt":
        table = from_array(name, np.c_[parts["train"]])
        table.target = list(table.columns)[-1]
    else:
        table = from_array(name, *parts.pop("train"))
        table.held_out = {part: from_array(f"{name} ({part})", *parts[part]) for part in parts}
    table.note(note(name))
    return table


def image() -> np.ndarray:
    """Shaded balls under a sky, (128, 128, 3): thousands of colours, of which 16 tell the story."""
    random = default_rng(0)
    down, across = np.mgrid[0:1:128j, 0:1:128j][..., None]
    sky = [70, 130, 220] + down * [200, 140, 30]
    rgb = np.where(down < 0.6, sky, [150, 200, 90] - down * [110, 110, 60])
    balls = {
        (0.25, 0.58, 0.18): [235, 60, 50],
        (0.72, 0.5, 0.22): [250, 205, 60],
        (0.48, 0.78, 0.15): [150, 90, 210],
    }
    for (x, y, radius), colour in balls.items():
        light = 1 - 0.4 * np.hypot(across - x + radius / 3, down - y + radius / 3) / radius
        rgb = np.where(np.hypot(across - x, down - y) < radius, light * colour, rgb)
    return random.normal(rgb, 3).clip(0, 255).astype(np.uint8)


def _profits(random: Generator) -> Parts:
    """A line, whose feature lies far from 0."""
    population = 5 + 17 * random.beta(0.7, 2.6, (97, 1))
    return {"train": (population, random.normal(1.2 * population[:, 0] - 4, 2.5))}


def _houses(random: Generator) -> Parts:
    """Two features, one some hundred times the size of the other."""
    area = random.lognormal(7.55, 0.35, 47).round()
    bedrooms = random.normal(1.6 + area / 1300, 0.6).round().clip(1, 5)
    price = random.normal(70_000 + 130 * area + 4000 * bedrooms, 50_000).round(-2)
    return {"train": (np.c_[area, bedrooms], price)}


def _admissions(random: Generator) -> Parts:
    """Classes that a line nearly separates."""
    scores = random.uniform(30, 100, (100, 2))
    return {"train": (scores, (random.logistic(scores.sum(1), 5) > 125).astype(int))}


def _microchips(random: Generator) -> Parts:
    """One class inside the other, with a blurred edge."""
    radius, angle = np.sqrt(random.random(118)), random.uniform(0, 2 * np.pi, 118)
    x = radius[:, None] * np.c_[np.cos(angle), np.sin(angle)] @ [[1, -0.15], [-0.15, 1]] + 0.1
    return {"train": (x, (random.normal(radius, 0.13) < 0.7).astype(int))}


def _dam(random: Generator) -> Parts:
    """A curve, and too few training rows for a polynomial of degree 8."""

    def rows(m: int) -> tuple[np.ndarray, np.ndarray]:
        level = random.uniform(-50, 45, m)
        return level[:, None], random.normal(3 + 0.012 * (level + 20) ** 2, 4)

    return {"train": rows(12), "val": rows(21), "test": rows(21)}


def _missing_and_outlier(random: Generator) -> Parts:
    """A wide gap, and one row on its far side, which only a large C gives way to."""
    y = (np.arange(51) >= 30).astype(int)
    along, across = random.uniform(-1.4, 1.4, 51), (2 * y - 1) * random.uniform(0.45, 1.3, 51)
    along[-1], across[-1] = -2.2, -0.5
    return {"train": ([2.3, 3.1] + np.c_[across + along, across - along] / 2**0.5, y)}


def _winding(random: Generator) -> Parts:
    """A clean boundary that no line follows."""
    x = random.uniform([0, 0.4], 1, (2000, 2))
    height = x[:, 1] - 0.7 - 0.16 * np.sin(13 * x[:, 0])
    clear = np.flatnonzero(abs(height) > 0.035)[:863]
    return {"train": (x[clear], (height[clear] < 0).astype(int))}


def _overlapping(random: Generator) -> Parts:
    """A bent, noisy boundary, with validation rows to choose C and σ by."""

    def rows(m: int) -> tuple[np.ndarray, np.ndarray]:
        x = random.uniform([-0.6, -0.65], [0.3, 0.6], (m, 2))
        return x, (random.normal(x[:, 1], 0.06) > 0.25 * np.sin(7 * x[:, 0])).astype(int)

    return {"train": rows(211), "val": rows(200)}


def _word_indicators(random: Generator) -> Parts:
    """Which of 1,899 words each message holds. Some words lean a little towards one class."""
    usual, leaning = random.normal(-3.5, 1.1, 1899), random.laplace(0, 0.21, 1899)

    def rows(m: int) -> tuple[np.ndarray, np.ndarray]:
        y = (random.random(m) < 0.32).astype(int)
        odds = usual + np.outer(2 * y - 1, leaning) + random.normal(0, 0.5, (m, 1))
        return (random.logistic(odds) > 0).astype(np.uint8), y

    return {"train": rows(4000), "test": rows(1000)}


def _tilted_cloud(random: Generator) -> Parts:
    return {"train": ([4, 5] + random.normal(size=(50, 2)) @ [[1.15, 0.8], [0, 0.6]], None)}


def _three_clusters(random: Generator) -> Parts:
    centres = np.repeat([[2, 5], [3, 1], [6, 3]], 100, axis=0)
    return {"train": (random.normal(centres, [0.85, 0.45]), None)}


def _servers(random: Generator, n: int, m: int, m_val: int, faults: int, reach: float) -> Parts:
    """Normal rows, and a few labelled ones some `reach` standard deviations away."""
    mean, spread = random.uniform(10, 20, n), random.uniform(1, 2, n)
    z, direction = random.normal(size=(m_val, n)), random.normal(size=(faults, n))
    distance = reach * random.uniform(0.65, 1.35, (faults, 1))
    z[-faults:] = distance * direction / np.linalg.norm(direction, axis=1, keepdims=True)
    failed = (np.arange(m_val) >= m_val - faults).astype(int)
    return {
        "train": (random.normal(mean, spread, (m, n)), None),
        "val": (mean + spread * z, failed),
    }


_BY_FILE: dict[str, Callable[[Generator], Parts]] = {
    "ex1data1.txt": _profits,
    "ex1data2.txt": _houses,
    "ex2data1.txt": _admissions,
    "ex2data2.txt": _microchips,
    "ex5data1.mat": _dam,
    "ex6data1.mat": _missing_and_outlier,
    "ex6data2.mat": _winding,
    "ex6data3.mat": _overlapping,
    "spamTrain.mat": _word_indicators,
    "ex7data1.mat": _tilted_cloud,
    "ex7data2.mat": _three_clusters,
    "ex8data1.mat": lambda random: _servers(random, n=2, m=307, m_val=307, faults=9, reach=4.5),
    "ex8data2.mat": lambda random: _servers(random, n=11, m=1000, m_val=100, faults=10, reach=5.5),
}
STAND_INS = {PREFIX + file: make for file, make in _BY_FILE.items()}


def indifferent_price(visit: np.ndarray) -> np.ndarray:
    """The price at which half of the customers buy."""
    return np.interp(visit / VISITS, [0, 0.2, 0.5, 0.7, 1], [45, 45, 75, 75, 55])


def visits(seed: int) -> Iterator[str]:
    """CSV lines: the price that each visitor was offered, and whether they bought."""
    random = np.random.default_rng(seed)
    prices = random.uniform(20, 100, VISITS)
    bought = prices < random.logistic(indifferent_price(np.arange(VISITS)), 6)
    yield "price,bought\n"
    yield from (f"{price:.2f},{int(buys)}\n" for price, buys in zip(prices, bought, strict=True))
