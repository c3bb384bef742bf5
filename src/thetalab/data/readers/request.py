"""What a reader is asked for, and the first rows by which it judges a sheet."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType

from thetalab.data.columns.calendars import looks_like_date
from thetalab.data.columns.cells import MISSING_MARKS
from thetalab.data.encoder import Encoder
from thetalab.data.options import DataOptions
from thetalab.data.table import Layout, fold
from thetalab.errors import UserError
from thetalab.files import record_input

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " ", "pipe": "|"}
FIGURE = re.compile(r"[-+−($€£¥₹ ]*[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?[-)%$€£¥₹\s]*|-?inf|true|false")
# The header is looked for in this many rows, and judged by this many columns.
SEARCHED_ROWS, JUDGED_COLUMNS = 100, 60


def is_figure(cell: str) -> bool:
    """Whether a cell is plainly a value, as opposed to a name."""
    return bool(FIGURE.fullmatch(cell.lower())) or looks_like_date(cell)


@dataclass
class Merge:
    """A merged cell of a workbook: the numbers of its rows, and the indices of its columns."""

    rows: range
    columns: range
    value: str


@dataclass
class Top:
    """The first rows that hold anything, with their row numbers."""

    rows: list[list[str]]
    numbers: list[int]
    widths: dict[int, int]  # by row number, where it is not the usual one
    merges: Sequence[Merge] = ()

    @cached_property
    def figure_columns(self) -> list[int]:
        """The columns whose later rows hold numbers or dates."""
        width, later = len(self.rows[0]), self.rows[len(self.rows) // 2 :]
        judged = range(width) if width <= JUDGED_COLUMNS else [*range(JUDGED_COLUMNS), width - 1]
        found = []
        for column in judged:
            cells = [row[column] for row in later if row[column].casefold() not in MISSING_MARKS]
            if sum(map(is_figure, cells)) > 0.8 * len(cells):
                found.append(column)
        return found

    def words_and_figures(self, index: int) -> tuple[int, int]:
        """How many words and how many figures a row has in the columns of figures."""
        cells = [self.rows[index][column] for column in self.figure_columns]
        figures = sum(map(is_figure, cells))
        return sum(cell.casefold() not in MISSING_MARKS for cell in cells) - figures, figures

    def filled(self, index: int) -> int:
        # Pandas and R leave the name of the first column blank.
        return sum(map(bool, self.rows[index][1:])) + any(self.rows[index])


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

    def header(self, top: Top) -> tuple[int | None, int] | None:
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
