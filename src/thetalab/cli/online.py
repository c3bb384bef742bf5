"""thetalab online"""

import io
import itertools
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, TextIO

from thetalab import tasks
from thetalab.cli.settings import Settings, given_keys, job_from, repeatable_config
from thetalab.data import Table, generated
from thetalab.data.output import text_rows, with_ids, write_csv
from thetalab.data.readers.pieces import Arrivals, TextPieces
from thetalab.data.readers.request import Request
from thetalab.data.stream import MOST_NOTES
from thetalab.data.table import RowError
from thetalab.errors import DivergenceError, UserError, counted, termination_signals
from thetalab.files import InUseError
from thetalab.models.base import non_negative
from thetalab.optim.sgd import Experience
from thetalab.report.plots import save_online_plot
from thetalab.report.tables import printable
from thetalab.runs import folder as files
from thetalab.runs import load
from thetalab.runs.storage import FORMAT, save_pipeline
from thetalab.runs.summary import versions, write_coefficients
from thetalab.tasks.online import OnlineLearner, check_online

_STEP = 100  # rows between points of the cost curve
_MOST_FAULTS = 50  # among the first rows. More mean that the input is misunderstood.
_SOURCE = Path("standard input")
_BATCH_ONLY = ("trainer", "resume", "gradcheck", "tensorboard", "threshold", "data.path")


def main(settings: Settings) -> None:
    config = repeatable_config(settings)
    run, warm_up, simulated = (settings.pop(key) for key in ("run", "warm_up", "price_drift"))
    job, seconds = (
        job_from(settings),
        non_negative("checkpoint_seconds", settings["checkpoint_seconds"]),
    )
    _check(job, run, warm_up)
    if settings["out"] is not None:
        files.check_free(settings["out"])
    lines = generated.visits(job.seed) if simulated else _standard_input(job.data.encoding)
    learner, tables = _start(job, lines, run, warm_up)

    write = (lambda columns: None) if simulated else text_rows(_standard_output())
    costs, prices, told = list[tuple[int, float]](), list[tuple[int, float]](), set[str]()
    earlier_handlers = {
        number: signal.signal(number, lambda number, _: sys.exit(128 + number))
        for number in termination_signals()
    }
    with files.claim(settings["out"], "online", config) as folder:
        due = 0.0
        try:
            for table in tables:
                write(with_ids(learner.learn(table), table, job.data))
                sys.stdout.flush()
                for note in [note for note in table.notes if note not in told][
                    : MOST_NOTES - len(told)
                ]:
                    told.add(note)
                    _tell(f"Note: {note}")
                if learner.learned >= (costs[-1][0] + _STEP if costs else 1):
                    costs.append((learner.learned, learner.running_cost))
                    prices += [(learner.learned, _indifferent_price(learner))] if simulated else []
                if time.monotonic() >= due:
                    try:
                        _save(folder, learner, costs)
                    except InUseError as error:  # the next save makes up for it
                        _tell(f"Note: {error}")
                    due = time.monotonic() + seconds
        finally:
            for number, handler in earlier_handlers.items():
                signal.signal(number, handler)
            # Also after an interrupt, but not after divergence: the last good weights stay.
            if costs and not isinstance(sys.exception(), DivergenceError):
                _save(folder, learner, costs)
                save_online_plot(folder / "online.png", costs, prices)
                _tell(f"Run: {folder}")


def _check(job: tasks.Job, run: object, warm_up: object) -> None:
    check_online(job.model)
    if not isinstance(warm_up, int) or not 2 <= warm_up <= 10**6:
        raise UserError(f"warm_up must be a number of rows from 2 to 1,000,000, not {warm_up!r}.")
    if job.optimizer.name not in ("auto", "sgd", "mini_batch"):
        raise UserError("Online learning makes plain gradient steps. Leave optimizer out.")
    fixed = _BATCH_ONLY + (
        ("model", "features", "data.target_transform") if run is not None else ()
    )
    for key in given_keys():
        if key.startswith(fixed):
            raise UserError(f"{key} does not apply here. Rows come on standard input: < FILE.")


def _standard_input(encoding: str | None) -> Iterator[str]:
    # A file of its own: the interpreter cannot exit while a thread is reading sys.stdin.
    try:
        with open(
            0, encoding=encoding or "utf-8-sig", errors="surrogateescape", newline="", closefd=False
        ) as lines:
            yield from lines
    except (LookupError, UnicodeError) as error:
        raise UserError(f"Cannot decode standard input ({error}). Give data.encoding.") from error


def _standard_output() -> TextIO:
    """Windows would write a pipe in its code page, and end each row with two carriage returns."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors, newline="")
    return sys.stdout


def _start(
    job: tasks.Job, lines: Iterable[str], run: object, warm_up: int
) -> tuple[OnlineLearner, Iterator[Table]]:
    opened = None if run is None else load(str(run), job.device)
    encoder = None if opened is None else opened.pipeline.encoder
    has_header = encoder.layout.has_header if encoder else job.data.header is not False
    arrivals = Arrivals(lines)
    head = arrivals.take(1, _STEP) if encoder else arrivals.take(1 + warm_up)
    for faults in itertools.count():
        while sum(not line.isspace() for line in head) <= has_header and (more := arrivals.take(1)):
            head += more
        try:
            pieces = TextPieces(Request.of(_SOURCE, job.data, encoder))
            first = pieces.read("".join(head))
            if opened is None:
                learner = OnlineLearner.warmed_up(job, first)
            else:
                learner = OnlineLearner(job, opened.pipeline, experience_of(opened.result))
                learner.check(first)
            break
        except RowError as error:
            number, message = error.number, str(error)
            if number == 1 and has_header and encoder and " cells where" in message:
                number, message = len(head), f"{_SOURCE}, row {len(head)}: it has too many cells."
            if faults == _MOST_FAULTS or (number == 1 and has_header):
                raise
            _tell(f"Skipped: {message}")
            head[number - 1] = "\n"
    lots = iter(lambda: arrivals.take(1, _STEP), [])
    later = (table for lot in lots for table in _readable(pieces, learner, lot))
    return learner, itertools.chain([first], filter(len, later))


def _readable(pieces: TextPieces, learner: OnlineLearner, lines: list[str]) -> Iterator[Table]:
    """The lines as tables. One that cannot be learned from is named and passed over."""
    before, half = pieces.rows, len(lines) // 2
    try:
        learner.check(table := pieces.read("".join(lines)))
    except UserError as error:
        pieces.rows = before + (not half)
        if half:
            yield from _readable(pieces, learner, lines[:half])
            yield from _readable(pieces, learner, lines[half:])
        else:
            _tell(f"Skipped: {error}")
    else:
        yield table


def _indifferent_price(learner: OnlineLearner) -> float:
    coefficients = learner.pipeline.coefficients()
    if coefficients is None:
        raise UserError("The price experiment reads a line's coefficients. Use model=logistic.")
    intercept, slope = coefficients[2][:2, 0]
    return -intercept / slope


def _save(folder: Path, learner: OnlineLearner, costs: list[tuple[int, float]]) -> None:
    save_online(folder, learner, costs)
    _tell(f"{counted(learner.learned, 'row')}; running cost {learner.running_cost:.5g}; saved")


def _tell(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def save_online(folder: Path, learner: OnlineLearner, costs: list[tuple[int, float]]) -> None:
    pipeline, first = learner.pipeline, next(learner.pipeline.model.parameters())
    if not all(parameter.isfinite().all() for parameter in pipeline.model.parameters()):
        raise DivergenceError("Training diverged. Try a tenth of lr, or leave it unset.")
    save_pipeline(folder, learner.task_name, pipeline)
    write_coefficients(folder / files.COEFFICIENTS, pipeline)
    write_csv(folder / files.METRICS, ["cost", "step"], ((cost, rows) for rows, cost in costs))
    result = {
        "format": FORMAT,
        "status": "max_iter",
        "message": "Learned once from each row that has arrived.",
        "objective": learner.running_cost,
        "iterations": learner.experience.updates,
        "model": pipeline.name,
        "optimizer": "online",
        "experience": asdict(learner.experience),
        "device": "gpu" if first.is_cuda else "cpu",
        "rows": {"train": learner.learned, "val": 0, "test": 0},
        "metrics": {"train": {"running_cost": learner.running_cost}},
        "versions": versions(),
    }
    if (classes := pipeline.encoder.classes) and len(classes) == 2:
        result["positive"] = classes[pipeline.encoder.positive]
    files.write_json(folder / files.RESULT, result)


def experience_of(result: dict[str, Any]) -> Experience:
    """What a run has learned from, so that new rows do not sweep it away."""
    rows = result["refit"]["rows"] if "refit" in result else result["rows"]["train"]
    stored = result.get("experience", {"updates": rows, "m": rows})
    return Experience(**{name: stored[name] for name in vars(Experience()) if name in stored})
