"""The metrics, as scikit-learn defines them, for training, tasks, streams and diagnostics alike.

A tally takes rows a batch at a time, and two tallies add up to the tally of all their rows.
A row of weight 0 counts as absent.
"""

import copy
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np

from thetalab.errors import UserError

Metrics = dict[str, float]

#: A class with less than this share of the rows is rare, and accuracy then says little.
RARE = 0.15
#: The scores that a bounded tally keeps for ROC AUC. Past that it counts them in bins.
KEPT_SCORES = 2**21
_COUNTED_SCORES = 2**24  # at a time, in the second of two passes
_BINS, _REACH = 2**13, 20.0  # log odds in steps of 0.005


class Costs(NamedTuple):
    """Of two classes: a missed row of class `aim` costs `miss`, and a false alarm costs 1."""

    miss: float
    aim: int

    def of_mistakes(self) -> np.ndarray:
        """By a row's true class."""
        return np.where(np.arange(2) == self.aim, self.miss, 1.0)


def running_metrics(
    n_classes: int | None,
    positive: int = 1,
    bounded: bool = True,
    counts: bool = False,
    costs: Costs | None = None,
) -> "RunningMetrics":
    """An empty tally, for regression if there are no classes. That of `counts` has the deviance.

    Every figure is exact, except a bounded tally's ROC AUC of more than `KEPT_SCORES` scores.
    """
    if n_classes:
        return ClassificationMetrics(n_classes, positive, bounded, costs)
    return RegressionMetrics(counts)


def default_metric(shares: np.ndarray | None, positive: int = 1) -> str:
    """What models are compared by, given each class's share of the rows."""
    if shares is None:
        return "rmse"
    if len(shares) != 2 or shares.min() >= RARE:
        return "accuracy"
    # A constant already has nearly the best F1 of a common class.
    return "f1" if shares[positive] < RARE else "balanced_accuracy"


def row_losses(metric: str, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Each row's part in the metric. For log_loss, `predicted` holds the classes' probabilities."""
    if metric == "log_loss":
        own = predicted[np.arange(len(y)), y].astype(np.float64)
        return -np.log(own.clip(min=np.finfo(predicted.dtype).eps))
    if metric in ("rmse", "mae"):
        return np.abs(predicted.astype(np.float64) - y) ** (2 if metric == "rmse" else 1)
    if metric == "deviance":  # Poisson's. As in log_loss, an impossible row has a finite cost.
        y = y.astype(np.float64)
        refuse_negative(y.min(initial=0))
        mean = np.maximum(predicted, np.finfo(np.float64).eps * y)
        ratio = np.divide(mean, y, out=np.ones_like(y), where=y > 0)
        return 2 * np.where(y > 0, y * (ratio - 1 - np.log(ratio)), mean)
    return predicted != y


def refuse_negative(lowest: float) -> None:
    if lowest < 0:
        raise UserError(
            "The Poisson distribution and its deviance are for targets of 0 or more, and one is "
            f"{lowest:g}. Correct or drop such rows."
        )


class RunningMetrics:
    def add(
        self,
        y: np.ndarray,
        predicted: np.ndarray,
        probabilities: np.ndarray | None = None,
        weight: np.ndarray | None = None,
        margins: np.ndarray | None = None,
    ) -> Self:
        """Count these rows. `margins`, (m, n_classes), rank them in place of probabilities."""
        y, predicted = np.ravel(y), np.ravel(predicted)
        weight = np.ones(len(y)) if weight is None else np.ravel(weight).astype(np.float64)
        if not weight.all():  # such a row may hold anything, and 0 × inf is not 0
            y, predicted, weight = y[kept := weight > 0], predicted[kept], weight[kept]
            probabilities = None if probabilities is None else probabilities[kept]
            margins = None if margins is None else margins[kept]
        if len(y):
            self._add(y, predicted, weight, probabilities, margins)
        return self

    def _add(
        self,
        y: np.ndarray,
        predicted: np.ndarray,
        weight: np.ndarray,
        probabilities: np.ndarray | None,
        margins: np.ndarray | None,
    ) -> None:
        raise NotImplementedError

    def _merge(self, other: Self) -> None:
        raise NotImplementedError

    def __add__(self, other: Self) -> Self:
        both = copy.deepcopy(self)
        both._merge(other)
        return both

    def metrics(self) -> Metrics:
        """Nothing for no rows. R² and ROC AUC are left out where the target does not vary."""
        raise NotImplementedError


class RegressionMetrics(RunningMetrics):
    def __init__(self, counts: bool = False) -> None:
        self.counts, self.deviance = counts, 0.0
        self.weight = self.squared = self.absolute = self.mean = self.spread = 0.0
        self.lowest, self.highest = math.inf, -math.inf

    def _add(self, y: np.ndarray, predicted: np.ndarray, weight: np.ndarray, *_: object) -> None:
        y, batch = y.astype(np.float64), RegressionMetrics()
        batch.weight = float(weight.sum())
        batch.squared = float(row_losses("rmse", y, predicted) @ weight)
        batch.absolute = float(row_losses("mae", y, predicted) @ weight)
        if self.counts:
            batch.deviance = float(row_losses("deviance", y, predicted) @ weight)
        batch.mean = float(y @ weight) / batch.weight
        batch.spread = float((y - batch.mean) ** 2 @ weight)
        batch.lowest, batch.highest = y.min(), y.max()
        self._merge(batch)

    def _merge(self, other: "RegressionMetrics") -> None:
        # Chan's update, so that the spread of targets far from 0 keeps its digits.
        share, step = other.weight / (self.weight + other.weight or 1), other.mean - self.mean
        self.spread += other.spread + self.weight * share * step * step
        self.mean += share * step
        self.weight += other.weight
        self.squared += other.squared
        self.absolute += other.absolute
        self.deviance += other.deviance
        self.lowest, self.highest = min(self.lowest, other.lowest), max(self.highest, other.highest)

    def metrics(self) -> Metrics:
        if not self.weight:
            return {}
        metrics = {"rmse": (self.squared / self.weight) ** 0.5, "mae": self.absolute / self.weight}
        if self.counts:
            metrics["deviance"] = self.deviance / self.weight
        varies = self.lowest < self.highest and self.spread
        return metrics | ({"r2": 1 - self.squared / self.spread} if varies else {})


class ClassificationMetrics(RunningMetrics):
    """Precision, recall and F1 are the positive class's of two, and else means over classes."""

    def __init__(self, n_classes: int, positive: int, bounded: bool, costs: Costs | None) -> None:
        self.costs = costs
        #: By class, the weight of the rows that have it, that were given it, and both.
        self.counts = np.zeros((3, n_classes))
        self.log_loss: float | None = None
        self.scored = slice(positive, positive + 1) if n_classes == 2 else slice(0, n_classes)
        self.ranks = _Ranks(np.arange(n_classes)[self.scored], bounded)

    def foresee(self, y: np.ndarray, own: np.ndarray, weight: np.ndarray | None) -> None:
        """Given each coming row's score for its own class, an exact ROC AUC keeps no others."""
        weight = np.ones(len(y)) if weight is None else weight.astype(np.float64)
        kept = weight > 0
        self.ranks = _ForeseenRanks(self.ranks.classes, y[kept], own[kept], weight[kept])

    def _add(
        self,
        y: np.ndarray,
        predicted: np.ndarray,
        weight: np.ndarray,
        probabilities: np.ndarray | None,
        margins: np.ndarray | None,
    ) -> None:
        y, predicted, k = y.astype(np.intp), predicted.astype(np.intp), self.counts.shape[1]
        hits = weight * ~row_losses("accuracy", y, predicted)
        pairs = (y, weight), (predicted, weight), (y, hits)
        self.counts += [np.bincount(classes, amounts, k) for classes, amounts in pairs]
        if probabilities is not None:
            loss = float(row_losses("log_loss", y, probabilities) @ weight)
            self.log_loss = (self.log_loss or 0.0) + loss
            self.ranks.add([_Batch(y, weight, probabilities[:, self.scored], True)])
        elif margins is not None:
            self.ranks.add([_Batch(y, weight, margins[:, self.scored], False)])

    def _merge(self, other: "ClassificationMetrics") -> None:
        self.counts += other.counts
        if other.log_loss is not None:
            self.log_loss = (self.log_loss or 0.0) + other.log_loss
        self.ranks.add(other.ranks.batches, other.ranks.bins)

    def metrics(self) -> Metrics:
        actual, given, hits = self.counts
        if not (total := actual.sum()):
            return {}
        present = actual > 0
        among = self.scored if len(actual) == 2 else present | (given > 0)

        def mean(of: np.ndarray, classes: slice | np.ndarray = among) -> float:
            return float(np.mean(hits[classes] / np.where(of > 0, of, 1)[classes]))

        metrics = {
            "accuracy": float(hits.sum() / total),
            "precision": mean(given),
            "recall": mean(actual),
            "f1": mean((actual + given) / 2),
        }
        if len(actual) == 2 and actual[self.scored].sum() > (1 - 2 * RARE) * total:
            metrics["balanced_accuracy"] = mean(actual, present)  # the rest hide the other class
        if present.sum() > 1 and (areas := list(self.ranks.areas(present))):
            metrics["roc_auc"] = float(np.mean(areas))
        if self.log_loss is not None:
            metrics["log_loss"] = float(self.log_loss / total)
        if self.costs:
            each, aim = self.costs.of_mistakes() / total, self.costs.aim
            metrics["cost"] = float(each @ (actual - hits))
            metrics["cost_flag_all"] = float((each * actual)[1 - aim])
            metrics["cost_flag_none"] = float((each * actual)[aim])
        return metrics


class _Batch(NamedTuple):
    y: np.ndarray
    weight: np.ndarray
    scores: np.ndarray
    are_probabilities: bool


class _Ranks:
    """What ROC AUC needs: how each class's score orders its own rows among the others."""

    def __init__(self, classes: np.ndarray, bounded: bool) -> None:
        self.classes, self.room = classes, KEPT_SCORES if bounded else math.inf
        self.batches: list[_Batch] = []
        #: For each class, the weight of other rows and of its own in each bin of its score.
        self.bins: np.ndarray | None = None

    def add(self, batches: list[_Batch], bins: np.ndarray | None = None) -> None:
        self.batches += batches
        self.room -= sum(batch.scores.size for batch in batches)
        if self.room >= 0 and bins is None:
            return
        if self.bins is None:
            width = min(_BINS, max(256, KEPT_SCORES // len(self.classes)))
            self.bins, self.room = np.zeros((len(self.classes), 2, width)), 0
        if bins is not None:
            self.bins += bins
        width = self.bins.shape[2]
        while self.batches:
            y, weight, scores, are_probabilities = self.batches.pop()
            odds = scores.astype(np.float64)
            if are_probabilities:
                with np.errstate(divide="ignore"):
                    np.log(np.divide(odds, 1 - odds, out=odds), out=odds)
            odds = np.fmin(np.fmax(odds * (width / 2 / _REACH) + width / 2, 0), width - 1)
            place = odds.astype(np.intp) + 2 * width * np.arange(len(self.classes))
            place[y[:, None] == self.classes] += width
            counts = np.bincount(place.ravel(), weight.repeat(place.shape[1]), self.bins.size)
            self.bins += counts.reshape(self.bins.shape)

    def areas(self, present: np.ndarray) -> Iterator[float]:
        """The area under the ROC curve of each class that is present, against the rest."""
        columns = np.flatnonzero(present[self.classes])
        if self.bins is not None:
            other, own = self.bins[columns, 0], self.bins[columns, 1]
            yield from (own * (other.cumsum(1) - other / 2)).sum(1) / (own.sum(1) * other.sum(1))
        else:
            for _, score, weight, is_own in self._kept(columns):
                yield _area(score[is_own], weight[is_own], score[~is_own], weight[~is_own])

    def _kept(
        self, columns: Iterable[int]
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
        """Each column with the kept rows' scores, their weights, and which are of its class."""
        if not self.batches:
            return
        y = np.concatenate([batch.y for batch in self.batches])
        weight = np.concatenate([batch.weight for batch in self.batches])
        for j in columns:
            score = np.concatenate([batch.scores[:, j] for batch in self.batches])
            yield j, score, weight, y == self.classes[j]


class _ForeseenRanks(_Ranks):
    """Each class's own scores are known, so other rows are counted against them and let go."""

    def __init__(
        self, classes: np.ndarray, y: np.ndarray, own: np.ndarray, weight: np.ndarray
    ) -> None:
        super().__init__(classes, bounded=False)
        present = np.flatnonzero(np.isin(classes, y)).tolist()
        rows = {j: np.flatnonzero(y == classes[j]) for j in present}
        self.own = {j: (own[some], weight[some]) for j, some in rows.items()}
        #: For each class, the weight of other rows, and how much of it its own rows beat.
        self.others, self.beaten = np.zeros((2, len(classes)))

    def add(self, batches: list[_Batch], bins: np.ndarray | None = None) -> None:
        self.batches += batches
        if sum(batch.scores.size for batch in self.batches) > _COUNTED_SCORES:
            self._count()

    def areas(self, present: np.ndarray) -> Iterator[float]:
        self._count()
        return (self.beaten[j] / self.others[j] for j in self.own)

    def _count(self) -> None:
        for j, score, weight, is_own in self._kept(self.own):
            if total := (others := weight[~is_own]).sum():
                self.others[j] += total
                self.beaten[j] += total * _area(*self.own[j], score[~is_own], others)
        self.batches = []


def _area(
    own: np.ndarray, weight: np.ndarray, other: np.ndarray, other_weight: np.ndarray
) -> float:
    """The chance that one of a class's own scores beats another row's. A tie counts as half."""
    if len(own) > len(other):  # the fewer are sorted
        return 1 - _area(other, other_weight, own, weight)
    order = own.argsort()
    ranked, below = own[order], np.append(0, weight[order].cumsum())
    beaten = below[ranked.searchsorted(other)] + below[ranked.searchsorted(other, "right")]
    return float(1 - beaten @ other_weight / (2 * below[-1] * other_weight.sum()))
