"""How a fit ended."""

from dataclasses import dataclass
from typing import Any, Literal

Status = Literal["converged", "early_stopped", "stalled", "max_iter", "stopped"]


@dataclass(frozen=True)
class FitResult:
    """How a fit ended.

    Attributes:
        status: "converged", "early_stopped", "stalled", "max_iter" or "stopped".
        message: Why it stopped and, where it fell short, what to change.
        fell_short: Whether it stopped far enough from an optimum for the user to be warned.
        objective: J at the parameters that were kept.
        optimality: The optimality test's last value, where the optimizer has a test.
        iterations: The number of epochs.
        seconds: How long it took.
        device: Where it ran.
        optimizer: The name of the one that ran.
        costs: J before the first epoch and after each one.
        validation_errors: The mean validation loss after each epoch, where anything watched it.
        trace: For sgd, the mean cost of each 1,000 rows before their updates.
        details: What the optimizer adds, such as the rate that it chose.
        unused: Options that were given and had no effect.
        device_reason: Why it ran on that device. It follows "because".

    Examples:
        >>> from thetalab import LinearRegression
        >>> result = LinearRegression().fit([[0], [0]], [1, 3]).result_
        >>> result.optimizer, round(result.objective, 3)
        ('normal_equation', 0.5)
    """

    status: Status
    message: str
    fell_short: bool
    objective: float
    optimality: float | None
    iterations: int
    seconds: float
    device: str
    optimizer: str
    costs: list[float]
    validation_errors: list[float]
    trace: list[float]
    details: dict[str, Any]
    unused: list[str]
    device_reason: str = "it was asked for"

    @property
    def gap(self) -> float | None:
        """`optimality`, which for an SVM is the relative duality gap."""
        return self.optimality
