"""The transforms between encoded columns and the model, in order."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from thetalab.errors import UserError, unknown
from thetalab.features.polynomial import Polynomial, term_count
from thetalab.features.scale import Scale
from thetalab.models.sparse import Matrix, SparseRows

SCALES = ("standard", "range", "none")
MAX_EXPANDED_VALUES = 2**28  # rows × polynomial terms: 2 GiB in float64


@dataclass(frozen=True)
class FeatureOptions:
    """The settings under `features` in a config."""

    #: None is `standard` for a table and `none` for images.
    scale: str | None = None
    degree: int = 1
    pca: int | float | None = None

    def __post_init__(self) -> None:
        if self.scale not in (None, *SCALES):
            raise unknown("features.scale", self.scale, SCALES)
        if not isinstance(self.degree, int) or self.degree < 1:
            raise UserError(f"features.degree must be a whole number from 1, not {self.degree!r}.")


class Features(nn.Module):
    """Polynomial terms, then scaling. Both touch quantities only, and leave indicators alone."""

    def __init__(self, options: FeatureOptions, quantities: list[bool]) -> None:
        super().__init__()
        self.options = options
        columns = [j for j, is_quantity in enumerate(quantities) if is_quantity]
        terms = term_count(len(columns), options.degree)
        self.polynomial = Polynomial(columns, options.degree) if terms else None
        self._scaled = torch.tensor(quantities + [True] * terms)
        self.scale = None if options.scale == "none" else Scale(len(self._scaled))

    @property
    def width(self) -> int:
        """The most columns that any step holds."""
        return len(self._scaled)

    def fit_transform(self, x: Matrix, centre: bool = True) -> Matrix:
        """Learn the transforms from the training rows. Sparse rows are never centred."""
        if self.polynomial is not None and len(x) * self.width > MAX_EXPANDED_VALUES:
            raise UserError(
                f"{len(x):,} rows of {self.width:,} polynomial terms are past the limit of "
                f"{MAX_EXPANDED_VALUES:,} values. Lower features.degree."
            )
        x = self._expand(x)
        if self.scale is None:
            return x
        centre = centre and not isinstance(x, SparseRows)
        self.scale.fit(x, self.options.scale == "range", self._scaled, centre)
        return self.scale(x)

    def forward(self, x: Matrix) -> Matrix:
        x = self._expand(x)
        return x if self.scale is None else self.scale(x)

    def names(self, inputs: list[str]) -> list[str]:
        """The names that go with the weights that `undo` returns."""
        return inputs if self.polynomial is None else self.polynomial.names(inputs)

    def undo(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """A linear model's coefficients, in the columns' original units."""
        weight, bias = (part.detach().cpu().double() for part in (weight, bias))
        return (weight, bias) if self.scale is None else self.scale.undo(weight, bias)

    def _expand(self, x: Matrix) -> Matrix:
        if self.polynomial is None:
            return x
        if isinstance(x, SparseRows):
            raise UserError("Polynomial terms need dense data. Leave features.degree at 1.")
        terms = self.polynomial(x)
        if not terms.isfinite().all():
            raise UserError("The polynomial terms overflow. Lower features.degree.")
        return terms
