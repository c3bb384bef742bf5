"""Runs as settings: their mean over seeds, their rank, and which cannot be told from the best."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import stdtrit

from thetalab.runs.validation import Validation
from thetalab.tasks.measures import RowErrors

#: For a task that `select` has no metric for, the first that a run reports ranks it.
_USUAL = ("rmse", "average_precision", "accuracy", "silhouette", "distortion", "variance_kept")
LOWER_IS_BETTER = (
    *("rmse", "mae", "deviance", "log_loss", "cost"),
    *("distortion", "reconstruction_error", "flagged"),
)
_LEVEL = 0.05


@dataclass
class Trial:
    """A job of a sweep, or a run that is compared."""

    name: int | str
    #: The options that set it apart, with their values as they would be typed.
    options: dict[str, str]
    folder: Path
    #: The contents of result.json; empty unless it finished.
    result: dict[str, Any]
    failure: str | None = None

    def scores(self, part: str = "val") -> dict[str, float]:
        scores = self.result.get("metrics", {}).get(part, {})
        return {name: value for name, value in scores.items() if value is not None}

    def usual_metric(self) -> str | None:
        names = ("cost", self.result.get("default_metric"), *_USUAL, *self.scores())
        return next((name for name in names if name in self.scores()), None)

    def error(self, metric: str | None) -> float:
        """Its validation metric, or 1 less it where higher is better. Infinite without one."""
        if (value := self.scores().get(str(metric))) is None:
            return math.inf
        return value if metric in LOWER_IS_BETTER else 1 - value


@dataclass
class Setting:
    """The trials that differ only in their seed."""

    options: dict[str, str]
    trials: list[Trial] = field(default_factory=list)
    #: Whether each was scored on the rows of one of the best setting's trials, and the reverse.
    has_same_rows: bool = True
    #: How much worse it is than the best on shared rows, and how much of that chance could explain.
    behind: float | None = None
    margin: float | None = None

    @property
    def is_tied(self) -> bool | None:
        """None where that cannot be tested."""
        return None if self.behind is None or self.margin is None else self.behind <= self.margin

    def scores(self, metric: str | None, part: str = "val") -> list[float]:
        return [t.scores(part)[str(metric)] for t in self.trials if metric in t.scores(part)]

    def mean(self, metric: str | None, part: str = "val") -> float | None:
        return float(np.mean(scores)) if (scores := self.scores(metric, part)) else None

    def spread(self, metric: str | None) -> float | None:
        return float(np.std(scores, ddof=1)) if len(scores := self.scores(metric)) > 1 else None


def shared_metric(trials: Sequence[Trial]) -> str | None:
    """Of the trials' usual metrics, the first that the most of them report."""
    usual = dict.fromkeys(filter(None, (trial.usual_metric() for trial in trials)))
    return max(usual, key=lambda name: sum(name in t.scores() for t in trials), default=None)


def ranked(trials: Sequence[Trial], metric: str | None) -> list[Setting]:
    """The best first. Trials without a score are kept apart from those with one, and come last."""
    grouped, seen = dict[object, Setting](), set[object]()
    for trial in trials:
        options = {key: value for key, value in trial.options.items() if key != "seed"}
        kind = (
            frozenset(options.items()),
            trial.failure,
            bool(trial.result),
            metric in trial.scores(),
        )
        # A second run of one seed is no further seed, so it starts another row.
        repeat = next(n for n in count() if (kind, n, trial.options.get("seed")) not in seen)
        seen.add((kind, repeat, trial.options.get("seed")))
        grouped.setdefault((kind, repeat), Setting(options)).trials.append(trial)

    def order(setting: Setting) -> tuple[float, float]:
        error = float(np.mean([trial.error(metric) for trial in setting.trials]))
        return round(error, 14) if error > 1e-6 else error, setting.mean("log_loss") or math.inf

    settings = sorted(grouped.values(), key=order)
    if scored := [setting for setting in settings if setting.scores(metric)]:
        # The best was picked from among them all, so each one-sided test gets a share of the level.
        confidence = 1 - _LEVEL / max(2, len(scored) - 1)
        best = [_Scored.of(trial, str(metric)) for trial in scored[0].trials]
        scored[0].behind = scored[0].margin = 0.0
        for setting in scored[1:]:
            _compare(
                setting, [_Scored.of(t, str(metric)) for t in setting.trials], best, confidence
            )
    return settings


@dataclass
class _Scored:
    seed: str | None
    error: float
    #: Any hash that two trials share shows that they were scored on the same rows.
    hashes: set[str]
    rows: RowErrors | None

    @classmethod
    def of(cls, trial: Trial, metric: str) -> "_Scored":
        stored = Validation.load(trial.folder, metric)
        hashes = {trial.result.get("data_sha256"), stored.rows_sha256 if stored else None}
        rows = stored.errors.get(metric) if stored else None
        return cls(trial.options.get("seed"), trial.error(metric), {*filter(None, hashes)}, rows)


def _compare(setting: Setting, own: list[_Scored], best: list[_Scored], confidence: float) -> None:
    pairs = []
    for one in own:
        if alike := [other for other in best if other.hashes & one.hashes]:
            pairs.append((one, max(alike, key=lambda other: other.seed == one.seed)))
    covered = all(any(other.hashes & one.hashes for one in own) for other in best)
    setting.has_same_rows = covered and len(pairs) == len(own)
    if not pairs:
        return
    differences = [one.error - other.error for one, other in pairs]
    setting.behind = float(np.mean(differences))
    by_seed = np.std(differences, ddof=1) / math.sqrt(len(pairs)) if len(pairs) > 1 else 0.0
    by_row = [(one.rows, other.rows) for one, other in pairs if one.rows and other.rows]
    noise, units = paired_uncertainty(by_row) if len(by_row) == len(pairs) else (0.0, len(pairs))
    if units > 1:  # without the rows' errors, each seed is one unit
        least = 1e-6 * abs(best[0].error)  # what rounding alone may differ by
        setting.margin = float(max(max(noise, by_seed) * stdtrit(units - 1, confidence), least))


def paired_uncertainty(pairs: Sequence[tuple[RowErrors, RowErrors]]) -> tuple[float, int]:
    """The standard error of the pairs' mean difference, and the number of independent units.

    Several seeds' validation rows overlap. A unit's influences are added before they are squared,
    so that meeting it again is not taken for new evidence.
    """
    names = np.unique(np.concatenate([errors.rows for pair in pairs for errors in pair]))

    def influence(errors: RowErrors) -> np.ndarray:
        return replace(errors, rows=names.searchsorted(errors.rows)).influence(len(names))

    total = np.mean([influence(one) - influence(other) for one, other in pairs], axis=0)
    units = len(names)
    return float(np.linalg.norm(total)) * math.sqrt(units / max(units - 1, 1)), units
