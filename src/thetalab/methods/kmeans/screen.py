"""Exact nearest centroids for a k-means step, without reading most of the rows."""

from collections.abc import Callable

import torch
from torch import Tensor

from thetalab.linalg.moments import row_blocks
from thetalab.linalg.nearest import (
    Nearest,
    clear_winner,
    middle_row,
    places_of,
    rounding,
    scores_of,
)
from thetalab.linalg.products import linear
from thetalab.linalg.sparse import Matrix, SparseRows

_WORTHWHILE = 2**28  # multiplications in a plain step
_MANY_ROWS = 5000
_MAX_SCORES = 2**27
_FLOAT = torch.finfo(torch.float32)


def screen_for(x: Matrix, k: int) -> Callable[[Tensor], Tensor]:
    """A function from each step's centroids to the rows' clusters."""
    m, n = x.shape
    if isinstance(x, Tensor) and not x.is_cuda and k > 1:  # a GPU is quicker to read every row
        if n >= 4 * k >= 32 and m * n * k >= _WORTHWHILE and m * k <= _MAX_SCORES:
            return SpanScreen(x)
        if m >= _MANY_ROWS:
            return MarginScreen(x)
    return lambda centroids: Nearest(centroids)(x)


class MarginScreen:
    """Keeps how much nearer each row is to its centroid than to the next, as Hamerly does.

    A step takes at most its own centroid's move and the longest move off that margin, and the row
    is read again when none is left. That is done in float32, and only to confirm its cluster: the
    few rows that it does not confirm are ranked exactly.
    """

    def __init__(self, x: Tensor) -> None:
        self.x, self._origin = x, middle_row(x)
        self._squares = torch.empty(len(x), dtype=torch.float32)
        for rows in row_blocks(x, 16 * x.shape[1]):
            self._squares[rows] = torch.linalg.vector_norm(x[rows] - self._origin, dim=1).square_()
        self._margins = torch.zeros(len(x), dtype=torch.float32)
        self._centroids: Tensor | None = None

    def __call__(self, centroids: Tensor) -> Tensor:
        x, nearest, before = self.x, Nearest(centroids), self._centroids
        self._centroids = centroids - self._origin.double()
        if before is None:
            self._labels = nearest(x)
            return self._labels.clone()
        moves = (self._centroids - before).norm(dim=1)
        # No margin is wider than two centroids lie apart, which bounds the rounding here.
        lost = moves + moves.max() + 8 * _FLOAT.eps * (before.norm(dim=1).max() + moves.max())
        self._margins -= lost.float().index_select(0, self._labels)
        doubtful = places_of(self._margins <= 0)
        weight, bias = -2 * self._centroids.float(), self._centroids.square().sum(1).float()
        found = torch.empty(len(doubtful), dtype=torch.float32)
        for block in row_blocks(doubtful, 4 * nearest.width(x)):
            found[block] = self._measure(doubtful[block], weight, bias)
        self._margins.scatter_(0, doubtful, found.nan_to_num_(0, 0, 0).clamp_(min=0))
        close = doubtful[places_of(found == 0)]
        for block in row_blocks(close, x.shape[1]):
            self._labels[close[block]] = nearest(x.index_select(0, close[block]))
        return self._labels.clone()

    def _measure(self, rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """These rows' margins, less what rounding may have added."""
        centred = self.x.index_select(0, rows).sub_(self._origin).float()
        squares, places = self._squares.index_select(0, rows), self._labels.index_select(0, rows)
        slack = (squares + bias.max()).mul_(2 * rounding(centred)).add_(_FLOAT.tiny)
        scores = scores_of(centred, weight, bias)
        own, rival = _own_and_rival(scores, places[:, None])
        return rival.add_(squares).sub_(slack).sqrt_() - (own[:, 0] + squares).add_(slack).sqrt_()


def _own_and_rival(scores: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's score at its place, (m, 1), which is overwritten, and the lowest other, (m,)."""
    own = scores.gather(1, places)
    return own, scores.scatter_(1, places, torch.inf).amin(1)


class SpanScreen:
    """Keeps a lower bound on every score ‖c‖² − 2x·c, for rows of many features.

    Centroids move mostly within the span of where they stood after the first step. Each row is
    kept as its k coordinates z in that span and the length r of its remainder. With p and e the
    same two parts of a centroid's move, x·c changes by z·p, give or take r‖e‖. That is several
    times tighter than the triangle inequality, and one small product updates all the bounds.
    A row that they do not settle is multiplied only by the centroids that could still win.
    """

    def __init__(self, x: Tensor) -> None:
        self.x = x.contiguous()
        self._steps = 0

    def __call__(self, centroids: Tensor) -> Tensor:
        x = self.x
        self._steps += 1
        if self._steps == 1:
            return Nearest(centroids)(x)
        if self._steps == 2:
            self._describe(x, centroids)
        doubtful = places_of(~self._follow(x, centroids - self._origin.double()))
        close = [doubtful[:0]]
        for block in row_blocks(doubtful, 4 * len(centroids)):
            rows = doubtful[block]
            close.append(rows[~self._tighten(x, rows)])
        if len(rows := torch.cat(close)):
            self._labels[rows] = Nearest(centroids)(x[rows])
        return self._labels.clone()

    def _describe(self, x: Tensor, centroids: Tensor) -> None:
        """Find each row's (z, r, ‖x‖, 1), and from them its first scores."""
        m, k = len(x), len(centroids)
        self._origin = middle_row(centroids)
        self._adopt(centroids - self._origin.double())
        self._basis = torch.linalg.qr(self._centroids.T).Q  # (n, k)
        axes = self._basis.T.to(x.dtype).contiguous()
        weight, bias = (-2 * self._centroids @ self._basis).to(x.dtype), self._squares.to(x.dtype)

        self._rows, self._lower = x.new_ones(m, k + 3), x.new_empty(m, k)
        self._lengths = self._rows[:, k + 1]
        #: Each row's cluster, and how far its score there may lie above the lower bound.
        self._labels, self._excess = torch.empty(m, dtype=torch.long), x.new_empty(m)
        every = torch.arange(m)
        for rows in row_blocks(x, 2 * x.shape[1]):
            centred = x[rows] - self._origin
            z, lengths = linear(centred, axes), torch.linalg.vector_norm(centred, dim=1)
            outside = lengths.square() * (1 + 4 * rounding(x)) - z.square().sum(1)
            self._rows[rows, :-1] = torch.column_stack([z, outside.sqrt(), lengths])
            slack = self._slack(lengths)
            self._record(every[rows], torch.addmm(bias, z, weight.T).sub_(slack[:, None]), slack)

    def _follow(self, x: Tensor, centroids: Tensor) -> Tensor:
        """Bring the bounds to these centroids, and say which rows surely keep their cluster."""
        move, squares = centroids - self._centroids, self._squares
        self._adopt(centroids)
        inside = move @ self._basis
        # What is not known of a score's change, in terms of a row's r, ‖x‖ and 1.
        noise = 2 * rounding(x) * move.norm(dim=1) + 4 * torch.finfo(x.dtype).eps * self._reach
        outside = 2 * (move - inside @ self._basis.T).norm(dim=1)
        doubt = torch.column_stack([outside, noise, noise * self._reach])
        change = torch.column_stack([-2 * inside, -doubt])
        change[:, -1] += self._squares - squares
        change, doubt = change.to(x.dtype), 2 * doubt.to(x.dtype)
        self._excess += (doubt.index_select(0, self._labels) * self._rows[:, -3:]).sum(1)

        sure = []
        for rows in row_blocks(x, 8 * len(move)):
            lower = self._lower[rows].add_(linear(self._rows[rows], change))
            places = self._labels[rows, None]
            own, rival = _own_and_rival(lower, places)
            lower.scatter_(1, places, own)
            sure.append(rival > own[:, 0] + self._excess[rows])
        return torch.cat(sure)

    def _tighten(self, x: Tensor, rows: Tensor) -> Tensor:
        """Compute the scores that could be these rows' lowest, and say which rows they settle."""
        lower, origin = self._lower.index_select(0, rows), self._origin.double()
        upper = lower.gather(1, self._labels[rows, None]) + self._excess[rows, None]
        which, cluster = torch.where(~(lower > upper))
        starts = torch.bincount(rows[which] + 1, minlength=len(x) + 1).cumsum(0)
        # The rows are read where they lie, so the origin goes into the bias and the slack.
        bias = (self._squares + 2 * self._centroids @ origin).to(x.dtype)
        slack = self._slack(self._lengths[rows] + 2 * float(origin.norm()))
        wanted = SparseRows(starts, cluster, bias[cluster] - slack[which], len(bias)).csr
        found = torch.sparse.sampled_addmm(wanted, x, self._centroids.to(x.dtype).T, alpha=-2)
        return self._record(rows, lower.index_put_((which, cluster), found.values()), slack)

    def _record(self, rows: Tensor, lower: Tensor, slack: Tensor) -> Tensor:
        """Take bounds, of which the lowest is tight, and say which rows they settle."""
        self._lower.index_copy_(0, rows, lower)
        labels, sure = clear_winner(lower, 2 * slack)
        self._labels[rows], self._excess[rows] = labels * sure, 2 * slack
        return sure

    def _slack(self, lengths: Tensor) -> Tensor:
        """How far rounding may move the scores of rows this long."""
        return rounding(self.x) * self._reach * (lengths + self._reach)

    def _adopt(self, centroids: Tensor) -> None:
        self._centroids, self._squares = centroids, centroids.square().sum(1)
        self._reach = float(self._squares.max().sqrt())
