"""Run the named workloads, or all of them, and print a Markdown table for each subject.

Each row also goes to standard error as soon as it is measured.
"""

import argparse
import importlib
import os
import pkgutil
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from importlib.metadata import version

import torch

import benchmarks
from benchmarks.harness import WORKLOADS, Checks, Skip
from benchmarks.markdown import Cells, cells, columns, line, table


def measured(name: str, failed: list[str]) -> Iterator[tuple[Sequence[str], Cells]]:
    """A workload's rows, each after its header. One that fails does not stop the others."""
    started, label = time.perf_counter(), f"`{name}`"
    try:
        for row in WORKLOADS[name]():
            found = cells(label, row)
            print(line(filter(None, [name, *found[1:]])), file=sys.stderr)
            if isinstance(row, Checks) and row.failures:
                failed.append(f"{name} ({row.work})")
            yield columns(row), found
            label = ""
    except Skip as reason:
        print(f"{name} is skipped: {reason}", file=sys.stderr)
    except Exception:
        traceback.print_exc()
        failed.append(name)
    print(f"{name} took {time.perf_counter() - started:.0f} s", file=sys.stderr)


def main() -> None:
    for module in pkgutil.iter_modules(benchmarks.__path__):
        if module.name != "__main__":
            importlib.import_module(f"benchmarks.{module.name}")
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(WORKLOADS))
    subjects, failed = dict[str, list[str]](), list[str]()
    for name in parser.parse_args().names or WORKLOADS:
        if name not in WORKLOADS:
            parser.error(f"no workload {name}; choose from {', '.join(WORKLOADS)}")
        subjects.setdefault(WORKLOADS[name].__module__, []).append(name)

    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    libraries = ", ".join(f"{n} {version(n)}" for n in ("torch", "lightning", "scikit-learn"))
    vectors = torch.backends.cpu.get_cpu_capability()
    print(f"{os.cpu_count()} cores with {vectors}, {gpu}; {libraries}", flush=True)
    for subject, names in subjects.items():
        if rows := [row for name in names for row in measured(name, failed)]:
            title = str(sys.modules[subject].__doc__).splitlines()[0].rstrip(".")
            text = table(rows[0][0], [found for _, found in rows])
            print(f"\n## {title}\n\n{text}", flush=True)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


main()
