"""Whether a column holds ratings, or is something else that a log has beside its pairs."""

import re
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc
from scipy import stats

from thetalab.data.columns.cells import matches, null_where_missing
from thetalab.data.columns.numerals import read_numbers
from thetalab.data.options import DataOptions
from thetalab.data.table import Cells, Table
from thetalab.errors import UserError, quoted
from thetalab.methods.collaborative.data.encoder import read_flags
from thetalab.methods.collaborative.data.ids import USUAL_NAMES, read_ids, usual_column

_BLOCKS, _BLOCK_ROWS, _ENOUGH_ROWS = 100, 1000, 30
_RATING_WORDS = USUAL_NAMES["target"].split()
#: A name with one of these words is not that of ratings.
_OTHER_WORDS = (
    "id no nr num number index idx key code seq sequence counter position is has "
    "time timestamp ts date day weekday dow week month quarter year hour duration minutes seconds "
    "price cost amount total revenue spend paid discount quantity qty count units age"
)
#: Nor is one that ends in one of these, though "order satisfaction" may be.
_OTHER_LAST_WORDS = (
    "order invoice receipt basket cart transaction session visit row line step page "
    "store shop aisle category department region channel type size promo gift returned reordered"
)
#: Under these names, yes and no are the user's answer to the item.
_ANSWERS = "like liked thumb thumbs vote recommended click clicked bought purchased watched label"


def holds_ratings(table: Table, names: list[str], options: DataOptions) -> bool:
    """Of the last of the columns user, item and rating. A fault in ratings is left to be found."""
    name = names[2]
    roles = [options.weight, options.group, options.time] if not options.target else []
    dropped = [] if options.item_features else [table.resolve(n, "drop") for n in options.drop]
    if name in (*dropped, *(table.resolve(role) for role in roles if role)):
        return False
    if options.target or name == usual_column(table, "target"):
        return _is_filled(table, name, is_asked_for=bool(options.target))

    sample = _sample(table.only(names))
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if _names_something_else(words) or not len(different := _different(sample, name)):
        return False
    is_answer = bool({*words} & {*_ANSWERS.split(), *_RATING_WORDS})
    if read_flags(sample, name) is not None:
        return is_answer
    return (len(different) > 1 or is_answer) and _looks_like_ratings(sample, names)


def _is_filled(table: Table, name: str, is_asked_for: bool) -> bool:
    """Whether a column of ratings holds more than nothing, or than one word such as "click"."""
    if not len(different := _different(table, name)):
        return is_asked_for
    if read_flags(table, name) is not None:
        return True
    if len(different) == 1:
        return _numbers(table, name) is not None
    if not is_asked_for and not matches(different, r".*\d.*").any():
        raise UserError(
            f"Column {quoted(name)} of {table.source} holds words, and ratings are numbers. Give "
            f"numbers, or read the rows as a log with data.drop=[{quoted(name)}]."
        )
    return True


def _different(table: Table, name: str) -> Cells:
    return pc.utf8_lower(null_where_missing(table[name].unique())).drop_null().unique()


def _sample(table: Table) -> Table:
    """Runs of rows from all over a large file, which keep the signs of its order."""
    table = replace(table, notes=[])
    if len(table) <= _BLOCKS * _BLOCK_ROWS:
        return table
    starts = np.linspace(0, len(table) - _BLOCK_ROWS, _BLOCKS).astype(int)
    return table.take(np.add.outer(starts, np.arange(_BLOCK_ROWS)).ravel())


def _numbers(table: Table, name: str) -> np.ndarray | None:
    try:
        return read_numbers(table, name)
    except UserError:
        return None


def _names_something_else(words: list[str]) -> bool:
    if not words or words[-1] in (*_RATING_WORDS, *_ANSWERS.split()):
        return False
    return words[-1] in _OTHER_LAST_WORDS.split() or bool({*words} & {*_OTHER_WORDS.split()})


def _looks_like_ratings(table: Table, names: list[str]) -> bool:
    """By its values. A few stray words do not count against ratings."""
    text = null_where_missing(table[names[2]])
    if matches(text, ".*[$€£¥₹:].*").any():
        return False
    if (values := _numbers(table, names[2])) is None:
        (plain,) = np.where(matches(text, r"[-+]?\d+([.,]\d+)?"))
        if 2 * len(plain) <= len(text) - text.null_count:
            return False
        table, text = table.take(plain), text.take(plain)
        values = pc.replace_substring(text, ",", ".").cast("float64").to_numpy()
    if not (kept := ~np.isnan(values)).any():
        return False
    users, items = (read_ids(table, name)[1][kept] for name in names[:2])
    values, is_whole = values[kept], matches(text.drop_null(), r"[-+]?\d+").all()
    return (
        _is_on_a_scale(values)
        and not (is_whole and _counts_rows(values, users))
        and not _determines(items, values)  # a price or a category
        and not _determines(users, values)  # an age or a branch
        and not _determines(values, users)  # an order or a session
    )


def _is_on_a_scale(values: np.ndarray) -> bool:
    """Ratings end at 10 or less, at 20 or at 100, and lack the long tail of counts and prices."""
    top = np.quantile(np.abs(values), 0.99, method="lower")  # unlike max, robust to typos
    if len(values) < _ENOUGH_ROWS:
        return bool(np.abs(values).max() <= 100)
    values = values.clip(-top, top)
    if len(np.unique(values)) > 3 and stats.skew(values) > 1:
        return False
    cents = np.round(values * 100, 3)
    is_money = (cents % 1 == 0).all() and (cents % 5 > 0).mean() > 0.5 and values.min() > 0
    return bool(top < 11 or ((17 <= top <= 20 or 70 <= top <= 100) and not is_money))


def _counts_rows(values: np.ndarray, users: np.ndarray) -> bool:
    """Whether whole numbers run through the file, or number its rows or each user's."""
    steps = np.diff(values)
    if len(np.unique(values)) > 11 and ((steps >= 0).all() or (steps <= 0).all()):
        return True
    order = np.lexsort([values, users])
    by_user = np.diff(values[order])[np.diff(users[order]) == 0]
    return any(
        len(steps) >= _ENOUGH_ROWS and (steps == 1).mean() > 0.9
        for steps in (np.diff(np.sort(values)), by_user)
    )


def _determines(keys: np.ndarray, values: np.ndarray) -> bool:
    """Whether rows with the same key differ in value far less often than any two rows do."""
    # Shuffled first, since in a sorted file neighbours are alike whatever their key.
    order = np.lexsort([np.random.default_rng(0).random(len(keys)), keys])
    differ = (np.diff(values[order]) != 0)[np.diff(keys[order]) == 0]
    shares = np.unique(values, return_counts=True)[1] / len(values)
    by_chance = 1 - shares @ shares
    return bool(len(differ) * by_chance >= _ENOUGH_ROWS and differ.mean() < 0.2 * by_chance)
