"""Saving a fit's state now and then, and when the run is told to stop."""

import signal
import threading
import time
from collections.abc import Callable
from typing import Any

from lightning.pytorch import Callback, Trainer


class Checkpoints(Callback):
    """A run may make several fits. Those before the saved one are made again, with the same bits.

    `save` takes the number of the fit and its state. `saved` is what it last got, if anything.
    """

    def __init__(
        self, save: Callable[[int, Any], None], seconds: float, saved: tuple[int, Any] = (0, None)
    ) -> None:
        self._save, self._seconds = save, seconds
        self._saved_fit, self._saved_state = saved
        self._fit, self._due = 0, time.monotonic() + seconds
        self._interrupted = False
        self._handler: Any = None

    def next_fit(self) -> dict[str, Any] | None:
        """The state that the coming fit goes on from, if it is the one that was saved."""
        self._fit += 1
        return self._saved_state if self._fit == self._saved_fit else None

    def on_train_start(self, *_: Any) -> None:
        in_main_thread = threading.current_thread() is threading.main_thread()
        if in_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            self._handler = signal.signal(signal.SIGINT, self._on_interrupt)

    def on_train_batch_end(self, trainer: Trainer, learner: Any, *_: Any) -> None:
        wanted = self._interrupted or trainer.received_sigterm or time.monotonic() >= self._due
        goes_on = not trainer.should_stop and learner.solver.remembered is not None
        if wanted and goes_on and self._fit >= self._saved_fit:
            self._save(self._fit, learner.snapshot())
            self._due = time.monotonic() + self._seconds
        if self._interrupted:
            raise KeyboardInterrupt

    def on_train_end(self, *_: Any) -> None:
        if self._handler is not None:
            signal.signal(signal.SIGINT, self._handler)
        if self._interrupted:
            raise KeyboardInterrupt

    def _on_interrupt(self, *_: Any) -> None:
        """The first Ctrl-C waits for the end of the pass, where the state is whole."""
        if self._interrupted:
            raise KeyboardInterrupt
        self._interrupted = True
