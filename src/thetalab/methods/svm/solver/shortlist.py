"""Working sets for problems whose support vectors' kernel values outgrow the memory budget.

Most rows are firmly at a bound. So a round takes a shortlist of the others, and solves for them
through their Gram matrix, a part at a time. Only then do the remaining rows hear of the change.
"""

import torch
from torch import Tensor

from thetalab.linalg.sparse import Matrix
from thetalab.methods.svm.solver.margins import Problems
from thetalab.methods.svm.solver.proximal import Point
from thetalab.methods.svm.solver.working_set import precise_times, take, worst
from thetalab.models.kernels.products import kernel_product, slices
from thetalab.models.svm import SVM
from thetalab.randomness import generator

_MOST_LISTED, _MOST_SOLVED = 8192, 1024


class _Swapping:
    """Chosen anew for each round. It keeps the products Σ aᵢ k(xᵢ, x) up to date as a moves."""

    is_full = False

    def __init__(self, problems: Problems, point: Point, size: int) -> None:
        self.problems, self.size, self.held = problems, size, problems.rows[:, :0]
        self._a, self._products = point.theta, point.h - point.bias[:, None]

    def renew(self, a: Tensor, violation: Tensor, rises: Tensor, active: Tensor) -> Tensor:
        """Rows between their bounds, at random if they are too many, and the worst of the rest."""
        between = (a > self.problems.lower) & (a < self.problems.upper)
        count = min(int((between & active[:, None]).sum(1).max()), self.size // 2)
        kept = (between + _chances(a)).topk(count, sorted=False).indices
        outside = torch.ones_like(rises).scatter_(1, kept, False)
        self.held = torch.cat([kept, worst(violation, rises, outside, self.size - count)], dim=1)
        return self.held

    def products(self, held_a: Tensor) -> Tensor:
        """Move the held rows to `held_a`, and return the products for every row x, (B, r)."""
        moves = held_a - self._a.gather(1, self.held)
        self._a = self._a.scatter(1, self.held, held_a)
        self._products = self._products + self._effect(moves)
        return self._products

    def _effect(self, moves: Tensor) -> Tensor:
        raise NotImplementedError


class Shortlist(_Swapping):
    """Kernel values with the rows outside are made only for rows that moved, and not kept."""

    def __init__(self, model: SVM, x: Matrix, problems: Problems, point: Point) -> None:
        (batch, r), weight = problems.rows.shape, model.weight
        # The other half of the budget is for a part of the Gram matrix and its factors.
        fitting = int((model.budget() / weight.dtype.itemsize / batch / 2) ** 0.5)
        super().__init__(problems, point, min(fitting, _MOST_LISTED, r))
        self.model, self.xs = model, [take(model, x, rows) for rows in problems.rows]
        self._gram = weight.new_empty(batch, self.size, self.size)

    def renew(self, a: Tensor, violation: Tensor, rises: Tensor, active: Tensor) -> Tensor:
        """Wrong rows are drawn at random. The worst lie together, where a few would mend all."""
        return super().renew(a, _chances(a).where(violation > 0, violation), rises, active)

    def gram(self) -> Tensor:
        for x, held, gram in zip(self.xs, self.held, self._gram, strict=True):
            similarity = self.model.kernel.against(listed := x[held])
            for some in slices(self.size, self.size, self.model.block_numbers()):
                gram[some] = similarity(listed[some])
        return self._gram

    def _effect(self, moves: Tensor) -> Tensor:
        kernel, numbers, effects = self.model.kernel, self.model.block_numbers(), []
        for x, held, move in zip(self.xs, self.held, moves, strict=True):
            (moved,) = torch.where(move != 0)
            weight = move[None, moved].to(x.dtype)
            effects.append(kernel_product(kernel, x, x[held[moved]], weight, numbers)[:, 0])
        return torch.stack(effects)


class Part(_Swapping):
    """As much of a shortlist as Newton's method takes at once."""

    def __init__(self, gram: Tensor, problems: Problems, point: Point) -> None:
        super().__init__(problems, point, min(gram.shape[1] // 2, _MOST_SOLVED))
        self._whole, self._strip = gram, gram.new_empty(len(gram), self.size, gram.shape[1])

    def gram(self) -> Tensor:
        for whole, held, strip in zip(self._whole, self.held, self._strip, strict=True):
            torch.index_select(whole, 0, held, out=strip)
        return self._strip.gather(2, self.held[:, None].expand(-1, self.size, -1))

    def _effect(self, moves: Tensor) -> Tensor:
        return precise_times(moves, self._strip)


def _chances(a: Tensor) -> Tensor:
    """A random number for each row, drawn on the CPU so that a seed means the same anywhere."""
    return torch.rand(a.shape[1], dtype=a.dtype, generator=generator()).to(a.device)
