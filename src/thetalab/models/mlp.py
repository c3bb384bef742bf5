"""The multilayer perceptron: forward propagation, the cost, and backpropagation.

    a⁽¹⁾ = x,   z⁽ˡ⁺¹⁾ = Θ⁽ˡ⁾a⁽ˡ⁾ + b⁽ˡ⁾,   a⁽ˡ⁺¹⁾ = g(z⁽ˡ⁺¹⁾),   h = a⁽ᴸ⁾
    J = −(1/m) Σᵢ Σₖ [yₖ log hₖ + (1 − yₖ) log(1 − hₖ)] + (λ/2m) Σₗ ‖Θ⁽ˡ⁾‖²
    δ⁽ᴸ⁾ = h − y,   δ⁽ˡ⁾ = (Θ⁽ˡ⁾ᵀδ⁽ˡ⁺¹⁾) ⊙ g′(z⁽ˡ⁾)
    ∂J/∂Θ⁽ˡ⁾ = (1/m) (Σᵢ δ⁽ˡ⁺¹⁾a⁽ˡ⁾ᵀ + λΘ⁽ˡ⁾)

That is the course's network, `activation="sigmoid"`, where g(z) = 1 / (1 + e⁻ᶻ). Its loss is
logistic regression's, once for each output unit.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, product
from numbers import Integral

import torch
from torch import Tensor, nn

from thetalab.errors import UserError, unknown
from thetalab.linalg.moments import column_moments
from thetalab.linalg.precision import full_precision
from thetalab.linalg.products import affine, squared_norm
from thetalab.linalg.scatter import mean_row
from thetalab.linalg.sparse import Matrix
from thetalab.models.base import Example, Network, example, non_negative, require_room
from thetalab.models.distributions import distribution_named
from thetalab.models.logistic import (
    class_probabilities,
    likeliest_class,
    log_loss,
    output_error,
    sigmoid,
    softmax_loss,
)
from thetalab.models.registry import register
from thetalab.randomness import drawing_from, generator

#: g(z), and its slope g′(z) written in terms of a = g(z).
ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]] = {
    "sigmoid": (sigmoid, lambda a: a * (1 - a)),
    "tanh": (torch.tanh, lambda a: 1 - a**2),
    "relu": (torch.relu, lambda a: a > 0),
}
MAX_WEIGHTS = 10**9


@register("mlp")
class MLP(Network):
    """A network of any depth, from x, (m, n), to the last layer's z, (m, K) or (m, 1).

    The layers see the input less its training mean, which only shifts the first biases. A
    regressor's layers work in standard deviations of the target, or of its logarithm for counts,
    so that neither λ nor the learning rate depends on the target's unit.

    Args:
        n_features: n.
        n_classes: K, or None for a regressor.
        hidden_layer_sizes: The units in each hidden layer.
        activation: g. With "relu" or "tanh" a classifier ends in softmax, and not with "sigmoid".
        l2: λ.
        init: "random", the default, or "zeros", which shows why a random start is needed.
        distribution: A regressor's loss: "normal" for ½(h − y)², or "poisson" for counts.

    Examples:
        >>> network = MLP(400, 10, hidden_layer_sizes=25, activation="sigmoid")
        >>> [tuple(theta.shape) for theta in network.weights]
        [(25, 400), (10, 25)]
    """

    tasks = ("classification", "regression")
    adam_rate = 0.005
    short_betas = (0.8, 0.95)

    input_mean: Tensor
    target_mean: Tensor
    target_scale: Tensor

    def __init__(
        self,
        n_features: int,
        n_classes: int | None = None,
        *,
        hidden_layer_sizes: int | Sequence[int] = (256,),
        activation: str = "relu",
        l2: float = 0.1,
        init: str | None = None,
        distribution: str = "normal",
    ) -> None:
        super().__init__(n_features, n_classes)
        if activation not in ACTIVATIONS:
            raise unknown("activation", activation, ACTIVATIONS)
        self.activation = activation
        self.softmax = activation != "sigmoid"
        self.l2 = non_negative("l2", l2)
        self.distribution = distribution_named(distribution, n_classes)

        shapes = layer_shapes(n_features, hidden_layer_sizes, n_classes or 1)
        self.weights = nn.ParameterList(initialiser(init)(*shape) for shape in shapes)
        self.biases = nn.ParameterList(torch.zeros(units) for _, units in shapes)
        self.register_buffer("input_mean", torch.zeros(n_features))
        self.register_buffer("target_mean", torch.zeros(()))
        self.register_buffer("target_scale", torch.ones(()))

    def forward(self, x: Matrix) -> Tensor:
        """The last layer's z, (m, k). A classifier's loss applies the last g itself."""
        g, _ = ACTIVATIONS[self.activation]
        (theta, bias), *later_layers = zip(self.weights, self.biases, strict=True)
        if isinstance(x, Tensor):
            z = affine(x - self.input_mean, theta, bias)  # (m, n) → (m, units)
        else:
            z = affine(x, theta, bias - theta @ self.input_mean)
        for theta, bias in later_layers:
            is_output = theta is self.weights[-1] and not self.n_classes
            with full_precision(x.device, is_output):  # 16 bits would add to a small error
                z = affine(g(z).to(x.dtype) if is_output else g(z), theta, bias)
        z = z.to(x.dtype)  # under mixed precision it is bfloat16
        return z if self.n_classes else self.target_mean + self.target_scale * z

    def loss(self, x: Matrix, y: Tensor) -> Tensor:
        if not self.n_classes:
            return self.distribution.loss(self(x), y)
        return softmax_loss(self(x), y) if self.softmax else log_loss(self(x), y)

    def penalty(self) -> Tensor:
        squares = sum(map(squared_norm, self.weights))
        return self.l2 / 2 * self.loss_unit() * squares

    def loss_unit(self) -> Tensor:
        """About twice the loss of a row whose z is off by `target_scale`. 1 for a classifier."""
        return self.distribution.curvature(self.target_mean) * self.target_scale**2

    def hand_gradient(self, x: Tensor, y: Tensor, row_weight: Tensor) -> dict[str, Tensor]:
        """Backpropagation."""
        g, slope = ACTIVATIONS[self.activation]
        a = [x - self.input_mean]
        for theta, bias in zip(self.weights, self.biases, strict=True):
            z = a[-1] @ theta.T + bias
            a.append(g(z))

        scale = self.target_scale  # 1 for a classifier
        if self.n_classes:
            delta = output_error(z, y, self.softmax)  # h − y, (m, k)
        else:
            h = self.distribution.mean(self.target_mean + scale * z)
            delta = (h - y.reshape(-1, 1)) * scale
        delta, m, l2 = row_weight[:, None] * delta, row_weight.sum(), self.l2 * self.loss_unit()

        gradient = {}
        for layer, theta in reversed(list(enumerate(self.weights))):
            gradient[f"weights.{layer}"] = (delta.T @ a[layer] + l2 * theta) / m
            gradient[f"biases.{layer}"] = delta.sum(0) / m
            delta = delta @ theta * slope(a[layer])
        return gradient

    def predict(self, x: Matrix) -> Tensor:
        z = self(x)
        return likeliest_class(z) if self.n_classes else self.distribution.mean(z[:, 0])

    def probabilities(self, x: Matrix) -> Tensor | None:
        return class_probabilities(self(x), self.softmax) if self.n_classes else None

    def prepare(self, x: Matrix, y: Tensor, weight: Tensor | None) -> None:
        if isinstance(x, Tensor):
            self.input_mean = x.mean(0) if weight is None else mean_row(x, weight).to(x.dtype)
        if not self.n_classes:
            self.distribution.observe(y, weight)
            self.target_mean, self.target_scale = self.distribution.centre_and_scale(y, weight)

    def parameter_scales(self, x: Matrix) -> dict[str, Tensor]:
        _, variance = column_moments(x)
        spread = (variance + self.l2 / len(x)).sqrt()
        return {"weights.0": 1 / spread.where(spread > 0, 1)}

    def working_width(self, x: Matrix) -> int:
        centred_copy = self.n_features if isinstance(x, Tensor) else 0
        return centred_copy + 2 * sum(len(bias) for bias in self.biases)

    @classmethod
    def examples(cls) -> Iterator[Example]:
        options = product((None, 2, 3), ((5,), (4, 3)), ACTIVATIONS, (0.0, 1.5))
        for n_classes, hidden, activation, l2 in options:
            with drawing_from(torch.Generator()):
                model = cls(4, n_classes, hidden_layer_sizes=hidden, activation=activation, l2=l2)
            yield example(model, f"{n_classes or 'no'} classes, {hidden}, {activation}, l2={l2}")
        with drawing_from(torch.Generator()):
            model = cls(4, hidden_layer_sizes=(4, 3), l2=1.5, distribution="poisson")
        yield example(model, "poisson, (4, 3), relu, l2=1.5", counts=True)


def layer_shapes(
    inputs: int, hidden: int | Sequence[int], outputs: int, members: int = 1
) -> list[tuple[int, int]]:
    sizes = list(hidden) if isinstance(hidden, Sequence) else [hidden]
    if not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise UserError(f"hidden_layer_sizes must be whole numbers above 0, not {hidden!r}.")
    shapes = list(pairwise([inputs, *map(int, sizes), outputs]))
    if (count := members * sum(rows * columns for rows, columns in shapes)) > MAX_WEIGHTS:
        raise UserError(f"The network would have over {MAX_WEIGHTS:,} weights. Use fewer units.")
    require_room(count, "Use fewer units or classes.")
    return shapes


def _random_weights(inputs: int, units: int) -> Tensor:
    """Drawn from [−ε, ε], which breaks the symmetry between units."""
    epsilon = (6 / (inputs + units)) ** 0.5
    return torch.empty(units, inputs).uniform_(-epsilon, epsilon, generator=generator())


def _zero_weights(inputs: int, units: int) -> Tensor:
    """Units that start alike get the same gradient, and so stay alike."""
    return torch.zeros(units, inputs)


def initialiser(init: str | None) -> Callable[[int, int], Tensor]:
    known = {"random": _random_weights, "zeros": _zero_weights}
    if init is not None and init not in known:
        raise unknown("init", init, known)
    return known[init or "random"]
