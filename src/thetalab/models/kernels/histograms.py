"""The kernels for counts and histograms, which are never negative."""

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor

from thetalab.errors import UserError
from thetalab.linalg import is_transformed
from thetalab.linalg.moments import column_moments
from thetalab.linalg.sparse import Matrix, SparseRows, dense
from thetalab.models.kernels.base import Kernel, KernelOptions, Similarity, register
from thetalab.models.kernels.products import slices

Term = Callable[[Tensor, Tensor], Tensor]


class HistogramKernel(Kernel):
    title: ClassVar[str]
    non_negative = True
    known_valid = True

    def prepare(self, x: Matrix, weight: Tensor | None) -> None:
        self.refuse_negative(x)

    def refuse_negative(self, x: Matrix) -> None:
        values = x.values if isinstance(x, SparseRows) else x
        can_branch = not (torch.compiler.is_exporting() or is_transformed())
        if can_branch and values.numel() and values.min() < 0:
            at = int(values.argmin())
            column = int(x.columns[at]) if isinstance(x, SparseRows) else at % x.shape[1]
            raise UserError(
                f"The {self.title} needs non-negative input, and feature {column + 1} has a "
                "negative value. Shift or drop that feature, or use kernel=gaussian."
            )


@register("intersection")
class Intersection(HistogramKernel):
    """Σ min(xⱼ, lⱼ)"""

    title = "histogram intersection kernel (kernel=intersection)"

    def against(self, landmarks: Matrix) -> Similarity:
        overlaps = _sums_of(torch.minimum, landmarks)

        def similarity(x: Matrix) -> Tensor:
            self.refuse_negative(x)
            return overlaps(x)

        return similarity


@register("chi_square")
class ChiSquare(HistogramKernel):
    """exp(−γ Σ (xⱼ − lⱼ)²/(xⱼ + lⱼ)). By default 1/γ is Σ variance/mean over the columns."""

    title = "chi-square kernel (kernel=chi_square)"
    uses = ("gamma",)
    gamma: Tensor

    def __init__(self, options: KernelOptions) -> None:
        super().__init__(options)
        self.register_buffer("gamma", torch.tensor(options.gamma or 1.0, dtype=torch.float64))

    def prepare(self, x: Matrix, weight: Tensor | None) -> None:
        super().prepare(x, weight)
        mean, variance = column_moments(x, weight)
        gamma = self.options.gamma or 1 / (float((variance / mean)[mean > 0].sum()) or 1)
        self.gamma = torch.tensor(gamma, dtype=torch.float64, device=x.device)

    def against(self, landmarks: Matrix) -> Similarity:
        tiny = torch.finfo(torch.float32).tiny  # an exported graph would round a smaller one to 0
        sparse = isinstance(landmarks, SparseRows)

        def distance(a: Tensor, b: Tensor) -> Tensor:
            return (a - b).pow_(2).div_((a + b).clamp_min_(tiny))

        def less_totals(a: Tensor, b: Tensor) -> Tensor:
            """(a − b)²/(a + b) − a − b, which is 0 wherever a landmark has no entry."""
            return (a * b).div_((a + b).clamp_min_(tiny)).mul_(-4)

        sums = _sums_of(less_totals if sparse else distance, landmarks)
        ones = torch.ones(landmarks.shape[1], dtype=landmarks.dtype, device=landmarks.device)

        def similarity(x: Matrix) -> Tensor:
            self.refuse_negative(x)
            total = sums(x) + (x @ ones)[:, None] + landmarks @ ones if sparse else sums(x)
            return (total.clamp_min_(0) if sparse else total).mul_(-self.gamma).exp_()

        return similarity

    def settings(self) -> dict[str, float]:
        return {"gamma": float(self.gamma)}


def _sums_of(term: Term, landmarks: Matrix) -> Similarity:
    """x ↦ Σⱼ term(xⱼ, lⱼ) for every landmark, over the entries that the landmark stores."""
    numbers = 2**18 if landmarks.device.type == "cpu" else 2**24  # on a CPU, within its cache

    def over_dense(x: Matrix) -> Tensor:
        assert isinstance(landmarks, Tensor)
        sums = _zeros(x, landmarks)
        for columns in slices(len(landmarks), x.shape[1], numbers):
            some = landmarks[columns]
            for rows in slices(len(x), some.numel(), numbers):
                sums[rows, columns] = term(dense(x[rows])[:, None], some).sum(2)
        return sums

    def over_sparse(x: Matrix) -> Tensor:
        assert isinstance(landmarks, SparseRows)
        values, owners = landmarks.values, landmarks.row_of_entry()
        sums = _zeros(x, landmarks)
        for rows in slices(len(x), max(len(values), x.shape[1]), numbers):
            terms = term(dense(x[rows]).index_select(1, landmarks.columns), values)
            sums[rows].index_add_(1, owners, terms)
        return sums

    return over_sparse if isinstance(landmarks, SparseRows) else over_dense


def _zeros(x: Matrix, landmarks: Matrix) -> Tensor:
    """(m, L), made from x so that under `vmap` there is one for each x."""
    values = x if isinstance(x, Tensor) else x.values
    return values.new_zeros(len(x), len(landmarks), dtype=landmarks.dtype)
