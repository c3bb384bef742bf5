"""The matrix products in which training spends most of its time.

torch's BLAS runs far below the CPU's peak with many rows and few outputs, and at half of it on
AMD's wide vector units. Such products take other routes, chosen by shape and processor, never by
timing, so that a seed keeps giving the same bits.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from thetalab.linalg.sparse import Matrix, SparseRows

_PANEL = 200  # rows that stay in the cache while they are multiplied
_STRIP = 112  # columns of xᵀx that the CPU multiplies at once
_LARGE = 2**25  # multiplications that repay oneDNN's setting up
# Without them BLAS is the fastest for every backward product: three times oneDNN's, on a layer.
_WIDE_VECTORS = torch.backends.cpu.get_cpu_capability() == "AVX512"
_HALF_RATE = _WIDE_VECTORS and "AMD" in torch.cpu.get_capabilities()["cpu_name"]
_TRANSPOSED_ROWS, _WIDE_STRIP = 1000, 256  # oneDNN's block of xᵀx


def affine(x: Matrix, weight: Tensor, bias: Tensor) -> Tensor:
    """x weightᵀ + bias: (m, n), (k, n), (k,) → (m, k)."""
    if isinstance(x, SparseRows):
        return x @ weight.T + bias
    if _is_tall(x, len(weight)) and not x.requires_grad:
        return _TallProduct.apply(x, weight) + bias
    is_large = x.ndim == 2 and len(weight) > 32 and len(x) * weight.numel() >= _LARGE
    return linear(x, weight, bias) if is_large and _WIDE_VECTORS else F.linear(x, weight, bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x weightᵀ + bias, for dense rows."""
    if not _suits_onednn(x):
        return F.linear(x, weight, bias)
    # A 1 × 1 convolution over a channels-last view is the same product, run by oneDNN.
    # Dilation changes nothing, but without it torch keeps oneDNN from a single thread.
    image = F.conv2d(_as_image(x), weight[:, :, None, None], bias, dilation=2)
    return image.permute(0, 2, 3, 1).flatten(0, 2)  # indexing would copy the gradient


def squared_norm(weight: Tensor) -> Tensor:
    """‖θ‖². A dot product and its gradient read the weights fewer times than a sum of squares."""
    flat = weight.flatten()
    return flat.dot(flat)


def column_sums(factors: Tensor, x: Matrix) -> Tensor:
    """factorsᵀ x: (m, k), (m, n) → (k, n)."""
    if isinstance(x, SparseRows):
        return (x.T @ factors).T
    if not (_WIDE_VECTORS and _is_tall(x, factors.shape[1])):
        return factors.T @ x
    whole = len(x) - len(x) % _PANEL
    left, right = (part[:whole].unflatten(0, (-1, _PANEL)) for part in (factors, x))
    return torch.bmm(left.mT, right).sum(0) + factors[whole:].T @ x[whole:]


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
    if _HALF_RATE and x.shape[1] > 2 * _WIDE_STRIP and _suits_onednn(x.T):
        return _add_lower_gram_by_onednn(total, x)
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


def _add_lower_gram_by_onednn(total: Tensor, x: Tensor) -> Tensor:
    starts = range(0, x.shape[1], _WIDE_STRIP)
    strips = [total[start:, start : start + _WIDE_STRIP] for start in starts]
    sums = [x.new_zeros(strip.shape) for strip in strips]  # quicker to add to than `total`
    for block in x.split(_TRANSPOSED_ROWS):
        columns = _as_image(block).contiguous()[0, :, :, 0]  # quicker than block.T.contiguous()
        for start, summed in zip(starts, sums, strict=True):
            summed += linear(columns[start:], columns[start : start + _WIDE_STRIP])
    for strip, summed in zip(strips, sums, strict=True):
        strip += summed
    return total


def _as_image(x: Tensor) -> Tensor:
    """(m, n) → (1, n, m, 1), channels last."""
    return x.contiguous()[None, :, None].permute(0, 3, 1, 2)


def _suits_onednn(x: Tensor) -> bool:
    return x.device.type == "cpu" and x.dtype == torch.float32 and x.shape[1] >= 32 and len(x) > 255


def _is_tall(x: Tensor, outputs: int) -> bool:
    shaped = x.ndim == 2 and len(x) >= 2000 and x.shape[1] >= 128 and 1 < outputs <= 32
    return shaped and x.device.type == "cpu" and x.is_contiguous()


class _TallProduct(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, weight: Tensor) -> Tensor:
        return linear(x, weight)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0])

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[None, Tensor]:
        return None, column_sums(upstream[0], ctx.saved_tensors[0])
