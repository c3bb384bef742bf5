"""Least squares in one step: (XᵀX + λL)θ = Xᵀy, solved without ever forming XᵀX."""

from typing import Any

import torch
from torch import Tensor

from thetalab.linalg.moments import column_moments, row_blocks
from thetalab.linalg.sparse import dense
from thetalab.models import Linear, Model, is_affine, is_ridge, same_objective
from thetalab.models.distributions import Normal, distribution_of
from thetalab.optim.curvature import hessian_is_affordable
from thetalab.optim.objective import Objective
from thetalab.optim.options import OptimizerOptions
from thetalab.optim.rows import Rows
from thetalab.optim.solver import Solver, Work, register

_MAX_NUMBERS = 2**27  # in the triangular factor: 1 GiB
_LBFGS_WORK = 400  # multiplications of a QR that L-BFGS's passes over one stored value are worth
_SMALL_WORK, _MOST_WORK = 1e8, 2e11


@register("normal_equation")
class NormalEquation(Solver):
    """QR of the centred columns, in float64. Redundant columns get the minimum-norm solution.

    A further epoch, needed only where rounding shows in the gradient, refines the solution.
    """

    distributes = streams = True
    default_max_iter = 5
    _correction: Tensor

    def __init__(self, objective: Objective, options: OptimizerOptions) -> None:
        super().__init__(objective, options)
        self.costs.append(objective.cost())

    @classmethod
    def refusal(cls, model: Model, rows: Rows) -> str | None:
        is_squared = same_objective(model, Linear) and type(distribution_of(model)) is Normal
        if not (is_squared and is_affine(model) and is_ridge(model)):
            return "it solves linear regression only, with the squared error and the l2 penalty"
        if min(rows.count, rows.x.shape[1]) * rows.x.shape[1] > _MAX_NUMBERS:
            return f"{rows.x.shape[1]:,} features would need over 1 GiB"
        return None

    @classmethod
    def suits(cls, model: Model, rows: Rows) -> bool:
        return super().suits(model, rows) and _beats_lbfgs(rows)

    @classmethod
    def work(cls, model: Model, rows: Rows, options: OptimizerOptions) -> Work:
        m, n = rows.x.shape
        products = 2 * m * n * min(m, n)
        return Work(products, products)

    def step(self) -> float:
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

    def optimality(self) -> float:
        return self.relative(self._excess)

    def details(self) -> dict[str, Any]:
        return {"rank": self._basis.shape[1]}

    def _solve(self) -> Tensor:
        model: Any = self.objective.model
        means, triangle = _means_and_triangle(self.objective)
        self._mean, target_mean = means[:-1], means[-1]

        # Rounding in a column is in proportion to its size before centring.
        sizes = (triangle[:, :-1].square().sum(0) + self._mean.square() * self.objective.m).sqrt()
        rounding = torch.finfo(self.objective.rows.x.dtype).eps
        noise = max(rounding, 2e-16 * self.objective.count**0.5) * len(sizes) ** 0.5
        self._basis = _row_space(triangle[:, :-1], sizes.where(sizes > 0, 1), noise)
        rank = self._basis.shape[1]
        ridge = model.l2**0.5 * torch.eye(rank, rank + 1, dtype=sizes.dtype, device=sizes.device)
        system = torch.cat([triangle[:, :-1] @ self._basis, triangle[:, -1:]], dim=1)
        reduced = torch.linalg.qr(torch.cat([system, ridge]), mode="r").R[:rank]
        self._factor = reduced[:, :rank]
        return self._parameters(reduced[:, rank:], target_mean)

    def _parameters(self, whitened: Tensor, level: Tensor) -> Tensor:
        """The unrolled θ from whitened weights and the output at the mean row."""
        weight = self._basis @ torch.linalg.solve_triangular(self._factor, whitened, upper=True)
        return torch.cat([weight[:, 0], level - self._mean @ weight])


def _beats_lbfgs(rows: Rows) -> bool:
    """QR treats every matrix as dense, while a pass of L-BFGS reads only the stored values."""
    x, m, n = rows.x, rows.count, rows.x.shape[1]
    work = m * n * min(m, n)
    if hessian_is_affordable(n + 1, m):  # L-BFGS would form it, which costs more than QR
        return True
    # A stream's passes are dear. Of the exact fits that wide rows have, QR finds the smallest.
    if rows.stream is not None or (m < n and isinstance(x, Tensor)):
        return n <= 256 or work <= _MOST_WORK
    stored = m * n if isinstance(x, Tensor) else len(x.values)
    return work <= _LBFGS_WORK * stored + _SMALL_WORK


def _means_and_triangle(objective: Objective) -> tuple[Tensor, Tensor]:
    """The means of [X y], and R in the QR of [X y] less those means, from one pass over the rows.

    A leading column of ones takes up whatever the first guess at the means has left.
    """
    held: Any = objective.rows
    group, device = objective.group, held.x.device
    guesses = [column_moments(part)[0] for part in (held.x, held.y.flatten()[:, None])]
    guess = group.gather(torch.cat(guesses), device)[0]
    triangle = guess.new_empty(0, len(guess) + 1)
    for piece in objective.pieces():
        for block in row_blocks(piece.x, min(len(guess), 256)):
            rows: Any = piece[block]
            centred = torch.column_stack([dense(rows.x), rows.y]) - guess
            design = torch.column_stack([centred.new_ones(len(rows)), centred])
            if rows.weight is not None:
                design *= rows.weight[:, None].double().sqrt()
            triangle = torch.linalg.qr(torch.cat([triangle, design]), mode="r").R
    if group.size > 1:
        triangle = torch.linalg.qr(torch.cat(group.gather(triangle, device)), mode="r").R
    return guess + triangle[0, 1:] / triangle[0, 0], triangle[1:, 1:]


def _row_space(columns: Tensor, sizes: Tensor, noise: float) -> Tensor:
    """An orthonormal basis, (n, rank), of the rows' span, where the smallest solution lies.

    Rank is judged on columns of equal size. A column that takes part in no redundancy keeps an
    axis of its own, so that its digits are not lost among much larger neighbours.
    """
    scaled = columns / sizes
    span = _span(scaled, noise)
    rank, tangled = len(span), span.square().sum(0) < 1 - 1e-11
    (free,) = torch.where(~tangled)
    basis = columns.new_zeros(len(sizes), rank)
    basis[free, torch.arange(len(free), device=free.device)] = 1
    if len(free) < rank:
        if len(free):
            span = torch.linalg.svd(scaled[:, tangled].T, full_matrices=False).U.T
            span = span[: rank - len(free)]
        order = sizes[tangled].argsort(descending=True)  # QR keeps small rows exact if they go last
        orthonormal = torch.linalg.qr((span * sizes[tangled]).T[order]).Q
        basis[torch.where(tangled)[0][order], len(free) :] = orthonormal
    return basis


def _span(rows: Tensor, noise: float) -> Tensor:
    """Orthonormal rows for the singular values above `noise`.

    The least singular value is at least 1/‖R⁻¹‖, which often saves the SVD.
    """
    axes, triangle = torch.linalg.qr(rows.T)
    identity = rows.new_ones(len(triangle)).diag()
    square = triangle[:, : len(triangle)]
    if torch.linalg.solve_triangular(square, identity, upper=True).norm() * noise < 1:
        return axes.T
    turn, singular, _ = torch.linalg.svd(triangle, full_matrices=False)
    return (axes @ turn[:, singular > noise]).T
