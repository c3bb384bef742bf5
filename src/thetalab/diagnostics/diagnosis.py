"""diagnose(): from a job to its curves, a verdict and ranked remedies."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats

from thetalab.data.encoder import take
from thetalab.diagnostics import remedies
from thetalab.diagnostics.changes import changed, default_optimizer
from thetalab.diagnostics.curves import Point, ValidationCurve, learning_curve, validation_curve
from thetalab.diagnostics.mistakes import Group, Predictions, WorstRow, weak_groups, worst_rows
from thetalab.diagnostics.remedies import Remedy, Tried
from thetalab.diagnostics.study import Fold, Split, Study, natural_folds, repeated
from thetalab.diagnostics.trials import Trial, TrialRunner
from thetalab.diagnostics.tuning import Tuning, model_advice, tuning_for, tunings
from thetalab.diagnostics.verdict import Evidence, judge, judge_lists, slack, stopped_short
from thetalab.errors import UserError
from thetalab.models import model_class
from thetalab.models.base import non_negative
from thetalab.tasks import Job
from thetalab.tasks.measures import Comparison, Measure, RowErrors
from thetalab.tasks.other_splits import OtherSplit, score_without_test_rows

FEWEST_ROWS, MOST_REPEATS = 10, 100


@dataclass(frozen=True)
class DiagnoseOptions:
    """The settings under `diagnose` in a config, which conf/diagnose.yaml describes."""

    reachable: float | None = None
    metric: str | None = None
    repeats: int | None = None
    max_rows: int | None = None
    worst: int = 16

    def __post_init__(self) -> None:
        if self.reachable is not None:
            non_negative("diagnose.reachable", self.reachable)
        limits = {"repeats": (1, MOST_REPEATS), "max_rows": (50, 10**9), "worst": (0, 1000)}
        for name, (least, most) in limits.items():
            value = getattr(self, name)
            unset = value is None and name != "worst"
            if not unset and not (type(value) is int and least <= value <= most):
                raise UserError(
                    f"diagnose.{name} must be a whole number from {least} to {most:,}, "
                    f"not {value!r}."
                )


@dataclass
class Diagnosis:
    verdict: str
    reasons: list[str]
    evidence: Evidence
    measure: Measure
    #: Those that were tried, the best first, and then any estimate.
    remedies: list[Remedy]
    advice: str
    learning_curve: list[Point]
    validation_curves: list[ValidationCurve]
    repeats: int
    #: The rows that were worked on: a sample, where the job has too many.
    study: Study
    #: None where the measure is of lists.
    predictions: Predictions | None
    worst_rows: list[WorstRow]
    #: The worst rows' places in the study's pool.
    worst_places: np.ndarray
    groups: list[Group]
    notes: list[str]
    splits: "Splits"


@dataclass
class Splits:
    """The model under a random split and under the others, and the one that was diagnosed."""

    own: Comparison | None
    others: list[OtherSplit]
    chosen: OtherSplit | None = None

    @property
    def overrides(self) -> list[str]:
        return [f"data.{self.chosen.option}={self.chosen.column}"] if self.chosen else []


def diagnose(
    job: Job, options: DiagnoseOptions | None = None, tell: Callable[[str], object] = str
) -> Diagnosis:
    """`tell` hears of each stage as it begins."""
    options, whole = options or DiagnoseOptions(), Study(job)
    tell("Other splits")
    whole, splits = _under_hardest_split(whole)
    job, tuning = whole.job, tuning_for(whole)
    if len(whole) < FEWEST_ROWS:
        raise UserError(f"A diagnosis needs {FEWEST_ROWS} rows outside the test part. Give more.")
    measure = tuning.measure(whole, options.metric)
    is_share = measure.is_of_lists or (whole.classes and measure.metric != "log_loss")
    if is_share and (options.reachable or 0) > 1:
        raise UserError("diagnose.reachable is an error from 0 to 1, such as 0.05 for 95% right.")
    most = options.max_rows or tuning.affordable_rows(whole)
    study = whole.sample(most) if len(whole) > most else whole
    slow = tuning.is_slow
    folds = [
        study.fold(split) for split in repeated(study, options.repeats or _repeats(study, slow))
    ]
    constant, notes = _constant_error(study, measure, folds), [*whole.notes, *tuning.notes()]

    tell("Fitting the model")
    runner = TrialRunner(
        study, measure, tuning.open_options(study) | tuning.pinned(study) | tuning.shortcuts()
    )
    own = runner.one({}, folds, keep=True)
    further = None if tuning.shortcuts() else _trained_further(runner, folds, own)
    unfinished = further is not None and stopped_short(own, further, slack(measure, constant))
    base, tried = own, list[Tried]()
    if further is not None and (unfinished or not slow):
        # The rest is done with an optimizer that gets there, and each remedy's overrides say so.
        base, runner.common = further, further.changes

    tell("Learning curve")
    curve, curves = learning_curve(runner, folds, base), []
    assert own.fits[0].pipeline is not None
    for hyperparameter in tuning.hyperparameters(study, own.fits[0].pipeline):
        tell(f"Curve over {hyperparameter.symbol}")
        curves.append(validation_curve(runner, folds, hyperparameter, base, refine=not slow))
        tried += remedies.from_curve(curves[-1])
    tell("Fewer features, and more flexible models")
    tried += _other_models(runner, folds, tuning) if tuning.has_features else []
    best = min([base, *(trial for _, _, trial in tried)], key=lambda trial: trial.val_error)
    tried += _other_inputs(runner, folds, most) if tuning.has_features else []

    judged = own
    if study is whole:
        same_period = _in_same_period(runner, folds[0], len(folds))
    else:
        tell("Fitting the model on all rows")
        everything = [whole.fold(repeated(whole, 1)[0])]
        judged = replace(runner, study=whole).one({}, everything)
        same_period = _in_same_period(replace(runner, study=whole), everything[0], 1)
        constant = _constant_error(whole, measure, everything)
        curve.append(Point.of(len(everything[0].split.train), judged))
        notes.append(
            f"Curves and remedies use a sample of {len(study):,} of the {len(whole):,} training "
            "and validation rows, where overfitting is worse. The verdict's two errors and the "
            "learning curve's last point come from a fit on all of them. diagnose.max_rows sets "
            "the sample's size."
        )
    evidence = _evidence(study, own if unfinished else judged, own, best, constant, options)
    if same_period is not None:
        evidence.same_period_error = same_period.value
        evidence.same_period_uncertainty = same_period.uncertainty()
    if measure.is_of_lists:
        verdict, reasons = judge_lists(evidence, measure, best.train_error < base.train_error)
    else:
        verdict, reasons = judge(evidence, measure)
    if unfinished or (
        further and own.fell_short and base.fell_short and verdict in ("high_bias", "both")
    ):
        verdict, reasons = "not_converged", [reasons[0], *_unfinished(own, further, unfinished)]

    listed = remedies.ranked(study, base if unfinished else own, tried)
    if unfinished:
        listed[:0] = remedies.ranked(study, own, [("Train to convergence", "convergence", base)])
    listed += [] if verdict == "drift" else remedies.more_rows(curve)
    size = whole.n_train, whole.pool.x.shape[1]
    advice = model_advice(*size, bool(whole.classes)) if tuning.has_features else ""
    found = None if measure.is_of_lists else Predictions.of(study, folds, own)
    worst, places = worst_rows(study, found, options.worst) if found else ([], np.empty(0, int))
    return Diagnosis(
        verdict,
        reasons,
        evidence,
        measure,
        listed,
        advice,
        curve,
        curves,
        len(folds),
        study,
        found,
        worst,
        places,
        weak_groups(study, found) if found else [],
        notes,
        splits,
    )


def _under_hardest_split(study: Study) -> tuple[Study, Splits]:
    """Where a random split flatters, its remedies would only help to recognise ids and days."""
    job = study.job
    splits = Splits(*score_without_test_rows(study.task_of(job), job, study.dataset))
    least = splits.own.error if splits.own else np.inf
    harder = [other for other in splits.others if other.differs and other.comparison.error > least]
    for other in sorted(harder, key=lambda other: -other.comparison.error):
        with suppress(UserError):  # some rows lack a value, which the option needs
            by: dict[str, Any] = {other.option: other.column}
            study = Study(replace(job, data=replace(job.data, **by)))
            return study, replace(splits, chosen=other)
    return study, splits


def _constant_error(study: Study, measure: Measure, folds: Sequence[Fold]) -> float:
    """It is fitted and scored on the same rows as the model."""
    errors = [
        measure.of_constant(take(study.pool, f.split.train), f.dataset.parts["val"], f.split.val)
        for f in folds
    ]
    return RowErrors.joined(errors).value


def _in_same_period(runner: TrialRunner, own: Fold, repeats: int) -> RowErrors | None:
    """The errors on unseen rows from among the training rows, where validation rows are later."""
    study, rows = runner.study, own.split.train
    if not study.job.data.time:
        return None
    kept = (study.subset(rows, int(0.9 * len(rows)), study.job.seed + r) for r in range(repeats))
    splits = [Split(train, np.setdiff1d(rows, train)) for train in kept if len(train) < len(rows)]
    (trial,) = runner.run([{}], map(study.fold, splits))
    return trial.val if trial.fits and trial.failure is None else None


def _repeats(study: Study, slow: bool) -> int:
    """Few rows need many repeats to say anything, and can afford them."""
    k = natural_folds(study)
    if len(study) > (500 if slow else 2500) or study.pool.x.shape[1] > 1000:
        return 2
    return 2 * k if len(study) <= 60 and not slow else max(k, 3)


def _trained_further(runner: TrialRunner, folds: Sequence[Fold], own: Trial) -> Trial | None:
    """The same model under the default optimizer or, if that ran out of passes, with more."""
    changes = default_optimizer(runner.study.job)
    results = [fit.result for fit in own.fits]
    late = [
        result.status == "max_iter" or (errors and min(errors[-len(errors) // 5 :]) == min(errors))
        for result, errors in ((result, result.validation_errors) for result in results)
    ]
    if not changes and 2 * sum(map(bool, late)) > len(late):
        changes = {"optimizer.max_iter": 4 * max(result.iterations for result in results)}
    if not changes:
        return None
    (trial,) = runner.run([changes], folds)
    return trial if trial.failure is None else None


def _other_models(runner: TrialRunner, folds: Sequence[Fold], tuning: Tuning) -> Iterator[Tried]:
    study, job = runner.study, runner.study.job
    variants = [("Fewer features", "variance", changes) for changes in tuning.fewer_features(study)]
    if study.encoder.image_shape and not job.optimizer.augment:
        # Only a trial can say whether a mirror image keeps its class.
        wanted = ["shift"], ["shift", "flip"]
        batched = {} if tuning.is_slow else default_optimizer(job)
        variants += [("Distorted copies", "variance", batched | {"augment": one}) for one in wanted]
    probes = (probe for method in tunings() for probe in method.probes(study))
    variants += [(name, "either", c) for name, c in probes if changed(job, c) != job]
    trials = runner.run([changes for _, _, changes in variants], folds)
    for (name, treats, _), trial in zip(variants, trials, strict=True):
        if trial.failure is None:
            yield name, treats, trial


def _other_inputs(runner: TrialRunner, folds: Sequence[Fold], most: int) -> Iterator[Tried]:
    """Remedies that say nothing of bias: a threshold, a log, and other columns or encodings."""
    job, trials = runner.study.job, list[Tried]()
    if runner.measure.metric == "f1" and job.threshold is None:
        trials.append(("Move the threshold", "skew", runner.run([{"threshold": "f1"}], folds)[0]))
    if job.data.target_transform or _has_long_tail(runner.study):
        undone = job.data.target_transform is not None
        name = "The target itself" if undone else "The logarithm of the target"
        (trial,) = runner.run([{"data.target_transform": None if undone else "log"}], folds)
        trials.append((name, "skew", trial))
    if job.features.pca:
        trials.append(
            ("More features: no PCA", "bias", runner.run([{"features.pca": None}], folds)[0])
        )
    if job.data.features:
        wider = Study(replace(job, data=replace(job.data, features=[])))
        wider = wider.sample(most) if len(wider) > most else wider
        same_rows = (wider.fold(fold.split) for fold in folds)
        (trial,) = replace(runner, study=wider).run([{"data.features": []}], same_rows)
        trials.append(("More features: every column", "bias", trial))
    for name, changes in (
        other for method in tunings() for other in method.encodings(runner.study)
    ):
        study = runner.study.encoded_with(
            **{k.removeprefix("data."): v for k, v in changes.items()}
        )
        (trial,) = replace(runner, study=study).run([{}], (study.fold(f.split) for f in folds))
        trials.append((name, "either", replace(trial, changes=trial.changes | changes)))
    return (entry for entry in trials if entry[2].failure is None)


def _has_long_tail(study: Study) -> bool:
    """Whether the target is a positive number whose logarithm is less skewed."""
    y = np.asarray(study.pool.y)
    if study.classes or "regression" not in model_class(study.job.model).tasks:
        return False
    if study.job.options.get("distribution") == "poisson":  # it has a logarithm of its own
        return False
    return bool(0 < y.min() < y.max() and stats.skew(y) > max(0.5, abs(stats.skew(np.log(y)))))


def _evidence(
    study: Study, judged: Trial, own: Trial, best: Trial, constant: float, options: DiagnoseOptions
) -> Evidence:
    doubt = judged.val.uncertainty()
    errors = judged.train_error, judged.val_error, doubt, constant
    if options.reachable is not None:
        return Evidence(*errors, float(options.reachable), "you", doubt, doubt)
    if judged.val_error <= best.val_error:
        return Evidence(*errors, judged.val_error, "this model, and by no probe", doubt, doubt)
    source = " ".join(remedies.spelled(study, best.changes)) or "this model"
    versus = best.gain_over(own)[1] if judged is own else best.val.uncertainty()
    return Evidence(*errors, best.val_error, source, best.val.uncertainty(), versus)


def _unfinished(own: Trial, further: Trial | None, compared: bool) -> Iterator[str]:
    yield "The fit has not converged, so its errors do not show what the model can do."
    yield own.fits[0].result.message
    if further is not None and compared:
        yield (
            f"Trained further, the same model has {further.train_error:.3g} on training rows and "
            f"{further.val_error:.3g} on validation rows. The curves, and the other "
            "remedies' gains, start from that model."
        )
