"""Where a calculation needs more digits than the rest of a fit has."""

from contextlib import AbstractContextManager, nullcontext

import torch


def widest_float(device: torch.device) -> torch.dtype:
    """What long sums are kept in: float64, except on Apple's GPU, which has none."""
    return torch.float32 if device.type == "mps" else torch.float64


def full_precision(device: torch.device, wanted: bool = True) -> AbstractContextManager[object]:
    """Suspends mixed precision, whose products keep only two or three digits."""
    if wanted and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()  # which leaves no trace in an exported graph
