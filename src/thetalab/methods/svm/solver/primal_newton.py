"""The exact solver for machines with explicit features: linear ones, and those on landmarks."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from thetalab.errors import UserError
from thetalab.linalg.products import squared_norm
from thetalab.linalg.sparse import dense
from thetalab.methods.svm.solver.designs import Design, SharedDesign, design_for
from thetalab.methods.svm.solver.hinge import HingeSolver, Round
from thetalab.methods.svm.solver.margins import (
    FIRST_WIDTH,
    Point,
    Problems,
    dot,
    next_width,
    packed,
    proximal_step,
    solve_positive,
)
from thetalab.models import Model
from thetalab.models.kernels.products import inner_products, slices
from thetalab.models.svm import SVM
from thetalab.optim.rows import Rows
from thetalab.optim.solver import register

_FEW_ROWS, _ROWS_PER_FEATURE = 2000, 30
_REACH = 2  # widths of the band by which an output may move in a round
_WIDTH_ON_SAMPLE, _WIDTH_AFTER_SAMPLE = 0.7, 0.3


@register("primal_newton")
class PrimalNewton(HingeSolver):
    """Each round is one proximal step on the rows near the margin, and is judged on all."""

    distributes = True

    @classmethod
    def refusal(cls, model: Model, rows: Rows) -> str | None:
        if isinstance(model, SVM) and not model.is_dual:
            return super().refusal(model, rows)
        return "it needs a linear SVM, or one with penalty=landmark or n_landmarks"

    @cached_property
    def design(self) -> Design:
        objective = self.objective
        if objective.group.size == 1:
            return design_for(self.model, objective.rows.x)
        if self.model.landmarks is not None:
            raise UserError("An SVM with landmarks cannot run in several processes. Use one.")
        return SharedDesign.of(objective.rows.x, objective.group, objective.count)

    @cached_property
    def _budget(self) -> int:
        """Processes must take the same route, though their GPUs may differ in memory."""
        return min(self.objective.group.gather(self.model.budget())) // 2

    def batch_size(self, rows: int) -> int:
        d = self.design.width
        each = 8 * (4 * min(d, rows, 2048) ** 2 + 10 * d + 2 * len(self.y) + 30 * rows)
        return min(self._budget // each, (2**24 if self.y.is_cuda else 2**18) // rows)

    def rounds(self, problems: Problems, active: Tensor) -> Iterator[Round]:
        space = FeatureSpace(self.design, problems.rows, self._budget)
        a = torch.zeros_like(problems.cost)
        point = Point(a.new_zeros(len(a), self.design.width), a.new_zeros(len(a)), a)
        held, group = _sample(problems, self.design.width), self.objective.group
        is_sample, image = held.shape != a.shape, torch.zeros_like(point.theta)
        width = a.new_full((len(a),), _WIDTH_ON_SAMPLE if is_sample else FIRST_WIDTH)
        while True:
            start, centre = replace(point, h=point.h.gather(1, held)), a.gather(1, held)
            near = space.part(held, a, image), problems.part(held)
            # Inference mode speeds up small operations, but gloo cannot write to its tensors.
            with torch.inference_mode(group.size == 1):
                point, centre, arrived = proximal_step(*near, start, centre, width, active, group)
            del near  # which may hold a copy of most rows
            a = a.scatter(1, held, centre)
            # Afresh, so that the gap is that of the stored weights and not of a running sum.
            point.h = space.outputs(point.theta) + point.bias[:, None]
            image, norm = space.sums(a), dot(point.theta, point.theta)
            uncentred = Point(point.theta, point.bias - point.theta @ self.design.centre, point.h)
            yield Round(uncentred, norm, a, dot(image, image))
            if is_sample:  # its θ is a good start, but its a would favour its own rows
                a, image = torch.zeros_like(a), torch.zeros_like(image)
            violation = problems.pull(a, point.h)[0]
            width = next_width(problems, a, violation, width, arrived)
            if is_sample:
                width, is_sample = torch.full_like(width, _WIDTH_AFTER_SAMPLE), False
            held = _near_margin(group.agree(violation), width, active)

    def weights(self, problems: Problems, theta: Tensor) -> Tensor:
        return self.design.weights(theta)


def _sample(problems: Problems, n_features: int) -> Tensor:
    """Rows at even steps. At first every row is in the band, and a few show where the margin is."""
    batch, count = problems.rows.shape
    step = max(count // max(_ROWS_PER_FEATURE * n_features, _FEW_ROWS), 1)
    return torch.arange(0, count, step, device=problems.rows.device).expand(batch, -1)


def _near_margin(violation: Tensor, width: Tensor, active: Tensor) -> Tensor:
    """The rows whose a may change in the next round, or all if that leaves out too few."""
    batch, count = violation.shape
    near = (violation > -_REACH * width[:, None]) & active[:, None]
    wanted = max(int(near.sum(1).max()), _FEW_ROWS)
    if 3 * wanted > 2 * count:
        return torch.arange(count, device=violation.device).expand(batch, -1)
    nearest = violation.topk(wanted, sorted=False).indices
    return packed(torch.zeros_like(near).scatter_(1, nearest, True))[0]


_BLOCK = 2**20  # values of X that are gathered at a time
_CACHED = 2**17
_DENSE_SPEED = 20  # multiplications in a factorisation that take as long as one in a product
_OVERHEAD = 1e5  # multiplications that the small operations of one iteration are worth
_FLOAT32_TRACE = 1e6
_FEWEST_ITERATIONS, _MOST_ITERATIONS = 40, 1000


class FeatureSpace:
    """Newton's move, (I + XᵀSX) Δθ = −∇ with an intercept, where S is diagonal and 0 off the band.

    It is solved by feature, by row in the band, or by conjugate gradients, whichever is cheapest.
    Problem b sees the rows `rows[b]` of a design that the whole batch shares.
    `settled` is Σ aᵢxᵢ over any other rows, whose a stays as it is.
    """

    def __init__(self, design: Design, rows: Tensor, budget: int) -> None:
        self.design, self.rows, self.budget = design, rows, budget
        self.settled: Tensor | float = 0.0
        self.largest_side = (budget / (4 * 8 * len(rows))) ** 0.5
        self.block = min(_BLOCK * (64 if rows.is_cuda else 1), budget // 32)
        self.all_rows = rows.shape == (1, design.count)
        # The last Hessian that was formed: its rows' curvatures, their centre, and I + XᵀSX.
        self._formed: tuple[Tensor, Tensor, Tensor] | None = None

    def part(self, held: Tensor, a: Tensor, image: Tensor) -> "FeatureSpace":
        """Some of each problem's rows, with the others settled at `a`. `image` is Σ aᵢxᵢ."""
        if held.shape == a.shape:
            return self
        distinct, place = _distinct(self.rows.gather(1, held))
        part = FeatureSpace(self.design.part(distinct), place, self.budget)
        part.settled = image - part.sums(a.gather(1, held))
        return part

    def outputs(self, theta: Tensor) -> Tensor:
        h = self.design.outputs(theta)
        return h if self.all_rows else h.gather(1, self.rows)

    def sums(self, a: Tensor) -> Tensor:
        if not self.all_rows:
            a = a.new_zeros(len(a), self.design.count).scatter_add_(1, self.rows, a)
        return self.design.sums(a)

    def distance_to(self, a: Tensor) -> Callable[[Tensor], Tensor]:
        image = self.settled + self.sums(a)
        return lambda theta: (theta - image).square().sum(1)

    def newton(
        self, theta: Tensor, a: Tensor, curvature: Tensor, excess: Tensor, damping: Tensor
    ) -> tuple[Point, Tensor, Tensor]:
        # The intercept is eliminated, which centres the band's rows on their weighted mean.
        total = curvature.sum(1) + damping
        mean = self.sums(curvature) / total[:, None]
        descent = self.sums(a) + self.settled - theta
        step = self._solve(curvature, mean, descent - excess[:, None] * mean)
        bias = excess / total - dot(mean, step)
        move = Point(step, bias, self.outputs(step) + bias[:, None])
        return move, dot(descent, step) + excess * bias, dot(step, step)

    def _nonzero(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The rows whose values are not 0, and those values."""
        # A GPU takes a few more rows sooner than it says which they are.
        if values.is_cuda and values.numel() * self.design.width**2 <= 2**28:
            return self.rows, values
        index, real = packed(values != 0)
        return self.rows.gather(1, index), values.gather(1, index) * real

    def _solve(self, curvature: Tensor, mean: Tensor, right: Tensor) -> Tensor:
        rows, bend = self._nonzero(curvature)
        count, d, row_cost = rows.shape[1], self.design.width, self.design.row_cost()
        if not count:
            return right
        side = min(count, d)
        forming = count * d * d if d <= count else count * count * min(d, _DENSE_SPEED * row_cost)
        forming += 2 * _DENSE_SPEED * count * d  # the rows are first written out in full
        iteration = 2 * count * row_cost + 10 * d + _OVERHEAD / len(rows)
        affordable = int((forming + side**3 / 3) / _DENSE_SPEED / iteration)
        fits = side <= self.largest_side
        if affordable > _FEWEST_ITERATIONS or not fits:
            limit = min(affordable, _MOST_ITERATIONS) if fits else _MOST_ITERATIONS
            step, solved = self._iterate(rows, bend, mean, right, limit)
            if solved or not fits:
                return step
        if d <= count:
            return self._by_feature(curvature, rows, bend, mean, right)
        return self._by_row(rows, bend, mean, right)

    def _by_feature(
        self, curvature: Tensor, rows: Tensor, bend: Tensor, mean: Tensor, right: Tensor
    ) -> Tensor:
        """Few rows enter or leave the band in a step, so the last Hessian is brought up to date."""
        batch, d = right.shape
        centre, hessian = mean, None
        if self._formed:
            changes = self._nonzero(curvature - self._formed[0])
            if changes[0].shape[1] < rows.shape[1]:
                (rows, bend), (_, centre, hessian) = changes, self._formed
        hessian = torch.ones_like(right).diag_embed() if hessian is None else hessian
        self._formed = curvature, centre, hessian
        # Blocks that stay in the cache, unless adding each to the Hessian would cost as much.
        block = self.block if rows.is_cuda else min(self.block, max(_CACHED, 4 * hessian.numel()))
        for some in slices(rows.shape[1], batch * d, block):
            x = dense(self.design.take(rows[:, some].flatten())).view(batch, -1, d)
            hessian += _moments(x, centre[:, None], bend[:, some, None])
        drift = (mean - centre)[:, None] * curvature.sum(1).sqrt()[:, None, None]
        return solve_positive(hessian.addcmul(drift.mT, drift, value=-1), right[..., None])[..., 0]

    def _by_row(self, rows: Tensor, bend: Tensor, mean: Tensor, right: Tensor) -> Tensor:
        """Woodbury's identity: with Z = √S (X − mean), (I + ZᵀZ)⁻¹ = I − Zᵀ(I + ZZᵀ)⁻¹Z."""
        root, band = bend.sqrt(), _Band(self.design, rows, mean)
        if rows.numel() * self.design.width <= 4 * self.block:
            x = dense(self.design.take(rows.flatten())).view(*rows.shape, -1).sub_(mean[:, None])
            gram = x @ x.mT
        else:
            gram = torch.stack([self._gram(own) for own in rows])
            along = band.outputs(mean)
            gram.sub_(along[:, None]).sub_(along[..., None]).sub_(dot(mean, mean)[:, None, None])
        gram.mul_(root[:, None]).mul_(root[..., None]).diagonal(dim1=1, dim2=2).add_(1)
        inner = solve_positive(gram, (root * band.outputs(right))[..., None])[..., 0]
        return right - band.sums(root * inner)

    def _gram(self, rows: Tensor) -> Tensor:
        parts = [rows[s] for s in slices(len(rows), int(self.design.row_cost()), 4 * self.block)]
        products = (inner_products(self.design.take(part)) for part in parts)
        strips = [torch.cat([of(self.design.take(part)) for part in parts]) for of in products]
        return torch.cat(strips, dim=1)

    def _iterate(
        self, rows: Tensor, bend: Tensor, mean: Tensor, right: Tensor, limit: int
    ) -> tuple[Tensor, bool]:
        """Conjugate gradients, and whether they cut the residual enough."""
        band, step = _Band(self.design, rows, mean), torch.zeros_like(right)
        residual, direction, size = right.clone(), right.clone(), dot(right, right)
        enough = 1e-4 * size
        for iteration in range(1, limit + 1):
            image = band.sums(bend * band.outputs(direction)).add_(direction)
            length = (size / dot(direction, image)).nan_to_num(0)[:, None]
            step.addcmul_(length, direction)
            residual.addcmul_(length, image, value=-1)
            size, previous = dot(residual, residual), size
            direction.mul_((size / previous).nan_to_num(0)[:, None]).add_(residual)
            if iteration % 4 == 0 and (size <= enough).all():
                return step, True
        return step, False


def _moments(x: Tensor, centre: Tensor, weight: Tensor) -> Tensor:
    """Σ weight (x − centre)(x − centre)ᵀ, which overwrites x.

    A CPU takes float32 where its rounding is small beside the identity.
    """
    if not x.is_cuda and x.numel():
        trace = weight.abs().max() * squared_norm(x)
        x = x.float() if trace < _FLOAT32_TRACE * len(x) else x
    x.sub_(centre.to(x.dtype))
    return x.mT @ (x * weight.to(x.dtype))


def _distinct(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The rows that a batch uses, and where each problem's lie among them."""
    if len(rows) == 1:
        return rows[0], torch.arange(rows.shape[1], device=rows.device)[None]
    return rows.unique(return_inverse=True)


class _Band:
    """Products with each problem's rows in the band, less their mean."""

    def __init__(self, design: Design, rows: Tensor, mean: Tensor) -> None:
        distinct, self.place = _distinct(rows)
        self.part, self.count, self.mean = design.part(distinct), len(distinct), mean

    def outputs(self, theta: Tensor) -> Tensor:
        return self.part.outputs(theta).gather(1, self.place) - dot(self.mean, theta)[:, None]

    def sums(self, a: Tensor) -> Tensor:
        sums = self.part.sums(a.new_zeros(len(a), self.count).scatter_add_(1, self.place, a))
        return sums.addcmul(self.mean, a.sum(1, keepdim=True), value=-1)
