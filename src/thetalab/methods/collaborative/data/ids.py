"""Users and items as labels, and finding the columns that hold them."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thetalab.data.columns.categories import spelling_key
from thetalab.data.columns.cells import ALWAYS_MISSING, as_text, mask
from thetalab.data.table import Table, fold
from thetalab.errors import UserError, listing

#: The usual names, best first, without case or punctuation.
USUAL_NAMES = {
    "user": "user customer reviewer member reader rater viewer person username uid "
    "visitor client buyer listener",
    "item": "item movie film product book isbn asin song track game anime business iid title "
    "sku stockcode article artist video",
    "target": "rating ratings score stars star bookrating overall grade",
}
#: Endings as in "user_code", tried when no column has a name such as "user" or "user_id".
_RARER_ENDINGS = ("number", "no", "code", "key", "name", "description")
_TIMES = {"timestamp", "time", "date", "datetime", "unnamed1"}


def read_ids(table: Table, name: str) -> tuple[list[str], np.ndarray]:
    """The different ids, and each row's index among them. A missing id is "".

    42, 42.0 and "42" are one id, and "007" is not 7. Only the different cells become text.
    """
    cells = table[name]
    coded = cells.dictionary_encode(null_encoding="encode").combine_chunks()
    codes = coded.indices.to_numpy()
    if pa.types.is_floating(cells.type):
        rounded = np.abs(coded.dictionary.to_numpy(zero_copy_only=False)) >= 2.0**53
        if rounded.any():
            problem = "is too long for a float to keep its digits. Give ids as text or integers."
            raise table.fault(name, int(rounded[codes].argmax()), problem)
    spelled = as_text(pa.chunked_array([coded.dictionary])).to_pylist()
    if pa.types.is_integer(cells.type):
        return spelled, codes
    spelled = [
        "" if text.casefold() in ALWAYS_MISSING else spelling_key(text, exact=True)
        for text in spelled
    ]
    index: dict[str, int] = {}
    merged = enrol(spelled, index)[codes]
    return list(index), merged


def enrol(ids: Sequence[str], index: dict[str, int]) -> np.ndarray:
    """Each id's place in `index`, which takes in the new ones."""
    return np.array([index.setdefault(label, len(index)) for label in ids], dtype=np.int32)


def look_up(table: Table, name: str, index: dict[str, int]) -> np.ndarray:
    """Each row's place in `index`, or −1."""
    ids, codes = read_ids(table, name)
    return np.array([index.get(label, -1) for label in ids], dtype=np.int32)[codes]


def pair_keys(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    return users * np.int64(2**32) + items


def are_among(pairs: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each (user, item), whether the others have it. `np.isin` would sort them all."""
    keys, known = (pa.array(pair_keys(*x.T)) for x in (pairs, others))
    return mask(pc.is_in(keys, known))


def recognised(
    table: Table, usual: str, taken: Sequence[str | None] = (), endings: Sequence[str] = ("id", "")
) -> str | None:
    """The column with the first of these usual names."""
    plain = {_plain(name): name for name in reversed(table.columns) if name not in taken}
    wanted = (word + ending for word in usual.split() for ending in endings)
    return next((plain[name] for name in wanted if name in plain), None)


def usual_column(table: Table, role: str, taken: Sequence[str | None] = ()) -> str | None:
    """The column whose name says that it holds the users, the items or the ratings."""
    usual = USUAL_NAMES[role]
    if role == "target":  # "rating_id" numbers the rows
        return recognised(table, usual, taken, [""])
    return recognised(table, usual, taken) or recognised(table, usual, taken, _RARER_ENDINGS)


def find_columns(table: Table, given: dict[str, str | None], optional: str = "") -> list[str]:
    """The column for each role in `given`: the one named, or one with a usual name.

    Without a header they stand in the order of the roles. An `optional` last role may have none.
    """
    found = {role: name and table.resolve(name, role) for role, name in given.items()}
    for role in found:
        found[role] = found[role] or usual_column(table, role, list(found.values()))
    missing = [role for role, name in found.items() if not name]
    spare = [n for n in table.columns if n not in found.values() and _plain(n) not in _TIMES]
    if len(missing) == 2 and missing[1] == optional and len(spare) == 1:
        missing.pop()
    if not table.layout.has_header or len(missing) == len(spare) == 1:
        found |= dict(zip(missing, spare, strict=False))
    found = {role: name for role, name in found.items() if name or role != optional}
    if missing := [role for role, name in found.items() if not name]:
        wanted = " and ".join(f"data.{role}" for role in missing)
        what = ", ".join(role.replace("target", "rating") for role in given if role != optional)
        raise UserError(
            f"{table.source} needs a column for each of: {what}. Its columns are "
            f"{listing(table.columns, 30) or 'not named'}. Name the right ones with {wanted}"
            + (", and any ratings with data.target." if optional else ".")
        )
    if len(set(found.values())) < len(found):
        raise UserError("data.user, data.item and data.target must be different columns.")
    return [str(name) for name in found.values()]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", fold(name))
