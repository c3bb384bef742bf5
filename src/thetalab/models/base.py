"""What every model states, and what the rest of thetalab works from."""

import math
from collections.abc import Iterable, Iterator
from numbers import Real
from typing import Any, ClassVar, Self, final

import torch
from torch import Tensor, nn

from thetalab.errors import UserError
from thetalab.linalg.precision import full_precision, widest_float
from thetalab.linalg.sparse import Matrix
from thetalab.memory import require_memory
from thetalab.randomness import drawing_from

Example = tuple[str, "Model", Matrix, Tensor | None]
#: The methods by which a model states its J.
OBJECTIVE = ("forward", "output_loss", "loss", "penalty")


class Model(nn.Module):
    """A hypothesis and its objective, J(θ) = (1/m) Σ loss(x, y) + penalty/m.

    A subclass states `forward`, `loss` and any `penalty`. Its constructor takes the shape of the
    problem, and then the model's options by keyword.

    Args:
        n_features: n, so that the rows x are (m, n).
        n_classes: K if the target y, (m,), is a class index, and otherwise None.

    Examples:
        >>> class Zero(Model):
        ...     def loss(self, x, y):
        ...         return y.square() / 2
        >>> Zero(1).objective(torch.ones(2, 1), torch.tensor([1.0, 3.0])).item()
        2.5
    """

    #: The tasks that the model can do. The target decides between regression and classification.
    tasks: ClassVar[tuple[str, ...]] = ()
    #: What optimizer=auto tries, best first.
    optimizers: ClassVar[tuple[str, ...]] = ("lbfgs",)
    #: Whether 100,000 sparse features cost it little. If not, it gets a text's commonest words.
    takes_many_features: ClassVar[bool] = False
    #: Whether its rows must be the pixels of pictures.
    needs_pixels: ClassVar[bool] = False
    #: The share of each label that its loss spreads over all classes, which a run then undoes.
    label_smoothing: float = 0.0

    def __init__(self, n_features: int, n_classes: int | None = None) -> None:
        super().__init__()
        self.n_features = n_features
        self.n_classes = n_classes

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "objective" in vars(cls):
            raise UserError(
                f"{cls.__name__} overrides `objective`, which training needs in its parts. "
                "State `loss` and `penalty` instead."
            )

    def loss(self, x: Matrix, y: Any) -> Tensor:
        """The loss of each row, (m,)."""
        raise NotImplementedError

    def penalty(self) -> Tensor | float:
        """(λ/2) ‖θ‖², without the intercepts."""
        return 0.0

    @final
    def objective(
        self,
        x: Matrix,
        y: Tensor | None = None,
        weight: Tensor | None = None,
        *,
        m: float | None = None,
        penalty_share: float = 1.0,
    ) -> Tensor:
        """J in float64, with these rows as the training set. A weight of 2 counts a row twice.

        For a part of the training set, give the whole set's `m` and the share of the penalty that
        this part carries. The parts then add up to J.
        """
        losses = self.loss(x, y) if weight is None else weight * self.loss(x, y)
        total = losses.sum(dtype=widest_float(losses.device))
        if penalty_share:
            with full_precision(losses.device):
                total = total + penalty_share * self.penalty()
        return total / (m or (len(x) if weight is None else weight.sum(dtype=total.dtype)))

    def hand_gradient(self, x: Tensor, y: Tensor, row_weight: Tensor) -> dict[str, Tensor] | None:
        """∂J/∂θ by parameter name, derived on paper. Only the gradient check uses it.

        x is dense, and `row_weight`, (m,), is all ones unless rows are weighted.
        """
        return None

    def predict(self, x: Matrix) -> Tensor:
        """A number or a class index for each row."""
        return self(x)

    def probabilities(self, x: Matrix) -> Tensor | None:
        """Class probabilities, (m, n_classes), if the model has them."""
        return None

    def place(self, x: Matrix) -> Self:
        """Move to the device of x and, unless x holds indices, to its precision."""
        return self.to(x.device, x.dtype if x.dtype.is_floating_point else None)

    def prepare(self, x: Matrix, y: Any, weight: Tensor | None) -> None:
        """Take what is needed from the training rows, before the first step."""

    def conclude(self, x: Matrix, y: Any, weight: Tensor | None) -> None:
        """Take what is needed from the training rows, after the last step."""

    def working_width(self, x: Matrix) -> int:
        """About how many numbers the forward pass holds per row. It sets the size of a block."""
        return self.n_features

    @classmethod
    def examples(cls) -> Iterator[Example]:
        """Small seeded cases `(label, model, x, y)` that cover the options, for gradient checks."""
        raise NotImplementedError


def example(model: Model, label: str, counts: bool = False) -> Example:
    """The model in float64 at a seeded random point, with a few random rows."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(12, model.n_features, dtype=torch.float64, generator=generator)
    y = torch.randn(12, dtype=torch.float64, generator=generator)
    if counts:
        y = y.exp().floor()
    if model.n_classes:
        y = torch.arange(12) % model.n_classes
    with torch.no_grad(), drawing_from(generator):
        model.double().prepare(x, y, None)
        for parameter in model.parameters():
            parameter.normal_(std=0.5, generator=generator)
    return label, model, x, y


def overrides(model: Model, cls: type, methods: Iterable[str] = OBJECTIVE) -> bool:
    """Whether the model's class, or the model itself, replaces any of these methods of `cls`."""
    return any(
        name in vars(model) or getattr(type(model), name, None) is not getattr(cls, name, None)
        for name in methods
    )


def same_objective(model: Model, cls: type[Model], methods: Iterable[str] = OBJECTIVE) -> bool:
    """Whether the model is a `cls` that overrides none of these methods and freezes no parameter.

    Whatever relies on the formulas of one class must ask this, as `isinstance` would hand it a
    subclass with another loss or penalty.

    Args:
        model: The model in hand.
        cls: The class whose formulas are relied on.
        methods: The names of those formulas. By default, all that state J.

    Examples:
        >>> from thetalab.models import Linear
        >>> frozen = Linear(2).requires_grad_(False)
        >>> same_objective(Linear(2), Linear), same_objective(frozen, Linear)
        (True, False)
    """
    trained = all(p.requires_grad or not p.numel() for p in model.parameters())
    return isinstance(model, cls) and trained and not overrides(model, cls, methods)


def require_room(weights: int, remedy: str) -> None:
    """Refuse, before they are allocated, more weights than memory could train."""
    require_memory(48 * weights, f"Training {weights:,} weights", remedy)


def non_negative(name: str, value: object) -> float:
    """An option's value, refused unless it is a finite number that is at least 0."""
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise UserError(f"{name} must be a number that is at least 0, not {value!r}.")
    return float(value)


class Network(Model):
    """Trained by Adam, keeping the weights of the lowest validation error, not the last ones.

    Args:
        n_features: n.
        n_classes: K, or None unless the target is a class index.

    Examples:
        >>> class Autoencoder(Network):
        ...     adam_rate = 0.001
        >>> Autoencoder(64).optimizers
        ('adam',)
    """

    optimizers: ClassVar[tuple[str, ...]] = ("adam",)
    stops_early: ClassVar[bool] = True
    #: Adam's peak rate, where one suits any data. Otherwise a rate is found by trial.
    adam_rate: ClassVar[float | None] = None
    #: Adam's β₁ and β₂ for a schedule of only a few hundred updates.
    short_betas: ClassVar[tuple[float, float]] = (0.9, 0.999)

    def epochs(self, m: int) -> int | None:
        """How many to train for on m rows, if the number of weights says little of their cost."""
        return None

    def uses_of_a_weight(self) -> float:
        """How often, on average, each is multiplied for one row."""
        return 1

    def stages(self) -> list[nn.Module]:
        """The separate networks that it holds, each with a first and a last layer of its own."""
        return [self]
