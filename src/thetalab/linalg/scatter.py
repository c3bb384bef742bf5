"""The sufficient statistics of a Gaussian and of PCA, which add up over blocks of rows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from thetalab.linalg.moments import column_spreads, row_blocks
from thetalab.linalg.products import add_lower_gram, linear, mirrored
from thetalab.linalg.sparse import Matrix, dense

_STRIP = 128


@dataclass(frozen=True)
class Scatter:
    """A count, a mean and Σ (x − mean)(x − mean)ᵀ or its diagonal, all in float64.

    The sum of two is the scatter of both sets of rows, whichever process or stream they came from.
    """

    count: Tensor
    mean: Tensor
    squares: Tensor

    @classmethod
    def of(
        cls,
        x: Matrix,
        weight: Tensor | None = None,
        *,
        origin: Tensor | None = None,
        diagonal: bool = False,
        precision: torch.dtype = torch.float64,
    ) -> "Scatter":
        """Blocks are multiplied in `precision`, from an `origin` near the mean, and then summed."""
        n = x.shape[1]
        origin = (mean_row(x, weight) if origin is None else origin).to(precision)
        total = origin.new_zeros(n, dtype=torch.float64)
        squares = total.new_zeros((n,) if diagonal else (n, n))
        for rows in row_blocks(x, max(n, _STRIP)):  # a narrow block stays in the cache
            centred = dense(x[rows]).to(precision) - origin
            if weight is None:
                total += centred.sum(0)
            else:
                root = weight[rows].to(precision).sqrt()
                total += root @ centred.mul_(root[:, None])
            if diagonal:
                squares += centred.square_().sum(0)
            else:
                _add_lower_products(squares, centred)
        count = total_weight(x, weight)
        if not diagonal:
            squares = mirrored(squares)
        return cls(count, origin + total / count, squares - _outer(total, diagonal) / count)

    def __add__(self, other: "Scatter") -> "Scatter":
        count, step = self.count + other.count, other.mean - self.mean
        between = _outer(step, self.squares.ndim == 1) * (self.count * other.count / count)
        mean = self.mean + step * (other.count / count)
        return Scatter(count, mean, self.squares + other.squares + between)

    @property
    def covariance(self) -> Tensor:
        """Σ, dividing by m."""
        return self.squares / self.count


def total_weight(x: Matrix, weight: Tensor | None) -> Tensor:
    if weight is None:
        return torch.tensor(len(x), dtype=torch.float64, device=x.device)
    return weight.sum(dtype=torch.float64)


def mean_row(x: Matrix, weight: Tensor | None = None) -> Tensor:
    """In float64, and right to the last digits of x's precision."""
    count = total_weight(x, weight)
    if not isinstance(x, Tensor):
        weights = torch.ones(len(x), device=x.device) if weight is None else weight
        return x.T.to(dtype=torch.float64) @ weights.double() / count
    blocks = row_blocks(x, x.shape[1])
    if weight is None:  # torch sums pairwise, which keeps rounding error small
        return sum(x[rows].sum(0).double() for rows in blocks) / count
    # A matrix product rounds more, so the first row is subtracted to remove any large offset.
    total = sum((weight[rows].to(x.dtype) @ (x[rows] - x[0])).double() for rows in blocks)
    return x[0] + total / count


def std_mean(values: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor]:
    """The standard deviation (dividing by m) and mean of one value per row, in their precision."""
    if weight is None:
        return torch.std_mean(values, correction=0)
    mean, spread = column_spreads(values.reshape(-1, 1), weight)
    return spread[0].to(values.dtype), mean[0].to(values.dtype)


def _add_lower_products(total: Tensor, x: Tensor) -> None:
    """`add_lower_gram`, by oneDNN where the columns are enough to pay for turning them."""
    if x.is_cuda or x.dtype != torch.float32 or x.shape[1] < 3 * _STRIP:
        add_lower_gram(total, x)
        return
    columns = x[None].mT.contiguous()[0]  # torch would turn a plain matrix on one thread
    for start in range(0, len(columns), _STRIP):
        strip = slice(start, start + _STRIP)
        total[start:, strip] += linear(columns[start:], columns[strip])


def _outer(vector: Tensor, diagonal: bool) -> Tensor:
    return vector.square() if diagonal else vector.outer(vector)
