"""Updates from a few shuffled rows at a time: plain descent, Adam, or any torch optimizer."""

import inspect
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from thetalab.errors import UserError, unknown
from thetalab.models import Model, Network, is_affine
from thetalab.optim.batches import batches, shared_batches
from thetalab.optim.gradient import GradientSolver
from thetalab.optim.objective import Objective
from thetalab.optim.options import OptimizerOptions
from thetalab.optim.rates import best_rate, natural_rate
from thetalab.optim.rows import Rows
from thetalab.optim.solver import Work, register, row_work
from thetalab.randomness import generator

_WORK = 6e10  # multiply-adds that a fit is planned to take: a few seconds on two cores
_UPDATE_WORK = 1e7  # what the overhead of one update is worth
_FEWEST_PASSES, _MOST_PASSES = 4, 200
_ADAMS_MEMORY = 1000  # updates: 1/(1 − β₂) for torch's β₂
_WARM_UP = 0.15  # of all updates
_NO_PLAIN_GRADIENT = (torch.optim.LBFGS, torch.optim.SparseAdam)


@register("mini_batch")
class MiniBatch(GradientSolver):
    """θ ← θ − α∇J, with J estimated from `batch_size` rows. Lightning makes the updates.

    A given rate stays constant unless `decay` or a scheduler is set. Without one, the rate rises
    briefly to a peak found by trial and then falls to 0, which takes out the batches' noise.
    """

    uses: tuple[str, ...] = (
        "lr",
        "batch_size",
        "decay",
        "compile",
        "arguments",
        "scheduler",
        "augment",
    )
    remembered = (*GradientSolver.remembered, "rate", "_seed", "_stretch")
    takes_batches = is_automatic = True
    vectors = 7
    algorithm, trial_updates = "SGD", 40

    def __init__(self, objective: Objective, options: OptimizerOptions) -> None:
        rows, group = objective.rows, objective.group
        # With an optimality test, J and ∇J are worth a second look at the rows after each pass.
        # Distorted rows have another optimum, which the test would not recognise.
        self._tested = is_affine(objective.model) and not options.augment
        self._seed = generator().initial_seed()
        order = torch.randperm(len(rows), generator=generator())
        self._sample = rows[order[:2048].to(rows.x.device)]
        super().__init__(objective, options)
        self.batch_size = min(self.choose_batch_size(), objective.count)
        if group.size > 1 and self.batch_size < 2 * group.size:
            raise UserError(f"{group.size} processes need batch_size={2 * group.size} or more.")
        self.steps_per_pass = updates = math.ceil(objective.count / self.batch_size)
        self.max_iter = int(options.max_iter or self.choose_passes())
        self.updates, self._stretch = self.max_iter * updates, 1.0

        self._first_theta = self._theta_before_pass = objective.theta
        self._scheduled = not (options.lr or options.decay or options.scheduler)
        self.rate = options.lr or self.choose_rate()
        self.optimizer = self.make_optimizer(self.rate)
        self._estimate = (
            torch.compile(objective.estimate) if options.compile else objective.estimate
        )
        self._batch_costs: list[Tensor] = []

    @classmethod
    def work(cls, model: Model, rows: Rows, options: OptimizerOptions) -> Work:
        row = row_work(model, rows.x)
        size = options.batch_size if "batch_size" in cls.uses else 1
        size = size or _batch_size(rows.count, on_gpu=True)
        suggested = model.passes(rows.count) if isinstance(model, Network) else None
        # More than the fewest are planned only for a few seconds.
        passes = options.max_iter or suggested or _FEWEST_PASSES
        return Work(3 * row * size, 3 * row * rows.count * passes)  # forward, and twice back

    def choose_batch_size(self) -> int:
        usual = _batch_size(self.objective.count, on_gpu=self.device.type == "cuda")
        return int(self.options.batch_size or usual)

    def choose_passes(self) -> int:
        objective, model = self.objective, self.objective.model
        if isinstance(model, Network) and (suggested := model.passes(objective.count)):
            return suggested
        row = objective.group.gather(row_work(model, objective.rows.x))[0]  # one plan for all
        work = self.steps_per_pass * self.update_work() + objective.count * row
        return int(min(max(_WORK // work, _FEWEST_PASSES), _MOST_PASSES))

    def choose_rate(self) -> float:
        return self._rate_by_trial()

    def parameter_groups(self, rate: float) -> list[dict[str, object]]:
        return [{"params": self.objective.parameters}]

    def usual_arguments(self) -> dict[str, Any]:
        return {}

    def update_work(self) -> float:
        return _UPDATE_WORK

    def make_optimizer(self, rate: float) -> torch.optim.Optimizer:
        kind = _torch_optimizer(self.options.algorithm or self.algorithm)
        fuses = kind in (torch.optim.Adam, torch.optim.AdamW)
        arguments: dict[str, Any] = {"fused": True} if fuses else {}
        if fuses and 0 < (cost := abs(self.costs[0])) < 1e-4:
            arguments["eps"] = 1e-8 * cost  # the usual ε would drown the gradient of so small a J
        arguments |= self.usual_arguments() | self.options.arguments
        try:
            optimizer = kind(self.parameter_groups(rate), lr=rate, **arguments)
        except (TypeError, ValueError, RuntimeError) as error:
            raise UserError(f"{kind.__name__} refused its arguments: {error}") from error
        # A fused kernel would take over the unscaling of gradients, which then cannot be clipped.
        optimizer._step_supports_amp_scaling = False
        return optimizer

    def own_scheduler(self, updates: int) -> LambdaLR:
        self.updates, first = updates, self.rate
        return LambdaLR(self.optimizer, lambda update: self.rate_at(update) / first)

    def rate_at(self, update: Any) -> Any:
        """α for the update of this number, or for each of a tensor of them."""
        if not self._scheduled:
            return self.rate / (1 + update / (self.options.decay or math.inf))
        share = (update + 0.5) / (self.updates * self._stretch)
        rising, falling = share / _WARM_UP, (1 - share) / (1 - _WARM_UP)
        if isinstance(share, Tensor):
            return self.rate * rising.minimum(falling).clamp(min=0)
        return self.rate * max(min(rising, falling), 0)

    def first_cost(self) -> float:
        return self.evaluate() if self._tested else self._mean(self._sample_cost())

    def steps(self, shuffle: int) -> Iterator[Rows]:
        # Seeded by the pass, so that a resumed run shuffles as an unbroken one does.
        seed = (self._seed * 1_000_003 + shuffle) % 2**32
        source, group = torch.Generator().manual_seed(seed), self.objective.group
        pieces = (
            (rows, torch.randperm(len(rows), generator=source).to(self.device))
            for rows in self.objective.pieces(shuffle=seed)
        )
        if group.size == 1:
            return batches(pieces, self.rows_per_step())
        return shared_batches(pieces, self.batch_size, group)

    def rows_per_step(self) -> int:
        return self.batch_size

    def batch_cost(self, batch: Rows) -> Tensor:
        """J as this batch sees it. Nothing here waits for a GPU."""
        cost = self._estimate(batch)
        self._batch_costs.append(cost.detach()[None])
        return cost

    def end_pass(self) -> None:
        seen, self._batch_costs = torch.cat(self._batch_costs), []
        cost = self.evaluate() if self._tested else self._mean(float(seen.double().mean()))
        if self.objective.rows.stream is not None:  # a group cuts each piece into batches apart
            self._stretch = len(seen) / math.ceil(self.objective.count / self.batch_size)
        if not self.options.lr and not cost - self.costs[0] <= abs(self.costs[0]):
            cost = self._undo_pass()  # a rate of our own choosing must not diverge
        self.costs.append(cost)
        self._theta_before_pass = self.objective.theta

    def run(self, rows: Rows, rates: Tensor, optimizer: torch.optim.Optimizer) -> Tensor:
        """One update for each rate, outside Lightning. Returns each batch's J from before it."""
        costs, size = [], math.ceil(len(rows) / len(rates))
        for index, rate in enumerate(rates.tolist()):
            optimizer.param_groups[0]["lr"] = rate
            optimizer.zero_grad()
            cost = self.objective.estimate(rows[index * size : (index + 1) * size])
            cost.backward()
            optimizer.step()
            costs.append(cost.detach())
        return torch.stack(costs)

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"batch_size": self.batch_size}

    def restore(self, snapshot: dict[str, Any]) -> None:
        super().restore(snapshot)
        self._theta_before_pass = self.objective.theta

    def gap(self) -> float | None:
        return super().gap() if self._tested else None

    def stalled(self) -> bool:
        return not self._scheduled and super().stalled()

    def working_rate(self) -> float:
        return self._rate_by_trial() / 4

    def details(self) -> dict[str, Any]:
        return {"lr": self.rate, "batch_size": self.batch_size}

    def _undo_pass(self) -> float:
        self.objective.theta, self.rate = self._theta_before_pass, self.rate / 4
        self.optimizer.state.clear()
        for settings in self.optimizer.param_groups:
            settings["lr"] /= 4
        return self.evaluate() if self._tested else self.costs[-1]

    def _rate_by_trial(self) -> float:
        """Each process tries on its own rows, and all take the lowest of their rates."""
        objective, theta = self.objective, self.objective.theta
        # A short fit is not made to wait for trials that are longer than it is.
        updates = min(self.trial_updates, max(self.updates // 2, MiniBatch.trial_updates))
        size = updates * self.batch_size
        order = torch.randint(len(objective.rows), (size,), generator=generator())
        parts = order.to(self.device).split(self.rows_per_step())

        def cost_after(rate: float) -> float:
            objective.theta, optimizer = self._first_theta, self.make_optimizer(rate)
            for part in parts:
                rates = torch.full((len(part) // self.batch_size,), rate, dtype=torch.float64)
                self.run(objective.rows[part], rates, optimizer)
            return self._sample_cost()

        objective.theta = self._first_theta
        guess = natural_rate(*Objective(objective.model, self._sample).cost_and_gradient())
        rate, objective.theta = best_rate(cost_after, self._sample_cost(), guess), theta
        return min(objective.group.gather(rate))

    def _mean(self, cost: float) -> float:
        return sum(self.objective.group.gather(cost)) / self.objective.group.size

    @torch.no_grad()
    def _sample_cost(self) -> float:
        return float(self.objective.estimate(self._sample))


@register("adam")
class Adaptive(MiniBatch):
    """The same loop round Adam, or round the torch optimizer that `algorithm` names."""

    algorithm, vectors = "Adam", 9

    def choose_rate(self) -> float:
        if (network := self._network()) is None or network.adam_rate is None:
            return super().choose_rate()
        # Larger batches are less noisy.
        return network.adam_rate * min(max(self.batch_size / 256, 1), 2)

    def usual_arguments(self) -> dict[str, Any]:
        network, is_short = self._network(), self._scheduled and self.updates < _ADAMS_MEMORY
        return {"betas": network.short_betas} if network and is_short else {}

    def _network(self) -> Network | None:
        """The model, if it may suggest Adam's settings."""
        model = self.objective.model
        return model if isinstance(model, Network) and not self.options.algorithm else None


def _batch_size(m: int, on_gpu: bool) -> int:
    if m < 50_000:
        return min(max(m // 16, 16), 256)
    # A GPU takes thousands of rows in the time of one, but a pass still needs its updates.
    return min(max(m // 200, 512), 8192) if on_gpu else 512


def _torch_optimizer(algorithm: str | type[torch.optim.Optimizer]) -> Any:
    known = dict(inspect.getmembers(torch.optim, inspect.isclass))
    del known["Optimizer"]
    if isinstance(algorithm, str) and algorithm not in known:
        raise unknown("algorithm", algorithm, known)
    kind = known[algorithm] if isinstance(algorithm, str) else algorithm
    if issubclass(kind, _NO_PLAIN_GRADIENT):
        raise UserError(f"{kind.__name__} takes no plain batch gradient. Try optimizer=lbfgs.")
    return kind
