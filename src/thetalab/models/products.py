"""The matrix product in which training spends most of its time."""

from torch import Tensor
from torch.nn import functional as F

from thetalab.models.sparse import Matrix, SparseRows


def affine(x: Matrix, weight: Tensor, bias: Tensor) -> Tensor:
    """x weightᵀ + bias: (m, n), (k, n), (k,) → (m, k)."""
    if isinstance(x, SparseRows):
        return x @ weight.T + bias
    return F.linear(x, weight, bias)
