"""Lloyd's algorithm: move each centroid to the mean of its rows, then assign the rows again."""

from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional as F

from thetalab.errors import UserError
from thetalab.linalg.moments import row_blocks
from thetalab.linalg.nearest import is_slight, middle_row, places_of
from thetalab.methods.kmeans.screen import screen_for
from thetalab.models import Model, same_objective
from thetalab.models.kmeans import KMeans
from thetalab.optim.distributed import ProcessGroup
from thetalab.optim.objective import Objective
from thetalab.optim.options import OptimizerOptions
from thetalab.optim.rows import Rows
from thetalab.optim.solver import Solver, Work, register


@dataclass
class ClusterSums:
    """Each cluster's rows, their weight and Σ (x − origin), in float64.

    They add up over blocks of rows, and over processes that share the origin. Sparse rows are
    never centred, so their origin must be 0.
    """

    origin: Tensor
    sizes: Tensor
    weights: Tensor
    sums: Tensor

    @classmethod
    def empty(cls, origin: Tensor, k: int) -> "ClusterSums":
        origin = origin.double()
        zeros = origin.new_zeros
        return cls(origin, zeros(k), zeros(k), zeros(k, len(origin)))

    def add(self, rows: Rows, labels: Tensor, leaving: Tensor | None = None) -> Tensor:
        """Put rows into their clusters, and out of those they leave. Returns Σ ‖x − origin‖²."""
        weight = torch.ones_like(labels) if rows.weight is None else rows.weight
        weight, k = weight.double(), len(self.sizes)
        if isinstance(rows.x, Tensor) and not rows.x.is_cuda:
            centred = rows.x.to(torch.float64, copy=True).sub_(self.origin)
            weighted = centred if rows.weight is None else centred * weight[:, None]
            parts = (self.sizes, weight.sign()), (self.weights, weight), (self.sums, weighted)
            for total, values in parts:
                total.index_add_(0, labels, values)
                if leaving is not None:
                    total.index_add_(0, leaving, values, alpha=-1)
            return weighted.flatten() @ centred.flatten()
        # A product, unlike index_add on a GPU, gives the same bits every time.
        shift = F.one_hot(labels, k) - (0 if leaving is None else F.one_hot(leaving, k))
        members = shift * weight[:, None]
        self.sizes += members.sign().sum(0)
        self.weights += members.sum(0)
        x = rows.x - self.origin if isinstance(rows.x, Tensor) else rows.x.to(dtype=torch.float64)
        self.sums += (x.T @ members).T
        return weight @ (x.square() @ torch.ones_like(self.origin))

    def __add__(self, other: "ClusterSums") -> "ClusterSums":
        sizes, weights = self.sizes + other.sizes, self.weights + other.weights
        return ClusterSums(self.origin, sizes, weights, self.sums + other.sums)

    def total(self, group: ProcessGroup) -> "ClusterSums":
        return ClusterSums(self.origin, *map(group.total, (self.sizes, self.weights, self.sums)))

    def means(self) -> Tensor:
        return self.origin + self.sums / self.weights[:, None]


@register("lloyd")
class Lloyd(Solver):
    """Only rows that change cluster touch the sums. The test is the share of rows that did."""

    distributes = True
    checkpointed = ("_moved",)
    default_max_iter = 300

    @torch.no_grad()
    def __init__(self, objective: Objective, options: OptimizerOptions) -> None:
        super().__init__(objective, options)
        self.model = cast(KMeans, objective.model)
        self.rows, self.group, x = objective.rows, objective.group, objective.rows.x
        self.tol = 1e-12 if options.tol is None else self.tol  # not one row
        self._nearest = screen_for(x, self.model.n_clusters)
        self.labels = self._nearest(self.model.centroids)

        origin = middle_row(x) if isinstance(x, Tensor) else x.values.new_zeros(x.shape[1])
        self._sums = ClusterSums.empty(
            self.group.gather(origin, x.device)[0], self.model.n_clusters
        )
        self._width = self.model.n_clusters + (16 * x.shape[1] if isinstance(x, Tensor) else 0)
        # A list of the blocks' results would pin the memory that lies between them.
        squares = self._sums.origin.new_zeros(())
        for rows in row_blocks(x, self._width):
            squares += self._sums.add(self.rows[rows], self.labels[rows])
        self._squares = float(self.group.total(squares))
        self._sums = self._sums.total(self.group)
        self.costs.append(self._measure(squares.new_zeros(())))
        self._moved = objective.count

    @classmethod
    def refusal(cls, model: Model, rows: Rows) -> str | None:
        return None if same_objective(model, KMeans) else "it solves k-means' own objective only"

    @classmethod
    def work(cls, model: Model, rows: Rows, options: OptimizerOptions) -> Work:
        assert isinstance(model, KMeans)
        values = rows.x if isinstance(rows.x, Tensor) else rows.x.values
        step = values.numel() * model.n_clusters
        return Work(step, step * min(options.max_iter or 20, 20) * model.starts(rows.x))

    @torch.no_grad()
    def step(self) -> float:
        centroids = self.model.centroids
        if refilled := self._empty:
            (empty,) = torch.where(self._sums.sizes == 0)
            misfits = self.model.misfits(self.rows.x, self.rows.weight, self.labels)
            farthest = self.group.interleave(misfits, self.objective.count).topk(len(empty)).indices
            here, rows = self.group.own(farthest)
            self._relabel(self.labels.index_put((rows,), empty[here]))
        centroids.copy_(self._sums.means().where(self._sums.sizes[:, None] > 0, centroids))
        return self._measure(refilled + self._relabel(self._nearest(centroids)))

    def optimality(self) -> float:
        return self._moved / self.objective.count

    def stalled(self) -> bool:
        return False

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"sums": vars(self._sums)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._sums = ClusterSums(**state["sums"])
        self._empty = int((self._sums.sizes == 0).sum())
        with torch.no_grad():
            self.labels = self._nearest(self.model.centroids)

    def finish(self) -> float:
        if self.group.size > 1:
            return super().finish()
        labels = self.labels
        if self._empty:
            labels = self.model.fill_empty(self.rows.x, self.rows.weight, labels)
        self.model.training_labels = labels.cpu()
        m = self.objective.m
        if labels is self.labels and self.costs[-1] * m > 1e-4 * self._squares:
            return self.costs[-1]  # the expanded form has digits to spare
        return float(self.rows.weighted(self.model.errors(self.rows.x, labels).double()).sum()) / m

    def _relabel(self, labels: Tensor) -> Tensor:
        """Take these labels, and return how many rows of all processes they move."""
        differs = labels != self.labels
        change = ClusterSums.empty(self._sums.origin, self.model.n_clusters)
        if is_slight(self.rows.x, self.model.n_clusters):
            change.add(self.rows, labels, leaving=self.labels)
            count = differs.count_nonzero()
        else:
            moved = places_of(differs)
            count = moved.new_full((), len(moved))
            for block in row_blocks(moved, self._width):
                rows = moved[block]
                change.add(self.rows[rows], labels[rows], leaving=self.labels[rows])
        self.labels, self._sums = labels, self._sums + change.total(self.group)
        return self.group.total(count)

    def _measure(self, moved: Tensor) -> float:
        """Read back at once all that the next step goes by, and return J.

        Σ ‖x − c‖² is expanded into the sums. It cannot fall below their rounding error.
        """
        sums = self._sums
        centroids = self.model.centroids - sums.origin
        change = (centroids * (sums.weights[:, None] * centroids - 2 * sums.sums)).sum()
        found = torch.stack([change, moved.double(), (sums.sizes == 0).sum().double()]).tolist()
        self._moved, self._empty = int(found[1]), int(found[2])
        cost = max(self._squares + found[0], 1e-13 * self._squares)
        if not cost < torch.finfo(self.rows.x.dtype).max:
            raise UserError("The squared distances overflow. Divide the columns by a large number.")
        return cost / self.objective.m
