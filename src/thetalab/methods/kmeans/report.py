"""The elbow plot, and what each cluster is like."""

from collections.abc import Iterator

import numpy as np
from matplotlib.ticker import MaxNLocator

from thetalab.data.describe import percent
from thetalab.data.embedding import embedding_of, small_pictures
from thetalab.features.features import Project
from thetalab.methods.kmeans.elbow import MOST_ROWS, Elbow
from thetalab.methods.kmeans.profiles import Profiles
from thetalab.methods.kmeans.task import every_row
from thetalab.report.page import Section, Subject, register
from thetalab.report.plots import canvas, dense, gallery, groups, sample
from thetalab.report.tables import Grid

MOST_CLUSTERS, MOST_IMAGES, MOST_FEATURES, EXAMPLES = 16, 64, 40, 8


@register("clustering")
def sections(subject: Subject) -> Iterator[Section]:
    table, _, x = every_row(subject.dataset)
    profiles = Profiles(subject.pipeline, table, x)
    if profiles.traits:
        yield _groups(profiles)
    if embedding_of(subject.dataset.encoder):
        yield _examples(subject)
    elif profiles.encoder.image_shape or any(trait.typical for trait in profiles.traits):
        yield _profiles(profiles)
    yield _map(subject)
    if (elbow := subject.trained.findings.get("elbow")) and subject.pipeline.options["elbow"]:
        yield _elbow(subject, Elbow.of(elbow["distortions"]))


def _elbow(subject: Subject, elbow: Elbow) -> Section:
    costs, k = elbow.distortions, elbow.k
    axes = canvas(xlabel="k", ylabel="distortion J")
    axes.plot(range(1, len(costs) + 1), costs, marker=".")
    axes.plot(k, costs[k - 1], "o", markersize=12, fillstyle="none", color="C3")
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    text = f"{elbow} This run has k = {subject.trained.findings['n_clusters']}."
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


def _largest(profiles: Profiles, most: int) -> tuple[np.ndarray, str]:
    shown = np.sort(np.argsort(-profiles.rows, kind="stable")[:most])
    return shown, f" The {most} largest clusters are shown." * (len(profiles.rows) > most)


def _groups(profiles: Profiles) -> Section:
    shown, remark = _largest(profiles, MOST_CLUSTERS)
    rows = [
        [k, int(profiles.rows[k]), percent(profiles.shares[k]), profiles.apart(k)]
        for k in shown.tolist()
    ]
    text = f"Over all {profiles.rows.sum():,} rows. assignments.csv gives each row's cluster."
    table = Grid(["cluster", "rows", "share", "what sets it apart"], rows)
    return Section("What the groups are", text + remark, table=table)


def _profiles(profiles: Profiles) -> Section:
    shape, sizes = profiles.encoder.image_shape, profiles.rows
    shown, remark = _largest(profiles, MOST_IMAGES if shape else MOST_CLUSTERS)
    remark += " clusters.csv holds them all."
    if shape:
        figure = gallery(profiles.means[shown], shape, [f"{k}: {sizes[k]:,} rows" for k in shown])
        return Section("Profiles", "The mean of each cluster's pictures." + remark, [figure])
    rows: list[list[object]] = [["rows", int(sizes.sum()), *sizes[shown].tolist()]]
    traits = sorted(profiles.traits, key=lambda trait: -profiles.shares @ trait.strength**2)
    rows += [[t.name, *(t.typical[k] for k in (-1, *shown))] for t in traits if t.typical]
    text = (
        "Typical values in the original units: the median, or the commonest value. The columns "
        "that set the clusters apart most come first."
    )
    table = Grid(["cluster", "all", *map(str, shown)], rows[: MOST_FEATURES + 1])
    return Section("Profiles", text + remark, table=table)
