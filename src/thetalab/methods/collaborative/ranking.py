"""Training the ranking model: its settings are chosen on validation NDCG, against popularity."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from thetalab.methods.collaborative import search
from thetalab.methods.collaborative.lists import MOST_SCORED_USERS, NDCG, Lists, Relevance
from thetalab.methods.collaborative.search import (
    Fitted,
    Options,
    RankingChoice,
    joined,
    lowest,
    pairs_of,
    rounded,
    values_of,
)
from thetalab.models.ranking import USUAL_CONFIDENCE, USUAL_FACTORS, Ranking
from thetalab.optim import Rows
from thetalab.tasks.job import Job

_FEWEST_TO_CHOOSE_ON, _TRIAL_EPOCHS = 30, 3
MOST_SEARCHED_ROWS, _MANY_IDS = 200_000, 100_000
_MOST_SCORED_PAIRS = 10**8  # for one trial
_NDCG_NOISE = 0.01  # how far a trial's NDCG varies with the sampled users and the seed
_CLEAR_GAIN = 3  # standard errors
_FIRST_GUESS = 1.0, USUAL_CONFIDENCE
_UNSEARCHED = _FIRST_GUESS, False
_RARE_PAIRS, _RARE_SHARE = 2, 0.1

#: The numbers of users and of items.
Shape = tuple[int, int]


@dataclass
class RankingFitter:
    job: Job
    #: model.ranking.*, with None for what is to be chosen.
    given: Options
    n_users: int
    n_items: int
    rated: bool
    #: What an earlier fit chose, which then stands, and after `fit` what this one did.
    choice: RankingChoice | None = None
    #: What the user should be told of the outcome.
    notes: list[str] = field(default_factory=list)

    def new_model(self, options: Options, shape: Shape | None = None) -> Ranking:
        model = Ranking(**options, rated=self.rated)
        model.describe(*shape or (self.n_users, self.n_items))
        return model

    def fit(
        self,
        train: Rows,
        validation: Rows | None,
        score: Callable[[Ranking], dict[str, float]] | None = None,
        spare: np.ndarray | None = None,
    ) -> Fitted[Ranking]:
        """`spare` holds the places of training rows to hold out, where chance is not to decide."""
        model, scores = None, {}
        if self.choice is None:
            self.choice, model = self._choose(train, validation, spare)
        settings = self.choice.scale, self.choice.confidence
        if validation is not None and score is not None:
            model = model or self._trial(self.options_at(train, *settings), train)
            model.serves_popularity.fill_(self.choice.serves_popularity)
            scores = score(model)
        del model

        # Early stopping watches the validation rows, which must then stay out.
        watched = validation if self.job.optimizer.early_stopping or self._has_monitor() else None
        train = train if watched is not None else joined(train, validation)
        model = self.new_model(options := self.options_at(train, *settings))
        job = search.after_search(self.job) if self.choice.trials else self.job
        result = search.fit(job, model, self._weighted(train), watched)
        model.serves_popularity.fill_(self.choice.serves_popularity)
        return Fitted(model, options, result, self.choice.trials, scores)

    def quick_fit(self, rows: Rows) -> Ranking:
        """A short fit on other rows, with what `fit` chose."""
        assert self.choice is not None
        model = self._trial(self.options_at(rows, self.choice.scale, self.choice.confidence), rows)
        model.serves_popularity.fill_(self.choice.serves_popularity)
        return model

    def options_at(
        self, rows: Rows, scale: float = 1.0, confidence: float = USUAL_CONFIDENCE
    ) -> Options:
        """The given options, with those left open filled in.

        λ is what a pattern must exceed to be kept. Its unit here is about the largest singular
        value that chance alone would give these rows, so one scale suits a sample and the whole.
        """
        confidence = self.given.get("confidence") or rounded(confidence)
        chance = confidence**0.85 * search.chance_strength(rows)
        n_factors = USUAL_FACTORS * (2 if self.n_users + self.n_items <= _MANY_IDS else 1)
        chosen = {"n_factors": n_factors, "l2": rounded(scale * chance)}
        given = {name: value for name, value in self.given.items() if value is not None}
        return chosen | {"confidence": confidence} | given

    def _has_monitor(self) -> bool:
        watchers = (*(make() for make in self.job.callbacks), self.job.optimizer.scheduler)
        return any(str(getattr(watcher, "monitor", "")).startswith("val_") for watcher in watchers)

    def _choose(
        self, train: Rows, validation: Rows | None, spare: np.ndarray | None
    ) -> tuple[RankingChoice, Ranking | None]:
        """With the last trial's model, if that learned from all of `train`."""
        is_searched, trials = self.given.get("l2") is None, list[Options]()
        if not is_searched and validation is None:
            return RankingChoice(*_FIRST_GUESS), None
        part, held = self._division(train, validation, spare)
        if len(held) < _FEWEST_TO_CHOOSE_ON:
            return RankingChoice(*_FIRST_GUESS), None
        settings, is_clear = self._search(part, held, trials) if is_searched else _UNSEARCHED
        if is_clear:
            return RankingChoice(*settings, trials=trials), None
        model = self._trial(self.options_at(part, *settings), part)
        if popular := not self._beats_popularity(model, self._relevance(part, held)):
            # The best λ then shrinks the factors to nothing, and similar items still need them.
            settings = _FIRST_GUESS
        return RankingChoice(*settings, popular, trials), model if part is train else None

    def _division(
        self, train: Rows, validation: Rows | None, spare: np.ndarray | None
    ) -> tuple[Rows, Rows]:
        """Rows to fit and rows to score. Users who are new in the latter tell no settings apart."""
        if validation is not None and self._suffices(train, validation):
            return train, validation
        if spare is not None and self._suffices(*(divided := search.hold_out(train, spare))):
            return divided
        return search.hold_out_at_random(train, self.job.seed)

    def _suffices(self, part: Rows, held: Rows) -> bool:
        return self._relevance(part, held).wanted.sum() >= _FEWEST_TO_CHOOSE_ON

    def _relevance(self, part: Rows, held: Rows) -> Relevance:
        liked = (
            torch.bincount(pairs_of(part)[:, 0], minlength=self.n_users)[pairs_of(held)[:, 0]] > 0
        )
        if self.rated:
            liked &= values_of(held) > values_of(part).mean()
        most = min(max(_MOST_SCORED_PAIRS // self.n_items, 1000), MOST_SCORED_USERS)
        return Relevance(pairs_of(held).numpy(), liked.numpy(), most)

    def _search(
        self, part: Rows, held: Rows, trials: list[Options]
    ) -> tuple[tuple[float, float], bool]:
        """On a sample of the rows, walk along λ, the confidence, and λ again if that moved.

        It also says whether the best trial beat popularity beyond doubt.
        """
        stride = math.ceil(len(part) / MOST_SEARCHED_ROWS)
        part, held = _every(stride, part), _every(stride, held)
        is_kept = _worth_fitting(torch.bincount(pairs_of(part)[:, 1], minlength=self.n_items))
        rows, held = _of_items(is_kept, part), _of_items(is_kept, held)
        if not len(held) or not len((relevance := self._relevance(rows, held)).users):
            return _UNSEARCHED
        shape = math.ceil(self.n_users / stride), int(is_kept.sum())
        best: list[tuple[np.ndarray, Ranking]] = []  # no other model is kept

        @cache
        def error(scale: float, confidence: float) -> float:
            options = self.options_at(part, scale, confidence)
            # Trials use half the factors, since the weakest ones hardly change the best λ.
            options["n_factors"] = self.given.get("n_factors") or USUAL_FACTORS
            model = self._trial(options, rows, shape, best[0][1] if best else None)
            by_user = relevance.ndcg(relevance.best(Lists(model)))
            best[:] = [max([*best, (by_user, model)], key=lambda entry: entry[0].mean())]
            ndcg = float(by_user.mean())
            trials.append(options | {NDCG: ndcg})
            return 1 / (ndcg + 1e-9)

        walk = partial(lowest, noise=_NDCG_NOISE)
        first, confidence = _FIRST_GUESS
        tried, scale = walk(lambda scale: error(scale, confidence), first, step=1.5)
        if self.given.get("confidence") is None:
            other, _ = walk(partial(error, tried), confidence, step=3, furthest=4)
            if error(tried, other) < (1 - _NDCG_NOISE) * error(tried, confidence):
                confidence = other
                _, scale = walk(lambda scale: error(scale, confidence), tried, step=1.3)
        own, model = best[0]
        gains = own - relevance.ndcg(relevance.best(Lists(model), model.items.counts))
        return (scale, confidence), _is_positive(gains, _CLEAR_GAIN)

    def _trial(
        self,
        options: Options,
        rows: Rows,
        shape: Shape | None = None,
        earlier: Ranking | None = None,
    ) -> Ranking:
        model = self.new_model(options, shape)
        if earlier is not None:
            model.link_like(earlier)
        search.fit(search.briefly(self.job, _TRIAL_EPOCHS), model, self._weighted(rows))
        return model

    def _beats_popularity(self, model: Ranking, relevance: Relevance) -> bool:
        """By more than a standard error, since the best of many trials is a little lucky."""
        lists = Lists(model)
        if not len(relevance.users):
            self.notes.append(
                "No held-out row is of a user with other rows, so nothing shows that the ranking "
                "model beats popularity. The lists give the most popular items."
            )
            return False
        own, popular = (
            relevance.ndcg(relevance.best(lists, by)) for by in (None, model.items.counts)
        )
        gains = own - popular
        if _is_positive(gains, 1):
            return True
        chance = ", which is within chance" if gains.mean() > 0 else ""
        self.notes.append(
            "The ranking model did not beat popularity on validation rows (NDCG@10 "
            f"{own.mean():.3f} against {popular.mean():.3f}{chance}), so the lists give the most "
            "popular items."
        )
        return False

    def _weighted(self, rows: Rows) -> Rows:
        """Weights with a mean of 1, so that their units do not change the confidence."""
        if rows.weight is None or not rows.weight.any():
            return replace(rows, weight=None)
        return replace(rows, weight=rows.weight / rows.weight.mean())


def _is_positive(gains: np.ndarray, by: float) -> bool:
    """Whether their mean exceeds this many standard errors."""
    return bool(gains.mean() > by * gains.std() / math.sqrt(len(gains)))


def _every(stride: int, rows: Rows) -> Rows:
    """The rows of every so-manyth user, who are numbered anew."""
    if stride == 1:
        return rows
    rows = rows[torch.where(pairs_of(rows)[:, 0] % stride == 0)[0]]
    pairs_of(rows)[:, 0] //= stride
    return rows


def _worth_fitting(counts: Tensor) -> Tensor:
    """All items but a long tail, which costs a trial much of its time and reaches no top ten."""
    tails = (counts <= most for most in range(_RARE_PAIRS, -1, -1))
    return ~next(tail for tail in tails if counts[tail].sum() <= _RARE_SHARE * counts.sum())


def _of_items(is_kept: Tensor, rows: Rows) -> Rows:
    """The rows of these items, which are numbered anew."""
    items = pairs_of(rows)[:, 1]
    rows = rows[torch.where(is_kept[items] & (items >= 0))[0]]
    pairs_of(rows)[:, 1] = (is_kept.cumsum(0) - 1)[pairs_of(rows)[:, 1]]
    return rows
