"""An SVM's margins and the effect of C and σ in the report, and its remedies in a diagnosis."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from thetalab.data import Part
from thetalab.data.encoder import take
from thetalab.diagnostics.changes import Grid as SearchGrid
from thetalab.diagnostics.changes import changed
from thetalab.diagnostics.study import Study
from thetalab.diagnostics.tuning import (
    FEW_ROWS,
    Hyperparameter,
    Probe,
    Tuning,
    as_probe,
    quantities,
)
from thetalab.linalg.moments import column_moments
from thetalab.linalg.sparse import Matrix
from thetalab.methods.svm.task import machine, refit
from thetalab.models import SVM
from thetalab.optim import OptimizerOptions
from thetalab.optim.rows import as_matrix
from thetalab.report.classification import boundary, confusion, two_class_curves, whom_to_call
from thetalab.report.page import Section, Subject, register
from thetalab.report.plots import MOST_POINTS, dense, over_plane, sample
from thetalab.report.tables import Grid
from thetalab.tasks import Pipeline
from thetalab.tasks.pipeline import features_for

SAMPLE_ROWS = 600
MOST_PROBLEMS = 400
C_FACTORS, SIGMA_FACTORS = (0.01, 1, 100), (1 / 3, 1, 3)

COURSE_VALUES = [0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0]
_SAMPLE = slice(2000)


@register("svm")
def sections(subject: Subject) -> Iterator[Section]:
    model = machine(subject.pipeline)
    rows = len(subject.dataset.parts["train"].rows)
    count = f"{len(model.support):,} of the {rows:,} training rows are support vectors."
    if len(subject.dataset.encoder.feature_names) <= 2:
        yield _margins(subject, count)
    else:
        yield Section("Support vectors", count)
    yield confusion(subject)
    yield from whom_to_call(subject)
    yield from two_class_curves(subject)
    if len(model.problems) <= MOST_PROBLEMS:
        yield _effects(subject)


def _margins(subject: Subject, count: str) -> Section:
    axes, train = boundary(subject), subject.dataset.parts["train"]
    support = machine(subject.pipeline).support.numpy()
    support = support[:: len(support) // MOST_POINTS + 1]
    points, text = dense(train.x[support]), f"{count} They are ringed."
    if points.shape[1] == 1:
        points = np.column_stack([points, np.asarray(train.y)[support]])
    elif len(machine(subject.pipeline).problems) <= MOST_PROBLEMS:
        _draw_margins(axes, subject.pipeline, dense(sample(train).x))
        text += " Dashed lines are the margins, where the winning class has h = 1."
    axes.scatter(
        points[:, 0], points[:, 1], s=60, facecolors="none", edgecolors="k", lw=0.6, rasterized=True
    )
    return Section("Boundary, margins and support vectors", text, [axes.figure])


def _draw_margins(axes: Axes, pipeline: Pipeline, x: np.ndarray) -> None:
    """Outline, for each class, the region where it wins all its contests, and by a margin."""
    sides = machine(pipeline).problems.sides.cpu().numpy()
    across, up, _ = over_plane(lambda points: points[:, 0], x)
    h = pipeline.apply("forward", np.column_stack([across.ravel(), up.ravel()]))
    for side in sides.T:
        margin = (h[:, side != 0] * side[side != 0]).min(1).reshape(up.shape)
        for level, style in ((0, "solid"), (1, "dashed")):
            if margin.min() < level < margin.max():
                axes.contour(
                    across, up, margin, [level], colors="k", linewidths=0.8, linestyles=style
                )


def _effects(subject: Subject) -> Section:
    """Fit again on a sample, with C and σ below and above their values."""
    model, (name, held) = machine(subject.pipeline), subject.held_out()
    whole = subject.dataset.parts["train"]
    train, held = take(whole, _sample(whole)), take(held, _sample(held))
    # Test rows are scored once, for the chosen model, and never for its alternatives.
    as_given = take(subject.dataset.scored_parts["train"], _sample(whole))
    scored = {"training error": as_given} | (
        {"validation error": held} if name == "validation" else {}
    )
    sigma = model.kernel.settings().get("sigma")
    sigmas = [{}] if sigma is None else [{"sigma": sigma * factor} for factor in SIGMA_FACTORS]
    planar = len(subject.dataset.encoder.feature_names) == 2
    figure = Figure(figsize=(9, 0.2 + 2.4 * len(sigmas)), layout="constrained")
    job, rows = replace(subject.job, optimizer=OptimizerOptions()), subject.pipeline.rows(train)
    lines: list[list[float]] = []
    for width, factor in product(sigmas, C_FACTORS):
        changes = {"C": model.C * factor} | width
        other = replace(subject.pipeline, model=refit(job, model, rows, **changes), threshold=None)
        errors = [_error(other, part) for part in scored.values()]
        lines.append([*changes.values(), len(machine(other).support), *errors])
        if planar:
            axes = figure.add_subplot(len(sigmas), len(C_FACTORS), len(lines), xticks=[], yticks=[])
            shown = ", ".join(f"{key} = {value:.4g}" for key, value in changes.items())
            axes.set_title(shown.replace("sigma", "σ"))
            _draw_fit(axes, other, train)
    varied = ["C"] if sigma is None else ["C", "σ"]
    text = (
        f"A larger C{'' if sigma is None else ' or a smaller σ'} follows the training rows more "
        f"closely: less bias, more variance. Each fit is on {len(train.rows):,} of the "
        f"{len(whole.rows):,} training rows, and the middle one has this run's settings."
    )
    table = Grid([*varied, "support vectors", *scored], lines)
    return Section(f"The effect of {' and '.join(varied)}", text, [figure] if planar else [], table)


def _draw_fit(axes: Axes, pipeline: Pipeline, part: Part) -> None:
    x, colours = dense(part.x), [f"C{k}" for k in range(len(pipeline.encoder.classes or []))]
    plane, levels = over_plane(partial(pipeline.apply, "predict"), x), np.arange(len(colours) + 1)
    axes.contourf(*plane, levels=levels - 0.5, cmap=ListedColormap(colours), alpha=0.2)
    axes.scatter(x[:, 0], x[:, 1], s=5, c=[colours[k] for k in np.asarray(part.y)], rasterized=True)


def _sample(part: Part) -> np.ndarray:
    counted = np.arange(len(part.rows)) if part.weight is None else np.flatnonzero(part.weight)
    return np.random.default_rng(0).permutation(counted)[:SAMPLE_ROWS]


def _error(pipeline: Pipeline, part: Part) -> float:
    return float(np.average(pipeline.apply("predict", part.x) != part.y, weights=part.weight))


class SVMTuning(Tuning):
    model = SVM

    @property
    def kernel(self) -> str:
        return self.job.options.get("kernel", "linear")

    @property
    def is_curved(self) -> bool:
        return self.kernel != "linear" or super().is_curved

    def affordable_rows(self, study: Study) -> int:
        most = super().affordable_rows(study)
        return most if self.kernel == "linear" else min(most, FEW_ROWS)

    def default_grid(self, study: Study) -> SearchGrid:
        has_sigma = self.kernel == "gaussian" and not self.job.options.get("gamma")
        return {"model.C": COURSE_VALUES} | ({"model.sigma": COURSE_VALUES} if has_sigma else {})

    def own_hyperparameters(self, study: Study, pipeline: Pipeline) -> Iterator[Hyperparameter]:
        model, values = machine(pipeline), [0.01, 0.1, 1.0, 10.0, 100.0]
        yield Hyperparameter("model.C", "C", model.C, values, ("Smaller C", "Larger C"), True)
        if self.kernel != "gaussian":
            return
        usual = _usual_sigma(pipeline.rows(take(study.pool, _SAMPLE)).x)
        current = float(f"{model.kernel.settings()['sigma']:.3g}")
        values = [float(f"{usual * factor:.2g}") for factor in (0.1, 0.3, 1, 3)]
        values = [value for value in values if not 0.8 < value / current < 1.25]
        also = {"model.gamma": None} if self.job.options.get("gamma") else {}
        yield Hyperparameter(
            "model.sigma", "σ", current, values, ("Smaller σ", "Larger σ"), False, also=also
        )

    @staticmethod
    def probes(study: Study) -> Iterator[Probe]:
        if not study.classes or study.n_train > FEW_ROWS:
            return
        unset = {f"model.{n}": None for n in ("sigma", "gamma") if study.job.options.get(n)}
        gaussian = as_probe(study, "svm", kernel="gaussian") | unset
        variants = [{"model.C": 1.0}, {"model.C": 10.0}]
        if 0 < quantities(study) <= 4:  # a boundary may then wind more than the usual σ allows
            features = features_for(study.encoder, changed(study.job, gaussian).features)
            sigma = _usual_sigma(features.fit_transform(as_matrix(study.pool.x[_SAMPLE]))) / 3
            variants.append({"model.C": 3.0, "model.sigma": float(f"{sigma:.2g}")})
        yield from (("A Gaussian SVM", gaussian | variant) for variant in variants)

    @staticmethod
    def advised(classes: bool, curved: bool) -> str | None:
        if not classes:
            return None
        return "an SVM with a Gaussian kernel" if curved else "a linear SVM"


def _usual_sigma(x: Matrix) -> float:
    return math.sqrt(column_moments(x)[1].sum() / 2) or 1.0
