"""Finding columns that give the target away."""

import numpy as np

from thetalab.data.columns.base import Column
from thetalab.data.columns.categories import Category
from thetalab.data.columns.numbers import Quantity
from thetalab.data.encoder import Encoder, Part
from thetalab.data.table import Matrix, Table
from thetalab.data.wording import quoted

SAMPLE, FEWEST_ROWS = 5000, 8


def giveaways(table: Table, encoder: Encoder, blocks: list[Matrix], train: Part) -> None:
    """Point out each column that is the target in other units or under other labels."""
    if train.y is None or len(train.y) < FEWEST_ROWS:
        return
    step = -(-len(train.y) // SAMPLE)
    rows, y = train.rows[::step], train.y[::step]
    for column, block in zip(encoder.columns, blocks, strict=True):
        if _is_copy(column, block, rows, y, encoder.classes is not None):
            table.note(
                f"{quoted(column.name)} is a copy of the target {quoted(encoder.target)}, perhaps "
                "in other units or words, so the scores will flatter the model. Add it to "
                "data.drop unless it is known before the target is."
            )


def _is_copy(column: Column, block: Matrix, rows: np.ndarray, y: np.ndarray, classes: bool) -> bool:
    if isinstance(column, Category):
        values = block[rows] @ np.arange(1.0, block.shape[1] + 1)
    elif isinstance(column, Quantity) and len(column.value_names()) == 1:
        values = block[rows, 0]
    else:
        return False
    if values.min() == values.max() or y.min() == y.max():
        return False
    if np.mean(values == y) > 0.9 and not classes and np.mean(y == np.median(y)) < 0.5:
        return True  # a copy with some gaps filled in
    if classes or isinstance(column, Category):
        count = len(np.unique(y))
        if count > len(y) / 2 or len(np.unique(values)) != count:
            return False
        return len(np.unique(values + 1j * y)) == count
    return bool(abs(np.corrcoef(values / abs(values).max(), y / abs(y).max())[0, 1]) > 1 - 1e-9)
