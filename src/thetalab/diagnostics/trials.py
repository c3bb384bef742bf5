"""Fitting variants of a job on folds, and scoring them. Fits that differ only in λ share work."""

import gc
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from thetalab.data import Part
from thetalab.data.encoder import take
from thetalab.diagnostics.changes import Changes, Strongest, changed, default_optimizer
from thetalab.diagnostics.study import Fold, Study, narrowed
from thetalab.diagnostics.tuning import Optima, tuning_for, tuning_of
from thetalab.errors import UserError
from thetalab.models import AffineModel, Model, is_affine, model_class
from thetalab.optim import Objective, Rows
from thetalab.tasks import Job, Pipeline
from thetalab.tasks.classification import (
    class_scores,
    decide,
    score_method,
    wanted_threshold,
)
from thetalab.tasks.measures import Measure, RowErrors
from thetalab.tasks.threshold import Rule
from thetalab.training.result import FitResult
from thetalab.training.uploads import upload, uploading_once

_STRENGTHS = ("model.l2", "model.l1")
_SCORED_TRAINING_ROWS = 5000
_LITTER = 2**24  # values fitted on, after which their memory is worth a collection


@dataclass
class Fit:
    train_error: float
    val: RowErrors
    #: The mean of the model's own loss on the validation rows.
    val_loss: float
    result: FitResult
    pipeline: Pipeline | None


@dataclass
class Trial:
    """One variant of the job, with a fit for each fold unless one of them failed."""

    changes: Changes
    fits: list[Fit] = field(default_factory=list)
    failure: UserError | None = None

    @property
    def val(self) -> RowErrors:
        return RowErrors.joined([fit.val for fit in self.fits])

    @property
    def val_error(self) -> float:
        return self.val.value

    @property
    def train_error(self) -> float:
        return float(np.mean([fit.train_error for fit in self.fits]))

    @property
    def objective(self) -> float:
        return float(np.mean([fit.result.objective for fit in self.fits]))

    @property
    def fell_short(self) -> bool:
        return 2 * sum(fit.result.fell_short for fit in self.fits) >= len(self.fits)

    def gain_over(self, other: "Trial") -> tuple[float, float]:
        """How much lower its validation error is, and the standard error of that."""
        return other.val_error - self.val_error, self.val.uncertainty(other.val)


@dataclass
class TrialRunner:
    """Where variants of a study's job are tried."""

    study: Study
    measure: Measure
    #: Changes that every variant starts from.
    common: Changes = field(default_factory=dict)
    _litter: int = 0

    def run(
        self, variants: Sequence[Changes], folds: Iterable[Fold], keep: bool = False
    ) -> list[Trial]:
        """A trial for each variant. Only with `keep` do the fits hold on to their models."""
        trials = [Trial(self._with_common(changes)) for changes in variants]
        optima = defaultdict[str, dict[str, Any]](dict)
        for fold in folds:
            families = defaultdict(list)
            for trial in trials:
                if trial.failure is None:
                    shared = {k: v for k, v in trial.changes.items() if k not in _STRENGTHS}
                    families[repr(shared)].append(trial)
            with uploading_once():
                for name, family in families.items():
                    self._run_family(family, fold, keep, optima[name])
        return trials

    def one(self, changes: Changes, folds: Iterable[Fold], keep: bool = False) -> Trial:
        """A trial that must succeed."""
        (trial,) = self.run([changes], folds, keep)
        if trial.failure is not None:
            raise trial.failure
        return trial

    def _with_common(self, changes: Changes) -> Changes:
        """Another model takes none of this one's options."""
        kept = (key for key in self.common if "model" not in changes or key[:6] != "model.")
        return {key: self.common[key] for key in kept} | changes

    def _run_family(
        self, family: list[Trial], fold: Fold, keep: bool, optima: dict[str, Any]
    ) -> None:
        wanted = family[0].changes.get("data.features")
        dataset = narrowed(fold, wanted) if isinstance(wanted, Strongest) else fold.dataset
        rows: list[Rows] = []

        def minimise(
            models: Sequence[tuple[Job, Model]], train: Rows, val: Rows | None, positive: int
        ) -> list[FitResult | UserError]:
            rows[:] = filter(None, (train, val))
            return fit_family(models, train, val, positive, optima)

        try:
            jobs = [changed(self.study.job, trial.changes) for trial in family]
            can_share = len(jobs) == 1 or issubclass(model_class(jobs[0].model), AffineModel)
            fits = self.study.task_of(jobs[0]).fit(jobs, dataset, minimise) if can_share else []
        except UserError as error:
            family[0].failure, fits = error if len(family) == 1 else None, []
        if not fits:  # one by one, which also shows whose option was refused
            for trial in family if len(family) > 1 else ():
                self._run_family([trial], fold, keep, optima)
            return
        units = self.study.units[fold.split.val]
        (train, val), scored = rows, _sampled(dataset.scored_parts["train"])
        for trial, job, trained in zip(family, jobs, fits, strict=True):
            try:
                if isinstance(trained, UserError):
                    raise trained
                pipeline = trained.pipeline
                errors = self._errors(job, pipeline, scored, dataset.parts["val"], units)
            except UserError as error:
                trial.failure = error
                continue
            like = next(pipeline.model.parameters())
            loss = Objective(pipeline.model, upload(val, like.device, like.dtype)).error()
            trial.fits.append(Fit(*errors, loss, trained.result, pipeline if keep else None))
        self._tidy(train)

    def _errors(
        self, job: Job, pipeline: Pipeline, train: Part, val: Part, places: np.ndarray
    ) -> tuple[float, RowErrors]:
        wanted, on_val = wanted_threshold(job, pipeline.encoder), None
        if isinstance(wanted, Rule) and not self.measure.takes_scores:
            scores, positive = class_scores(pipeline, val.x), self.measure.positive
            pipeline.threshold = wanted.threshold(scores, np.asarray(val.y), val.weight, positive)
            on_val = _cross_thresholded(wanted, scores, val, pipeline.threshold, positive)
        elif not isinstance(wanted, Rule):
            pipeline.threshold = wanted
        on_val = self._predicted(pipeline, val) if on_val is None else on_val
        on_train = self.measure.errors(self._predicted(pipeline, train), train, train.rows)
        errors = self.measure.errors(on_val, val, places)
        if not np.isfinite(errors.value):
            raise UserError("Its predictions overflow. Scale the features, or lower the degree.")
        return on_train.value, errors

    def _predicted(self, pipeline: Pipeline, part: Part) -> np.ndarray:
        if not self.measure.takes_scores:
            return tuning_for(self.study).predicted(pipeline, part)
        if self.measure.metric == "log_loss" and score_method(pipeline.model) != "probabilities":
            raise UserError("A margin is no probability, so it has no log loss. Use accuracy.")
        return class_scores(pipeline, part.x)

    def _tidy(self, train: Rows) -> None:
        """Lightning's objects refer to each other, and keep a fit's rows until a collection."""
        self._litter += len(train) * min(train.x.shape[1], 1000)
        if self._litter > _LITTER:
            self._litter = 0
            gc.collect()


def _cross_thresholded(
    rule: Rule, scores: np.ndarray, val: Part, overall: float, positive: int
) -> np.ndarray:
    """Decisions for each quarter of the rows by a threshold from the rest, which flatters none."""
    y, predicted = np.asarray(val.y), np.empty(len(scores), dtype=np.int64)
    quarter = np.argsort(np.argsort(y, kind="stable")) % 4
    for held in (quarter == index for index in range(4)):
        try:
            weight = None if val.weight is None else val.weight[~held]
            threshold = rule.threshold(scores[~held], y[~held], weight, positive)
        except UserError:  # the rest are too few for the rule
            threshold = overall
        predicted[held] = decide(scores[held], threshold, positive)
    return predicted


def _sampled(part: Part) -> Part:
    if len(part.rows) <= _SCORED_TRAINING_ROWS:
        return part
    return take(part, np.random.default_rng(0).permutation(len(part.rows))[:_SCORED_TRAINING_ROWS])


def fit_family(
    family: Sequence[tuple[Job, Model]],
    train: Rows,
    val: Rows | None,
    positive: int,
    optima: Optima,
) -> list[FitResult | UserError]:
    """Fit each job's model: together if its method can, and else from its neighbour's optimum."""
    job, results = family[0][0], dict[int, FitResult | UserError]()
    convex = {index: model for index, (_, model) in enumerate(family) if is_affine(model)}
    if default_optimizer(job) or job.optimizer.augment or len(convex) < len(family):
        convex = {}
    if convex:
        results |= tuning_of(job).fit_together(convex, train, optima)
    previous, strictness = None, {index: (-model.l1, -model.l2) for index, model in convex.items()}
    for index in sorted(convex, key=strictness.__getitem__) or range(len(family)):
        job, model = family[index]
        if index not in results:
            if previous is not None:
                model.to(previous.bias).load_state_dict(previous.state_dict())
            try:
                results[index] = job.fit(model, train, val, positive)
            except UserError as error:
                results[index] = error
                continue
        previous = convex.get(index)
    return [results[index] for index in range(len(family))]
