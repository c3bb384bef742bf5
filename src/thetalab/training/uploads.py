"""Moving rows to a GPU once for all the fits, and all the scoring, that use them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from thetalab.linalg.sparse import Matrix
from thetalab.optim import Rows

Values = TypeVar("Values", bound=Matrix | None)

# Room for the training and the validation rows, whole and in the blocks that are scored.
_TIMES_THE_LARGEST = 5


class _Upload(NamedTuple):
    source: Matrix
    copy: Matrix


#: From the one that was used longest ago to the latest.
_uploads = ContextVar[list[_Upload] | None]("uploads", default=None)


@contextmanager
def uploading_once() -> Iterator[None]:
    """Equal numbers share one copy on the GPU. They must not change meanwhile."""
    token = _uploads.set([])
    try:
        yield
    finally:
        _uploads.reset(token)


def upload(rows: Rows, device: torch.device, precision: torch.dtype | None) -> Rows:
    """`rows.to`, with any copies that were made earlier under `uploading_once`."""
    parts = {name: getattr(rows, name) for name in ("x", "y", "weight")}
    return replace(rows, **{name: uploaded(p, device, precision) for name, p in parts.items()})


def uploaded(values: Values, device: torch.device, precision: torch.dtype | None) -> Values:
    """On the device and, unless they are whole numbers, in the given precision."""
    if values is None:
        return values
    kept = _uploads.get()
    dtype = precision if precision and values.dtype.is_floating_point else values.dtype
    if kept is None or values.device.type != "cpu" or device.type == "cpu":
        return cast(Values, values.to(device, dtype))
    for index, (source, copy) in enumerate(kept):
        if copy.dtype == dtype and _are_equal(source, values):
            kept.append(kept.pop(index))
            break
    else:
        kept.append(_Upload(values, values.to(device, dtype)))
        sizes = [_tensors(copy)[0].numel() for _, copy in kept]
        while sum(sizes) > _TIMES_THE_LARGEST * max(sizes):
            del sizes[0], kept[0]
    return cast(Values, kept[-1].copy)


def device_holding(x: Matrix) -> torch.device | None:
    """Where an earlier fit has left a copy of x."""
    return next(
        (copy.device for source, copy in _uploads.get() or () if _are_equal(source, x)), None
    )


def forget_uploads() -> None:
    if kept := _uploads.get():
        kept.clear()


def _are_equal(a: Matrix, b: Matrix) -> bool:
    is_alike = (type(a), a.shape, a.dtype, a.device) == (type(b), b.shape, b.dtype, b.device)
    return a is b or (is_alike and all(map(torch.equal, _tensors(a), _tensors(b))))


def _tensors(x: Matrix) -> list[Tensor]:
    return [x] if isinstance(x, Tensor) else [x.values, x.starts, x.columns]
