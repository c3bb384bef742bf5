"""Collaborative filtering as matrix factorisation."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from thetalab.errors import UserError, unknown
from thetalab.models.base import Example, non_negative
from thetalab.models.factors import Factorisation, Factors, factor_count
from thetalab.models.ranking import Ranking
from thetalab.models.registry import register
from thetalab.randomness import drawing_from

FORMS = ("biases", "course")
RANKING_OPTIONS = ("n_factors", "l2", "confidence")
USUAL_L2 = 10.0


@register("collaborative")
class Collaborative(Factorisation):
    """J = (1/m) Σ ½(h − y)² + (λ/2m) (‖Θ‖² + ‖X‖² + ‖b‖²), summed over rated pairs only.

    h is μ + bᵤ + bᵢ + θᵤ·xᵢ or, in the course's form, μᵢ + θᵤ·xᵢ. A run chooses an option that is
    None on validation rows.

    Args:
        n_features: 2, as x is (m, 2): the index of a user, and that of an item.
        n_classes: None, as y, (m,), holds ratings.
        n_factors: The length of θᵤ and xᵢ.
        l2: λ.
        form: "biases" or "course".
        bias_l2: λ for the biases, if it differs.
        implicit: Moves the centre of the penalty from 0 to what a user's choice of items suggests,
            √(implicit/nᵤ) Σ cⱼ over the nᵤ items rated, and likewise for an item. The implicit
            factors cⱼ are learned, and penalised too.
        ranking: The options of a second model, which orders the lists, or False for none. It has
            a J of its own, and the task trains it apart.

    Examples:
        >>> model, x = Collaborative(n_factors=4), torch.tensor([[0, 0], [0, 1], [1, 2]])
        >>> model.prepare(x, torch.tensor([5.0, 1, 4]), None)  # makes Θ and X, as a fit does first
        >>> model.items.factors.shape, model(x).shape
        (torch.Size([3, 4]), torch.Size([3]))
    """

    mean: Tensor
    item_means: Tensor
    scale: Tensor

    def __init__(
        self,
        n_features: int = 2,
        n_classes: None = None,
        *,
        n_factors: int = 32,
        l2: float | None = None,
        form: str = "biases",
        bias_l2: float | None = None,
        implicit: float | None = None,
        ranking: Mapping[str, Any] | bool | None = None,
    ) -> None:
        if form not in FORMS:
            raise unknown("form", form, FORMS)
        if form == "course" and bias_l2 is not None:
            raise UserError("The course's form has no biases. Leave bias_l2 unset.")
        implicit = non_negative("implicit", 0 if implicit is None else implicit)
        super().__init__(n_features, form == "biases", implicit)
        self.n_factors, self.form = factor_count("n_factors", n_factors), form
        self.l2 = non_negative("l2", USUAL_L2 if l2 is None else l2)
        self.bias_l2 = self.l2 if bias_l2 is None else non_negative("bias_l2", bias_l2)
        self.ranking = _ranking(ranking, form)
        self.register_buffer("mean", torch.zeros(()))
        #: μᵢ in the course's form, and else μ for every item.
        self.register_buffer("item_means", torch.empty(0))
        #: The lowest and the highest training rating.
        self.register_buffer("scale", torch.zeros(2))

    def forward(self, x: Tensor) -> Tensor:
        (user, item), (has_user, has_item) = x.clamp(min=0).T, (x >= 0).T
        h = self.products(x) + self.item_levels().index_select(0, item).where(has_item, self.mean)
        return h if self.users.bias is None else h + self.users.bias[user] * has_user

    def item_levels(self) -> Tensor:
        """Each item's h for a user without ratings."""
        return self.item_means if self.items.bias is None else self.item_means + self.items.bias

    def loss(self, x: Tensor, y: Tensor) -> Tensor:  # type: ignore[override]
        return (self(x) - y.reshape(-1)).square() / 2

    def penalty(self) -> Tensor:
        sides = (self.users, self.items)
        users, items = (side.penalised().square().sum(0) @ self.ridge(side) for side in sides)
        return (users + items) / 2

    def hand_gradient(self, x: Tensor, y: Tensor, row_weight: Tensor) -> dict[str, Tensor]:
        """With E = (h − y) ⊙ R: ∂J/∂Θ = (1/m) (EX + λΘ), and ∂J/∂X = (1/m) (EᵀΘ + λX)."""
        user, item = x.long().T
        users, items = self.users, self.items
        error = (users.vectors[user] * items.vectors[item]).sum(1) + self.item_means[item] - y
        if users.bias is not None and items.bias is not None:
            error = error + users.bias[user] + items.bias[item]

        error, gradient = row_weight * error, {}
        for name, side, own, other, partner in (
            ("users", users, user, item, items),
            ("items", items, item, user, users),
        ):
            k = side.factors.shape[1]
            values: Tensor = side.factors
            inputs, l2 = partner.vectors[other, :k], [self.l2] * k
            if side.bias is not None:  # a bias is a factor whose partner is always 1
                values = torch.column_stack([values, side.bias])
                inputs, l2 = torch.column_stack([inputs, torch.ones_like(y)]), [*l2, self.bias_l2]
            ridge = y.new_tensor(l2)
            if side.implicit_factors is not None:
                share = (side.implicit / torch.bincount(own)[own].to(y.dtype)).sqrt()[:, None]
                values = values.index_add(0, own, -share * side.implicit_factors[other])
                gradient[f"{name}.implicit_factors"] = ridge * side.implicit_factors.index_add(
                    0, other, -share * values[own]
                )
            slope = (ridge * values).index_add(0, own, error[:, None] * inputs)
            gradient[f"{name}.factors"] = slope[:, :k]
            if side.bias is not None:
                gradient[f"{name}.bias"] = slope[:, k]
        return {name: slope / row_weight.sum() for name, slope in gradient.items()}

    def ridge(self, side: Factors) -> Tensor:
        """λ for each column of `side.learned()`."""
        biases = [] if side.bias is None else [self.bias_l2]
        return self.mean.new_tensor([self.l2] * side.factors.shape[1] + biases)

    def predict(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return self(x).clamp(*self.scale)

    def new_user(self, items: Tensor, ratings: Tensor) -> tuple[Tensor, Tensor]:
        """The θ and b that minimise J for one more user, with everything else fixed."""
        users = self.users
        k, ridge = users.factors.shape[1], self.ridge(users).double()
        design = F.pad(self.items.vectors[items].double(), (0, len(ridge) - k), value=1.0)
        expected = torch.zeros_like(ridge)
        if users.implicit_factors is not None and len(items):
            expected += users.implicit_factors[items].sum(0) * math.sqrt(
                users.implicit / len(items)
            )
        errors = ratings - self.item_levels()[items] - design @ expected
        inverse = torch.linalg.pinv(design.T @ design + ridge.diag(), hermitian=True)
        values = (expected + inverse @ (design.T @ errors)).to(self.mean.dtype)
        return values[:k], values[k:].sum()

    def prepare(self, x: Tensor, y: Tensor, weight: Tensor | None) -> None:  # type: ignore[override]
        self.to(y.dtype)
        with torch.no_grad():  # a model that goes on with new pairs follows what they suggest
            before = [(side, side.expected()) for side in (self.users, self.items)]
            self.link(x)
            for side, old in before:
                if old is not None and (new := side.expected()) is not None:
                    side.move(new - old)
        n_users, n_items = len(self.users.counts), len(self.items.counts)
        shares = torch.ones_like(y) if weight is None else weight
        self.mean = (shares * y).sum(dtype=torch.float64).div(shares.double().sum()).to(y.dtype)
        self.scale = torch.stack(y[shares > 0].aminmax())
        self.item_means = self.mean.repeat(n_items)
        if self.form == "course":
            both = torch.column_stack([shares * y, shares]).double()[self.items.order]
            sums = torch.segment_reduce(both, "sum", offsets=self.items.starts, initial=0)
            self.item_means = (sums[:, 0] / sums[:, 1]).to(y.dtype).where(sums[:, 1] > 0, self.mean)
        if not self.users.factors.numel():
            self.check_room(copies=8)
            spread = 0.05 * float(y.std(correction=0)) ** 0.5
            self.users.initialise(self.n_factors, n_items, spread)
            self.items.initialise(self.n_factors, n_users, spread)

    def parameter_scales(self, x: Tensor) -> dict[str, Tensor]:  # type: ignore[override]
        """√(m / curvature): a step of 1 in these units suits rare and busy rows alike."""
        scales = {}
        for name, side, other in (
            ("users", self.users, self.items),
            ("items", self.items, self.users),
        ):
            counts = side.counts[:, None].to(self.mean.dtype)
            given = other.features.numel()
            bend = side.total(other.features.square()) if given else counts / 4
            scales[f"{name}.factors"] = bend[:, : side.factors.shape[1]] + self.l2
            scales[f"{name}.bias"] = counts[:, 0] + self.bias_l2
            scales[f"{name}.implicit_factors"] = self.l2 * (1 + other.total(side.reach().square()))
        return {name: (len(x) / bend.where(bend > 0, 1)).sqrt() for name, bend in scales.items()}

    @classmethod
    def examples(cls) -> Iterator[Example]:
        generator = torch.Generator().manual_seed(0)
        x = torch.cartesian_prod(torch.arange(4), torch.arange(5))
        x = x[torch.randperm(len(x), generator=generator)[:14]]
        y = torch.randint(6, (len(x),), generator=generator).double()
        features = torch.randn(6, 3, generator=generator)
        cases: list[dict[str, Any]] = [{"l2": 0.0}, {"l2": 1.5}, {"l2": 1.5, "implicit": 0.7}]
        cases = [{"form": form} | case for form in FORMS for case in cases]
        for options in [*cases, {"l2": 1.5, "bias_l2": 0.4}]:
            for given in (None, features):
                model = cls(n_factors=2, **options)
                model.describe(5, 6, given)  # the last user and the last item have no ratings
                with torch.no_grad(), drawing_from(generator):
                    model.prepare(x, y, None)
                    for parameter in model.parameters():
                        parameter.normal_(std=0.5, generator=generator)
                label = ", ".join(f"{name}={value}" for name, value in options.items())
                yield label + ("" if given is None else ", content-based"), model, x, y


def _ranking(options: object, form: str) -> Ranking | None:
    if options is None or isinstance(options, bool):
        return None
    if not isinstance(options, Mapping):
        raise UserError(f"ranking is a group of options, or false, not {options!r}.")
    for name, value in options.items():
        if name not in RANKING_OPTIONS:
            raise unknown("ranking option", name, RANKING_OPTIONS)
        if form == "course" and value is not None:
            raise UserError(f"The course's form lists by rating. Leave ranking.{name} unset.")
    return None if form == "course" else Ranking(**options, rated=True)
