"""The elbow method: J against k, and whether it bends."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import torch

from thetalab.methods.kmeans.restarts import best_of_starts
from thetalab.models.kmeans import KMeans, TooFewRows
from thetalab.optim import OptimizerOptions, Rows
from thetalab.tasks.job import Job

MOST_ROWS = 3000
_SHARP = 2.5


def distortions(job: Job, rows: Rows, largest: int) -> list[float]:
    """The lowest J of a few starts for k = 1, 2, …, on a sample of the rows."""
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(job.seed))
    rows = rows[order[:MOST_ROWS].sort().values]
    largest = min(largest, max(len(rows) // 3, 1))  # J falls to 0 as k nears m, whatever the data
    job = Job("kmeans", optimizer=OptimizerOptions(tol=2e-3), device=job.device, seed=job.seed)
    costs = []
    with suppress(TooFewRows):
        for k in range(1, largest + 1):
            model = KMeans(rows.x.shape[1], n_clusters=k, n_init=3)
            _, result = best_of_starts(
                model, rows, job.seed, lambda start, seed: replace(job, seed=seed).fit(start, rows)
            )
            costs.append(result.objective)
    return costs


def suggested_k(costs: Sequence[float]) -> int | None:
    """The k up to which J falls sharply and after which it never does again, if there is one.

    Without clusters J falls as a power of k, which looks like an elbow on plain axes. So slopes
    are taken between log J and log k, where that is a straight line.
    """

    def slope(k: int, later: int) -> float:
        return math.log(costs[k - 1] / costs[later - 1]) / math.log(later / k)

    if perfect := [k for k, cost in enumerate(costs, 1) if cost <= 1e-12 * costs[0]]:
        return perfect[0] if perfect[0] > 1 else None
    sharpness = {
        k: slope(k - 1, k) / max(1e-3, *(slope(k, later + 1) for later in range(k, len(costs))))
        for k in range(2, len(costs) - 1)
    }
    best = max(sharpness, key=sharpness.__getitem__, default=None)
    return best if best and sharpness[best] >= _SHARP else None
