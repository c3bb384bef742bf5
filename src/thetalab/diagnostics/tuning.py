"""The hyperparameters that trade bias against variance, and the models to probe with.

`Tuning` holds what goes for any model. Each method lists its subclass in the catalog.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from torch import Tensor

from thetalab.data import Encoder, Part
from thetalab.data.embedding import embedding_of
from thetalab.data.table import Matrix
from thetalab.data.target import FEW_CLASSES
from thetalab.diagnostics.changes import Changes, Grid, Strongest, changed, default_optimizer
from thetalab.diagnostics.study import Study, can_screen
from thetalab.errors import UserError
from thetalab.models import Model, Network, coefficients_of, model_class
from thetalab.optim import Rows
from thetalab.registry import classes_of
from thetalab.tasks import Job, Pipeline
from thetalab.tasks.classification import decisions
from thetalab.tasks.measures import Measure
from thetalab.training.result import FitResult

#: Names of groups, with a column for each that is true for its rows.
Groups = tuple[list[str], Matrix]

_MOST_BINNED = 300
#: Up to this many rows, a fit whose cost grows as their square is quick.
FEW_ROWS = 4000
COURSE_L2 = [0.0, *(0.01 * 2**power for power in range(11))]
_MOST_TERMS, _MOST_ROWS, _MOST_VALUES = 600, 20_000, 3_000_000

#: A more flexible model's name, and the changes that make it.
Probe = tuple[str, Changes]
#: Weights kept from one fold to the next, where they are a close start.
Optima = dict[str, dict[str, Tensor]]


def feature_groups(encoder: Encoder, x: Matrix) -> Iterator[Groups]:
    if encoder.image_shape or embedding_of(encoder):
        return
    names, scalable = encoder.feature_names, encoder.scalable
    # An unseen category holds a share of every value, and belongs to none.
    shared = np.array([c.kind == "category" for c in encoder.columns for _ in c.scalable()])
    for kind, least in ((shared, 1 - 1e-9), (~shared, 0)):
        flags = np.flatnonzero(kind & ~scalable)
        yield [names[j] for j in flags], x[:, flags] > least
    for j in np.flatnonzero(scalable)[:_MOST_BINNED]:
        yield ranges(names[j], x[:, [j]].toarray()[:, 0] if encoder.is_sparse else x[:, j])


def ranges(name: str, values: np.ndarray) -> Groups:
    """Each value if there are few, and else four ranges of about equal size."""
    if len(levels := np.unique(values)) <= 6:
        return [f"{name} = {level:.4g}" for level in levels], values[:, None] == levels
    cuts = np.unique(np.quantile(values, [0.25, 0.5, 0.75], method="lower"))
    between = [f"{low:.4g} < {name} ≤ {high:.4g}" for low, high in pairwise(cuts)]
    names = [f"{name} ≤ {cuts[0]:.4g}", *between, f"{name} > {cuts[-1]:.4g}"]
    return names, np.searchsorted(cuts, values)[:, None] == np.arange(len(names))


@dataclass(frozen=True)
class Hyperparameter:
    key: str
    symbol: str
    current: Any
    values: list[Any]
    #: The remedies' names for a lower and for a higher value.
    names: tuple[str, str]
    #: Whether a higher value makes the model more flexible.
    frees: bool
    #: Whether it is a positive number that acts by factors.
    is_scale: bool = True
    also: Changes = field(default_factory=dict)

    def changes(self, value: object) -> Changes:
        return {self.key: list(value) if isinstance(value, tuple) else value} | self.also


class Tuning:
    """What `diagnose` and `select` try on a job. A subclass serves `model` and its subclasses."""

    model: ClassVar[type[Model]] = Model
    #: Whether the rows are columns of features, which other methods could learn from too.
    has_features = True
    #: What the course says of this method, whatever the data.
    remark = ""
    #: The key of λ.
    strength = "model.l2"
    #: Changes that leave out what the task also trains, and no trial scores.
    unscored: ClassVar[Changes] = {}

    def __init__(self, job: Job) -> None:
        self.job = job

    @property
    def is_slow(self) -> bool:
        """Whether a fit is dear, so that fewer are made."""
        return issubclass(model_class(self.job.model), Network)

    @property
    def is_curved(self) -> bool:
        """Whether the model can use columns that matter only together."""
        return self.job.features.degree > 1

    def for_rows(self, study: Study) -> "Tuning":
        """The tuning for these rows, where they decide which model the job trains."""
        return self

    def check_grid(self, grid: Grid) -> None:
        """Refuse options whose values the errors cannot tell apart."""

    def measure(self, study: Study, metric: str | None) -> Measure:
        return Measure.named(metric, study.pool, study.encoder)

    def predicted(self, pipeline: Pipeline, part: Part) -> np.ndarray:
        """What the measure scores, unless it takes the classes' scores."""
        return decisions(pipeline, part.x)

    def open_options(self, study: Study) -> Changes:
        """Where the job leaves λ to its task, the values that the task chooses."""
        if self.job.options.get("l2", 0) is not None or "members" in self.job.options:
            return {}
        job = changed(self.job, self.shortcuts() | self.unscored)
        trained = study.task_of(job).train(job, study.fold(study.given_split()).dataset)
        chosen = trained.pipeline.options
        unset = (name for name, value in self.job.options.items() if value is None)
        return {f"model.{name}": chosen[name] for name in unset if chosen[name] is not None}

    def pinned(self, study: Study) -> Changes:
        """Changes that leave the job as it is, and keep its variants the same kind of model."""
        return {}

    def shortcuts(self) -> Changes:
        """Changes that make a trial quicker, and leave its errors much as they are."""
        return {}

    def fit_together(
        self, models: Mapping[int, Model], train: Rows, optima: Optima
    ) -> dict[int, FitResult]:
        """Fit at once models that differ only in λ. Any without a result is fitted alone."""
        return {}

    def affordable_rows(self, study: Study) -> int:
        x = study.pool.x
        width = x.nnz / len(study) if sparse.issparse(x) else x.shape[1]
        return max(min(_MOST_ROWS, int(_MOST_VALUES / max(width, 1))), 1000)

    def default_grid(self, study: Study) -> Grid:
        if "l2" not in self.job.options:
            raise UserError("Give the values to choose among, as in model.OPTION=1,2,3.")
        return {"model.l2": COURSE_L2}

    def l2_values(self) -> list[float]:
        return [0.01, 1.0, 10.0, 100.0] if self.is_slow else [0.01, 0.1, 1.0, 10.0, 100.0, 1000.0]

    def own_hyperparameters(self, study: Study, pipeline: Pipeline) -> Iterator[Hyperparameter]:
        """The method's options besides λ, each with its value in a fitted pipeline."""
        return iter(())

    def hyperparameters(self, study: Study, pipeline: Pipeline) -> Iterator[Hyperparameter]:
        if "l2" in pipeline.options:
            names = ("Smaller λ", "Larger λ")
            yield Hyperparameter(
                "model.l2", "λ", pipeline.options["l2"], self.l2_values(), names, False
            )
        if l1 := pipeline.options.get("l1"):
            values = [float(f"{l1 * factor:.3g}") for factor in (0.01, 0.1, 10)]
            yield Hyperparameter("model.l1", "λ₁", l1, values, ("Smaller λ₁", "Larger λ₁"), False)
        yield from self.own_hyperparameters(study, pipeline)
        degree, n, most = self.job.features.degree, quantities(study), 5 * study.n_train
        wanted = (2, 3, 5, 8) if coefficients_of(pipeline.model) is not None else (2,)
        degrees = [1, *(d for d in wanted if math.comb(n + d, d) <= min(most, _MOST_TERMS))]
        if (degree > 1 or n) and degrees != [degree]:
            names = ("Fewer polynomial terms", "More polynomial terms")
            yield Hyperparameter("features.degree", "degree", degree, degrees, names, True, False)
        bins = pipeline.features.options.bins or 0
        counts = [0, *(count for count in (4, 16) if n * count <= min(study.n_train, _MOST_TERMS))]
        if n and (bins or (coefficients_of(pipeline.model) is not None and len(counts) > 1)):
            names = ("Fewer bins", "More bins" if bins else "Bins, which bend each column's line")
            yield Hyperparameter("features.bins", "bins", bins, counts, names, True, False)

    def fewer_features(self, study: Study) -> list[Changes]:
        n = len(study.encoder.columns) if can_screen(study.encoder) else 0
        counts = {min(max(n // share, 1), most) for share, most in ((10, 3), (4, 8), (2, 24))}
        return [{"data.features": Strongest(k, self.is_curved)} for k in sorted(counts) if k < n]

    def groups(self, study: Study, x: Matrix) -> Iterator[Groups]:
        """Groups of these rows in which errors may gather."""
        return feature_groups(study.encoder, x)

    def notes(self) -> list[str]:
        return []

    @staticmethod
    def probes(study: Study) -> Iterator[Probe]:
        """This method as a flexible rival to any job. The best shows what the rows can reach."""
        return iter(())

    @staticmethod
    def encodings(study: Study) -> Iterator[Probe]:
        """Other values of the `data` options by which each fold's encoder is fitted."""
        return iter(())

    @staticmethod
    def advised(classes: bool, curved: bool) -> str | None:
        """This method's name in the course's advice, for a straight or a curved model."""
        return None


def tunings() -> list[type[Tuning]]:
    return sorted(classes_of("remedies"), key=lambda tuning: tuning.__module__)


def tuning_of(job: Job) -> Tuning:
    by_model = {tuning.model: tuning for tuning in tunings()} | {Model: Tuning}
    return next(by_model[c] for c in model_class(job.model).__mro__ if c in by_model)(job)


def tuning_for(study: Study) -> Tuning:
    return tuning_of(study.job).for_rows(study)


def quantities(study: Study) -> int:
    """How many features polynomial terms would be made of. Pixels are too many to count."""
    return 0 if study.encoder.is_wide else int(np.sum(study.encoder.scalable))


def as_probe(study: Study, model: str, degree: int = 1, **options: object) -> Changes:
    """The changes to this model, with the optimizer and the features as they usually are."""
    job, features = study.job, study.job.features
    changes: Changes = {} if model == job.model else {"model": model}
    changes |= {f"model.{key}": value for key, value in options.items()} | default_optimizer(job)
    changes |= {"features.pca": None} if features.pca else {}
    changes |= {"features.bins": None} if features.bins else {}
    if features.scale == "none" and quantities(study):
        changes["features.scale"] = "standard"
    return changes | ({"features.degree": degree} if max(degree, features.degree) > 1 else {})


def same_kind_of_target(study: Study, model: str) -> Changes:
    """A model that judges for itself whether numbers are classes must be told if it would err."""
    if model == study.job.model or len(model_class(model).tasks) == 1:
        return {}
    outcome, levels = study.encoder.outcome, len(np.unique(np.asarray(study.pool.y)))
    if not outcome or bool(study.classes) == (levels <= FEW_CLASSES):
        return {}
    types = study.job.data.types | {outcome.name: "category" if study.classes else "number"}
    return {"data.types": [f"{name}:{kind}" for name, kind in types.items()]}


def polynomial_probes(study: Study, model: str) -> Iterator[Probe]:
    """The more columns there are, the lower the degree."""
    columns = len(study.encoder.columns)
    sizes = {1: [(1, 7)], 2: [(2, 3), (2, 6)]}.get(columns, [(2, 5), (4, 3), (6, 2)])
    for count, degree in sizes if quantities(study) else ():
        changes = as_probe(study, model, degree, l2=0.1)
        if count >= columns:
            yield "Polynomial terms", changes
        elif can_screen(study.encoder):
            fewer = {"data.features": Strongest(count, True)}
            yield "Polynomial terms of the strongest columns", changes | fewer


def model_advice(m: int, n: int, classes: bool) -> str:
    """The course's rule for choosing a kind of model from the numbers of rows and features."""
    curved = False
    if n >= m or n > 1000:
        advice = "many features for the rows, so the course advises"
    elif m > 50_000:
        advice = "many rows and few features, so the course advises more features and"
    else:
        advice, curved = "few features and a moderate number of rows, so the course advises", True
    names = " or ".join(filter(None, (tuning.advised(classes, curved) for tuning in tunings())))
    remarks = (tuning.remark for tuning in tunings() if tuning.remark)
    return " ".join([f"m = {m:,} and n = {n:,} are {advice} {names}.", *remarks])
