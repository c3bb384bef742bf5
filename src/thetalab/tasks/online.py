"""A pipeline that predicts each arriving row, and then learns from it."""

from collections import deque
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from thetalab.data.dataset import dataset_of
from thetalab.data.encoder import Encoder, Part
from thetalab.data.table import RowError, Table
from thetalab.errors import UserError, quoted
from thetalab.metrics import refuse_negative
from thetalab.models import distribution_of, model_class
from thetalab.optim.sgd import TRACE_ROWS, Experience
from thetalab.tasks.job import Job
from thetalab.tasks.members import alone
from thetalab.tasks.pipeline import Pipeline
from thetalab.tasks.task import can_stream, target_kind_of, task_named, task_of
from thetalab.training.fit import fit_online

RECENT_ROWS, FEWEST_ROWS = 200, 5
LARGEST = 1e15  # where nothing else is known. Its square is still finite in float32.


class Outliers:
    """Refused rows count among the latest too, so a level that lasts is soon accepted."""

    def __init__(self, encoder: Encoder) -> None:
        self._features = np.flatnonzero(encoder.scalable)
        self._names = [encoder.feature_names[j] for j in self._features]
        self._names += [str(encoder.target), str(encoder.weight)]
        self._recent = np.empty((0, len(self._names)))

    def check(self, table: Table, part: Part) -> None:
        """Raise for the first such row. `part` has every row of the table."""
        x = part.x[:, self._features]
        x = x.toarray() if sparse.issparse(x) else x
        values = np.column_stack([x, np.asarray(part.y), np.asarray(part.weight)])
        recent = np.vstack([self._recent, values])[-max(RECENT_ROWS, len(values)) :]
        centre, limit = _bounds(recent)
        is_far = np.abs(values - centre) > limit
        if len(values) == 1 or not is_far.any():  # other rows are sure to come again
            self._recent = recent
        for row, column in np.argwhere(is_far)[:1]:
            number = int(table.row_numbers[row])
            raise RowError(
                f"{table.source}, row {number}: {values[row, column]:g} in "
                f"{quoted(self._names[column])} is too far from its other values to learn from.",
                number,
            )


def _bounds(recent: np.ndarray) -> tuple[np.ndarray | float, np.ndarray | float]:
    """Each column's centre, and how far from it a value may lie."""
    if len(recent) < FEWEST_ROWS:
        return 0.0, LARGEST
    centre = np.quantile(recent, 0.5, axis=0, method="lower")
    usual, rare = np.quantile(np.abs(recent - centre), [0.9, 0.98], axis=0, method="lower")
    # A rare value may be 1,000 times further out than others, unless those are codes like 1e9.
    with np.errstate(over="ignore"):
        limits = np.stack([1e6 * usual, 1e3 * rare])
    return centre, np.maximum(np.where(limits > 0, limits, LARGEST).min(axis=0), np.abs(centre))


class OnlineLearner:
    def __init__(self, job: Job, pipeline: Pipeline, experience: Experience) -> None:
        check_online(pipeline.name)
        self.job, self.pipeline, self.experience = job, pipeline, experience
        pipeline.held_out_errors = None  # they are not those of a model that goes on learning
        self.task_name = task_of(type(pipeline.model), pipeline.encoder)
        #: Rows learned from here, and the loss of the latest ones from before their updates.
        self.learned, self._losses = 0, deque[float](maxlen=TRACE_ROWS)
        self._outliers = Outliers(pipeline.encoder)

    @classmethod
    def warmed_up(cls, job: Job, table: Table) -> "OnlineLearner":
        """An untrained model, whose columns, classes and scaling are those of the first rows."""
        model = model_class(job.model)
        dataset = dataset_of(table, replace(job.data, split=[1, 0, 0]), target_kind_of(job), 0)
        (outliers := Outliers(dataset.encoder)).check(table, _every_row(dataset.encoder, table))
        pipeline, rows = task_named(task_of(model, dataset.encoder)).start(alone(job), dataset)
        pipeline.model.place(rows.x).prepare(rows.x, rows.y, rows.weight)
        table.notes[:] = dataset.notes
        learner = cls(job, pipeline, Experience())
        learner._outliers = outliers
        return learner

    def check(self, table: Table) -> None:
        """Refuse a row that cannot be read, or that would undo what has been learned."""
        if len(table):
            self._outliers.check(table, part := _every_row(self.pipeline.encoder, table))
            self.pipeline.targets(part)
            if distribution_of(self.pipeline.model).counts:
                refuse_negative(np.min(np.asarray(part.y)))

    @property
    def running_cost(self) -> float:
        return sum(self._losses) / len(self._losses) if self._losses else np.nan

    def learn(self, table: Table) -> dict[str, np.ndarray]:
        """Each row's outputs from before its update. A row without a target is only predicted."""
        pipeline, task, size = self.pipeline, task_named(self.task_name), self._batch_size()
        part = _every_row(pipeline.encoder, table)
        if pipeline.calibration:  # it undoes these weights, so they must go on
            part.weight = part.weight * np.array(pipeline.calibration.class_weights)[part.y]
        # Each batch already has its features, and `task.outputs` would cost more than its update.
        outputs_of, outputs = task.tensor_outputs(pipeline), list[dict[tuple[str, ...], Tensor]]()
        result = fit_online(
            pipeline.model,
            pipeline.rows(part),
            self.job.optimizer,
            self.experience,
            prepared=True,
            device=self.job.device,
            seed=self.job.seed,
            foresee=lambda batch: outputs.append(outputs_of(cast(Tensor, batch.x))),
        )
        running = []
        for loss, weight in zip(
            np.repeat(result.trace, size), np.asarray(part.weight), strict=False
        ):
            if weight:
                self._losses.append(loss)
                self.learned += 1
            running.append(self.running_cost)
        columns: dict[str, np.ndarray] = {}
        for names in outputs[0]:
            values = torch.cat([batch[names] for batch in outputs]).cpu().numpy()
            columns |= zip(names, values.reshape(len(table), -1).T, strict=True)
        if classes := pipeline.encoder.classes:
            columns["prediction"] = np.array(classes)[columns["prediction"]]
        return columns | {"running_cost": np.array(running)}

    def _batch_size(self) -> int:
        return self.job.optimizer.batch_size or 1


def _every_row(encoder: Encoder, table: Table) -> Part:
    """Those that cannot be learned from have weight 0."""
    weight = np.zeros(len(table))
    y: np.ndarray = np.zeros(len(table), dtype=np.int64 if encoder.classes else np.float64)
    known = encoder.labelled(table, allow_none=True)[0]
    y[known.rows], weight[known.rows] = known.y, 1 if known.weight is None else known.weight
    x = known.x if len(known.rows) == len(table) else encoder.encode(table)
    return Part(x, y, weight, np.arange(len(table)))


def check_online(model: str) -> None:
    if not can_stream(model_class(model)):
        raise UserError(f"model={model} cannot learn online. Use linear, logistic or mlp.")
