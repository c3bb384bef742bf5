"""Choosing among the points of a grid, on validation rows or by k folds."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from thetalab.data import Dataset
from thetalab.diagnostics.changes import Changes, Grid, changed, overrides
from thetalab.diagnostics.study import Split, Study, k_folds
from thetalab.diagnostics.trials import Trial, TrialRunner
from thetalab.diagnostics.tuning import same_kind_of_target, tuning_for
from thetalab.errors import UserError, unknown
from thetalab.models import model_class, model_options
from thetalab.tasks import Job, task_named
from thetalab.tasks.classification import score_method
from thetalab.tasks.measures import Measure
from thetalab.tasks.members import has_members, settled
from thetalab.tasks.supervised import Supervised
from thetalab.tasks.task import target_kind_of

MOST_FOLDS = 1000
MOST_CANDIDATES = 10_000


@dataclass
class Selection:
    grid: Grid
    measure: Measure
    #: None where the job's own validation rows did the choosing.
    folds: int | None
    #: The best first, and those that failed last.
    trials: list[Trial]
    #: All that turns the job into the winner.
    changes: Changes
    notes: list[str]

    @property
    def winner(self) -> Trial:
        return self.trials[0]


def select(
    job: Job,
    grid: Grid | None = None,
    folds: int | None = None,
    metric: str | None = None,
    recipes: Mapping[str, Changes] | None = None,
) -> Selection:
    """Try every combination of the grid's values. Of equal errors, the lower loss wins.

    `recipes` has the changes that each value of the grid's `model` stands for.
    """
    study = None
    if not grid:
        grid = tuning_for(study := Study(job)).default_grid(study)
    points, variants = candidates(grid, recipes or {})
    if folds is not None and not (type(folds) is int and 2 <= folds <= MOST_FOLDS):
        raise UserError(f"select.folds must be from 2 to {MOST_FOLDS:,}, not {folds!r}.")
    jobs = [changed(job, changes) for changes in variants]
    lead = leader(jobs)
    study = Study(lead if "model" in grid else job) if study is None else study
    (tuning := tuning_for(study)).check_grid(grid)
    if folds is None and study.n_train == len(study):
        raise UserError("The split leaves no validation rows. Give select.folds=5, or change it.")
    splits = [study.given_split()] if folds is None else k_folds(study, folds, job.seed)
    measure = tuning.measure(study, metric)
    refuse_impossible(study, jobs, measure, splits)

    common = {} if tuning.strength in grid or "model" in grid else tuning.open_options(study)
    trials = TrialRunner(study, measure, common).run(variants, map(study.fold, splits))
    whole = {id(trial): trial.changes for trial in trials}
    for trial, point in zip(trials, points, strict=True):
        trial.changes = common | point
    failed = [trial for trial in trials if trial.failure is not None]
    scored = sorted((trial for trial in trials if trial.failure is None), key=_merit)
    if not scored:
        raise UserError(f"No candidate could be fitted. {failed[0].failure}")
    changes = whole[id(scored[0])]
    changes = changes | same_kind_of_target(study, changed(job, changes).model)
    notes = list(_remarks(grid, scored, failed))
    return Selection(grid, measure, folds, scored + failed, changes, notes)


def _merit(trial: Trial) -> tuple[float, float]:
    """Sums in another order must not break a tie."""
    return float(f"{trial.val_error:.12g}"), float(np.mean([fit.val_loss for fit in trial.fits]))


def _remarks(grid: Grid, scored: list[Trial], failed: list[Trial]) -> Iterator[str]:
    winner = scored[0]
    if ties := sum(_merit(trial)[0] == _merit(winner)[0] for trial in scored[1:]):
        yield f"{ties + 1:,} candidates share the best error. The lowest validation loss won."
    for key, values in grid.items():
        value = winner.changes.get(key)
        if value is not None and len(values) > 2 and all(type(v) in (int, float) for v in values):
            lowest = value == min(values) and value > (1 if key == "features.degree" else 0)
            if lowest or value == max(values):
                yield f"The best {key} is at an end of its grid. A better one may lie beyond."
    if short := sum(trial.fell_short for trial in scored):
        yield f"{short:,} of the candidates stopped short of an optimum."
    for trial in failed[:5]:
        yield f"{' '.join(overrides(trial.changes))} failed: {trial.failure}"


def candidates(grid: Grid, recipes: Mapping[str, Changes]) -> tuple[list[Changes], list[Changes]]:
    """Each point of the grid, and the changes that make it.

    A kind of model is crossed with only those options that it has.
    """
    for key in grid:
        is_data = key.partition(".")[0] == "data" and key != "data.target_transform"
        if is_data or key in ("model.name", "optimizer"):
            raise UserError(f"{key} cannot be varied here. Use thetalab train --multirun.")
    kinds = [({"model": k}, recipes.get(k, {"model": k})) for k in grid.get("model", [])]
    options = [
        {f"model.{option}" for option in model_options(recipe["model"], {})} for _, recipe in kinds
    ]
    for key in grid:
        if kinds and key.startswith("model.") and key not in set.union(*options):
            raise unknown("option of these models", key, set.union(*options))
    axes = [
        {key: values for key, values in grid.items() if key in own or key.split(".")[0] != "model"}
        for own in options
    ] or [grid]
    count = sum(math.prod(map(len, own.values())) for own in axes)
    if not 0 < count <= MOST_CANDIDATES:
        raise UserError(f"A grid has 1 to {MOST_CANDIDATES:,} points, and this one has {count:,}.")

    points, variants = [], []
    for (kind, recipe), own in zip(kinds or [({}, {})], axes, strict=True):
        for values in product(*own.values()):
            point = dict(zip(own, values, strict=True))
            points.append(kind | point)
            variants.append(recipe | point)
    return points, variants


def leader(jobs: Sequence[Job]) -> Job:
    """The job to read the rows for all: one that knows what kind of target it needs."""
    firm = {target_kind_of(job): job for job in reversed(jobs)}
    models = {job.model: task_named(model_class(job.model).tasks[0]) for job in jobs}
    for name, task in models.items():
        if len(models) > 1 and not isinstance(task, Supervised):
            raise UserError(
                f"model={name} reads its rows in its own way, so it cannot be compared with other "
                "kinds here. Use thetalab train --multirun."
            )
    if "number" in firm and "class" in firm:
        raise UserError(
            f"model={firm['number'].model} predicts a number, and model={firm['class'].model} a "
            "class. Choose among models of one sort."
        )
    return firm.get("number") or firm.get("class") or jobs[0]


def refuse_impossible(
    study: Study, jobs: Sequence[Job], measure: Measure, splits: Sequence[Split]
) -> None:
    """Whichever candidate wins must have a score, and be able to train as a run."""
    y = np.asarray(study.pool.y)
    if measure.metric == "roc_auc" and any(np.ptp(y[split.val]) == 0 for split in splits):
        raise UserError(
            "roc_auc needs two classes among the validation rows of every fold. Use fewer "
            "select.folds, or another select.metric."
        )
    dataset = study.outline()
    for job in jobs:
        if study.classes and target_kind_of(job) == "number":
            raise UserError(
                "The target is read as classes, which have no logarithm. Set its type to number "
                "in data.types."
            )
        if measure.metric == "log_loss" and score_method(model_class(job.model)) != "probabilities":
            raise UserError(
                f"model={job.model} decides by margins, which have no log loss. Use "
                "select.metric=roc_auc."
            )
        study.task_of(job).check(job, dataset)
        if (
            "val" not in dataset.parts
            and job.without_validation() != job
            and not _has_members(job, dataset)
        ):
            raise UserError(
                "Early stopping, or a scheduler, watches validation rows, and the split leaves "
                "none for the winner. Change data.split."
            )


def _has_members(job: Job, dataset: Dataset) -> bool:
    return has_members(settled(job, dataset))
