"""Whole commands.

Each is set beside a process that only imports the libraries that it cannot do without.
"""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Row, Timing, reference_data, watched, workload
from benchmarks.reading import write_table

TO_PREDICT = "torch, pandas, hydra, safetensors"
TO_TRAIN = f"{TO_PREDICT}, lightning, sklearn.metrics, matplotlib.figure"


def whole(work: str, line: str, libraries: str, repeats: int = 3) -> Row:
    """Each turn of `line` has an empty {out}."""

    def command() -> Timing:
        with tempfile.TemporaryDirectory() as out:
            return watched(["-m", "thetalab", *line.format(out=out).split(), "device=cpu"])

    imports = partial(watched, ["-c", f"import gc, {libraries}; gc.freeze()"])  # as ours ends
    turns = [(command(), imports()) for _ in range(repeats)]
    ours, idle = (
        Timing([call.seconds for call in calls], calls[-1].megabytes, "")
        for calls in zip(*turns, strict=True)
    )
    ours.value = f"{ours.seconds - idle.seconds:+.1f} s"
    return Row(work, ours, {f"`import {libraries}`": idle}, str)


@workload
def commands() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        write_table(table := Path(folder, "table.csv"), 10_000)
        run, train = Path(folder, "run"), f"train data.path={table} data.target=y"
        watched(["-m", "thetalab", *train.split(), f"out={run}", "device=cpu"])
        yield whole("`thetalab train`, digits", "train out={out}", TO_TRAIN)
        yield whole("`thetalab train`, a 10,000 × 20 CSV", train + " out={out}", TO_TRAIN)
        predict = f"predict run={run} data.path={table}"
        yield whole("`thetalab predict`, the same", predict + " out={out}/p.csv", TO_PREDICT)


@workload
def diagnosis() -> Iterator[Row]:
    data = f"data.path={reference_data() / 'tables/parkinsons.csv.gz'}", "data.target=total_UPDRS"
    with tempfile.TemporaryDirectory() as out:
        timing = watched(
            ["-m", "thetalab", "diagnose", "model=mlp", *data, f"out={out}", "device=cpu"]
        )
    yield Row("`thetalab diagnose model=mlp`, `parkinsons`, 5,875 rows", timing)
