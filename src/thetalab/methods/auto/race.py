"""Candidates race over the same folds, and those that fall behind leave early."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial

import numpy as np
import torch
from torch import Tensor

from thetalab.data.split import deal_folds
from thetalab.diagnostics.changes import changed, overrides
from thetalab.diagnostics.trials import fit_family
from thetalab.errors import UserError
from thetalab.linalg.moments import row_blocks
from thetalab.methods.auto import recipes
from thetalab.methods.auto.model import Auto, Candidate, Recipe, first_columns
from thetalab.models import Model, Network, model_class
from thetalab.models.ensemble import MEMBERS, CrossFitted, with_folds, without_folds
from thetalab.optim import OptimizerOptions, Rows
from thetalab.tasks import Job
from thetalab.tasks.measures import RowErrors
from thetalab.training.devices import apply
from thetalab.training.result import FitResult

KERNEL_ROWS = 3000  # for each fit of an SVM, whose time grows as their square
_DECIDING_ROWS = 300  # enough to choose among one family's settings
_LEAST_GAIN = 0.004  # of the error, for which a candidate is worth its other folds
_CLOSE = 0.05  # behind the leader, within which it stays in any case
_SHARES = (0.15, 0.5, 1.0)  # at which a candidate is tried beside the leader
_SHARPNESSES = (0.5, 0.7, 1.0, 1.4, 2.0)


@dataclass(eq=False)
class Entry:
    """A candidate in the race."""

    recipe: Recipe
    fits: list[Model] = field(default_factory=list)
    #: For the rows that have been validated so far, which come fold after fold.
    outputs: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.float64))
    result: FitResult | None = None
    #: Why it left the race.
    fate: str | None = None
    seconds: float = 0.0


class Race:
    """Holds the rows, their folds, and every entry so far."""

    def __init__(
        self, model: Auto, job: Job, train: Rows, validation: Rows | None, positive: int
    ) -> None:
        if train.stream is not None:
            raise UserError("model=auto needs its rows in memory. Leave data.stream out.")
        if job.data.time and (validation is None or validation is train) and not model.kept:
            raise UserError(
                "Under data.time, model=auto chooses on later rows, and the split leaves none for "
                "validation. Change data.split."
            )
        self.model, self.job, self.positive = model, job, positive
        self.started, self.entries = time.perf_counter(), list[Entry]()
        self.rows, self.fold = _with_their_folds(model, job, train, validation)
        self.folds = range(MEMBERS if train is validation else 1)
        targets = replace(self.rows, x=torch.empty(len(self.rows), 0))
        #: The validated rows' targets and weights. Scoring needs none of their features.
        self.held = targets[self._positions(self.fold >= 0)]
        self.n_plain = model.n_features - len(model.ramp_scale)
        assert self.rows.y is not None
        self.y = self.rows.y

    def _race(self, rivals: list[Entry]) -> None:
        """After each fold, settings that are clearly behind leave, or the whole family does."""
        leader, alive = next(iter(self._finishers()), None), rivals
        self.entries += rivals
        for fold in self.folds:
            if leader is not None and self._seconds_left() <= 0:
                _retire(alive, "out of time")
                break
            self._fit_fold(alive, fold)
            if not (alive := [entry for entry in alive if entry.fate is None]):
                break
            if not len(alive[0].outputs):  # a few groups leave some folds empty
                continue
            errors = {entry: self._errors(self._sharpened(entry)) for entry in alive}
            best = min(alive, key=lambda entry: errors[entry].value)
            is_done = len(best.outputs) == len(self.held)
            for entry in alive:
                gap = errors[entry].value - errors[best].value
                is_decided = is_done or len(best.outputs) >= _DECIDING_ROWS
                if entry is not best and (
                    is_decided or gap > errors[entry].uncertainty(errors[best])
                ):
                    entry.fate = "behind other settings"
            alive = [entry for entry in alive if entry.fate is None]
            if not is_done and leader is not None and not self._might_help(best, leader):
                _retire(alive, "dropped early")
                break
            if isinstance(best.fits[0], CrossFitted):  # one fit has served every fold
                break
        for entry in rivals:
            entry.fits = [] if entry.fate else entry.fits
        self._show(rivals)

    def _might_help(self, entry: Entry, leader: Entry) -> bool:
        own = self._sharpened(entry)
        leading = self._sharpened(leader)[: len(own)]
        alone = self._errors(leading)
        mixtures = (self._errors(torch.lerp(leading, own, share)) for share in _SHARES)
        hope = max(alone.value - mixed.value + mixed.uncertainty(alone) for mixed in mixtures)
        is_close = self._errors(own).value <= (1 + _CLOSE) * alone.value
        return is_close or hope > _LEAST_GAIN * alone.value

    def _fit_fold(self, entries: Sequence[Entry], fold: int) -> None:
        """Fit each entry without this fold's rows, and add its outputs for them."""
        started, recipe = time.perf_counter(), entries[0].recipe
        rows = self.rows if recipe.ramps else self._plain(self.rows)
        rows = replace(rows, y=self.y.log()) if recipe.log else rows
        jobs = [self._job_for(entry.recipe) for entry in entries]
        try:
            models = [job.new_model(rows.n_features, self.model.n_classes) for job in jobs]
            results = self._fit(list(zip(jobs, models, strict=True)), rows, fold)
        except UserError as error:
            if self._is_network(recipe) and self.job.optimizer != OptimizerOptions():
                raise  # the user's own setting is at fault
            return _retire(entries, f"failed: {error}")
        for entry, model, result in zip(entries, models, results, strict=True):
            if isinstance(result, UserError):
                entry.fate = f"failed: {result}"
                continue
            entry.fits, entry.result = [*entry.fits, model], result
            is_whole = isinstance(model, CrossFitted) and len(self.folds) > 1
            candidate = self._candidate(entry.recipe, [model])
            for k in self.folds if is_whole else [fold]:
                held = rows[self._positions(self.fold == k)]
                for block in row_blocks(held.x, rows.n_features):
                    x = held[block].expanded().x
                    found = apply(model, partial(candidate, fold=k if is_whole else None), x)
                    entry.outputs = torch.cat([entry.outputs, torch.from_numpy(found)])
            if not entry.outputs.isfinite().all():
                entry.fate, entry.outputs = "failed: its predictions overflow", entry.outputs[:0]
        for entry in entries:
            entry.seconds += (time.perf_counter() - started) / len(entries)

    def _fit(
        self, family: list[tuple[Job, Model]], rows: Rows, fold: int
    ) -> list[FitResult | UserError]:
        job, model = family[0]
        if isinstance(model, CrossFitted) and rows.n_features > self.n_plain:
            model.weigh_ramps(self.model.ramp_scale)
        if isinstance(model, CrossFitted) and len(self.folds) > 1:
            assert rows.y is not None
            rows = replace(rows, y=with_folds(rows.y.to(rows.x.dtype), torch.from_numpy(self.fold)))
            return [job.fit(model, rows, rows, self.positive)]
        learned, held = (self._positions(side) for side in (self.fold != fold, self.fold == fold))
        if isinstance(model, Network):
            return [job.fit(model, rows[learned], rows[held] if len(held) else None, self.positive)]
        if job.model == "svm" and len(learned) > KERNEL_ROWS:
            ties = np.random.default_rng([job.seed, fold]).random(len(learned))
            order = np.lexsort((ties, self.y[learned].numpy()))  # so that each class has its share
            learned = learned[order[np.linspace(0, len(order) - 1, KERNEL_ROWS).astype(int)]]
        return fit_family(family, rows[learned].expanded(), None, self.positive, {})

    def _job_for(self, recipe: Recipe) -> Job:
        """The user's optimizer, Trainer and checkpoints are for the networks."""
        job = replace(self.job, loggers=())
        if not self._is_network(recipe):
            job = job.quiet(optimizer=OptimizerOptions())
        left, can_stop = self._seconds_left(), issubclass(model_class(recipe.model), Network)
        if can_stop and left < math.inf:  # a resumed search may take another course
            limit = {"max_time": timedelta(seconds=max(left, 0.01))}
            job = replace(job, trainer=limit | job.trainer, checkpoints=None)
        if recipe.epochs and not job.optimizer.max_iter:
            job = changed(job, {"optimizer.max_iter": recipe.epochs})
        options = {f"model.{name}": value for name, value in recipe.options.items()}
        return changed(job, {"model": recipe.model} | options)

    def _show(self, rivals: list[Entry]) -> None:
        if self.job.progress is None:
            return
        entry = min(rivals, key=lambda entry: (entry.fate is not None, -len(entry.outputs)))
        outcome = entry.fate
        if outcome is None:
            error = self._errors(self._sharpened(entry)).value
            outcome = f"{'log loss' if self.model.n_classes else 'RMSE'} {error:,.5g}"
        self.job.progress(
            f"{time.perf_counter() - self.started:6.1f} s  {self._name(entry)}: {outcome}"
        )

    def _finishers(self) -> list[Entry]:
        """Those that have been validated on every fold, the best first."""
        done = (e for e in self.entries if e.fate is None and len(e.outputs) == len(self.held))
        return sorted(done, key=lambda entry: self._errors(self._sharpened(entry)).value)

    def _errors(self, outputs: Tensor) -> RowErrors:
        """The log loss or the RMSE of the first validated rows."""
        rows = self.held[: len(outputs)]
        assert rows.y is not None
        if self.model.n_classes:
            losses = -outputs.log_softmax(1).gather(1, rows.y[:, None])[:, 0]
        else:
            losses = (outputs[:, 0] - rows.y).square()
        weight = rows.weighted(torch.ones_like(losses)).numpy()
        places, is_root = np.arange(len(rows)), not self.model.n_classes
        return RowErrors(places, weight * losses.numpy(), weight, is_root)

    def _sharpened(self, entry: Entry) -> Tensor:
        """A margin has no scale of its own, so it is judged at one that the blend would find."""
        if entry.recipe.model != "svm":
            return entry.outputs
        scaled = (sharpness * entry.outputs for sharpness in _SHARPNESSES)
        return min(scaled, key=lambda outputs: self._errors(outputs).value)

    def _candidate(self, recipe: Recipe, fits: Sequence[Model]) -> Candidate:
        return Candidate(
            recipe, fits, math.log(2 * float(self.y.max())) if recipe.log else math.inf
        )

    def _name(self, entry: Entry) -> str:
        return " ".join(overrides(recipes.as_changes(entry.recipe, self.job.features.bins or 0)))

    def _plain(self, rows: Rows) -> Rows:
        return replace(rows, x=first_columns(rows.x, self.n_plain), ramps=None)

    def _seconds_left(self) -> float:
        budget = self.model.budget_seconds
        return (
            math.inf
            if budget is None or self.model.kept
            else (budget - (time.perf_counter() - self.started))
        )

    @staticmethod
    def _is_network(recipe: Recipe) -> bool:
        return recipe.model in ("mlp", "cnn")

    @staticmethod
    def _positions(chosen: np.ndarray) -> Tensor:
        return torch.from_numpy(np.flatnonzero(chosen))


def _retire(entries: Sequence[Entry], fate: str) -> None:
    for entry in entries:
        entry.fate = fate


def _with_their_folds(
    model: Auto, job: Job, train: Rows, validation: Rows | None
) -> tuple[Rows, np.ndarray]:
    """All the rows, and the fold in which each is validated, or −1. The folds come in order."""
    assert train.y is not None
    if validation is train:
        y, folds = without_folds(train.y)
        assert folds is not None
        rows, fold = replace(train, y=y.long() if model.n_classes else y), folds.long().numpy()
    elif validation is not None:
        parts = [train, validation]
        if any(part.weight is not None for part in parts):
            parts = [
                replace(p, weight=p.weighted(torch.ones(len(p), dtype=p.x.dtype))) for p in parts
            ]
        rows = replace(Rows.joined(parts), image_layout=train.image_layout)
        fold = np.repeat([-1, 0], [len(train), len(validation)])
    else:
        ties = np.random.default_rng(job.seed).random(len(train))
        is_held = (deal_folds(train.y.numpy(), ties, None, MEMBERS) == 0) & (not model.kept)
        rows, fold = train, np.where(is_held, 0, -1)
    return rows, fold
