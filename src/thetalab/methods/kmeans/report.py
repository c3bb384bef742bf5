"""The elbow plot, and what each cluster is like."""

from collections.abc import Iterator

import numpy as np
import torch
from matplotlib.ticker import MaxNLocator

from thetalab.data.embedding import embedding_of, small_pictures
from thetalab.features.features import Project
from thetalab.linalg.moments import column_spreads
from thetalab.methods.kmeans.task import MOST_ROWS, elbow_verdict, profiles
from thetalab.optim.rows import as_matrix
from thetalab.report.page import Section, Subject, register
from thetalab.report.plots import canvas, dense, gallery, groups, sample
from thetalab.report.tables import Grid

MOST_CLUSTERS, MOST_IMAGES, MOST_FEATURES, EXAMPLES = 16, 64, 40, 8


@register("clustering")
def sections(subject: Subject) -> Iterator[Section]:
    if elbow := subject.trained.findings.get("elbow"):
        yield _elbow(subject, elbow["distortions"], elbow["suggested_k"])
    yield _map(subject)
    yield _examples(subject) if embedding_of(subject.dataset.encoder) else _profiles(subject)


def _elbow(subject: Subject, costs: list[float], k: int | None) -> Section:
    axes = canvas(xlabel="k", ylabel="distortion J")
    axes.plot(range(1, len(costs) + 1), costs, marker=".")
    if k is not None:
        axes.plot(k, costs[k - 1], "o", markersize=12, fillstyle="none", color="C3")
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    text = f"{elbow_verdict(costs, k)} This run has k = {subject.trained.findings['n_clusters']}."
    if len(subject.dataset.parts["train"].rows) > MOST_ROWS:
        text += f" The curve comes from {MOST_ROWS:,} of the training rows."
    return Section("Elbow", text, [axes.figure])


def _map(subject: Subject) -> Section:
    pipeline, part = subject.pipeline, sample(subject.dataset.parts["train"], 1500)
    labels, names = pipeline.apply("predict", part.x), subject.dataset.encoder.feature_names
    centroids = pipeline.model.get_parameter("centroids").detach().cpu()
    if len(names) <= 2 or min(len(labels), centroids.shape[1]) < 2:
        points, centres = dense(part.x)[:, :2], pipeline.features.restore(centroids).numpy()[:, :2]
        if len(names) == 1:  # each cluster gets a line of its own
            points, centres = np.c_[points, labels], np.c_[centres, np.arange(len(centres))]
        names, text = [*names, "cluster"], "Training rows and centroids."
    else:
        x, plane = pipeline.rows(part).x, Project(2)
        plane.fit(x)
        points, centres = plane(x).numpy(), plane(centroids).numpy()
        names, text = ["pc_1", "pc_2"], "Training rows and centroids, on two principal axes."
    axes = groups(points, labels, [f"cluster {k}" for k in range(len(centres))], names)
    axes.scatter(*centres.T, marker="X", s=70, color="k", edgecolors="w")
    return Section("Clusters", text, [axes.figure])


def _examples(subject: Subject) -> Section:
    """A mean of a network's features is no picture, so each cluster shows some of its own."""
    x, table = subject.dataset.parts["train"].x, subject.dataset.tables["train"]
    labels, distances = (subject.pipeline.apply(method, x) for method in ("predict", "loss"))
    nearest, figures = distances.argsort(kind="stable"), []
    clusters, sizes = np.unique(labels, return_counts=True)
    for k in np.sort(clusters[np.argsort(-sizes, kind="stable")[:MOST_CLUSTERS]]):
        rows = nearest[labels[nearest] == k][:EXAMPLES]
        figures.append(gallery(*small_pictures(table.take(rows)), [f"cluster {k}"] * len(rows)))
    text = "The training pictures nearest to the centroid of each of the largest clusters."
    return Section("Examples", text, figures)


def _profiles(subject: Subject) -> Section:
    encoder, part = subject.dataset.encoder, subject.dataset.parts["train"]
    sizes, means = profiles(subject.pipeline, part)
    most = MOST_IMAGES if encoder.image_shape else MOST_CLUSTERS
    shown = np.sort(np.argsort(-sizes, kind="stable")[:most])
    text = "The mean of each cluster's training rows, in the original units."
    if len(sizes) > most:
        text += f" The {most} largest clusters are shown."
    text += " clusters.csv holds them all."
    if encoder.image_shape:
        titles = [f"{k}: {sizes[k]:,} rows" for k in shown]
        return Section("Profiles", text, [gallery(means[shown], encoder.image_shape, titles)])

    weight = None if part.weight is None else torch.from_numpy(part.weight)
    mean, spread = (moment.numpy() for moment in column_spreads(as_matrix(part.x), weight))
    explained = sizes @ ((means - mean) / np.where(spread > 0, spread, np.inf)) ** 2
    rows: list[list[object]] = [["rows", int(sizes.sum()), *sizes[shown].tolist()]]
    for j in np.argsort(-explained, kind="stable")[:MOST_FEATURES]:
        rows.append([encoder.feature_names[j], mean[j], *means[shown, j]])
    text += " The features that set the clusters apart most come first."
    return Section("Profiles", text, table=Grid(["cluster", "all", *map(str, shown)], rows))
