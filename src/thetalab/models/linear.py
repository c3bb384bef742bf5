"""Linear regression.

    h = θᵀx + θ₀
    J = (1/m) Σ ½(h − y)² + (λ/2m) ‖θ‖² + (λ₁/m) ‖θ‖₁
    ∂J/∂θ = (1/m) (Σ (h − y) x + λθ + λ₁ sign θ)

`AffineModel` holds θ, and computes θᵀx + θ₀ and the penalty. Poisson regression has
h = exp(θᵀx + θ₀), the loss in distributions.py, and the same gradient.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from thetalab.linalg.sparse import Matrix
from thetalab.models.affine import AffineModel
from thetalab.models.base import Example, example, overrides
from thetalab.models.distributions import distribution_named
from thetalab.models.registry import register


@register("linear")
class Linear(AffineModel):
    """Least squares. `predict` takes x, (m, n), to h, (m,).

    Args:
        n_features: n.
        n_classes: None, as the target is a number.
        l2: λ, which makes it ridge regression.
        l1: λ₁, which makes it the lasso.
        distribution: "normal", or "poisson" for counts.

    Examples:
        >>> x, y = torch.tensor([[1.0], [2.0]]), torch.tensor([2.0, 4.0])
        >>> Linear(1).objective(x, y).item()  # θ starts at 0, so J = (2² + 4²) / 4
        5.0
    """

    tasks = ("regression",)
    optimizers = ("proximal", "normal_equation", "newton", "lbfgs")

    def __init__(
        self,
        n_features: int,
        n_classes: None = None,
        *,
        l2: float = 0.0,
        l1: float = 0.0,
        distribution: str = "normal",
    ) -> None:
        super().__init__(n_features, l2=l2, l1=l1)
        self.distribution = distribution_named(distribution)

    def predict(self, x: Matrix) -> Tensor:
        return self.distribution.mean(self(x)[:, 0])

    def output_loss(self, z: Tensor, y: Tensor) -> Tensor:
        return self.distribution.loss(z, y)

    def output_slope(self, z: Tensor, y: Tensor) -> Tensor:
        if overrides(self, Linear, ["output_loss"]):
            return super().output_slope(z, y)
        return self.distribution.mean(z) - y.reshape(-1, 1)

    def output_hessian(self, z: Tensor, whole: bool = True) -> Tensor | None:
        if overrides(self, Linear, ["output_loss"]):
            return None
        bends = torch.zeros_like(z).add_(self.distribution.curvature(z))
        return bends[:, :, None] if whole else bends

    def hand_gradient(self, x: Tensor, y: Tensor, row_weight: Tensor) -> dict[str, Tensor]:
        h, m = self.distribution.mean(x @ self.weight.T + self.bias), row_weight.sum()
        error = row_weight[:, None] * (h - y.reshape(-1, 1))  # (m, 1)
        return {"weight": (error.T @ x + self.penalty_gradient()) / m, "bias": error.sum(0) / m}

    @torch.no_grad()
    def prepare(self, x: Matrix, y: Tensor, weight: Tensor | None) -> None:
        self.distribution.observe(y, weight)
        # From h = 1, the first steps towards large counts would overshoot by far.
        if self.distribution.counts and not (self.weight.any() or self.bias.any()):
            self.bias.copy_(self.distribution.centre_and_scale(y, weight)[0])

    def output_names(self, classes: list[str]) -> list[str]:
        is_log = self.distribution.counts
        return ["coefficient (log scale)"] if is_log else super().output_names(classes)

    @classmethod
    def examples(cls) -> Iterator[Example]:
        for l2 in (0.0, 1.5):
            yield example(cls(4, l2=l2), f"l2={l2}")
        yield example(cls(4, l2=1.5, l1=0.5), "l2=1.5, l1=0.5")
        yield example(cls(4, l2=1.5, distribution="poisson"), "l2=1.5, poisson", counts=True)
