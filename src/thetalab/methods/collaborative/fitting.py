"""A job's models: the ranking model for a log, and for ratings the rating model, which holds it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field

import numpy as np
import torch
from torch import Tensor

from thetalab.data import Part
from thetalab.errors import UserError
from thetalab.methods.collaborative.data.history import History
from thetalab.methods.collaborative.lists import Lists, Relevance
from thetalab.methods.collaborative.ranking import RankingFitter
from thetalab.methods.collaborative.rating import SEARCHED, RatingFitter
from thetalab.methods.collaborative.repeats import remember, study_repeats
from thetalab.methods.collaborative.search import Fitted, Options, Validated
from thetalab.metrics import running_metrics
from thetalab.models import model_options
from thetalab.models.collaborative import Collaborative
from thetalab.models.factors import Factorisation
from thetalab.models.ranking import Ranking
from thetalab.optim import OptimizerOptions, Rows
from thetalab.tasks.job import Job
from thetalab.tasks.measures import RowErrors
from thetalab.training.devices import apply


@dataclass
class Fitter:
    job: Job
    n_users: int
    n_items: int
    rated: bool
    item_features: Tensor | None = None
    #: What validation rows have decided. A refit inherits it, and `fit` adds what is missing.
    validated: Validated = field(default_factory=Validated)
    #: A log's rows, of every part.
    history: History | None = None
    #: After `fit`: what the user must hear, what was chosen, and the same for result.json.
    warnings: list[str] = field(default_factory=list)
    choices: list[str] = field(default_factory=list)
    findings: Options = field(default_factory=dict)

    def start(self, train: Rows) -> tuple[Factorisation, Options]:
        """An untrained model, the one that `optimizer.*` is for, and its options."""
        fitter = self._rating() if self.rated else self._ranking()
        if isinstance(fitter, RatingFitter):
            options = fitter.first_guess(train) | {"ranking": None}
        else:
            options = fitter.options_at(train)
        return fitter.new_model(options), options

    def fit(self, parts: dict[str, Part], spare: np.ndarray | None = None) -> Fitted:
        """`spare` holds the places of training rows to hold out, where chance is not to decide."""
        options = self.job.options
        if not self.rated:
            self._check_for_log()
            return self._fit_ranking(parts, spare)
        is_ranked = options.get("ranking") is not False and options.get("form") != "course"
        # Checkpoints are of the rating model, so it goes first: a resumed run repeats no ranking.
        fitted = self._fit_rating(parts, spare, errors if is_ranked else metrics)
        if not is_ranked:
            return fitted
        ranking = self._fit_ranking(parts, spare)
        # The rating model knows who has seen what, and a second copy would double the run.
        ranking.model.users.unlink()
        ranking.model.held_out = ranking.model.held_out[:0].clone()
        fitted.model.ranking, fitted.options["ranking"] = ranking.model, ranking.options
        if ranking.scores:
            fitted.scores = (fitted.scores or errors(fitted.model, parts["val"])) | ranking.scores
        return fitted

    def report_repeats(self) -> None:
        """After `fit`: say so if the log has many, and what listing them gains."""
        if self.history and (repeats := study_repeats(self.history, self._ranking())):
            self.findings["repeats"] = asdict(repeats)
            self.warnings.append(repeats.note())

    def _fit_rating(
        self,
        parts: dict[str, Part],
        spare: np.ndarray | None,
        measure: Callable[[Collaborative, Part], dict[str, float]],
    ) -> Fitted[Collaborative]:
        def score(model: Collaborative) -> dict[str, float]:
            _hold_out(model, parts)
            self.validated.errors = row_errors(model, parts["val"])
            return measure(model, parts["val"])

        fitted = self._rating().fit(rows_of(parts["train"]), _validation(parts), score, spare)
        # A refit is given these options, and must not add a ranking model that was declined.
        is_declined = self.job.options.get("ranking") is False
        fitted.options = fitted.options | {"ranking": False if is_declined else None}
        self.validated.rating_trials = fitted.trials or self.validated.rating_trials
        _hold_out(fitted.model, parts)
        chosen = {name: fitted.options.get(name) for name in SEARCHED}
        self.findings |= chosen | {"search": self.validated.rating_trials}
        if self.job.options.get("l2") is None:
            self._note_choice("model", chosen, fitted)
            if "val" in parts and not fitted.scores:
                self.choices.append(
                    "Training took in the validation rows, which flatters their metrics."
                )
        return fitted

    def _fit_ranking(self, parts: dict[str, Part], spare: np.ndarray | None) -> Fitted[Ranking]:
        def score(model: Ranking) -> dict[str, float]:
            _hold_out(model, parts)
            if not self.rated:
                self.validated.errors = row_errors(model, parts["val"])
            return metrics(model, parts["val"])

        fitter = self._ranking()
        fitted = fitter.fit(rows_of(parts["train"]), _validation(parts), score, spare)
        self.validated.ranking = fitter.choice
        if fitted.model.tells_items_apart():  # or else similar items go by who has them too
            fitted.model.items.unlink()
        _hold_out(fitted.model, parts)
        if self.history:
            remember(fitted.model, self.history)
        self.warnings += fitter.notes
        self.findings["ranking"] = fitted.options | {
            "serves": "popularity" if fitted.model.serves_popularity else "model",
            "status": fitted.result.status,
            "search": fitted.trials,
        }
        if fitter.given.get("l2") is None and not fitted.model.serves_popularity:
            chosen = {name: fitted.options[name] for name in ("l2", "confidence")}
            self._note_choice("model.ranking", chosen, fitted)
        return fitted

    def _rating(self) -> RatingFitter:
        return RatingFitter(self.job, self.n_users, self.n_items, self.item_features)

    def _ranking(self) -> RankingFitter:
        """Where `optimizer.*` and `trainer.*` are the rating model's, it is left to ALS."""
        job = self.job.quiet(optimizer=OptimizerOptions()) if self.rated else self.job
        given = self.job.options.get("ranking")
        given = {} if isinstance(given, bool | None) else dict(given)
        choice = self.validated.ranking
        return RankingFitter(job, given, self.n_users, self.n_items, self.rated, choice)

    def _check_for_log(self) -> None:
        options, usual = self.job.options, model_options(self.job.model, {})
        if options.get("ranking") is False:
            raise UserError("These rows have no ratings, so ranking=false leaves nothing to learn.")
        given = [n for n, value in options.items() if n != "ranking" and value != usual[n]]
        if given:
            self.warnings.append(
                f"These rows have no ratings, so the rating model's {' and '.join(given)} had no "
                "effect. The lists' options are those of model.ranking."
            )

    def _note_choice(self, group: str, values: Options, fitted: Fitted) -> None:
        chosen = " ".join(f"{group}.{n}={v:g}" for n, v in values.items() if v is not None)
        self.choices.append(
            f"Chose {chosen} on validation rows, then refitted on training and validation rows."
            if fitted.trials
            else f"There are too few rows to choose on, so training used them all with {chosen}."
        )


def rows_of(part: Part) -> Rows:
    return Rows.of(part.x, part.y, part.weight)


def metrics(model: Factorisation, part: Part) -> dict[str, float]:
    listed = relevance(model, part).metrics(Lists(model))
    return errors(model, part) | listed if isinstance(model, Collaborative) else listed


def errors(
    model: Collaborative, part: Part, predicted: np.ndarray | None = None
) -> dict[str, float]:
    predicted = apply(model, model.predict, part.x) if predicted is None else predicted
    found = running_metrics(None).add(np.asarray(part.y), predicted, weight=part.weight).metrics()
    return {name: found[name] for name in ("rmse", "mae")}


def row_errors(
    model: Factorisation, part: Part, predicted: np.ndarray | None = None
) -> RowErrors | None:
    """By user: the squared errors of ratings, or for a log 1 − NDCG."""
    if not isinstance(model, Collaborative):
        return relevance(model, part).errors(Lists(model))
    weight = np.ones(len(part.rows)) if part.weight is None else part.weight
    if not weight.any():
        return None
    predicted = apply(model, model.predict, part.x) if predicted is None else predicted
    squares = np.square(predicted.astype(np.float64) - np.asarray(part.y))
    users = np.where(part.x[:, 0] < 0, len(model.users.counts), part.x[:, 0])
    return RowErrors(users, weight * squares, weight, root=True)


def took_validation(model: Factorisation, parts: dict[str, Part]) -> bool:
    return int(model.users.starts[-1]) > len(parts["train"].x)


def relevance(model: Factorisation, part: Part) -> Relevance:
    """In a log every pair is liked, and among ratings those above the training mean."""
    if isinstance(model, Ranking):
        mean = float(model.centre) if model.rated else 0
    else:
        assert isinstance(model, Collaborative)
        mean = float(model.mean)
    return Relevance(part.x, np.asarray(part.y) > mean)


def _validation(parts: dict[str, Part]) -> Rows | None:
    return rows_of(parts["val"]) if "val" in parts else None


def _hold_out(model: Factorisation, parts: dict[str, Part]) -> None:
    """Tell the model of the pairs that it was not trained on."""
    names = ["test"] if took_validation(model, parts) else ["val", "test"]
    pairs = [torch.from_numpy(parts[name].x) for name in names if name in parts]
    model.held_out = torch.cat([model.held_out[:0].cpu(), *pairs]).to(model.held_out.device)
