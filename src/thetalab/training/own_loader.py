"""Which solver trains from a user's own loader, and what it may know of the rows beforehand."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import torch
from lightning.pytorch import LightningDataModule

from thetalab.errors import UserError
from thetalab.models import Model
from thetalab.models.base import overrides
from thetalab.optim import Objective, OptimizerOptions, Rows, Solver, choose_solver
from thetalab.optim.distributed import ProcessGroup, share_of
from thetalab.optim.full_batch import FullBatch, on_own_closure
from thetalab.optim.solver import candidates
from thetalab.training.arguments import rows_precision
from thetalab.training.data import count_rows, gather_rows, held_rows, is_own_share
from thetalab.training.devices import prepare

if TYPE_CHECKING:
    from thetalab.training.learner import Learner

_BATCH_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")


class LoaderPlan(NamedTuple):
    name: str
    solver: type[Solver]
    options: OptimizerOptions
    objective: Objective
    #: What the model goes back to afterwards, if it trains in another precision.
    precision: torch.dtype | None


def plan_for_loader(learner: "Learner", options: OptimizerOptions) -> LoaderPlan:
    trainer, group, model = learner.trainer, learner.group, learner.model
    trainer.fit_loop.setup_data()
    if (loader := trainer.train_dataloader) is None:
        raise UserError("trainer.limit_train_batches=0 leaves nothing to train on.")
    options = options.within(trainer.max_epochs, trainer.max_steps)
    is_own = _has_own_steps(learner)
    rows = held_rows(loader)
    has_length = rows is not None or trainer.num_training_batches < math.inf
    takes_batches = candidates(options, model)[0].takes_batches
    if (
        options.name == "auto"
        and not takes_batches
        and (is_own or options.augment or not has_length)
    ):
        options, takes_batches = replace(options, name="adam"), True

    if _needs_all_rows(model) or not (is_own or takes_batches):
        if not has_length:
            user = type(model).__name__ if _needs_all_rows(model) else f"optimizer={options.name}"
            raise UserError(
                f"{user} needs every row, and this loader has no length, so it may never end. "
                "Give it a length, or train a network or a linear model with optimizer=adam."
            )
        rows = gather_rows(loader) if rows is None else rows
    elif is_own:
        rows = None

    if rows is None:
        like = next(model.parameters())
        empty = Rows(torch.empty(0, 0, dtype=like.dtype, device=trainer.strategy.root_device))
        objective, precision = Objective(model.to(empty.x.device), empty, group, None, False), None
        objective.count = objective.m = learner.m or count_rows(loader, group)
        name, solver = choose_solver(options, model, empty, group.size)
    else:
        is_share = is_own_share(loader, group)
        if is_share and all(group.gather(rows.stream is None)):
            rows, is_share = Rows.joined(group.gather(rows.to(torch.device("cpu")))), False
        name, solver = group.gather(choose_solver(options, model, rows, group.size))[0]
        precision = rows.x.dtype if rows.x.dtype.is_floating_point else None
        if not is_own:
            rows = rows.to(rows.x.device, rows_precision(trainer.precision, model, rows))
        prepare(model, rows, group)
        share = (rows if is_share else share_of(rows, group)).to(trainer.strategy.root_device)
        objective = Objective(model.to(share.x.device), share, group, rows, not is_own)

    if is_own and not solver.is_automatic:
        solver = _on_own_steps(name, solver, trainer.num_training_batches, group)
    if "batch_size" in solver.uses and (size := getattr(loader, "batch_size", None)):
        if options.batch_size not in (None, size):
            raise UserError(f"The DataLoader's batch_size is {size}. Leave ours out.")
        options = replace(options, batch_size=size * group.size)
    return LoaderPlan(name, solver, options, objective, precision)


def _has_own_steps(learner: "Learner") -> bool:
    """Whether a subclass has a say in the batches, the loss or the update, which solvers bypass."""
    data = vars(learner.trainer)["datamodule"]
    changes_batches = data is not None and overrides(data, LightningDataModule, _BATCH_HOOKS)
    return changes_batches or learner.overrides(
        "training_step", "configure_optimizers", *_BATCH_HOOKS
    )


def _needs_all_rows(model: Model) -> bool:
    """Whether its parameters are made from the rows, or finished on them, as centroids are."""
    sizes = [parameter.numel() for parameter in model.parameters()]
    return not min(sizes, default=0) or overrides(model, Model, ["conclude"])


def _on_own_steps(
    name: str, solver: type[Solver], batches: float, group: ProcessGroup
) -> type[Solver]:
    problem = f"optimizer={name} would bypass the steps that this Learner's subclass overrides"
    if not issubclass(solver, FullBatch):
        raise UserError(f"{problem}. Use optimizer=adam or optimizer=mini_batch.")
    if batches > 1 or group.size > 1:
        raise UserError(f"{problem}, unless one batch holds all the rows. Or use optimizer=adam.")
    return on_own_closure(solver)
