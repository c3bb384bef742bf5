"""Finding groups of similar rows, and the elbow method for choosing how many."""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from thetalab.data import Dataset, Part
from thetalab.data.output import write_csv
from thetalab.data.table import Matrix
from thetalab.errors import UserError
from thetalab.linalg.moments import column_moments
from thetalab.linalg.sparse import SparseRows, dense
from thetalab.methods.kmeans.restarts import best_of_starts
from thetalab.models.kmeans import KMeans, TooFewRows, given_centroids
from thetalab.optim import OptimizerOptions, Rows
from thetalab.tasks.job import Job
from thetalab.tasks.pipeline import Pipeline
from thetalab.tasks.task import Metrics, TensorOutputs, Trained, Unlabelled, mean_of, register

SILHOUETTE_ROWS = 2000

MOST_ROWS = 3000
_SHARP = 2.5


@register("clustering")
class Clustering(Unlabelled):
    def start(self, job: Job, dataset: Dataset, centre: bool = True) -> tuple[Pipeline, Rows]:
        if job.options.get("n_clusters") == "auto":
            if not isinstance(job.options.get("init", ""), str):
                raise UserError("Given centroids need model.n_clusters to be their number.")
            job = replace(job, options=job.options | {"n_clusters": 2})  # until the elbow is known
        pipeline, rows = super().start(job, dataset, centre)
        model = cast(KMeans, pipeline.model)
        if not isinstance(model.init, str):
            given = given_centroids(model.init, model.n_clusters, pipeline.features.n_inputs)
            model.init = dense(pipeline.features(given))
        return pipeline, rows

    def train(self, job: Job, dataset: Dataset) -> Trained:
        pipeline, rows = self.start(job, dataset)
        model = cast(KMeans, pipeline.model)
        costs = distortions(job, rows, model.elbow)
        k = suggested_k(costs)
        if job.options.get("n_clusters") == "auto":
            if k is None:
                raise UserError(
                    f"J has no elbow up to k = {len(costs)}, so the data suggests no number of "
                    "clusters. Set model.n_clusters, or raise model.elbow."
                )
            model.n_clusters = pipeline.options["n_clusters"] = k
        if costs:
            dataset.notes.append(elbow_verdict(costs, k))

        quiet = replace(job, loggers=())
        pipeline.model, result = best_of_starts(
            model, rows, job.seed, lambda start, seed: replace(quiet, seed=seed).fit(start, rows)
        )
        _log(job, result.costs)
        elbow = {"elbow": {"distortions": costs, "suggested_k": k}} if costs else {}
        return Trained(pipeline, result, {"n_clusters": model.n_clusters, **elbow})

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
        sizes, means = profiles(trained.pipeline, dataset.parts["train"])
        header = ["cluster", "rows", *dataset.encoder.feature_names]
        rows = ([k, int(size), *means[k].tolist()] for k, size in enumerate(sizes))
        write_csv(folder / "clusters.csv", header, rows)


def elbow_verdict(costs: list[float], k: int | None) -> str:
    if k is None:
        return f"There is no elbow up to k = {len(costs)}: choose k by what the clusters are for."
    return f"The elbow is at k = {k}."


def profiles(pipeline: Pipeline, part: Part) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's number of rows, and its mean row in the columns' original units."""
    labels = pipeline.apply("predict", part.x)
    k, m = len(pipeline.model.get_parameter("centroids")), len(labels)
    weight = np.ones(m) if part.weight is None else part.weight
    members = sparse.csr_matrix((weight, (labels, np.arange(m))), shape=(k, m))
    sums = members @ part.x
    totals = np.bincount(labels, weight, minlength=k)[:, None].clip(min=1e-300)
    means = (sums.toarray() if sparse.issparse(sums) else sums) / totals
    return np.bincount(labels, minlength=k), means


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


def distortions(job: Job, rows: Rows, largest: int) -> list[float]:
    """The lowest J of a few starts for k = 1, 2, …, on a sample of the rows."""
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(job.seed))
    rows = rows[order[:MOST_ROWS].sort().values]
    largest = min(largest, max(len(rows) // 3, 1))  # J falls to 0 as k nears m, whatever the data
    job = Job("kmeans", optimizer=OptimizerOptions(tol=2e-3), device=job.device, seed=job.seed)
    costs = []
    with suppress(TooFewRows):
        for k in range(1, largest + 1):
            model = KMeans(rows.x.shape[1], n_clusters=k, n_init=3)
            _, result = best_of_starts(
                model, rows, job.seed, lambda start, seed: replace(job, seed=seed).fit(start, rows)
            )
            costs.append(result.objective)
    return costs


def suggested_k(costs: Sequence[float]) -> int | None:
    """The k up to which J falls sharply and after which it never does again, if there is one.

    Without clusters J falls as a power of k, which looks like an elbow on plain axes. So slopes
    are taken between log J and log k, where that is a straight line.
    """

    def slope(k: int, later: int) -> float:
        return math.log(costs[k - 1] / costs[later - 1]) / math.log(later / k)

    if perfect := [k for k, cost in enumerate(costs, 1) if cost <= 1e-12 * costs[0]]:
        return perfect[0] if perfect[0] > 1 else None
    sharpness = {
        k: slope(k - 1, k) / max(1e-3, *(slope(k, later + 1) for later in range(k, len(costs))))
        for k in range(2, len(costs) - 1)
    }
    best = max(sharpness, key=sharpness.__getitem__, default=None)
    return best if best and sharpness[best] >= _SHARP else None
