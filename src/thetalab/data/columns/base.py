"""What every kind of column provides once it is fitted."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from thetalab.data.options import DataOptions
from thetalab.data.table import Matrix, Table
from thetalab.registry import Registry

#: A gap that was filled, a gap that stands for itself, and a value far outside training's range.
Oddity = Literal["filled", "empty", "far"]
_kinds = Registry[type["Column"]]("column", "thetalab.data.columns", "columns")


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

    def oddities(self, table: Table) -> dict[Oddity, int]:
        """How many of the table's cells give a reason to doubt their rows' predictions."""
        return {}

    def sources(self) -> list[str]:
        """The columns that a table must have."""
        return [self.name]

    def feature_names(self) -> list[str]:
        return [self.name]

    def scalable(self) -> list[bool]:
        return [False] * len(self.feature_names())
