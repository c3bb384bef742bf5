"""A folder of files that are one table, as Spark, Hive and `partition_cols` write it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from thetalab.data.columns.cells import as_text
from thetalab.data.readers.unpack import is_hidden, suffix_of
from thetalab.data.table import Cells, Table
from thetalab.errors import UserError, listing

TEXT, PARQUET = (".csv", ".tsv", ".txt"), (".parquet", ".pq")
NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def table_files(root: Path) -> list[Path]:
    """In order of name, without the likes of _SUCCESS and _temporary/."""

    def is_data(inner: Path) -> bool:
        kept_aside = any(part.startswith("_") and "=" not in part for part in inner.parts)
        return suffix_of(inner) in TEXT + PARQUET and not (kept_aside or is_hidden(inner))

    return by_name(p for p in root.rglob("*") if is_data(p.relative_to(root)) and p.is_file())


def by_name(paths: Iterable[Path]) -> list[Path]:
    """In one order everywhere, so that a seed gives one split. Windows' own order ignores case."""
    return sorted(paths, key=lambda path: path.parts)


def with_partitions(table: Table, path: Path, root: Path) -> Table:
    """A folder named year=2020 is a column. It stays text, where Arrow would read 007 as 7."""
    columns = dict(table.columns)
    for folder in path.relative_to(root).parts[:-1]:
        name, equals, value = folder.partition("=")
        if equals and table.find(unquote(name)) is None:
            cell = pa.scalar(None if value == NO_VALUE else unquote(value), pa.string())
            columns[unquote(name)] = pa.chunked_array([pa.repeat(cell, len(table))])
    return replace(table, columns=columns)


def stacked(tables: Sequence[Table]) -> Table:
    """The rows of all, under the first one's names."""
    first = tables[0]
    for other in tables[1:]:
        if len(other.columns) != len(first.columns) or not all(map(other.find, first.columns)):
            raise UserError(
                f"{other.source} has the columns {listing(other.columns, 30)}, and {first.source} "
                f"has {listing(first.columns, 30)}. Every file of a folder needs the same ones."
            )
    return replace(
        first,
        columns={name: _joined([table[name] for table in tables]) for name in first.columns},
        row_numbers=np.concatenate([table.row_numbers for table in tables]),
        categorical=set().union(*(table.categorical for table in tables)),
        notes=list(dict.fromkeys(note for table in tables for note in table.notes)),
    )


def _joined(parts: list[Cells]) -> Cells:
    if len({cells.type for cells in parts}) > 1:
        parts = [as_text(cells) for cells in parts]
    return pa.chunked_array([chunk for cells in parts for chunk in cells.chunks], parts[0].type)
