"""SPSS, Stata and SAS files, with their value labels and declared missing values."""

import re
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from io import BytesIO
from typing import Any

from thetalab.data.codebook import code_of, decoded, is_missing
from thetalab.data.columns.categories import Category
from thetalab.data.encoder import Encoder
from thetalab.data.options import DataOptions, check_columns, check_unpacked
from thetalab.data.readers import frames
from thetalab.data.readers.request import Request, optional
from thetalab.data.readers.unpack import inner_suffix, unpacked
from thetalab.data.table import Codebook, Table, fold
from thetalab.errors import listing, quoted

#: By suffix, the program and pyreadstat's function.
FORMATS = {
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".dta": ("Stata", "read_dta"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
}
NO_ANSWER = re.compile(
    r".*\b(refus\w*|declined|(don.?t|do not|not) know\w*|unknown|missing|no (answer|response)"
    r"|not (applicable|asked|answered|stated|ascertained)|inapplicable|prefer not|n/a|dk|na)\b.*"
)
#: Surveys keep the last codes of a field for those who gave no answer.
RESERVED = re.compile(r"9+[6-9]|77+|88+|-\d+")


def read(request: Request) -> Table:
    """The cells are still codes. `with_labels` applies the table's `codebooks`."""
    program, function = FORMATS[inner_suffix(request.path)]
    reader = getattr(optional("pyreadstat", request.path), function)
    with unpacked(request, f"a file of {program}") as file:
        content = file.read()

        def load(**options: object) -> tuple[dict[str, list[Any]], Any]:
            encoding = request.options.encoding
            return reader(BytesIO(content), output_format="dict", encoding=encoding, **options)

        # Stata's and SAS's .a to .z arrive as gaps. SPSS's codes are asked for, to be stored.
        columns, about = load(user_missing=program == "SPSS", row_limit=_rows(request, load))
    table = frames.from_columns(str(request.path), columns)
    for own, (name, values) in zip(table.columns, columns.items(), strict=False):
        labels = about.variable_value_labels.get(name, {})
        if labels or name in about.missing_ranges:
            book = _declared_missing(about.missing_ranges.get(name, []), values)
            table.codebooks[own] = _with_labels(book, labels, values)
    return table


def _rows(request: Request, load: Callable[..., tuple[object, Any]]) -> int:
    """How many rows there are, once their size is checked: the file may be compressed."""
    about = load(metadataonly=True)[1]
    check_columns(request.path, about.number_columns)
    width = sum(max(8, size) for size in about.variable_storage_width.values()) or 8
    if (rows := about.number_rows) is None:  # some writers leave it open
        most = min(request.options.max_megabytes * 2**20 / width, 2**31 - 2)
        rows = load(usecols=about.column_names[:1], row_limit=int(most) + 1)[1].number_rows
    check_unpacked(request.path, rows * width, request.options)
    return int(rows)


def _declared_missing(ranges: list[dict[str, Any]], values: list[Any]) -> Codebook:
    book, largest = Codebook(), sys.float_info.max
    for low, high in ((ends["lo"], ends["hi"]) for ends in ranges):
        if low == high:
            book.missing.append(code_of(low))
        elif not isinstance(low, int | float):  # dates
            book.missing += sorted({code_of(v) for v in values if v and low <= v <= high})
        else:  # LO and HI stand for no bound
            book.missing_ranges.append([max(-largest, low), min(largest, high)])
    return book


def _with_labels(book: Codebook, declared: dict[Any, str], values: list[Any]) -> Codebook:
    """Labels name the values if they cover them. A few among numbers only remark on those."""
    labels = {code_of(code): label.strip() for code, label in declared.items() if label.strip()}
    seen = Counter({code_of(v): n for v, n in Counter(values).items() if v not in (None, "")})
    seen = Counter({code: n for code, n in seen.items() if not is_missing(book, code)})
    plain = [code for code in seen if code not in labels]
    share = len(plain) / max(len(seen), 1)
    are_strays = share < 1 / 2 and sum(seen[code] for code in plain) < 0.05 * seen.total()
    if share < 1 / 3 or are_strays or any(isinstance(code, str) for code in values[:1]):
        # A label that is also a code, as with 1 = "0" and 2 = "1", could be taken for it later.
        codes = {*labels, *seen}
        clash = any(
            code_of(label) != code and (code_of(label) in codes or is_missing(book, code_of(label)))
            for code, label in labels.items()
        )
        named = {code: f"{label} ({code})" if clash else label for code, label in labels.items()}
        return replace(book, labels=named)
    numbers = [value for value in set(values) if isinstance(value, int | float)]
    usual = [value for value in numbers if code_of(value) in seen and code_of(value) not in labels]
    low, high = min(usual, default=0), max(usual, default=0)
    for code, label in labels.items():
        # 99 = "99 or older" and -3 = "dislike" are ends of a scale.
        is_reserved = RESERVED.fullmatch(code) and not re.search(r"\d", label)
        is_apart = is_reserved and (float(code) > high + 1 or float(code) < 0 <= low)
        if (is_apart or NO_ANSWER.fullmatch(fold(label))) and not is_missing(book, code):
            book.missing.append(code)
    return book


def with_labels(table: Table, options: DataOptions, like: Encoder | None) -> Table:
    """Its codes as labels, except where the user or the training file has them as numbers."""
    if not table.codebooks:
        return table
    if like is None:
        numbers = [name for name, kind in options.types.items() if kind == "number"]
        as_codes = {table.find(name) for name in [*numbers, options.weight, options.time] if name}
    else:
        as_codes = {n for n, book in table.codebooks.items() if not _knows_labels(like, n, book)}
    books = {
        name: replace(book, labels={}) if name in as_codes else book
        for name, book in table.codebooks.items()
        if book != Codebook()
    }
    if named := [name for name, book in books.items() if book.labels]:
        table.note(
            f"Codes are read as their value labels in {listing(named)}. The type number in "
            "data.types keeps the codes."
        )
    missing = {
        name: [*book.missing, *(f"{low:g} to {high:g}" for low, high in book.missing_ranges)]
        for name, book in books.items()
    }
    if parts := [f"{', '.join(codes)} in {quoted(n)}" for n, codes in missing.items() if codes]:
        more = f"; and {len(parts) - 10:,} more columns" if len(parts) > 10 else ""
        table.note(f"By {table.source}'s declarations, gaps are {'; '.join(parts[:10])}{more}.")
    return replace(decoded(table, books), codebooks=books)


def _knows_labels(like: Encoder, name: str, book: Codebook) -> bool:
    """Whether training had this column as labels, and not as codes."""
    if not isinstance(like, Encoder):  # a recommender's, whose users and items are any text
        return True
    if fold(name) == fold(like.target or ""):
        known = like.classes
    else:
        column = next((c for c in like.columns if fold(c.name) == fold(name)), None)
        if column is None or column.kind == "boolean":
            return True
        known = [*column.values] if isinstance(column, Category) else None
    return bool({fold(str(value)) for value in known or []} & set(map(fold, book.labels.values())))
