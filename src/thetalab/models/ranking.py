"""Implicit feedback: matrix factorisation over all user-item pairs, with confidence weights.

With the score s = θᵤ·xᵢ, an observed pair pulls s to 1 with confidence c, and every pair pulls s
to 0 (Hu, Koren and Volinsky, in the form of Rendle et al.):

    J = (1/m) [ Σ_observed ½c(1 − s)² + ½ Σ_all s² + (λ/2) (Σ aᵤ‖θᵤ‖² + ‖X‖²) ]

The sum over all pairs is that of ΘᵀΘ ⊙ XᵀX, two small matrices. aᵤ = √(nᵤ/n̄) grows with the
user's nᵤ pairs. With E = c(s − 1) at the observed pairs and 0 elsewhere,

    ∂J/∂Θ = (1/m) (EX + ΘXᵀX + λa ⊙ Θ)        ∂J/∂X = (1/m) (EᵀΘ + XΘᵀΘ + λX)
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from thetalab.errors import UserError
from thetalab.models.base import Example, non_negative
from thetalab.models.factors import Factorisation, Factors, Habits, factor_count
from thetalab.models.registry import register
from thetalab.randomness import drawing_from, generator

USUAL_FACTORS, USUAL_CONFIDENCE, USUAL_L2 = 64, 4.0, 10.0
_NEGLIGIBLE = 1e-4  # the length of a θ whose scores are rounding error


@register("ranking")
class Ranking(Factorisation):
    """The score s of each pair. A run chooses `l2` and `confidence` on validation rows if None.

    Args:
        n_features: 2, as x is (m, 2): the index of a user, and that of an item.
        n_classes: None.
        n_factors: The length of θᵤ and xᵢ.
        l2: λ.
        confidence: c for a mean rating or a median amount.
        rated: Whether y, (m,), holds each pair's rating, and not its count or amount.

    Examples:
        >>> model, x = Ranking(n_factors=2), torch.tensor([[0, 0], [0, 1], [1, 2]])
        >>> model.prepare(x, torch.ones(3), None)  # makes Θ and X, as a fit does first
        >>> model.items.factors.shape, model(x).shape
        (torch.Size([3, 2]), torch.Size([3]))
    """

    centre: Tensor
    spread: Tensor
    serves_popularity: Tensor

    def __init__(
        self,
        n_features: int = 2,
        n_classes: None = None,
        *,
        n_factors: int | None = None,
        l2: float | None = None,
        confidence: float | None = None,
        rated: bool = False,
    ) -> None:
        super().__init__(n_features)
        self.rated = rated
        self.n_factors = factor_count(
            "ranking.n_factors", USUAL_FACTORS if n_factors is None else n_factors
        )
        self.l2 = non_negative("ranking.l2", USUAL_L2 if l2 is None else l2)
        self.confidence = non_negative(
            "ranking.confidence", USUAL_CONFIDENCE if confidence is None else confidence
        )
        if not self.confidence:
            raise UserError("ranking.confidence must be above 0, or no pair would count.")
        #: The ratings' mean and standard deviation, or else the median amount and 1.
        self.register_buffer("centre", torch.ones(()))
        self.register_buffer("spread", torch.ones(()))
        #: Set where the factors did no better on validation rows than the most popular items.
        self.register_buffer("serves_popularity", torch.tensor(False))
        self.habits = Habits()

    def forward(self, x: Tensor) -> Tensor:
        return self.products(x)

    def confidences(self, y: Tensor) -> Tensor:
        """c. A mean rating or a median amount gets `confidence`, whatever the units."""
        if self.rated:
            return self.confidence * (1 + ((y - self.centre) / self.spread).tanh())
        return self.confidence * (1 + y / self.centre).log2()

    def loss(self, x: Tensor, y: Tensor) -> Tensor:  # type: ignore[override]
        return self.confidences(y.reshape(-1)) * (1 - self(x)).square() / 2

    def penalty(self, of_longer: Tensor | None = None) -> Tensor:
        """`of_longer` is ΘᵀΘ or XᵀX, whichever has more rows, where the caller has it."""
        known = {self.by_length()[1]: of_longer}
        of_users, of_items = (
            side.factors.T @ side.factors if (gram := known.get(side)) is None else gram
            for side in (self.users, self.items)
        )
        lengths = self._activity(self.users.counts)[:, 0] @ self.users.factors.square().sum(1)
        return ((of_users * of_items).sum() + self.l2 * (lengths + of_items.trace())) / 2

    def hand_gradient(self, x: Tensor, y: Tensor, row_weight: Tensor) -> dict[str, Tensor]:
        (user, item), theta, items = x.long().T, self.users.factors, self.items.factors
        error = row_weight * self.confidences(y) * ((theta[user] * items[item]).sum(1) - 1)
        of_users = theta @ (items.T @ items) + self.l2 * self._activity(self.users.counts) * theta
        of_items = items @ (theta.T @ theta) + self.l2 * items
        gradient = {
            "users.factors": of_users.index_add(0, user, error[:, None] * items[item]),
            "items.factors": of_items.index_add(0, item, error[:, None] * theta[user]),
        }
        return {name: slope / row_weight.sum() for name, slope in gradient.items()}

    def ridges(self) -> tuple[Tensor, Tensor]:
        """λ for each user, as a column, and one for all the items."""
        of_users = self.l2 * self._activity(self.users.counts)
        return of_users, of_users.new_full((1, 1), self.l2)

    def by_length(self) -> list[Factors]:
        """The side with fewer rows, and then the other."""
        return sorted([self.users, self.items], key=lambda side: len(side.starts))

    def _activity(self, counts: Tensor) -> Tensor:
        mean = len(self.users.counts) and self.users.starts[-1] / self.users.counts.count_nonzero()
        return (counts.clamp(min=1).to(self.centre.dtype) / mean).sqrt()[:, None]

    def popularity(self) -> Tensor:
        """The share of the users who took up each item."""
        return self.items.counts.to(self.centre.dtype) / self.users.counts.count_nonzero()

    def is_personal(self, theta: Tensor) -> Tensor:
        """Whether the factors order the items for these users. Popularity does for the rest."""
        return (theta.norm(dim=-1) > _NEGLIGIBLE) & ~self.serves_popularity

    def similarities(self, item: int) -> Tensor:
        """cos(xᵢ, xⱼ), averaged with the correlation of their users if the pairs were kept."""
        directions = self._directions()
        if not len(self.items.others):
            return directions @ directions[item]
        correlations = self.items.correlations(item, self.users).to(directions)
        return (
            correlations if self._is_empty() else (correlations + directions @ directions[item]) / 2
        )

    def tells_items_apart(self) -> bool:
        """Whether the directions of X alone say which items go together.

        They do not where λ has left few of them, or where one, popularity, outweighs the rest.
        """
        directions = self._directions()
        energies = torch.linalg.eigvalsh((directions.T @ directions).double())
        room = min(len(energies), len(directions), len(self.users.counts))
        left = (energies > 1e-3 * energies[-1]).sum()
        return bool(
            2 * left > room and energies[-1] < 0.7 * energies.sum() and not self._is_empty()
        )

    def _directions(self) -> Tensor:
        """The items' unit vectors. A vector's length mostly reflects popularity."""
        return F.normalize(self.items.factors.detach(), dim=1, eps=1e-30)

    def _is_empty(self) -> bool:
        return bool(self.items.factors.norm(dim=1).max() < 10 * _NEGLIGIBLE)

    def predict(self, x: Tensor) -> Tensor:  # type: ignore[override]
        user, item = x.T
        personal = self.is_personal(self.users.factors[user]) & (user >= 0)
        return self(x).where(personal, self.popularity()[item] * (item >= 0))

    def new_user(self, items: Tensor, y: Tensor | None) -> Tensor:
        """The θ that minimises J for one more user, with everything else fixed."""
        everything, own = self.items.factors, self.items.factors[items].double()
        c = self.confidences(self.centre.expand(len(items)) if y is None else y).double()
        bend = (own.T * c) @ own + everything.T @ everything
        bend.diagonal().add_(self.l2 * self._activity(items.new_tensor([len(items)]))[0])
        return (torch.linalg.pinv(bend, hermitian=True) @ (c @ own)).to(everything.dtype)

    def prepare(self, x: Tensor, y: Tensor, weight: Tensor | None) -> None:  # type: ignore[override]
        self.to(y.dtype).link(x)
        self.centre = y.mean() if self.rated else y.median()
        if self.rated:
            self.spread = y.std(correction=0).clamp(min=torch.finfo(y.dtype).tiny)
        elif not y.amin() > 0:
            raise UserError("Without ratings, y holds counts or amounts, which must be above 0.")
        if not self.users.factors.numel():
            self._start(self.confidences(y) if weight is None else self.confidences(y) * weight)

    def _start(self, c: Tensor) -> None:
        """The longer side starts near the pairs' leading singular vectors, and the other at 0."""
        shorter, longer = self.by_length()
        self.check_room(copies=3)
        c = c / c.mean()
        of_shorter, of_longer = c.index_select(0, shorter.order), c.index_select(0, longer.order)
        n = len(shorter.counts)
        basis = torch.randn(n, k := min(self.n_factors, n), generator=generator()).to(c)
        for _ in range(2):
            basis = shorter.total(longer.total(basis, of_longer), of_shorter)
            basis = torch.linalg.qr(basis)[0].contiguous()
        vectors = longer.total(basis, of_longer)  # σ times a unit vector
        squares = vectors.square().sum(0)
        vectors *= math.sqrt(0.5) / squares.clamp(min=1e-6 * squares.max()) ** 0.25
        longer.factors = nn.Parameter(F.pad(vectors, (0, self.n_factors - k)))
        shorter.factors = nn.Parameter(c.new_zeros(n, self.n_factors))

    def parameter_scales(self, x: Tensor) -> dict[str, Tensor]:  # type: ignore[override]
        """√(m / curvature): a step of 1 in these units suits rare and busy rows alike."""
        sides = {"users.factors": self.users, "items.factors": self.items}
        return {
            name: (len(x) / (1 + ridge + self.confidence * side.counts[:, None] / 100)).sqrt()
            for (name, side), ridge in zip(sides.items(), self.ridges(), strict=True)
        }

    @classmethod
    def examples(cls) -> Iterator[Example]:
        source = torch.Generator().manual_seed(0)
        x = torch.cartesian_prod(torch.arange(4), torch.arange(5))
        x = x[torch.randperm(len(x), generator=source)[:11]]
        y = torch.randint(1, 6, (len(x),), generator=source).double()
        for l2, rated in ((0.0, False), (1.5, False), (1.5, True)):
            model = cls(n_factors=2, l2=l2, rated=rated)
            model.describe(5, 6)  # the last user and the last item have no pairs
            with torch.no_grad(), drawing_from(source):
                model.prepare(x, y, None)
                for parameter in model.parameters():
                    parameter.normal_(std=0.5, generator=source)
            yield f"l2={l2}, rated={rated}", model, x, y
