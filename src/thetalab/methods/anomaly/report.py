"""How well the Gaussians fit, where the threshold lies, and the rows that it flags."""

from collections.abc import Iterator
from typing import cast

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.special import logsumexp

from thetalab.data import Part
from thetalab.features.unskew import skew
from thetalab.linalg.sparse import dense
from thetalab.methods.anomaly.task import anomalies, flagged_rows, normal_rows
from thetalab.models.anomaly import Anomaly, Component
from thetalab.report.page import PART_NAMES, Section, Subject, register
from thetalab.report.plots import DOTS, canvas, label, over_plane, sample, span
from thetalab.report.tables import Grid
from thetalab.training.devices import apply

MOST_HISTOGRAMS, MOST_ROWS = 12, 25
_MOST_VALUES = 2**23  # in a sample of rows
_BLOCK_VALUES = 2**17  # points times Gaussians


@register("anomaly")
def sections(subject: Subject) -> Iterator[Section]:
    pipeline, (name, part) = subject.pipeline, subject.held_out()
    names = pipeline.features.output_names(pipeline.encoder.feature_names)
    scores, marks = pipeline.apply("forward", part.x), anomalies(pipeline, part)
    model = cast(Anomaly, pipeline.model)
    figures = [_scores(model, scores, marks)]
    if marks is not None and marks.any():
        figures.append(_precision_recall(model, scores, marks, part.weight))
    yield Section("Threshold", f"On {name} rows.", figures)
    if len(names) > 1:
        yield _contours(subject, names)
    yield _histograms(subject, names)

    header, flagged = flagged_rows(pipeline, subject.dataset)
    rows = [
        (PART_NAMES[part], row, score, *rest) for part, row, score, _, *rest in flagged[:MOST_ROWS]
    ]
    text = (
        f"flagged.csv lists all {len(flagged):,}. Rows count from 1, without any header. A usual "
        "range holds 95% of the normal training rows."
    )
    table = Grid(["part", "row", "log density", *header[4:-1], "what is unusual"], rows)
    yield Section("Flagged rows", text if rows else "None.", table=table if rows else None)


def _scores(model: Anomaly, scores: np.ndarray, marks: np.ndarray | None) -> Figure:
    """Log density is drawn as its fall from the peak, which spans many powers of ten."""
    falls = (float(model.peak) - np.append(scores, float(model.threshold))).clip(1e-2, 1e30)
    falls, limit = falls[:-1], falls[-1]
    bins = np.geomspace(min(falls.min(), limit) / 1.1, max(falls.max(), limit) * 1.1, 50)
    axes = canvas(xlabel="log p(mean) − log p(x)", ylabel="rows", xscale="log", yscale="log")
    if marks is None or not marks.any():
        axes.hist(falls, bins)
    else:
        axes.hist(falls[~marks], bins, label="normal")
        axes.hist(falls[marks], bins, color="C3", alpha=0.7, label="anomalous")
    axes.axvline(limit, color="k", linestyle="--", linewidth=1, label="ε")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    axes.legend()
    return axes.figure


def _precision_recall(
    model: Anomaly, scores: np.ndarray, marks: np.ndarray, weight: np.ndarray | None
) -> Figure:
    from sklearn.metrics import precision_recall_curve

    precision, recall, cuts = precision_recall_curve(marks, -scores, sample_weight=weight)
    chosen = np.searchsorted(cuts, -float(model.threshold), side="right")
    axes = canvas(xlabel="recall", ylabel="precision", xlim=(-0.02, 1.02), ylim=(0, 1.04))
    axes.step(recall, precision, where="post")
    axes.plot(recall[chosen], precision[chosen], "ko", label="ε")
    axes.legend()
    return axes.figure


def _contours(subject: Subject, names: list[str]) -> Section:
    """The marginal density over the two features that matter most to the flagged rows."""
    model = cast(Anomaly, subject.pipeline.model)
    name, part = subject.held_out()
    part = _sample(part, model.n_features)
    flagged = subject.pipeline.apply("predict", part.x) == 1
    parts = subject.pipeline.apply("contributions", part.x)
    shares = (parts / parts.sum(1, keepdims=True).clip(min=1e-300))[flagged | ~flagged.any()]
    varies = (model.resolution < 0).cpu().numpy()
    pair = np.sort(np.argsort(-(shares.mean(0) + varies), kind="stable")[:2])
    marginal = _Marginal(model, pair, model.components())
    x = dense(subject.pipeline.rows(part).x).numpy()[:, pair]
    drawn = marginal.draw(20_000)
    plane = over_plane(marginal.log_density, np.r_[x, drawn.min(0)[None], drawn.max(0)[None]])
    falls = -marginal.log_density(drawn)
    axes = canvas(6, 4.4, xlabel=label(names[pair[0]]), ylabel=label(names[pair[1]]))
    axes.scatter(*x[~flagged].T, **DOTS)
    axes.scatter(*x[flagged].T, **DOTS | {"s": 22, "color": "C3", "label": "flagged"})
    levels = np.unique(np.quantile(falls, [0.5, 0.9, 0.99, 0.999]))
    axes.contour(*plane[:2], -plane[2], levels, colors="0.3", linestyles="-", linewidths=0.7)
    text = f"On {name} rows. The contours hold 50, 90, 99 and 99.9% of the fitted density."
    if len(names) == 2:
        limit = 2 * float(model.peak - model.threshold)
        points = np.column_stack([plane[0].ravel(), plane[1].ravel()])
        distances = apply(model, model.distances, points).reshape(plane[0].shape)
        axes.contour(*plane[:2], distances, [limit], colors="C3", linestyles="--", linewidths=1)
        text += " The dashed one is ε."
    else:
        text += f" These two of {len(names):,} features add most to the flagged rows' distances."
    axes.legend()
    return Section("Density", text, [axes.figure])


def _histograms(subject: Subject, names: list[str]) -> Section:
    model = cast(Anomaly, subject.pipeline.model)
    part = _sample(normal_rows(subject.dataset, model.anomaly_label), model.n_features)
    x = dense(subject.pipeline.rows(part).x).double()
    skews = skew(x)
    many_valued = (x.sort(0).values.diff(dim=0) > 0).sum(0) > 1
    order = torch.argsort(skews.abs().where(many_valued, -1), descending=True, stable=True)
    shown = sorted(order[: int(many_valued.sum()) or None][:MOST_HISTOGRAMS].tolist())
    lines, components = -(-len(shown) // 4), model.components()
    figure = Figure(figsize=(9.6, 1.8 * lines), layout="constrained")
    for place, j in enumerate(shown, start=1):
        axes, values = figure.add_subplot(lines, 4, place), x[:, j].numpy()
        grid = span(values, 211)
        axes.hist(values, grid[::7].tolist(), density=True, histtype="stepfilled")
        density = np.exp(_Marginal(model, np.array([j]), components).log_density(grid[:, None]))
        axes.plot(grid, density, "k", lw=1)
        axes.set_title(f"{label(names[j], 26)}, skew {skews[j]:.1f}", size=8)
        axes.set_yticks([])
        axes.locator_params(axis="x", nbins=3)
    text = "Normal training rows, under the fitted density."
    if len(names) > len(shown):
        text += f" These are the {len(shown)} most skewed of {len(names):,} features."
    return Section("Histograms", text, [figure])


class _Marginal:
    """The density of a few columns under the model's Gaussians."""

    def __init__(self, model: Anomaly, columns: np.ndarray, components: list[Component]) -> None:
        at = columns.tolist()
        kept = [(s, m[at], c[at].diag() if c.ndim == 1 else c[at][:, at]) for s, m, c in components]
        self.shares, self.means, covariances = (
            torch.stack(parts).detach().cpu().numpy() for parts in zip(*kept, strict=True)
        )
        self.roots = np.linalg.cholesky(covariances)
        self.centre, self.scale = (t[at].cpu().numpy() for t in (model.centre, model.scale))

    def log_density(self, x: np.ndarray) -> np.ndarray:
        blocks = np.array_split(x, len(x) * len(self.shares) // _BLOCK_VALUES + 1)
        return np.concatenate([self._of_block(block) for block in blocks])

    def _of_block(self, x: np.ndarray) -> np.ndarray:
        u = np.ascontiguousarray(((x - self.centre) / self.scale).T)
        squares = np.square(np.linalg.inv(self.roots) @ (u - self.means[..., None])).sum(1)
        widths = self.roots.diagonal(0, 1, 2) * self.scale * np.sqrt(2 * np.pi)
        return logsumexp(-squares / 2 - np.log(widths).sum(1)[:, None], 0, self.shares[:, None])

    def draw(self, count: int) -> np.ndarray:
        random = np.random.default_rng(0)
        k = random.choice(len(self.shares), count, p=self.shares)
        noise = self.roots[k] @ random.normal(size=(count, len(self.scale), 1))
        return self.centre + self.scale * (self.means[k] + noise[..., 0])


def _sample(part: Part, width: int) -> Part:
    return sample(part, min(3000, max(10, _MOST_VALUES // width)))
