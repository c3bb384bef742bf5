"""Pictures as the features that a pretrained network finds in them.

The network learns nothing from the rows, so it runs once, as they are read. Every split, fold and
refit then takes its features from the table.
"""

import hashlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Self, cast

import numpy as np
from rich.console import Console
from rich.progress import track

from thetalab.data.columns.base import Column
from thetalab.data.columns.matrices import Pixels
from thetalab.data.encoder import Encoder
from thetalab.data.options import MAX_IMAGE_SIDE, DataOptions
from thetalab.data.readers.images import RESIZED, Pictures
from thetalab.data.table import Table
from thetalab.errors import UserError

if TYPE_CHECKING:  # reading data must not wait for torch
    from thetalab.features.pretrained import FrozenNetwork

BATCH = 8  # pictures that are held at the network's size at once
#: By the network, its size and a hash of their pixels, the features of batches that were seen.
_seen = ContextVar[dict[tuple[object, ...], np.ndarray]]("seen")


@contextmanager
def sharing_features() -> Iterator[None]:
    """For a command that reads its pictures twice, so that the network still sees them once."""
    token = _seen.set({})
    try:
        yield
    finally:
        _seen.reset(token)


@dataclass
class Embedding(Column):
    """Its `module` is no plain data, so a run keeps that among its weights."""

    kind = "pretrained"
    reads_whole_row = True
    #: Its name in timm, the height and width that it is given, and how many features it gives.
    network: str
    size: list[int]
    width: int
    #: The pictures that come in. Files are read at the network's size, and arrays keep theirs.
    pixels: Pixels

    def __post_init__(self) -> None:
        if len(self.size) != 2 or not all(0 < side <= MAX_IMAGE_SIDE for side in self.size):
            raise UserError(f"Images may be up to {MAX_IMAGE_SIDE} pixels a side: {self.size}.")
        self.module: FrozenNetwork

    @classmethod
    def for_table(cls, table: Table, network: str, size: Sequence[int]) -> "Embedding":
        if not (shape := table.layout.image_shape):
            raise UserError(
                f"features.pretrained is for pictures, and {table.source} holds none. Give "
                "data.path a folder or an array of pictures, or leave the option out."
            )
        if max(size, default=0) > MAX_IMAGE_SIDE:
            raise UserError(f"data.image_size is limited to {MAX_IMAGE_SIDE} pixels a side.")
        from thetalab.features.pretrained import FrozenNetwork

        module = FrozenNetwork.download(network, size)
        shape = [*module.size, 3] if isinstance(table, Pictures) else shape
        pixels = Pixels("pixels", shape, table.white)
        column = cls("picture", network, list(module.size), module.width, pixels)
        column.module = module
        return column

    @classmethod
    def fit_table(cls, table: Table, rows: np.ndarray, options: DataOptions) -> "Embedding":
        assert isinstance(table, Embedded)
        for option in ("features", "drop", "derived"):
            if getattr(options, option):
                raise UserError(f"data.{option} works on named columns, and not on pictures.")
        return table.column

    def embedded(self, table: Table) -> "Embedded":
        """The table and its ready-made parts, with their features."""
        own = {entry.name: getattr(table, entry.name) for entry in fields(Table) if entry.init}
        own["held_out"] = {name: self.embedded(part) for name, part in table.held_out.items()}
        own["unused"] = dict.fromkeys(table.ids, "an identifier")
        own["notes"] = [note for note in table.notes if not note.startswith(RESIZED)]
        return Embedded(**own, column=self, features=self.encode(table))

    def encode(self, table: Table) -> np.ndarray:
        if isinstance(table, Embedded):
            return table.features
        features = np.empty((len(table), self.width), dtype=np.float32)
        for rows in _batches(len(table), self.network):
            some = table.take(rows)
            some = some.resized(self.pixels.shape) if isinstance(some, Pictures) else some
            pixels = self.pixels.encode(some).reshape(len(rows), *self.pixels.shape[:2], -1)
            key = self.network, *self.size, pixels.shape, hashlib.sha256(pixels.tobytes()).digest()
            if key not in (seen := _seen.get({})):
                seen[key] = self.module.features_of(pixels)
            features[rows] = seen[key]
        return features

    def detail(self) -> str:
        return f"{self.width:,} features from {self.network}, at {self.size[0]} × {self.size[1]}"

    def sources(self) -> list[str]:
        return []

    def feature_names(self) -> list[str]:
        return [f"feature_{number}" for number in range(1, self.width + 1)]

    def scalable(self) -> list[bool]:
        return [True] * self.width


def _batches(count: int, network: str) -> Iterator[np.ndarray]:
    starts, hidden = range(0, count, BATCH), not sys.stderr.isatty()
    shown = track(starts, network, console=Console(stderr=True), transient=True, disable=hidden)
    return (np.arange(start, min(start + BATCH, count)) for start in shown)


@dataclass(kw_only=True)
class Embedded(Table):
    """`matrix` stays the small pictures, by which copies are found and galleries are drawn."""

    kind = Embedding.kind
    column: Embedding
    features: np.ndarray = field(repr=False)

    def take(self, rows: np.ndarray) -> Self:
        return replace(super().take(rows), features=self.features[rows])

    def with_rows_of(self, tables: Sequence[Table]) -> Self:
        """For these tables' cells, stacked: their pictures and features as well."""
        features = np.concatenate([self.column.encode(table) for table in tables])
        return replace(self, matrix=np.concatenate([t.matrix for t in tables]), features=features)


def embedding_of(encoder: Encoder) -> Embedding | None:
    """The column by which a pretrained network reads the encoder's rows, if one does."""
    return cast(Embedding, encoder.columns[0]) if encoder.whole_row == Embedding.kind else None


def small_pictures(table: Table) -> tuple[np.ndarray, list[int]]:
    """Rows of pixels from 0 to 1, and their shape."""
    return np.asarray(table.matrix, np.float32) / table.white, table.layout.image_shape or []
