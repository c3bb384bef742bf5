"""From options to training, validation and test rows: of ratings, or of a log."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import cast

import numpy as np
import pyarrow as pa

from thetalab.data.columns.cells import as_text, read_labels
from thetalab.data.dataset import Dataset, digest_of
from thetalab.data.encoder import Encoder, Part, take
from thetalab.data.options import DataOptions
from thetalab.data.readers import read_path, read_table
from thetalab.data.sources import ask
from thetalab.data.split import moments, split_rows
from thetalab.data.table import Table
from thetalab.data.target import read_weights
from thetalab.errors import UserError, counted, quoted
from thetalab.methods.collaborative.data import baskets
from thetalab.methods.collaborative.data.encoder import (
    RatingsEncoder,
    earliest,
    last_of_each_pair,
    merged,
    read_log,
    read_ratings,
    without_repeats,
)
from thetalab.methods.collaborative.data.history import History
from thetalab.methods.collaborative.data.ids import are_among, enrol, find_columns, read_ids
from thetalab.methods.collaborative.data.items import (
    ItemFeatures,
    read_item_features,
    read_titles,
    title_column,
    titles_in_log,
)
from thetalab.methods.collaborative.data.rating_column import holds_ratings
from thetalab.methods.collaborative.search import HELD_SHARE, Validated
from thetalab.methods.collaborative.source import MOVIELENS_FILES


@dataclass
class RatingsData(Dataset):
    item_features: ItemFeatures | None = None
    #: The offset of a test file's `rows`, which are numbered after those of the first file.
    test_start: int = 0
    #: For each row of the files, its place in time or that of its group in a shuffled order.
    units: np.ndarray | None = None
    #: A log's rows that are in no part, because their pair is in another.
    repeats: list[Part] = field(default_factory=list)
    #: All of a log's rows, unmerged.
    history: History | None = None
    #: What held-out rows showed in the last fit on these parts, and in the fit before a refit.
    validated: Validated = field(default_factory=Validated)
    first_fit: Validated | None = None

    @property
    def latest_first(self) -> np.ndarray | None:
        """The training rows' places from the latest to the earliest, or else group by group."""
        if self.units is None:
            return None
        return np.argsort(-self.units[self.parts["train"].rows], kind="stable")

    def spare_rows(self) -> np.ndarray | None:
        """The places of training rows for a search to hold out: whole times, or whole groups."""
        if self.units is None or (order := self.latest_first) is None:
            return None
        units = self.units[self.parts["train"].rows[order]]
        ends = np.append(0, 1 + np.flatnonzero(np.diff(units)))
        return order[: ends[np.abs(ends - HELD_SHARE * len(order)).argmin()]]

    def whole(self) -> "RatingsData":
        """Every row as a training row. What a fit on these parts has chosen carries over."""
        parts = dict(self.parts)
        if self.test_start:
            parts["test"] = replace(parts["test"], rows=parts["test"].rows + self.test_start)
        train = _joined([*parts.values(), *self.repeats])
        parts = {"train": train if self.encoder.target else merged(train)}
        return RatingsData(
            *(self.encoder, parts, [], digest_of(parts)),
            item_features=self.item_features,
            units=self.units,
            history=self.history,
            first_fit=self.validated,
        )


def load_ratings(options: DataOptions, seed: int) -> RatingsData:
    """No pair lies in two parts."""
    _refuse_unused(options)
    table = _read(options)
    if (are_baskets := isinstance(table, baskets.Baskets)) and options.test_path:
        raise UserError(
            "The baskets of another file are new to the model. Leave data.test_path out, and score "
            "them with thetalab evaluate."
        )
    given = {"user": options.user, "item": options.item, "target": options.target}
    user, item, *target = find_columns(table, given, optional="target")
    weight = options.weight and table.resolve(options.weight, "weight")
    by = [table.resolve(name) for name in (options.group, options.time) if name]
    target = [name for name in target if holds_ratings(table, [user, item, name], options)]
    layout = replace(table.layout, names=list(table.columns))
    encoder = RatingsEncoder(user, item, next(iter(target), None), weight, [], [], [], layout)
    encoder.baskets, names = are_baskets, [user, item, *target]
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

    parts, repeats, files = {}, [], [(table, whole)]
    if options.test_path:
        other = read_table(
            replace(options, path=options.test_path, ignore_rows=[]), as_encoder(encoder)
        )
        marks = [name for name in target if is_log and other.find(name)]
        test = learn(encoder, other, encoder.columns(other, 3) + marks, is_first=False)
        files.append((other, test))
        parts["test"] = merged(test)
        whole, shared = _without(whole, parts["test"], table)
        repeats += [] if encoder.target else [shared]
        table.notes += other.notes
    units, found = _units(files, by[0], not is_log, options, seed) if by else (None, None)
    history = None
    if is_log:
        x, y = (np.concatenate([getattr(part, key) for _, part in files]) for key in "xy")
        history = History(x, y, None if options.group else found)
    del files, found
    # Split a log by its column before merging repeats, or later rows would leak into training.
    whole = whole if encoder.target or by else merged(whole)
    rows = split_rows(table.take(whole.rows), None, list(parts), options, seed)
    own = {name: take(whole, kept) for name, kept in rows.items()}
    if by and not encoder.target:
        own, later = without_repeats({name: merged(part) for name, part in own.items()}, table)
        repeats += later
    for part in own.values() if units is not None else ():
        setattr(part, "time" if options.time else "group", np.asarray(units)[part.rows])
    parts = own | parts
    if parts["train"].weight is not None and not parts["train"].weight.any():
        raise UserError("Every training row has weight 0. Check data.weight.")

    ratings = RatingsData(as_encoder(encoder), parts, table.notes, digest_of(parts))
    ratings.units, ratings.repeats, ratings.history = units, repeats, history
    ratings.test_start = len(table) if options.test_path else 0
    if encoder.target is None and not are_baskets:
        ratings.notes.append(
            f"{table.source} is read as a log, in which each row is an interaction. data.target "
            "names a column of ratings, and data.weight one of counts or amounts."
        )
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


def _read(options: DataOptions) -> Table:
    if options.path is None:
        return read_table(options)
    return ask(lambda source: source.read(options, None)) or read_path(options, None, baskets.read)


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
    else:  # beside a log's constant 1, a 0 in the test file marks a pair that did not occur
        kept = None if y is None else ~np.isnan(y) & ((y != 0) | _is_constant(y))
        rows, y = read_log(table, names[:2], weight, kept)

    x = np.empty((len(table), 2), dtype=np.int32)
    for column, index in enumerate([encoder.user_index, encoder.item_index]):
        ids, codes = read_ids(table, names[column])
        if "" in ids and (missing := codes[rows] == ids.index("")).any():
            problem = "is not an id. Give every rating its user and its item."
            raise table.fault(names[column], int(rows[missing.argmax()]), problem)
        # An id whose only rating is missing is still enrolled. In a log, dropped rows enrol none.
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


def _without(whole: Part, test: Part, table: Table) -> tuple[Part, Part]:
    """The rows whose pair the test rows lack, and the others."""
    shared = are_among(whole.x, test.x)
    if shared.all():
        raise UserError(f"Every pair in {table.source} is also in data.test_path. Use two files.")
    if shared.any():
        count = counted(int(shared.sum()), "row")
        table.note(f"Left out {count} of {table.source} whose pair is in the test file too.")
    return take(whole, np.flatnonzero(~shared)), take(whole, np.flatnonzero(shared))


def _units(
    files: list[tuple[Table, Part]], name: str, rated: bool, options: DataOptions, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """For the rows of the files, end to end: times in their order, or groups in a shuffled one.

    A log's pair has the time of its first row. A test file without times or groups comes last.
    The second array has each kept row's own time or group.
    """

    def numbered(table: Table) -> np.ndarray:
        if not options.group:
            return moments(table, name)
        labels, codes = read_labels(table, name)
        return np.random.default_rng(seed).permutation(len(labels))[codes]

    (table, own), *others = files
    first, rows, x = table.take(own.rows), own.rows, own.x
    found = numbered(first)
    for other, test in others:
        rows, x = np.append(rows, test.rows + len(table)), np.vstack([x, test.x])
        found = np.append(found, np.full(len(test.rows), found.max() + 1))
        with suppress(UserError):
            cells = [*as_text(first[name]).chunks, *as_text(other[name].take(test.rows)).chunks]
            found = numbered(
                replace(first, columns={name: pa.chunked_array(cells)}, row_numbers=rows)
            )
    units = np.zeros(rows.max() + 1, dtype=np.int32)
    units[rows] = found if options.group or rated else earliest(x, found)
    return units, found


def _joined(parts: list[Part]) -> Part:
    """A test file may lack the column of weights."""
    weights = [np.ones(len(p.rows)) if p.weight is None else p.weight for p in parts]
    weight = None if parts[0].weight is None else np.concatenate(weights)
    x, y, rows = (np.concatenate([getattr(p, key) for p in parts]) for key in ("x", "y", "rows"))
    return Part(x, y, weight, rows)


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
