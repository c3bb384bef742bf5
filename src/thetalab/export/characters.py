"""Strings as numbers, in ONNX nodes: their bytes, their code points, and Unicode's normal form.

ONNX has no operator that gives a string's characters, but StringSplit tells where a delimiter was.
Cutting at each of the 256 bytes in turn reads any script with a graph of one size. All rows are in
one sequence, where each is followed by END.
"""

import sys
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
from onnx import TensorProto

from thetalab.export.graph import Graph, Value

END = sys.maxunicode + 1
PAGE = 256
#: StringSplit pads every piece to the most parts that any has. So a piece with more cuts than
#: this is finished in a second step, apart from the others.
MOST_CUTS = 15
#: ONNX Runtime takes long to load many branches, and to run large ones.
STEPS_IN_BRANCH = 32
MOST_MARKS = 3  # that Unicode joins to one letter


def code_points(graph: Graph, text: Value) -> Value:
    """Decodes UTF-8, where a character's first byte tells how many of 6 bits each follow it."""
    data = _bytes(graph, text)
    is_first = graph("Or", graph("Less", data, 0x80), graph("Greater", data, 0xBF))
    starts = graph.places(is_first)
    first, padded = graph("Gather", data, starts), graph("Pad", data, [0, 3])
    points = first
    for place, (least, marker) in enumerate([(0xC0, 0x20), (0xE0, 0x400), (0xF0, 0x8000)], 1):
        bits = graph("Mod", graph("Gather", padded, graph("Add", starts, place)), 64)
        longer = graph("Add", graph("Mul", graph("Mod", points, marker), 64), bits)
        points = graph("Where", graph("Less", first, least), points, longer)
    return graph("Where", graph("Equal", first, END), END, points)


def _bytes(graph: Graph, text: Value) -> Value:
    """`found` has the bytes so far, and each of `pieces` belongs just before `found[at]`."""
    body = graph.inner()
    turn, going, step, pieces, at, is_due, found = (body.new_name() for _ in range(7))
    parts, counts = _split(body, body("Compress", pieces, is_due), step, range(2 * 256))
    counts, byte = body("Max", counts, 1), body("Div", step, 2)
    cut_at = body("Compress", at, is_due)

    ends = body("CumSum", body("ScatterElements", body.like(1, found), cut_at, counts), 0)
    moved = body("Sub", ends, 1)
    more = body("ScatterElements", body("Expand", byte, body("Gather", ends, [-1])), moved, found)

    column = body("Range", 0, body("Gather", body("Shape", parts), 1), 1)
    starts = body("Unsqueeze", body("Sub", body("Gather", ends, cut_at), counts), [1])
    is_left, waits = body.flat(body("Not", body("Equal", parts, ""))), body("Not", is_due)

    def joined(of_parts: Value, of_pieces: Value) -> Value:
        new = body("Compress", body.flat(of_parts), is_left)
        return body("Concat", new, body("Compress", of_pieces, waits), axis=0)

    left = joined(parts, pieces)
    left_at = joined(body("Add", starts, column), body("Gather", moved, at))
    # An even step makes the first cuts at its byte, and an odd one any that remain.
    is_rest = body("And", body("Equal", column, MOST_CUTS), body("Equal", body("Mod", step, 2), 0))
    is_rest = joined(body.like(is_rest, parts), body.like(False, pieces))
    is_done = body("Equal", body("Size", body.places(is_rest)), 0)
    following = body("Add", body("Mul", byte, 2), body("Where", is_done, 2, 1))
    goes_on = body("Greater", body("Size", left), 0)

    number, flag, string = TensorProto.INT64, TensorProto.BOOL, TensorProto.STRING
    kinds = [(flag, 0), (number, 0), (string, 1), (number, 1), (flag, 1), (number, 1)]
    before = [going, step, pieces, at, is_due, found]
    after = [goes_on, following, left, left_at, body("Or", is_rest, is_done), more]
    loop = body.subgraph(
        {turn: (number, 0)} | dict(zip(before, kinds, strict=True)),
        dict(zip(after, kinds, strict=True)),
    )
    start = 0, text, graph.positions(text), graph.like(True, text), graph.like(END, text)
    return graph.several("Loop", 5, 2 * 256, True, *start, body=loop)[-1]


def _split(graph: Graph, pieces: Value, step: Value, steps: range) -> list[Value]:
    """A delimiter is fixed in its node, so a binary search finds the node for this step."""
    if len(steps) <= STEPS_IN_BRANCH:
        return _split_among(graph, pieces, step, steps)
    half, branches = len(steps) // 2, {}
    for name, own in (("then_branch", steps[:half]), ("else_branch", steps[half:])):
        parts, counts = _split(branch := graph.inner(), pieces, step, own)
        results = {parts: (TensorProto.STRING, 2), counts: (TensorProto.INT64, 1)}
        branches[name] = branch.subgraph({}, results)
    return graph.several("If", 2, graph("Less", step, steps[half]), **branches)


def _split_among(graph: Graph, pieces: Value, step: Value, steps: range) -> list[Value]:
    """Every step's node runs, but only this step's is given any pieces."""
    sizes = graph("Where", graph("Equal", step, steps), graph("Shape", pieces), 0)
    parts, counts = [], []
    for own, share in zip(steps, graph.several("Split", len(steps), pieces, sizes), strict=True):
        limit = {} if own % 2 else {"maxsplit": MOST_CUTS}
        cut, count = graph.several("StringSplit", 2, share, delimiter=bytes([own // 2]), **limit)
        parts.append(graph.flat(cut))
        counts.append(count)
    shape = graph("Concat", graph("Shape", pieces), [-1], axis=0)
    whole = graph("Reshape", graph("Concat", *parts, axis=0), shape)
    return [whole, graph("Concat", *counts, axis=0)]


def composed(graph: Graph, points: Value) -> Value:
    """Normal form C: take accents off their letters, put them in order, and join them again."""
    parts, pairs = _decompositions()
    points = replaced(graph, points, parts)
    ranks = property_of(graph, points, unicodedata.combining)
    letters = graph("CumSum", graph.integers(graph("Equal", ranks, 0)), 0)
    keys = graph("Add", graph("Mul", letters, 256), ranks)
    _, order = graph.several("TopK", 2, keys, graph("Shape", keys), largest=0)  # a stable sort
    points, ranks = graph("Gather", points, order), graph("Gather", ranks, order)

    for _ in range(MOST_MARKS):
        is_base = graph("Equal", ranks, 0)
        bases_before = graph("CumSum", graph.integers(is_base), 0, exclusive=1)
        base = graph("Gather", graph.places(is_base), graph("Sub", bases_before, 1))
        pair = graph("Add", graph("Mul", graph("Gather", points, base), END), points)
        whole = graph.look_up(pair, pairs, default=0)
        # A mark of the same rank stands in the way, and only a letter's first match is joined.
        previous = graph("Pad", ranks, [1, -1])
        is_free = graph("Less", previous, graph("Max", ranks, 1))
        fits = graph("And", is_free, graph("Greater", whole, 0))
        so_far = graph("CumSum", graph.integers(fits), 0)
        is_first = graph("Equal", graph("Sub", so_far, graph("Gather", so_far, base)), 1)
        joins = graph("And", fits, is_first)
        changes = (graph("Compress", values, joins) for values in (base, whole))
        points, stays = graph("ScatterElements", points, *changes), graph("Not", joins)
        points, ranks = graph("Compress", points, stays), graph("Compress", ranks, stays)
    return points


@cache
def _decompositions() -> tuple[dict[str, str], dict[int, int]]:
    """The parts of each character that has some, and the character that each pair makes."""
    parts, pairs = {}, {}
    for whole in characters():
        if (own := unicodedata.normalize("NFD", whole)) != whole:
            if unicodedata.decomposition(whole):  # a Korean syllable need not be taken apart
                parts[whole] = own
            if unicodedata.is_normalized("NFC", whole):
                base = unicodedata.normalize("NFC", own[:-1])
                pairs[ord(base) * END + ord(own[-1])] = ord(whole)
    return parts, pairs


def characters() -> Iterator[str]:
    return map(chr, range(END))


def replaced(graph: Graph, points: Value, table: dict[str, str]) -> Value:
    """With each character in the table replaced by one or more."""
    rows = np.full((1 + len(table), max(map(len, table.values()))), -1, np.int32)
    for row, text in zip(rows[1:], table.values(), strict=True):
        row[: len(text)] = [*map(ord, text)]
    place = graph.look_up(points, {ord(key): n for n, key in enumerate(table, 1)}, default=0)
    is_own = graph("Equal", graph("Unsqueeze", place, [1]), [0] + [-1] * (rows.shape[1] - 1))
    others = graph.integers(graph("Gather", rows, place))
    wide = graph.flat(graph("Where", is_own, graph("Unsqueeze", points, [1]), others))
    return graph("Compress", wide, graph("GreaterOrEqual", wide, 0))


def property_of(graph: Graph, points: Value, of: Callable[[str], int]) -> Value:
    """A number under 256 for each character, and 0 for END."""
    pages, page_of = _pages(of)
    start = graph("Mul", graph.integers(graph("Gather", page_of, graph("Div", points, PAGE))), PAGE)
    return graph.integers(graph("Gather", pages, graph("Add", start, graph("Mod", points, PAGE))))


@cache
def _pages(of: Callable[[str], int]) -> tuple[np.ndarray, np.ndarray]:
    """Most pages of Unicode are alike, and are stored once."""
    values = np.pad(np.fromiter(map(of, characters()), np.uint8), (0, PAGE))
    pages, page_of = np.unique(values.reshape(-1, PAGE), axis=0, return_inverse=True)
    return pages.ravel(), page_of.ravel().astype(np.int16)
