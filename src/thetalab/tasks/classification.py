"""Predicting a class."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thetalab.data import Dataset, Encoder, Part
from thetalab.data.encoder import take
from thetalab.data.table import Matrix
from thetalab.errors import UserError, quoted
from thetalab.metrics import running_metrics
from thetalab.models import Model, model_class
from thetalab.optim import Rows
from thetalab.tasks.calibration import Calibration
from thetalab.tasks.job import Job
from thetalab.tasks.measures import class_shares
from thetalab.tasks.pipeline import Pipeline
from thetalab.tasks.supervised import Predicted, Supervised
from thetalab.tasks.task import TensorOutputs, Trained, register, task_named
from thetalab.tasks.threshold import Rule, Scored, TradeOff, costs_of, read_threshold

_MOST_CALIBRATED = 2**21  # probabilities


@register("classification")
class Classification(Supervised):
    target_kind = "class"
    takes_threshold = takes_positive = True
    #: The model's method that gives each class a score, which is what a threshold cuts.
    score_method = "probabilities"

    def start(self, job: Job, dataset: Dataset, centre: bool = True) -> tuple[Pipeline, Rows]:
        pipeline, rows = super().start(job, dataset, centre)
        if isinstance(wanted := wanted_threshold(job, dataset.encoder), float):
            pipeline.threshold = wanted
        return pipeline, rows

    def check(self, job: Job, dataset: Dataset) -> None:
        super().check(job, dataset)
        if isinstance(wanted_threshold(job, dataset.encoder), Rule) and "val" not in dataset.parts:
            raise UserError(
                f"threshold={job.threshold} is chosen on validation rows, and the split leaves "
                "none. Change data.split, or give a number."
            )

    def train(self, job: Job, dataset: Dataset) -> Trained:
        self.check(job, dataset)
        trained = super().train(job, dataset)
        pipeline = trained.pipeline
        if len(dataset.encoder.classes or []) == 2:
            _settle_threshold(job, trained, dataset)
            _measure_lift(trained, dataset)
        if costs := costs_of(job.threshold, dataset.encoder):
            priced = replace(self, costs=costs)
            for name, part in dataset.scored_parts.items():
                trained.metrics[name] = priced.metrics(pipeline.unlearned(name, dataset), part)
        if (
            dataset.class_weights is not None
            and pipeline.calibration
            and pipeline.threshold is None
        ):
            dataset.notes.append(
                "data.class_weight moves the decision, so the predicted class need not be the "
                "likeliest. It weighs no probability and no metric."
            )
        return trained

    def finish(self, pipeline: Pipeline, dataset: Dataset) -> Pipeline:
        """Undo class weights and label smoothing in the probabilities."""
        weights, smoothing = dataset.class_weights, pipeline.model.label_smoothing
        if (weights is None and not smoothing) or not self.has_probabilities(pipeline):
            return pipeline
        weights = np.ones(len(dataset.encoder.classes or [])) if weights is None else weights
        pipeline.calibration = Calibration.in_theory(weights, smoothing)
        if (val := dataset.parts.get("val")) is not None:
            val = take(val, np.s_[:: 1 + len(val.rows) * len(weights) // _MOST_CALIBRATED])
            val = take(
                val, np.flatnonzero(weights[val.y] * (1 if val.weight is None else val.weight))
            )
            if len(val.rows):
                taught = pipeline.out_of_fold(val).apply("probabilities", val.x)
                pipeline.calibration = pipeline.calibration.fitted(
                    taught, np.asarray(val.y), val.weight
                )
        return pipeline

    def write_files(self, folder: Path, trained: Trained, dataset: Dataset) -> None:
        if trained.validation_scores is not None:
            trained.validation_scores.save(folder)

    def has_probabilities(self, pipeline: Pipeline) -> bool:
        return True

    def decisions(self, pipeline: Pipeline, x: Matrix) -> np.ndarray:
        return decisions(pipeline, x)

    def outputs(self, pipeline: Pipeline, x: Matrix) -> dict[str, np.ndarray]:
        classes, found = pipeline.encoder.classes or [], self.predicted(pipeline, x)
        columns = {"prediction": np.array(classes)[found["predicted"]]}
        if "probabilities" in found:
            columns |= {f"p_{c}": found["probabilities"][:, k] for k, c in enumerate(classes)}
        if "margins" in found:
            margins = _margin_columns(torch.from_numpy(found["margins"]), pipeline.encoder)
            columns |= {name: values.numpy() for name, values in margins.items()}
        return columns

    def tensor_outputs(self, pipeline: Pipeline) -> TensorOutputs:
        model, positive = pipeline.model, pipeline.encoder.positive
        names = tuple(f"p_{label}" for label in pipeline.encoder.classes or [])

        def outputs(x: Tensor) -> dict[tuple[str, ...], Tensor]:
            if (shares := model.probabilities(x)) is not None and pipeline.calibration:
                shares = pipeline.calibration(shares)
            by_shares = self.score_method == "probabilities"
            scores: Any = shares if by_shares else getattr(model, self.score_method)(x)
            if pipeline.threshold is None:
                predicted = model.predict(x) if by_shares else scores.argmax(1)
            else:
                score = scores[:, positive].double()
                cut = torch.tensor(pipeline.threshold, dtype=torch.float64)
                predicted = torch.where(score > cut, positive, 1 - positive)
            columns = {("prediction",): predicted} | ({} if shares is None else {names: shares})
            margins = {} if by_shares else _margin_columns(scores, pipeline.encoder)
            return columns | {(name,): values for name, values in margins.items()}

        return outputs

    def predicted(self, pipeline: Pipeline, x: Matrix) -> Predicted:
        return {"predicted": decisions(pipeline, x), "probabilities": pipeline.probabilities(x)}

    def constant(self, pipeline: Pipeline, train: Part) -> Predicted:
        shares = class_shares([train], len(pipeline.encoder.classes or []))
        return {"predicted": np.array(shares.argmax()), "probabilities": shares}


def _margin_columns(margins: Tensor, encoder: Encoder) -> dict[str, Tensor]:
    """`score` is the positive class's of two. Of more it is the winner's, and each has its own."""
    if len(classes := encoder.classes or []) == 2:
        return {"score": margins[:, encoder.positive]}
    return {"score": margins.amax(1)} | {f"score_{c}": margins[:, k] for k, c in enumerate(classes)}


def score_method(model: Model | type[Model]) -> str:
    tasks = map(task_named, model.tasks)
    return next(task.score_method for task in tasks if isinstance(task, Classification))


def class_scores(pipeline: Pipeline, x: Matrix) -> np.ndarray:
    """(m, n_classes): probabilities, or the margins of a model that decides by those."""
    method = score_method(pipeline.model)
    return pipeline.probabilities(x) if method == "probabilities" else pipeline.apply(method, x)


def decide(scores: np.ndarray, threshold: float | None, positive: int) -> np.ndarray:
    """Class indices from `class_scores`."""
    if threshold is None:
        return scores.argmax(1)
    return np.where(scores[:, positive].astype(np.float64) > threshold, positive, 1 - positive)


def decisions(pipeline: Pipeline, x: Matrix) -> np.ndarray:
    """The predicted class index of each encoded row."""
    if pipeline.threshold is None:
        return pipeline.predict(x)
    return decide(class_scores(pipeline, x), pipeline.threshold, pipeline.encoder.positive)


def wanted_threshold(job: Job, encoder: Encoder) -> float | Rule | None:
    """What the job asks of the positive class's score. None leaves the decision to the model."""
    key, given, classes = "threshold", job.threshold, encoder.classes or []
    if (own := job.options.get("threshold", 0.5)) != 0.5:
        if given is not None:
            raise UserError("Give threshold or model.threshold, not both.")
        # A model knows only its second class, and only the probabilities that it was taught.
        is_astray = not encoder.positive or job.data.class_weight
        if classes and is_astray and isinstance(own, int | float):
            key, given = "model.threshold", own
    if given is None:
        return None
    wanted = checked_threshold(given, encoder, model_class(job.model))
    unaimed = isinstance(wanted, float) or (wanted.required and wanted.aim is None)
    if unaimed and not encoder.positive and job.data.positive is None:
        raise UserError(
            f"Say which class {key}={given} is about, with data.positive={classes[0]} or "
            f"data.positive={classes[1]}. The default is {quoted(classes[0])}, which is not the "
            "one that sorts last."
        )
    return wanted


def checked_threshold(given: object, encoder: Encoder, model: Model | type[Model]) -> float | Rule:
    wanted = read_threshold(given, encoder.classes or [])
    is_probability = score_method(model) == "probabilities"
    if is_probability and isinstance(wanted, float) and not 0 <= wanted <= 1:
        raise UserError(f"For this model, threshold is a probability from 0 to 1, not {wanted:g}.")
    return replace(wanted, of_probabilities=is_probability) if isinstance(wanted, Rule) else wanted


def decision_rule(pipeline: Pipeline) -> str:
    """The pipeline's threshold, in a sentence."""
    name = quoted((pipeline.encoder.classes or [])[pipeline.encoder.positive])
    score = "its probability" if score_method(pipeline.model) == "probabilities" else "the score"
    return f"{name} is predicted where {score} is above {pipeline.threshold:.4g}."


def _settle_threshold(job: Job, trained: Trained, dataset: Dataset) -> None:
    """Keep the validation rows' scores, and let a rule choose on them."""
    pipeline, encoder, classes = trained.pipeline, dataset.encoder, dataset.encoder.classes or []
    trained.findings["positive"] = classes[positive := encoder.positive]
    dataset.notes.append(
        f"The positive class is {quoted(classes[positive])}: precision, recall, F1 and thresholds "
        "are about it. data.positive chooses it."
    )
    if "val" in dataset.parts:
        trained.validation_scores = scores, y, weight = _scores_of("val", pipeline, dataset)
        if isinstance(rule := wanted_threshold(job, encoder), Rule):
            pipeline.threshold = rule.threshold(scores, y, weight, positive)
            trained.findings["threshold_rule"] = job.threshold
            aim = positive if rule.aim is None else rule.aim
            said = decide(scores, pipeline.threshold, positive)
            found = running_metrics(2, aim).add(y, said, weight=weight).metrics()
            dataset.notes.append(
                f"{decision_rule(pipeline)} On the validation rows that chose this threshold, "
                f"{quoted(classes[aim])} has precision {found['precision']:.3g} and recall "
                f"{found['recall']:.3g}; new rows may fall a little short."
            )
    if pipeline.threshold is not None:
        trained.findings["threshold"] = pipeline.threshold


def _measure_lift(trained: Trained, dataset: Dataset) -> None:
    """On the last part, unless that is the training rows."""
    if (name := list(dataset.parts)[-1]) == "train":
        return
    scores, y, weight = _scores_of(name, trained.pipeline, dataset)
    if (is_it := y == (positive := dataset.encoder.positive)).any():
        table = TradeOff.of(scores[:, positive], is_it, weight).lift()
        trained.findings["lift"] = {"part": name, "rows": len(y), "table": table}


def _scores_of(name: str, pipeline: Pipeline, dataset: Dataset) -> Scored:
    part = dataset.scored_parts[name]
    scores = class_scores(pipeline.unlearned(name, dataset), part.x)
    return Scored.of(scores, np.asarray(part.y), part.weight)
