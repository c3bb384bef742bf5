"""Why a row got its prediction: each column's effect, as a number or in words."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from thetalab.data import Dataset, Table
from thetalab.data.columns.base import Column
from thetalab.data.columns.cells import as_text
from thetalab.data.columns.numbers import Derived
from thetalab.data.table import Matrix
from thetalab.errors import UserError
from thetalab.features import FeatureOptions, Features
from thetalab.models import Linear, Logistic, Model, coefficients_of, distribution_of
from thetalab.models.base import overrides
from thetalab.tasks.background import made_up_rows
from thetalab.tasks.classification import Classification, class_scores
from thetalab.tasks.pipeline import Pipeline
from thetalab.tasks.shapley import BUDGET, Game, Link, Players
from thetalab.tasks.supervised import Supervised
from thetalab.tasks.task import Task

_LONGEST_VALUE = 60  # characters
#: Beside the row's base and its effects together, an effect of this share is only rounding.
_ROUNDING = 1e-12


def has_reasons(task: Task, pipeline: Pipeline) -> bool:
    encoder = pipeline.encoder
    return isinstance(task, Supervised) and bool(encoder.inputs) and not encoder.whole_row


def background_for(
    task: Task, pipeline: Pipeline, dataset: Dataset, seed: int
) -> sparse.csr_matrix | None:
    """What a run keeps in place of its training rows, if it can give reasons."""
    if not has_reasons(task, pipeline):
        return None

    def score(x: Matrix) -> np.ndarray:
        outputs = _outputs(task, pipeline, x)
        return outputs @ np.arange(outputs.shape[1]) if outputs.shape[1] > 1 else outputs[:, 0]

    return made_up_rows(pipeline.encoder, dataset.scored_parts["train"], score, seed)


def _has_probabilities(task: Task, pipeline: Pipeline) -> bool:
    return isinstance(task, Classification) and task.has_probabilities(pipeline)


def _outputs(task: Task, pipeline: Pipeline, x: Matrix) -> np.ndarray:
    """(m, outputs): the prediction, the classes' probabilities, or else their margins."""
    if _has_probabilities(task, pipeline):
        return pipeline.probabilities(x)
    return class_scores(pipeline, x) if pipeline.encoder.classes else pipeline.predict(x)[:, None]


def _has_link(model: Model) -> bool:
    """Whether it is known to read x only through xΘᵀ + θ₀. A subclass may predict in any way."""
    methods = "forward", "predict", "probabilities"
    return any(
        isinstance(model, c) and not overrides(model, c, methods) for c in (Linear, Logistic)
    )


def _link(task: Task, pipeline: Pipeline) -> Link:
    """The pipeline cut in two, after the model's `forward`."""
    rest = copy.copy(pipeline.model)
    rest.forward = lambda scores: scores
    after = replace(pipeline, model=rest, features=Features(FeatureOptions("none"), []))
    return Link(partial(pipeline.apply, "forward"), partial(_outputs, task, after))


class Reasons:
    """Effects on the predicted number, on the positive class of two, or on the predicted class."""

    def __init__(self, task: Task, pipeline: Pipeline, wanted: object = "all") -> None:
        is_count = isinstance(wanted, int | np.integer) and not isinstance(wanted, bool)
        if wanted != "all" and not (is_count and wanted > 0):  # type: ignore[operator]
            raise UserError(f"reasons must be a whole number from 1, or all, not {wanted!r}.")
        if not isinstance(task, Supervised) or not has_reasons(task, pipeline):
            raise UserError(
                "reasons is for a model that predicts a target from named columns, which this "
                f"{pipeline.name} run does not do."
            )
        if (background := pipeline.background) is None:
            raise UserError(
                "Reasons are measured against a summary of the training rows, which this run "
                "lacks: it is an online one, or from an earlier release. Train it again."
            )
        self.task, self.pipeline, self.players = task, pipeline, Players(pipeline.encoder)
        self.count = wanted if isinstance(wanted, int | np.integer) else None
        background = background if pipeline.encoder.is_sparse else background.toarray()
        outputs = partial(_outputs, task, pipeline)
        self.game = Game(self.players, background, outputs)
        model, classes = pipeline.model, pipeline.encoder.classes
        if pipeline.features.polynomial is not None or self.players.followers:
            return
        if _has_link(model):
            self.game.link = _link(task, pipeline)
            is_bent = classes or pipeline.target_transform or distribution_of(model).counts
            self.game.is_additive = not is_bent
        elif classes and len(classes) == 2 and not _has_probabilities(task, pipeline):
            self.game.is_additive = coefficients_of(model) is not None

    def explained(self, x: Matrix) -> np.ndarray:
        """For each row, the output that its effects are about."""
        encoder = self.pipeline.encoder
        if len(encoder.classes or []) > 2:
            return self.task.decisions(self.pipeline, x)
        return np.full(x.shape[0], encoder.positive if encoder.classes else 0)

    def effects(self, x: Matrix, budget: int = BUDGET) -> tuple[np.ndarray, np.ndarray]:
        """The base, (m,), and each player's effect, (m, players), for encoded rows."""
        return self.game.effects(x, self.explained(x), budget)

    def columns(self, table: Table, x: Matrix) -> dict[str, np.ndarray]:
        """What `predict` adds for this table, whose encoded rows are x."""
        if self.count is None:
            base, effects = self.effects(x)
            names = ["base (column)" if name == "base" else name for name in self.players.index]
            named = zip(["base", *names], [base, *effects.T], strict=True)
            return {f"effect_{name}": values for name, values in named}
        table = self.pipeline.encoder.aligned(table.aside())
        words = self.sentences(x, lambda column, rows: _written(column, table, rows))
        return {f"reason_{place + 1}": said for place, said in enumerate(words.T)}

    def sentences(self, x: Matrix, cells: Callable[[Column, np.ndarray], list[str]]) -> np.ndarray:
        """(m, count), the largest effect first. `cells` gives a column's values in some rows."""
        (base, effects), which = self.effects(x), self.explained(x)
        sizes = abs(effects)
        leaders = np.argsort(-sizes, axis=1, kind="stable")[:, : self.count]
        moves = sizes > _ROUNDING * (abs(base) + sizes.sum(1))[:, None]
        words = np.full(leaders.shape, "", dtype=object)
        for j, column in enumerate(self.players.columns):
            rows, places = np.nonzero((leaders == j) & moves[:, [j]])
            for row, place, cell in zip(rows, places, cells(column, rows), strict=True):
                words[row, place] = f"{cell} {self._movement(effects[row, j], which[row])}"
        return words

    def _movement(self, effect: float, which: int) -> str:
        encoder, verb = self.pipeline.encoder, "raises" if effect > 0 else "lowers"
        if not encoder.classes:
            return f"{verb} {encoder.target} by {_size(effect, 3)}"
        outcome = f"{encoder.target} = {encoder.classes[which]}"
        if _has_probabilities(self.task, self.pipeline):
            return f"{verb} the chance of {outcome} by {_size(100 * effect, 2)} points"
        return f"{verb} the score of {outcome} by {_size(effect, 2)}"


def _size(effect: float, digits: int) -> str:
    rounded = float(f"{abs(effect):.{digits}g}")
    return f"{rounded:,.0f}" if 10 ** (digits - 1) <= rounded < 1e15 else f"{rounded:#.{digits}g}"


def with_value(name: str, value: str) -> str:
    """A column and its cell, on one short line."""
    value = " ".join(value.split())
    value = value if len(value) <= _LONGEST_VALUE else value[: _LONGEST_VALUE - 1] + "…"
    return f"{name} = {value}" if value else f"{name} (empty)"


def _written(column: Column, table: Table, rows: np.ndarray) -> list[str]:
    if isinstance(column, Derived):
        values = ["" if np.isnan(v) else f"{v:.6g}" for v in column.values(table)[rows]]
    else:
        values = as_text(table[column.name].take(rows)).to_pylist()
    return [with_value(column.name, value) for value in values]
