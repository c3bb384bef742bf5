"""Run the named workloads, or all of them, and print one Markdown table."""

import argparse
import importlib
import math
import os
import pkgutil
from importlib.metadata import version

import torch

import benchmarks
from benchmarks.harness import WORKLOADS, Row, Skip, Timing


def cells(timing: Timing | None) -> str:
    if timing is None:
        return " | "
    seconds = timing.seconds
    time = f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"
    return f"{time} | {'' if math.isnan(timing.megabytes) else f'{timing.megabytes:,.0f}'}"


def line(row: Row) -> str:
    ratio = f"{row.peer.seconds / row.ours.seconds:.3g}×" if row.peer else ""
    parts = [row.work, cells(row.ours), row.peer_name, cells(row.peer), ratio, row.quality]
    return f"| {' | '.join(parts)} |"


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
    print(f"{os.cpu_count()} cores, {gpu}; {libraries}\n")
    print("| Work | thetalab | MB | Peer | Its time | MB | Speed-up | Quality |")
    print("|---|--:|--:|---|--:|--:|--:|---|")
    for name in names:
        try:
            for row in WORKLOADS[name]():
                print(line(row), flush=True)
        except Skip as reason:
            print(f"| {name} | | | | | | | skipped: {reason} |", flush=True)


main()
