"""Logs, roots and clipping, which draw in a long tail and make a column more Gaussian."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from thetalab.linalg.moments import column_ends, units_of
from thetalab.linalg.sparse import Matrix, SparseRows, dense_columns
from thetalab.weights import even_sample

KINDS = ("none", "log", "root", "clip")
TRANSFORMS = ("auto", "none", "log", "root", "tails")
SKEWED = 1.0  # the skew above which a transform is worth trying
#: Shares of the variance in the farthest twentieth of the rows. A Gaussian has 0.28.
LONG_TAIL, SHORT_TAIL = 0.5, 0.35
_SAMPLE = 5000
_MARGINS = 2.0 ** torch.arange(3, -13, -1)  # in standard deviations


class Unskew(nn.Module):
    """log(x + c) or √(x + c), with the c that leaves the least skew in the training rows.

    Below the lowest training value each goes on as a straight line, so any new value is finite.
    `wanted` maps a column to `log`, `root`, or `auto` for whichever helps, if either does. `tails`
    is for a column whose variance lies mostly in a few rows: a gentle log that ends
    this or, if none does, clipping.
    """

    #: For each column, an index into KINDS; its lowest training value; and lowest + c.
    #: A column is clipped between lowest and lowest + margin.
    kind: Tensor
    lowest: Tensor
    margin: Tensor

    def __init__(self, n_columns: int, wanted: Mapping[int, str]) -> None:
        super().__init__()
        self.wanted, self._columns = wanted, torch.tensor(sorted(wanted))
        self.register_buffer("kind", torch.zeros(n_columns, dtype=torch.long))
        self.register_buffer("lowest", torch.zeros(n_columns, dtype=torch.float64))
        self.register_buffer("margin", torch.ones(n_columns, dtype=torch.float64))

    def fit(self, x: Matrix, weight: Tensor | None = None) -> None:
        self.lowest = column_ends(x)[0].double()
        x, lowest = dense_columns(x, self._columns), self.lowest[self._columns]
        if weight is None:
            sample = x[:: max(1, len(x) // _SAMPLE)] - lowest
        else:
            sample = x[even_sample(weight.double().numpy(), _SAMPLE)] - lowest
        sample /= (units := units_of(sample.amax(0)))
        skews = skew(sample)
        for place, (column, wanted) in enumerate(sorted(self.wanted.items())):
            if wanted == "tails":
                self._shorten_tails(column, _counted(x[:, place], weight))
                continue
            heights = sample[:, place, None]
            # If most rows share the lowest value, no bend makes a bell of the column.
            promising = skews[place] > SKEWED and heights.median() > 0
            if heights.min() == heights.max() or (wanted == "auto" and not promising):
                continue
            margins = heights.std() * _MARGINS
            left = {
                kind: skew(_bend(heights, margins, kind)).abs()
                for kind in (("root", "log") if wanted == "auto" else (wanted,))
            }
            kind = min(left, key=lambda kind: float(left[kind].min()))
            if wanted != "auto" or left[kind].min() < skews[place] / 2:
                self.kind[column] = KINDS.index(kind)
                # Of margins that do equally well, the widest bends the column least.
                widest = margins[left[kind] <= left[kind].min() + 0.01][0]
                self.margin[column] = widest * units[place]

    def _shorten_tails(self, column: int, values: Tensor) -> None:
        if tail_share(values) <= LONG_TAIL:
            return
        heights = values - self.lowest[column]
        unit = units_of(heights.amax(0))
        margins = (heights / unit).std() * unit * _MARGINS.double()
        logs = ((c, _bend(heights, c, "log")) for c in margins)
        skews = {c: float(skew(bent).abs()) for c, bent in logs if tail_share(bent) <= SHORT_TAIL}
        if skews:
            self.kind[column] = KINDS.index("log")
            # The widest margin that is symmetric enough: a narrow one makes outliers of low values.
            self.margin[column] = min(skews, key=lambda c: max(skews[c], SKEWED / 2))
            return
        ranked, m = values.sort().values, len(values)
        low, lower, upper, high = ranked[[m // 20, m // 4, -1 - m // 4, -1 - m // 20]]
        reach = 3 * (upper - lower)  # Tukey's far fences
        low, high = low.minimum(lower - reach), high.maximum(upper + reach)
        if low == high:  # nearly all rows have one value, and the others must still differ from it
            low, high = (
                s.median() if len(s) else low for s in (ranked[ranked < low], ranked[ranked > low])
            )
        low, high = low.maximum(ranked[0]), high.minimum(ranked[-1])
        self.kind[column] = KINDS.index("clip")
        self.lowest[column], self.margin[column] = low, high - low

    def forward(self, x: Matrix) -> Matrix:
        if not isinstance(x, SparseRows):
            return self._bent(x, slice(None))
        (columns,) = torch.where(self.kind > 0)
        return x.with_columns(columns, self._bent(dense_columns(x, columns), columns))

    def _bent(self, x: Tensor, held: slice | Tensor) -> Tensor:
        """`held` says which of the columns x holds."""
        lowest, margin = self.lowest[held], self.margin[held]
        heights = x - lowest
        for kind, columns in self._groups():
            x = _bend(heights, margin, kind).to(x.dtype).where(columns[held], x)
        clipped = x.maximum(lowest).minimum(lowest + margin)
        return clipped.to(x.dtype).where(self.kind[held] == KINDS.index("clip"), x)

    def restore(self, x: Tensor) -> Tensor:
        for kind, columns in self._groups():
            start, slope = _tangent(self.margin, kind)
            heights = (x.exp() if kind == "log" else x.square()) - self.margin
            heights = heights.where(x >= start, (x - start) / slope)
            x = (heights + self.lowest).where(columns, x)
        return x

    def names(self, inputs: list[str]) -> list[str]:
        def name(column: str, kind: int, c: float) -> str:
            if KINDS[kind] == "clip":
                return f"clip({column})"
            shifted = f"{column} {'−' if c < 0 else '+'} {abs(c):.6g}"
            return f"{KINDS[kind]}({shifted})" if kind else column

        return list(map(name, inputs, self.kind.tolist(), (self.margin - self.lowest).tolist()))

    def _groups(self) -> list[tuple[str, Tensor]]:
        return [(kind, self.kind == KINDS.index(kind)) for kind in ("log", "root")]


def has_long_tail(values: Tensor, weight: Tensor | None = None) -> bool:
    return tail_share(_counted(values, weight)) > LONG_TAIL


def tail_share(values: Tensor) -> float:
    """The share of a column's variance in the twentieth of its rows farthest from the mean."""
    few = round(len(values) / 20) if len(values) >= 20 else 0
    values = values / units_of(values.abs().amax(0))
    squares = (values - values.mean()).square()
    return float((squares.topk(few, sorted=False).values.sum() / squares.sum()).nan_to_num())


def _counted(values: Tensor, weight: Tensor | None) -> Tensor:
    """Every row, as often as its weight says: a sample would miss the few that make a tail."""
    if weight is not None:
        values = values[even_sample(weight.double().numpy(), max(len(values), _SAMPLE))]
    return values.double()


def skew(x: Tensor) -> Tensor:
    """Each column's third moment in standard deviations, or 0 if it is constant."""
    x = x / units_of(x.abs().amax(0))
    spread, mean = torch.std_mean(x, dim=0, correction=0)
    return ((x - mean) / spread).pow(3).mean(0).nan_to_num()


def _bend(heights: Tensor, margin: Tensor, kind: str) -> Tensor:
    above = heights.clamp(min=0) + margin
    bent = above.log() if kind == "log" else above.sqrt()
    return bent + heights.clamp(max=0) * _tangent(margin, kind)[1]


def _tangent(margin: Tensor, kind: str) -> tuple[Tensor, Tensor]:
    """The value and the slope at the lowest training value."""
    return (margin.log(), 1 / margin) if kind == "log" else (margin.sqrt(), margin.rsqrt() / 2)
