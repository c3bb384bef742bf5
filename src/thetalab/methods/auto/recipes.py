"""The candidates that model=auto tries, and how each is named and trained alone."""

import math

import torch
from torch.nn import functional as F

from thetalab.diagnostics.changes import Changes
from thetalab.linalg.moments import column_moments
from thetalab.linalg.products import column_sums
from thetalab.methods.auto.model import FAMILIES, Recipe
from thetalab.models.ensemble import MEMBERS
from thetalab.optim import Rows

_FEW_ROWS = 8000
#: For so many rows, a network sees about twice as many in all as it would unasked.
_LONGER, _ROWS_SEEN = range(_FEW_ROWS, 20_000), 280_000
_L2 = (0.03, 1.0, 10.0, 100.0)
_L1 = (0.05, 0.01)  # shares of the λ₁ that would leave no weight
_C_AND_WIDTH = ((0.3, 1.0), (3.0, 1.0), (1.0, 0.5))


def ridges(classes: bool, ramps: bool, log: bool) -> list[Recipe]:
    name = "logistic" if classes else "linear"
    return [Recipe(name, {"l2": l2}, ramps, log) for l2 in _L2[ramps:]]


def lassos(rows: Rows, n_classes: int | None, log: bool) -> list[Recipe]:
    assert rows.y is not None
    y = F.one_hot(rows.y, n_classes) if n_classes else (rows.y.log() if log else rows.y)[:, None]
    y, weight = y.to(rows.x.dtype), rows.weighted(torch.ones(len(rows), dtype=rows.x.dtype))
    errors = weight[:, None] * (y - weight @ y / weight.sum())
    most = float(column_sums(errors, rows.x).abs().max())
    name = "logistic" if n_classes else "linear"
    return [Recipe(name, {"l1": _rounded(most * share), "l2": 0.01}, log=log) for share in _L1]


def machines(rows: Rows) -> list[Recipe]:
    sigma = math.sqrt(column_moments(rows.x, rows.weight)[1].sum() / 2) or 1.0
    return [
        Recipe(
            "svm",
            {
                "kernel": "gaussian",
                "loss": "squared_hinge",
                "C": c,
                "sigma": _rounded(sigma * width),
            },
        )
        for c, width in _C_AND_WIDTH
    ]


def network(rows: int, has_folds: bool, ramps: bool, log: bool) -> Recipe:
    epochs = math.ceil(_ROWS_SEEN / rows) if rows in _LONGER else None
    return Recipe("mlp", {"members": _members(rows, has_folds)}, ramps, log, epochs)


def smooth_network(rows: int, has_folds: bool) -> Recipe:
    """With no ramps and one more layer, it errs otherwise than `network` does."""
    return Recipe("mlp", {"members": _members(rows, has_folds), "hidden_layer_sizes": [64, 64, 64]})


def _members(rows: int, has_folds: bool) -> int:
    """Where rows are few, as many members again leave out none of them."""
    return MEMBERS * (2 if has_folds and rows <= _FEW_ROWS else 1)


def network_on_pixels() -> Recipe:
    return Recipe("mlp", {"members": 1})


def convolutional(image_shape: list[int] | None) -> Recipe:
    return Recipe("cnn", {"image_shape": image_shape})


def complexity(recipe: Recipe) -> tuple[int, bool, bool]:
    """Lower is simpler to explain."""
    family = "linear" if recipe.model == "logistic" else recipe.model
    return FAMILIES.index(family), recipe.ramps, recipe.log


def as_changes(recipe: Recipe, bins: int) -> Changes:
    """What `thetalab train` takes to fit this candidate alone."""
    options = {f"model.{k}": v for k, v in recipe.options.items() if k != "image_shape"}
    options |= {"optimizer.max_iter": recipe.epochs} if recipe.epochs else {}
    has_bins_unasked = recipe.options.get("members", 1) > 1
    if bins and recipe.ramps != has_bins_unasked:
        options["features.bins"] = bins * recipe.ramps
    return (
        {"model": recipe.model} | options | ({"data.target_transform": "log"} if recipe.log else {})
    )


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
