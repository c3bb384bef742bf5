"""Readers: each turns one format into a Table."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from thetalab.data.encoder import Encoder
from thetalab.data.options import DataOptions, check_unpacked
from thetalab.data.readers import (
    arrays,
    delimited,
    folders,
    frames,
    images,
    libsvm,
    named,
    records,
    statistical,
    weka,
    workbook,
)
from thetalab.data.readers.request import Request
from thetalab.data.readers.unpack import inner_suffix, read_text
from thetalab.data.sources import ask
from thetalab.data.table import Table
from thetalab.errors import UserError, counted

BY_SUFFIX: dict[str, Callable[[Request], Table]] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls"), workbook.read),
    **dict.fromkeys(folders.PARQUET, frames.read_parquet),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), records.read_json),
    ".arff": weka.read,
    **dict.fromkeys(statistical.FORMATS, statistical.read),
    ".npz": arrays.read_npz,
    ".mat": arrays.read_mat,
}
NOT_READ = {".xlsb", ".ods", ".numbers", ".pdf", ".docx", ".tar", ".tgz", ".7z", ".rar", ".zst"}
NOT_READ |= {".pkl", ".pickle", ".npy", ".pt", ".h5", ".feather"}


def read_table(options: DataOptions, like: Encoder | None = None) -> Table:
    """The file or folder at `data.path`, or else the named set.

    `like` is the encoder that will read the table. Knowing training's layout makes a file with a
    single row, no header or no target as clear as the training file was.
    """
    if options.path is None and options.name == frames.NAME:
        table = as_table(frames.offered(options), like)
        return replace(
            table, notes=[*table.notes], decimal=options.decimal, day_first=options.day_first
        )
    if (claimed := ask(lambda source: source.read(options, like))) is not None:
        return claimed
    return named.read(options) if options.path is None else read_path(options, like)


def read_path(
    options: DataOptions, like: Encoder | None, read: Callable[[Request], Table] | None = None
) -> Table:
    """`data.path` as its format's reader gives it, or as `read` does."""
    path = locate(str(options.path), options.dir)
    try:
        table = (read or read_by_format)(Request.of(path, options, like))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from error
    if not len(table):
        raise UserError(f"{path} has no rows of data.")
    table = statistical.with_labels(table, options, like)
    return replace(table, decimal=options.decimal, day_first=options.day_first)


def as_table(data: object, like: Encoder | None = None) -> Table:
    """A path, data frame, array, tensor or sparse matrix as a Table."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        return read_table(DataOptions(path=os.fspath(data)), like)
    if (table := ask(lambda source: source.from_object(data, like))) is None:
        table = frames.from_object(data)
    if not len(table):
        raise UserError("The data has no rows.")
    return table


def locate(given: str, folder: str | None) -> Path:
    path = Path(given).expanduser()
    for candidate in [path, *([Path(folder).expanduser() / path] if folder else [])]:
        if given and os.path.exists(candidate):  # noqa: PTH110  (Path.exists raises on long names)
            return candidate
    where = f", here or in {folder}" if folder else ""
    raise UserError(
        f"There is no file or folder {given!r}{where}. "
        "Check the path, or give its folder as data.dir."
    )


def read_by_format(request: Request) -> Table:
    path = request.path
    if path.is_dir():
        return _read_folder(request)
    if path.is_file() and path.stat().st_size == 0:
        raise UserError(f"{path} is empty. Export or download it again.")
    if (suffix := inner_suffix(path)) in NOT_READ:
        raise UserError(f"{path}: {suffix} files are not read. Save it as CSV, .xlsx or Parquet.")
    if suffix in BY_SUFFIX:
        return BY_SUFFIX[suffix](request)
    if suffix not in folders.TEXT and images.is_image(path):
        return images.read(request)
    text, encoding = read_text(request)
    if libsvm.recognises(text):
        return libsvm.read(request, text)
    return delimited.read(request, text, encoding)


def _read_folder(request: Request) -> Table:
    """Images, unless it holds more files of tables, which are then the pieces of one."""
    root = request.path
    files = folders.table_files(root)
    if not files or _mostly_images(root, files):
        return images.read(request)
    tables, size = [], 0
    for path in files:
        tables.append(
            folders.with_partitions(read_by_format(replace(request, path=path)), path, root)
        )
        size += sum(cells.nbytes for cells in tables[-1].columns.values())
        check_unpacked(root, size, request.options)
    table = folders.stacked(tables)
    table.note(f"Read {counted(len(files), 'file')} in {root} as one table, in order of name.")
    return replace(table, source=str(root), row_numbers=np.arange(1, len(table) + 1))


def _mostly_images(root: Path, tables: list[Path]) -> bool:
    """Each image may have a file of notes beside it, and the folder a few more."""
    return len(images.image_files(root)[0]) > len(tables) / 2
