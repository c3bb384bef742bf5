"""K-means, PCA, a Gaussian's density, and a table of ratings."""

import warnings
from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.exceptions import ConvergenceWarning

from thetalab.course.plots.canvas import dots, panels, picture
from thetalab.methods.anomaly.estimator import GaussianAnomalyDetector
from thetalab.methods.collaborative.estimator import CollaborativeFilter
from thetalab.methods.kmeans.estimator import KMeans
from thetalab.methods.pca.estimator import PCA
from thetalab.report.plots import over_plane

MOST_STEPS = 6


@picture
def kmeans_steps(x: np.ndarray, start: Sequence[Sequence[float]]) -> Figure:
    """The rows in the colour of their nearest centroid, at the start and after each move.

    Of a long run, the first steps and the last are shown.

    Args:
        x: The rows, (m, 2).
        start: The first centroids, (k, 2).

    Examples:
        >>> from thetalab.course import load_data
        >>> picture = kmeans_steps(load_data("ex7data2.mat")[0], start=[(3, 3), (6, 2), (8, 5)])
    """
    trail, steps = [np.array(start, dtype=float)], KMeans(len(start), init=start).fit(x).n_iter_
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for _ in range(steps):
            trail.append(KMeans(len(start), init=trail[-1], max_iter=1).fit(x).cluster_centers_)
    shown = [*range(min(steps, MOST_STEPS - 1)), steps]
    figure, each = panels([""] * len(shown), 2.7, 2.2, across=3)
    for axes, step in zip(each, shown, strict=True):
        squares = np.square(x[:, None] - trail[step]).sum(2)
        dots(axes, x, s=6, c=[f"C{k}" for k in squares.argmin(1)], linewidths=0)
        axes.plot(*np.array(trail[: step + 1]).transpose(2, 0, 1), "k.-", lw=0.8, markersize=3)
        colours = [f"C{k}" for k in range(len(start))]
        dots(axes, trail[step], s=90, c=colours, marker="X", edgecolors="k", zorder=3)
        title = f"step {step}" if step else "start"
        axes.set(title=f"{title}: J = {squares.min(1).mean():.2f}", xticks=[], yticks=[])
    return figure


@picture
def projection(x: np.ndarray, pca: PCA) -> Figure:
    """The rows `x`, (m, 2), each joined to what the fitted `pca` keeps of it.

    Examples:
        >>> from thetalab import PCA, course
        >>> X, _ = course.load_data("ex7data1.mat")
        >>> picture = projection(X, PCA(1).fit(X))
    """
    figure, (axes,) = panels([""], 3.2, 2.8)
    kept = pca.inverse_transform(pca.transform(x))
    axes.plot(*np.stack([x, kept]).transpose(2, 0, 1), color="0.7", linewidth=0.8, zorder=0)
    axes.axline(x.mean(0), x.mean(0) + pca.components_[0], color="C1", linewidth=0.8)
    dots(axes, x, s=14, label="x")
    dots(axes, kept, s=10, label="its projection")
    axes.set(xlabel="x₁", ylabel="x₂", aspect=1)
    axes.legend()
    return figure


@picture
def density(x: np.ndarray, is_anomaly: np.ndarray, detector: GaussianAnomalyDetector) -> Figure:
    """Contours of p(x) over two features, the threshold ε, and the rows that it flags.

    Args:
        x: The rows, (m, 2).
        is_anomaly: 1 for each row that truly is one, and otherwise 0, (m,).
        detector: A fitted one.

    Examples:
        >>> from thetalab import GaussianAnomalyDetector, course
        >>> X, failed = course.load_data("ex8data1.mat", "val")
        >>> picture = density(X, failed, GaussianAnomalyDetector().fit(X[failed == 0]))
    """
    figure, (axes,) = panels([""], 3.9, 2.6)
    plane = over_plane(detector.score_samples, x)
    levels = plane[2].max() - np.arange(8, 0, -1) ** 2 / 2  # one standard deviation apart
    axes.contour(*plane, levels, colors="0.8", linewidths=0.7, linestyles="solid", zorder=0)
    axes.contour(*plane, [detector.offset_], colors="k", linewidths=1, linestyles="dashed")
    dots(axes, x[is_anomaly == 0], s=6, label="normal")
    dots(axes, x[is_anomaly == 1], s=16, c="C3", marker="^", label="faulty")
    flagged = x[detector.predict(x) < 0]
    dots(axes, flagged, s=90, facecolors="none", edgecolors="k", lw=0.7, label="flagged")
    axes.set(xlabel="x₁", ylabel="x₂")
    figure.legend(loc="outside right upper")
    return figure


@picture
def ratings(given: pd.DataFrame, model: CollaborativeFilter) -> Figure:
    """A table of ratings, and beside it the same with its gaps filled.

    Args:
        given: A row for each item and a column for each user, with NaN where there is no rating.
        model: Fitted to those ratings.

    Examples:
        >>> from pandas import DataFrame
        >>> from thetalab import CollaborativeFilter
        >>> X = [["Al", "Up"], ["Al", "It"], ["Bo", "Up"]]
        >>> model = CollaborativeFilter(2, l2=1, ranking=False).fit(X, [5, 1, 4])
        >>> picture = ratings(DataFrame({"Al": {"Up": 5, "It": 1}, "Bo": {"Up": 4}}), model)
    """
    pairs = [(user, item) for item, user in product(given.index, given.columns)]
    known = given.to_numpy(float)
    filled = np.where(np.isnan(known), model.predict(pairs).reshape(known.shape), known)
    figure, each = panels(["given", "with the gaps predicted"], 3.9, 2.4)
    low, high = filled.min(), filled.max()
    for axes, values in zip(each, (known, filled), strict=True):
        axes.imshow(
            values, "Oranges", vmin=low - (high - low) / 6, vmax=2 * high - low, aspect="auto"
        )
        for (row, column), value in np.ndenumerate(values):
            is_missing_mark = np.isnan(known[row, column])
            text = "?" if np.isnan(value) else f"{value:.1f}" if is_missing_mark else f"{value:g}"
            weight = "bold" if is_missing_mark else "normal"
            axes.text(column, row, text, ha="center", va="center", weight=weight)
        axes.set_xticks(range(given.shape[1]), given.columns)
        axes.set_yticks(range(len(given)), given.index)
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0, labelleft=axes is each[0])
    return figure
