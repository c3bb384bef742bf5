"""Tables whose columns come typed: Parquet files and objects in memory."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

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
    return _table(str(path), data.column_names, data.columns)


def _spelled_out_size(cells: Cells) -> int:
    if not pa.types.is_dictionary(cells.type) or pa.types.is_primitive(cells.type.value_type):
        return cells.nbytes
    lengths = (pc.binary_length(chunk.dictionary).take(chunk.indices) for chunk in cells.chunks)
    return sum(pc.sum(chunk).as_py() or 0 for chunk in lengths)


def from_batch(source: str, batch: pa.RecordBatch) -> Table:
    return _table(source, batch.column_names, pa.table(batch).columns)


def from_object(data: object, source: str = "The data frame") -> Table:
    import pandas as pd

    if isinstance(data, pa.Table):
        return _table("The table", data.column_names, data.columns)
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
    if not isinstance(data.columns, pd.RangeIndex):
        return _table(source, list(data.columns), columns)
    table = _table(source, numbered(len(columns)), columns)
    table.layout, table.by_position = Layout(has_header=False), True
    return table


def _table(source: str, header: list[str], columns: list[Cells]) -> Table:
    if not columns:
        raise UserError(f"{source} has no columns.")
    table = Table(source, {}, np.arange(1, len(columns[0]) + 1))
    for name, cells in zip(unique_names(header, table.notes), columns, strict=True):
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
