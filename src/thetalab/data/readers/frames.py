"""Tables whose columns come typed: Parquet files and objects in memory."""

import base64
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thetalab.data.options import DataOptions, check_columns, check_unpacked
from thetalab.data.readers import arrays
from thetalab.data.readers.request import Request
from thetalab.data.readers.unpack import unpacked
from thetalab.data.table import Cells, Layout, Table, numbered, unique_names
from thetalab.errors import UserError, quoted

#: As `data.name`. A run's config then says where its rows came from, and keeps no copy of them.
NAME = "a data frame"
_FOR_FILES = ("encoding", "separator", "header", "ignore_rows", "sheet")
_offered = ContextVar[object]("offered", default=None)


def read_parquet(request: Request) -> Table:
    from pyarrow import parquet

    path = request.path
    with unpacked(request, "Parquet") as file:
        about = parquet.read_metadata(file)
        check_columns(path, about.num_columns)
        stated = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        size = max(stated, 8 * about.num_rows * about.num_columns)
        check_unpacked(path, size, request.options)
        # Repeated text is stored once, so it is measured before it is spelled out.
        paths = [about.schema.column(i).path for i in range(about.num_columns)]
        data = parquet.ParquetFile(file, read_dictionary=paths).read()
        check_unpacked(path, sum(map(_spelled_out_size, data.columns)), request.options)
        declared = declared_categories(about)
    return _table(str(path), data.column_names, data.columns, declared)


def declared_categories(about: Any) -> set[str]:
    """From a Parquet file's metadata. Arrow itself restores only the dictionaries of text."""
    stored = (about.metadata or {}).get(b"ARROW:schema")
    written = [pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))] if stored else []
    return set().union(*map(_categories, [about.schema.to_arrow_schema(), *written]))


def _categories(schema: pa.Schema) -> set[str]:
    described = (schema.pandas_metadata or {}).get("columns", [])
    by_pandas = {str(c["name"]) for c in described if c.get("pandas_type") == "categorical"}
    return by_pandas | {field.name for field in schema if pa.types.is_dictionary(field.type)}


def _spelled_out_size(cells: Cells) -> int:
    if _is_list(cells.type):
        return _spelled_out_size(pc.list_flatten(cells))
    if not pa.types.is_dictionary(cells.type) or pa.types.is_primitive(cells.type.value_type):
        return cells.nbytes
    lengths = (pc.binary_length(chunk.dictionary).take(chunk.indices) for chunk in cells.chunks)
    return sum(pc.sum(chunk).as_py() or 0 for chunk in lengths)


def from_batch(source: str, batch: pa.RecordBatch) -> Table:
    return _table(source, batch.column_names, pa.table(batch).columns, set())


def from_columns(source: str, columns: Mapping[str, Iterable[object]]) -> Table:
    return _table(source, list(columns), [*map(arrays.to_cells, columns.values())], set())


def from_object(data: object, source: str = "The data frame") -> Table:
    import pandas as pd

    if isinstance(data, pa.Table):
        return _table("The table", data.column_names, data.columns, _categories(data.schema))
    if isinstance(data, Mapping):
        one_row = all(np.ndim(value) == 0 for value in data.values())
        data = pd.DataFrame([data] if one_row else data)
    elif isinstance(data, list) and data and isinstance(data[0], Mapping):
        data = pd.DataFrame(data)
    elif isinstance(data, pd.Series):
        data = data.to_frame()
    if not isinstance(data, pd.DataFrame):
        return arrays.from_array("The array", data)
    columns = [arrays.to_cells(values) for _, values in data.items()]
    by_position = isinstance(data.columns, pd.RangeIndex)
    names = numbered(len(columns)) if by_position else list(data.columns)
    declared = {n for n, kind in zip(names, data.dtypes, strict=True) if kind.name == "category"}
    table = _table(source, names, columns, declared)
    table.layout, table.by_position = Layout(has_header=not by_position), by_position
    return table


def _table(source: str, header: list[str], columns: list[Cells], categorical: set[str]) -> Table:
    if not columns:
        raise UserError(f"{source} has no columns.")
    table = Table(source, {}, np.arange(1, len(columns[0]) + 1))
    names = unique_names(header, table.notes)
    table.categorical = {n for n, given in zip(names, header, strict=True) if given in categorical}
    for name, cells in zip(names, columns, strict=True):
        try:
            table.columns[name] = _simplified(cells)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            table.note(f"Skipped {quoted(name)}: its cells are {cells.type}, not single values.")
    return table


def _simplified(cells: Cells) -> Cells:
    """Cells as text, integers, float64, booleans or dates."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    kind = cells.type
    if _is_list(kind):
        return _lists_as_text(cells)
    if pa.types.is_duration(kind):
        per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[kind.unit]
        return pc.divide(cells.cast(pa.int64()).cast(pa.float64(), safe=False), per_second)
    if pa.types.is_floating(kind) or (pa.types.is_decimal(kind) and kind.scale > 0):
        return cells.cast(pa.float64())
    if pa.types.is_timestamp(kind):
        return cells.cast(pa.timestamp("us"), safe=False)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_date(kind):
        return cells
    return cells.cast(pa.string())


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _lists_as_text(cells: Cells) -> Cells:
    """Lists of tags or of ids, as JSON writes them. Any other list is no single value."""
    if pa.types.is_floating(inner := cells.type.value_type) or pa.types.is_boolean(inner):
        raise pa.ArrowInvalid("a vector")
    quote = "" if pa.types.is_integer(inner) else '"'
    items = pc.binary_join(cells.cast(pa.list_(pa.string())), f"{quote},{quote}")
    return pc.binary_join_element_wise(f"[{quote}", items, f"{quote}]", "")


@contextmanager
def offering(data: object) -> Iterator[None]:
    token = _offered.set(data)
    try:
        yield
    finally:
        _offered.reset(token)


def offered(options: DataOptions) -> object:
    if (data := _offered.get()) is None:
        raise UserError(
            "This config was made from a data frame, which a run does not keep. Give "
            "data.path=FILE, or the frame to thetalab.train."
        )
    for key in _FOR_FILES:
        if getattr(options, key) not in (None, []):
            raise UserError(f"data.{key} is for a file, and the table is in memory. Leave it out.")
    return data
