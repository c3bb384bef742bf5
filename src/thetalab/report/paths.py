"""Names for paths in what only a page shows: a config, and a sweep's overrides and errors."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from omegaconf import OmegaConf

from thetalab.paths import input_namer, paths_in

_FOLDERS = re.compile(
    r"""(?<![\w/\\.~:]) (?:[A-Za-z]:)? [/\\]                # the root
    (?: (?:(?!\.\w+\.?\s)[^/\\'"])* [^/\\'"\s=\[(,] [/\\] )+  # folders, which may hold spaces
    (?=[^/\\\s'"]) (?!\w+=)                                 # a name, and no override's key""",
    re.VERBOSE,
)


def without_folders(text: str) -> str:
    """For a command line or an error message, where whatever looks like a path is one."""
    return _FOLDERS.sub("", text)


def shareable(config: str) -> tuple[str, Callable[[str], str]]:
    """The config with names for its paths, and what takes their folders out of any other text."""

    def named(value: object) -> object:
        if isinstance(value, dict):
            return {key: named(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(named, value))
        if isinstance(value, str) and (path := Path(value)).is_absolute() and path.name:
            return path.name
        return value

    options = cast(dict[str, Any], OmegaConf.to_container(OmegaConf.create(config)))
    return config and OmegaConf.to_yaml(named(options)), input_namer(paths_in(options))
