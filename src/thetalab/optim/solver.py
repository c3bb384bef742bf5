"""What the training loop needs from an optimizer, and how one is chosen by name."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from thetalab.errors import UserError
from thetalab.linalg.sparse import Matrix
from thetalab.memory import require_memory
from thetalab.models import Model, Network
from thetalab.optim.objective import Objective
from thetalab.optim.options import OptimizerOptions
from thetalab.optim.rows import Rows
from thetalab.registry import Registry

_STALL_PASSES = 50
_USUAL_PASSES = 30


class Work(NamedTuple):
    """About how many multiplications a fit makes: in one step, and in all."""

    step: float
    total: float


class Solver(torch.optim.Optimizer):
    """Minimises an Objective. Unless it `takes_batches`, its `step` is one pass over all rows.

    A subclass implements `advance` and `gap`, and starts `costs` with J at the first θ.
    """

    #: Which of the options that only some solvers have it reads, such as lr.
    uses: tuple[str, ...] = ()
    #: Whether it works when a group shares the rows, and when they are streamed.
    distributes = streams = False
    #: The attributes that, with the model, decide the next pass. With None, a resumed fit starts
    #: over.
    remembered: tuple[str, ...] | None = None
    default_max_iter = 1000
    #: Whether a step is only some of the rows, and whether Lightning takes its gradient for it.
    takes_batches = is_automatic = False
    steps_per_pass = 1
    #: How many float64 copies of θ it holds at the most.
    vectors = 12

    def __init__(self, objective: Objective, options: OptimizerOptions) -> None:
        super().__init__(objective.parameters, {})
        self.objective, self.options, self.device = objective, options, objective.rows.x.device
        #: What Lightning steps, and a scheduler sets the rate of.
        self.optimizer: torch.optim.Optimizer = self
        self.max_iter = int(options.max_iter or self.default_max_iter)
        double = objective.parameters[0].dtype == torch.float64
        self.tol = (1e-8 if double else 1e-4) if options.tol is None else float(options.tol)
        #: J before the first pass and after each one.
        self.costs: list[float] = []
        #: For per-row updates, the mean cost of each 1,000 rows before their updates.
        self.trace: list[float] = []
        #: Set when another pass cannot lower J.
        self.stuck = False

    @classmethod
    def refusal(cls, model: Model, rows: Rows) -> str | None:
        """Why it cannot train this model on these rows, if it cannot."""
        return None

    @classmethod
    def suits(cls, model: Model, rows: Rows) -> bool:
        """Whether optimizer=auto may choose it."""
        return cls.refusal(model, rows) is None

    @classmethod
    def work(cls, model: Model, rows: Rows, options: OptimizerOptions) -> Work:
        """What device=auto goes by. The model has not been prepared yet."""
        step = 2 * rows.count * row_work(model, rows.x)  # J and ∇J
        return Work(step, step * min(options.max_iter or cls.default_max_iter, _USUAL_PASSES))

    @property
    def passes(self) -> int:
        return max(len(self.costs) - 1, 0)

    def steps(self, shuffle: int) -> Iterator[Rows]:
        """The rows of each step of a pass. Each value of `shuffle` has its own order."""
        yield self.objective.rows

    def step(self, closure: Any = None, batch: Rows | None = None) -> None:  # type: ignore[override]
        self.costs.append(self.advance())

    def end_pass(self) -> None:
        """Add J to `costs`, if the steps have not."""

    def advance(self) -> float:
        """Make one pass and return J."""
        raise NotImplementedError

    def gap(self) -> float | None:
        """The optimality test's value, free of the columns' scale, or None without a test."""
        raise NotImplementedError

    def stalled(self) -> bool:
        """Whether recent passes closed under a thousandth of what remains."""
        if self.stuck:
            return True
        if len(self.costs) <= _STALL_PASSES or (gap := self.gap()) is None:
            return False
        earlier, recent = self.costs[:-_STALL_PASSES], self.costs[-_STALL_PASSES:]
        return min(earlier) - min(recent) <= 1e-3 * min(gap, 1) * abs(self.costs[-1])

    def finish(self) -> float:
        """Leave the model ready to save, and return its J."""
        model = self.objective.model
        with torch.no_grad():
            self.objective.drop_redundancy()
            self.objective.on_all_rows(lambda rows: model.conclude(rows.x, rows.y, rows.weight))
        return self.objective.cost()

    def snapshot(self) -> dict[str, Any]:
        """What a checkpoint keeps: tensors and plain values only."""
        return {name: getattr(self, name) for name in ("costs", "stuck", *(self.remembered or ()))}

    def restore(self, snapshot: dict[str, Any]) -> None:
        """Go on from a snapshot. The model has been restored already."""
        for name in ("costs", "stuck", *(self.remembered or ())):
            setattr(self, name, snapshot[name])

    def working_rate(self) -> float | None:
        """A learning rate to suggest after divergence."""
        return None

    def details(self) -> dict[str, Any]:
        """Facts about the fit for result.json."""
        return {}

    def relative(self, excess: float) -> float:
        """An amount of J as a share of J. A perfect fit is measured against rounding error."""
        if self.stuck and excess <= 10 * math.ulp(self.costs[0]):
            return 0.0
        floor = torch.finfo(self.objective.parameters[0].dtype).eps ** 0.75 * abs(self.costs[0])
        return excess / max(abs(self.costs[-1]), floor, math.ulp(0))


def row_work(model: Model, x: Matrix) -> float:
    """About how many multiplications the model makes for one row."""
    if not x.dtype.is_floating_point:  # indices, which look up a few weights at scattered places
        return 10 * model.working_width(x)
    filled = 1 if isinstance(x, torch.Tensor) else len(x.values) / max(math.prod(x.shape), 1)
    uses = model.uses_of_a_weight() if isinstance(model, Network) else 1
    return filled * uses * sum(parameter.numel() for parameter in model.parameters())


_solvers = Registry[type[Solver]]("optimizer", "thetalab.optim", "solvers")
register = _solvers.register


def choose_solver(
    options: OptimizerOptions, model: Model, rows: Rows, processes: int = 1
) -> tuple[str, type[Solver]]:
    """The name and class of the solver that the options ask for, if it can train this model."""
    name, algorithm = options.name, options.algorithm
    if algorithm:
        if name in _solvers and name not in ("adam", "mini_batch"):
            raise UserError(f"optimizer={name} is no torch optimizer. Leave its algorithm out.")
        name = "adam"
    elif name == "auto":
        able = (n for n in model.optimizers if not options.augment or "augment" in _solvers[n].uses)
        general = "adam" if options.augment else "lbfgs"
        name = next((n for n in able if _solvers[n].suits(model, rows)), general)
    solver = _solvers[name]
    if reason := solver.refusal(model, rows):
        raise UserError(f"optimizer={name} cannot train this model: {reason}. Use optimizer=auto.")
    if processes > 1 and not solver.distributes:
        raise UserError(
            f"optimizer={name} cannot run in several processes, as its steps are not sums over "
            "rows. Use trainer.devices=1, or another optimizer."
        )
    if rows.stream is not None and not solver.streams:
        raise UserError(f"optimizer={name} needs all rows in memory. Use optimizer=mini_batch.")
    options.refuse_unused(name, solver.uses)
    if rows.x.device.type == "cpu":
        size = sum(parameter.numel() for parameter in model.parameters())
        remedy = "Use a smaller model, fewer features or classes, or optimizer=mini_batch."
        require_memory(8 * solver.vectors * size, f"Training {size:,} weights by {name}", remedy)
    return algorithm.__name__ if isinstance(algorithm, type) else algorithm or name, solver
