"""`_target_`. Hydra's `instantiate` would call any function, so configs never reach it."""

import inspect
import re
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from thetalab.cli.interpolation import RUN_FOLDER, Settings, member
from thetalab.errors import UserError

TARGET = "_target_"
#: The arguments that say where a class writes.
PATH_ARGUMENT = re.compile(r"(.*_)?(dir|dirpath|folder|path|file)")
LIBRARIES = ("torch", "torchvision", "lightning", "thetalab")
_BASES = {
    "augment": "torchvision.transforms.v2.Transform",
    "callbacks": "lightning.pytorch.Callback",
    "logger": "lightning.pytorch.loggers.Logger",
    "optimizer": "torch.optim.Optimizer",
    "scheduler": "torch.optim.lr_scheduler.LRScheduler",
    "trainer": "lightning.pytorch.profilers.Profiler",
}


def entries(settings: Settings, group: str) -> dict[str, Any]:
    """By dotted key, the entries of a group, which holds one, a list, or several by name."""
    held = settings.get(group) or {}
    if member(held, TARGET) or not isinstance(held, dict | list):
        return {group: held}
    named = held.items() if isinstance(held, dict) else enumerate(held)
    return {f"{group}.{name}": entry for name, entry in named if entry is not None}


def check_targets(settings: Settings) -> None:
    """Refuse, before anything is imported, a name from elsewhere or in a place that takes none."""
    places = {
        key for group in ("callbacks", "logger", "augment") for key in entries(settings, group)
    }
    places |= {"optimizer", "scheduler", "trainer.profiler"}
    modules = [*LIBRARIES, *(Path(path).stem for path in settings.get("code", []))]
    for key, name in _targets(settings):
        if key not in places:
            raise UserError(
                f"{key} takes no _target_ ({name}). A callback, a logger, the optimizer, the "
                "scheduler, a transform of augment and trainer.profiler take one, with plain "
                "values as its arguments."
            )
        first, *rest = str(name).split(".")
        # A private module, such as __main__, may do anything as it is imported.
        if first not in modules or not rest or not all(re.match(r"[^\W_]\w*$", p) for p in rest):
            raise UserError(
                f"{key}._target_ is {name}, and must be a class from torch, torchvision, lightning "
                "or thetalab. For one of your own, give code=FILE.py and name it FILE.Class."
            )


def target(key: str, entry: object) -> tuple[type, dict[str, Any]]:
    """The class and the arguments of an entry that `check_targets` has passed."""
    if not isinstance(entry, dict) or not entry.get(TARGET):
        raise UserError(f"{key} needs a _target_ that names a class, or a choice from --help.")
    arguments, group = dict(entry), key.partition(".")[0]
    cls, base = _located(name := arguments.pop(TARGET)), _located(_BASES[group])
    if not isinstance(cls, type) or not issubclass(cls, base):
        raise UserError(f"{key}._target_ is {name}, and must be a subclass of {_BASES[group]}.")
    if group in ("optimizer", "scheduler"):
        arguments.pop("_partial_", None)  # they always wait for the model
    for special in filter(re.compile(r"_\w+_").fullmatch, map(str, arguments)):
        raise UserError(f"{key} takes no {special}. Give the arguments of {name} by name.")
    return cls, arguments


def factory(key: str, entry: object, folder: Path) -> partial[Any]:
    """What makes an entry's object. Unless it is told where to write, it writes in `folder`."""
    cls, arguments = target(key, entry)
    for name in {"dirpath", "save_dir"} & inspect.signature(cls).parameters.keys():
        if arguments.get(name) is None:
            arguments[name] = RUN_FOLDER + ("/checkpoints" if key.startswith("callbacks") else "")
    for name, value in arguments.items():
        if isinstance(value, str):
            arguments[name] = value = value.replace(RUN_FOLDER, str(folder.absolute()))
            if PATH_ARGUMENT.fullmatch(name) and "://" not in value:
                arguments[name] = str(Path(value).expanduser().absolute())
    return partial(_made, key, cls, arguments)


def made(key: str, entry: object) -> Any:
    """The object of an entry that writes nothing."""
    return _made(key, *target(key, entry))


def _made(key: str, cls: type, arguments: dict[str, Any]) -> Any:
    from lightning.fabric.utilities.exceptions import MisconfigurationException

    try:
        return cls(**arguments)
    except (TypeError, ValueError, ImportError, MisconfigurationException) as error:
        raise UserError(f"{key} cannot be made: {error}") from error


def _located(name: str) -> Any:
    module, _, last = name.rpartition(".")
    try:
        return getattr(import_module(module), last)
    except (ImportError, AttributeError) as error:
        raise UserError(f"There is no class {name} ({error}).") from error


def _targets(value: object, key: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(value, dict | list):
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if name == TARGET and inner is not None:
                yield key, inner
            yield from _targets(inner, f"{key}.{name}".removeprefix("."))
