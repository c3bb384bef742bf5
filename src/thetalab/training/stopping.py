"""When training stops, and why."""

import math
from typing import Any, NoReturn

import torch
from lightning.pytorch import Callback, Trainer

from thetalab.errors import DivergenceError
from thetalab.optim import Objective, Solver
from thetalab.training.result import Status

_CLOSE_ENOUGH = 1e-3  # a fit that ends this near its optimum needs no warning


class BestOnValidation:
    """Remembers the weights with the lowest validation error."""

    def __init__(self, validation: Objective, patience: int) -> None:
        self.validation, self.patience = validation, patience
        self.errors: list[float] = []
        self.best_pass = 0
        self._weights: dict[str, torch.Tensor] = {}

    def exhausted(self) -> bool:
        """Score the pass just made, and say whether patience has run out."""
        model = self.validation.model.eval()
        self.errors.append(self.validation.error())
        model.train()
        if not self.best_pass or self.errors[-1] < self.errors[self.best_pass - 1]:
            self.best_pass = len(self.errors)
            self._weights = {name: value.clone() for name, value in model.state_dict().items()}
        return len(self.errors) - self.best_pass >= self.patience

    def snapshot(self) -> tuple[Any, ...]:
        return self.errors, self.best_pass, self._weights

    def restore(self, snapshot: tuple[Any, ...]) -> None:
        self.errors, self.best_pass, self._weights = snapshot

    def go_back(self) -> bool:
        """Go back to the best weights, and say whether they differ from the last."""
        self.validation.model.load_state_dict(self._weights)
        return self.best_pass < len(self.errors)


class Stopping(Callback):
    """Applies the tests after each pass, and settles the outcome at the end."""

    def __init__(self, solver: Solver, best: BestOnValidation | None) -> None:
        self.solver, self.best = solver, best
        self.status: Status = "max_iter"
        self.gap: float | None = None
        self.objective = math.nan
        self.interruption: BaseException | None = None

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        solver = self.solver
        if self._has_risen(solver.costs[-1], times=1e6):
            self._diverge()
        exhausted = self.best is not None and self.best.exhausted()
        trainer.should_stop = len(solver.costs) > solver.max_iter  # a resumed fit gets here early
        if solver.tol == 0:
            return
        self.gap = solver.gap()
        if self.gap is not None and self.gap <= solver.tol:
            self.status = "converged"
        elif exhausted:
            self.status = "early_stopped"
        elif solver.stalled():
            self.status = "stalled"
        trainer.should_stop |= self.status != "max_iter"

    def on_train_end(self, *_: Any) -> None:
        solver, model = self.solver, self.solver.objective.model
        if self._has_risen(solver.costs[-1], times=1):
            self._diverge()
        if solver.tol == 0:
            self.gap = solver.gap()
        if self.best is not None and self.best.go_back():
            self.status, self.gap = "early_stopped", None
        model.eval()
        self.objective = solver.finish()
        finite = all(parameter.isfinite().all() for parameter in model.parameters())
        if not finite or self._has_risen(self.objective, times=1):
            self._diverge()

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        self.interruption = exception

    @property
    def fell_short(self) -> bool:
        far = self.gap is not None and not self.gap <= _CLOSE_ENOUGH and self.solver.tol > 0
        return self.status == "stalled" or (self.status == "max_iter" and far)

    def message(self) -> str:
        solver, passes = self.solver, len(self.solver.costs) - 1
        after = f"after {passes:,} {'pass' if passes == 1 else 'passes'}"
        if self.status == "early_stopped" and self.best is not None:
            kept = f"pass {self.best.best_pass:,}, where validation error was lowest"
            return f"Stopped {after}, and kept the weights of {kept}."
        test = "" if self.gap is None else f" (optimality {self.gap:.1e}, tol {solver.tol:g})"
        if self.status == "converged":
            return f"Converged {after}{test}."
        remedies = "Scale the features or raise the regularisation"
        if "lr" in solver.uses:
            rate = ", leave lr unset" if solver.options.lr else ""
            remedies = f"Scale the features{rate} or use optimizer=auto"
        if self.status == "stalled":
            return f"Stalled {after}: J barely falls but is not at an optimum{test}. {remedies}."
        advice = f" {remedies}, or raise max_iter." if self.fell_short else ""
        return f"Stopped at max_iter, {after}{test}.{advice}"

    def _has_risen(self, cost: float, times: float) -> bool:
        first = self.solver.costs[0]
        return not math.isfinite(cost) or cost - first > times * abs(first) + 1e-12

    def _diverge(self) -> NoReturn:
        costs = self.solver.costs
        cause = f"J went from {costs[0]:.4g} to {costs[-1]:.4g} by pass {len(costs) - 1}"
        rate = self.solver.working_rate() if math.isfinite(costs[0]) else None
        remedy = "Scale the features and the target"
        if rate is not None:
            remedy = f"Try a learning rate of lr={rate:.1g}, or leave lr unset to have one chosen"
        raise DivergenceError(f"Training diverged: {cause}. {remedy}.")
