"""The Hessian of an affine model's J, as a change of variables. See optimality.py."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from thetalab.linalg.moments import row_blocks
from thetalab.linalg.products import column_sums, gram
from thetalab.linalg.sparse import Matrix, SparseRows, dense
from thetalab.models import AffineModel
from thetalab.models.base import overrides
from thetalab.optim.distributed import ProcessGroup
from thetalab.optim.line_search import unrolled
from thetalab.optim.objective import Objective
from thetalab.optim.rows import Rows

_EXACT_WORK = 4e9  # multiplications for the whole Hessian
_EXACT_SIZE = 2048  # its side
_SMALL_SIZE = 64  # a side at which it costs a few passes, however many rows there are
_BLOCK_NUMBERS = 2**25  # in all the outputs' blocks together
_PAIR_NUMBERS = 2**20  # products of two columns, which all outputs can then share
_LEAST_BEND = 0.01


class Curvature:
    """The Hessian of an affine model's J at the current θ, factored on centred columns.

    It is exact where that is cheap or, if asked to be `whole`, affordable. Larger problems get one
    block per output, from the rows that curve it most, and the widest get the diagonal.
    """

    is_hessian = True

    def __init__(self, objective: Objective, model: AffineModel, whole: bool = False) -> None:
        x, group, (k, n) = objective.rows.x, objective.group, model.weight.shape
        wanted = whole or has_few_outputs(model, objective.count)
        self.exact = wanted and hessian_is_affordable(k * (n + 1), objective.count)
        matrices = None
        if self.exact:
            side = k * (n + 1)
            matrices = torch.zeros(1, side, side, dtype=torch.float64, device=x.device)
        elif k * n**2 <= _BLOCK_NUMBERS and (isinstance(x, Tensor) or n <= 1024):
            matrices = torch.zeros(k, n + 1, n + 1, dtype=x.dtype, device=x.device)

        sums = _DiagonalSums(x, k, is_centred=self.exact or isinstance(x, Tensor))
        for index, rows in enumerate(objective.blocks):
            bend = output_curvature(model, rows, whole=self.exact) / objective.m
            own_bend = bend.diagonal(dim1=1, dim2=2) if self.exact else bend  # (rows, k)
            if not index:  # any centre near the rows will do
                self.centre = _centre(rows.x, own_bend.sum(1, keepdim=True), group)
            if matrices is not None and self.exact:
                _add_lower_hessian(matrices[0], rows.x, self.centre, bend)
                continue
            sums.add(rows.x, self.centre, bend)
            if matrices is not None and len(rows) * (n + 1) ** 2 <= _PAIR_NUMBERS:
                matrices += _whole_blocks(rows.x, self.centre, bend)
            elif matrices is not None:
                count = max(max(4 * n, 2048) * len(rows) // objective.count, 64)
                for c in range(k):
                    matrices[c] += _sampled_block(rows.x, self.centre, bend[:, c], count)

        if matrices is not None and self.exact:
            sums.take_from(matrices[0])
        diagonal = group.total(sums.diagonal(self.centre))
        del sums
        has_own_penalty = overrides(model, AffineModel, ["penalty"])
        if has_own_penalty:
            penalty = self._penalty_hessian(objective, diagonal)
        else:
            penalty = F.pad(diagonal.new_full((n,), model.l2 / objective.m), (0, 1)).expand(k, -1)
        self.factor = None if matrices is None else group.total(matrices)
        ridge = penalty
        if self.factor is not None and penalty.shape != diagonal.shape:
            ridge = penalty[0].diagonal().view(k, -1).abs()
            self.factor += penalty.tril(-1)
        #: Curvature that J has everywhere. Another penalty's may hold only here.
        self.ridge = 0 * ridge if has_own_penalty else ridge
        self.overflows = not diagonal.isfinite().all()
        self.scale = diagonal.add_(ridge).sqrt_()
        self.scale.masked_fill_(~(self.scale > 0), torch.inf)  # J ignores it, so it stays put
        if self.factor is not None:
            parts = (part.reshape(len(self.factor), -1) for part in (ridge, self.scale))
            for matrix, own_ridge, scale in zip(self.factor, *parts, strict=True):
                matrix.copy_(_cholesky(matrix.double(), own_ridge, scale, x.dtype))

    def whiten(self, gradient: Tensor) -> Tensor:
        return self._solve(self._centred(gradient).div_(self.scale), transposed=False).flatten()

    def unwhiten(self, step: Tensor) -> Tensor:
        return self._unrolled(self._solve(step, transposed=True) / self.scale)

    def fall_under_penalty(self, gradient: Tensor) -> float:
        """The most that the weights could lower J, even if the loss stopped curving.

        Where the Hessian is only approximate, that is for any one weight: their sum would be loose.
        """
        falls = self._centred(gradient).square_().div_(self.ridge).nan_to_num_(0, torch.inf)[:, :-1]
        return float(falls.sum() if self.exact else falls.amax()) / 2

    def _centred(self, gradient: Tensor) -> Tensor:
        """An unrolled gradient in terms of the centred columns, (k, n + 1)."""
        k = len(gradient) // (len(self.centre) + 1)
        weight, bias = gradient[:-k].view(k, -1), gradient[-k:, None]
        centred = torch.cat([weight, bias], dim=1)
        centred[:, :-1].addcmul_(bias, self.centre, value=-1)
        return centred

    def _unrolled(self, centred_step: Tensor) -> Tensor:
        weight, bias = centred_step[:, :-1], centred_step[:, -1]
        return unrolled([weight, bias - weight @ self.centre.double()])

    @torch.enable_grad()
    def _penalty_hessian(self, objective: Objective, like: Tensor) -> Tensor:
        """Its diagonal, (k, n + 1), or all of it, (1, p, p), if there is more and room for it."""
        model = objective.model
        product = hessian_product(model.penalty() / objective.m, objective.parameters)

        def times(step: Tensor) -> Tensor:
            return self._centred(product(self._unrolled(step.view_as(like))))

        probe = _scrambled(like.numel(), like.device)
        signs = probe.sign().view_as(like)
        diagonal = times(signs) * signs
        if not self.exact or times(probe).allclose(diagonal * probe.view_as(like), 1e-4, 0):
            return diagonal.abs()
        return torch.stack([times(axis).flatten() for axis in torch.ones_like(probe).diag()])[None]

    def _solve(self, vector: Tensor, transposed: bool) -> Tensor:
        if self.factor is not None:
            factor = self.factor.mT if transposed else self.factor
            columns = vector.view(len(factor), -1, 1).to(factor.dtype)
            vector = torch.linalg.solve_triangular(factor, columns, upper=transposed).double()
        return vector.view(self.scale.shape)


def hessian_is_affordable(size: int, m: int) -> bool:
    return size <= _SMALL_SIZE or (size <= _EXACT_SIZE and m * size**2 <= _EXACT_WORK)


def has_few_outputs(model: AffineModel, m: int) -> bool:
    """The whole Hessian takes a backward pass for each output, over all the outputs."""
    k = len(model.bias)
    return k <= 16 or m * k * k <= 2**20


def hessian_product(
    total: Tensor | float, parameters: Sequence[Tensor]
) -> Callable[[Tensor], Tensor]:
    """v → Hv by double backward, both unrolled in float64."""

    def slope(value: Tensor | float, create_graph: bool) -> Tensor:
        if not (isinstance(value, Tensor) and value.requires_grad):
            return torch.cat([torch.zeros_like(p).flatten() for p in parameters]).double()
        parts = torch.autograd.grad(
            value, parameters, retain_graph=True, create_graph=create_graph, materialize_grads=True
        )
        return torch.cat([part.flatten() for part in parts]).double()

    gradient = slope(total, create_graph=True)
    # torch 2.9's materialised zeros require gradients.
    return lambda v: slope(gradient @ v, create_graph=False).detach().nan_to_num(0, 0, 0)


def least_bend(losses: Tensor) -> Tensor:
    """The curvature that each row is given at the least, as a multiple of its slope².

    A loss may be straight for a long way, as Huber's is, and then Newton's step has no length.
    The parabola that has this loss and slope, and its bottom at 0, has slope²/(2·loss). A small
    share of that sets a length, and changes nothing where the loss curves.
    """
    heights = losses.abs() + 1e-3 * losses.abs().mean()
    return _LEAST_BEND / 2 / heights.where(heights > 0, 1)


@torch.enable_grad()
def output_curvature(model: AffineModel, rows: Rows, whole: bool) -> Tensor:
    """∂²loss/∂h² for each row: the whole k × k matrix, or its diagonal."""
    assert rows.y is not None
    with torch.no_grad():
        h = model(rows.x)
    bends = model.output_hessian(h, whole)
    losses = model.output_loss(h.requires_grad_(bends is None), rows.y)
    if bends is None:
        slope, bends = _by_autograd(losses, h, whole)
    else:
        slope, bends = model.output_slope(h, rows.y), bends.nan_to_num_(0, 0, 0)
    own = bends.diagonal(dim1=1, dim2=2) if whole else bends
    own.clamp_(min=least_bend(losses.detach())[:, None] * slope.square())
    return bends if rows.weight is None else rows.weighted(bends.movedim(0, -1)).movedim(-1, 0)


def _by_autograd(losses: Tensor, h: Tensor, whole: bool) -> tuple[Tensor, Tensor]:
    """The first and second derivatives."""
    (slope,) = torch.autograd.grad(losses.sum(), h, create_graph=True)
    bent = slope if slope.requires_grad else 0 * h  # the loss may be straight

    def times(direction: Tensor) -> Tensor:
        (bend,) = torch.autograd.grad(bent, h, direction.expand_as(h), retain_graph=True)
        return bend.nan_to_num(0, 0, 0)

    if not whole:
        return slope.detach(), _probed_diagonal(times, h.detach())
    return slope.detach(), torch.stack([times(a) for a in h.new_ones(h.shape[1]).diag()], dim=1)


def _probed_diagonal(times: Callable[[Tensor], Tensor], h: Tensor) -> Tensor:
    """Each row's k × k matrix has its diagonal estimated from two products, and not from k.

    Outputs that are scored apart come out exactly. Softmax couples each output mainly to the
    highest, which is probed alone. The others are probed together, with signs that tend to cancel.
    """
    if h.shape[1] == 1:
        return times(h.new_ones(1))
    highest = h.argmax(1, keepdim=True)
    signs = _scrambled(h.shape[1], h.device).sign().to(h.dtype).repeat(len(h), 1)
    others = times(signs.scatter_(1, highest, 0)) * signs
    alone = times(torch.zeros_like(h).scatter_(1, highest, 1))
    return others.scatter_(1, highest, alone.gather(1, highest))


def _scrambled(count: int, device: torch.device) -> Tensor:
    """Numbers in no pattern, and the same each time."""
    return torch.arange(count, dtype=torch.float64, device=device).square().cos()


def _centre(x: Matrix, bend: Tensor, group: ProcessGroup) -> Tensor:
    """The mean row, weighted by curvature."""
    total = group.total(bend.sum()).clamp(min=torch.finfo(bend.dtype).tiny)
    return group.total(column_sums(bend / total, x)[0])


class _DiagonalSums:
    """What the Hessian's diagonal is made of. Sparse rows are centred after they are summed."""

    def __init__(self, x: Matrix, k: int, is_centred: bool) -> None:
        self.eps = torch.finfo(x.dtype).eps
        self.total = torch.zeros(k, dtype=torch.float64, device=x.device)
        self.squares = self.total.new_zeros(x.shape[1], k)
        self.sums = None if is_centred else torch.zeros_like(self.squares)

    def add(self, x: Matrix, centre: Tensor, bend: Tensor) -> None:
        self.total += bend.sum(0, dtype=torch.float64)
        if isinstance(x, SparseRows) and self.sums is not None:
            x.T.square().add_product_to(self.squares, bend)  # x keeps its transpose
            x.T.add_product_to(self.sums, bend)
            return
        for rows in row_blocks(x, x.shape[1]):
            self.squares += column_sums(bend[rows], (dense(x[rows]) - centre).square_()).T

    def take_from(self, hessian: Tensor) -> None:
        """The whole Hessian holds them already."""
        own = hessian.diagonal().view(len(self.total), -1).clone()
        self.squares, self.total = own[:, :-1].T, own[:, -1]

    def diagonal(self, centre: Tensor) -> Tensor:
        """About the centre, (k, n + 1). It uses the sums up."""
        centre = centre.double()[:, None]
        if self.sums is None:
            spread, size = self.squares, self.eps * self.total * centre.square()
        else:
            spread = self.sums.mul_(-2).addcmul_(self.total, centre).mul_(centre)
            spread, size = spread.add_(self.squares), self.squares
        # What is left of a constant column is rounding error, which must not be magnified.
        spread *= spread > size.mul_(100 * self.eps)
        return torch.cat([spread.T, self.total[:, None]], dim=1)


def _add_lower_hessian(lower: Tensor, x: Matrix, centre: Tensor, bend: Tensor) -> None:
    k, d = bend.shape[1], len(centre) + 1
    for rows in row_blocks(x, 8 * k * d):  # small enough for the cache
        centred = (dense(x[rows]) - centre).double()
        if k == 1:  # a copy with a column of ones would cost half as much again
            own = bend[rows, 0].double()
            lower[:-1, :-1].addmm_(centred.T, own * centred)
            lower[-1] += torch.cat([own[:, 0] @ centred, own.sum(0)])
            continue
        design = F.pad(centred, (0, 1), value=1.0)
        columns, spread, bends = design.T, design[:, None], bend[rows, :, :, None].unbind(1)
        for c, strip in enumerate(lower.view(k, d, -1).unbind()):
            strip[:, : (c + 1) * d].addmm_(columns, (bends[c][:, : c + 1] * spread).flatten(1))


def _whole_blocks(x: Matrix, centre: Tensor, bend: Tensor) -> Tensor:
    """Every output's block from every row, in one product."""
    design = F.pad(dense(x) - centre, (0, 1), value=1.0)
    pairs = design[:, :, None] * design[:, None]
    return (bend.T @ pairs.flatten(1)).unflatten(1, pairs.shape[1:])


def _sampled_block(x: Matrix, centre: Tensor, bend: Tensor, count: int) -> Tensor:
    """One output's lower block, from rows taken at even steps along their summed curvature."""
    running = bend.cumsum(0, dtype=torch.float64)
    stride = running[-1] / count
    marks = (torch.arange(count, device=bend.device) + 0.5) * stride
    rows = torch.searchsorted(running, marks).clamp(max=len(bend) - 1).unique_consecutive()
    root = bend[rows].clamp(min=stride).sqrt()
    design = dense(Rows(x)[rows].x).sub_(centre).mul_(root[:, None])
    block = F.pad(gram(design), (0, 1, 0, 1))  # the intercept's column is left out of the product
    block[-1, :-1], block[-1, -1] = root @ design, root @ root
    return block


def _cholesky(hessian: Tensor, ridge: Tensor, scale: Tensor, precision: torch.dtype) -> Tensor:
    """From the lower triangle: the factor at unit diagonal, damped as little as it can be."""
    hessian.diagonal().add_(ridge)
    unit = hessian.div_(scale).div_(scale[:, None]).nan_to_num_()
    damping = max(torch.finfo(precision).eps, 2e-14)
    while True:
        # A rare column may be missing from a sample, but its diagonal entry is known to be 1.
        unit.diagonal().clamp_(min=1).add_(damping)
        factor, failed = torch.linalg.cholesky_ex(unit)
        if not failed:
            return factor
        damping *= 10
