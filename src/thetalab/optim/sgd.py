"""Stochastic gradient descent: shuffle, then one update per row."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from thetalab.linalg.sparse import dense
from thetalab.models import AffineModel
from thetalab.optim.mini_batch import MiniBatch
from thetalab.optim.rows import Rows
from thetalab.optim.solver import register

# Rows whose updates are worked out together. With several outputs, each round costs more per row.
_RUN, _RUN_OF_ONE_OUTPUT = 128, 320
TRACE_ROWS = 1000


@register("sgd")
class SGD(MiniBatch):
    uses = ("lr", "decay")
    distributes = False
    remembered = (*MiniBatch.remembered, "trace", "_untraced")
    trial_updates = 512
    _untraced = torch.empty(0)

    def choose_batch_size(self) -> int:
        return 1

    def update_work(self) -> float:
        return super().update_work() / (20 if isinstance(self.objective.model, AffineModel) else 1)

    def run(self, rows: Rows, order: Tensor, rates: Tensor) -> Tensor:
        model, m = self.objective.model, self.objective.m
        if not isinstance(model, AffineModel):
            return super().run(rows, order, rates)
        size = _RUN_OF_ONE_OUTPUT if len(model.bias) == 1 else _RUN
        runs = zip(order.split(size), rates.to(order.device).split(size), strict=True)
        share = self.objective.count / m
        return torch.cat([_update_in_turn(model, rows[r], a, share, m) for r, a in runs])

    def record(self, batch_costs: Tensor) -> None:
        costs = torch.cat([self._untraced.cpu(), batch_costs.cpu()])
        whole = len(costs) - len(costs) % TRACE_ROWS
        self.trace += costs[:whole].view(-1, TRACE_ROWS).mean(1).tolist()
        self._untraced = costs[whole:]


@torch.no_grad()
def _update_in_turn(
    model: AffineModel, rows: Rows, rates: Tensor, row_share: float, m: float
) -> Tensor:
    """Exactly the updates of one row after another, without a Python step for each.

    Row i's output depends on each earlier row j only through j's slope ∂loss/∂h and the product
    xᵢ·xⱼ. Iterating on that triangular system settles at least one more row each time, and
    usually all of them within a few rounds. Returns each row's loss before its update.
    """
    x, weight = dense(rows.x).double(), model.weight.double()
    y: Any = rows.y
    kept_after = (1 - rates * model.l2 / m).cumprod(0)  # what the penalty leaves of Θ
    kept_before = torch.cat([kept_after.new_ones(1), kept_after[:-1]])
    start = kept_before[:, None] * (x @ weight.T) + model.bias
    earlier = F.pad(x / kept_after[:, None], (0, 1), value=1.0) * rates[:, None]
    influence = (F.pad(x * kept_before[:, None], (0, 1), value=1.0) @ earlier.T).tril_(-1)
    shares = rows.weighted(torch.full_like(rates, row_share))
    rounding = max(torch.finfo(model.weight.dtype).eps / 10, 1e-13)

    h = start
    for _ in range(len(x)):
        with torch.enable_grad():
            losses = model.output_loss(h.requires_grad_(), y)
        (slopes,) = torch.autograd.grad(losses, h, shares)
        # A row that has not settled may overflow, which must not reach the rows before it.
        h, previous = torch.addmm(start, influence, slopes.nan_to_num(0, 0, 0), alpha=-1), h
        if float(h.dist(previous, math.inf)) <= rounding * float(h.abs().max()) < math.inf:
            break

    steps = slopes * rates[:, None]
    model.weight.copy_(kept_after[-1] * (weight - (steps / kept_after[:, None]).T @ x))
    model.bias.sub_(steps.sum(0))
    return losses * shares
