"""Files that appear whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

#: What a killed process leaves behind.
PARTIAL = ".*.partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A name to write to. That file takes the place of `path` once it is complete and on disk."""
    partial = path.with_name(PARTIAL.replace("*", uuid.uuid4().hex))
    try:
        yield partial
        with partial.open("ab") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()
