"""Models by name, and their options."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from thetalab.errors import unknown
from thetalab.models.base import Model
from thetalab.registry import Registry, Same

_models = Registry[type[Model]]("model", "thetalab.models", "models")
register = _models.register
_ensembles: dict[str, type[Model]] = {}


def register_ensemble(name: str) -> Callable[[Same], Same]:
    """A decorator for the class that stands in for a model whose option `members` is above 1."""

    def add(cls: Any) -> Any:
        _ensembles[name] = cls
        return cls

    return add


def model_class(name: str, options: Mapping[str, Any] | None = None) -> type[Model]:
    single = _models[name]
    return single if (options or {}).get("members") in (None, 1) else _ensembles.get(name, single)


def model_options(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Every option of the model, with the given values in place of the defaults.

    Where the defaults depend on `members`, they are None.
    """
    defaults = _defaults(model_class(name))
    if name in _ensembles:
        defaults = dict.fromkeys(_defaults(_ensembles[name]))
    for option in given:
        if option not in defaults:
            raise unknown(f"{name} option", option, defaults)
    return defaults | dict(given)


def model_arguments(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The keyword arguments for the class that these options choose."""
    options = model_options(name, given)
    if name not in _ensembles:
        return options
    defaults = _defaults(model_class(name, given))
    return {key: value if options[key] is None else options[key] for key, value in defaults.items()}


def _defaults(cls: type[Model]) -> dict[str, Any]:
    parameters = inspect.signature(cls).parameters.values()
    return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
