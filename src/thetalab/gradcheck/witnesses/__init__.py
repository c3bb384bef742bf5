"""The course's hand-derived gradients, computed without autograd or the model's own forward.

To add one, put a file in this folder with a function marked `@derives(TheModel)`.
"""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

from torch import Tensor

from thetalab.models.base import Model

#: (model, x, y) → ∂J/∂θ by parameter name. x is dense.
Derivation = Callable[[Any, Tensor, Tensor], dict[str, Tensor]]
_derivations: dict[type[Model], Derivation] = {}


def derives(model_class: type[Model]) -> Callable[[Derivation], Derivation]:
    def add(derivation: Derivation) -> Derivation:
        _derivations[model_class] = derivation
        return derivation

    return add


def witness_for(model: Model) -> Derivation | None:
    """The derivation for exactly this class: a subclass may have another objective."""
    for file in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{file.name}")
    return _derivations.get(type(model))
