"""Where k-means starts. Random numbers come from the CPU, so every device gets the same start."""

import math

import torch
from torch import Tensor

from thetalab.errors import UserError
from thetalab.linalg.moments import row_blocks
from thetalab.linalg.scatter import mean_row
from thetalab.linalg.sparse import Matrix, dense
from thetalab.randomness import generator


class TooFewRows(UserError):
    def __init__(self, k: int, distinct: int) -> None:
        super().__init__(k, distinct)
        self.k, self.distinct = k, distinct

    def __str__(self) -> str:
        return (
            f"n_clusters={self.k} is more than the number of distinct training rows, "
            f"{self.distinct:,}, and each cluster needs one. Lower n_clusters."
        )


def distinct_rows(x: Matrix, order: Tensor, count: int) -> Tensor:
    """The first `count` rows in this order that differ from one another, or all that there are."""
    found: dict[bytes, int] = {}
    start, size = 0, count
    while start < len(order):
        rows = order[start : start + size]
        values = dense(x[rows.to(x.device)]).cpu() + 0.0  # which turns −0 into 0
        for row, value in zip(rows.tolist(), values.numpy(), strict=True):
            found.setdefault(value.tobytes(), row)
            if len(found) == count:
                return torch.tensor([*found.values()])
        start, size = start + size, min(2 * size, max(count, 2**21 // x.shape[1]))
    return torch.tensor([*found.values()])


def random_rows(x: Matrix, weight: Tensor | None, k: int) -> Tensor:
    """k distinct rows, drawn in proportion to their weights."""
    if weight is None:
        order = torch.randperm(len(x), generator=generator())
    else:
        keys = weight.cpu() / _exponential(len(x))
        order = keys.argsort(descending=True)[: int(weight.count_nonzero())]
    rows = distinct_rows(x, order, k)
    if len(rows) < k:
        raise TooFewRows(k, len(rows))
    return dense(x[rows.to(x.device)])


def spread_rows(x: Matrix, weight: Tensor | None, first: Tensor, k: int) -> Tensor:
    """Greedy k-means++: draw a few rows in proportion to d², and keep the one that lowers J most.

    A draw takes the rows with the largest d²/e, for exponential random numbers e. Unlike a search
    in a running sum of d², that hardly ever depends on rounding.
    """
    origin = mean_row(x).to(x.dtype)
    if isinstance(x, Tensor):
        blocks = row_blocks(x, x.shape[1])
        squares = torch.cat([(x[rows] - origin).square_().sum(1) for rows in blocks])
    else:
        squares = x.square() @ torch.ones_like(origin) - 2 * (x @ origin) + origin @ origin

    def distances(rows: Tensor) -> Tensor:
        rows = rows - origin
        constant = rows.square().sum(1) + 2 * rows @ origin
        return (x @ (-2 * rows).T).add_(constant).add_(squares[:, None]).clamp_(min=0)

    weights = torch.ones_like(squares) if weight is None else weight
    trials = min(2 + int(math.log(k)), len(x))
    chosen, nearest = [first], distances(first)
    # To save time e is drawn once, and rotated by a random offset for each centroid.
    noise = _exponential(len(x)).to(x.device)
    for shift in torch.randint(len(x), (k - 1,), generator=generator()).tolist():
        keys = nearest[:, 0] * weights / noise.roll(shift)
        candidates = dense(x[keys.topk(trials).indices])
        after = distances(candidates).clamp_(max=nearest)
        best = (weights.double() @ after.double()).argmin(0, keepdim=True)
        chosen.append(candidates[best])
        nearest = after[:, best]
    return torch.cat(chosen)


def _exponential(count: int) -> Tensor:
    """Exponential random numbers e. Row i has the largest wᵢ/eᵢ with a chance of wᵢ/Σw."""
    return torch.rand(count, generator=generator()).clamp_(min=1e-30).log_().neg_()
