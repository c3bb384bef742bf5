"""The settings under `optimizer` in a config, which the estimators share."""

import math
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from thetalab.errors import UserError
from thetalab.models.base import non_negative


@dataclass(frozen=True)
class OptimizerOptions:
    """None leaves a value for the optimizer to choose from the model and the data."""

    name: str = "auto"
    lr: float | None = None
    batch_size: int | None = None
    #: Passes over the data.
    max_iter: int | None = None
    #: The bound in the optimality test. 0 runs every pass.
    tol: float | None = None
    #: c₂ in α = c₁/(t + c₂), where t counts updates and c₁ = lr · c₂.
    decay: float | None = None
    early_stopping: bool | None = None
    #: Passes without a lower validation error before training stops.
    patience: int | None = None
    #: For mini-batches: multiply in bfloat16, and run the model through torch.compile.
    mixed_precision: bool | None = None
    compile: bool | None = None
    #: A class in torch.optim, and its keyword arguments.
    algorithm: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for names, kind, wanted in (
            (("lr", "decay"), Real, "a number"),
            (("batch_size", "max_iter", "patience"), Integral, "a whole number"),
        ):
            for name in names:
                value: Any = getattr(self, name)
                usable = isinstance(value, kind)
                if value is not None and not (usable and 0 < value < math.inf):
                    raise UserError(f"{name} must be {wanted} above 0, not {value!r}.")
        if self.tol is not None:
            non_negative("tol", self.tol)
        for name in ("early_stopping", "mixed_precision", "compile"):
            if (value := getattr(self, name)) not in (None, True, False):
                raise UserError(f"{name} must be true or false, not {value!r}.")

    def unused(self, uses: tuple[str, ...]) -> list[str]:
        """The options that were given, and that a solver which reads `uses` ignores."""
        optional = ("lr", "batch_size", "decay", "mixed_precision", "compile")
        return [name for name in optional if getattr(self, name) and name not in uses]
