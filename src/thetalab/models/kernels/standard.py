"""The kernels that are functions of x·l or of ‖x − l‖."""

import math

import torch
from torch import Tensor

from thetalab.errors import UserError
from thetalab.linalg.moments import column_moments, row_blocks
from thetalab.linalg.sparse import Matrix, SparseRows, dense
from thetalab.models.kernels.base import Kernel, KernelOptions, Similarity, register
from thetalab.models.kernels.products import _differentiates, inner_products, squared_norms


@register("linear")
class Linear(Kernel):
    """x·l"""

    is_linear = True
    known_valid = True

    def against(self, landmarks: Matrix) -> Similarity:
        return inner_products(landmarks)


@register("string")
class String(Linear):
    """Σₛ count(s in x) · count(s in l), over the substrings s of one length.

    Its rows are those counts, as thetalab.data.columns.substrings makes them from text.
    """

    uses = ("substring_length",)


@register("gaussian")
class Gaussian(Kernel):
    """exp(−‖x − l‖²/2σ²). By default 2σ² is the sum of the columns' variances."""

    uses = ("sigma", "gamma")
    known_valid = True
    sigma: Tensor

    def __init__(self, options: KernelOptions) -> None:
        super().__init__(options)
        if options.sigma and options.gamma:
            raise UserError("Give sigma or gamma, not both: gamma is 1/(2 sigma²).")
        self.given = (2 * options.gamma) ** -0.5 if options.gamma else options.sigma
        self.register_buffer("sigma", torch.tensor(self.given or 1.0, dtype=torch.float64))

    def prepare(self, x: Matrix, weight: Tensor | None) -> None:
        sigma = self.given or math.sqrt(column_moments(x, weight)[1].sum() / 2) or 1.0
        if not math.isfinite(sigma):
            raise UserError("The Gaussian kernel's distances overflow. Scale the features.")
        self.sigma = torch.tensor(sigma, dtype=torch.float64, device=x.device)

    def against(self, landmarks: Matrix) -> Similarity:
        rate = math.log2(math.e) / self.sigma.square()  # exp2 is faster than exp
        exponents = _exponents(landmarks, rate)
        # The lower bound keeps clear of subnormal numbers, which are very slow.
        least = -50 if landmarks.dtype == torch.float32 else -400

        def similarity(x: Matrix) -> Tensor:
            if not _differentiates(x):
                return exponents(x).clamp_(least, 0).exp2_()
            z = exponents(x).clamp(min=least)
            # Clamping at 0 would erase the curvature where x is a landmark.
            return (z - z.detach().clamp(min=0)).exp2()

        return similarity

    def suits_float32(self, x: Matrix) -> bool:
        if isinstance(x, SparseRows):
            return False
        centre = x.mean(0)
        reach = max(squared_norms(x[rows] - centre).max() for rows in row_blocks(x, x.shape[1]))
        return bool(1e-12 < self.sigma < 1e12 and reach <= 100 * self.sigma.square())

    def settings(self) -> dict[str, float]:
        return {"sigma": float(self.sigma)}


def _exponents(landmarks: Matrix, rate: Tensor) -> Similarity:
    """x ↦ −rate ‖x − l‖²/2, as rate (x·l − ‖l‖²/2 − ‖x‖²/2)."""
    # Far from 0 that difference would lose its digits, so dense rows are centred first.
    centre = landmarks.mean(0) if isinstance(landmarks, Tensor) else None
    landmarks = landmarks if centre is None else dense(landmarks) - centre
    products, halves = inner_products(landmarks), squared_norms(landmarks) / 2

    def exponents(x: Matrix) -> Tensor:
        x = x if centre is None else dense(x) - centre
        return products(x).sub_(halves).sub_(squared_norms(x)[:, None] / 2).mul_(rate)

    return exponents


@register("polynomial")
class Polynomial(Kernel):
    """(γ x·l + c)ᵈ. By default 1/γ is the mean of ‖x‖²."""

    uses = ("gamma", "degree", "coef0")
    gamma: Tensor

    def __init__(self, options: KernelOptions) -> None:
        super().__init__(options)
        self.known_valid = options.coef0 >= 0
        self.register_buffer("gamma", torch.tensor(options.gamma or 1.0, dtype=torch.float64))

    def prepare(self, x: Matrix, weight: Tensor | None) -> None:
        mean, variance = column_moments(x, weight)
        gamma = self.options.gamma or 1 / (float((variance + mean.square()).sum()) or 1)
        self.gamma = torch.tensor(gamma, dtype=torch.float64, device=x.device)
        largest = gamma * squared_norms(x).max().double() + abs(self.options.coef0)
        if not largest**self.options.degree < 1e100:
            raise UserError(
                "The polynomial kernel overflows. Scale the features, or lower gamma or degree."
            )

    def against(self, landmarks: Matrix) -> Similarity:
        products, options = inner_products(landmarks), self.options
        return lambda x: products(x).mul_(self.gamma).add_(options.coef0).pow_(options.degree)

    def settings(self) -> dict[str, float]:
        return super().settings() | {"gamma": float(self.gamma)}
