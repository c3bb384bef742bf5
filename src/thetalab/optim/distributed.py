"""Map-reduce: the processes that share the rows, their sums, and each one's share of a stream."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from thetalab.linalg.sparse import Matrix
from thetalab.optim.rows import Rows, Stream

T = TypeVar("T")


@dataclass(frozen=True)
class ProcessGroup:
    """Of `size` processes, this one holds the rows rank, rank + size, rank + 2·size, …

    Every process must call the same methods in the same order, so a solver may branch only on
    values that came through here.
    """

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def total(self, part: Tensor) -> Tensor:
        """The sum of every process's part."""
        if self.size == 1:
            return part
        part = part.detach().clone(memory_format=torch.contiguous_format)
        with in_contact():
            dist.all_reduce(part)
        return part

    def agree(self, value: Tensor) -> Tensor:
        """The leader's value, where each process has worked out its own and rounding may differ."""
        return self.total(value if self.leads else torch.zeros_like(value))

    def gather(self, part: T, device: torch.device | None = None) -> list[T]:
        """Every process's part, by rank. With a device, parts that are tensors are moved to it."""
        if self.size == 1:
            return [part]
        parts = [part] * self.size
        with in_contact():
            dist.all_gather_object(parts, part if device is None else _moved(part, "cpu"))
        return parts if device is None else [_moved(part, device) for part in parts]

    def own(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Which of these positions among all rows lie here, and their positions here."""
        here = positions % self.size == self.rank
        return here, positions[here] // self.size

    def interleave(self, part: Tensor, count: int) -> Tensor:
        """Values for all `count` rows, from each process's values along the last axis."""
        if self.size == 1:
            return part
        whole = part.new_zeros(*part.shape[:-1], count)
        whole[..., self.rank :: self.size] = part
        return self.total(whole)

    def scatter(self, parts: list[T | None] | None) -> T | None:
        """This process's one of the parts that the leader gives."""
        received: list[T | None] = [None]
        with in_contact():
            dist.scatter_object_list(received, parts, src=0)
        return received[0]


SINGLE_PROCESS = ProcessGroup()


def _moved(part: T, device: torch.device | str) -> T:
    return cast(T, part.to(device)) if isinstance(part, Matrix) else part


@contextmanager
def in_contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and "gloo" not in str(error):
            raise
        raise ConnectionError(
            f"Another training process ended or is unreachable: {error}"
        ) from None


def share_of(rows: Rows, group: ProcessGroup) -> Rows:
    """One process's rows. It can be pickled for any but the leader."""
    if group.size == 1:
        return rows
    own = rows[torch.arange(len(rows))[group.rank :: group.size]]
    if (stream := rows.stream) is None:
        return own
    size = stream.size if group.leads else (0, 0.0)  # the leader counts for all
    reader = _Dealt(stream, group) if stream.portion is None else _Apart(stream, group, own[:0])
    return replace(own, stream=Stream(size, reader))


class _Dealt:
    """The leader reads every piece, and deals out its rows."""

    def __init__(self, whole: Stream, group: ProcessGroup) -> None:
        self._whole, self._group = whole if group.leads else None, group

    def __call__(self, seed: int | None) -> Iterator[Rows]:
        group = self._group
        if self._whole is None:
            yield from iter(lambda: group.scatter(None), None)
            return
        for piece in self._whole.read(seed):
            own, *others = (share_of(piece, replace(group, rank=r)) for r in range(group.size))
            group.scatter([None, *others])
            yield own
        group.scatter([None] * group.size)


class _Apart:
    """Each process reads its own files. The leader reads for any that cannot see them."""

    def __init__(self, whole: Stream, group: ProcessGroup, nothing: Rows) -> None:
        assert whole.portion is not None
        self._group, self._nothing = group, nothing
        self._portion = whole.portion if group.leads else None
        self._reread = None if group.leads else whole.portion(group.rank, group.size).reread
        #: The portions that this process reads, by rank, and the ranks that are read for.
        self._read_here: dict[int, Stream | None] = {}
        self._blind: list[int] = []

    def __call__(self, seed: int | None) -> Iterator[Rows]:
        group = self._group
        if not self._read_here:
            self._find_files()
        readers = {rank: stream.read(seed) for rank, stream in self._read_here.items() if stream}
        while True:
            pieces = [next(readers[r], None) if r in readers else None for r in range(group.size)]
            rows, pieces[group.rank] = pieces[group.rank], None
            if self._blind:
                dealt = group.scatter(pieces if group.leads else None)
                rows = dealt if group.rank in self._blind else rows
            if not any(group.gather(rows is not None)):
                return
            yield self._nothing if rows is None else rows  # all take the same number of steps

    def _find_files(self) -> None:
        group = self._group
        own = self._reread() if self._reread else None
        sees = group.gather(group.leads or own is not None)
        self._blind = [rank for rank, does in enumerate(sees) if not does]
        self._read_here = {group.rank: own}
        if self._portion is not None:
            self._read_here = {r: self._portion(r, group.size).here for r in (0, *self._blind)}
