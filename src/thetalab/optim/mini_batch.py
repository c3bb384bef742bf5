"""Updates from a few rows at a time: which torch optimizer, at what rate, for how many epochs."""

import inspect
import math
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from thetalab.errors import UserError, unknown
from thetalab.models import Model, Network, is_affine
from thetalab.optim.line_search import Descent, natural_rate
from thetalab.optim.objective import Objective
from thetalab.optim.optimality import GradientSolver
from thetalab.optim.options import OptimizerOptions
from thetalab.optim.rows import Rows
from thetalab.optim.solver import Work, register, row_work
from thetalab.randomness import generator

_WORK = 6e10  # multiply-adds that a fit is planned to take: a few seconds on two cores
_UPDATE_WORK = 1e7  # what the overhead of one update is worth
_FEWEST_EPOCHS, _MOST_EPOCHS = 4, 200
_ADAMS_MEMORY = 1000  # updates: 1/(1 − β₂) for torch's β₂
_WARM_UP = 0.15  # of all updates
_ENDLESS_WARM_UP = 30  # updates, where their number is not known
_STAND_IN_RATE = 1e-3  # until there are rows to try rates on
_TRIALS = 60
_LEARNED = 0.003  # of a batch's first loss
_GPU = torch.device("cuda")
_ADAMS = (torch.optim.Adam, torch.optim.AdamW)
_NO_PLAIN_GRADIENT = (torch.optim.LBFGS, torch.optim.SparseAdam, Descent)


@register("mini_batch")
class MiniBatch(GradientSolver):
    """θ ← θ − α∇J, with J estimated from `batch_size` rows. Lightning makes the updates.

    A given rate stays constant unless `decay` or a scheduler is set. Without one, the rate rises
    briefly to a peak found by trial and then falls to 0, which takes out the batches' noise.
    """

    uses: tuple[str, ...] = (
        *("lr", "batch_size", "decay", "compile"),
        *("arguments", "scheduler", "augment"),
    )
    checkpointed = (*GradientSolver.checkpointed, "rate", "updates", "awaits_trial")
    takes_batches = is_automatic = True
    weight_copies = 7
    algorithm, trial_updates = "SGD", 40
    #: Where a running average of the weights is kept, the share of it that an update leaves.
    average_memory: float | None = None

    def __init__(self, objective: Objective, options: OptimizerOptions) -> None:
        super().__init__(objective, options)
        rows, group, count = objective.rows, objective.group, objective.count
        # With an optimality test, J and ∇J are worth a second look at the rows after each epoch.
        # Distorted rows have another optimum, which the test would not recognise.
        self._tested = objective.is_complete and is_affine(objective.model) and not options.augment
        order = torch.randperm(len(rows), generator=generator())
        self._drawn = rows[order[:2048].to(rows.x.device)]
        if objective.is_complete:
            self.costs.append(self.evaluate() if self._tested else self._mean(self._sample_cost()))

        self.batch_size = self.rows_per_update(count, self.device, options)
        self.updates_per_epoch = math.ceil(count / self.batch_size)
        self.max_iter = int(options.max_iter or (self.choose_epochs() if count else _MOST_EPOCHS))
        #: In the whole fit. It is infinite while that is not known.
        self.updates: float = self.max_iter * self.updates_per_epoch or math.inf
        if objective.is_complete and group.size > 1 and self.batch_size < 2 * group.size:
            raise UserError(f"{group.size} processes need batch_size={2 * group.size} or more.")

        self.rate, self.awaits_trial = options.lr or _STAND_IN_RATE, False
        self._scheduled = not (options.lr or options.decay or options.scheduler)
        self.first_theta = objective.theta
        self._before_epoch: dict[str, Tensor] | None = None
        #: Whether the last epoch reached NaN, and was undone.
        self.undid_nan = False

    @classmethod
    def work(cls, model: Model, rows: Rows, options: OptimizerOptions) -> Work:
        row, size = row_work(model, rows.x), cls.rows_per_update(rows.count, _GPU, options)
        suggested = model.epochs(rows.count) if isinstance(model, Network) else None
        # More than the fewest are planned only for a few seconds.
        epochs = options.max_iter or suggested or _FEWEST_EPOCHS
        return Work(3 * row * size, 3 * row * rows.count * epochs)  # forward, and twice back

    @classmethod
    def rows_per_update(cls, count: int, device: torch.device, options: OptimizerOptions) -> int:
        size = int(options.batch_size or _batch_size(count, on_gpu=device.type != "cpu"))
        return min(size, count or size)

    @classmethod
    def rows_per_step(cls, count: int, device: torch.device, options: OptimizerOptions) -> int:
        return cls.rows_per_update(count, device, options)

    def loss(self, batch: Rows) -> Tensor:
        """J as this batch sees it. Nothing here waits for a GPU."""
        estimate = _compiled_estimate() if self.options.compile else Objective.estimate
        return estimate(self.objective, batch)

    def gradient_unit(self) -> float:
        """The size of `loss` before any update, to which its gradients are in proportion."""
        return abs(self.costs[0] if self.costs else self._sample_cost())

    def choose_epochs(self) -> int:
        objective, model = self.objective, self.objective.model
        if isinstance(model, Network) and (suggested := model.epochs(objective.count)):
            return suggested
        row = objective.group.gather(row_work(model, objective.rows.x))[0]  # one plan for all
        work = self.updates_per_epoch * self.update_work() + objective.count * row
        return int(min(max(_WORK // work, _FEWEST_EPOCHS), _MOST_EPOCHS))

    def update_work(self) -> float:
        return _UPDATE_WORK

    def plan(self, steps: float, rows_per_step: float) -> None:
        """Spread the schedule over this many of the Trainer's steps."""
        self.updates = steps

    @cached_property
    def optimizer(self) -> Optimizer:
        self.rate = self.options.lr or self.choose_rate()
        return self.make_optimizer(self.rate)

    def make_optimizer(self, rate: float) -> Optimizer:
        kind = _torch_optimizer(self.options.algorithm or self.algorithm)
        arguments: dict[str, Any] = {}
        if kind in _ADAMS and self.costs and 0 < (cost := abs(self.costs[0])) < 1e-4:
            arguments["eps"] = 1e-8 * cost  # the usual ε would drown the gradient of so small a J
        arguments |= self.usual_arguments() | self.options.arguments
        if fuses := _can_fuse(kind, self.objective, arguments):
            arguments["fused"] = True
        try:
            optimizer = kind(self.parameter_groups(rate), lr=rate, **arguments)
        except (TypeError, ValueError, RuntimeError) as error:
            raise UserError(f"{kind.__name__} refused its arguments: {error}") from error
        if kind is torch.optim.SGD and fuses and arguments.get("momentum"):
            optimizer.register_step_pre_hook(_start_momentum)
        # A fused kernel would take over the unscaling of gradients, which then cannot be clipped.
        optimizer._step_supports_amp_scaling = False
        return optimizer

    def parameter_groups(self, rate: float) -> list[dict[str, object]]:
        return [{"params": self.objective.parameters}]

    def usual_arguments(self) -> dict[str, Any]:
        return {}

    def own_scheduler(self) -> LRScheduler | None:
        if self.options.lr and not self.options.decay:
            return None
        return _Schedule(self.optimizer, self._share_of_rate)

    def rate_at(self, update: Any) -> Any:
        """α for the update of this number, or for each of a tensor of them."""
        if not self._scheduled:
            return self.rate / (1 + update / (self.options.decay or math.inf))
        share = (update + 0.5) / self.updates
        rising, falling = share / _WARM_UP, (1 - share) / (1 - _WARM_UP)
        if self.updates == math.inf:
            rising, falling = (update + 0.5) / _ENDLESS_WARM_UP, 1 - share
        if isinstance(share, Tensor):
            return self.rate * rising.minimum(falling).clamp(min=0)
        return self.rate * max(min(rising, falling), 0)

    def choose_rate(self) -> float:
        return self._rate_by_trial()

    def working_rate(self) -> float:
        return self._rate_by_trial() / 4

    def scale_rate(self, factor: float) -> None:
        self.rate *= factor
        for settings in self.optimizer.param_groups:
            for name in {"lr", "initial_lr", "max_lr", "min_lr"} & settings.keys():
                settings[name] *= factor

    @property
    def can_undo(self) -> bool:
        """A rate of our own choosing must not diverge, so an epoch that does is taken back."""
        return not self.options.lr and "optimizer" in vars(self)

    def begin_epoch(self) -> None:
        """Keep the weights to go back to. Only the first call in an epoch does anything."""
        if self._before_epoch is None and self.can_undo:
            state = self.objective.model.state_dict()
            self._before_epoch = {name: tensor.clone() for name, tensor in state.items()}

    def end_epoch(self, mean_loss: Callable[[], float]) -> None:
        """Add J to `costs`. Without a test, the mean over the epoch's batches stands for it."""
        cost = self.evaluate() if self._tested else self._mean(mean_loss())
        # The first cost of an incomplete objective is that of one batch, which may be an easy one.
        allowed = abs(self.costs[0]) * (1 if self.objective.is_complete else 10)
        self.undid_nan = False
        if self._before_epoch is not None and not cost - self.costs[0] <= allowed:
            self.objective.model.load_state_dict(self._before_epoch)
            if not math.isfinite(cost):
                self.undid_nan = True
                self.refuse_nan()
            self.optimizer.state.clear()
            self.scale_rate(1 / 4)
            cost = self.evaluate() if self._tested else self.costs[-1]
        self.costs.append(cost)
        self._before_epoch = None

    def optimality(self) -> float | None:
        return super().optimality() if self._tested else None

    def stalled(self) -> bool:
        return not self._scheduled and super().stalled()

    def finish(self) -> float:
        if self.objective.is_complete:
            return super().finish()
        with torch.no_grad():
            self.objective.drop_redundancy()
            rows = self.objective.rows
            self.objective.model.conclude(rows.x, rows.y, rows.weight)
        return self.costs[-1]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"batch_size": self.batch_size}

    def details(self) -> dict[str, Any]:
        return {"lr": self.rate, "batch_size": self.batch_size} if "optimizer" in vars(self) else {}

    @torch.enable_grad()
    def run(self, rows: Rows, rates: Tensor, optimizer: Optimizer) -> Tensor:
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

    def _rate_by_trial(self) -> float:
        """Each process tries on its own rows, and all take the lowest of their rates."""
        objective, rows = self.objective, self.objective.rows
        self.awaits_trial = not len(rows)
        if self.awaits_trial:
            return _STAND_IN_RATE
        # A short fit is not made to wait for trials that are longer than it is.
        updates = int(min(self.trial_updates, max(self.updates / 2, MiniBatch.trial_updates)))
        order = torch.randint(len(rows), (updates * self.batch_size,), generator=generator())
        # sgd takes all its trial's rows in one step.
        parts = order.to(self.device).split(self.batch_size if self.is_automatic else len(order))

        def cost_after(rate: float) -> float:
            objective.theta, optimizer = self.first_theta, self.make_optimizer(rate)
            for part in parts:
                rates = torch.full((len(part) // self.batch_size,), rate, dtype=torch.float64)
                self.run(rows[part], rates, optimizer)
            return self._sample_cost()

        as_found = {name: tensor.clone() for name, tensor in objective.model.state_dict().items()}
        objective.theta = self.first_theta
        cost, gradient = Objective(objective.model, self._sample).cost_and_gradient()
        if any(objective.group.gather(not math.isfinite(cost) or bool(gradient.isnan().any()))):
            self.refuse_nan()
        first, guess, enough = self._sample_cost(), natural_rate(cost, gradient), -math.inf
        if not objective.is_complete and first > 0:
            # A single batch is learned by heart the sooner the higher the rate. So the search
            # comes from below, and takes the lowest rate that nearly does it.
            guess, enough = guess / 3**6, _LEARNED * first
        rate = best_rate(cost_after, first, guess, enough)
        objective.model.load_state_dict(as_found)
        objective.model.zero_grad()
        return min(objective.group.gather(rate))

    @property
    def _sample(self) -> Rows:
        return self._drawn if self.objective.is_complete else self.objective.rows[:2048]

    def _share_of_rate(self, update: int) -> float:
        return self.rate_at(update) / self.rate

    def _mean(self, cost: float) -> float:
        return sum(self.objective.group.gather(cost)) / self.objective.group.size

    @torch.no_grad()
    def _sample_cost(self) -> float:
        return float(self.objective.estimate(self._sample))


@register("adam")
class Adaptive(MiniBatch):
    """The same with Adam, or with the torch optimizer that `algorithm` names."""

    algorithm, weight_copies = "Adam", 9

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


class _Schedule(LRScheduler):
    """LambdaLR, for an optimizer that may gain parameter groups, as in fine-tuning."""

    def __init__(self, optimizer: Optimizer, share: Callable[[int], float]) -> None:
        self._share = share
        super().__init__(optimizer)

    def get_lr(self) -> list[float | Tensor]:
        groups, before = self.optimizer.param_groups, self._share(max(self.last_epoch - 1, 0))
        peaks = [group.setdefault("initial_lr", group["lr"] / (before or 1)) for group in groups]
        return [peak * self._share(self.last_epoch) for peak in peaks]

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in super().state_dict().items() if name != "_share"}


def best_rate(
    cost_after: Callable[[float], float], first_cost: float, guess: float, enough: float = -math.inf
) -> float:
    """The rate after which a short trial ends lowest, found from `guess` in steps of three.

    Of the rates whose cost is as low as `enough`, it is the lowest.
    """

    @cache
    def score(power: int) -> float:
        cost = cost_after(guess * 3.0**power)
        return max(cost, enough) if math.isfinite(cost) else math.inf

    power = next((p for p in range(0, -_TRIALS, -1) if score(p) <= first_cost), -_TRIALS)
    # Beside a large target, float32 rounds away all that a low rate achieves.
    moves = next((p for p in range(power, _TRIALS) if score(p) != first_cost), power)
    power = moves if score(moves) < first_cost else power
    for direction in (1, -1):
        while abs(power) < _TRIALS and score(power + direction) < score(power):
            power += direction
    while power > -_TRIALS and score(power) == enough == score(power - 1):
        power -= 1
    return guess * 3.0**power


@cache
def _compiled_estimate() -> Callable[[Objective, Rows], Tensor]:
    """A function is compiled and no module wrapped, so nothing that is saved or pickled changes."""
    return torch.compile(Objective.estimate)


def _can_fuse(kind: type[Optimizer], objective: Objective, arguments: dict[str, Any]) -> bool:
    """Whether one kernel can make the whole update. It takes only dense, real tensors."""
    return (
        kind in (*_ADAMS, torch.optim.SGD)
        and not {"fused", "foreach", "differentiable", "dampening"} & arguments.keys()
        and objective.rows.x.device.type in ("cpu", "cuda", "mps")
        and all(p.is_floating_point() and p.is_contiguous() for p in objective.parameters)
        and not any(getattr(part, "sparse", None) is True for part in objective.model.modules())
    )


def _start_momentum(optimizer: Optimizer, *_: object) -> None:
    """Fused SGD fails on a parameter that gets its first gradient later than the others."""
    for group in optimizer.param_groups:
        for weight in group["params"]:
            if "momentum_buffer" not in (state := optimizer.state[weight]):
                state["momentum_buffer"] = torch.zeros_like(weight)


def _batch_size(m: int, on_gpu: bool) -> int:
    if m < 50_000:
        return min(max(m // 16, 16), 256)
    # A GPU takes thousands of rows in the time of one, but an epoch still needs its updates.
    return min(max(m // 200, 512), 8192) if on_gpu else 512


def _torch_optimizer(algorithm: str | type[Optimizer]) -> Any:
    known = dict(inspect.getmembers(torch.optim, inspect.isclass))
    del known["Optimizer"]
    if isinstance(algorithm, str) and algorithm not in known:
        raise unknown("algorithm", algorithm, known)
    kind = known[algorithm] if isinstance(algorithm, str) else algorithm
    if issubclass(kind, _NO_PLAIN_GRADIENT):
        raise UserError(f"{kind.__name__} takes no plain batch gradient. Try optimizer=lbfgs.")
    return kind
