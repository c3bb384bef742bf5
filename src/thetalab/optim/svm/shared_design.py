"""A linear machine's feature matrix, with its rows shared among several processes."""

import torch
from torch import Tensor

from thetalab.linalg.sparse import Matrix, SparseRows
from thetalab.optim.svm.designs import Design
from thetalab.optim.team import Team


class SharedDesign(Design):
    """Each product is made on the rows that lie here, and summed over the team."""

    def __init__(self, x: Matrix, here: Tensor, team: Team) -> None:
        self.x, self.here, self.team, self.basis = x, here, team, None
        self.count, self.width = len(here), x.shape[1]

    @classmethod
    def of(cls, share: Matrix, team: Team, count: int) -> "SharedDesign":
        x = share.to(dtype=torch.float64)
        centre = torch.zeros(x.shape[1], dtype=torch.float64, device=x.device)
        if isinstance(x, Tensor):
            centre = team.total(x.sum(0)) / count
            x = x - centre
        design = cls(x, team.own(torch.arange(count, device=x.device))[0], team)
        design.centre = centre
        return design

    def outputs(self, theta: Tensor) -> Tensor:
        h = theta.new_zeros(len(theta), self.count)
        if len(self.x):
            h[:, self.here] = super().outputs(theta)
        return self.team.total(h)

    def sums(self, a: Tensor) -> Tensor:
        own = super().sums(a[:, self.here]) if len(self.x) else a.new_zeros(len(a), self.width)
        return self.team.total(own)

    def take(self, rows: Tensor) -> Matrix:
        """A block of rows from all the processes, to be let go at once."""
        part = self.part(rows)
        if isinstance(part.x, Tensor):
            block = part.x.new_zeros(len(rows), self.width)
            block[part.here] = part.x
            return self.team.total(block)
        pieces, places = (self.team.gather(p, rows.device) for p in (part.x, part.here.nonzero()))
        return SparseRows.stacked(pieces)[torch.cat(places).flatten().argsort()]

    def part(self, rows: Tensor) -> "SharedDesign":
        here, own = self.team.own(rows)
        return SharedDesign(self.x[own], here, self.team)

    def row_cost(self) -> float:
        if isinstance(self.x, Tensor):
            return self.width
        return sum(self.team.gather(len(self.x.values))) / self.count
