"""K-means from several starts."""

import copy
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from thetalab.models.kmeans import KMeans
from thetalab.optim import Rows
from thetalab.training.devices import checked_seed
from thetalab.training.result import FitResult
from thetalab.training.uploads import uploading_once


@uploading_once()
def best_of_starts(
    model: KMeans, rows: Rows, seed: int, fit: Callable[[KMeans, int], FitResult]
) -> tuple[KMeans, FitResult]:
    """The copy of the model that `fit(copy, its seed)` leaves with the lowest J."""
    seeds = np.random.SeedSequence(checked_seed(seed)).generate_state(model.starts(rows.x))
    results: list[FitResult] = []
    best, kept = model, 0
    for index, start_seed in enumerate(seeds.tolist()):
        results.append(fit(candidate := copy.deepcopy(model), start_seed))
        # Starts that find the same clusters differ by rounding, which must not choose among them.
        if not index or results[index].objective < (1 - 1e-5) * results[kept].objective:
            best, kept = candidate, index
    details = results[kept].details | {"starts": [result.objective for result in results]}
    return best, replace(results[kept], seconds=sum(r.seconds for r in results), details=details)
