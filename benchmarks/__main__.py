"""Run the named workloads, or all of them, and print one Markdown table."""

import argparse
import importlib
import math
import os
import pkgutil
from collections.abc import Sequence
from importlib.metadata import version

import torch

import benchmarks
from benchmarks.harness import WORKLOADS, Row, Skip, Timing

COLUMNS = "Work", "thetalab", "At a tenth", "scikit-learn", "Speed-up", "Fastest other", "Speed-up"


def cost(timing: Timing) -> str:
    seconds = timing.seconds
    time = f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"
    return time if math.isnan(timing.megabytes) else f"{time}, {timing.megabytes:,.0f} MB"


def cells(row: Row) -> list[str]:
    def side(timing: Timing) -> str:
        return "; ".join(filter(None, [cost(timing), row.quality(timing.value)]))

    def fastest(names: list[str]) -> list[str]:
        if not names:
            return ["", ""]
        name = min(names, key=lambda name: row.peers[name].seconds)
        peer, title = row.peers[name], name.removeprefix("scikit-learn ")
        title = "" if title == "scikit-learn" else f"{title}: "
        ratio = row.ours.speed_up(peer)
        return [title + side(peer), f"{ratio:.3g}×" if ratio < 100 else f"{ratio:,.0f}×"]

    stock = [name for name in row.peers if name.split()[0] == "scikit-learn"]
    others = [name for name in row.peers if name not in stock]
    tenth = cost(row.tenth) if row.tenth else ""
    return [row.work, side(row.ours), tenth, *fastest(stock), *fastest(others)]


def show(parts: Sequence[str]) -> None:
    print(f"| {' | '.join([*parts, *[''] * (len(COLUMNS) - len(parts))])} |", flush=True)


def main() -> None:
    for module in pkgutil.iter_modules(benchmarks.__path__):
        if module.name != "__main__":
            importlib.import_module(f"benchmarks.{module.name}")
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(WORKLOADS))
    names = parser.parse_args().names or list(WORKLOADS)
    if strangers := [name for name in names if name not in WORKLOADS]:
        parser.error(f"no workload {strangers[0]}; choose from {', '.join(WORKLOADS)}")

    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    libraries = ", ".join(f"{n} {version(n)}" for n in ("torch", "lightning", "scikit-learn"))
    vectors = torch.backends.cpu.get_cpu_capability()
    print(f"{os.cpu_count()} cores with {vectors}, {gpu}; {libraries}\n")
    show(COLUMNS)
    show(["---"] * len(COLUMNS))
    for name in names:
        try:
            for row in WORKLOADS[name]():
                show(cells(row))
        except Skip as reason:
            show([name, f"skipped: {reason}"])


main()
