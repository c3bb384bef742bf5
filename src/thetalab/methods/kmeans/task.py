"""Finding groups of similar rows."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from thetalab.data import DataOptions, Dataset, Part, Table, as_table
from thetalab.data.embedding import embedding_of
from thetalab.data.output import with_ids, write_columns, write_csv
from thetalab.data.table import Matrix
from thetalab.data.target import read_weights
from thetalab.errors import UserError, listing
from thetalab.features import FeatureOptions
from thetalab.features.unskew import has_long_tail
from thetalab.linalg.moments import column_moments
from thetalab.linalg.sparse import SparseRows, dense, dense_columns
from thetalab.methods.kmeans.elbow import find_elbow
from thetalab.methods.kmeans.profiles import Profiles
from thetalab.methods.kmeans.restarts import best_of_starts
from thetalab.models.kmeans import ELBOW, KMeans, chooses_k, given_centroids
from thetalab.optim import Rows
from thetalab.optim.rows import as_matrix
from thetalab.tasks.job import Job
from thetalab.tasks.pipeline import Pipeline
from thetalab.tasks.task import (
    Metrics,
    TensorOutputs,
    Trained,
    Unlabelled,
    load_table,
    mean_of,
    register,
)

SILHOUETTE_ROWS = 2000


@register("clustering")
class Clustering(Unlabelled):
    def load(self, job: Job) -> Dataset:
        return load_table(job, self.target_kind, keep_raw=True)

    def start(self, job: Job, dataset: Dataset, centre: bool = True) -> tuple[Pipeline, Rows]:
        if chooses_k(job.options.get("n_clusters"), job.options.get("init", "")):
            job = replace(job, options=job.options | {"n_clusters": 2})  # until the elbow is known
        job = replace(job, features=_with_short_tails(job, dataset))
        pipeline, rows = super().start(job, dataset, centre)
        model = cast(KMeans, pipeline.model)
        if not isinstance(model.init, str):
            given = given_centroids(model.init, model.n_clusters, pipeline.features.n_inputs)
            model.init = dense(pipeline.features(given))
        return pipeline, rows

    def train(self, job: Job, dataset: Dataset) -> Trained:
        pipeline, rows = self.start(job, dataset)
        model = cast(KMeans, pipeline.model)
        if job.features.transform is None and (bent := pipeline.features.options.transforms()):
            dataset.notes.append(
                f"A few extreme rows hold most of the variance of {listing(bent, 5)}, and would "
                "take up clusters, so they are drawn in. features.transform=none leaves them."
            )
        findings: dict[str, Any] = {}
        is_auto = job.options.get("n_clusters") == "auto"
        if is_auto or model.elbow:
            elbow = find_elbow(rows, model.elbow or ELBOW, job.device, job.seed)
            if is_auto:
                model.n_clusters = pipeline.options["n_clusters"] = elbow.k
            dataset.notes.append(f"{elbow} This run has k = {model.n_clusters}.")
            findings["elbow"] = {
                "distortions": elbow.distortions,
                "suggested_k": elbow.k,
                "evidence": elbow.evidence,
            }

        quiet = replace(job, loggers=())
        pipeline.model, result = best_of_starts(
            model, rows, job.seed, lambda start, seed: replace(quiet, seed=seed).fit(start, rows)
        )
        _log(job, result.costs)
        return Trained(pipeline, result, {"n_clusters": model.n_clusters, **findings})

    def outputs(self, pipeline: Pipeline, x: Matrix) -> dict[str, np.ndarray]:
        return super().outputs(pipeline, x) | {"distance": np.sqrt(pipeline.apply("loss", x))}

    def tensor_outputs(self, pipeline: Pipeline) -> TensorOutputs:
        model = cast(KMeans, pipeline.model)
        return lambda x: {("prediction",): model.predict(x), ("distance",): model.loss(x).sqrt()}

    def metrics(self, pipeline: Pipeline, part: Part) -> Metrics:
        from sklearn.metrics import adjusted_rand_score, silhouette_score

        labels = pipeline.apply("predict", part.x)
        metrics = {"distortion": mean_of(pipeline.apply("loss", part.x), part)}
        some = np.random.default_rng(0).permutation(len(labels))[:SILHOUETTE_ROWS]
        if 1 < len(np.unique(labels[some])) < len(some):
            points = _for_distances(pipeline.rows(Part(part.x[some], None, None, some)).x)
            metrics["silhouette"] = float(silhouette_score(points, labels[some]))
        if part.y is not None and pipeline.encoder.classes:
            metrics["adjusted_rand"] = float(adjusted_rand_score(part.y, labels))
        return metrics

    def baselines(self, pipeline: Pipeline, dataset: Dataset, part: Part) -> dict[str, Metrics]:
        train = dataset.parts["train"]
        (centre, _), (mean, variance) = (
            column_moments(rows.x, rows.weight) for rows in map(pipeline.rows, (train, part))
        )
        return {"one cluster": {"distortion": float((variance + (mean - centre) ** 2).sum())}}

    def write_files(self, folder: Path, trained: Trained, dataset: Dataset) -> None:
        pipeline, (table, rows, x) = trained.pipeline, every_row(dataset)
        write_clusters(folder, Profiles(pipeline, table, x))
        labels, distances = self.outputs(pipeline, x).values()
        found = {"row": rows + 1, "cluster": labels, "distance": distances}
        write_columns(
            folder / "assignments.csv", with_ids(found, table, DataOptions(ids=dataset.ids))
        )

    def methods(self, pipeline: Pipeline) -> dict[str, Callable[..., Any]]:
        def clusters(data: object) -> pd.DataFrame:
            """The table of clusters.csv, for these rows."""
            encoder = pipeline.encoder
            table = encoder.aligned(as_table(data, like=encoder)).aside()
            if encoder.weight and table.find(encoder.weight):
                table.weights = read_weights(table, encoder.weight)
            names, cells = zip(
                *Profiles(pipeline, table, encoder.encode(table)).columns(), strict=True
            )
            return pd.DataFrame(zip(*cells, strict=True), columns=names)

        return {"clusters": clusters}


def every_row(dataset: Dataset) -> tuple[Table, np.ndarray, Matrix]:
    """The source's rows, their positions in it, and their features."""

    def encoded(table: Table) -> Matrix:
        return dataset.encoder.gather(dataset.encoder.blocks(table.aside()), np.arange(len(table)))

    table, raw = dataset.source, dataset.raw
    assert table is not None and raw is not None
    try:
        return table, np.arange(len(table)), encoded(table)
    except UserError:  # a row that no part has, such as one of weight 0, may hold anything
        return raw.table, raw.positions, encoded(raw.table)


def write_clusters(folder: Path, profiles: Profiles) -> None:
    names, cells = zip(*profiles.columns(), strict=True)
    write_csv(folder / "clusters.csv", names, zip(*cells, strict=True))


def _with_short_tails(job: Job, dataset: Dataset) -> FeatureOptions:
    """J is a sum of squares, so each of a few huge values would get a centroid of its own.

    Whoever gives the units or the centroids has said what distance means, and is not overruled.
    """
    options, encoder, part = job.features, dataset.encoder, dataset.parts["train"]
    is_given = options.scale == "none" or not isinstance(job.options.get("init", ""), str)
    if options.transform is not None or is_given or encoder.is_wide or embedding_of(encoder):
        return options
    weight = None if part.weight is None else torch.tensor(part.weight)
    x = as_matrix(part.x)
    wanted = [
        f"{encoder.feature_names[j]}:tails"
        for j in np.flatnonzero(encoder.scalable)
        if has_long_tail(dense_columns(x, torch.tensor([j]))[:, 0], weight)
    ]
    return replace(options, transform=wanted or None)


def _log(job: Job, costs: list[float]) -> None:
    """Give the loggers the start that was kept."""
    with warnings.catch_warnings(action="ignore"):  # CSVLogger warns if its folder exists
        for logger in job.loggers:
            for step, cost in enumerate(costs[1:], start=1):
                logger.log_metrics({"cost": cost}, step=step)
            logger.finalize("success")


def _for_distances(x: Tensor | SparseRows) -> Matrix:
    """Rows as scikit-learn takes them. Its distances lose digits far from zero."""
    if isinstance(x, Tensor):
        return (x - x[0]).double().numpy()
    return sparse.csr_matrix((x.values.numpy(), x.columns.numpy(), x.starts.numpy()), x.shape)
