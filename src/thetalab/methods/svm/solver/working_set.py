"""The rows that a kernel solver is free to change, and their kernel values with all others."""

import torch
from torch import Tensor

from thetalab.errors import UserError
from thetalab.linalg.sparse import Matrix
from thetalab.methods.svm.solver.margins import Point, Problems
from thetalab.models.kernels.products import kernel_product, slices
from thetalab.models.svm import SVM
from thetalab.randomness import generator

_FIRST_ROWS = 96
_GROWTH = 0.3  # new rows in a round, as a share of the support vectors
_RUN = 32  # float32 terms that are added up before float64 takes over
_SQUARES = 4  # q × q matrices alive at once: the Gram matrix, a part of it, and its factor


class WorkingSet:
    """q of each problem's r rows. A row's kernel values with all r are kept from when it joins."""

    def __init__(self, model: SVM, x: Matrix, problems: Problems) -> None:
        self.model, self.x, self.problems, self.numbers = model, x, problems, model.block_numbers()
        (batch, r), precision = problems.rows.shape, model.weight.dtype
        each = model.budget() / precision.itemsize / batch
        fitting = int((-r + (r * r + 4 * _SQUARES * each) ** 0.5) / (2 * _SQUARES))
        self.capacity = min(r, fitting)
        if self.capacity < min(r, 8):
            raise UserError(
                f"memory_megabytes is too small for the kernel values of {r:,} rows. Raise it, "
                "or set n_landmarks."
            )
        self.values = model.weight.new_empty(batch, self.capacity, r)
        self._gram = model.weight.new_empty(batch, self.capacity, self.capacity)
        self.similarities = [model.kernel.against(take(model, x, rows)) for rows in problems.rows]
        self.held = problems.rows[:, :0]

    @property
    def is_full(self) -> bool:
        """Whether the memory budget is spent, with rows still outside."""
        return self.held.shape[1] == self.capacity < self.values.shape[2]

    def renew(self, a: Tensor, violation: Tensor, rises: Tensor, active: Tensor) -> Tensor:
        """Take in the worst rows outside, and return the positions of all that are held, (B, q)."""
        q, outside = self.held.shape[1], torch.ones_like(rises).scatter_(1, self.held, False)
        counts = torch.stack([(violation > 0) & outside, a != 0]) & active[:, None]
        wrong, support = counts.sum(2).amax(1).tolist()
        # Most rows that look wrong early on are not support vectors, so growth is cautious.
        wanted = min(wrong + wrong // 8 + (wrong > 0), max(int(_GROWTH * support), _FIRST_ROWS))
        if count := min(wanted, self.capacity - q):
            self._admit(worst(violation, rises, outside, count), active)
        return self.held

    def gram(self) -> Tensor:
        """The kernel values among the held rows, (B, q, q)."""
        q = self.held.shape[1]
        return self._gram[:, :q, :q]

    def products(self, held_a: Tensor) -> Tensor:
        """Σ aᵢ k(xᵢ, x) for every row x, (B, r)."""
        return precise_times(held_a, self.values[:, : self.held.shape[1]])

    def _admit(self, new: Tensor, active: Tensor) -> None:
        q, count = self.held.shape[1], new.shape[1]
        fresh, rows = self.values[:, q : q + count], self.problems.rows.gather(1, new)
        for b, is_active in enumerate(active.tolist()):
            for some in slices(count, fresh.shape[2], self.numbers):
                taken = take(self.model, self.x, rows[b, some])
                fresh[b, some] = self.similarities[b](taken) if is_active else 0
        self.held = torch.cat([self.held, new], dim=1)
        gram, held = self.gram(), self.held[:, None]
        for some in slices(count, held.numel(), self.numbers // 8):
            added = slice(q + some.start, q + some.stop)
            strip = self.values[:, added].gather(2, held.expand(-1, some.stop - some.start, -1))
            gram[:, added], gram[:, :q, added] = strip, strip[:, :, :q].mT


def take(model: SVM, x: Matrix, rows: Tensor) -> Matrix:
    taken = x.index_select(0, rows) if isinstance(x, Tensor) else x[rows]
    return taken.to(dtype=model.weight.dtype)


def times(vectors: Tensor, matrices: Tensor) -> Tensor:
    """(B, q), (B, q, r) → (B, r), in the matrices' precision and returned in float64."""
    return (vectors.to(matrices.dtype)[:, None] @ matrices)[:, 0].double()


def precise_times(vectors: Tensor, matrices: Tensor) -> Tensor:
    """`times`, without the rounding of a long float32 sum, which the hinge multiplies by C."""
    if matrices.dtype == torch.float64:
        return times(vectors, matrices)
    whole = vectors.shape[1] - vectors.shape[1] % _RUN
    total = times(vectors[:, whole:], matrices[:, whole:])
    for b in range(len(vectors) if whole else 0):
        left, right = (part[b, :whole].unflatten(0, (-1, _RUN)) for part in (vectors, matrices))
        total[b] += times(left, right).sum(0)
    return total


def worst(violation: Tensor, rises: Tensor, outside: Tensor, count: int) -> Tensor:
    """The rows furthest from optimal. Σ a is fixed, so those to rise and to fall take turns."""
    # Equal violations, as at the start, are taken evenly over the rows, which may be sorted.
    spread = torch.arange(violation.shape[1], device=violation.device) * 0.6180339887 % 1
    violation, order = (violation + 1e-12 * spread).sort(dim=1, descending=True)
    rises, outside = rises.gather(1, order), outside.gather(1, order)
    rank = (rises & outside).cumsum(1).where(rises, (~rises & outside).cumsum(1))
    rank = rank.where(violation > 0, 4 * rank).where(violation.isfinite(), 4 * rank.shape[1] + 1)
    turn = rank.where(outside, 5 * rank.shape[1] + 1)
    return order.gather(1, turn.topk(count, largest=False, sorted=False).indices)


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


class Chunk(_Swapping):
    """A working set for problems whose support vectors' kernel values outgrow the memory budget.

    Most rows are firmly at a bound. So a round takes a chunk of the others, and solves for them
    through their Gram matrix, a part at a time. Kernel values with the rows outside are then made
    only for the rows that moved, and not kept.
    """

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
    """As much of a chunk as Newton's method takes at once."""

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
