"""resume=DIR: the stored settings, with the few changes that leave the result as it is."""

import copy
from functools import reduce
from typing import Any

from thetalab.cli.settings import Settings, given_keys, with_absolute_paths
from thetalab.errors import UserError

#: The data may have moved: its hash is checked once it has been read.
_MAY_CHANGE = ("device", "checkpoint_seconds", "data.path", "data.test_path", "data.dir")
_IGNORED = ("resume", "out", "experiment", "hydra")


def resumed_settings(stored: Settings, given: Settings) -> Settings:
    settings, given = copy.deepcopy(stored), with_absolute_paths(given)
    if given["out"] not in (None, given["resume"]):
        raise UserError("A resumed run stays in its folder. Leave out `out`.")
    for key in given_keys():
        *groups, last = path = key.split(".")
        if path[0].split("/")[0] in _IGNORED:
            continue
        if key in ("model", "optimizer", "data"):
            path = [key, "name"]
        then, now = (reduce(_member, path, side) for side in (stored, given))
        if key in _MAY_CHANGE:
            reduce(_member, groups, settings)[last] = now
        elif then != now:
            raise UserError(
                f"The run was started with {key}={then}, and cannot go on with {now}. "
                "Give resume=DIR alone, or start a new run."
            )
    return settings


def _member(group: Any, key: str) -> Any:
    return group.get(key) if isinstance(group, dict) else None
