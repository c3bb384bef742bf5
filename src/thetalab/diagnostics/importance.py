"""Which columns matter, and how the prediction moves with them.

Both ask what the model predicts for a row that has another row's value in one column. A *draw* is
such a pair of a row and a donor.
"""

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa
from scipy import sparse

from thetalab.data import Dataset, Part, Table
from thetalab.data.columns.base import Column
from thetalab.data.columns.categories import Category
from thetalab.data.columns.dates import Date
from thetalab.data.columns.numbers import Boolean, Derived, Quantity
from thetalab.data.describe import feature_spans
from thetalab.data.encoder import take
from thetalab.data.stream import joined
from thetalab.data.table import Matrix, with_block
from thetalab.tasks import Pipeline
from thetalab.tasks.classification import class_scores, score_method
from thetalab.tasks.measures import Measure, RowErrors

#: The rows that are kept: fewer where they are wide, to hold about so many values.
_MOST_ROWS, _MOST_WIDE_ROWS, _MOST_VALUES = 2**16, 2**12, 2**24
_BATCH_VALUES = 2**20
_MOST_SCORES = 2**23  # rows or draws, × classes
MOST_PLOTTED = 4
_POINTS, _MOST_BARS, _MOST_AVERAGED = 16, 8, 200
#: The order of so many columns is settled, by so many standard errors.
_LEADERS, _MARGIN = 5, 3.0
#: A standard error is small enough at this share of the column's own figure, or of the greatest.
_PRECISE, _NEGLIGIBLE = 0.05, 0.002
_FEWEST_DRAWS, _FEW_DRAWS, _MOST_DRAWS = 32, 4096, 2**16
#: Values that pass through the model in a first look at all columns, and in repeated shuffles of
#: one. Neither limits the rows on which a close contest is decided.
_FIRST_WORK, _REPEAT_WORK = 2e8, 3e8


def unlearned_rows(
    dataset: Dataset, names: list[str], random: np.random.Generator
) -> tuple[Part, Table | None]:
    """The rows of these parts together, or a sample of very many, and their raw cells if known."""
    parts = [dataset.scored_parts[name] for name in names]
    most = np.clip(_MOST_VALUES / _width(parts[0].x), _MOST_WIDE_ROWS, _MOST_ROWS)
    most = min(most, _MOST_SCORES / len(dataset.encoder.classes or [0]))
    share = most / sum(len(part.rows) for part in parts)
    if share >= 1 and len(parts) == 1:
        return parts[0], dataset.tables.get(names[0])
    kept = [np.flatnonzero(random.random(len(part.rows)) < share) for part in parts]
    part = joined([take(part, rows) for part, rows in zip(parts, kept, strict=True)])
    if not dataset.tables:
        return part, None
    tables = [dataset.tables[name].take(rows) for name, rows in zip(names, kept, strict=True)]
    columns = {
        name: pa.chunked_array([c for table in tables for c in table[name].chunks], cells.type)
        for name, cells in tables[0].columns.items()
    }
    numbers = np.concatenate([table.row_numbers for table in tables])
    return part, replace(tables[0], columns=columns, row_numbers=numbers, weights=None)


def _width(x: Matrix) -> float:
    """The values that a row holds."""
    return max(x.nnz / x.shape[0], 1) if sparse.issparse(x) else x.shape[1]


class Swaps:
    """Encoded rows, any of which can take another's value of an original column.

    A derived column follows its sources where their `cells` are known, and else stands alone.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        part: Part,
        cells: Table | None,
        out_of_fold: bool,
        training_targets: np.ndarray,
    ) -> None:
        self.pipeline, self.part, self.out_of_fold = pipeline, part, out_of_fold
        self.cells = cells and replace(cells, notes=[])
        #: By original column, the encoder's columns that read it, with their features' places.
        self.readers: dict[str, list[tuple[Column, slice]]] = {}
        for column, place in feature_spans(pipeline.encoder):
            for name in dict.fromkeys(column.sources() if cells else [column.name]):
                self.readers.setdefault(name, []).append((column, place))
        self.names = list(self.readers)

        #: The least and greatest of a target that is a number, and a unit in which its errors can
        #: be squared without overflow.
        self.span: tuple[float, float] | None = None
        self.unit = 1.0
        if not pipeline.encoder.classes:
            targets = np.concatenate([training_targets, np.asarray(part.y)])
            self.span = float(targets.min()), float(targets.max())
            self.unit = self.span[1] - self.span[0] or 1.0
        self._signature = np.random.default_rng(0).uniform(1, 2, part.x.shape[1])
        rows = np.arange(len(part.rows))
        self.unchanged = self.outputs(None, rows, rows)

    def row_work(self) -> float:
        """About what a prediction costs, in values moved. A multiplication costs a thirtieth."""
        pipeline, part = self.pipeline, self.part
        model, x = pipeline.model, pipeline.rows(take(part, slice(8))).x
        held = sum(tensor.numel() for tensor in model.state_dict().values())
        density = _width(part.x) / part.x.shape[1]
        return density * (pipeline.features.width + held / 30) + model.working_width(x)

    def differ(self, name: str, rows: np.ndarray, donors: np.ndarray) -> np.ndarray:
        """Whether each swap may change its row."""
        if self.cells and any(isinstance(column, Derived) for column, _ in self.readers[name]):
            return rows != donors
        ((_, place),) = self.readers[name]
        values = self.part.x[:, place] @ self._signature[place]
        return values[rows] != values[donors]

    def outputs(self, name: str | None, rows: np.ndarray, donors: np.ndarray) -> np.ndarray:
        """The classes' scores or the predicted numbers, with the donors' values of this column.

        They are finite. A number stays within the targets' span, widened by its length each way.
        """
        step = max(int(_BATCH_VALUES / _width(self.part.x)), 64)
        batches = (slice(start, start + step) for start in range(0, len(rows), step))
        with np.errstate(over="ignore"):
            outputs = np.concatenate([self._batch(name, rows[b], donors[b]) for b in batches])
        if self.span is None:
            return np.nan_to_num(outputs)
        low, high = self.span[0] - self.unit, self.span[1] + self.unit
        return np.nan_to_num(outputs.astype(np.float64), nan=high).clip(low, high)

    def _batch(self, name: str | None, rows: np.ndarray, donors: np.ndarray) -> np.ndarray:
        drawn = take(self.part, rows)
        judge = self.pipeline.out_of_fold(drawn) if self.out_of_fold else self.pipeline
        x = drawn.x if name is None else self._swapped(drawn.x, name, rows, donors)
        return class_scores(judge, x) if self.span is None else judge.predict(x)

    def _swapped(self, x: Matrix, name: str, rows: np.ndarray, donors: np.ndarray) -> Matrix:
        for column, place in self.readers[name]:
            if self.cells and isinstance(column, Derived):
                cells = self.cells.take(rows)
                cells.columns[cells.resolve(name)] = self.cells[name].take(donors)
                block = column.encode(cells)
            else:
                block = self.part.x[donors, place]
            x = with_block(x, place, block)
        return x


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
    #: Whether training rows served as validation rows too, each for the member that left it out.
    out_of_fold: bool = False


def explain(pipeline: Pipeline, dataset: Dataset, seed: int) -> Explanation | None:
    """None where the rows have no named columns. A seed gives the same figures every time."""
    encoder = pipeline.encoder
    if not encoder.inputs or encoder.whole_row:
        return None
    name = next(name for name in ("val", "test", "train") if name in dataset.parts)
    if (weight := dataset.scored_parts[name].weight) is not None and not weight.any():
        return None
    random, out_of_fold = np.random.default_rng(seed), name == "val" and bool(pipeline.folds)
    part, cells = unlearned_rows(dataset, ["train", name] if out_of_fold else [name], random)
    swaps = Swaps(pipeline, part, cells, out_of_fold, np.asarray(dataset.parts["train"].y))
    shuffles = _Shuffles(swaps, random)
    found = _race(shuffles)

    rows = _by_weight(part, random)[:_MOST_AVERAGED]
    matter = [entry.column for entry in found[: 2 * MOST_PLOTTED] if entry.importance > 0]
    curves = filter(None, (_dependence(swaps, column, rows) for column in matter))
    label = shuffles.measure.label
    return Explanation(name, label, found, [*islice(curves, MOST_PLOTTED)], out_of_fold)


class _Shuffles:
    """One sequence of draws for all columns, of which each takes as many as it needs."""

    def __init__(self, swaps: Swaps, random: np.random.Generator) -> None:
        self.swaps, part, pipeline = swaps, swaps.part, swaps.pipeline
        metric = None
        if pipeline.encoder.classes:  # a column moves scores even where it changes no decision
            metric = "log_loss" if score_method(pipeline.model) == "probabilities" else "roc_auc"
        self.measure = Measure.named(metric, part, pipeline.encoder)

        # After three shuffles, most of the doubt that is left comes from the rows themselves.
        m, work = len(part.rows), swaps.row_work()
        wanted = min(10 * m, max(3 * m, _FEW_DRAWS), _MOST_DRAWS, _REPEAT_WORK / work)
        wanted = min(wanted, _MOST_SCORES * m / swaps.unchanged.size)
        passes = range(max(int(wanted // m), 1))
        self.rows = np.concatenate([random.permutation(m) for _ in passes])
        self.donors = np.concatenate([_by_weight(part, random) for _ in passes])
        #: Rows with one number here are not independent of one another.
        self.clusters = (
            np.arange(m) if part.group is None else np.unique(part.group, return_inverse=True)[1]
        )

        first = np.clip(_FIRST_WORK / work / len(swaps.names), _FEWEST_DRAWS, _FEW_DRAWS)
        if (shares := self.measure.shares) is not None:  # enough to meet a rare class
            first = max(first, 8 / max(1 - shares.max(), 1 / m))
        #: The numbers of draws that a column goes through.
        self.sizes = [len(self.rows)]
        while self.sizes[0] > first * 2:
            self.sizes.insert(0, int(max(self.sizes[0] / 4, first)))

    def next_size(self, done: int) -> int:
        return next(size for size in self.sizes if size > done)

    def importance(self, name: str, done: int = 0) -> tuple[Importance, int]:
        """The figure from more draws than `done`, and their number."""
        swaps, size = self.swaps, self.next_size(done)
        changes = np.flatnonzero(swaps.differ(name, self.rows, self.donors))
        # Draws that change nothing cost nothing, and a rare value must not pass for no effect.
        while changes.searchsorted(size) < _FEWEST_DRAWS / 4 and size < len(self.rows):
            size = self.next_size(size)
        rows, donors, changes = self.rows[:size], self.donors[:size], changes[changes < size]
        plain = swaps.unchanged[rows]
        swapped = plain.copy()
        if len(changes):
            swapped[changes] = swaps.outputs(name, rows[changes], donors[changes])
        before, after = self._errors(plain, rows), self._errors(swapped, rows)
        doubt = _standard_error(before, after, self.clusters[rows], self.clusters[donors])
        return Importance(name, (after.value - before.value) * swaps.unit, doubt * swaps.unit), size

    def _errors(self, outputs: np.ndarray, rows: np.ndarray) -> RowErrors:
        swaps, part = self.swaps, self.swaps.part
        y, weight = np.asarray(part.y)[rows], None if part.weight is None else part.weight[rows]
        if swaps.span is not None:
            # A row or donor that throws the prediction beyond all targets counts for no more than
            # the worst of the others. Each is in one draw of a shuffle as a row, one as a donor.
            error, spared = outputs - y, 2 * -(-len(rows) // len(part.rows))
            place = max(len(rows) - 1 - spared, len(rows) // 2)
            worst = np.partition(abs(error), place)[place]
            is_wild = (outputs < swaps.span[0]) | (outputs > swaps.span[1])
            outputs = np.where(is_wild, y + error.clip(-worst, worst), outputs) / swaps.unit
            y = y / swaps.unit
        return self.measure.errors(outputs, Part(None, y, weight, rows), np.arange(len(rows)))


def _standard_error(
    before: RowErrors, after: RowErrors, rows: np.ndarray, donors: np.ndarray
) -> float:
    """Of the rise, over new rows and new shuffles. The draws are clustered by row and by donor.

    Listing each draw under both halves its influence, and counts its own variance twice.
    """
    first, second = (
        RowErrors.joined([replace(errors, rows=rows), replace(errors, rows=donors)])
        for errors in (before, after)
    )
    own = after.uncertainty(before) ** 2
    return max(4 * second.uncertainty(first) ** 2 - own, own) ** 0.5


def _race(shuffles: _Shuffles) -> list[Importance]:
    """Every column's figure, from more draws for as long as it could change the leaders' order.

    Where many columns are in doubt, those that could be the greatest go first, and each round
    takes a quarter of the last one's draws, or enough to finish the leaders.
    """
    found, done = map(list, zip(*map(shuffles.importance, shuffles.swaps.names), strict=True))
    most, allowed = shuffles.sizes[-1], len(found) * shuffles.sizes[0]
    for _ in range(2 * len(shuffles.sizes)):
        left = allowed = max(allowed // 4, _LEADERS * most)
        for j in _unsettled(found):
            if done[j] < most and left > 0:
                left -= shuffles.next_size(done[j])
                found[j], done[j] = shuffles.importance(found[j].column, done[j])
    return sorted(found, key=lambda entry: -entry.importance)


def _unsettled(found: list[Importance]) -> np.ndarray:
    """The columns whose range meets a leader's, and the leaders that are known only roughly."""
    rise, doubt = np.array([(entry.importance, entry.uncertainty) for entry in found]).T
    low, high = rise - _MARGIN * doubt, rise + _MARGIN * doubt
    leaders = np.argsort(-rise, kind="stable")[:_LEADERS]
    meets = (low[:, None] < high[leaders]) & (high[:, None] > low[leaders])
    meets[leaders, np.arange(len(leaders))] = doubt[leaders] > _PRECISE * rise[leaders]
    is_open = meets.any(1) & (doubt > _NEGLIGIBLE * rise.max())
    order = np.argsort(-high, kind="stable")
    return order[is_open[order]]


def _by_weight(part: Part, random: np.random.Generator) -> np.ndarray:
    """A permutation of the rows, or as many of them in proportion to their weights."""
    order = random.permutation(m := len(part.rows))
    if part.weight is None:
        return order
    ends = part.weight.cumsum()
    return ends.searchsorted((order + random.random()) / m * ends[-1]).clip(max=m - 1)


def _dependence(swaps: Swaps, name: str, rows: np.ndarray) -> Dependence | None:
    if (found := _typical(swaps, name)) is None or len(found[0]) < 2:
        return None
    donors, values = found
    predicted = swaps.outputs(name, np.tile(rows, len(donors)), donors.repeat(len(rows)))
    return Dependence(name, values, predicted.reshape(len(donors), len(rows), -1).mean(1))


def _typical(swaps: Swaps, name: str) -> tuple[np.ndarray, np.ndarray] | None:
    """Rows with the column's commonest categories or its quantiles, and those values."""
    column, place = swaps.readers[name][0]
    rows = np.arange(0, len(swaps.part.rows), len(swaps.part.rows) // _FEW_DRAWS + 1)
    block = swaps.part.x[rows, place]
    if isinstance(column, Category):
        rows, codes = rows[(found := (block == 1).nonzero())[0]], found[1]
        seen, first, counts = np.unique(codes, return_index=True, return_counts=True)
        common = np.sort(np.argsort(-counts, kind="stable")[:_MOST_BARS])
        labels = [label[len(name) + 1 :] for label in column.feature_names()]
        return rows[first[common]], np.array(labels)[seen[common]]
    if not isinstance(column, Quantity):
        return None
    if column.name != name and isinstance(column, Derived) and swaps.cells:
        factor = next(factor for factor in column.factors if factor.column == name)
        values = factor.values(swaps.cells.take(rows))
    else:
        block = block.toarray() if sparse.issparse(block) else block
        values = np.where(column.marks_missing & (block[:, -1] == 1), np.nan, block[:, 0])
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
