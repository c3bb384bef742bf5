"""Mercer's condition: a valid kernel's Gram matrices are symmetric and positive semi-definite."""

from dataclasses import dataclass

import torch

from thetalab.linalg.sparse import Matrix
from thetalab.models.kernels.base import Kernel

_ROUNDING = 1e-6  # a function that works in float32 must not fail for that alone


@dataclass(frozen=True)
class MercerReport:
    """What one Gram matrix shows. It can prove a kernel invalid, but valid only on its rows."""

    valid: bool
    rows: int
    smallest_eigenvalue: float
    largest_eigenvalue: float
    #: The largest |k(a, b) − k(b, a)|, as a share of the largest value.
    asymmetry: float

    def __bool__(self) -> bool:
        return self.valid

    def __str__(self) -> str:
        verdict = "meets" if self.valid else "breaks"
        evidence = (
            f"its eigenvalues run from {self.smallest_eigenvalue:.3g} "
            f"to {self.largest_eigenvalue:.3g}"
        )
        if self.asymmetry > _ROUNDING:
            evidence = "k(a, b) differs from k(b, a)"
        return f"The kernel {verdict} Mercer's condition on {self.rows:,} rows: {evidence}."


@torch.no_grad()
def check_mercer(kernel: Kernel, x: Matrix, rows: int = 500) -> MercerReport:
    """Test the Gram matrix of at most `rows` rows, evenly spread over x."""
    count = min(rows, len(x))
    sample = x[torch.arange(count, device=x.device) * len(x) // count].to(dtype=torch.float64)
    gram = kernel(sample, sample)
    asymmetry = float((gram - gram.T).abs().max()) / (float(gram.abs().max()) or 1)
    smallest, largest = map(float, torch.linalg.eigvalsh((gram + gram.T) / 2).aminmax())
    valid = asymmetry <= _ROUNDING and smallest >= -_ROUNDING * abs(largest)
    return MercerReport(valid, count, smallest, largest, asymmetry)
