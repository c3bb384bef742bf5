"""A sum of small decision trees, for steps and rules that a smooth model rounds off.

    ℓₜ(x) = the answers to tree t's questions, "is xⱼ above this threshold?", as a binary number
    z = θ₀ + Σₜ θₜ[ℓₜ(x)]
    J = (1/m) Σ loss(z, y) + (λ/2m) ‖θ‖²
    ∂J/∂θₜ[ℓ] = (1/m) (Σ over the rows in leaf ℓ of (h − y) + λ θₜ[ℓ])

A tree is oblivious: all nodes of a level ask the same question, so it is a table of 2ᵈ leaves.
The leaves are the parameters. The questions start at random, and `optimizer=boosting` chooses them.
As in `Ensemble`, several members learn apart, J is their mean, and each may leave out one fold.
"""

import math
from collections.abc import Iterator
from itertools import product
from numbers import Integral
from typing import Self

import torch
from torch import Tensor, nn

from thetalab.errors import UserError
from thetalab.linalg.sparse import Matrix, dense, dense_columns
from thetalab.models.base import Example, example, non_negative, require_room
from thetalab.models.distributions import Normal, squared_error
from thetalab.models.ensemble import MEMBERS, CrossFitted, share_of, with_folds, without_folds
from thetalab.models.logistic import (
    class_probabilities,
    likeliest_class,
    log_loss,
    output_error,
    softmax_loss,
)
from thetalab.models.registry import register
from thetalab.randomness import generator

_QUANTILES, _SAMPLED_ROWS = 64, 8192
_SPARSE_COLUMNS = 1000  # the fullest, as each is held for every row


@register("trees")
class Trees(CrossFitted):
    """Five members, each a sum of oblivious trees. Two classes share one output.

    y is the targets, (m,), or `with_folds` of them, (m, 2).

    Args:
        n_features: n, so that x is (m, n).
        n_classes: The number of classes, or None for a regressor.
        n_trees: The most trees in a member.
        depth: The questions that a tree asks, from 1 to 8.
        l2: λ.

    Examples:
        >>> model, x = Trees(4, 3, n_trees=10), torch.randn(8, 4)
        >>> model.prepare(x, torch.arange(8) % 3, None)
        >>> model.leaves.shape, model.probabilities(x).shape
        (torch.Size([5, 10, 3, 32]), torch.Size([8, 3]))
    """

    tasks = ("classification", "regression")
    optimizers = ("boosting",)
    members, takes_ramps = MEMBERS, False

    #: The questions, (members, trees, depth) each.
    columns: Tensor
    thresholds: Tensor
    #: θ₀, and the unit of the leaves.
    start: Tensor
    scale: Tensor

    def __init__(
        self,
        n_features: int,
        n_classes: int | None = None,
        *,
        n_trees: int = 400,
        depth: int = 5,
        l2: float = 1.0,
    ) -> None:
        super().__init__(n_features, n_classes)
        for name, value, most in (("n_trees", n_trees, 100_000), ("depth", depth, 8)):
            if not isinstance(value, int | Integral) or not 1 <= value <= most:
                raise UserError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}.")
        self.n_trees, self.depth, self.l2 = int(n_trees), int(depth), non_negative("l2", l2)
        self.n_outputs = n_classes if n_classes and n_classes > 2 else 1
        trees, table = (self.members, self.n_trees), (self.n_outputs, 2**self.depth)
        require_room(math.prod(trees + table), "Use fewer trees, or shallower ones.")
        self.leaves = nn.Parameter(torch.zeros(trees + table))
        self.register_buffer("columns", torch.zeros(*trees, self.depth, dtype=torch.long))
        self.register_buffer("thresholds", torch.zeros(*trees, self.depth))
        self.register_buffer("start", torch.zeros(self.n_outputs))
        self.register_buffer("scale", torch.ones(()))
        #: How many trees boosting has grown. The rest are 0, and need not be asked.
        self.grown: int | None = None
        self.register_load_state_dict_post_hook(_count_grown)

    def leaf_of(self, x: Matrix) -> Tensor:
        """ℓ, (members, trees, m)."""
        by_column, trees = dense(x).T.contiguous(), slice(self.grown)
        columns, thresholds = self.columns[:, trees], self.thresholds[:, trees, :, None]
        leaf = columns.new_zeros((), dtype=torch.int32)
        for level in range(self.depth):
            leaf = 2 * leaf + (by_column[columns[..., level]] > thresholds[:, :, level])
        return leaf.long()

    def outputs(self, x: Matrix) -> Tensor:
        """Each member's z, (members, k, m)."""
        leaf = self.leaf_of(x)[:, :, None].expand(-1, -1, self.n_outputs, -1)
        total = self.leaves[:, : self.grown].gather(3, leaf).sum(1)
        return self.start[:, None] + self.scale * total

    def forward(self, x: Matrix) -> Tensor:
        return self.outputs(x).mean(0).T

    def loss(self, x: Matrix, y: Tensor) -> Tensor:
        return self.output_loss(self.outputs(x), y)

    def output_loss(self, z: Tensor, y: Tensor) -> Tensor:
        target, fold = without_folds(y)
        of_classes = softmax_loss if self.n_outputs > 1 else log_loss
        of_row = of_classes if self.n_classes else squared_error
        losses = of_row(z, target.expand(self.members, -1))
        return self.mean_over_members(losses.view(self.members, -1), fold)

    def penalty(self) -> Tensor:
        return self.l2 / 2 * (self.scale * self.leaves).square().sum() / self.members

    def errors(self, z: Tensor, target: Tensor) -> Tensor:
        """∂loss/∂z = h − y, shaped like z."""
        if not self.n_classes:
            return z - target
        return output_error(z, target.expand(self.members, -1), softmax=self.n_outputs > 1)

    def hand_gradient(self, x: Tensor, y: Tensor, row_weight: Tensor) -> dict[str, Tensor]:
        target, fold = without_folds(y)
        shares = torch.full_like(row_weight, 1 / self.members).expand(self.members, -1)
        if fold is not None:
            shares = self.learns(fold).to(row_weight.dtype) / (self.members - 1)
        errors = self.errors(self.outputs(x), target) * (shares * row_weight)[:, None]
        is_in = self.leaf_of(x)[..., None] == torch.arange(2**self.depth, device=x.device)
        slope = errors[:, None] @ is_in.to(errors.dtype)
        slope = slope + self.l2 * self.scale * self.leaves / self.members
        return {"leaves": self.scale * slope / row_weight.sum()}

    def predict(self, x: Matrix) -> Tensor:
        return likeliest_class(self(x)) if self.n_classes else self(x)[:, 0]

    def probabilities(self, x: Matrix) -> Tensor | None:
        return class_probabilities(self(x), softmax=True) if self.n_classes else None

    def member(self, k: int) -> Self:
        alone = share_of(self, slice(k, k + 1), buffers=("columns", "thresholds"))
        alone.members = 1
        return alone

    def prepare(self, x: Matrix, y: Tensor, weight: Tensor | None) -> None:
        self.leaves.data.zero_()
        self.grown = None
        columns, thresholds, chances = possible_questions(x, weight)
        drawn = draw_questions(chances, self.columns.shape).to(x.device)
        self.columns, self.thresholds = columns[drawn // _QUANTILES], thresholds.flatten()[drawn]

        target = without_folds(y)[0]
        if not self.n_classes:
            self.start[:], self.scale = Normal().centre_and_scale(target, weight)
            return
        weight = torch.ones_like(target, dtype=x.dtype) if weight is None else weight
        counts = weight.new_zeros(self.n_classes).index_add(0, target.long(), weight)
        logs = (counts / counts.sum()).clamp(min=0.1 / len(y)).log()
        self.start = logs if self.n_outputs > 1 else logs.diff()

    def uses_of_a_weight(self) -> float:
        return self.depth / 2**self.depth

    def working_width(self, x: Matrix) -> int:
        return self.n_features + self.members * (self.grown or self.n_trees) * (3 + self.n_outputs)

    @classmethod
    def examples(cls) -> Iterator[Example]:
        for n_classes, (l2, folded) in product((None, 2, 3), ((0.0, False), (1.5, True))):
            label = f"{n_classes or 'no'} classes, l2={l2}, {'with' if folded else 'no'} folds"
            _, model, x, y = example(cls(4, n_classes, n_trees=2, depth=2, l2=l2), label)
            assert y is not None
            yield label, model, x, with_folds(y.double(), torch.arange(12) % 5) if folded else y


def _count_grown(model: Trees, _: object) -> None:
    (used,) = model.leaves.transpose(0, 1).flatten(1).any(1).nonzero(as_tuple=True)
    model.grown = int(used[-1]) + 1 if len(used) else None


def possible_questions(x: Matrix, weight: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """The columns to ask about, (c,), their rising thresholds, and the chance of drawing each.

    A threshold lies halfway from a quantile to the next value. One that repeats has no chance, and
    a column's chances add up to the root of its number of thresholds.
    """
    rows = torch.arange(len(x), device=x.device)
    rows = rows if weight is None else rows[weight > 0]
    if len(rows) > _SAMPLED_ROWS:  # not every nth, which may keep step with a period of the rows
        order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))
        rows = rows[order[:_SAMPLED_ROWS].to(x.device)]
    sample, columns = x[rows], torch.arange(x.shape[1], device=x.device)
    if not isinstance(sample, Tensor):
        filled = sample.columns.bincount(minlength=len(columns))
        columns = filled.argsort(descending=True, stable=True)[:_SPARSE_COLUMNS].sort().values
    values = dense_columns(sample, columns).T.contiguous().sort().values
    places = torch.arange(_QUANTILES, device=x.device) * len(rows) // _QUANTILES
    quantiles = values[:, places]
    above = torch.searchsorted(values, quantiles, right=True)
    thresholds = quantiles.lerp(values.gather(1, above.clamp(max=len(rows) - 1)), 0.5)
    is_new = above.diff(prepend=torch.zeros_like(above[:, :1])).gt(0) & (above < len(rows))
    is_new[0, 0] |= ~is_new.any()  # where no column varies, any question will do
    return columns, thresholds, (is_new * is_new.sum(1, keepdim=True).clamp(min=1).rsqrt()).cpu()


def draw_questions(chances: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Random positions among the flattened thresholds."""
    return chances.flatten().multinomial(math.prod(shape), True, generator=generator()).view(shape)
