"""A multirun's jobs, and the leaderboard that ends it."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from thetalab.errors import UserError
from thetalab.files import write_text

#: For a task that `select` has no metric for, the first that a run reports ranks it.
_USUAL = ("rmse", "average_precision", "accuracy", "silhouette", "distortion", "variance_kept")
_LOWER_IS_BETTER = (
    *("rmse", "mae", "deviance", "log_loss", "cost"),
    *("distortion", "reconstruction_error", "flagged"),
)


@dataclass
class Entry:
    """A job. It may run on another machine, so it leaves this in the multirun's folder."""

    number: int
    overrides: list[str]
    folder: str
    rank_by: str | None = None
    failure: str | None = None

    def save(self, sweep_folder: Path) -> None:
        write_text(sweep_folder / f".job-{self.number}.json", json.dumps(asdict(self)))

    def result(self) -> dict[str, Any]:
        path = Path(self.folder, "result.json")
        return json.loads(path.read_bytes()) if path.is_file() and not self.failure else {}

    def on_validation(self) -> dict[str, float]:
        return self.result().get("metrics", {}).get("val", {})

    def metric(self) -> str | None:
        reported = self.on_validation()
        names = ("cost", self.result().get("default_metric"), *_USUAL, *reported)
        return self.rank_by or next((name for name in names if name in reported), None)

    def error(self, metric: str | None) -> float:
        """Its validation metric, or 1 less it where higher is better. Infinite without one."""
        if (value := self.on_validation().get(str(metric))) is None:
            return math.inf
        return value if metric in _LOWER_IS_BETTER else 1 - value


@contextmanager
def ranked(out: str | None) -> Iterator[tuple[Path, list[Entry]]]:
    """A folder for the jobs, and a list that holds them afterwards."""
    from thetalab.runs.folder import provisional_folder, remove_empty, remove_files

    entries = list[Entry]()
    with provisional_folder(out, "multirun") as folder:
        try:
            yield folder, entries
        finally:  # an interrupted sweep still ranks the jobs that it finished
            saved = list(folder.glob(".job-*.json"))
            entries += [Entry(**json.loads(path.read_bytes())) for path in saved]
            remove_files(saved)
            jobs = (Path(entry.folder) for entry in entries)  # Hydra makes one for every job
            remove_empty(job for job in jobs if folder.resolve() in job.resolve().parents)
            if entries:
                _conclude(folder, sorted(entries, key=lambda entry: entry.number))
            else:  # it was refused
                remove_files([folder / "multirun.yaml"])


def _conclude(folder: Path, entries: list[Entry]) -> None:
    """Print the leaderboard, and write leaderboard.csv and leaderboard.html."""
    from thetalab.cli.terminal import say, show, show_notes
    from thetalab.report.leaderboard import Standing, write_leaderboard

    metric = next(filter(None, (entry.metric() for entry in entries)), None)
    shared = set.intersection(*({*entry.overrides} for entry in entries))
    entries.sort(key=lambda e: (e.error(metric), e.on_validation().get("log_loss") or 0))
    standings = [
        Standing(
            entry.number,
            " ".join(override for override in entry.overrides if override not in shared),
            Path(entry.folder),
            entry.result(),
            entry.failure,
        )
        for entry in entries
    ]
    table, notes = write_leaderboard(folder, standings, metric)
    say("")
    show(table)
    show_notes(notes)
    say(f"Leaderboard: {folder / 'leaderboard.html'}", "bold")
    reported = {name for entry in entries for name in entry.on_validation()}
    if reported and metric not in reported:
        raise UserError(f"No job has {metric}. Rank by one of: {', '.join(sorted(reported))}.")
