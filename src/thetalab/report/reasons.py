"""The report's examples of `predict reasons=3`."""

from collections.abc import Iterator

import numpy as np

from thetalab.data.columns.base import Column
from thetalab.data.columns.categories import Category
from thetalab.data.columns.dates import Date
from thetalab.data.columns.numbers import Boolean, Derived, Number, Quantity
from thetalab.diagnostics.importance import as_dates
from thetalab.report.page import Section, Subject
from thetalab.report.tables import Grid
from thetalab.tasks import Task
from thetalab.tasks.background import dense_array
from thetalab.tasks.reasons import Reasons, with_value

#: The cost of a row grows with the square of the columns, and `train` should not wait for it.
_MOST_COLUMNS, _MOST_CANDIDATES = 100, 500


def why_these_rows(task: Task, saved: Subject) -> Iterator[Section]:
    """Of some held-out rows, those with the highest, the middle and the lowest output."""
    pipeline, (name, part) = saved.pipeline, saved.held_out()
    if pipeline.background is None or len(pipeline.encoder.columns) > _MOST_COLUMNS:
        return
    reasons = Reasons(task, pipeline, 3)
    x = part.x[:: len(part.rows) // _MOST_CANDIDATES + 1]
    which = reasons.explained(x)
    shown = reasons.game.outputs(x)[np.arange(len(which)), which]
    chosen = np.argsort(-shown, kind="stable")[[0, len(shown) // 2, -1]]
    x = x[chosen]

    def cells(column: Column, rows: np.ndarray) -> list[str]:
        block = dense_array(x[:, reasons.players.places[column.name]])
        return [_decoded(column, features) for features in block[rows]]

    words = reasons.sentences(x, cells).tolist()
    lines = zip(["high", "middle", "low"], shown[chosen], words, strict=True)
    header = ["row", "output", *(f"reason_{place + 1}" for place in range(len(words[0])))]
    text = (
        f"Three {name} rows, and the columns that moved each furthest from the average training "
        "row. They show what the model does, and not what causes what. thetalab predict reasons=3 "
        "gives them for any row."
    )
    yield Section("Why this row", text, table=Grid(header, [[k, v, *w] for k, v, w in lines]))


def _decoded(column: Column, features: np.ndarray) -> str:
    """The column, with its value where the features tell it: the cells are no longer at hand."""
    name, first = column.name, features[0]
    if isinstance(column, Quantity) and column.marks_missing and features[-1]:
        return with_value(name, "")
    if isinstance(column, Category) and features.max() == 1:
        return with_value(name, column.feature_names()[features.argmax()][len(name) + 1 :])
    if isinstance(column, Boolean):
        return with_value(name, "yes" if first else "no")
    if isinstance(column, Date) and column.with_days:
        return with_value(name, str(as_dates(first)).removesuffix("T00:00:00").replace("T", " "))
    return with_value(name, f"{first:.10g}") if isinstance(column, Number | Derived) else name
