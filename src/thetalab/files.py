"""Files that appear whole or not at all, and are named when they cannot be written."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

#: What a killed process leaves behind.
PARTIAL = f".{'[0-9a-f]' * 32}.partial"

_written = ContextVar[list[Path] | None]("written", default=None)


class WriteError(OSError):
    def __str__(self) -> str:
        return f"Cannot write {self.filename}: {self.strerror}."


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
            partial.replace(path)
        if (written := _written.get()) is not None:
            written.append(path.absolute())
    finally:
        with suppress(OSError):
            partial.unlink()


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
