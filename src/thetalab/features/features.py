"""The transforms between encoded columns and the model, in order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from thetalab.errors import UserError, unknown
from thetalab.features.bins import Bins
from thetalab.features.polynomial import Polynomial
from thetalab.features.pretrained import DEFAULT_NETWORK
from thetalab.features.scale import Scale
from thetalab.features.unskew import TRANSFORMS, Unskew
from thetalab.linalg.ramps import Ramps, suits_ramps
from thetalab.linalg.scatter import mean_row
from thetalab.linalg.sparse import Matrix, SparseRows, side_by_side
from thetalab.linalg.spectrum import Size, check_fits, checked_size, principal_axes
from thetalab.models.pca import project

SCALES = ("standard", "range", "none")
MAX_EXPANDED_VALUES = 2**28  # rows × polynomial terms, or × ramps: 2 GiB in float64


class Project(nn.Module):
    """Replaces the columns by their coordinates along the training rows' principal axes."""

    mean: Tensor
    axes: Tensor

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = size
        self.register_buffer("mean", torch.empty(0, dtype=torch.float64))
        self.register_buffer("axes", torch.empty(0, 0, dtype=torch.float64))

    def fit(self, x: Matrix, weight: Tensor | None = None) -> None:
        check_fits("features.pca", self.size, x)
        self.mean = mean_row(x, weight).to(x.dtype).double()
        self.axes = principal_axes(x, weight, self.mean, self.size).axes.contiguous()

    def forward(self, x: Matrix) -> Tensor:
        return project(x, self.mean.to(x.dtype), self.axes.to(x.dtype))

    def restore(self, z: Tensor) -> Tensor:
        return z @ self.axes + self.mean

    def undo(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """The same linear function, of the columns."""
        weight = weight @ self.axes
        return weight, bias - weight @ self.mean


@dataclass(frozen=True)
class FeatureOptions:
    """The settings under `features` in a config."""

    #: None is `standard` for a table and `none` for images.
    scale: str | None = None
    degree: int = 1
    #: A number of principal components, or a share of the variance.
    pca: int | float | None = None
    #: One of TRANSFORMS for every quantity, or a list of `column:transform`.
    transform: str | list[str] | None = None
    #: The most ramps that a quantity gets. 0 is none, and so is None for all but an ensemble.
    bins: int | None = None
    #: A frozen network whose features take the place of pixels: true, or its name in timm.
    pretrained: bool | str | None = None

    def __post_init__(self) -> None:
        if self.scale not in (None, *SCALES):
            raise unknown("features.scale", self.scale, SCALES)
        if not isinstance(self.degree, int) or self.degree < 1:
            raise UserError(f"features.degree must be a whole number from 1, not {self.degree!r}.")
        if self.bins not in (None, 0) and (type(self.bins) is not int or self.bins < 2):
            raise UserError(f"features.bins must be 0 or a whole number from 2, not {self.bins!r}.")
        if not isinstance(self.pretrained, bool | str | None):
            raise UserError(
                f"features.pretrained must be true or a network's name, not {self.pretrained!r}."
            )
        checked_size("features.pca", self.pca)
        for kind in self.transforms().values():
            if kind not in TRANSFORMS:
                raise unknown("features.transform", kind, TRANSFORMS)

    @property
    def network(self) -> str | None:
        return DEFAULT_NETWORK if self.pretrained is True else self.pretrained or None

    def transforms(self) -> dict[str, str]:
        """By column name, where the empty name stands for every quantity."""
        if self.transform is None:
            return {}
        entries = self.transform if isinstance(self.transform, list) else [self.transform]
        return {name: kind for name, _, kind in (str(entry).rpartition(":") for entry in entries)}


class Features(nn.Module):
    """Logs and roots, polynomial terms, scaling, bins, then PCA. Only PCA touches indicators.

    `names` gives the columns' names, and is called only if an option mentions one. `trends` are
    the positions of the quantities that move with time, and `seasonal` those of them whose
    season has features of its own.
    """

    def __init__(
        self,
        options: FeatureOptions,
        quantities: list[bool],
        names: Callable[[], list[str]] = list,
        trends: Sequence[int] = (),
        seasonal: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.options, self.n_inputs = options, len(quantities)
        columns = [j for j, is_quantity in enumerate(quantities) if is_quantity]
        wanted = _wanted_transforms(options, columns, names)
        self.unskew = Unskew(self.n_inputs, wanted) if wanted else None
        self.polynomial = None
        if columns and options.degree > 1:
            self.polynomial = Polynomial(self.n_inputs, columns, options.degree, trends)
        terms = 0 if self.polynomial is None else len(self.polynomial.terms)
        self._scaled = torch.tensor(quantities + [True] * terms)
        self.scale = None if options.scale == "none" else Scale(len(self._scaled))
        self.bins = Bins(columns, options.bins, seasonal) if columns and options.bins else None
        size = checked_size("features.pca", options.pca)
        self.pca = None if size is None else Project(size)

    @property
    def width(self) -> int:
        """The most columns that any step holds."""
        return len(self._scaled) + (0 if self.bins is None else len(self.bins))

    def fit_transform(
        self, x: Matrix, centre: bool = True, weight: Tensor | None = None, short: bool = False
    ) -> Matrix:
        """Learn the transforms from the training rows. Sparse rows stay sparse."""
        if weight is not None and not weight.all():
            (present,) = torch.where(weight > 0)
            self.fit_transform(x[present], centre, weight[present], short)
            return self(x, short)
        filled = self.width if isinstance(x, Tensor) else self.width - self.n_inputs
        if self.polynomial is not None and len(x) * filled > MAX_EXPANDED_VALUES:
            raise UserError(
                f"{len(x):,} rows of {filled:,} polynomial terms are past the limit of "
                f"{MAX_EXPANDED_VALUES:,} values. Lower features.degree."
            )
        if self.pca is not None and not centre:
            raise UserError("This model needs values of 0 or more. Leave features.pca out.")
        if self.unskew is not None:
            if isinstance(x, SparseRows) and len(x) * len(self.unskew.wanted) > MAX_EXPANDED_VALUES:
                raise UserError(
                    f"Logs and roots of {len(self.unskew.wanted):,} sparse columns are past the "
                    f"limit of {MAX_EXPANDED_VALUES:,} values. Name fewer in features.transform."
                )
            self.unskew.fit(x, weight)
            x = self.unskew(x)
        if self.polynomial is not None:
            self.polynomial.fit(x, weight, centre)
        terms = self._expand(x)
        if self.scale is not None:
            self.scale.fit(terms, weight, self.options.scale == "range", self._scaled, centre)
            terms = self.scale(terms)
        if self.bins is not None:
            self.bins.fit(x, weight)
            is_short = short and self._has_short_form(x)
            if len(x) * len(self.bins) > MAX_EXPANDED_VALUES and not is_short:
                raise UserError(
                    f"{len(x):,} rows of {len(self.bins):,} ramps are past the limit of "
                    f"{MAX_EXPANDED_VALUES:,} values. Lower features.bins."
                )
        x = self._with_ramps(terms, x, short)
        if self.pca is not None:
            self.pca.fit(x, weight)
            x = self.pca(x)
        return x

    def forward(self, x: Matrix, short: bool = False) -> Matrix:
        """`short` leaves it to `ramps_for(x)`, if that is not None, to make the ramps."""
        x = x if self.unskew is None else self.unskew(x)
        terms = self._expand(x)
        x = self._with_ramps(terms if self.scale is None else self.scale(terms), x, short)
        return x if self.pca is None else self.pca(x)

    def ramps_for(self, x: Matrix) -> Ramps | None:
        """Ramps are many times the size of their columns, so they are best made for each batch."""
        if self.bins is None or not self._has_short_form(x):
            return None
        return Ramps(len(self._scaled), self.bins.counts())

    def restore(self, x: Tensor) -> Tensor:
        """Transformed rows back in the columns' original units, less whatever PCA dropped."""
        x = x.detach().cpu().double()
        x = x if self.pca is None else self.pca.restore(x)
        x = x[:, : len(self._scaled)]
        x = x if self.scale is None else x * self.scale.spread + self.scale.mean
        x = x[:, : self.n_inputs]
        return x if self.unskew is None else self.unskew.restore(x)

    def names(self, inputs: list[str]) -> list[str]:
        """The names that go with the weights that `undo` returns."""
        inputs = inputs if self.unskew is None else self.unskew.names(inputs)
        terms = inputs if self.polynomial is None else self.polynomial.names(inputs)
        return terms if self.bins is None else terms + self.bins.names(inputs)

    def output_names(self, inputs: list[str]) -> list[str]:
        """The names of the columns that the model sees."""
        return self.names(inputs) if self.pca is None else component_names(len(self.pca.axes))

    def undo(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """A linear model's coefficients, in the columns' original units."""
        weight, bias = (part.detach().cpu().double() for part in (weight, bias))
        if self.pca is not None:
            weight, bias = self.pca.undo(weight, bias)
        weight, of_ramps = weight.tensor_split([len(self._scaled)], 1)
        for step in (self.scale, self.polynomial):
            if step is not None:
                weight, bias = step.undo(weight, bias)
        return torch.cat([weight, of_ramps], 1), bias

    def _has_short_form(self, x: Matrix) -> bool:
        return bool(self.bins) and self.pca is None and suits_ramps(x)

    def _with_ramps(self, terms: Matrix, x: Matrix, short: bool) -> Matrix:
        if self.bins is None:
            return terms
        if short and self._has_short_form(x):
            return side_by_side(terms, self.bins.positions(x))
        return side_by_side(terms, self.bins(x))

    def _expand(self, x: Matrix) -> Matrix:
        if self.polynomial is None:
            return x
        terms = self.polynomial(x)
        values = terms.values if isinstance(terms, SparseRows) else terms
        if not torch.compiler.is_exporting() and not values.isfinite().all():
            raise UserError("The polynomial terms overflow. Lower features.degree.")
        return terms


def component_names(count: int) -> list[str]:
    return [f"pc_{number}" for number in range(1, count + 1)]


def _wanted_transforms(
    options: FeatureOptions, columns: list[int], names: Callable[[], list[str]]
) -> dict[int, str]:
    given = options.transforms()
    wanted = dict.fromkeys(columns, given.pop("", "none"))
    if given:
        every = names()
        places = {every[j]: j for j in columns}
        for name, kind in given.items():
            if name not in places:
                raise unknown("number column in features.transform", name, places)
            wanted[places[name]] = kind
    return {column: kind for column, kind in wanted.items() if kind != "none"}
