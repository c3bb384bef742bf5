"""Streams and map-reduce, each as whole commands in processes of their own."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks.harness import Row, Timing, race, watched, workload

IDLE = ["-c", "import lightning, sklearn.metrics, thetalab.cli.train"]


def train(line: str, idle: float = 0, **environment: str) -> Timing:
    """`value` is the run's result.json."""
    with tempfile.TemporaryDirectory() as out:
        arguments = ["-m", "thetalab", "train", "device=cpu", f"out={out}", *line.split()]
        timing = watched(arguments, **environment)
        result = json.loads(Path(out, "result.json").read_text())
    return Timing(timing.seconds, timing.megabytes - idle, result)


def write_sorted_csv(path: Path, size: float) -> None:
    """About `size` bytes of 20 numbers and a label, with every 0 before every 1."""
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        while file.tell() < size:
            label = int(file.tell() >= size / 2)
            x = random.normal(0.3 * label, 1, (20, 20_000))
            table = pa.table({f"x{j}": x[j] for j in range(20)} | {"label": [label] * 20_000})
            csv.write_csv(table, file, csv.WriteOptions(include_header=not file.tell()))


@workload
def stream() -> Iterator[Row]:
    idle = watched(IDLE).megabytes
    for size in (3e8, 3e9):
        with tempfile.TemporaryDirectory() as folder:
            write_sorted_csv(path := Path(folder, "rows.csv"), size)
            line = f"data.path={path} data.split=[1,0,0]"
            ours = train(f"{line} data.stream=true", idle)
            held = train(f"{line} data.max_megabytes=4000", idle)
        costs = f"J {ours.value['objective']:.7f} vs {held.value['objective']:.7f}"
        work = f"`train` on a {size / 1e9:g} GB CSV sorted by label, streamed"
        yield Row(work, ours, held, "the same in memory", costs)


@workload
def map_reduce() -> Iterator[Row]:
    random = np.random.default_rng(0)
    x = random.normal(size=(20_000, 100))
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "rows.npz"), X=x, y=x[:, :10].argmax(1))
        line = f"model=mlp data.path={path} data.split=[1,0,0] optimizer=full_batch"
        line += " optimizer.lr=0.1 optimizer.max_iter=100 optimizer.tol=0"
        fits: dict[int, list[float]] = {2: [], 1: []}

        def run(devices: int) -> float:
            threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
            result = train(f"{line} trainer.devices={devices}", 0, **threads).value
            fits[devices].append(result["fit_seconds"])
            return result["objective"]

        two, one = race(lambda: run(2), lambda: run(1))
    costs = f"J {two.value:.9f} vs {one.value:.9f}"
    ours, peer = (Timing(float(np.median(times)), float("nan"), None) for times in fits.values())
    yield Row("Full-batch MLP, 20,000 × 100, two processes", ours, peer, "one process", costs)
