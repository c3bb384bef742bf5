"""A run's report.html: the verdict first, then the sections that any model may have."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure, SubFigure

from thetalab.data.dataset import ROLES
from thetalab.data.embedding import embedding_of, small_pictures
from thetalab.data.encoder import take
from thetalab.diagnostics.importance import Dependence, Explanation, as_dates
from thetalab.linalg.sparse import dense as dense_rows
from thetalab.optim.rows import ImageLayout, Rows
from thetalab.report.findings import Finding, overall
from thetalab.report.page import Page, Section, Subject, job_title, own_sections
from thetalab.report.plots import cost_plots, gallery, label, panels, short_dates
from thetalab.report.reasons import why_these_rows
from thetalab.report.tables import Grid, coefficients_table, columns_table, metrics_table
from thetalab.tasks import task_named
from thetalab.tasks.classification import class_scores, decide, decisions, score_method
from thetalab.tasks.supervised import Supervised
from thetalab.training.result import FitResult

_MOST_BARS, _MOST_CLASSES = 12, 6  # importance and partial dependence
_MOST_ROWS, _POINTS, _FEWEST_OF_CLASSES = 5000, 400, 25  # the plot over time
_SAMPLES, _DRAWS, _MISTAKES = 8, 3, 24  # the galleries of images


def write_report(
    path: Path, task: str, scored: Subject, saved: Subject, summary: Mapping[str, Any], config: str
) -> None:
    """The model that was `scored` and the one that was `saved` differ only after a refit."""
    place, found = summary.get("gpu") or summary["device"], list(scored.findings)
    is_finished = summary["status"] != "stopped" and not saved.trained.result.fell_short
    ending = Finding(summary["message"], "good" if is_finished else "doubtful")
    Page(
        job_title(scored.job),
        f"{summary['optimizer']} on {place} · J = {summary['objective']:.6g} · "
        f"{summary['fit_seconds']:.2f} s",
        [finding.text for finding in (*found, ending)],
        overall([*found, ending]),
        summary["notes"],
        config,
        summary["versions"],
    ).write(path, sections(task, scored, saved, summary))


def sections(
    task: str, scored: Subject, saved: Subject, summary: Mapping[str, Any]
) -> Iterator[Section]:
    yield Section("Metrics", table=metrics_table(summary))
    if scored.explanation:
        yield from _importance(scored, scored.explanation)
    yield from why_these_rows(task_named(task), saved)
    if isinstance(task_named(task), Supervised):
        yield from _over_time(scored)
    # The task, the model and the kind of row may each have sections of their own.
    encoder = scored.dataset.encoder
    for name in dict.fromkeys([task, scored.job.model, encoder.whole_row]):
        if name and name in own_sections:
            yield from own_sections[name](scored)
    if encoder.image_shape or embedding_of(encoder):
        yield from _images(scored)
    if _took_steps(result := scored.trained.result):
        yield Section("Cost", figures=cost_plots(result))
    if table := coefficients_table(saved.pipeline, 60, 12, saved.dataset):
        text = (
            "In the columns' original units. A term's effect is how far it moves the output "
            "from its mean, on average over the training rows. coefficients.csv holds them all."
        )
        yield Section("Coefficients", text, table=table)
    yield Section("Columns", table=columns_table(saved.dataset.encoder, 200))


def _took_steps(result: FitResult) -> bool:
    """Whether J has a curve. A solver that lands in one step may use another to refine digits."""
    costs = np.array(result.costs)
    return len(result.trace) > 1 or (len(costs) > 2 and np.ptp(costs[1:]) > 1e-9 * np.ptp(costs))


def importance_table(found: Explanation, most: int | None = None) -> Grid:
    rows = [[entry.column, entry.importance, entry.uncertainty] for entry in found.columns[:most]]
    return Grid(["column", "importance", "uncertainty"], rows)


def _importance(subject: Subject, found: Explanation) -> Iterator[Section]:
    """The columns that matter, and how the prediction moves with them."""
    rows = f"{ROLES[found.part]} rows"
    if found.out_of_fold:
        rows = "training and validation rows, each judged by the member that left it out,"
    text = (
        f"A column's importance is how far {found.error} rises on {rows} when the column is "
        "shuffled. The line is its standard error, and columns whose lines overlap may be in "
        "either order. It shows what this model relies on, and not what causes what: columns that "
        "say the same may hide or swell each other's. importance.csv holds them all."
    )
    yield Section("Columns that matter", text, [_importance_bars(found)])
    if found.dependences:
        text = "Partial dependence: the mean prediction, if every row had one value in a column."
        yield Section(
            "How the prediction moves", text, [_dependence_curves(subject, found.dependences)]
        )


def _importance_bars(found: Explanation) -> Figure | SubFigure:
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


def _dependence_curves(subject: Subject, curves: list[Dependence]) -> Figure | SubFigure:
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


def _over_time(subject: Subject) -> Iterator[Section]:
    """Truth and prediction against data.time."""
    name, dataset = subject.job.data.time, subject.dataset
    if name is None or dataset.parts["train"].time is None:
        return
    (axes,) = panels(1, 8.4, 2.6)
    total, are_dates = sum(len(p.rows) for p in dataset.parts.values()), dataset.times_are_dates
    for key, part in dataset.parts.items():
        if (moments := part.time) is None or np.isnan(moments).any():
            continue  # a ready-made test file need not say when its rows are from
        count = min(len(part.rows), _MOST_ROWS)
        rows = np.random.default_rng(0).permutation(len(part.rows))[:count]
        truth, predicted, what = _compared(subject, key, rows)
        points = _POINTS * len(part.rows) // total
        points = min(points, count // _FEWEST_OF_CLASSES) if dataset.encoder.classes else points
        # Bins of about equally many rows. Rows of the same time share a bin.
        stretch = np.searchsorted(np.sort(moments[rows]), moments[rows]) * max(points, 2) // count
        stretch = np.unique(stretch, return_inverse=True)[1]
        when, truth, predicted = (
            np.bincount(stretch, values) / np.bincount(stretch)
            for values in (moments[rows], truth, predicted)
        )
        when, dots = as_dates(when) if are_dates else when, "." if len(when) < 20 else None
        lines = axes.plot(when, truth, "0.55", when, predicted, "C1", linewidth=1, marker=dots)
        axes.axvline(when[0], color="0.3", linestyle=":", linewidth=1)
        axes.text(when[0], 1.01, f" {ROLES[key]}", transform=axes.get_xaxis_transform())
        axes.set(xlabel=label(name), ylabel=what)
        short_dates(axes, when, most=8)
    axes.legend(lines, ["truth", "prediction"], loc="upper left")
    text = "Each point is a mean over rows of about one time. A gap that opens later on is drift."
    yield Section("Over time", text, [axes.figure])


def _compared(subject: Subject, key: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, str]:
    """The target, or whether a row has the positive class or, of more, the commonest."""
    pipeline, part = subject.pipeline, take(subject.dataset.parts[key], rows)
    encoder, y = pipeline.encoder, np.asarray(part.y)
    if not (classes := encoder.classes):
        return y, pipeline.predict(part.x), label(encoder.target)
    counts = np.bincount(np.asarray(subject.dataset.parts["train"].y))
    k = encoder.positive if len(classes) == 2 else int(counts.argmax())
    if score_method(pipeline.model) == "probabilities":
        predicted = class_scores(pipeline, part.x)[:, k]
    else:
        predicted = decisions(pipeline, part.x) == k
    return y == k, predicted, f"share of {label(classes[k])}"


def _images(subject: Subject) -> Iterator[Section]:
    """What `augment` does to the images, and a classifier's worst mistakes."""
    if subject.job.optimizer.augment and (shape := subject.dataset.encoder.image_shape):
        yield _distorted_samples(subject, shape)
    if subject.dataset.encoder.classes and subject.pipeline.model.n_classes:
        yield _worst_mistakes(subject)


def _distorted_samples(subject: Subject, shape: tuple[int, ...]) -> Section:
    from thetalab.training.augment import distorted  # torchvision loads slowly

    part, transforms = subject.dataset.parts["train"], subject.job.optimizer.augment
    chosen = take(part, np.linspace(0, len(part.rows) - 1, _SAMPLES).astype(int))
    rows = Rows.of(chosen.x)
    copies = [distorted(rows, ImageLayout(shape), transforms, seed) for seed in range(_DRAWS)]
    pixels = np.concatenate([dense_rows(one.x).numpy() for one in (rows, *copies)])
    titles = ["original"] * _SAMPLES + [""] * (_SAMPLES * _DRAWS)
    text = "Training pictures, each above three draws of augment. Each should keep its class."
    return Section("Distorted samples", text, [gallery(pixels, shape, titles)])


def _worst_mistakes(subject: Subject) -> Section:
    (name, part), encoder = subject.held_out(), subject.dataset.encoder
    pipeline, actual = subject.judge(part), np.asarray(part.y)
    scores = class_scores(pipeline, part.x)
    said, every = decide(scores, pipeline.threshold, encoder.positive), np.arange(len(actual))
    wrong = np.flatnonzero(said != actual)
    if not len(wrong):
        return Section("Worst mistakes", f"None of the {len(actual):,} {name} pictures is wrong.")
    worst = wrong[np.argsort((scores[every, actual] - scores[every, said])[wrong])[:_MISTAKES]]
    classes = [label(one, 12) for one in encoder.classes or []]
    titles = [f"is {classes[actual[at]]}\nsaid {classes[said[at]]}" for at in worst]
    text = (
        f"Of {len(wrong):,} mistakes in {len(actual):,} {name} pictures, those that the model was "
        "surest of. Look for wrong labels, and for what the others share."
    )
    if shape := encoder.image_shape:
        return Section("Worst mistakes", text, [gallery(part.x[worst], shape, titles)])
    key = next(key for key, own in subject.dataset.parts.items() if own.rows is part.rows)
    pictures = small_pictures(subject.dataset.tables[key].take(worst))
    return Section("Worst mistakes", text, [gallery(*pictures, titles)])
