"""A blend of models' outputs, as in stacking.

    z = μ + W (p − μ),   W = Σₖ wₖ,   wₖ = θₖ²
    p = Σₖ (wₖ/W) zₖ for a number,   p = log Σₖ (wₖ/W) exp zₖ for classes
    J = (1/m) Σᵢ loss(zᵢ, yᵢ) + (λ/2m) (W − 1)² + (κ/2m) Σₖ (wₖ − w̄)²
    ∂J/∂θₖ = (2θₖ/m) (Σᵢ (hᵢ − yᵢ) · ∂zᵢ/∂wₖ + λ (W − 1) + κ (wₖ − w̄))
    ∂z/∂wₖ = zₖ − μ for a number,   p − μ + exp(zₖ − p) − 1 for classes

zₖ is model k's prediction of a number, or its log probability of each class, and μ is that of a
model with no features. Fitted to outputs for rows that the models never had, the weights reward
models whose errors cancel. Their sum need not be 1, so they also temper an overconfident model.
Probabilities are averaged, not their logarithms, so one model that is sure and wrong costs little.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from thetalab.linalg.sparse import Matrix, dense
from thetalab.models.base import Example, Model, example
from thetalab.models.distributions import squared_error
from thetalab.models.logistic import output_error, softmax_loss

#: λ, for classes. Where no row is misjudged, the weights would otherwise grow without end.
_L2 = 10.0


class Blend(Model):
    """x holds the outputs of one model after another: (m, models), or (m, models × n_classes).

    `evenness` is κ, which pulls the weights together where few rows tell the models apart.
    """

    tasks = ("classification", "regression")
    centre: Tensor

    def __init__(
        self, n_features: int, n_classes: int | None = None, *, evenness: float = 0.0
    ) -> None:
        super().__init__(n_features, n_classes)
        models = n_features // (n_classes or 1)
        self.theta = nn.Parameter(torch.full((models,), max(models, 1) ** -0.5).double())
        self.register_buffer("centre", torch.zeros(n_classes or 1, dtype=torch.float64))
        self.l2, self.evenness = _L2 if n_classes else 0.0, evenness

    @property
    def weights(self) -> Tensor:
        return self.theta.square()

    def forward(self, x: Matrix) -> Tensor:
        """z, (m, 1) or (m, n_classes)."""
        return self.centre + self.weights.sum() * (self.pooled(x) - self.centre)

    def pooled(self, x: Matrix) -> Tensor:
        """p, the models' weighted mean."""
        shares = (self.weights / self.weights.sum().clamp(min=1e-30))[:, None]
        each = self._by_model(x)
        return (shares * each.exp()).sum(1).log() if self.n_classes else (shares * each).sum(1)

    def loss(self, x: Matrix, y: Tensor) -> Tensor:
        return softmax_loss(self(x), y) if self.n_classes else squared_error(self(x), y)

    def penalty(self) -> Tensor:
        w = self.weights
        return self.l2 / 2 * (w.sum() - 1) ** 2 + self.evenness / 2 * (w - w.mean()).square().sum()

    def hand_gradient(self, x: Tensor, y: Tensor, row_weight: Tensor) -> dict[str, Tensor]:
        z = self(x)
        error = output_error(z, y, softmax=True) if self.n_classes else z - y.reshape(-1, 1)
        p, each = self.pooled(x)[:, None], self._by_model(x)
        by_weight = (p + (each - p).expm1() if self.n_classes else each) - self.centre
        slope = torch.einsum("i,ic,ikc->k", row_weight, error, by_weight)
        w = self.weights
        slope = slope + self.l2 * (w.sum() - 1) + self.evenness * (w - w.mean())
        return {"theta": 2 * self.theta * slope / row_weight.sum()}

    def predict(self, x: Matrix) -> Tensor:
        return self(x).argmax(1) if self.n_classes else self(x)[:, 0]

    def probabilities(self, x: Matrix) -> Tensor | None:
        return self(x).softmax(1) if self.n_classes else None

    def prepare(self, x: Matrix, y: Tensor, weight: Tensor | None) -> None:
        weight = torch.ones_like(y, dtype=self.theta.dtype) if weight is None else weight
        share = (weight / weight.sum()).to(self.theta.dtype)
        if self.n_classes:
            shares = torch.zeros_like(self.centre).index_add(0, y.long(), share)
            self.centre = shares.clamp(min=0.1 / len(y)).log()
        else:
            self.centre = (share * y).sum()[None]

    def _by_model(self, x: Matrix) -> Tensor:
        return dense(x).unflatten(1, (len(self.theta), len(self.centre)))

    @classmethod
    def examples(cls) -> Iterator[Example]:
        for n_classes in (None, 2, 3):
            yield example(cls(6, n_classes, evenness=1.5), f"{n_classes or 'no'} classes")
