"""Keeps a user's code in float64, and away from the user's own module."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from thetalab.errors import UserError
from thetalab.gradcheck.randomness import RandomState

NARROW_TYPES = (torch.float32, torch.float16, torch.bfloat16)
NARROWING_CASTS = (Tensor.float, Tensor.half, Tensor.bfloat16)


def uses_original(name: str) -> UserError:
    return UserError(
        f"The loss reads {name!r} from the original module, but the check works on a copy. "
        "Compute everything from the loss's first argument: lambda module, x, y: ... module(x) ..."
    )


class Float64Mode(TorchFunctionMode):
    """Widens what `module.double()` cannot reach: casts, new tensors and closed-over ones."""

    def __init__(self, original: nn.Module, copy: nn.Module, randomness: RandomState) -> None:
        super().__init__()
        self.needed = False  # most losses need no help, and run faster without the mode
        self.elements = 0  # of all results so far: a bound on the memory of one evaluation
        self._randomness = randomness
        self._trainable = {
            id(p): name for name, p in original.named_parameters() if p.requires_grad
        }
        theirs = [*original.parameters(), *original.buffers()]
        ours = [*copy.parameters(), *copy.buffers()]
        self._twins = {id(tensor): twin for tensor, twin in zip(theirs, ours, strict=True)}
        self._widened: dict[int, tuple[Tensor, Tensor]] = {}
        self._trespass: str | None = None

    def __enter__(self) -> "Float64Mode":
        self._widened.clear()
        return super().__enter__()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in NARROWING_CASTS:
            func, self.needed = Tensor.double, True
        self._trespass = None
        result = func(*self._widen(args), **{k: self._widen(v) for k, v in (kwargs or {}).items()})
        if self._trespass and isinstance(result, Tensor | float):  # its shape or device is harmless
            raise uses_original(self._trespass)
        if isinstance(result, Tensor):
            self.elements += result.numel()
            if result.dtype in NARROW_TYPES:
                result, self.needed = result.double(), True
        return result

    def _widen(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(self._widen(item) for item in value)
        if isinstance(value, torch.Generator):
            self._randomness.include(value)
        wide = value
        if isinstance(value, Tensor):
            wide = self._widen_tensor(value)
        elif isinstance(value, torch.dtype) and value in NARROW_TYPES:
            wide = torch.float64
        elif value is torch.FloatTensor:
            wide = torch.DoubleTensor
        self.needed |= wide is not value
        return wide

    def _widen_tensor(self, tensor: Tensor) -> Tensor:
        if id(tensor) in self._twins:
            self._trespass = self._trespass or self._trainable.get(id(tensor))
            return self._twins[id(tensor)]
        if tensor.dtype not in NARROW_TYPES:
            return tensor
        if tensor.requires_grad:
            return tensor.double()
        # One twin per evaluation, so that a write into the tensor is seen by the next read.
        if id(tensor) not in self._widened:
            self._widened[id(tensor)] = (tensor, tensor.double())
        return self._widened[id(tensor)][1]
