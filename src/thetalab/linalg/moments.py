"""Column means and variances, a block of rows at a time."""

from collections.abc import Iterator

import torch
from torch import Tensor

from thetalab.linalg.sparse import Matrix, SparseRows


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
        columns = x.T.to(dtype=torch.float64)
        mean = columns @ share
        return mean, (columns.square() @ share - mean.square()).clamp(min=0)
    # Measured from the first row, a constant column has no variance and an offset costs no digits.
    origin = x[0].double()
    blocks = list(row_blocks(x, x.shape[1]))
    mean = origin + sum(share[rows] @ (x[rows] - origin) for rows in blocks)
    variance = torch.zeros_like(mean)
    for rows in blocks:
        variance += share[rows] @ (x[rows] - mean).square_()
    return mean, variance
