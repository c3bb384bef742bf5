"""The mean loss and the task's metrics, added up over batches and processes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from thetalab.linalg.precision import widest_float
from thetalab.metrics import running_metrics
from thetalab.models import Model, Network, distribution_of
from thetalab.models.ensemble import CrossFitted, without_folds
from thetalab.optim import Rows
from thetalab.optim.distributed import ProcessGroup


class Scores:
    def __init__(self, model: Model, positive: int, with_metrics: bool) -> None:
        self.model, self.loss, self.weight = model, 0.0, 0.0
        is_supervised = bool(model.n_classes) or "regression" in model.tasks
        empty = running_metrics(model.n_classes, positive, counts=distribution_of(model).counts)
        self.running_metrics = empty if with_metrics and is_supervised else None

    def add(self, rows: Rows) -> None:
        """A row with a fold is scored by the member that leaves it out."""
        model = self.model
        if not isinstance(model, CrossFitted) or rows.y is None:
            with _one_forward_pass(model):
                return self._add(model, rows)
        target, fold = without_folds(rows.y)
        if fold is None:
            return self._add(model, rows)
        for k in fold.unique().long().tolist():
            self._add(model.member(k), replace(rows, y=target)[(fold == k).nonzero()[:, 0]])

    def _add(self, model: Model, rows: Rows) -> None:
        losses = rows.weighted(model.loss(rows.x, rows.y))
        self.loss += float(losses.sum(dtype=widest_float(losses.device)))
        self.weight += rows.total_weight()
        if self.running_metrics is not None and rows.y is not None:
            y = rows.y.flatten().long() if model.n_classes else rows.y.flatten()
            probabilities = model.probabilities(rows.x) if model.n_classes else None
            optional = (
                None if part is None else _array(part) for part in (probabilities, rows.weight)
            )
            self.running_metrics.add(_array(y), _array(model.predict(rows.x)), *optional)

    def over(self, group: ProcessGroup) -> dict[str, float]:
        losses, weights, accumulators = zip(
            *group.gather((self.loss, self.weight, self.running_metrics)), strict=True
        )
        if not sum(weights):
            return {"error": math.nan}
        metrics = (
            {} if self.running_metrics is None else sum(accumulators[1:], accumulators[0]).metrics()
        )
        return {"error": sum(losses) / sum(weights)} | metrics


@contextmanager
def _one_forward_pass(model: Model) -> Iterator[None]:
    """A network's loss, probabilities and predictions would each make a pass of their own."""
    if not isinstance(model, Network) or "forward" in vars(model):
        yield
        return
    forward, outputs = model.forward, dict[int, tuple[object, Tensor]]()

    def cached(x: object, *more: object, **options: object) -> Tensor:
        if more or options:
            return forward(x, *more, **options)
        if id(x) not in outputs:
            outputs[id(x)] = x, forward(x)  # x is kept, so that nothing else gets its id
        return outputs[id(x)][1]

    vars(model)["forward"] = cached
    try:
        yield
    finally:
        del vars(model)["forward"]


def _array(values: Tensor) -> np.ndarray:
    return (values.float() if values.dtype == torch.bfloat16 else values).cpu().numpy()
