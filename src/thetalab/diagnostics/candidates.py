"""A grid's candidates, and the reasons to refuse them that need no fit."""

import math
from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from thetalab.data import Dataset
from thetalab.diagnostics.changes import Changes, Grid
from thetalab.diagnostics.study import Split, Study
from thetalab.errors import UserError, unknown
from thetalab.models import model_class, model_options
from thetalab.tasks import Job, task_named
from thetalab.tasks.classification import score_method
from thetalab.tasks.measures import Measure
from thetalab.tasks.members import settled
from thetalab.tasks.supervised import Supervised
from thetalab.tasks.task import target_kind_of

MOST_CANDIDATES = 10_000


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
    return settled(job, dataset).options.get("members") not in (None, 1)
