"""A matrix of users by items as two tables of factors: what the recommenders share."""

from numbers import Integral

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from thetalab.errors import UserError
from thetalab.linalg import is_transformed
from thetalab.linalg.products import linear
from thetalab.linalg.sparse import SparseRows
from thetalab.memory import require_memory
from thetalab.models.base import Model
from thetalab.randomness import generator

MAX_FACTORS = 2048


class Factors(nn.Module):
    """One side, the users or the items. Row r has a pair with `others[starts[r]:starts[r + 1]]`.

    Every tensor is empty until the training rows are seen.
    """

    features: Tensor
    starts: Tensor
    others: Tensor
    order: Tensor

    def __init__(self, biased: bool, implicit: float) -> None:
        super().__init__()
        self.implicit = implicit
        self.factors = nn.Parameter(torch.empty(0, 0))
        self.bias = nn.Parameter(torch.empty(0)) if biased else None
        #: Implicit feedback, as in SVD++: a vector for each row of the other side, which moves the
        #: expected factors of the rows that share a rating with it.
        self.implicit_factors = nn.Parameter(torch.empty(0, 0)) if implicit else None
        #: Given vectors, which take the place of the factors and are not learned.
        self.register_buffer("features", torch.empty(0, 0))
        self.register_buffer("starts", torch.empty(0, dtype=torch.int32))
        self.register_buffer("others", torch.empty(0, dtype=torch.int32))
        #: The training row behind each entry of `others`.
        self.register_buffer("order", torch.empty(0, dtype=torch.int32), persistent=False)

    @property
    def vectors(self) -> Tensor:
        return self.features if self.features.numel() else self.factors

    @property
    def counts(self) -> Tensor:
        """How many training ratings each row has."""
        return self.starts.diff()

    def link(self, own: Tensor, other: Tensor, order: Tensor, size: int) -> None:
        """Note who shares a rating with whom. `order` sorts the training rows by `own`."""
        self.order, self.others = order.int(), other.index_select(0, order).int()
        self.starts = F.pad(torch.bincount(own, minlength=size).cumsum(0), (1, 0)).int()

    def is_linked(self, other: Tensor, size: int) -> bool:
        """Whether `order` still takes this column of the training rows to `others`."""
        has_shape = (len(self.order), len(self.starts)) == (len(other), size + 1)
        return has_shape and torch.equal(other.index_select(0, self.order), self.others)

    def unlink(self) -> None:
        """Keep the counts only."""
        self.order, self.others = self.order.new_empty(0), self.others.new_empty(0)

    def initialise(self, n_factors: int, n_others: int, spread: float) -> None:
        """Small random factors, drawn on the CPU. A row without ratings starts and stays at 0."""
        rated, like = self.counts[:, None] > 0, self.factors
        width = 0 if self.features.numel() else n_factors
        drawn = torch.randn(len(rated), width, generator=generator()) * spread
        self.factors = nn.Parameter(drawn.to(like) * rated, requires_grad=bool(drawn.numel()))
        if self.bias is not None:
            self.bias = nn.Parameter(like.new_zeros(len(rated)))
        if self.implicit_factors is not None:
            implicit_factors = like.new_zeros(n_others, self.learned().shape[1])
            self.implicit_factors = nn.Parameter(
                implicit_factors, requires_grad=bool(implicit_factors.numel())
            )

    def learned(self) -> Tensor:
        """The factors, with the bias as a last column."""
        if self.bias is None:
            return self.factors
        return torch.cat([self.factors, self.bias[:, None]], dim=1)

    def total(self, table: Tensor, weights: Tensor | None = None) -> Tensor:
        """For each row, the sum of `table` over the other side's rows that it is linked to."""
        if not table.shape[1]:  # for which embedding_bag fails on several threads
            return table.new_zeros(len(self.counts), 0)
        if is_transformed():
            values = table.new_ones(len(self.others)) if weights is None else weights
            return SparseRows(self.starts.long(), self.others, values, len(table)) @ table
        return F.embedding_bag(
            self.others,
            table,
            self.starts,
            mode="sum",
            per_sample_weights=weights,
            include_last_offset=True,
        )

    def correlations(self, row: int, other: "Factors") -> Tensor:
        """Each row's cosine with this one in R = A − ab/m, where A marks the m pairs.

        a and b count the pairs of each row and column, so ab/m is what chance would give.
        """
        counts, theirs = self.counts.double(), other.counts.double()
        partners = self.others[self.starts[row] : self.starts[row + 1]].long()
        has = torch.zeros_like(theirs).index_fill_(0, partners, 1)
        shared, busy = self.total(torch.column_stack([has, theirs])).T
        share = counts / counts.sum()
        busy = busy - share * theirs.square().sum() / 2
        lengths = (counts - 2 * share * busy).clamp(min=1e-6).sqrt()
        return (shared - share * busy[row] - share[row] * busy) / (lengths * lengths[row])

    def reach(self) -> Tensor:
        """√(implicit / count), as a column: the weight of each clue in a row's expected value."""
        return (self.implicit / self.counts.clamp(min=1).to(self.factors.dtype)).sqrt()[:, None]

    def expected(self) -> Tensor | None:
        """What each row's partners suggest for `learned`, if there are implicit factors."""
        if self.implicit_factors is None or not self.implicit_factors.numel():
            return None
        return self.total(self.implicit_factors) * self.reach()

    def penalised(self) -> Tensor:
        """What the penalty pulls to 0: `learned` less its expectation, and the implicit factors."""
        if self.implicit_factors is None or (expected := self.expected()) is None:
            return self.learned()
        return torch.cat([self.learned() - expected, self.implicit_factors])

    def move(self, change: Tensor, share: float = 1) -> None:
        """Add to `learned`, in place."""
        k = self.factors.shape[1]
        self.factors.add_(change[:, :k], alpha=share)
        if self.bias is not None:
            self.bias.add_(change[:, k], alpha=share)

    def transform(self, matrix: Tensor) -> None:
        """Change the basis of the factors, in place."""
        for table in (self.factors, self.implicit_factors):
            if table is not None:
                factors = table[:, : len(matrix)]
                factors.copy_(linear(factors, matrix.T.to(table.dtype)))


class Habits(nn.Module):
    """How often each user took each item, as sparse rows. Empty unless a log has been kept."""

    starts: Tensor
    items: Tensor
    frequencies: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("starts", torch.empty(0, dtype=torch.int64))
        self.register_buffer("items", torch.empty(0, dtype=torch.int32))
        self.register_buffer("frequencies", torch.empty(0))

    def keep(self, x: Tensor, frequencies: Tensor, n_users: int) -> None:
        (user, item), device = x.T, self.starts.device
        order = user.argsort(stable=True)
        self.starts = F.pad(torch.bincount(user, minlength=n_users).cumsum(0), (1, 0)).to(device)
        self.items, self.frequencies = item[order].int().to(device), frequencies[order].to(device)

    def of(self, users: Tensor, n_items: int) -> Tensor:
        """A dense row for each of these users, which is 0 for an unknown one."""
        rows = SparseRows(self.starts, self.items, self.frequencies, n_items)[users.clamp(min=0)]
        return rows.to_dense() * (users >= 0)[:, None]

    def popularity(self, n_items: int) -> Tensor:
        """Each item's frequency over all users, as a share of the highest."""
        totals = torch.bincount(self.items.cpu(), self.frequencies.cpu(), n_items)
        return (totals / totals.max()).to(self.frequencies)


class Factorisation(Model):
    """A row of x holds the indices (user, item), with −1 for one that is unknown."""

    tasks = ("ratings",)
    optimizers = ("als",)

    n_factors: int
    l2: float
    held_out: Tensor

    def __init__(self, n_features: int, biased: bool = False, implicit: float = 0) -> None:
        super().__init__(n_features)
        self.users, self.items = Factors(biased, implicit), Factors(biased, implicit)
        self._sizes = (0, 0)
        #: Pairs that were seen but not trained on. They are never recommended either.
        self.register_buffer("held_out", torch.empty(0, 2, dtype=torch.int32))

    def describe(self, n_users: int, n_items: int, item_features: Tensor | None = None) -> None:
        """Make room for those without training pairs too, and fix X if it is given."""
        self._sizes = (n_users, n_items)
        if item_features is not None:
            self.items.features = item_features.to(self.items.factors)
            self.n_factors = item_features.shape[1]

    def products(self, x: Tensor) -> Tensor:
        """θᵤ·xᵢ, or 0 where either is unknown."""
        user, item = x.clamp(min=0).T
        theta = self.users.vectors.index_select(0, user)
        return (theta * self.items.vectors.index_select(0, item)).sum(1) * (x >= 0).all(1)

    def link(self, x: Tensor) -> None:
        """Note who has a pair with whom, on both sides, each row's partners in order."""
        user, item = x.int().T.contiguous()
        n_users = max(self._sizes[0], len(self.users.factors), int(user.max()) + 1)
        n_items = max(self._sizes[1], len(self.items.factors), int(item.max()) + 1)
        sides = (self.users, item, n_users), (self.items, user, n_items)
        if all(side.is_linked(other, size) for side, other, size in sides):
            return
        fits = n_users * n_items < 2**31  # in 32-bit keys, which sort twice as fast
        order = ((user if fits else user.long()) * n_items).add_(item).argsort(stable=True).int()
        self.users.link(user, item, order, n_users)
        order = order.index_select(0, self.users.others.argsort(stable=True))
        self.items.link(item, user, order, n_items)

    def link_like(self, model: "Factorisation") -> None:
        """Take the links of a model of the same rows, which need not be sorted again."""
        for side, known in ((self.users, model.users), (self.items, model.items)):
            side.starts, side.others, side.order = known.starts, known.others, known.order

    def check_room(self, copies: int) -> None:
        """Refuse factors of which memory cannot hold this many copies."""
        rows = len(self.users.counts) + len(self.items.counts)
        what = f"Training {self.n_factors:,} factors for each of {rows:,} users and items"
        require_memory(4 * copies * rows * self.n_factors, what, "Lower n_factors.")

    def working_width(self, x: object) -> int:
        return self.users.factors.shape[1]


def factor_count(name: str, value: object) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not 0 < int(value) <= MAX_FACTORS
    ):
        raise UserError(f"{name} must be a whole number from 1 to {MAX_FACTORS:,}, not {value!r}.")
    return int(value)
