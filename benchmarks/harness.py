"""Timing two contestants side by side in one warm process."""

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
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

WORKLOADS: dict[str, Callable[[], Iterator["Row"]]] = {}


class Skip(Exception):
    """A workload cannot run here. The message says what it needs."""


@dataclass
class Timing:
    seconds: float
    #: The most resident memory that a call added.
    megabytes: float
    value: Any


@dataclass
class Row:
    work: str
    ours: Timing
    peer: Timing | None = None
    peer_name: str = ""
    quality: str = ""


def workload(function: Callable[[], Iterator[Row]]) -> Callable[[], Iterator[Row]]:
    WORKLOADS[function.__name__] = function
    return function


def race(*contestants: Callable[[], Any], repeats: int = 3) -> list[Timing]:
    """Each contestant's median time, from calls that take turns."""
    rounds = [[measure(contestant) for contestant in contestants] for _ in range(repeats)]
    return [
        Timing(
            statistics.median(call.seconds for call in calls),
            statistics.median(call.megabytes for call in calls),
            calls[-1].value,
        )
        for calls in zip(*rounds, strict=True)
    ]


def measure(work: Callable[[], Any]) -> Timing:
    gc.collect()
    if sys.platform == "linux":  # or memory that an earlier call freed would be used unseen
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
    return Timing(seconds, (max(resident) - resident[0]) / 1e6, value)


def watched(arguments: list[str]) -> Timing:
    """A Python process's time and peak resident memory."""
    started, peak = time.perf_counter(), 0
    command = [sys.executable, *arguments]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.005)
    if process.returncode:
        raise RuntimeError(f"{command} failed")
    return Timing(time.perf_counter() - started, peak / 1e6, None)


def reference_data() -> Path:
    if not os.environ.get("THETALAB_DATA"):
        raise Skip("set THETALAB_DATA to the folder of reference data")
    return Path(os.environ["THETALAB_DATA"])
