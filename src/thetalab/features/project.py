"""PCA as a step in front of a model."""

import torch
from torch import Tensor, nn

from thetalab.linalg.scatter import mean_row
from thetalab.linalg.sparse import Matrix
from thetalab.linalg.spectrum import Size, check_fits, principal_axes
from thetalab.models.pca import project


class Project(nn.Module):
    """Replaces the columns by their coordinates along the training rows' principal axes."""

    mean: Tensor
    axes: Tensor

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = size
        self.register_buffer("mean", torch.empty(0, dtype=torch.float64))
        self.register_buffer("axes", torch.empty(0, 0, dtype=torch.float64))

    def fit(self, x: Matrix, weight: Tensor | None = None) -> None:
        check_fits("features.pca", self.size, x)
        self.mean = mean_row(x, weight).to(x.dtype).double()
        self.axes = principal_axes(x, weight, self.mean, self.size).axes.contiguous()

    def forward(self, x: Matrix) -> Tensor:
        return project(x, self.mean.to(x.dtype), self.axes.to(x.dtype))

    def restore(self, z: Tensor) -> Tensor:
        return z @ self.axes + self.mean

    def undo(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """The same linear function, of the columns."""
        weight = weight @ self.axes
        return weight, bias - weight @ self.mean
