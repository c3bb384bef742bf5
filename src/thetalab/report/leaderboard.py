"""Settings ranked on validation rows, for a sweep or for `compare`. No test score appears."""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from thetalab.diagnostics.ranking import LOWER_IS_BETTER, Setting, Trial, ranked, shared_metric
from thetalab.errors import counted
from thetalab.report.page import Page, Section
from thetalab.report.plots import canvas, label, overlaid_costs
from thetalab.report.tables import Grid, write_table
from thetalab.runs.folder import METRICS

MOST_CURVES = 10
_TIED = "tied with best"
_HOW_TO_READ = (
    "Scores are means over seeds, and the spread is their standard deviation. A setting is tied "
    "with the best if its paired difference on the same validation rows is within chance, at 5%."
)
_FOLDERS = re.compile(
    r"""(?<![\w/\\.~:]) (?:[A-Za-z]:)? [/\\]                # the root
    (?: (?:(?!\.\w+\.?\s)[^/\\'"])* [^/\\'"\s=\[(,] [/\\] )+  # folders, which may hold spaces
    (?=[^/\\\s'"]) (?!\w+=)                                 # a name, and no override's key""",
    re.VERBOSE,
)


def write_leaderboard(
    page: Path, trials: Sequence[Trial], metric: str | None, noun: str = "job"
) -> tuple[Grid, str, list[str]]:
    """The page, and leaderboard.csv beside it. Returns a short table, the outcome and the notes."""
    metric = metric or shared_metric(trials)
    settings = ranked(trials, metric)
    scored = [setting for setting in settings if setting.scores(metric)]
    keys = list(dict.fromkeys(key for setting in settings for key in setting.options))
    rows = [_row(rank, setting, metric, keys) for rank, setting in enumerate(settings, start=1)]
    write_table(page.with_name("leaderboard.csv"), _grid(rows, list(rows[0])))
    val, train = (f"{part} {metric or 'score'}" for part in ("val", "train"))
    short = ["rank", "jobs", "overrides", val, "spread", "seeds", _TIED, train, "status", "seconds"]
    table = _grid(rows, short)
    table.header = [f"{noun}s" if name == "jobs" else name for name in short]
    outcome, notes = _outcome(scored, noun), list(_notes(settings, scored, metric, noun))

    def sections() -> Iterator[Section]:
        yield Section("Ranking", _HOW_TO_READ, table=table)
        if figures := [plot for key in keys for plot in _score_plot(scored, key, str(metric))]:
            text = "Bars are the spread over seeds. A ring marks the best, and any tied with it."
            yield Section("Score by option", text, figures)
        if curves := [curve for s in scored[:MOST_CURVES] for curve in _cost_curve(s)]:
            text = (
                f"The best {len(curves)}. J includes the penalty, so a lower J is no better model."
            )
            yield Section("Cost", text, [overlaid_costs(curves, "pass over the data")])

    size = f"{counted(len(trials), noun)}, {counted(len(settings), 'setting')}"
    is_sound = bool(scored) and all(setting.has_same_rows for setting in scored)
    Page("Leaderboard", size, outcome, "good" if is_sound else "doubtful", notes).write(
        page, sections()
    )
    return table, outcome, notes


def _row(rank: int, setting: Setting, metric: str | None, keys: list[str]) -> dict[str, object]:
    first, results = setting.trials[0], [trial.result for trial in setting.trials if trial.result]
    statuses = dict.fromkeys(str(result.get("status")) for result in results)
    seconds = [result["fit_seconds"] for result in results if result.get("fit_seconds") is not None]
    return {
        "rank": rank if setting.scores(metric) else None,
        "job": first.name,
        "overrides": _overrides(setting.options),
        **{f"{part} {metric or 'score'}": setting.mean(metric, part) for part in ("val", "train")},
        "status": ", ".join(statuses) or ("failed" if first.failure else "unfinished"),
        "seconds": float(np.mean(seconds)) if seconds else None,
        "spread": setting.spread(metric),
        "seeds": len(results),
        _TIED: {True: "yes", False: "no", None: None}[setting.is_tied],
        "behind best": setting.behind,
        "margin": setting.margin,
        "jobs": _names([setting]),
        "reason": first.failure and _without_folders(first.failure),
    } | {key: _cell(setting.options.get(key)) for key in keys}


def _grid(rows: list[dict[str, object]], header: list[str]) -> Grid:
    return Grid(header, [[row[name] for name in header] for row in rows])


def _cell(value: str | None) -> float | str | None:
    """An option's value, as a number if it is one."""
    if value is None:
        return None
    try:
        number = float(value)
    except ValueError:
        return _without_folders(value)
    return (int(value) if value.isdecimal() else number) if math.isfinite(number) else value


def _overrides(options: dict[str, str]) -> str:
    return " ".join(f"{key}={_without_folders(value)}" for key, value in options.items())


def _names(settings: Sequence[Setting]) -> str:
    return " ".join(str(trial.name) for setting in settings for trial in setting.trials)


def _outcome(scored: list[Setting], noun: str) -> str:
    if not scored:
        return f"No {noun} has a validation score."
    best, *others = scored
    name = _overrides(best.options) or f"{noun} {_names([best])}"
    if not others:
        return f"Only one setting has a score: {name}."
    if any(setting.behind is None for setting in others):
        return f"First is {name}, but the scores are not comparable."
    if tied := sum(bool(setting.is_tied) for setting in others):
        return f"Best: {name}. {counted(tied, 'other setting')} cannot be told from it."
    is_clear = all(setting.is_tied is False for setting in others)
    return f"Best: {name}." + " Every other is worse by more than chance." * is_clear


def _notes(
    settings: list[Setting], scored: list[Setting], metric: str | None, noun: str
) -> Iterator[str]:
    for trial in (trial for setting in settings for trial in setting.trials if trial.failure):
        yield f"{noun.capitalize()} {trial.name} failed: {_without_folders(str(trial.failure))}"
    doubts = {
        f"Their metrics are not comparable, as they have no validation {metric}": [
            s for s in settings if scored and s.trials[0].result and not s.scores(metric)
        ],
        "Their rows are not comparable with the best's: the data, split or seed differs": [
            s for s in scored if s.behind is None
        ],
        "They share only some splits with the best, and are tested on those": [
            s for s in scored if s.behind is not None and not s.has_same_rows
        ],
        f"Ties cannot be tested without each row's {metric}, or else several seeds": [
            s for s in scored if s.behind is not None and s.margin is None
        ],
    }
    yield from (f"{text} ({noun}s: {_names(own)})." for text, own in doubts.items() if own)
    trials = [trial for setting in scored for trial in setting.trials]
    positives = {str(t.result["positive"]) for t in trials if "positive" in t.result}
    if metric in ("f1", "precision", "recall") and len(positives) > 1:
        yield f"The positive class differs, so the {noun}s' {metric} is not comparable."
    if metric == "cost" and len({trial.options.get("threshold") for trial in trials}) > 1:
        yield f"The price of a miss differs, so the {noun}s' cost is not comparable."


def _score_plot(scored: list[Setting], key: str, metric: str) -> Iterator[Figure]:
    """A line for each choice of the other options. If those are many, only the points."""
    own = [setting for setting in scored if key in setting.options]
    values = list(dict.fromkeys(_cell(setting.options[key]) for setting in own))
    if len(values) < 2:
        return
    direction = "lower" if metric in LOWER_IS_BETTER else "higher"
    axes = canvas(7, 3.4, xlabel=label(key), ylabel=f"validation {metric} ({direction} is better)")
    numbers = sorted(value for value in values if isinstance(value, int | float))
    is_numeric = len(numbers) == len(values)
    if is_numeric and numbers[0] > 0 and numbers[-1] > 30 * numbers[0]:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
    elif not is_numeric:
        values = [*numbers, *sorted((v for v in values if v not in numbers), key=str)]
        axes.set_xticks(range(len(values)), [label(value, 20) for value in values])
        axes.set_xlim(-0.5, len(values) - 0.5)
        axes.tick_params("x", labelrotation=30 * (len(values) > 4))
    elif len(numbers) <= 8 and all(isinstance(number, int) for number in numbers):
        axes.set_xticks(numbers)

    lines: dict[str, list[Setting]] = {}
    for setting in own:
        others = {name: value for name, value in setting.options.items() if name != key}
        lines.setdefault(_overrides(others), []).append(setting)
    is_crowded = len(lines) > MOST_CURVES
    handles = []
    for index, members in enumerate([own] if is_crowded else lines.values()):
        cells = [_cell(setting.options[key]) for setting in members]
        aside = 0.4 * ((index + 0.5) / len(lines) - 0.5) * (not is_crowded)  # or bars would overlap
        x = np.array(cells if is_numeric else [values.index(cell) + aside for cell in cells])
        order = x.argsort()
        x, members = x[order], [members[place] for place in order]
        y = np.array([setting.mean(metric) for setting in members])
        bars = [setting.spread(metric) or 0 for setting in members]
        style = "o-" if is_numeric and not is_crowded else "o"
        handles.append(axes.errorbar(x, y, bars, fmt=style, markersize=4, linewidth=1.2))
        tied = [bool(setting.is_tied) for setting in members]
        axes.scatter(x[tied], y[tied], s=110, facecolors="none", edgecolors="0.2", linewidths=0.8)
    if 1 < len(lines) <= MOST_CURVES:
        axes.figure.legend(handles, [label(name, 40) for name in lines], loc="outside right upper")
    yield axes.figure


def _without_folders(text: str) -> str:
    """For a command line or an error message, where whatever looks like a path is one."""
    return _FOLDERS.sub("", text)


def _cost_curve(setting: Setting) -> Iterator[tuple[str, list[int], list[float]]]:
    """That of its first seed."""
    trial = setting.trials[0]
    if (trial.folder / METRICS).is_file():
        with (trial.folder / METRICS).open(encoding="utf-8", newline="") as file:
            rows = [row for row in csv.DictReader(file) if row.get("cost") and row.get("step")]
        if rows:
            epochs, costs = [int(row["step"]) for row in rows], [float(row["cost"]) for row in rows]
            yield f"[{trial.name}] {_overrides(setting.options)}", epochs, costs
