"""What `select` and `diagnose` try on a recommender: for ratings by RMSE, and for a log by NDCG."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch

from thetalab.data import Part
from thetalab.diagnostics.changes import Changes, Grid, changed, default_optimizer
from thetalab.diagnostics.study import Study
from thetalab.diagnostics.tuning import Groups, Hyperparameter, Tuning, ranges
from thetalab.errors import UserError, unknown
from thetalab.methods.collaborative.data.dataset import RatingsData
from thetalab.methods.collaborative.lists import NDCG, K, Lists, Relevance
from thetalab.methods.collaborative.search import rounded
from thetalab.methods.collaborative.task import recommender
from thetalab.models import Collaborative, Model, Ranking
from thetalab.tasks import Pipeline
from thetalab.tasks.measures import Measure, RowErrors

_EPOCHS, _MOST_RATINGS = 6, 200_000
_RANKING = "model.ranking."
_FACTORS = "Fewer factors", "More factors"


class RatingsTuning(Tuning):
    model: ClassVar[type[Model]] = Collaborative
    has_features, is_slow = False, True
    unscored: ClassVar[Changes] = {"model.ranking": False}

    def for_rows(self, study: Study) -> Tuning:
        if study.encoder.target:
            return self
        if self.job.options["ranking"] is False:
            raise UserError("These rows have no ratings, so ranking=false leaves nothing to learn.")
        return LogTuning(self.job)

    def check_grid(self, grid: Grid) -> None:
        for key in grid:
            if key.startswith(_RANKING):
                raise UserError(
                    f"{key} does not change the errors of ratings, which are compared here. Use "
                    "thetalab train --multirun."
                )

    def shortcuts(self) -> Changes:
        """A factorisation's errors settle long before its J, so trials need not wait for that."""
        return {} if default_optimizer(self.job) else {"optimizer.max_iter": _EPOCHS}

    def affordable_rows(self, study: Study) -> int:
        return _MOST_RATINGS

    def default_grid(self, study: Study) -> Grid:
        return {"model.l2": self.l2_values()}

    def l2_values(self) -> list[float]:
        return [1.0, 3.0, 10.0, 30.0, 100.0]

    def own_hyperparameters(self, study: Study, pipeline: Pipeline) -> Iterator[Hyperparameter]:
        if not self.job.data.item_features:
            now = pipeline.options["n_factors"]
            yield Hyperparameter(
                "model.n_factors", "factors", now, [2, 8, 32, 64], _FACTORS, True, False
            )

    def groups(self, study: Study, x: np.ndarray) -> Iterator[Groups]:
        for column, side in enumerate(("user", "item")):
            counts = np.bincount(study.pool.x[:, column])
            yield ranges(f"ratings of the {side}", counts[x[:, column]])

    def notes(self) -> list[str]:
        if self.job.options["l2"] is not None:
            return []
        return [
            "A run that is given model.l2 does not refit on the validation rows, as yours does. "
            "Add data.split=[0.8,0,0.2] to a remedy, for it to learn from as many ratings."
        ]


class LogTuning(RatingsTuning):
    """A log trains the ranking model alone."""

    model = Ranking
    strength = f"{_RANKING}l2"

    def for_rows(self, study: Study) -> Tuning:
        """Reached only by model=ranking, which is the name that a log's run is stored under."""
        raise UserError("Give model=collaborative, and the lists' options under model.ranking.")

    def check_grid(self, grid: Grid) -> None:
        for key in grid:
            if key.startswith("model.") and not key.startswith(_RANKING):
                raise UserError(
                    f"These rows have no ratings, so {key} has no effect. Choose among values of "
                    "model.ranking.l2, model.ranking.confidence or model.ranking.n_factors."
                )

    def measure(self, study: Study, metric: str | None) -> Measure:
        if metric not in (None, "ndcg", NDCG):
            raise unknown("metric for a log", metric, [NDCG])
        return ListMeasure(NDCG, f"1 − NDCG@{K}")

    def predicted(self, pipeline: Pipeline, part: Part) -> np.ndarray:
        return _relevance(part).best(Lists(recommender(pipeline).model))

    def open_options(self, study: Study) -> Changes:
        if self._given("l2") is not None:
            return {}
        job, dataset = changed(self.job, self.shortcuts()), study.outline()
        assert isinstance(dataset, RatingsData)
        trained = study.task_of(job).train(job, replace(dataset, history=None))
        return {_RANKING + name: trained.pipeline.options[name] for name in ("l2", "confidence")}

    def default_grid(self, study: Study) -> Grid:
        """λ goes round the first guess, which suits the number of pairs."""
        first, _ = study.task_of(self.job).start(self.job, study.outline())
        grid = {self.strength: _around(first.options["l2"])}
        is_open = self._given("confidence") is None
        return grid | ({f"{_RANKING}confidence": [1.5, 4.0, 12.0]} if is_open else {})

    def hyperparameters(self, study: Study, pipeline: Pipeline) -> Iterator[Hyperparameter]:
        l2, c, k = (pipeline.options[name] for name in ("l2", "confidence", "n_factors"))
        names = "Smaller λ", "Larger λ"
        yield Hyperparameter(self.strength, "λ", l2, _around(l2 or 1.0), names, False)
        names = "Less confidence", "More confidence"
        yield Hyperparameter(f"{_RANKING}confidence", "confidence", c, _around(c), names, True)
        sizes = [2, 8, 32, 128]
        yield Hyperparameter(f"{_RANKING}n_factors", "factors", k, sizes, _FACTORS, True, False)

    def notes(self) -> list[str]:
        return ["The errors are of lists of items that are new to the user, without repeats."]

    def _given(self, name: str) -> object:
        given = self.job.options["ranking"]
        return given.get(name) if isinstance(given, dict) else None


class ListMeasure(Measure):
    """1 − NDCG, in which each user errs as one. A prediction is the scored users' lists."""

    is_of_lists = True

    def errors(self, predicted: np.ndarray, part: Part, places: np.ndarray) -> RowErrors:
        relevance = _relevance(part)
        missed = 1 - relevance.ndcg(predicted)
        return RowErrors(relevance.users, missed, np.ones(len(missed)), root=False)

    def of_constant(self, train: Part, val: Part, places: np.ndarray) -> RowErrors:
        """Those of the most popular items that each user lacks."""
        n_users, n_items = (np.vstack([train.x, val.x]).max(0) + 1).tolist()
        model = Ranking()
        model.describe(n_users, n_items)
        model.link(torch.from_numpy(train.x))
        model.users.factors = torch.nn.Parameter(torch.empty(n_users, 0))
        return self.errors(_relevance(val).best(Lists(model), model.items.counts), val, places)


def _relevance(part: Part) -> Relevance:
    return Relevance(part.x, np.ones(len(part.x), dtype=bool))


def _around(value: float) -> list[float]:
    return [rounded(value * 2**power) if power else value for power in range(-2, 3)]
