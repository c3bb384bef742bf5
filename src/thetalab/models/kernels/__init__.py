"""The kernels k(x, l) by name, and Mercer's test of whether one is valid."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from thetalab.errors import UserError
from thetalab.linalg import is_transformed
from thetalab.linalg.moments import column_moments, row_blocks
from thetalab.linalg.sparse import Matrix, SparseRows, dense
from thetalab.models.kernels.products import (
    Similarity,
    differentiates,
    inner_products,
    slices,
    squared_norms,
)
from thetalab.registry import Registry

Term = Callable[[Tensor, Tensor], Tensor]
_ROUNDING = 1e-6  # a function that works in float32 must not fail for that alone

_kernels = Registry[Any]("kernel", "thetalab.models.kernels")
register = _kernels.register


@dataclass(frozen=True)
class KernelOptions:
    """None leaves a value to be chosen from the training rows."""

    sigma: float | None = None
    gamma: float | None = None
    degree: int = 3
    coef0: float = 1.0
    substring_length: int = 3

    def __post_init__(self) -> None:
        for name in ("sigma", "gamma"):
            if getattr(self, name) is not None:
                positive(name, getattr(self, name))
        for name in ("degree", "substring_length"):
            positive(name, getattr(self, name), whole=True)
        if not isinstance(self.coef0, Real) or not math.isfinite(self.coef0):
            raise UserError(f"coef0 must be a finite number, not {self.coef0!r}.")


class Kernel(nn.Module):
    """k(x, l). A subclass implements `against`, and keeps what it learns in buffers."""

    #: Which of the options it reads.
    uses: ClassVar[tuple[str, ...]] = ()
    #: Whether it is the plain product of its inputs, so that a model needs no landmarks.
    is_linear: ClassVar[bool] = False
    #: Whether it needs input that is never negative, and so never centred.
    non_negative: ClassVar[bool] = False
    #: Whether Mercer's condition is known to hold on any data.
    known_valid = False

    def __init__(self, options: KernelOptions) -> None:
        super().__init__()
        self.options = options

    def prepare(self, x: Matrix, weight: Tensor | None) -> None:
        """Choose what the options leave open from the training rows."""

    def against(self, landmarks: Matrix) -> Similarity:
        """k(·, landmarks), with the work that depends on the landmarks alone done once."""
        raise NotImplementedError

    def forward(self, x: Matrix, landmarks: Matrix) -> Tensor:
        return self.against(landmarks)(x)

    def suits_float32(self, x: Matrix) -> bool:
        """Whether its values on these rows keep about six digits in float32."""
        return False

    def settings(self) -> dict[str, float]:
        """The values in use, by option name."""
        return {name: getattr(self.options, name) for name in self.uses}


class Function(Kernel):
    """A user's own function of two dense tensors: (m, n), (L, n) → (m, L)."""

    _needs_cpu = False

    def __init__(self, options: KernelOptions, function: Callable[[Tensor, Tensor], Any]) -> None:
        super().__init__(options)
        self.function = function

    def against(self, landmarks: Matrix) -> Similarity:
        fixed = dense(landmarks)

        def similarity(x: Matrix) -> Tensor:
            values = torch.as_tensor(self._values(dense(x), fixed)).to(fixed)
            if values.shape != (len(x), len(fixed)):
                raise UserError(
                    f"The kernel function must return a value for each pair of rows: the shape "
                    f"{len(x), len(fixed)}, not {tuple(values.shape)}."
                )
            if not is_transformed() and not values.isfinite().all():
                raise UserError("The kernel function returned NaN or infinity. Check its formula.")
            return values

        return similarity

    def _values(self, x: Tensor, landmarks: Tensor) -> object:
        """A function that is written in NumPy, or holds tensors of the CPU, gets its rows there."""
        if x.is_cuda and not self._needs_cpu:
            try:
                return self.function(x, landmarks)
            except (TypeError, RuntimeError) as error:
                if isinstance(error, torch.OutOfMemoryError):
                    raise
                self._needs_cpu = True
        return self.function(x.cpu(), landmarks.cpu())


def make_kernel(kernel: str | Callable[..., Any], **options: Any) -> Kernel:
    """From a registered name, a subclass of Kernel, or a function."""
    found: Any = kernel if callable(kernel) else _kernels[kernel]
    if isinstance(found, type) and issubclass(found, Kernel):
        return found(KernelOptions(**options))
    return Function(KernelOptions(**options), found)


def positive(name: str, value: Any, whole: bool = False) -> float:
    """An option's value, refused unless it is finite and above 0."""
    kind, wanted = (Integral, "a whole number") if whole else (Real, "a number")
    if not isinstance(value, kind) or not 0 < float(value) < math.inf:
        raise UserError(f"{name} must be {wanted} above 0, not {value!r}.")
    return float(value)


@register("linear")
class Linear(Kernel):
    """x·l"""

    is_linear = True
    known_valid = True

    def against(self, landmarks: Matrix) -> Similarity:
        return inner_products(landmarks)


@register("string")
class String(Linear):
    """Σₛ count(s in x) · count(s in l), over the substrings s of one length.

    Its rows are those counts, as thetalab.data.columns.text makes them from text.
    """

    uses = ("substring_length",)


@register("gaussian")
class Gaussian(Kernel):
    """exp(−‖x − l‖²/2σ²). By default 2σ² is the sum of the columns' variances."""

    uses = ("sigma", "gamma")
    known_valid = True
    sigma: Tensor

    def __init__(self, options: KernelOptions) -> None:
        super().__init__(options)
        if options.sigma and options.gamma:
            raise UserError("Give sigma or gamma, not both: gamma is 1/(2 sigma²).")
        self.given = (2 * options.gamma) ** -0.5 if options.gamma else options.sigma
        self.register_buffer("sigma", torch.tensor(self.given or 1.0, dtype=torch.float64))

    def prepare(self, x: Matrix, weight: Tensor | None) -> None:
        sigma = self.given or math.sqrt(column_moments(x, weight)[1].sum() / 2) or 1.0
        if not math.isfinite(sigma):
            raise UserError("The Gaussian kernel's distances overflow. Scale the features.")
        self.sigma = torch.tensor(sigma, dtype=torch.float64, device=x.device)

    def against(self, landmarks: Matrix) -> Similarity:
        rate = math.log2(math.e) / self.sigma.square()  # exp2 is faster than exp
        exponents = _exponents(landmarks, rate)
        # The lower bound keeps clear of subnormal numbers, which are very slow.
        least = -50 if landmarks.dtype == torch.float32 else -400

        def similarity(x: Matrix) -> Tensor:
            if not differentiates(x):
                return exponents(x).clamp_(least, 0).exp2_()
            z = exponents(x).clamp(min=least)
            # Clamping at 0 would erase the curvature where x is a landmark.
            return (z - z.detach().clamp(min=0)).exp2()

        return similarity

    def suits_float32(self, x: Matrix) -> bool:
        if isinstance(x, SparseRows):
            return False
        centre = x.mean(0)
        reach = max(squared_norms(x[rows] - centre).max() for rows in row_blocks(x, x.shape[1]))
        return bool(1e-12 < self.sigma < 1e12 and reach <= 100 * self.sigma.square())

    def settings(self) -> dict[str, float]:
        return {"sigma": float(self.sigma)}


def _exponents(landmarks: Matrix, rate: Tensor) -> Similarity:
    """x ↦ −rate ‖x − l‖²/2, as rate (x·l − ‖l‖²/2 − ‖x‖²/2)."""
    if isinstance(landmarks, SparseRows):
        products, halves = inner_products(landmarks), squared_norms(landmarks) / 2
        return lambda x: products(x).sub_(halves).sub_(squared_norms(x)[:, None] / 2).mul_(rate)
    # Far from 0 that difference would lose its digits, so dense rows are centred first.
    centre, scale = landmarks.mean(0), rate.sqrt()

    def extended(x: Matrix, order: int) -> Tensor:
        """Two more columns put both norms into the product, which saves three passes over it."""
        x = (dense(x) - centre) * scale
        half = x.square().sum(1, keepdim=True) / -2
        return torch.cat([x, *[half, torch.ones_like(half)][::order]], dim=1)

    whole = inner_products(extended(landmarks, 1))
    return lambda x: whole(extended(x, -1))


@register("polynomial")
class Polynomial(Kernel):
    """(γ x·l + c)ᵈ. By default 1/γ is the mean of ‖x‖²."""

    uses = ("gamma", "degree", "coef0")
    gamma: Tensor

    def __init__(self, options: KernelOptions) -> None:
        super().__init__(options)
        self.known_valid = options.coef0 >= 0
        self.register_buffer("gamma", torch.tensor(options.gamma or 1.0, dtype=torch.float64))

    def prepare(self, x: Matrix, weight: Tensor | None) -> None:
        mean, variance = column_moments(x, weight)
        gamma = self.options.gamma or 1 / (float((variance + mean.square()).sum()) or 1)
        self.gamma = torch.tensor(gamma, dtype=torch.float64, device=x.device)
        largest = gamma * squared_norms(x).max().double() + abs(self.options.coef0)
        if not largest**self.options.degree < 1e100:
            raise UserError(
                "The polynomial kernel overflows. Scale the features, or lower gamma or degree."
            )

    def against(self, landmarks: Matrix) -> Similarity:
        products, options = inner_products(landmarks), self.options
        return lambda x: products(x).mul_(self.gamma).add_(options.coef0).pow_(options.degree)

    def settings(self) -> dict[str, float]:
        return super().settings() | {"gamma": float(self.gamma)}


class HistogramKernel(Kernel):
    title: ClassVar[str]
    non_negative = True
    known_valid = True

    def prepare(self, x: Matrix, weight: Tensor | None) -> None:
        self.refuse_negative(x)

    def refuse_negative(self, x: Matrix) -> None:
        values = x.values if isinstance(x, SparseRows) else x
        can_branch = not (torch.compiler.is_exporting() or is_transformed())
        if can_branch and values.numel() and values.min() < 0:
            at = int(values.argmin())
            column = int(x.columns[at]) if isinstance(x, SparseRows) else at % x.shape[1]
            raise UserError(
                f"The {self.title} needs non-negative input, and feature {column + 1} has a "
                "negative value. Shift or drop that feature, or use kernel=gaussian."
            )


@register("intersection")
class Intersection(HistogramKernel):
    """Σ min(xⱼ, lⱼ)"""

    title = "histogram intersection kernel (kernel=intersection)"

    def against(self, landmarks: Matrix) -> Similarity:
        overlaps = _sums_of(torch.minimum, landmarks)

        def similarity(x: Matrix) -> Tensor:
            self.refuse_negative(x)
            return overlaps(x)

        return similarity


@register("chi_square")
class ChiSquare(HistogramKernel):
    """exp(−γ Σ (xⱼ − lⱼ)²/(xⱼ + lⱼ)). By default 1/γ is Σ variance/mean over the columns."""

    title = "chi-square kernel (kernel=chi_square)"
    uses = ("gamma",)
    gamma: Tensor

    def __init__(self, options: KernelOptions) -> None:
        super().__init__(options)
        self.register_buffer("gamma", torch.tensor(options.gamma or 1.0, dtype=torch.float64))

    def prepare(self, x: Matrix, weight: Tensor | None) -> None:
        super().prepare(x, weight)
        mean, variance = column_moments(x, weight)
        gamma = self.options.gamma or 1 / (float((variance / mean)[mean > 0].sum()) or 1)
        self.gamma = torch.tensor(gamma, dtype=torch.float64, device=x.device)

    def against(self, landmarks: Matrix) -> Similarity:
        tiny = torch.finfo(torch.float32).tiny  # an exported graph would round a smaller one to 0
        sparse = isinstance(landmarks, SparseRows)

        def distance(a: Tensor, b: Tensor) -> Tensor:
            return (a - b).pow_(2).div_((a + b).clamp_min_(tiny))

        def less_totals(a: Tensor, b: Tensor) -> Tensor:
            """(a − b)²/(a + b) − a − b, which is 0 wherever a landmark has no entry."""
            return (a * b).div_((a + b).clamp_min_(tiny)).mul_(-4)

        sums = _sums_of(less_totals if sparse else distance, landmarks)
        ones = torch.ones(landmarks.shape[1], dtype=landmarks.dtype, device=landmarks.device)

        def similarity(x: Matrix) -> Tensor:
            self.refuse_negative(x)
            total = sums(x) + (x @ ones)[:, None] + landmarks @ ones if sparse else sums(x)
            return (total.clamp_min_(0) if sparse else total).mul_(-self.gamma).exp_()

        return similarity

    def settings(self) -> dict[str, float]:
        return {"gamma": float(self.gamma)}


def _sums_of(term: Term, landmarks: Matrix) -> Similarity:
    """x ↦ Σⱼ term(xⱼ, lⱼ) for every landmark, over the entries that the landmark stores."""
    numbers = 2**18 if landmarks.device.type == "cpu" else 2**24  # on a CPU, within its cache

    def over_dense(x: Matrix) -> Tensor:
        assert isinstance(landmarks, Tensor)
        sums = _zeros(x, landmarks)
        for columns in slices(len(landmarks), x.shape[1], numbers):
            some = landmarks[columns]
            for rows in slices(len(x), some.numel(), numbers):
                sums[rows, columns] = term(dense(x[rows])[:, None], some).sum(2)
        return sums

    def over_sparse(x: Matrix) -> Tensor:
        assert isinstance(landmarks, SparseRows)
        values, owners = landmarks.values, landmarks.row_of_entry()
        sums = _zeros(x, landmarks)
        for rows in slices(len(x), max(len(values), x.shape[1]), numbers):
            terms = term(dense(x[rows]).index_select(1, landmarks.columns), values)
            sums[rows].index_add_(1, owners, terms)
        return sums

    return over_sparse if isinstance(landmarks, SparseRows) else over_dense


def _zeros(x: Matrix, landmarks: Matrix) -> Tensor:
    """(m, L), made from x so that under `vmap` there is one for each x."""
    values = x if isinstance(x, Tensor) else x.values
    return values.new_zeros(len(x), len(landmarks), dtype=landmarks.dtype)


@dataclass(frozen=True)
class MercerReport:
    """What one Gram matrix shows. It can prove a kernel invalid, but valid only on its rows."""

    valid: bool
    rows: int
    smallest_eigenvalue: float
    largest_eigenvalue: float
    #: The largest |k(a, b) − k(b, a)|, as a share of the largest value.
    asymmetry: float

    def __bool__(self) -> bool:
        return self.valid

    def __str__(self) -> str:
        verdict = "meets" if self.valid else "breaks"
        evidence = (
            f"its eigenvalues run from {self.smallest_eigenvalue:.3g} "
            f"to {self.largest_eigenvalue:.3g}"
        )
        if self.asymmetry > _ROUNDING:
            evidence = "k(a, b) differs from k(b, a)"
        return f"The kernel {verdict} Mercer's condition on {self.rows:,} rows: {evidence}."


@torch.no_grad()
def check_mercer(kernel: Kernel, x: Matrix, rows: int = 500) -> MercerReport:
    """Test the Gram matrix of at most `rows` rows, evenly spread over x."""
    count = min(rows, len(x))
    sample = x[torch.arange(count, device=x.device) * len(x) // count].to(dtype=torch.float64)
    gram = kernel(sample, sample)
    asymmetry = float((gram - gram.T).abs().max()) / (float(gram.abs().max()) or 1)
    smallest, largest = map(float, torch.linalg.eigvalsh((gram + gram.T) / 2).aminmax())
    valid = asymmetry <= _ROUNDING and smallest >= -_ROUNDING * abs(largest)
    return MercerReport(valid, count, smallest, largest, asymmetry)
