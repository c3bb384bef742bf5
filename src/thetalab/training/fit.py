"""fit(): the one path by which every model is trained."""

import logging
import signal
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import SIGTERMException

from thetalab.errors import UserError
from thetalab.models import Model
from thetalab.optim import Objective, OptimizerOptions, Rows, Solver, choose_solver
from thetalab.training.devices import resolve_device, seeded
from thetalab.training.module import Learner
from thetalab.training.result import FitResult
from thetalab.training.stopping import BestOnValidation, Stopping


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
) -> FitResult:
    """Minimise the model's J on `train`, in place, and say why training stopped.

    The model takes the precision of the rows and is left on the device, in evaluation mode.
    `validation` serves early stopping only.
    """
    started = time.perf_counter()
    options = options or OptimizerOptions()
    place = resolve_device(device)
    name, solver_class = choose_solver(options, model, train)
    with seeded(seed, place), torch.inference_mode(False), torch.enable_grad():
        rows = train.to(place, model.training_precision(train.x))
        model.place(rows.x).train()
        with torch.no_grad():
            model.prepare(rows.x, rows.y, rows.weight)
        solver = solver_class(Objective(model, rows), options)
        best = _watch_validation(solver, validation)
        stopping = Stopping(solver, best)
        with _lightning_contained(stopping):
            Trainer(
                accelerator=place.type,
                devices=[place.index] if place.type == "cuda" else 1,
                max_epochs=1,
                logger=list(loggers) or False,
                callbacks=[stopping, *callbacks],
                plugins=[LightningEnvironment()],  # one process, whatever cluster it runs on
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
            ).fit(Learner(solver, best))
        model.place(train.x[:0].to(place)).zero_grad()  # Lightning hands it back on the CPU
    given = [key for key in ("lr", "batch_size", "decay") if getattr(options, key) is not None]
    return FitResult(
        status=stopping.status,
        message=stopping.message(),
        fell_short=stopping.fell_short,
        objective=stopping.objective,
        gap=stopping.gap,
        iterations=len(solver.costs) - 1,
        seconds=time.perf_counter() - started,
        device="gpu" if place.type == "cuda" else "cpu",
        optimizer=name,
        costs=solver.costs,
        validation_errors=best.errors if best else [],
        trace=solver.trace,
        details=solver.details(),
        unused=[key for key in given if key not in solver.uses],
    )


def _watch_validation(solver: Solver, validation: Rows | None) -> BestOnValidation | None:
    options, model = solver.options, solver.objective.model
    if validation is None:
        if options.early_stopping:
            raise UserError("early_stopping needs validation rows, and the split leaves none.")
        return None
    if not (model.stops_early if options.early_stopping is None else options.early_stopping):
        return None
    like = solver.objective.parameters[0]
    rows = validation.to(like.device, like.dtype)
    patience = options.patience or max(10, solver.max_iter // 4)
    return BestOnValidation(Objective(model, rows), patience)


@contextmanager
def _lightning_contained(stopping: Stopping) -> Iterator[None]:
    """Keep Lightning's banners, and its way with signals, from reaching the caller."""
    logs = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [log.level for log in logs]
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        for log in logs:
            log.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    except SIGTERMException:  # which would exit with status 0
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit:
        if not isinstance(stopping.interruption, KeyboardInterrupt):
            raise
        # After Ctrl-C, Lightning ignores any further one and exits.
        if on_interrupt and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)
        raise stopping.interruption from None
    finally:
        for log, level in zip(logs, levels, strict=True):
            log.setLevel(level)
