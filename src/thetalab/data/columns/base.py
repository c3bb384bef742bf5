"""What every kind of column provides once it is fitted, and the cells that it doubts."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from thetalab.data.options import DataOptions
from thetalab.data.table import Matrix, Table
from thetalab.errors import counted, quoted
from thetalab.registry import Registry

#: A gap that was filled, a gap that stands for itself, and a value far outside training's range.
Unusual = Literal["filled", "empty", "far"]
_kinds = Registry[type["Column"]]("column", "thetalab.data.columns", "columns")
MOST_NAMED = 50
_WORDS = {
    "filled": "Filled gaps with training's usual value",
    "empty": "Wholly empty",
    "far": "Far outside training's range, perhaps in another unit",
}


@dataclass
class Column(ABC):
    """A fitted way to turn cells into features. Its fields are plain data, saved with a run."""

    kind: ClassVar[str]
    always_sparse: ClassVar[bool] = False
    #: Whether it is an encoder's only column, which `fit_table` makes.
    reads_whole_row: ClassVar[bool] = False
    #: What to do about a file that cannot be scored because it has no target.
    how_to_label: ClassVar[str] = "Add the column"
    name: str

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            _kinds.register(cls.kind)(cls)

    @staticmethod
    def of_kind(kind: str) -> type["Column"]:
        """The class that the catalog lists under this name."""
        return _kinds[kind]

    @classmethod
    def fit_table(cls, table: Table, rows: np.ndarray, options: DataOptions) -> "Column":
        """The only column of a table whose reader asked for this kind in `Table.kind`."""
        raise NotImplementedError

    def refitted(self, table: Table, rows: np.ndarray) -> "Column":
        """The same kind of column in the same role, which has learned from these rows only."""
        return self

    def adopted(self, table: Table, target: str | None, weight: str | None) -> Table | None:
        """A later table under training's names, if this kind has its own way to match them."""
        return None

    @abstractmethod
    def encode(self, table: Table) -> Matrix:
        """One row of features for each row of the table."""

    @abstractmethod
    def detail(self) -> str:
        """A few words for the table of columns."""

    def unusual_cells(self, table: Table) -> dict[Unusual, int]:
        """How many of the table's cells give a reason to doubt their rows' predictions."""
        return {}

    def sources(self) -> list[str]:
        """The columns that a table must have."""
        return [self.name]

    def feature_names(self) -> list[str]:
        return [self.name]

    def scalable(self) -> list[bool]:
        return [False] * len(self.feature_names())


class UnusualCells:
    """Sums over one table, or over the pieces of a stream."""

    def __init__(self) -> None:
        self.rows, self.cells = 0, defaultdict[Unusual, Counter[str]](Counter)

    def add(self, columns: Iterable[Column], table: Table) -> "UnusualCells":
        self.rows += len(table)
        for column in columns:
            for unusual, count in column.unusual_cells(table).items():
                self.cells[unusual][column.name] += count
        return self

    def notes(self, about: Iterable[Unusual] = ("filled", "empty", "far")) -> list[str]:
        missing = self.cells["filled"] + self.cells["empty"]
        found = {"filled": +self.cells["filled"], "far": +self.cells["far"]}
        found["empty"] = Counter({name: n for name, n in missing.items() if n == self.rows > 1})
        return [f"{_WORDS[key]}: {_by_column(found[key])}." for key in about if found[key]]


def _by_column(counts: Counter[str]) -> str:
    named = [f"{counted(n, 'cell')} of {quoted(name)}" for name, n in counts.most_common()]
    more = f" and {len(named) - MOST_NAMED:,} more columns" if len(named) > MOST_NAMED else ""
    return ", ".join(named[:MOST_NAMED]) + more
