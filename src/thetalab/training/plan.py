"""A fit as each process makes it: a DataModule, a Learner and a quiet Trainer."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from importlib.metadata import EntryPoints, entry_points
from typing import Any, cast

import torch
from lightning.fabric.utilities import registry
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.accelerators import CUDAAccelerator
from lightning.pytorch.callbacks import (
    EarlyStopping,
    ModelCheckpoint,
    ModelSummary,
    ProgressBar,
)
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException
from torch.optim.lr_scheduler import ReduceLROnPlateau

from thetalab.errors import UserError, ignoring_warnings
from thetalab.models import Model, Network
from thetalab.optim import Objective, OptimizerOptions, Rows, Solver
from thetalab.optim.distributed import SINGLE_PROCESS, ProcessGroup
from thetalab.training.callbacks import BestWeights, Convergence
from thetalab.training.checkpoints import IN_MEMORY, InMemory, MetricsFile, State
from thetalab.training.data import RowsDataModule
from thetalab.training.learner import Learner
from thetalab.training.result import FitResult
from thetalab.training.uploads import upload

_BANNERS = (
    "lightning.fabric.utilities.distributed",
    "lightning.pytorch.utilities.rank_zero",
    "lightning.pytorch.accelerators.cuda",
    "lightning.pytorch.trainer.connectors.signal_connector",
)
_FILTERS = threading.Lock()
_WORKSPACE = "CUBLAS_WORKSPACE_CONFIG"


@dataclass(frozen=True)
class Plan:
    """A fit as each process makes it."""

    #: Already prepared on all the training rows.
    model: Model
    train: Rows
    validation: Rows | None
    name: str
    solver: type[Solver]
    options: OptimizerOptions
    seed: int
    positive: int = 1
    #: The Trainer's arguments.
    trainer: dict[str, Any] = field(default_factory=dict)
    callbacks: Sequence[Callback] = ()
    #: The user's may read any logged value, and ours read only `val_error`.
    has_users_callbacks: bool = False
    loggers: Sequence[Logger] = ()
    #: A checkpoint's state to go on from.
    resumed: State | None = None

    def run(
        self, place: torch.device, group: ProcessGroup = SINGLE_PROCESS, whole: Rows | None = None
    ) -> FitResult:
        """`train` and `validation` are this process's share of the `whole` set."""
        model, options, solver = self.model.to(place), self.options, self.solver
        stoppers = [c for c in self.callbacks if isinstance(c, EarlyStopping)]
        options = replace(options, early_stopping=True) if stoppers else options
        if self.resumed is not None and "batch_size" in solver.uses:  # another device's may differ
            options = replace(options, batch_size=self.resumed["learner"]["solver"]["batch_size"])
        callbacks = self._early_stopping(stoppers)

        # Solvers that cannot resume are the exact ones, whose epochs are not worth scoring.
        is_cheap = self.train.stream is None and solver.checkpointed is not None
        plateau = options.scheduler is not None and options.scheduler.kind is ReduceLROnPlateau
        scored = self.has_users_callbacks or plateau or (is_cheap and bool(self.loggers))
        is_fixed = self.train.stream is None or not self.train.stream.n_batches
        train, validation = Objective(model, self.train.to(place), group, whole, is_fixed), None
        if self.validation is not None and (scored or callbacks):
            rows = upload(self.validation, place, train.parameters[0].dtype)
            validation = Objective(model, rows, group)
        batch_size = solver.rows_per_step(train.count, place, options)

        learner = new_learner(model, self.name, solver, options, self.positive)
        shows_steps = not all(isinstance(logger, MetricsFile) for logger in self.loggers)
        learner.logs_steps = shows_steps or self.has_users_callbacks or plateau
        learner.logs_metrics = scored
        callbacks += self.callbacks
        data = RowsDataModule(train, validation, batch_size, self.seed)
        return run_trainer(learner, data, self.trainer, callbacks, self.loggers, self.resumed)

    def _early_stopping(self, given: list[EarlyStopping]) -> list[Callback]:
        wanted, patience = self.options.early_stopping, self.options.patience
        if given:
            first = given[0]
            if wanted is False or patience not in (None, first.patience):
                ours = "early_stopping=false" if wanted is False else f"patience={patience}"
                raise UserError(f"The EarlyStopping callback conflicts with optimizer.{ours}.")
            wanted = first.monitor.startswith("val_")
        if wanted and self.validation is None:
            raise UserError("early_stopping needs validation rows, and the split leaves none.")
        if given:
            return [BestWeights(given[0].monitor, given[0].mode)]
        unvalidated = self.validation is None or self.trainer.get("limit_val_batches") == 0
        usual = isinstance(self.model, Network) and self.model.stops_early
        if unvalidated or not (usual if wanted is None else wanted):
            return []
        stopper = _Patient("val_error", patience=patience or 0)
        return [BestWeights()] if self.options.tol == 0 else [BestWeights(), stopper]


class _Patient(EarlyStopping):
    """Unless it is given a patience, it takes the solver's."""

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.patience = self.patience or cast(Learner, module).solver.patience


class _CUDAAccelerator(CUDAAccelerator):
    """Without the tip on TF32, which reads torch's old switch and fails once a new one is set."""

    def setup_device(self, device: torch.device) -> None:
        torch.cuda.set_device(device)


def accelerator_for(device: torch.device) -> CUDAAccelerator | str:
    return _CUDAAccelerator() if device.type == "cuda" else device.type


class _Trainer(Trainer):
    """Under SLURM, Lightning would resume from any hpc_ckpt_*.ckpt in the Trainer's folder."""

    @property
    def default_root_dir(self) -> str:
        # It looks there before it attaches the Learner's callbacks, and writes only afterwards.
        has_begun = any(isinstance(callback, Convergence) for callback in vars(self)["callbacks"])
        return super().default_root_dir if has_begun else os.devnull


def new_learner(
    model: Model, name: str, solver: Any, options: OptimizerOptions, positive: int = 1
) -> Learner:
    rest = {key: value for key, value in vars(options).items() if key != "name"}
    learner = Learner(model, name, positive=positive, solver=solver, **rest)
    learner.logs_steps = False
    return learner


def run_trainer(
    learner: Learner,
    data: RowsDataModule,
    arguments: dict[str, Any],
    callbacks: Sequence[Callback] = (),
    loggers: Sequence[Logger] = (),
    resumed: State | None = None,
) -> FitResult:
    """Fit under a Trainer that writes and prints nothing unless it is asked to."""
    place, model = data.train.rows.x.device, learner.model

    def has(kind: type) -> bool:
        return any(isinstance(callback, kind) for callback in callbacks)

    settings: dict[str, Any] = {
        "accelerator": accelerator_for(place),
        "devices": [place.index] if place.type == "cuda" else 1,
        "num_sanity_val_steps": 0,
        "enable_checkpointing": has(ModelCheckpoint),
        "enable_progress_bar": has(ProgressBar),
        "enable_model_summary": has(ModelSummary),
        "enable_autolog_hparams": False,
    }
    if "strategy" not in arguments:  # one process, whatever a cluster's variables say
        settings["plugins"] = [LightningEnvironment()]
    settings |= arguments | ({"limit_val_batches": 0} if data.validation is None else {})
    if not model.training:  # as an earlier fit left it. Layers that are frozen stay as they are.
        for module in model.modules():
            trained = [parameter.requires_grad for parameter in module.parameters()]
            module.training = any(trained) or not trained
    with quiet_lightning(), _torch_flags_kept(settings):
        settings["max_epochs"] = learner.start_on(data.train).max_iter
        try:
            trainer = _Trainer(logger=list(loggers) or False, callbacks=[*callbacks], **settings)
        except (TypeError, ValueError) as error:
            raise UserError(f"The Trainer refused its arguments: {error}") from error
        for logger in loggers:
            if resumed and isinstance(logger, MetricsFile):
                logger.catch_up(resumed["metrics"])
        trainer.strategy.checkpoint_io = InMemory(resumed)
        trainer.fit(learner, datamodule=data, ckpt_path=IN_MEMORY if resumed else None)
    for callback in callbacks:  # Lightning binds these to the learner, which holds the rows
        vars(callback).update(log=None, log_dict=None)
    model.to(place).eval().zero_grad()  # Lightning hands every module back on the CPU
    if learner.result is None:
        raise UserError("A callback or a limit of the Trainer ended the fit before its first step.")
    return learner.result


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Without its banners and tips, and with its exits as the exceptions that a caller expects."""
    thread, on_interrupt = threading.get_ident(), signal.getsignal(signal.SIGINT)

    def is_shown(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR or threading.get_ident() != thread

    # Each logger gets a new list, since another thread may be going through the old one.
    for log in map(logging.getLogger, _BANNERS):
        with _FILTERS:
            log.filters = [*log.filters, is_shown]
    try:
        with ignoring_warnings(module="lightning"):
            yield
    except MisconfigurationException as error:
        raise UserError(f"Lightning refused the settings: {error}") from error
    except RuntimeError as error:
        if str(error).startswith("Early stopping conditioned on metric"):
            raise UserError(str(error)) from error
        if "No working C++ compiler" in str(error):
            raise UserError("compile needs a C++ compiler. Install one, or set CXX.") from error
        raise
    except SIGTERMException:  # which would exit with status 0
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as error:
        if not isinstance(interrupt := error.__context__, KeyboardInterrupt):
            raise
        # After Ctrl-C, Lightning ignores any further one and exits.
        if on_interrupt is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)
        raise interrupt from None
    finally:
        for log in map(logging.getLogger, _BANNERS):
            with _FILTERS:
                log.filters = [kept for kept in log.filters if kept is not is_shown]


@contextmanager
def _torch_flags_kept(settings: dict[str, Any]) -> Iterator[None]:
    """The Trainer sets `deterministic` and `benchmark` for the whole process, and leaves them."""
    if not {"deterministic", "benchmark"} & settings.keys():
        yield
        return
    strict = torch.are_deterministic_algorithms_enabled()
    warns = torch.is_deterministic_algorithms_warn_only_enabled()
    benchmark, workspace = torch.backends.cudnn.benchmark, os.environ.get(_WORKSPACE)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(strict, warn_only=warns)
        torch.backends.cudnn.benchmark = benchmark
        os.environ.pop(_WORKSPACE, None)
        os.environ.update({} if workspace is None else {_WORKSPACE: workspace})


def _remember_entry_points() -> None:
    """Each new Trainer would read a file of every installed package, for longer than a small fit.

    That search has no public switch. Lightning still calls each plugin's factory for each Trainer.
    """
    vars(registry)["entry_points"] = lambda group: _entry_points(group, tuple(_installed()))


@lru_cache(maxsize=4)
def _entry_points(group: str, installed: object) -> EntryPoints:
    return entry_points(group=group)


def _installed() -> Iterator[tuple[str, int]]:
    """These change when a package is installed or removed, as from a notebook."""
    for folder in sys.path:
        with suppress(OSError):
            yield folder, os.stat(folder).st_mtime_ns  # noqa: PTH116


_remember_entry_points()
