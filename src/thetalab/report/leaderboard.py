"""A multirun's jobs, ranked on validation rows. No test score appears."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from thetalab.report.page import Page, Section
from thetalab.report.plots import overlaid_costs
from thetalab.report.tables import Grid, write_table
from thetalab.runs.folder import METRICS

MOST_CURVES = 10
_FOLDERS = re.compile(
    r"""(?<![\w/\\.~:]) (?:[A-Za-z]:)? [/\\]                # the root
    (?: (?:(?!\.\w+\.?\s)[^/\\'"])* [^/\\'"\s=\[(,] [/\\] )+  # folders, which may hold spaces
    (?=[^/\\\s'"]) (?!\w+=)                                 # a name, and no override's key""",
    re.VERBOSE,
)


@dataclass
class Standing:
    job: int
    #: The overrides that set it apart.
    name: str
    folder: Path | None
    result: dict[str, Any]
    failure: str | None

    def __post_init__(self) -> None:
        self.name = _without_folders(self.name)
        self.failure = self.failure and _without_folders(self.failure)

    def score(self, part: str, metric: str | None) -> float | None:
        return self.result.get("metrics", {}).get(part, {}).get(metric)


def write_leaderboard(
    folder: Path, standings: Sequence[Standing], metric: str | None
) -> tuple[Grid, list[str]]:
    """From standings in rank order. Returns the table and its notes."""
    rows = [
        [
            None if standing.score("val", metric) is None else rank,
            standing.job,
            standing.name,
            standing.score("val", metric),
            standing.score("train", metric),
            standing.result.get("status") or ("failed" if standing.failure else "unfinished"),
            standing.result.get("fit_seconds"),
        ]
        for rank, standing in enumerate(standings, start=1)
    ]
    scores = [f"{part} {metric or 'score'}" for part in ("val", "train")]
    table = Grid(["rank", "job", "overrides", *scores, "status", "seconds"], rows)
    notes = [f"Job {s.job} failed: {s.failure}" for s in standings if s.failure]
    if len({s.result["data_sha256"] for s in standings if s.result}) > 1:
        notes.append("The jobs differ in their rows or columns. Check that their scores compare.")
    best, is_ranked = standings[0], rows[0][0] is not None
    outcome = (
        f"Job {best.job} is best: {best.name}" if is_ranked else "No job has a validation score."
    )

    def sections() -> Iterator[Section]:
        yield Section("Ranking", table=table)
        if curves := [curve for s in standings[:MOST_CURVES] for curve in _cost_curve(s)]:
            text = (
                f"The best {len(curves)}. J includes the penalty, so a lower J is no better model."
            )
            yield Section("Cost", text, [overlaid_costs(curves, "pass over the data")])

    write_table(folder / "leaderboard.csv", table)
    page = Page(
        "Leaderboard",
        f"{len(standings):,} jobs",
        outcome,
        "good" if is_ranked else "doubtful",
        notes,
    )
    page.write(folder / "leaderboard.html", sections())
    return table, notes if is_ranked else [*notes, outcome]


def _without_folders(text: str) -> str:
    """For a command line or an error message, where whatever looks like a path is one."""
    return _FOLDERS.sub("", text)


def _cost_curve(standing: Standing) -> Iterator[tuple[str, list[int], list[float]]]:
    if standing.folder and (standing.folder / METRICS).is_file():
        with (standing.folder / METRICS).open(encoding="utf-8", newline="") as file:
            rows = [row for row in csv.DictReader(file) if row.get("cost")]
        if rows:
            epochs, costs = [int(row["step"]) for row in rows], [float(row["cost"]) for row in rows]
            yield f"[{standing.job}] {standing.name}", epochs, costs
