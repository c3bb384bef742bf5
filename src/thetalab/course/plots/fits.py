"""Gradient descent at work, and fitted models over their rows. Models are given by name."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.base import clone

from thetalab import tasks
from thetalab.course.plots.canvas import dots, panels, picture
from thetalab.data import DataOptions
from thetalab.data.dataset import dataset_of
from thetalab.data.readers.arrays import from_array
from thetalab.diagnostics.descent import landscape
from thetalab.errors import UserError
from thetalab.estimators.base import Estimator
from thetalab.features import FeatureOptions
from thetalab.optim import OptimizerOptions
from thetalab.report.descent import contour_plot
from thetalab.report.plots import over_plane, overlaid_costs, span

#: X and y.
Labelled = tuple[np.ndarray, np.ndarray]
#: Behind the rows of class 0 and of class 1.
SHADES = ("#dbe9f6", "#fde6cf")
_ERROR = "error, ½ mean (h − y)²"


class Predictor(Protocol):
    """An estimator, or a pipeline that ends in one."""

    def fit(self, x: np.ndarray, y: np.ndarray, /) -> Self: ...

    def predict(self, x: np.ndarray, /) -> np.ndarray: ...


@picture
def curves(
    x: np.ndarray, y: np.ndarray, models: Mapping[str, Predictor], val: Labelled | None = None
) -> Figure:
    """Each model's h(x), through rows of one feature.

    Args:
        x: The training rows, (m, 1).
        y: Their targets, (m,).
        models: Fitted regressions by title.
        val: Validation rows to draw too, as (x, y).

    Examples:
        >>> from thetalab import LinearRegression, course
        >>> X, y = course.load_data("ex1data1.txt")
        >>> picture = curves(X, y, {"a line": LinearRegression().fit(X, y)})
    """
    figure, each = panels(models, 3, 2.6)
    along = span(x if val is None else np.r_[x, val[0]], 300, margin=0.02)
    for axes, model in zip(each, models.values(), strict=True):
        axes.scatter(x, y, s=16, label="training")
        if val is not None:
            axes.scatter(
                val[0], val[1], s=14, facecolors="none", edgecolors="C1", label="validation"
            )
        axes.margins(y=0.15)
        axes.set(xlabel="x", ylim=axes.get_ylim())  # a polynomial's tails must not flatten the rows
        axes.plot(along, model.predict(along[:, None]), "k", linewidth=1.3)
    each[0].set_ylabel("y")
    if val is not None:
        each[0].legend(loc="upper left")
    return figure


@picture
def boundaries(
    x: np.ndarray, y: np.ndarray, models: Mapping[str, Predictor], margins: bool = True
) -> Figure:
    """Where each model predicts 0 and 1, over two features.

    Args:
        x: The rows, (m, 2).
        y: Their labels, 0 or 1, (m,).
        models: Fitted classifiers by title.
        margins: Whether an SVM also gets its margins and support vectors.

    Examples:
        >>> from thetalab import SVM, course
        >>> X, y = course.load_data("ex6data1.mat")
        >>> picture = boundaries(X, y, {"C = 1": SVM(C=1).fit(X, y)})
    """
    figure, each = panels(models)
    for axes, model in zip(each, models.values(), strict=True):
        h: Callable[[np.ndarray], np.ndarray] | None = getattr(model, "decision_function", None)
        plane = over_plane(h or model.predict, x)
        edge = 0 if h else 0.5
        axes.contourf(*plane, [-np.inf, edge, np.inf], colors=SHADES)
        axes.contour(*plane, [edge], colors="k", linewidths=1)
        size = 14 if len(x) < 150 else 7
        for value, marker in enumerate("o^"):
            dots(axes, x[y == value], s=size, marker=marker, label=f"y = {value}")
        if margins and (support := getattr(model, "support_", None)) is not None:
            axes.contour(*plane, [-1, 1], colors="k", linewidths=0.6, linestyles="dashed")
            dots(axes, x[support], s=70, facecolors="none", edgecolors="k", lw=0.6)
        axes.set(xlabel="x₁")
    each[0].set_ylabel("x₂")
    figure.legend(*each[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


@picture
def errors(train: Labelled, val: Labelled, models: Mapping[float, Predictor], name: str) -> Figure:
    """Training and validation error, by the value of an option.

    Args:
        train: The training rows, as (x, y).
        val: The validation rows, likewise.
        models: Fitted regressions by that value.
        name: The option's name, for the axis.

    Examples:
        >>> from thetalab import LinearRegression, course
        >>> train, val = (course.load_data("ex5data1.mat", part) for part in ("train", "val"))
        >>> models = {l2: LinearRegression(l2).fit(*train) for l2 in (0, 10, 100)}
        >>> picture = errors(train, val, models, "λ")
    """
    figure, (axes,) = panels([""], 4, 2.3)
    both = [[_error(model, *rows) for rows in (train, val)] for model in models.values()]
    _draw_errors(axes, range(len(models)), np.array(both))
    axes.set_xticks(range(len(models)), [f"{value:g}" for value in models])
    axes.set(xlabel=name, ylabel=_ERROR)
    axes.legend()
    return figure


@picture
def learning_curves(
    train: Labelled, val: Labelled, models: Mapping[str, Predictor], repeats: int = 7
) -> Figure:
    """Errors as regressions are fitted to more and more rows.

    Args:
        train: The training rows, as (x, y).
        val: The validation rows, likewise.
        models: Regressions by title. Copies of them are fitted.
        repeats: Each error is the median over this many random orders of the rows.

    Examples:
        >>> from thetalab import LinearRegression, course
        >>> train, val = (course.load_data("ex5data1.mat", part) for part in ("train", "val"))
        >>> picture = learning_curves(train, val, {"a line": LinearRegression()}, repeats=2)
    """
    figure, each = panels(models, 3.4, 2.8)
    (x, y), random = train, np.random.default_rng(0)
    sizes = np.unique(np.linspace(len(x) / 3, len(x), 5).round().astype(int))
    orders = [random.permutation(len(x)) for _ in range(repeats)]

    def fitted_errors(model: Predictor, rows: np.ndarray) -> list[float]:
        fitted = clone(model).fit(x[rows], y[rows])
        return [_error(fitted, x[rows], y[rows]), _error(fitted, *val)]

    for axes, model in zip(each, models.values(), strict=True):
        both = [[fitted_errors(model, order[:size]) for order in orders] for size in sizes]
        axes.sharey(each[0])
        _draw_errors(axes, sizes.tolist(), np.median(both, axis=1))
        axes.set_xlabel("training rows")
    each[0].set(ylabel=_ERROR, ylim=(np.var(y) / 500, 20 * np.var(y)))  # an exact fit has no log
    each[0].legend()
    return figure


def _error(model: Predictor, x: np.ndarray, y: np.ndarray) -> float:
    return float(np.mean((model.predict(x) - y) ** 2) / 2)


def _draw_errors(axes: Axes, along: Sequence[int], both: np.ndarray) -> None:
    axes.plot(along, both, marker=".", label=["training", "validation"])
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("")


@picture
def paths(
    x: np.ndarray,
    y: np.ndarray,
    optimizers: Sequence[str] = ("full_batch",),
    *,
    scales: Sequence[str] = ("none",),
    rates: Sequence[float] | None = None,
    passes: int = 30,
    batch_size: int | None = None,
) -> Figure:
    """J(θ₀, θ₁) of a line through the rows, and each optimizer's path at each rate.

    Args:
        x: The rows, (m, 1).
        y: Their targets, (m,).
        optimizers: Their names.
        scales: Values of `features.scale`, each of which gets a panel.
        rates: Learning rates. Without any, one that works is found.
        passes: The length of each path, in passes over the rows.
        batch_size: The rows in each update of a mini-batch optimizer.

    Examples:
        >>> from thetalab.course import load_data
        >>> picture = paths(*load_data("ex1data1.txt"), scales=["none", "standard"], passes=10)
    """
    if np.shape(x)[1:] != (1,):
        raise UserError("J can be drawn for two parameters only. Give X one column.")
    options, task = OptimizerOptions(max_iter=passes, batch_size=batch_size), "regression"
    dataset = dataset_of(from_array("X", x, y), DataOptions(split=[1, 0, 0]), "number", seed=0)
    jobs = [tasks.Job("linear", {}, options, features=FeatureOptions(scale)) for scale in scales]
    return contour_plot(
        [landscape(tasks.task_named(task), job, dataset, optimizers, rates) for job in jobs]
    )


@picture
def costs(models: Mapping[str, Estimator]) -> Figure:
    """J after each pass, for `models`: fitted estimators by name.

    Examples:
        >>> from thetalab import LogisticRegression, course
        >>> picture = costs({"newton": LogisticRegression().fit(*course.load_data("ex2data1.txt"))})
    """
    curves = [(name, model.result_.costs) for name, model in models.items()]
    figure = overlaid_costs([(name, range(len(j)), j) for name, j in curves], "pass over the data")
    figure.set_size_inches(6.4, 3.2)
    return figure
