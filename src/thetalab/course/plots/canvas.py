"""A figure that shows itself in a notebook, and makes a small file."""

import io
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from thetalab.files import writing
from thetalab.report.plots import house_style

P = ParamSpec("P")


@dataclass
class Picture:
    """A plot that shows itself in a notebook.

    Args:
        figure: The matplotlib figure.

    Examples:
        >>> from thetalab.course import plots
        >>> plots.sigmoid().save("sigmoid.png")
    """

    figure: Figure

    def png(self) -> bytes:
        """With a palette, which makes it a third of the size."""
        with house_style():
            self.figure.savefig(full := io.BytesIO(), format="png", dpi=100)
        reduced = Image.open(full).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
        reduced.save(small := io.BytesIO(), "PNG", optimize=True)
        return small.getvalue()

    _repr_png_ = png

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a PNG file. `figure.savefig` writes other formats."""
        with writing(Path(path)) as file:
            file.write(self.png())


def picture(draw: Callable[P, Figure]) -> Callable[P, Picture]:
    """Have a function draw in the house style, and return a Picture."""

    @wraps(draw)
    def styled(*arguments: P.args, **options: P.kwargs) -> Picture:
        with house_style():
            return Picture(draw(*arguments, **options))

    return styled


def panels(
    titles: Iterable[str], width: float = 2.8, height: float = 2.8, across: int = 4
) -> tuple[Figure, list[Axes]]:
    """One panel of this size for each title, so many to a line. A lone panel is larger."""
    titles = list(titles)
    lines, across = -(-len(titles) // across), min(across, len(titles))
    zoom = 1.35 if len(titles) == 1 else 1
    figure = Figure(figsize=(zoom * width * across, zoom * height * lines), layout="constrained")
    return figure, [
        figure.add_subplot(lines, across, place, title=title)
        for place, title in enumerate(titles, start=1)
    ]


def dots(axes: Axes, points: np.ndarray, **style: Any) -> None:
    """Rows of two columns, with any of `scatter`'s options."""
    axes.scatter(points[:, 0], points[:, 1], **style)
