"""How a fit ended."""

from dataclasses import dataclass
from typing import Any, Literal

Status = Literal["converged", "early_stopped", "stalled", "max_iter", "stopped"]


@dataclass(frozen=True)
class FitResult:
    status: Status
    #: Why it stopped and, where it fell short, what to change.
    message: str
    #: Whether it stopped far enough from an optimum for the user to be warned.
    fell_short: bool
    #: J at the parameters that were kept.
    objective: float
    #: The optimality test's last value, where the optimizer has a test.
    optimality: float | None
    iterations: int
    seconds: float
    device: str
    optimizer: str
    #: J before the first epoch and after each one.
    costs: list[float]
    #: The mean validation loss after each epoch, where anything watched it.
    validation_errors: list[float]
    #: For sgd, the mean cost of each 1,000 rows before their updates.
    trace: list[float]
    #: What the optimizer adds, such as the rate that it chose.
    details: dict[str, Any]
    #: Options that were given and had no effect.
    unused: list[str]
    #: Why it ran on that device. It follows "because".
    device_reason: str = "it was asked for"

    @property
    def gap(self) -> float | None:
        """`optimality`, which for an SVM is the relative duality gap."""
        return self.optimality
