"""A selection's table, and its errors over the grid."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from thetalab.diagnostics.changes import Changes
from thetalab.diagnostics.selection import Selection
from thetalab.diagnostics.trials import Trial
from thetalab.errors import written
from thetalab.report.page import Section
from thetalab.report.plots import canvas, label, log_if_wide
from thetalab.report.tables import Grid

MOST_ROWS, _MOST_TICKS = 200, 16


def sections(selection: Selection) -> Iterator[Section]:
    varied = [key for key, values in selection.grid.items() if len(values) > 1]
    text = "Each setting, with the others at the winner's values."
    if "model" in varied:
        text = (
            "Each kind's best, and each setting with the others as in the best model that has it."
        )
    yield Section("Errors", text, [_profile(selection, key) for key in varied])
    if len(varied) == 2 and "model" not in varied:
        yield Section("Validation error over the grid", figures=[_map(selection, *varied)])
    yield Section("Candidates", table=candidates_table(selection, MOST_ROWS))


def candidates_table(selection: Selection, most: int | None = None) -> Grid:
    def row(trial: Trial) -> list[object]:
        values: list[object] = [written(trial.changes.get(key, "")) for key in selection.grid]
        if trial.failure is not None:
            return [*values, None, None, None, "failed"]
        status = "fell short" if trial.fell_short else ""
        return [*values, trial.train_error, trial.val_error, trial.val.uncertainty(), status]

    errors = [f"{part} {selection.measure.label}" for part in ("train", "val")]
    return Grid([*selection.grid, *errors, "±", ""], list(map(row, selection.trials[:most])))


def _errors(selection: Selection, best: Changes, key: str, value: object) -> tuple[float, float]:
    wanted = {key: value} if key == "model" else best | {key: value}
    trial = next(trial for trial in selection.trials if trial.changes | wanted == trial.changes)
    return (np.nan, np.nan) if trial.failure else (trial.train_error, trial.val_error)


def _ticks(values: list[object]) -> tuple[range, list[str]]:
    step = -(-len(values) // _MOST_TICKS)
    return range(0, len(values), step), [label(written(v), 12) for v in values[::step]]


def _profile(selection: Selection, key: str) -> Figure:
    values = selection.grid[key]
    best = next(trial.changes for trial in selection.trials if key in trial.changes)
    train, val = np.array([_errors(selection, best, key, value) for value in values]).T
    axes = canvas(xlabel=key, ylabel=label(selection.measure.label, 48))
    axes.plot(train, marker=".", label="training")
    axes.plot(val, marker=".", label="validation")
    axes.axvline(values.index(best[key]), color="0.4", linestyle="--", lw=1)
    axes.set_xticks(*_ticks(values), rotation=45)
    if np.isfinite(val).any():
        log_if_wide(axes, val[np.isfinite(val)])
    axes.legend()
    return axes.figure


def _map(selection: Selection, up: str, across: str) -> Figure:
    rows, columns = selection.grid[up], selection.grid[across]
    errors = np.full((len(rows), len(columns)), np.nan)
    for trial in selection.trials[::-1]:  # the winner comes last, so `place` ends as its cell
        place = rows.index(trial.changes[up]), columns.index(trial.changes[across])
        errors[place] = np.nan if trial.failure else trial.val_error
    axes = canvas(6, 4.4, xlabel=across, ylabel=up)
    ceiling = np.nanquantile(errors, 0.9)  # a few wild errors must not take all the colours
    image = axes.imshow(errors, origin="lower", aspect="auto", cmap="viridis_r", vmax=ceiling)
    axes.plot(*place[::-1], "k*", markersize=12)
    axes.set_xticks(*_ticks(columns), rotation=45)
    axes.set_yticks(*_ticks(rows))
    axes.figure.colorbar(image, label=label(selection.measure.label, 48))
    return axes.figure
