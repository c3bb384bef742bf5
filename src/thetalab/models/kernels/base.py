"""What a kernel is, and how one is found by name."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from thetalab.errors import UserError
from thetalab.linalg import is_transformed
from thetalab.linalg.sparse import Matrix, dense
from thetalab.registry import Registry

#: From rows, (m, n), to their kernel values with some fixed landmarks, (m, L).
Similarity = Callable[[Matrix], Tensor]


@dataclass(frozen=True)
class KernelOptions:
    """None leaves a value to be chosen from the training rows."""

    sigma: float | None = None
    gamma: float | None = None
    degree: int = 3
    coef0: float = 1.0
    substring_length: int = 3

    def __post_init__(self) -> None:
        for name in ("sigma", "gamma"):
            if getattr(self, name) is not None:
                positive(name, getattr(self, name))
        for name in ("degree", "substring_length"):
            positive(name, getattr(self, name), whole=True)
        if not isinstance(self.coef0, Real) or not math.isfinite(self.coef0):
            raise UserError(f"coef0 must be a finite number, not {self.coef0!r}.")


class Kernel(nn.Module):
    """k(x, l). A subclass implements `against`, and keeps what it learns in buffers."""

    #: Which of the options it reads.
    uses: ClassVar[tuple[str, ...]] = ()
    #: Whether it is the plain product of its inputs, so that a model needs no landmarks.
    is_linear: ClassVar[bool] = False
    #: Whether it needs input that is never negative, and so never centred.
    non_negative: ClassVar[bool] = False
    #: Whether Mercer's condition is known to hold on any data.
    known_valid = False

    def __init__(self, options: KernelOptions) -> None:
        super().__init__()
        self.options = options

    def prepare(self, x: Matrix, weight: Tensor | None) -> None:
        """Choose what the options leave open from the training rows."""

    def against(self, landmarks: Matrix) -> Similarity:
        """k(·, landmarks), with the work that depends on the landmarks alone done once."""
        raise NotImplementedError

    def forward(self, x: Matrix, landmarks: Matrix) -> Tensor:
        return self.against(landmarks)(x)

    def suits_float32(self, x: Matrix) -> bool:
        """Whether its values on these rows keep about six digits in float32."""
        return False

    def settings(self) -> dict[str, float]:
        """The values in use, by option name."""
        return {name: getattr(self.options, name) for name in self.uses}


class Function(Kernel):
    """A user's own function of two dense tensors: (m, n), (L, n) → (m, L)."""

    _needs_cpu = False

    def __init__(self, options: KernelOptions, function: Callable[[Tensor, Tensor], Any]) -> None:
        super().__init__(options)
        self.function = function

    def against(self, landmarks: Matrix) -> Similarity:
        fixed = dense(landmarks)

        def similarity(x: Matrix) -> Tensor:
            values = torch.as_tensor(self._values(dense(x), fixed)).to(fixed)
            if values.shape != (len(x), len(fixed)):
                raise UserError(
                    f"The kernel function must return a value for each pair of rows: the shape "
                    f"{len(x), len(fixed)}, not {tuple(values.shape)}."
                )
            if not is_transformed() and not values.isfinite().all():
                raise UserError("The kernel function returned NaN or infinity. Check its formula.")
            return values

        return similarity

    def _values(self, x: Tensor, landmarks: Tensor) -> object:
        """A function that is written in NumPy, or holds tensors of the CPU, gets its rows there."""
        if x.is_cuda and not self._needs_cpu:
            try:
                return self.function(x, landmarks)
            except (TypeError, RuntimeError) as error:
                if isinstance(error, torch.OutOfMemoryError):
                    raise
                self._needs_cpu = True
        return self.function(x.cpu(), landmarks.cpu())


_kernels = Registry[Any]("kernel", "thetalab.models.kernels")
register = _kernels.register


def make_kernel(kernel: str | Callable[..., Any], **options: Any) -> Kernel:
    """From a registered name, a subclass of Kernel, or a function."""
    found: Any = kernel if callable(kernel) else _kernels[kernel]
    if isinstance(found, type) and issubclass(found, Kernel):
        return found(KernelOptions(**options))
    return Function(KernelOptions(**options), found)


def positive(name: str, value: Any, whole: bool = False) -> float:
    """An option's value, refused unless it is finite and above 0."""
    kind, wanted = (Integral, "a whole number") if whole else (Real, "a number")
    if not isinstance(value, kind) or not 0 < float(value) < math.inf:
        raise UserError(f"{name} must be {wanted} above 0, not {value!r}.")
    return float(value)
