"""Principal component analysis.

z = W(x − μ),   x̂ = μ + Wᵀz
J = (1/m) Σ ‖x − x̂‖²
∂J/∂W = −(2/m) Σ (z rᵀ + W r (x − μ)ᵀ), with the residual r = x − x̂
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from thetalab.linalg.moments import column_moments, row_blocks
from thetalab.linalg.scatter import Scatter, mean_row
from thetalab.linalg.sparse import Matrix
from thetalab.linalg.spectrum import (
    Size,
    Spectrum,
    check_fits,
    checked_size,
    of_scatter,
    principal_axes,
    signed,
)
from thetalab.models.base import Example, Model, example, same_objective
from thetalab.models.registry import register
from thetalab.randomness import generator


@register("pca")
class PCA(Model):
    """W is `components`, (k, n). It takes x, (m, n), to z, (m, k).

    J is lowest where the rows of W are any orthonormal basis of the principal subspace. Training
    ends by turning them into the principal axes.

    Args:
        n_features: n.
        n_classes: Not used.
        n_components: k, a share of the variance to keep, or None for all.

    Examples:
        >>> model, x = PCA(2, n_components=1), torch.tensor([[0.0, 0], [3, 4], [6, 8]])
        >>> model.prepare(x, None, None)  # makes W, as a fit does first
        >>> model(x).shape, model.reconstruct(model(x)).shape
        (torch.Size([3, 1]), torch.Size([3, 2]))
    """

    tasks = ("projection",)
    optimizers = ("eigen",)

    mean: Tensor
    #: Along each component, and of all columns together. Both divide by m.
    variances: Tensor
    total_variance: Tensor

    def __init__(
        self, n_features: int, n_classes: int | None = None, *, n_components: Size = 0.99
    ) -> None:
        super().__init__(n_features)
        self.n_components = checked_size("n_components", n_components)
        self.components = nn.Parameter(torch.empty(0, n_features))
        self.register_buffer("mean", torch.zeros(n_features))
        self.register_buffer("variances", torch.empty(0))
        self.register_buffer("total_variance", torch.zeros(()))
        #: The exact answer, if `prepare` had to find it to know how many components to keep.
        self.solution: Spectrum | None = None

    def forward(self, x: Matrix) -> Tensor:
        return project(x, self.mean, self.components)  # (m, n) → (m, k)

    def reconstruct(self, z: Tensor) -> Tensor:
        return z @ self.components + self.mean  # (m, k) → (m, n)

    def loss(self, x: Matrix, y: Tensor | None = None) -> Tensor:
        z = self(x)
        if isinstance(x, Tensor):
            return (x - self.mean - z @ self.components).square().sum(1)
        ones = torch.ones_like(self.mean)
        whole = x.square() @ ones - 2 * (x @ self.mean) + self.mean @ self.mean
        return whole + ((z @ (self.components @ self.components.T) - 2 * z) * z).sum(1)

    def hand_gradient(self, x: Tensor, y: Tensor | None, row_weight: Tensor) -> dict[str, Tensor]:
        x, axes = x - self.mean, self.components
        z = x @ axes.T
        residuals = row_weight[:, None] * (x - z @ axes)
        return {"components": -2 / row_weight.sum() * (z.T @ residuals + axes @ residuals.T @ x)}

    def prepare(self, x: Matrix, y: Tensor | None, weight: Tensor | None) -> None:
        check_fits("n_components", self.n_components, x)
        self.mean = mean_row(x, weight).to(x.dtype)
        count, self.solution = self.n_components, None
        if not isinstance(count, int):
            self.solution = principal_axes(x, weight, self.mean, count)
            count = len(self.solution.axes)
        start = torch.randn(count, self.n_features, generator=generator())
        self.components = nn.Parameter((start / (4 * self.n_features) ** 0.5).to(self.mean))

    def conclude(self, x: Matrix, y: Tensor | None, weight: Tensor | None) -> None:
        """Within the subspace that training found, turn to the axes of greatest variance."""
        total = column_moments(x, weight)[1].sum()
        turns = same_objective(self, PCA)  # another loss or penalty may care which axes they are
        axes = torch.linalg.qr(self.components.T).Q.T if turns else self.components
        z = torch.cat([project(x[rows], self.mean, axes) for rows in row_blocks(x, x.shape[1])])
        if turns:
            inner = of_scatter(Scatter.of(z, weight))
            self.adopt(Spectrum(signed(inner.axes @ axes.double()), inner.variances, total, ""))
        else:
            self.adopt(Spectrum(axes, column_moments(z, weight)[1], total, ""))

    @torch.no_grad()
    def adopt(self, spectrum: Spectrum) -> None:
        self.components.copy_(spectrum.axes)
        self.variances = spectrum.variances.clamp(min=0).to(self.mean)
        self.total_variance = spectrum.total.to(self.mean)
        self.solution = None

    def shares(self) -> Tensor:
        """The share of the training rows' variance that each component keeps."""
        return self.variances / self.total_variance.clamp(min=torch.finfo(self.mean.dtype).tiny)

    def parameter_scales(self, x: Matrix) -> dict[str, Tensor]:
        # J sums the variance of all dropped axes, and one wrong axis changes only one such term.
        dropped = self.n_features - len(self.components)
        return {"components": torch.full_like(self.components, dropped)}

    @classmethod
    def examples(cls) -> Iterator[Example]:
        for n_components in (1, 3, 0.8, None):
            yield example(cls(4, n_components=n_components), f"n_components={n_components}")


def project(x: Matrix, mean: Tensor, axes: Tensor) -> Tensor:
    """(x − mean) axesᵀ, without making sparse rows dense."""
    return (x - mean) @ axes.T if isinstance(x, Tensor) else x @ axes.T - axes @ mean
