"""Linear regression."""

from collections.abc import Iterator

from torch import Tensor

from thetalab.linalg.sparse import Matrix
from thetalab.models.affine import AffineModel
from thetalab.models.base import Example
from thetalab.models.losses import squared_error
from thetalab.models.registry import register


@register("linear")
class Linear(AffineModel):
    """h = θᵀx + θ₀, and J = (1/m) Σ ½(h − y)² + (λ/2m) ‖θ‖²."""

    tasks = ("regression",)
    optimizers = ("normal_equation", "lbfgs")

    def __init__(self, n_features: int, n_classes: None = None, *, l2: float = 0.0) -> None:
        super().__init__(n_features, l2=l2)

    def output_loss(self, h: Tensor, y: Tensor) -> Tensor:
        return squared_error(h, y)

    def predict(self, x: Matrix) -> Tensor:
        return self(x)[:, 0]

    @classmethod
    def examples(cls) -> Iterator[Example]:
        for l2 in (0.0, 1.5):
            yield cls(4, l2=l2).example(f"l2={l2}")
