"""Column means and variances, a block of rows at a time."""

from collections.abc import Iterator

import torch
from torch import Tensor

from thetalab.linalg.sparse import Matrix, SparseRows

#: Numbers from 1e−100 to 1e100 can be squared and summed, with all their digits.
_SAFE_EXPONENT = 100


def row_blocks(x: Matrix, width: int) -> Iterator[slice]:
    """Slices of x small enough that `width` numbers per row take little memory."""
    numbers = 2**21 if x.device.type == "cpu" else 2**26
    size = max(256, numbers // max(width, 1))
    return (slice(start, start + size) for start in range(0, len(x), size))


def column_moments(x: Matrix, weight: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Each column's mean and variance (dividing by m), in float64."""
    if weight is None:
        weight = torch.ones(len(x), device=x.device)
    share = weight.double() / weight.double().sum()
    if isinstance(x, SparseRows):
        return _sparse_moments(x, share)
    # Subtracting the first row gives a constant column a variance of exactly 0, and keeps the
    # digits that a large offset would round away.
    origin = x[0].double()
    blocks = list(row_blocks(x, x.shape[1]))
    mean = origin + sum(share[rows] @ (x[rows] - origin) for rows in blocks)
    variance = torch.zeros_like(mean)
    for rows in blocks:
        variance += share[rows] @ (x[rows] - mean).square_()
    return mean, variance


def _sparse_moments(x: SparseRows, share: Tensor) -> tuple[Tensor, Tensor]:
    """The entries and the zeros are summed apart, so a full column far from 0 keeps its digits."""
    columns = x.T.to(dtype=torch.float64)
    mean = columns @ share
    deviations = columns.values - mean[columns.row_of_entry()]
    of_zeros = (1 - columns.with_values(torch.ones_like(deviations)) @ share).clamp(min=0)
    of_zeros *= columns.starts.diff() < len(x)
    return mean, columns.with_values(deviations.square_()) @ share + of_zeros * mean.square()


def column_spreads(
    x: Matrix, weight: Tensor | None = None, ends: tuple[Tensor, Tensor] | None = None
) -> tuple[Tensor, Tensor]:
    """Each column's mean and standard deviation, even where its variance is past float64's range.

    `ends` is `column_ends(x)`, if that is at hand.
    """
    low, high = ends or column_ends(x)
    units = units_of(high.maximum(-low))
    mean, variance = column_moments(divided(x, units), weight)
    return mean * units, variance.sqrt() * units


def column_ends(x: Matrix) -> tuple[Tensor, Tensor]:
    """Each column's lowest and highest value."""
    if not isinstance(x, SparseRows):
        return x.amin(0), x.amax(0)
    zeros = x.values.new_zeros(x.shape[1])
    full = torch.bincount(x.columns, minlength=x.shape[1]) == len(x)

    def extreme(kind: str) -> Tensor:
        stored = zeros.scatter_reduce(0, x.columns, x.values, kind, include_self=False)
        return stored.where(full, zeros.scatter_reduce(0, x.columns, x.values, kind))

    return extreme("amin"), extreme("amax")


def units_of(sizes: Tensor, safe_exponent: float = _SAFE_EXPONENT) -> Tensor:
    """For each size, a power of ten near it if it is too large or too small to square, else 1."""
    exponents = sizes.double().log10().nan_to_num(0, 0, 0)
    return 10 ** exponents.trunc().where(exponents.abs() > safe_exponent, 0)


def divided(x: Matrix, units: Tensor) -> Matrix:
    """Each column divided by its unit. The rows are not copied if every unit is 1."""
    if (units == 1).all():
        return x
    return x.with_values(x.values / units[x.columns]) if isinstance(x, SparseRows) else x / units
