"""Error analysis: the worst validation rows, and the groups in which errors gather."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy import sparse, stats

from thetalab.data import Part
from thetalab.data.encoder import take
from thetalab.data.target import Label
from thetalab.diagnostics.study import Fold, Study
from thetalab.diagnostics.trials import Trial
from thetalab.diagnostics.tuning import Groups, ranges, tuning_of
from thetalab.errors import UserError
from thetalab.metrics import row_losses, running_metrics
from thetalab.tasks import Pipeline
from thetalab.tasks.classification import class_scores, decisions
from thetalab.tasks.threshold import Rule, TradeOff, read_threshold

_MOST_COLUMNS, _MOST_GROUPS = 12, 10
_FEWEST_ROWS, _FEWEST_ERRORS, _LEAST_RATIO = 8, 4, 1.25


@dataclass
class Predictions:
    """For each row of the pool that was validated, what a model that never saw it predicted."""

    places: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray
    weight: np.ndarray | None
    #: 1 for a wrong class, or the distance from the right number.
    errors: np.ndarray
    #: For classes, how far the predicted class's score is above the right one's.
    badness: np.ndarray
    #: Of two classes, the positive one's score.
    scores: np.ndarray | None

    @classmethod
    def of(cls, study: Study, folds: Sequence[Fold], trial: Trial) -> "Predictions":
        places, first = np.unique(np.concatenate([f.split.val for f in folds]), return_index=True)
        by_fold = [
            _foreseen(fit.pipeline, fold.dataset.parts["val"])
            for fit, fold in zip(trial.fits, folds, strict=True)
            if fit.pipeline
        ]
        predicted, badness, scores = (np.concatenate(c)[first] for c in zip(*by_fold, strict=True))
        part = take(study.pool, places)
        y, classes = np.asarray(part.y), study.classes or []
        errors = row_losses("accuracy" if classes else "mae", y, predicted).astype(float)
        ranked = scores if len(classes) == 2 else None
        return cls(places, y, predicted, part.weight, errors, badness, ranked)


def _foreseen(pipeline: Pipeline, part: Part) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's prediction, its badness, and the positive class's score."""
    predicted, rows = decisions(pipeline, part.x), np.arange(len(part.rows))
    if not pipeline.encoder.classes:
        return predicted, np.abs(predicted - part.y), predicted
    scores = class_scores(pipeline, part.x)
    badness = scores[rows, predicted] - scores[rows, part.y]
    return predicted, badness, scores[rows, pipeline.encoder.positive].astype(np.float64)


@dataclass
class WorstRow:
    #: As a spreadsheet would number it.
    row: int
    actual: Label
    predicted: Label
    cells: dict[str, str]


@dataclass
class Group:
    name: str
    rows: int
    #: The error rate or the mean absolute error, inside the group and outside it.
    error: float
    error_elsewhere: float
    share_of_errors: float


@dataclass
class OperatingPoint:
    name: str
    precision: float
    recall: float
    f1: float


def operating_points(study: Study, found: Predictions | None) -> list[OperatingPoint]:
    """How the positive class is found by the model, by a constant, and under other thresholds."""
    if found is None or found.scores is None:
        return []
    classes, positive = study.classes or [], study.encoder.positive
    if not np.average(is_it := found.actual == positive, weights=found.weight):
        return []
    curve = TradeOff.of(found.scores, is_it, found.weight)
    said = {"this model": found.predicted == positive, f"always {classes[positive]}": is_it | True}
    aim = "" if positive or study.job.data.positive else f":{classes[0]}"  # or train refuses it
    for text in ("f1", f"precision:0.9{aim}", f"recall:0.9{aim}"):
        with suppress(UserError):  # that precision is out of reach
            rule = cast(Rule, read_threshold(text, classes))
            said[f"threshold={text}"] = found.scores > curve.thresholds[rule.place_on(curve)]
    reached = {
        n: running_metrics(2).add(is_it, s, weight=found.weight).metrics() for n, s in said.items()
    }
    return [OperatingPoint(n, m["precision"], m["recall"], m["f1"]) for n, m in reached.items()]


def worst_rows(study: Study, found: Predictions, count: int) -> tuple[list[WorstRow], np.ndarray]:
    """The rows with the worst predictions, and their places in the pool."""
    wrong = np.flatnonzero(found.errors > 0)
    worst = wrong[np.argsort(-found.badness[wrong], kind="stable")[:count]]
    table, classes = study.cells(found.places[worst]), study.classes
    names = [n for n in (*study.job.data.ids, *study.encoder.inputs) if table.find(n)]
    columns = {name: table[name].to_pylist() for name in names[:_MOST_COLUMNS]}

    def named(value: float) -> Label:
        return classes[int(value)] if classes else float(value)

    rows = [
        WorstRow(
            int(table.row_numbers[index]),
            named(found.actual[row]),
            named(found.predicted[row]),
            {name: _cell(cells[index]) for name, cells in columns.items()},
        )
        for index, row in enumerate(worst)
    ]
    return rows, found.places[worst]


def weak_groups(study: Study, found: Predictions) -> list[Group]:
    """Groups whose error is higher than chance explains, given how many were looked at."""
    names, blocks = zip(*_groups(study, found), strict=True)
    every = [name for some in names for name in some]
    member = sparse.hstack([sparse.csr_matrix(block, dtype=float) for block in blocks]).T.tocsr()
    errors, m = found.errors, len(found.places)
    size, total = member @ np.ones(m), member @ errors
    tested = (size >= _FEWEST_ROWS) & (size <= m - _FEWEST_ROWS)
    if not tested.any() or not errors.std():
        return []
    inside, outside = total / size.clip(min=1), (errors.sum() - total) / (m - size).clip(min=1)
    if study.classes:
        chance = stats.hypergeom.sf(total - 1, m, errors.sum(), size)
    else:  # by ranks, so that one wild row does not condemn each of its groups
        lift = member @ (stats.rankdata(errors) - (m + 1) / 2)
        chance = stats.norm.sf(lift / np.sqrt((size * (m - size) * (m + 1) / 12).clip(min=1)))
    clear = tested & (chance < 0.05 / tested.sum()) & (inside > _LEAST_RATIO * outside)
    clear &= member @ (errors > 0) >= _FEWEST_ERRORS
    kept = sorted(np.flatnonzero(clear), key=lambda g: chance[g])[:_MOST_GROUPS]
    return [
        Group(every[g], int(size[g]), *map(float, (inside[g], outside[g], total[g] / errors.sum())))
        for g in kept
    ]


def _groups(study: Study, found: Predictions) -> Iterator[Groups]:
    target = study.encoder.target
    if classes := study.classes:
        members = sparse.eye(len(classes), format="csr")[found.actual]
        yield [f"{target} = {label}" for label in classes], members
    else:
        yield ranges(str(target), found.actual)
    yield from tuning_of(study.job).groups(study, study.pool.x[found.places])


def _cell(value: object) -> str:
    text = "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    text = " ".join(text.split())
    return text if len(text) <= 300 else text[:299] + "…"
