"""Products of rows with landmarks, in blocks, for dense and sparse rows alike."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor

from thetalab.linalg import is_transformed
from thetalab.linalg.products import linear
from thetalab.linalg.sparse import Matrix, SparseRows, dense

#: From rows, (m, n), to their kernel values with some fixed landmarks, (m, L).
Similarity = Callable[[Matrix], Tensor]

_DENSE_VALUES = 2**22  # the most that sparse rows are spread out to at a time


class HasSimilarity(Protocol):
    def against(self, landmarks: Matrix) -> Similarity: ...


def slices(count: int, width: int, numbers: int) -> Iterator[slice]:
    """Even runs of `count` rows, each holding at most `numbers` values at `width` a row."""
    runs = -(-count // max(1, numbers // max(width, 1)))
    return (slice(count * run // runs, count * (run + 1) // runs) for run in range(runs))


def squared_norms(x: Matrix) -> Tensor:
    if isinstance(x, SparseRows):
        return x.square() @ x.values.new_ones(x.shape[1])
    return torch.linalg.vector_norm(x, dim=1).square()


def inner_products(landmarks: Matrix) -> Similarity:
    """x ↦ x·l for every landmark l."""
    if isinstance(landmarks, Tensor):
        return partial(_with_dense, landmarks)
    is_full = 16 * len(landmarks.values) >= len(landmarks) * landmarks.shape[1]  # BLAS is faster
    if is_full or is_transformed():
        full = landmarks.to_dense()
        return lambda x: torch.cat([dense(x[rows]) @ full.T for rows in _spread_out(x)])
    return lambda x: torch.cat([(landmarks @ dense(x[rows].T)).T for rows in _spread_out(x)])


def _with_dense(landmarks: Tensor, x: Matrix) -> Tensor:
    if isinstance(x, SparseRows):
        return x @ landmarks.T
    # The second operand is rearranged before the product, so a few rows go there.
    return linear(landmarks, x).T if 0 < 4 * len(x) < len(landmarks) else linear(x, landmarks)


def _spread_out(x: Matrix) -> Iterator[slice]:
    return slices(len(x), x.shape[1], _DENSE_VALUES)


def kernel_product(
    kernel: HasSimilarity, x: Matrix, landmarks: Matrix, weight: Tensor, numbers: int
) -> Tensor:
    """k(x, landmarks) weightᵀ: (m, n), (L, n), (k, L) → (m, k), `numbers` values at a time."""
    if not differentiates(x):
        return _KernelProduct.apply(weight, _Operands(kernel, x, landmarks, numbers))
    similarity, blocks = kernel.against(landmarks), slices(len(x), len(landmarks), numbers)
    return torch.cat([similarity(x[rows]) @ weight.T for rows in blocks])


def differentiates(x: Matrix) -> bool:
    """Whether derivatives with respect to x may be asked for."""
    is_tracked = isinstance(x, Tensor) and x.requires_grad and torch.is_grad_enabled()
    return is_tracked or is_transformed()


class _Operands:
    def __init__(self, kernel: HasSimilarity, x: Matrix, landmarks: Matrix, numbers: int) -> None:
        self.kernel, self.x, self.landmarks, self.numbers = kernel, x, landmarks, numbers

    def blocks(self) -> Iterator[tuple[slice, slice, Tensor]]:
        """Which rows, which landmarks, and their kernel values. Square blocks are the fastest."""
        side = min(int(self.numbers**0.5), max(len(self.x), 1))
        for columns in slices(len(self.landmarks), side, self.numbers):
            some = self.landmarks[columns]
            similarity = self.kernel.against(some)
            for rows in slices(len(self.x), len(some), self.numbers):
                yield rows, columns, similarity(self.x[rows])


class _KernelProduct(torch.autograd.Function):
    """Autograd would keep every block, and so the whole matrix. This computes each one again."""

    @staticmethod
    def forward(weight: Tensor, operands: _Operands) -> Tensor:
        total = weight.new_zeros(len(operands.x), len(weight))
        for rows, columns, values in operands.blocks():
            total[rows] += values @ weight[:, columns].T
        return total

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.operands = inputs[1]

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None]:
        operands = ctx.operands
        total = upstream[0].new_zeros(upstream[0].shape[1], len(operands.landmarks))
        for rows, columns, values in operands.blocks():
            total[:, columns] += upstream[0][rows].T @ values
        return total, None
