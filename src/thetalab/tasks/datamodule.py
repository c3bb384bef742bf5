"""Any file that `train` reads, as a LightningDataModule."""

import math
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, Dataset, IterableDataset

from thetalab import tasks
from thetalab.data import DataOptions
from thetalab.features import FeatureOptions
from thetalab.linalg.sparse import dense
from thetalab.optim import Rows
from thetalab.tasks.members import alone

_DENSE_VALUES = 2**26  # in a batch of sparse rows


class DataModule(LightningDataModule):
    """A file, split, encoded and scaled as `train` would, in batches of (x, y) or (x, y, weight).

    Args:
        path: The file or folder. Leave it out for a named set: `name="digits"`.
        target: The column to predict.
        batch_size: The rows in a batch, so that x is (batch_size, n_features).
        dtype: That of the real numbers in a batch.
        model: The model that the file is read for. By default its target is a number or a class,
            as it appears to be.
        seed: Fixes the split.
        transforms: The `features.*` options, such as `{"degree": 2}`.
        **data: The other `data.*` options, such as `split=[0.8, 0.2, 0]`.

    Attributes:
        n_features: The width of x.
        n_classes: The number of classes, or None for a target of numbers.

    Examples:
        >>> data = DataModule(name="breast_cancer", batch_size=32)
        >>> x, y = next(iter(data.train_dataloader()))
        >>> x.shape, y.shape, data.n_classes
        (torch.Size([32, 30]), torch.Size([32]), 2)
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        target: str | None = None,
        *,
        batch_size: int = 128,
        dtype: torch.dtype = torch.float32,
        model: str = "mlp",
        seed: int = 0,
        transforms: Mapping[str, Any] | None = None,
        **data: Any,
    ) -> None:
        super().__init__()
        self.batch_size, self.dtype = batch_size, dtype
        options = DataOptions(path=None if path is None else os.fspath(path), target=target, **data)
        features = FeatureOptions(**transforms or {})
        self._job = alone(tasks.Job(model, data=options, features=features, seed=seed))

    @property
    def pipeline(self) -> tasks.Pipeline:
        """The fitted encoder and transforms, and an untrained `model` of the right shape."""
        return self._loaded[0]

    @property
    def n_features(self) -> int:
        return self.pipeline.model.n_features

    @property
    def n_classes(self) -> int | None:
        return self.pipeline.model.n_classes

    @property
    def classes(self) -> list[Any] | None:
        """The label that each value of y stands for."""
        return self.pipeline.encoder.classes

    def setup(self, stage: str | None = None) -> None:
        _ = self._loaded

    def train_dataloader(self) -> DataLoader:
        return self._loader("train")

    def val_dataloader(self) -> DataLoader | list[DataLoader]:
        return self._loader("val") if "val" in self._loaded[1] else []

    def test_dataloader(self) -> DataLoader | list[DataLoader]:
        return self._loader("test") if "test" in self._loaded[1] else []

    def predict_dataloader(self) -> DataLoader:
        """The test rows or, without any, the last part that there is."""
        return self._loader(list(self._loaded[1])[-1])

    @cached_property
    def _loaded(self) -> tuple[tasks.Pipeline, dict[str, Rows]]:
        task, dataset = tasks.load(self._job)
        pipeline, train = tasks.task_named(task).start(self._job, dataset)
        train = train.expanded()
        parts = {n: train if n == "train" else pipeline.rows(p) for n, p in dataset.parts.items()}
        return pipeline, {name: rows.to(rows.x.device, self.dtype) for name, rows in parts.items()}

    def _loader(self, part: str) -> DataLoader:
        rows, shuffles = self._loaded[1][part], part == "train"
        if rows.stream is not None:
            batches = _StreamedRows(rows, self.batch_size, self.dtype, shuffles)
            return DataLoader(batches, batch_size=None, collate_fn=tuple)
        return DataLoader(_HeldRows(rows), self.batch_size, shuffle=shuffles, collate_fn=tuple)


class _HeldRows(Dataset):
    def __init__(self, rows: Rows) -> None:
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return tuple(part if part is None else part[0] for part in self.__getitems__([index]))

    def __getitems__(self, indices: list[int]) -> tuple[Any, ...]:
        return _batch(self.rows[torch.tensor(indices)])


class _StreamedRows(IterableDataset):
    def __init__(self, rows: Rows, size: int, dtype: torch.dtype, shuffles: bool) -> None:
        self.rows, self.size, self.dtype, self.shuffles = rows, size, dtype, shuffles

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        assert self.rows.stream is not None
        seed = int(torch.randint(2**31, ())) if self.shuffles else None
        for piece in self.rows.stream.read(seed):
            piece = piece.to(piece.x.device, self.dtype)
            order = torch.randperm(len(piece)) if self.shuffles else torch.arange(len(piece))
            yield from (_batch(piece[rows]) for rows in order.split(self.size))


def _batch(rows: Rows) -> tuple[Any, ...]:
    x = dense(rows.x) if math.prod(rows.x.shape) <= _DENSE_VALUES else rows.x
    return (x, rows.y, rows.weight)[: 3 if rows.weight is not None else 1 + (rows.y is not None)]
