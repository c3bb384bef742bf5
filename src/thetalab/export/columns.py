"""An encoder as ONNX nodes: from each raw column to its features."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import onnx
import pyarrow as pa

from thetalab.data import Encoder, Table
from thetalab.data.columns.base import Column
from thetalab.data.columns.categories import Category
from thetalab.data.columns.cells import MISSING_MARKS, pattern_of
from thetalab.data.columns.clocks import DAY, Lead
from thetalab.data.columns.dates import Date, Duration
from thetalab.data.columns.matrices import Pixels
from thetalab.data.columns.notation import Notation
from thetalab.data.columns.numbers import TRUTH, Boolean, Derived, Number, Quantity
from thetalab.data.columns.tags import Tags, boundary
from thetalab.data.columns.text import Text
from thetalab.data.embedding import embedding_of
from thetalab.errors import UserError, listing
from thetalab.export.graph import Graph, Value
from thetalab.export.text import tf_idf

MOST_FOLDED = 10_000  # characters in a column's values, past which patterns get too large
LONGEST_CODE = 8  # digits, with leading zeros
UNSEEN = "a value that training did not see"
_TAG_PADDING = r"""[\s\pZ"']*"""
_SECONDS = r"[0-5]\d(\.\d+)?"
_TIME = rf"([T ]([01]?\d|2[0-3]):[0-5]\d(:{_SECONDS})?Z?)?"
#: Days, each with the months that have them.
_CALENDAR = {r"0?[1-9]|[12]\d": "0?[1-9]|1[0-2]", "30": "0?[13-9]|1[0-2]", "31": "0?[13578]|1[02]"}
_LAYOUTS = {None: [], True: ["D/M/Y", "D-M-Y"], False: ["M/D/Y", "M-D-Y"]}  # by `day_first`
_DAYS_BEFORE_1970 = 719_469.0  # from the last day of February in the year 0


@dataclass
class Input:
    """A raw column. `column` reads it, unless it only enters a formula."""

    name: str
    column: Column | None

    @property
    def is_text(self) -> bool:
        return not isinstance(self.column, Number | Pixels | None)

    @property
    def shape(self) -> list[int]:
        """Of one row."""
        return self.column.shape if isinstance(self.column, Pixels) else []

    @property
    def blank(self) -> np.ndarray:
        """A cell that any column can read."""
        return np.array("" if self.is_text else 0.0)

    @property
    def element_type(self) -> int:
        return onnx.TensorProto.STRING if self.is_text else onnx.TensorProto.DOUBLE


def before_network(encoder: Encoder) -> Encoder:
    """The encoder up to any pretrained network, which is traced with the model."""
    return replace(encoder, columns=[own.pixels]) if (own := embedding_of(encoder)) else encoder


def inputs_of(encoder: Encoder) -> list[Input]:
    """In the training file's order, or an error that names the columns that cannot be exported."""
    known = Number | Boolean | Date | Duration | Derived | Category | Tags | Text | Pixels
    if others := [column for column in encoder.columns if not isinstance(column, known)]:
        kind, has_rest = others[0].kind, len(others) < len(encoder.columns)
        raise UserError(
            f"Columns that are read as {kind} cannot be exported: "
            f"{listing(column.name for column in others if column.kind == kind)}."
            + " Train again with them in data.drop."
            * has_rest
        )
    own = {column.name: column for column in encoder.columns}
    factors = (
        n for column in encoder.columns if isinstance(column, Derived) for n in column.sources()
    )
    if labels := [name for name in factors if isinstance(own.get(name), Category | Tags | Text)]:
        raise UserError(
            f"A column that is both a category or text and part of a formula cannot be exported: "
            f"{listing(labels)}. Train with it as one or the other."
        )
    return [Input(name, own.get(name)) for name in encoder.inputs or own]


def spellings_of(column: Category) -> list[str]:
    """The cells to tell apart. Programs write 12 as 12.0 in a column with gaps."""
    values = column.values + (column.rare or [])
    floats = [f"{value}.0" for value in values if value.removeprefix("-").isdigit()]
    if column.ignores_zeros:
        codes = [value.lstrip("0") for value in values if value.isdecimal()]
        floats += [code.zfill(width) for code in codes for width in range(1, LONGEST_CODE + 1)]
        floats += [f"{code}.0" for code in codes]
    return in_usual_cases([*values, *floats, *MISSING_SPELLINGS])


def encoded(graph: Graph, encoder: Encoder, given: dict[str, Value]) -> Value:
    """What `Encoder.encode` gives for these raw columns, (m, n)."""
    marks = encoder.layout.missing or []
    read = {
        raw.name: _read(graph, raw, _own_gaps(graph, raw, given[raw.name], marks))
        for raw in inputs_of(encoder)
    }
    blocks = []
    for column in encoder.columns:
        if isinstance(column, Pixels):
            pixels = graph("Cast", graph("Flatten", read[column.name]), to=onnx.TensorProto.FLOAT)
            blocks.append(graph("Div", pixels, np.float32(column.white)))
        elif isinstance(column, Category):
            blocks.append(_one_hot(graph, column, read[column.name]))
        elif isinstance(column, Tags):
            blocks.append(_tag_indicators(graph, column, read[column.name]))
        elif isinstance(column, Text):
            blocks.append(tf_idf(graph, column, read[column.name]))
        elif isinstance(column, Derived):
            blocks += _quantity(graph, column, _formula(graph, column, read))
        elif isinstance(column, Number):
            values = _without_codes(graph, read[column.name], column.notation)
            blocks += _quantity(graph, column, values)
        elif isinstance(column, Quantity):
            blocks += _quantity(graph, column, read[column.name])
    return graph("Concat", *blocks, axis=1)


def _own_gaps(graph: Graph, raw: Input, cells: Value, marks: list[str]) -> Value:
    """With the cells emptied that data.missing names."""
    if not marks or raw.shape:
        return cells
    if raw.is_text:
        found = graph("RegexFullMatch", trimmed(graph, cells), pattern=pattern_of(marks))
        return graph("Where", found, "", cells)
    codes = [float(mark) for mark in marks if re.fullmatch(r"-?\d+(\.\d+)?", mark)]
    return _without_codes(graph, cells, Notation(codes=codes))


def _read(graph: Graph, raw: Input, cells: Value) -> Value:
    if not raw.is_text:
        return cells if raw.shape else _finite(graph, cells)
    text = trimmed(graph, cells)
    if isinstance(raw.column, Boolean):
        return booleans(graph, text, raw.name)
    if isinstance(raw.column, Date):
        return days(graph, text, raw.name, raw.column.day_first)
    if isinstance(raw.column, Duration):
        return seconds(graph, text, raw.name, raw.column.lead)
    return text


def _finite(graph: Graph, values: Value) -> Value:
    return graph("Where", graph("IsInf", values), np.nan, values)


def _without_codes(graph: Graph, values: Value, notation: Notation | None) -> Value:
    for code in notation.codes if notation else []:
        values = graph("Where", graph("Equal", values, float(code)), np.nan, values)
    return values


def _formula(graph: Graph, column: Derived, read: dict[str, Value]) -> Value:
    result = graph("Identity", 1.0)
    for factor in column.factors:
        values = _without_codes(graph, read[factor.column], factor.notation)
        result = graph("Div" if factor.divides else "Mul", result, values)
    return _finite(graph, result)


def _quantity(graph: Graph, column: Quantity, values: Value) -> list[Value]:
    missing = graph("IsNaN", values := graph("Unsqueeze", values, [1]))
    values, waves = graph("Where", missing, float(column.fill), values), []
    for period in column.periods():
        turns = graph("Div", values, float(period))
        angle = graph("Mul", graph("Sub", turns, graph("Floor", turns)), 2 * math.pi)
        # ONNX Runtime 1.20 has no cosine in float64.
        waves += [graph("Sin", angle), graph("Sin", graph("Add", angle, math.pi / 2))]
    own = [values] * (len(column.value_names()) - len(waves))
    return own + waves + ([graph.doubles(missing)] if column.marks_missing else [])


def _tag_indicators(graph: Graph, column: Tags, text: Value) -> Value:
    """Which cell has which tag, (m, tags), whatever its case and spacing."""
    text, between, found = graph("Unsqueeze", text, [1]), boundary(column.separators), []
    for tag in column.tags:
        forms = dict.fromkeys(
            r"[\s\pZ]+".join(map(re.escape, unicodedata.normalize(form, cased).split()))
            for cased in (tag, tag.casefold())
            for form in ("NFC", "NFD")
        )
        own = f"{_TAG_PADDING}(?:{'|'.join(forms)}){_TAG_PADDING}"
        pattern = f"(?is)(?:.*(?:{between}))?{own}(?:(?:{between}).*)?"
        found.append(graph("RegexFullMatch", text, pattern=pattern))
    return graph.doubles(graph("Concat", *found, axis=1))


def _one_hot(graph: Graph, column: Category, text: Value) -> Value:
    """The column itself says which feature each spelling sets, and what an unseen value gets."""
    cells = [*spellings_of(column), UNSEEN]
    table = Table("", {column.name: pa.chunked_array([cells])}, np.arange(len(cells)))
    rows = column.encode(table)
    is_single = (rows.getnnz(axis=1) == 1) & (rows.sum(axis=1).A1 == 1)
    places = {cells[row]: int(rows.indices[rows.indptr[row]]) for row in np.flatnonzero(is_single)}
    place = graph.look_up(text, places, default=-1)
    if places and not column.exact and sum(map(len, column.values)) <= MOST_FOLDED:
        place = graph("Where", graph("Less", place, 0), look_up_folded(graph, text, places), place)
    place = graph("Unsqueeze", place, [1])
    one_hot = graph.doubles(graph("Equal", place, np.arange(rows.shape[1])))
    return graph("Where", graph("Less", place, 0), rows[-1].toarray(), one_hot)


def in_usual_cases(words: Iterable[str]) -> list[str]:
    """In the usual cases. ONNX Runtime changes case only in a locale that many machines lack."""
    cases = (form for w in words for form in (w, w.lower(), w.upper(), w.title(), w.capitalize()))
    return list(dict.fromkeys(s for c in cases for s in (c, unicodedata.normalize("NFD", c))))


#: As people and programs write them.
MISSING_SPELLINGS = in_usual_cases([*sorted(MISSING_MARKS), "NaN", "-NaN", "NaT"])


def trimmed(graph: Graph, text: Value) -> Value:
    # A word at the end gives the result a column even if all the others are blank.
    parts, _ = graph.several("StringSplit", 2, graph("Concat", text, ["end"], axis=0), maxsplit=0)
    return graph("Slice", graph("Gather", parts, 0, axis=1), [0], [-1])


def look_up_folded(graph: Graph, text: Value, table: dict[str, int]) -> Value:
    """Each text's number, or −1, whatever its case and spacing. One pattern tells each bit."""
    forms = {r"\s+".join(map(re.escape, key.lower().split())): n + 1 for key, n in table.items()}
    total = graph("Identity", -1)
    for bit in (2**power for power in range(max(forms.values()).bit_length())):
        if having := [form for form, number in forms.items() if number & bit]:
            fits = graph("RegexFullMatch", text, pattern=f"(?i){'|'.join(having)}")
            total = graph("Add", total, graph("Where", fits, bit, 0))
    return total


def booleans(graph: Graph, text: Value, name: str) -> Value:
    table = dict.fromkeys(MISSING_SPELLINGS, 2)
    table |= {word: int(TRUTH[word.lower()]) for word in in_usual_cases(TRUTH)}
    places = graph.look_up(text, table, default=3)
    return graph("Gather", [0, 1, np.nan], places, name=f"{name!r} must be yes or no")


def days(graph: Graph, text: Value, name: str, day_first: bool | None) -> Value:
    """Since 1970, from a date in figures with any time in UTC."""
    forms = {layout: _form_of(layout) for layout in ["Y-M-D", "Y-M", "D.M.Y", *_LAYOUTS[day_first]]}
    wanted = f"{name!r} must be a date such as 2024-01-31 or 2024-01-31 18:00:00, in UTC"
    text, missing = _checked(graph, text, f"({'|'.join(forms.values())}){_TIME}", "1970-01", wanted)
    date, after_t = _fields(graph, _fields(graph, text, "Z", 1, "")[0], "T", 2, "0")
    date, time = _fields(
        graph, graph("StringConcat", graph("StringConcat", date, " "), after_t), " ", 2, "0"
    )
    parts = dict.fromkeys("YMD", graph("Identity", "1"))
    for layout, form in forms.items():
        fits = graph("RegexFullMatch", date, pattern=form)
        for part, field in zip(layout[::2], _fields(graph, date, layout[1], 3, ""), strict=False):
            parts[part] = graph("Where", fits, field, parts[part])
    year, month, day = map(graph.doubles, parts.values())

    # With years that start in March, a leap day comes last and the months have a pattern.
    early = graph.doubles(graph("Less", month, 3.0))
    year, month = graph("Sub", year, early), graph("Add", month, graph("Mul", early, 12.0))
    total = graph("Add", day, graph("Floor", graph("Sub", graph("Mul", month, 30.6), 91.3)))
    for every, change in ((1.0, 365.0), (4.0, 1.0), (100.0, -1.0), (400.0, 1.0)):
        count = graph("Floor", graph("Div", year, every))
        total = graph("Add", total, graph("Mul", count, change))
    midnight = graph("Mul", graph("Sub", total, _DAYS_BEFORE_1970), float(DAY))
    moment = graph("Div", graph("Add", midnight, _clock(graph, time)), float(DAY))
    return graph("Add", moment, missing)


def _form_of(layout: str) -> str:
    """The pattern of the dates that are written like D/M/Y."""
    figures = [{"Y": r"\d{4}", "M": month, "D": day} for day, month in _CALENDAR.items()]
    return "|".join(re.escape(layout[1]).join(f"({f[p]})" for p in layout[::2]) for f in figures)


def seconds(graph: Graph, text: Value, name: str, lead: Lead) -> Value:
    form = rf"\d+:[0-5]\d(:{_SECONDS})?"
    text, missing = _checked(graph, text, form, "0:00", f"{name!r} must be a time such as 1:04:11")
    if lead == "minutes":
        is_short = graph("RegexFullMatch", text, pattern=r"\d+:\d+")
        text = graph("Where", is_short, graph("StringConcat", "0:", text), text)
    return graph("Add", _clock(graph, text), missing)


def _clock(graph: Graph, text: Value) -> Value:
    total, *rest = map(graph.doubles, _fields(graph, text, ":", 3, "0"))
    for sixtieths in rest:
        total = graph("Add", graph("Mul", total, 60.0), sixtieths)
    return total


def _fields(graph: Graph, text: Value, separator: str, count: int, absent: str) -> list[Value]:
    padded = graph("StringConcat", text, (separator + absent) * count)
    parts, _ = graph.several("StringSplit", 2, padded, delimiter=separator)
    return [graph("Gather", parts, place, axis=1) for place in range(count)]


def _checked(graph: Graph, text: Value, form: str, filler: str, wanted: str) -> tuple[Value, Value]:
    """The text with `filler` for its gaps, and NaN where they were, otherwise 0.

    ONNX has no assertion. Any other form is sent past the end of a table, and the runtime's error
    quotes that node's name.
    """
    is_missing_mark = graph(
        "RegexFullMatch", text, pattern=f"(?i){'|'.join(map(re.escape, sorted(MISSING_MARKS)))}"
    )
    text = graph("Where", is_missing_mark, filler, text)
    is_stray = graph("Not", graph("RegexFullMatch", text, pattern=form))
    place = graph("Where", is_stray, 2, graph.integers(is_missing_mark))
    missing = graph("Gather", [0, np.nan], place, name=wanted)
    # By depending on `missing`, the text is not parsed before it has been checked.
    return graph("Where", graph("IsNaN", missing), filler, text), missing
