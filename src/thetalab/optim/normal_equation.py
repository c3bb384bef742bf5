"""Least squares in one step: (XᵀX + λL)θ = Xᵀy, solved without ever forming XᵀX."""

from typing import Any

import torch
from torch import Tensor

from thetalab.models import Linear, Model
from thetalab.models.moments import column_moments, row_blocks
from thetalab.models.sparse import dense
from thetalab.optim.objective import Objective
from thetalab.optim.options import OptimizerOptions
from thetalab.optim.rows import Rows
from thetalab.optim.solver import Solver, register

_MAX_NUMBERS = 2**27  # in the triangular factor: 1 GiB
_AUTO_WORK = 2e11  # multiplications, beyond which L-BFGS is quicker


@register("normal_equation")
class NormalEquation(Solver):
    """QR of the centred columns, in float64. Redundant columns get the minimum-norm solution.

    A further pass, needed only where rounding shows in the gradient, refines the solution.
    """

    default_max_iter = 5
    _correction: Tensor

    def __init__(self, objective: Objective, options: OptimizerOptions) -> None:
        super().__init__(objective, options)
        self.costs.append(objective.cost())

    @classmethod
    def refusal(cls, model: Model, rows: Rows) -> str | None:
        if not isinstance(model, Linear):
            return "it solves linear regression only"
        if min(rows.x.shape) * rows.x.shape[1] > _MAX_NUMBERS:
            return f"{rows.x.shape[1]:,} features would need over 1 GiB"
        return None

    @classmethod
    def suits(cls, model: Model, rows: Rows) -> bool:
        m, n = rows.x.shape
        return super().suits(model, rows) and m * n * min(m, n) <= _AUTO_WORK

    def advance(self) -> float:
        first = len(self.costs) == 1
        self.objective.theta = self._solve() if first else self.objective.theta - self._correction
        cost, gradient = self.objective.cost_and_gradient()
        self.stuck = not first and cost >= self.costs[-1]

        # The Newton step that is left, and how much it would lower J.
        slope = self._basis.T @ (gradient[:-1] - self._mean * gradient[-1])
        whitened = torch.linalg.solve_triangular(self._factor.T, slope[:, None], upper=False)
        self._correction = self._parameters(whitened * self.objective.m, gradient[-1])
        self._excess = float(whitened.square().sum() * self.objective.m + gradient[-1] ** 2) / 2
        return cost

    def gap(self) -> float:
        return self.relative(self._excess)

    def details(self) -> dict[str, Any]:
        return {"rank": self._basis.shape[1]}

    def _solve(self) -> Tensor:
        rows: Any = self.objective.rows
        model: Any = self.objective.model
        self._mean, variance = column_moments(rows.x, rows.weight)
        target_mean, _ = column_moments(rows.y.flatten()[:, None], rows.weight)
        triangle = _triangle(rows, torch.cat([self._mean, target_mean]))

        # Rounding in a column is in proportion to its size before centring.
        sizes = ((variance + self._mean.square()) * self.objective.m).sqrt()
        noise = max(torch.finfo(rows.x.dtype).eps, 2e-16 * len(rows) ** 0.5) * len(sizes) ** 0.5
        self._basis = _row_space(triangle[:, :-1], sizes.where(sizes > 0, 1), noise)
        rank = self._basis.shape[1]
        ridge = model.l2**0.5 * torch.eye(rank, rank + 1, dtype=sizes.dtype, device=sizes.device)
        system = torch.cat([triangle[:, :-1] @ self._basis, triangle[:, -1:]], dim=1)
        reduced = torch.linalg.qr(torch.cat([system, ridge]), mode="r").R[:rank]
        self._factor = reduced[:, :rank]
        return self._parameters(reduced[:, rank:], target_mean[0])

    def _parameters(self, whitened: Tensor, level: Tensor) -> Tensor:
        """The unrolled θ from whitened weights and the output at the mean row."""
        weight = self._basis @ torch.linalg.solve_triangular(self._factor, whitened, upper=True)
        return torch.cat([weight[:, 0], level - self._mean @ weight])


def _triangle(rows: Any, mean: Tensor) -> Tensor:
    """R in the QR of [X y] less their means, built a block of rows at a time."""
    triangle = mean.new_empty(0, len(mean))
    for block in row_blocks(rows.x, min(len(mean), 256)):
        centred = torch.column_stack([dense(rows.x[block]), rows.y[block]]) - mean
        if rows.weight is not None:
            centred *= rows.weight[block, None].double().sqrt()
        triangle = torch.linalg.qr(torch.cat([triangle, centred]), mode="r").R
    return triangle


def _row_space(columns: Tensor, sizes: Tensor, noise: float) -> Tensor:
    """An orthonormal basis, (n, rank), of the rows' span, where the smallest solution lies.

    Rank is judged on columns of equal size. A column that takes part in no redundancy keeps an
    axis of its own, so that its digits are not lost among much larger neighbours.
    """
    scaled = columns / sizes
    _, singular, directions = torch.linalg.svd(scaled, full_matrices=False)
    rank = int((singular > noise).sum())
    tangled = directions[:rank].square().sum(0) < 1 - 1e-11
    (free,) = torch.where(~tangled)
    basis = columns.new_zeros(len(sizes), rank)
    basis[free, torch.arange(len(free), device=free.device)] = 1
    if len(free) < rank:
        span = torch.linalg.svd(scaled[:, tangled], full_matrices=False).Vh[: rank - len(free)]
        order = sizes[tangled].argsort(descending=True)  # QR keeps small rows exact if they go last
        orthonormal = torch.linalg.qr((span * sizes[tangled]).T[order]).Q
        basis[torch.where(tangled)[0][order], len(free) :] = orthonormal
    return basis
