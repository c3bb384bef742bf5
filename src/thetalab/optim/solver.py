"""What `optimizer=NAME` stands for, and how one is chosen."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch.optim import Optimizer

from thetalab.errors import DivergenceError, UserError
from thetalab.linalg.sparse import Matrix
from thetalab.memory import require_memory
from thetalab.models import Model, Network
from thetalab.optim.objective import Objective
from thetalab.optim.options import OptimizerOptions
from thetalab.optim.rows import Rows
from thetalab.registry import Registry

_STALL_EPOCHS = 50
_USUAL_EPOCHS = 30


class Work(NamedTuple):
    """About how many multiplications a fit makes: in one step, and in all."""

    step: float
    total: float


class Solver:
    """A way to minimise an Objective: the constructor starts, then `step`, `optimality`, `finish`.

    An exact solver states those four, and starts `costs` with J at the first θ. A gradient method
    has a torch optimizer do the stepping: see full_batch.py and mini_batch.py.

    Args:
        objective: The model's J on its training rows.
        options: The settings, such as `max_iter` and `tol`.

    Examples:
        >>> from thetalab.models import Linear
        >>> from thetalab.optim import Objective, OptimizerOptions, Rows
        >>> class Descent(Solver):
        ...     def step(self):
        ...         self.objective.theta -= self.options.lr * self.objective.cost_and_gradient()[1]
        ...         return self.objective.cost()
        >>> objective = Objective(Linear(1), Rows.of(torch.ones(1, 1), [2.0]))
        >>> objective.cost(), Descent(objective, OptimizerOptions(lr=0.25)).step()
        (2.0, 0.5)
    """

    #: Which of the options that only some solvers have it reads, such as lr.
    uses: tuple[str, ...] = ()
    #: Whether it works when a group shares the rows, and when they are streamed.
    distributes = streams = False
    #: The attributes that, with the model, decide the next epoch. With None, a resumed fit starts
    #: over.
    checkpointed: tuple[str, ...] | None = None
    default_max_iter = 1000
    #: Whether a step is only some of the rows, and whether Lightning takes its gradient for it.
    takes_batches = is_automatic = False
    #: How many float64 copies of θ it holds at the most.
    weight_copies = 12

    def __init__(self, objective: Objective, options: OptimizerOptions) -> None:
        self.objective, self.options, self.device = objective, options, objective.rows.x.device
        self.max_iter = int(options.max_iter or self.default_max_iter)
        double = objective.parameters[0].dtype == torch.float64
        self.tol = (1e-8 if double else 1e-4) if options.tol is None else float(options.tol)
        #: J before the first epoch and after each one.
        self.costs: list[float] = []
        #: For per-row updates, the mean cost of each 1,000 rows before their updates.
        self.trace: list[float] = []
        #: Set when another epoch cannot lower J.
        self.stuck = False

    def step(self) -> float:
        """Make one epoch's progress and return J."""
        raise NotImplementedError

    def optimality(self) -> float | None:
        """About (J − J*)/J, free of the columns' scale, or None without a test."""
        return None

    def finish(self) -> float:
        """Leave the model ready to save, and return its J."""
        model = self.objective.model
        with torch.no_grad():
            self.objective.drop_redundancy()
            self.objective.on_all_rows(lambda rows: model.conclude(rows.x, rows.y, rows.weight))
        return self.objective.cost()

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
        return Work(step, step * min(options.max_iter or cls.default_max_iter, _USUAL_EPOCHS))

    @classmethod
    def state_bytes(cls, size: int) -> int:
        """The memory that it needs for so many parameters."""
        return 8 * cls.weight_copies * size

    @classmethod
    def rows_per_step(
        cls, count: int, device: torch.device, options: OptimizerOptions
    ) -> int | None:
        """The size of the batches that it wants, or None for all the rows at once."""
        return None

    @property
    def epochs(self) -> int:
        return max(len(self.costs) - 1, 0)

    @property
    def patience(self) -> int:
        """The epochs without a lower validation error after which to stop, unless one is given."""
        return max(10, self.max_iter // 4)

    @cached_property
    def optimizer(self) -> Optimizer:
        """What `configure_optimizers` returns."""
        return _InPlace(self.objective.parameters, {"lr": 1.0})

    def update(self, optimizer: Optimizer, batch: Rows) -> float:
        """Take a step through `optimizer`, by which Lightning counts steps, and return J."""
        optimizer.step(lambda: self.costs.append(self.step()))  # type: ignore[arg-type, return-value]
        return self.costs[-1]

    def stalled(self) -> bool:
        """Whether recent epochs closed under a thousandth of what remains."""
        if self.stuck:
            return True
        if len(self.costs) <= _STALL_EPOCHS or (left := self.optimality()) is None:
            return False
        earlier, recent = self.costs[:-_STALL_EPOCHS], self.costs[-_STALL_EPOCHS:]
        return min(earlier) - min(recent) <= 1e-3 * min(left, 1) * abs(self.costs[-1])

    def refuse_nan(self) -> None:
        """Say why J or ∇J is not finite at the current θ, which no learning rate has caused."""
        if cause := self.objective.cause_of_nan():
            raise nan_error(cause)

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps: tensors and plain values only."""
        return {
            name: getattr(self, name) for name in ("costs", "stuck", *(self.checkpointed or ()))
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from a `state_dict`. The model has been restored already."""
        for name in ("costs", "stuck", *(self.checkpointed or ())):
            setattr(self, name, state[name])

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


class _InPlace(Optimizer):
    """For a solver that writes the parameters itself, in the closure."""

    def step(self, closure: Any = None) -> Any:
        return closure()


def nan_error(cause: str) -> DivergenceError:
    remedy = "Fill in or drop those values"
    if not cause.startswith("the rows"):
        remedy = (
            "Look for an overflow, or a log, root or division at 0 or below; the Trainer's "
            "detect_anomaly names the operation. Scale the features and the target"
        )
    return DivergenceError(f"Training reached NaN: {cause}. {remedy}.")


def row_work(model: Model, x: Matrix) -> float:
    """About how many multiplications the model makes for one row."""
    if not x.dtype.is_floating_point:  # indices, which look up a few weights at scattered places
        return 10 * model.working_width(x)
    filled = 1 if isinstance(x, torch.Tensor) else len(x.values) / max(math.prod(x.shape), 1)
    uses = model.uses_of_a_weight() if isinstance(model, Network) else 1
    return filled * uses * sum(parameter.numel() for parameter in model.parameters())


_solvers = Registry[type[Solver]]("optimizer", "thetalab.optim", "solvers")
register = _solvers.register


def candidates(options: OptimizerOptions, model: Model) -> list[type[Solver]]:
    """The solvers that these options may mean, best first. The rows decide among them."""
    names = model.optimizers or ["lbfgs"] if options.name == "auto" else [options.name]
    return [_solvers[name] for name in (["adam"] if options.algorithm else names)]


def choose_solver(
    options: OptimizerOptions, model: Model, rows: Rows, processes: int = 1
) -> tuple[str, type[Solver]]:
    """The solver that the options ask for, or a ValueError that says why it cannot train the model.

    Args:
        options: Their `name` or `algorithm` chooses, and "auto" takes the model's best.
        model: What is to be trained.
        rows: The training rows.
        processes: How many share the rows.

    Returns:
        The solver's name and its class.

    Examples:
        >>> from thetalab.models import Linear
        >>> from thetalab.optim import OptimizerOptions, Rows
        >>> rows = Rows.of(torch.ones(5, 2), torch.ones(5))
        >>> choose_solver(OptimizerOptions(), Linear(2, l1=1), rows)[0]
        'proximal'
    """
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
        require_memory(solver.state_bytes(size), f"Training {size:,} weights by {name}", remedy)
    return algorithm.__name__ if isinstance(algorithm, type) else algorithm or name, solver
