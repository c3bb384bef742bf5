"""Weights for rows and for classes."""

import numpy as np

from thetalab.data.columns.numerals import read_numbers
from thetalab.data.table import Table
from thetalab.data.target import Target
from thetalab.data.wording import listing, quoted
from thetalab.errors import UserError


def read_weights(table: Table, name: str) -> np.ndarray:
    weights = read_numbers(table, name)
    if (invalid := ~(weights >= 0)).any():
        raise table.fault(name, int(invalid.argmax()), "is not a weight, which must be 0 or more.")
    return weights


def weights_of_classes(
    y: np.ndarray | None,
    weight: np.ndarray | None,
    target: Target | None,
    option: str | dict[str, float],
) -> np.ndarray:
    """What data.class_weight gives each class. Balanced classes have equal total weight."""
    if y is None or target is None or target.classes is None:
        raise UserError("data.class_weight needs a target with classes. Use data.weight for rows.")
    factors = np.ones(len(target.classes))
    if isinstance(option, str):
        totals = np.bincount(y, weight, minlength=len(factors))
        np.divide(totals.mean(), totals, out=factors, where=totals > 0)
    else:
        positions = target.positions(list(option), np.arange(len(option)))
        if (positions < 0).any():
            raise UserError(
                f"data.class_weight names {quoted(list(option)[positions.argmin()])}, "
                f"but the classes are {listing(target.classes, 30)}."
            )
        factors[positions] = list(option.values())
    return factors
