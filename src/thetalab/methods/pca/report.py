"""The variance that the components keep, the rows on the first two, and the components."""

from collections.abc import Iterator
from typing import cast

import numpy as np
from matplotlib.ticker import MaxNLocator

from thetalab.features.features import component_names
from thetalab.methods.pca.task import reconstruction
from thetalab.models.pca import PCA
from thetalab.report.page import Section, Subject, register
from thetalab.report.plots import DOTS, canvas, gallery, groups, label, sample
from thetalab.report.tables import Grid

MOST_IMAGES, MOST_COMPONENTS, MOST_FEATURES = 24, 8, 30


@register("projection")
def sections(subject: Subject) -> Iterator[Section]:
    model = cast(PCA, subject.pipeline.model)
    percent, axes = 100 * model.shares().cpu().numpy(), model.components.detach().cpu().numpy()
    titles = [f"{n} ({p:.1f}%)" for n, p in zip(component_names(len(axes)), percent, strict=True)]
    yield _variance(percent)
    yield _view(subject, titles)
    shape = subject.dataset.encoder.image_shape
    if shape and axes.shape[1] == np.prod(shape):
        figure = gallery(axes[:MOST_IMAGES], shape, titles[:MOST_IMAGES], signed=True)
        yield Section("Components", "components.csv holds their values.", [figure])
    else:
        yield _loadings(subject, axes[:MOST_COMPONENTS], titles[:MOST_COMPONENTS])
    if shape:
        name, part = subject.held_out()
        x = sample(part, 8).x
        restored = reconstruction(subject.pipeline, subject.pipeline.apply("forward", x))
        figures = [gallery(rows, shape, [""] * len(x)) for rows in (x, restored)]
        text = f"Some {name} pictures, and under them what {len(axes):,} components keep."
        yield Section("Reconstruction", text, figures)


def _variance(percent: np.ndarray) -> Section:
    axes, counts = canvas(xlabel="components", ylabel="% of variance"), np.arange(len(percent)) + 1
    axes.stairs(percent, np.arange(len(percent) + 1) + 0.5, fill=True, label="each")
    axes.plot(counts, percent.cumsum(), "C1", marker="." if len(counts) < 60 else "", label="kept")
    axes.set_ylim(0, 102)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(loc="center right")
    return Section("Variance", figures=[axes.figure])


def _view(subject: Subject, titles: list[str]) -> Section:
    encoder, part = subject.dataset.encoder, sample(subject.dataset.parts["train"])
    z = subject.pipeline.apply("forward", part.x)[:, :2]
    if z.shape[1] == 1:
        z = np.c_[z, np.sqrt(subject.pipeline.apply("loss", part.x))]
        titles = [*titles, "distance from the axis"]
    if part.y is None:
        axes = groups(z, np.zeros(len(z), dtype=int), [], titles)
        return Section("2-D view", "Training rows.", [axes.figure])
    if encoder.classes:
        axes = groups(z, part.y, encoder.classes, titles)
    else:
        axes = canvas(6, 4.4, xlabel=titles[0], ylabel=titles[1])
        axes.figure.colorbar(axes.scatter(*z.T, c=part.y, **DOTS))
    text = f"Training rows, coloured by {label(encoder.target)}, which PCA does not see."
    return Section("2-D view", text, [axes.figure])


def _loadings(subject: Subject, axes: np.ndarray, titles: list[str]) -> Section:
    names = subject.pipeline.features.output_names(subject.dataset.encoder.feature_names)
    shown = np.sort(np.argsort(-np.abs(axes).max(0), kind="stable")[:MOST_FEATURES])
    rows = [[names[j], *axes[:, j].round(3)] for j in shown]
    text = "The largest weights of the first axes, after scaling. components.csv holds the rest."
    return Section("Components", text, table=Grid(["feature", *titles], rows))
