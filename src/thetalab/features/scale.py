"""Feature scaling: (x − mean) / s."""

import torch
from torch import Tensor, nn

from thetalab.errors import UserError
from thetalab.linalg.moments import column_ends, column_spreads
from thetalab.linalg.sparse import Matrix, SparseRows, dense_columns


class Scale(nn.Module):
    """s is the standard deviation, dividing by m, or the range. A constant column keeps s = 1."""

    mean: Tensor
    spread: Tensor

    def __init__(self, n_columns: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(n_columns, dtype=torch.float64))
        self.register_buffer("spread", torch.ones(n_columns, dtype=torch.float64))

    def fit(
        self, x: Matrix, weight: Tensor | None, by_range: bool, chosen: Tensor, centre: bool
    ) -> None:
        """Measure the `chosen` columns, and leave the others as they are."""
        low, high = column_ends(x)
        mean, deviation = column_spreads(x, weight, (low, high))
        extent = (high - low).double()
        if extent.isinf().any():
            raise UserError("The range of a column overflows. Divide it by a large number.")
        spread = extent if by_range else deviation
        varies = extent > 4 * torch.finfo(x.dtype).eps * mean.abs()
        self.spread = spread.where(chosen & varies & (spread > 0), 1)
        if isinstance(x, SparseRows):  # a column so far from 0 is over half full already
            chosen = chosen & (mean.abs() > deviation)
        self.mean = mean.where(chosen & centre, 0)

    def forward(self, x: Matrix) -> Matrix:
        mean, spread = self.mean.to(x.dtype), self.spread.to(x.dtype)
        if not isinstance(x, SparseRows):
            return (x - mean).div_(spread)
        if len(centred := mean.nonzero()[:, 0]):
            x = x.with_columns(centred, dense_columns(x, centred).sub_(mean[centred]))
        return x.with_values(x.values / spread[x.columns])

    def undo(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """The same linear function, of unscaled columns."""
        weight = weight / self.spread
        return weight, bias - weight @ self.mean
