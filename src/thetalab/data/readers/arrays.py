"""Arrays: .npz and MATLAB files that hold X and y, and arrays in memory."""

from __future__ import annotations

import math
import re
import zipfile
from collections.abc import Iterable, Mapping
from typing import IO, TYPE_CHECKING

import numpy as np
import pyarrow as pa
from scipy import sparse
from scipy.io import matlab

from thetalab.data.options import check_columns, check_unpacked
from thetalab.data.readers.request import Request, optional
from thetalab.data.readers.unpack import unpacked
from thetalab.data.sources import ask
from thetalab.data.table import Cells, Layout, Matrix, Table, numbered
from thetalab.errors import UserError, listing

if TYPE_CHECKING:
    import h5py

ENDINGS = {"train": ("", "train"), "val": ("val", "valid", "validation", "cv"), "test": ("test",)}


def read_npz(request: Request) -> Table:
    with unpacked(request, "NumPy arrays of numbers or text") as file:
        with zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist())
        check_unpacked(request.path, size, request.options)
        file.seek(0)
        with np.load(file, allow_pickle=False) as arrays:
            return _from_variables(request, arrays)


def read_mat(request: Request) -> Table:

    with unpacked(request, "a MATLAB file") as file:
        variables = variables_of(file, request)
    return _from_variables(request, variables)


def _from_variables(request: Request, variables: Mapping[str, Matrix]) -> Table:
    if (own := ask(lambda source: source.from_arrays(str(request.path), variables))) is not None:
        return own
    # Lower case sorts last, so y wins over Y.
    spelled = {re.sub(r"[\W_]", "", name).lower(): name for name in sorted(variables)}

    def find(letter: str, part: str) -> str | None:
        forms = [form for end in ENDINGS[part] for form in (letter + end, end + letter)]
        return next((spelled[form] for form in forms if form in spelled), None)

    tables: dict[str, Table] = {}
    for part in ENDINGS:
        if x := find("x", part):
            y = find("y", part)
            source = f"{request.path} ({x})" if tables else str(request.path)
            tables[part] = from_array(source, variables[x], variables[y] if y else None)
    if not tables:
        raise UserError(
            f"{request.path} holds {listing(variables) or 'nothing'}, but no X. Save the features "
            "as X and the target as y, with Xval, yval, Xtest and ytest if you have them."
        )
    table = tables.pop(next(iter(tables)))
    table.held_out = {part: other for part, other in tables.items() if len(other)}
    return table


def to_cells(values: Iterable[object]) -> Cells:
    """A one-dimensional array or a Series as a column."""
    if isinstance(values, np.ndarray):
        kind = values.dtype.kind
        if kind in "fSU":
            values = values.astype(np.float64 if kind == "f" else object)
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
    try:
        cells = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # mixed types, or integers of any length
        cells = pa.array([None if value is None else str(value) for value in values], pa.string())
    cells = cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])
    return cells.cast(pa.string()) if cells.type in (pa.null(), pa.binary()) else cells


def from_array(source: str, x: Matrix, y: Matrix | None = None) -> Table:
    """Rows of features or a stack of images, with the target as the column `y`."""
    if not sparse.issparse(x):
        x = x.detach().cpu() if hasattr(x, "detach") else x
        x = np.asarray(x, dtype=object if isinstance(x, list | tuple) else None)
        if x.ndim == 0 or x.dtype.kind in "cV":
            raise UserError(f"{source} must hold rows of real numbers or text.")
    table = Table(source, {}, np.arange(1, x.shape[0] + 1), Layout(has_header=False))
    table.by_position = True
    if sparse.issparse(x):
        table.matrix = sparse.csr_matrix(x, dtype=np.float64)
        if not np.isfinite(table.matrix.data).all():
            raise UserError(f"{source} has values that are not finite. Replace them.")
    elif _are_images(x):
        x = np.moveaxis(x, 1, -1) if x.ndim == 4 and x.shape[-1] > 4 else x
        table.layout.image_shape = list(x.shape[1:3] if x.shape[3:] == (1,) else x.shape[1:])
        table.matrix, table.white = x.reshape(len(x), -1), 1 if x.max() <= 1 else 255
    else:
        x = x.reshape(len(x), math.prod(x.shape[1:]))
        check_columns(source, x.shape[1])
        table.columns = dict(zip(numbered(x.shape[1]), map(to_cells, x.T), strict=True))
    if y is not None:
        table.columns["y"], table.target = to_cells(_flat_target(source, y, len(table))), "y"
    return table


def _are_images(x: np.ndarray) -> bool:
    shaped = x.ndim == 3 or (x.ndim == 4 and min(x.shape[1], x.shape[3]) <= 4)
    if not shaped or x.dtype.kind not in "uif" or not x.size or not x.min() >= 0:
        return False
    return bool(x.max() <= 1 or (x.max() <= 255 and (x.dtype.kind != "f" or not (x % 1).any())))


def _flat_target(source: str, y: Matrix, rows: int) -> np.ndarray:
    y = y.toarray() if sparse.issparse(y) else np.asarray(y)
    if y.dtype == object:  # a MATLAB cell array
        y = np.array([np.ravel(cell)[0] if np.size(cell) else "" for cell in y.ravel()])
    if y.size == rows:
        return y.ravel()
    if y.ndim == 2 and len(y) == rows and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        return y.argmax(axis=1)  # one-hot rows
    raise UserError(
        f"{source}: X has {rows:,} rows, but y has shape {y.shape}. "
        "X needs one row, and y one value, for each example."
    )


def variables_of(file: IO[bytes], request: Request) -> dict[str, Matrix]:
    if matlab.matfile_version(file)[0] == 2:
        return _from_hdf5(file, request)
    listed = [entry for entry in matlab.whosmat(file) if entry[2] not in ("struct", "object")]
    size = sum(8 * math.prod(shape) for _, shape, kind in listed if kind != "sparse")
    check_unpacked(request.path, size, request.options)
    variables = matlab.loadmat(file, variable_names=[name for name, _, _ in listed])
    return {name: array for name, array in variables.items() if not name.startswith("__")}


def _from_hdf5(file: IO[bytes], request: Request) -> dict[str, Matrix]:
    hdf5, size = optional("h5py", request.path), 0

    def read(node: h5py.Dataset) -> np.ndarray:
        nonlocal size
        if node.external or node.is_virtual:
            raise ValueError("it refers to other files")
        size += max(8, node.dtype.itemsize) * node.size
        check_unpacked(request.path, size, request.options)
        return node[()].T  # MATLAB stores columns first

    def value(node: h5py.Dataset | h5py.Group) -> Matrix:
        if "MATLAB_sparse" in node.attrs:
            parts = [read(node[name]).ravel() for name in ("data", "ir", "jc")]
            shape = int(node.attrs["MATLAB_sparse"]), len(parts[2]) - 1
            (matrix := sparse.csc_matrix(tuple(parts), shape=shape)).check_format()
            return matrix
        if node.attrs.get("MATLAB_empty"):
            return np.empty((0, 0))
        array = read(node)
        if node.attrs.get("MATLAB_class") == b"char":
            return np.array(["".join(map(chr, row)) for row in array])
        if array.dtype == object:  # a cell array, of references
            return np.frompyfunc(lambda cell: value(root[cell]), 1, 1)(array)
        return array

    with hdf5.File(file) as root:
        own = [name for name in root if isinstance(root.get(name, getlink=True), hdf5.HardLink)]
        return {
            name: value(root[name])
            for name in own
            if isinstance(root[name], hdf5.Dataset) or "MATLAB_sparse" in root[name].attrs
        }
