"""Things by name. A run stores names, so opening one never imports a path from a file."""

import pkgutil
from collections.abc import Callable
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any, Generic, TypeVar

from thetalab.errors import unknown

T = TypeVar("T")
Same = TypeVar("Same")
#: Packages that bring their own parts, each in a module named after its kind, such as ocr/task.py.
APPLICATIONS = ("ocr",)


class Registry(Generic[T]):
    """Finds a name among those registered in Python, in `package`, or in its entry-point group."""

    def __init__(self, kind: str, package: str) -> None:
        self.kind, self.package = kind, package
        self._found: dict[str, Any] = {}

    def register(self, name: str) -> Callable[[Same], Same]:
        """A decorator that makes its class or function known under `name`."""

        def add(thing: Same) -> Same:
            self._found[name] = thing
            return thing

        return add

    def __getitem__(self, name: str) -> T:
        if str(name) not in self._found:
            self._search(str(name))
        return self._found[name]

    def _search(self, name: str) -> None:
        modules = [info.name for info in pkgutil.iter_modules(import_module(self.package).__path__)]
        homes = [f"{self.package}.{module}" for module in modules]
        homes += filter(find_spec, (f"thetalab.{app}.{self.kind}" for app in APPLICATIONS))
        for home in sorted(homes, key=lambda home: name not in home.split(".")):  # namesakes first
            import_module(home)
            if name in self._found:
                return
        installed = entry_points(group=self.package)
        if name not in installed.names:
            raise unknown(self.kind, name, {*self._found, *installed.names})
        self._found[name] = installed[name].load()
