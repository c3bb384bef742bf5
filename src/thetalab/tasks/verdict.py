"""Whether a model beats the plain baselines, allowing for the noise of so many rows."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from thetalab.data import Part
from thetalab.tasks.measures import RowErrors

Verdict = Literal["better", "level", "worse"]
#: A metric's name, the model's errors in it, and each baseline's on the same rows.
Contest = tuple[str, RowErrors, dict[str, RowErrors]]

_FEWEST_STRETCHES = 10
#: A difference between two splits matters from this ratio of their errors, and this share of the
#: baseline's.
_MATERIAL_RATIO, _MATERIAL_SHARE = 1.15, 0.02


@dataclass(frozen=True)
class Comparison:
    """A model beside the best baseline, on one part. Errors are RMSE, or 1 less the metric."""

    verdict: Verdict
    part: str
    rows: int
    metric: str
    error: float
    uncertainty: float
    baseline: str
    baseline_error: float

    @classmethod
    def of(cls, contest: Contest, part: str, rows: int) -> "Comparison":
        """Better or worse where the paired difference is significant at 5%."""
        metric, own, baselines = contest
        name = min(baselines, key=lambda name: baselines[name].value)
        gain, units = baselines[name].value - own.value, len(np.unique(own.rows))
        noise = math.inf
        if units > 1:
            noise = own.uncertainty(baselines[name]) * math.sqrt(units / (units - 1))
            noise = max(noise * stdtrit(units - 1, 0.975), 1e-6 * own.value)
        verdict: Verdict = "better" if gain > noise else "level"
        verdict = "worse" if gain < -noise or not math.isfinite(own.value) else verdict
        errors = own.value, own.uncertainty()
        return cls(verdict, part, rows, metric, *errors, name, baselines[name].value)

    def differs_from(self, other: "Comparison") -> bool:
        """Whether a user would act otherwise on the one than on the other."""
        low, high = sorted([self.error, other.error])
        chance = 2 * math.hypot(self.uncertainty, other.uncertainty)
        least = max(chance, (_MATERIAL_RATIO - 1) * low, _MATERIAL_SHARE * other.baseline_error)
        return high - low > least or {self.verdict, other.verdict} == {"better", "worse"}


def independent_units(part: Part) -> np.ndarray:
    """For each row, the unit that errs as one: itself, its group, or its stretch of time."""
    if part.time is not None and not np.isnan(part.time).any():
        times, moment = np.unique(part.time, return_inverse=True)
        return moment * max(_FEWEST_STRETCHES, math.isqrt(len(times))) // len(times)
    if part.group is None:
        return np.arange(len(part.rows))
    return np.unique(part.group, return_inverse=True)[1]
