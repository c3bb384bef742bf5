"""The sections of `descent`: J against passes and against time, and its contours."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.interpolate import RectBivariateSpline

from thetalab.diagnostics.descent import Descent, Landscape
from thetalab.report.page import Section
from thetalab.report.plots import label, overlaid_costs
from thetalab.report.tables import Grid

#: The first steps of a path are dotted.
MOST_DOTS = 30


def sections(found: Sequence[Descent], landscapes: Sequence[Landscape]) -> Iterator[Section]:
    listed = sorted(found, key=lambda descent: (descent.optimizer, descent.lr or 0))
    by_epoch = [(d.label, range(len(d.costs)), d.costs) for d in listed]
    text = "J on all training rows. A curve that rises or swings has too high a rate."
    yield Section("Against passes", text, [overlaid_costs(by_epoch, "pass over the data")])
    by_time = [(d.label, d.seconds, d.costs) for d in listed]
    text = "The time before the first pass includes any search for a rate."
    yield Section("Against time", text, [overlaid_costs(by_time, "seconds")])
    if landscapes:
        text = (
            "Contours of J, with a cross at its minimum and a dot where each path ends. These are "
            "fits of their own, each at a constant rate. A long, thin valley makes descent slow."
        )
        yield Section("Paths", text, [contour_plot(landscapes)])
    yield Section("Results", table=results_table(found))


def results_table(found: Sequence[Descent]) -> Grid:
    rows = [
        [d.optimizer, d.lr, d.costs[-1], len(d.costs) - 1, d.seconds[-1], d.status] for d in found
    ]
    return Grid(["optimizer", "lr", "J", "passes", "seconds", "status"], rows)


def contour_plot(landscapes: Sequence[Landscape]) -> Figure:
    """Side by side. A path that runs away leaves by the edge."""
    heights = [3.4, 0.1 + 0.2 * max(len(landscape.routes) for landscape in landscapes)]
    figure = Figure(figsize=(4 * len(landscapes), sum(heights) + 0.6), layout="constrained")
    columns = figure.subplots(2, len(landscapes), squeeze=False, height_ratios=heights).T
    for (axes, key), landscape in zip(columns, landscapes, strict=True):
        if len(landscapes) > 1:
            axes.set_title("before scaling" if landscape.scale == "none" else "after scaling")
        _draw_contours(axes, landscape)
        _draw_routes(axes, landscape)
        key.legend(*axes.get_legend_handles_labels(), loc="center", frameon=False)
        key.set_axis_off()
    return figure


def _draw_contours(axes: Axes, landscape: Landscape) -> None:
    """A spline follows a valley that is thinner than the grid's steps."""
    across, up = (np.linspace(side[0], side[-1], 240) for side in landscape.grid)
    is_finite = np.isfinite(landscape.costs)
    costs = np.where(is_finite, landscape.costs, landscape.costs[is_finite].max())
    height = RectBivariateSpline(*landscape.grid[::-1], costs)(up, across)
    height -= height.min()
    # The lowest rings close within the image, and each is a fixed factor above the last.
    rim, top = min(height[[0, -1]].min(), height[:, [0, -1]].min()), np.quantile(height, 0.97)
    if top > 0:
        levels = np.geomspace(np.clip(rim / 12, top * 1e-5, top / 10), top, 10)
        axes.contour(across, up, height, levels, colors="0.75", linewidths=0.7)
    axes.plot(*landscape.minimum, "k+", markersize=13, zorder=5)
    axes.set(xlabel=f"θ₀ ({label(landscape.names[0])})", xlim=across[[0, -1]])
    axes.set(ylabel=f"θ₁ ({label(landscape.names[1])})", ylim=up[[0, -1]])


def _draw_routes(axes: Axes, landscape: Landscape) -> None:
    longest = max(len(route.points) for route in landscape.routes)
    for index, route in enumerate(landscape.routes):
        points = route.points[(abs(route.points) < 1e30).all(1)]
        name = label(route.label + ", diverged" * route.diverged, 48)
        depth = 3.5 - len(points) / longest  # short ones on top
        (line,) = axes.plot(
            *points.T, ".-", color=f"C{index}", lw=1, ms=4, label=name, zorder=depth
        )
        line.set_markevery(slice(MOST_DOTS))
        if route.diverged:
            line.set(alpha=0.4, linewidth=0.6, zorder=2)
        else:
            axes.plot(*points[-1], "o", color=f"C{index}", markeredgecolor="k", zorder=4)
