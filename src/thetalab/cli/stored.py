"""A run may be anyone's, so its config is data: what would act is withheld until given again."""

import re
import shlex
from collections.abc import Container, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from thetalab.cli.interpolation import RUN_FOLDER, Settings, leaves, member, references
from thetalab.cli.targets import LIBRARIES, PATH_ARGUMENT, TARGET
from thetalab.errors import UserError

Key = tuple[str, ...]

WITHHELD = "(withheld)"
CALLBACK_GROUPS = ("callbacks", "logger")
_DESTINATIONS = (("out",), ("resume",), ("trainer", "model_registry"))
#: The classes that write only where their path arguments say, and by default in the run's folder.
_KNOWN = re.compile(
    r"lightning\.pytorch\.(loggers\.(CSV|TensorBoard)Logger|profilers\.\w+Profiler|callbacks\."
    r"(EarlyStopping|LearningRateMonitor|ModelCheckpoint|\w*ModelSummary|\w+ProgressBar|Timer))"
)
_MOST_TYPED = 20  # every run stores over 30
_RESULTS = (
    *("result.json", "model.json", "model.safetensors", "checkpoint.pt", "report.html"),
    *("diagnosis.json", "descent.json"),
)


def is_of_a_run(file: Path, config: Settings) -> bool:
    """By the files beside it, or because it spells out more data options than anyone types."""
    is_beside = file.stem == "config" and any((file.parent / name).exists() for name in _RESULTS)
    return is_beside or (isinstance(data := config.get("data"), dict) and len(data) > _MOST_TYPED)


@dataclass
class Stored:
    #: The options, with WITHHELD in the place of each value of `withheld`.
    config: Settings
    withheld: dict[Key, Any]
    #: The keys that withheld interpolations refer to.
    helpers: Settings

    @classmethod
    def of(cls, config: Settings, options: Container[str]) -> "Stored":
        own = with_named_entries({key: config[key] for key in config if key in options})
        helpers = references(config) & config.keys() - own.keys() - {"code", "hydra"}
        withheld = dict(_acting(own, ()))
        for *groups, last in withheld:
            reduce(member, groups, own)[last] = WITHHELD
        return cls(own, withheld, {key: config[key] for key in sorted(helpers)})

    def check_given(self, config: Settings) -> None:
        """Refuse a config in which the command line has not replaced all that was withheld."""
        left = {k: v for k, v in self.withheld.items() if reduce(member, k, config) == WITHHELD}
        if not left:
            return
        causes = dict.fromkeys(_cause(key, value) for key, value in left.items())
        wanted = {_dotted(key): value for key, value in left.items()}
        wanted |= dict(leaves(self.helpers)) if references(left) & self.helpers.keys() else {}
        overrides = shlex.join(f"++{key}={_as_override(value)}" for key, value in wanted.items())
        without = " ".join(f"{g}=none" for g in CALLBACK_GROUPS if any(key[0] == g for key in left))
        raise UserError(
            f"In the run's config, {' and '.join(causes)}. A run may be anyone's, so that takes "
            f"effect only if you give it again. If you trust it, add:\n  {overrides}"
            + (f"\nTo go on without it, add {without}." if without else "")
        )


def with_named_entries(config: Settings) -> Settings:
    """A copy in which a list of callbacks or loggers has names, so that overrides reach them."""
    config = deepcopy(config)
    for group in CALLBACK_GROUPS:
        if isinstance(config.get(group), list | tuple):
            config[group] = {str(index): entry for index, entry in enumerate(config[group])}
    return config


def _acting(group: Settings, above: Key) -> Iterator[tuple[Key, Any]]:
    """The values that would be resolved, or that could make anything write outside the run."""
    is_callback = TARGET in group and not {*CALLBACK_GROUPS, "profiler"}.isdisjoint(above)
    for name, value in group.items():
        key = (*above, name)
        if value is None:
            continue
        if key in _DESTINATIONS or (is_callback and not _stays_inside(group[TARGET], name, value)):
            yield key, value
        elif isinstance(value, dict):
            yield from _acting(value, key)
        elif _interpolates(value):
            yield key, value


def _stays_inside(cls: object, argument: str, value: object) -> bool:
    is_known = bool(_KNOWN.fullmatch(str(cls)))
    if argument == TARGET:  # one of the user's own is found only if code= is given
        return is_known or str(cls).partition(".")[0] not in LIBRARIES
    if PATH_ARGUMENT.fullmatch(str(argument)):
        return bool(re.fullmatch(re.escape(RUN_FOLDER) + r"(/[\w-]+)*", str(value)))
    is_word = isinstance(value, str) and bool(re.fullmatch(r"[\w-]*|[\d:]+", value))
    return isinstance(value, int | float) or (is_known and is_word)


def _interpolates(value: object) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_interpolates, value.values() if isinstance(value, dict) else value))
    unescaped = r"(?<!\\)(\\\\)*\$\{"
    return isinstance(value, str) and bool(re.search(unescaped, value.replace(RUN_FOLDER, "_")))


def _cause(key: Key, value: object) -> str:
    if _interpolates(value):
        return f"{_dotted(key)} holds an interpolation"
    owner = key if key in _DESTINATIONS else key[:-1]
    return f"{_dotted(owner)} writes outside the run's folder (or could)"


def _dotted(key: Key) -> str:
    return ".".join(map(str, key))


def _as_override(value: object) -> str:
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{_as_override(item)}' for key, item in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_as_override, value))}]"
    if isinstance(value, str):
        return QuotedString(value, Quote.double).with_quotes()
    return "null" if value is None else str(value)
