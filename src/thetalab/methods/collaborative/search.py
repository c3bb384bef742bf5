"""What choosing the settings of either model takes: short fits, held-out rows and a walk."""

import ctypes
import gc
import math
import platform
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from thetalab.models.factors import Factorisation
from thetalab.optim import OptimizerOptions, Rows
from thetalab.tasks.job import Job
from thetalab.tasks.measures import RowErrors
from thetalab.training.result import FitResult

HELD_SHARE = 0.15
_MANY_ROWS = 10**6
_FURTHEST = 8  # steps from the first guess
_SETTLED = 1e-3  # the share of J that an epoch gains, once predictions have stopped improving

Options = dict[str, Any]
M = TypeVar("M", bound=Factorisation)


@dataclass
class Fitted(Generic[M]):
    model: M
    #: The model's options, with the values that were chosen.
    options: Options
    result: FitResult
    #: The options that were tried, each with its figure on validation rows.
    trials: list[Options] = field(default_factory=list)
    #: The metrics of a model with these options that had not learned from the validation rows.
    scores: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class RankingChoice:
    #: λ in units that suit any number of rows.
    scale: float
    confidence: float
    serves_popularity: bool = False
    trials: list[Options] = field(default_factory=list)


@dataclass
class Validated:
    """What held-out rows showed in one fit. A refit has none, and goes by this."""

    rating_trials: list[Options] = field(default_factory=list)
    ranking: RankingChoice | None = None
    #: The errors on the validation rows, from before training took them in.
    errors: RowErrors | None = None


def fit(job: Job, model: Factorisation, train: Rows, validation: Rows | None = None) -> FitResult:
    _release(train)
    result = job.fit(model, train, validation)
    _release(train)
    return result


def briefly(job: Job, epochs: int) -> Job:
    """For a trial: figures on validation rows settle well before J does."""
    return job.quiet(optimizer=OptimizerOptions("als", max_iter=epochs, tol=_SETTLED))


def after_search(job: Job) -> Job:
    """For the last fit: further epochs still lower J, but not the error on validation rows."""
    options = job.optimizer
    if not is_als(job) or options.tol is not None:
        return job
    return replace(job, optimizer=replace(options, tol=_SETTLED))


def is_als(job: Job) -> bool:
    return job.optimizer.name in ("auto", "als") and not job.optimizer.algorithm


def lowest(
    error: Callable[[float], float],
    start: float,
    step: float = 2,
    furthest: int = _FURTHEST,
    noise: float = 1e-4,
) -> tuple[float, float]:
    """Multiply or divide while the error falls by more than the share `noise`.

    It gives the best value that was tried, and the likely bottom: midway between the first two if
    they tie, or else that of the parabola through the last three.
    """
    tried: dict[int, float] = {}

    def at(power: int) -> float:
        if power not in tried:
            tried[power] = error(start * step**power)
        return tried[power]

    if math.isclose(at(0), at(-1), rel_tol=noise):
        return start * step ** min(tried, key=at), start / math.sqrt(step)
    power = 0
    for direction in (-1, 1):
        while abs(power) < furthest and at(power) * (1 - noise) > at(power + direction):
            power += direction
    best = start * step ** min(tried, key=at)
    if abs(power) < furthest and (middle := at(power)) < min(at(power - 1), at(power + 1)):
        below, above = at(power - 1), at(power + 1)
        shift = (below - above) / (below - 2 * middle + above) / 2
        if abs(shift) > 0.1:
            return best, best * step**shift
    return best, best


def chance_strength(rows: Rows) -> float:
    """About the largest singular value of a matrix with noise of size 1 at these pairs."""
    counts = (torch.bincount(column).count_nonzero() for column in pairs_of(rows).T)
    return sum(math.sqrt(len(rows) / int(count)) for count in counts)


def hold_out(rows: Rows, places: np.ndarray) -> tuple[Rows, Rows]:
    """The rest, and the rows in these places."""
    rest = np.delete(np.arange(len(rows)), places)
    return rows[torch.from_numpy(rest)], rows[torch.from_numpy(places)]


def hold_out_at_random(rows: Rows, seed: int) -> tuple[Rows, Rows]:
    places = np.random.default_rng(seed).permutation(len(rows))
    return hold_out(rows, places[: int(HELD_SHARE * len(rows))])


def joined(first: Rows, second: Rows | None) -> Rows:
    if second is None:
        return first
    weights = [rows.weight for rows in (first, second) if rows.weight is not None]
    x, y = (torch.cat([part(first), part(second)]) for part in (pairs_of, values_of))
    return Rows(x, y, torch.cat(weights) if weights else None)


def pairs_of(rows: Rows) -> Tensor:
    assert isinstance(rows.x, Tensor)
    return rows.x


def values_of(rows: Rows) -> Tensor:
    """The ratings, or a log's amounts."""
    assert rows.y is not None
    return rows.y


def rounded(value: float) -> float:
    return float(f"{value:.3g}")


def _release(rows: Rows) -> None:
    """Give back the memory of earlier fits, which reference cycles and glibc hold on to."""
    if len(rows) > _MANY_ROWS:
        gc.collect()
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)
