"""The Trainer's arguments: how they bear on ours, and which of them a solver cannot honour."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch

from thetalab.errors import UserError, unknown
from thetalab.models import AffineModel, Ensemble, Model
from thetalab.optim import OptimizerOptions, Rows, Solver

if TYPE_CHECKING:  # prediction must not wait for Lightning
    from lightning.pytorch import Trainer

Arguments = Mapping[str, Any]

#: The rows' precision under each of the Trainer's. Weights of 16 bits would lose small updates.
_PRECISIONS = {
    **dict.fromkeys(["64-true", "64"], torch.float64),
    **dict.fromkeys(["32-true", "32", "bf16-mixed", "bf16", "16-mixed", "16"], torch.float32),
}
_DEVICES = {"auto": "auto", "cpu": "cpu", "gpu": "gpu", "cuda": "gpu", "mps": "gpu"}
_STRATEGIES = ("auto", "ddp", "ddp_find_unused_parameters_true", "ddp_find_unused_parameters_false")


def reconciled(
    options: OptimizerOptions, device: str, given: Arguments
) -> tuple[OptimizerOptions, str, dict[str, Any]]:
    """`max_epochs` as `max_iter` and `accelerator` as `device`, and the arguments that are left."""
    rest = {name: value for name, value in given.items() if value is not None}
    epochs, accelerator = rest.pop("max_epochs", None), rest.pop("accelerator", "auto")
    if epochs is not None and (type(epochs) is not int or epochs == 0 or epochs < -1):
        raise UserError(f"trainer.max_epochs must be a whole number above 0, not {epochs!r}.")
    if epochs is not None and options.max_iter not in (None, epochs):
        _conflict("max_epochs", epochs, "optimizer.max_iter", options.max_iter)
    if type(steps := rest.get("max_steps", -1)) is not int or steps == 0 or steps < -1:
        raise UserError(f"trainer.max_steps must be a whole number above 0, not {steps!r}.")
    options = options.within(epochs, steps)
    if type(least := rest.get("min_epochs")) is int and least > (options.max_iter or least):
        _conflict("min_epochs", least, "optimizer.max_iter", options.max_iter)
    if options.early_stopping or options.patience:
        ours = "patience" if options.patience else "early_stopping"
        for name, clashes in (
            ("limit_val_batches", rest.get("limit_val_batches") == 0),
            (
                "check_val_every_n_epoch",
                options.patience and rest.get("check_val_every_n_epoch", 1) != 1,
            ),
        ):
            if clashes:
                _conflict(name, rest[name], f"optimizer.{ours}", getattr(options, ours))
    for name, value, known in (
        ("accelerator", accelerator, _DEVICES),
        ("strategy", rest.get("strategy", "auto"), _STRATEGIES),
        ("precision", rest.get("precision", "32"), _PRECISIONS),
    ):
        if str(value) not in known:
            raise unknown(f"trainer.{name}", value, known)
    if "auto" not in (device, accelerator) and _DEVICES[accelerator] != device:
        _conflict("accelerator", accelerator, "device", device)
    return options, _DEVICES[accelerator] if device == "auto" else device, rest


def rows_precision(precision: object, model: Model, rows: Rows) -> torch.dtype | None:
    """What the rows train in. Lightning's default, 32-true, converts nothing, and nor do we."""
    if precision in (None, "32-true"):
        if isinstance(model, Ensemble):
            return torch.float32 if model.suits_float32(rows.y) else None
        # float32 cannot tell nearly collinear columns apart, and on small data it saves nothing.
        is_small = math.prod(rows.x.shape) <= 2**19
        return torch.float64 if isinstance(model, AffineModel) and is_small else None
    if str(precision) not in _PRECISIONS:
        raise unknown("trainer.precision", precision, _PRECISIONS)
    return _PRECISIONS[str(precision)]


def check_honoured(trainer: "Trainer", name: str, solver: Solver) -> None:
    """Refuse what would have no effect on this solver, or would spoil it."""
    given: dict[str, object] = {}
    callbacks = [type(callback).__name__ for callback in vars(trainer)["callbacks"]]
    if not solver.is_automatic:
        given |= {
            "gradient_clip_val": trainer.gradient_clip_val,
            "gradient_clip_algorithm": trainer.gradient_clip_algorithm,
            "accumulate_grad_batches": trainer.accumulate_grad_batches != 1,
            "precision": "16" in str(trainer.precision),
        }
    if not solver.takes_batches:
        is_trial = vars(trainer)["fast_dev_run"]
        given |= {
            "overfit_batches": vars(trainer)["overfit_batches"],
            "limit_train_batches": trainer.limit_train_batches != 1 and not is_trial,
            "val_check_interval": trainer.val_check_interval != 1,
        }
    for argument, is_given in given.items():
        if is_given:
            raise UserError(
                f"optimizer={name} cannot honour trainer.{argument}, which is for gradient steps "
                "on mini-batches. Leave it out, or use optimizer=adam or optimizer=mini_batch."
            )
    if not solver.is_automatic and "LearningRateFinder" in callbacks:
        raise UserError(f"lr_find cannot sweep the rate of optimizer={name}. Use optimizer=adam.")
    if trainer.limit_train_batches == 0:
        raise UserError("trainer.limit_train_batches=0 leaves nothing to train on.")


def _conflict(name: str, value: object, ours: str, our_value: object) -> None:
    raise UserError(f"trainer.{name}={value} conflicts with {ours}={our_value}. Give one of them.")
