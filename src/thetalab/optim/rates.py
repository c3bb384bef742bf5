"""Finding a learning rate by trial, as the course does: in steps of about three."""

import math
from collections.abc import Callable
from functools import cache

from torch import Tensor

_TRIALS = 60


def natural_rate(cost: float, gradient: Tensor) -> float:
    """The rate at which one step would bring J to 0 if J were linear."""
    steepness = float(gradient @ gradient)
    return abs(cost) / steepness if cost and 0 < steepness < math.inf else 1.0


def best_rate(cost_after: Callable[[float], float], first_cost: float, guess: float) -> float:
    """The rate after which a short trial ends lowest, found by walking from `guess`."""

    @cache
    def score(power: int) -> float:
        cost = cost_after(guess * 3.0**power)
        return cost if math.isfinite(cost) else math.inf

    power = next((p for p in range(0, -_TRIALS, -1) if score(p) <= first_cost), -_TRIALS)
    for direction in (1, -1):
        while abs(power) < _TRIALS and score(power + direction) < score(power):
            power += direction
    return guess * 3.0**power
