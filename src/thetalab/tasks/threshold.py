"""Trading precision against recall: the curve between them, its lift, and rules for a threshold."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from thetalab.data import Encoder
from thetalab.data.target import Label
from thetalab.errors import UserError, unknown
from thetalab.files import writing
from thetalab.metrics import Costs
from thetalab.tasks.costs import cheapest_threshold

VALIDATION_SCORES = "validation_scores.safetensors"

_RULE = re.compile(r"(?:f1|(precision|recall|cost):(\d*\.?\d+))(?::(.+))?")
_TOP_SHARES, _DEAREST = (0.01, 0.05, 0.1, 0.2, 0.5), 1e12


class Scored(NamedTuple):
    """All that a rule needs of some rows: both classes' scores, the true class and the weight."""

    scores: np.ndarray
    y: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, y: np.ndarray, weight: np.ndarray | None) -> "Scored":
        """In order of score, so that a saved row cannot be matched to one of the user's file."""
        weight, order = np.ones(len(y)) if weight is None else weight, scores[:, 1].argsort()
        order = order[weight[order] > 0]
        return cls(scores[order], y[order].astype(np.uint8), weight[order])

    def save(self, folder: Path) -> None:
        with writing(folder / VALIDATION_SCORES) as file:
            file.write(save(self._asdict()))

    @classmethod
    def load(cls, folder: Path) -> "Scored":
        path = folder / VALIDATION_SCORES
        try:
            scores, y, weight = cls(**load(path.read_bytes()))
            if not scores.shape == (*y.shape, 2) == (*weight.shape, 2):
                raise ValueError("the shapes differ")
        except (SafetensorError, TypeError, ValueError) as error:
            raise UserError(
                f"{path} is damaged. Restore it from a copy, or give threshold a number."
            ) from error
        return cls(scores, y, weight)


@dataclass(frozen=True)
class TradeOff:
    """One class's precision and recall, if it is predicted above each threshold on its score."""

    thresholds: np.ndarray
    precision: np.ndarray
    recall: np.ndarray
    #: The share of the other class's rows that are taken for it.
    false_alarms: np.ndarray
    #: The share of all rows that are above the threshold.
    flagged: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, is_it: np.ndarray, weight: np.ndarray | None) -> "TradeOff":
        weight = np.ones(len(scores)) if weight is None else weight
        counted = np.flatnonzero(weight)
        order = counted[np.argsort(-scores[counted], kind="stable")]
        ranked = scores[order].astype(np.float64)
        found = np.cumsum(weight[order] * is_it[order])
        if not len(found) or not found[-1]:
            raise UserError("No validation row has the class that the threshold is to find.")
        following = np.append(ranked[1:], ranked[-1] - 1e-6 * max(1, abs(ranked[-1])))
        cuts = ranked > following  # no threshold separates equal scores
        halfway = ranked / 2 + following / 2
        precision = found / (flagged := np.cumsum(weight[order]))
        mistaken = np.cumsum(weight[order] * ~is_it[order])
        shares = found / found[-1], mistaken / (mistaken[-1] or 1), flagged / flagged[-1]
        return cls(halfway[cuts], precision[cuts], *(share[cuts] for share in shares))

    @property
    def f1(self) -> np.ndarray:
        return 2 * self.precision * self.recall / (self.precision + self.recall).clip(min=1e-300)

    def lift(self) -> list[dict[str, float]]:
        """What the top shares of the rows hold. A cut takes equal scores in proportion."""
        found = np.interp(_TOP_SHARES, np.append(0, self.flagged), np.append(0, self.recall))
        usual = float(self.precision[-1])
        return [
            {"top": top, "recall": recall, "precision": usual * recall / top, "lift": recall / top}
            for top, recall in zip(_TOP_SHARES, found.tolist(), strict=True)
        ]


@dataclass(frozen=True)
class Rule:
    """The best F1, the least cost, or the most of precision or recall with enough of the other."""

    required: str | None = None
    level: float = 0.0
    #: The class that is to be found, if the rule names one.
    aim: int | None = None
    #: Under a cost, the false alarms that one miss is worth.
    miss: float | None = None
    #: Whether the scores are probabilities, and not margins.
    of_probabilities: bool = True

    def costs(self, positive: int) -> Costs | None:
        aim = positive if self.aim is None else self.aim
        return None if self.miss is None else Costs(self.miss, aim)

    def curve(
        self, scores: np.ndarray, y: np.ndarray, weight: np.ndarray | None, positive: int
    ) -> TradeOff:
        """From both classes' scores. Its thresholds are on the positive class's."""
        if self.aim in (None, positive):
            return TradeOff.of(scores[:, positive], y == positive, weight)
        below = TradeOff.of(-scores[:, positive], y != positive, weight)
        return replace(below, thresholds=-below.thresholds)

    def place_on(self, curve: TradeOff) -> int:
        if self.required is None:
            return int(curve.f1.argmax())
        bound, other = curve.precision, curve.recall
        if self.required == "recall":
            bound, other = other, bound
        (enough,) = np.where(bound >= self.level - 1e-12)
        if not len(enough):
            raise UserError(
                f"No threshold reaches a precision of {self.level:g} on the validation rows; the "
                f"most is {bound.max():.3g}. Ask for less, or improve the model."
            )
        return int(enough[np.lexsort((bound[enough], other[enough]))[-1]])

    def threshold(
        self, scores: np.ndarray, y: np.ndarray, weight: np.ndarray | None, positive: int
    ) -> float:
        if self.miss is None:
            curve = self.curve(scores, y, weight, positive)
            return float(curve.thresholds[self.place_on(curve)])
        scores, y, weight = Scored.of(scores, y, weight)
        if len(np.unique(y)) < (1 if self.of_probabilities else 2):
            raise UserError("The validation rows lack a class, so no cost can be weighed on them.")
        miss = self.miss if self.aim in (None, positive) else 1 / self.miss
        score, is_it = scores[:, positive], y == positive
        return cheapest_threshold(score, is_it, weight, miss, self.of_probabilities)


def read_threshold(given: object, classes: list[Label]) -> float | Rule:
    """The `threshold` option as a number, or as a rule that is to choose one."""
    if len(classes) != 2:
        raise UserError("threshold needs a target with two classes. Leave it out.")
    if isinstance(given, int | float) and not isinstance(given, bool) and math.isfinite(given):
        return float(given)
    match = _RULE.fullmatch(str(given))
    if not match or not 0 < float(match[2] or 1) <= (_DEAREST if match[1] == "cost" else 1):
        raise UserError(
            "threshold must be a number, f1, the false alarms that a miss is worth, as in cost:5, "
            f"or a required share from 0 to 1, as in precision:0.9 or recall:0.9, not {given!r}."
        )
    names = [str(label) for label in classes]
    if match[3] not in (None, *names):
        raise unknown("class in threshold", match[3], names)
    level, aim = float(match[2] or 0), names.index(match[3]) if match[3] else None
    return Rule(aim=aim, miss=level) if match[1] == "cost" else Rule(match[1], level, aim)


def is_cost(given: object) -> bool:
    return str(given).startswith("cost:")


def costs_of(given: object, encoder: Encoder) -> Costs | None:
    """What a threshold or a metric such as "cost:5" says that mistakes cost. Others say nothing."""
    rule = read_threshold(given, encoder.classes or []) if is_cost(given) else None
    return rule.costs(encoder.positive) if isinstance(rule, Rule) else None
