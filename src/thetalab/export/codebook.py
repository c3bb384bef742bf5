"""A training file's codes as ONNX nodes: its labels, and its missing values."""

from contextlib import suppress

import numpy as np

from thetalab.data.codebook import is_missing
from thetalab.data.table import Codebook
from thetalab.export.columns import Input, trimmed
from thetalab.export.graph import Graph, Value


def decoded(graph: Graph, raw: Input, book: Codebook | None, cells: Value) -> Value:
    if book is None:
        return cells
    return _labelled(graph, book, cells) if raw.is_text else _with_gaps(graph, book, cells)


def _with_gaps(graph: Graph, book: Codebook, values: Value) -> Value:
    ranges = [*book.missing_ranges]
    for code in book.missing:
        with suppress(ValueError):  # a number is never a code in letters
            ranges.append([float(code)] * 2)
    for low, high in ranges:
        values = graph("Where", _within(graph, values, low, high), np.nan, values)
    return values


def _labelled(graph: Graph, book: Codebook, cells: Value) -> Value:
    text = trimmed(graph, cells)
    if codes := [*dict.fromkeys([*book.labels, *book.missing])]:
        labels = ["" if is_missing(book, code) else book.labels[code] for code in codes]
        spellings = {code + end: place for place, code in enumerate(codes) for end in ("", ".0")}
        place = graph.look_up(text, spellings, default=-1)
        cells = graph("Where", graph("Less", place, 0), cells, graph("Gather", labels, place))
    for low, high in book.missing_ranges:
        is_number = graph("RegexFullMatch", text, pattern=r"-?\d{1,20}(\.\d+)?")
        values = graph.doubles(graph("Where", is_number, text, "0"))
        cells = graph(
            "Where", graph("And", is_number, _within(graph, values, low, high)), "", cells
        )
    return cells


def _within(graph: Graph, values: Value, low: float, high: float) -> Value:
    above = graph("GreaterOrEqual", values, float(low))
    return graph("And", above, graph("LessOrEqual", values, float(high)))
