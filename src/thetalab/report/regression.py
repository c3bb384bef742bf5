"""Residuals, and the fitted curve or surface."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from thetalab.report.page import PART_NAMES, Section, Subject, register
from thetalab.report.plots import DOTS, canvas, dense, label, over_plane, panels, sample, span


@register("regression")
def sections(subject: Subject) -> Iterator[Section]:
    n_features = len(subject.dataset.encoder.feature_names)
    if n_features <= 2:
        yield Section("Fit", figures=[(_curve if n_features == 1 else _surface)(subject)])
    name, part = subject.held_out()
    part = sample(part)
    predicted = subject.judge(part).predict(part.x)
    actual = np.asarray(part.y)

    versus, residuals = panels(2, 3.6, 2.7, left=0.95)
    versus.set(xlabel="predicted", ylabel=label(subject.dataset.encoder.target))
    versus.scatter(predicted, actual, **DOTS)
    versus.axline((predicted[0], predicted[0]), slope=1, color="0.4", linewidth=1)
    residuals.set(xlabel="predicted", ylabel="actual − predicted")
    residuals.scatter(predicted, actual - predicted, **DOTS)
    residuals.axhline(0, color="0.4", linewidth=1)
    text = f"On {name} rows. A pattern in the residuals is something that the model has missed."
    yield Section("Residuals", text, [versus.figure])


def _curve(subject: Subject) -> Figure:
    encoder = subject.dataset.encoder
    axes = canvas(6, 4, xlabel=label(encoder.feature_names[0]), ylabel=label(encoder.target))
    parts = {name: sample(part) for name, part in subject.dataset.parts.items()}
    for name, part in parts.items():
        axes.scatter(
            dense(part.x), np.asarray(part.y), s=12, label=PART_NAMES[name], rasterized=True
        )
    axes.set_ylim(axes.get_ylim())  # a polynomial's tails must not flatten the points
    x = span(np.concatenate([dense(part.x) for part in parts.values()]), 400, margin=0.02)
    axes.plot(x, subject.pipeline.predict(x[:, None]), color="k", label="fit")
    axes.legend()
    return axes.figure


def _surface(subject: Subject) -> Figure:
    encoder, part = subject.dataset.encoder, sample(subject.dataset.parts["train"])
    across, up = map(label, encoder.feature_names)
    axes = canvas(6, 4, xlabel=across, ylabel=up, title="prediction, under the training rows")
    x, y = dense(part.x), np.asarray(part.y)
    levels = span(y, 16)
    plane = over_plane(subject.pipeline.predict, x)
    surface = axes.contourf(*plane, levels=levels, extend="both")
    axes.scatter(*x.T, c=y, s=18, norm=surface.norm, edgecolors="w", lw=0.6, rasterized=True)
    axes.figure.colorbar(surface, label=label(encoder.target))
    return axes.figure
