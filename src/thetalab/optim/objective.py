"""A model's J on its training rows, as a function of the unrolled parameter vector."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TypeVar, cast

import torch
from torch import Tensor

from thetalab.errors import UserError
from thetalab.linalg.moments import row_blocks
from thetalab.linalg.precision import widest_float
from thetalab.linalg.scatter import Scatter
from thetalab.linalg.sparse import SparseRows
from thetalab.models import AffineModel, Model, is_affine, is_ridge
from thetalab.optim.distributed import SINGLE_PROCESS, ProcessGroup
from thetalab.optim.line_search import assign, unrolled
from thetalab.optim.rows import Rows

T = TypeVar("T")


class Objective:
    """J(θ) = (Σ loss + penalty) / m, summed over blocks of rows and over the group's processes.

    Args:
        model: What states the loss and the penalty.
        rows: This process's share. Where the rows are streamed it is only a sample, and `blocks`
            reads them all.
        group: The processes that share the rows.
        whole: For the leader of a group, all the rows, on the CPU.
        is_complete: If not, the loss that is trained on is known only batch by batch, and `rows`
            is a sample to set things up by. It is empty until the first batch has come.

    Examples:
        >>> from thetalab.models import Linear
        >>> from thetalab.optim import Rows
        >>> rows = Rows.of(torch.tensor([[1.0], [2.0]]), [2.0, 4.0])
        >>> Objective(Linear(1), rows).cost_and_gradient()
        (5.0, tensor([-5., -3.], dtype=torch.float64))
    """

    def __init__(
        self,
        model: Model,
        rows: Rows,
        group: ProcessGroup = SINGLE_PROCESS,
        whole: Rows | None = None,
        is_complete: bool = True,
    ) -> None:
        self.model, self.rows, self.group, self._whole = model, rows, group, whole
        self.is_complete = is_complete
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        if not self.parameters:
            raise UserError("The model has no parameter to train: none requires a gradient.")
        own = (len(rows), rows.total_weight()) if rows.stream is None else rows.stream.size
        counts, weights = zip(*group.gather(own), strict=True)
        #: The number of rows, and the sum of their weights.
        self.count, self.m = sum(counts), sum(weights)

    @property
    def blocks(self) -> Iterable[Rows]:
        if self.rows.stream is None:
            return map(Rows.expanded, self.held_blocks)
        return (block for rows in self.pieces() for block in self._split(rows))

    def pieces(self, shuffle: int | None = None) -> Iterator[Rows]:
        """The rows, as many at a time as memory holds. `shuffle` seeds a stream's order."""
        x, stream = self.rows.x, self.rows.stream
        if stream is None:
            return iter([self.rows])
        return (rows.to(x.device, x.dtype) for rows in stream.read(shuffle))

    def on_all_rows(self, function: Callable[[Rows], T]) -> T:
        """For what is not a sum: the leader works it out from the whole set and tells the group."""
        if self.group.size == 1:
            return function(self.rows)
        value = None
        if self._whole is not None:
            self.model.to(self._whole.x.device)
            value = function(self._whole)
            self.model.to(self.rows.x.device)
        return cast(T, self.group.gather(value)[0])

    def scatter(self, origin: Tensor, diagonal: bool = False) -> Scatter:
        """The mean and covariance of every process's rows."""
        rows = self.rows
        own = Scatter.of(rows.x, rows.weight, origin=origin, diagonal=diagonal)
        parts = (self.group.gather(p, rows.x.device) for p in (own.count, own.mean, own.squares))
        first, *others = map(Scatter, *parts)
        return sum(others, first)

    @property
    def theta(self) -> Tensor:
        """A float64 copy of the unrolled parameters."""
        return unrolled(self.parameters)

    @theta.setter
    def theta(self, vector: Tensor) -> None:
        assign(self.parameters, vector)

    @torch.no_grad()
    def drop_redundancy(self) -> None:
        if isinstance(self.model, AffineModel):
            self.model.drop_redundancy()

    def error(self) -> float:
        """The mean loss, without the penalty."""
        return self.cost(penalised=False)

    @torch.no_grad()
    def cost(self, penalised: bool = True) -> float:
        """J."""
        return float(self.group.total(sum(self._terms(penalised), self._zero())))

    @torch.enable_grad()
    def cost_and_gradient(self) -> tuple[float, Tensor]:
        """J, and ∇J unrolled in float64."""
        model = self.model
        is_sparse = isinstance(self.rows.x, SparseRows)
        if is_sparse and is_affine(model) and model.has_many_outputs and is_ridge(model):
            both = unrolled(self._summed_in_place(model))
        else:
            both = self._zero()
            for term in self._terms(penalised=True):
                parts = torch.autograd.grad(term, self.parameters, materialize_grads=True)
                both = unrolled([*parts, term]).add_(both)
        both = self.group.total(both)
        return float(both[-1]), both[:-1]

    def estimate(self, batch: Rows) -> Tensor:
        """J as a batch sees it. The penalty is still divided by the whole m."""
        batch, share = batch.expanded(), max(len(batch), 1) / (self.count or len(batch))
        return self.model.objective(
            batch.x, batch.y, batch.weight, m=self.m * share, penalty_share=share
        )

    def bad_values(self) -> str | None:
        """What to say if the rows hold a value that is not finite."""
        pieces = self.pieces() if self.is_complete else [self.rows]
        found = [name for rows in pieces for name in rows.not_finite()]
        names = sorted({name for part in self.group.gather(found) for name in part})
        return f"the rows have NaN or infinity in {' and '.join(names)}" if names else None

    @torch.enable_grad()
    def cause_of_nan(self) -> str | None:
        """Why J or ∇J is not finite at the current θ, unless both are."""
        if cause := self.bad_values():
            return cause
        if not len(self.rows):
            return None
        sample = self if self.is_complete else Objective(self.model, self.rows[:], self.group)
        cost, gradient = sample.cost_and_gradient()
        if not math.isfinite(cost):
            return f"the model's loss or penalty is {cost}, though the rows are finite"
        trained = [name for name, p in self.model.named_parameters() if p.requires_grad]
        parts = zip(trained, gradient.split([p.numel() for p in self.parameters]), strict=False)
        name = next((name for name, part in parts if not part.isfinite().all()), None)
        return name and f"the gradient for {name} is not finite, though the loss is"

    def _terms(self, penalised: bool) -> Iterator[Tensor]:
        """This process's part of J, a block at a time. The leader's first has the penalty."""
        for index, block in enumerate(self.blocks):
            share = float(penalised and self.group.leads and not index)
            yield self.model.objective(
                block.x, block.y, block.weight, m=self.m, penalty_share=share
            )

    def _summed_in_place(self, model: AffineModel) -> list[Tensor]:
        """∂J/∂Θ, ∂J/∂θ₀ and J. For each block, autograd would allocate as much as all of Θ."""
        share = float(self.group.leads) / self.m
        with torch.no_grad():
            cost = self._zero() + share * model.penalty()
            on_weight, on_bias = model.weight * (share * model.l2), torch.zeros_like(model.bias)
        for rows in self.blocks:
            assert isinstance(rows.x, SparseRows) and rows.y is not None
            h = model(rows.x).detach().requires_grad_()
            loss = rows.weighted(model.output_loss(h, rows.y)).sum(dtype=cost.dtype) / self.m
            (slope,) = torch.autograd.grad(loss, h)
            rows.x.T.add_product_to(on_weight.T, slope)
            on_bias += slope.sum(0)
            cost += loss.detach()
        return [on_weight, on_bias, cost]

    @cached_property
    def held_blocks(self) -> list[Rows]:
        return self._split(self.rows)  # kept, since a sparse block caches its transpose

    def _split(self, rows: Rows) -> list[Rows]:
        blocks = [rows[block] for block in row_blocks(rows.x, self.model.working_width(rows.x))]
        if isinstance(self.model, AffineModel) and self.model.has_many_outputs:
            for block in blocks:
                if isinstance(block.x, SparseRows):
                    block.x.fill_caches()
        return blocks

    def _zero(self) -> Tensor:
        device = self.rows.x.device
        return torch.zeros((), dtype=widest_float(device), device=device)
