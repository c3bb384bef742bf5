"""Logistic regression: binary, one-vs-all and softmax.

    z = θᵀx + θ₀
    h = g(z) = 1 / (1 + e⁻ᶻ), the probability that y = 1
    J = −(1/m) Σ [y log h + (1 − y) log(1 − h)] + (λ/2m) ‖θ‖² + (λ₁/m) ‖θ‖₁
    ∂J/∂θ = (1/m) (Σ (h − y) x + λθ + λ₁ sign θ)

`AffineModel` holds θ, and computes z and the penalty. For m rows and k outputs, z is (m, k), and
y holds the m class indices. As in torch's losses, both may have further axes at the end.
"""

from collections.abc import Iterator
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F

from thetalab.errors import UserError, unknown
from thetalab.linalg.sparse import Matrix
from thetalab.models.affine import AffineModel
from thetalab.models.base import Example, example, non_negative, overrides, same_objective
from thetalab.models.registry import register

MULTICLASS = ("softmax", "one_vs_all")


def sigmoid(z: Tensor) -> Tensor:
    """g(z) = 1 / (1 + e⁻ᶻ). Written out, its gradient would overflow for z far below 0."""
    return torch.sigmoid(z)


def one_hot(y: Tensor, z: Tensor) -> Tensor:
    """What each output should be, 0 or 1, shaped like z. A single output stands for class 1."""
    y = y.reshape(z[:, :1].shape)
    return y.to(z.dtype) if z.shape[1] == 1 else z.new_zeros(z.shape).scatter(1, y.long(), 1)


def log_loss(z: Tensor, y: Tensor) -> Tensor:
    """−y log h − (1 − y) log(1 − h) with h = g(z), summed over each row's outputs.

    That is log(1 + e⁻ᶻ) where y = 1 and log(1 + eᶻ) where y = 0. In this form it stays finite
    when h rounds to 0 or 1.
    """
    against = z * (1 - 2 * one_hot(y, z))
    return F.softplus(against, threshold=40).sum(1)  # the default threshold costs float64 digits


def softmax_loss(z: Tensor, y: Tensor) -> Tensor:
    """−log h[y] for each row, where h = eᶻ / Σ eᶻ shares the probability among the classes."""
    return F.cross_entropy(z, y.reshape(z[:, 0].shape).long(), reduction="none")


def output_error(z: Tensor, y: Tensor, softmax: bool) -> Tensor:
    """∂loss/∂z, which is h − y under either loss."""
    return (z.softmax(1) if softmax else sigmoid(z)) - one_hot(y, z)


def class_probabilities(z: Tensor, softmax: bool) -> Tensor:
    """(m, n_classes), with rows that sum to 1. One-vs-all has g(z) / Σ g(z)."""
    if z.shape[1] == 1:
        return sigmoid(torch.cat([-z, z], dim=1))
    return (z if softmax else F.logsigmoid(z)).softmax(1)


def likeliest_class(z: Tensor) -> Tensor:
    return (z[:, 0] > 0).long() if z.shape[1] == 1 else z.argmax(1)


@register("logistic")
class Logistic(AffineModel):
    """Two classes share one output, and more classes get one each.

    Args:
        n_features: n.
        n_classes: K. `probabilities` takes x, (m, n), to (m, K).
        l2: λ.
        l1: λ₁.
        multiclass: "softmax" or "one_vs_all".
        threshold: Of two classes, class 1 is predicted where its probability is above this.

    Examples:
        >>> Logistic(3).probabilities(torch.ones(1, 3)).tolist()  # θ starts at 0, and g(0) = ½
        [[0.5, 0.5]]
    """

    tasks = ("classification",)

    def __init__(
        self,
        n_features: int,
        n_classes: int = 2,
        *,
        l2: float = 1.0,
        l1: float = 0.0,
        multiclass: str = "softmax",
        threshold: float = 0.5,
    ) -> None:
        binary = n_classes == 2
        super().__init__(n_features, n_classes, n_outputs=1 if binary else n_classes, l2=l2, l1=l1)
        if multiclass not in MULTICLASS:
            raise unknown("multiclass", multiclass, MULTICLASS)
        if isinstance(threshold, str):
            raise UserError(
                f"The model's threshold is a probability, not {threshold!r}. To have one chosen on "
                f"validation rows, run thetalab train with threshold={threshold}."
            )
        if non_negative("threshold", threshold) > 1:
            raise UserError(f"threshold is a probability from 0 to 1, not {threshold}.")
        if threshold != 0.5 and not binary:
            raise UserError(f"threshold needs two classes, and the target has {n_classes}.")
        self.softmax = multiclass == "softmax" and not binary
        self.threshold = threshold

    def probabilities(self, x: Matrix) -> Tensor:
        return class_probabilities(self(x), self.softmax)

    def predict(self, x: Matrix) -> Tensor:
        if self.threshold == 0.5:
            return likeliest_class(self(x))
        return (self.probabilities(x)[:, 1] > self.threshold).long()

    def output_loss(self, z: Tensor, y: Tensor) -> Tensor:
        return softmax_loss(z, y) if self.softmax else log_loss(z, y)

    def output_slope(self, z: Tensor, y: Tensor) -> Tensor:
        if overrides(self, Logistic, ["output_loss"]):
            return super().output_slope(z, y)
        return output_error(z, y, self.softmax)

    def output_hessian(self, z: Tensor, whole: bool = True) -> Tensor | None:
        """h(1 − h) on the diagonal. Softmax also has −hᵢhⱼ beside it."""
        if overrides(self, Logistic, ["output_loss"]):
            return None
        if not self.softmax:
            bends = sigmoid(z) * sigmoid(-z)
            return bends.diag_embed() if whole else bends
        h = z.softmax(1)
        if not whole:
            return h.addcmul_(h, h, value=-1)
        return h.diag_embed().addcmul_(h[:, :, None], h[:, None], value=-1)

    def hand_gradient(self, x: Tensor, y: Tensor, row_weight: Tensor) -> dict[str, Tensor]:
        z, m = x @ self.weight.T + self.bias, row_weight.sum()
        error = row_weight[:, None] * output_error(z, y, self.softmax)  # (m, k)
        return {"weight": (error.T @ x + self.penalty_gradient()) / m, "bias": error.sum(0) / m}

    def drop_redundancy(self) -> None:
        # Softmax ignores whatever all classes share. Another loss or penalty may not.
        if self.softmax and same_objective(self, Logistic):
            if not self.l1:
                self.weight.sub_(self.weight.mean(0))
            self.bias.sub_(self.bias.mean())

    @classmethod
    def examples(cls) -> Iterator[Example]:
        for n_classes, multiclass, l2 in product((2, 3), MULTICLASS, (0.0, 1.5)):
            model = cls(4, n_classes, l2=l2, multiclass=multiclass)
            yield example(model, f"{n_classes} classes, {multiclass}, l2={l2}")
        yield example(cls(4, 3, l1=0.5), "3 classes, softmax, l1=0.5")
