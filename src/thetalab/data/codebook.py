"""What a file declares that its codes stand for: a label, or a missing value."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thetalab.data.columns.cells import as_text, distinct, is_text
from thetalab.data.table import Cells, Codebook, Table


def code_of(value: object) -> str:
    """A code in one spelling, whether it came as 10, 10.0 or "10"."""
    return str(value).strip().removesuffix(".0")


def is_missing(book: Codebook, code: str) -> bool:
    if code in book.missing:
        return True
    try:
        return any(low <= float(code) <= high for low, high in book.missing_ranges)
    except ValueError:
        return False


def decoded(table: Table, books: Mapping[str, Codebook]) -> Table:
    """With labels for codes, and gaps for the missing ones. Doing it twice changes nothing."""
    found = {own: book for name, book in books.items() if (own := table.find(name))}
    if not found:
        return table
    columns = {name: _decoded(table[name], book) for name, book in found.items()}
    return replace(table, columns=table.columns | columns)


def _decoded(cells: Cells, book: Codebook) -> Cells:
    texts, places = distinct(as_text(cells))
    codes = [code_of(text) for text in texts]
    missing = np.array([is_missing(book, code) for code in codes], dtype=bool)
    if not (book.labels or is_text(cells)):
        return pc.if_else(missing[places], None, cells)
    labels = [book.labels.get(code, text) for code, text in zip(codes, texts, strict=True)]
    return pa.chunked_array([pa.array(labels, pa.string(), mask=missing).take(places)])
