"""What a reader is asked for."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from thetalab.data.encoder import Encoder
from thetalab.data.options import DataOptions
from thetalab.data.table import Layout, fold
from thetalab.errors import UserError
from thetalab.paths import record_input

if TYPE_CHECKING:
    from thetalab.data.readers.header import Top

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " ", "pipe": "|"}


@dataclass
class Request:
    """A subclass that knows more about its rows may settle their layout."""

    path: Path
    options: DataOptions
    names: set[str]  # folded names that the header is expected to hold
    trained: Layout | None  # the layout of the training file, when this one comes later
    single_input: bool

    @classmethod
    def of(cls, path: Path, options: DataOptions, like: Encoder | None) -> "Request":
        record_input(path)
        if like is None:
            given = [options.target, options.weight, options.group, options.time]
            given += [options.user, options.item]
            given += [*options.features, *options.drop, *options.ids, *options.types]
            # A small number is the position of a column in a file without a header.
            names = [name for name in given if name and not (name.isdigit() and len(name) < 4)]
            return cls(path, options, set(map(fold, names)), None, False)
        names = like.layout.names if like.layout.has_header and like.inputs else []
        return cls(path, options, set(map(fold, names)), like.layout, len(like.inputs) == 1)

    def count_names(self, cells: list[str]) -> int:
        """How many of the expected names are among these cells."""
        return len(self.names.intersection(map(fold, cells))) if self.names else 0

    def separator(self, lines: list[str]) -> str | None:
        """What parts the cells of these lines, unless that is left to the reader."""
        return SEPARATORS.get(str(self.options.separator), self.options.separator)

    def quotes_are_text(self, text: bytes, separator: str) -> bool:
        return False

    def header(self, top: "Top") -> tuple[int | None, int] | None:
        """The places of the header and the first row of data, unless left to the reader."""
        return None


@contextmanager
def reading(path: Path, form: str) -> Iterator[None]:
    """Libraries raise all manner of errors for a damaged file; the user gets one."""
    try:
        yield
    except (UserError, PermissionError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise UserError(
            f"{path} cannot be read as {form} ({cause!r}). It may be cut short or in another "
            "format; export or download it again."
        ) from error


def optional(library: str, path: Path) -> ModuleType:
    """The library for a format that few users need."""
    try:
        return import_module(library)
    except ImportError as error:
        remedy = "In a clone: pip install '.[formats]'"
        raise UserError(f"Reading {path} needs the formats extra. {remedy}") from error
