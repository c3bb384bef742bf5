"""The course's formulas, hidden units and sliding window, drawn from the models' own values."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product

import numpy as np
import torch
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.lib.stride_tricks import sliding_window_view

from thetalab.course.plots.canvas import panels, picture
from thetalab.errors import UserError
from thetalab.estimators.base import Estimator
from thetalab.models import SVM, logistic
from thetalab.models.kernels import make_kernel
from thetalab.report.plots import over_plane

_ZERO_TO_ONE = LinearSegmentedColormap.from_list("", ["#9cc3e4", "white", "#fbbf86"])

MOST_UNITS = 12


@picture
def sigmoid() -> Figure:
    """g(z), and what the log loss charges for h = g(z) under each label.

    Examples:
        >>> picture = sigmoid()
    """
    figure, (left, right) = panels(["the sigmoid", "the log loss"], 3.5, 2.7)
    z = torch.linspace(-7, 7, 281)[:, None]
    left.plot(z, logistic.sigmoid(z), "k")
    left.plot([-7, 0, 0], [0.5, 0.5, 0], ":", color="0.5")
    left.set(xlabel="z", ylabel="h = g(z)", xlim=(-7, 7), ylim=(0, 1.03), yticks=[0, 0.5, 1])
    for y in (0, 1):
        loss = logistic.log_loss(z, torch.full([len(z)], y))
        right.plot(logistic.sigmoid(z), loss, label=f"y = {y}")
    right.set(xlabel="h", ylabel="loss", ylim=(0, 5))
    right.legend(loc="upper center")
    return figure


@picture
def losses() -> Figure:
    """The log loss beside the SVM's cost₁ and cost₀.

    Examples:
        >>> picture = losses()
    """
    figure, each = panels(["y = 1", "y = 0"], 3.5, 2.6)
    z, svm = torch.linspace(-3, 3, 121)[:, None], SVM(1)
    svm.load_state_dict(svm.state_dict() | {"weight": torch.ones(1, 1)})  # so that its output is z
    for axes, y, name in zip(each, (1, 0), ("cost₁", "cost₀"), strict=True):
        labels = torch.full([len(z)], y)
        axes.plot(z, logistic.log_loss(z, labels), "--", color="0.4", label="log loss")
        axes.plot(z, svm.loss(z, labels).detach(), color=f"C{y}", linewidth=2, label=name)
        axes.set(xlabel="z", ylabel="loss" * y)
        axes.legend(loc="upper center")
    return figure


@picture
def gates(functions: Mapping[str, Callable[[np.ndarray], np.ndarray]]) -> Figure:
    """Logic gates, read off at the four corners.

    Args:
        functions: By title. Each takes rows (x₁, x₂), (m, 2), to values from 0 to 1, (m,).

    Examples:
        >>> picture = gates({"AND": lambda x: 1 / (1 + np.exp(30 - 20 * x.sum(1)))})
    """
    figure, each = panels(functions, 2.3, 2.4)
    corners = np.array([*product((0.0, 1.0), repeat=2)])
    for axes, function in zip(each, functions.values(), strict=True):
        plane = over_plane(function, 1.4 * corners - 0.2)
        axes.contourf(*plane, np.linspace(-1e-6, 1 + 1e-6, 12), cmap=_ZERO_TO_ONE)
        for (across, up), value in zip(corners, function(corners), strict=True):
            box = {"boxstyle": "circle", "facecolor": "w"}
            axes.text(across, up, f"{round(value, 1):g}", ha="center", va="center", bbox=box)
        axes.set(xlabel="x₁", xticks=[0, 1], yticks=[0, 1], aspect=1)
    each[0].set_ylabel("x₂")
    return figure


@picture
def similarity(
    landmarks: Sequence[Sequence[float]],
    sigmas: Sequence[float],
    theta: Sequence[float] | None = None,
) -> Figure:
    """The Gaussian similarity to the nearest landmark.

    Args:
        landmarks: Points of two features, (L, 2).
        sigmas: Values of σ, each of which gets a panel.
        theta: (L + 1,). A line marks where θ₀ + θ₁f₁ + θ₂f₂ + … is 0.

    Examples:
        >>> picture = similarity([(0, 0), (2, 1)], sigmas=[0.5, 1], theta=[-0.5, 1, 1])
    """
    points = np.array(landmarks, dtype=float)
    if points.shape[1:] != (2,) or (theta is not None and len(theta) != len(points) + 1):
        raise UserError("Give landmarks as pairs, and theta as θ₀ and a weight for each of them.")
    figure, each = panels([f"σ = {sigma:g}" for sigma in sigmas], 2.9, 2.8)
    reach = np.ptp(points, axis=0).max() / 2 + 1.5 * max(sigmas)
    window = (points.min(0) + points.max(0)) / 2 + [[-reach], [reach]]
    across, up, _ = over_plane(lambda rows: rows[:, 0], window)
    grid = torch.tensor(np.c_[across.ravel(), up.ravel()])
    for axes, sigma in zip(each, sigmas, strict=True):
        f = make_kernel("gaussian", sigma=sigma).against(torch.tensor(points))(grid).numpy()
        f = f.reshape(*up.shape, -1)
        shading = axes.contourf(across, up, f.max(2), np.linspace(0, 1, 11), cmap="Oranges")
        if theta is not None:
            axes.contour(across, up, theta[0] + f @ theta[1:], [0], colors="C0", linewidths=1.8)
        for number, point in enumerate(points, start=1):
            box = {"boxstyle": "circle,pad=0.1", "facecolor": "w", "linewidth": 0}
            axes.annotate(str(number), point, ha="center", va="center", size=7, bbox=box)
        axes.set(xlabel="x₁", aspect=1)
    each[0].set_ylabel("x₂")
    figure.colorbar(shading, ax=each, label="similarity", ticks=[0, 0.5, 1], shrink=0.8)
    return figure


@picture
def hidden_units(networks: Mapping[str, Estimator], shape: tuple[int, int] = (8, 8)) -> Figure:
    """A line for each network: its first hidden units' weights, laid out as the pixels are.

    Args:
        networks: Fitted MLP estimators by title.
        shape: The height and width of their pictures.

    Examples:
        >>> from sklearn.datasets import load_digits
        >>> from thetalab import MLPClassifier
        >>> X, y = load_digits(n_class=3, return_X_y=True)
        >>> picture = hidden_units({"digits": MLPClassifier(12, max_iter=10).fit(X / 16, y)})
    """
    figure, each = panels(networks, 7.6, 1.05, across=1)
    for axes, network in zip(each, networks.values(), strict=True):
        weights = network.module_.get_parameter("weights.0").detach().cpu().numpy()[:MOST_UNITS]
        tiles = np.pad(
            weights.reshape(-1, *shape), [(0, 0), (0, 0), (0, 1)], constant_values=np.nan
        )
        most = np.quantile(abs(weights), 0.99) or 1
        axes.imshow(np.concatenate(tiles, axis=1), cmap="RdBu_r", vmin=-most, vmax=most)
        axes.set_axis_off()
    return figure


@picture
def sliding_window(
    strip: np.ndarray, width: int, score: Callable[[np.ndarray], np.ndarray]
) -> Figure:
    """A window's score at each place along a grey strip, with a box at each peak above a half.

    Args:
        strip: The picture, (height, length).
        width: That of the window, in pixels.
        score: Takes the windows as rows of pixels, (m, height · width), to their scores, (m,).

    Examples:
        >>> picture = sliding_window(np.eye(8, 40, 12), 8, lambda rows: rows.sum(1) / 8)
    """
    windows = sliding_window_view(strip, (len(strip), width))[0]
    scores = score(windows.reshape(len(windows), -1))
    rivals = sliding_window_view(np.pad(scores, width // 2), width // 2 * 2 + 1).max(1)
    figure = Figure(figsize=(7.6, 2.3), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=[1, 1.3])
    above.imshow(strip, cmap="gray_r", aspect="auto")
    above.set_axis_off()
    for left in np.flatnonzero((scores > 0.5) & (scores == rivals)):
        box = Rectangle(
            (left - 0.5, -0.5), width, len(strip), fill=False, color="C1", linewidth=1.5
        )
        above.add_patch(box).set_clip_on(False)
    below.plot(np.arange(len(scores)) + (width - 1) / 2, scores, marker=".")
    below.axhline(0.5, color="0.5", linestyle=":")
    below.set(xlabel="middle of the window, in pixels", ylabel="score", ylim=(-0.05, 1.05))
    return figure
