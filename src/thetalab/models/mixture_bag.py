"""Anomaly detection that needs no choice of k, and bears anomalies among its training rows.

A member of the bag is a mixture of equal, round Gaussians, centred among a few random rows. It
drops the most isolated centres, so anomalies seldom have one, even where they form a group. A row
takes its density from the nearest centre. Its score is the members' median log density, since by
chance some of them miss a normal group, and some keep a group of anomalies.

No Gaussian has a variance of its own, since a column that is nearly constant near one centre would
then outweigh all the others.
"""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn

from thetalab.linalg.moments import column_ends, row_blocks
from thetalab.linalg.sparse import Matrix
from thetalab.models.anomaly import ROWS_PER_FEATURE, Anomaly, Component
from thetalab.models.mixture import drawn_rows
from thetalab.models.registry import register_variant
from thetalab.randomness import generator

MEMBERS, SAMPLE_ROWS = 16, 128
CENTRES, DROPPED = 32, 4  # in each member
ROWS_PER_CENTRE = 3
WHOLE_SHARE = 0.25  # of the score, for the one Gaussian
_MIDDLE = slice(MEMBERS // 2 - 1, MEMBERS // 2 + 1)  # the two whose mean is the median
_FEW_ROWS = 3 * SAMPLE_ROWS
_ALARMS = 200  # the flagged rows that settle a threshold, to within about 7% of its rate
_DRAWN_MEMBERS = 4  # enough for a picture
_FARTHEST = 1e100  # in widths, so that a square stays finite


@register_variant("anomaly", "n_components", lambda k: k == "auto")
class MixtureBag(Anomaly):
    """The Gaussian of `Anomaly`, with its parameters and its J, and a bag of mixtures beside it.

    The Gaussian sees broken correlations, which round ones miss. Minimising J on all rows would
    undo the sampling, so the bag is fitted after the last step, whatever the optimizer.

    Args:
        n_features: n.
        n_classes: Not used.
        **options: Those of `Anomaly`, with `n_components="auto"`.

    Examples:
        >>> from thetalab.optim import Rows
        >>> from thetalab.training.fit import fit
        >>> groups = torch.cat([torch.randn(100, 1) - 20, torch.randn(100, 1) + 20])
        >>> result = fit(model := MixtureBag(1, n_components="auto"), Rows.of(groups))
        >>> model.predict(torch.tensor([[-20.0], [0], [20]]))
        tensor([0, 1, 0])
    """

    tail = 2.0  # distances from the nearest centre have a longer one than a Gaussian's

    #: The one Gaussian's part of the score. It has none where the rows are too few to fit it.
    share: Tensor

    def __init__(self, n_features: int, n_classes: int | None = None, **options: Any) -> None:
        super().__init__(n_features, n_classes, **options)
        self.bag = Bag(n_features)
        self.register_buffer("share", self.peak.new_tensor(WHOLE_SHARE))

    def distances(self, x: Matrix) -> Tensor:
        u = self.standardised(x)
        return self._blend(self._squares(u - self.shift).sum(1), self.bag.distances(u))

    def contributions(self, x: Matrix) -> Tensor:
        u = self.standardised(x)
        return self._blend(self._squares(u - self.shift), self.bag.contributions(u))

    def components(self) -> list[Component]:
        parts = (self.share, super().components()), (1 - self.share, self.bag.components())
        return [(part * share, mean, cov) for part, found in parts for share, mean, cov in found]

    @torch.no_grad()
    def conclude(self, x: Matrix, y: Tensor | None, weight: Tensor | None) -> None:
        if weight is not None and not weight.all():
            x, weight = x[torch.where(weight > 0)[0]], weight[weight > 0]
        self.share.fill_(WHOLE_SHARE if len(x) >= ROWS_PER_FEATURE * self.n_features else 0)
        samples, ends = self._samples(x, weight), self.standardised(torch.stack(column_ends(x)))
        self.bag.fit_widths(samples, ends[1] - ends[0], self.indicators.to(samples.device))
        self.bag.fit_centres(samples, len(x))
        self.bag.fit_variance(samples, self.floor)

        if len(x) > (enough := max(int(_ALARMS / self.false_alarm_rate), self.rows_needed())):
            fixed = torch.Generator().manual_seed(0)  # so a resumed fit draws the same
            draws = torch.rand(enough, dtype=torch.float64, generator=fixed)
            x, weight = x[drawn_rows(draws.to(x.device), len(x), weight)], None
        super().conclude(x, y, weight)
        peak = self._blend(self.peak, self.bag.peak() - self.scale.log().sum())
        self.peak, self.threshold = peak, self.threshold + (peak - self.peak)

    def rows_needed(self) -> int:
        return max(super().rows_needed() if self.share else 0, _FEW_ROWS)

    def distances_after_fit(self, x: Matrix, weight: Tensor | None, new: Matrix) -> Tensor:
        """Unless rows are few, each is in too few samples to sway the median, and the bag stays."""
        bag = self.bag
        if len(x) < _FEW_ROWS:
            bag = copy.deepcopy(bag)
            bag.fit_centres(self._samples(x, weight), len(x))
        blocks = row_blocks(new, self.working_width(new))
        found = torch.cat([bag.distances(self.standardised(new[rows])) for rows in blocks])
        if not self.share:
            return found
        return self._blend(super().distances_after_fit(x, weight, new), found)

    def working_width(self, x: Matrix) -> int:
        return 3 * super().working_width(x) + 4 * MEMBERS * CENTRES

    def _samples(self, x: Matrix, weight: Tensor | None) -> Tensor:
        """u of each member's rows, (members, rows, n)."""
        u = self.standardised(x[drawn_rows(self.bag.draws.flatten(), len(x), weight)])
        return u.view(MEMBERS, SAMPLE_ROWS, -1)

    def _blend(self, whole: Tensor, bag: Tensor) -> Tensor:
        return self.share * whole.clamp(max=_FARTHEST**2) + (1 - self.share) * bag


class Bag(nn.Module):
    """Mixtures of v = (u − origin)/widths, whose Gaussians all have one `variance`."""

    #: Where each member's rows lie along the training rows' total weight, from 0 to 1.
    draws: Tensor
    origin: Tensor
    widths: Tensor
    #: (members, centres, n)
    centres: Tensor
    variance: Tensor

    def __init__(self, n_features: int) -> None:
        super().__init__()
        noise = torch.rand(2, MEMBERS, SAMPLE_ROWS, dtype=torch.float64, generator=generator())
        # One draw from each equal stretch of the rows, in a random order, so that few repeat.
        self.register_buffer("draws", (noise[0].argsort() + noise[1]) / SAMPLE_ROWS)
        self.register_buffer("origin", noise.new_zeros(n_features))
        self.register_buffer("widths", noise.new_ones(n_features))
        self.register_buffer("centres", noise.new_zeros(MEMBERS, CENTRES - DROPPED, n_features))
        self.register_buffer("variance", noise.new_ones(()))

    def fit_widths(self, samples: Tensor, ranges: Tensor, indicators: Tensor) -> None:
        """A third of each range. In standard deviations, any rare value would look remote."""
        self.origin = samples[0].sort(0).values[SAMPLE_ROWS // 2].clone()
        usual = (samples.amax(1) - samples.amin(1)).sort(0).values[MEMBERS // 2]
        ranges = ranges.minimum(10 * usual).where(usual > 0, ranges)  # despite a gross outlier
        self.widths = (ranges / 3).where(ranges > 0, 1 / 3).masked_fill(indicators, 1)

    def fit_centres(self, samples: Tensor, m: int) -> None:
        """Each is the mean of a row and its nearest in the sample, so that no row is stored."""
        v = self._scaled(samples)
        repeats = max(1, SAMPLE_ROWS / m)  # of each of the m rows in a sample
        count = min(math.ceil(ROWS_PER_CENTRE * repeats), SAMPLE_ROWS)
        gaps = _gaps(v[:, :CENTRES], v)
        near = gaps.topk(count, largest=False).indices
        centres = v.new_zeros(gaps.shape).scatter(2, near, 1 / count) @ v
        # A group with at most DROPPED centres has to look outside itself for so many neighbours.
        isolation = _gaps(centres, centres).sort().values[..., DROPPED]
        kept = isolation.argsort(stable=True)[:, :-DROPPED]
        self.centres = centres.take_along_dim(kept[..., None], 1)

    def fit_variance(self, samples: Tensor, floor: float) -> None:
        """That which puts the median row at a squared distance of n."""
        typical = self.distances(samples[:4].flatten(0, 1)).sort().values[2 * SAMPLE_ROWS]
        self.variance = (self.variance * typical / len(self.widths)).clamp(min=floor)

    def peak(self) -> Tensor:
        """log p(u) at a centre."""
        roots = self.widths * (2 * math.pi * self.variance).sqrt()
        return -roots.log().sum() - math.log(CENTRES - DROPPED)

    def distances(self, u: Tensor) -> Tensor:
        """Twice the fall of the members' median log p from the peak, (m,)."""
        v = self._scaled(u)
        middle = self._excess(v).amin(1).T.sort().values[:, _MIDDLE]
        return (middle.mean(1) + (v * v).sum(1)).clamp(min=0) / self.variance

    def contributions(self, u: Tensor) -> Tensor:
        """Each feature's part of those distances, (m, n)."""
        v = self._scaled(u)
        excess, nearest = self._excess(v).min(1)
        members = excess.argsort(0)[_MIDDLE]
        centres = self.centres[members, nearest.gather(0, members)]
        return (v - centres).square().mean(0) / self.variance

    def components(self) -> list[Component]:
        means = self.origin + self.widths * self.centres[:_DRAWN_MEMBERS].flatten(0, 1)
        share, variances = means.new_tensor(1 / len(means)), self.variance * self.widths.square()
        return [(share, mean, variances) for mean in means]

    def _scaled(self, u: Tensor) -> Tensor:
        return ((u - self.origin) / self.widths).clamp(-_FARTHEST, _FARTHEST)

    def _excess(self, v: Tensor) -> Tensor:
        """‖v − c‖² − ‖v‖² for each centre c, (members, centres, m), in one product."""
        c = self.centres.flatten(0, 1)
        found = torch.addmm((c * c).sum(1, keepdim=True), -2 * c, v.T)
        return found.view(MEMBERS, CENTRES - DROPPED, -1)


def _gaps(a: Tensor, b: Tensor) -> Tensor:
    """Distances in single precision, so that rounding seldom decides between equal ones."""
    return torch.cdist(a, b).float()
