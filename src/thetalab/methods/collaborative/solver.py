"""Alternating least squares: with the items fixed, J is a ridge regression for each user."""

from typing import Any

import torch
from torch import Tensor

from thetalab.methods.collaborative.coupled import CoupledRegressions
from thetalab.methods.collaborative.regressions import RankingRegressions, RatingRegressions
from thetalab.models import Model, same_objective
from thetalab.models.base import OBJECTIVE
from thetalab.models.collaborative import Collaborative
from thetalab.models.factors import Factorisation
from thetalab.models.ranking import Ranking
from thetalab.optim.objective import Objective
from thetalab.optim.options import OptimizerOptions
from thetalab.optim.rows import Rows
from thetalab.optim.solver import Solver, register

_GROWTH = 1.05
_OVER_RELAXATION = 1.4
_LARGEST_REUSED_BLOCK = 31 * 2**20


@register("als")
class ALS(Solver):
    """An epoch improves all users at once, and all items: in a ranking, the shorter side first."""

    default_max_iter = 200
    distributes = True
    checkpointed = ("_sizes",)
    weight_copies = 3

    @torch.no_grad()
    def __init__(self, objective: Objective, options: OptimizerOptions) -> None:
        super().__init__(objective, options)
        assert isinstance(objective.model, Factorisation)
        self._model = objective.model
        # glibc unmaps freed blocks until it has seen a larger one freed. Without this one, which is
        # never touched, every temporary would be paged in afresh.
        torch.empty(_LARGEST_REUSED_BLOCK, dtype=torch.uint8, device="cpu")
        kind = _regressions_for(self._model)
        self._first, self._second = kind(objective, 0), kind(objective, 1)
        if isinstance(self._second, RankingRegressions) and not self._second.is_diagonal:
            self._first, self._second = self._second, self._first
        self._sizes = [0.0]
        self.costs.append(self._cost())

    @classmethod
    def refusal(cls, model: Model, rows: Rows) -> str | None:
        methods = (*OBJECTIVE, "products")
        own = any(same_objective(model, kind, methods) for kind in (Collaborative, Ranking))
        return None if own else "it solves the objectives of model=collaborative only"

    @torch.no_grad()
    def step(self) -> float:
        alternates = bool(self._model.items.factors.numel())
        # Each side goes past its own minimum, to where the other's reply will draw it. Along a
        # parabola, J still falls for any factor below 2.
        relaxation = _OVER_RELAXATION if alternates and self.epochs else 1
        self._first.improve(relaxation)
        if alternates:
            self._change_basis()
        if alternates or self._model.items.bias is not None:
            self._second.improve(relaxation)
        self._sizes.append(float(self._model.users.factors.norm()))
        return self._cost()

    def optimality(self) -> float:
        # Factors of 0 are a saddle, where J is flat too. Small ones that still grow are leaving it.
        if self._sizes[-1] > _GROWTH * self._sizes[-2]:
            return 1.0
        return self.relative(max(self.costs[-2] - self.costs[-1], 0))

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._cost()

    @torch.no_grad()
    def finish(self) -> float:
        was_put_back = float(self._model.users.factors.norm()) != self._sizes[-1]
        return self._cost() if was_put_back or not self._sizes[-1] else self.costs[-1]

    def _cost(self) -> float:
        """J, from the errors that the next turn needs anyway."""
        losses = self.objective.group.total(self._first.measure())
        return float(losses + self._first.penalty()) / self.objective.m

    def _change_basis(self) -> None:
        """Move to ΘM, XM⁻ᵀ, which leaves every θ·x as it is."""
        first, second = self._first.side, self._second.side
        of_first, of_second = _balanced(torch.stack(self._first.grams()).double())
        if isinstance(self._model, Ranking):
            # A rotation changes no penalty, and this one makes the first's Gram matrix diagonal.
            gram = of_first.T @ (first.factors.T @ first.factors).double() @ of_first
            rotation = torch.linalg.eigh(gram.nan_to_num())[1]
            of_first, of_second = of_first @ rotation, of_second @ rotation
        first.transform(of_first)
        second.transform(of_second)


def _regressions_for(model: Factorisation) -> type[RankingRegressions | RatingRegressions]:
    if isinstance(model, Ranking):
        return RankingRegressions
    return RatingRegressions if model.users.implicit_factors is None else CoupledRegressions


def _balanced(grams: Tensor) -> tuple[Tensor, Tensor]:
    """M and M⁻ᵀ for the least penalty, from the two matrices whose traces are penalised.

    Alternation alone creeps along this valley for dozens of epochs. The new columns are also
    orthogonal, which suits a diagonal preconditioner.
    """
    diagonals = grams.diagonal(dim1=1, dim2=2)
    diagonals += 1e-5 * diagonals.amax(1, keepdim=True)  # columns that have died away stay put
    (left, _), failed = torch.linalg.cholesky_ex(grams)
    if failed.any() or not grams.isfinite().all():
        same = torch.diag(torch.ones_like(diagonals[0]))
        return same, same
    squares, u = torch.linalg.eigh(left.T @ grams[1] @ left)
    roots = squares**0.25
    return torch.linalg.solve_triangular(left.T, u, upper=True) * roots, left @ u / roots
