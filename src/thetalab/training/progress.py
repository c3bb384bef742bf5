"""A progress bar for fits that take long enough to need one."""

import time
from typing import Any

from lightning.pytorch import Callback, Trainer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

_DELAY_SECONDS = 0.5


class ProgressBar(Callback):
    """Drawn on standard error, on a terminal only, and erased at the end."""

    def on_train_start(self, trainer: Trainer, learner: Any) -> None:
        console = Console(stderr=True)
        self._bar = Progress(
            TextColumn("pass"),
            MofNCompleteColumn(),
            BarColumn(),
            TextColumn("{task.description}"),
            TimeElapsedColumn(),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("", total=learner.solver.max_iter)
        self._started = time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, learner: Any, *_: Any) -> None:
        costs = learner.solver.costs
        self._bar.update(self._task, completed=len(costs) - 1, description=f"J = {costs[-1]:.6g}")
        if time.monotonic() - self._started > _DELAY_SECONDS:
            self._bar.start()

    def on_train_end(self, *_: Any) -> None:
        if hasattr(self, "_bar") and self._bar.live.is_started:
            self._bar.stop()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
