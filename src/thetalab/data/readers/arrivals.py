"""Rows of delimited text, handed on as soon as they arrive."""

import queue
import threading
from collections.abc import Iterable, Iterator

MOST_ROWS = 1000  # in one lot
_MOST_LINES = 100  # in one quoted cell


def lots(lines: Iterable[str], first: int) -> Iterator[list[str]]:
    """`first` rows, and after that all the rows that are waiting, never none."""
    waiting: queue.Queue[str | Exception | None] = queue.Queue(2 * MOST_ROWS)

    def listen() -> None:
        try:
            for row in _rows(iter(lines)):
                waiting.put(row)
            waiting.put(None)
        except Exception as error:  # to be raised where it can be reported
            waiting.put(error)

    threading.Thread(target=listen, daemon=True).start()
    lot: list[str] = []
    while isinstance(row := waiting.get(), str):
        lot.append(row)
        if len(lot) == first or (not first and (waiting.empty() or len(lot) == MOST_ROWS)):
            yield lot
            lot, first = [], 0
    if lot:
        yield lot
    if row is not None:
        raise row


def _rows(lines: Iterator[str]) -> Iterator[str]:
    """A line with an open quote goes on in the next, unless the quote is only an inch mark."""
    for row in lines:
        for _ in range(_MOST_LINES):
            opens = row.startswith('"') or any(mark + '"' in row for mark in ",;\t|")
            if not (opens and row.count('"') % 2):
                break
            row += next(lines, "")
        yield row
