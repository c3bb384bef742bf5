"""Numbers as people write them: either decimal mark, grouped digits, signs and symbols."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thetalab.data.columns.cells import (
    as_text,
    distinct,
    is_text,
    mask,
    matches,
    null_where_missing,
    read_labels,
)
from thetalab.data.columns.clocks import COLONS, lead_of, read_seconds
from thetalab.data.columns.units import SIGNS, read_affix
from thetalab.data.table import Cells, Table
from thetalab.errors import UserError, listing, quoted

#: From cells to the text of their figures.
Strip = Callable[[Cells], Cells]
SYMBOL = "[$€£¥₹%]"
OTHER_MARK = {".": ",", ",": "."}
VOTING_ROWS = 1000
#: What tables of statistics print for a number that they lack. Elsewhere these may be labels.
NO_NUMBER = r"[.:*…#_?–—-]+|(?i:n\.?[ad]\.?|n/d|k\.a\.)"
_MONEY = rf"(?:[A-Z]{{0,2}}[{SIGNS}]|[A-Z]{{3}}|Rs)"
_PARTS = (
    r"^(?P<before>[^0-9]*?)"
    r"(?P<figures>[.,]?[0-9](?:[0-9.,' ’]*[0-9])?\.?(?:[eE][+-]?[0-9]+)?)(?P<after>.*)$"
)


def pattern(decimal: str) -> str:
    """Numbers with this decimal mark. Digits may be grouped in threes, or in India's way."""
    group = f"[{OTHER_MARK[decimal]} '’]"
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+"
    whole += r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})" if decimal == "." else ")"
    digits = rf"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    return rf"[+-]?(?:{digits}|(?i:inf|infinity))"


NUMBER = f"{pattern('.')}|{pattern(',')}"


def tidy(cells: Cells) -> Cells:
    """Text with gaps as null, symbols removed, and the minus sign plain and in front."""
    text = null_where_missing(cells)
    if not pc.any(pc.match_substring_regex(text, r"[^0-9.,eE+-]|[0-9]-$")).as_py():
        return text
    # Normalising makes full-width digits plain, but it would also turn 10² into 102.
    raised = pc.match_substring_regex(text, r"\p{No}")
    text = pc.if_else(raised, text, pc.utf8_normalize(text, "NFKC"))
    for old, new in [
        ("^[−–]", "-"),
        (rf"^([(+-]?){SYMBOL} ?(.+)$", r"\1\2"),
        (rf"^(.+?) ?{SYMBOL}(\)?)$", r"\1\2"),
        (r"^\(([0-9.,' ]+)\)$", r"-\1"),
        (r"^([0-9.,' ]+)-$", r"-\1"),
    ]:
        text = pc.replace_substring_regex(text, old, new)
    return text


def split_affixes(cells: Cells) -> tuple[Cells, list[tuple[str, str]], np.ndarray]:
    """Each cell's figures, the different pairs of text before and after them, and each cell's pair.

    A gap is null. A cell that is no number keeps all its text, and has an empty pair.
    """
    text = null_where_missing(cells)
    text = pc.if_else(pc.match_substring_regex(text, f"^(?:{NO_NUMBER})$"), None, text)
    if not pc.any(pc.match_substring_regex(text, r"[^0-9.,eE+-]|[0-9.,]-$")).as_py():
        return text, [], np.empty(0, dtype=int)
    raised = pc.match_substring_regex(text, r"\p{No}")
    text = pc.if_else(raised, text, pc.utf8_normalize(text, "NFKC"))
    for old, new in [
        ("[−–—]", "-"),
        (r"[\pZ\t]+", " "),
        (r"^([(-]?(?i:rs|kr|fr))\.", r"\1 "),
        (rf"^({_MONEY}) ?-+$|^-+ ?({_MONEY})$", r"\1\2 0"),  # the accountant's zero
        (r"([0-9])[.,]-+( |$)", r"\1\2"),  # 12,- €
    ]:
        text = pc.replace_substring_regex(text, old, new)
    parts = pc.extract_regex(text, _PARTS)
    before, figures, after = (pc.struct_field(parts, place) for place in range(3))
    joined, places = distinct(pc.binary_join_element_wise(before, after, pa.scalar("0", text.type)))
    pairs = [(sides[0], sides[2]) for sides in (both.partition("0") for both in joined)]
    valid = [read_affix(*pair, {}) is not None for pair in pairs]
    figures = pc.if_else(pa.array(np.array(valid, dtype=bool)[places]), figures, None)
    pairs = [pair if is_valid else ("", "") for pair, is_valid in zip(pairs, valid, strict=True)]
    # A program that adds the unit to every cell adds it to the gaps too: null bhp.
    units = [after for _, after in pairs if after[:1] == " "]
    gaps = [(mark + unit).strip() for mark in ("", "null", "nan", "NaN", "NA") for unit in units]
    text = pc.if_else(pc.is_in(text, pa.array(gaps, text.type)), None, text)
    return pc.coalesce(figures, text), pairs, places


@dataclass
class Figures:
    """A column's numbers before the signs and words beside them count. See `split_affixes`."""

    values: np.ndarray
    mark: str
    affixes: list[tuple[str, str]]
    places: np.ndarray


def read_figures(table: Table, name: str, usual: str | None = None) -> Figures:
    """`usual` is the decimal mark of training."""
    if ("figures", name) not in table.cache:
        affixes, places = list[tuple[str, str]](), np.empty(0, dtype=int)
        if (found := _quickly(table, name, usual, _figures)) is None:
            text, affixes, places = split_affixes(table[name])
            found = _parse(table, name, usual, text, _figures)
            gaps = as_text(table[name].filter(text.is_null())).unique()
            if marks := gaps.filter(pa.array(matches(gaps, NO_NUMBER))).to_pylist():
                table.note(f"In {quoted(name)}, a gap is written as {listing(sorted(marks), 6)}.")
        table.cache["figures", name] = Figures(_finite(found[0]), found[1], affixes, places)
    return table.cache["figures", name]


def _figures(cells: Cells) -> Cells:
    return split_affixes(cells)[0]


def plain_numbers(table: Table, name: str) -> tuple[np.ndarray, str] | None:
    """The quick way: floats and their decimal mark, if the column has no grouping or symbols."""
    if ("plain", name) not in table.cache:
        cells = table[name]
        # Arrow is slow to fail on a long column, so the first cells are tried first.
        worth_trying = len(cells) < VOTING_ROWS or _cast(cells.slice(0, 100))
        table.cache["plain", name] = _cast(cells) if worth_trying else None
    return table.cache["plain", name]


def _cast(cells: Cells) -> tuple[np.ndarray, str] | None:
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        if not is_text(cells):
            return cells.cast(pa.float64(), safe=False).to_numpy(), "."
        if pc.min(pc.binary_length(cells)).as_py() == 0:
            # Not by `if_else`, in which Arrow before 24 corrupts the cells of a slice.
            present, values = pc.not_equal(cells, ""), np.full(len(cells), np.nan)
            values[mask(present)] = _floats(cells.filter(present))
            return values, "."
        return _floats(cells), "."
    with suppress(pa.ArrowInvalid):
        text = null_where_missing(cells)
        if pc.any(pc.match_substring(text, ".")).as_py():
            return text.cast(pa.float64()).to_numpy(), "."
        mark = "," if pc.any(pc.match_substring(text, ",")).as_py() else "."
        return pc.replace_substring(text, ",", ".").cast(pa.float64()).to_numpy(), mark
    return None


def _floats(text: Cells) -> np.ndarray:
    text.slice(0, 100).cast(pa.float64())  # fails sooner
    return text.cast(pa.float64()).to_numpy()


def read_numbers(table: Table, name: str, usual: str | None = None) -> np.ndarray:
    """A column as floats, NaN for a gap or Inf. `usual` is the decimal mark of training."""
    if ("numbers", name) not in table.cache:
        if (found := _quickly(table, name, usual, tidy)) is None:
            found = _parse(table, name, usual, tidy(table[name]), tidy)
            _check_one_symbol(table, name)
        table.cache["numbers", name] = _finite(found[0])
    return table.cache["numbers", name]


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(infinite, np.nan, values) if (infinite := np.isinf(values)).any() else values


def _quickly(
    table: Table, name: str, usual: str | None, strip: Strip
) -> tuple[np.ndarray, str] | None:
    plain = plain_numbers(table, name)
    if plain is None or not is_text(table[name]):
        return plain
    return plain if _expected_mark(table, usual, strip) == plain[1] else None


def _parse(
    table: Table, name: str, usual: str | None, text: Cells, strip: Strip
) -> tuple[np.ndarray, str]:
    expected = _expected_mark(table, usual, strip)
    present = mask(text.is_valid())
    marks = [table.decimal] if table.decimal else [".", ","]
    strays = {mark: present & ~matches(text, pattern(mark)) for mark in marks}
    fitting = [mark for mark in marks if not strays[mark].any()]
    if not fitting:
        # Durations, as a target or where training had them typed.
        if matches(text, COLONS.pattern).sum() > present.sum() / 2:
            return read_seconds(table, name, lead_of(read_labels(table, name)[0])), "."
        raise stray_error(table, name, text, min(strays.values(), key=np.count_nonzero))
    mark = expected if expected in fitting else fitting[0]
    if len(fitting) == 2 and expected is None:
        doubtful = "[.,]" if usual or _votes(table, strip) or table.layout.separator == ";" else ","
        if (marked := mask(pc.match_substring_regex(text, doubtful))).any():
            problem = "could have a decimal mark or a thousands separator. "
            problem += "Say which mark is decimal with data.decimal=point or data.decimal=comma."
            raise table.fault(name, int(marked.argmax()), problem)
    for separator in (OTHER_MARK[mark], " ", "'", "’"):
        text = pc.replace_substring(text, separator, "")
    return pc.replace_substring(text, ",", ".").cast(pa.float64()).to_numpy(), mark


def _expected_mark(table: Table, usual: str | None, strip: Strip) -> str | None:
    """How to read a column that fits both marks, as 1.234 does; None if nothing tells."""
    if table.decimal:
        return table.decimal
    votes = _votes(table, strip)
    if usual:
        return usual if usual in votes or not votes else None
    if len(votes) == 1:
        return next(iter(votes))
    return "." if not votes and table.layout.separator == "," else None


def _votes(table: Table, strip: Strip) -> set[str]:
    """The decimal marks that the table's columns of numbers show beyond doubt."""
    if (key := f"votes of {strip.__name__}") not in table.cache:
        votes = set()
        for cells in [cells for cells in table.columns.values() if is_text(cells)][:200]:
            text = strip(cells.slice(0, VOTING_ROWS)).drop_null()
            fitting = [mark for mark in ".," if matches(text, pattern(mark)).all()]
            if len(fitting) == 1:
                votes.add(fitting[0])
        table.cache[key] = votes
    return table.cache[key]


def stray_error(table: Table, name: str, text: Cells, strays: np.ndarray) -> UserError:
    row = int(strays.argmax())
    if matches(text.slice(row, 1), NUMBER)[0]:
        problem = "does not use the column's decimal mark. Correct the cell, or set data.decimal."
        return table.fault(name, row, problem)
    others = f" (nor are {strays.sum() - 1:,} more cells)" if strays.sum() > 1 else ""
    return table.fault(
        name,
        row,
        f"is not a number{others}. Correct or empty the cell, or leave the row out with "
        f"data.ignore_rows=[{table.row_numbers[row]}]. If the column holds labels, train with "
        "its type set to category in data.types.",
    )


def _check_one_symbol(table: Table, name: str) -> None:
    if not is_text(table[name]):
        return
    symbols = pc.struct_field(pc.extract_regex(table[name], f"(?P<symbol>{SYMBOL})"), "symbol")
    if len(found := symbols.drop_null().unique()) > 1:
        problem = f"is in another unit than the cells with {found[0]}. Convert them to one unit."
        raise table.fault(name, int(mask(pc.equal(symbols, found[1])).argmax()), problem)
