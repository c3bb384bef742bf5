"""∂J/∂θ = (1/m) (Xᵀ(h − y) + λθ), without λ for the intercept."""

from torch import Tensor

from thetalab.gradcheck.witnesses import derives
from thetalab.models import AffineModel, Linear


def affine_gradient(model: AffineModel, x: Tensor, error: Tensor) -> dict[str, Tensor]:
    """The gradient, given h − y for each row and output, (m, k)."""
    return {"weight": (error.T @ x + model.l2 * model.weight) / len(x), "bias": error.mean(0)}


@derives(Linear)
def linear(model: Linear, x: Tensor, y: Tensor) -> dict[str, Tensor]:
    return affine_gradient(model, x, x @ model.weight.T + model.bias - y.reshape(-1, 1))
