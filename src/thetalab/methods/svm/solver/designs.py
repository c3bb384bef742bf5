"""The feature matrix X of a machine with explicit features, in float64, however it is held."""

import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from thetalab.errors import UserError
from thetalab.linalg.sparse import Matrix, SparseRows, as_array
from thetalab.models.kernels.products import kernel_product, slices
from thetalab.models.svm import SVM
from thetalab.optim.distributed import ProcessGroup

_NARROW = 512  # columns, up to which a Hessian is formed and not iterated on


class Design:
    """A matrix in memory. Dense columns are centred, which only renames the intercept."""

    def __init__(self, x: Matrix, basis: Tensor | None = None, own: bool = False) -> None:
        self.count, self.width = x.shape
        self.basis, self.x = basis, x.to(dtype=torch.float64)
        self.centre = torch.zeros(self.width, dtype=torch.float64, device=x.device)
        if isinstance(self.x, Tensor):
            self.centre = self.x.mean(0)
            self.x = self.x.sub_(self.centre) if own or self.x is not x else self.x - self.centre

    def outputs(self, theta: Tensor) -> Tensor:
        """θXᵀ: (B, d) → (B, m)."""
        return _times(self.x, theta)

    def sums(self, a: Tensor) -> Tensor:
        """aX: (B, m) → (B, d)."""
        return _times(self.x.T, a)

    def take(self, rows: Tensor) -> Matrix:
        return self.x.index_select(0, rows) if isinstance(self.x, Tensor) else self.x[rows]

    def part(self, rows: Tensor) -> "Design":
        """Some rows, for many products."""
        some = object.__new__(Design)
        some.x, some.count, some.width = self.take(rows), len(rows), self.width
        return some

    def row_cost(self) -> float:
        """The multiplications per row in a product."""
        return len(self.x.values) / self.count if isinstance(self.x, SparseRows) else self.width

    def weights(self, theta: Tensor) -> Tensor:
        """θ in terms of the model's own features."""
        return theta if self.basis is None else theta @ self.basis.T


class NarrowSparse(Design):
    """Sparse rows on a CPU that meet too few products to repay a transposed copy.

    SciPy multiplies by the transpose as it lies, and picks rows in one pass.
    """

    def __init__(self, x: csr_matrix) -> None:
        self.array, self.transposed, self.basis = x, x.T, None
        self.count, self.width = x.shape
        self.centre = torch.zeros(self.width, dtype=torch.float64)

    def outputs(self, theta: Tensor) -> Tensor:
        return torch.from_numpy((self.array @ theta.numpy().T).T)

    def sums(self, a: Tensor) -> Tensor:
        return torch.from_numpy((self.transposed @ a.numpy().T).T)

    def take(self, rows: Tensor) -> Tensor:
        return torch.from_numpy(self.array[rows.numpy()].toarray())

    def part(self, rows: Tensor) -> Design:
        return NarrowSparse(self.array[rows.numpy()])

    def row_cost(self) -> float:
        return self.array.nnz / self.count


class Similarities(Design):
    """k(x, landmarks) · basis, too large to hold and so computed in blocks for each product."""

    def __init__(self, model: SVM, x: Matrix, basis: Tensor | None) -> None:
        assert model.landmarks is not None
        self.model, self.landmarks, self.basis = model, model.landmarks(), basis
        self.x = x.to(dtype=torch.float64)
        self.count, self.width = len(x), len(self.landmarks) if basis is None else basis.shape[1]
        self.centre = torch.zeros(self.width, dtype=torch.float64, device=x.device)
        self.similarity, self.numbers = model.kernel.against(self.landmarks), model.block_numbers()

    def outputs(self, theta: Tensor) -> Tensor:
        weight = self.weights(theta)
        return kernel_product(self.model.kernel, self.x, self.landmarks, weight, self.numbers).T

    def sums(self, a: Tensor) -> Tensor:
        used, total = a.any(0).nonzero()[:, 0], a.new_zeros(len(a), len(self.landmarks))
        for some in slices(len(used), len(self.landmarks), self.numbers):
            total += a[:, used[some]] @ self.similarity(self.x[used[some]])
        return total if self.basis is None else total @ self.basis

    def take(self, rows: Tensor) -> Tensor:
        taken = self.centre.new_empty(len(rows), self.width)
        for some in slices(len(rows), len(self.landmarks), self.numbers):
            values = self.similarity(self.x[rows[some]])
            taken[some] = values if self.basis is None else values @ self.basis
        return taken

    def part(self, rows: Tensor) -> Design:
        if 8 * len(rows) * self.width <= self.model.budget() // 2:
            return super().part(rows)
        return Similarities(self.model, self.x[rows], self.basis)

    def row_cost(self) -> float:
        return self.width


def design_for(model: SVM, x: Matrix) -> Design:
    if model.landmarks is None:
        if isinstance(x, SparseRows) and x.device.type == "cpu" and x.shape[1] <= _NARROW:
            return NarrowSparse(as_array(x.to(dtype=torch.float64)))
        return Design(x)
    basis = _orthonormal_basis(model, model.landmarks()) if model.kernel_norm else None
    design = Similarities(model, x, basis)
    if 8 * design.count * design.width > model.budget() // 2:
        return design
    return Design(design.take(torch.arange(len(x), device=x.device)), basis, own=True)


def _orthonormal_basis(model: SVM, landmarks: Matrix) -> Tensor:
    """Nyström's change of variables, after which θᵀKθ is a plain sum of squares."""
    if (needed := 3 * 8 * len(landmarks) ** 2) > model.budget():
        raise UserError(
            f"{len(landmarks):,} landmarks need about {needed / 1e6:,.1f} MB. Lower n_landmarks, "
            "or raise memory_megabytes."
        )
    values, vectors = torch.linalg.eigh(model.kernel(landmarks, landmarks))
    kept = values > 1e-13 * values[-1]  # the other directions are rounding error
    return vectors[:, kept] / values[kept].sqrt()


def _times(x: Matrix, rows: Tensor) -> Tensor:
    """rows xᵀ, by the faster matrix-vector routine where there is one row."""
    if len(rows) == 1:
        return (x @ rows[0])[None]
    return rows @ x.T if isinstance(x, Tensor) else (x @ rows.T).T


class SharedDesign(Design):
    """Each product is made on the rows that lie here, and summed over the group."""

    def __init__(self, x: Matrix, here: Tensor, group: ProcessGroup) -> None:
        self.x, self.here, self.group, self.basis = x, here, group, None
        self.count, self.width = len(here), x.shape[1]

    @classmethod
    def of(cls, share: Matrix, group: ProcessGroup, count: int) -> "SharedDesign":
        x = share.to(dtype=torch.float64)
        centre = torch.zeros(x.shape[1], dtype=torch.float64, device=x.device)
        if isinstance(x, Tensor):
            centre = group.total(x.sum(0)) / count
            x = x - centre
        design = cls(x, group.own(torch.arange(count, device=x.device))[0], group)
        design.centre = centre
        return design

    def outputs(self, theta: Tensor) -> Tensor:
        h = theta.new_zeros(len(theta), self.count)
        if len(self.x):
            h[:, self.here] = super().outputs(theta)
        return self.group.total(h)

    def sums(self, a: Tensor) -> Tensor:
        own = super().sums(a[:, self.here]) if len(self.x) else a.new_zeros(len(a), self.width)
        return self.group.total(own)

    def take(self, rows: Tensor) -> Matrix:
        """A block of rows from all the processes, to be let go at once."""
        part = self.part(rows)
        if isinstance(part.x, Tensor):
            block = part.x.new_zeros(len(rows), self.width)
            block[part.here] = part.x
            return self.group.total(block)
        pieces = self.group.gather(part.x, rows.device)
        places = self.group.gather(part.here.nonzero(), rows.device)
        return SparseRows.stacked(pieces)[torch.cat(places).flatten().argsort()]

    def part(self, rows: Tensor) -> "SharedDesign":
        here = self.here[rows]
        own = self.here.cumsum(0)[rows[here]] - 1
        return SharedDesign(self.x[own], here, self.group)

    def row_cost(self) -> float:
        if isinstance(self.x, Tensor):
            return self.width
        return sum(self.group.gather(len(self.x.values))) / self.count
