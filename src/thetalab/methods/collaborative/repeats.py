"""How lists with repeats do on a log's later rows, beside each user's most frequent items."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from thetalab.methods.collaborative.data.history import History
from thetalab.methods.collaborative.lists import K, Lists, Relevance
from thetalab.methods.collaborative.ranking import MOST_SEARCHED_ROWS, RankingFitter
from thetalab.models.ranking import Ranking
from thetalab.optim import Rows

_MANY_REPEATS, _FEWEST_LATER_PAIRS = 0.1, 30


@dataclass
class Repeats:
    #: The share of the rows whose user had the item already.
    share: float
    #: Figures on later rows, by the kind of list. Empty where those rows are too few.
    metrics: dict[str, dict[str, float]]

    def note(self) -> str:
        text = (
            f"{self.share:.0%} of the rows are repeats of an item that the user had. Lists leave "
            "those out, unless you give `thetalab recommend repeats=true`."
        )
        if not self.metrics:
            return text
        both, frequent, new = (scores[f"ndcg_at_{K}"] for scores in self.metrics.values())
        return (
            f"{text} On later rows that has NDCG@{K} {both:.3f}, each user's most frequent items "
            f"(buy it again) {frequent:.3f}, and new items alone {new:.3f}."
        )


def remember(model: Ranking, history: History) -> None:
    pairs = history.frequencies()
    model.habits.keep(torch.from_numpy(pairs.x), torch.as_tensor(pairs.y), len(model.users.counts))


def study_repeats(history: History, fitter: RankingFitter) -> Repeats | None:
    """None where repeats are few. Nothing is chosen here, so the later rows may be test rows."""
    share = 1 - len(history.totals().x) / len(history.x)
    if share < _MANY_REPEATS:
        return None
    history = history[history.x[:, 0] % math.ceil(len(history.x) / MOST_SEARCHED_ROWS) == 0]
    if not len(history.x):
        return Repeats(share, {})
    is_later = history.later()
    earlier, later = history[~is_later], history[is_later].totals().x
    relevance = Relevance(later, np.isin(later[:, 0], earlier.x[:, 0]))
    if relevance.wanted.sum() < _FEWEST_LATER_PAIRS:
        return Repeats(share, {})

    pairs = earlier.totals(earlier.amounts)
    remember(model := fitter.quick_fit(Rows.of(pairs.x, pairs.y, None)), earlier)
    users = torch.from_numpy(relevance.users).to(model.held_out.device)
    best = {"with_repeats": Lists(model).with_repeats(users, K)[0]}
    best["most_frequent"] = _most_frequent(earlier, relevance.users)
    best["new_only"] = Lists(model).top(users, K)
    n_items = len(model.items.counts)
    return Repeats(
        share, {name: relevance.metrics_of(b.cpu().numpy(), n_items) for name, b in best.items()}
    )


def _most_frequent(history: History, users: np.ndarray) -> torch.Tensor:
    """Each user's K items with the most rows, the popular one first in a tie, padded with −1."""
    pairs = history.totals()
    user, item = pairs.x.T
    order = np.lexsort((-np.bincount(history.x[:, 1])[item], -np.asarray(pairs.y), user))
    user, item = user[order], item[order]
    places = user.searchsorted(users)[:, None] + np.arange(K)
    is_own = places < user.searchsorted(users, "right")[:, None]
    return torch.from_numpy(np.where(is_own, item.take(places, mode="clip"), -1))
