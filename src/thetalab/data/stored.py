"""Dataclasses to plain JSON data and back, checked against their annotations."""

import math
from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

_hints = cache(get_type_hints)


def to_plain(value: Any) -> Any:
    if is_dataclass(value):
        tag = {"kind": value.kind} if hasattr(value, "kind") else {}
        return tag | {field.name: to_plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    return [to_plain(item) for item in value] if isinstance(value, list) else value


def from_plain(value: Any, hint: Any) -> Any:
    """`value` as the type `hint`, or ValueError. A `kind` chooses among a class's subclasses."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        if value is None and type(None) in arguments:
            return None
        return from_plain(value, type(value) if type(value) in arguments else arguments[0])
    if origin is list and isinstance(value, list):
        return [from_plain(item, arguments[0]) for item in value]
    if origin is dict and isinstance(value, dict):
        return {key: from_plain(item, arguments[1]) for key, item in value.items()}
    if isinstance(hint, type) and is_dataclass(hint) and isinstance(value, dict):
        return _instance(hint, dict(value))
    if origin is Literal and value in arguments:
        return value
    if hint is float and type(value) in (int, float) and math.isfinite(value):
        return value
    if hint in (str, int, bool) and type(value) is hint:
        return value
    raise ValueError(f"unexpected value {str(value)[:40]!r}")


def _instance(cls: Any, value: dict[str, Any]) -> Any:
    if subclasses := [subclass for subclass in cls.__subclasses__() if hasattr(subclass, "kind")]:
        kind = value.pop("kind", None)
        cls = next((subclass for subclass in subclasses if subclass.kind == kind), None)
        if cls is None:
            raise ValueError(f"unknown kind {kind!r}")
    if odd := value.keys() ^ {field.name for field in fields(cls)}:
        raise ValueError(f"missing or unknown entry {min(odd)!r}")
    return cls(**{key: from_plain(item, _hints(cls)[key]) for key, item in value.items()})
