"""fit(): the one path by which every model is trained."""

import gc
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.loggers import Logger

from thetalab.models import Model
from thetalab.optim import Objective, OptimizerOptions, Rows, choose_solver
from thetalab.optim.sgd import Experience, Online
from thetalab.training.arguments import Arguments, reconciled, rows_precision
from thetalab.training.checkpoints import Checkpoints
from thetalab.training.cluster import Cluster
from thetalab.training.data import RowsDataModule
from thetalab.training.devices import (
    CPU,
    MPS,
    GPUMemoryError,
    place_fit,
    prepare,
    release_gpu,
    resolve_device,
    training_mode,
)
from thetalab.training.plan import Plan, new_learner, run_trainer
from thetalab.training.result import FitResult
from thetalab.training.uploads import upload

_LARGE_STATE = 2**27  # bytes, which are worth the fifth of a second that a collection takes


def fit(
    model: Model,
    train: Rows,
    options: OptimizerOptions | None = None,
    *,
    validation: Rows | None = None,
    device: str = "auto",
    seed: int = 0,
    positive: int = 1,
    trainer: Arguments | None = None,
    loggers: Sequence[Logger] = (),
    callbacks: Sequence[Callback] = (),
    cluster: Cluster | None = None,
    checkpoints: Checkpoints | None = None,
) -> FitResult:
    """Minimise the model's J on `train`, in place.

    The model takes the precision of the rows and is left on the device, in evaluation mode.

    Args:
        model: The model, or `Custom(module, loss)`.
        train: The training rows.
        options: The optimizer and its settings. By default, the model's best.
        validation: Rows to watch, and for a network to stop early by.
        device: "cpu", "gpu", or "auto" to choose by the size of the job.
        seed: Fixes the order of the rows and any other random draw.
        positive: Of two classes, the index of the one that the logged metrics are about.
        trainer: Further arguments for Lightning's Trainer.
        loggers: Lightning's loggers.
        callbacks: Lightning's callbacks.
        cluster: The processes that share the rows, which the `train` command starts.
        checkpoints: Where the `train` command saves and resumes its fits.

    Returns:
        Why training stopped, and J after each epoch.

    Examples:
        >>> from thetalab.models import Linear
        >>> from thetalab.optim import Rows
        >>> model, x = Linear(1), torch.tensor([[0.0], [1.0], [2.0]])
        >>> fit(model, Rows.of(x, 2 * x[:, 0])).status, round(model.weight.item(), 3)
        ('converged', 2.0)
    """
    started = time.perf_counter()
    options, device, arguments = reconciled(options or OptimizerOptions(), device, trainer or {})
    devices, nodes = arguments.pop("devices", 1), arguments.pop("num_nodes", 1)
    if cluster is None:
        arguments.pop("strategy", None)  # DDP of one process is that process
    name, solver = choose_solver(options, model, train, cluster.size if cluster else 1)
    if not solver.is_automatic:  # it may work on all the rows at once
        train = train.expanded()
    wanted = arguments.get("precision")
    precision = rows_precision("32" if wanted == "32-true" else wanted, model, train)
    if "16" not in str(wanted):  # the rows have it, and the model follows them
        arguments.pop("precision", None)

    every_callback = [*callbacks, *filter(None, [checkpoints])]
    resumed = checkpoints.next_fit() if checkpoints else None

    def fit_on(place: torch.device, reason: str) -> FitResult:
        with training_mode(seed, model, place):
            # In a cluster, only a share of the rows may go to the device. Apple's GPU takes only
            # the training itself, since what comes before and after it needs float64.
            home = CPU if place == MPS else place
            rows = upload(train, train.x.device if cluster else home, precision)
            prepare(model, rows)
            plan = Plan(
                model,
                rows,
                validation,
                name,
                solver,
                options,
                seed,
                positive,
                arguments,
                callbacks=every_callback,
                has_users_callbacks=bool(callbacks),
                loggers=loggers,
                resumed=resumed,
            )
            result = cluster.run(plan) if cluster else plan.run(place)
            model.place(train.x[:0].to(home))
        if solver.state_bytes(sum(p.numel() for p in model.parameters())) > _LARGE_STATE:
            gc.collect()  # Lightning's objects refer to each other, and keep the optimizer's state
        return replace(result, seconds=time.perf_counter() - started, device_reason=reason)

    if cluster:
        return fit_on(cluster.place, cluster.reason)
    place, reason = place_fit(device, model, train, solver, options, precision, devices, nodes)
    if device != "auto" or place == CPU:
        return fit_on(place, reason)

    # The memory that a job needs is only estimated, so the CPU stands by.
    as_given = {key: tensor.to(CPU, copy=True) for key, tensor in model.state_dict().items()}
    reported: list[bool] = []
    if every_callback or loggers:  # they cannot take back an epoch
        every_callback.append(LambdaCallback(on_train_epoch_end=lambda *_: reported.append(True)))
    try:
        return fit_on(place, reason)
    except GPUMemoryError:
        if reported:
            raise
    model.zero_grad()
    for key, tensor in model.to(CPU).state_dict(keep_vars=True).items():
        tensor.data = as_given.get(key, tensor.data)
    release_gpu(place)
    return fit_on(CPU, "the GPU ran out of memory")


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
    # Each update is read back, so a GPU serves only a model that is there already.
    stays = device == "auto" and prepared
    place = next(model.parameters()).device if stays else resolve_device(device)
    options.refuse_unused("online", Online.uses)
    with training_mode(seed, model, place):
        rows = rows.to(place, next(model.parameters()).dtype if prepared else None)
        if not prepared:
            prepare(model, rows)
        solver = partial(Online, experience=experience, foresee=foresee)
        learner = new_learner(model.to(place), "online", solver, options)
        result = run_trainer(learner, RowsDataModule(Objective(model, rows)), {})
    return replace(result, device_reason="the model is there") if device == "auto" else result
