"""Anomaly detection by a mixture of Gaussians, for normal rows that form groups.

    p(x) = Σₖ πₖ pₖ(x), where each pₖ is a Gaussian, and J = −(1/m) Σᵢ log p(x)
    rₖ = πₖ pₖ(x) / p(x) is how far Gaussian k is responsible for a row

The gradient for Gaussian k is that of a single one, with each row weighted by rₖ. So EM takes turns
to work out r, and to give each Gaussian the mean and covariance of the rows under those weights.
"""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from thetalab.errors import UserError
from thetalab.linalg.moments import row_blocks
from thetalab.linalg.sparse import Matrix
from thetalab.models.anomaly import COVARIANCES, Anomaly, Component, floored_factor
from thetalab.models.base import Example, example, require_room
from thetalab.models.kmeans import spread_rows
from thetalab.models.registry import register_variant
from thetalab.randomness import generator

_SEEDING_ROWS, _SEEDINGS = 2048, 4
_FORGETTING_STEPS = 20
_TINY = 1e-12  # the weight that keeps a Gaussian defined when no row is its own


@register_variant("anomaly", "n_components", lambda k: k not in (1, "auto"))
class Mixture(Anomaly):
    """`n_components` Gaussians, with π = softmax(`logits`).

    `shift`, `factor` and `whitening` are those of `Anomaly`, with one entry for each Gaussian.

    Args:
        n_features: n.
        n_classes: Not used.
        **options: Those of `Anomaly`, with `n_components` above 1.

    Examples:
        >>> Mixture(2, n_components=3).shift.shape
        torch.Size([3, 2])
    """

    #: log πₖ pₖ at the mean of each Gaussian. `peak` is the log of their sum, which bounds log p.
    heights: Tensor

    def __init__(self, n_features: int, n_classes: int | None = None, **options: Any) -> None:
        super().__init__(n_features, n_classes, **options)
        k = int(self.n_components)
        require_room(k * self.factor.numel(), "Lower n_components, or use covariance_type=diag.")
        self.shift = nn.Parameter(torch.stack([self.shift.data] * k))
        self.whitening = torch.stack([self.whitening] * k)
        self.factor = nn.Parameter(self.whitening.clone())
        self.logits = nn.Parameter(self.shift.new_zeros(k))
        self.register_buffer("heights", self.shift.new_zeros(k))

    def loss(self, x: Matrix, y: Tensor | None = None) -> Tensor:
        return -self._log_joint(self.deviations(x)).logsumexp(0)

    def hand_gradient(self, x: Tensor, y: Tensor | None, row_weight: Tensor) -> dict[str, Tensor]:
        u, factor, covariance = self.deviations(x), self.factor, self._covariance()
        r = self._log_joint(u).softmax(0) * row_weight / row_weight.sum()
        shares = r.sum(1)
        precision = torch.linalg.inv(covariance.diag_embed() if self.diagonal else covariance)
        v = u @ precision
        twice = shares[:, None, None] * precision - (r[..., None] * v).mT @ v  # 2 ∂J/∂Σ
        return {
            "logits": self.logits.softmax(0) - shares,
            "shift": -(r[..., None] * v).sum(1),
            "factor": twice.diagonal(0, 1, 2) * factor if self.diagonal else twice @ factor,
        }

    def deviations(self, x: Matrix) -> Tensor:
        """u less the mean of each Gaussian, (k, m, n)."""
        return self.standardised(x) - self.shift[:, None]

    def distances(self, x: Matrix) -> Tensor:
        return mixed_distances(self._squares(self.deviations(x)).sum(2), self.heights)

    def contributions(self, x: Matrix) -> Tensor:
        """Each feature's part of the squared distance from the Gaussians responsible for a row."""
        squares = self._squares(self.deviations(x))
        return (responsibilities(squares.sum(2), self.heights)[..., None] * squares).sum(0)

    def mean(self) -> Tensor:
        return self.centre + self.scale * (self.logits.softmax(0) @ self.shift)

    def covariance(self, units: Tensor | float = 1.0) -> Tensor:
        """Of the whole mixture: that within the Gaussians, and that between them."""
        shares = self.logits.softmax(0)
        apart = self.shift - shares @ self.shift
        between = shares @ apart.square() if self.diagonal else apart.T * shares @ apart
        within = torch.tensordot(shares, self._covariance(), 1)
        return (within + between) * self._products(self.scale / units)

    def components(self) -> list[Component]:
        return list(zip(self.logits.softmax(0), self.shift, self._covariance(), strict=True))

    def prepare(self, x: Matrix, y: Tensor | None, weight: Tensor | None) -> None:
        """Start from the best of a few seedings by k-means++."""
        k, count = len(self.logits), len(x) if weight is None else int((weight > 0).sum())
        if k > count:
            raise UserError(f"n_components={k} is more than the {count:,} training rows.")
        super().prepare(x, y, weight)
        draws = torch.rand(max(_SEEDING_ROWS, k), dtype=torch.float64, generator=generator())
        u = self.standardised(x[drawn_rows(draws.to(x.device), len(x), weight)])
        starts = [spread_rows(u, None, first[None], k) for first in u[:_SEEDINGS]]
        self.shift.data.copy_(min(starts, key=lambda c: float(torch.cdist(u, c).amin(1).norm())))
        self.factor.data /= k  # each covers a part of the rows
        self.logits.data.zero_()

    @torch.no_grad()
    def em_step(self, x: Matrix, weight: Tensor | None) -> None:
        """Work out r, and move every Gaussian to the moments of its rows."""
        self._settle()
        counts, sums = torch.zeros_like(self.logits), torch.zeros_like(self.shift)
        products = torch.zeros_like(self.factor)
        for rows in row_blocks(x, self.working_width(x)):
            u = self.deviations(x[rows])
            r = responsibilities(self._squares(u).sum(2), self.heights)
            r = r if weight is None else r * weight[rows]
            weighted = r[..., None] * u
            counts += r.sum(1)
            sums += weighted.sum(1)
            products += (weighted * u).sum(1) if self.diagonal else weighted.mT @ u
        shares, moves, covariances = moments(counts, sums, products)
        self.logits.copy_(shares.log())
        self.shift.add_(moves)
        found = covariances / self._products(unit := self.floors.sqrt())
        self.factor.copy_(floored_factor(found, unit, self.diagonal)[0])
        self._settle()

    def rows_needed(self) -> int:
        return len(self.logits) * super().rows_needed()

    def distances_after_fit(self, x: Matrix, weight: Tensor | None, new: Matrix) -> Tensor:
        """EM goes on from here, until the Gaussians have forgotten the rows that x lacks."""
        twin = copy.deepcopy(self)
        for _ in range(_FORGETTING_STEPS):
            twin.em_step(x, weight)
        return twin.all_distances(new)

    def working_width(self, x: Matrix) -> int:
        return 4 * self.shift.numel()

    @classmethod
    def examples(cls) -> Iterator[Example]:
        for kind in COVARIANCES:
            model = cls(4, n_components=3, covariance_type=kind, variance_floor=0.1)
            case = example(model, kind)
            model.factor.data += 2 * model.whitening
            yield case

    def _squares(self, u: Tensor) -> Tensor:
        """Each feature's part of each row's squared distance from each Gaussian, (k, m, n)."""
        whitened = u * self.whitening[:, None] if self.diagonal else u @ self.whitening
        return whitened.square().clamp(max=1e300)

    def _log_joint(self, u: Tensor) -> Tensor:
        """log πₖ pₖ(x), (k, m)."""
        return self.logits.log_softmax(0)[:, None] + self._log_density(u)

    def _settle(self) -> None:
        super()._settle()
        self.heights = self.peak + self.logits.detach().log_softmax(0)
        self.peak = self.heights.logsumexp(0)


def drawn_rows(draws: Tensor, m: int, weight: Tensor | None) -> Tensor:
    """The rows that these numbers from 0 to 1 fall on, where a row is as long as its weight."""
    ends = (draws.new_ones(m) if weight is None else weight.double()).cpu().cumsum(0)
    return torch.searchsorted(ends, draws.cpu() * ends[-1], right=True).to(draws.device)


def responsibilities(squares: Tensor, heights: Tensor) -> Tensor:
    """r, from the squared distances, (k, m), and log πp at each Gaussian's mean, (k,)."""
    return (heights[..., None] - squares / 2).softmax(-2)


def mixed_distances(squares: Tensor, heights: Tensor) -> Tensor:
    """Twice the fall of log p from its bound. For one Gaussian it is the squared distance."""
    joint = heights.log_softmax(-1)[..., None] - squares / 2
    top = joint.amax(-2)  # taken out by hand, since an exported logsumexp may underflow
    return -2 * (top + (joint - top[..., None, :]).exp().sum(-2).log())


def moments(counts: Tensor, sums: Tensor, products: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """π, the means and the covariances, from each Gaussian's Σ r, Σ ru and Σ ruuᵀ."""
    counts = counts + _TINY * counts.sum(-1, keepdim=True)
    shares, means = counts / counts.sum(-1, keepdim=True), sums / counts[..., None]
    if products.ndim == sums.ndim:
        return shares, means, (products / counts[..., None] - means.square()).clamp(min=0)
    outer = means[..., None] * means[..., None, :]
    return shares, means, products / counts[..., None, None] - outer
