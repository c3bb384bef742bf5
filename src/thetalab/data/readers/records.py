"""JSON and JSON Lines."""

import json
import re
from collections.abc import Iterator

import pandas as pd

from thetalab.data.options import check_columns, check_unpacked
from thetalab.data.readers import frames
from thetalab.data.readers.request import Request, reading
from thetalab.data.readers.unpack import read_text
from thetalab.data.table import Table
from thetalab.errors import UserError

BLANK = re.compile(r"\s*")


def read_json(request: Request) -> Table:
    text, encoding = read_text(request)
    with reading(request.path, "JSON"):
        values = list(_values(text.decode()))
        frame = _frame(values[0] if len(values) == 1 else values, request)
        table = frames.from_object(frame, str(request.path))
    table.guessed(encoding)
    return table


def _values(text: str) -> Iterator[object]:
    """One value or, as in JSON Lines, one after another. Either may have either suffix."""
    decoder, end = json.JSONDecoder(), 0
    while blank := BLANK.match(text, end):
        if blank.end() == len(text):
            return
        value, end = decoder.raw_decode(text, blank.end())
        yield value


def _frame(value: object, request: Request) -> pd.DataFrame:
    """Any of the orientations that pandas writes, or rows under one key of an envelope."""
    if isinstance(value, list) and all(isinstance(row, dict) for row in value):
        rows = [dict(_flattened(row)) for row in value]
        _check_size(request, len(rows), len(set().union(*rows)))
        return pd.DataFrame(rows, dtype=object)
    if isinstance(value, list) and all(isinstance(row, list) for row in value):
        _check_size(request, len(value), max(map(len, value)))
        return pd.DataFrame(value, dtype=object)
    if not isinstance(value, dict):
        raise UserError(f"{request.path} holds no table. Save a list with one object for each row.")
    if isinstance(value.get("columns"), list) and "data" in value:
        return pd.DataFrame(value["data"], columns=value["columns"], dtype=object)
    lists = [inner for inner in value.values() if isinstance(inner, list)]
    tables = [rows for rows in lists if rows and all(isinstance(row, dict) for row in rows)]
    if len(tables) > 1:
        raise UserError(f"{request.path} holds several lists of rows. Save one to a file.")
    if tables:
        return _frame(tables[0], request)
    if len(lists) == len(value):
        return pd.DataFrame(value, dtype=object)
    if not all(isinstance(inner, dict) for inner in value.values()):
        return _frame([value], request)
    # Rows by column, or columns by row: a column's cells are of one type, and rows are many.
    keys = list(next(iter(value.values())))
    signs = [
        (request.count_names(names), not all(map(str.isdigit, names)), -len(names))
        for names in (list(value), keys)
    ]
    frame = _frame(list(value.values()), request)
    return frame if signs[1] > signs[0] else frame.set_axis(list(value)).T


def _flattened(row: dict[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """As `json_normalize`, which would turn long whole numbers beside a gap into floats."""
    for key, cell in row.items():
        if isinstance(cell, dict):
            yield from _flattened(cell, f"{prefix}{key}.")
        else:
            yield prefix + key, cell


def _check_size(request: Request, rows: int, columns: int) -> None:
    check_columns(request.path, columns)
    check_unpacked(request.path, 8 * rows * columns, request.options)
