"""What every kind of column provides once it is fitted."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from thetalab.data.table import Matrix, Table


@dataclass
class Column(ABC):
    """A fitted way to turn cells into features. Its fields are plain data, saved with a run."""

    kind: ClassVar[str]
    always_sparse: ClassVar[bool] = False
    name: str

    @abstractmethod
    def encode(self, table: Table) -> Matrix:
        """One row of features for each row of the table."""

    @abstractmethod
    def detail(self) -> str:
        """A few words for the table of columns."""

    def sources(self) -> list[str]:
        """The columns that a table must have."""
        return [self.name]

    def feature_names(self) -> list[str]:
        return [self.name]

    def scalable(self) -> list[bool]:
        return [False] * len(self.feature_names())
