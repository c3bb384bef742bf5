"""Which columns matter, and how the prediction moves with them.

Both ask what the model predicts for a row that has another row's value in one column.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, islice, pairwise

import numpy as np
from scipy import sparse

from thetalab.data import Dataset, Part, Table, read_numbers
from thetalab.data.columns.base import Column
from thetalab.data.columns.categories import Category
from thetalab.data.columns.dates import Date
from thetalab.data.columns.derived import Derived
from thetalab.data.columns.numbers import Boolean, Quantity
from thetalab.data.encoder import take
from thetalab.data.table import Matrix
from thetalab.runs.summary import row_count
from thetalab.tasks import Pipeline
from thetalab.tasks.classification import class_scores, score_method
from thetalab.tasks.measures import Measure

MOST_PLOTTED = 4
_MOST_SHUFFLES, _MOST_DRAWS, _FEWEST_DRAWS, _FINALISTS = 10, 4000, 16, 20
_POINTS, _MOST_BARS, _MOST_AVERAGED = 16, 8, 200
_FREE_WORK = 4e7  # values that any run can afford to pass through its model


@dataclass
class Importance:
    column: str
    #: The rise in error when the column is shuffled, and its standard error.
    importance: float
    uncertainty: float


@dataclass
class Dependence:
    """The mean prediction, (values, outputs), if every row had each of these values."""

    column: str
    values: np.ndarray
    predicted: np.ndarray


@dataclass
class Explanation:
    #: The rows that it is about, and the error that rises.
    part: str
    error: str
    #: The most important first.
    columns: list[Importance]
    dependences: list[Dependence]


def explain(pipeline: Pipeline, dataset: Dataset, seed: int) -> Explanation | None:
    """None where the rows have no named columns. The work is bounded, and the same every time."""
    encoder = pipeline.encoder
    if not encoder.inputs or encoder.whole_row:
        return None
    name = next(name for name in ("val", "test", "train") if name in dataset.parts)
    part = dataset.scored_parts[name]
    if part.weight is not None and not part.weight.any():
        return None
    swaps = _Swaps(pipeline, part, dataset.tables.get(name), is_validation=name == "val")
    measure, random = _measure(pipeline, part), np.random.default_rng(seed)
    # A run reads, fits and scores all its rows, so predicting half as many adds little to it.
    allowed = max(
        _FREE_WORK / _row_work(pipeline, part), sum(map(row_count, dataset.parts.values())) / 2
    )

    most = min(_MOST_DRAWS, _MOST_SHUFFLES * len(part.rows))
    draws = int(np.clip(0.5 * allowed / len(swaps.names), _FEWEST_DRAWS, max(most, _FEWEST_DRAWS)))
    found = _ranked(list(swaps.importances(swaps.names, measure, draws, random)))
    if (more := min(most, int(0.35 * allowed / _FINALISTS))) > draws:
        finalists = [entry.column for entry in found[:_FINALISTS]]
        found = _ranked([*swaps.importances(finalists, measure, more, random), *found[_FINALISTS:]])

    count = int(np.clip(0.15 * allowed / (MOST_PLOTTED * _POINTS), 8, _MOST_AVERAGED))
    rows = random.permutation(len(part.rows))[:count]
    matter = [entry.column for entry in found[: 2 * MOST_PLOTTED] if entry.importance > 0]
    curves = filter(None, (swaps.dependence(column, rows) for column in matter))
    return Explanation(name, measure.label, found, [*islice(curves, MOST_PLOTTED)])


def _measure(pipeline: Pipeline, part: Part) -> Measure:
    """Of scores, which a column moves even where it changes no decision."""
    metric = None
    if pipeline.encoder.classes:
        metric = "log_loss" if score_method(pipeline.model) == "probabilities" else "roc_auc"
    return Measure.named(metric, part, pipeline.encoder)


def _row_work(pipeline: Pipeline, part: Part) -> float:
    """About what a prediction costs, in values moved. A multiplication costs a thirtieth."""
    model, x = pipeline.model, pipeline.rows(take(part, slice(8))).x
    density = part.x.nnz / np.prod(part.x.shape) if sparse.issparse(part.x) else 1
    held = sum(tensor.numel() for tensor in model.state_dict().values())
    return density * (pipeline.features.width + held / 30) + model.working_width(x)


def _ranked(found: list[Importance]) -> list[Importance]:
    return sorted(found, key=lambda entry: -np.nan_to_num(entry.importance))


class _Swaps:
    """Encoded rows, any of which can take another's value of an original column.

    A derived column follows its sources where their `cells` are known, and else stands alone.
    """

    def __init__(
        self, pipeline: Pipeline, part: Part, cells: Table | None, is_validation: bool
    ) -> None:
        self.pipeline, self.part, self.is_validation = pipeline, part, is_validation
        self.cells = cells and replace(cells, notes=[])
        columns = pipeline.encoder.columns
        starts = accumulate((len(column.scalable()) for column in columns), initial=0)
        #: By original column, the encoder's columns that read it, with their features' places.
        self.readers: dict[str, list[tuple[Column, slice]]] = {}
        for column, (start, stop) in zip(columns, pairwise(starts), strict=True):
            for name in dict.fromkeys(column.sources() if cells else [column.name]):
                self.readers.setdefault(name, []).append((column, slice(start, stop)))
        self.names = list(self.readers)

    def importances(
        self, names: list[str], measure: Measure, draws: int, random: np.random.Generator
    ) -> Iterator[Importance]:
        """Few rows are shuffled several times over, and of many a sample is."""
        m = len(self.part.rows)
        rows, donors = (
            np.concatenate([random.permutation(m) for _ in range(max(draws // m, 1))])[:draws]
            for _ in range(2)
        )
        drawn = take(self.part, rows)
        judge = self._judge(drawn)
        before = measure.errors(_outputs(judge, drawn.x), drawn, rows)
        for name in names:
            after = measure.errors(_outputs(judge, self._swapped(name, rows, donors)), drawn, rows)
            yield Importance(name, after.value - before.value, after.uncertainty(before))

    def dependence(self, name: str, rows: np.ndarray) -> Dependence | None:
        if (found := self._typical(name)) is None or len(found[0]) < 2:
            return None
        donors, values = found
        tiled = np.tile(rows, len(donors))
        x = self._swapped(name, tiled, donors.repeat(len(rows)))
        predicted = _outputs(self._judge(take(self.part, tiled)), x)
        return Dependence(name, values, predicted.reshape(len(donors), len(rows), -1).mean(1))

    def _judge(self, rows: Part) -> Pipeline:
        return self.pipeline.out_of_fold(rows) if self.is_validation else self.pipeline

    def _swapped(self, name: str, rows: np.ndarray, donors: np.ndarray) -> Matrix:
        x = self.part.x[rows]
        for column, place in self.readers[name]:
            if self.cells and isinstance(column, Derived):
                cells = self.cells.take(rows)
                cells.columns[cells.resolve(name)] = self.cells[name].take(donors)
                block = column.encode(cells)
            else:
                block = self.part.x[donors, place]
            if sparse.issparse(x):
                pieces = x[:, : place.start], sparse.csr_matrix(block), x[:, place.stop :]
                x = sparse.hstack(pieces, format="csr")
            else:
                x[:, place] = block
        return x

    def _typical(self, name: str) -> tuple[np.ndarray, np.ndarray] | None:
        """Rows with the column's commonest categories or its quantiles, and those values."""
        column, place = self.readers[name][0]
        rows = np.arange(0, len(self.part.rows), len(self.part.rows) // _MOST_DRAWS + 1)
        block = self.part.x[rows, place]
        if isinstance(column, Category):
            rows, codes = rows[(found := (block == 1).nonzero())[0]], found[1]
            seen, first, counts = np.unique(codes, return_index=True, return_counts=True)
            common = np.sort(np.argsort(-counts, kind="stable")[:_MOST_BARS])
            labels = [label[len(name) + 1 :] for label in column.feature_names()]
            return rows[first[common]], np.array(labels)[seen[common]]
        if not isinstance(column, Quantity):
            return None
        if column.name != name and isinstance(column, Derived) and self.cells:
            mark = next(factor.decimal for factor in column.factors if factor.column == name)
            values = read_numbers(self.cells.take(rows), name, mark)
        else:
            block = block.toarray() if sparse.issparse(block) else block
            values = np.where(column.marks_gaps & (block[:, -1] == 1), np.nan, block[:, 0])
        order = values.argsort()[: np.count_nonzero(~np.isnan(values))]
        if not len(order) or (isinstance(column, Date) and not column.with_days):
            return None
        spread = order[np.rint(np.linspace(0.02, 0.98, _POINTS) * (len(order) - 1)).astype(int)]
        spread = spread if np.ptp(values[spread]) else order[[0, -1]]
        values, first = np.unique(values[spread], return_index=True)
        if isinstance(column, Boolean):
            values = np.where(values > 0, "yes", "no")
        return rows[spread[first]], as_dates(values) if isinstance(column, Date) else values


def as_dates(days: np.ndarray) -> np.ndarray:
    return np.rint(days * 86_400).astype("datetime64[s]")


def _outputs(pipeline: Pipeline, x: Matrix) -> np.ndarray:
    return class_scores(pipeline, x) if pipeline.encoder.classes else pipeline.predict(x)
