"""The elbow method: how J falls with k, which k to take, and how good the reason is."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch

from thetalab.methods.kmeans.restarts import best_of_starts
from thetalab.models.kmeans import KMeans, TooFewRows
from thetalab.optim import OptimizerOptions, Rows
from thetalab.tasks.job import Job

MOST_ROWS = 3000
CLEAR, WEAK = 2.5, 1.5  # how many times faster J falls into an elbow than after it


@dataclass
class Elbow:
    #: J for k = 1, 2, …
    distortions: list[float]
    k: int
    evidence: Literal["clear", "weak", "none"]

    @classmethod
    def of(cls, costs: list[float]) -> "Elbow":
        """The sharpest bend or, if there is none, the k after which more clusters gain little."""
        if perfect := [k for k, cost in enumerate(costs, 1) if cost <= 1e-12 * costs[0]]:
            return cls(costs, perfect[0], "clear" if perfect[0] > 1 else "none")
        k = max(range(2, len(costs) - 1), key=lambda k: sharpness(costs, k), default=None)
        if k and sharpness(costs, k) >= WEAK:
            return cls(costs, k, "clear" if sharpness(costs, k) >= CLEAR else "weak")
        below_chord = np.linspace(costs[0], costs[-1], len(costs)) - costs
        return cls(costs, 2 + int(below_chord[1:].argmax()) if len(costs) > 1 else 1, "none")

    def __str__(self) -> str:
        costs, k = self.distortions, self.k
        if self.evidence == "clear":
            return f"The elbow is at k = {k}."
        if self.evidence == "weak":
            return (
                f"The evidence for k = {k} is weak: J falls {sharpness(costs, k):.2f} times as "
                f"fast into it as after it, and a clear elbow has {CLEAR}. Another k may serve too."
            )
        if k == 1:
            return "There is no elbow, and no evidence for any k: only k = 1 could be judged."
        return (
            f"There is no elbow up to k = {len(costs)}, so the evidence for any k is very weak. "
            f"k = {k} is only where the gains slow down, with {1 - costs[k - 1] / costs[0]:.0%} of "
            "the variance explained: choose k by what the clusters are for."
        )


def sharpness(costs: Sequence[float], k: int) -> float:
    """The slope of J into k, over the steepest slope onward from it.

    Without clusters J falls as a power of k, which looks like an elbow on plain axes. So slopes
    are taken between log J and log k, where that is a straight line.
    """

    def slope(k: int, later: int) -> float:
        return math.log(costs[k - 1] / costs[later - 1]) / math.log(later / k)

    return slope(k - 1, k) / max(1e-3, *(slope(k, later + 1) for later in range(k, len(costs))))


def find_elbow(rows: Rows, largest: int, device: str = "auto", seed: int = 0) -> Elbow:
    """From the lowest J of a few starts for each k up to `largest`, on a sample of the rows."""
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))
    rows = rows[order[:MOST_ROWS].sort().values]
    largest = min(largest, max(len(rows) // 3, 1))  # J falls to 0 as k nears m, whatever the data
    job = Job("kmeans", optimizer=OptimizerOptions(tol=2e-3), device=device)
    costs = []
    with suppress(TooFewRows):
        for k in range(1, largest + 1):
            model = KMeans(rows.x.shape[1], n_clusters=k, n_init=3)
            _, result = best_of_starts(
                model, rows, seed, lambda start, seed: replace(job, seed=seed).fit(start, rows)
            )
            costs.append(result.objective)
    return Elbow.of(costs)
