"""What every reader returns: named columns whose cells have not been interpreted yet."""

import copy
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import pyarrow as pa
from scipy import sparse

from thetalab.errors import UserError, listing, quoted
from thetalab.weights import are_repeats, in_rows

Cells: TypeAlias = pa.ChunkedArray
Matrix: TypeAlias = Any  # a NumPy array or a SciPy CSR matrix
FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}


def fold(text: str) -> str:
    """The form in which spellings that differ only in case or padding are equal."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(FULL_WIDTH)
    return " ".join(text.casefold().split())


def numbered(count: int) -> list[str]:
    """The names of columns that have no header."""
    return [str(position + 1) for position in range(count)]


def with_block(x: Matrix, place: slice, block: Matrix) -> Matrix:
    """x with other values in these columns. A dense x is changed in place."""
    if isinstance(x, np.ndarray):
        x[:, place] = block
        return x
    pieces = x[:, : place.start], sparse.csr_matrix(block), x[:, place.stop :]
    return sparse.hstack(pieces, format="csr")


class RowError(UserError):
    """A fault that leaving out the row with this number would put right."""

    def __init__(self, message: str, number: int = 0) -> None:
        super().__init__(message)
        self.number = number


@dataclass
class Codebook:
    """What the codes of one column stand for."""

    labels: dict[str, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    missing_ranges: list[list[float]] = field(default_factory=list)  # each from, and up to


@dataclass
class Layout:
    """How a file was laid out. Training's layout guides the reading of later files."""

    names: list[str] = field(default_factory=list)
    has_header: bool = True
    separator: str | None = None
    encoding: str | None = None
    image_shape: list[int] | None = None
    white: float | None = None  # in picture files of more than 8 bits
    header_rows: list[list[str]] = field(default_factory=list)  # where there were several
    filled_down: list[str] = field(default_factory=list)  # columns that give a label only once
    missing: list[str] | None = None  # data.missing
    codebooks: dict[str, Codebook] = field(default_factory=dict)  # as training applied them


@dataclass
class Table:
    """Columns of raw cells. Pixels and sparse features come as one `matrix` beside them."""

    #: The kind of column that reads its rows whole, where a source of rows has its own.
    kind: ClassVar[str | None] = None

    source: str
    columns: dict[str, Cells]
    row_numbers: np.ndarray  # as a spreadsheet would show them
    layout: Layout = field(default_factory=Layout)
    notes: list[str] = field(default_factory=list)
    matrix: Matrix | None = None
    first_index: int = 1  # the name of a sparse matrix's first column
    white: float = 255  # the value of a full pixel
    target: str | None = None  # the column that the format itself marks as the target
    ids: list[str] = field(default_factory=list)  # the columns by which the format names its rows
    categorical: set[str] = field(default_factory=set)  # columns that it declares as categories
    codebooks: dict[str, Codebook] = field(default_factory=dict)
    unused: dict[str, str] = field(default_factory=dict)  # columns that are no features, and why
    held_out: dict[str, "Table"] = field(default_factory=dict)  # ready-made "val" and "test"
    by_position: bool = False  # an array: its columns stand in training's order
    positions: list[int] = field(default_factory=list)  # of the columns among a text's cells
    decimal: str | None = None
    day_first: bool | None = None
    #: In training, each row's weight from data.weight, which whatever is fitted to it honours.
    weights: np.ndarray | None = None
    # What has been worked out from the cells, so that nothing is parsed twice.
    cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.row_numbers)

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings = defaultdict(list)
        for name in self.columns:
            spellings[fold(name)].append(name)
        return dict(spellings)

    def find(self, name: str) -> str | None:
        """This table's spelling of a column name, or None."""
        if name in self.columns:
            return name
        matches = self._spellings.get(fold(name), [])
        return matches[0] if len(matches) == 1 else None

    def resolve(self, name: str, option: str = "") -> str:
        """As `find`, but a missing column is an error, which names the option that asked."""
        if (found := self.find(name)) is not None:
            return found
        nearest = get_close_matches(name, list(self.columns), n=1)
        hint = f" Did you mean {quoted(nearest[0])}?" if nearest else ""
        if not self.layout.has_header:
            hint = " No header was found; if there is one, give its row as data.header."
        elif name.isdigit():
            hint += " If its first row is data, give data.header=false."
        if self.layout.encoding:
            hint += f" It was read as {self.layout.encoding}; data.encoding overrides that."
        asked = f" (data.{option})" if option else ""
        raise UserError(
            f"{self.source} has no column {quoted(name)}{asked}.{hint} "
            f"Its columns are {listing(self.columns, 30) or 'not named'}."
        )

    def __getitem__(self, name: str) -> Cells:
        return self.columns[self.resolve(name)]

    def take(self, rows: np.ndarray) -> Self:
        return replace(
            self,
            columns={name: cells.take(rows) for name, cells in self.columns.items()},
            row_numbers=self.row_numbers[rows],
            matrix=None if self.matrix is None else self.matrix[rows],
            weights=None if self.weights is None else self.weights[rows],
        )

    def weights_of(self, rows: np.ndarray) -> np.ndarray | None:
        """For medians and shares: these rows' weights, in a unit of one row. None is all ones."""
        return None if self.weights is None else in_rows(self.weights[rows])

    def repeats_of(self, rows: np.ndarray) -> np.ndarray | None:
        """For what is rare: how many times each of these rows was seen. None is once each."""
        if self.weights is None or not are_repeats(weights := self.weights[rows]):
            return None
        return weights

    def only(self, names: Iterable[str | None]) -> Self:
        """Those of these columns that it has, with what has been worked out from them."""
        kept = {found for name in names if name and (found := self.find(name))}
        table = replace(self, columns={name: self.columns[name] for name in kept}, matrix=None)
        table.cache = {k: v for k, v in self.cache.items() if isinstance(k, tuple) and k[1] in kept}
        return table

    def aside(self) -> Self:
        """The same cells, and what has been worked out from them, with notes of its own."""
        other = copy.copy(self)
        other.notes = []
        return other

    def renamed(self, names: Iterable[str]) -> "Table":
        return replace(self, columns=dict(zip(names, self.columns.values(), strict=True)))

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def guessed(self, encoding: str | None) -> None:
        self.layout.encoding = encoding
        if encoding:
            self.note(f"{self.source} is read as {encoding}; data.encoding overrides that.")

    def in_order(self, classes: list[Any]) -> list[Any]:
        """The target's classes in the order that a model numbers them."""
        return classes

    def fault(self, name: str, row: int, problem: str) -> UserError:
        """The error for one cell. `problem` follows its value: "is not a number. ..."."""
        value = self[name][int(row)].as_py()
        value = value.strip() if isinstance(value, str) else value
        shown = "an empty cell" if value in (None, "") else quoted(value)
        place = f"{self.source}, row {self.row_numbers[row]}, column {quoted(name)}"
        return RowError(f"{place}: {shown} {problem}", int(self.row_numbers[row]))


def unique_names(header: Iterable[object], notes: list[str]) -> list[str]:
    """Column names without padding, with blank and repeated ones told apart."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header, start=1):
        name = unicodedata.normalize("NFC", str(cell)).strip() or f"unnamed {position}"
        if name in names:
            notes.append(f"Two columns are named {quoted(name)}; the later is column {position}.")
        while name in names:
            name = f"{name} ({position})"
        names[name] = None
    return list(names)
