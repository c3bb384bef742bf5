"""Drawing: the house style, and the plots that several reports share."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import sparse

from thetalab.data import Part
from thetalab.data.generated import indifferent_price
from thetalab.data.table import Matrix
from thetalab.files import writing
from thetalab.optim.sgd import TRACE_ROWS
from thetalab.report.tables import printable
from thetalab.training.result import FitResult

MOST_POINTS = 3000
STYLE: Any = {
    "text.parse_math": False,  # a $ in a column's name is a $
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "svg.fonttype": "none",  # the browser's fonts cover every script
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.framealpha": 0.85,
    "font.size": 9,
}

DOTS: Any = {"s": 10, "alpha": 0.7, "linewidths": 0, "rasterized": True}
_ACROSS = 8


@contextmanager
def house_style() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        yield


def canvas(width: float = 4.8, height: float = 3.4, **labels: object) -> Any:
    """The axes of a new figure. `labels` are set on them: title, xlabel, ylabel and the like."""
    axes = Figure(figsize=(width, height), layout="constrained").add_subplot()
    axes.set(**labels)
    return axes


def panels(
    count: int,
    width: float,
    height: float,
    left: float = 0.8,
    bottom: float = 0.5,
    shared: bool = False,
) -> list[Axes]:
    """Axes side by side, measured in inches. Fixed margins and few ticks make them quick to draw.

    With `shared` they have one scale, which the first shows.
    """
    step = width + (0.2 if shared else left)
    across, up = left + width + (count - 1) * step + 0.3, bottom + height + 0.3
    figure, made = Figure(figsize=(across, up)), list[Axes]()
    for index in range(count):
        place = (left + index * step) / across, bottom / up, width / across, height / up
        made.append(axes := figure.add_axes(place, sharey=made[0] if shared and made else None))
        axes.locator_params(nbins=4 if width < 4 else 6)
        axes.yaxis.set_visible(not (shared and index))
        axes.xaxis.set_label_coords(0.5, -0.28 / height)
        axes.yaxis.set_label_coords((0.2 - left) / width, 0.5)
    return made


def short_dates(axes: Axes, values: np.ndarray, most: int = 4) -> None:
    """Ticks that fit, if the horizontal axis shows dates."""
    if values.dtype.kind == "M":
        axes.xaxis.set_major_locator(ticks := AutoDateLocator(minticks=2, maxticks=most + 1))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(ticks))


def label(text: object, most: int = 32) -> str:
    """Users' text, fit for an axis or a legend."""
    shown = printable(str(text))
    return shown if len(shown) <= most else shown[: most - 1] + "…"


def data_url(figure: Figure) -> str:
    """The figure as the source of an <img>, where no script runs."""
    image = io.BytesIO()
    figure.savefig(image, format="svg", dpi=144, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def sample(part: Part, most: int = MOST_POINTS) -> Part:
    """At most `most` rows, evenly spread."""
    kept = np.linspace(0, len(part.rows) - 1, min(most, len(part.rows))).astype(int)
    y = None if part.y is None else part.y[kept]
    return Part(part.x[kept], y, None, part.rows[kept])


def dense(x: Matrix) -> np.ndarray:
    return x.toarray() if sparse.issparse(x) else x


def span(values: np.ndarray, points: int, margin: float = 0.05) -> np.ndarray:
    """Even steps over the values' range and a little beyond."""
    pad = margin * (np.ptp(values) or 1)
    return np.linspace(values.min() - pad, values.max() + pad, points)


def over_plane(
    function: Callable[[np.ndarray], np.ndarray], x: np.ndarray
) -> tuple[np.ndarray, ...]:
    """A function on a grid round two-column points, as the arguments of `contour`."""
    across, up = np.meshgrid(span(x[:, 0], 200), span(x[:, 1], 200))
    return across, up, function(np.column_stack([across.ravel(), up.ravel()])).reshape(up.shape)


def log_if_wide(axes: Axes, values: np.ndarray) -> None:
    if values.min() > 0 and values.max() > 30 * values.min():
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")


def overlaid_costs(
    curves: Sequence[tuple[str, Sequence[float], Sequence[float]]], xlabel: str
) -> Figure:
    """Curves of (name, x, J) on one plot. One that runs away leaves by the top."""
    axes = canvas(9, 3.8, xlabel=xlabel, ylabel="cost J")
    lines = [
        axes.plot(x, costs, linewidth=1.3, marker="." if len(x) < 30 else None)[0]
        for _, x, costs in curves
    ]
    costs = np.concatenate([costs for _, _, costs in curves])
    costs = costs[costs <= 1.5 * max(costs[0] for _, _, costs in curves)]
    if len(costs) and np.ptp(costs):
        log_if_wide(axes, costs)
        pad = 0.2 * costs.min() if axes.get_yscale() == "log" else 0.05 * np.ptp(costs)
        axes.set_ylim(costs.min() - pad, costs.max() * 1.05 + pad)
    axes.figure.legend(lines, [label(name, 48) for name, _, _ in curves], loc="outside right upper")
    return axes.figure


def cost_plots(result: FitResult) -> list[Figure]:
    axes = canvas(xlabel="pass over the data", ylabel="cost")
    costs, errors = np.array(result.costs), result.validation_errors
    axes.plot(costs, marker="." if len(costs) < 60 else None, label="J on training rows")
    if errors:
        axes.plot(range(1, len(errors) + 1), errors, label="validation error")
    log_if_wide(axes, costs)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()
    if len(result.trace) < 2:
        return [axes.figure]
    trace = canvas(xlabel="rows seen", ylabel=f"mean cost of {TRACE_ROWS:,} rows, before updates")
    trace.plot(TRACE_ROWS * np.arange(1, len(result.trace) + 1), result.trace, linewidth=1)
    return [axes.figure, trace.figure]


def gallery(
    rows: np.ndarray, shape: Sequence[int], titles: Sequence[str], signed: bool = False
) -> Figure:
    """Each row as an image. Signed ones are stretched, with 0 in the middle of the scale."""
    lines = -(-len(rows) // _ACROSS)
    # One set of axes, in units of an image's side: one for each image is slow to lay out.
    wide, high = (side / max(shape[:2]) for side in (shape[1], shape[0]))
    across, down = 1.1, high + 0.22 + 0.15 * max((title.count("\n") for title in titles), default=0)
    figure = Figure(figsize=(9.6, 9.6 * lines * down / (_ACROSS * across)))
    axes, colours = figure.add_axes((0, 0, 1, 1)), "RdBu_r" if signed else "gray"
    for index, (row, title) in enumerate(zip(rows, titles, strict=True)):
        row = 0.5 + row / (2 * np.abs(row).max()) if signed else row.clip(0, 1)
        image = row.reshape(*shape[:2], -1)
        image = image[:, :, :3] if image.shape[2] >= 3 else image[:, :, 0]
        x, y = (index % _ACROSS + 0.5) * across, (index // _ACROSS + 1) * down - 0.03
        extent = x - wide / 2, x + wide / 2, y, y - high
        axes.imshow(image, cmap=colours, vmin=0, vmax=1, interpolation="none", extent=extent)
        axes.text(x, y - high - 0.02, title, size=8, ha="center", va="bottom")
    axes.set(xlim=(0, _ACROSS * across), ylim=(lines * down, 0))
    axes.set_axis_off()
    return figure


def groups(
    points: np.ndarray, group: np.ndarray, names: Sequence[object], axis_names: Sequence[str]
) -> Any:
    """Axes with two-column points, coloured by group."""
    axes = canvas(6, 4.4, xlabel=label(axis_names[0]), ylabel=label(axis_names[1]))
    colours = [f"C{k}" for k in group]
    axes.scatter(*points.T, c=colours, **DOTS)
    if 1 < len(names) <= 10:
        handles = [axes.scatter([], [], color=f"C{k}", s=16) for k in range(len(names))]
        axes.figure.legend(handles, [label(name) for name in names], loc="outside right upper")
    return axes


def save_online_plot(
    path: Path, costs: list[tuple[int, float]], prices: list[tuple[int, float]]
) -> None:
    """Both are by the number of rows seen. `prices` is empty except in the price experiment."""
    with house_style():
        figure = Figure(figsize=(9.6 if prices else 4.8, 3.4), layout="constrained")
        cost, *others = figure.subplots(1, 2 if prices else 1, squeeze=False)[0]
        cost.plot(*zip(*costs, strict=True))
        cost.set(xlabel="rows seen", ylabel=f"mean cost of the last {TRACE_ROWS:,} rows")
        for axes in others:
            seen, learned = np.array(prices).T
            axes.plot(seen, indifferent_price(seen), color="0.5", label="true")
            axes.plot(seen, learned, label="learned")
            axes.set(xlabel="rows seen", ylabel="price at which half buy", ylim=(20, 100))
            axes.legend()
        with writing(path) as file:
            figure.savefig(file, format="png", dpi=120)
