"""The sections of a diagnosis: remedies, curves, skewed classes and error analysis."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from thetalab.diagnostics.curves import Point, ValidationCurve
from thetalab.diagnostics.diagnosis import Diagnosis
from thetalab.diagnostics.mistakes import operating_points
from thetalab.errors import counted, written
from thetalab.report.classification import draw_trade_off
from thetalab.report.page import Section
from thetalab.report.plots import canvas, gallery, label, log_if_wide
from thetalab.report.tables import Grid
from thetalab.tasks.threshold import TradeOff

MOST_IMAGES = 64


def sections(found: Diagnosis) -> Iterator[Section]:
    text = (
        f"The gain is the fall in the {found.measure.label} on validation rows, with its standard "
        "error. Each is the best of a few tries, so a gain under twice its error may be luck."
    )
    yield Section("What to try next", text, table=remedies_table(found))
    if found.advice:
        yield Section("Choosing a model", found.advice)
    spread = f"Bands are one standard deviation over {counted(found.repeats, 'repeat')}."
    yield Section("Learning curve", spread, [_learning_plot(found)])
    figures = [_validation_plot(curve, found.measure.label) for curve in found.validation_curves]
    yield Section("Validation curves", f"{spread} A dashed line marks your value.", figures)
    yield from _precision_and_recall(found)
    if found.worst_rows:
        yield _worst(found)
    text = "Groups of validation rows with more error than chance explains."
    if found.groups:
        yield Section("Where errors gather", text, table=groups_table(found))
    elif found.predictions:
        yield Section("Where errors gather", "No group of rows has clearly more than its share.")


def remedies_table(found: Diagnosis) -> Grid:
    rows = [
        [
            remedy.name,
            remedy.treats,
            float(f"{remedy.gain:.3g}"),
            float(f"{remedy.uncertainty:.2g}"),
            "estimate" if remedy.estimate else "clear" if remedy.is_clear else "",
            shlex.join(remedy.overrides),
        ]
        for remedy in found.remedies
    ]
    return Grid(["remedy", "for", "gain", "±", "", "overrides"], rows)


def groups_table(found: Diagnosis) -> Grid:
    rows = [
        [g.name, g.rows, g.error, g.error_elsewhere, round(100 * g.share_of_errors)]
        for g in found.groups
    ]
    error = "error rate" if found.study.classes else "mean error"
    return Grid(["group", "rows", error, "elsewhere", "% of all error"], rows)


def _learning_plot(found: Diagnosis) -> Figure:
    points = found.learning_curve
    axes = canvas(6, 3.8, xlabel="training rows", ylabel=label(found.measure.label, 48))
    axes.axhline(found.evidence.reachable_error, color="0.4", linestyle=":", label="reachable")
    return _draw(axes, [point.value for point in points], points)


def _validation_plot(curve: ValidationCurve, ylabel: str) -> Figure:
    """Values are evenly spaced, since a grid runs in factors and may hold 0."""
    points, values = curve.points(), list(curve.trials)
    axes = canvas(xlabel=curve.hyperparameter.symbol, ylabel=label(ylabel, 48))
    axes.set_xticks(range(len(points)), map(written, values), rotation=30 * (len(points) > 8))
    axes.axvline(
        values.index(curve.hyperparameter.current), color="0.4", linestyle="--", linewidth=1
    )
    return _draw(axes, range(len(points)), points)


def _draw(axes: Any, x: Sequence[float], points: Sequence[Point]) -> Figure:
    errors = np.array([(p.train, p.train_spread, p.val, p.val_spread) for p in points]).T
    for name, (mean, spread) in (("training", errors[:2]), ("validation", errors[2:])):
        axes.plot(x, mean, marker=".", label=name)
        axes.fill_between(x, (mean - spread).clip(min=mean / 10), mean + spread, alpha=0.2, lw=0)
    log_if_wide(axes, errors[2])
    if axes.get_yscale() == "log":  # an exact fit's rounding error must not stretch the axis
        axes.set_ylim(bottom=max(errors[0].min() / 2, errors[2].min() / 100))
    axes.legend()
    return axes.figure


def _precision_and_recall(found: Diagnosis) -> Iterator[Section]:
    seen, points = found.predictions, operating_points(found.study, found.predictions)
    if seen is None or seen.scores is None or not points:
        return
    positive = found.measure.positive
    name = (found.study.classes or [])[positive]
    axes, curve = canvas(), TradeOff.of(seen.scores, seen.actual == positive, seen.weight)
    draw_trade_off(axes, curve, points[0].recall, points[0].precision, label(name))
    rows = [[p.name, p.precision, p.recall, p.f1] for p in points]
    text = f"For the positive class, {label(name)}, on validation rows."
    yield Section(
        "Precision and recall", text, [axes.figure], Grid(["", "precision", "recall", "F1"], rows)
    )


def _worst(found: Diagnosis) -> Section:
    title, rows = "The worst validation rows", found.worst_rows
    text = "Each was predicted by a fit that had not seen it. Look for what they share."
    if pictures := found.study.pictures(found.worst_places[:MOST_IMAGES]):
        titles = [
            f"row {row.row}\n{label(row.actual, 9)}, not {label(row.predicted, 9)}"
            for row in rows[:MOST_IMAGES]
        ]
        return Section(title, text, [gallery(*pictures, titles)])
    lines = [[row.row, row.actual, row.predicted, *row.cells.values()] for row in rows]
    return Section(title, text, table=Grid(["row", "actual", "predicted", *rows[0].cells], lines))
