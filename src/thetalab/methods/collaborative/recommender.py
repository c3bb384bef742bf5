"""Recommendations by id and title: what the command, an opened run and the estimator all give."""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from thetalab.data import DataOptions, Part, Table, as_table, read_table
from thetalab.data.table import fold
from thetalab.errors import UserError, counted, listing, quoted
from thetalab.methods.collaborative.data.encoder import (
    RatingsEncoder,
    last_of_each_pair,
    merged,
    read_log,
    read_ratings,
)
from thetalab.methods.collaborative.data.ids import find_columns, look_up, read_ids
from thetalab.methods.collaborative.lists import Lists, best_of
from thetalab.models import Collaborative, Ranking
from thetalab.models.factors import Factorisation
from thetalab.training.devices import apply

if TYPE_CHECKING:
    from pandas import DataFrame

MOST_ROWS = 50_000_000


def _warn(note: str) -> None:
    warnings.warn(note, stacklevel=2)


@dataclass
class Recommender:
    encoder: RatingsEncoder
    model: Factorisation
    note: Callable[[str], None] = _warn

    def predictions(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """For each pair, the rating or else the score, and whether training knew too little."""
        return {
            "prediction": apply(self.model, self.model.predict, x),
            "unknown_user": ~self._known_users()[x[:, 0]],
            "unknown_item": ~self._known_items()[x[:, 1]],
        }

    def recommend(
        self,
        user: Any = None,
        n: int = 10,
        *,
        ratings: Any = None,
        items: Any = None,
        min_ratings: int | None = None,
        order: str | None = None,
        repeats: bool = False,
    ) -> "DataFrame":
        """The n best unseen items for a user, a list of users, or by default every user.

        For a new user, give `items` or `ratings` instead: a list of items, a mapping of item to
        rating, a table or a path. `order="rating"` lists by the predicted rating. After a log,
        `repeats=True` ranks the user's own items along with the new ones, and adds `is_new`.
        """
        lists = self._lists(n, min_ratings, order)
        if not isinstance(repeats, bool | np.bool_):
            raise UserError(f"repeats must be true or false, not {repeats!r}.")
        if sum(given is not None for given in (user, ratings, items)) > 1:
            raise UserError(
                "Give user for one whom training saw, or for a new one either items or ratings."
            )
        if hasattr(ratings, "items") and not hasattr(ratings, "columns"):  # a mapping or a series
            ratings = list(ratings.items())
        if ratings is not None or items is not None:
            listed = self._repeats_for_new_user if repeats else self._for_new_user
            return listed(lists, items if ratings is None else ratings, n)
        ids, users = self.encoder.users, np.arange(len(self.encoder.users))
        if user is not None:
            table = id_column([user] if np.ndim(user) == 0 else user)
            spelled, codes = read_ids(table, "1")
            ids, users = [spelled[c] for c in codes], look_up(table, "1", self.encoder.user_index)
        if len(users) * min(n, len(self.encoder.items)) > MOST_ROWS:
            raise UserError(
                f"That is past the limit of {MOST_ROWS:,} rows. Lower n, or name users."
            )
        places = torch.from_numpy(users).to(lists.device, torch.int64)
        found = lists.with_repeats(places, n) if repeats else [lists.top(places, n)]
        best, *about = (part.cpu().numpy() for part in found)
        who, rank = np.nonzero(best >= 0)
        x = np.column_stack([users[who], best[who, rank]])
        first = {"user": np.array(ids, dtype=object)[who], "rank": rank + 1}
        if repeats:
            score, is_new = (column[who, rank] for column in about)
            flagged = {"score": score, "is_new": is_new, "unknown_user": x[:, 0] < 0}
            return self._frame(first, x[:, 1], flagged)
        if not len(x):
            name = "prediction" if self.encoder.target else "score"
            return self._frame(first, x[:, 1], {name: np.empty(0, np.float32)})
        last = self.predictions(x)
        if lists.by is not self.model:
            last["score"] = apply(lists.by, lists.by.predict, x)
        elif isinstance(self.model, Ranking):
            last = {"score": last.pop("prediction")} | last
        return self._frame(first, x[:, 1], last)

    def similar_items(
        self, item: object, n: int = 10, *, min_ratings: int | None = None, order: str | None = None
    ) -> "DataFrame":
        """The n items most like this one, which is given by id or by title."""
        lists = self._lists(n, min_ratings, order)
        (place,) = look_up(id_column([item]), "1", self.encoder.item_by_id_or_title())
        if order is None and place >= 0 and not lists.by.items.counts[place]:
            lists.by = self.model  # an item that nobody has rated may still have features
        if not self._known_items(lists.by)[place]:
            label = read_ids(id_column([item]), "1")[0][0]
            named = self.encoder.titles or self.encoder.items
            alike = [title for title in named if fold(label) in fold(title) and title != label]
            hint = f" Did you mean {listing(alike, 3)}?" if alike and not label.isdigit() else ""
            raise UserError(
                f"Training saw no {self.encoder.row_name} of item {quoted(label)}, so no item is "
                f"known to be like it.{hint or ' Give the id or the title of one that it saw.'}"
            )
        best, distances = (part.cpu().numpy() for part in lists.nearest(int(place), n))
        return self._frame({"rank": np.arange(1, len(best) + 1)}, best, {"distance": distances})

    @torch.no_grad()
    def _for_new_user(self, lists: Lists, history: object, n: int) -> "DataFrame":
        model, by = self.model, lists.by
        places, given, notes = read_history(history, self.encoder)
        items = torch.from_numpy(places).to(lists.device)
        values = None if given is None else torch.from_numpy(given).to(lists.device)
        columns = {}
        if isinstance(model, Collaborative):
            if values is None and by is model:
                raise UserError("To list by rating, give a rating with each item, as in 1:5,50:3.")
            lowest, highest = model.scale.tolist()
            if given is not None and ((given < lowest) | (given > highest)).any():
                notes.append(
                    f"Some of the ratings lie outside training's, {lowest:g} to {highest:g}."
                )
            rated = (items[:0], model.scale[:0]) if values is None else (items, values)
            theta, bias = model.new_user(*rated)
            h = model.items.vectors @ theta + model.item_levels() + bias
            columns["prediction"] = h.clamp(lowest, highest)
        if isinstance(by, Ranking):
            theta = by.new_user(items, values)
            columns["score"] = (by.items.factors @ theta).where(
                by.is_personal(theta), by.popularity()
            )
        for sentence in notes:
            self.note(sentence)
        scores = lists.scorer(theta[None])(slice(None)).index_fill_(1, items, -math.inf)
        (best,) = best_of(scores, n)
        best = best[best >= 0]
        last = {name: column[best].cpu().numpy() for name, column in columns.items()}
        return self._frame({"rank": np.arange(1, len(best) + 1)}, best.cpu().numpy(), last)

    @torch.no_grad()
    def _repeats_for_new_user(self, lists: Lists, history: object, n: int) -> "DataFrame":
        model = lists.with_habits()
        places, given, notes = read_history(history, self.encoder)
        for sentence in notes:
            self.note(sentence)
        items = torch.from_numpy(places).to(lists.device)
        values = None if given is None else torch.from_numpy(given).to(lists.device)
        frequencies = model.centre.new_zeros(1, len(model.items.counts))
        frequencies[0, items] = 1 if values is None else (values / model.centre).clamp(min=1)
        found = lists.best_with_repeats(model.new_user(items, values)[None], frequencies, n)
        best, score, is_new = (part[0].cpu().numpy() for part in found)
        ranks = {"rank": np.arange(1, len(best) + 1)}
        return self._frame(ranks, best, {"score": score, "is_new": is_new})

    def _lists(self, n: object, min_ratings: int | None, order: str | None) -> Lists:
        for name, value, least in (("n", n, 1), ("min_ratings", min_ratings or 0, 0)):
            if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
                raise UserError(f"{name} must be a whole number from {least}, not {value!r}.")
        return Lists(self.model, min_ratings, order)

    def _known_users(self) -> np.ndarray:
        """A flag for each user, and a last one for the index −1."""
        return np.append(self.model.users.counts.cpu().numpy() > 0, False)

    def _known_items(self, model: Factorisation | None = None) -> np.ndarray:
        items = (model or self.model).items
        known = items.counts > 0
        if items.features.numel():
            known |= items.features.any(1)
        return np.append(known.cpu().numpy(), False)

    def _frame(
        self, first: dict[str, np.ndarray], items: np.ndarray, last: dict[str, np.ndarray]
    ) -> "DataFrame":
        from pandas import DataFrame, Series

        names = {"item": self.encoder.items, "title": self.encoder.titles}
        named = {key: np.array(text, dtype=object)[items] for key, text in names.items() if text}
        # As objects, a million rows share their few strings. Pandas' own type would copy them.
        columns = (first | named | last).items()
        return DataFrame(
            {key: Series(v, dtype=v.dtype, copy=False) for key, v in columns}, copy=False
        )


def read_history(
    given: Any, encoder: RatingsEncoder
) -> tuple[np.ndarray, np.ndarray | None, list[str]]:
    """The known items, their ratings or amounts if any were given, and notes."""
    index = encoder.item_by_id_or_title()
    table = _table(given, index)
    item, *values = _columns(table, encoder)
    items = look_up(table, item, index)
    if len(strangers := np.flatnonzero(items < 0)):
        shown = listing(table[item].take(strangers).to_pylist(), 5)
        if len(strangers) == len(items):
            raise UserError(f"Training saw none of these items: {shown}. Give ids or titles.")
        count = counted(len(strangers), "item")
        table.note(f"Left out {count} that training did not see: {shown}.")

    if encoder.target and values:
        ratings = read_ratings(table, values[0])
        rows = np.flatnonzero(~np.isnan(ratings) & (items >= 0))
        rows = last_of_each_pair(table, np.zeros_like(items), items, rows)
        return items[rows].astype(np.int64), ratings[rows], table.notes
    rows, amounts = read_log(table, [], next(iter(values), None), items >= 0)
    log = merged(Part(np.column_stack([0 * rows, items[rows]]), amounts, None, rows))
    # Repeats are counted only if training counted rows: a count is no stand-in for an amount.
    counts = values or not (encoder.target or encoder.weight in encoder.layout.names)
    return log.x[:, 1].astype(np.int64), log.y if counts else None, table.notes


def id_column(values: Iterable[object]) -> Table:
    """Ids as a table, so that they are read just as training read them."""
    return as_table([[value.item() if hasattr(value, "item") else value] for value in values])


def _table(given: Any, index: dict[str, int]) -> Table:
    if isinstance(given, str | os.PathLike) and given not in index:
        options = DataOptions(path=os.fspath(given))
        table = read_table(options)
        if table.layout.has_header and next(iter(table.columns)) in index:  # the header is an item
            return read_table(replace(options, header=False))
        return table
    if isinstance(given, set | frozenset):
        given = sorted(given, key=str)
    elif np.isscalar(given):
        given = [given]
    if not len(given):
        raise UserError("The new user has no items. Any unknown user gets the popular ones.")
    given = list(given.items()) if isinstance(given, Mapping) else given
    table = id_column(given) if np.ndim(given) == 1 else as_table(given)
    table.source = "the new user's items"
    return table


def _columns(table: Table, encoder: RatingsEncoder) -> list[str]:
    """The item's column, and that of the rating or amount if there is one."""
    if not table.layout.has_header or len(table.columns) == 1:
        if len(table.columns) > 2:
            raise UserError(f"{table.source} needs a header, or only an item and its rating.")
        return list(table.columns)
    user = table.find(encoder.user)
    if user and len(read_ids(table, user)[0]) > 1:
        raise UserError(f"{table.source} holds several users. Give one user's rows.")
    table = replace(table, columns={n: cells for n, cells in table.columns.items() if n != user})
    item = table.find(encoder.item)
    if encoder.target:
        return find_columns(table, {"item": item, "target": table.find(encoder.target)}, "target")
    amount = encoder.weight and table.find(encoder.weight)
    return [*find_columns(table, {"item": item}), *filter(None, [amount])]
