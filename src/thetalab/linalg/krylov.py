"""The largest eigenvalues of a positive semi-definite matrix, from products with it."""

from collections.abc import Callable

import torch
from torch import Tensor

from thetalab.errors import UserError

_DEPTH = 6  # products between restarts
_RESTARTS = 100
_TOLERANCE = 1e-7


def leading_eigenpairs(
    multiply: Callable[[Tensor], Tensor], n: int, count: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Values (count,) and vectors (n, count) of a matrix that need not be formed, in float64.

    Block Lanczos with restarts: the best vectors in the span of V, AV, A²V, … become the next V.
    """
    width = count + max(8, count // 4)
    source = torch.Generator().manual_seed(0)
    noise = torch.randn(n, width, dtype=torch.float64, generator=source).to(device)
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
