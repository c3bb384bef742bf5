"""The support vector machine, linear or with a kernel.

    h = θᵀf + θ₀, where f is x itself, or its similarities k(x, lᵢ) to the landmarks lᵢ
    J = (1/m) Σ max(0, 1 − y·h) + (1/2Cm) ‖θ‖², with y = ±1
    ∂J/∂θ = (1/m) (θ/C − Σ y f), over the rows inside the margin, where y·h < 1

The lecture's C Σ [y cost₁(h) + (1 − y) cost₀(h)] + ½‖θ‖², with y = 0 or 1, is C·m times this J.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from thetalab.errors import UserError, unknown
from thetalab.linalg.moments import column_moments, row_blocks
from thetalab.linalg.products import affine
from thetalab.linalg.sparse import Matrix, SparseRows, dense
from thetalab.models.base import Example, Model
from thetalab.models.kernels import KernelOptions, check_mercer, make_kernel, positive
from thetalab.models.kernels.products import kernel_product
from thetalab.models.registry import register
from thetalab.randomness import drawing_from, generator

LOSSES = ("hinge", "squared_hinge")
PENALTIES = ("kernel", "landmark")
MAX_WEIGHTS = 2**29
_FLOAT32_WORK = 1e10  # rows² × features, below which float64 costs too little to give up
MULTICLASS = ("one_vs_one", "one_vs_all")
MAX_PAIRED_CLASSES = 300


@register("svm")
class SVM(Model):
    """More than two classes make several two-class problems, and J is the sum of theirs.

    Landmarks are training rows. With them, ‖θ‖² is θᵀKθ unless `penalty` is "landmark".

    Args:
        n_features: n.
        n_classes: K. `scores` takes x, (m, n), to (m, K).
        C: The cost of a row inside the margin.
        kernel: k(x, l): a registered name, or a function of two tensors, (m, n), (L, n) → (m, L).
        sigma: The Gaussian kernel's width σ. None chooses it from the data.
        gamma: The scale of the polynomial and chi-square kernels, or the Gaussian's 1/2σ².
        degree: The polynomial kernel's power.
        coef0: The polynomial kernel's constant.
        substring_length: The characters in each piece that the string kernel counts.
        loss: "hinge" or "squared_hinge".
        penalty: "kernel" or "landmark".
        multiclass: "one_vs_one" or "one_vs_all".
        probability: Whether a run calibrates probabilities.
        n_landmarks: Approximates the kernel on this many training rows.
        memory_megabytes: For kernel values. None is 1,000, or a quarter of a GPU's memory.

    Examples:
        >>> SVM(3).loss(torch.ones(2, 3), torch.tensor([0, 1])).tolist()  # h starts at 0
        [1.0, 1.0]
    """

    tasks = ("svm",)
    optimizers = ("dual_newton", "primal_newton")
    takes_many_features = True
    weight: Tensor
    sigmoids: Tensor

    def __init__(
        self,
        n_features: int,
        n_classes: int = 2,
        *,
        C: float = 1.0,
        kernel: str | Callable[..., Any] = "linear",
        sigma: float | None = None,
        gamma: float | None = None,
        degree: int = 3,
        coef0: float = 1.0,
        substring_length: int = 3,
        loss: str = "hinge",
        penalty: str = "kernel",
        multiclass: str = "one_vs_one",
        probability: bool = False,
        n_landmarks: int | None = None,
        memory_megabytes: float | None = None,
    ) -> None:
        super().__init__(n_features, n_classes)
        for name, value, known in (("loss", loss, LOSSES), ("penalty", penalty, PENALTIES)):
            if value not in known:
                raise unknown(name, value, known)
        if probability not in (True, False):
            raise UserError(f"probability must be true or false, not {probability!r}.")
        self.C, self.probability = positive("C", C), probability
        self.squared, self.kernel_norm = loss == "squared_hinge", penalty == "kernel"
        self.ends_at_corner = not self.squared
        self.n_landmarks = n_landmarks
        self.megabytes = memory_megabytes
        if n_landmarks is not None:
            positive("n_landmarks", n_landmarks, whole=True)
        if memory_megabytes is not None:
            positive("memory_megabytes", memory_megabytes)
        self.problems = BinaryProblems(n_classes, multiclass)
        self.kernel = make_kernel(
            kernel,
            sigma=sigma,
            gamma=gamma,
            degree=degree,
            coef0=coef0,
            substring_length=substring_length,
        )
        linear = self.kernel.is_linear and self.kernel_norm and n_landmarks is None
        self.landmarks = None if linear else Landmarks(n_features)
        self._new_weight(n_features if linear else 0)
        self.bias = nn.Parameter(torch.zeros(len(self.problems)))
        # Each problem's slope and offset from h to log odds, once it is calibrated.
        self.register_buffer("sigmoids", torch.empty(0, 2))
        #: Which training rows are landmarks, and which are support vectors. A run keeps neither.
        self.landmark_rows = self.support = torch.empty(0, dtype=torch.int64)

    def forward(self, x: Matrix) -> Tensor:
        """The output of each two-class problem, (m, P)."""
        if x.dtype != self.weight.dtype:
            x = x.to(dtype=self.weight.dtype)
        if self.landmarks is None:
            return affine(x, self.weight, self.bias)
        return self._weighted_similarities(x, self.landmarks()) + self.bias

    def loss(self, x: Matrix, y: Tensor) -> Tensor:
        signs = self.problems.signs(y)
        shortfall = (signs.abs() - signs * self(x)).relu()  # 0 in problems between other classes
        return (shortfall.square() if self.squared else shortfall).sum(1)

    def penalty(self) -> Tensor:
        image = self.weight
        if self.landmarks is not None and self.kernel_norm:
            image = self._weighted_similarities(self.landmarks(), self.landmarks()).T
        return (self.weight * image).sum() / (2 * self.C)

    def hand_gradient(self, x: Tensor, y: Tensor, row_weight: Tensor) -> dict[str, Tensor]:
        f, decay, m = x.to(self.weight), self.weight, row_weight.sum()
        if self.landmarks is not None:
            landmarks = dense(self.landmarks())
            f = self.kernel(f, landmarks)
            if self.kernel_norm:
                decay = self.weight @ self.kernel(landmarks, landmarks)  # ∇ ½θᵀKθ
        sign = self.problems.signs(y).to(f)
        shortfall = 1 - sign * (f @ self.weight.T + self.bias)
        slope = -sign * (shortfall > 0) * (2 * shortfall if self.squared else 1)  # ∂loss/∂h
        slope = row_weight[:, None] * slope
        return {"weight": (slope.T @ f + decay / self.C) / m, "bias": slope.sum(0) / m}

    def scores(self, x: Matrix) -> Tensor:
        """A score for each class, (m, n_classes). The highest is the prediction."""
        return self.problems.scores(self(x))

    def predict(self, x: Matrix) -> Tensor:
        return self.scores(x).argmax(1)

    def probabilities(self, x: Matrix) -> Tensor | None:
        if not len(self.sigmoids):
            return None
        slope, offset = self.sigmoids.T
        return self.problems.probabilities(self(x) * slope + offset)

    def coefficients(self) -> tuple[Tensor, Tensor] | None:
        return (self.weight, self.bias) if self.landmarks is None else None

    def output_names(self, classes: list[str]) -> list[str]:
        return self.problems.names(classes)

    def place(self, x: Matrix) -> Self:
        """A linear machine works in float64. With a kernel, `prepare` chooses the precision."""
        return self.to(x.device, torch.float64 if self.landmarks is None else None)

    def prepare(self, x: Matrix, y: Tensor, weight: Tensor | None) -> None:
        self.sigmoids = self.sigmoids[:0]
        if self.landmarks is None:
            return
        self.kernel.prepare(x, weight)
        if self.kernel_norm and not self.kernel.known_valid:
            self._require_mercer(x)
        rows = torch.arange(len(x), device=x.device)
        rows = rows if weight is None else rows[weight > 0]
        if self.n_landmarks is not None:
            rows = choose_landmarks(y, rows, self.n_landmarks)
        self.landmark_rows = rows.cpu()
        self.landmarks.keep(x if len(rows) == len(x) else x[rows])
        self._new_weight(len(rows))
        large = self.is_dual and len(x) ** 2 * self.n_features > _FLOAT32_WORK
        single = large and x.dtype == torch.float32 and self.kernel.suits_float32(x)
        self.to(x.device, torch.float32 if single else torch.float64)

    def conclude(self, x: Matrix, y: Tensor, weight: Tensor | None) -> None:
        """Gradient descent has no dual, so its support vectors are the rows inside a margin."""
        blocks = row_blocks(x, self.working_width(x))
        losses = torch.cat([self.loss(x[rows], y[rows]) for rows in blocks])
        self.support = (losses if weight is None else losses * weight).nonzero()[:, 0].cpu()

    def keep_support_vectors(self) -> None:
        """Drop the other landmarks, whose weights are exactly 0."""
        assert self.landmarks is not None
        supports = torch.isin(self.landmark_rows, self.support).to(self.weight.device)
        used = (supports | self.weight.any(0)).nonzero()[:, 0]
        self.landmarks.keep(self.landmarks()[used])
        self.landmark_rows = self.support = self.landmark_rows[used.cpu()]
        self.weight = nn.Parameter(self.weight.detach()[:, used])

    @property
    def is_dual(self) -> bool:
        """Whether θ is the dual variable, so that only support vectors need be kept."""
        return self.landmarks is not None and self.kernel_norm and self.n_landmarks is None

    def budget(self) -> int:
        """The bytes that kernel values may take: by default 1 GB, or a quarter of a GPU."""
        if self.megabytes is None and self.bias.is_cuda:
            return torch.cuda.get_device_properties(self.bias.device).total_memory // 4
        return int(1e6 * (self.megabytes or 1000))

    def block_numbers(self) -> int:
        """How many kernel values are computed at a time."""
        # Narrow rows take few multiplications for each value, so their blocks must stay in cache.
        on_cpu = 2**21 if self.n_features > 100 else 2**21 // self.bias.dtype.itemsize
        return max(1, min(self.budget() // 64, 2**26 if self.bias.is_cuda else on_cpu))

    def unused_options(self) -> list[str]:
        """The kernel options that were given and that this kernel does not read."""
        given, defaults = vars(self.kernel.options), vars(KernelOptions())
        return [n for n in given if given[n] != defaults[n] and n not in self.kernel.uses]

    def parameter_scales(self, x: Matrix) -> dict[str, Tensor]:
        if self.landmarks is not None:
            return {}
        return {"weight": (column_moments(x)[1] + 1 / (self.C * len(x))).rsqrt()}

    def working_width(self, x: Matrix) -> int:
        copied = isinstance(x, Tensor) and x.dtype != self.weight.dtype
        return len(self.bias) + (self.n_features if copied else 0)

    @classmethod
    def examples(cls) -> Iterator[Example]:
        kernels = ("linear", "gaussian", "polynomial", "chi_square", "intersection", "string")
        cases: list[tuple[int, dict[str, Any]]] = [
            (2, {"kernel": kernel, "loss": loss, "penalty": penalty})
            for kernel, loss, penalty in product((*kernels, _laplacian), LOSSES, PENALTIES)
        ]
        cases += [
            (3, {"kernel": kernel, "loss": loss, "multiclass": multiclass})
            for kernel, loss, multiclass in product(kernels[:2], LOSSES, MULTICLASS)
        ]
        cases.append((3, {"kernel": "gaussian", "n_landmarks": 5}))
        for n_classes, options in cases:
            generator = torch.Generator().manual_seed(0)
            x = 2 * torch.rand(12, 4, dtype=torch.float64, generator=generator)
            y, model = torch.arange(12) % n_classes, cls(4, n_classes, C=0.7, **options).double()
            with torch.no_grad(), drawing_from(generator):
                model.prepare(x, y, None)
                for parameter in model.parameters():
                    parameter.normal_(std=0.5, generator=generator)
            shown = (getattr(value, "__name__", value) for value in options.values())
            yield f"{n_classes} classes, {', '.join(map(str, shown))}", model, x, y

    def _weighted_similarities(self, x: Matrix, landmarks: Matrix) -> Tensor:
        return kernel_product(self.kernel, x, landmarks, self.weight, self.block_numbers())

    def _new_weight(self, width: int) -> None:
        if len(self.problems) * width > MAX_WEIGHTS:
            raise UserError(
                f"{len(self.problems):,} two-class problems of {width:,} weights each are past "
                f"the limit of {MAX_WEIGHTS:,}. Use multiclass=one_vs_all, or n_landmarks."
            )
        self.weight = nn.Parameter(torch.zeros(len(self.problems), width))

    def _require_mercer(self, x: Matrix) -> None:
        rows = max(2, min(500, int(self.block_numbers() ** 0.5)))
        if not (report := check_mercer(self.kernel, x, rows)):
            raise UserError(
                f"{report} The objective then has no minimum. Use a valid kernel, or "
                "penalty=landmark, which takes any similarity."
            )


def _laplacian(a: Tensor, b: Tensor) -> Tensor:
    """exp(−‖a − b‖₁), as an example of a user's own function."""
    return torch.cdist(a, b, p=1).neg().exp()


class BinaryProblems(nn.Module):
    """`sides[p, c]` is +1 or −1 where class c takes part in problem p, and 0 where it does not.

    As in scikit-learn, two classes make one problem that favours the second, and pairs come in
    the order (0, 1), (0, 2), … and favour their first class.
    """

    sides: Tensor

    def __init__(self, n_classes: int, multiclass: str) -> None:
        super().__init__()
        if multiclass not in MULTICLASS:
            raise unknown("multiclass", multiclass, MULTICLASS)
        self.paired = multiclass == "one_vs_one" and n_classes > 2
        if self.paired and n_classes > MAX_PAIRED_CLASSES:
            raise UserError(
                f"one_vs_one is limited to {MAX_PAIRED_CLASSES} classes, and the target has "
                f"{n_classes:,}. Use multiclass=one_vs_all."
            )
        own = torch.eye(n_classes, dtype=torch.int8)
        if self.paired:
            first, second = torch.triu_indices(n_classes, n_classes, 1)
            sides = own[first] - own[second]
        else:
            sides = (2 * own - 1)[1 if n_classes == 2 else 0 :]
        self.register_buffer("sides", sides, persistent=False)

    def __len__(self) -> int:
        return len(self.sides)

    def signs(self, y: Tensor) -> Tensor:
        """Each row's side in each problem, (m, P)."""
        return self.sides.T[y.flatten().long()]

    def scores(self, h: Tensor) -> Tensor:
        """(m, P) → (m, n_classes). For pairs: the votes, with the summed outputs to break ties."""
        sides = self.sides.to(h.dtype)
        if not self.paired:
            return h @ sides if len(self) == 1 else h
        votes = (h.sign() @ sides + sides.shape[1] - 1) / 2
        confidence = h @ sides
        return votes + confidence / (3 * (confidence.abs() + 1))

    def probabilities(self, logits: Tensor) -> Tensor:
        """From each problem's log odds, (m, P), to class probabilities, (m, n_classes)."""
        if len(self) == 1:
            return torch.cat([-logits, logits], dim=1).sigmoid()
        if not self.paired:
            return F.logsigmoid(logits).softmax(1)
        # Wu, Lin and Weng's coupling: the p that minimises Σ (rⱼᵢpᵢ − rᵢⱼpⱼ)², with Σ p = 1.
        k = self.sides.shape[1]
        first, second = torch.triu_indices(k, k, 1, device=logits.device)
        wins = logits.new_zeros(len(logits), k, k, dtype=torch.float64)  # r
        wins[:, first, second] = logits.double().sigmoid().clamp(1e-7, 1 - 1e-7)
        wins[:, second, first] = 1 - wins[:, first, second]
        form = wins.square().sum(1).diag_embed() - wins * wins.mT
        # Adding 1 everywhere changes nothing where Σ p = 1, and makes the form invertible.
        p = torch.linalg.solve(form + 1, wins.new_ones(len(logits), k, 1))[..., 0].clamp(min=0)
        return (p / p.sum(1, keepdim=True)).to(logits.dtype)

    def names(self, classes: list[str]) -> list[str]:
        favoured = [classes[c] for c in self.sides.argmax(1).tolist()]
        if not self.paired:
            return favoured
        rivals = [classes[c] for c in self.sides.argmin(1).tolist()]
        return [f"{one} vs {other}" for one, other in zip(favoured, rivals, strict=True)]


class Landmarks(nn.Module):
    """Dense or sparse rows as buffers, so that they move and are saved with their model.

    `values` is (L, n) for dense rows. Sparse rows also fill `starts` and `columns`.
    """

    values: Tensor
    starts: Tensor
    columns: Tensor

    def __init__(self, n_features: int) -> None:
        super().__init__()
        self.n_features = n_features
        self.register_buffer("values", torch.empty(0))
        self.register_buffer("starts", torch.empty(0, dtype=torch.int64))
        self.register_buffer("columns", torch.empty(0, dtype=torch.int64))

    def keep(self, x: Matrix) -> None:
        if isinstance(x, SparseRows):
            self.values, self.starts, self.columns = x.values, x.starts, x.columns
        else:
            self.values, self.starts, self.columns = x, self.starts[:0], self.columns[:0]

    def forward(self) -> Matrix:
        if len(self.starts):
            return SparseRows(self.starts, self.columns, self.values, self.n_features)
        return self.values


def choose_landmarks(y: Tensor, candidates: Tensor, count: int) -> Tensor:
    """`count` of the candidate rows at random, with each class in proportion and none left out."""
    shuffled = candidates[torch.randperm(len(candidates), generator=generator()).to(y.device)]
    classes, order = y.flatten().long()[shuffled].sort(stable=True)
    sizes = torch.bincount(classes)
    place = torch.arange(len(classes), device=y.device) - (sizes.cumsum(0) - sizes)[classes]
    return shuffled[order][(place / sizes[classes]).argsort(stable=True)[:count]].sort().values
