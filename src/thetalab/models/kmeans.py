"""K-means.

    c = the index of the centroid μ nearest to x
    J = (1/m) Σ ‖x − μ_c‖², the distortion
    ∂J/∂μⱼ = (2/m) Σ (μⱼ − x), over the rows with c = j

The gradient is 0 where μⱼ is the mean of its rows, and that is where each step of k-means puts it.
"""

import math
from collections.abc import Iterator, Sequence
from numbers import Integral

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from thetalab.errors import UserError, unknown
from thetalab.linalg.moments import column_moments, row_blocks
from thetalab.linalg.nearest import Nearest, squared_distances
from thetalab.linalg.scatter import mean_row
from thetalab.linalg.sparse import Matrix, dense
from thetalab.models.base import Example, Model, example
from thetalab.models.registry import register
from thetalab.randomness import generator

#: One of STARTS, or the starting centroids as a tensor, an array or lists.
Start = str | Tensor | Sequence[Sequence[float]]
STARTS = ("k-means++", "random")
ELBOW, MAX_ELBOW = 12, 200
MAX_VALUES = 2**27  # in the centroids
_RESTART_WORK = 3e9  # multiplications in one step of all the restarts together


@register("kmeans")
class KMeans(Model):
    """k `centroids`, (k, n). It takes x, (m, n), to the index of the nearest, (m,).

    Args:
        n_features: n.
        n_classes: Not used.
        n_clusters: k. In a run, "auto" chooses it at the elbow.
        init: "k-means++", "random" for k distinct rows, or the k starting centroids.
        n_init: The number of starts, of which the lowest J is kept.
        elbow: The largest k in a run's elbow plot.

    Examples:
        >>> model, x = KMeans(1, n_clusters=2, init=[[0], [9]]), torch.tensor([[1.0], [2], [8]])
        >>> model.prepare(x, None, None)  # places the centroids, as a fit does first
        >>> model(x)
        tensor([0, 0, 1])
    """

    tasks = ("clustering",)
    optimizers = ("lloyd",)

    def __init__(
        self,
        n_features: int,
        n_classes: int | None = None,
        *,
        n_clusters: int = 8,
        init: Start = "k-means++",
        n_init: int | str = "auto",
        elbow: int = ELBOW,
    ) -> None:
        super().__init__(n_features)
        self.n_clusters = whole_number("n_clusters", n_clusters, least=1)
        self.n_init = None if n_init == "auto" else whole_number("n_init", n_init, least=1)
        self.elbow = whole_number("elbow", elbow, least=0)
        if self.elbow > MAX_ELBOW:
            raise UserError(f"elbow is limited to {MAX_ELBOW}: each k up to it takes three fits.")
        if isinstance(init, str) and init not in STARTS:
            raise unknown("init", init, STARTS)
        self.init = init
        self.centroids = nn.Parameter(torch.empty(0, n_features))
        #: The cluster of each training row. It is not saved.
        self.training_labels: Tensor | None = None

    def forward(self, x: Matrix) -> Tensor:
        return Nearest(self.centroids)(x)  # (m, n) → (m,)

    def loss(self, x: Matrix, y: Tensor | None = None) -> Tensor:
        return squared_distances(x, self.centroids, self(x))

    def hand_gradient(self, x: Tensor, y: Tensor | None, row_weight: Tensor) -> dict[str, Tensor]:
        offsets = self.centroids - x[:, None]  # (m, k, n)
        belongs = F.one_hot(offsets.square().sum(2).argmin(1), len(self.centroids))  # (m, k)
        shares = belongs * row_weight[:, None] / row_weight.sum()
        return {"centroids": 2 * (shares[:, :, None] * offsets).sum(0)}

    def distances(self, x: Matrix) -> Tensor:
        """From each row to every centroid, (m, k)."""
        if isinstance(x, Tensor):
            nearest = Nearest(self.centroids)
            return torch.cdist(x - nearest.origin, nearest.centroids).to(x.dtype)
        own = x.square() @ torch.ones_like(self.centroids[:1].T)
        squares = own - 2 * (x @ self.centroids.T) + self.centroids.square().sum(1)
        return squares.clamp(min=0).sqrt()

    def starts(self, x: Matrix) -> int:
        """How many starts to try. Unless told, ten on small data and fewer as it grows."""
        if not isinstance(self.init, str) or self.n_clusters == 1:
            return 1
        per_row = x.shape[1] if isinstance(x, Tensor) else len(x.values) / len(x)
        work = len(x) * (per_row + 32) * self.n_clusters
        return self.n_init or int(min(max(_RESTART_WORK // work, 1), 10))

    def prepare(self, x: Matrix, y: Tensor | None, weight: Tensor | None) -> None:
        k = self.n_clusters
        if min(k, len(x)) * self.n_features > MAX_VALUES:
            raise UserError(
                f"{k:,} centroids of {self.n_features:,} features are past the limit of "
                f"{MAX_VALUES:,} values. Lower n_clusters."
            )
        start = random_rows(x, weight, k)  # which also shows that there are k distinct rows
        if not isinstance(self.init, str):
            start = given_centroids(self.init, k, self.n_features).to(start)
        elif self.init == "k-means++":
            start = spread_rows(x, weight, start[:1], k)
        self.centroids = nn.Parameter(start.clone())

    def conclude(self, x: Matrix, y: Tensor | None, weight: Tensor | None) -> None:
        self.fill_empty(x, weight, self(x))

    @torch.no_grad()
    def fill_empty(self, x: Matrix, weight: Tensor | None, labels: Tensor) -> Tensor:
        """Move any centroid without rows onto a row far from its own, and return the new labels."""
        for _ in range(self.n_clusters):
            counted = labels if weight is None else labels[weight > 0]
            (empty,) = torch.where(torch.bincount(counted, minlength=self.n_clusters) == 0)
            if not len(empty):
                break
            self.centroids[empty] = dense(
                x[self.misfits(x, weight, labels).topk(len(empty)).indices]
            )
            labels = self(x)
        self.training_labels = labels.cpu()
        return labels

    def misfits(self, x: Matrix, weight: Tensor | None, labels: Tensor) -> Tensor:
        """How well each row would start an empty cluster: the farther from its own, the better."""
        errors = self.errors(x, labels)
        return errors if weight is None else errors.where(weight > 0, -1)

    @torch.no_grad()
    def errors(self, x: Matrix, labels: Tensor) -> Tensor:
        """The loss of rows whose clusters are known."""
        blocks = row_blocks(x, x.shape[1] if isinstance(x, Tensor) else 1)
        return torch.cat([squared_distances(x[r], self.centroids, labels[r]) for r in blocks])

    def parameter_scales(self, x: Matrix) -> dict[str, Tensor]:
        # J's curvature in a centroid is about 2/k, and J itself about the total variance.
        spread = (column_moments(x)[1].sum() * self.n_clusters).sqrt()
        return {"centroids": spread.where(spread > 0, 1)}

    def working_width(self, x: Matrix) -> int:
        # `forward` makes blocks of its own, and is quickest when it sees many of them at once.
        return self.n_clusters + (self.n_features // 4 if isinstance(x, Tensor) else 0)

    @classmethod
    def examples(cls) -> Iterator[Example]:
        for k, init in ((1, "random"), (3, "k-means++"), (2, torch.eye(2, 4))):
            start = init if isinstance(init, str) else "given"
            yield example(cls(4, n_clusters=k, init=init), f"k={k}, {start} start")


def whole_number(name: str, value: object, least: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise UserError(f"{name} must be a whole number from {least}, not {value!r}.")
    return int(value)


def chooses_k(n_clusters: object, init: object) -> bool:
    if n_clusters == "auto" and not isinstance(init, str):
        raise UserError("Given centroids need n_clusters to be their number.")
    return n_clusters == "auto"


def given_centroids(init: Start, k: int, n: int) -> Tensor:
    wanted = f"init must be {' or '.join(STARTS)}, or n_clusters={k} rows of {n:,} finite numbers"
    try:
        centroids = torch.as_tensor(init, dtype=torch.float64).detach()
    except (TypeError, ValueError) as error:
        raise UserError(f"{wanted}.") from error
    if centroids.shape != (k, n) or not centroids.isfinite().all():
        raise UserError(f"{wanted}. Its shape is {tuple(centroids.shape)}.")
    return centroids


class TooFewRows(UserError):
    def __init__(self, k: int, distinct: int) -> None:
        super().__init__(k, distinct)
        self.k, self.distinct = k, distinct

    def __str__(self) -> str:
        return (
            f"n_clusters={self.k} is more than the number of distinct training rows, "
            f"{self.distinct:,}, and each cluster needs one. Lower n_clusters."
        )


def distinct_rows(x: Matrix, order: Tensor, count: int) -> Tensor:
    """The first `count` rows in this order that differ from one another, or all that there are."""
    found: dict[bytes, int] = {}
    start, size = 0, count
    while start < len(order):
        rows = order[start : start + size]
        values = dense(x[rows.to(x.device)]).cpu() + 0.0  # which turns −0 into 0
        for row, value in zip(rows.tolist(), values.numpy(), strict=True):
            found.setdefault(value.tobytes(), row)
            if len(found) == count:
                return torch.tensor([*found.values()])
        start, size = start + size, min(2 * size, max(count, 2**21 // x.shape[1]))
    return torch.tensor([*found.values()])


def random_rows(x: Matrix, weight: Tensor | None, k: int) -> Tensor:
    """k distinct rows, drawn in proportion to their weights."""
    if weight is None:
        order = torch.randperm(len(x), generator=generator())
    else:
        keys = weight.cpu() / _exponential(len(x))
        order = keys.argsort(descending=True)[: int(weight.count_nonzero())]
    rows = distinct_rows(x, order, k)
    if len(rows) < k:
        raise TooFewRows(k, len(rows))
    return dense(x[rows.to(x.device)])


def spread_rows(x: Matrix, weight: Tensor | None, first: Tensor, k: int) -> Tensor:
    """Greedy k-means++: draw a few rows in proportion to d², and keep the one that lowers J most.

    A draw takes the rows with the largest d²/e, for exponential random numbers e. Unlike a search
    in a running sum of d², that hardly ever depends on rounding.
    """
    origin = mean_row(x).to(x.dtype)
    if isinstance(x, Tensor):
        blocks = row_blocks(x, x.shape[1])
        squares = torch.cat([(x[rows] - origin).square_().sum(1) for rows in blocks])
    else:
        squares = x.square() @ torch.ones_like(origin) - 2 * (x @ origin) + origin @ origin

    def distances(rows: Tensor) -> Tensor:
        rows = rows - origin
        constant = rows.square().sum(1) + 2 * rows @ origin
        return (x @ (-2 * rows).T).add_(constant).add_(squares[:, None]).clamp_(min=0)

    weights = torch.ones_like(squares) if weight is None else weight
    trials = min(2 + int(math.log(k)), len(x))
    chosen, nearest = [first], distances(first)
    # To save time e is drawn once, and rotated by a random offset for each centroid.
    noise = _exponential(len(x)).to(x.device)
    for shift in torch.randint(len(x), (k - 1,), generator=generator()).tolist():
        keys = nearest[:, 0] * weights / noise.roll(shift)
        candidates = dense(x[keys.topk(trials).indices])
        after = distances(candidates).clamp_(max=nearest)
        best = (weights.double() @ after.double()).argmin(0, keepdim=True)
        chosen.append(candidates[best])
        nearest = after[:, best]
    return torch.cat(chosen)


def _exponential(count: int) -> Tensor:
    """Exponential random numbers e. Row i has the largest wᵢ/eᵢ with a chance of wᵢ/Σw."""
    return torch.rand(count, generator=generator()).clamp_(min=1e-30).log_().neg_()


@register("palette")
class Palette(KMeans):
    """Each row is a colour, and the centroids are the palette."""

    tasks = ("palette",)

    def __init__(
        self,
        n_features: int,
        n_classes: int | None = None,
        *,
        n_clusters: int = 16,
        init: Start = "k-means++",
        n_init: int | str = 3,
    ) -> None:
        super().__init__(n_features, n_clusters=n_clusters, init=init, n_init=n_init, elbow=0)

    @classmethod
    def examples(cls) -> Iterator[Example]:
        yield example(cls(3, n_clusters=4), "4 colours")
