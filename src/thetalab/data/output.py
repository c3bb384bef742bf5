"""Writing predictions."""

import csv
import gzip
import os
import re
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from thetalab.data.columns.cells import as_text
from thetalab.data.options import DataOptions
from thetalab.data.table import Table
from thetalab.errors import UserError

FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
SIGNED_NUMBER = re.compile(r"[+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
NOT_WRITTEN = {".xlsx", ".xlsm", ".xls", ".ods", ".json", ".npz", ".npy", ".mat"}
BLOCK_ROWS = 10_000


def inert(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(value, str) and FORMULA.match(value) and not SIGNED_NUMBER.fullmatch(value):
        return "'" + value
    return value


def check_not_input(path: str | Path, table: Table, options: DataOptions) -> None:
    """Refuse to write to a file that was read, under whatever name or link."""
    path = Path(path).expanduser()
    for given in filter(None, (table.source, options.path, options.test_path)):
        source = Path(given).expanduser()
        if path.exists() and source.exists() and path.samefile(source):
            raise UserError(f"{path} is the input, which is never overwritten. Choose another out.")


def write_predictions(
    path: str | Path, columns: Mapping[str, Any], table: Table, options: DataOptions
) -> None:
    """Write the `data.ids` columns, then `columns`. The file appears whole or not at all."""
    path = Path(path).expanduser()
    check_not_input(path, table, options)
    if path.suffix.lower() in NOT_WRITTEN or path.is_dir():
        raise UserError(f"Cannot write to {path}. Give out a .csv, .tsv or .parquet file name.")
    ids = [table.resolve(name, "ids") for name in options.ids]
    if not ids and table.layout.image_shape and "image" in table.columns:
        ids = ["image"]
    carried = {f"input {name}" if name in columns else name: table[name] for name in ids}
    results = {name: np.asarray(values) for name, values in columns.items()}

    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix.lower() in (".parquet", ".pq"):
            from pyarrow import parquet

            parquet.write_table(pa.table(carried | results), partial)
        else:
            text = {name: as_text(cells).to_numpy() for name, cells in carried.items()}
            _write_text(partial, [suffix.lower() for suffix in path.suffixes], text | results)
        partial.replace(path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        if os.path.lexists(partial):
            partial.unlink()


def _write_text(path: Path, suffixes: list[str], columns: dict[str, np.ndarray]) -> None:
    opener: Any = gzip.open if suffixes[-1:] == [".gz"] else open
    with opener(path, "wt", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t" if ".tsv" in suffixes else ",")
        writer.writerow(map(inert, columns))
        for start in range(0, max(map(len, columns.values())), BLOCK_ROWS):
            block = [_cells(values[start : start + BLOCK_ROWS]) for values in columns.values()]
            writer.writerows(zip(*block, strict=True))


def _cells(values: np.ndarray) -> list[Any]:
    if values.dtype == np.float32:
        return values.astype(str).tolist()  # its own few digits, not those of a float64
    return values.tolist() if values.dtype.kind in "biuf" else list(map(inert, values.tolist()))
