"""Gradient boosting: each new tree takes a short Newton step on what the earlier ones left.

With G = Σ (h − y) and H = Σ ∂²loss/∂z² over the rows of a leaf, its step is −α G / (H + λ).
A level asks the question with the largest gain, Σ G² / (H + λ) over the leaves that it would make.
All members grow at once, so a level is one matrix product.
"""

import math
from typing import Any, cast

import torch
from torch import Tensor

from thetalab.linalg.moments import row_blocks
from thetalab.linalg.sparse import dense_columns
from thetalab.models import Model, Trees, same_objective
from thetalab.models.base import OBJECTIVE
from thetalab.models.ensemble import without_folds
from thetalab.models.trees import draw_questions, possible_questions
from thetalab.optim.objective import Objective
from thetalab.optim.options import OptimizerOptions
from thetalab.optim.rows import Rows
from thetalab.optim.solver import Solver, Work, register
from thetalab.randomness import generator

_FIRST_TREES, _GROWTH = 10, 1.4  # near its best, the error depends on the logarithm of their number
_QUESTIONS = 32  # that a level chooses among
_SEARCHED = 4096, 16_384  # rows × outputs that choose a tree's questions. All rows set its leaves.
_NOISE = 2.0  # on a gain, in units of what a useless question gains in one leaf


@register("boosting")
class Boosting(Solver):
    """An epoch adds 40% more trees. `lr` is α."""

    uses = ("lr",)
    checkpointed = ("z",)

    def __init__(self, objective: Objective, options: OptimizerOptions) -> None:
        super().__init__(objective, options)
        model, rows = cast(Trees, objective.model), objective.rows
        assert rows.y is not None
        self.model, self.rate = model, options.lr or _usual_rate(len(rows))
        self.target, fold = without_folds(rows.y)
        weight = rows.weighted(torch.ones(len(rows), dtype=rows.x.dtype, device=self.device))
        self.weight = weight if fold is None else (weight * model.learns(fold))[:, None]

        self.columns, self.thresholds, self.chances = possible_questions(rows.x, rows.weight)
        blocks = row_blocks(rows.x, len(self.columns))
        #: For each column and row, how many of the column's thresholds lie below the value.
        self.ranks = torch.cat([self._ranks(rows[block]) for block in blocks], 1)
        model.leaves.data.zero_()
        model.grown = 0
        self.z = model.start[:, None].repeat(model.members, 1, len(rows))
        self.costs = [self._cost()]
        epochs = 1 + math.ceil(math.log(max(model.n_trees / _FIRST_TREES, 1), _GROWTH))
        self.max_iter = min(self.max_iter, epochs)

    @classmethod
    def refusal(cls, model: Model, rows: Rows) -> str | None:
        own = same_objective(model, Trees, (*OBJECTIVE, "outputs"))
        return None if own else "it grows only the trees of model=trees"

    @classmethod
    def work(cls, model: Model, rows: Rows, options: OptimizerOptions) -> Work:
        trees = cast(Trees, model)
        step = trees.members * trees.depth * trees.n_outputs * len(rows)
        return Work(step, step * trees.n_trees)

    @property
    def patience(self) -> int:
        return 2  # twice as many trees

    @torch.no_grad()
    def step(self) -> float:
        first, self.model.grown = self._trees_after(self.epochs), self._trees_after(self.epochs + 1)
        for tree in range(first, self.model.grown):
            self._grow(tree)
        return self._cost()

    def working_rate(self) -> float:
        return _usual_rate(len(self.target))

    def details(self) -> dict[str, Any]:
        return {"lr": self.rate, "trees": self.model.grown}

    def _trees_after(self, epochs: int) -> int:
        planned = math.ceil(_FIRST_TREES * _GROWTH ** (epochs - 1)) if epochs else 0
        return min(planned, self.model.n_trees)

    def _grow(self, tree: int) -> None:
        model, z = self.model, self.z
        errors = model.errors(z, self.target) / model.scale
        # y is 0 or 1, so |h − y| is h or 1 − h, and this is h (1 − h).
        curvature = errors.abs() - errors.square() if model.n_classes else torch.ones_like(z)
        slopes = torch.cat([errors, curvature], 1).mul_(self.weight)
        questions = self._best_questions(slopes.float())
        answers = self._answers(self.ranks, questions)
        leaf = answers[:, 0].byte()
        for answer in answers.unbind(1)[1:]:
            leaf = torch.add(answer, leaf, alpha=2)
        index = leaf.long()[:, None]
        sums = slopes.new_zeros(*slopes.shape[:2], 2**model.depth)
        G, H = sums.scatter_add_(2, index.expand_as(slopes), slopes).chunk(2, 1)
        steps = -self.rate * G / self._damped(H)
        z += (model.scale * steps).gather(2, index.expand_as(z))
        model.leaves[:, tree] = steps
        model.columns[:, tree] = self.columns[questions // self.thresholds.shape[1]]
        model.thresholds[:, tree] = self.thresholds.flatten()[questions]

    def _best_questions(self, slopes: Tensor) -> Tensor:
        """(members, depth), each the best of a few random ones on a sample of the rows."""
        model, ranks, m = self.model, self.ranks, slopes.shape[2]
        least, most = _SEARCHED
        if m > (size := max(min(max(m // 2, least), most) // model.n_outputs, 1024)):
            rows = torch.randint(m, (size,), generator=generator()).to(self.device)
            slopes, ranks = slopes.index_select(2, rows), ranks.index_select(1, rows)
        drawn = draw_questions(self.chances, (model.depth, _QUESTIONS)).to(self.device)
        G, H = slopes.chunk(2, 1)
        noise = torch.randn(model.depth, model.members, _QUESTIONS, generator=generator()).to(G)
        noise *= _NOISE * G.square().sum() / self._damped(H.sum())
        answers = self._answers(ranks, drawn).to(G.dtype)

        leaf, best = torch.zeros_like(G[:, :1, None], dtype=torch.long), []
        for level in range(model.depth):
            by_leaf = G.new_zeros(*slopes.shape[:2], 2**level, slopes.shape[2])
            by_leaf.scatter_(2, leaf.expand(-1, slopes.shape[1], -1, -1), slopes[:, :, None])
            yes = by_leaf @ answers[level].T
            G, H = torch.cat([yes, by_leaf.sum(3, keepdim=True) - yes], 2).chunk(2, 1)
            choice = ((G.square() / self._damped(H)).sum((1, 2)) + noise[level]).argmax(1)
            leaf = 2 * leaf + answers[level, choice][:, None, None].long()
            best.append(drawn[level, choice])
        return torch.stack(best, 1)

    def _answers(self, ranks: Tensor, questions: Tensor) -> Tensor:
        each = self.thresholds.shape[1]
        return ranks[questions // each] > (questions % each).byte()[..., None]

    def _damped(self, H: Tensor) -> Tensor:
        return H.clamp(min=0) + max(self.model.l2, 1e-3)  # a leaf may be empty

    def _ranks(self, rows: Rows) -> Tensor:
        values = dense_columns(rows.x, self.columns).T.contiguous()
        return torch.searchsorted(self.thresholds, values).byte()

    @torch.no_grad()
    def _cost(self) -> float:
        rows = self.objective.rows
        losses = rows.weighted(self.model.output_loss(self.z, cast(Tensor, rows.y)))
        return float(losses.double().sum() + self.model.penalty()) / self.objective.m


def _usual_rate(m: int) -> float:
    """More rows have more to teach the same number of trees."""
    return min(max(0.1 * (m / 1000) ** 0.3, 0.1), 0.3)
