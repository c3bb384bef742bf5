"""Piecewise-linear features, made for a batch at a time from one number for each column."""

import math

import torch
from torch import Tensor

from thetalab.linalg.sparse import Matrix, dense

_WIDEST_SPARSE = 2000


def suits_ramps(x: Matrix) -> bool:
    """Whether a batch of these rows may as well be dense."""
    return isinstance(x, Tensor) or x.shape[1] <= _WIDEST_SPARSE


class Ramps:
    """Turns rows of `n_plain` features and then positions into those features and then ramps.

    A position of 2.25 among four bins is a quarter of the way across the third, so its ramps are
    1, 1, 0.25 and 0. `counts` gives the bins of each position.
    """

    def __init__(self, n_plain: int, counts: list[int]) -> None:
        self.width = n_plain + sum(counts)
        each = torch.tensor([1] * n_plain + counts)
        source = torch.repeat_interleave(each)
        shift = torch.arange(self.width) - (each.cumsum(0) - each)[source]
        is_plain = source < n_plain
        ends = torch.where(is_plain, -math.inf, 0), torch.where(is_plain, math.inf, 1)
        self._on_cpu = source, torch.stack([shift, *ends])
        self._placed: dict[tuple[torch.device, torch.dtype], tuple[Tensor, ...]] = {}

    def __call__(self, x: Matrix) -> Tensor:
        if (key := (x.device, x.dtype)) not in self._placed:  # an upload would make a GPU wait
            source, limits = self._on_cpu
            self._placed[key] = source.to(x.device), *limits.to(*key)
        source, shift, low, high = self._placed[key]
        return dense(x).index_select(1, source).sub_(shift).clamp_(low, high)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_placed": {}}
