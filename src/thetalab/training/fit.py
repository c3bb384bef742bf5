"""fit(): the one path by which every model is trained."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger

from thetalab.models import Model
from thetalab.optim import Objective, OptimizerOptions, Rows, choose_solver
from thetalab.optim.online import Experience, Online
from thetalab.training.checkpoints import Checkpoints
from thetalab.training.cluster import Cluster
from thetalab.training.devices import resolve_device
from thetalab.training.loop import run, training_mode
from thetalab.training.module import Learner
from thetalab.training.order import Order
from thetalab.training.result import FitResult


def fit(
    model: Model,
    train: Rows,
    options: OptimizerOptions | None = None,
    *,
    validation: Rows | None = None,
    device: str = "auto",
    seed: int = 0,
    loggers: Sequence[Logger] = (),
    callbacks: Sequence[Callback] = (),
    cluster: Cluster | None = None,
    checkpoints: Checkpoints | None = None,
) -> FitResult:
    """Minimise the model's J on `train`, in place, and say why training stopped.

    The model takes the precision of the rows and is left on the device, in evaluation mode.
    `validation` serves early stopping only.
    """
    started = time.perf_counter()
    options, place = options or OptimizerOptions(), resolve_device(device)
    name, solver = choose_solver(options, model, train, cluster.size if cluster else 1)
    precision = torch.float32 if options.mixed_precision else model.training_precision(train.x)
    with training_mode(seed, place):
        # In a cluster, only a share of the rows may go to the device.
        rows = train.to(train.x.device if cluster else place, precision)
        _prepare(model, rows)
        order = Order(model, rows, validation, solver, options, seed)
        if checkpoints is not None:
            order = replace(order, resumed=checkpoints.next_fit())
            callbacks = [*callbacks, checkpoints]
        learner = cluster.hand_out(order) if cluster else order.learner(place)
        result = run(name, learner, loggers, callbacks)
        model.place(train.x[:0].to(place))
    return replace(result, seconds=time.perf_counter() - started)


def fit_online(
    model: Model,
    rows: Rows,
    options: OptimizerOptions,
    experience: Experience,
    *,
    prepared: bool,
    device: str = "auto",
    seed: int = 0,
    foresee: Callable[[Rows], None] | None = None,
) -> FitResult:
    """Update the model once from each of these rows, in order. See `Online`."""
    place = resolve_device(device)
    with training_mode(seed, place):
        rows = rows.to(place, next(model.parameters()).dtype if prepared else None)
        if not prepared:
            _prepare(model, rows)
        solver = Online(Objective(model.to(place).train(), rows), options, experience, foresee)
        return run("online", Learner(solver, None))


@torch.no_grad()
def _prepare(model: Model, rows: Rows) -> None:
    model.place(rows.x).train().prepare(rows.x, rows.y, rows.weight)
