"""Optimizers and rates side by side: J against epochs, and over the plane of two parameters."""

import copy
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from thetalab import tasks
from thetalab.data import Dataset
from thetalab.errors import DivergenceError, UserError
from thetalab.models import Model
from thetalab.optim import Objective, OptimizerOptions, Rows

if TYPE_CHECKING:
    from lightning.pytorch import Trainer

    from thetalab.training.learner import Learner

MOST_DESCENTS = 60
_STEPS = (1, 3)
#: In a path, and along each side of the grid.
MOST_POINTS, SIDE = 1000, 48
MOST_ROWS = 5000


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


@dataclass
class Route:
    label: str
    #: θ at the start and after each step, (steps + 1, 2).
    points: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))
    diverged: bool = True


@dataclass
class Landscape:
    #: The value of `features.scale`.
    scale: str
    #: The two parameters, a bias first.
    names: list[str]
    #: The grid's values of each, (2, SIDE), and J with a row for each value of the second.
    grid: np.ndarray
    costs: np.ndarray
    minimum: np.ndarray
    routes: list[Route]


def landscapes(
    task: tasks.Task,
    job: tasks.Job,
    dataset: Dataset,
    optimizers: Sequence[str],
    rates: Sequence[float] | None,
) -> list[Landscape]:
    """Before and after scaling, for a model with two parameters.

    Rates stay constant, as in the lectures. Those that were given are for the job's own scaling.
    They would not suit the other, where each optimizer takes one that works.
    """
    own = job.features.scale or "standard"
    rates = rates or ([job.optimizer.lr] if job.optimizer.lr else None)
    scales = ("none", "standard" if own == "none" else own)
    return [
        landscape(task, _scaled(job, scale), dataset, optimizers, rates if scale == own else None)
        for scale in scales
    ]


def landscape(
    task: tasks.Task,
    job: tasks.Job,
    dataset: Dataset,
    optimizers: Sequence[str],
    rates: Sequence[float] | None,
) -> Landscape:
    job = job.quiet()
    best, objective = _follow(task, replace(job, optimizer=OptimizerOptions()), dataset)
    routes = []
    for optimizer in optimizers:
        options = replace(job.optimizer, name=optimizer)
        tried: Sequence[float | None] | None = rates
        for rate in tried or [_rounded(working_rate(task, job, dataset, options))]:
            steady = replace(job, optimizer=replace(options, lr=rate))
            routes.append(_follow(task, steady, dataset)[0])

    minimum = best.points[-1]
    seen = np.concatenate([best.points[:1], *(r.points for r in routes if not r.diverged)])
    grid, order = _grid_round(minimum, seen), _bias_first(objective.model)
    x = objective.rows.x
    sample = objective.rows[torch.arange(0, len(x), len(x) // MOST_ROWS + 1, device=x.device)]

    @torch.no_grad()
    def cost(theta: Sequence[float]) -> float:
        objective.theta = torch.tensor(theta, dtype=torch.float64)[order]
        return float(objective.estimate(sample))

    costs = np.array([[cost([across, up]) for across in grid[0]] for up in grid[1]])
    names = [_names(objective.model)[place] for place in order]
    return Landscape(job.features.scale or "standard", names, grid, costs, minimum, routes)


def _follow(task: tasks.Task, job: tasks.Job, dataset: Dataset) -> tuple[Route, Objective]:
    """A fit's path, and the J that it descended."""
    from lightning.pytorch.callbacks import LambdaCallback

    pipeline, rows = task.start(job, dataset)
    points: list[torch.Tensor] = []
    at_start: list[tuple[Model, Rows]] = []

    def slow_down(trainer: "Trainer", learner: "Learner", stage: str) -> None:
        """SGD makes many updates in a step, which would hide its wandering."""
        if job.optimizer.name == "sgd":
            updates = len(rows) * (job.optimizer.max_iter or 1)
            vars(trainer)["datamodule"].batch_size = updates // MOST_POINTS + 1

    def record(_: "Trainer", learner: "Learner", *__: object) -> None:
        objective = learner.solver.objective
        points.append(objective.theta)
        if not at_start:  # the end of a fit may reshape the model, as an SVM drops landmarks
            at_start.append((copy.deepcopy(objective.model), objective.rows))

    recorder = LambdaCallback(setup=slow_down, on_train_start=record, on_train_batch_end=record)
    route = Route(label_of(job.optimizer.name, job.optimizer.lr))
    with suppress(DivergenceError):
        replace(job, callbacks=[lambda: recorder]).fit(pipeline.model, rows)
        route.diverged = False
    objective = Objective(*at_start[0])
    kept = np.linspace(0, len(points) - 1, min(len(points), MOST_POINTS + 1)).round().astype(int)
    route.points = torch.stack(points).cpu().numpy()[kept][:, _bias_first(objective.model)]
    return route, objective


def _grid_round(minimum: np.ndarray, points: np.ndarray) -> np.ndarray:
    """It holds the points, and enough on every side of the minimum to show J's shape there."""
    reach = abs(points - minimum).max(0)
    if reach.max() <= 1e-4 * abs(minimum).max():  # the model starts at its minimum
        reach[:] = abs(minimum).max() / 2 or 1
    if not 1e-9 < reach.min() / reach.max() < 1 / 3:  # a square, in which a circle looks like one
        reach[:] = reach.max()
    low = np.minimum(points.min(0) - 0.15 * reach, minimum - 0.7 * reach)
    high = np.maximum(points.max(0) + 0.15 * reach, minimum + 0.7 * reach)
    half = reach * ((high - low) / reach).max() / 2
    return np.linspace((low + high) / 2 - half, (low + high) / 2 + half, SIDE, axis=1)


def _names(model: Model) -> list[str]:
    trained = [(name, p.numel()) for name, p in model.named_parameters() if p.requires_grad]
    return [name if size == 1 else f"{name}[{i}]" for name, size in trained for i in range(size)]


def _bias_first(model: Model) -> list[int]:
    return [1, 0] if "bias" in _names(model)[1] else [0, 1]


def _scaled(job: tasks.Job, scale: str) -> tasks.Job:
    return replace(job, features=replace(job.features, scale=scale))


def _rounded(rate: float | None) -> float | None:
    return rate and float(f"{rate:.1g}")
