"""The matrix product in which training spends most of its time.

With many rows and few outputs, the CPU's BLAS runs far below its peak. Such products take other
routes, chosen by shape alone so that a seed keeps giving the same bits.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from thetalab.models.sparse import Matrix, SparseRows

_PANEL = 200  # rows that stay in the cache while they are multiplied


def affine(x: Matrix, weight: Tensor, bias: Tensor) -> Tensor:
    """x weightᵀ + bias: (m, n), (k, n), (k,) → (m, k)."""
    if isinstance(x, SparseRows):
        return x @ weight.T + bias
    if _is_tall(x, len(weight)) and not x.requires_grad:
        return _TallProduct.apply(x, weight) + bias
    return F.linear(x, weight, bias)


def column_sums(factors: Tensor, x: Matrix) -> Tensor:
    """factorsᵀ x: (m, k), (m, n) → (k, n)."""
    if isinstance(x, SparseRows):
        return (x.T @ factors).T
    if not _is_tall(x, factors.shape[1]):
        return factors.T @ x
    whole = len(x) - len(x) % _PANEL
    left, right = (part[:whole].unflatten(0, (-1, _PANEL)) for part in (factors, x))
    return torch.bmm(left.mT, right).sum(0) + factors[whole:].T @ x[whole:]


def gram(x: Tensor) -> Tensor:
    """xᵀx, without computing the upper triangle's blocks twice."""
    n = x.shape[1]
    if n < 256 or x.is_cuda:
        return x.T @ x
    left, right = x[:, : n // 2], x[:, n // 2 :]
    corner = right.T @ left
    return torch.cat([torch.cat([gram(left), corner.T], 1), torch.cat([corner, gram(right)], 1)])


def _is_tall(x: Tensor, outputs: int) -> bool:
    shaped = x.ndim == 2 and len(x) >= 2000 and x.shape[1] >= 128 and 1 < outputs <= 32
    return shaped and x.device.type == "cpu" and x.is_contiguous()


class _TallProduct(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, weight: Tensor) -> Tensor:
        if x.dtype != torch.float32:
            return x @ weight.T
        # A 1 × 1 convolution over a channels-last view is the same product, run by oneDNN.
        image = x[None, :, None].permute(0, 3, 1, 2)
        return F.conv2d(image, weight[:, :, None, None])[0, :, :, 0].T

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0])

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[None, Tensor]:
        return None, column_sums(upstream[0], ctx.saved_tensors[0])
