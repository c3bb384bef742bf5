"""Ensembles in a run: when a job gets one, and how its members divide the rows."""

from dataclasses import replace

import numpy as np
import torch

from thetalab.data import Dataset, Encoder
from thetalab.data.encoder import joined
from thetalab.data.split import deal_folds
from thetalab.features import Features
from thetalab.linalg.ramps import suits_ramps
from thetalab.linalg.sparse import Matrix
from thetalab.models import Model, model_class, model_options
from thetalab.models.ensemble import MEMBERS, CrossFitted, with_folds
from thetalab.optim import Rows
from thetalab.optim.rows import as_matrix
from thetalab.tasks.job import Job
from thetalab.tasks.pipeline import Pipeline

BINS = 48
#: The options that say nothing of which network is wanted.
OF_THE_TARGET = {"distribution"}
#: By default there are at most so many ramps, and so many values where all are held at once.
_MOST_RAMPS, _MOST_VALUES = 288, 2**27


def is_table(encoder: Encoder) -> bool:
    return encoder.image_shape is None and not encoder.whole_row


def leaves_network_open(job: Job) -> bool:
    """Whether it could have members, and gives no option but what describes the target."""
    options = model_options(job.model, job.options)
    given = {name for name, value in options.items() if value is not None}
    return "members" in options and given <= OF_THE_TARGET


def by_default(job: Job, encoder: Encoder) -> bool:
    """Whether the job gets an ensemble unasked: on a table, where it leaves all choices open."""
    is_auto = job.optimizer.name == "auto" and not job.optimizer.algorithm
    is_suited = is_table(encoder) and not job.data.stream and job.features.scale != "none"
    return leaves_network_open(job) and is_auto and is_suited


def has_members(job: Job) -> bool:
    return issubclass(model_class(job.model, job.options), CrossFitted)


def settled(job: Job, dataset: Dataset) -> Job:
    """The job with the `members` and `features.bins` that it leaves open."""
    if by_default(job, dataset.encoder):
        job = replace(job, options=job.options | {"members": MEMBERS})
    cls = model_class(job.model, job.options)
    if not (issubclass(cls, CrossFitted) and cls.takes_ramps) or job.features.bins is not None:
        return job
    count = sum(len(part.rows) for name, part in dataset.parts.items() if name != "test")
    bins = default_bins(
        count, int(dataset.encoder.scalable.sum()), as_matrix(dataset.parts["train"].x[:1])
    )
    is_wanted = is_table(dataset.encoder) and not job.features.pca
    return replace(job, features=replace(job.features, bins=bins if is_wanted else 0))


def default_bins(rows: int, quantities: int, like: Matrix) -> int:
    ramps = _MOST_RAMPS if suits_ramps(like) else min(_MOST_RAMPS, _MOST_VALUES // rows)
    bins = min(BINS, ramps // max(quantities, 1))
    return bins if bins > 1 else 0


def alone(job: Job) -> Job:
    """The job with a single network, unless it asks for members."""
    is_open = model_options(job.model, job.options).get("members", 1) is None
    return replace(job, options=job.options | {"members": 1}) if is_open else job


def weigh_ramps(model: Model, features: Features) -> None:
    """However many ramps a column has, together they should pull a member about as it does."""
    if isinstance(model, CrossFitted) and (bins := features.bins) and features.pca is None:
        model.weigh_ramps(1.5 / bins.column.bincount()[bins.column].sqrt())


def divides(job: Job, pipeline: Pipeline, dataset: Dataset) -> bool:
    """Whether the model has members, and they may learn from validation rows."""
    model = pipeline.model
    if not isinstance(model, CrossFitted) or not model.divides_rows or job.data.stream:
        return False
    return "val" not in dataset.parts or dataset.may_pool_val


def divided(job: Job, pipeline: Pipeline, dataset: Dataset, train: Rows) -> Rows:
    """The training and validation rows together, each with its fold, which the pipeline notes."""
    assert isinstance(pipeline.model, CrossFitted)
    val, members = dataset.parts.get("val"), pipeline.model.members
    known = [part for name, part in dataset.scored_parts.items() if name != "test"]
    pool = joined([replace(part, x=part.x[:, :0]) for part in known])
    parts = [train] if val is None else [train, pipeline.rows(val, train.ramps is not None)]
    rows = Rows.joined([replace(part, weight=None) for part in parts])
    y, ties = np.asarray(rows.y), np.random.default_rng(job.seed).random(len(rows))
    # A member that left out the only group would have nothing to learn from.
    group = pool.group if pool.group is not None and np.ptp(pool.group) else None
    fold = deal_folds(y, ties, group, members)
    if val is not None:
        pipeline.folds = dict(zip(pool.rows.tolist(), fold.tolist(), strict=True))
        dataset.notes.append(
            f"{members} members divide the training and validation rows among "
            "them. Each validation row is scored by the one that left it out, and any other row "
            "by their mean, which is usually a little better."
        )
    weight = pool.weight
    if dataset.class_weights is not None:
        weight = dataset.class_weights[y] * (1 if weight is None else weight)
    target = torch.from_numpy(y).to(rows.x.dtype)
    rows = Rows.of(rows.x, with_folds(target, torch.from_numpy(fold)), weight)
    rows = rows[torch.from_numpy(fold.argsort(kind="stable"))]  # a member validates whole blocks
    return replace(rows, image_layout=train.image_layout, ramps=train.ramps)
