"""Polynomial terms."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import combinations_with_replacement, product

import torch
from torch import Tensor, nn

from thetalab.errors import UserError
from thetalab.linalg.moments import column_ends, column_spreads, units_of
from thetalab.linalg.sparse import Matrix, dense_columns, side_by_side

MAX_TERMS = 20_000
MAX_DEGREE = 50
_FAR_FROM_ZERO = 3  # standard deviations
_SAFE_EXPONENT = 250  # of a term, leaving room for new rows and for its coefficient


def term_count(n_columns: int, degree: int) -> int:
    """How many products of two or more columns there are, refused above the limit."""
    count = math.comb(n_columns + min(degree, MAX_DEGREE), n_columns) - 1 - n_columns
    if degree > MAX_DEGREE or count > MAX_TERMS:
        raise UserError(
            f"features.degree={degree} on {n_columns:,} number columns is past the limit of "
            f"{MAX_TERMS:,} polynomial terms and degree {MAX_DEGREE}. Lower the degree, or keep "
            "fewer columns with data.features."
        )
    return count


class Polynomial(nn.Module):
    """Appends every product of 2 to `degree` of the given columns, lowest degree first.

    The powers of a column far from 0 are nearly collinear, so that rounding or a penalty leaves
    only a straight line. Such a column enters the products less its mean, which spans the same
    polynomials. A column in `trends` moves with time: it gets only its own powers, and they stay
    level past the training rows' range.
    """

    origin: Tensor
    #: The trends' lowest and highest training values, (2, len(trends)).
    bounds: Tensor
    #: What a column is divided by in the products: 1, unless they would leave float64's range.
    unit: Tensor

    def __init__(
        self, n_columns: int, columns: list[int], degree: int, trends: Sequence[int] = ()
    ) -> None:
        super().__init__()
        self.trends = [j for j in columns if j in trends]
        others = [j for j in columns if j not in trends]
        term_count(len(others), degree)
        by_degree = [
            [*combinations_with_replacement(others, d), *((j,) * d for j in self.trends)]
            for d in range(2, degree + 1)
        ]
        self.terms = [term for terms in by_degree for term in terms]
        self._columns = torch.tensor(columns)
        #: For each degree, and for the trends: their places among those columns.
        self._factors = [torch.bucketize(torch.tensor(t), self._columns).T for t in by_degree]
        self._trends = [columns.index(j) for j in self.trends]
        self.register_buffer("origin", torch.zeros(n_columns, dtype=torch.float64))
        self.register_buffer("bounds", torch.zeros(2, len(self.trends), dtype=torch.float64))
        self.register_buffer("unit", torch.ones(n_columns, dtype=torch.float64))

    def fit(self, x: Matrix, weight: Tensor | None, centre: bool) -> None:
        """Without `centre`, the origin is the lowest value, so that no term turns negative."""
        low, high = column_ends(x)
        mean, spread = column_spreads(x, weight, (low, high))
        far = mean.abs() > _FAR_FROM_ZERO * spread
        far[self.trends] = True  # so that the slope which goes on is that of the middle
        self.origin = (mean if centre else low).to(x.dtype).double().where(far, 0)
        self.bounds = torch.stack([low, high])[:, self.trends].double()
        self.unit = units_of(high.maximum(-low), _SAFE_EXPONENT / len(self.terms[-1]))

    def forward(self, x: Matrix) -> Matrix:
        origin, unit = (part[self._columns].to(x.dtype) for part in (self.origin, self.unit))
        u = dense_columns(x, self._columns)
        u[:, self._trends] = u[:, self._trends].clamp(*self.bounds.to(x.dtype))
        u = (u - origin) / unit
        products = [math.prod(u[:, column] for column in factors) for factors in self._factors]
        return side_by_side(x, torch.cat([*map(torch.as_tensor, products)], dim=1))

    def undo(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """The same polynomial in powers of x itself, by multiplying out each (x − origin)ᵖ.

        The products keep their `unit`, as their coefficients could not be written without it.
        """
        origin = (self.origin / self.unit).tolist()
        places = {
            t: i for i, t in enumerate([*((j,) for j in range(len(origin))), *self.terms, ()])
        }
        entries = [(j, j, unit) for j, unit in enumerate(self.unit.tolist())]
        for term in self.terms:
            expansions = [
                [((j,) * q, math.comb(p, q) * (-origin[j]) ** (p - q)) for q in range(p + 1)]
                for j, p in Counter(term).items()
            ]
            for parts in product(*([part for part in e if part[1]] for e in expansions)):
                powers, factors = zip(*parts, strict=True)
                entries.append((places[sum(powers, ())], places[term], math.prod(factors)))
        targets, sources, factors = zip(*entries, strict=True)
        spread = weight[:, list(sources)] * weight.new_tensor(factors)
        raw = weight.new_zeros(len(weight), len(places))
        raw.index_add_(1, torch.tensor(targets), spread)
        raw[:, : len(origin)] /= self.unit
        return raw[:, :-1], bias + raw[:, -1]

    def names(self, inputs: list[str]) -> list[str]:
        units = zip(inputs, self.unit.tolist(), strict=True)
        factors = [column if unit == 1 else f"({column}/{unit:g})" for column, unit in units]

        def name(term: tuple[int, ...]) -> str:
            powers = Counter(term).items()
            return " × ".join(factors[j] + (f"^{p}" if p > 1 else "") for j, p in powers)

        return inputs + [name(term) for term in self.terms]
