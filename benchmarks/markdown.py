"""Measured rows as the tables of docs/benchmarks.md."""

import math
from collections.abc import Iterable, Sequence
from itertools import compress

from benchmarks.harness import Checks, Row, Timing

Cells = list[str]
PEERS = "scikit-learn", "Speed-up", "Fastest other", "Speed-up"
COLUMNS = "Name", "Work", "thetalab", "At a tenth", *PEERS


def columns(row: Row | Checks) -> Sequence[str]:
    return ("Name", "Work", *row.found) if isinstance(row, Checks) else COLUMNS


def cells(name: str, row: Row | Checks) -> Cells:
    """One for each of its `columns`."""
    if isinstance(row, Checks):
        outcomes = (outcome or ("", True) for outcome in row.found.values())
        return [name, row.work, *(text if holds else f"**{text}** ✗" for text, holds in outcomes)]

    def side(timing: Timing) -> str:
        return "; ".join(filter(None, [_cost(timing), row.quality(timing.value)]))

    def fastest(names: list[str]) -> Cells:
        if not names:
            return ["", ""]
        name = min(names, key=lambda name: row.peers[name].seconds)
        peer, title = row.peers[name], name.removeprefix("scikit-learn ")
        title = "" if title == "scikit-learn" else f"{title}: "
        ratio = row.ours.speed_up(peer)
        return [title + side(peer), f"{ratio:.3g}×" if ratio < 100 else f"{ratio:,.0f}×"]

    stock = [name for name in row.peers if name.split()[0] == "scikit-learn"]
    others = [name for name in row.peers if name not in stock]
    tenth = _cost(row.tenth) if row.tenth else ""
    return [name, row.work, side(row.ours), tenth, *fastest(stock), *fastest(others)]


def table(header: Sequence[str], rows: list[Cells]) -> str:
    """Without the columns that no row fills."""
    filled = list(map(any, zip(*rows, strict=True)))
    rule = ["--:" if column == "Speed-up" else "---" for column in header]
    return "\n".join(line(compress(parts, filled)) for parts in (header, rule, *rows))


def line(parts: Iterable[str]) -> str:
    return f"| {' | '.join(parts)} |"


def _cost(timing: Timing) -> str:
    seconds = timing.seconds
    time = f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"
    return time if math.isnan(timing.megabytes) else f"{time}, {timing.megabytes:,.0f} MB"
