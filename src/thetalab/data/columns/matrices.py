"""Features that arrive as one matrix: the pixels of images, and sparse vectors."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from thetalab.data.columns.base import Column
from thetalab.data.columns.numerals import read_numbers
from thetalab.data.options import MAX_IMAGE_SIDE, MAX_SPARSE_WIDTH
from thetalab.data.table import Matrix, Table
from thetalab.errors import UserError, counted


def _from_columns(table: Table, width: int) -> np.ndarray:
    """A matrix that was saved as a table, one column for each feature, in order."""
    if len(table.columns) != width:
        raise UserError(
            f"{table.source} has {counted(len(table.columns), 'column')} of features, "
            f"but the model was trained on {width:,}."
        )
    columns = [read_numbers(table, name) for name in table.columns]
    for name, values in zip(table.columns, columns, strict=True):
        if (missing := np.isnan(values)).any():
            raise table.fault(name, int(missing.argmax()), "must be a number for this model.")
    return np.column_stack(columns)


@dataclass
class Pixels(Column):
    kind = "image"
    shape: list[int]
    white: float

    def __post_init__(self) -> None:
        if not (2 <= len(self.shape) <= 3 and 0 < math.prod(self.shape) <= 4 * MAX_IMAGE_SIDE**2):
            raise UserError(f"Images may be up to {MAX_IMAGE_SIDE} pixels a side: {self.shape}.")

    def encode(self, table: Table) -> np.ndarray:
        width = math.prod(self.shape)
        pixels = _from_columns(table, width) if table.matrix is None else table.matrix
        if sparse.issparse(pixels) or pixels.shape[1] != width:
            raise UserError(f"{table.source} does not hold images of {self._size()} pixels.")
        if table.matrix is not None and "image" in table.columns:  # files state their white
            return np.divide(pixels, table.white, dtype=np.float32)
        white = self.white
        if pixels.dtype.kind == "f" and pixels.max() <= 1 and (pixels % 1).any():
            white = 1  # already scaled
        if pixels.min() < 0 or pixels.max() > white:
            raise UserError(
                f"{table.source} has pixels from {pixels.min():g} to {pixels.max():g}, "
                f"but the model was trained on 0 to {white:g}. Rescale them."
            )
        return np.divide(pixels, white, dtype=np.float32)

    def _size(self) -> str:
        return " × ".join(map(str, self.shape))

    def detail(self) -> str:
        return f"{self._size()}, divided by {self.white:g}"

    def sources(self) -> list[str]:
        return []

    def feature_names(self) -> list[str]:
        return [f"pixel_{'_'.join(map(str, place))}" for place in np.ndindex(*self.shape)]


@dataclass
class SparseFeatures(Column):
    kind = "sparse"
    always_sparse = True
    first: int
    width: int
    binary: bool

    def __post_init__(self) -> None:
        if not 0 < self.width <= MAX_SPARSE_WIDTH or self.first not in (0, 1):
            raise UserError(
                f"Sparse data must have 1 to {MAX_SPARSE_WIDTH:,} features, not {self.width:,}. "
                "Number the features consecutively."
            )

    @classmethod
    def fit(cls, table: Table, matrix: Matrix, rows: np.ndarray) -> "SparseFeatures":
        binary = bool(np.isin(matrix[rows].data, (0, 1)).all())
        return cls("features", table.first_index, matrix.shape[1], binary)

    def encode(self, table: Table) -> sparse.csr_matrix:
        if not sparse.issparse(table.matrix):
            return sparse.csr_matrix(_from_columns(table, self.width))
        given = sparse.coo_matrix(table.matrix)
        if table.by_position and given.shape[1] != self.width:
            raise UserError(f"{table.source} has {given.shape[1]:,} features, not {self.width:,}.")
        features = given.col + (0 if table.by_position else table.first_index - self.first)
        known = (features >= 0) & (features < self.width)
        if not known.all():
            table.note(f"{table.source} has features that training did not; they are ignored.")
        entries = given.data[known], (given.row[known], features[known])
        return sparse.csr_matrix(entries, shape=(len(table), self.width), dtype=np.float64)

    def detail(self) -> str:
        return f"{self.width:,} {'features of 0 or 1' if self.binary else 'numbers'}"

    def sources(self) -> list[str]:
        return []

    def feature_names(self) -> list[str]:
        return [str(index) for index in range(self.first, self.first + self.width)]

    def scalable(self) -> list[bool]:
        return [not self.binary] * self.width
