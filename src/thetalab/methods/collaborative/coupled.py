"""One side's turn in ALS, where implicit factors C tie its rows together.

A row's penalty is centred on its row of AC, so the rows and C are solved for as one stack of
unknowns. When C moves, a row follows by the share that its own ratings do not hold back. In such
unknowns the two blocks barely interact, and the second is λ(I + Aᵀ held A).
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from thetalab.linalg.products import gram, linear
from thetalab.methods.collaborative.regressions import (
    Bend,
    RatingRegressions,
    conjugate_gradient,
    reciprocal,
)
from thetalab.optim.objective import Objective

_STEPS, _STIFF_DIRECTIONS = 3, 8
_OVERLAP = 3  # rows of C that share a partner pull together, and bend J more than the diagonal says


class CoupledRegressions(RatingRegressions):
    """The time goes in passes over the stack, so they are made in place."""

    def __init__(self, objective: Objective, column: int) -> None:
        super().__init__(objective, column)
        self.reach = self.side.reach()
        scale = self.other.total(self.reach.square()).add_(1).rsqrt_()
        self.stiff = self._stiff_directions(scale)
        #: For each of those directions, the squares of its change to C and to AC.
        self.squares = (scale * self.stiff).square(), self._suggested(scale * self.stiff).square()

    def _move(self, errors: Tensor, partners: Tensor, relaxation: float) -> None:
        if self.side.bias is not None:
            partners = F.pad(partners, (0, 1), value=1.0)
        n, (forth, back, ridge) = len(self.reach), self._basis(partners)
        partners = linear(partners, back.T)
        inverse = reciprocal(self._total(partners.square(), self.weight).add_(ridge))
        follows = ridge * inverse

        def slope(pulls: Tensor, shrunk: Tensor) -> Tensor:
            """From the ratings' pull and the penalty's, which it overwrites."""
            of_rows = self._total(partners, pulls).add_(shrunk[:n])
            shrunk[n:] += self._blamed(shrunk[:n].neg_().addcmul_(follows, of_rows))
            shrunk[:n] = of_rows
            return shrunk

        def bend(direction: Tensor) -> Bend:
            suggested, penalised = self._suggested(direction[n:]), direction.clone()
            scores = self._products(penalised[:n].addcmul_(follows, suggested), partners)
            penalised[:n] -= suggested
            pulls, shrunk = self._weighted(scores), ridge * penalised
            curvature = self.group.total(pulls.dot(scores)) + _dot(penalised, shrunk)
            return curvature, lambda: slope(pulls, shrunk)

        downhill = slope(errors, linear(self.side.penalised(), forth.T).mul_(-ridge))
        preconditioned = self._preconditioner(inverse, 1 - follows, ridge)
        stack = conjugate_gradient(bend, downhill, preconditioned, _STEPS, _dot)
        stack[:n].addcmul_(follows, self._suggested(stack[n:]))
        stack = linear(stack, back)
        self.side.move(stack[:n], relaxation)
        assert self.side.implicit_factors is not None
        self.side.implicit_factors.add_(stack[n:], alpha=relaxation)

    def _basis(self, partners: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """M⁻ᵀ, M and each new column's λ, where M makes the mean row's Hessian and λ diagonal.

        Implicit factors give the partners' columns large means, so a diagonal sees little of the
        Hessian in any other basis.
        """
        ridge = self.ridge.double().diag()
        mean = ridge + gram(partners * (self.other.counts[:, None] / len(self.reach)).sqrt())
        mean.diagonal().mul_(1 + 1e-4).add_(1e-9 * mean.trace())  # as columns may have died away
        left, failed = torch.linalg.cholesky_ex(mean)
        same = torch.ones_like(self.ridge).diag()
        if failed or not left.isfinite().all():
            return same, same, self.ridge
        inverse = torch.linalg.solve_triangular(left, same.double(), upper=False)
        values, u = torch.linalg.eigh(inverse @ ridge @ inverse.T)
        return (left @ u).to(same), (inverse.T @ u).to(same), values.clamp(min=0).to(same)

    def _preconditioner(
        self, inverse: Tensor, held: Tensor, ridge: Tensor
    ) -> Callable[[Tensor], Tensor]:
        """The inverse of the diagonal, but for J's own curvature along the stiff directions."""
        n, stiff, (of_factors, of_rows) = len(held), self.stiff, self.squares
        curvatures = of_factors.sum(0)[:, None] + of_rows.T @ held
        diagonal = self.other.total(held.mul_(_OVERLAP * self.reach.square())).add_(1)
        correction = of_factors.T @ diagonal / curvatures - 1
        roots = diagonal.rsqrt_().mul_(reciprocal(ridge.sqrt()))

        def preconditioned(slope: Tensor) -> Tensor:
            scaled = torch.empty_like(slope)
            torch.mul(slope[:n], inverse, out=scaled[:n])
            rest = torch.mul(slope[n:], roots, out=scaled[n:])
            rest.addmm_(stiff, correction * (stiff.T @ rest)).mul_(roots)
            return scaled

        return preconditioned

    def _stiff_directions(self, scale: Tensor) -> Tensor:
        """The leading singular vectors of A with its columns scaled. Busy rows act together."""
        busiest = self.other.counts.argsort(descending=True, stable=True)[:_STIFF_DIRECTIONS]
        basis = F.one_hot(busiest, len(scale)).T.to(scale).contiguous()
        for _ in range(2):
            basis = scale * self._blamed(self._suggested(scale * basis))
            basis = torch.linalg.qr(basis)[0].contiguous()
        return basis @ torch.linalg.eigh(gram(self._suggested(scale * basis)))[1]

    def _suggested(self, implicit_factors: Tensor) -> Tensor:
        """AC."""
        return self.side.total(implicit_factors).mul_(self.reach)

    def _blamed(self, slope: Tensor) -> Tensor:
        """Aᵀ slope, which overwrites `slope`."""
        return self.other.total(slope.mul_(self.reach))


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return a.flatten().dot(b.flatten())
