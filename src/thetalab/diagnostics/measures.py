"""Errors, and how far a difference between two of them can be trusted.

Every measure is a ratio of two sums over rows. That gives each row's influence on it, and so the
standard error of a difference between models that were scored on the same rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from thetalab.data import Part
from thetalab.data.wording import quoted
from thetalab.errors import UserError, unknown
from thetalab.tasks.classification import RARE

FOR_CLASSES = ("accuracy", "balanced_accuracy", "f1", "log_loss")
FOR_NUMBERS = ("rmse", "mae")


@dataclass(frozen=True)
class Tally:
    """Σ loss / Σ weight over these rows of the pool, or its root. A row may come twice."""

    rows: np.ndarray
    loss: np.ndarray
    weight: np.ndarray
    root: bool

    @classmethod
    def joined(cls, tallies: Sequence["Tally"]) -> "Tally":
        rows, loss, weight = (
            np.concatenate([getattr(tally, name) for tally in tallies])
            for name in ("rows", "loss", "weight")
        )
        return cls(rows, loss, weight, tallies[0].root)

    @property
    def value(self) -> float:
        ratio = float(self.loss.sum() / (self.weight.sum() or 1))
        return ratio**0.5 if self.root else ratio

    def uncertainty(self, versus: "Tally | None" = None) -> float:
        """The standard error of the value, or of its difference from another's."""
        size = 1 + max(tally.rows.max() for tally in (self, versus) if tally)
        influence = self._influence(size) - (versus._influence(size) if versus else 0)
        return float(np.linalg.norm(influence))

    def _influence(self, size: int) -> np.ndarray:
        total = self.weight.sum() or 1
        shares = (self.loss - self.weight * (self.loss.sum() / total)) / total
        return np.bincount(self.rows, shares, size) / ((2 * self.value or 1) if self.root else 1)


@dataclass(frozen=True)
class Measure:
    """A metric as an error, so that lower is always better."""

    metric: str
    label: str
    #: Each class's share of the rows.
    shares: np.ndarray | None = None

    @classmethod
    def named(cls, metric: str | None, pool: Part, classes: list[Any] | None) -> "Measure":
        """By default RMSE, the error rate, or 1 − F1 where one class of two is rare."""
        known = FOR_CLASSES if classes else FOR_NUMBERS
        if metric not in (None, *known):
            raise unknown("metric", metric, known)
        if not classes:
            return cls(metric or "rmse", (metric or "rmse").upper())
        shares = np.bincount(np.asarray(pool.y), pool.weight, len(classes))
        shares = shares / shares.sum()
        metric = metric or ("f1" if len(classes) == 2 and shares.min() < RARE else "accuracy")
        if metric == "f1" and len(classes) > 2:
            raise UserError("Here f1 is for two classes. Use balanced_accuracy for more.")
        labels = {
            "accuracy": "error rate",
            "balanced_accuracy": "mean error rate of the classes",
            "f1": f"1 − F1 of {quoted(classes[shares.argmin()])}",
            "log_loss": "log loss",
        }
        return cls(metric, labels[metric], shares)

    @property
    def rare(self) -> int:
        assert self.shares is not None
        return int(self.shares.argmin())

    def tally(self, predicted: np.ndarray, y: Any, weight: Any, rows: np.ndarray) -> Tally:
        """`predicted` holds numbers or classes, or for log_loss the classes' probabilities."""
        weight = np.ones(len(y)) if weight is None else weight
        if self.shares is None:
            loss = np.abs(predicted.astype(np.float64) - y) ** (2 if self.metric == "rmse" else 1)
        elif self.metric == "log_loss":
            loss = -np.log(predicted[np.arange(len(y)), y].astype(np.float64).clip(min=1e-15))
        else:
            loss = predicted != y
        if self.shares is not None and self.metric == "balanced_accuracy":
            weight = weight / self.shares[y].clip(min=1e-300)
        counts = 1
        if self.metric == "f1":  # 1 − F1 = (FP + FN) / (2 TP + FP + FN)
            counts = (predicted == self.rare).astype(float) + (y == self.rare)
        return Tally(rows, weight * loss, weight * counts, self.metric == "rmse")

    def of_constant(self, pool: Part) -> float:
        """The error of the best prediction that ignores the features."""
        y = np.asarray(pool.y)
        if self.shares is None:
            guess = np.average(y, weights=pool.weight) if self.metric == "rmse" else np.median(y)
        elif self.metric == "log_loss":
            guess = self.shares
        else:
            guess = self.rare if self.metric == "f1" else self.shares.argmax()
        predicted = np.broadcast_to(guess, (len(y), *np.shape(guess)))
        return self.tally(predicted, y, pool.weight, np.arange(len(y))).value
