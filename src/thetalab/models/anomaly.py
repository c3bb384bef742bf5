"""Anomaly detection by Gaussian density.

    p(x) = exp(−½ (x − μ)ᵀ Σ⁻¹ (x − μ)) / √((2π)ⁿ |Σ|), and x is an anomaly if p(x) < ε
    J = −(1/m) Σᵢ log p(x)
    ∂J/∂μ = −(1/m) Σᵢ v,   ∂J/∂Σ = ½ (Σ⁻¹ − (1/m) Σᵢ vvᵀ),   with v = Σ⁻¹(x − μ)

Both gradients are 0 where μ and Σ are the rows' mean and covariance.
"""

import math
from collections.abc import Iterator
from numbers import Integral
from typing import Self

import torch
from torch import Tensor, nn

from thetalab.errors import UserError, unknown
from thetalab.linalg.moments import column_ends, column_spreads, divided, row_blocks, units_of
from thetalab.linalg.scatter import Scatter
from thetalab.linalg.sparse import Matrix, dense
from thetalab.models.base import Example, Model, example, non_negative
from thetalab.models.registry import model_class, register

INDICATOR_FLOOR = 0.01  # the variance of a category that 1% of the rows have
COVARIANCES = ("full", "diag")
MAX_FULL_FEATURES = 5000
MAX_SPARSE_VALUES = 2**31  # rows × features, since scoring makes each block dense
ROWS_PER_FEATURE = 10  # the course's rule for estimating a full covariance
_PLENTY = 100  # rows per feature, from which training rows score like new ones
_FOLDS = 10
_FOLD_WORK = 5e10  # multiplications in all the refits together

#: One Gaussian of a density: its share, and its mean and covariance in units of u.
Component = tuple[Tensor, Tensor, Tensor]


@register("anomaly")
class Anomaly(Model):
    """p(x) is one multivariate Gaussian, or a product of independent ones.

    The parameters describe u = (x − centre)/scale, the columns in training standard deviations,
    so no column's unit or offset matters. u has mean `shift` and covariance AAᵀ + diag(floors),
    where A is `factor`, a vector in the independent form. No direction's variance can fall below
    the floor, and a variance above it is fitted exactly. A column that never varied has no scale,
    so any other value in it counts as u = ±1. Columns marked in `indicators` keep their own unit
    and have a higher floor, or a rare category would outweigh every number.

    It takes x, (m, n), to log p(x), (m,), in float64. A row is an anomaly where that is below
    `threshold`, which is log ε.

    Args:
        n_features: n.
        n_classes: Not used.
        n_components: 1. Any other belongs to a subclass: `Mixture`, or `MixtureBag` for "auto".
        covariance_type: "full", or "diag" for the independent form.
        false_alarm_rate: Training sets ε so that about this share of new normal rows is flagged.
        variance_floor: The least variance of u in any direction.
        anomaly_label: In a run, the class that marks anomalies.

    Examples:
        >>> from thetalab.optim import Rows
        >>> from thetalab.training.fit import fit
        >>> result = fit(model := Anomaly(2), Rows.of(torch.randn(200, 2)))
        >>> model.predict(torch.tensor([[0.0, 0], [6, 6]]))
        tensor([0, 1])
    """

    tasks = ("anomaly",)
    optimizers = ("moments",)
    #: The most that the distance at ε may be, as a multiple of that which flags 2.5 times as many.
    tail = 1.5

    centre: Tensor
    scale: Tensor
    floors: Tensor
    #: For a constant column, how far a value may differ by rounding. Otherwise −1.
    resolution: Tensor
    #: What scoring needs of the trained parameters: cov(u)^(−½), and log p at the mean.
    whitening: Tensor
    peak: Tensor
    threshold: Tensor

    def __init__(
        self,
        n_features: int,
        n_classes: int | None = None,
        *,
        n_components: int | str = 1,
        covariance_type: str = "full",
        false_alarm_rate: float = 0.01,
        variance_floor: float = 1e-6,
        anomaly_label: str | float | None = None,
    ) -> None:
        super().__init__(n_features)
        if n_components != "auto" and not (isinstance(n_components, Integral) and n_components > 0):
            raise UserError(f"n_components must be auto or at least 1, not {n_components!r}.")
        if not isinstance(self, kind := model_class("anomaly", {"n_components": n_components})):
            raise UserError(f"n_components={n_components} needs {kind.__name__}, or a subclass.")
        if covariance_type not in COVARIANCES:
            raise unknown("covariance_type", covariance_type, COVARIANCES)
        if not 0 < non_negative("false_alarm_rate", false_alarm_rate) <= 0.5:
            raise UserError(
                f"false_alarm_rate must be above 0 and at most 0.5: {false_alarm_rate}."
            )
        if not 1e-12 <= non_negative("variance_floor", variance_floor) < 1:
            raise UserError(f"variance_floor must be from 1e-12 to under 1, not {variance_floor}.")
        self.diagonal = covariance_type == "diag"
        if not self.diagonal and n_features > MAX_FULL_FEATURES:
            raise UserError(
                f"A full covariance is limited to {MAX_FULL_FEATURES:,} features, and there are "
                f"{n_features:,}. Use covariance_type=diag, or fewer features."
            )
        self.false_alarm_rate, self.floor = float(false_alarm_rate), float(variance_floor)
        self.n_components, self.anomaly_label = n_components, anomaly_label
        self.indicators = torch.zeros(n_features, dtype=torch.bool)

        zeros = torch.zeros(n_features, dtype=torch.float64)
        identity = zeros + 1 if self.diagonal else (zeros + 1).diag()
        self.shift, self.factor = nn.Parameter(zeros.clone()), nn.Parameter(identity.clone())
        self.register_buffer("centre", zeros.clone())
        self.register_buffer("scale", zeros + 1)
        self.register_buffer("floors", zeros + self.floor)
        self.register_buffer("resolution", zeros - 1)
        self.register_buffer("whitening", identity)
        self.register_buffer("peak", zeros.sum())
        self.register_buffer("threshold", zeros.sum() - math.inf)

    def forward(self, x: Matrix) -> Tensor:
        """log p(x) under the trained model, (m,)."""
        return self.peak - self.distances(x) / 2

    def predict(self, x: Matrix) -> Tensor:
        """1 for an anomaly."""
        return (self(x) < self.threshold).long()

    def loss(self, x: Matrix, y: Tensor | None = None) -> Tensor:
        return -self._log_density(self.deviations(x))

    def hand_gradient(self, x: Tensor, y: Tensor | None, row_weight: Tensor) -> dict[str, Tensor]:
        """With Σ = AAᵀ + floors, ∂J/∂A = 2 (∂J/∂Σ) A."""
        u, factor, shares = self.deviations(x), self.factor, row_weight / row_weight.sum()
        if self.diagonal:
            precision = 1 / (factor**2 + self.floors)
            v = u * precision
            return {"shift": -shares @ v, "factor": (precision - shares @ v.square()) * factor}
        precision = torch.linalg.inv(factor @ factor.T + self.floors.diag())
        v = u @ precision
        return {"shift": -shares @ v, "factor": (precision - v.T * shares @ v) @ factor}

    def distances(self, x: Matrix) -> Tensor:
        """Twice the fall of log p from its peak, (m,): the squared Mahalanobis distance."""
        return self.contributions(x).sum(1)

    def all_distances(self, x: Matrix) -> Tensor:
        return torch.cat([self.distances(x[rows]) for rows in row_blocks(x, self.working_width(x))])

    def contributions(self, x: Matrix) -> Tensor:
        """Each feature's part of the squared Mahalanobis distance, (m, n).

        The symmetric whitening keeps each result as close to its own feature as any whitening can.
        """
        return self._squares(self.deviations(x))

    def deviations(self, x: Matrix) -> Tensor:
        """u less its mean, (m, n)."""
        return self.standardised(x) - self.shift

    def standardised(self, x: Matrix) -> Tensor:
        """u, (m, n)."""
        offsets = dense(x).to(self.centre.dtype) - self.centre
        changed = offsets.sign() * (offsets.abs() > self.resolution)
        return (offsets / self.scale).where(self.resolution < 0, changed)

    def mean(self) -> Tensor:
        return self.centre + self.scale * self.shift

    def covariance(self, units: Tensor | float = 1.0) -> Tensor:
        """Of x / `units`: (n, n), or the n variances of the independent form."""
        return self._covariance() * self._products(self.scale / units)

    def components(self) -> list[Component]:
        return [(self.shift.new_ones(()), self.shift, self._covariance())]

    def units(self) -> Tensor:
        """What to divide each column by so that it can be squared. It is 1 for usual numbers."""
        return units_of(self.scale.maximum(self.centre.abs()))

    def place(self, x: Matrix) -> Self:
        return self.to(x.device, torch.float64)

    def prepare(self, x: Matrix, y: Tensor | None, weight: Tensor | None) -> None:
        if not isinstance(x, Tensor) and math.prod(x.shape) > MAX_SPARSE_VALUES:
            raise UserError(
                f"A Gaussian treats sparse rows as dense, and {len(x):,} × {x.shape[1]:,} is past "
                f"the limit of {MAX_SPARSE_VALUES:,} values. Reduce them with features.pca."
            )
        if weight is not None and not weight.all():
            x, weight = x[torch.where(weight > 0)[0]], weight[weight > 0]
        low, high = column_ends(x)
        if not (high.double() - low).isfinite().all():
            raise UserError("The range of a column overflows. Divide it by a large number.")
        centre, spread = column_spreads(x, weight, (low, high))
        self.centre = centre.clamp(low, high)  # a constant column's mean may round away from it
        resolution = 4 * torch.finfo(x.dtype).eps * self.centre.abs()
        varies = (high - low > resolution) & (spread > 0)
        indicators = self.indicators.to(x.device)
        self.scale = spread.where(varies & ~indicators, 1)
        self.resolution = resolution.where(~varies & ~indicators, -1)
        self.floors = self.floors.masked_fill(indicators, max(INDICATOR_FLOOR, self.floor))
        spread = spread / self.scale * varies
        self.shift.data.zero_()
        self.factor.data.copy_(spread if self.diagonal else spread.diag())

    @torch.no_grad()
    def estimate(self, scatter: Scatter) -> float:
        """Move to the minimum of J, which the scatter of x / `units()` settles, and return it."""
        varies, units = self.resolution < 0, self.units()
        self.shift.copy_((scatter.mean * units - self.centre) / self.scale * varies)
        unit = self.floors.sqrt()  # in which every floor is 1
        found = scatter.covariance * self._products(varies * units / self.scale / unit)
        factor, found = floored_factor(found, unit, self.diagonal)
        self.factor.copy_(factor)
        self._settle()
        return float(found.clamp(max=1).sum() / 2 - self.peak)

    def conclude(self, x: Matrix, y: Tensor | None, weight: Tensor | None) -> None:
        self._settle()
        self.threshold = false_alarm_threshold(self, x, weight)

    def rows_needed(self) -> int:
        """From how many on, training rows score like new ones."""
        return _PLENTY * self.n_features

    def distances_after_fit(self, x: Matrix, weight: Tensor | None, new: Matrix) -> Tensor:
        """The distances that `new` would have from a Gaussian fitted to x."""
        kind = "diag" if self.diagonal else "full"
        twin = Anomaly(self.n_features, covariance_type=kind, variance_floor=self.floor).place(x)
        twin.indicators = self.indicators
        twin.prepare(x, None, weight)
        if len(x) < self.n_features and not self.diagonal:
            return _distances_from_few(twin, x, weight, new)
        x, origin = divided(x, units := twin.units()), twin.centre / units
        twin.estimate(Scatter.of(x, weight, origin=origin, diagonal=twin.diagonal))
        return twin.all_distances(new)

    def working_width(self, x: Matrix) -> int:
        return min(4 * self.n_features, max(self.n_features, 1024))

    @classmethod
    def examples(cls) -> Iterator[Example]:
        for kind in COVARIANCES:
            for floor in (1e-6, 0.1):
                model = cls(4, covariance_type=kind, variance_floor=floor)
                case = example(model, f"{kind}, floor {floor}")
                model.factor.data += 2 * model.whitening  # well away from a singular covariance
                yield case

    def _squares(self, u: Tensor) -> Tensor:
        return (u * self.whitening if self.diagonal else u @ self.whitening).square()

    def _log_density(self, u: Tensor) -> Tensor:
        """log p of these deviations, from the parameters as they are now."""
        covariance = self._covariance()
        if self.diagonal:
            roots = covariance.sqrt()
            whitened = u / roots[..., None, :]
        else:
            lower = torch.linalg.cholesky_ex(covariance).L
            roots = lower.diagonal(0, -2, -1)
            whitened = torch.linalg.solve_triangular(lower.mT, u, upper=True, left=False)
        return self._peak(roots)[..., None] - whitened.square().sum(-1) / 2

    def _covariance(self) -> Tensor:
        if self.diagonal:
            return self.factor.square() + self.floors
        return self.factor @ self.factor.mT + self.floors.diag()

    def _products(self, sizes: Tensor) -> Tensor:
        return sizes.square() if self.diagonal else sizes.outer(sizes)

    def _settle(self) -> None:
        if self.diagonal:
            roots = self._covariance().sqrt()
            self.whitening = 1 / roots
        else:
            variances, axes = torch.linalg.eigh(self._covariance())
            roots = variances.clamp(min=self.floor).sqrt()
            self.whitening = axes / roots[..., None, :] @ axes.mT
        self.peak = self._peak(roots)

    def _peak(self, roots: Tensor) -> Tensor:
        return -(roots.log() + self.scale.log() + math.log(2 * math.pi) / 2).sum(-1)


def floored_factor(found: Tensor, unit: Tensor, diagonal: bool) -> tuple[Tensor, Tensor]:
    """The best A for a covariance in the `unit` where every floor is 1, and its eigenvalues."""
    if diagonal:
        return unit * (found - 1).clamp(min=0).sqrt(), found
    found, axes = torch.linalg.eigh(found)
    return unit[:, None] * axes * (found[..., None, :] - 1).clamp(min=0).sqrt(), found


def best_f1_threshold(log_density: Tensor, is_anomaly: Tensor, weight: Tensor | None) -> Tensor:
    """Of all thresholds, the one with the best F1: halfway between two neighbouring scores."""
    scores, order = log_density.sort()
    weight = torch.ones_like(scores) if weight is None else weight[order].double()
    found = (weight * is_anomaly[order]).cumsum(0)
    f1 = 2 * found / (weight.cumsum(0) + found[-1])
    following = torch.cat([scores[1:], scores[-1:] + 2])
    best = f1.where(following > scores, -1).argmax()  # no threshold separates equal scores
    return (scores[best] / 2 + following[best] / 2).maximum(scores[best].nextafter(following[best]))


def false_alarm_threshold(model: Anomaly, x: Matrix, weight: Tensor | None) -> Tensor:
    """The threshold that flags about `model.false_alarm_rate` of new rows like these.

    A Gaussian gives its training rows a higher density than new rows, more so as n nears m. Unless
    rows are plentiful, each is therefore scored by a fit that left it out.
    """
    if weight is not None and not weight.all():
        x, weight = x[torch.where(weight > 0)[0]], weight[weight > 0]
    rate = model.false_alarm_rate
    if not 2 < len(x) < model.rows_needed():
        limit = _top(model.all_distances(x), weight, rate)
    else:
        rows, distances = _left_out_distances(model, x, weight)
        weight = None if weight is None else weight[rows]
        # A gross outlier looks far worse when left out, and would lift the limit above itself.
        bulk = _top(distances, weight, 2.5 * rate, at_least=1 if len(rows) >= 30 else 0)
        limit = _top(distances, weight, rate).minimum(model.tail * bulk)
    return model.peak - (limit * (1 + 1e-9) + 1e-9) / 2  # a tie is no anomaly, however it rounds


def _top(distances: Tensor, weight: Tensor | None, share: float, at_least: int = 0) -> Tensor:
    """The largest distance that is left without the top `share` of the rows."""
    distances, order = distances.sort(descending=True)
    weights = torch.ones_like(distances) if weight is None else weight[order].double()
    beyond = int((weights.cumsum(0) <= share * weights.sum()).sum())
    return distances[min(max(beyond, at_least), len(distances) - 1)]


def _left_out_distances(model: Anomaly, x: Matrix, weight: Tensor | None) -> tuple[Tensor, Tensor]:
    """Some or all of the rows, and their distances under cross-validation."""
    m, n = x.shape
    order = torch.randperm(m, generator=torch.Generator().manual_seed(0)).to(x.device)
    folds = order.tensor_split(min(_FOLDS, m))
    work = 50 * m * n if model.diagonal else (m + n + 20 * min(m, n)) * n * min(m, n)
    affordable = max(int(_FOLD_WORK // work), 1 + 300 // len(folds[0]))
    distances = []
    for index, fold in enumerate(folds[:affordable]):
        rest = torch.cat([*folds[:index], *folds[index + 1 :]])
        weights = None if weight is None else weight[rest]
        distances.append(model.distances_after_fit(x[rest], weights, x[fold]))
    return torch.cat(folds[:affordable]), torch.cat(distances)


def _distances_from_few(model: Anomaly, few: Matrix, weight: Tensor | None, x: Matrix) -> Tensor:
    """The distances that `estimate` would lead to, without decomposing an n × n matrix."""
    rows, new = (model.deviations(part) / model.floors.sqrt() for part in (few, x))
    weight = torch.ones_like(rows[:, 0]) if weight is None else weight.double()
    rows *= (weight / weight.sum()).sqrt()[:, None]
    variances, mixtures = torch.linalg.eigh(rows @ rows.T)
    variances = variances.clamp(min=1)
    along = (new @ rows.T @ mixtures).square() / variances
    return new.square().sum(1) - along @ (1 - 1 / variances)
