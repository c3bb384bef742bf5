"""One process's part in a fit: a solver, stepped by Lightning's Trainer until it stops."""

import logging
import os
import pickle
import signal
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import SIGTERMException

from thetalab.training.devices import seeded
from thetalab.training.module import Learner
from thetalab.training.result import FitResult
from thetalab.training.stopping import Stopping


@contextmanager
def training_mode(seed: int, device: torch.device) -> Iterator[None]:
    """Gradients on and torch seeded, whatever the caller had set, which comes back afterwards."""
    if not torch.cuda.is_available():
        # Lightning sets this, and then every step of a torch optimizer searches for the driver.
        os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
    with seeded(seed, device), torch.inference_mode(False), torch.enable_grad():
        yield


def run(
    name: str, learner: Learner, loggers: Sequence[Logger] = (), callbacks: Sequence[Callback] = ()
) -> FitResult:
    started, solver, best = time.perf_counter(), learner.solver, learner.best
    place, stopping = solver.objective.rows.x.device, Stopping(solver, best)
    with _lightning_contained(stopping):
        trainer = pickle.loads(_unused_trainer(place))
        trainer.loggers, trainer.callbacks = list(loggers), [stopping, *callbacks]
        trainer.fit(learner)
    for callback in callbacks:  # Lightning binds these to the learner, which holds the rows
        vars(callback).update(log=None, log_dict=None)
    learner.model.to(place).zero_grad()  # Lightning hands every module back on the CPU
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
        unused=solver.options.unused(solver.uses),
    )


@cache
def _unused_trainer(place: torch.device) -> bytes:
    """Each fit takes a copy: a new Trainer would read the metadata of every installed package."""
    trainer: Any = Trainer(
        accelerator=place.type,
        devices=[place.index] if place.type == "cuda" else 1,
        max_epochs=1,
        logger=False,
        plugins=[LightningEnvironment()],  # the solver does its own sums between processes
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.callbacks = []  # without any that those packages add
    return pickle.dumps(trainer)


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
