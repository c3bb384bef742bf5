"""Tables that are read a piece at a time: large files, folders of them, and standard input."""

import io
import queue
import re
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from thetalab.data.encoder import Encoder
from thetalab.data.options import DataOptions
from thetalab.data.readers import delimited, frames, locate
from thetalab.data.readers.folders import PARQUET, TEXT, table_files, with_partitions
from thetalab.data.readers.grid import continued
from thetalab.data.readers.merged import carried_on, filled_down
from thetalab.data.readers.request import Request, reading
from thetalab.data.readers.totals import PROBED_ROWS, sliced, without_totals
from thetalab.data.readers.unpack import choose_encoding, inner_suffix, streamed
from thetalab.data.sources import sources
from thetalab.data.table import RowError, Table
from thetalab.errors import UserError, listing

PIECE_BYTES = 2**23
_LONGEST_WAIT = 0.2  # seconds
_MOST_LINES = 100  # in one row
_PATIENCE = 1.0  # seconds for which an open quote may hold up the lines behind it
_TEXT = r'"(?:[^"]++|"")*+'
#: Rows whose quotes are in order, but for the last cell's, which may still be `open`.
_SOUND = re.compile(
    rf'(?:(?:{_TEXT}" *+|(?!")[^,;\t|\r\n]*+)[,;\t|] *+)*+'
    rf'(?:(?P<open>{_TEXT})|(?:{_TEXT}" *+|(?!")[^,;\t|\r\n]*+)[\r\n]*+)'
)


class TextPieces:
    """One delimited text. Its first piece is read like a file, and settles the layout."""

    def __init__(self, request: Request, encoding: str | None = None) -> None:
        self.request, self.encoding = request, encoding
        self._first: Table | None = None
        self._width = 0
        #: The latest rows, as written and as read: a group may have begun among them.
        self._latest: list[tuple[Table, Table]] = []
        #: The rows so far, by which later ones are numbered.
        self.rows = 0

    def read(self, text: str, last: bool = False) -> Table:
        """Whole rows only. The table may be empty."""
        request, first = self.request, self._first
        try:
            data = text.removeprefix("\ufeff").encode()
        except UnicodeEncodeError as error:  # a byte that decoding could only escape
            line = self.rows + len(re.findall("\r\n?|\n", text[: error.start])) + 1
            encoding = request.options.encoding or "UTF-8"
            problem = f"is not text in {encoding}. data.encoding names another encoding."
            raise RowError(f"{request.path}, line {line}, {problem}", line) from error
        if first is None:
            written = delimited.read_as_written(request, data, self.encoding)
            table = first = filled_down(without_totals(written), request.trained)
            grid = delimited.split(request, data, str(first.layout.separator))
            self._first, self._width = first.take(np.arange(0)), len(grid.columns)
        else:
            grid = delimited.split(
                request, data, str(first.layout.separator), self._width, self.rows
            )
            written = continued(grid, first, self.rows, request, last)
            # A caller may go back to read some lines again.
            self._latest = [pair for pair in self._latest if pair[0].row_numbers[-1] <= self.rows]
            table = without_totals(written, [earlier for earlier, _ in self._latest], last)
            if above := next((read for _, read in reversed(self._latest) if len(read)), None):
                labels = {name: above[name][-1].as_py() for name in first.layout.filled_down}
                table = carried_on(table, labels)
        self._remember(written, table)
        self.rows += len(grid.numbers)
        return replace(table, decimal=request.options.decimal, day_first=request.options.day_first)

    def _remember(self, written: Table, read: Table) -> None:
        if len(written):
            tail = sliced(written, max(0, len(written) - PROBED_ROWS), PROBED_ROWS)
            self._latest.append((tail, read))
        while (
            sum(len(tail) for tail, _ in self._latest[1:]) >= PROBED_ROWS or len(self._latest) > 100
        ):
            del self._latest[0]


def piece_files(options: DataOptions) -> list[Path]:
    """The file at `data.path`, or each file under that folder in order of name."""
    if options.path is None:
        raise UserError("data.stream reads a file or folder. Give data.path.")
    root = locate(options.path, options.dir)
    paths = table_files(root) if root.is_dir() else [root]
    if not paths or inner_suffix(paths[0]) not in TEXT + PARQUET:
        kinds = listing(TEXT + PARQUET)
        raise UserError(f"data.stream reads {kinds} files, and finds none at {root}.")
    return paths


def read_pieces(
    options: DataOptions, like: Encoder | None = None, files: Sequence[Path] | None = None
) -> Iterator[Table]:
    """The rows of all the `piece_files`, or of just these."""
    for source in sources():
        source.check(options)
    root = locate(str(options.path), options.dir) if options.path else Path()
    for path in piece_files(options) if files is None else files:
        read = _parquet_pieces if inner_suffix(path) in PARQUET else _text_pieces
        for table in filter(len, read(Request.of(path, options, like))):
            yield with_partitions(table, path, root)


def _text_pieces(request: Request) -> Iterator[Table]:
    with streamed(request.path) as file:
        with reading(request.path, "text"):
            head = file.read(2**20)
            whole_lines = head if b"\0" in head else head[: head.rfind(b"\n") + 1] or head
            encoding, guessed = choose_encoding(whole_lines, request)
            file.seek(0)
            text = io.TextIOWrapper(file, encoding, newline="")
        pieces, piece = TextPieces(request, guessed), _whole_rows(text, request)
        while True:
            following = _whole_rows(text, request)
            if len(following) < PIECE_BYTES // 4:  # notes are judged by the rows above them
                piece, following = piece + following, _whole_rows(text, request)
            yield pieces.read(piece, last=not following)
            if not (piece := following):
                return


def _whole_rows(text: io.TextIOWrapper, request: Request) -> str:
    """About PIECE_BYTES of text, ending at a line end that lies outside quotes."""
    with reading(request.path, f"{text.encoding} text (data.encoding names another)"):
        parts = [text.read(PIECE_BYTES) + text.readline(PIECE_BYTES)]
        quotes, extra = parts[0].count('"'), 0
        while quotes % 2 and extra < PIECE_BYTES and (line := text.readline(PIECE_BYTES)):
            parts.append(line)
            quotes, extra = quotes + line.count('"'), extra + len(line)
    return "".join(parts)


def _parquet_pieces(request: Request) -> Iterator[Table]:
    from pyarrow import parquet

    path, options, done = request.path, request.options, 0
    with reading(path, "Parquet"), streamed(path) as contents:
        file = parquet.ParquetFile(contents, buffer_size=2**20)
        size = max(1, PIECE_BYTES // (8 * file.metadata.num_columns))
        declared = frames.declared_categories(file.metadata)
        for batch in file.iter_batches(size):
            table = frames.from_batch(str(path), batch)
            table.categorical |= declared
            table.row_numbers += done
            done += len(table)
            yield replace(table, decimal=options.decimal, day_first=options.day_first)


class Arrivals:
    """A row whose quoted cell spans lines becomes one line and blank ones, so numbers hold."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._queue: queue.Queue[str | Exception | None] = queue.Queue(2000)
        self._ahead = deque[str]()
        self._ended, self._error = False, list[Exception]()
        threading.Thread(target=self._listen, args=[lines], daemon=True).start()

    def _listen(self, lines: Iterable[str]) -> None:
        try:
            for line in lines:
                self._queue.put(line)
            self._queue.put(None)
        except Exception as error:  # to be raised where it can be reported
            self._queue.put(error)

    def take(self, least: int, most: int = 0) -> list[str]:
        """Wait for `least` lines, then add any that are waiting. None are left at the end."""
        lines: list[str] = []
        while len(lines) < max(least, most) and self._has(1, None if len(lines) < least else 0):
            row = [self._ahead.popleft() for _ in range(self._span())]
            lines += [" ".join([*(line.rstrip("\r\n") for line in row[:-1]), row[-1]])]
            lines += ["\n"] * (len(row) - 1)
        if self._error and not lines:
            raise self._error[0]
        return lines

    def _has(self, count: int, timeout: float | None) -> bool:
        while len(self._ahead) < count and not self._ended:
            try:
                # On Windows, Ctrl-C is not noticed until a wait ends.
                item = self._queue.get(timeout=_LONGEST_WAIT if timeout is None else timeout)
            except queue.Empty:
                if timeout is None:
                    continue
                break
            if isinstance(item, str):
                self._ahead.append(item)
            else:
                self._ended, self._error = True, [item] if item else []
        return len(self._ahead) >= count

    def _span(self) -> int:
        """How many lines the next row has. A quote that is not properly closed keeps to its own."""
        deadline = None
        for count in range(1, _MOST_LINES + 1):
            if not (match := _SOUND.fullmatch("".join(islice(self._ahead, count)))):
                break
            if not match["open"]:
                return count
            if not self._has(count + 1, deadline and max(0, deadline - time.monotonic())):
                break
            deadline = deadline or time.monotonic() + _PATIENCE
        return 1
