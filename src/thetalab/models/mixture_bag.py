"""Anomaly detection that needs no choice of k, and bears anomalies among its training rows.

The score is a mean of log densities: that of one Gaussian of all the rows, which knows their
correlations best, and those of several mixtures. Each mixture sees a small sample, where anomalies
are too few to form a group, and leaves out the least likely rows of that.
"""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn

from thetalab.linalg.moments import row_blocks
from thetalab.linalg.sparse import Matrix
from thetalab.models.anomaly import Anomaly, Component
from thetalab.models.mixture import drawn_rows, mixed_distances, moments, responsibilities
from thetalab.randomness import generator

MEMBERS, COMPONENTS, SAMPLE_ROWS = 8, 8, 256
TRIMMED = 0.1  # the share of its sample that a member leaves out
MEMBER_FLOOR = 0.01  # added to a member's variances, in squared widths of the columns
WHOLE_SHARE = 0.25  # of the score, for the one Gaussian
MAX_FULL_FEATURES = 64  # a sample says little about the correlations of more
_ROUNDS, _FULL_ROUNDS = 6, 2
_FARTHEST = 1e100  # in widths, so that a square stays finite


class MixtureBag(Anomaly):
    """The Gaussian of `Anomaly`, with its parameters and its J, and a bag of mixtures beside it.

    Minimising J on all rows would undo the sampling and the trimming. So EM fits the bag after
    the last step, whatever the optimizer.
    """

    def __init__(self, n_features: int, n_classes: int | None = None, **options: Any) -> None:
        super().__init__(n_features, n_classes, **options)
        self.bag = Bag(n_features, self.diagonal or n_features > MAX_FULL_FEATURES)

    def distances(self, x: Matrix) -> Tensor:
        return _blend(super().contributions(x).sum(1), self.bag.distances(self.standardised(x)))

    def contributions(self, x: Matrix) -> Tensor:
        return _blend(super().contributions(x), self.bag.contributions(self.standardised(x)))

    def components(self) -> list[Component]:
        parts = (WHOLE_SHARE, super().components()), (1 - WHOLE_SHARE, self.bag.components())
        return [(part * share, mean, cov) for part, found in parts for share, mean, cov in found]

    @torch.no_grad()
    def conclude(self, x: Matrix, y: Tensor | None, weight: Tensor | None) -> None:
        self._fit(self.bag, x, weight)
        super().conclude(x, y, weight)
        peak = _blend(self.peak, self.bag.peak() - self.scale.log().sum())
        self.peak, self.threshold = peak, self.threshold + (peak - self.peak)

    def rows_needed(self) -> int:
        return max(super().rows_needed(), 10 * SAMPLE_ROWS)

    def distances_after_fit(self, x: Matrix, weight: Tensor | None, new: Matrix) -> Tensor:
        self._fit(bag := copy.deepcopy(self.bag), x, weight)
        blocks = row_blocks(new, self.working_width(new))
        distances = torch.cat([bag.distances(self.standardised(new[rows])) for rows in blocks])
        distances += 2 * (self.bag.peak() - bag.peak())  # peaks vary by sample more than densities
        return _blend(super().distances_after_fit(x, weight, new), distances)

    def working_width(self, x: Matrix) -> int:
        each = 4 if self.bag.diagonal else 4 + 2 * self.n_features
        return super().working_width(x) + MEMBERS * COMPONENTS * each

    def _fit(self, bag: "Bag", x: Matrix, weight: Tensor | None) -> None:
        u = self.standardised(x[drawn_rows(bag.draws.flatten(), len(x), weight)])
        bag.fit(u.view(MEMBERS, SAMPLE_ROWS, -1), self.indicators.to(u.device))


class Bag(nn.Module):
    """Mixtures of v = (u − origin)/widths. Their tensors start with (members, components)."""

    #: Where each member's rows lie along the training rows' total weight, from 0 to 1.
    draws: Tensor
    origin: Tensor
    widths: Tensor
    #: For each Gaussian: π, log πp at its mean, the mean, and cov^(−½).
    shares: Tensor
    heights: Tensor
    means: Tensor
    whitening: Tensor

    def __init__(self, n_features: int, diagonal: bool) -> None:
        super().__init__()
        self.diagonal = diagonal
        draws = torch.rand(MEMBERS, SAMPLE_ROWS, dtype=torch.float64, generator=generator())
        ones = draws.new_ones(MEMBERS, COMPONENTS, n_features)
        self.register_buffer("draws", draws)
        self.register_buffer("origin", draws.new_zeros(n_features))
        self.register_buffer("widths", draws.new_ones(n_features))
        self.register_buffer("shares", ones[..., 0] / COMPONENTS)
        self.register_buffer("heights", ones[..., 0] * 0)
        self.register_buffer("means", ones * 0)
        self.register_buffer("whitening", ones if diagonal else ones.diag_embed())

    def fit(self, samples: Tensor, indicators: Tensor) -> None:
        """EM for all the members at once, each on its own sample, (members, rows, n)."""
        self.origin = samples[0].sort(0).values[SAMPLE_ROWS // 2].clone()
        self.widths = _widths(samples).masked_fill(indicators, 1)
        v = self._scaled(samples)
        self.means, self.heights = v[:, :COMPONENTS], torch.zeros_like(self.heights)
        self.whitening = torch.ones_like(self.means)
        for left in reversed(range(_ROUNDS)):
            squares = self._squared_distances(v)
            distances = mixed_distances(squares, self.heights)
            limit = distances.sort().values[:, int((1 - TRIMMED) * SAMPLE_ROWS), None]
            r = responsibilities(squares, self.heights) * (distances <= limit + 1e-9)[:, None]
            diagonal = self.diagonal or left >= _FULL_ROUNDS  # finding the groups comes first
            products = r @ v.square() if diagonal else (r[..., None] * v[:, None]).mT @ v[:, None]
            self.shares, self.means, covariances = moments(r.sum(2), r @ v, products)
            variances, axes = (covariances, None) if diagonal else torch.linalg.eigh(covariances)
            variances = variances.clamp(min=0) + MEMBER_FLOOR
            roots = variances.rsqrt()
            self.whitening = roots if axes is None else axes * roots[..., None, :] @ axes.mT
            self.heights = self.shares.log() - (2 * math.pi * variances).log().sum(2) / 2

    def peak(self) -> Tensor:
        """A bound on the members' mean log p(u)."""
        return self.heights.logsumexp(1).mean() - self.widths.log().sum()

    def distances(self, u: Tensor) -> Tensor:
        """Twice the fall of that mean from the peak, (m,)."""
        return mixed_distances(self._squared_distances(self._scaled(u)), self.heights).mean(0)

    def contributions(self, u: Tensor) -> Tensor:
        """Each feature's part of the squared distances from the responsible Gaussians, (m, n)."""
        v = self._scaled(u)
        r = responsibilities(self._squared_distances(v), self.heights) / MEMBERS
        if not self.diagonal:
            return (r[..., None] * self._whitened(v).square()).sum((0, 1))
        a, b, c = (r.flatten(0, 1).T @ term.flatten(0, 1) for term in self._quadratic())
        return (a * v.square() + b * v + c).clamp(min=0)

    def components(self) -> list[Component]:
        roots, widths = self.whitening.flatten(0, 1), self.widths
        if self.diagonal:
            covariances = (widths / roots).square()
        else:
            covariances = torch.linalg.inv(roots @ roots) * widths.outer(widths)
        means = self.origin + widths * self.means.flatten(0, 1)
        return list(zip(self.shares.flatten() / MEMBERS, means, covariances, strict=True))

    def _scaled(self, u: Tensor) -> Tensor:
        return ((u - self.origin) / self.widths).clamp(-_FARTHEST, _FARTHEST)

    def _squared_distances(self, v: Tensor) -> Tensor:
        """(members, components, m), for rows that all members share or that each has."""
        if self.whitening.ndim == 4:
            whitened = self._whitened(v)
            return (whitened * whitened).sum(3)
        a, b, c = self._quadratic()
        return (a @ v.square().mT + b @ v.mT + c.sum(2, keepdim=True)).clamp(min=0)

    def _whitened(self, v: Tensor) -> Tensor:
        return (v[..., None, :, :] - self.means[:, :, None]) @ self.whitening

    def _quadratic(self) -> tuple[Tensor, Tensor, Tensor]:
        """(v − μ)²/σ² as av² + bv + c, so that wide rows are never copied for each Gaussian."""
        precisions = self.whitening.square()
        return precisions, -2 * precisions * self.means, precisions * self.means.square()


def _widths(samples: Tensor) -> Tensor:
    """A third of each column's range in the median sample, which no gross outlier stretches.

    Unlike a standard deviation, it does not make every value in a long tail look remote.
    """
    ranges = (samples.amax(1) - samples.amin(1)).sort(0).values / 3
    usual = ranges[len(ranges) // 2]
    return usual.where(usual > 1e-12, ranges[-1].clamp(min=1))


def _blend(whole: Tensor, bag: Tensor) -> Tensor:
    return WHOLE_SHARE * whole + (1 - WHOLE_SHARE) * bag
