"""Timing contestants side by side in one warm process."""

import ctypes
import gc
import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TextIO

import psutil
import pyarrow

WORKLOADS: dict[str, Callable[[], Iterator["Row | Checks"]]] = {}
#: A contestant takes no further turn once it has used this many seconds.
PATIENCE = 8


class Skip(Exception):
    """A workload cannot run here. The message says what it needs."""


@dataclass
class Timing:
    #: The seconds that each turn took.
    turns: list[float]
    #: The most resident memory that a call added.
    megabytes: float
    value: Any

    @property
    def seconds(self) -> float:
        return statistics.median(self.turns)

    def speed_up(self, peer: "Timing") -> float:
        """The median of the turns' ratios, which a drift in the machine's speed leaves alone."""
        if len(self.turns) != len(peer.turns):
            return peer.seconds / self.seconds
        return statistics.median(b / a for a, b in zip(self.turns, peer.turns, strict=True))


@dataclass
class Row:
    work: str
    ours: Timing
    #: By name. One whose first word is "scikit-learn" has its own column, and the fastest of the
    #: rest has another.
    peers: dict[str, Timing] = field(default_factory=dict)
    #: Describes what a contestant returned, such as "accuracy 88.1%".
    quality: Callable[[Any], str] = lambda value: ""
    #: Ours again, on a tenth of the rows.
    tenth: Timing | None = None


@dataclass
class Checks:
    """A row that is not timed."""

    work: str
    #: By column, what was found and whether that is good enough. None where it does not apply.
    found: dict[str, tuple[str, bool] | None]

    @property
    def failures(self) -> list[str]:
        return [name for name, outcome in self.found.items() if outcome and not outcome[1]]


def workload(function: Callable[[], Iterator[Any]]) -> Callable[[], Iterator[Any]]:
    WORKLOADS[function.__name__] = function
    return function


def contest(
    work: str,
    ours: Callable[[], Any],
    peers: dict[str, Callable[[], Any]],
    quality: Callable[[Any], str],
    tenth: Callable[[], Any] | None = None,
    repeats: int = 3,
) -> Row:
    """A row from one race. The run on a tenth goes first, and so pays for any imports."""
    small = race(tenth)[0] if tenth else None
    first, *rest = race(ours, *peers.values(), repeats=repeats)
    return Row(work, first, dict(zip(peers, rest, strict=True)), quality, small)


def race(*contestants: Callable[[], Any], repeats: int = 3) -> list[Timing]:
    """Each contestant's times, from calls that take turns."""
    calls: list[list[Timing]] = [[] for _ in contestants]
    for _ in range(repeats):
        for contestant, made in zip(contestants, calls, strict=True):
            if sum(call.seconds for call in made) < PATIENCE:
                made.append(measure(contestant))
    return [
        Timing(
            [call.seconds for call in made],
            statistics.median(call.megabytes for call in made),
            made[-1].value,
        )
        for made in calls
    ]


def measure(work: Callable[[], Any]) -> Timing:
    gc.collect()
    pyarrow.default_memory_pool().release_unused()  # or it would be used again unseen
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)
    process, done = psutil.Process(), threading.Event()
    resident = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.005):
            resident.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    started = time.perf_counter()
    try:
        value = work()
        seconds = time.perf_counter() - started
        resident.append(process.memory_info().rss)
    finally:
        done.set()
        watcher.join()
    return Timing([seconds], (max(resident) - resident[0]) / 1e6, value)


def watched(arguments: list[str], stdin: TextIO | None = None) -> Timing:
    """A Python process's time and peak resident memory."""
    started, peak = time.perf_counter(), 0
    command = [sys.executable, *arguments]
    process = psutil.Popen(command, stdin=stdin, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.005)
    if process.returncode:
        raise RuntimeError(f"{command} failed")
    return Timing([time.perf_counter() - started], peak / 1e6, None)


def peer_classes(module: str, name: str) -> dict[str, Any]:
    """An estimator from scikit-learn, and from Intel's extension where that is installed."""
    packages = {"scikit-learn": "sklearn", "scikit-learn-intelex": "sklearnex"}
    return {
        title: getattr(import_module(f"{package}.{module}"), name)
        for title, package in packages.items()
        if find_spec(package)
    }


def reference_data() -> Path:
    if not os.environ.get("THETALAB_DATA"):
        raise Skip("set THETALAB_DATA to the folder of reference data")
    return Path(os.environ["THETALAB_DATA"])
