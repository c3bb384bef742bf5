"""refit: the model that was scored, trained again on every row."""

from dataclasses import replace

import numpy as np

from thetalab.data import Dataset
from thetalab.errors import UserError
from thetalab.tasks import members
from thetalab.tasks.job import Job
from thetalab.tasks.task import Task, Trained


def rows_for_refit(task: Task, job: Job, dataset: Dataset) -> Dataset | None:
    """Every row, if the job ends in a refit. What would refuse them does so now, before any fit."""
    if not job.wants_refit or not task.refits or len(dataset.parts) == 1:
        return None
    try:
        whole = dataset.whole()
        if job.threshold is not None and len(whole.encoder.classes or []) != 2:
            raise UserError("The held-out rows have a third class, so no threshold can be used.")
        task.start(replace(job, threshold=None), whole)
    except UserError as error:
        raise UserError(
            f"The model cannot be refitted on every row; refit=false skips that. {error}"
        ) from error
    return whole


def refit(task: Task, job: Job, scored: Trained, whole: Dataset) -> Trained:
    """What the held-out rows chose, or showed, is carried over."""
    first = scored.pipeline
    job = replace(
        job, threshold=None, options=first.options if first.name == job.model else job.options
    )
    if not members.divides(job, first, whole):  # members stop early on folds of their own
        job = _for_as_many_epochs(job.without_validation(), scored)
    trained = task.train(job, whole)
    trained.findings = scored.findings | trained.findings
    trained.validation_scores = scored.validation_scores
    saved = trained.pipeline
    saved.threshold = first.threshold if saved.threshold is None else saved.threshold
    if first.calibration and saved.calibration:
        weights = saved.calibration.class_weights
        saved.calibration = replace(first.calibration, class_weights=weights)
    if errors := first.held_out_errors:
        doubts = [*errors.doubts, "the model was trained again after they were taken"]
        saved.held_out_errors = replace(errors, doubts=doubts)
    return trained


def _for_as_many_epochs(job: Job, scored: Trained) -> Job:
    """With no rows left to stop early by, the fit ends where the first one did best."""
    result, errors = scored.result, scored.result.validation_errors
    if result.status not in ("early_stopped", "stopped") or not errors:
        return job
    best = round(result.iterations * (int(np.nanargmin(errors)) + 1) / len(errors))
    epochs = max(best, job.trainer.get("min_epochs", 1))
    return replace(job, optimizer=replace(job.optimizer, max_iter=epochs))
