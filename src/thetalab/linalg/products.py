"""The matrix products in which training spends most of its time.

torch's BLAS runs far below the CPU's peak with many rows and few outputs, and at half of it on
AMD's wide vector units. Such products go to oneDNN. The route follows from the shapes, never from
a timing, so that a seed keeps giving the same bits.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from thetalab.linalg import is_transformed
from thetalab.linalg.sparse import Matrix, SparseRows

_STRIP = 112  # columns of xᵀx that the CPU multiplies at once


def affine(x: Matrix, weight: Tensor, bias: Tensor) -> Tensor:
    """x weightᵀ + bias: (m, n), (k, n), (k,) → (m, k)."""
    if isinstance(x, SparseRows):
        return x @ weight.T + bias
    is_tall = x.ndim == 2 and len(x) >= 2000 and x.shape[1] >= 128 and 1 < len(weight) <= 32
    suits = is_tall and x.device.type == "cpu" and x.is_contiguous()
    if suits and not (x.requires_grad or is_transformed()):
        return _TallProduct.apply(x, weight) + bias
    return F.linear(x, weight, bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x weightᵀ + bias for dense rows, by oneDNN if they are many, in float32 and on the CPU."""
    is_thin = x.shape[1] <= 128 and len(x) >= 64 and len(weight) >= 256
    if is_thin and x.device.type == "cpu" and x.dtype == torch.float64 and bias is None:
        return _rows_by_thread(x, weight)
    suits = x.device.type == "cpu" and x.dtype == torch.float32 and x.shape[1] >= 32
    if not suits or len(x) < 256 or is_transformed() or not torch.backends.mkldnn.is_available():
        return F.linear(x, weight, bias)
    # A 1 × 1 convolution over a channels-last view is the same product, run by oneDNN.
    # Dilation changes nothing, but without it torch does not use oneDNN on a single thread.
    image = x.contiguous()[None, :, None].permute(0, 3, 1, 2)  # (1, n, m, 1)
    image = F.conv2d(image, weight[:, :, None, None], bias, dilation=2)
    return image.permute(0, 2, 3, 1).flatten(0, 2)  # indexing would copy the gradient


def _rows_by_thread(x: Tensor, weight: Tensor) -> Tensor:
    """x weightᵀ. BLAS's own threads take up to 7 times as long over a thin float64 product."""
    threads = torch.get_num_threads()
    shares = F.pad(x, (0, 0, 0, -len(x) % threads)).unflatten(0, (threads, -1))
    return torch.bmm(shares, weight.T.expand(threads, -1, -1)).flatten(0, 1)[: len(x)]


def squared_norm(weight: Tensor) -> Tensor:
    """‖θ‖²."""
    flat = (weight.T if weight.ndim == 2 and weight.T.is_contiguous() else weight).flatten()
    return flat.dot(flat)


def column_sums(factors: Tensor, x: Matrix) -> Tensor:
    """factorsᵀ x: (m, k), (m, n) → (k, n)."""
    return (x.T @ factors).T if isinstance(x, SparseRows) else factors.T @ x


def gram(x: Tensor) -> Tensor:
    """xᵀx, without computing most of the upper triangle."""
    n = x.shape[1]
    if n < 256 or x.is_cuda:
        return x.T @ x
    return mirrored(add_lower_gram(x.new_zeros(n, n), x))


def add_lower_gram(total: Tensor, x: Tensor) -> Tensor:
    """total += xᵀx, leaving out most of what lies above the diagonal."""
    if x.is_cuda:
        return total.add_(x.T @ x)
    # Threads that take half the rows each wait less than those that share one product.
    half = len(x) // 2
    halves, odd = x[: 2 * half].unflatten(0, (2, half)), x[2 * half :]
    for start in range(0, x.shape[1], _STRIP):
        strip = slice(start, start + _STRIP)
        total[start:, strip] += torch.bmm(halves[..., start:].mT, halves[..., strip]).sum(0)
    return total.add_(odd.T @ odd) if len(odd) else total


def mirrored(lower: Tensor) -> Tensor:
    """The symmetric matrix that has this lower triangle."""
    return lower.where(torch.ones_like(lower, dtype=torch.bool).tril_(), lower.T)


class _TallProduct(torch.autograd.Function):
    """oneDNN forward and BLAS backward: without AVX-512, oneDNN's backward pass is the slower."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return linear(x, weight)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[None, Tensor]:
        (x,) = ctx.saved_tensors
        return None, upstream[0].to(x.dtype).T @ x  # under mixed precision it is bfloat16
