"""LIBSVM text: a label, then index:value for each feature that is not zero."""

import io
import re

import numpy as np
import pyarrow as pa

from thetalab.data.options import MAX_SPARSE_WIDTH
from thetalab.data.readers.request import Request
from thetalab.data.table import Layout, Table
from thetalab.errors import UserError, quoted

VALUE = rb"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
LINE = re.compile(rb"\s*(%s(?!\S))?(?:\s+qid:\d+)?((?:\s*\d+:%s(?!\S))*+)\s*" % (VALUE, VALUE))


def _content(line: bytes) -> bytes:
    return line.partition(b"#")[0].strip()


def recognises(text: bytes) -> bool:
    """Whether the first line with a colon, and those before it, are in this format."""
    head = text[: 2**16] if len(text) <= 2**16 else text[: 2**16].rpartition(b" ")[0]
    for line in filter(None, map(_content, head.splitlines()[:100])):
        if not (match := LINE.fullmatch(line)):
            return False
        if match[2]:
            return True
    return False


def read(request: Request, text: bytes) -> Table:
    from sklearn.datasets import load_svmlight_file

    path, ignored = request.path, request.options.ignored_ranges()
    lines = {
        number: line
        for number, line in enumerate(map(_content, text.splitlines()), start=1)
        if line and not any(number in rows for rows in ignored)
    }
    # Rows to predict may come without a label.
    labelled = (b"nan " + x if b":" in x.split(None, 1)[0] else x for x in lines.values())
    try:
        x, y = load_svmlight_file(io.BytesIO(b"\n".join(labelled)), zero_based=True)
        if not np.isfinite(x.data).all():
            raise ValueError("a value is not finite")
    except (ValueError, OverflowError) as error:
        raise _fault(request, lines, error) from error
    if x.shape[1] > MAX_SPARSE_WIDTH:
        raise UserError(
            f"{path} has feature number {x.shape[1] - 1:,}; the limit is {MAX_SPARSE_WIDTH:,}. "
            "Number the features consecutively."
        )
    first = 0 if (x.indices == 0).any() else 1
    table = Table(str(path), {}, np.array(list(lines)), Layout(has_header=False))
    table.matrix, table.first_index = x[:, first:], first
    if not np.isnan(y).all():
        table.columns["label"], table.target = pa.chunked_array([y]), "label"
    return table


def _fault(request: Request, lines: dict[int, bytes], error: Exception) -> UserError:
    for number, line in lines.items():
        match = LINE.fullmatch(line)
        indices = [int(pair.split(b":")[0][:20]) for pair in match[2].split()] if match else []
        if not match or indices != sorted(set(indices)) or max(indices, default=0) >= 2**31:
            return UserError(
                f"{request.path}, row {number}: {quoted(line.decode(errors='replace'))} is not a "
                f"label followed by index:value pairs with rising indices up to "
                f"{MAX_SPARSE_WIDTH:,}. Correct the row; the file may be cut short."
            )
    return UserError(f"{request.path} cannot be read as LIBSVM text: {error}.")
