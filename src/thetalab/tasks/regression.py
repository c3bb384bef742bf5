"""Predicting a number."""

import math

import numpy as np
import torch

from thetalab.data import Dataset, Part
from thetalab.data.encoder import take
from thetalab.data.stream import StreamedPart
from thetalab.data.table import Matrix
from thetalab.errors import UserError, quoted
from thetalab.metrics import refuse_negative
from thetalab.models import Network, distribution_of
from thetalab.optim import Rows
from thetalab.tasks.intervals import HeldOutErrors
from thetalab.tasks.job import Job
from thetalab.tasks.pipeline import FINITE_LOGS, Pipeline
from thetalab.tasks.supervised import Predicted, Supervised
from thetalab.tasks.task import TensorOutputs, Trained, register

_LEAST_REACH = math.log(1000)


@register("regression")
class Regression(Supervised):
    target_kind = "number"

    def start(self, job: Job, dataset: Dataset, centre: bool = True) -> tuple[Pipeline, Rows]:
        """Targets that the distribution cannot have are refused before the fit, in every part."""
        pipeline, rows = super().start(job, dataset, centre)
        if not (distribution := distribution_of(pipeline.model)).counts:
            return pipeline, rows
        if pipeline.target_transform:
            raise UserError(
                "model.distribution=poisson already works on the log scale. Leave "
                "data.target_transform out."
            )
        for name, part in dataset.parts.items():
            for piece in part.read() if isinstance(part, StreamedPart) else [part]:
                y = np.asarray(piece.y)[slice(None) if piece.weight is None else piece.weight > 0]
                refuse_negative(y.min(initial=0))
                if name == "train":  # of a stream, the model is prepared on a sample only
                    distribution.observe(torch.tensor(y), None)
        return pipeline, rows

    def train(self, job: Job, dataset: Dataset) -> Trained:
        if job.data.target_transform:
            dataset.notes.append(
                f"The model learns the logarithm of {quoted(dataset.encoder.target)}, which J and "
                "any coefficients are about. Predictions and metrics are in the target's own units."
            )
        trained = super().train(job, dataset)
        trained.pipeline.held_out_errors = _held_out_errors(job, trained.pipeline, dataset)
        return trained

    def finish(self, pipeline: Pipeline, dataset: Dataset) -> Pipeline:
        """An exponential turns a modest error into an absurd one, so a log target has limits."""
        if pipeline.target_transform:
            logs = np.asarray(pipeline.targets(dataset.parts["train"]))
            reach = max(np.ptp(logs), _LEAST_REACH)
            limits = np.array([logs.min() - reach, logs.max() + reach])
            pipeline.log_limits = limits.clip(*FINITE_LOGS).tolist()
        return pipeline

    def predicted(self, pipeline: Pipeline, x: Matrix) -> Predicted:
        return {"predicted": pipeline.predict(x)}

    def tensor_outputs(self, pipeline: Pipeline) -> TensorOutputs:
        predict = pipeline.model.predict
        if pipeline.target_transform is None:
            return lambda x: {("prediction",): predict(x)}
        limits = pipeline.log_limits
        return lambda x: {("prediction",): predict(x).double().clamp(*limits).exp()}

    def constant(self, pipeline: Pipeline, train: Part) -> Predicted:
        return {"predicted": np.average(np.asarray(train.y), weights=train.weight)}


def _held_out_errors(job: Job, pipeline: Pipeline, dataset: Dataset) -> HeldOutErrors | None:
    """All held-out rows show how errors vary. Those that chose nothing set their level, if any."""
    predicted, truths = dict[str, np.ndarray](), []
    for name, part in dataset.parts.items():
        part = part if part.weight is None else take(part, np.flatnonzero(part.weight))
        if name != "train" and len(part.rows):
            judge = pipeline.out_of_fold(part) if name == "val" else pipeline
            predicted[name] = judge.apply("predict", part.x).astype(np.float64)
            truths.append(np.asarray(part.y))
    if not predicted:
        return None
    stops_early = isinstance(pipeline.model, Network) and job.optimizer.early_stopping is None
    chose = job.is_compared or stops_early or job.without_validation() != job
    doubts = ["those rows helped to choose the model"] * chose
    if pipeline.folds is not None:
        doubts.append("each error is that of one member, and not of the whole ensemble")
    ranked = list(predicted)
    if "test" in predicted:
        ranked, doubts = ["test"] if doubts and not job.data.time else ranked, []
    if job.data.time:
        doubts.append("later rows may differ from them")
    if job.data.group:
        doubts.append("the rows of a group are not independent")

    y = np.concatenate(truths)
    is_non_negative = bool(min(y.min(), np.asarray(dataset.parts["train"].y).min()) >= 0)
    if pipeline.target_transform:  # no interval of a logarithm holds a test row of 0 or less
        y, is_non_negative = np.log(y, out=np.full(len(y), -np.inf), where=y > 0), False
    is_ranked = np.concatenate([np.full(len(p), name in ranked) for name, p in predicted.items()])
    all_predicted = np.concatenate(list(predicted.values()))
    return HeldOutErrors.of(ranked, all_predicted, y, is_ranked, is_non_negative, doubts)
