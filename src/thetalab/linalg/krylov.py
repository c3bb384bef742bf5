"""The largest eigenvalues of a positive semi-definite matrix, from products with it."""

from collections.abc import Callable

import torch
from torch import Tensor

from thetalab.errors import UserError

_DEPTH = 6  # products between restarts
_RESTARTS = 100
_TOLERANCE = 1e-7
_POWER_ROUNDS = 5


def leading_eigenpairs(
    multiply: Callable[[Tensor], Tensor], n: int, count: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Values (count,) and vectors (n, count) of a matrix that need not be formed, in float64.

    Block Lanczos with restarts: the best vectors in the span of V, AV, A²V, … become the next V.
    """
    width = count + max(8, count // 4)
    noise = _noise(n, width, torch.float64, device)
    vectors = torch.linalg.qr(noise).Q
    images = multiply(vectors)
    for _ in range(_RESTARTS):
        for _ in range(_DEPTH):
            # With few distinct eigenvalues a product adds nothing new, and QR would then make up
            # vectors that are already in the span. Noise in the last digit gives it fresh ones.
            block, noise = images[:, -width:], noise.roll(1, 0)
            block = block + noise * (1e-15 * block.abs().amax())
            for _ in range(2):  # the second round removes what rounding left of the first
                block = torch.linalg.qr(block - vectors @ (vectors.T @ block)).Q
            vectors = torch.cat([vectors, block], dim=1)
            images = torch.cat([images, multiply(block)], dim=1)
        values, rotation = torch.linalg.eigh(vectors.T @ images)
        values, rotation = values.flip(0)[:width], rotation.flip(1)[:, :width]
        vectors, images = vectors @ rotation, images @ rotation
        residuals = (images - vectors * values).norm(dim=0)
        if (residuals <= _TOLERANCE * values + 1e-13 * values[0])[:count].all():
            return values[:count], vectors[:, :count]
    raise UserError(f"The first {count:,} components did not settle. Ask for fewer.")


def quick_eigenpairs(matrix: Tensor, count: int) -> tuple[Tensor, Tensor] | None:
    """The same by a few steps of the power method, or None unless that is as exact as `eigh`.

    It is where the eigenvalues fall off, as those of pictures and most measurements do.
    """
    width = count + max(32, 3 * count // 2)
    if len(matrix) < 5 * width:
        return None
    total = matrix.trace()
    matrix = matrix / total  # or its powers could underflow, and leave no residual to see
    vectors, shift = _noise(len(matrix), width, matrix.dtype, matrix.device), 0.0
    for done in range(_POWER_ROUNDS):
        for _ in range(2):
            vectors = torch.addmm(vectors, matrix, vectors, beta=-shift)
        vectors, growth = torch.linalg.qr(vectors)
        if done == 1:  # centring the unwanted eigenvalues on 0 makes them fade faster
            shift = float(growth.diagonal()[-8:].abs().mean().sqrt()) / 2
    images = matrix @ vectors
    values, rotation = torch.linalg.eigh((vectors.T @ images).double().nan_to_num(0, 0, 0))
    values, rotation = values.flip(0)[:count], rotation.flip(1)[:, :count]
    vectors, images = vectors.double() @ rotation, images.double() @ rotation
    worst = (images - vectors * values).norm(dim=0).max()
    is_exact = worst < 8 * torch.finfo(matrix.dtype).eps * values[0]
    return (values * total, vectors) if is_exact else None


def _noise(n: int, width: int, precision: torch.dtype, device: torch.device) -> Tensor:
    source = torch.Generator().manual_seed(0)
    return torch.randn(n, width, dtype=precision, generator=source).to(device)
