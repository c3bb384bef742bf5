"""Refusing a job that the machine cannot hold, before its memory is asked for."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from thetalab.errors import UserError

_NEGLIGIBLE = 2**26
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def require_memory(size: float, what: str, remedy: str) -> None:
    """Raise unless `size` more bytes can be had."""
    if size > _NEGLIGIBLE and size > (free := free_memory()):
        raise UserError(
            f"{what} needs about {size / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is "
            f"free. {remedy}"
        )


@contextmanager
def explaining_shortage() -> Iterator[None]:
    """Where an allocation fails all the same, say what to reduce."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # torch's allocator has no class for it, and our own subclass has its remedy already.
        is_ours = type(error).__module__.startswith("thetalab.")
        if is_ours or not (isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error)):
            raise
        raise MemoryError(
            "The machine ran out of memory. Use fewer columns (data.drop), a lower features.bins "
            "or features.degree, a smaller model or optimizer.batch_size, or data.stream=true."
        ) from error


def free_memory() -> int:
    """What the machine has left, or less under a container's limit or `ulimit`."""
    process = psutil.Process()
    used, room = process.memory_info(), [psutil.virtual_memory().available]
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no container, or "max"
            room.append(int(Path(limit).read_bytes()) - used.rss)
    if psutil.LINUX:
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (most := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                room.append(most - taken)
    return max(min(room), 0)
