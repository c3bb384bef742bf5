"""The settings that trade bias against variance, and the more flexible models to compare with."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from thetalab.diagnostics.changes import Changes, Strongest, changed, default_optimizer
from thetalab.diagnostics.screening import can_screen
from thetalab.diagnostics.study import Study
from thetalab.linalg.moments import column_moments
from thetalab.optim.rows import as_matrix
from thetalab.tasks import Pipeline
from thetalab.tasks.pipeline import features_for

_MOST_TERMS = 600
_KERNEL_ROWS = 4000  # above this, a network is the quicker probe
_FEW_LEVELS = 20


@dataclass(frozen=True)
class Knob:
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

    def changes(self, value: Any) -> Changes:
        return {self.key: list(value) if isinstance(value, tuple) else value} | self.also


def knobs(study: Study, pipeline: Pipeline, slow: bool) -> Iterator[Knob]:
    """Those that this model has, each with its value in a fitted pipeline."""
    options, model = pipeline.options, pipeline.model
    if "l2" in options:
        values = [0.01, 1.0, 10.0, 100.0] if slow else [0.01, 0.1, 1.0, 10.0, 100.0, 1000.0]
        values = [1.0, 3.0, 10.0, 30.0, 100.0] if study.is_ratings else values
        yield Knob("model.l2", "λ", options["l2"], values, ("Smaller λ", "Larger λ"), False)
    if "C" in options:
        values = [0.01, 0.1, 1.0, 10.0, 100.0]
        yield Knob("model.C", "C", options["C"], values, ("Smaller C", "Larger C"), True)
    if options.get("kernel") == "gaussian":
        kernel: Any = model.kernel
        usual = _usual_sigma(pipeline.features(as_matrix(study.pool.x[:2000])))
        current = float(f"{kernel.settings()['sigma']:.3g}")
        values = [float(f"{usual * factor:.2g}") for factor in (0.1, 0.3, 1, 3)]
        values = [value for value in values if not 0.8 < value / current < 1.25]
        also = {"model.gamma": None} if options.get("gamma") else {}
        yield Knob("model.sigma", "σ", current, values, ("Smaller σ", "Larger σ"), False, also=also)
    if (hidden := options.get("hidden_layer_sizes")) is not None:
        now = tuple(int(units) for units in np.atleast_1d(hidden))
        widths = (4, 32, 256) if max(now, default=0) < 256 else (8, 32, min(4 * max(now), 1024))
        sizes = [(units,) * max(len(now), 1) for units in widths]
        names = ("A smaller network", "A larger network")
        yield Knob("model.hidden_layer_sizes", "hidden units", now, sizes, names, True, False)
    if "n_factors" in options and not study.job.data.item_features:
        names, counts = ("Fewer factors", "More factors"), [2, 8, 32, 64]
        yield Knob("model.n_factors", "factors", options["n_factors"], counts, names, True, False)
    degree = study.job.features.degree
    if degree > 1 or _quantities(study):
        n, most = _quantities(study), min(_MOST_TERMS, 5 * study.n_train)
        wanted = (1, 2, 3, 5, 8) if model.coefficients() is not None else (1, 2)
        degrees = [d for d in wanted if d == 1 or math.comb(n + d, d) <= most]
        names = ("Fewer polynomial terms", "More polynomial terms")
        if {*degrees} != {degree}:
            yield Knob("features.degree", "degree", degree, degrees, names, True, False)


def fewer_features(study: Study) -> list[Changes]:
    if not can_screen(study.encoder):
        return []
    n, model = len(study.encoder.columns), study.job
    curved = model.features.degree > 1 or model.options.get("kernel", "linear") != "linear"
    counts = {min(max(n // share, 1), most) for share, most in ((10, 3), (4, 8), (2, 24))}
    curved = curved or "hidden_layer_sizes" in model.options
    return [{"data.features": Strongest(count, curved)} for count in sorted(counts) if count < n]


def probes(study: Study) -> Iterator[tuple[str, Changes]]:
    """More flexible models, by name. The best shows an error that these rows can reach."""
    if study.is_ratings:
        return
    job, n = study.job, _quantities(study)
    plain = default_optimizer(job)
    plain |= {"features.pca": None} if job.features.pca else {}
    plain |= {"features.scale": "standard"} if job.features.scale == "none" and n else {}

    def model(name: str, **options: Any) -> Changes:
        switch = {} if name == job.model else {"model": name}
        return switch | {f"model.{key}": value for key, value in options.items()} | plain

    if n:
        linear = model("logistic" if study.classes else "linear", l2=0.1)
        columns = len(study.encoder.columns)
        for count, degree in {1: ((1, 7),), 2: ((2, 3), (2, 6))}.get(
            columns, ((2, 5), (4, 3), (6, 2))
        ):
            if count >= columns:
                yield "Polynomial terms", linear | {"features.degree": degree}
            elif can_screen(study.encoder):
                fewer = {"data.features": Strongest(count, True), "features.degree": degree}
                yield "Polynomial terms of the strongest columns", linear | fewer
    plain |= {"features.degree": 1} if job.features.degree > 1 else {}
    if study.classes and study.n_train <= _KERNEL_ROWS:
        unset = {name: None for name in ("sigma", "gamma") if job.options.get(name)}
        for c in (1.0, 10.0):
            yield "A Gaussian SVM", model("svm", kernel="gaussian", C=c, **unset)
        if 0 < n <= 4:  # with few features, a boundary may wind more than the usual σ allows
            sigma = float(f"{_usual_sigma(_scaled(study, plain)) / 3:.2g}")
            yield (
                "A Gaussian SVM",
                model("svm", kernel="gaussian", C=3.0, **unset | {"sigma": sigma}),
            )
    else:
        network = model("mlp", hidden_layer_sizes=[64, 64], activation="relu", l2=0.1)
        passes = 40 if study.n_train <= _KERNEL_ROWS else 20
        yield "A network", network | {"optimizer.max_iter": passes} | _same_kind_of_target(study)


def _quantities(study: Study) -> int:
    """How many features polynomial terms would be made of. Pixels are too many to count."""
    encoder = study.encoder
    return 0 if study.is_ratings or encoder.is_sparse else int(encoder.scalable.sum())


def _usual_sigma(x: Any) -> float:
    return math.sqrt(column_moments(x)[1].sum() / 2) or 1.0


def _scaled(study: Study, changes: Changes) -> Any:
    options = changed(study.job, changes).features
    return features_for(study.encoder, options).fit_transform(as_matrix(study.pool.x[:2000]))


def _same_kind_of_target(study: Study) -> Changes:
    """A network judges for itself whether numbers are classes, and must be told if it would err."""
    outcome, levels = study.encoder.outcome, len(np.unique(np.asarray(study.pool.y)))
    if study.job.model == "mlp" or not outcome or bool(study.classes) == (levels <= _FEW_LEVELS):
        return {}
    types = study.job.data.types | {outcome.name: "category" if study.classes else "number"}
    return {"data.types": [f"{name}:{kind}" for name, kind in types.items()]}
