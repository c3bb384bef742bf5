"""Optimizers and learning rates side by side: J against passes, and against time."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from thetalab import tasks
from thetalab.data import Dataset
from thetalab.errors import DivergenceError, UserError
from thetalab.optim import Objective, OptimizerOptions

MOST_DESCENTS = 60
_STEPS = (1, 3)


@dataclass
class Descent:
    optimizer: str
    #: The rate that was asked for. None leaves it to the optimizer.
    lr: float | None
    #: converged, max_iter and the like, or diverged.
    status: str = "diverged"
    #: J on all training rows before the first epoch and after each, and the time until then.
    costs: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    n_parameters: int = 0

    @property
    def label(self) -> str:
        return label_of(self.optimizer, self.lr)

    @property
    def final_cost(self) -> float:
        return math.inf if self.status == "diverged" else self.costs[-1]


def label_of(optimizer: str, rate: float | None) -> str:
    return optimizer + ("" if rate is None else f", α = {rate:g}")


def descents(
    task: tasks.Task,
    job: tasks.Job,
    dataset: Dataset,
    optimizers: Sequence[str],
    rates: Sequence[float] | str | None,
) -> list[Descent]:
    """One fit for each optimizer and rate, all from the same start. The lowest J comes first.

    `rates="auto"` takes steps of about three round a rate that works.
    """
    if isinstance(rates, str) and rates != "auto":
        raise UserError(f"descent.rates must be auto, null or a list of numbers, not {rates!r}.")
    if not 0 < len(optimizers) * (8 if rates == "auto" else len(rates or [0])) <= MOST_DESCENTS:
        raise UserError(f"Give 1 to {MOST_DESCENTS} combinations of optimizer and rate.")
    found = []
    for optimizer in optimizers:
        options = replace(job.optimizer, name=optimizer)
        # The first fit pays for imports, which must not count against it.
        usual = working_rate(task, job, dataset, options)
        if rates and usual is None:
            raise UserError(f"optimizer={optimizer} has no learning rate. Set descent.rates=null.")
        tried: Sequence[float | None] | None = (
            _around(usual or 1) if isinstance(rates, str) else rates
        )
        for rate in tried or [options.lr]:
            found.append(_descend(task, job, dataset, replace(options, lr=rate))[0])
    return sorted(found, key=lambda descent: descent.final_cost)


def working_rate(
    task: tasks.Task, job: tasks.Job, dataset: Dataset, options: OptimizerOptions
) -> float | None:
    """A constant rate at which the optimizer descends, if it has a rate."""
    return _descend(task, job, dataset, replace(options, lr=None, max_iter=1))[1]


def _descend(
    task: tasks.Task, job: tasks.Job, dataset: Dataset, options: OptimizerOptions
) -> tuple[Descent, float | None]:
    """The descent and, where the optimizer has a rate, one that works."""
    from lightning.pytorch.callbacks import LambdaCallback

    pipeline, rows = task.start(job, dataset)
    descent, working = Descent(options.name, options.lr), list[float | None]()
    started = time.perf_counter()

    def record(_: Any, learner: Any, *__: Any) -> None:
        """An optimizer's own cost may be a mean over batches. Taking J is not on its clock."""
        nonlocal started
        paused, objective = time.perf_counter(), learner.solver.objective
        descent.seconds.append(paused - started)
        descent.n_parameters = len(objective.theta)
        descent.costs.append(Objective(objective.model, objective.rows).cost())
        started += time.perf_counter() - paused

    def suggest(_: Any, learner: Any) -> None:
        solver = learner.solver
        asked = solver.max_iter == 1 and "lr" in solver.uses
        reached = solver.objective.theta
        working.append(solver.working_rate() if asked else None)
        solver.objective.theta = reached  # the search may have ended on a rate that diverges

    recorder = LambdaCallback(
        on_train_start=record, on_train_epoch_end=record, on_train_end=suggest
    )
    try:
        descent.status = (
            replace(job, optimizer=options, callbacks=[lambda: recorder])
            .fit(pipeline.model, rows)
            .status
        )
    except DivergenceError:
        return descent, None
    return descent, working[0]


def _around(rate: float) -> list[float]:
    """The course's 0.001, 0.003, 0.01, … from well below this rate to well above."""
    middle = round(2 * math.log10(rate))
    return [float(f"{_STEPS[step % 2]}e{step // 2}") for step in range(middle - 4, middle + 4)]
