"""What linear regression, logistic regression and their relatives share."""

from typing import ClassVar, Protocol, TypeGuard, runtime_checkable

import torch
from torch import Tensor, nn

from thetalab.linalg.moments import column_moments
from thetalab.linalg.precision import full_precision
from thetalab.linalg.products import affine, squared_norm
from thetalab.linalg.sparse import Matrix, SparseRows
from thetalab.models.base import Model, non_negative, require_room, same_objective

_FEW_OUTPUTS = 16
_LEAST_WIDTH = 32


class AffineModel(Model):
    """h = xΘᵀ + θ₀, under a loss that is smooth and convex in h.

    A subclass states `output_loss`. Autograd gives its curvature, and with it preconditioning,
    the optimality test and fast per-row updates. It may state a `penalty` of its own too.

    Args:
        n_features: n.
        n_classes: K, or None unless the target is a class index.
        n_outputs: k, so that Θ is (k, n) and h is (m, k).
        l2: λ in the penalty (λ/2) ‖Θ‖².
        l1: λ₁ in the penalty λ₁ ‖Θ‖₁.

    Examples:
        >>> class LogCosh(AffineModel):
        ...     def output_loss(self, h, y):
        ...         return (h[:, 0] - y).cosh().log()
        >>> LogCosh(3).loss(torch.ones(2, 3), torch.zeros(2)).tolist()
        [0.0, 0.0]
    """

    optimizers: ClassVar[tuple[str, ...]] = ("proximal", "newton", "lbfgs")
    takes_many_features = True

    def __init__(
        self,
        n_features: int,
        n_classes: int | None = None,
        *,
        n_outputs: int = 1,
        l2: float = 0.0,
        l1: float = 0.0,
    ) -> None:
        super().__init__(n_features, n_classes)
        self.l2, self.l1 = non_negative("l2", l2), non_negative("l1", l1)
        self.ends_at_corner = self.l1 > 0
        require_room(n_outputs * n_features, "Use fewer features or classes.")
        self.weight = nn.Parameter(torch.zeros(n_outputs, n_features))
        self.bias = nn.Parameter(torch.zeros(n_outputs))

    @property
    def has_many_outputs(self) -> bool:
        return len(self.bias) > _FEW_OUTPUTS

    def forward(self, x: Matrix) -> Tensor:
        # A regression's h is in the target's own units, where 16 bits would round 1,001 to 1,000.
        with full_precision(x.device, not self.n_classes):
            return affine(x, self.weight, self.bias)  # (m, n) → (m, k)

    def output_loss(self, h: Tensor, y: Tensor, /) -> Tensor:
        """The loss of each row, (m,), from its outputs, (m, k)."""
        raise NotImplementedError

    def output_slope(self, h: Tensor, y: Tensor, /) -> Tensor:
        """∂loss/∂h, (m, k). Autograd's, unless a subclass knows the formula."""
        with torch.enable_grad():
            h = h.detach().requires_grad_()
            return torch.autograd.grad(self.output_loss(h, y).sum(), h)[0]

    def output_hessian(self, h: Tensor, whole: bool = True) -> Tensor | None:
        """∂²loss/∂h², (m, k, k), or its diagonal. Without a subclass's formula, autograd's."""
        return None

    def loss(self, x: Matrix, y: Tensor) -> Tensor:
        return self.output_loss(self(x), y)

    def penalty(self) -> Tensor:
        ridge = self.l2 / 2 * squared_norm(self.weight)
        return ridge + self.l1 * self.weight.abs().sum() if self.l1 else ridge

    def penalty_gradient(self) -> Tensor:
        """λθ + λ₁ sign θ, for `hand_gradient`."""
        return self.l2 * self.weight + self.l1 * self.weight.sign()

    def coefficients(self) -> tuple[Tensor, Tensor]:
        return self.weight, self.bias

    def output_names(self, classes: list[str]) -> list[str]:
        """What each row of `coefficients` stands for. A single row favours the second class."""
        if (k := len(self.bias)) == 1:
            return classes[-1:] or ["coefficient"]
        return classes if len(classes) == k else [f"output {c}" for c in range(k)]

    def drop_redundancy(self) -> None:
        """Of the parameter values that give the same outputs, move to the smallest, if J allows."""

    def parameter_scales(self, x: Matrix) -> dict[str, Tensor]:
        spread = (column_moments(x)[1] + self.l2 / len(x)).sqrt()
        return {"weight": 1 / spread.where(spread > 0, 1)}

    def working_width(self, x: Matrix) -> int:
        # Where the outputs are many, the loss's own arrays of that width are most of the work.
        width = len(self.bias) * (8 if self.has_many_outputs else 1)
        # A dense block stays in the cache for the backward pass. A sparse one costs a pass over Θ.
        return max(width, _LEAST_WIDTH) if isinstance(x, Tensor) else width


@runtime_checkable
class HasCoefficients(Protocol):
    def coefficients(self) -> tuple[Tensor, Tensor] | None: ...

    def output_names(self, classes: list[str]) -> list[str]: ...


def coefficients_of(model: Model) -> tuple[Tensor, Tensor] | None:
    """The weights, (k, n), and intercepts, (k,), of a `model` that is linear in x, or else None.

    Examples:
        >>> from thetalab.models import Logistic
        >>> [part.shape for part in coefficients_of(Logistic(4, 3))]
        [torch.Size([3, 4]), torch.Size([3])]
    """
    return model.coefficients() if isinstance(model, HasCoefficients) else None


@torch.inference_mode(False)
def arrange_for(model: Model, x: Matrix) -> None:
    """Store Θ feature by feature, as sparse rows read it, or every block would transpose it."""
    if isinstance(model, AffineModel) and isinstance(x, SparseRows) and model.has_many_outputs:
        model.weight.data = model.weight.data.T.contiguous().T


def is_ridge(model: AffineModel) -> bool:
    """Whether the penalty of `model` is (λ/2) ‖θ‖² and nothing else.

    Examples:
        >>> from thetalab.models import Linear
        >>> is_ridge(Linear(2, l2=1)), is_ridge(Linear(2, l1=1))
        (True, False)
    """
    return same_objective(model, AffineModel, ["penalty"]) and not model.l1


def is_affine(model: Model) -> TypeGuard[AffineModel]:
    """Whether the loss of `model` is `output_loss` of xΘᵀ + θ₀, with no other parameter.

    Any penalty goes.

    Examples:
        >>> from thetalab.models import MLP, Linear
        >>> is_affine(Linear(2, l1=1)), is_affine(MLP(2))
        (True, False)
    """
    names = [name for name, _ in model.named_parameters()]
    return names == ["weight", "bias"] and same_objective(model, AffineModel, ("forward", "loss"))
