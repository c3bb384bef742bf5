"""Models by name, and their options."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from thetalab.errors import unknown
from thetalab.models.base import Model
from thetalab.registry import Registry, Same

_models = Registry[type[Model]]("model", "thetalab.models", "models")
register = _models.register
_variants: dict[str, list[tuple[str, Callable[[Any], bool], type[Model]]]] = {}


def register_variant(name: str, option: str, when: Callable[[Any], bool]) -> Callable[[Same], Same]:
    """A decorator for the class that stands in for a model `when` its `option` has some values."""

    def add(cls: Any) -> Any:
        _variants.setdefault(name, []).append((option, when, cls))
        return cls

    return add


def model_class(name: str, options: Mapping[str, Any] | None = None) -> type[Model]:
    """The class that a name stands for.

    Args:
        name: A registered model's name.
        options: The model's options, some of which choose a variant.

    Examples:
        >>> model_class("anomaly").__name__, model_class("anomaly", {"n_components": 3}).__name__
        ('Anomaly', 'Mixture')
    """
    plain, given = _models[name], options or {}
    for option, when, cls in _variants.get(name, ()):
        if option in given and when(given[option]):
            return cls
    return plain


def model_options(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Every option of the model `name`, with the `given` values in place of the defaults.

    Where the defaults depend on which variant is chosen, they are None.

    Examples:
        >>> model_options("linear", {"l2": 3})
        {'l2': 3, 'l1': 0.0, 'distribution': 'normal'}
    """
    defaults = _defaults(model_class(name))
    if differing := _differing_defaults(name):
        defaults = dict.fromkeys(key for each in (*differing, defaults) for key in each)
    for option in given:
        if option not in defaults:
            raise unknown(f"{name} option", option, defaults)
    return defaults | dict(given)


def model_arguments(name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The keyword arguments for the class that the model's `name` and `given` options choose.

    Examples:
        >>> model_arguments("mlp", {"members": 5})["hidden_layer_sizes"]
        (64, 64)
    """
    options = model_options(name, given)
    if not _differing_defaults(name):
        return options
    defaults = _defaults(model_class(name, given))
    return {key: value if options[key] is None else options[key] for key, value in defaults.items()}


def _differing_defaults(name: str) -> list[dict[str, Any]]:
    """Those of the variants that have their own. Others pass `**options` on to the plain class."""
    plain = _defaults(model_class(name))
    found = (_defaults(cls) for *_, cls in _variants.get(name, ()))
    return [defaults for defaults in found if defaults and defaults != plain]


def _defaults(cls: type[Model]) -> dict[str, Any]:
    parameters = inspect.signature(cls).parameters.values()
    return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
