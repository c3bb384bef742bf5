"""The methods of Andrew Ng's Machine Learning course as PyTorch modules."""

from importlib import import_module
from typing import Any

from thetalab.catalog import modules_of
from thetalab.imports import import_large

# Imported on first use, so that `thetalab --help` and `predict` do not wait for Lightning.
_MODULES = modules_of("estimators") | {
    "DataModule": "thetalab.tasks.datamodule",
    "Learner": "thetalab.training.learner",
    "load": "thetalab.runs",
    "train": "thetalab.cli.python",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name in ("gradcheck", "models"):
        return import_module(f"thetalab.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'thetalab' has no attribute {name!r}")
    return getattr(import_large(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
