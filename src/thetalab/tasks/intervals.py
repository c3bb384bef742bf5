"""Prediction intervals for any regression, by normalised split conformal prediction.

Errors are seldom of one size: a dear house is harder to price than a cheap one. So each held-out
error is divided by the spread of the errors at predictions like its own. If a new row is like the n
held-out rows, its ratio is as likely to take any of the n + 1 ranks among theirs. So the
⌈level · (n + 1)⌉th smallest of them bounds it with that probability.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from typing import Self

import numpy as np

from thetalab.data.dataset import ROLES
from thetalab.errors import UserError, counted

_MOST_KEPT, _MOST_BANDS, _FOLDS = 1000, 20, 5
#: The spread is this quantile of the errors' sizes. Their mean would miss a heavy tail.
_USUAL_LEVEL = 0.9
_HUGE = 1e300


@dataclass
class Spread:
    """The size of errors against the prediction, as straight lines between these points."""

    predictions: list[float]
    sizes: list[float]

    def __post_init__(self) -> None:
        if not 0 < len(self.sizes) == len(self.predictions) or min(self.sizes) <= 0:
            raise ValueError("a spread should have a size above 0 for each prediction")

    @classmethod
    def of(cls, predicted: np.ndarray, sizes: np.ndarray, count: int) -> Self:
        """A point for each of `count` bands of equally many rows. Equal predictions share one."""
        band_of = np.sort(predicted).searchsorted(predicted) * count // len(predicted)
        bands = [band_of == band for band in np.unique(band_of)]
        spreads = np.array([np.quantile(sizes[band], _USUAL_LEVEL) for band in bands])
        if len(bands) == 1 or not 0 < spreads.max() < _HUGE:
            return cls([0.0], [1.0])
        middles = [float(np.median(predicted[band])) for band in bands]
        return cls(middles, spreads.clip(min=1e-3 * spreads.max()).tolist())

    def __call__(self, predicted: np.ndarray) -> np.ndarray:
        """Past either end it goes on growing as it does from the middle, and never shrinks."""
        at, sizes = np.array(self.predictions), np.array(self.sizes)
        spread = np.interp(predicted, at, sizes)
        for end, inner in ((0, len(at) // 2), (-1, (len(at) - 1) // 2)) if len(at) > 1 else ():
            beyond = ((predicted - at[end]) / (at[end] - at[inner])).clip(min=0)
            spread += beyond * max(sizes[end] - sizes[inner], 0)
        return spread


@dataclass
class HeldOutErrors:
    """The model's errors, in the units that it learns in."""

    #: The parts that they are from.
    parts: list[str]
    count: int
    #: Their sizes over their spread, rising. Of many, those at even steps of rank, each rounded up.
    sizes: list[float]
    spread: Spread
    #: Whether no target is below 0, so that no bound is.
    is_non_negative: bool
    #: Each reason why the guarantee does not hold.
    doubts: list[str]

    def __post_init__(self) -> None:
        if not 0 < len(self.sizes) <= self.count:
            raise ValueError("held_out_errors should have from 1 to `count` sizes")

    @classmethod
    def of(
        cls,
        parts: list[str],
        predicted: np.ndarray,
        y: np.ndarray,
        is_ranked: np.ndarray,
        is_non_negative: bool,
        doubts: list[str],
    ) -> Self:
        """All rows shape the spread, and those that are ranked set the level."""
        sizes = np.nan_to_num(np.abs(y - predicted), nan=_HUGE, posinf=_HUGE)
        # A row's own error must have no say in the spread that it is divided by.
        ratios, fold = sizes.copy(), predicted.argsort(kind="stable").argsort() % _FOLDS
        bands = min(math.isqrt(len(sizes)) // 5, _MOST_BANDS) or 1
        spread = Spread.of(predicted, sizes, bands)
        for held in (fold == index for index in range(_FOLDS) if spread.sizes != [1.0]):
            rest = Spread.of(predicted[~held], sizes[~held], bands)
            ratios[held] /= rest(predicted[held])
        ratios, count = np.sort(ratios[is_ranked]).clip(max=_HUGE), int(is_ranked.sum())
        kept = min(count, _MOST_KEPT)
        ranks = -(-np.arange(1, kept + 1) * count // kept)
        return cls(parts, count, ratios[ranks - 1].tolist(), spread, is_non_negative, doubts)

    def radius(self, level: object) -> float:
        """How far an interval reaches on each side of the prediction, in spreads."""
        if not isinstance(level, Real) or not 0 < float(level) < 1:
            raise UserError(
                f"interval must be a share between 0 and 1, such as 0.9, not {level!r}."
            )
        share = Fraction(str(level))  # as it was written: in floats, 0.07 × 100 is above 7
        if (rank := math.ceil(share * (self.count + 1))) > self.count:
            raise UserError(
                f"interval={level} needs {math.ceil(share / (1 - share)):,} held-out rows, and "
                f"this run had {self.count:,}. Ask for less, or train with more of them."
            )
        return self.sizes[(rank - 1) * len(self.sizes) // self.count]

    def bounds(self, predicted: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        reach = self.radius(level) * self.spread(predicted)
        floor = 0 if self.is_non_negative else -np.inf
        return (predicted - reach).clip(min=floor), (predicted + reach).clip(min=floor)

    def promise(self, level: float) -> str:
        kinds = " and ".join(ROLES.get(part, part) for part in self.parts)
        rows, share = counted(self.count, f"{kinds} row"), f"{100 * level:g}%"
        if self.doubts:
            return (
                f"The {share} intervals are approximate. They come from the errors on {rows}, and "
                f"{'; and '.join(self.doubts)}."
            )
        return f"The intervals come from the errors on {rows}, and hold {share} of rows like those."
