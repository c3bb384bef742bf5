"""Writing predictions."""

import csv
import gzip
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from thetalab.data.columns.cells import as_text
from thetalab.data.options import DataOptions
from thetalab.data.table import Cells, Table
from thetalab.errors import UserError
from thetalab.files import WriteError, replacing

FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
SIGNED_NUMBER = re.compile(r"[+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
NOT_WRITTEN = {".xlsx", ".xlsm", ".xls", ".ods", ".json", ".npz", ".npy", ".mat"}
BLOCK_CELLS = 2**18  # each becomes a Python object, and a row may have thousands

Columns = dict[str, np.ndarray | Cells]
Write = Callable[[Columns], None]


def inert(value: object) -> object:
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
        if options.stream and source.is_dir() and source.resolve() in path.resolve().parents:
            raise UserError(f"{path} lies in the input folder {source}. Choose another out.")


def write_predictions(
    path: str | Path, columns: Mapping[str, ArrayLike], table: Table, options: DataOptions
) -> None:
    write_pieces(path, [(columns, table)], options)


def write_pieces(
    path: str | Path, pieces: Iterable[tuple[Mapping[str, ArrayLike], Table]], options: DataOptions
) -> int:
    """Write each table's `data.ids` columns, then its results, and return the number of rows.

    The file appears whole or not at all.
    """
    path, count = Path(path).expanduser(), 0
    if path.suffix.lower() in NOT_WRITTEN or path.is_dir():
        raise UserError(f"Cannot write to {path}. Give out a .csv, .tsv or .parquet file name.")
    writer = _parquet_writer if path.suffix.lower() in (".parquet", ".pq") else _text_writer
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        suffixes = [suffix.lower() for suffix in path.suffixes]
        with replacing(path) as partial, writer(partial, suffixes) as write:
            for columns, table in pieces:
                check_not_input(path, table, options)
                write(with_ids(columns, table, options))
                count += len(table)
    except WriteError as error:
        raise UserError(str(error)) from error
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from error
    return count


def write_csv(path: Path, header: Iterable[object], rows: Iterable[Iterable[object]]) -> None:
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(inert, header))
        writer.writerows(map(inert, row) for row in rows)


def write_columns(path: Path, columns: Columns) -> None:
    with replacing(path) as partial, _text_writer(partial, []) as write:
        write(columns)


def write_matrix(path: Path, header: list[str], names: list[str], values: np.ndarray) -> None:
    """Each name with its row of numbers, which Arrow spells and joins, as there may be millions."""
    from pyarrow.compute import binary_join

    labels, width = _cells(np.array(names, dtype=object), ","), values.shape[1]
    step = max(1, BLOCK_CELLS // width)
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerow(map(inert, header))
        for start in range(0, len(values), step):
            cells = pa.array(values[start : start + step].ravel()).cast(pa.string())
            rows = pa.ListArray.from_arrays(range(0, len(cells) + 1, width), cells)
            lines = zip(
                labels[start : start + step], binary_join(rows, ",").to_pylist(), strict=True
            )
            file.writelines(f"{label},{line}\r\n" for label, line in lines)


def with_ids(columns: Mapping[str, ArrayLike], table: Table, options: DataOptions) -> Columns:
    ids = [table.resolve(name, "ids") for name in options.ids] or table.ids
    carried = {f"input {name}" if name in columns else name: table[name] for name in ids}
    return carried | {name: np.asarray(values) for name, values in columns.items()}


def text_rows(file: TextIO, delimiter: str = ",") -> Write:
    """A function that appends columns to the file as rows, under one header."""
    started = False

    def write(columns: Columns) -> None:
        nonlocal started
        if not started:
            csv.writer(file, delimiter=delimiter).writerow(map(inert, columns))
            started = True
        arrays = [
            c if isinstance(c, np.ndarray) else as_text(c).to_numpy() for c in columns.values()
        ]
        step = max(1, BLOCK_CELLS // len(arrays))
        for start in range(0, max(map(len, arrays)), step):
            block = [_cells(values[start : start + step], delimiter) for values in arrays]
            # A csv.writer would search every digit for something to quote, at four times the cost.
            lines = map(delimiter.join, zip(*block, strict=True))
            file.write("".join([(line or '""') + "\r\n" for line in lines]))

    return write


@contextmanager
def _text_writer(path: Path, suffixes: list[str]) -> Iterator[Write]:
    opener: Callable[..., TextIO] = gzip.open if suffixes[-1:] == [".gz"] else open
    with opener(path, "wt", encoding="utf-8", newline="") as file:
        yield text_rows(file, "\t" if ".tsv" in suffixes else ",")


@contextmanager
def _parquet_writer(path: Path, suffixes: list[str]) -> Iterator[Write]:
    from pyarrow.parquet import ParquetWriter

    with ExitStack() as stack:
        opened: list[ParquetWriter] = []

        def write(columns: Columns) -> None:
            table = pa.table(columns)
            if not opened:
                opened.append(stack.enter_context(ParquetWriter(path, table.schema)))
            opened[0].write_table(table.cast(opened[0].schema))

        yield write


def _cells(values: np.ndarray, delimiter: str) -> list[str]:
    """Each as `csv.writer` would write it."""
    if values.dtype in (np.float32, np.float64):
        return _digits(values).tolist()
    if values.dtype.kind in "biuf":
        return list(map(str, values.tolist()))
    special = re.compile(f'["\r\n{delimiter}]')

    def cell(value: object) -> str:
        text = "" if value is None else str(inert(value))
        return '"' + text.replace('"', '""') + '"' if special.search(text) else text

    return list(map(cache(cell) if values.dtype.kind == "U" else cell, values.tolist()))


def _digits(values: np.ndarray) -> np.ndarray:
    """The fewest that give each number back in its own precision, as `str` writes them.

    Arrow finds them several times as fast, but drops a ".0" and has other exponents.
    """
    text = pa.array(values).cast(pa.string()).to_numpy(zero_copy_only=False)
    sizes = abs(values)
    odd = ~((sizes > 2e-4) & (sizes < 1e6)) | (values == np.trunc(values))
    text[odd] = values[odd].astype(str)
    return text
