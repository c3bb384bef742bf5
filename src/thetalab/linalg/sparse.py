"""A sparse matrix that slices by row and multiplies under autograd, on any device."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array, csr_matrix
from torch import Tensor

from thetalab.errors import ignoring_warnings
from thetalab.linalg import is_transformed

_MANY_OUTPUTS = 256  # from here, torch's own sparse product is up to 2.7 times as fast as MKL's


class SparseRows:
    """Compressed sparse rows: row i holds `values[starts[i]:starts[i + 1]]`.

    torch's own CSR tensors cannot be indexed by row, and transpose themselves anew in every
    backward pass. `columns` has 32 or 64 bits, so that SciPy's indices need no copy.
    """

    def __init__(self, starts: Tensor, columns: Tensor, values: Tensor, width: int) -> None:
        self.starts, self.columns, self.values = starts, columns, values
        self.shape = (len(starts) - 1, width)
        self.dtype, self.device = values.dtype, values.device

    @classmethod
    def stacked(cls, parts: list["SparseRows"]) -> "SparseRows":
        starts = _running_total(torch.cat([part.starts.diff() for part in parts]))
        columns, values = (torch.cat([vars(p)[k] for p in parts]) for k in ("columns", "values"))
        return cls(starts, columns, values, parts[0].shape[1])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | Tensor) -> "SparseRows":
        if isinstance(rows, slice):
            if rows.indices(len(self)) == (0, len(self), 1):
                return self
            rows = torch.arange(*rows.indices(len(self)), device=self.device)
        counts = self.starts[rows + 1] - self.starts[rows]
        starts = _running_total(counts)
        shift = torch.repeat_interleave(self.starts[rows] - starts[:-1], counts)
        kept = shift.add_(torch.arange(len(shift), device=self.device))
        columns, values = (part.index_select(0, kept) for part in (self.columns, self.values))
        return SparseRows(starts, columns, values, self.shape[1])

    def only(self, columns: Tensor) -> "SparseRows":
        """These columns, which are given in rising order."""
        place = self.columns.new_full((self.shape[1],), -1)
        place[columns] = torch.arange(len(columns), dtype=place.dtype, device=self.device)
        moved = place.index_select(0, self.columns)
        (kept,) = torch.where(moved >= 0)
        starts, values = torch.searchsorted(kept, self.starts), self.values.index_select(0, kept)
        return SparseRows(starts, moved.index_select(0, kept), values, len(columns))

    def __matmul__(self, other: Tensor) -> Tensor:
        if not is_transformed():
            return _Product.apply(other, self)
        terms = other.index_select(0, self.columns).movedim(0, -1) * self.values
        sums = terms.new_zeros(*other.shape[1:], len(self))
        return sums.index_add(-1, self.row_of_entry(), terms).movedim(-1, 0)

    def add_product_to(self, total: Tensor, other: Tensor) -> None:
        """total += self @ other, without a temporary of that size, and outside autograd."""
        if total.dtype == other.dtype == self.dtype and _has_sparse_blas(self.device):
            total.addmm_(self.csr, other.contiguous())
        else:
            total += self @ other

    def to(self, device: Any = None, dtype: torch.dtype | None = None) -> "SparseRows":
        values = self.values.to(device=device, dtype=dtype)
        return SparseRows(self.starts.to(device), self.columns.to(device), values, self.shape[1])

    def with_values(self, values: Tensor) -> "SparseRows":
        """The same pattern of entries, with other values."""
        return SparseRows(self.starts, self.columns, values, self.shape[1])

    def with_columns(self, columns: Tensor, block: Tensor) -> "SparseRows":
        """On the CPU, with `block` in place of these columns, which are given in rising order."""
        others = self.with_values(self.values.masked_fill(torch.isin(self.columns, columns), 0))
        starts = torch.arange(len(self) + 1) * len(columns)
        given = SparseRows(starts, columns.repeat(len(self)), block.flatten(), self.shape[1])
        both = as_array(others) + as_array(given)
        starts, places, values = map(torch.from_numpy, (both.indptr, both.indices, both.data))
        return SparseRows(starts.long(), places, values, self.shape[1])

    def square(self) -> "SparseRows":
        return self.with_values(self.values.square())

    def to_dense(self) -> Tensor:
        full = self.values.new_zeros(self.shape)
        full[self.row_of_entry(), self.columns] = self.values
        return full

    def row_of_entry(self) -> Tensor:
        return torch.repeat_interleave(self.starts.diff(), output_size=len(self.values))

    def fill_caches(self) -> None:
        """Filled later, amid large temporaries, they keep malloc from using that space again."""
        _ = self.csr, self.T.csr

    @cached_property
    def T(self) -> "SparseRows":
        columns, order = self.columns.int().sort(stable=True)  # twice as fast as with 64 bits
        every = torch.arange(self.shape[1] + 1, dtype=torch.int32, device=self.device)
        starts = torch.searchsorted(columns, every)
        rows, values = (part.index_select(0, order) for part in (self.row_of_entry(), self.values))
        return SparseRows(starts, rows, values, len(self))

    @cached_property
    def csr(self) -> Tensor:
        # 32-bit indices spare the BLAS library a conversion in every product.
        index = torch.int32 if len(self.values) < 2**31 else torch.int64
        starts, columns = self.starts.to(index), self.columns.to(index)
        with ignoring_warnings(message="Sparse "):  # "CSR support is in beta state"
            return torch.sparse_csr_tensor(
                starts, columns, self.values, self.shape, check_invariants=False
            )


Matrix = Tensor | SparseRows


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, other: Tensor, sparse: SparseRows) -> Tensor:
        ctx.sparse = sparse
        if not torch.is_autocast_enabled(sparse.device.type):
            return _multiply(sparse.csr, other)
        with torch.autocast(sparse.device.type, enabled=False):  # few such kernels take 16 bits
            return _multiply(sparse.csr, other.to(sparse.dtype))

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None]:
        return ctx.sparse.T @ upstream[0], None


def _has_sparse_blas(device: torch.device) -> bool:
    """Without MKL, as on ARM, torch makes a BLAS call for each entry, up to 50 times slower."""
    return device.type != "cpu" or torch.backends.mkl.is_available()


def _multiply(csr: Tensor, other: Tensor) -> Tensor:
    if csr.device.type == "cpu" and other.ndim == 2 and other.shape[1] >= _MANY_OUTPUTS:
        return torch.sparse.mm(csr, other.contiguous(), "sum")
    if _has_sparse_blas(csr.device):
        return csr @ other.contiguous()
    parts = tuple(p.numpy() for p in (csr.values(), csr.col_indices(), csr.crow_indices()))
    return torch.from_numpy(csr_array(parts, csr.shape) @ other.numpy(force=True))


def _running_total(counts: Tensor) -> Tensor:
    return torch.cat([counts.new_zeros(1), counts.cumsum(0)])


def side_by_side(left: Matrix, right: Tensor) -> Matrix:
    """The columns of both, sparse if the left ones are."""
    if isinstance(left, Tensor):
        return torch.cat([left, right], 1)
    is_stored = right != 0
    before = _running_total(is_stored.sum(1))
    is_right = is_stored.new_ones(len(left.values) + int(before[-1]))
    places = before[left.row_of_entry()] + torch.arange(len(left.values), device=left.device)
    is_right[places] = False

    def merged(own: Tensor, other: Tensor) -> Tensor:
        both = own.new_empty(len(is_right)).masked_scatter_(
            is_right, other.masked_select(is_stored).to(own)
        )
        return both.index_copy_(0, places, own)

    width = left.shape[1] + right.shape[1]
    columns = torch.arange(left.shape[1], width, device=left.device).expand_as(right)
    entries = merged(left.columns, columns), merged(left.values, right)
    return SparseRows(left.starts + before, *entries, width)


def dense(x: Matrix) -> Tensor:
    return x.to_dense() if isinstance(x, SparseRows) else x


def dense_columns(x: Matrix, columns: Tensor) -> Tensor:
    """A copy of these columns, which are given in rising order."""
    return x.only(columns).to_dense() if isinstance(x, SparseRows) else x.index_select(1, columns)


def as_array(x: Matrix) -> np.ndarray | csr_matrix:
    """Rows on the CPU as NumPy or SciPy holds them, in the same memory."""
    if isinstance(x, Tensor):
        return x.numpy()
    return csr_matrix((x.values.numpy(), x.columns.numpy(), x.starts.numpy()), x.shape)
