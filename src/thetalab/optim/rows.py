"""Training rows as tensors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeVar, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from torch import Tensor

from thetalab.errors import ignoring_warnings
from thetalab.linalg.precision import widest_float
from thetalab.linalg.ramps import Ramps
from thetalab.linalg.sparse import Matrix, SparseRows

#: What `as_matrix` takes.
MatrixLike: TypeAlias = ArrayLike | SparseRows | sparse.sparray | sparse.spmatrix
Part = TypeVar("Part", bound=Matrix | None)


@dataclass(frozen=True)
class Stream:
    """Rows that are too many to hold."""

    #: Their number, and the sum of their weights.
    size: tuple[int, float]
    #: All of them, a piece at a time: in order or, given a seed, shuffled.
    read: Callable[[int | None], Iterator["Rows"]]
    #: Where it lies in several files: the portion of one process, given its rank and their number.
    portion: Callable[[int, int], "Portion"] | None = None
    #: Where each piece is a ready batch, made afresh from the seed: their number in an epoch.
    n_batches: int | None = None


@dataclass(frozen=True)
class Portion:
    #: As the process that loaded the stream has it.
    here: Stream | None
    #: Reads it from the files in another process, or gives None where they are not to be had.
    reread: Callable[[], Stream | None]


@dataclass(frozen=True)
class ImageLayout:
    """How a row of features is a picture."""

    #: (height, width), or (height, width, channels).
    shape: tuple[int, ...]
    #: Where the pixels were scaled, they are the features × `spread` + `mean`.
    mean: Tensor | None = None
    spread: Tensor | None = None


@dataclass(frozen=True)
class Rows:
    """Features, with targets and weights where there are any. `Rows.of` makes them from arrays.

    Args:
        x: The features, (m, n), dense or sparse.
        y: The targets, (m,): numbers, or the indices of classes.
        weight: Of each row, (m,). A weight of 2 counts a row twice.
        stream: The stream of which these rows are a sample, if they are one.
        image_layout: How a row folds into a picture, if it is one.
        ramps: What makes the features of a batch, where x holds them in a short form.

    Examples:
        >>> rows = Rows.of(np.ones((3, 2)), [0, 1, 1], weight=[1, 1, 2])
        >>> len(rows), rows.total_weight()
        (3, 4.0)
    """

    x: Matrix
    y: Tensor | None = None
    weight: Tensor | None = None
    stream: Stream | None = None
    image_layout: ImageLayout | None = None
    ramps: Ramps | None = None

    @classmethod
    def of(
        cls, x: MatrixLike, y: ArrayLike | None = None, weight: ArrayLike | None = None
    ) -> "Rows":
        """From arrays or tensors. Real targets and weights take the precision of x."""
        matrix = as_matrix(x)
        precision = matrix.dtype if matrix.dtype.is_floating_point else torch.float32

        def column(values: ArrayLike) -> Tensor:
            tensor = as_tensor(values).to(matrix.device)
            return tensor.to(precision) if tensor.is_floating_point() else tensor

        return cls(
            matrix,
            None if y is None else column(y),
            None if weight is None else column(weight).to(precision),
        )

    @classmethod
    def joined(cls, parts: list["Rows"]) -> "Rows":
        xs, *columns = zip(*((p.x, p.y, p.weight) for p in parts), strict=True)
        x = SparseRows.stacked(list(xs)) if isinstance(xs[0], SparseRows) else torch.cat(xs)
        y, weight = (None if column[0] is None else torch.cat(column) for column in columns)
        return cls(x, y, weight, ramps=parts[0].ramps)

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: slice | Tensor) -> "Rows":
        x, y, weight = _take(self.x, rows), _take(self.y, rows), _take(self.weight, rows)
        return Rows(x, y, weight, None, self.image_layout, self.ramps)

    def expanded(self) -> "Rows":
        """With the features that the model takes."""
        if self.ramps is None:
            return self
        return replace(self, x=self.ramps(self.x), ramps=None)

    @property
    def n_features(self) -> int:
        return self.x.shape[1] if self.ramps is None else self.ramps.width

    def to(self, device: torch.device, precision: torch.dtype | None = None) -> "Rows":
        """On the device, with real numbers in the given precision."""

        def moved(part: Part) -> Part:
            if part is None:
                return part
            return cast(Part, part.to(device, precision if part.dtype.is_floating_point else None))

        return replace(self, x=moved(self.x), y=moved(self.y), weight=moved(self.weight))

    @property
    def count(self) -> int:
        """The number of rows, with those still in the stream."""
        return len(self) if self.stream is None else self.stream.size[0]

    def not_finite(self) -> list[str]:
        """Which of x, y and weight hold NaN or infinity."""
        x = self.x if isinstance(self.x, Tensor) else self.x.values
        parts = {"x": x, "y": self.y, "weight": self.weight}
        return [k for k, part in parts.items() if part is not None and not part.isfinite().all()]

    def total_weight(self) -> float:
        if self.weight is None:
            return len(self)
        return float(self.weight.to(widest_float(self.weight.device)).sum())

    def weighted(self, per_row: Tensor) -> Tensor:
        return per_row if self.weight is None else per_row * self.weight


def as_matrix(x: MatrixLike) -> Matrix:
    """A NumPy array or SciPy sparse matrix as tensors, sharing its memory where torch can."""
    if isinstance(x, SparseRows):
        return x
    if not isinstance(x, sparse.sparray | sparse.spmatrix):
        return as_tensor(x)
    x = x.tocsr()
    if not x.has_canonical_format:
        x = x.copy()
        x.sum_duplicates()
    starts, columns, values = map(as_tensor, (x.indptr, x.indices, x.data))
    return SparseRows(starts.long(), columns, values, x.shape[1])


def as_tensor(values: ArrayLike) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach()
    array = np.ascontiguousarray(values)
    if min(array.strides) < 0:  # NumPy calls a reversed axis of length 1 contiguous
        array = array.copy()
    with ignoring_warnings(message="The given NumPy array is not writable"):  # none is written
        return torch.from_numpy(array)


def _take(part: Part, rows: slice | Tensor) -> Part:
    if isinstance(part, Tensor) and isinstance(rows, Tensor):
        return cast(Part, part.index_select(0, rows))  # several times faster than part[rows]
    return part if part is None else cast(Part, part[rows])
