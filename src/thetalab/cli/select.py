"""thetalab select"""

import copy
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, cast

from hydra.core.global_hydra import GlobalHydra

from thetalab.cli import train
from thetalab.cli.interpolation import UNRESOLVED, Settings, member, unresolved
from thetalab.cli.loader import Loader
from thetalab.cli.settings import given_keys, options_from, repeatable_config
from thetalab.cli.studies import FORMAT, spinner, study_job, training_settings
from thetalab.cli.terminal import say, show, show_notes
from thetalab.data.embedding import sharing_features
from thetalab.diagnostics.changes import Changes, overrides
from thetalab.diagnostics.selection import Grid, Selection, select
from thetalab.diagnostics.trials import Trial
from thetalab.errors import UserError
from thetalab.report.page import Page, job_title
from thetalab.report.selection import candidates_table, sections
from thetalab.report.tables import write_table
from thetalab.runs.folder import write_json
from thetalab.tasks.threshold import is_cost

MOST_SHOWN = 12


@dataclass
class SelectOptions:
    grid: Any = None
    folds: int | None = None
    metric: str | None = None


@sharing_features()
def main(settings: Settings) -> Path:
    """Choose, and then train the winner as an ordinary run, whose folder also gets the choice."""
    job = study_job(settings, "select", ends_in_run=True)
    options = options_from(settings, "select", SelectOptions)
    written, plain = _flat(options.grid or {}), training_settings(settings, "select")
    # A value on the command line takes the place of an experiment's grid for that option.
    grid = {key: values for key, values in written.items() if key not in given_keys()}
    if written and not grid:
        return train.main(plain)
    kinds = {str(kind): _recipe(str(kind), plain) for kind in grid.pop("model.name", [])}
    grid = {"model": list(kinds)} | grid if kinds else grid
    metric = options.metric or (str(job.threshold) if is_cost(job.threshold) else None)
    with spinner("Trying the candidates"):
        selection = select(job, grid, options.folds, metric, kinds)

    winner = selection.winner
    how = "the validation rows" if selection.folds is None else f"{selection.folds} folds"
    outcome = (
        f"Chose {' '.join(overrides(winner.changes))} on {how}: its {selection.measure.label} "
        f"is {winner.val_error:.5g}."
    )
    show(candidates_table(selection, MOST_SHOWN))
    show_notes(selection.notes)
    say(outcome, "bold")
    say("")

    folder = train.main(_with(plain, selection.changes), is_compared=True)
    write_table(folder / "selection.csv", candidates_table(selection))
    write_json(folder / "selection.json", _plain(selection))
    subtitle, config = job_title(job), repeatable_config(settings)
    page = Page("Model selection", subtitle, outcome, "good", selection.notes, config)
    page.write(folder / "selection.html", sections(selection))
    say(f"Choice: {folder / 'selection.html'}")
    return folder


def _flat(grid: Any, prefix: str = "") -> Grid:
    if isinstance(grid, list) and prefix:
        return {prefix[:-1]: grid}
    if not isinstance(grid, dict):
        raise UserError("A grid holds a list of values for each option, as in model.l2=0.1,1,10.")
    return {k: v for key, inner in grid.items() for k, v in _flat(inner, f"{prefix}{key}.").items()}


def _recipe(kind: str, settings: Settings) -> Changes:
    """What model=KIND stands for: the settings' own model, its file, or its class's defaults."""
    options = settings["model"]
    if kind != options["name"]:
        loader = cast(Loader, GlobalHydra.instance().config_loader())
        found = loader.repository.load_config(f"model/{kind}")
        options = {"name": kind} | (unresolved(found.config) if found else {})
    return {"model" if key == "name" else f"model.{key}": value for key, value in options.items()}


def _with(settings: Settings, changes: Changes) -> Settings:
    settings, changes = copy.deepcopy(settings), dict(changes)
    if (name := changes.pop("model", None)) is not None:
        settings["model"] = {"name": name}
    for key, value in changes.items():
        *groups, name = key.split(".")
        reduce(member, groups, settings)[name] = value
        settings[UNRESOLVED].values.pop((*groups, name), None)
    return settings


def _plain(selection: Selection) -> dict[str, Any]:
    def candidate(trial: Trial) -> dict[str, Any]:
        if trial.failure is not None:
            return {"options": trial.changes, "failure": str(trial.failure)}
        return {
            "options": trial.changes,
            "train_error": trial.train_error,
            "val_error": trial.val_error,
            "uncertainty": trial.val.uncertainty(),
            "fold_errors": [fit.val.value for fit in trial.fits],
        }

    return {
        "format": FORMAT,
        "error": selection.measure.label,
        "folds": selection.folds,
        "best": selection.winner.changes,
        "candidates": list(map(candidate, selection.trials)),
        "notes": selection.notes,
    }
