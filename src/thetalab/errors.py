"""Errors that the user can put right, and the phrases that they share with notes."""

import re
import signal
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from typing import Any


class UserError(ValueError):
    """Bad input or a bad option. The message names the cause and the remedy."""


class DivergenceError(UserError):
    """Training ran away from the optimum."""


def unknown(kind: str, name: object, known: Iterable[str]) -> UserError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    choices = sorted(known)
    nearest = get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return UserError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


@contextmanager
def ignoring_warnings(message: str = "", module: str = "") -> Iterator[None]:
    """Ignore those whose text and module begin so.

    `warnings.catch_warnings` swaps the whole list of filters, and two threads that overlap in it
    leave one's filters behind for good. This adds one filter, and takes only that one away.
    """
    filters: Any = warnings.filters
    own = ("ignore", re.compile(message), Warning, re.compile(module), 0)
    filters.insert(0, own)
    try:
        yield
    finally:
        with suppress(ValueError):  # the filters have been reset meanwhile
            filters.remove(own)


def quoted(value: object) -> str:
    """Users' text, shortened, with control characters spelled out."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(values: Iterable[object], most: int = 10) -> str:
    items = list(values)
    shown = ", ".join(quoted(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def written(value: object) -> str:
    """A value as the command line takes it."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_item, value))}]"
    if isinstance(value, bool) or value is None:
        return {True: "true", False: "false", None: "null"}[value]
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _item(value: object) -> str:
    text = written(value)
    plain = not isinstance(value, str) or (text == text.strip() and not {*",'\"[]"} & {*text})
    return text if plain else '"' + text.replace('"', '""') + '"'


def termination_signals() -> list[int]:
    """Those that ask a process to end. Windows delivers no SIGTERM, but has Ctrl-Break."""
    return [getattr(signal, name) for name in ("SIGTERM", "SIGBREAK") if hasattr(signal, name)]
