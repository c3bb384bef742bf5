"""The rows that a kernel solver is free to change, and their kernel values with all others."""

import torch
from torch import Tensor

from thetalab.errors import UserError
from thetalab.linalg.sparse import Matrix
from thetalab.methods.svm.solver.margins import Problems
from thetalab.models.kernels.products import slices
from thetalab.models.svm import SVM

_FIRST_ROWS = 96
_FEW_ROWS, _ROWS_PER_FEATURE = 1500, 6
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
        # On a CPU, the kernel values of narrow rows are made again sooner than they are kept.
        if r > _FEW_ROWS and not model.weight.is_cuda:
            worth_keeping = max(_ROWS_PER_FEATURE * model.n_features, _FIRST_ROWS)
            self.capacity = min(self.capacity, worth_keeping)
        self.values = model.weight.new_empty(batch, self.capacity, r)
        self._gram = model.weight.new_empty(batch, self.capacity, self.capacity)
        self.similarities = [model.kernel.against(take(model, x, rows)) for rows in problems.rows]
        self.held = problems.rows[:, :0]

    @property
    def is_full(self) -> bool:
        """Whether it has no more room, with rows still outside."""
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
    if len(rows) == len(x) and torch.equal(rows, torch.arange(len(x), device=rows.device)):
        return x.to(dtype=model.weight.dtype)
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
