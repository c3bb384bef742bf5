"""Results are passed on to others, so they give files' names and not where they lie."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

#: By group, the options whose value is a file or a folder to read.
PATH_OPTIONS = {
    "data": ("path", "test_path", "dir", "titles", "item_features"),
    "model": ("fonts",),
}

_inputs = ContextVar[set[Path] | None]("inputs", default=None)


def paths_in(config: dict[str, Any]) -> Iterator[Path]:
    for group, keys in PATH_OPTIONS.items():
        if isinstance(options := config.get(group), dict):
            yield from (Path(options[key]) for key in keys if isinstance(options.get(key), str))


@contextmanager
def recording_inputs(config: dict[str, Any]) -> Iterator[None]:
    """While a command runs, its inputs are those of its config and those that readers record."""
    token = _inputs.set({*paths_in(config)})
    try:
        yield
    finally:
        _inputs.reset(token)


def record_input(path: Path) -> None:
    if (inputs := _inputs.get()) is not None:
        inputs.add(path)


def input_namer(others: Iterable[Path] = ()) -> Callable[[str], str]:
    """What puts names for the inputs' absolute paths in a text.

    Only these are touched, since a column or a value may look like a path.
    """
    inputs = (path.absolute() for path in [*(_inputs.get() or ()), *others])
    longest_first = sorted({p for p in inputs if p.name}, key=lambda p: -len(str(p)))
    folders = [
        rf"{_pattern(str(path).removesuffix(path.name))}(?={_pattern(path.name)}(?![\w-]))"
        for path in longest_first
    ]
    known = re.compile(rf"(?<![\w.])(?:{'|'.join(folders)})")
    return lambda text: known.sub("", text)


def _pattern(text: str) -> str:
    """In a command line, an apostrophe is escaped for Hydra and again for the shell."""
    return re.escape(text).replace("'", r"""[\\'"]+""")
