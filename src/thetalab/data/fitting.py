"""Choosing the feature columns, and fitting them on the training rows, or again on others."""

import re
from collections.abc import Callable, Container
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from scipy import sparse

from thetalab.data.columns.base import Column
from thetalab.data.columns.categories import Category
from thetalab.data.columns.cells import read_labels
from thetalab.data.columns.dates import CYCLE_DAYS, Date, Duration, TimeOfDay
from thetalab.data.columns.infer import infer, is_counter
from thetalab.data.columns.matrices import Pixels, SparseFeatures
from thetalab.data.columns.numbers import Boolean, Derived, Number, looks_boolean
from thetalab.data.columns.numerals import plain_numbers
from thetalab.data.columns.tags import Tags
from thetalab.data.columns.text import Text
from thetalab.data.doubts import for_each_column
from thetalab.data.encoder import DENSE_INDICATORS, Encoder
from thetalab.data.options import MAX_ONE_HOT_WIDTH, DataOptions
from thetalab.data.readers.folders import stacked
from thetalab.data.table import Cells, Table, fold
from thetalab.data.target import Target, read_weights
from thetalab.errors import UserError, listing, quoted, unknown

Fitters = dict[str, Callable[[Table, str, np.ndarray], Column]]
FITTERS: Fitters = {
    "number": Number.fit,
    "boolean": Boolean.fit,
    "date": Date.fit,
    "time": TimeOfDay.fit,
    "duration": Duration.fit,
    "category": Category.fit,
    "label": partial(Category.fit, exact=True),
    "tags": Tags.fit,
    "text": Text.fit,
}
NOT_LEARNED = {"identifier": "an identifier", "empty": "no value in the training rows"}
# Features are kept sparse past this many indicators × rows. A tenth as many suffice where there
# are so many indicators for each column that sparse rows are also the quicker.
DENSE_VALUES, MANY_PER_COLUMN = 50_000_000, 12
TEXT_WEIGHTS = 10_000_000  # terms × classes, which train in under 2 GB
FEWEST_MOMENTS, SAMPLE = 10, 2000
MOST_YEAR_HARMONICS = 6  # enough for any twelve months
TIME_NAME = re.compile(r".*(time|date|epoch|stamp).*|(.*[\W_])?(ts|at|t)")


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
        columns = _with_affordable_texts(columns, table, target, options)
    else:
        columns, unused = [_fit_matrix(table, rows, options)], {}
    layout = replace(table.layout, names=list(table.columns), codebooks=table.codebooks)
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
    unused = dict(table.unused)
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
    kinds = {name: declared.get(name) or _kind(table, name, rows, keep) for name in names}
    if not options.derived and all(kind in NOT_LEARNED for kind in kinds.values()):
        kinds = {name: declared.get(name) or _kind(table, name, rows, True) for name in names}
    unused |= {name: NOT_LEARNED[kind] for name, kind in kinds.items() if kind in NOT_LEARNED}
    coded = [n for n in names if n in table.categorical and n not in declared and n not in unused]
    if coded := [name for name in coded if plain_numbers(table, name) is not None]:
        table.note(
            f"Declared as categories, so not read as numbers: {listing(coded)}. data.types "
            "overrides that."
        )
    first, time = next(iter(table.columns)), options.time and table.resolve(options.time, "time")
    unnamed = not (table.layout.has_header or table.by_position or keep or first in declared)
    others = any(name not in unused for name in names[1:])
    if unnamed and others and first != time and kinds.get(first) and is_counter(table, first):
        unused[first] = "counts the rows"
        table.note(
            f"Column {quoted(first)} only counts the rows, so it is left out. "
            "Name it in data.features or data.types to learn from it."
        )

    def fit(table: Table, name: str) -> Column:
        return fitters[kinds[name]](table, name, rows)

    used = [name for name in names if name not in unused]
    columns = list(for_each_column(fit, table, used, options).values())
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


def _with_affordable_texts(
    columns: list[Column], table: Table, target: Target | None, options: DataOptions
) -> list[Column]:
    """A linear model has a weight for each term and class, and very many would fill memory."""
    n_texts = sum(isinstance(column, Text) for column in columns)
    n_classes = len(target.classes) if target and target.classes else 1
    most = options.max_terms or max(TEXT_WEIGHTS // (n_classes * max(n_texts, 1)), 1)

    def affordable(column: Column) -> Column:
        if not isinstance(column, Text) or (count := len(column.idf) + len(column.runs)) <= most:
            return column
        if options.max_terms:
            return column.narrowed(most)
        table.note(
            f"The {count:,} terms of {quoted(column.name)} share {most:,} features, as each has a "
            f"weight for {n_classes:,} classes. data.max_terms={count} gives every term its own, "
            "and takes more memory."
        )
        return replace(column, width=most)

    return [*map(affordable, columns)]


def _kind(table: Table, name: str, rows: np.ndarray, keep: bool) -> str:
    """As `infer`, but what the file declares as a category is never a quantity."""
    if name in table.codebooks and table.codebooks[name].labels:
        return "boolean" if looks_boolean(read_labels(table, name)[0]) else "category"
    if name not in table.categorical:
        return infer(table, name, rows, keep)
    kind = infer(table.aside(), name, rows, keep)
    return "category" if kind == "number" else kind


def _needs_sparse(columns: list[Column], rows: int) -> bool:
    widths = {c.name: len(c.values) + c.pooled for c in columns if isinstance(c, Category)}
    width = sum(widths.values())
    if width > MAX_ONE_HOT_WIDTH:
        widest = max(widths, key=widths.__getitem__)
        raise UserError(
            f"One-hot encoding would make {width:,} features, {widths[widest]:,} of them from "
            f"{quoted(widest)}; the limit is {MAX_ONE_HOT_WIDTH:,}. Add that column to data.drop."
        )
    width += sum(len(c.idf) + len(c.runs) for c in columns if isinstance(c, Text))
    width += sum(len(column.tags) for column in columns if isinstance(column, Tags))
    most = DENSE_VALUES // 10 if width > MANY_PER_COLUMN * len(columns) else DENSE_VALUES
    wide = width > DENSE_INDICATORS or (width > 100 and width * rows > most)
    return wide or any(column.always_sparse for column in columns)


def mark_trends(
    columns: list[Column], table: Table, rows: np.ndarray, time: str | None, exempt: Container[str]
) -> None:
    """Mark the numbers that are the time, and those that only grow or only shrink as it passes.

    `time` is the column that the rows are split by.
    """
    numbers = [c for c in columns if isinstance(c, Number) and c.name not in exempt]
    clocks: list[Date | Number] = [column for column in columns if isinstance(column, Date)]
    for column in numbers:
        # The curve of a sole column is the whole model, and is meant to go on.
        column.trend = is_unix_time(column) or (column.name == time and len(columns) > 1)
        clocks += [column] * column.trend
    for clock in clocks:
        times = clock.values(table)
        for column in numbers:
            tests = (rows[:: 1 + len(rows) // SAMPLE], rows)  # most fail on a sample
            column.trend |= all(_follows(column.values(table)[r], times[r]) for r in tests)


def mark_season(columns: list[Column], table: Table, rows: np.ndarray, time: str | None) -> None:
    """A forecast needs the shape of the year, which the time shows once it has spanned two."""
    for column in columns:
        if isinstance(column, Date) and column.name == time:
            days, year = np.unique(column.values(table)[rows]), CYCLE_DAYS["year"]
            column.year_harmonics = 1
            if len(days) > 1 and np.ptp(days) > 1.9 * year:
                steps = round(year / np.median(np.diff(days)))
                column.year_harmonics = int(np.clip(steps // 2, 1, MOST_YEAR_HARMONICS))


def is_unix_time(column: Number) -> bool:
    low, high = column.span or (0, 0)
    # Without a telling name, only the years 2001 to 2039 are taken for one.
    first, last = (6e8, 4e9) if TIME_NAME.fullmatch(fold(column.name)) else (1e9, 2.2e9)
    whole = low % 1 == 0 == high % 1 or first < 1e9
    return whole and any(first * unit < low and high < last * unit for unit in (1, 1e3, 1e6, 1e9))


def _follows(values: np.ndarray, times: np.ndarray) -> bool:
    present = ~np.isnan(values + times)
    values, times = values[present], times[present]
    if len(np.unique(times)) < FEWEST_MOMENTS or values.min() == values.max():
        return False
    elapsed = (times - times.min()) / np.ptp(times)
    correlation = np.corrcoef(values / abs(values).max(), elapsed)[0, 1]
    if abs(correlation) < 0.5:  # as of a flag that was raised on the last day
        return False
    values = values * np.sign(correlation)
    return bool((np.diff(values[np.lexsort((values, times))]) >= 0).all())


def learns_from_rows(encoder: Encoder, table: Table) -> bool:
    """Whether fewer training rows could give other features. Numbers without gaps cannot."""

    def learns(column: Column) -> bool:
        if isinstance(column, Number | Boolean):
            return column.trend or bool(np.isnan(column.values(table)).any())
        return True

    return table.matrix is None and any(map(learns, encoder.columns))


def refitted(
    like: Encoder, table: Table, rows: np.ndarray, options: DataOptions, fitters: Fitters
) -> Encoder:
    """Fills, categories and words from these rows. Each column keeps its type and its role."""
    if like.whole_row or table.matrix is not None:
        return replace(
            like, columns=fit_encoder(table, rows, like.outcome, options, fitters).columns
        )
    columns = [column.refitted(table, rows) for column in like.columns]
    columns = _with_affordable_texts(columns, table, like.outcome, options)
    mark_season(columns, table, rows, options.time and table.find(options.time))
    if NOT_LEARNED["empty"] not in like.unused.values():
        return replace(like, columns=columns)
    # A column that was empty may have values in these rows.
    empty = {name for name, reason in like.unused.items() if reason == NOT_LEARNED["empty"]}
    anew = fit_encoder(table, rows, like.outcome, options, fitters).columns
    columns += [column for column in anew if column.name in empty]
    unused = {n: why for n, why in like.unused.items() if all(n != c.name for c in columns)}
    return replace(like, columns=columns, unused=unused)


def one_table(tables: list[Table], encoder: Encoder) -> Table:
    """The training file's rows and then those of the others, however each was written."""
    first, *others = tables
    tables = [_as_read(t, first, encoder) for t in (first, *map(encoder.aligned, others))]
    whole, column = stacked(tables), encoder.columns[0]
    if encoder.weight:
        whole.weights = read_weights(whole, encoder.weight)
    if isinstance(column, Pixels):
        pixels = [encoder.encode(table) * column.white for table in (first, *others)]
        whole.matrix = np.concatenate(pixels).clip(max=column.white)
    elif isinstance(column, SparseFeatures):
        numbered = [(t.first_index, t.matrix) for t in others if not t.by_position]
        last = max((start + x.shape[1] for start, x in numbered if x is not None), default=0)
        wider = replace(
            encoder, columns=[replace(column, width=max(column.width, last - column.first))]
        )
        whole.matrix = sparse.vstack([*map(wider.encode, (first, *others))], format="csr")
    return whole


def _as_read(table: Table, first: Table, encoder: Encoder) -> Table:
    """With the first's columns. Numbers and dates are typed, as files may spell them apart."""
    learned = {column.name: column for column in encoder.columns}

    def cells(name: str) -> Cells:
        column = learned.get(name)
        if table.find(name) is None:
            values = pa.repeat(1.0 if name == encoder.weight else None, len(table))
        elif name == encoder.weight:
            values = pa.array(read_weights(table, name))
        elif name == encoder.target and encoder.outcome and encoder.outcome.cells == "number":
            values = pa.array(replace(encoder.outcome, classes=None).encode(table))
        elif isinstance(column, Number):
            values = pa.array(column.values(table))
        elif isinstance(column, Date):
            microseconds = np.rint(column.values(table) * 86_400e6)
            values = pa.array(microseconds.astype("datetime64[us]"), from_pandas=True)
        else:
            return table[name]
        return pa.chunked_array([values])

    if encoder.whole_row:  # its kind has its own way to bring every table to one form
        first, table = encoder.aligned(first), encoder.aligned(table)
        names = dict.fromkeys([*first.columns, *filter(None, [encoder.weight])])
        return replace(table, columns={name: cells(name) for name in names})
    return replace(table, columns={name: cells(name) for name in first.columns})
