"""Cutting shuffled rows into batches, in one process or in several."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from thetalab.optim.process_group import ProcessGroup
from thetalab.optim.rows import Rows

#: As many rows at a time as memory holds, each time with the order in which to take them.
Pieces = Iterable[tuple[Rows, Tensor]]


def batches(pieces: Pieces, size: int) -> Iterator[Rows]:
    """What a piece leaves over joins the next: alone, its rows would count for more."""
    short: list[Rows] = []
    for rows, order in pieces:
        cuts = range(size - sum(map(len, short)), len(rows), size)
        for batch in order.tensor_split(list(cuts)):
            short.append(rows[batch])
            if sum(map(len, short)) == size:
                yield short[0] if len(short) == 1 else Rows.joined(short)
                short = []
    if short:
        yield Rows.joined(short)


def shared_batches(pieces: Pieces, size: int, group: ProcessGroup) -> Iterator[Rows]:
    """This process's part of each batch of `size` rows.

    Shares differ in length. Every process must make the same number of updates, and count in
    their mean by its rows.
    """
    for rows, order in pieces:
        count = sum(group.gather(len(rows)))
        if abs(len(rows) * group.size - count) >= group.size:
            share = torch.full((len(rows),), len(rows) * group.size / count, dtype=rows.x.dtype)
            rows = replace(rows, weight=rows.weighted(share.to(order.device)))
        yield from (rows[batch] for batch in order.tensor_split(math.ceil(count / size)))
