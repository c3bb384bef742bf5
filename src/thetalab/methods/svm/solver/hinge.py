"""What the two exact solvers of the support vector machine share: batches, and the duality gap."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from thetalab.errors import UserError
from thetalab.methods.svm.solver.margins import Point, Problems, packed
from thetalab.models import SVM, Model, same_objective
from thetalab.optim.objective import Objective
from thetalab.optim.options import OptimizerOptions
from thetalab.optim.rows import Rows
from thetalab.optim.solver import Solver, Work

_PATIENCE = 10  # rounds without progress before a problem is given up


@dataclass
class Round:
    """Where a batch stands: a primal point with its ‖θ‖², and a feasible a with ‖Σ aᵢxᵢ‖²."""

    point: Point
    norm: Tensor
    a: Tensor
    dual_norm: Tensor


class HingeSolver(Solver):
    """Keeps, for each two-class problem, the lowest primal and the highest dual value so far.

    The optimum lies between them, and the model always holds the weights of the lowest primal.
    Problems are solved in batches. An epoch is one round if a single batch holds them all, and
    otherwise one batch, which gets up to `max_iter` rounds.
    """

    default_max_iter = 2000

    def __init__(self, objective: Objective, options: OptimizerOptions) -> None:
        super().__init__(objective, options)
        if options.early_stopping:
            raise UserError("The exact SVM solvers cannot stop early. Use optimizer=adam for that.")
        assert isinstance(objective.model, SVM) and objective.rows.y is not None
        # A group shares the features. Each process keeps every row's label, cost and multiplier.
        of_all_rows = partial(objective.group.interleave, count=objective.count)
        self.model, self.y = objective.model, of_all_rows(objective.rows.y.flatten().long())
        if options.tol is None:
            self.tol = 1e-6 if self.model.weight.dtype == torch.float64 else 1e-4
        weight = objective.rows.weight
        self.row_cost = torch.full_like(self.y, self.model.C, dtype=torch.float64)
        self.row_cost *= 1 if weight is None else of_all_rows(weight)
        self.is_support = torch.zeros_like(self.y, dtype=torch.bool)

        sides = self.model.problems.sides
        sizes = torch.bincount(self.y, minlength=sides.shape[1])
        size = self.batch_size(int((sides.abs() * sizes).sum(1).max()))
        batches = -(-len(sides) // max(size, 1))
        self.batches = torch.arange(len(sides), device=sides.device).tensor_split(batches)
        self.max_rounds = self.max_iter
        if batches > 1:
            self.max_iter = batches
        self.primal = self.row_cost.new_zeros(len(sides))
        self.dual = torch.zeros_like(self.primal)
        with torch.no_grad():
            for ids in self.batches:
                self._start(ids)
        self.costs.append(self._cost())
        self._progress, self._gave_up = self._run(), False

    @classmethod
    def refusal(cls, model: Model, rows: Rows) -> str | None:
        return None if same_objective(model, SVM) else "it solves only the SVM's own objective"

    @classmethod
    def work(cls, model: Model, rows: Rows, options: OptimizerOptions) -> Work:
        assert isinstance(model, SVM)
        if model.landmarks is None:
            return super().work(model, rows, options)
        values = rows.x if isinstance(rows.x, Tensor) else rows.x.values
        # Besides its product, each kernel value takes part in many rounds.
        total = (values.numel() + 1000 * len(rows)) * (model.n_landmarks or len(rows) / 3)
        return Work(total / 30, total)

    def batch_size(self, rows: int) -> int:
        """How many problems of this many rows to solve together."""
        raise NotImplementedError

    def rounds(self, problems: Problems, active: Tensor) -> Iterator[Round]:
        """Ever better points. `active`, (B,), is cleared in place as problems are solved."""
        raise NotImplementedError

    def weights(self, problems: Problems, theta: Tensor) -> Tensor:
        """A round's θ as rows of the model's `weight`."""
        raise NotImplementedError

    def raise_precision(self) -> bool:
        """Go over to float64, and say whether that changed anything."""
        return False

    @torch.no_grad()
    def step(self) -> float:
        next(self._progress, None)
        return self._cost()

    def optimality(self) -> float:
        """The largest relative duality gap among the problems."""
        return float(self._gaps().max())

    def stalled(self) -> bool:
        return self.stuck

    def finish(self) -> float:
        self._progress.close()
        self.model.support = self.is_support.nonzero()[:, 0].cpu()
        return self._cost()

    def details(self) -> dict[str, Any]:
        primal, dual = float(self.primal.sum()), float(self.dual.sum())
        return {
            "duality_gap": self.optimality(),
            "primal_objective": primal,
            "dual_objective": dual,
        }

    def _run(self) -> Any:
        for ids in self.batches:
            for _ in self._solve(ids):
                if len(self.batches) == 1:
                    yield
            if ids is not self.batches[-1]:
                yield
        self.stuck = self._gave_up

    def _solve(self, ids: Tensor) -> Iterator[None]:
        problems = self._problems(ids)
        active, support = self._gaps()[ids] > self.tol, torch.zeros_like(problems.rows).bool()
        earlier_support = self.is_support
        history: list[tuple[Tensor, Tensor]] = []
        rounds = self.rounds(problems, active)
        for _ in range(self.max_rounds if active.any() else 0):
            latest = next(rounds)
            support = self._record(ids, problems, latest, active, support)
            self.is_support = earlier_support.index_fill(0, problems.rows[support], True)
            active &= self._gaps()[ids] > self.tol
            if not active.any():
                return
            history.append(((self.primal - self.dual)[ids].abs(), self.dual[ids]))
            if len(history) > _PATIENCE:
                (old_gap, old_dual), (gap, dual) = history.pop(0), history[-1]
                if not (active & ((gap < 0.999 * old_gap) | (dual > 1.001 * old_dual))).any():
                    if not self.raise_precision():
                        self._gave_up = True
                        return
                    self._start(ids[active])
                    rounds, history = self.rounds(problems, active), []
            yield

    def _record(
        self, ids: Tensor, problems: Problems, latest: Round, active: Tensor, support: Tensor
    ) -> Tensor:
        """Keep what this round improved, and return which rows support the best dual points."""
        point, dual = latest.point, problems.dual(latest.a, latest.dual_norm)
        # A hair's stretch lifts the rows that rounding left just inside the margin. With a large
        # C they would otherwise outweigh the whole penalty.
        stretch = 1 + min(self.tol, 1e-4) / 4
        plain, stretched = (problems.primal(s * point.h, s * s * latest.norm) for s in (1, stretch))
        primal = plain.minimum(stretched)
        scale = torch.ones_like(primal).where(plain <= stretched, stretch)
        lower, higher = active & (primal < self.primal[ids]), active & (dual > self.dual[ids])

        weight, bias = self.model.weight, self.model.bias
        found = self.weights(problems, point.theta * scale[:, None]).to(weight.dtype)
        weight[ids] = found.where(lower[:, None], weight[ids])
        bias[ids] = (point.bias * scale).to(bias.dtype).where(lower, bias[ids])
        self.primal[ids] = primal.where(lower, self.primal[ids])
        self.dual[ids] = dual.where(higher, self.dual[ids])
        return (latest.a != 0).where(higher[:, None], support)

    def _start(self, ids: Tensor) -> None:
        """The best constant output, which is already optimal where a side has no rows."""
        problems = self._problems(ids)
        bias = problems.best_constant()
        self.model.weight[ids], self.model.bias[ids] = 0, bias.to(self.model.bias.dtype)
        self.primal[ids] = problems.primal(bias[:, None], torch.zeros_like(bias))
        self.dual[ids] = 0

    def _problems(self, ids: Tensor) -> Problems:
        signs = self.model.problems.sides[ids][:, self.y]
        rows, real = packed((signs != 0) & (self.row_cost > 0))
        sign = signs.gather(1, rows).double()
        return Problems(rows, sign, self.row_cost[rows] * real, self.model.squared)

    def _gaps(self) -> Tensor:
        # A dual above the primal is rounding error, or an invalid kernel: its size counts too.
        return ((self.primal - self.dual).abs() / self.primal.abs()).where(self.primal != 0, 0)

    def _cost(self) -> float:
        return float(self.primal.sum()) / (self.model.C * self.objective.m)
