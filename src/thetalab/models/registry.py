"""Models by name. A run stores the name, so opening one never imports a path from a file."""

import inspect
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from typing import Any, TypeVar

from thetalab.errors import unknown
from thetalab.models.base import Model

ENTRY_POINT_GROUP = "thetalab.models"

ModelClass = TypeVar("ModelClass", bound=type[Model])
_registered: dict[str, type[Model]] = {}


def register(name: str) -> Callable[[ModelClass], ModelClass]:
    """A class decorator that makes a model known under `name`."""

    def add(cls: ModelClass) -> ModelClass:
        _registered[name] = cls
        return cls

    return add


def model_class(name: str) -> type[Model]:
    """The model registered under `name`, in Python or through an installed entry point."""
    if name not in _registered:
        installed = entry_points(group=ENTRY_POINT_GROUP)
        if name not in installed.names:
            raise unknown("model", name, {*_registered, *installed.names})
        _registered[name] = installed[name].load()
    return _registered[name]


def model_options(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Every option of the model, with the given values in place of the defaults."""
    parameters = inspect.signature(model_class(name)).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
    for option in given:
        if option not in defaults:
            raise unknown(f"option of model={name}:", option, defaults)
    return defaults | dict(given)
