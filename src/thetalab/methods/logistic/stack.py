"""Logistic regression at many values of λ, fitted as one model whose J is the sum of theirs.

One fit multiplies the rows by a few weights and spends its time waiting for memory. A stack makes
the same pass serve every λ, and finds the change of variables once.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.linalg import solve_triangular, vecdot
from torch.nn import functional as F

from thetalab.diagnostics.tuning import Optima
from thetalab.linalg.products import gram
from thetalab.linalg.sparse import Matrix
from thetalab.models import Logistic, Model, is_affine, same_objective
from thetalab.optim import Objective, OptimizerOptions, Rows, Solver
from thetalab.optim.solver import register
from thetalab.tasks import Job
from thetalab.training.result import FitResult

TOL = 1e-5
_MOST_FEATURES, _MOST_OUTPUTS = 2048, 2**25
_WIDEST_RANGE = 2000  # past which an outlier could fool float32, and the stack's simple test
_FEWEST_STACKED = 3
_WORTH_IT_ALONE = range(128, 2048)  # weights for which a Hessian is affordable, but dear
_STEPS, _MEMORY = 6, 8
_PER_MEMBER = "active theta ridge cost gradient slopes reach moves changes".split()  # noqa: SIM905


def fit_stacked(
    job: Job, models: dict[int, Logistic], train: Rows, optima: Optima
) -> dict[int, FitResult]:
    """The results of the models that converged in a stack. At λ = 0 there may be no optimum."""
    room, results = _room(models[0], train), {}
    penalised = [index for index, model in models.items() if model.l2 and not model.l1]
    alone = models[0].weight.numel() in _WORTH_IT_ALONE and models[0].n_features < 256
    if min(room, len(penalised)) < (1 if alone else _FEWEST_STACKED):
        return {}
    for start in range(0, len(penalised), room):
        members = penalised[start : start + room]
        stack = Stack([models[index] for index in members])
        key = f"{members} {stack.n_features}"
        if key in optima:
            stack.load_state_dict(optima[key])
        result = job.fit(stack, train)
        optima[key] = stack.state_dict()
        ends = zip(members, result.details["objectives"], result.details["converged"], strict=True)
        for index, cost, converged in ends:
            if converged:
                results[index] = replace(
                    result, status="converged", fell_short=False, objective=cost
                )
    return results


def _room(model: Model, rows: Rows) -> int:
    """How many such models one stack can hold."""
    x, plain = rows.x, is_affine(model) and same_objective(model, Logistic)
    if not (plain and isinstance(x, Tensor)) or model.n_features > _MOST_FEATURES:
        return 0
    if (x.amax(0) - x.amin(0)).max() > _WIDEST_RANGE:
        return 0
    return _MOST_OUTPUTS // (len(rows) * (model.n_classes or 1))


class Stack(Model):
    optimizers = ("stacked_lbfgs",)

    def __init__(self, members: Sequence[Logistic]) -> None:
        super().__init__(members[0].n_features, members[0].n_classes)
        self.members, self.registered = members, nn.ModuleList(members)

    def loss(self, x: Matrix, y: Tensor) -> Tensor:
        return torch.stack([member.loss(x, y) for member in self.members]).sum(0)

    def penalty(self) -> Tensor:
        return torch.stack([member.penalty() for member in self.members]).sum()


@register("stacked_lbfgs")
class StackedLBFGS(Solver):
    """L-BFGS for each member, in step. A member leaves the stack when it has converged.

    The rows are turned to their principal axes, which leaves ‖Θ‖ as it is and makes the Hessian
    nearly diagonal. With L members, k outputs and d = n + 1, θ is (L, k, d), and costs are m · J.
    """

    default_max_iter = 150

    def __init__(self, objective: Objective, options: OptimizerOptions) -> None:
        super().__init__(objective, options)
        rows, stack = objective.rows, objective.model
        assert isinstance(stack, Stack) and isinstance(rows.x, Tensor) and rows.y is not None
        self.tol, self.members = TOL, stack.members
        self.softmax = self.members[0].softmax
        self.mean = rows.x.mean(0)
        centred = rows.x - self.mean
        self.axes = torch.linalg.eigh(gram(centred).double()).eigenvectors
        self.x = F.pad((centred @ self.axes.to(centred.dtype)).float(), (0, 1), value=1.0)
        self.squares = self.x.square()
        self.y, self.weight = rows.y, None if rows.weight is None else rows.weight.float()

        self.active = torch.arange(len(self.members), device=self.x.device)
        self.theta = torch.stack([self._turned(member) for member in self.members])
        self.ridge = self.x.new_tensor([[[m.l2]] for m in self.members]).repeat(
            1, 1, self.x.shape[1]
        )
        self.ridge[..., -1] = 0
        # A start from other rows is kept only if it is better than none.
        warm, cold = (self._evaluate(theta)[0] for theta in (self.theta, 0 * self.theta))
        self.theta[~(warm < cold)] = 0
        self.cost, self.gradient, self.slopes = self._evaluate(self.theta)
        self.reach = torch.ones_like(self.cost, dtype=torch.float32)
        #: The last few steps, and what they changed in the gradient, (L, memory, k·d).
        self.moves = self.changes = self.theta.flatten(1)[:, None][:, :0]
        self.totals, self.excess = self.cost.clone(), torch.ones_like(self.cost)
        self.costs.append(float(self.totals.sum()) / objective.m)

    @classmethod
    def refusal(cls, model: Model, rows: Rows) -> str | None:
        return None if isinstance(model, Stack) else "it serves the search for λ only"

    @torch.no_grad()
    def step(self) -> float:
        """Measure the curvature, then take a few steps: one costs less than a turn of the loop."""
        self._measure_curvature()
        before = self.cost
        for _ in range(_STEPS):
            promised = self._step()
        # An approximate Hessian can flatter, so J must also have stopped falling.
        excess = (before - self.cost).maximum(promised) / self.cost
        self.totals[self.active], self.excess[self.active] = self.cost, excess
        self._retire(excess <= self.tol)
        return float(self.totals.sum()) / self.objective.m

    def optimality(self) -> float:
        return float(self.excess.max())

    def stalled(self) -> bool:
        return bool((self.reach < 1e-9).all())

    @torch.no_grad()
    def finish(self) -> float:
        self._retire(torch.ones_like(self.active, dtype=torch.bool))
        return self.costs[-1]

    def details(self) -> dict[str, Any]:
        costs = self.totals / self.objective.m
        return {"objectives": costs.tolist(), "converged": (self.excess <= self.tol).tolist()}

    def _evaluate(self, theta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each member's cost, its gradient, and ∂loss/∂h for each row, (L, k, m)."""
        h = (theta.flatten(0, 1) @ self.x.T).view(*theta.shape[:2], -1)
        with torch.enable_grad():
            losses = self.members[0].output_loss(h.requires_grad_(), self.y.expand(len(h), -1))
        (slopes,) = torch.autograd.grad(losses, h, torch.ones_like(losses))
        losses, weighted = losses.detach(), slopes
        if self.weight is not None:
            losses, weighted = losses * self.weight, slopes * self.weight
        pull = self.ridge * theta
        cost = losses.sum(1, dtype=torch.float64) + (pull * theta).sum((1, 2)) / 2
        return cost, pull + (weighted.flatten(0, 1) @ self.x).view_as(theta), slopes

    def _measure_curvature(self) -> None:
        """Each output's diagonal of the Hessian, about the mean of the rows that curve it."""
        bend = self.slopes.abs()
        bend = torch.addcmul(bend, bend, bend, value=-1).clamp_(min=1e-9).flatten(0, 1)
        bend = bend if self.weight is None else bend * self.weight
        sums, squares = ((bend @ x).view_as(self.theta) for x in (self.x, self.squares))
        self.centre = sums / sums[..., -1:]
        self.centre[..., -1] = 0
        self.diagonal = (squares - self.centre * sums).clamp_(min=0) + self.ridge

    def _direction(self) -> Tensor:
        """H⁻¹∇J, (L, k·d). Each loop of the two-loop recursion is one triangular system."""
        gradient, steps, changes = self.gradient.flatten(1), self.moves, self.changes
        if not steps.shape[1]:
            return self._precondition(gradient)
        products = steps @ changes.mT
        bends = products.diagonal(dim1=1, dim2=2)
        size = bends[:, -1] / vecdot(changes[:, -1], self._precondition(changes[:, -1]))
        bends.masked_fill_(bends == 0, 1)  # of the pairs that were left out

        shares = solve_triangular(products, steps @ gradient[..., None], upper=True)
        z = self._precondition(gradient - (shares.mT @ changes)[:, 0])
        z *= size.where(size > 0, 1)[:, None]
        left = bends[..., None] * shares - changes @ z[..., None]
        return z + (solve_triangular(products.mT, left, upper=False).mT @ steps)[:, 0]

    def _precondition(self, gradient: Tensor) -> Tensor:
        g = gradient.view_as(self.theta)
        z = torch.addcmul(g, g[..., -1:], self.centre, value=-1).div_(self.diagonal)
        z[..., -1] -= vecdot(z, self.centre)
        # Softmax ignores whatever all classes share, and only the penalty would pull that back.
        return (z - z.mean(1, keepdim=True) if self.softmax else z).flatten(1)

    def _step(self) -> Tensor:
        """Try one step for each member, and return the fall in cost that a whole one promises.

        A member whose cost does not fall stays put, and reaches less far next time.
        """
        direction = self._direction()
        promised = vecdot(direction, self.gradient.flatten(1)) / 2
        step = -self.reach[:, None] * direction
        theta = self.theta + step.view_as(self.theta)
        cost, gradient, slopes = self._evaluate(theta)
        self._remember(step, (gradient - self.gradient).flatten(1))
        fell = cost < self.cost
        if not fell.all():
            for new, old in zip(
                (theta, cost, gradient, slopes),
                (self.theta, self.cost, self.gradient, self.slopes),
                strict=True,
            ):
                new[~fell] = old[~fell]
        self.theta, self.cost, self.gradient, self.slopes = theta, cost, gradient, slopes
        self.reach = torch.where(fell, (4 * self.reach).clamp(max=1), self.reach / 4)
        return promised.abs()

    def _remember(self, step: Tensor, change: Tensor) -> None:
        """A step along which J did not curve upwards is kept as zeros."""
        curves = (vecdot(step, change) > 1e-20)[:, None]
        self.moves, self.changes = (
            torch.cat([past[:, 1 - _MEMORY :], new.where(curves, 0)[:, None]], dim=1)
            for past, new in ((self.moves, step), (self.changes, change))
        )

    def _retire(self, done: Tensor) -> None:
        """Give these members their weights, and go on without them."""
        if not done.any():
            return
        for index, theta in zip(self.active[done].tolist(), self.theta[done].double(), strict=True):
            member = self.members[index]
            member.weight.copy_(weight := theta[:, :-1] @ self.axes.T)
            member.bias.copy_(theta[:, -1] - weight @ self.mean.double())
        for name in _PER_MEMBER:
            setattr(self, name, getattr(self, name)[~done])

    @torch.no_grad()
    def _turned(self, member: Logistic) -> Tensor:
        weight = member.weight.double()
        return torch.column_stack(
            [weight @ self.axes, member.bias + weight @ self.mean.double()]
        ).float()
