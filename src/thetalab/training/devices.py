"""Where a model runs, and running it there a block at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
import torch

from thetalab.errors import UserError, unknown
from thetalab.linalg.moments import row_blocks
from thetalab.linalg.sparse import Matrix
from thetalab.models import Model
from thetalab.optim.rows import as_matrix

DEVICES = ("auto", "cpu", "gpu")


def resolve_device(name: str) -> torch.device:
    """`auto` takes a CUDA GPU if there is one. Apple's MPS has no float64 and is never taken."""
    if name not in DEVICES:
        raise unknown("device", name, DEVICES)
    if name != "cpu" and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if name == "gpu":
        raise UserError("device=gpu needs a CUDA GPU, and torch finds none. Use device=cpu.")
    return torch.device("cpu")


def checked_seed(seed: object) -> int:
    if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
        raise UserError(f"seed must be a whole number from 0 to {2**32 - 1}, not {seed!r}.")
    return int(seed)


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch inside the block, and give the caller's random state back after it."""
    seed = checked_seed(seed)
    gpus = [device.index] if device and device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for index in gpus:
            torch.cuda.default_generators[index].manual_seed(seed)
        yield


@torch.no_grad()
def apply(model: Model, method: Callable[..., Any], x: Any) -> np.ndarray:
    """One of the model's methods on every row of x, on its device and in its precision."""
    matrix = as_matrix(x)
    blocks = row_blocks(matrix, model.working_width(matrix))
    return torch.cat([method(beside(model, matrix[rows])).cpu() for rows in blocks]).numpy()


def beside(model: Model, x: Matrix) -> Matrix:
    """x on the model's device and, unless it holds indices, in the model's precision."""
    like = next(model.parameters())
    return x.to(device=like.device, dtype=like.dtype if x.dtype.is_floating_point else None)
