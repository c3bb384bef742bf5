"""Files with a row for each item: titles, and features."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from thetalab.data.columns.cells import as_text, is_text
from thetalab.data.fitting import FITTERS, fit_encoder
from thetalab.data.options import DataOptions
from thetalab.data.readers import locate, read_table
from thetalab.data.readers.arrays import to_cells
from thetalab.data.readers.request import Request
from thetalab.data.readers.unpack import read_text
from thetalab.data.table import Layout, Table
from thetalab.errors import UserError, counted, listing, quoted
from thetalab.methods.collaborative.data.ids import USUAL_NAMES, enrol, read_ids, recognised

MAX_ITEM_FEATURES = 2048
_TITLE_NAMES = "title name movietitle booktitle filmtitle productname itemname"
_ID_NAMES = USUAL_NAMES["item"].partition(" title")[0] + " id sku stockcode"
_LOG_TITLE_NAMES = "title productname itemname description"


@dataclass
class ItemFeatures:
    x: np.ndarray
    #: The item that each row of x describes.
    items: np.ndarray
    names: list[str]
    quantities: list[bool]


def read_titles(
    path: str, item: str, items: list[str], options: DataOptions
) -> tuple[list[str], list[str]]:
    """A title for each of `items`, "" where the file has none, and notes."""
    table = _numbered_lines(path, options) or read_table(_beside(path, options))
    name = _id_column(table, item)
    others = [column for column in table.columns if column != name]
    if not others:
        raise UserError(f"{table.source} needs two columns: each item's id, and its title.")
    column = recognised(table, f"{_TITLE_NAMES} description", [name])
    if column is None and table.layout.has_header:
        table.note(
            f"{table.source} has no column 'title', so titles come from {quoted(others[0])}."
        )
    titles = as_text(table[column or others[0]]).to_pylist()
    ids, codes = read_ids(table, name)
    by_id = {ids[code]: title for code, title in zip(codes.tolist(), titles, strict=True)}
    _check_overlap(table, name, ids, items, "title")
    return [by_id.get(label, "") for label in items], _without_header_note(table)


def title_column(log: Table, taken: list[str]) -> str | None:
    """One such as Description, if there is one."""
    return recognised(log, _LOG_TITLE_NAMES, taken)


def titles_in_log(table: Table, item: str, column: str) -> dict[str, str]:
    """By item, what its first row says in the column."""
    titled = table.take(np.flatnonzero(pc.not_equal(as_text(table[column]), "").to_numpy()))
    ids, codes = read_ids(titled, item)
    codes, first = np.unique(codes, return_index=True)
    titles = as_text(titled[column].take(first)).to_pylist()
    return {ids[code]: title for code, title in zip(codes.tolist(), titles, strict=True)}


def read_item_features(
    item: str, index: dict[str, int], options: DataOptions
) -> tuple[ItemFeatures, list[str]]:
    """The file's columns, encoded as any table's are, and notes.

    Items that nobody has rated are added to `index`, since their features make them predictable.
    """
    table = read_table(_beside(str(options.item_features), options))
    if table.by_position:  # the course's X, whose first row is item 1
        table.columns["item"] = to_cells(np.arange(1, len(table) + 1))
    name = _id_column(table, item)
    ids, codes = read_ids(table, name)
    if len(ids) < len(table) or "" in ids:
        odd = np.setdiff1d(np.arange(len(table)), np.unique(codes, return_index=True)[1])
        row = int((codes == ids.index("")).argmax() if "" in ids else odd[0])
        raise table.fault(name, row, "is not a new item. Give each item one row of features.")
    _check_overlap(table, name, ids, list(index), "features")

    title = recognised(table, _TITLE_NAMES, [name])
    unwanted = {name, title} - {*options.features, *options.drop, *options.types}
    columns: dict[str, pa.ChunkedArray] = {}
    for column, cells in table.columns.items():
        if column not in unwanted:
            columns |= {column: cells} if column in options.drop else _tags(column, cells)
    table = replace(table, columns=columns)
    tags = {n: [c for c in columns if c.startswith(f"{n}=")] for n in options.features}
    reading = DataOptions(
        features=[column for n in options.features for column in tags[n] or [n]],
        drop=options.drop,
        types=options.types,
        derived=options.derived,
    )
    encoder = fit_encoder(table, np.arange(len(table)), None, reading, FITTERS)
    if (width := len(encoder.feature_names)) > MAX_ITEM_FEATURES:
        raise UserError(
            f"{table.source} gives {width:,} features for each item; the limit is "
            f"{MAX_ITEM_FEATURES:,}. Choose columns with data.features or data.drop."
        )
    x = encoder.encode(table)
    table.note(f"Items have {counted(width, 'feature')}: {listing(encoder.feature_names, 5)}.")
    x = x.toarray() if sparse.issparse(x) else x
    items = enrol(ids, index)[codes]
    return ItemFeatures(x, items, encoder.feature_names, encoder.scalable.tolist()), table.notes


def _beside(path: str, options: DataOptions) -> DataOptions:
    """How to read a second file. The ratings' separator and header say nothing about it."""
    kept = ("dir", "encoding", "decimal", "day_first", "max_megabytes")
    return DataOptions(path=path, **{name: getattr(options, name) for name in kept})


def _id_column(table: Table, item: str) -> str:
    """The column named as in the ratings, or with a usual name, or else the first."""
    same = table.find(item) if not item.isdigit() else None
    return same or recognised(table, _ID_NAMES) or next(iter(table.columns), "")


def _check_overlap(table: Table, name: str, ids: list[str], items: list[str], what: str) -> None:
    known = set(ids)
    lacking = [label for label in items if label not in known]
    if len(lacking) == len(items):
        raise UserError(
            f"Column {quoted(name)} of {table.source} holds {listing(ids, 3)}, none of which is a "
            f"rated item such as {listing(items, 3)}. Name its id column as the ratings do."
        )
    if lacking:
        count = counted(len(lacking), "rated item")
        table.note(f"{table.source} has no {what} for {count}: {listing(lacking, 3)}.")


def _numbered_lines(path: str, options: DataOptions) -> Table | None:
    """The course's movie_ids.txt, whose lines are an id, a space and a title."""
    file = locate(path, options.dir)
    if file.suffix.lower() != ".txt" or not file.is_file():
        return None
    text, _ = read_text(Request.of(file, _beside(path, options), None))
    lines = [re.fullmatch(r"(\d+) (\S.*)", line) for line in text.decode().strip().splitlines()]
    if not lines or not all(lines):
        return None
    columns = {str(g): pa.chunked_array([[line[g] for line in lines if line]]) for g in (1, 2)}
    return Table(str(file), columns, np.arange(1, len(lines) + 1), Layout(has_header=False))


def _without_header_note(table: Table) -> list[str]:
    return [note for note in table.notes if "has no header" not in note]


def _tags(name: str, cells: pa.ChunkedArray) -> dict[str, pa.ChunkedArray]:
    """A column of lists such as Comedy|Drama as one true-or-false column for each tag."""
    if not is_text(cells) or not pc.any(pc.match_substring(cells, "|")).as_py():
        return {name: cells}
    lists = [set(map(str.strip, text.split("|"))) for text in as_text(cells).to_pylist()]
    tags = sorted(set().union(*lists) - {""})
    if len(tags) > MAX_ITEM_FEATURES:
        raise UserError(
            f"{quoted(name)} holds {len(tags):,} different tags; the limit is "
            f"{MAX_ITEM_FEATURES:,}. Leave the column out with data.drop."
        )
    return {f"{name}={tag}": pa.chunked_array([[tag in row for row in lists]]) for tag in tags}
