"""The steps from a job to a trained pipeline. A task overrides those that it does differently."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thetalab.data import (
    DataOptions,
    Dataset,
    Encoder,
    Part,
    Table,
    TargetKind,
    load_dataset,
    read_table,
)
from thetalab.data.columns.text import BRIEF_TERMS, Text
from thetalab.data.embedding import embedding_of
from thetalab.data.fitting import FITTERS
from thetalab.data.stream import load_stream
from thetalab.data.table import Matrix
from thetalab.errors import UserError
from thetalab.metrics import Metrics
from thetalab.models import Model, model_arguments, model_class
from thetalab.optim import Rows
from thetalab.optim.rows import as_matrix
from thetalab.registry import Registry
from thetalab.tasks import members
from thetalab.tasks.job import Job, Searches
from thetalab.tasks.measures import Comparison, Contest
from thetalab.tasks.pipeline import Pipeline, features_for
from thetalab.tasks.threshold import Scored
from thetalab.training.result import FitResult

FEW_PHOTOGRAPHS = 10_000

#: From a model's input to output columns: by their names, (m,) for one or (m, names) for several.
TensorOutputs = Callable[[Tensor], dict[tuple[str, ...], Tensor]]
#: Minimises each job's model on training rows, with any validation rows, given the positive class.
Minimiser = Callable[
    [Sequence[tuple[Job, Model]], Rows, Rows | None, int], list[FitResult | UserError]
]


@dataclass
class Trained:
    pipeline: Pipeline
    result: FitResult
    #: Plain data for result.json, such as a value that was chosen on validation rows.
    findings: dict[str, Any] = field(default_factory=dict)
    #: By part, metrics that were taken before a refit learned from that part.
    metrics: dict[str, Metrics] = field(default_factory=dict)
    #: Of two classes, what lets the saved run choose another threshold.
    validation_scores: Scored | None = None


class Task:
    target_kind: TargetKind
    #: Whether `threshold` and `data.positive` mean anything to it.
    takes_threshold = takes_positive = False
    #: Whether it looks at its training rows only through the fit, so that they can be streamed.
    streams = False
    #: Whether `train` can do its work again with no rows held out.
    refits = False
    #: Whether it has `tensor_outputs`.
    exports = False

    def load(self, job: Job) -> Dataset:
        return load_table(job, self.target_kind)

    def read(self, options: DataOptions, encoder: Encoder) -> Table:
        """New rows for a trained pipeline."""
        return read_table(options, like=encoder)

    def restore_encoder(self, stored: object) -> Encoder:
        return Encoder.from_json(stored)

    def check(self, job: Job, dataset: Dataset) -> None:
        """Refuse, before any fit, what would fail after one."""
        if job.refit is True and not self.refits:
            raise UserError(
                f"model={job.model} cannot be refitted, as it needs its held-out rows. Leave refit "
                "out, and give data.split a larger training share."
            )

    def start(self, job: Job, dataset: Dataset, centre: bool = True) -> tuple[Pipeline, Rows]:
        """A pipeline with fitted features and an untrained model, and its training rows."""
        job, encoder, part = members.settled(job, dataset), dataset.encoder, dataset.parts["train"]
        _check_network(job, encoder)
        job = _with_image_shape(job, encoder)
        features = features_for(encoder, job.features)
        plain = dataset.scored_parts["train"].weight  # class weights are the loss's alone
        weight = None if plain is None else torch.from_numpy(plain.astype(np.float64))
        short, given = members.has_members(job), as_matrix(part.x)
        x = features.fit_transform(given, centre, weight, short)
        ramps = features.ramps_for(given) if short else None
        n_classes = len(encoder.classes) if encoder.classes else None
        model = job.new_model(ramps.width if ramps else x.shape[1], n_classes)
        options, transform = model_arguments(job.model, job.options), job.data.target_transform
        pipeline = Pipeline(job.model, options, encoder, features, model, None, transform)
        members.weigh_ramps(model, features)
        rows = Rows.of(x, pipeline.targets(part), part.weight)
        return pipeline, replace(
            rows, stream=pipeline.stream(part), image_layout=pipeline.image_layout(), ramps=ramps
        )

    def fit(
        self, jobs: Sequence[Job], dataset: Dataset, minimise: Minimiser | None = None
    ) -> list[Trained | UserError]:
        """The one way from rows to a fitted pipeline: for a run, a refit, a fold or a candidate.

        Several jobs differ only in their model's penalty, and share its features. `minimise` may
        then let them share the rest of their work.
        """
        job, (first, train) = jobs[0], self.start(jobs[0], dataset)
        jobs = [replace(one, features=first.features.options) for one in jobs]  # as settled
        validation, positive = None, dataset.encoder.positive if dataset.encoder.classes else 1
        if members.divides(job, first, dataset):
            train = validation = members.divided(job, first, dataset, train)
        elif "val" in dataset.parts:
            validation = first.rows(dataset.parts["val"], short=train.ramps is not None)
        shape = first.model.n_features, first.model.n_classes
        others = (replace(first, options=j.options, model=j.new_model(*shape)) for j in jobs[1:])
        pipelines = [first, *others]
        models = [(job, pipeline.model) for job, pipeline in zip(jobs, pipelines, strict=True)]
        results: Sequence[FitResult | UserError]
        if minimise is None:
            results = [job.fit(model, train, validation, positive) for job, model in models]
        else:
            results = minimise(models, train, validation, positive)
        return [
            result if isinstance(result, UserError) else self._trained(pipeline, result, dataset)
            for pipeline, result in zip(pipelines, results, strict=True)
        ]

    def _trained(self, pipeline: Pipeline, result: FitResult, dataset: Dataset) -> Trained:
        findings = {}
        if isinstance(model := pipeline.model, Searches):
            pipeline.options, findings = pipeline.options | model.chosen(), model.findings
        return Trained(self.finish(pipeline, dataset), result, dict(findings))

    def finish(self, pipeline: Pipeline, dataset: Dataset) -> Pipeline:
        """Settle what a pipeline needs besides its model's weights in order to predict."""
        return pipeline

    def train(self, job: Job, dataset: Dataset) -> Trained:
        """`fit`, with whatever else a saved run has."""
        (trained,) = self.fit([job], dataset)
        assert isinstance(trained, Trained)
        return trained

    def outputs(self, pipeline: Pipeline, x: Matrix) -> dict[str, np.ndarray]:
        """The columns that `predict` writes for encoded rows, `prediction` first."""
        return {"prediction": pipeline.predict(x)}

    def tensor_outputs(self, pipeline: Pipeline) -> TensorOutputs:
        """`outputs` in torch alone, for export. A class is its index. The pipeline is a copy."""
        raise NotImplementedError

    def prediction(self, outputs: dict[str, np.ndarray]) -> np.ndarray:
        """What an opened run's `predict` returns."""
        return outputs["prediction"]

    def scored_rows(self, pipeline: Pipeline, table: Table) -> Part:
        """The rows of a table that `metrics` can score. Remarks go into `table.notes`."""
        return pipeline.encoder.labelled(table)[0]

    def metrics(self, pipeline: Pipeline, part: Part) -> Metrics:
        raise NotImplementedError

    def streamed_metrics(self, pipeline: Pipeline, parts: Iterable[Part]) -> Metrics:
        """`metrics` of all rows of the parts, which are not held at once."""
        raise UserError(f"model={pipeline.name} is not scored on a stream. Leave data.stream out.")

    def default_metric(self, dataset: Dataset) -> str | None:
        """The metric that runs on this data are compared by, where the data decides that."""
        return None

    def baselines(self, pipeline: Pipeline, dataset: Dataset, part: Part) -> dict[str, Metrics]:
        """By name, the metrics on `part` of predictors that need no model."""
        return {}

    def contest(
        self, job: Job, pipeline: Pipeline, dataset: Dataset, part: Part, metric: str | None
    ) -> Contest | None:
        """The model's and the baselines' errors on a held-out part, if it has truths to err from.

        Unless it is given, the task chooses the metric.
        """
        return None

    def compare(
        self, job: Job, pipeline: Pipeline, dataset: Dataset, metric: str | None = None
    ) -> Comparison | None:
        """The verdict on the last part, unless that is the training rows."""
        name, part = list(dataset.parts.items())[-1]
        if name == "train":
            return None
        contest = self.contest(job, pipeline.unlearned(name, dataset), dataset, part, metric)
        return contest and Comparison.of(contest, name, len(part.rows))

    def write_files(self, folder: Path, trained: Trained, dataset: Dataset) -> None:
        """Add any files of the task's own to the run folder."""

    def methods(self, pipeline: Pipeline) -> dict[str, Callable[..., Any]]:
        """By name, what else an opened run can do."""
        return {}


def _check_network(job: Job, encoder: Encoder | None = None) -> None:
    """Refuse what needs pixels, and rows that were read without the network that the job names."""
    if network := job.features.network:
        needs_pixels = {
            f"model={job.model}": model_class(job.model).needs_pixels,
            "augment": bool(job.optimizer.augment),
        }
        for option in filter(needs_pixels.get, needs_pixels):
            raise UserError(
                f"{option} works on pixels, and features.pretrained turns each picture into "
                "features once, before the fit. Leave one of them out."
            )
    if encoder is not None and network != ((own := embedding_of(encoder)) and own.network):
        raise UserError(
            "features.pretrained acts on pictures as they are read into memory, so it cannot serve "
            "a stream or this kind of data, or change within a command. To compare networks, use "
            "thetalab train --multirun."
        )


def _with_image_shape(job: Job, encoder: Encoder) -> Job:
    """A model that has the option `image_shape` is told that of the data."""
    if "image_shape" not in (options := model_arguments(job.model, job.options)):
        return job
    given, own = options["image_shape"], encoder.image_shape
    if own is not None and given is not None and given not in (own, list(own)):
        raise UserError(
            f"model.image_shape is {given}, and the pictures are {list(own)}. Leave it out; "
            "data.image_size resizes them."
        )
    return job if own is None else replace(job, options=job.options | {"image_shape": list(own)})


_tasks = Registry[type[Task]]("task", "thetalab.tasks", "tasks")
register = _tasks.register


def task_named(name: str) -> Task:
    return _tasks[name]()


def can_stream(model: type[Model]) -> bool:
    return all(task_named(name).streams for name in model.tasks)


def target_kind_of(job: Job) -> TargetKind:
    tasks = model_class(job.model).tasks
    if job.data.target_transform is None and job.options.get("distribution") in (None, "normal"):
        return "auto" if len(tasks) > 1 else task_named(tasks[0]).target_kind
    if "regression" not in tasks:
        raise UserError(
            f"data.target_transform is for regression, which model={job.model} does not do. "
            "Leave it out, or use model=linear."
        )
    return "number"


def task_of(model: type[Model], encoder: Encoder) -> str:
    """The model's only task or, between two, the one that the target calls for."""
    if len(model.tasks) == 1:
        return model.tasks[0]
    return "classification" if encoder.classes else "regression"


def load_table(job: Job, target_kind: TargetKind, **encoding: Any) -> Dataset:
    """`load_dataset`, which keeps the raw rows on request, or to divide them again."""
    keep_raw = encoding.get("keep_raw") or job.wants_refit or job.is_studied
    encoding |= {"keep_raw": keep_raw, "network": job.features.network}
    options = job.data
    if not model_class(job.model).takes_many_features:
        options = replace(options, max_terms=options.max_terms or BRIEF_TERMS)
        encoding.setdefault("fitters", FITTERS | {"text": partial(Text.fit, is_brief=True)})
    return load_dataset(options, target_kind, job.seed, **encoding)


def load(job: Job) -> tuple[str, Dataset]:
    """The name of the job's task, and its data."""
    model, target_kind = model_class(job.model), target_kind_of(job)
    _check_network(job)
    if job.data.stream and not can_stream(model):
        raise UserError(f"model={job.model} needs its rows in memory. Leave data.stream out.")
    if job.data.stream:
        dataset = load_stream(job.data, target_kind, job.seed)
    elif len(model.tasks) > 1:
        dataset = load_table(job, target_kind)
    else:
        dataset = task_named(model.tasks[0]).load(job)
    _check_network(job, dataset.encoder)
    dataset.notes += _advice_on_photographs(dataset)
    name = task_of(model, dataset.encoder)
    if job.threshold is not None and not task_named(name).takes_threshold:
        raise UserError("threshold is for classifiers with two classes. Leave it out.")
    if job.data.positive is not None and not task_named(name).takes_positive:
        raise UserError("data.positive is for classifiers with two classes. Leave it out.")
    return name, dataset


def _advice_on_photographs(dataset: Dataset) -> list[str]:
    """Small or grey pictures are mostly digits and the like, whose pixels serve well."""
    shape = dataset.encoder.image_shape or ()
    are_photographs = len(shape) == 3 and shape[2] >= 3 and min(shape[:2]) >= 32
    if not are_photographs or len(dataset.parts["train"].rows) > FEW_PHOTOGRAPHS:
        return []
    return [
        "So few photographs teach little from their pixels. features.pretrained=true learns from "
        "a pretrained network's features of them, which is usually far better."
    ]


class Unlabelled(Task):
    """A target, if the data names one, is never a feature. It only serves to judge the result."""

    target_kind = "optional"
    refits = exports = True

    def scored_rows(self, pipeline: Pipeline, table: Table) -> Part:
        encoder = pipeline.encoder
        if encoder.target and encoder.aligned(table).find(encoder.target):
            return super().scored_rows(pipeline, table)
        return Part(encoder.encode(table), None, None, np.arange(len(table)))


def mean_of(values: np.ndarray, part: Part) -> float:
    return float(np.average(values.astype(np.float64), weights=part.weight))
