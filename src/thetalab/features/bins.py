"""Piecewise-linear features: a ramp from 0 to 1 across each bin of a column.

A weighted sum of a column's ramps is any curve that is straight within the bins, and each weight is
the curve's rise across its bin.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from thetalab.linalg.sparse import Matrix, SparseRows, dense_columns
from thetalab.weights import in_rows

_SEASONAL_BINS = 6


class Bins(nn.Module):
    """Ramp r is (x − low) / (high − low) of its column, held between 0 and 1.

    A column's bins hold equal weights of training rows. Equal values share a bin, so there may be
    fewer than `count`, and a column that would have just one gets none. A `seasonal` trend gets
    few, or its last ramps would learn the last months' noise and hand it on to every forecast.
    """

    column: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, quantities: list[int], count: int, seasonal: Sequence[int] = ()) -> None:
        super().__init__()
        self.quantities, self.count, self.seasonal = quantities, count, seasonal
        self.register_buffer("column", torch.empty(0, dtype=torch.int64))
        self.register_buffer("low", torch.empty(0, dtype=torch.float64))
        self.register_buffer("high", torch.empty(0, dtype=torch.float64))

    def __len__(self) -> int:
        return len(self.column)

    def fit(self, x: Matrix, weight: Tensor | None) -> None:
        columns, total = torch.tensor(self.quantities), len(x)
        if weight is not None:
            weight = torch.from_numpy(in_rows(weight.double().numpy()))
            total = round(float(weight.sum()))
        if isinstance(x, SparseRows):  # the values of a nearly empty column would share one bin
            of_entries = None if weight is None else weight[x.row_of_entry()]
            filled = torch.bincount(x.columns, of_entries, x.shape[1])[columns]
            columns = columns[filled * self.count >= total]
        by_column = x.T
        edges = {j: self._edges(j, _row(by_column, j), weight, total) for j in columns.tolist()}
        if edges := {j: found for j, found in edges.items() if len(found) > 2}:
            self.column = torch.tensor([j for j, found in edges.items() for _ in found[1:]])
            self.low = torch.cat([found[:-1] for found in edges.values()])
            self.high = torch.cat([found[1:] for found in edges.values()])

    def forward(self, x: Matrix) -> Tensor:
        """(m, n) → (m, ramps)."""
        low, width = self.low.to(x.dtype), (self.high - self.low).to(x.dtype)
        return _select(x, self.column).sub_(low).div_(width).clamp_(0, 1)

    def counts(self) -> list[int]:
        """The number of ramps, for each column that has any."""
        return self.column.unique_consecutive(return_counts=True)[1].tolist()

    def positions(self, x: Matrix) -> Tensor:
        """The sum of each such column's ramps, from which `Ramps` makes them again."""
        values, counts = dense_columns(x, self.column.unique()), self.counts()
        bins = zip(values.T, self.low.split(counts), self.high.split(counts), strict=True)
        found = [
            np.interp(column, torch.cat([low, high[-1:]]), np.arange(len(low) + 1))
            for column, low, high in bins
        ]
        return torch.from_numpy(np.stack(found, 1)).to(x.dtype)

    def names(self, inputs: list[str]) -> list[str]:
        ramps = zip(self.column.tolist(), self.low.tolist(), self.high.tolist(), strict=True)
        return [f"{inputs[j]} from {low:.10g} to {high:.10g}" for j, low, high in ramps]

    def _edges(self, column: int, values: Tensor, weight: Tensor | None, total: int) -> Tensor:
        count = min(self.count, _SEASONAL_BINS) if column in self.seasonal else self.count
        if weight is None:
            distinct, counts = values.double().unique(return_counts=True)
        else:
            distinct, places = values.double().unique(return_inverse=True)
            counts = places.bincount(weight)
        if len(distinct) <= count + 1:
            return distinct
        # Each rank is taken at the middle of its row, clear of the rounding of summed weights.
        ranks = torch.linspace(1, total, count + 1, dtype=torch.float64).round() - 0.5
        places = torch.searchsorted(counts.cumsum(0).double(), ranks)
        places[0], places[-1] = 0, len(distinct) - 1  # however light their rows
        return distinct[places.unique()]


def _row(x: Matrix, index: int) -> Tensor:
    return x[index] if isinstance(x, Tensor) else x[index : index + 1].to_dense()[0]


def _select(x: Matrix, columns: Tensor) -> Tensor:
    """A dense copy of these columns, which may repeat."""
    if isinstance(x, Tensor):
        return x.index_select(1, columns)
    distinct, repeats = columns.unique(return_inverse=True)
    return dense_columns(x, distinct).index_select(1, repeats)
