"""Files that appear whole or not at all, and inputs that are named without their folders."""

import errno
import os
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO

#: What a killed process leaves behind.
PARTIAL = f".{'[0-9a-f]' * 32}.partial"

#: Seconds between attempts to replace a file that another program has open.
_PAUSES = (0.01, 0.03, 0.1, 0.3, 0.6, 1.0)

_written = ContextVar[list[Path] | None]("written", default=None)
#: By group, the options whose value is a file or a folder to read.
PATH_OPTIONS = {
    "data": ("path", "test_path", "dir", "titles", "item_features"),
    "model": ("fonts",),
}

_inputs = ContextVar[set[Path] | None]("inputs", default=None)


class WriteError(OSError):
    def __str__(self) -> str:
        return f"Cannot write {self.filename}: {self.strerror}."


class InUseError(WriteError):
    def __str__(self) -> str:
        return f"{super().__str__()} If another program has it open, close it there."


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Blame `path` for a system error that names no file of the user's, as a full disk's does."""
    try:
        yield
    except OSError as error:
        if error.filename and not Path(str(error.filename)).match(PARTIAL):
            raise
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise WriteError(error.errno, cause, str(path)) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A name to write to. That file takes the place of `path` once it is complete and on disk."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with naming(path):
            yield partial
            with partial.open("ab") as file:
                os.fsync(file.fileno())
            _replace(partial, path)
        if (written := _written.get()) is not None:
            written.append(path.absolute())
    finally:
        with suppress(OSError):
            partial.unlink()


def _replace(partial: Path, path: Path) -> None:
    """Windows refuses while either file is open. A reader or a virus scanner soon lets go."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            partial.replace(path)
            return
        time.sleep(pause)
    raise InUseError(errno.EACCES, os.strerror(errno.EACCES), str(path))


@contextmanager
def recording_writes() -> Iterator[list[Path]]:
    """A list that gets the absolute path of each file as `replacing` completes it."""
    token = _written.set(written := list[Path]())
    try:
        yield written
    finally:
        _written.reset(token)


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """As `replacing`, with the file open."""
    with replacing(path) as partial, partial.open("wb") as file:
        yield file


def write_text(path: Path, text: str) -> None:
    with writing(path) as file:
        file.write(text.encode())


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
    """In a command line, an apostrophe is escaped for Hydra and again for the shell.

    Windows takes either slash between folders, and a `repr` doubles its own.
    """
    slashed = re.sub(r"\\\\|/", lambda _: r"[\\/]{1,2}", re.escape(text))
    return slashed.replace("'", r"""[\\'"]+""")
