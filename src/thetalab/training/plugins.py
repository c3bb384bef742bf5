"""The one place that reaches into Lightning: its search for plugins, which has no public switch."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.metadata import EntryPoints, entry_points

from lightning.fabric.utilities import registry


def remember_entry_points() -> None:
    """Each new Trainer would read a file of every installed package, for longer than a small fit.

    Lightning still calls each plugin's factory for each Trainer.
    """
    vars(registry)["entry_points"] = lambda group: _entry_points(group, tuple(_installed()))


@lru_cache(maxsize=4)
def _entry_points(group: str, installed: object) -> EntryPoints:
    return entry_points(group=group)


def _installed() -> Iterator[tuple[str, int]]:
    """These change when a package is installed or removed, as from a notebook."""
    for folder in sys.path:
        with suppress(OSError):
            yield folder, os.stat(folder).st_mtime_ns  # noqa: PTH116
