"""What to try next, ranked by what it gained on validation rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from thetalab.data.encoder import take
from thetalab.diagnostics.changes import Changes, Strongest, overrides
from thetalab.diagnostics.curves import Point, ValidationCurve, gain_from_doubling
from thetalab.diagnostics.study import Study, ranking
from thetalab.diagnostics.trials import Trial

#: A remedy's name, what it is for, and its trial.
Tried = tuple[str, str, Trial]


@dataclass
class Remedy:
    name: str
    #: bias, variance, either, convergence or skew.
    treats: str
    #: The fall in validation error, and its standard error.
    gain: float
    uncertainty: float
    val_error: float
    overrides: list[str]
    #: Whether the gain is extrapolated rather than measured.
    estimate: bool = False

    @property
    def is_clear(self) -> bool:
        return self.gain > 2 * self.uncertainty


def from_curve(curve: ValidationCurve) -> Iterator[Tried]:
    hyperparameter = curve.hyperparameter
    for value, trial in curve.trials.items():
        if value != hyperparameter.current:
            higher = value > hyperparameter.current
            yield (
                hyperparameter.names[higher],
                "bias" if higher == hyperparameter.frees else "variance",
                trial,
            )


def ranked(study: Study, base: Trial, tried: Iterable[Tried]) -> list[Remedy]:
    """The best trial of each remedy, with the largest gain first."""
    best: dict[str, tuple[str, Trial]] = {}
    for name, treats, trial in sorted(tried, key=lambda entry: entry[2].val_error):
        best.setdefault(name, (treats, trial))
    return [
        Remedy(name, treats, *trial.gain_over(base), trial.val_error, spelled(study, trial.changes))
        for name, (treats, trial) in best.items()
    ]


def more_rows(curve: Sequence[Point]) -> list[Remedy]:
    """Nobody can try rows that they lack. An extrapolation is trusted to about half its size."""
    if (gain := gain_from_doubling(curve)) is None:
        return []
    last = curve[-1]
    name = f"More rows: {2 * last.value:,} for {last.value:,}"
    uncertainty = float(np.hypot(gain / 2, last.val_spread / 4))
    return [Remedy(name, "variance", gain, uncertainty, last.val - gain, [], estimate=True)]


def spelled(study: Study, changes: Changes) -> list[str]:
    """The overrides, with the strongest columns named as all the training rows rank them."""
    if isinstance(wanted := changes.get("data.features"), Strongest):
        order = ranking(study.encoder, take(study.pool, np.arange(study.n_train)), wanted.curved)
        names = [study.encoder.columns[index].name for index in sorted(order[: wanted.count])]
        changes = changes | {"data.features": names}
    return overrides(changes)
