"""The flagged rows: which they are, and what is unusual in each."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from scipy import sparse

from thetalab.data import Table
from thetalab.data.columns.base import Column
from thetalab.data.columns.categories import Category
from thetalab.data.columns.cells import as_text
from thetalab.data.columns.dates import Date
from thetalab.data.columns.numbers import Boolean, Quantity
from thetalab.data.describe import feature_spans, figure, in_words, percent
from thetalab.data.table import Matrix
from thetalab.linalg.moments import column_spreads, row_blocks
from thetalab.optim.rows import as_matrix
from thetalab.tasks.pipeline import Pipeline

MOST_BLAMED = 3
USUAL = (0.025, 0.975)


def fields(ids: Sequence[str]) -> list[str]:
    """The names of a flagged row's values. As in `predict`, an id gives way to a result's name."""
    own = ["row", "log_density", "responsible", "unusual"]
    return [*own[:-1], *(f"input {n}" if n in ("part", *own) else n for n in ids), own[-1]]


def is_flagged(pipeline: Pipeline, scores: np.ndarray) -> np.ndarray:
    return scores < float(pipeline.model.get_buffer("threshold"))


def responsible(pipeline: Pipeline, x: Matrix) -> list[str]:
    """For each row, the few features that add most to its distance, the largest first."""
    names = pipeline.features.output_names(pipeline.encoder.feature_names)
    blamed = _blamed(x, len(names), lambda rows: pipeline.apply("contributions", rows))
    return ["; ".join(names[j] for j in row) for row in blamed]


def _blamed(x: Matrix, width: int, parts_of: Callable[[Matrix], np.ndarray]) -> Iterator[list[int]]:
    for rows in row_blocks(as_matrix(x), width) if x.shape[0] else ():
        parts = torch.from_numpy(parts_of(x[rows]))
        largest, places = parts.topk(min(MOST_BLAMED, parts.shape[1]))
        counts = (largest >= largest[:, :1] / 4).sum(1).tolist()
        yield from (row[:count] for row, count in zip(places.tolist(), counts, strict=True))


class Usual:
    """Normal rows, as features, beside which others are described."""

    def __init__(self, pipeline: Pipeline, x: Matrix) -> None:
        self.pipeline, self.x = pipeline, x
        spans = feature_spans(pipeline.encoder)
        self._owners = [
            (column, span) for column, span in spans for _ in range(span.start, span.stop)
        ]
        self._range = cache(lambda j: np.quantile(_dense(x[:, [j]]), USUAL))
        self._mean = cache(lambda j: float(x[:, [j]].mean()))

    def flagged(
        self, table: Table, x: Matrix, positions: np.ndarray, ids: Sequence[str]
    ) -> list[tuple[Any, ...]]:
        """The `fields` of each row that is flagged. A ready-made part may lack the ids."""
        scores = self.pipeline.apply("forward", x)
        rows = np.flatnonzero(is_flagged(self.pipeline, scores))
        x, table = x[rows], table.only([*ids, *self.pipeline.encoder.inputs]).take(rows)
        carried = [table[n].to_pylist() if table.find(n) else [None] * len(rows) for n in ids]
        found = (positions[rows] + 1).tolist(), scores[rows].tolist(), responsible(self.pipeline, x)
        return list(zip(*found, *carried, self._unusual(table, x), strict=True))

    def _unusual(self, table: Table, x: Matrix) -> list[str]:
        @cache
        def cells(start: int) -> Any:
            column = self._owners[start][0]
            if isinstance(column, Quantity):
                return column.values(table)
            return as_text(table[column.name]).to_pylist() if isinstance(column, Category) else None

        sentences = []
        for i, blamed in enumerate(_blamed(x, self.pipeline.features.width, self._parts)):
            row, clauses = _dense(x[[i]])[0], []
            for j in blamed:
                column, span = self._owners[j]
                own = cells(span.start)
                clauses.append(self._clause(column, span, j, row, None if own is None else own[i]))
            sentences.append("; ".join(dict.fromkeys(clauses)))
        return sentences

    def _parts(self, x: Matrix) -> np.ndarray:
        """Principal components are no columns of the user's, so there each column stands alone."""
        if self.pipeline.features.pca is None:
            return self.pipeline.apply("contributions", x)[:, : x.shape[1]]
        mean, spread = (moment.numpy() for moment in column_spreads(as_matrix(self.x), None))
        return np.square((_dense(x) - mean) / np.where(spread > 0, spread, 1))

    def _clause(self, column: Column, span: slice, j: int, row: np.ndarray, value: Any) -> str:
        if isinstance(column, Category):
            share = self._mean(span.start + int(row[span].argmax())) if row[span].any() else 0
            return f"{column.name} is {value or 'empty'} (in {percent(share)} of normal rows)"
        if isinstance(column, Boolean):
            share = self._mean(j) if row[j] else 1 - self._mean(j)
            return (
                f"{column.name} is {in_words(column, value)} (in {percent(share)} of normal rows)"
            )
        if isinstance(column, Date) and not column.with_days:
            wave = (j - span.start) // 2
            cycle = column.cycles[wave] if wave < len(column.cycles) else "year"
            return f"{column.name} is {in_words(column, value)} (an unusual time of the {cycle})"
        if isinstance(column, Quantity):
            name, j = column.name, span.start
            own, low, high = (in_words(column, v) for v in (value, *self._range(j)))
        else:
            name = self.pipeline.encoder.feature_names[j]
            own, low, high = map(figure, (row[j], *self._range(j)))
        usual = f"usually {low}" + f" to {high}" * (low != high)
        if self._range(j)[0] <= row[j] <= self._range(j)[1]:
            usual += ", but odd beside the other columns"
        return f"{name} is {own} ({usual})"


def _dense(x: Matrix) -> np.ndarray:
    return x.toarray() if sparse.issparse(x) else x
