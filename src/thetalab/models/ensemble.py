"""Several networks that train side by side as one module, and whose outputs are averaged.

    zₖ = networkₖ(x),   h = (1/K) Σₖ zₖ
    J = (1/m) Σᵢ meanₖ loss(zₖ(xᵢ), yᵢ) + (λ/2m) meanₖ ‖Θₖ‖²

For counts, h is the mean of the members' eᶻ. Each member has its own loss, so they learn apart and
their chance errors cancel in the average. A layer of all members is one batched product.

A row may have a fold, k, which member k leaves out of its loss. That member's output for the row
is then an honest prediction, so that every row can serve for both training and validation.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from itertools import product
from numbers import Integral
from typing import ClassVar, Self, TypeVar

import torch
from torch import Tensor, nn

from thetalab.errors import UserError, unknown
from thetalab.linalg.precision import full_precision
from thetalab.linalg.products import linear, squared_norm
from thetalab.linalg.scatter import mean_row
from thetalab.linalg.sparse import Matrix
from thetalab.models import mlp
from thetalab.models.base import Example, Network, example, non_negative
from thetalab.models.distributions import distribution_named
from thetalab.models.logistic import class_probabilities, likeliest_class, softmax_loss
from thetalab.models.registry import register_variant
from thetalab.randomness import drawing_from

M = TypeVar("M", bound=nn.Module)

MEMBERS = 5
_REACH = 3.0  # standard deviations that no input goes beyond


class CrossFitted(Network):
    """A model whose `members` may each leave out one fold of the rows."""

    members: int
    #: Whether it would rather divide all the rows than be given some to validate on.
    divides_rows = True
    #: Whether it gains from the ramps of `features.bins`, and so gets them unasked.
    takes_ramps: ClassVar[bool] = True

    def learns(self, fold: Tensor) -> Tensor:
        """Whether each member learns from each row, (members, m)."""
        return fold != torch.arange(self.members, device=fold.device)[:, None]

    def mean_over_members(self, losses: Tensor, fold: Tensor | None) -> Tensor:
        """Each row's loss, from those of the members that learn from it."""
        if fold is None:
            return losses.mean(0)
        return (losses * self.learns(fold)).sum(0) / (self.members - 1)

    def member(self, k: int) -> Self:
        """Member k alone, for prediction. It shares these weights."""
        raise NotImplementedError

    def weigh_ramps(self, scale: Tensor) -> None:
        """Its last features are the ramps of `features.bins`, which should count for so much."""


@register_variant("mlp", "members", lambda members: members not in (None, 1))
class Ensemble(CrossFitted):
    """`members` networks of one shape, for scaled columns. A classifier ends in softmax.

    Each member has a gate for each feature, a factor on that feature's weights, with which it soon
    learns to heed some columns and ignore others. `input_scale` is a fixed factor of the same kind.

    y is the targets, (m,), or `with_folds` of them, (m, 2).

    Args:
        n_features: n, so that x is (m, n).
        n_classes: The number of classes, or None for a regressor.
        members: K, from 2 to 1,000.
        hidden_layer_sizes: The units in each hidden layer of a member.
        activation: "relu", "tanh" or "sigmoid".
        l2: λ.
        init: "random", the default, or "zeros".
        distribution: A regressor's loss: "normal", or "poisson" for counts.

    Examples:
        >>> model, x = Ensemble(4, 3, members=5), torch.ones(8, 4)
        >>> model.outputs(x).shape, model.probabilities(x).shape
        (torch.Size([5, 8, 3]), torch.Size([8, 3]))
    """

    tasks = ("classification", "regression")
    optimizers = ("averaged_muon", "averaged_adam")
    adam_rate: ClassVar[float] = 0.01

    input_mean: Tensor
    input_scale: Tensor
    target_mean: Tensor
    target_scale: Tensor

    def __init__(
        self,
        n_features: int,
        n_classes: int | None = None,
        *,
        members: int = MEMBERS,
        hidden_layer_sizes: int | Sequence[int] = (64, 64),
        activation: str = "relu",
        l2: float = 0.0,
        init: str | None = None,
        distribution: str = "normal",
    ) -> None:
        super().__init__(n_features, n_classes)
        if not isinstance(members, int | Integral) or not 2 <= members <= 1000:
            raise UserError(f"An ensemble has 2 to 1,000 members, not {members!r}.")
        if activation not in mlp.ACTIVATIONS:
            raise unknown("activation", activation, mlp.ACTIVATIONS)
        self.members, self.activation, self.l2 = members, activation, non_negative("l2", l2)
        self.distribution = distribution_named(distribution, n_classes)

        draw = mlp.initialiser(init)
        shapes = mlp.layer_shapes(n_features, hidden_layer_sizes, n_classes or 1, members)
        self.weights = nn.ParameterList(
            torch.stack([draw(*shape) / 2 for _ in range(members)]) for shape in shapes
        )
        self.biases = nn.ParameterList(torch.zeros(members, units, 1) for _, units in shapes)
        self.gates = nn.Parameter(torch.ones(members, 1, n_features))
        self.register_buffer("input_mean", torch.zeros(n_features))
        self.register_buffer("input_scale", torch.ones(n_features))
        self.register_buffer("target_mean", torch.zeros(()))
        self.register_buffer("target_scale", torch.ones(()))

    def gated_weights(self) -> list[Tensor]:
        """Each layer's Θ, (members, units, inputs)."""
        first, *later = self.weights
        return [first * (self.gates * self.input_scale), *later]

    def outputs(self, x: Matrix) -> Tensor:
        """Each member's last z, (members, m, k)."""
        g, _ = mlp.ACTIVATIONS[self.activation]
        (theta, bias), *later_layers = zip(self.gated_weights(), self.biases, strict=True)
        first = theta.flatten(0, 1)  # every member sees the same rows
        if isinstance(x, Tensor):
            z = linear(_softly_clipped(x) - self.input_mean, first, bias.flatten())
        else:
            clipped = x.with_values(_softly_clipped(x.values))
            z = clipped @ first.T + (bias.flatten() - first @ self.input_mean)
        z = z.unflatten(1, theta.shape[:2]).transpose(0, 1)  # (members, m, units)
        for theta, bias in later_layers:
            is_output = bias is later_layers[-1][1] and not self.n_classes
            with full_precision(x.device, is_output):  # 16 bits would add to a small error
                a = g(z).to(x.dtype) if is_output else g(z)
                z = torch.baddbmm(_turned(bias), a, _turned(theta))
        z = z.to(x.dtype)  # under mixed precision it is bfloat16
        return z if self.n_classes else self.target_mean + self.target_scale * z

    def forward(self, x: Matrix) -> Tensor:
        return self.distribution.mean(self.outputs(x)).mean(0)

    def loss(self, x: Matrix, y: Tensor) -> Tensor:
        target, fold = without_folds(y)
        of_row = softmax_loss if self.n_classes else self.distribution.loss
        losses = of_row(self.outputs(x).flatten(0, 1), target.repeat(self.members))
        return self.mean_over_members(losses.view(self.members, -1), fold)

    def penalty(self) -> Tensor | float:
        if not self.l2:
            return 0.0
        squares = sum(map(squared_norm, self.gated_weights())) / self.members
        return self.l2 / 2 * self.loss_unit() * squares

    def loss_unit(self) -> Tensor:
        """As in `MLP`."""
        return self.distribution.curvature(self.target_mean) * self.target_scale**2

    def predict(self, x: Matrix) -> Tensor:
        return likeliest_class(self(x)) if self.n_classes else self(x)[:, 0]

    def probabilities(self, x: Matrix) -> Tensor | None:
        return class_probabilities(self(x), softmax=True) if self.n_classes else None

    def member(self, k: int) -> Self:
        alone = share_of(self, slice(k, k + 1))
        alone.members = 1
        return alone

    def weigh_ramps(self, scale: Tensor) -> None:
        self.input_scale[-len(scale) :] = scale

    def prepare(self, x: Matrix, y: Tensor, weight: Tensor | None) -> None:
        if isinstance(x, Tensor):
            x = _softly_clipped(x)
            self.input_mean = x.mean(0) if weight is None else mean_row(x, weight).to(x.dtype)
        if not self.n_classes:
            self.distribution.observe(y := without_folds(y)[0], weight)
            self.target_mean, self.target_scale = self.distribution.centre_and_scale(y, weight)

    def suits_float32(self, y: Tensor | None) -> bool:
        """Whether float32 resolves the targets, and their fourth power does not overflow it."""
        if self.n_classes or y is None:
            return True
        spread, mean = map(float, torch.std_mean(without_folds(y)[0], correction=0))
        share = 0.1 if self.distribution.counts else 1e-4  # eᶻ magnifies the rounding of z
        return max(1e-6, share * abs(mean)) < spread < 1e7

    def working_width(self, x: Matrix) -> int:
        copies = 2 * self.n_features if isinstance(x, Tensor) else 0
        return copies + 2 * sum(bias.numel() for bias in self.biases)

    @classmethod
    def examples(cls) -> Iterator[Example]:
        for n_classes, l2, folded in product((None, 3), (0.0, 1.5), (False, True)):
            with drawing_from(torch.Generator()):
                model = cls(4, n_classes, members=3, hidden_layer_sizes=(4, 3), l2=l2)
            label = f"{n_classes or 'no'} classes, l2={l2}, {'with' if folded else 'no'} folds"
            _, _, x, y = example(model, label)
            assert y is not None
            yield label, model, x, with_folds(y.double(), torch.arange(12) // 4) if folded else y
        with drawing_from(torch.Generator()):
            model = cls(4, members=3, hidden_layer_sizes=(4, 3), l2=1.5, distribution="poisson")
        yield example(model, "poisson, l2=1.5, no folds", counts=True)


def with_folds(target: Tensor, fold: Tensor) -> Tensor:
    """Each row's target beside the member that leaves it out, so that they travel together."""
    return torch.stack([target, fold.to(target.dtype)], 1)


def without_folds(y: Tensor) -> tuple[Tensor, Tensor | None]:
    return (y[:, 0], y[:, 1]) if y.shape[1:] == (2,) else (y.flatten(), None)


def share_of(module: M, members: slice, buffers: Sequence[str] = ()) -> M:
    """A copy with views of these members' parameters. Building new modules would take longer."""
    share = copy(module)
    vars(share).update(
        _parameters={
            name: nn.Parameter(parameter[members], requires_grad=False)
            for name, parameter in module.named_parameters(recurse=False)
        },
        _buffers=module._buffers | {name: module.get_buffer(name)[members] for name in buffers},
        _modules={name: share_of(child, members) for name, child in module.named_children()},
    )
    return share


def _turned(stack: Tensor) -> Tensor:
    """`mT`. A vector goes by a view, whose gradient has the strides that DDP expects."""
    members, rows, columns = stack.shape
    return stack.view(members, columns, rows) if 1 in (rows, columns) else stack.mT


def _softly_clipped(x: Tensor) -> Tensor:
    """x squeezed into (−3, 3) and nearly unchanged near 0, which limits the effect of outliers."""
    return x * (x.square() / _REACH**2 + 1).rsqrt()
