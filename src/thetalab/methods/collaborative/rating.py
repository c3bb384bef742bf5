"""Training on ratings. Without a λ, it is chosen on validation rows, which then join training."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from thetalab.methods.collaborative import search
from thetalab.methods.collaborative.search import (
    Fitted,
    Options,
    joined,
    lowest,
    rounded,
    values_of,
)
from thetalab.models.collaborative import Collaborative
from thetalab.optim import Rows
from thetalab.tasks.job import Job
from thetalab.training.devices import apply, new_model

SEARCHED = ("l2", "bias_l2", "implicit")
_FEWEST_TO_CHOOSE_ON, _FIRST_L2, _CLEAR_GAIN = 10, 12.0, 0.01
_TRIAL_EPOCHS, _IMPLICIT_EPOCHS = 6, 4  # an epoch with implicit factors takes twice as long


@dataclass
class _Trial:
    #: λ in the walk's units.
    l2: float
    implicit: float
    went_on: bool
    options: Options
    model: Collaborative
    rmse: float

    def leads_to(self, l2: float, implicit: float) -> bool:
        """Whether a trial of these settings goes on from this one, in half of the epochs.

        A step along λ does. A point between two steps is a close contest, so it starts as this did.
        """
        return implicit == self.implicit and (self.went_on or l2 in (self.l2 / 2, self.l2 * 2))


@dataclass
class RatingFitter:
    job: Job
    n_users: int
    n_items: int
    item_features: Tensor | None = None

    def new_model(self, options: Options) -> Collaborative:
        model = new_model(self.job.model, 2, None, self.job.seed, **options | {"ranking": None})
        assert isinstance(model, Collaborative)
        model.describe(self.n_users, self.n_items, self.item_features)
        return model

    def fit(
        self,
        train: Rows,
        validation: Rows | None,
        score: Callable[[Collaborative], dict[str, float]] | None = None,
        spare: np.ndarray | None = None,
    ) -> Fitted[Collaborative]:
        """`spare` holds the places of training rows to hold out, where chance is not to decide."""
        options = self.job.options
        if options.get("l2") is not None:
            return self._final(options, train, validation)
        if validation is None or len(validation) < _FEWEST_TO_CHOOSE_ON:
            n_train, train, score = len(train), joined(train, validation), None
            if spare is not None and len(spare) >= _FEWEST_TO_CHOOSE_ON:
                places = np.append(spare, np.arange(n_train, len(train)))
                train, validation = search.hold_out(train, places)
            else:
                train, validation = search.hold_out_at_random(train, self.job.seed)
        if len(validation) < _FEWEST_TO_CHOOSE_ON or not validation.total_weight():
            train = joined(train, validation)
            return self._final(self.options_at(0.5, 0.0, _spread(train)), train, None)
        trials, options, model = self._search(train, validation)
        scores, train = score(model) if score else {}, joined(train, validation)
        del validation
        # ALS goes on from the best trial. Another optimizer is asked for to see its own work.
        if not search.is_als(self.job):
            model = self.new_model(options)
        result = search.fit(search.after_search(self.job), model, train)
        return Fitted(model, options, result, trials, scores)

    def options_at(self, l2: float, implicit: float, spread: float) -> Options:
        """The job's options, with those left open filled in. λ is in units of the ratings' spread.

        A product of two factors grows with the ratings and a bias is one of them, so only the
        factors' λ depends on the scale.
        """
        chosen = {"l2": rounded(l2 * spread), "implicit": implicit}
        if self.job.options.get("form") != "course":
            chosen["bias_l2"] = rounded(min(l2 / 2, 10))
        return self.job.options | {
            k: v for k, v in chosen.items() if self.job.options.get(k) is None
        }

    def first_guess(self, train: Rows) -> Options:
        """The options to check a gradient with: the job's, or one of those that it would try."""
        given = self.job.options.get("l2") is not None
        return self.job.options if given else self.options_at(_FIRST_L2, 1.0, _spread(train))

    def _search(
        self, train: Rows, validation: Rows
    ) -> tuple[list[Options], Options, Collaborative]:
        """Walk along λ with or without implicit feedback, and the other way if one trial gains."""
        spread = _spread(train)
        trials: list[Options] = []
        best: list[_Trial] = []  # no other model is kept

        @cache
        def error(l2: float, implicit: float) -> float:
            """Implicit feedback loosens the penalty, so it calls for twice the plain model's λ."""
            options = self.options_at(l2 * (1 + implicit), implicit, spread)
            model, epochs = self.new_model(options), _IMPLICIT_EPOCHS if implicit else _TRIAL_EPOCHS
            if went_on := bool(best) and best[0].leads_to(l2, implicit):
                model.users, model.items = deepcopy((best[0].model.users, best[0].model.items))
                epochs //= 2
            elif best:
                model.link_like(best[0].model)
            search.fit(search.briefly(self.job, epochs), model, train)
            rmse = _rmse(model, validation)
            trials.append({name: options.get(name) for name in SEARCHED} | {"rmse": rmse})
            trial = _Trial(l2, implicit, went_on, options, model, rmse)
            best[:] = [min([*best, trial], key=lambda trial: trial.rmse)]
            return rmse

        def walk(start: float, implicit: float) -> float:
            tried = lowest(lambda l2: error(l2, implicit), start)
            return min(tried, key=lambda l2: error(l2, implicit))

        # Any larger, λ may leave nothing but the biases, and a plateau with no slope to follow.
        l2 = min(_FIRST_L2, search.chance_strength(train))
        if self.job.options.get("implicit") is not None:
            walk(l2, 0.0)
        else:
            # A slight gain may be the biases' alone, and factors that have died do not revive.
            is_clear = error(l2, 1.0) < (1 - _CLEAR_GAIN) * error(l2, 0.0)
            first, second = (1.0, 0.0) if is_clear else (0.0, 1.0)
            # Near the first λ, the first two trials have compared the kinds already.
            if not 1 / 1.5 < (found := walk(l2, first)) / l2 < 1.5:
                l2 = found
            if error(l2, second) < error(l2, first):
                walk(l2, second)
        return trials, best[0].options, best[0].model

    def _final(
        self, options: Options, train: Rows, validation: Rows | None
    ) -> Fitted[Collaborative]:
        model = self.new_model(options)
        return Fitted(model, options, search.fit(self.job, model, train, validation))


def _rmse(model: Collaborative, rows: Rows) -> float:
    errors = torch.from_numpy(apply(model, model.predict, rows.x)) - values_of(rows)
    return math.sqrt(float(rows.weighted(errors.double().square()).sum()) / rows.total_weight())


def _spread(rows: Rows) -> float:
    return float(values_of(rows).std(correction=0)) or 1.0
