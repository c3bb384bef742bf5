"""Errors, their uncertainty, and the verdict on a model beside the plain baselines.

Every measure is a ratio of two sums over rows. That gives each row's influence on it, and so the
standard error of a difference between models that were scored on the same rows.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
from scipy.special import stdtrit

from thetalab.data import Encoder, Part
from thetalab.errors import UserError, quoted, unknown
from thetalab.metrics import Costs, default_metric, refuse_negative, row_losses
from thetalab.tasks.threshold import costs_of

FOR_CLASSES = ("accuracy", "balanced_accuracy", "f1", "log_loss", "roc_auc")
FOR_NUMBERS = ("rmse", "mae", "deviance")


@dataclass(frozen=True)
class RowErrors:
    """Σ loss / Σ weight over these rows of the pool, or its root. A row may come twice."""

    rows: np.ndarray
    loss: np.ndarray
    weight: np.ndarray
    root: bool
    #: Each row's class, where every class is to count alike.
    balance: np.ndarray | None = None
    #: Whether a row's loss is its rank among the others, and so moves theirs as much again.
    paired: bool = False

    @classmethod
    def joined(cls, several: Sequence["RowErrors"]) -> "RowErrors":
        arrays = [name for name, value in vars(several[0]).items() if isinstance(value, np.ndarray)]
        whole: dict[str, Any] = {
            name: np.concatenate([getattr(one, name) for one in several]) for name in arrays
        }
        return replace(several[0], **whole)

    @property
    def value(self) -> float:
        loss, weight = self._terms()
        ratio = float(loss.sum() / (weight.sum() or 1))
        return ratio**0.5 if self.root else ratio

    def uncertainty(self, versus: "RowErrors | None" = None) -> float:
        """The standard error of the value, or of its difference from another's."""
        size = 1 + max(errors.rows.max() for errors in (self, versus) if errors)
        influence = self.influence(size) - (versus.influence(size) if versus else 0)
        return float(np.linalg.norm(influence))

    def influence(self, size: int) -> np.ndarray:
        loss, weight = self._terms()
        total = weight.sum() or 1
        shares = (loss - weight * (loss.sum() / total)) / total * (1 + self.paired)
        return np.bincount(self.rows, shares, size) / ((2 * self.value or 1) if self.root else 1)

    def _terms(self) -> tuple[np.ndarray, np.ndarray]:
        if self.balance is None:
            return self.loss, self.weight
        of_class = np.bincount(self.balance, self.weight)[self.balance].clip(min=1e-300)
        return self.loss / of_class, self.weight / of_class


@dataclass(frozen=True)
class Measure:
    """A metric as an error, so that lower is always better."""

    metric: str
    label: str
    #: Each class's share of the rows.
    shares: np.ndarray | None = None
    positive: int = 1
    #: Whether it scores whole lists. No row then has an error, and training error is always low.
    is_of_lists: ClassVar[bool] = False
    costs: Costs | None = None

    @classmethod
    def named(cls, metric: str | None, pool: Part, encoder: Encoder) -> "Measure":
        classes = encoder.classes
        if classes and (costs := costs_of(metric, encoder)):
            label = f"mean cost at {costs.miss:g} for a missed {quoted(classes[costs.aim])}"
            return cls(str(metric), label, class_shares([pool], 2), encoder.positive, costs)
        known = FOR_CLASSES if classes else FOR_NUMBERS
        if metric not in (None, *known):
            raise unknown("metric", metric, known)
        if not classes:
            metric = metric or default_metric(None)
            if metric == "deviance":
                refuse_negative(np.min(np.asarray(pool.y), initial=0))
                return cls(metric, "Poisson deviance")
            return cls(metric, metric.upper())
        shares = class_shares([pool], len(classes))
        metric = metric or default_metric(shares, encoder.positive)
        if metric == "f1" and len(classes) > 2:
            raise UserError("Here f1 is for two classes. Use balanced_accuracy for more.")
        labels = {
            "accuracy": "error rate",
            "balanced_accuracy": "mean error rate of the classes",
            "f1": f"1 − F1 of {quoted(classes[encoder.positive])}",
            "log_loss": "log loss",
            "roc_auc": "1 − ROC AUC",
        }
        return cls(metric, labels[metric], shares, encoder.positive)

    @property
    def takes_scores(self) -> bool:
        """Whether it is of each class's score, and so the same under any threshold."""
        return self.metric in ("log_loss", "roc_auc")

    def errors(self, predicted: np.ndarray, part: Part, places: np.ndarray) -> RowErrors:
        """`predicted` holds numbers or classes, or the classes' scores if it `takes_scores`."""
        y = np.asarray(part.y)
        weight = np.ones(len(y)) if part.weight is None else part.weight
        if self.metric == "roc_auc":
            return RowErrors(
                places, weight * _outranked(y, predicted, weight), weight, False, y, True
            )
        loss = weight * row_losses(self.metric, y, predicted)
        if self.costs:
            loss = loss * self.costs.of_mistakes()[y]
        if self.metric == "f1":  # 1 − F1 = (FP + FN) / (2 TP + FP + FN)
            weight = weight * (predicted == self.positive) + weight * (y == self.positive)
        balance = y if self.metric == "balanced_accuracy" else None
        return RowErrors(places, loss, weight, self.metric == "rmse", balance)

    def of_constant(self, train: Part, val: Part, places: np.ndarray) -> RowErrors:
        """The errors on `val` of the prediction that does best on `train` without features."""
        y, guess = np.asarray(train.y), np.array(self.positive)
        if self.metric in ("rmse", "deviance"):
            guess = np.average(y, weights=train.weight)
        elif self.shares is None:
            guess = np.quantile(y, 0.5, method="inverted_cdf", weights=train.weight)
        elif self.metric != "f1":
            shares = class_shares([train], len(self.shares))
            shares = shares * self.costs.of_mistakes() if self.costs else shares
            guess = shares if self.takes_scores else np.array(shares.argmax())
        return self.errors(np.broadcast_to(guess, (len(places), *guess.shape)), val, places)


def class_shares(parts: Iterable[Part], n_classes: int) -> np.ndarray:
    totals = np.sum([np.bincount(np.asarray(p.y), p.weight, n_classes) for p in parts], axis=0)
    return totals / totals.sum()


def _outranked(y: np.ndarray, scores: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """For each row, the share of other classes' rows that beat it on its own class's score.

    A tie counts as half. Its mean over a class is 1 less that class's ROC AUC.
    """
    shares = np.full(len(y), 0.5)
    for k in np.unique(y):
        own, others = scores[y == k, k], scores[y != k, k]
        order = others.argsort()
        ranked, below = others[order], np.append(0, weight[y != k][order].cumsum())
        if below[-1]:
            beaten = below[ranked.searchsorted(own)] + below[ranked.searchsorted(own, "right")]
            shares[y == k] = 1 - beaten / (2 * below[-1])
    return shares


Verdict = Literal["better", "level", "worse"]
#: A metric's name, the model's errors in it, and each baseline's on the same rows.
Contest = tuple[str, RowErrors, dict[str, RowErrors]]

_FEWEST_STRETCHES = 10
#: A difference between two splits matters from this ratio of their errors, and this share of the
#: baseline's.
_MATERIAL_RATIO, _MATERIAL_SHARE = 1.15, 0.02


@dataclass(frozen=True)
class Comparison:
    """A model beside the best baseline, on one part. Errors are RMSE, cost, or 1 less a score."""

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
