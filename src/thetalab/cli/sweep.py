"""A multirun's jobs, and the leaderboard that ends it."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from thetalab.errors import UserError

#: The first that a run reports ranks it.
_USUAL = ("rmse", "average_precision", "accuracy", "silhouette", "distortion", "variance_kept")
_LOWER_IS_BETTER = ("rmse", "mae", "log_loss", "distortion", "reconstruction_error", "flagged")


@dataclass
class Entry:
    number: int
    overrides: list[str]
    folder: Path | None = None
    failure: str | None = None

    def result(self) -> dict[str, Any]:
        path = self.folder / "result.json" if self.folder else None
        return json.loads(path.read_bytes()) if path and path.is_file() else {}

    def on_validation(self) -> dict[str, float]:
        return self.result().get("metrics", {}).get("val", {})


@dataclass
class Sweep:
    folder: Path = Path()
    entries: list[Entry] = field(default_factory=list)
    rank_by: str | None = None

    def add(self, number: int, overrides: list[str], folder: str) -> Entry:
        self.folder = Path(folder)
        self.entries.append(Entry(number, overrides))
        return self.entries[-1]

    def metric(self) -> str | None:
        reported = next(filter(None, (entry.on_validation() for entry in self.entries)), {})
        return self.rank_by or next((n for n in (*_USUAL, *reported) if n in reported), None)

    def error_of(self, entry: Entry) -> float:
        """Its validation metric, or 1 less it where higher is better. Infinite without one."""
        metric = self.metric()
        if (value := entry.on_validation().get(str(metric))) is None:
            return math.inf
        return value if metric in _LOWER_IS_BETTER else 1 - value

    def conclude(self) -> None:
        """Print the leaderboard, and write leaderboard.csv and leaderboard.html."""
        if not self.entries:
            return
        from thetalab.cli.terminal import say, show, show_notes
        from thetalab.report.leaderboard import Standing, write_leaderboard

        shared = set.intersection(*({*entry.overrides} for entry in self.entries))
        ranked = sorted(
            self.entries, key=lambda e: (self.error_of(e), e.on_validation().get("log_loss") or 0)
        )
        standings = [
            Standing(
                entry.number,
                " ".join(override for override in entry.overrides if override not in shared),
                entry.folder,
                entry.result(),
                entry.failure,
            )
            for entry in ranked
        ]
        table, notes = write_leaderboard(self.folder, standings, self.metric())
        say("")
        show(table)
        show_notes(notes)
        say(f"Leaderboard: {self.folder / 'leaderboard.html'}", "bold")
        reported = {name for entry in ranked for name in entry.on_validation()}
        if self.rank_by and reported and self.rank_by not in reported:
            raise UserError(
                f"No job has {self.rank_by}. Rank by one of: {', '.join(sorted(reported))}."
            )
