"""What the stages train on and for how long: fresh synthetic batches, under Muon."""

import multiprocessing
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import CombinedLoader, suggested_max_num_workers
from torch.optim.lr_scheduler import LambdaLR

from thetalab.apps.ocr.model import PhotoOCR
from thetalab.apps.ocr.synthesis.loader import EpochLoader, SyntheticBatches
from thetalab.optim import Rows, Scheduler
from thetalab.optim.muon import RATE
from thetalab.optim.rows import Stream
from thetalab.tasks.job import Job
from thetalab.training.result import FitResult

#: For each stage, the batches in an epoch and their size.
RECIPE = {"context": (9, 32), "classifier": (12, 192), "segmenter": (14, 20), "detector": (8, 16)}
_EPOCHS, _WARM_UP_EPOCHS, _STEADY_SHARE = 175, 2, 0.3
#: A worker takes as long to start as some hundred batches take to draw.
_WORTH_WORKERS, _MOST_WORKERS = 500, 8


def train_stages(job: Job, model: PhotoOCR) -> FitResult:
    """Each batch is for one stage. The rate rises, holds and then falls to 0."""
    recipe = {name: sizes for name, sizes in RECIPE.items() if getattr(model, name) is not None}
    turns = sorted((i / count, name) for name, (count, _) in recipe.items() for i in range(count))
    order = [name for _, name in turns]  # evenly mixed, so that one schedule suits all stages
    options = job.optimizer
    epochs = options.max_iter or _EPOCHS
    steps = min(epochs * len(order), job.trainer.get("max_steps", -1) % 2**63)  # no limit is -1
    plan, fonts = [(name, recipe[name][1]) for name in order], model.split_fonts()[0]
    pictures = SyntheticBatches(plan, fonts, model.made_up_fonts, model.backgrounds, job.seed)
    loaders: dict[int, EpochLoader] = {}

    def batches(seed: int | None) -> Iterator[Rows]:
        workers = count_workers(model.classifier.device, steps)  # the fit chooses the device
        if workers not in loaders:
            loaders[workers] = EpochLoader(pictures, workers)
        yield from (Rows(x, y) for x, y in loaders[workers].epoch(seed))

    def share_of_rate(step: int) -> float:
        remaining = (1 - step / steps) / (1 - _STEADY_SHARE)
        return min((step + 1) / (_WARM_UP_EPOCHS * len(order)), 1, remaining)

    own = None if options.decay else Scheduler(LambdaLR, {"lr_lambda": share_of_rate}, "step")
    options = replace(
        options,
        lr=options.lr or RATE,
        max_iter=epochs,
        arguments={"weight_decay": 0.02} | options.arguments,
        scheduler=options.scheduler or own,
    )
    count = sum(number * size for number, size in recipe.values())
    rows = Rows(torch.empty(0, 0), stream=Stream((count, count), batches, n_batches=len(order)))
    record = _StageLosses(order)
    job = replace(job, optimizer=options, callbacks=[*job.callbacks, lambda: record])
    try:
        result = job.fit(model.to(memory_format=torch.channels_last), rows)  # type: ignore[call-overload]
    finally:
        CombinedLoader(loaders).reset()  # which stops the workers
    return replace(result, details={"stage_losses": record.means})


def count_workers(device: torch.device, steps: int) -> int:
    """The processes that draw pictures, on the cores that training leaves free."""
    if steps < _WORTH_WORKERS or multiprocessing.parent_process():  # a pool has taken the cores
        return 0
    free = suggested_max_num_workers(1)  # all but one
    if device.type == "cpu":
        threads = torch.get_num_threads()
        free = min(free + 1 - threads, threads // 2)
    return min(max(free, 0), _MOST_WORKERS)


class _StageLosses(Callback):
    def __init__(self, order: list[str]) -> None:
        self._order, self._latest = order, dict[str, list[torch.Tensor]]()
        #: By stage, the loss of its first batch, and then the mean in each epoch.
        self.means: dict[str, list[float]] = {}

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        loss = outputs["loss"] * trainer.accumulate_grad_batches
        self._latest.setdefault(self._order[batch_idx], []).append(loss)

    def on_train_epoch_end(self, *_: object) -> None:
        for name, losses in self._latest.items():
            self.means.setdefault(name, [float(losses[0])]).append(float(sum(losses)) / len(losses))
        self._latest = {}

    def state_dict(self) -> dict[str, Any]:
        return {"means": self.means}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.means = state_dict["means"]
