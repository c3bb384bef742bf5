"""Each row's nearest centroid, found in the data's precision and checked in float64 if close."""

import torch
from torch import Tensor
from torch.nn import functional as F

from thetalab.linalg import is_transformed
from thetalab.linalg.moments import row_blocks
from thetalab.linalg.products import linear
from thetalab.linalg.sparse import Matrix


class Nearest:
    """Ranks centroids by ‖c‖² − 2x·c, which is ‖x − c‖² less a constant and needs one product.

    Rounding can swap two close scores, above all far from zero. Rows that it may have touched are
    ranked again in float64, so neither the device nor the other rows change a row's cluster.
    """

    def __init__(self, centroids: Tensor) -> None:
        centroids = centroids.detach()
        self.origin = middle_row(centroids).double()
        self.centroids = centroids - self.origin
        self.squares = self.centroids.square().sum(1)
        self._weight = (-2 * self.centroids).to(centroids.dtype)
        self._bias = (self.squares + 2 * self.centroids @ self.origin).to(centroids.dtype)
        self._reach = self.squares.max().sqrt().to(centroids.dtype)
        self._far = self._reach + self.origin.norm().to(centroids.dtype)

    def __call__(self, x: Matrix) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):  # bfloat16 rounds labels above 256
            return torch.cat([self._in_block(x[rows]) for rows in row_blocks(x, self.width(x))])

    def width(self, x: Matrix) -> int:
        return len(self.squares) + (x.shape[1] if isinstance(x, Tensor) else 0)

    def _in_block(self, x: Matrix) -> Tensor:
        if not isinstance(x, Tensor):
            x, bias = x.to(dtype=torch.float64), self.squares + 2 * self.centroids @ self.origin
            sizes = x.square() @ torch.ones_like(self.origin) + self.origin @ self.origin
            return self._first_lowest(bias - 2 * (x @ self.centroids.T), sizes)
        if torch.compiler.is_exporting() or is_transformed() or is_slight(x, len(self.squares)):
            return self._in_float64(x)
        scores = scores_of(x, self._weight, self._bias)
        sizes = (torch.linalg.vector_norm(x, dim=1) + self._far) * self._reach
        labels, sure = clear_winner(scores, rounding(x) * sizes)
        doubtful = places_of(~sure)
        if len(doubtful):
            labels[doubtful] = self._in_float64(x[doubtful])
        return labels

    def _in_float64(self, x: Tensor) -> Tensor:
        centred = x - self.origin
        scores = F.linear(centred, -2 * self.centroids, self.squares)
        return self._first_lowest(scores, centred.square().sum(1))

    def _first_lowest(self, scores: Tensor, row_squares: Tensor) -> Tensor:
        """Of float64 scores that tie but for rounding, the first wins."""
        lowest, places = scores.min(1)
        tie = 8 * torch.finfo(scores.dtype).eps * (row_squares + self.squares[places])
        return (scores <= (lowest + tie)[:, None]).byte().argmax(1)


def scores_of(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """x weightᵀ + bias, (m, k), laid out so that each row's lowest is quick to find.

    The CPU compares whole vectors of numbers, which a row of few scores would not fill.
    """
    if len(weight) < 32 and x.shape[1] < 128 and not x.is_cuda:
        return torch.addmm(bias[:, None], weight, x.T).T
    return linear(x, weight, bias)


def places_of(flags: Tensor) -> Tensor:
    """Where they are true. On the CPU, NumPy finds that five times as fast as torch."""
    if flags.is_cuda:
        return flags.nonzero()[:, 0]
    return torch.from_numpy(flags.numpy().nonzero()[0])


def is_slight(x: Matrix, k: int) -> bool:
    """Whether x is on a GPU, and so small that picking out some rows costs more than taking all.

    Picking rows makes the host wait for the GPU to count them.
    """
    return isinstance(x, Tensor) and x.is_cuda and x.numel() * k <= 2**24


def middle_row(rows: Tensor) -> Tensor:
    """A point among the rows, whatever their outliers: each column's median over a few of them."""
    few = rows[:: len(rows) // 16 + 1]
    return few.sort(0).values[len(few) // 2]


def rounding(x: Matrix) -> float:
    """A generous bound on the rounding error of a product x·c, as a share of ‖x‖‖c‖."""
    return torch.finfo(x.dtype).eps * (8 + 2 * x.shape[1] ** 0.5)


def clear_winner(scores: Tensor, slack: Tensor) -> tuple[Tensor, Tensor]:
    """Whether each row's lowest score leads by more than its slack and, if so, where it is.

    The scores are overwritten. Counting the close ones by a product is much quicker than argmin.
    """
    places = torch.arange(scores.shape[1], device=scores.device, dtype=scores.dtype)
    close = scores.le_((scores.amin(1) + slack + torch.finfo(scores.dtype).tiny)[:, None])
    return (close @ places).long(), close.sum(1) == 1


def squared_distances(x: Matrix, centroids: Tensor, labels: Tensor) -> Tensor:
    """‖x − its centroid‖² for each row, under autograd."""
    if isinstance(x, Tensor):
        return (x - F.embedding(labels, centroids)).square().sum(1)
    values, centroids = x.values.double(), centroids.double()
    changes = values * (values - 2 * centroids[labels[x.row_of_entry()], x.columns])
    squares = centroids.square().sum(1)[labels].index_add(0, x.row_of_entry(), changes)
    return squares.clamp(min=0).to(x.dtype)
