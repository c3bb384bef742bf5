"""A classifier's sections: its boundary, its confusion matrix, and two classes' lift and curves."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from thetalab.errors import quoted
from thetalab.metrics import Costs, running_metrics
from thetalab.report.page import PART_NAMES, Section, Subject, register
from thetalab.report.plots import canvas, dense, label, over_plane, panels, sample, span
from thetalab.report.tables import Grid
from thetalab.tasks import task_named
from thetalab.tasks.classification import Classification, decide, decision_rule, decisions
from thetalab.tasks.task import task_of
from thetalab.tasks.threshold import Scored, TradeOff, costs_of

MOST_CLASSES = 25

_MOST_POINTS, _MOST_BINS, _FEWEST_IN_BIN = 2000, 10, 10
_SQUARE = {
    "xlim": (-0.02, 1.02),
    "ylim": (-0.02, 1.02),
    "xticks": (0, 0.5, 1),
    "yticks": (0, 0.5, 1),
}


@register("classification")
def sections(subject: Subject) -> Iterator[Section]:
    if len(subject.dataset.encoder.feature_names) <= 2:
        yield Section("Decision boundary", "With the training rows.", [boundary(subject).figure])
    yield confusion(subject)
    yield from whom_to_call(subject)
    yield from two_class_curves(subject)


def confusion(subject: Subject) -> Section:
    name, part = subject.held_out()
    classes = subject.dataset.encoder.classes or []
    actual, predicted = np.asarray(part.y), decisions(subject.judge(part), part.x)
    text, positive = f"On {name} rows.", subject.dataset.encoder.positive
    if len(classes) == 2:
        text += f" Precision, recall and F1 take {label(classes[positive])} as the positive class."
    if len(classes) > MOST_CLASSES:
        text += f" The {MOST_CLASSES} most frequent of {len(classes):,} classes are shown."
    shown = np.sort(np.argsort(-np.bincount(actual, minlength=len(classes)))[:MOST_CLASSES])
    counts = [np.bincount(predicted[actual == k], minlength=len(classes))[shown] for k in shown]
    names = [label(classes[k], 18) for k in shown]
    return Section("Confusion matrix", text, [_heat_map(np.array(counts), names)])


def boundary(subject: Subject) -> Axes:
    """Axes that show the predicted class over one or two features."""
    encoder, part = subject.dataset.encoder, sample(subject.dataset.parts["train"])
    classes, x = encoder.classes or [], dense(part.x)
    predict = partial(decisions, subject.pipeline)
    names = [label(name) for name in encoder.feature_names]
    if len(names) == 2:
        points, plane = x, over_plane(predict, x)
    else:  # each class gets a row of its own
        points, across = np.column_stack([x, np.asarray(part.y)]), span(x, 400)
        plane = (
            across,
            np.array([0, len(classes)]) - 0.5,
            np.tile(predict(across[:, None]), (2, 1)),
        )
    axes = canvas(6, 4.4, xlabel=names[0], ylabel=names[1] if len(names) == 2 else None)
    if len(names) == 1:
        axes.set_yticks([])
    colours = [f"C{k}" for k in range(len(classes))]
    levels = np.arange(len(classes) + 1) - 0.5
    axes.contourf(*plane, levels=levels, cmap=ListedColormap(colours), alpha=0.15)
    axes.scatter(*points.T, s=14, c=[colours[k] for k in np.asarray(part.y)], rasterized=True)
    if len(classes) <= 10:
        handles = [axes.scatter([], [], s=14, color=colour) for colour in colours]
        axes.legend(handles, [label(name) for name in classes], title=label(encoder.target))
    return axes


def _heat_map(counts: np.ndarray, names: list[str]) -> Figure:
    side = 2.4 + 0.26 * len(names)
    axes = canvas(side + 0.4, side, xlabel="predicted", ylabel="actual")
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    slanted = {"rotation": 45, "ha": "right"} if max(map(len, names)) > 3 else {}
    axes.set_xticks(range(len(names)), names, **slanted)
    axes.set_yticks(range(len(names)), names)
    for row, column in zip(*counts.nonzero(), strict=True):
        colour = "w" if shares[row, column] > 0.5 else "k"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, size=8)
    return axes.figure


def whom_to_call(subject: Subject) -> Iterator[Section]:
    """Where the positives lie among the rows, and what each threshold would cost."""
    encoder, trained = subject.dataset.encoder, subject.trained
    classes = encoder.classes or []
    if lift := trained.findings.get("lift"):
        name = quoted(classes[encoder.positive])
        text = (
            f"The {lift['rows']:,} {PART_NAMES[lift['part']]} rows, sorted with the likeliest to "
            f"be {name} first. A lift of 3 finds three times as many as a random list would."
        )
        header = ["top of the rows, %", f"share of all {name}, %", "precision, %", "lift"]
        shares = "top", "recall", "precision"
        rows = [
            [*(round(100 * row[key], 1) for key in shares), round(row["lift"], 2)]
            for row in lift["table"]
        ]
        yield Section("Lift", text, table=Grid(header, rows))
    if (costs := costs_of(subject.job.threshold, encoder)) and trained.validation_scores:
        yield _cost_of_mistakes(subject, costs, trained.validation_scores)


def _cost_of_mistakes(subject: Subject, costs: Costs, validation: Scored) -> Section:
    pipeline, metrics = subject.pipeline, subject.trained.metrics
    name, positive = quoted((pipeline.encoder.classes or [])[costs.aim]), pipeline.encoder.positive
    choices = {"this threshold": "cost", "everyone": "cost_flag_all", "no one": "cost_flag_none"}
    parts = [part for part in ("val", "test") if metrics.get(part)]
    table = Grid(
        ["flagging", *(f"mean cost, {PART_NAMES[part]} rows" for part in parts)],
        [[choice, *(metrics[part][key] for part in parts)] for choice, key in choices.items()],
    )
    text = f"A missed {name} costs {costs.miss:g}, and a false alarm 1. {decision_rule(pipeline)}"
    scores, y, weight = validation
    if not (is_it := y == costs.aim).any():
        return Section("Cost of mistakes", text, table=table)

    sign, own = 1 if costs.aim == positive else -1, metrics["val"]
    curve = TradeOff.of(sign * scores[:, positive], is_it, weight)
    cost = own["cost_flag_none"] * (1 - curve.recall) + own["cost_flag_all"] * curve.false_alarms
    across, up = 100 * np.append(0, curve.flagged), np.append(own["cost_flag_none"], cost)
    shown = np.unique(np.linspace(0, len(up) - 1, _MOST_POINTS).astype(int))
    axes = canvas(5.4, 2.8, xlabel="validation rows flagged, %", ylabel="mean cost")
    axes.plot(across[shown], up[shown], linewidth=1.3, label="each threshold")
    axes.plot((0, 100), up[[0, -1]], ":k", linewidth=1.3, label="flagging at random")
    said = decide(scores, pipeline.threshold, positive) == costs.aim
    axes.plot(100 * np.average(said, weights=weight), own["cost"], "ko", label="this threshold")
    axes.legend(fontsize=8)
    text += " It need not be the curve's lowest point, which is partly these rows' luck."
    return Section("Cost of mistakes", text, [axes.figure], table)


def two_class_curves(subject: Subject) -> Iterator[Section]:
    (rows, part), encoder = subject.held_out(), subject.dataset.encoder
    is_it, positive = np.asarray(part.y) == encoder.positive, encoder.positive
    weight = np.ones(len(is_it)) if part.weight is None else part.weight
    if len(classes := encoder.classes or []) != 2 or not weight[is_it].any():
        return
    task = task_named(task_of(type(subject.pipeline.model), encoder))
    assert isinstance(task, Classification)
    found, name = task.predicted(subject.judge(part), part.x), label(classes[positive], 20)
    scores = found["probabilities" if "probabilities" in found else "margins"][:, positive]
    curve, said = TradeOff.of(scores, is_it, weight), found["predicted"] == positive

    first, second, *third = panels(2 + ("probabilities" in found), 2.4, 2.4, left=0.6)
    own = running_metrics(2).add(is_it, said, weight=weight).metrics()
    draw_trade_off(first, curve, own["recall"], own["precision"], name)
    _draw_roc(second, curve, name)
    title, text = (
        "Precision, recall and ROC",
        f"On {rows} rows. The threshold option moves along the first two curves.",
    )
    for axes in third:
        _draw_calibration(axes, scores, is_it, weight, name)
        title = "Precision, recall, ROC and calibration"
        text += " Probabilities that can be taken at their word lie on the diagonal of the third."
    yield Section(title, text, [first.figure])


def draw_trade_off(axes: Axes, curve: TradeOff, recall: float, precision: float, name: str) -> None:
    """Precision against recall, with the model's own point, the best F1 and a constant."""
    axes.set(xlabel=f"recall of {name}", ylabel="precision", **_SQUARE)
    step, best = len(curve.recall) // _MOST_POINTS + 1, curve.f1.argmax()
    axes.plot(curve.recall[::step], curve.precision[::step], linewidth=1.3)
    axes.axhline(curve.precision[-1], color="0.5", linestyle=":", label="a constant")
    text = f"best F1, {curve.f1[best]:.3g}"
    axes.plot(curve.recall[best], curve.precision[best], "C1*", markersize=11, label=text)
    if recall:
        axes.plot(recall, precision, "ko", markersize=4, label="this model")
    axes.legend(loc="lower left" if curve.precision[-1] > 0.3 else "best", fontsize=8)


def _draw_roc(axes: Axes, curve: TradeOff, name: str) -> None:
    across, up = np.append(0, curve.false_alarms), np.append(0, curve.recall)
    shown = np.unique(np.linspace(0, len(up) - 1, _MOST_POINTS).astype(int))
    axes.set(xlabel="false positive rate", ylabel=f"recall of {name}", **_SQUARE)
    axes.plot(across[shown], up[shown], (0, 1), (0, 1), ":k", linewidth=1.3)
    axes.text(1, 0, f"ROC AUC {np.trapezoid(up, across):.3f}" * bool(across[-1]), ha="right")


def _draw_calibration(
    axes: Axes, probability: np.ndarray, is_it: np.ndarray, weight: np.ndarray, name: str
) -> None:
    axes.set(xlabel=f"predicted probability of {name}", ylabel="observed share", **_SQUARE)
    axes.plot(*calibration(probability, is_it, weight), "o-", (0, 1), (0, 1), ":k", markersize=3.5)


def calibration(
    probability: np.ndarray, is_it: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean probability and the class's share, in bins of about equally many rows."""
    count = int(np.clip(len(probability) // _FEWEST_IN_BIN, 2, _MOST_BINS))
    bins = np.searchsorted(np.quantile(probability, np.arange(1, count) / count), probability)
    total, predicted, observed = (np.bincount(bins, weight * v) for v in (1, probability, is_it))
    return predicted[total > 0] / total[total > 0], observed[total > 0] / total[total > 0]
