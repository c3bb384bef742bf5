"""One update for each row: over shuffled epochs, or online as the rows arrive."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim import Optimizer

from thetalab.errors import DivergenceError
from thetalab.linalg.sparse import dense
from thetalab.models import AffineModel, distribution_of, is_affine, is_ridge
from thetalab.optim.mini_batch import MiniBatch
from thetalab.optim.objective import Objective
from thetalab.optim.options import OptimizerOptions
from thetalab.optim.rows import Rows
from thetalab.optim.solver import Solver, register

_BLOCK = 2048
# A run is the rows whose updates are worked out together.
_SHORTEST_RUN, _RUN_NUMBERS = 128, 2**16
_FEW_ROUNDS, _MANY_ROUNDS = 16, 40
TRACE_ROWS = 1000


@register("sgd")
class SGD(MiniBatch):
    """A step is a block of rows. One Lightning step for each would cost more than its update."""

    uses = ("lr", "decay", "arguments", "scheduler", "augment")
    distributes = is_automatic = False
    checkpointed = (*MiniBatch.checkpointed, "trace", "_untraced", "_made", "_run_rows")
    trial_updates = 512

    def __init__(self, objective: Objective, options: OptimizerOptions) -> None:
        model = objective.model
        self._in_turn = is_affine(model) and is_ridge(model) and not options.arguments
        super().__init__(objective, options)
        self._untraced, self._made = torch.empty(0), 0
        self._epoch_total, self._epoch_rows = 0.0, 0
        self._run_rows = _SHORTEST_RUN

    @classmethod
    def rows_per_update(cls, count: int, device: torch.device, options: OptimizerOptions) -> int:
        return 1

    @classmethod
    def rows_per_step(cls, count: int, device: torch.device, options: OptimizerOptions) -> int:
        return _BLOCK * min(max(count // (16 * _BLOCK), 1), 4)

    def update_work(self) -> float:
        return super().update_work() / (20 if self._in_turn else 1)

    def plan(self, steps: float, rows_per_step: float) -> None:
        self.updates = min(self.max_iter * self.objective.count or math.inf, steps * rows_per_step)

    def update(self, optimizer: Optimizer, batch: Rows) -> float:
        """One update for each row of the batch, in turn. Returns their mean J from before."""
        rates = self.rate_at(torch.arange(self._made, self._made + len(batch), dtype=torch.float64))
        if self.options.scheduler is not None:
            rates.fill_(optimizer.param_groups[0]["lr"])
        costs = self.run(batch, rates, self.optimizer).cpu()
        self.optimizer.zero_grad()
        optimizer.step()  # without gradients this moves nothing, and Lightning counts the block
        total = float(costs.sum())
        self._made += len(batch)
        self._epoch_total, self._epoch_rows = (
            self._epoch_total + total,
            self._epoch_rows + len(batch),
        )
        costs = torch.cat([self._untraced.cpu(), costs])
        whole = len(costs) - len(costs) % TRACE_ROWS
        self.trace += costs[:whole].view(-1, TRACE_ROWS).mean(1).tolist()
        self._untraced = costs[whole:]
        return total / len(batch)

    def end_epoch(self, mean_loss: Callable[[], float]) -> None:
        """The last block may be short, so the mean is taken over rows."""
        super().end_epoch(lambda: self._epoch_total / self._epoch_rows)
        self._epoch_total, self._epoch_rows = 0.0, 0

    def run(self, rows: Rows, rates: Tensor, optimizer: Optimizer) -> Tensor:
        model, m = self.objective.model, self.objective.m
        if not (self._in_turn and isinstance(model, AffineModel)):
            return super().run(rows, rates, optimizer)
        longest = _longest_run(model, shrinkage=float(rates.max()) * model.l2 / m)
        rates, share, costs, start = rates.to(self.device), self.objective.count / m, [], 0
        while start < len(rows):
            size = min(self._run_rows, longest, len(rows) - start)
            size -= size % min(size, _chunk_rows(model))  # whole chunks, or one short one
            run, start = slice(start, start + size), start + size
            losses, rounds = _update_in_turn(model, rows[run], rates[run], share, m)
            costs.append(losses)
            # A longer run has less overhead for each row, and takes more rounds to settle.
            if rounds > _MANY_ROUNDS:
                self._run_rows = max(size // _SHORTEST_RUN // 2, 1) * _SHORTEST_RUN
            elif rounds <= _FEW_ROUNDS and size == self._run_rows:
                self._run_rows *= 2
        return torch.cat(costs)


def _chunk_rows(model: AffineModel) -> int:
    """A chunk costs a product for each pair of its rows, and one sum as large as Θ."""
    return 32 if model.weight.shape[1] <= 256 and model.weight.numel() <= 2048 else 128


def _longest_run(model: AffineModel, shrinkage: float) -> int:
    """The rows that stay in the cache, and over which the penalty leaves Θ above underflow."""
    cached = max(_RUN_NUMBERS // max(sum(model.weight.shape), 32), 128)
    return int(max(min(cached, 64 / shrinkage if shrinkage > 0 else cached), 1))


@torch.no_grad()
def _update_in_turn(
    model: AffineModel, rows: Rows, rates: Tensor, row_share: float, m: float
) -> tuple[Tensor, int]:
    """Exactly the updates of one row after another, without a Python step for each.

    Row i's output depends on each earlier row j only through j's slope ∂loss/∂h and the product
    xᵢ·xⱼ. Iterating on that triangular system settles at least one more row each time, and
    usually all of them within a few rounds. Within a chunk of rows the products are formed.
    Earlier chunks act through the sum of their steps, so a round is linear in the rows.

    Returns each row's loss before its update, and the number of rounds.
    """
    y: Any = rows.y
    count, (k, n) = len(rows), model.weight.shape
    chunks = (-1, count if count % _chunk_rows(model) else _chunk_rows(model))
    theta = torch.cat([model.weight, model.bias[:, None]], dim=1).double()
    shares = rows.weighted(torch.full_like(rates, row_share))
    kept_after = (1 - rates * (model.l2 / m)).cumprod(0)  # what the penalty leaves of Θ
    kept_before = F.pad(kept_after[:-1], (1, 0), value=1.0)

    # A row's output is `reads`·θ, and it takes its slope × `writes` from θ.
    x, lengths = dense(rows.x), rates * shares
    reads, writes = rates.new_empty(2, count, n + 1)
    torch.mul(x, kept_before[:, None], out=reads[:, :n])
    torch.mul(x, (lengths / kept_after)[:, None], out=writes[:, :n])
    reads[:, n], writes[:, n] = 1, lengths
    reads, writes = reads.view(*chunks, n + 1).mT, writes.view(*chunks, n + 1)
    influence = (writes @ reads).triu_(1)
    earlier_writes, later_reads = writes[:-1], reads[1:]
    rounding = max(torch.finfo(model.weight.dtype).eps / 10, 1e-13)

    h = start = torch.bmm(theta.expand(len(reads), k, -1), reads)  # (chunks, k, rows of a chunk)
    for rounds in range(1, count + 1):
        slopes = model.output_slope(outputs := h.mT.reshape(count, k), y)
        # A row that has not settled may overflow, which must not reach the rows before it.
        finite = slopes.nan_to_num(0, 0, 0).view(*chunks, k).mT
        h, previous = torch.baddbmm(start, finite, influence, alpha=-1), h
        h[1:].baddbmm_(torch.bmm(finite[:-1], earlier_writes).cumsum_(0), later_reads, alpha=-1)
        if rounds % (4 if h.is_cuda else 2):  # a look costs time, most where the host must wait
            continue
        change, size = torch.stack([h - previous, h]).abs_().flatten(1).amax(1).tolist()
        if change <= rounding * size < math.inf:
            break

    theta -= slopes.T @ writes.flatten(0, 1)
    model.weight.copy_(kept_after[-1] * theta[:, :n])
    model.bias.copy_(theta[:, n])
    return model.output_loss(outputs, y) * shares, rounds


_SETTLING = 100  # updates after which an automatic rate starts to fall
_FLOOR = 0.02  # of its first value. It never reaches 0, so the model can follow a drift.


@dataclass
class Experience:
    """What is carried from one lot of rows to the next."""

    updates: int = 0
    #: The rows so far, by weight. It is the m that divides the penalty.
    m: float = 0.0
    #: Moving sums of 2J and of ‖∇J‖². Their ratio is about 1 over J's curvature.
    costs: float = 0.0
    steepness: float = 0.0


class Online(Solver):
    """θ ← θ − α∇J for each row, or each `batch_size` rows. `foresee` sees them first.

    No trial can find α for rows that have yet to come. Without `lr`, a rate σ follows from the
    curvature seen so far, and α = σ / (1 + σ‖∇J‖²/2J) keeps an odd row from overshooting.
    """

    uses = ("lr", "batch_size", "decay")

    def __init__(
        self,
        objective: Objective,
        options: OptimizerOptions,
        experience: Experience,
        foresee: Callable[[Rows], None] | None = None,
    ) -> None:
        super().__init__(objective, options)
        self.experience, self.foresee = experience, foresee
        self.max_iter, self.tol = 1, 0.0
        if (y := objective.rows.y) is not None:
            distribution_of(objective.model).observe(y, objective.rows.weight)

    def step(self) -> float:
        rows, size = self.objective.rows, self.options.batch_size or 1
        losses = [self._update(rows[start : start + size]) for start in range(0, len(rows), size)]
        self.trace += losses
        self.costs.append(sum(losses) / len(losses))  # no J from before these rows to compare with
        return self.costs[-1]

    def finish(self) -> float:
        return self.costs[-1]

    def _update(self, batch: Rows) -> float:
        """Learn from the batch, and return its mean loss from before that."""
        model, past, parameters = self.objective.model, self.experience, self.objective.parameters
        if self.foresee is not None:
            with torch.no_grad():
                self.foresee(batch)
        if not (weight := batch.total_weight()):
            return 0.0
        loss = batch.weighted(model.loss(batch.x, batch.y)).sum() / weight
        cost = loss + model.penalty() / (past.m + weight)
        gradient = torch.autograd.grad(cost, parameters, materialize_grads=True)
        squares = sum(part.square().sum(dtype=torch.float64) for part in gradient)
        measures = torch.stack([loss.double(), cost.double(), torch.as_tensor(squares)])
        before, j, steepness = measures.tolist()
        if not math.isfinite(j + steepness):
            if not past.updates or batch.not_finite():
                Solver(Objective(model, batch), self.options).refuse_nan()
            raise DivergenceError(
                f"Training diverged after {past.updates:,} updates. Try a tenth of lr, or leave "
                "it unset to have one chosen."
            )
        rate = self._rate(2 * abs(j), steepness)
        with torch.no_grad():
            for parameter, part in zip(parameters, gradient, strict=True):
                parameter.sub_(part, alpha=rate)
        past.updates, past.m = past.updates + 1, past.m + weight
        return before

    def _rate(self, twice_cost: float, steepness: float) -> float:
        past, options = self.experience, self.options
        if options.lr:
            return options.lr / (1 + past.updates / (options.decay or math.inf))
        # An odd row at most doubles the sums, or it would hold the rate down for thousands more.
        settled = past.updates > _SETTLING and 0 < past.steepness < steepness
        share = past.steepness / steepness if settled else 1.0
        past.costs = 0.999 * past.costs + share * twice_cost
        past.steepness = 0.999 * past.steepness + share * steepness
        if not twice_cost or not steepness:
            return 0.0
        fading = max(1 / (1 + past.updates / _SETTLING), _FLOOR)
        rate = fading * past.costs / past.steepness
        return rate / (1 + rate * steepness / twice_cost)
