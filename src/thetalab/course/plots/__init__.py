"""The lectures' pictures. Each function returns a `Picture`."""

from thetalab.course.plots.canvas import Picture, picture
from thetalab.course.plots.fits import boundaries, costs, curves, errors, learning_curves, paths
from thetalab.course.plots.functions import (
    gates,
    hidden_units,
    losses,
    sigmoid,
    similarity,
    sliding_window,
)
from thetalab.course.plots.unlabelled import density, kmeans_steps, projection, ratings
from thetalab.report.ceiling import ceiling_plot

ceilings = picture(ceiling_plot)
"""[ceiling_plot][thetalab.report.ceiling.ceiling_plot], as a `Picture`."""

__all__ = [
    "Picture",
    "boundaries",
    "ceilings",
    "costs",
    "curves",
    "density",
    "errors",
    "gates",
    "hidden_units",
    "kmeans_steps",
    "learning_curves",
    "losses",
    "paths",
    "projection",
    "ratings",
    "sigmoid",
    "similarity",
    "sliding_window",
]
