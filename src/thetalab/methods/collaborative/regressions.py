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

_STEPS = 2
_BLOCK_PAIRS, _BLOCK_FACTORS = 2**20, 2**18

#: For a direction d, dᵀHd and what gives Hd, which the last step does without.
Bend = tuple[Tensor, Callable[[], Tensor]]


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

    def sums(self, values: Tensor) -> Tensor:
        """For each row, the sum of one value for each of its pairs, as a column."""
        starts = self.pattern.crow_indices()
        return torch.segment_reduce(values, "sum", offsets=starts, initial=0, unsafe=True)[:, None]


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
        self.ridge, self.others_ridge = model.ridges()[:: 1 - 2 * column]
        self.confidence = rows.weighted(model.confidences(rows.y)).index_select(0, self.links.order)
        self.errors: list[Tensor] = []
        #: The other side's Gram matrix. Like the errors, it lasts from `measure` to `improve`.
        self.others_gram: Tensor
        #: The longer side's turn comes in a basis where that is diagonal, and has no dense product.
        self.is_diagonal = self.side is model.by_length()[1]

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
        """The model's, from the Gram matrix that the shorter side's `measure` has formed."""
        assert isinstance(self.model, Ranking)
        return self.model.penalty(self.others_gram)

    def grams(self) -> tuple[Tensor, Tensor]:
        """After the shorter side's turn, each side's matrix whose trace is penalised."""
        own, others, ridge = self.side.factors, self.other.factors, self.others_ridge
        of_others = ridge * self.others_gram if len(ridge) == 1 else others.T @ (others * ridge)
        return own.T @ (own * self.ridge), of_others

    def _find_errors(self) -> None:
        own, others = self.side.factors.detach(), self.other.factors.detach()
        self.others_gram = others.square().sum(0) if self.is_diagonal else others.T @ others
        self.errors = [1 - block.products(own[block.rows], others) for block in self.blocks]

    def _change(self, block: _Block, errors: Tensor) -> Tensor:
        own, others = self.side.factors.detach()[block.rows], self.other.factors.detach()
        c, gram = self.confidence[block.entries], self.others_gram
        ridge = self.ridge if len(self.ridge) == 1 else self.ridge[block.rows]
        diagonal = (gram if self.is_diagonal else gram.diagonal()) + ridge

        def observed(weights: Tensor) -> Tensor:
            return self.group.total(block.total(others, weights))

        def shrinkage(vectors: Tensor) -> Tensor:
            """The slope of the sum over all pairs and of the penalty."""
            if self.is_diagonal:
                return diagonal * vectors
            return linear(vectors, gram).addcmul_(ridge, vectors)

        def bend(direction: Tensor) -> Bend:
            scores, shrunk = block.products(direction, others), shrinkage(direction)
            pulls = c * scores
            curvature = self.group.total(block.sums(pulls * scores)) + _row_dots(direction, shrunk)
            return curvature, lambda: shrunk.add_(observed(pulls))

        # The preconditioner can leave out the observed pairs: they bend J at most c times as much
        # as all pairs do.
        inverse = reciprocal(diagonal.clone())
        downhill = observed(errors.mul_(c)).sub_(shrinkage(own))
        return conjugate_gradient(bend, downhill, inverse.mul, _STEPS, _row_dots)


class RatingRegressions(_Regressions):
    """A bias is a factor whose partner is 1."""

    def __init__(self, objective: Objective, column: int) -> None:
        super().__init__(objective, column)
        model, rows = objective.model, objective.rows
        assert isinstance(model, Collaborative) and rows.y is not None
        self.ridge = model.ridge(self.side)
        centred = rows.y - model.item_means.index_select(0, self.pairs[:, 1])
        self.centred = centred.index_select(0, self.links.order)
        self.weight = None if rows.weight is None else rows.weight[self.links.order]
        self.row_weight = self._sums(self._weighted(torch.ones_like(self.centred)))
        #: They last from `measure` to `improve`.
        self.errors: Tensor | None = None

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
        errors, self.errors = self._weighted(self.errors), None
        partners = self.other.vectors[:, : self.side.factors.shape[1]].detach()
        self._move(errors, partners, relaxation)

    def penalty(self) -> Tensor | float:
        return self.model.penalty()

    def grams(self) -> tuple[Tensor, Tensor]:
        """Each side's matrix whose trace is penalised."""
        k = self.side.factors.shape[1]
        own, others = (side.penalised()[:, :k] for side in (self.side, self.other))
        return own.T @ own, others.T @ others

    def _move(self, errors: Tensor, partners: Tensor, relaxation: float) -> None:
        side, k = self.side, partners.shape[1]
        downhill = self._total(partners, errors)
        diagonal = self._total(partners.square(), self.weight)
        # The bias is kept out of the sparse products, which take two thirds longer for 33 columns
        # than for 32.
        if side.bias is not None:
            crossed = self._total(partners, self.weight)
            downhill = torch.cat([downhill, self._sums(errors)], dim=1)
            diagonal = torch.cat([diagonal, self.row_weight], dim=1)

        def bend(direction: Tensor) -> Bend:
            factors, bias = direction[:, :k].contiguous(), direction[:, k:]
            bent = self._total(partners, self._weighted(self._products(factors, partners)))
            if side.bias is not None:
                of_bias = _row_dots(factors, crossed).addcmul_(bias, self.row_weight)
                bent = torch.cat([bent.addcmul_(bias, crossed), of_bias], dim=1)
            return _row_dots(direction, bent.addcmul_(self.ridge, direction)), lambda: bent

        downhill.addcmul_(self.ridge, side.learned(), value=-1)
        inverse = reciprocal(diagonal.add_(self.ridge))
        side.move(conjugate_gradient(bend, downhill, inverse.mul, _STEPS, _row_dots), relaxation)

    def _weighted(self, values: Tensor) -> Tensor:
        return values if self.weight is None else values * self.weight

    def _total(self, table: Tensor, weights: Tensor | None) -> Tensor:
        """For each row, a weighted sum over its ratings in every process."""
        return self.group.total(self.links.total(table, weights))

    def _sums(self, values: Tensor) -> Tensor:
        """The same of one value for each rating, as a column."""
        return self.group.total(torch.cat([b.sums(values[b.entries]) for b in self.blocks]))

    def _products(self, own: Tensor, others: Tensor) -> Tensor:
        return torch.cat([block.products(own[block.rows], others) for block in self.blocks])


def conjugate_gradient(
    bend: Callable[[Tensor], Bend],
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
        curvature, bent = bend(direction)
        step = (length / curvature).where((length > noise) & (curvature > 0), 0)
        solution = step * direction if solution is None else solution.addcmul_(step, direction)
        if left:
            scaled = preconditioned(downhill.addcmul_(step, bent(), value=-1))
            length, before = dot(downhill, scaled), length
            direction = scaled.addcmul_((length / before).where(before > 0, 0), direction)
    assert solution is not None
    return solution


def _row_dots(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)


def reciprocal(bend: Tensor) -> Tensor:
    """With 0 where J does not depend on the unknown."""
    return bend.reciprocal_().nan_to_num_(posinf=0)
