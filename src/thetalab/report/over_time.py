"""Truth and prediction against data.time."""

from collections.abc import Iterator

import numpy as np

from thetalab.data.dataset import ROLES
from thetalab.data.encoder import take
from thetalab.diagnostics.importance import as_dates
from thetalab.report.page import Section, Subject
from thetalab.report.plots import label, panels, short_dates
from thetalab.tasks.classification import class_scores, decisions, score_method

_MOST_ROWS, _POINTS, _FEWEST_OF_CLASSES = 5000, 400, 25


def sections(subject: Subject) -> Iterator[Section]:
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
        # Stretches of equally many rows, which never part rows of one time.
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
