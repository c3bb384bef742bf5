"""From options to training, validation and test rows: of ratings, or of a log."""

from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import cast

import numpy as np
import pyarrow as pa

from thetalab.data.dataset import Dataset, digest_of
from thetalab.data.encoder import Encoder, Part, take
from thetalab.data.options import DataOptions
from thetalab.data.readers import read_table
from thetalab.data.split import moments, split_rows
from thetalab.data.table import Table
from thetalab.data.weights import read_weights
from thetalab.data.wording import counted, quoted
from thetalab.errors import UserError
from thetalab.methods.collaborative.data.encoder import (
    RatingsEncoder,
    last_of_each_pair,
    read_ratings,
)
from thetalab.methods.collaborative.data.ids import enrol, find_columns, pair_keys, read_ids
from thetalab.methods.collaborative.data.items import (
    ItemFeatures,
    read_item_features,
    read_titles,
    title_column,
    titles_in_log,
)
from thetalab.methods.collaborative.data.log import merged, read_log, without_repeats
from thetalab.methods.collaborative.data.rating_column import holds_ratings
from thetalab.methods.collaborative.data.sets import MOVIELENS_FILES


@dataclass
class RatingsData(Dataset):
    item_features: ItemFeatures | None = None
    #: With data.time, the training rows' places from the latest to the earliest.
    latest_first: np.ndarray | None = None


def load_ratings(options: DataOptions, seed: int) -> RatingsData:
    """No pair lies in two parts."""
    _refuse_unused(options)
    table = read_table(options)
    given = {"user": options.user, "item": options.item, "target": options.target}
    user, item, *target = find_columns(table, given, optional="target")
    weight = options.weight and table.resolve(options.weight, "weight")
    by = [table.resolve(name) for name in (options.group, options.time) if name]
    target = [name for name in target if holds_ratings(table, [user, item, name], options)]
    layout = replace(table.layout, names=list(table.columns))
    encoder = RatingsEncoder(user, item, next(iter(target), None), weight, [], [], [], layout)
    names = [user, item, *target]
    _check_dropped(table, options, [*names, weight])
    is_log = not target or _is_constant(read_ratings(table, target[0]))
    title = title_column(table, names) if is_log and not options.titles else None
    logged = titles_in_log(table, item, title) if title else {}
    others = {"title": title, "group": options.group, "time": options.time}
    encoder.other_roles = tuple((table.resolve(n), role) for role, n in others.items() if n)
    # The text of a large file is let go of as early as possible.
    _narrow(table, [*names, *filter(None, [weight]), *by])
    whole = learn(encoder, table, names, by_time=options.time)
    _narrow(table, by)
    if encoder.target is None and options.item_features:
        raise UserError(f"data.item_features is for ratings, and {table.source} has none.")

    parts = {}
    if options.test_path:
        other = read_table(
            replace(options, path=options.test_path, ignore_rows=[]), as_encoder(encoder)
        )
        parts["test"] = merged(learn(encoder, other, encoder.columns(other, 3), is_first=False))
        whole = _without(whole, parts["test"], table)
        table.notes += other.notes
    # A log that is divided by a column keeps its rows till then, or later ones would leak back.
    whole = whole if encoder.target or by else merged(whole)
    rows = split_rows(table.take(whole.rows), None, list(parts), options, seed)
    own = {name: take(whole, kept) for name, kept in rows.items()}
    if by and not encoder.target:
        own = without_repeats({name: merged(part) for name, part in own.items()}, table)
    parts = own | parts
    if parts["train"].weight is not None and not parts["train"].weight.any():
        raise UserError("Every training row has weight 0. Check data.weight.")

    ratings = RatingsData(as_encoder(encoder), parts, table.notes, digest_of(parts))
    if encoder.target is None:
        ratings.notes.append(
            f"{table.source} is read as a log, in which each row is an interaction. data.target "
            "names a column of ratings, and data.weight one of counts or amounts."
        )
    if options.time:
        ratings.latest_first = np.argsort(-moments(table.take(parts["train"].rows), by[0]))
    if options.item_features:
        ratings.item_features, notes = read_item_features(item, encoder.item_index, options)
        encoder.items = list(encoder.item_index)
        ratings.notes += notes
    if titles := options.titles or _movielens_titles(options, table):
        encoder.titles, notes = read_titles(titles, item, encoder.items, options)
        ratings.notes += notes
    elif logged:
        encoder.titles = [logged.get(label, "") for label in encoder.items]
    return ratings


def learn(
    encoder: RatingsEncoder,
    table: Table,
    names: list[str],
    by_time: str | None = None,
    is_first: bool = True,
) -> Part:
    """The table's ratings, one for each pair, or a log's rows. `names` lacks a rating for a log.

    The encoder takes in the new users and items. If the first table's ratings are all the same,
    it becomes that of a log.
    """
    weight = encoder.weight and table.find(encoder.weight)
    y = read_ratings(table, names[2]) if names[2:] else None
    if y is not None and is_first and _is_constant(y):
        encoder.target = None
    if y is not None and encoder.target:
        rows = np.flatnonzero(~np.isnan(y))
    else:
        rows, y = read_log(table, names[:2], weight, None if y is None else ~np.isnan(y))

    x = np.empty((len(table), 2), dtype=np.int32)
    for column, index in enumerate([encoder.user_index, encoder.item_index]):
        ids, codes = read_ids(table, names[column])
        if "" in ids and (gaps := codes[rows] == ids.index("")).any():
            problem = "is not an id. Give every rating its user and its item."
            raise table.fault(names[column], int(rows[gaps.argmax()]), problem)
        # Ratings know of a user whose only row is empty. A log forgets what it left out.
        used = np.bincount(codes if encoder.target else codes[rows], minlength=len(ids)) > 0
        used &= [label != "" for label in ids]
        places = np.full(len(ids), -1, dtype=np.int32)
        places[used] = enrol(list(compress(ids, used)), index)
        x[:, column] = places[codes]
    encoder.users, encoder.items = list(encoder.user_index), list(encoder.item_index)
    if not encoder.target:
        return Part(x if len(rows) == len(x) else x[rows], y, None, rows)

    if by_time:
        times = moments(table.take(rows), table.resolve(by_time, "time"))
        rows = rows[np.argsort(times, kind="stable")]
    rows = last_of_each_pair(table, x[:, 0], x[:, 1], rows)
    weights = read_weights(table, weight) if weight else None
    whole = Part(x, y, weights, np.arange(len(x), dtype=np.int32))
    return whole if len(rows) == len(table) else take(whole, rows)


def _is_constant(ratings: np.ndarray) -> bool:
    return bool(np.nanmin(ratings) == np.nanmax(ratings))


def _check_dropped(table: Table, options: DataOptions, used: list[str | None]) -> None:
    for name in () if options.item_features else options.drop:
        if table.resolve(name, "drop") in used:
            raise UserError(f"data.drop names {quoted(name)}, which training needs. Leave it out.")


def _narrow(table: Table, names: list[str]) -> None:
    table.columns = {name: table.columns[name] for name in names}
    table.cache.clear()
    pa.default_memory_pool().release_unused()


def _without(whole: Part, test: Part, table: Table) -> Part:
    shared = np.isin(pair_keys(*whole.x.T), pair_keys(*test.x.T))
    if shared.all():
        raise UserError(f"Every pair in {table.source} is also in data.test_path. Use two files.")
    if shared.any():
        count = counted(int(shared.sum()), "row")
        table.note(f"Left out {count} of {table.source} whose pair is in the test file too.")
    return take(whole, np.flatnonzero(~shared))


def _movielens_titles(options: DataOptions, table: Table) -> str | None:
    if options.path or options.name != "movielens":
        return None
    ratings = Path(table.source)
    titles = ratings.with_name(MOVIELENS_FILES[ratings.name])
    return str(titles) if titles.is_file() else None


def _refuse_unused(options: DataOptions) -> None:
    if options.path is None and options.name not in (None, "movielens", "five_films"):
        raise UserError(
            f"data={options.name} holds no ratings. Give data.path=FILE, data=movielens or "
            "data=five_films."
        )
    if options.class_weight:
        raise UserError("Ratings have no classes. Leave data.class_weight out.")
    for name in () if options.item_features else ("features", "types", "derived"):
        if getattr(options, name):
            raise UserError(
                f"For ratings, data.{name} applies to data.item_features. Leave it out."
            )


def as_encoder(encoder: RatingsEncoder) -> Encoder:
    """The spine is typed for Encoder, whose members that it uses are all here."""
    return cast(Encoder, encoder)
