"""scripts/course: runs every course experiment, and prints computed against expected."""

import argparse
import contextlib
import io
import os
import sys
from pathlib import Path

import numpy as np

from thetalab.cli.course_answers import EXERCISES, Exercise, Outcome
from thetalab.cli.launch import launch
from thetalab.cli.terminal import say, show
from thetalab.errors import UserError
from thetalab.report.tables import Grid
from thetalab.runs.folder import new_folder


def main(arguments: list[str]) -> int:
    """The exit status is 1 if an experiment fails or an answer differs."""
    parser = argparse.ArgumentParser("scripts/course", description=__doc__)
    parser.add_argument("dir", nargs="?", help="your copy of the exercise files; also data.dir=DIR")
    parser.add_argument("--out", help="a new folder for the runs")
    parser.add_argument("--only", nargs="+", choices=[e.name for e in EXERCISES], metavar="NAME")
    given = parser.parse_args(["--" + a if a.startswith("out=") else a for a in arguments])
    usual = Path(os.environ["THETALAB_DATA"], "course") if "THETALAB_DATA" in os.environ else "."
    data = Path((given.dir or str(usual)).removeprefix("data.dir=")).expanduser()
    if given.dir and not data.is_dir():
        raise UserError(f"There is no folder {data}. Give the one that holds ex1data1.txt.")
    out, rows = new_folder(given.out, "course"), []
    for exercise in EXERCISES:
        if given.only and exercise.name not in given.only:
            continue
        if exercise.file and not (data / exercise.file).is_file():
            rows.append([exercise.name, f"needs {exercise.file}", "", "", "skipped"])
        else:
            print(f"experiment=course/{exercise.name}", file=sys.stderr)
            rows += _compared(exercise, data, out / exercise.name)
    show(Grid(["experiment", "quantity", "computed", "expected", ""], rows))
    same, skipped = (sum(row[-1] == word for row in rows) for word in ("ok", "skipped"))
    say(f"{same} of {len(rows) - skipped} answers agree. The runs are in {out}", "bold")
    if skipped:
        say(f"{skipped} experiments lack their files in {data}. Run scripts/course DIR.")
    return int(same + skipped < len(rows))


def _compared(exercise: Exercise, data: Path, out: Path) -> list[list[str]]:
    line = [f"experiment=course/{exercise.name}", f"data.dir={data}", f"out={out}"]
    with contextlib.redirect_stdout(io.StringIO()):
        if launch("train", line):
            return [[exercise.name, "training", "", "", "FAILED"]]
    rows = []
    for answer in exercise.answers(Outcome(out, data)):
        expected = _shown(answer.expected)
        expected = f"at least {expected}" if answer.tolerance is None else expected
        verdict = "ok" if answer.agrees else "DIFFERS"
        rows.append([exercise.name, answer.quantity, _shown(answer.computed), expected, verdict])
    return rows


def _shown(values: object) -> str:
    return ", ".join(f"{value:.8g}" for value in np.ravel(np.asarray(values, dtype=float)))


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except UserError as error:
        sys.exit(f"Error: {error}")
