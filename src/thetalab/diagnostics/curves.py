"""Learning curves and validation curves."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from thetalab.diagnostics.study import Fold, Split
from thetalab.diagnostics.trials import Trial, TrialRunner
from thetalab.diagnostics.tuning import Hyperparameter

_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2)
_FEWEST_ROWS = 3
_FURTHEST = 3  # steps past the end of a grid


@dataclass
class Point:
    """Errors at one value, each with its standard deviation over the repeats."""

    value: Any
    train: float
    train_spread: float
    val: float
    val_spread: float

    @classmethod
    def of(cls, value: Any, trial: Trial) -> "Point":
        train, val = np.std([(fit.train_error, fit.val.value) for fit in trial.fits], axis=0)
        return cls(value, trial.train_error, float(train), trial.val_error, float(val))


@dataclass
class ValidationCurve:
    hyperparameter: Hyperparameter
    #: By value, in rising order.
    trials: dict[Any, Trial] = field(default_factory=dict)

    def points(self) -> list[Point]:
        return [Point.of(value, trial) for value, trial in self.trials.items()]

    def best(self) -> Any:
        return min(self.trials, key=lambda value: self.trials[value].val_error)


def learning_curve(runner: TrialRunner, folds: Sequence[Fold], whole: Trial) -> list[Point]:
    """Errors against training rows. `whole` is the trial on all of each fold's."""
    study, points = runner.study, []
    m = round(np.mean([len(fold.split.train) for fold in folds]))
    least = max(_FEWEST_ROWS, 2 * len(study.classes or []))
    for size in sorted({max(round(share * m), least) for share in _SHARES}):
        if size >= m:
            break
        subsets = (
            Split(study.subset(fold.split.train, size, study.job.seed + repeat), fold.split.val)
            for repeat, fold in enumerate(folds)
        )
        (trial,) = runner.run([{}], map(study.fold, subsets))
        if trial.failure is None:
            points.append(Point.of(size, trial))
    return [*points, Point.of(m, whole)]


def validation_curve(
    runner: TrialRunner,
    folds: Sequence[Fold],
    hyperparameter: Hyperparameter,
    current: Trial,
    refine: bool,
) -> ValidationCurve:
    """Errors against one setting. A scale is followed past its grid while the error falls."""
    curve = ValidationCurve(hyperparameter, {hyperparameter.current: current})

    def add(values: Sequence[Any]) -> None:
        new = [value for value in dict.fromkeys(values) if value not in curve.trials]
        tried = zip(
            new, runner.run([hyperparameter.changes(value) for value in new], folds), strict=True
        )
        trials = curve.trials | {value: trial for value, trial in tried if trial.failure is None}
        curve.trials = dict(sorted(trials.items(), key=lambda item: item[0]))

    add(hyperparameter.values)
    for _ in range(_FURTHEST if hyperparameter.is_scale else 0):
        values, best = list(curve.trials), curve.best()
        errors = sorted(trial.val_error for trial in curve.trials.values())
        if not best or best in values[1:-1] or len(errors) < 2 or errors[0] > 0.99 * errors[1]:
            break
        add([_rounded(best * (10 if best == values[-1] else 0.1))])
    if refine and hyperparameter.is_scale and (best := curve.best()):
        nearby = (_rounded(best * factor) for factor in (0.3, 3))
        add([v for v in nearby if not any(2 / 3 < known / v < 1.5 for known in curve.trials)])
    return curve


def gain_from_doubling(points: Sequence[Point]) -> float | None:
    """How far twice the rows would lower the validation error, by extrapolation.

    The gap between the two errors closes as a power of m, and the validation error has been
    making a certain share of that move.
    """
    if len(points) < 2:
        return None
    earlier, last = points[-2], points[-1]
    wide, gap = earlier.val - earlier.train, last.val - last.train
    fall = earlier.val - last.val
    if gap <= 0 or fall <= 0:
        return 0.0
    if wide <= gap:
        return min(fall, gap) / 2
    power = min(np.log(wide / gap) / np.log(last.value / earlier.value), 1.0)
    return float(min(fall / (wide - gap), 1.0) * gap * (1 - 2**-power))


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
