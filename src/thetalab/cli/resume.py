"""resume=DIR: the stored settings, with the few changes that leave the result as it is."""

import hashlib
from functools import reduce
from typing import Any

from omegaconf import OmegaConf

from thetalab.cli.interpolation import UNRESOLVED, Settings, leaves, member, resolved
from thetalab.cli.settings import given_keys, stored_config
from thetalab.cli.stored import WATCHERS, WITHHELD, Stored, with_named_entries
from thetalab.cli.targets import TARGET
from thetalab.errors import UserError

#: The data may have moved: its hash is checked once it has been read.
_MAY_CHANGE = ("device", "checkpoint_seconds", "data.path", "data.test_path", "data.dir")
_ENVIRONMENT = "environment_sha256"
_CHECKED_APART = ("resume", "out", "experiment", "hydra", *WATCHERS)


def resumable(settings: Settings) -> Settings:
    """What a checkpoint keeps."""
    return stored_config(settings) | {_ENVIRONMENT: _environment_digest(settings)}


def resumed_settings(stored: Settings, given: Settings) -> Settings:
    """They are compared as they are stored, with what the environment gives unresolved."""
    if given["out"] not in (None, given["resume"]):
        raise UserError("A resumed run stays in its folder. Leave out `out`.")
    again = with_named_entries(stored_config(given))
    data = Stored.of(stored | {"out": None, "resume": None}, given.keys() - {"code", UNRESOLVED})
    config = again | data.config
    for group in WATCHERS:
        config[group] = _watchers(group, data.config.get(group) or {}, again.get(group) or {})
    for (*groups, last), value in data.withheld.items():
        holder = reduce(member, groups, config)
        if member(holder, last) == WITHHELD and reduce(member, [*groups, last], again) == value:
            holder[last] = value
    for key in given_keys():
        *groups, last = path = key.split(".")
        if path[0].split("/")[0] in _CHECKED_APART:
            continue
        if key in ("model", "optimizer", "data"):
            path = [key, "name"]
        elif key in ("trainer", "debug"):  # a choice of options that may be anywhere
            for inner, value in leaves(again["trainer"], "trainer."):
                _check_same(inner, reduce(member, inner.split("."), stored), value)
            continue
        if key in _MAY_CHANGE:
            reduce(member, groups, config)[last] = reduce(member, path, again)
        else:
            _check_same(key, *(reduce(member, path, side) for side in (stored, again)))
    data.check_given(config)
    settings = resolved(OmegaConf.create(config), given) | {"code": given["code"]}
    if stored.get(_ENVIRONMENT) not in (None, _environment_digest(settings)):
        raise UserError(
            "An option reads an environment variable that has changed since the run was started. "
            "Set it as it was, or start a new run."
        )
    return settings


def _environment_digest(settings: Settings) -> str:
    """Of what the environment gave to the options that decide the fit, which are no secrets."""
    deciding = ("model", "optimizer", "scheduler", "augment", "features", "seed")
    paths = sorted(path for path in settings[UNRESOLVED].values if path[0] in deciding)
    return hashlib.sha256(repr([reduce(member, p, settings) for p in paths]).encode()).hexdigest()


def _watchers(group: str, stored: Any, given: Any) -> Any:
    """The stored callbacks or loggers, under those that the command line gives."""
    if not isinstance(stored, dict) or not isinstance(given, dict):
        return given or stored
    if TARGET in stored | given:  # a single one, with no name
        return _watcher(group, stored, given)
    return {n: _watcher(f"{group}.{n}", stored.get(n), given.get(n)) for n in stored | given}


def _watcher(key: str, stored: Any, given: Any) -> Any:
    group = key.partition(".")[0]
    if WITHHELD not in str(stored):
        if given and group == "callbacks":  # unlike a logger, one can change the result
            _check_same(key, stored, given)
    elif not given and group in given_keys():
        return None
    is_partial = isinstance(stored, dict) and isinstance(given, dict) and TARGET not in given
    return stored | given if is_partial else given or stored


def _check_same(key: str, then: object, now: object) -> None:
    if then != now:
        raise UserError(
            f"The run was started with {key}={then}, and cannot go on with {now}. "
            "Give resume=DIR alone, or start a new run."
        )
