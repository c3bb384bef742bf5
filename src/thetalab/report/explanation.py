"""The columns that matter, and how the prediction moves with them."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure, SubFigure

from thetalab.data.dataset import ROLES
from thetalab.diagnostics.importance import Dependence, Explanation
from thetalab.report.page import Section, Subject
from thetalab.report.plots import label, panels, short_dates
from thetalab.report.tables import Grid
from thetalab.tasks.classification import score_method

_MOST_BARS, _MOST_CLASSES = 12, 6


def importance_table(found: Explanation, most: int | None = None) -> Grid:
    rows = [[entry.column, entry.importance, entry.uncertainty] for entry in found.columns[:most]]
    return Grid(["column", "importance", "uncertainty"], rows)


def sections(subject: Subject, found: Explanation) -> Iterator[Section]:
    rows = f"{ROLES[found.part]} rows"
    if found.out_of_fold:
        rows = "training and validation rows, each judged by the member that left it out,"
    text = (
        f"A column's importance is how far {found.error} rises on {rows} when the column is "
        "shuffled. The line is its standard error, and columns whose lines overlap may be in "
        "either order. It shows what this model relies on, and not what causes what: columns that "
        "say the same may hide or swell each other's. importance.csv holds them all."
    )
    yield Section("Columns that matter", text, [_bars(found)])
    if found.dependences:
        text = "Partial dependence: the mean prediction, if every row had one value in a column."
        yield Section("How the prediction moves", text, [_curves(subject, found.dependences)])


def _bars(found: Explanation) -> Figure | SubFigure:
    shown = found.columns[:_MOST_BARS]
    names = [label(entry.column) for entry in shown]
    rises, doubts = np.array([(entry.importance, entry.uncertainty) for entry in shown]).T
    (axes,) = panels(1, 4.5, 0.3 + 0.22 * len(shown), left=0.3 + 0.08 * max(map(len, names)))
    places = np.arange(len(shown))
    axes.hlines(places, 0, rises, linewidth=10)
    axes.hlines(places, rises - doubts, rises + doubts, linewidth=1, color="k")
    for place, name in enumerate(names):  # tick labels would take several times as long to draw
        axes.text(-0.02, place, name, ha="right", va="center", transform=axes.get_yaxis_transform())
    axes.set(xlabel=f"rise in {found.error}", yticks=[], ylim=(len(shown) - 0.4, -0.6))
    return axes.figure


def _curves(subject: Subject, curves: list[Dependence]) -> Figure | SubFigure:
    encoder, classes = subject.dataset.encoder, subject.dataset.encoder.classes
    shown, what = np.array([0]), label(encoder.target, 24)
    if classes:
        counts = np.bincount(np.asarray(subject.dataset.parts["train"].y), minlength=len(classes))
        shown = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CLASSES])
        what = (
            "probability" if score_method(subject.pipeline.model) == "probabilities" else "margin"
        )
    if classes and len(classes) == 2:
        shown, what = (
            np.array([encoder.positive]),
            f"{what} of {label(classes[encoder.positive], 12)}",
        )
    has_names = any(curve.values.dtype.kind == "U" for curve in curves)
    several = panels(len(curves), 2.0, 1.9, bottom=0.95 if has_names else 0.5, shared=True)
    for axes, curve in zip(several, curves, strict=True):
        axes.set_title(label(curve.column, 28), size=9, y=1)
        if curve.values.dtype.kind == "U":
            lines = axes.plot(curve.predicted[:, shown], "o")
            names = [label(value, 14) for value in curve.values]
            axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
            axes.set_xlim(-0.5, len(names) - 0.5)
        else:
            lines = axes.plot(curve.values, curve.predicted[:, shown], marker=".", markersize=4)
            short_dates(axes, curve.values)
    several[0].set_ylabel(what)
    if classes and len(classes) > 2:
        several[-1].legend(
            lines, [label(classes[k], 14) for k in shown], loc="upper right", fontsize=7
        )
    return several[0].figure
