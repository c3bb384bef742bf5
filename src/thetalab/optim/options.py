"""The settings under `optimizer` in a config, which the estimators share."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from thetalab.errors import UserError, unknown
from thetalab.models.base import non_negative

#: From a picture, (channels, height, width), to a distorted one. torchvision's are such.
Transform = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Scheduler:
    """One of torch's learning-rate schedulers.

    Args:
        kind: A class from `torch.optim.lr_scheduler`.
        arguments: Its keyword arguments. A `T_max`, `total_steps` or `total_iters` that is None
            gets the length of the fit, and such a `max_lr` the optimizer's rate.
        interval: It steps after each "epoch", or after each "step".
        monitor: The logged value that ReduceLROnPlateau watches.

    Examples:
        >>> cosine = Scheduler(torch.optim.lr_scheduler.CosineAnnealingLR, {"T_max": None})
        >>> cosine.make(torch.optim.SGD([torch.zeros(1)]), length=20).T_max
        20
    """

    kind: type[LRScheduler]
    arguments: dict[str, Any] = field(default_factory=dict)
    interval: str = "epoch"
    monitor: str = "val_error"

    def __post_init__(self) -> None:
        if self.interval not in ("epoch", "step"):
            raise unknown("scheduler.interval", self.interval, ("epoch", "step"))

    def make(self, optimizer: Optimizer, length: float) -> LRScheduler:
        """`length` counts intervals, and is infinite where the fit's end is not known."""
        known: dict[str, Any] = {"max_lr": optimizer.param_groups[0]["lr"]}
        if length < math.inf:
            known |= dict.fromkeys(("T_max", "total_steps", "total_iters"), int(length))
        elif None in map(self.arguments.get, ("T_max", "total_steps", "total_iters"), (0, 0, 0)):
            raise UserError("The scheduler needs the fit's length. Set the Trainer's max_steps.")
        arguments = {k: known.get(k) if v is None else v for k, v in self.arguments.items()}
        try:
            return self.kind(optimizer, **arguments)  # type: ignore[arg-type]
        except (TypeError, ValueError, KeyError) as error:
            raise UserError(
                f"The scheduler {self.kind.__name__} cannot be used: {error}"
            ) from error


@dataclass(frozen=True)
class OptimizerOptions:
    """An optimizer and its settings. None leaves a value to be chosen from the model and the data.

    Args:
        name: Such as "lbfgs", "sgd" or "adam". "auto" takes the model's best.
        lr: The learning rate α.
        batch_size: The rows in each update.
        max_iter: The most epochs.
        tol: The bound in the optimality test. 0 runs every epoch.
        decay: c₂ in α = c₁/(t + c₂), where t counts updates and c₁ = lr · c₂.
        early_stopping: Whether to stop by the validation error, and keep the best weights.
        patience: Epochs without a lower validation error before training stops.
        compile: For mini-batches: whether to run the model through `torch.compile`.
        algorithm: A torch optimizer, or its name in `torch.optim`.
        arguments: That optimizer's keyword arguments.
        scheduler: What changes the rate, in place of `decay`.
        augment: What distorts each picture of a training batch, in turn.

    Examples:
        >>> options = OptimizerOptions("mini_batch", lr=0.1, arguments={"momentum": 0.9})
        >>> options.lr, options.batch_size
        (0.1, None)
    """

    name: str = "auto"
    lr: float | None = None
    batch_size: int | None = None
    max_iter: int | None = None
    tol: float | None = None
    decay: float | None = None
    early_stopping: bool | None = None
    patience: int | None = None
    compile: bool | None = None
    algorithm: str | type[Optimizer] | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    scheduler: Scheduler | None = None
    augment: Sequence[Transform] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.arguments, Mapping):
            raise UserError(f"arguments must be names with values, not {self.arguments!r}.")
        if (rate := self.arguments.get("lr")) is not None:
            if self.lr not in (None, rate):
                raise UserError(f"lr={self.lr} conflicts with arguments.lr={rate}. Give one.")
            object.__setattr__(self, "lr", rate)
        object.__setattr__(
            self, "arguments", {k: v for k, v in self.arguments.items() if k != "lr"}
        )
        steps = self.augment or ()
        listed = tuple(steps) if isinstance(steps, list | tuple) else (steps,)
        if not all(map(callable, listed)):
            raise UserError(f"augment must be a transform or a list of them, not {steps!r}.")
        object.__setattr__(self, "augment", listed)
        if self.scheduler is not None and self.decay is not None:
            raise UserError("decay and a scheduler both set the learning rate. Give one of them.")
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
        for name in ("early_stopping", "compile"):
            if (value := getattr(self, name)) not in (None, True, False):
                raise UserError(f"{name} must be true or false, not {value!r}.")

    def within(self, max_epochs: int | None, max_steps: int) -> "OptimizerOptions":
        """With no more epochs than a Trainer allows. It writes "no limit" as None or -1."""
        limits = [limit for limit in (self.max_iter, max_epochs, max_steps) if limit and limit > 0]
        return replace(self, max_iter=min(limits, default=None))

    def refuse_unused(self, name: str, uses: tuple[str, ...]) -> None:
        labels = {"arguments": "optimizer.arguments", "scheduler": "a scheduler"}
        for option, label in (labels | {"augment": "augment, which distorts batches"}).items():
            if getattr(self, option) and option not in uses:
                raise UserError(
                    f"optimizer={name} cannot use {label}. Leave it out, or use optimizer=adam or "
                    "optimizer=mini_batch."
                )

    def unused(self, uses: tuple[str, ...]) -> list[str]:
        """The options that were given, and that a solver which reads `uses` ignores."""
        optional = ("lr", "batch_size", "decay", "compile")
        return [name for name in optional if getattr(self, name) and name not in uses]
