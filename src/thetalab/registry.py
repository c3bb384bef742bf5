"""Things by name. A run stores names, so opening one never imports a path from a file."""

from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.metadata import EntryPoints, entry_points
from typing import Any, Generic, TypeVar

from thetalab.catalog import modules_of
from thetalab.errors import UserError, unknown

T = TypeVar("T")
Same = TypeVar("Same")


class Registry(Generic[T]):
    """Finds a name among those registered so far, in the catalog, or in an entry-point group.

    `part` is the field of the catalog that lists thetalab's own.
    """

    def __init__(self, kind: str, group: str, part: str | None = None) -> None:
        self.kind, self.group = kind, group
        self._modules: Mapping[str, str] = modules_of(part) if part else {}
        self._found: dict[str, Any] = {}

    def register(self, name: str) -> Callable[[Same], Same]:
        """A decorator that makes its class or function known under `name`.

        `thetalab.models.register` takes a subclass of `Model`, for `model=NAME`.
        `thetalab.models.kernels.register` takes a function of two tensors, (m, n), (L, n) → (m, L),
        for `kernel=NAME`.

        Examples:
            >>> from thetalab import models
            >>> @models.register("strong_ridge")
            ... class StrongRidge(models.Linear):
            ...     def __init__(self, n_features, n_classes=None, *, l2=100.0):
            ...         super().__init__(n_features, l2=l2)
            >>> models.model_options("strong_ridge", {})
            {'l2': 100.0}
        """

        def add(thing: Same) -> Same:
            self._found[name] = thing
            return thing

        return add

    def __getitem__(self, name: str) -> T:
        if str(name) not in self._found:
            self._load(str(name))
        return self._found[name]

    def __contains__(self, name: str) -> bool:
        name = str(name)
        return name in self._found or name in self._modules or name in self._installed().names

    def _installed(self) -> EntryPoints:
        return entry_points(group=self.group)

    def _load(self, name: str) -> None:
        if name in self._modules:
            import_module(self._modules[name])  # which registers it
        elif name in (installed := self._installed()).names:
            self._found[name] = installed[name].load()
        else:
            known = {*self._found, *self._modules, *installed.names}
            raise UserError(
                f"{unknown(self.kind, name, known)} One of your own must be registered first: by "
                f"importing it, by an installed entry point in {self.group}, or by code=FILE.py "
                "on the command line."
            )


def classes_of(part: str) -> list[Any]:
    """Every class that the catalog lists under `part`."""
    return [getattr(import_module(module), name) for name, module in modules_of(part).items()]
