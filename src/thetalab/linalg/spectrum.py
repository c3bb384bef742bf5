"""The principal axes of some rows, by the cheapest route that keeps their digits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Integral, Real

import torch
from torch import Tensor

from thetalab.errors import UserError
from thetalab.linalg.moments import column_moments, row_blocks
from thetalab.linalg.scatter import Scatter, total_weight
from thetalab.linalg.sparse import Matrix, dense

Size = int | float | None

MAX_SIDE = 10_000  # of a matrix that is decomposed whole
MAX_VALUES = 2**28  # in the components, or in a dense copy of wide rows: 2 GiB
_SMALL_WORK = 1e9  # multiplications that take no time even in float64
_SIGN_TIE = 1e-3
_DEPTH = 6  # products between restarts
_RESTARTS = 100
_TOLERANCE = 1e-7


@dataclass(frozen=True)
class Spectrum:
    """Axes (k, n), the variance along each and the variance of all columns, in float64."""

    axes: Tensor
    variances: Tensor
    total: Tensor
    route: str

    def leading(self, size: Size) -> "Spectrum":
        """The first `size` axes, or the fewest that keep that share of the variance."""
        if isinstance(size, float):
            size = int((self.variances.cumsum(0) < size * self.total * (1 - 1e-12)).sum()) + 1
        variances = self.variances[:size].clamp(min=0)
        return Spectrum(self.axes[:size], variances, self.total, self.route)


def checked_size(name: str, size: object) -> Size:
    if size is None:
        return None
    if isinstance(size, Integral) and not isinstance(size, bool) and int(size) > 0:
        return int(size)
    if isinstance(size, Real) and 0 < float(size) < 1:
        return float(size)
    raise UserError(
        f"{name} must be a whole number of components, or a share of the variance between "
        f"0 and 1, such as 0.99, not {size!r}."
    )


def check_fits(name: str, size: Size, x: Matrix) -> None:
    m, n = x.shape
    if isinstance(size, int) and size > min(m, n):
        raise UserError(
            f"{name}={size} is more than the {min(m, n):,} components that {m:,} training rows "
            f"of {n:,} features have. Ask for fewer."
        )


def signed(axes: Tensor) -> Tensor:
    """The sign rule: each axis's largest entry is positive. In a near tie the first one counts."""
    sizes = axes.abs()
    first = (sizes >= (1 - _SIGN_TIE) * sizes.amax(1, keepdim=True)).byte().argmax(1, keepdim=True)
    return axes * axes.gather(1, first).sign()


def principal_axes(x: Matrix, weight: Tensor | None, mean: Tensor, size: Size) -> Spectrum:
    """Forming Σ squares the rounding error, so a weak last axis calls for a slower route."""
    for whole, precision in _routes(x, weight, mean, size):
        if not whole.total.isfinite():
            continue
        kept = whole.leading(size)
        weakest = kept.variances[: max(len(x) - 1, 1)][-1]  # centring leaves m − 1 directions
        if precision is None or weakest >= torch.finfo(precision).eps ** 0.5 * kept.variances[0]:
            return Spectrum(signed(kept.axes), kept.variances, kept.total, kept.route)
    raise UserError("The variance of the columns overflows. Divide them by a large number.")


def of_scatter(scatter: Scatter, precision: torch.dtype = torch.float64) -> Spectrum:
    """All the axes, from the eigenvectors of Σ."""
    covariance = scatter.covariance
    matrix = covariance.to(precision).nan_to_num(0, 0, 0)
    variances, axes = (part.double().flip(-1) for part in torch.linalg.eigh(matrix))
    return Spectrum(axes.T, variances, covariance.trace(), "covariance")


def _routes(
    x: Matrix, weight: Tensor | None, mean: Tensor, size: Size
) -> Iterator[tuple[Spectrum, torch.dtype | None]]:
    """Decompositions from the fastest to the most exact, each with the precision of its XᵀX."""
    m, n = x.shape
    side = min(m, n)
    share = (torch.ones(m, device=x.device) if weight is None else weight).double()
    share = share / total_weight(x, weight)
    too_large = side > MAX_SIDE or side * n > MAX_VALUES
    costly = side > (4096 if isinstance(x, Tensor) else 1024)
    if too_large or (costly and isinstance(size, int) and 16 * size <= side):
        yield _by_iteration(x, share, size or side), None
        return
    if m >= n:
        precisions = [x.dtype] if m * n * n > _SMALL_WORK else []
        for precision in dict.fromkeys([*precisions, torch.float64]):
            scatter = Scatter.of(x, weight, origin=mean, precision=precision)
            yield of_scatter(scatter, precision), precision
        rows = _triangle(x, share)
    else:
        rows = dense(x) - mean.double()
        rows = rows.sub_(share @ rows).mul_(share.sqrt()[:, None])
        yield _of_wide_rows(rows, size), torch.float64
    driver = "gesvd" if rows.is_cuda else None  # CUDA's default is an approximation
    axes, singular, _ = torch.linalg.svd(rows.T.nan_to_num(), full_matrices=False, driver=driver)
    yield Spectrum(axes.T, singular.square(), singular.square().sum(), "svd"), None


def _of_wide_rows(rows: Tensor, size: Size) -> Spectrum:
    """XXᵀ is m × m, and has the eigenvalues of XᵀX. Xᵀ turns its eigenvectors into the axes."""
    gram = rows @ rows.T
    variances, mixtures = torch.linalg.eigh(gram.nan_to_num(0, 0, 0))
    kept = Spectrum(mixtures.T.flip(0), variances.flip(0), gram.trace(), "gram").leading(size)
    axes = torch.linalg.qr((kept.axes @ rows).T).Q.T
    return Spectrum(axes, kept.variances, kept.total, kept.route)


def _triangle(x: Matrix, share: Tensor) -> Tensor:
    """R in the QR of the centred rows, so that Σ = RᵀR."""
    mean, _ = column_moments(x, share)
    triangle = mean.new_empty(0, len(mean))
    for rows in row_blocks(x, min(len(mean), 256)):
        centred = (dense(x[rows]) - mean) * share[rows, None].sqrt()
        triangle = torch.linalg.qr(torch.cat([triangle, centred]), mode="r").R
    return triangle


def _by_iteration(x: Matrix, share: Tensor, size: int | float) -> Spectrum:
    """The leading axes from products with Σ, which is never formed. Sparse rows stay sparse."""
    m, n = x.shape
    mean, variance = column_moments(x, share)
    wide = x if isinstance(x, Tensor) else x.to(dtype=torch.float64)

    def times_covariance(vectors: Tensor) -> Tensor:
        if not isinstance(wide, Tensor):
            scores = (wide @ vectors - mean @ vectors) * share[:, None]
            return wide.T @ scores - mean.outer(scores.sum(0))
        product = torch.zeros_like(vectors)
        for rows in row_blocks(wide, n):
            centred = wide[rows] - mean
            product += centred.T @ (centred @ vectors * share[rows, None])
        return product

    most = min(m // 16, n // 16, MAX_VALUES // (16 * n), 1024)
    count = size if isinstance(size, int) else min(64, most)
    while 0 < count <= most:
        variances, axes = leading_eigenpairs(times_covariance, n, count, x.device)
        if isinstance(size, int) or variances.sum() >= size * variance.sum():
            return Spectrum(axes.T, variances, variance.sum(), "krylov")
        # No later axis has more variance than the last one found, which bounds the count below.
        needed = count + float((size * variance.sum() - variances.sum()) / variances[-1])
        count = most + 1 if count == most or needed > most else min(4 * count, most)
    raise UserError(
        f"With {m:,} rows of {n:,} features, PCA finds at most {most:,} components, and this "
        "needs more. Ask for that many or fewer, as a whole number."
    )


def leading_eigenpairs(
    multiply: Callable[[Tensor], Tensor], n: int, count: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Values (count,) and vectors (n, count) of a matrix that need not be formed, in float64.

    Block Lanczos with restarts: the best vectors in the span of V, AV, A²V, … become the next V.
    """
    width = count + max(8, count // 4)
    source = torch.Generator().manual_seed(0)
    noise = torch.randn(n, width, dtype=torch.float64, generator=source).to(device)
    vectors = torch.linalg.qr(noise).Q
    images = multiply(vectors)
    for _ in range(_RESTARTS):
        for _ in range(_DEPTH):
            # With few distinct eigenvalues a product adds nothing new, and QR would then make up
            # vectors that are already in the span. Noise in the last digit gives it fresh ones.
            block, noise = images[:, -width:], noise.roll(1, 0)
            block = block + noise * (1e-15 * block.abs().amax())
            for _ in range(2):  # the second round removes what rounding left of the first
                block = torch.linalg.qr(block - vectors @ (vectors.T @ block)).Q
            vectors = torch.cat([vectors, block], dim=1)
            images = torch.cat([images, multiply(block)], dim=1)
        values, rotation = torch.linalg.eigh(vectors.T @ images)
        values, rotation = values.flip(0)[:width], rotation.flip(1)[:, :width]
        vectors, images = vectors @ rotation, images @ rotation
        residuals = (images - vectors * values).norm(dim=0)
        if (residuals <= _TOLERANCE * values + 1e-13 * values[0])[:count].all():
            return values[:count], vectors[:, :count]
    raise UserError(f"The first {count:,} components did not settle. Ask for fewer.")
