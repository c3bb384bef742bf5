"""A model's J on its training rows, as a function of the unrolled parameter vector."""

from functools import cached_property

import torch
from torch import Tensor

from thetalab.models import Model
from thetalab.models.moments import row_blocks
from thetalab.optim.rows import Rows


class Objective:
    """J(θ) = (Σ loss + penalty) / m, summed in blocks so that memory does not grow with m."""

    def __init__(self, model: Model, rows: Rows) -> None:
        self.model, self.rows = model, rows
        self.m = rows.total_weight()
        self.parameters = [p for p in model.parameters() if p.requires_grad]

    @cached_property
    def blocks(self) -> list[Rows]:
        width = self.model.working_width(self.rows.x)
        return [self.rows[block] for block in row_blocks(self.rows.x, width)]

    @property
    def theta(self) -> Tensor:
        """A float64 copy of the unrolled parameters."""
        return torch.cat([p.detach().flatten() for p in self.parameters]).double()

    @theta.setter
    def theta(self, vector: Tensor) -> None:
        pieces = vector.split([p.numel() for p in self.parameters])
        with torch.no_grad():
            for parameter, piece in zip(self.parameters, pieces, strict=True):
                parameter.copy_(piece.view(parameter.shape))

    @torch.no_grad()
    def error(self) -> float:
        """The mean loss, without the penalty."""
        return float(sum(self._total_loss(block) for block in self.blocks)) / self.m

    @torch.no_grad()
    def cost(self) -> float:
        """J."""
        return self.error() + float(self.model.penalty()) / self.m

    @torch.enable_grad()
    def cost_and_gradient(self) -> tuple[float, Tensor]:
        """J, and ∇J unrolled in float64."""
        costs, gradient = [], self.parameters[0].new_zeros((), dtype=torch.float64)
        for index, block in enumerate(self.blocks):
            share = (self._total_loss(block) + (0 if index else self.model.penalty())) / self.m
            parts = torch.autograd.grad(share, self.parameters, materialize_grads=True)
            gradient = gradient + torch.cat([part.flatten() for part in parts]).double()
            costs.append(share.detach())
        return float(sum(costs)), gradient

    def estimate(self, batch: Rows) -> Tensor:
        """J as a batch sees it. The penalty is still divided by the whole m."""
        losses = batch.weighted(self.model.loss(batch.x, batch.y))
        return (losses.sum() * (len(self.rows) / len(batch)) + self.model.penalty()) / self.m

    def _total_loss(self, block: Rows) -> Tensor:
        return block.weighted(self.model.loss(block.x, block.y)).sum(dtype=torch.float64)
