"""One side's ridge regressions, improved together by preconditioned conjugate gradient.

A step is two sparse products over the observed pairs, and no row's k × k matrix is ever formed.
A few steps are enough, since the other side soon moves anyway.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional as F

from thetalab.errors import ignoring_warnings
from thetalab.linalg.products import linear
from thetalab.models.collaborative import Collaborative
from thetalab.models.factors import Factorisation, Factors
from thetalab.models.ranking import Ranking
from thetalab.optim.objective import Objective

_RANKING_STEPS, _RATING_STEPS, _COUPLED_STEPS = 2, 2, 3
_STIFF_DIRECTIONS = 16
_BLOCK_PAIRS, _BLOCK_FACTORS = 2**20, 2**18


@dataclass
class _Block:
    """A run of one side's rows, and their entries among this process's pairs."""

    rows: slice
    entries: slice
    pattern: Tensor

    def products(self, own: Tensor, others: Tensor) -> Tensor:
        """own[r] · others[c] for each pair (r, c), without gathering either."""
        return torch.sparse.sampled_addmm(self.pattern, own, others.T, beta=0).values()

    def total(self, table: Tensor, weights: Tensor) -> Tensor:
        """For each row, the weighted sum of `table` over its pairs."""
        others, starts = self.pattern.col_indices(), self.pattern.crow_indices()
        return F.embedding_bag(others, table, starts[:-1], mode="sum", per_sample_weights=weights)


class _Regressions:
    def __init__(self, objective: Objective, column: int) -> None:
        model, self.group = objective.model, objective.group
        assert isinstance(model, Factorisation) and isinstance(objective.rows.x, Tensor)
        self.model, self.pairs = model, objective.rows.x
        self.side, self.other = (model.users, model.items)[:: 1 - 2 * column]
        #: Who has what among this process's pairs. The sides know that of all pairs.
        self.links = self.side
        if self.group.size > 1:
            own, other = self.pairs.T.roll(column, 0)
            self.links = Factors(biased=False, implicit=0)
            self.links.link(own, other, own.argsort(stable=True), len(self.side.factors))
        self.blocks = list(self._blocks())

    def _blocks(self) -> Iterator[_Block]:
        """Every process cuts at the same rows. A sampled product needs copies of its block."""
        like, everyones, starts = self.side.factors, self.side.starts.cpu(), self.links.starts
        sizes = _BLOCK_PAIRS, _BLOCK_FACTORS // max(like.shape[1], 1)
        pairs, rows = (size * (64 if like.is_cuda else 1) for size in sizes)
        marks = torch.searchsorted(everyones, torch.arange(0, int(everyones[-1]), pairs)).tolist()
        for first, stop in pairwise(sorted({*marks, *range(0, len(like), rows), len(like)})):
            entries, own = slice(int(starts[first]), int(starts[stop])), starts[first : stop + 1]
            others, shape = self.links.others[entries], (stop - first, len(self.other.factors))
            with ignoring_warnings(message="Sparse "):  # "CSR support is in beta state"
                pattern = torch.sparse_csr_tensor(
                    own - own[0], others, like.new_zeros(len(others)), shape, check_invariants=False
                )
            yield _Block(slice(first, stop), entries, pattern)


class RankingRegressions(_Regressions):
    """The sum over all pairs adds the other side's Gram matrix to every row's Hessian."""

    def __init__(self, objective: Objective, column: int) -> None:
        super().__init__(objective, column)
        model, rows = objective.model, objective.rows
        assert isinstance(model, Ranking) and rows.y is not None
        self.ridge = model.ridges()[column]
        self.confidence = rows.weighted(model.confidences(rows.y)).index_select(0, self.links.order)
        self.errors: list[Tensor] = []
        #: The other side's Gram matrix. Like the errors, it lasts from `measure` to `improve`.
        self.others_gram: Tensor
        #: The items' turn comes in a basis where ΘᵀΘ is diagonal, and needs no dense product.
        self.is_diagonal = column == 1

    def measure(self) -> Tensor:
        """This process's summed loss."""
        self._find_errors()
        parts = zip(self.blocks, self.errors, strict=True)
        return torch.stack([(self.confidence[b.entries] * e * e).sum() for b, e in parts]).sum() / 2

    def improve(self, relaxation: float) -> None:
        if not self.errors:
            self._find_errors()
        for block, errors in zip(self.blocks, self.errors, strict=True):
            self.side.factors[block.rows].add_(self._change(block, errors), alpha=relaxation)
        self.errors = []

    def penalty(self) -> Tensor:
        """The model's, after the users' `measure`, whose XᵀX is too dear to form twice."""
        assert isinstance(self.model, Ranking)
        return self.model.penalty(self.others_gram)

    def grams(self) -> tuple[Tensor, Tensor]:
        """After the users' turn, each side's matrix whose trace is penalised."""
        theta = self.side.factors
        return theta.T @ (theta * self.ridge), self.model.l2 * self.others_gram

    def _find_errors(self) -> None:
        own, others = self.side.factors.detach(), self.other.factors.detach()
        self.others_gram = others.square().sum(0) if self.is_diagonal else others.T @ others
        self.errors = [1 - block.products(own[block.rows], others) for block in self.blocks]

    def _change(self, block: _Block, errors: Tensor) -> Tensor:
        own, others = self.side.factors.detach()[block.rows], self.other.factors.detach()
        c, ridge, gram = self.confidence[block.entries], self.ridge[block.rows], self.others_gram
        diagonal = gram + self.model.l2 if self.is_diagonal else gram.diagonal() + ridge

        def slope(vectors: Tensor, weights: Tensor, sign: int) -> Tensor:
            """The pull of the observed pairs, ± that of all pairs and the penalty on `vectors`."""
            observed = self.group.total(block.total(others, weights.mul_(c)))
            if self.is_diagonal:
                return observed.addcmul_(diagonal, vectors, value=sign)
            return observed.add_(linear(vectors, gram).addcmul_(ridge, vectors), alpha=sign)

        # The preconditioner can leave out the observed pairs: they bend J at most c times as much
        # as all pairs do.
        return _conjugate_gradient(
            lambda direction: slope(direction, block.products(direction, others), 1),
            slope(own, errors, -1),
            _reciprocal(diagonal.clone()).mul,
            _RANKING_STEPS,
            _row_dots,
        )


class RatingRegressions(_Regressions):
    """With implicit factors C, a row's penalty is centred on its row of AC, which ties rows."""

    def __init__(self, objective: Objective, column: int) -> None:
        super().__init__(objective, column)
        model, rows = objective.model, objective.rows
        assert isinstance(model, Collaborative) and rows.y is not None
        self.ridge, self.reach = model.ridge(self.side), self.side.reach()
        centred = rows.y - model.item_means.index_select(0, self.pairs[:, 1])
        self.centred = centred.index_select(0, self.links.order)
        self.weight = None if rows.weight is None else rows.weight[self.links.order]
        self.row_weight = self._sums(self._weighted(torch.ones_like(self.centred)))
        #: They last from `measure` to `improve`.
        self.errors: Tensor | None = None
        if self.side.implicit_factors is not None and self.side.implicit_factors.numel():
            self.stiff = self._stiff_directions()
            self.stiffness = self._suggested(self.stiff).square()

    def measure(self) -> Tensor:
        """This process's summed loss."""
        side, other = self.side, self.other
        self.errors = self.centred - self._products(side.vectors, other.vectors)
        if side.bias is not None and other.bias is not None:
            self.errors -= other.bias.index_select(0, self.links.others)
            self.errors -= side.bias.repeat_interleave(self.links.counts)
        return (self._weighted(self.errors) * self.errors).sum() / 2

    def improve(self, relaxation: float) -> None:
        if self.errors is None:
            self.measure()
        assert self.errors is not None
        side, n, k = self.side, *self.side.factors.shape
        errors, others = self._weighted(self.errors), self.other.vectors[:, :k].detach()
        downhill, bend = self._total(others, errors), self._total(others.square(), self.weight)
        # The bias is a factor whose partner is 1. It is kept out of the sparse products, which
        # take two thirds longer for 33 columns than for 32.
        if side.bias is not None:
            crossed = self._total(others, self.weight)
            downhill = torch.cat([downhill, self._sums(errors)], dim=1)
            bend = torch.cat([bend, self.row_weight], dim=1)

        def loss_hessian_times(direction: Tensor) -> Tensor:
            factors, bias = direction[:, :k].contiguous(), direction[:, k:]
            bent = self._total(others, self._weighted(self._products(factors, others)))
            if side.bias is None:
                return bent
            of_bias = _row_dots(factors, crossed).addcmul_(bias, self.row_weight)
            return torch.cat([bent.addcmul_(bias, crossed), of_bias], dim=1)

        penalised = side.penalised()
        downhill.addcmul_(self.ridge, penalised[:n], value=-1)
        inverse = _reciprocal(bend.add_(self.ridge))
        self.errors = None
        if side.implicit_factors is None:
            change = _conjugate_gradient(
                lambda direction: loss_hessian_times(direction).addcmul_(self.ridge, direction),
                *(downhill, inverse.mul, _RATING_STEPS, _row_dots),
            )
        else:
            change, of_implicit = self._with_implicit_factors(
                loss_hessian_times, downhill, inverse, penalised
            )
            side.implicit_factors.add_(of_implicit, alpha=relaxation)
        side.move(change, relaxation)

    def penalty(self) -> Tensor | float:
        return self.model.penalty()

    def grams(self) -> tuple[Tensor, Tensor]:
        """Each side's matrix whose trace is penalised."""
        k = self.side.factors.shape[1]
        own, others = (side.penalised()[:, :k] for side in (self.side, self.other))
        return own.T @ own, others.T @ others

    def _with_implicit_factors(
        self,
        loss_hessian_times: Callable[[Tensor], Tensor],
        downhill: Tensor,
        inverse: Tensor,
        penalised: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Changes to the rows and to the implicit factors, solved for as one stack of unknowns.

        When those move, a row follows by the share that its own ratings do not hold back. In such
        unknowns the two blocks barely interact, and the second is λ(I + Aᵀ held A).

        The time goes in passes over the stack, so they are made in place.
        """
        n, ridge, stiff = len(downhill), self.ridge, self.stiff
        follows = ridge * inverse
        held = 1 - follows
        along = _reciprocal(ridge * (1 + self.stiffness.T @ held))
        across = self.other.total(held.mul_(self.reach.square()))
        across = _reciprocal(across.add_(1).mul_(ridge))
        bent = torch.empty_like(penalised)

        def preconditioned(slope: Tensor) -> Tensor:
            scaled, parts = torch.empty_like(slope), stiff.T @ slope[n:]
            torch.mul(slope[:n], inverse, out=scaled[:n])
            rest = torch.addmm(slope[n:], stiff, parts, alpha=-1, out=scaled[n:]).mul_(across)
            rest.addmm_(stiff, parts * along - stiff.T @ rest)
            return scaled

        def hessian_times(direction: Tensor) -> Tensor:
            suggested = self._suggested(direction[n:])
            change = torch.addcmul(direction[:n], follows, suggested)
            push = suggested.sub_(change).mul_(ridge)
            torch.sub(loss_hessian_times(change), push, out=bent[:n])
            blamed = self._blamed(push.addcmul_(follows, bent[:n]))
            torch.addcmul(blamed, ridge, direction[n:], out=bent[n:])
            return bent

        stack = penalised.mul_(ridge)
        stack[n:].neg_().add_(self._blamed(stack[:n].addcmul_(follows, downhill)))
        stack[:n] = downhill
        stack = _conjugate_gradient(hessian_times, stack, preconditioned, _COUPLED_STEPS, _dot)
        return stack[:n].addcmul_(follows, self._suggested(stack[n:])), stack[n:]

    def _stiff_directions(self) -> Tensor:
        """A's leading singular vectors. Busy rows act together, which no diagonal sees."""
        busiest = self.other.counts.argsort(descending=True, stable=True)[:_STIFF_DIRECTIONS]
        basis = F.one_hot(busiest, len(self.other.counts)).T.to(self.reach).contiguous()
        for _ in range(3):
            basis = torch.linalg.qr(self._blamed(self._suggested(basis)))[0].contiguous()
        image = self._suggested(basis)
        return basis @ torch.linalg.eigh(image.T @ image)[1]

    def _suggested(self, implicit_factors: Tensor) -> Tensor:
        """AC."""
        return self.side.total(implicit_factors).mul_(self.reach)

    def _blamed(self, slope: Tensor) -> Tensor:
        """Aᵀ slope, which overwrites `slope`."""
        return self.other.total(slope.mul_(self.reach))

    def _weighted(self, values: Tensor) -> Tensor:
        return values if self.weight is None else values * self.weight

    def _total(self, table: Tensor, weights: Tensor | None) -> Tensor:
        """For each row, a weighted sum over its ratings in every process."""
        return self.group.total(self.links.total(table, weights))

    def _sums(self, values: Tensor) -> Tensor:
        """The same of one value for each rating, as a column."""
        sums = torch.segment_reduce(values, "sum", offsets=self.links.starts, initial=0)
        return self.group.total(sums[:, None])

    def _products(self, own: Tensor, others: Tensor) -> Tensor:
        return torch.cat([block.products(own[block.rows], others) for block in self.blocks])


def _conjugate_gradient(
    hessian_times: Callable[[Tensor], Tensor],
    downhill: Tensor,
    preconditioned: Callable[[Tensor], Tensor],
    steps: int,
    dot: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    """Steps from 0 towards H⁻¹ downhill. With `_row_dots`, each row is a system of its own."""
    solution, direction = None, preconditioned(downhill)
    length = dot(downhill, direction)
    noise = length * torch.finfo(length.dtype).eps
    for left in reversed(range(steps)):
        bent = hessian_times(direction)
        curvature = dot(direction, bent)
        step = (length / curvature).where((length > noise) & (curvature > 0), 0)
        solution = step * direction if solution is None else solution.addcmul_(step, direction)
        if left:
            scaled = preconditioned(downhill.addcmul_(step, bent, value=-1))
            length, before = dot(downhill, scaled), length
            direction = scaled.addcmul_((length / before).where(before > 0, 0), direction)
    assert solution is not None
    return solution


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return a.flatten().dot(b.flatten())


def _row_dots(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)


def _reciprocal(bend: Tensor) -> Tensor:
    """With 0 where J does not depend on the unknown."""
    return bend.reciprocal_().nan_to_num_(posinf=0)
