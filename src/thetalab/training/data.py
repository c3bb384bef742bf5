"""Between Lightning's loaders and Rows: slicing rows on the device, and reading a user's loader."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from lightning.pytorch import LightningDataModule, Trainer
from torch import Tensor
from torch.utils.data import (
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    TensorDataset,
    default_collate,
)

from thetalab.errors import UserError
from thetalab.models import Model
from thetalab.models.base import overrides
from thetalab.optim import Objective, OptimizerOptions, Rows, Solver, choose_solver
from thetalab.optim.distributed import ProcessGroup, share_of
from thetalab.optim.full_batch import FullBatch, on_own_closure
from thetalab.optim.rows import Stream
from thetalab.optim.solver import candidates
from thetalab.training.arguments import rows_precision
from thetalab.training.devices import mps_refusal, prepare

Batch = Rows | Tensor | Sequence[Tensor] | Mapping[str, Tensor]
#: As many rows at a time as memory holds, each time with the order in which to take them.
Pieces = Iterable[tuple[Rows, Tensor]]

_HELD_BYTES = 2**30  # a larger data set is read again for each sum over it
_READ_ROWS = 1024


class RowsDataModule(LightningDataModule):
    """Batches sliced from rows on the device, where a DataLoader would cost more than the step.

    Without a `batch_size`, the one batch is all the rows. `seed` and the epoch fix the order of
    the rows, so a resumed fit shuffles as an unbroken one does.
    """

    def __init__(
        self,
        train: Objective,
        validation: Objective | None = None,
        batch_size: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.train, self.validation = train, validation
        self.batch_size, self.seed = batch_size, seed

    def train_dataloader(self) -> Iterable[Rows]:
        def this_epoch() -> Iterable[Rows]:
            assert self.trainer is not None
            repeats = vars(self.trainer)["overfit_batches"]
            return self.batches(0 if repeats else self.trainer.current_epoch)

        if self.batch_size is None:
            return _loader(this_epoch, 1)
        stream, count = self.train.rows.stream, math.ceil(self.train.count / self.batch_size)
        return _loader(this_epoch, count if stream is None else stream.n_batches)

    def val_dataloader(self) -> Iterable[Rows]:
        if (held := self.validation) is None:
            return []
        is_fixed = held.rows.stream is None and held.group.size == 1
        return _loader(lambda: held.blocks, len(held.held_blocks) if is_fixed else None)

    def transfer_batch_to_device(self, batch: Rows, device: torch.device, index: int) -> Rows:
        return batch

    def batches(self, epoch: int) -> Iterable[Rows]:
        train, stream = self.train, self.train.rows.stream
        if self.batch_size is None:
            return [train.rows]
        seed = (self.seed * 1_000_003 + epoch) % 2**32
        if stream is not None and stream.n_batches:
            return train.pieces(shuffle=seed)
        source = torch.Generator().manual_seed(seed)
        pieces = (
            (rows, torch.randperm(len(rows), generator=source).to(rows.x.device))
            for rows in train.pieces(shuffle=seed)
        )
        if train.group.size == 1:
            return map(Rows.expanded, _sliced(pieces, self.batch_size))
        return map(Rows.expanded, _shared(pieces, self.batch_size, train.group))


@dataclass
class _Loader:
    batches: Callable[[], Iterable[Rows]]

    def __iter__(self) -> Iterator[Rows]:
        yield from self.batches()


@dataclass
class _SizedLoader(_Loader):
    count: int

    def __len__(self) -> int:
        return self.count


def _loader(batches: Callable[[], Iterable[Rows]], count: int | None) -> _Loader:
    return _Loader(batches) if count is None else _SizedLoader(batches, count)


def _sliced(pieces: Pieces, size: int) -> Iterator[Rows]:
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


def _shared(pieces: Pieces, size: int, group: ProcessGroup) -> Iterator[Rows]:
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


def as_rows(batch: object) -> Rows:
    if (rows := rows_in(batch)) is None:
        raise UserError(
            "A batch must be a tensor x, (x, y), (x, y, weight) or a dict with those keys. For any "
            "other, subclass Learner and override training_step."
        )
    return rows


def rows_in(batch: object) -> Rows | None:
    """None for a batch that only a subclass's own steps can read."""
    if isinstance(batch, Rows | Tensor):
        return batch if isinstance(batch, Rows) else Rows(batch)
    if isinstance(batch, Mapping):
        batch = [batch.get(key) for key in ("x", "y", "weight")]
    if not isinstance(batch, list | tuple) or not 1 <= len(batch) <= 3 or batch[0] is None:
        return None
    is_plain = all(part is None or hasattr(part, "shape") for part in batch)
    return Rows.of(*batch) if is_plain else None


def with_x(batch: Batch, x: Tensor) -> Batch:
    """The batch in its own form, with other features."""
    if isinstance(batch, Rows | Tensor):
        return replace(batch, x=x) if isinstance(batch, Rows) else x
    return {**batch, "x": x} if isinstance(batch, Mapping) else (x, *batch[1:])


class LoaderPlan(NamedTuple):
    name: str
    solver: type[Solver]
    options: OptimizerOptions
    objective: Objective
    #: What the model goes back to afterwards, if it trains in another precision.
    precision: torch.dtype | None


def plan_for_loader(
    trainer: Trainer, model: Model, options: OptimizerOptions, m: int | None, is_own: bool
) -> LoaderPlan:
    """Which solver trains from the user's loader, and what it may know of the rows beforehand.

    `is_own` says that the user's code has a say in the batches, the loss or the update.
    """
    group = ProcessGroup(trainer.global_rank, trainer.world_size)
    # No public call reaches the loader under max_epochs=-1, which max_steps alone implies:
    # `estimated_stepping_batches` then returns without loading it. Hence the cap on Lightning.
    trainer.fit_loop.setup_data()
    if (loader := trainer.train_dataloader) is None:
        raise UserError("trainer.limit_train_batches=0 leaves nothing to train on.")
    options = options.within(trainer.max_epochs, trainer.max_steps)
    rows = _held_rows(loader)
    has_length = rows is not None or trainer.num_training_batches < math.inf
    takes_batches = candidates(options, model)[0].takes_batches
    if (
        options.name == "auto"
        and not takes_batches
        and (is_own or options.augment or not has_length)
    ):
        options, takes_batches = replace(options, name="adam"), True

    gathers = _needs_all_rows(model) or not (is_own or takes_batches)
    if gathers:
        if not has_length:
            user = type(model).__name__ if _needs_all_rows(model) else f"optimizer={options.name}"
            raise UserError(
                f"{user} needs every row, and this loader has no length, so it may never end. "
                "Give it a length, or train a network or a linear model with optimizer=adam."
            )
        rows = _gather_rows(loader) if rows is None else rows
    elif is_own:
        rows = None

    if rows is None:
        like = next(model.parameters())
        empty = Rows(torch.empty(0, 0, dtype=like.dtype))
        name, solver = choose_solver(options, model, empty, group.size)
        empty = _on_trainers_device(trainer, empty, model, solver)
        objective, precision = Objective(model.to(empty.x.device), empty, group, None, False), None
        objective.count = objective.m = m or _count_rows(loader, group)
    else:
        is_share = _is_own_share(loader, group)
        if gathers and is_share and all(group.gather(rows.stream is None)):
            rows, is_share = Rows.joined(group.gather(rows.to(torch.device("cpu")))), False
        name, solver = group.gather(choose_solver(options, model, rows, group.size))[0]
        precision = rows.x.dtype if rows.x.dtype.is_floating_point else None
        if not is_own:
            rows = rows.to(rows.x.device, rows_precision(trainer.precision, model, rows))
        prepare(model, rows, group)
        share = _on_trainers_device(
            trainer, rows if is_share else share_of(rows, group), model, solver
        )
        objective = Objective(model.to(share.x.device), share, group, rows, not is_own)

    if is_own and not solver.is_automatic:
        solver = _on_own_steps(name, solver, trainer.num_training_batches, group)
    if "batch_size" in solver.uses and (size := getattr(loader, "batch_size", None)):
        if options.batch_size not in (None, size):
            raise UserError(f"The DataLoader's batch_size is {size}. Leave ours out.")
        options = replace(options, batch_size=size * group.size)
    return LoaderPlan(name, solver, options, objective, precision)


def _on_trainers_device(trainer: Trainer, rows: Rows, model: Model, solver: type[Solver]) -> Rows:
    """On a Mac, a Trainer takes Apple's GPU unless it is told otherwise."""
    device = trainer.strategy.root_device
    if device.type == "mps" and (refusal := mps_refusal(model, rows, solver)):
        raise UserError(f'{refusal}. Give the Trainer accelerator="cpu".')
    return rows.to(device)


def _held_rows(loader: object) -> Rows | None:
    """All the rows of a loader, if it hands out unchanged ones that it holds already."""
    dataset = getattr(loader, "dataset", None)
    if isinstance(known := getattr(dataset, "rows", None), Rows):
        return known
    if not isinstance(loader, DataLoader) or type(dataset) is not TensorDataset:
        return None
    is_plain = loader.collate_fn is default_collate and loader.batch_size
    return rows_in(dataset.tensors) if is_plain and _chosen_rows(loader) is None else None


def _count_rows(loader: object, group: ProcessGroup) -> int:
    """The rows of an epoch in all processes, or 0 if that cannot be told without reading them."""
    if not isinstance(loader, DataLoader) or not (loader.batch_size or loader.batch_sampler):
        return 0
    if isinstance(loader.dataset, IterableDataset):
        return len(loader.dataset) if isinstance(loader.dataset, Sized) else 0
    if isinstance(loader.sampler, DistributedSampler):
        return len(loader.sampler.dataset)  # type: ignore[arg-type]
    return sum(group.gather(len(loader.sampler))) if isinstance(loader.sampler, Sized) else 0


def _is_own_share(loader: object, group: ProcessGroup) -> bool:
    """Whether the user has given each process other rows, and not a sampler over the same."""
    if isinstance(getattr(getattr(loader, "dataset", None), "rows", None), Rows):
        return False
    return group.size > 1 and not isinstance(getattr(loader, "sampler", None), DistributedSampler)


def _gather_rows(loader: Iterable[Batch]) -> Rows:
    """Every row that the loader can give. Past 1 GB, a stream that reads them again."""
    is_indexed = not isinstance(getattr(loader, "dataset", None), IterableDataset)
    if isinstance(loader, DataLoader) and is_indexed and loader.batch_size:
        # In order, with none dropped, so that every process sees the same rows.
        chosen = _chosen_rows(loader)
        loader = DataLoader(
            loader.dataset, _READ_ROWS, sampler=chosen, collate_fn=loader.collate_fn
        )
    held, size, count, weight = list[Rows](), 0, 0, 0.0
    for rows in map(as_rows, loader):
        if size < _HELD_BYTES:
            held.append(rows)
            size += rows.x.nbytes if isinstance(rows.x, Tensor) else 2 * rows.x.values.nbytes
        count, weight = count + len(rows), weight + rows.total_weight()
    if not count:
        raise UserError("The training DataLoader has no rows.")
    if len({rows.x.shape[1:] for rows in held}) > 1:
        raise UserError("This optimizer needs all rows at once, and in one shape. Use adam.")
    rows = Rows.joined(held)
    if len(rows) == count:
        return rows
    return replace(rows, stream=Stream((count, weight), lambda _: map(as_rows, loader)))


def _chosen_rows(loader: DataLoader) -> list[int] | None:
    """The indices that the sampler draws from, unless that is all of them."""
    sampler = loader.sampler
    if isinstance(sampler, DistributedSampler) and sampler.dataset is not loader.dataset:
        inner = sampler.dataset  # Lightning has wrapped the user's own sampler
        return sorted(inner[index] for index in range(len(inner)))  # type: ignore[arg-type]
    every = isinstance(sampler, SequentialSampler | RandomSampler | DistributedSampler)
    return None if every else sorted(sampler)


def _needs_all_rows(model: Model) -> bool:
    """Whether its parameters are made from the rows, or finished on them, as centroids are."""
    sizes = [parameter.numel() for parameter in model.parameters()]
    return not min(sizes, default=0) or overrides(model, Model, ["conclude"])


def _on_own_steps(
    name: str, solver: type[Solver], batches: float, group: ProcessGroup
) -> type[Solver]:
    problem = f"optimizer={name} would bypass the steps that this Learner's subclass overrides"
    if not issubclass(solver, FullBatch):
        raise UserError(f"{problem}. Use optimizer=adam or optimizer=mini_batch.")
    if batches > 1 or group.size > 1:
        raise UserError(f"{problem}, unless one batch holds all the rows. Or use optimizer=adam.")
    return on_own_closure(solver)
