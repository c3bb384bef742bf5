"""Top-N lists as indices, a block of users at a time, and how good such lists are."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from thetalab.errors import UserError, unknown
from thetalab.linalg.products import linear
from thetalab.linalg.sparse import SparseRows
from thetalab.models.collaborative import Collaborative
from thetalab.models.factors import Factorisation
from thetalab.models.ranking import Ranking
from thetalab.tasks.measures import RowErrors

K = 10
NDCG = f"ndcg_at_{K}"
MOST_SCORED_USERS = 5000
MOST_SCORED_BASKETS = 2000  # each costs a solve
ORDERS = ("ranking", "rating")

#: For a block of users, a number for each item that puts the items in order.
Scores = Callable[[slice], Tensor]


def ranking_of(model: Factorisation) -> Ranking | None:
    """The model itself, if it learned from a log, or else the one that it holds."""
    return model if isinstance(model, Ranking) else getattr(model, "ranking", None)


class Lists:
    """Items with fewer than `min_ratings` training pairs come after all the others."""

    def __init__(
        self, model: Factorisation, min_ratings: int | None = None, order: str | None = None
    ) -> None:
        if order not in (None, *ORDERS):
            raise unknown("order", order, ORDERS)
        if order == "rating" and not isinstance(model, Collaborative):
            raise UserError("This model learned from a log, so it has no ratings to order by.")
        if order == "ranking" and ranking_of(model) is None:
            raise UserError("This model lists by rating only. Train again with the defaults.")
        self.model, self.device, self.min_ratings = model, model.held_out.device, min_ratings
        #: The model whose factors order the items.
        self.by = (None if order == "rating" else ranking_of(model)) or model

    def rare(self, usual: int | None = None) -> Tensor:
        counts = self.by.items.counts
        # An item is rare below half the mean number of ratings, kept between 2 and 5.
        usual = usual or min(max(math.ceil(float(counts[counts > 0].float().mean()) / 2), 2), 5)
        return counts < (usual if self.min_ratings is None else self.min_ratings)

    @cached_property
    def seen(self) -> list[SparseRows]:
        """By user, the items that were trained on and those that were held out."""
        users, held = self.model.users, self.model.held_out
        trained = _pattern(users.starts.long(), users.others)
        return [trained, _by_row(held[:, 0], held[:, 1], len(users.factors))]

    @torch.no_grad()
    def scorer(self, vectors: Tensor) -> Scores:
        """The scores of the users with these vectors."""
        by, items = self.by, self.by.items.vectors
        if isinstance(by, Ranking):  # whose penalty keeps rare items down already
            personal = by.is_personal(vectors)[:, None]
            vectors = torch.column_stack([vectors * personal, ~personal])
            items = torch.column_stack([items, by.popularity()])
            levels, rare = items.new_zeros(len(items)), self.rare(usual=1)
        else:
            assert isinstance(by, Collaborative)
            levels, rare = by.item_levels() - by.item_levels().mean(), self.rare()
        bound = vectors.norm(dim=1).max() * items.norm(dim=1).max() + levels.abs().max()
        # With the levels as a last factor, a block is one matrix product.
        items = torch.column_stack([items, levels - (2 * bound + 1) * rare])
        vectors = F.pad(vectors, (0, 1), value=1.0)
        return lambda block: linear(vectors[block], items)

    def top(
        self, users: Tensor, n: int, scores: Scores | None = None, allowed: SparseRows | None = None
    ) -> Tensor:
        """Each user's n best unseen items, with −1 where they run out.

        `allowed` holds, row for row, seen items that stay in the running.
        """
        factors, n_items = self.by.users.factors.detach(), len(self.by.items.counts)
        size = self._block_size()
        best = users.new_empty(len(users), min(n, n_items))
        for first in range(0, len(users), 64 * size):  # so that no copy holds every user's vector
            some = users[first : first + 64 * size]
            own = scores or self.scorer(factors[some.clamp(min=0)] * (some >= 0)[:, None])
            for start in range(0, len(some), size):
                block = slice(first + start, first + start + size)
                table, who = own(slice(start, start + size)), users[block]
                spared = None if allowed is None else _entries(allowed[block])
                kept = None if spared is None else table[spared]
                (known,) = torch.where(who >= 0)
                for seen in self.seen:
                    rows, items = _entries(seen[who[known]])
                    table[known[rows], items] = -math.inf
                if kept is not None:
                    table[spared] = kept
                best[block] = best_of(table, n)
        return best

    def with_repeats(self, users: Tensor, n: int) -> tuple[Tensor, Tensor, Tensor]:
        """Each user's n best items, old or new, with their scores and whether they are new."""
        model = self.with_habits()
        blocks = [
            self.best_with_repeats(
                model.users.factors[who] * (who >= 0)[:, None],
                model.habits.of(who, len(model.items.counts)),
                n,
            )
            for who in users.split(self._block_size())
        ]
        best, scores, is_new = map(torch.cat, zip(*blocks, strict=True))
        return best, scores, is_new

    @torch.no_grad()
    def best_with_repeats(
        self, vectors: Tensor, frequencies: Tensor, n: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The model's score and the item's popularity each add up to about one purchase."""
        model = self.with_habits()
        taste = (vectors * model.is_personal(vectors)[:, None]) @ model.items.factors.T
        scores = taste + frequencies + self._popularity
        is_rare = self.rare(usual=1) & (self.min_ratings is not None)
        best = best_of(scores - (scores.amax(1) - scores.amin(1) + 1)[:, None] * is_rare, n)
        return best, scores.gather(1, best), frequencies.gather(1, best) == 0

    @cached_property
    def _popularity(self) -> Tensor:
        return self.with_habits().habits.popularity(len(self.by.items.counts))

    def with_habits(self) -> Ranking:
        if not isinstance(self.model, Ranking):
            raise UserError(
                "repeats is for a log of purchases or clicks, and this model learned from ratings, "
                "one for each user and item."
            )
        if not len(self.model.habits.items):
            raise UserError(
                "This run is from an earlier release, and lacks how often each user took each "
                "item, which repeats needs. Train it again."
            )
        return self.model

    def _block_size(self) -> int:
        return max(16, (2**22 if self.device.type == "cpu" else 2**26) // len(self.by.items.counts))

    @torch.no_grad()
    def nearest(self, item: int, n: int) -> tuple[Tensor, Tensor]:
        """The nearest other items, and their distances: 1 − similarity, or ‖xᵢ − xⱼ‖."""
        items = self.by.items
        if isinstance(self.by, Ranking):
            distances = (1 - self.by.similarities(item)).clamp(min=0).round(decimals=4)
            ties = 5e-5 * self.by.popularity()
        else:
            distances = (items.vectors - items.vectors[item]).norm(dim=1)
            ties = torch.zeros_like(distances)
        scores = ties - (distances.double() + (distances.max() + 1) * self.rare())
        if not items.features.numel():
            scores[items.counts == 0] = -math.inf  # their factors are 0 and mean nothing
        scores[item] = -math.inf
        (best,) = best_of(scores[None], n)
        return best[best >= 0], distances[best[best >= 0]]


class Relevance:
    """What lists are scored against: the `liked` ones among the pairs x.

    Items that a user has outside x are out of the running.
    """

    def __init__(self, x: np.ndarray, liked: np.ndarray, most: int = MOST_SCORED_USERS) -> None:
        liked = liked & (x >= 0).all(1)
        wanted = np.bincount(x[liked, 0], minlength=x[:, 0].max(initial=0) + 2)
        users = np.flatnonzero(wanted)
        self.users = users[np.linspace(0, len(users) - 1, min(len(users), most)).astype(int)]
        self.wanted, places = wanted[self.users], np.full(len(wanted), -1, dtype=np.int32)
        places[self.users] = np.arange(len(self.users))
        scored = (places[x[:, 0]] >= 0) & (x[:, 1] >= 0)
        self.rows, self.items = places[x[scored, 0]], x[scored, 1]
        self.liked = np.sort(_keys(self.rows, self.items)[liked[scored]])

    def best(self, lists: Lists, popularity: Tensor | None = None) -> np.ndarray:
        """The scored users' top K: by the model, or else by these counts."""
        users, rows, items = (
            torch.from_numpy(values).to(lists.device, torch.int64)
            for values in (self.users, self.rows, self.items)
        )

        def most_popular(block: slice) -> Tensor:
            assert popularity is not None
            return popularity.float().repeat(len(users[block]), 1)

        scores = None if popularity is None else most_popular
        return lists.top(users, K, scores, _by_row(rows, items, len(users))).cpu().numpy()

    def hits(self, best: np.ndarray) -> np.ndarray:
        keys = _keys(np.arange(len(best))[:, None], best)
        return self.liked[np.searchsorted(self.liked, keys).clip(max=len(self.liked) - 1)] == keys

    def ndcg(self, best: np.ndarray) -> np.ndarray:
        """For each user."""
        gains = 1 / np.log2(np.arange(K) + 2)
        ideal = gains.cumsum()[np.minimum(self.wanted, K) - 1]
        return self.hits(best) @ gains[: best.shape[1]] / ideal

    def errors(self, lists: Lists, popularity: Tensor | None = None) -> RowErrors | None:
        """1 − NDCG for each user."""
        if not len(self.users):
            return None
        missed = 1 - self.ndcg(self.best(lists, popularity))
        return RowErrors(self.users, missed, np.ones(len(missed)), root=False)

    def metrics(self, lists: Lists, popularity: Tensor | None = None) -> dict[str, float]:
        """Means over the users who liked something, and the share of the items in their lists."""
        if not len(self.users):
            return {}
        return self.metrics_of(self.best(lists, popularity), len(lists.by.items.counts))

    def metrics_of(self, best: np.ndarray, n_items: int) -> dict[str, float]:
        hits = self.hits(best).sum(1)
        return {
            NDCG: float(self.ndcg(best).mean()),
            f"precision_at_{K}": float(hits.mean() / K),
            f"recall_at_{K}": float((hits / self.wanted).mean()),
            f"coverage_at_{K}": len(np.unique(best[best >= 0])) / n_items,
        }


@torch.no_grad()
def basket_metrics(model: Ranking, baskets: np.ndarray, items: np.ndarray) -> dict[str, float]:
    """One item of each new basket is hidden, and looked for in the list that the others give."""
    order = np.random.default_rng(0).permutation(len(items))
    order = order[baskets[order].argsort(stable=True)]
    contents = np.split(items[order], 1 + np.flatnonzero(np.diff(baskets[order])))
    if not (contents := [own for own in contents if len(own) > 1]):
        raise UserError("No basket has two items that training saw, so none can be scored.")
    contents = contents[:: math.ceil(len(contents) / MOST_SCORED_BASKETS)]
    lists = Lists(model)
    shown = [torch.from_numpy(own[1:]).to(lists.device, torch.int64) for own in contents]
    scores = lists.scorer(torch.stack([model.new_user(own, None) for own in shown]))
    best = [
        best_of(scores(slice(row, row + 1)).index_fill_(1, own, -math.inf), K)
        for row, own in enumerate(shown)
    ]
    hidden = np.array([(row, own[0]) for row, own in enumerate(contents)])
    relevance = Relevance(hidden, np.ones(len(hidden), dtype=bool))
    return relevance.metrics_of(torch.cat(best).cpu().numpy(), len(model.items.counts))


def best_of(scores: Tensor, n: int) -> Tensor:
    """The columns of each row's n highest scores, in order, with −1 in place of a score of −∞."""
    values, columns = scores.topk(min(n, scores.shape[1]))
    return columns.where(values > -math.inf, -1)


def _keys(rows: np.ndarray, items: np.ndarray) -> np.ndarray:
    return rows * np.int64(2**32) + items


def _pattern(starts: Tensor, columns: Tensor) -> SparseRows:
    return SparseRows(starts, columns, columns, width=0)  # only the places are ever read


def _by_row(rows: Tensor, columns: Tensor, height: int) -> SparseRows:
    starts = F.pad(torch.bincount(rows, minlength=height).cumsum(0), (1, 0))
    return _pattern(starts, columns[rows.argsort(stable=True)])


def _entries(pattern: SparseRows) -> tuple[Tensor, Tensor]:
    return pattern.row_of_entry(), pattern.columns.long()
