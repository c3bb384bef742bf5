"""The error of a central difference against its step: a V if the gradient is right."""

from pathlib import Path
from typing import NamedTuple

from thetalab.errors import UserError


class Curve(NamedTuple):
    label: str
    steps: list[float]
    errors: list[float]


def save_plot(curves: list[Curve], tolerance: float, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.set(xscale="log", yscale="log", xlabel="step ε", ylabel="relative error")
    axes.set_title("A right gradient makes a V; a wrong one levels off")
    lines = [axes.plot(curve.steps, curve.errors, marker=".")[0] for curve in curves]
    lines.append(axes.axhline(tolerance, color="grey", linestyle="--"))
    if not curves:
        axes.set(xlim=(1e-12, 1), ylim=(1e-12, 1), title="Nothing could be compared")
    labels = [*(curve.label for curve in curves), "tolerance"]
    for text in figure.legend(lines, labels, loc="outside right upper").get_texts():
        text.set_parse_math(False)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot save the plot as {path}: {error}. Choose another path.") from error
