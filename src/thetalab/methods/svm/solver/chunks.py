"""The dual of a kernel machine that has too many support vectors for Newton's method.

Most rows are firmly at a bound. So a round takes a chunk of the others, and solves for them by
accelerated proximal gradient steps, each of which costs one product with the chunk's Gram matrix K.
A few large eigenvalues would make plain steps crawl. With K = UUᵀ + R, where U has few columns,
each step therefore treats UUᵀ exactly, and only R by its gradient.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from thetalab.linalg.products import linear
from thetalab.linalg.sparse import Matrix
from thetalab.methods.svm.solver.margins import (
    Point,
    Problems,
    cholesky,
    dot,
    line_search,
    solve_factored,
)
from thetalab.methods.svm.solver.working_set import take, worst
from thetalab.models.kernels.products import kernel_product, slices
from thetalab.models.svm import SVM
from thetalab.randomness import generator

_FEWEST_ROWS = 1024
_USUAL_ROWS = 4096, 6144  # more where the rows outside make each round dear
_LEFT = 0.15  # the share of its gap at which a chunk has served
_FLOAT32_COST = 1000  # beyond this C, a step's rounding in float32 would undo its gain


class Chunks:
    """Kernel values with the rows outside a chunk are made only for rows that moved, not kept."""

    def __init__(self, model: SVM, x: Matrix, problems: Problems, tol: float) -> None:
        self.model, self.x, self.tol = model, x, tol
        self._began_in_float32 = model.weight.dtype == torch.float32
        # The Gram matrix only finds the move. Its effect is taken in the model's own precision.
        single = problems.cost.max() <= _FLOAT32_COST and model.kernel.suits_float32(x)
        dtype = torch.float32 if single else torch.float64
        fitting = int((0.7 * model.budget() / dtype.itemsize) ** 0.5)
        self.capacity = min(fitting, problems.rows.shape[1])
        self._values = model.weight.new_empty(self.capacity**2, dtype=dtype)

    def improve(self, problem: Problems, point: Point) -> Point:
        """One round on one problem, from a feasible point."""
        model, x = self.model, take(self.model, self.x, problem.rows[0])
        held = self._choose(problem, point)
        part, start = problem.part(held), point.part(held)
        gaps, free = part.gaps(start.theta, start.h), part.is_free(start.theta)
        # Once few rows want to leave their bounds, another chunk would be much the same as this.
        enough = _LEFT * max(dot(gaps, ~free).item(), _LEFT * gaps.sum().item())
        dual = problem.dual(point.theta, dot(point.theta, point.h)).item()
        end = _descend(self._gram(x[held[0]]), part, start, max(enough, self.tol * dual / 2))

        (moved,) = torch.where(end.theta[0] != start.theta[0])
        moves = (end.theta - start.theta)[:, moved].to(x.dtype)
        effect = kernel_product(model.kernel, x, x[held[0, moved]], moves, model.block_numbers())
        h = point.h + effect.T + (end.bias - point.bias)
        point = Point(point.theta.scatter(1, held, end.theta), end.bias, h)
        if self._began_in_float32 and _rounding_matters(problem, point, self.tol * dual):
            model.double()
            (support,), x = torch.where(point.theta[0] != 0), x.to(dtype=torch.float64)
            a, numbers = point.theta[:, support], model.block_numbers()
            point.h = kernel_product(model.kernel, x, x[support], a, numbers).T + point.bias
        return point

    def _choose(self, problem: Problems, point: Point) -> Tensor:
        """The free rows, then the wrong ones, then those nearest to being wrong, (1, q)."""
        a, free = point.theta, problem.is_free(point.theta)
        violation, rises = problem.pull(a, point.h)
        n_free, wrong, support = torch.cat([free, (violation > 0) & ~free, a != 0]).sum(1).tolist()
        wanted = max(n_free + min(n_free // 4 + 2 * wrong, 2 * support), _FEWEST_ROWS)
        usual = min(max(a.shape[1] // 16, _USUAL_ROWS[0]), _USUAL_ROWS[1])
        # Beyond that it holds the free rows, and more room the likelier new ones are to be free.
        roomy = int(n_free * (1.2 + 0.45 * n_free / max(support, 1)))
        size = min(wanted, max(usual, roomy), self.capacity)
        # If they are too many, they are drawn. The worst lie together, where a few would mend all.
        chances = _chances(a)
        kept = (free + chances).topk(min(n_free, size - size // 8), sorted=False).indices
        outside = torch.ones_like(rises).scatter_(1, kept, False)
        urgency = chances.where(violation > 0, violation)
        return torch.cat([kept, worst(urgency, rises, outside, size - kept.shape[1])], dim=1)

    def _gram(self, x: Matrix) -> Tensor:
        q, x = len(x), x.to(dtype=self._values.dtype)
        gram, similarity = self._values[: q * q].view(q, q), self.model.kernel.against(x)
        for some in slices(q, q, self.model.block_numbers()):
            gram[some] = similarity(x[some])
        return gram


def _rounding_matters(problem: Problems, point: Point, allowed: float) -> bool:
    """Whether float32's error in h, for which each free row pays C, could falsify the gap."""
    error = torch.finfo(torch.float32).eps * point.theta.norm()
    price = error * dot(problem.cost, problem.is_free(point.theta))
    return bool(price > allowed and problem.gaps(point.theta, point.h).sum() < 10 * price)


_MOST_STEPS = 500
_RUN = 256  # rows that are added up at a time


@torch.inference_mode()
def _descend(gram: Tensor, problem: Problems, point: Point, enough: float) -> Point:
    """FISTA on a chunk's dual, until its gap is `enough`. Momentum restarts if the dual falls."""
    own = problem.softness * problem.inverse_cost
    metric = LowRankMetric(gram, problem, point)
    a, products, bias = point.theta, point.h - point.bias, point.bias
    ahead, products_ahead, streak = a, products, 0
    for _ in range(_MOST_STEPS):
        new, shift = metric.step(ahead, problem.sign - products_ahead - bias - own * ahead)
        new = problem.feasible(new, a)
        if torch.equal(new, a) and not streak:
            return Point(a, bias + shift, products + bias + shift)
        new_products, step = products + _product(new - a, gram), new - ahead
        metric.adapt(step, dot(step, new_products - products_ahead + own * step))
        mean_slope = problem.sign - bias - (products + new_products + own * (a + new)) / 2
        if not dot(new - a, mean_slope) > 0:
            if not streak:
                metric.rescale(2 * metric.scale)
            ahead, products_ahead, streak = a, products, 0
            continue
        streak += 1
        reach = 1 + streak / (streak + 3)
        ahead, products_ahead = a.lerp(new, reach), products.lerp(new_products, reach)
        a, products, bias = new, new_products, bias + shift
        if problem.gaps(a, products + bias).sum() <= enough:
            break
    return Point(a, bias, products + bias)


def _product(move: Tensor, matrix: Tensor) -> Tensor:
    """move · matrix, reading only the rows that moved, where they lie."""
    (moved,) = torch.where(move[0] != 0)
    starts = torch.arange(0, len(moved) + 1, _RUN, device=move.device)
    weights = move[0, moved].to(matrix.dtype)
    sums = F.embedding_bag(moved, matrix, starts, mode="sum", per_sample_weights=weights)
    return sums.sum(0, keepdim=True).double()


_RANK = 8  # times √q, at which a step's work on U is about that of its product with K
_NEWTON_STEPS = 30
_SLACK = 0.3  # the share of a step's gain that Newton's method may leave
_STALE = 0.05  # the share of the free rows that may be wrong in its Hessian
_DECAY = 0.95  # of the scale, at each step


class LowRankMetric:
    """UUᵀ + scale · D stands in for K, where D is about R's diagonal and `scale` R's norm in it.

    The best move Δ in that metric, within the bounds, is clamp((slope − Uw) / (scale · D)) where
    w = UᵀΔ, so Newton's method finds it among U's few columns. A last, constant column, whose w
    gives the intercept's move, keeps Σ a as it is.
    """

    def __init__(self, gram: Tensor, problem: Problems, point: Point) -> None:
        self.problem, self.scale, self._wanted = problem, 4.0, 4.0
        # Where R is next to nothing, a band as wide as the errors keeps Newton's method quick.
        violation = problem.pull(point.theta, point.h)[0].clamp(min=0).mean()
        band = violation / 40 * problem.inverse_cost + problem.softness * problem.inverse_cost
        rank = min(int(_RANK * len(gram) ** 0.5), len(gram) // 4)
        factor, rest = _partial_cholesky(gram, rank, band.mean())
        constant = (gram.diagonal().mean() + 1).sqrt().expand(1, len(gram))  # as large as a row
        self._columns = torch.cat([factor, constant])
        self.u = self._columns.T.contiguous()
        self.diagonal = rest + rest.mean() / 2 + band + torch.finfo(torch.float32).tiny
        is_mild = self.diagonal.reciprocal().sum() * torch.finfo(gram.dtype).eps < 1
        self.precision = gram.dtype if is_mild else torch.float64
        self.ridge = F.pad(rest.new_ones(len(factor)), (0, 1))
        self._free = torch.zeros_like(problem.cost, dtype=torch.bool)
        self._moments = self.ridge.diag() * 0  # UᵀD⁻¹U over the rows of `_free`
        self._last = point.theta
        self._factorise(problem.is_free(point.theta))

    def step(self, start: Tensor, slope: Tensor) -> tuple[Tensor, Tensor]:
        """Where the best move from `start` ends, and the intercept's move."""
        problem, give = self.problem, 1 / (self.scale * self.diagonal)
        z, w = start.addcmul(give, slope), torch.zeros_like(self.ridge)
        if self._free.any():  # begin from the answer if no row were to reach or leave a bound
            w = self._solve(self._sums(z.where(self._free, self._last) - start))
            z = z - give * self._outputs(w)
        for tries in range(_NEWTON_STEPS):
            self._last = z.clamp(problem.lower, problem.upper)
            move = self._last - start
            descent = self._sums(move) - self.ridge * w
            if descent @ descent <= _SLACK * dot(move, move / give):
                break
            free = problem.is_free(z)
            if (free != self._free).sum() > (_STALE * free.sum() if tries < 2 else 0):
                self._factorise(free)
            dw = self._solve(descent)
            dh, fall, norm = self._outputs(dw), descent @ dw, dw @ (self.ridge * dw)
            length, _ = line_search(problem, z, give * dh, dh, fall[None], norm[None])
            w, z = w + length * dw, z - length * give * dh
        else:  # a shorter step is easier to find
            self._wanted = 4 * self.scale
        return self._last, w[-1] * self.u[0, -1]

    def adapt(self, step: Tensor, curvature: Tensor) -> None:
        """Let `scale` sink for longer steps, until one shows more curvature than it allows."""
        image = self._sums(step)[:-1]
        seen = ((curvature - image @ image) / dot(step, self.diagonal * step)).nan_to_num(0)
        self._wanted = max(_DECAY * self._wanted, 1.2 * seen.item(), 1)
        if not 0.7 * self.scale < self._wanted <= self.scale:
            self.rescale(1.1 * self._wanted)

    def rescale(self, scale: float) -> None:
        self.scale = self._wanted = scale
        self._factorise(self._free)

    def _factorise(self, free: Tensor) -> None:
        if free.sum() < (free != self._free).sum():  # starting again is less work
            self._free, self._moments = torch.zeros_like(free), torch.zeros_like(self._moments)
        (changed,) = torch.where((free != self._free)[0])
        weight = self.diagonal.where(free, -self.diagonal)[0, changed].reciprocal()
        for start in range(0, len(changed), _RUN):  # oneDNN compiles anew for each shape
            some = slice(start, start + _RUN)
            columns = self.u[changed[some]].T.to(self.precision)
            product = linear if columns.shape[1] == _RUN else F.linear
            self._moments += product(columns, columns * weight[some].to(self.precision))
        self._free, hessian = free, self._moments / self.scale
        hessian.diagonal().clamp_(min=0).add_(self.ridge)
        if not free.any():  # nothing curves the intercept, so the line search finds its move
            hessian[-1, -1] = 1e-6 / (self.scale * self.diagonal.max())
        self._factor = cholesky(hessian[None])

    def _solve(self, right: Tensor) -> Tensor:
        return solve_factored(self._factor, right[None, :, None])[0, :, 0]

    def _sums(self, a: Tensor) -> Tensor:
        return _times_factor(a, self.u)[0]

    def _outputs(self, w: Tensor) -> Tensor:
        return _times_factor(w[None], self._columns)


def _times_factor(vector: Tensor, factor: Tensor) -> Tensor:
    """In float32 `_product` uses all of a CPU's threads, where BLAS may use one."""
    if factor.is_cuda or factor.dtype == torch.float64:
        return (vector.to(factor.dtype) @ factor).double()
    return _product(vector, factor)


_PIVOTS = 64  # at a time


def _partial_cholesky(gram: Tensor, rank: int, negligible: Tensor) -> tuple[Tensor, Tensor]:
    """Uᵀ and R's diagonal. Rows are drawn as pivots in proportion to what is left of them."""
    factor, rest, done = gram.new_empty(rank, len(gram)), gram.diagonal().clone(), 0
    rounding = max(100 * torch.finfo(gram.dtype).eps, 1e-10) * rest
    for some in slices(rank, 1, _PIVOTS):
        pivots = (rest / -_chances(rest[None]).log()).topk(some.stop - done).indices
        rows = gram[pivots].addmm_(factor[:done, pivots].T, factor[:done], alpha=-1)
        corner, failed = torch.linalg.cholesky_ex(rows[:, pivots] + rounding[pivots].diag())
        if failed or rest.mean() < negligible:
            break
        factor[some] = torch.linalg.solve_triangular(corner.mT, rows.T, upper=True, left=False).T
        rest, done = (rest - factor[some].square().sum(0)).clamp(min=0), some.stop
    return factor[:done], (rest + rounding).double()


def _chances(a: Tensor) -> Tensor:
    """A random number for each row, drawn on the CPU so that a seed means the same anywhere."""
    return torch.rand(a.shape[1], dtype=a.dtype, generator=generator()).to(a.device)
