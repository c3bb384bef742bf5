"""Gradient methods whose batch is all the rows: plain descent, L-BFGS, CG and Newton's method.

Each gives a plain optimizer a closure over J, and the change of variables in which to step.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch.optim import Optimizer

from thetalab.models import AffineModel, Model, is_affine
from thetalab.models.affine import arrange_for
from thetalab.models.base import overrides
from thetalab.optim.curvature import has_few_outputs, hessian_is_affordable
from thetalab.optim.line_search import (
    LBFGS,
    LONG,
    ConjugateGradient,
    Descent,
    Newton,
    Point,
    Variables,
    natural_rate,
)
from thetalab.optim.mini_batch import MiniBatch, best_rate
from thetalab.optim.objective import Objective
from thetalab.optim.optimality import GradientSolver, Scaling, Whitening, ends_at_corner
from thetalab.optim.options import OptimizerOptions
from thetalab.optim.rows import Rows
from thetalab.optim.solver import register

_HISTORY_NUMBERS = 10**8  # the most that L-BFGS keeps, unless four steps take more
_AUTO_PARAMETERS = 128  # up to here, a Hessian costs about as much as a gradient
_TALL, _STRIDE = 2**17, 16  # from so many rows, Newton's method begins on every sixteenth
_ROUGH_TOL, _ROUGH_EPOCHS = 1e-3, 8


class GradientDescent(Descent):
    """θ ← θ − α∇J. If `adaptive`, α is Barzilai and Borwein's, halved until J falls."""

    def iterate(self, point: Point, variables: Variables) -> bool:
        settings = self.param_groups[0]
        theta, cost, gradient = point.theta, point.cost, point.gradient
        if not settings.get("adaptive"):
            point.move_to(theta - settings["lr"] * gradient)
            return True
        for _ in range(60):
            if point.move_to(theta - settings["lr"] * gradient) < cost:
                change = gradient - point.gradient
                bend = float(gradient @ change)
                settings["lr"] *= bend / float(change @ change) if bend > 0 else 2
                return True
            settings["lr"] /= 2
        point.move_to(theta)
        return False


class FullBatch(GradientSolver):
    """An epoch is one iteration of `algorithm` on J."""

    algorithm: ClassVar[type[Descent]]

    def __init__(self, objective: Objective, options: OptimizerOptions) -> None:
        super().__init__(objective, options)
        arrange_for(objective.model, objective.rows.x)
        self.costs.append(self.evaluate())
        if self.gradient.isnan().any():
            self.refuse_nan()

    @cached_property
    def optimizer(self) -> Descent:
        return self.algorithm(self.objective.parameters, max_iter=1)

    def update(self, optimizer: Optimizer, batch: Rows) -> float:
        if self.stuck:
            optimizer.step(lambda: None)  # type: ignore[arg-type, return-value]
        else:
            self.stuck = not self.descend(optimizer)
        self.costs.append(self.cost)
        return self.cost

    def descend(self, optimizer: Optimizer) -> bool:
        """Step `self.optimizer`, as Lightning holds it, and say whether to go on."""
        raise NotImplementedError

    def iterate(self, optimizer: Any, is_projected: bool = False) -> bool:
        """One iteration, and whether J fell. `is_projected` keeps θ free of redundancy."""
        objective, before, is_known = self.objective, self.cost, True

        def closure() -> float:
            nonlocal is_known
            if not is_known:  # the first call is at the θ where the last iteration ended
                if is_projected:
                    objective.drop_redundancy()
                for parameter in objective.parameters:
                    parameter.grad = None
                self.evaluate()
            is_known = False
            parts = self.gradient.split_with_sizes([p.numel() for p in objective.parameters])
            for parameter, part in zip(objective.parameters, parts, strict=True):
                parameter.grad = torch.empty_like(parameter).copy_(part.view_as(parameter))
            return self.cost

        optimizer.step(closure, loss=objective.cost)
        return self.cost < before

    def newton_step(self, variables: Whitening | None) -> bool:
        if variables is None:
            return False
        newton = Newton(self.objective.parameters, max_iter=1)
        newton.restart(variables)
        return self.iterate(newton)

    def step_ahead(self) -> bool:
        """Newton's step under the curvature ahead, which no row that is about to flatten slows."""
        here = self.preconditioner()
        return not self.penalty_vouches(here) and self.newton_step(self.variables_ahead(here))


@register("full_batch")
class BatchDescent(FullBatch):
    """A given α stays constant, unless a scheduler changes it. Without one it is adaptive.

    That would stick at the hinge's corner, so there a rate found by trial falls to 0 instead.
    """

    algorithm = GradientDescent
    uses = ("lr", "scheduler")
    default_max_iter = 5000

    def __init__(self, objective: Objective, options: OptimizerOptions) -> None:
        super().__init__(objective, options)
        self._first_theta = objective.theta
        self.rate = options.lr or natural_rate(self.cost, self.gradient)
        self._given = bool(options.lr or options.scheduler)
        self._falling = not self._given and ends_at_corner(objective.model)
        if self._falling or (options.scheduler and not options.lr):
            self.rate = self.working_rate()
            objective.theta = self._first_theta
            self.evaluate()
        if self._falling:
            self.rate, self.max_iter = 2 * self.rate, int(options.max_iter or 2000)
        self._adaptive = not (self._given or self._falling)
        self.optimizer.param_groups[0].update(lr=self.rate, adaptive=self._adaptive)

    def descend(self, optimizer: Optimizer) -> bool:
        if self._falling:
            self.optimizer.param_groups[0]["lr"] = self.rate * (1 - self.epochs / self.max_iter)
        return self.iterate(optimizer) or not self._adaptive

    def optimality(self) -> float | None:
        return None if self._falling else super().optimality()  # at a corner ∇J does not vanish

    def working_rate(self) -> float:
        def cost_after(rate: float, steps: int = 20) -> float:
            self.objective.theta = self._first_theta
            self.evaluate()
            for _ in range(steps):
                self.objective.theta -= rate * self.gradient
                self.evaluate()
            return self.cost

        first_cost = cost_after(0, steps=0)
        return best_rate(cost_after, first_cost, natural_rate(first_cost, self.gradient)) / 2

    def details(self) -> dict[str, Any]:
        return {"lr": self.rate} if self._given else {}


@register("newton")
class NewtonSolver(FullBatch):
    """For affine models with few parameters, whose Hessian is measured in each epoch."""

    algorithm = Newton
    default_max_iter, needs_whole_hessian = 200, True
    _left = 1.0

    @classmethod
    def refusal(cls, model: Model, rows: Rows) -> str | None:
        if not is_affine(model):
            return "it needs a loss of xΘᵀ + θ₀ alone, as in linear and logistic regression"
        is_affordable = hessian_is_affordable(_size(model), rows.count)
        return None if is_affordable else "its Hessian is too large"

    @classmethod
    def suits(cls, model: Model, rows: Rows) -> bool:
        # Another penalty may have corners, where Newton's steps jam and L-BFGS goes on.
        smooth = not overrides(model, AffineModel, ["penalty"])
        small = is_affine(model) and has_few_outputs(model, rows.count)
        return smooth and small and _size(model) <= _AUTO_PARAMETERS and super().suits(model, rows)

    def descend(self, optimizer: Optimizer) -> bool:
        if not self.epochs and self.objective.count >= _TALL:
            self._start_from_sample()
        self.optimizer.restart(variables := self.preconditioner(fresh=True))
        self._left = self.estimate(variables)
        fell = self.iterate(optimizer)
        is_near = fell and self.tol < self._left <= self.tol**0.25
        if is_near and self.estimate(variables) <= self._left / 100:
            # The last digits need no new Hessian.
            goal = self.tol / 100  # since a step under an old one gains less
            while self._left > goal and (left := self.estimate(variables)) < self._left / 10:
                self._left = left
                self.iterate(self.optimizer)
        return (self.step_ahead() or fell) if self.refuted or not fell else fell

    def optimality(self) -> float:
        """From the estimate before the last step, which saves a Hessian."""
        if self.stuck:  # the step ahead has been tried, which says more than an estimate of it
            return self.estimate(self.preconditioner())
        return self.verified(self._left, self.preconditioner())

    def _start_from_sample(self) -> None:
        """Take the early steps on a few of the rows, and keep them if J is lower for all."""
        objective, rows = self.objective, self.objective.rows
        if rows.stream is not None:
            return
        sample = rows[torch.arange(0, len(rows), _STRIDE, device=self.device)]
        weight = sample.weighted(objective.parameters[0].new_full([len(sample)], _STRIDE))
        rough = Objective(objective.model, replace(sample, weight=weight), objective.group)
        if not rough.m:
            return
        start, before = objective.theta, (self.cost, self.gradient)
        solver = NewtonSolver(rough, replace(self.options, tol=_ROUGH_TOL))
        while not solver.stuck and solver._left > _ROUGH_TOL and solver.epochs < _ROUGH_EPOCHS:
            solver.update(solver.optimizer, sample)
        if self.evaluate() < before[0]:
            self.forget_variables()
        else:
            objective.theta, (self.cost, self.gradient) = start, before


class Whitened(FullBatch):
    """Its optimizer works in whitened variables, and starts anew when they are measured again."""

    _variables: Whitening | None = None

    def descend(self, optimizer: Optimizer) -> bool:
        if self.preconditioner() is not self._variables:
            self._restart()
        if not (fell := self.iterate(optimizer, is_projected=True)):
            self._restart()
            fell = self.iterate(self.optimizer, is_projected=True)
        if (self.refuted or not fell) and not isinstance(self._variables, Scaling):
            # The line search gives up on a step whose length is wrong by many powers of ten.
            fell = fell or self.newton_step(self.preconditioner())
            fell, self._variables = self.step_ahead() or fell, None
        return fell

    def optimality(self) -> float | None:
        variables = self._variables or self.preconditioner()
        if self.stuck:  # the step ahead has been tried, which says more than an estimate of it
            return self.estimate(variables)
        last_fall = self.relative(self.costs[-2:][0] - self.cost)
        fall = last_fall if variables.exact else self.recent_fall()
        if fall > self.tol:
            self.refuted = False
            return fall
        variables = self.preconditioner(fresh=True) if variables.exact else variables
        return self.verified(max(fall, self.estimate(variables)), variables)

    def forget_variables(self) -> None:
        super().forget_variables()
        self._variables = None
        self.optimizer.restart()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"goes_on": self._variables is self._preconditioner}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if state["goes_on"]:
            self.optimizer.variables = self._variables = self._preconditioner

    def _restart(self) -> None:
        self._variables = self.preconditioner(fresh=True)
        self.optimizer.restart(self._variables)


@register("lbfgs")
class WhitenedLBFGS(Whitened):
    """Its history is the shorter the more parameters there are."""

    algorithm, weight_copies = LBFGS, 13

    @staticmethod
    def history_size(size: int) -> int:
        return min(max(_HISTORY_NUMBERS // (2 * size or 1), 4), 20)

    @classmethod
    def state_bytes(cls, size: int) -> int:
        history = 2 * cls.history_size(size) * size * (4 if size > LONG else 8)
        return super().state_bytes(size) + history

    @cached_property
    def optimizer(self) -> Descent:
        steps = self.history_size(_size(self.objective.model))
        return LBFGS(self.objective.parameters, max_iter=1, history_size=steps)


@register("cg")
class WhitenedCG(Whitened):
    algorithm, weight_copies = ConjugateGradient, 18


def on_own_closure(solver: type[FullBatch]) -> type[MiniBatch]:
    """The solver's optimizer on a subclass's `training_step`, which Lightning makes the closure."""

    class OnOwnClosure(MiniBatch):
        can_undo = False

        def choose_rate(self) -> float:
            return 1.0

        def own_scheduler(self) -> None:
            return None

        def make_optimizer(self, rate: float) -> Optimizer:
            return solver.algorithm(self.objective.parameters, rate, max_iter=20)

    return MiniBatch if solver.algorithm is GradientDescent else OnOwnClosure


def _size(model: Model) -> int:
    return sum(parameter.numel() for parameter in model.parameters())
