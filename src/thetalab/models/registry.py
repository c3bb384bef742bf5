"""Models by name, and their options."""

import inspect
from collections.abc import Mapping
from typing import Any

from thetalab.errors import unknown
from thetalab.models.base import Model
from thetalab.registry import Registry

_models = Registry[type[Model]]("model", "thetalab.models")
register = _models.register


def model_class(name: str) -> type[Model]:
    return _models[name]


def model_options(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Every option of the model, with the given values in place of the defaults."""
    parameters = inspect.signature(model_class(name)).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
    for option in given:
        if option not in defaults:
            raise unknown(f"{name} option", option, defaults)
    return defaults | dict(given)
