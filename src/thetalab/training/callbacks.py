"""When training stops and why, and which weights it ends on: the callbacks of a Learner."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, cast

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor, nn

from thetalab.errors import DivergenceError
from thetalab.linalg.precision import widest_float
from thetalab.optim import Solver
from thetalab.optim.mini_batch import MiniBatch
from thetalab.optim.solver import nan_error
from thetalab.training.data import rows_in
from thetalab.training.result import FitResult, Status

_CLOSE_ENOUGH = 1e-3  # a fit that ends this near its optimum needs no warning
_STEPS_BETWEEN_READS = 100  # where reading the loss would wait for a GPU or another process


class Convergence(Callback):
    """Logs each epoch's `cost`, stops at the optimum or on divergence, and sets `result`."""

    def __init__(self) -> None:
        self.status: Status | None = None
        self.optimality: float | None = None
        #: Where the weights of an earlier epoch were put back: which epoch, and why.
        self.kept: str | None = None
        self._started = time.perf_counter()
        self._total: Tensor | float = 0.0
        self._steps = 0

    def on_train_batch_end(
        self, trainer: Trainer, learner: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        loss = outputs if isinstance(outputs, Tensor) else (outputs or {}).get("loss")
        if loss is not None:
            self._total = self._total + loss.to(widest_float(loss.device))
            self._steps += 1
            if not learner.solver.objective.is_complete:
                self._watch_batch(learner, batch)
        if trainer.is_last_batch:  # before validation, which must see the epoch's outcome
            self._end_epoch(learner)

    def on_train_epoch_end(self, trainer: Trainer, learner: Any) -> None:
        self._end_epoch(learner)  # if a limit on steps or time has cut it short
        trainer.should_stop |= self.status is not None

    def on_train_end(self, trainer: Trainer, learner: Any) -> None:
        if not (solver := learner.solver).costs:
            return
        if _has_risen(solver, solver.costs[-1], times=1) or getattr(solver, "undid_nan", False):
            _diverge(solver)
        status = self.status or "stopped"
        if self.kept is not None:
            status, self.optimality = "early_stopped", None
        elif solver.tol == 0:
            self.optimality = solver.optimality()
        with _evaluating(learner.model):
            objective = solver.finish()
        finite = all(parameter.isfinite().all() for parameter in learner.model.parameters())
        if not finite or _has_risen(solver, objective, times=1):
            _diverge(solver, reached_nan=not (finite and math.isfinite(objective)))
        far = (
            self.optimality is not None and not self.optimality <= _CLOSE_ENOUGH and solver.tol > 0
        )
        fell_short = status == "stalled" or (status in ("max_iter", "stopped") and far)
        is_ours = "optimizer" in vars(solver)
        learner.result = FitResult(
            status=status,
            message=self._message(solver, status, fell_short),
            fell_short=fell_short,
            objective=objective,
            optimality=self.optimality,
            iterations=solver.epochs,
            seconds=time.perf_counter() - self._started,
            device="cpu" if solver.device.type == "cpu" else "gpu",
            optimizer=learner.optimizer_name if is_ours else type(trainer.optimizers[0]).__name__,
            costs=solver.costs,
            validation_errors=learner.validation_errors,
            trace=solver.trace,
            details=solver.details(),
            unused=solver.options.unused(solver.uses),
        )

    def _mean_loss(self, trainer: Trainer) -> float:
        """Lightning has divided each loss by the number of batches that it accumulates."""
        return float(self._total) / self._steps * trainer.accumulate_grad_batches

    def _watch_batch(self, learner: Any, batch: object) -> None:
        """An epoch may never end, and its batches cannot be read again to look for a cause."""
        solver, trainer, group = cast(MiniBatch, learner.solver), learner.trainer, learner.group
        is_quick = solver.device.type == "cpu" and group.size == 1
        if solver.costs and not is_quick and self._steps % _STEPS_BETWEEN_READS:
            return
        loss = sum(group.gather(self._mean_loss(trainer))) / group.size
        solver.costs = solver.costs or [loss]
        if math.isfinite(loss):
            return
        will_undo = solver.can_undo and trainer.num_training_batches < math.inf
        if (rows := rows_in(batch)) is not None and any(group.gather(rows.not_finite())):
            solver.objective.rows = rows
        elif will_undo and math.isfinite(solver.costs[0]):
            return
        solver.costs.append(loss)
        _diverge(solver)

    def _end_epoch(self, learner: Any) -> None:
        solver, trainer = learner.solver, learner.trainer
        if not self._steps:
            return
        if isinstance(solver, MiniBatch):
            solver.end_epoch(lambda: self._mean_loss(trainer))
            if trainer.num_training_batches == math.inf:  # now its length is known
                learner.plan_steps(self._steps)
        self._total, self._steps = 0.0, 0
        if _has_risen(solver, solver.costs[-1], times=1e6):
            _diverge(solver)
        self.status = "max_iter" if solver.epochs >= solver.max_iter else None
        if solver.tol > 0:
            self.optimality = solver.optimality()
            if self.optimality is not None and self.optimality <= solver.tol:
                self.status = "converged"
            elif solver.stalled():
                self.status = "stalled"
                if self.optimality is not None and math.isnan(self.optimality):
                    solver.refuse_nan()
        if learner.logs_steps or trainer.loggers or trainer.progress_bar_callback:
            learner.log_for_epoch({"cost": solver.costs[-1]})

    def _message(self, solver: Solver, status: Status, fell_short: bool) -> str:
        after = f"after {solver.epochs:,} {'pass' if solver.epochs == 1 else 'passes'}"
        left = self.optimality
        test = "" if left is None else f" (optimality {left:.1e}, tol {solver.tol:g})"
        remedies = "Scale the features or raise the regularisation"
        if "lr" in solver.uses:
            rate = ", leave lr unset" if solver.options.lr else ""
            remedies = f"Scale the features{rate} or use optimizer=auto"
        advice = f" {remedies}, or raise max_iter." if fell_short else ""
        if status == "max_iter" and left is None and solver.options.max_iter is None:
            return f"Finished its schedule, {after}."
        return {
            "converged": f"Converged {after}{test}.",
            "early_stopped": f"Stopped {after}, and kept the weights of {self.kept}.",
            "stalled": f"Stalled {after}: J barely falls but is not at an optimum{test}. "
            f"{remedies}.",
            "max_iter": f"Stopped at max_iter, {after}{test}.{advice}",
            "stopped": f"Stopped by a callback or a limit of the Trainer, {after}{test}.",
        }[status]


def _has_risen(solver: Solver, cost: float, times: float) -> bool:
    first = solver.costs[0]
    if not solver.objective.is_complete:  # the first cost is one batch's, and may be near 0
        first, times = first or 1.0, 1e6
    return not math.isfinite(cost) or cost - first > times * abs(first) + 1e-12


def _diverge(solver: Solver, reached_nan: bool = False) -> NoReturn:
    """The rows and the model are cleared of blame before the learning rate gets it."""
    costs, is_batched = solver.costs, isinstance(solver, MiniBatch)
    reached_nan |= getattr(solver, "undid_nan", False)
    if reached_nan or not math.isfinite(costs[-1]):
        if cause := solver.objective.bad_values():
            raise nan_error(cause)
        if isinstance(solver, MiniBatch):
            solver.objective.theta = solver.first_theta
            solver.refuse_nan()
        if not math.isfinite(costs[0]):
            raise nan_error(f"the loss is {costs[0]} at the first weights")
    last = "nan" if reached_nan else f"{costs[-1]:.4g}"
    cause = f"J went from {costs[0]:.4g} to {last} by pass {len(costs) - 1}"
    if is_batched and "optimizer" not in vars(solver):
        remedy = "Lower the learning rate"
    elif (rate := solver.working_rate()) is None:
        remedy = "Scale the features and the target"
    else:
        remedy = f"Try a learning rate of lr={rate:.1g}, or leave lr unset to have one chosen"
    if reached_nan or math.isnan(costs[-1]):
        remedy += ". If NaN comes at any rate, the Trainer's detect_anomaly names the operation"
    raise DivergenceError(f"Training diverged: {cause}. {remedy}.")


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    yield
    for module, mode in modes.items():
        module.training = mode


class BestWeights(Callback):
    """Ends a fit on the weights of its best epoch. Unlike ModelCheckpoint, it needs no folder."""

    def __init__(self, monitor: str = "val_error", mode: str = "min") -> None:
        self.monitor, self.sign = monitor, 1 if mode == "min" else -1
        self.best, self.best_epoch, self.weights = math.inf, 0, dict[str, Tensor]()

    def on_train_epoch_end(self, trainer: Trainer, learner: Any) -> None:
        value = self.sign * float(trainer.callback_metrics.get(self.monitor, math.nan))
        if value < self.best:
            self.best, self.best_epoch = value, learner.solver.epochs
            self.weights = {name: w.clone() for name, w in learner.model.state_dict().items()}

    def on_train_end(self, trainer: Trainer, learner: Any) -> None:
        if 0 < self.best_epoch < learner.solver.epochs:
            learner.model.load_state_dict(self.weights)
            watched = "validation error" if self.monitor == "val_error" else self.monitor
            extreme = "lowest" if self.sign > 0 else "highest"
            for callback in vars(trainer)["callbacks"]:
                if isinstance(callback, Convergence):
                    callback.kept = f"pass {self.best_epoch:,}, where {watched} was {extreme}"

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "best_epoch": self.best_epoch, "weights": self.weights}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)


class RunningAverage(Callback):
    """Shows an average of the weights between epochs, for a solver that has an `average_memory`.

    Lightning's WeightAveraging copies the whole module, with its rows, and shows the average only
    during validation, so that checkpoints and BestWeights would keep other weights than it scored.
    """

    def __init__(self) -> None:
        #: The average during an epoch, and the optimizer's own weights between epochs.
        self.aside: list[Tensor] = []
        self.shows_average, self.updates = False, 0
        self._memory: float | None = None

    def on_train_start(self, trainer: Trainer, learner: Any) -> None:
        solver = learner.solver
        self._memory = getattr(solver, "average_memory", None)
        self._weights, self._last_step = solver.objective.parameters, trainer.global_step
        if self._memory is not None:
            pairs = zip(self.aside or self._weights, self._weights, strict=True)
            self.aside = [part.detach().to(like.device, copy=True) for part, like in pairs]

    def on_train_batch_start(self, *_: object) -> None:
        if self.shows_average:
            self._swap()

    @torch.no_grad()
    def on_train_batch_end(self, trainer: Trainer, *_: object) -> None:
        if self._memory is None:
            return
        if trainer.global_step > self._last_step:
            self._last_step, self.updates = trainer.global_step, self.updates + 1
            share = max(1 - self._memory, 5 / (self.updates + 4))  # the random start soon fades
            for average, weight in zip(self.aside, self._weights, strict=True):
                average.lerp_(weight, share)
        if trainer.is_last_batch:
            self._swap()

    def on_train_epoch_end(self, *_: object) -> None:
        if self._memory is not None and not self.shows_average:
            self._swap()

    def state_dict(self) -> dict[str, Any]:
        names = ("aside", "shows_average", "updates") if self.aside else ()
        return {name: getattr(self, name) for name in names}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)

    @torch.no_grad()
    def _swap(self) -> None:
        for index, weight in enumerate(self._weights):
            shown, self.aside[index] = self.aside[index], weight.clone()
            weight.copy_(shown)
        self.shows_average = not self.shows_average
