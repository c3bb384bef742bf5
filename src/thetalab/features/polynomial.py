"""Polynomial terms."""

import math
from collections import Counter
from itertools import combinations_with_replacement

import torch
from torch import Tensor, nn

from thetalab.errors import UserError

MAX_TERMS = 20_000
MAX_DEGREE = 50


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
    """Appends every product of 2 to `degree` of the given columns, lowest degree first."""

    def __init__(self, columns: list[int], degree: int) -> None:
        super().__init__()
        term_count(len(columns), degree)
        self.terms_by_degree = [
            list(combinations_with_replacement(columns, d)) for d in range(2, degree + 1) if columns
        ]
        self._factors = [torch.tensor(terms).T for terms in self.terms_by_degree]

    def forward(self, x: Tensor) -> Tensor:
        products = [math.prod(x[:, column] for column in factors) for factors in self._factors]
        return torch.cat([x, *map(torch.as_tensor, products)], dim=1)

    def names(self, inputs: list[str]) -> list[str]:
        def name(term: tuple[int, ...]) -> str:
            powers = Counter(term).items()
            return " × ".join(inputs[j] + (f"^{p}" if p > 1 else "") for j, p in powers)

        return inputs + [name(term) for terms in self.terms_by_degree for term in terms]
