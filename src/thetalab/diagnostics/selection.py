"""Choosing among the points of a grid, on validation rows or by k folds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from thetalab.diagnostics.candidates import candidates, leader, refuse_impossible
from thetalab.diagnostics.changes import Changes, Grid, changed, overrides
from thetalab.diagnostics.knobs import same_kind_of_target, tuning_of
from thetalab.diagnostics.splits import k_folds
from thetalab.diagnostics.study import Study
from thetalab.diagnostics.trials import Bench, Trial, open_options
from thetalab.errors import UserError
from thetalab.tasks import Job
from thetalab.tasks.measures import Measure

MOST_FOLDS = 1000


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
    grid = grid or tuning_of(job).default_grid()
    points, variants = candidates(grid, recipes or {})
    if folds is not None and not (type(folds) is int and 2 <= folds <= MOST_FOLDS):
        raise UserError(f"select.folds must be from 2 to {MOST_FOLDS:,}, not {folds!r}.")
    jobs = [changed(job, changes) for changes in variants]
    lead = leader(jobs)
    tuning_of(lead).check(study := Study(lead if "model" in grid else job))
    if folds is None and study.n_train == len(study):
        raise UserError("The split leaves no validation rows. Give select.folds=5, or change it.")
    splits = [study.given_split()] if folds is None else k_folds(study, folds, job.seed)
    measure = Measure.named(metric, study.pool, study.encoder)
    refuse_impossible(study, jobs, measure, splits)

    common = {} if "model.l2" in grid or "model" in grid else open_options(study)
    trials = Bench(study, measure, common).run(variants, map(study.fold, splits))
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
