"""What a run writes while it trains: metrics.csv, and the checkpoint from which it can go on."""

import signal
import threading
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.utilities import rank_zero_only
from torch import Tensor

from thetalab.errors import counted, termination_signals
from thetalab.files import naming
from thetalab.training.learner import Learner

State = dict[str, Any]
#: The path of the checkpoint that InMemory holds.
IN_MEMORY = "<in memory>"


class Checkpoints(Callback):
    """Saves between two epochs, where the state is whole and a resumed fit has the same bits.

    ModelCheckpoint saves before an epoch's schedulers have stepped, and knows of one fit only. A
    run may make several. Those before the saved one are made again.

    `save` takes the number of the fit and its state. `saved` is what it last got, if anything.
    """

    def __init__(
        self,
        save: Callable[[int, State], None],
        seconds: float,
        saved: tuple[int, State | None] = (0, None),
    ) -> None:
        self._save, self._seconds = save, seconds
        self._saved_fit, self._saved_state = saved
        self._fit, self._due = 0, time.monotonic() + seconds
        self._signal: int | None = None
        self._handlers: dict[int, signal._HANDLER] = {}

    def next_fit(self) -> State | None:
        """The state that the coming fit goes on from, if it is the one that was saved."""
        self._fit += 1
        return self._saved_state if self._fit == self._saved_fit else None

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        learner = cast(Learner, module)
        self._first_epoch = learner.solver.epochs
        if threading.current_thread() is threading.main_thread():
            heeded = signal.getsignal(signal.SIGINT) is signal.default_int_handler
            for number in termination_signals() + [signal.SIGINT] * heeded:
                self._handlers[number] = signal.signal(number, self._on_signal)

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        learner = cast(Learner, module)
        wanted = self._signal or time.monotonic() >= self._due
        is_new = self._fit >= self._saved_fit and learner.solver.epochs > self._first_epoch
        can_save = is_new and learner.solver.checkpointed is not None
        if (state := shared_checkpoint(trainer, bool(wanted and can_save))) is not None:
            self._save(self._fit, state)
            self._due = time.monotonic() + self._seconds
        self._obey_signal()

    def on_train_end(self, *_: object) -> None:
        self.on_exception()
        self._obey_signal()

    def on_exception(self, *_: object) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def _on_signal(self, number: int, _: object) -> None:
        """The first signal waits for the end of the epoch. A second Ctrl-C does not."""
        if self._signal and number == signal.SIGINT:
            raise KeyboardInterrupt
        self._signal = number

    def _obey_signal(self) -> None:
        if self._signal:
            interrupted = self._signal == signal.SIGINT
            raise KeyboardInterrupt if interrupted else SystemExit(128 + self._signal)


class InMemory(TorchCheckpointIO):
    """Hands a run's checkpoint to and from the Trainer, so that no process needs its file."""

    def __init__(self, state: State | None) -> None:
        self.state = state

    def save_checkpoint(self, checkpoint: State, path: Any, storage_options: Any = None) -> None:
        if path == IN_MEMORY:
            self.state = checkpoint
        else:
            super().save_checkpoint(checkpoint, path, storage_options)

    def load_checkpoint(self, path: Any, *more: Any, **options: Any) -> State:
        if path == IN_MEMORY:
            return cast(State, self.state)
        return super().load_checkpoint(path, *more, **options)


def shared_checkpoint(trainer: Trainer, wanted: bool = False) -> State | None:
    """Lightning's checkpoint, for the first process if it wants one. All must call this."""
    group = cast(Learner, trainer.lightning_module).group
    if not group.gather(wanted)[0]:
        return None
    trainer.save_checkpoint(IN_MEMORY, weights_only=False)
    if not group.leads:
        return None
    handed = cast(InMemory, trainer.strategy.checkpoint_io)
    state, handed.state = cast(State, handed.state), None  # it would keep old tensors alive
    for progress in state["loops"]["fit_loop"]["epoch_progress"].values():
        progress["ready"] = progress["completed"]  # the epoch that is about to start has not begun
    rows = next((x.rows for x in trainer.loggers if isinstance(x, MetricsFile)), [])
    return state | {"metrics": rows}


class MetricsFile(CSVLogger):
    """One row for each epoch, which `step` counts. Lightning would give each `log` call its own."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, name="", version="")
        self.rows: list[dict[str, float]] = []
        self._pending: dict[str, float] = {}

    def log_metrics(self, metrics: Mapping[str, Tensor | float], step: int | None = None) -> None:
        self._pending |= {
            k: float(v) for k, v in metrics.items() if k not in ("epoch", "train_loss")
        }
        if "cost" in metrics:  # the last thing that an epoch logs
            self.rows.append(self._pending)
            super().log_metrics({**self._pending}, len(self.rows))
            self._pending = {}

    @rank_zero_only
    def save(self) -> None:
        path = Path(self.log_dir, self.experiment.NAME_METRICS_FILE)
        with naming(path):
            if not _is_locked(path):  # or else the rows wait for the next save
                super().save()

    @rank_zero_only
    def finalize(self, status: str) -> None:
        super().finalize(status)
        if self.rows and (unsaved := len(self.experiment.metrics)):
            cause = "Another program has metrics.csv open"
            warnings.warn(f"{cause}, so it lacks the last {counted(unsaved, 'row')}.", stacklevel=1)

    def catch_up(self, rows: list[dict[str, float]]) -> None:
        """Write the rows of the epochs that a resumed fit does not repeat."""
        for row in rows[len(self.rows) :]:
            self.log_metrics(row)


def _is_locked(path: Path) -> bool:
    """On Windows, a spreadsheet that shows a file lets nothing else write to it."""
    try:
        with suppress(FileNotFoundError):
            path.open("r+b").close()
    except PermissionError:
        return True
    return False
