"""From ratings, or a log of clicks or purchases, to the indices that a model was trained on.

In a log, a pair's y is the sum of its rows' amounts, each 1 by default.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thetalab.data.columns.cells import mask, null_where_missing
from thetalab.data.columns.numerals import read_numbers
from thetalab.data.encoder import Part, take
from thetalab.data.stored import from_plain, to_plain
from thetalab.data.table import Layout, Table
from thetalab.data.target import read_weights
from thetalab.errors import UserError, counted, quoted
from thetalab.methods.collaborative.data.ids import (
    USUAL_NAMES,
    are_among,
    find_columns,
    look_up,
    pair_keys,
    read_ids,
    usual_column,
)

MAX_RATING = 1e9  # squares and their sums stay finite in float32
_YES, _NO = ["true", "yes", "y", "t"], ["false", "no", "n", "f"]

MAX_AMOUNT = 1e30  # a pair's sum stays finite in float32


@dataclass
class RatingsEncoder:
    """Stands in for an Encoder. An index is a place in `users` or `items`, or −1 for a stranger."""

    user: str
    item: str
    #: None for a log, whose `weight` is then each row's count or amount.
    target: str | None
    weight: str | None
    users: list[str]
    items: list[str]
    #: One for each item, or none at all.
    titles: list[str]
    layout: Layout
    #: Whether each user was a line of items.
    baskets: bool = False

    classes = image_shape = message = whole_row = None
    scalable = np.zeros(2, dtype=bool)
    is_wide = False
    #: The columns that served training alone, with their roles. They are not stored.
    other_roles = cast(tuple[tuple[str, str], ...], ())

    @property
    def inputs(self) -> list[str]:
        return [self.user, self.item]

    feature_names = inputs

    @cached_property
    def user_index(self) -> dict[str, int]:
        return {label: place for place, label in enumerate(self.users)}

    @cached_property
    def item_index(self) -> dict[str, int]:
        return {label: place for place, label in enumerate(self.items)}

    @property
    def row_name(self) -> str:
        return "rating" if self.target else "interaction"

    def item_by_id_or_title(self) -> dict[str, int]:
        """A title that several items have names none of them."""
        by_title: dict[str, int] = {}
        for place, title in enumerate(self.titles):
            by_title[title] = -1 if title in by_title or not title else place
        return by_title | self.item_index

    def summary(self) -> list[tuple[str, str, str]]:
        titled = f", {sum(map(bool, self.titles)):,} with titles" if self.titles else ""
        roles: dict[str | None, tuple[str, str]] = {
            **{name: (role, "") for name, role in self.other_roles},
            self.weight: ("weight" if self.target else "amount", ""),
            self.user: ("user", counted(len(self.users), "user")),
            self.item: ("item", counted(len(self.items), "item") + titled),
            self.target: ("rating", ""),
        }
        return [(name, *roles.get(name, ("not used", ""))) for name in self.layout.names]

    def to_json(self) -> dict[str, Any]:
        return to_plain(self)

    @staticmethod
    def from_json(stored: object) -> "RatingsEncoder":
        return from_plain(stored, RatingsEncoder)

    def columns(self, table: Table, count: int) -> list[str]:
        """A later table's names for the first `count` of user, item and any rating."""
        everything = [*self.inputs, *filter(None, [self.target])]
        trained = dict(zip(USUAL_NAMES, everything[:count], strict=False))
        given: dict[str, str | None] = {role: table.find(name) for role, name in trained.items()}
        if not table.layout.has_header:
            # Columns keep training's order, with or without those that are not needed.
            names = self.layout.names
            if len(table.columns) != len(names):
                needed = everything[:count] if len(table.columns) <= count else everything
                names = [name for name in names if name in needed]
            places = dict(zip(names, table.columns, strict=False))
            given = {role: places.get(name) for role, name in trained.items()}
        elif len(trained) == 2 and not all(given.values()):  # a rating must not be taken for an id
            third = self.target or self.weight
            spare = (third and table.find(third)) or usual_column(table, "target")
            return find_columns(table, given | ({"target": spare} if spare else {}))[:2]
        return find_columns(table, given)

    def encode(self, table: Table) -> np.ndarray:
        user, item = self.columns(table, 2)
        indices = look_up(table, user, self.user_index), look_up(table, item, self.item_index)
        return np.column_stack(indices)

    def labelled(self, table: Table) -> tuple[Part, list[str]]:
        """The rows that can be scored, and notes on the others."""
        user, item, *rated = self.columns(table, 3)
        (_, users), (_, items) = read_ids(table, user), read_ids(table, item)
        weight = self.weight and table.find(self.weight)
        if not rated:
            rows, amounts = read_log(table, [user, item], weight)
            log = merged(Part(np.column_stack([users, items])[rows], amounts, None, rows))
            return Part(self.encode(table)[log.rows], log.y, None, log.rows), table.notes
        ratings = read_ratings(table, rated[0])
        rows = last_of_each_pair(table, users, items, np.flatnonzero(~np.isnan(ratings)))
        weights = read_weights(table, weight)[rows] if weight else None
        return Part(self.encode(table)[rows], ratings[rows], weights, rows), table.notes


def read_ratings(table: Table, name: str) -> np.ndarray:
    """The column as float32, with NaN where missing. 0 is a rating."""
    flags = read_flags(table, name)
    ratings = read_numbers(table, name) if flags is None else flags
    if (huge := np.abs(ratings) > MAX_RATING).any():
        problem = f"is past the limit of {MAX_RATING:g} for a rating. Check data.target."
        raise table.fault(name, int(huge.argmax()), problem)
    if (missing := int(np.isnan(ratings).sum())) == len(table):
        raise UserError(f"{table.source} has no value in the rating column {quoted(name)}.")
    if missing:
        table.note(f"Left out {counted(missing, 'row')} of {table.source} with no {quoted(name)}.")
    return ratings.astype(np.float32)


def read_flags(table: Table, name: str) -> np.ndarray | None:
    """A column of yes and no as 1 and 0, with NaN where missing. None for any other column."""
    for cells in (table[name][:1000], table[name]):  # the first cells rule out most columns
        words = pc.ascii_lower(null_where_missing(cells))
        if not {*words.drop_null().unique().to_pylist()} <= {*_YES, *_NO}:
            return None
    if words.null_count == len(words):
        return None
    return np.where(mask(words.is_valid()), mask(pc.is_in(words, pa.array(_YES))), np.nan)


def last_of_each_pair(
    table: Table, users: np.ndarray, items: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """`rows`, ascending, without those whose pair comes again later among them."""
    if not (runs := _repeated_pairs(users[rows], items[rows])):
        return np.sort(rows)
    kept = rows[np.maximum.reduceat(*runs)]
    table.note(
        f"Left out {counted(len(rows) - len(kept), 'row')} of {table.source} whose user rated the "
        "same item again. The last rating counts."
    )
    return np.sort(kept)


def read_log(
    table: Table, ids: list[str], weight: str | None, kept: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are interactions, and their amounts. The others are counted in the notes."""
    kept = np.ones(len(table), dtype=bool) if kept is None else kept

    def leave_out(rows: np.ndarray, why: str) -> None:
        if count := int((rows & kept).sum()):
            table.note(f"Left out {counted(count, 'row')} of {table.source} {why}.")
        kept[rows] = False

    for name in ids:
        labels, codes = read_ids(table, name)
        if "" in labels:
            leave_out(codes == labels.index(""), f"with no {quoted(name)}")
    amounts = np.ones(len(table), dtype=np.float32)
    if weight:
        amounts = read_numbers(table, weight)
        if (huge := amounts > MAX_AMOUNT).any():
            raise table.fault(weight, int(huge.argmax()), f"is past the limit of {MAX_AMOUNT:g}.")
        leave_out(np.isnan(amounts), f"with no {quoted(weight)}")
        leave_out(amounts < 0, f"whose {quoted(weight)} is negative, as returns")
        amounts = amounts.clip(min=0).astype(np.float32)
        leave_out(amounts == 0, f"whose {quoted(weight)} is 0")
    if not kept.any():
        raise UserError(f"{table.source} has no interaction left. {' '.join(table.notes[-3:])}")
    rows = np.flatnonzero(kept).astype(np.int32)
    return rows, amounts[rows]


def merged(log: Part) -> Part:
    """One row for each pair, in the place of its first."""
    if not (runs := _repeated_pairs(*log.x.T)):
        return log
    order, starts = runs
    sums, firsts = np.zeros(len(order), dtype=np.float32), np.minimum.reduceat(order, starts)
    sums[firsts] = np.add.reduceat(np.asarray(log.y)[order], starts, dtype=np.float64)
    return take(Part(log.x, sums, None, log.rows), np.flatnonzero(sums))


def without_repeats(parts: dict[str, Part], table: Table) -> tuple[dict[str, Part], list[Part]]:
    """A pair belongs to the first part that has it. What later parts add to it comes apart."""
    kept, earlier, repeats = {}, np.empty((0, 2), dtype=np.int32), []
    for name, part in parts.items():
        is_repeat, earlier = are_among(part.x, earlier), np.vstack([earlier, part.x])
        repeats.append(take(part, np.flatnonzero(is_repeat)))
        if not is_repeat.all():
            kept[name] = take(part, np.flatnonzero(~is_repeat))
    if count := sum(len(part.rows) for part in repeats):
        table.note(
            f"Left out {counted(count, 'held-out pair')} that an earlier part has too. The "
            "metrics are of items that are new to the user."
        )
    return kept, repeats


def earliest(x: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For each row, the time at which its pair first occurs."""
    if not (runs := _repeated_pairs(*x.T)):
        return times
    order, starts = runs
    found, counts = np.empty_like(times), np.diff(starts, append=len(order))
    found[order] = np.minimum.reduceat(times[order], starts).repeat(counts)
    return found


def _repeated_pairs(users: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """An order that brings equal pairs together, and where each starts in it. None if all differ.

    The order is not stable, as that sort takes several times as long.
    """
    keys = pair_keys(users, items)
    keys.sort()
    is_new = np.append(True, keys[1:] != keys[:-1])
    del keys
    return None if is_new.all() else (pair_keys(users, items).argsort(), np.flatnonzero(is_new))
