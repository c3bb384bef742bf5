"""Choosing the feature columns, and fitting each on the training rows."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from scipy import sparse

from thetalab.data.columns.base import Column
from thetalab.data.columns.categories import Category
from thetalab.data.columns.dates import Date, Duration, TimeOfDay
from thetalab.data.columns.derived import Derived
from thetalab.data.columns.infer import infer, is_counter
from thetalab.data.columns.matrices import Pixels, SparseFeatures
from thetalab.data.columns.numbers import Boolean, Number
from thetalab.data.columns.numerals import plain_numbers
from thetalab.data.columns.text import Text
from thetalab.data.encoder import Encoder
from thetalab.data.limits import MAX_ONE_HOT_WIDTH
from thetalab.data.options import DataOptions
from thetalab.data.table import Table
from thetalab.data.target import Target
from thetalab.data.trends import mark_season, mark_trends
from thetalab.data.wording import listing, quoted
from thetalab.errors import UserError, unknown

Fitters = dict[str, Callable[[Table, str, np.ndarray], Column]]
FITTERS: Fitters = {
    "number": Number.fit,
    "boolean": Boolean.fit,
    "date": Date.fit,
    "time": TimeOfDay.fit,
    "duration": Duration.fit,
    "category": Category.fit,
    "label": partial(Category.fit, exact=True),
    "text": Text.fit,
}
NOT_LEARNED = {"identifier": "an identifier", "empty": "no value in the training rows"}
# Features are kept sparse past this many indicators, or this many indicators × rows.
DENSE_INDICATORS, DENSE_VALUES = 1000, 50_000_000


def declared_types(table: Table, options: DataOptions) -> dict[str, str]:
    """`data.types`, under the table's own column names."""
    choices = [*FITTERS, "identifier"]
    for kind in options.types.values():
        if kind not in choices:
            raise unknown("column type", kind, choices)
    return {table.resolve(name, "types"): kind for name, kind in options.types.items()}


def fit_encoder(
    table: Table, rows: np.ndarray, target: Target | None, options: DataOptions, fitters: Fitters
) -> Encoder:
    weight = table.resolve(options.weight, "weight") if options.weight else None
    columns: list[Column]
    if kind := table.kind:
        columns = [Column.of_kind(kind).fit_table(table, rows, options)]
        used = [*columns[0].sources(), table.target]
        unused = {name: f"not part of the {kind}" for name in table.columns if name not in used}
        unused |= set_aside(table, table.target, options)
    elif table.matrix is None:
        columns, unused = _fit_columns(
            table, rows, target.name if target else None, options, fitters
        )
    else:
        columns, unused = [_fit_matrix(table, rows, options)], {}
    layout = replace(table.layout, names=list(table.columns))
    return Encoder(columns, unused, target, weight, _needs_sparse(columns, len(rows)), layout)


def _fit_matrix(table: Table, rows: np.ndarray, options: DataOptions) -> Column:
    for option in ("features", "drop", "derived"):
        if getattr(options, option):
            raise UserError(
                f"data.{option} works on named columns, and {table.source} holds images or "
                "sparse vectors. Leave the option out."
            )
    if sparse.issparse(table.matrix):
        return SparseFeatures.fit(table, table.matrix, rows)
    return Pixels("pixels", table.layout.image_shape or [], table.white)


def set_aside(table: Table, target: str | None, options: DataOptions) -> dict[str, str]:
    """The columns that the options keep from the model, each with the reason."""
    listed = {table.resolve(n, "features") for n in options.features if n not in options.derived}
    if target in listed:
        raise UserError(f"The target {quoted(target)} cannot also be in data.features.")
    unused = {}
    if options.features:
        unused = {name: "not in data.features" for name in table.columns if name not in listed}
    roles = [("weight", options.weight), ("group", options.group)]
    for option, name in roles + [("ids", name) for name in options.ids]:
        if name and (found := table.resolve(name, option)) not in listed:
            unused[found] = f"named in data.{option}"
    unused |= {table.resolve(name, "drop"): "named in data.drop" for name in options.drop}
    return {name: reason for name, reason in unused.items() if name != target}


def _fit_columns(
    table: Table, rows: np.ndarray, target: str | None, options: DataOptions, fitters: Fitters
) -> tuple[list[Column], dict[str, str]]:
    unused, declared = set_aside(table, target, options), declared_types(table, options)
    names = [name for name in table.columns if name not in unused and name != target]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:  # Arrow parses outside the interpreter lock
        list(pool.map(partial(plain_numbers, table), names))
    keep = bool(options.features)
    kinds = {name: declared.get(name) or infer(table, name, rows, keep) for name in names}
    if not options.derived and all(kind in NOT_LEARNED for kind in kinds.values()):
        kinds = {name: declared.get(name) or infer(table, name, rows, True) for name in names}
    unused |= {name: NOT_LEARNED[kind] for name, kind in kinds.items() if kind in NOT_LEARNED}
    first, time = next(iter(table.columns)), options.time and table.resolve(options.time, "time")
    unnamed = not (table.layout.has_header or table.by_position or keep or first in declared)
    others = any(name not in unused for name in names[1:])
    if unnamed and others and first != time and kinds.get(first) and is_counter(table, first):
        unused[first] = "counts the rows"
        table.note(
            f"Column {quoted(first)} only counts the rows, so it is left out. "
            "Name it in data.features or data.types to learn from it."
        )

    columns = [fitters[kinds[name]](table, name, rows) for name in names if name not in unused]
    for name, formula in options.derived.items():
        columns.append(derived := Derived.fit(table, name, rows, formula))
        if target in derived.sources():
            raise UserError(
                f"The derived column {quoted(name)} uses the target {quoted(target)}, which is "
                "unknown when predicting. Derive it from other columns."
            )
    if not columns:
        raise UserError(
            f"{table.source} has no column left to learn from; it has {listing(table.columns)}. "
            "Check data.features and data.drop, and data.separator if the columns were not split."
        )
    mark_trends(columns, table, rows, time, exempt=declared)
    mark_season(columns, table, rows, time)
    return columns, unused


def _needs_sparse(columns: list[Column], rows: int) -> bool:
    widths = {c.name: len(c.values) + c.pooled for c in columns if isinstance(c, Category)}
    width = sum(widths.values())
    if width > MAX_ONE_HOT_WIDTH:
        widest = max(widths, key=widths.__getitem__)
        raise UserError(
            f"One-hot encoding would make {width:,} features, {widths[widest]:,} of them from "
            f"{quoted(widest)}; the limit is {MAX_ONE_HOT_WIDTH:,}. Add that column to data.drop."
        )
    width += sum(len(column.idf) for column in columns if isinstance(column, Text))
    wide = width > DENSE_INDICATORS or (width > 100 and width * rows > DENSE_VALUES)
    return wide or any(column.always_sparse for column in columns)
