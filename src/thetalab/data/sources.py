"""How a method or an application adds rows that are neither plain tables nor images."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from thetalab.registry import classes_of

if TYPE_CHECKING:
    from thetalab.data.encoder import Encoder
    from thetalab.data.options import DataOptions
    from thetalab.data.table import Matrix, Table

T = TypeVar("T")


class Source:
    """A reader that the catalog lists. Each method returns None for data that is not its own.

    A table that it gives may name, in `Table.kind`, one of the catalog's kinds of column.
    """

    def check(self, options: DataOptions) -> None:
        """Refuse its own options where they cannot be honoured in training on a table."""

    def read(self, options: DataOptions, like: Encoder | None) -> Table | None:
        return None

    def from_object(self, data: object, like: Encoder | None) -> Table | None:
        return None

    def from_arrays(self, name: str, arrays: Mapping[str, Matrix]) -> Table | None:
        """The variables of a .npz or .mat file as a table."""
        return None


@cache
def sources() -> list[Source]:
    return [source() for source in classes_of("sources")]


def ask(question: Callable[[Source], T | None]) -> T | None:
    """The first source's answer, if one has any."""
    return next((answer for answer in map(question, sources()) if answer is not None), None)
