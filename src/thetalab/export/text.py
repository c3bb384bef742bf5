"""A column of free text as ONNX nodes.

With its tokens written as " not very good ", a text has the word " good ", the pair " very good "
and the run "ood " as substrings. So one TfIdfVectorizer over its characters counts all three.
"""

import re
from functools import cache
from itertools import accumulate

import numpy as np
from onnx import TensorProto

from thetalab.data.columns.cells import MISSING, PADDING
from thetalab.data.columns.text import WORD, Text
from thetalab.data.columns.tokens import joins_words
from thetalab.data.table import FULL_WIDTH
from thetalab.export.characters import END, characters, code_points, composed, property_of, replaced
from thetalab.export.graph import Graph, Value

#: A character is left out, is part of a word, or is a token alone.
SKIPPED, LETTER, ALONE = range(3)
SPACE = ord(" ")


def tf_idf(graph: Graph, column: Text, text: Value) -> Value:
    """What `Text.encode` gives, (m, features)."""
    rows, terms, runs = graph("Shape", text), sorted(column.idf), sorted(column.runs)
    width = column.width or len(terms) + len(runs)
    zeros = graph("Expand", 0.0, graph("Concat", rows, [width], axis=0))
    if not terms:
        return zeros
    if column.merges_missing:
        padding = "[" + "".join(rf"\x{{{ord(c):x}}}" for c in PADDING) + "]*"
        pattern = f"{padding}(?i:{'|'.join(map(re.escape, sorted(MISSING)))}){padding}"
        text = graph("Where", graph("RegexFullMatch", text, pattern=pattern), "", text)
    points = _trimmed(graph, code_points(graph, text))
    points = replaced(graph, composed(graph, points), _foldings())
    roles = property_of(graph, points, _role_in_words if column.words_only else _role)
    grid = _in_rows(graph, _spaced(graph, points, roles), rows)
    counts = _counts(graph, grid, [f" {term} " for term in terms] + runs)

    # Nearly all counts are 0, so the arithmetic is on the others alone.
    found = graph("NonZero", counts)
    row, term = (graph("Gather", found, axis) for axis in (0, 1))
    tf = graph.doubles(graph("GatherND", counts, graph("Transpose", found)))
    tf = tf if column.words_only else graph("Add", graph("Log", tf), 1.0)
    x = graph("Mul", tf, graph("Gather", column.weights(), term))
    squares = graph(
        "ScatterElements", graph("Expand", 0.0, rows), row, graph("Mul", x, x), reduction="add"
    )
    x = graph("Div", x, graph("Gather", graph("Sqrt", squares), row))
    x = graph("Mul", x, float(column.length))
    place = graph("Add", graph("Mul", row, width), graph("Gather", column.places(), term))
    x = graph("ScatterElements", graph.flat(zeros), place, x, reduction="add")
    return graph("Reshape", x, graph("Shape", zeros), allowzero=1)


def _trimmed(graph: Graph, points: Value) -> Value:
    """Without the padding at either end of each row."""
    is_end = graph("Equal", points, END)
    is_ink = graph.look_up(points, dict.fromkeys([*map(ord, PADDING), END], 0), default=1)
    before, through = (graph("CumSum", is_ink, 0, exclusive=flag) for flag in (1, 0))
    row = graph("CumSum", graph.integers(is_end), 0, exclusive=1)
    totals = graph("Compress", through, is_end)
    has_begun = graph("Greater", through, graph("Gather", graph("Pad", totals, [1, 0]), row))
    goes_on = graph("Less", before, graph("Gather", totals, row))
    return graph("Compress", points, graph("Or", graph("And", has_begun, goes_on), is_end))


@cache
def _foldings() -> dict[str, str]:
    narrow = {chr(wide): chr(point).casefold() for wide, point in FULL_WIDTH.items()}
    return {c: c.casefold() for c in characters() if c != c.casefold()} | narrow


def _role(character: str) -> int:
    return SKIPPED if character.isspace() else LETTER if joins_words(character) else ALONE


def _role_in_words(character: str) -> int:
    """Twice over, it makes no word, one word or two."""
    return (SKIPPED, LETTER, ALONE)[len(WORD.findall(2 * character))]


def _spaced(graph: Graph, points: Value, roles: Value) -> Value:
    """With exactly one space before each token."""
    is_ink = graph("Greater", roles, SKIPPED)
    in_word = graph("Equal", graph("Mul", roles, graph("Pad", roles, [1, -1])), LETTER * LETTER)
    starts = graph("And", is_ink, graph("Not", in_word))
    is_kept = graph("Or", is_ink, graph("Equal", points, END))

    def by_turns(*both: Value) -> Value:
        return graph.flat(graph("Concat", *(graph("Unsqueeze", x, [1]) for x in both), axis=1))

    return graph("Compress", by_turns(graph.like(SPACE, points), points), by_turns(starts, is_kept))


def _in_rows(graph: Graph, points: Value, rows: Value) -> Value:
    """A row for each text, which ends in spaces."""
    is_end = graph("Equal", points, END)
    row = graph("CumSum", graph.integers(is_end), 0, exclusive=1)
    starts = graph("Pad", graph("Add", graph.places(is_end), 1), [1, 0])
    place = graph("Sub", graph.positions(points), graph("Gather", starts, row))
    shape = graph("Concat", rows, graph("Add", graph("ReduceMax", place), 1), axis=0)
    cells = graph("Concat", *(graph("Unsqueeze", x, [1]) for x in (row, place)), axis=1)
    points = graph("Cast", graph("Where", is_end, SPACE, points), to=TensorProto.INT32)
    return graph("ScatterND", graph("Expand", np.int32(SPACE), shape), cells, points)


def _counts(graph: Graph, grid: Value, substrings: list[str]) -> Value:
    """The operator takes its substrings end to end, by length, and where each length starts."""
    lengths = np.array([*map(len, substrings)])
    order = lengths.argsort(kind="stable").tolist()
    return graph(
        "TfIdfVectorizer",
        grid,
        mode="TF",
        min_gram_length=1,
        max_gram_length=int(lengths.max()),
        max_skip_count=0,
        ngram_counts=[*accumulate(map(int, np.bincount(lengths, lengths)[:-1]))],
        ngram_indexes=order,
        pool_int64s=[ord(character) for place in order for character in substrings[place]],
    )
