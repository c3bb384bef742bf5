"""Predicting a class."""

from typing import Any

import numpy as np

from thetalab.data import Dataset, Part
from thetalab.data.wording import quoted
from thetalab.errors import UserError
from thetalab.models import Model, model_class
from thetalab.tasks.job import Job
from thetalab.tasks.pipeline import Pipeline
from thetalab.tasks.task import Metrics, Task, Trained, register
from thetalab.tasks.threshold import Rule, TradeOff, read_threshold

#: A class with less than this share of the rows is rare, and accuracy then says little.
RARE = 0.15


@register("classification")
class Classification(Task):
    target_kind = "class"
    takes_threshold = streams = True

    def train(self, job: Job, dataset: Dataset) -> Trained:
        wanted = wanted_threshold(job, dataset.encoder.classes)
        if isinstance(wanted, Rule) and "val" not in dataset.parts:
            raise UserError(
                f"threshold={job.threshold} is chosen on validation rows, and the split leaves "
                "none. Change data.split, or give a number."
            )
        trained = super().train(job, dataset)
        if isinstance(wanted, Rule):
            wanted = _choose_threshold(wanted, trained.pipeline, dataset)
        if wanted is not None:
            trained.pipeline.threshold = trained.findings["threshold"] = wanted
        return trained

    def probabilities(self, pipeline: Pipeline, x: Any) -> np.ndarray | None:
        return pipeline.apply("probabilities", x)

    def outputs(self, pipeline: Pipeline, x: Any) -> dict[str, np.ndarray]:
        classes = pipeline.encoder.classes or []
        columns = {"prediction": np.array(classes)[decisions(pipeline, x)]}
        if (probabilities := self.probabilities(pipeline, x)) is not None:
            columns |= {f"p_{label}": probabilities[:, k] for k, label in enumerate(classes)}
        return columns

    def metrics(self, pipeline: Pipeline, part: Part) -> Metrics:
        predicted = decisions(pipeline, part.x)
        n_classes = len(pipeline.encoder.classes or [])
        metrics = decision_metrics(part, predicted, n_classes)
        probabilities = self.probabilities(pipeline, part.x)
        return metrics | ({} if probabilities is None else probability_metrics(part, probabilities))

    def baselines(self, pipeline: Pipeline, train: Part, part: Part) -> dict[str, Metrics]:
        n_classes, m = len(pipeline.encoder.classes or []), len(part.rows)
        counts = np.bincount(np.asarray(train.y), train.weight, minlength=n_classes)
        shares = np.broadcast_to(counts / counts.sum(), (m, n_classes))
        metrics = decision_metrics(part, np.full(m, counts.argmax()), n_classes)
        return {"constant": metrics | probability_metrics(part, shares)}


def score_method(model: Model | type[Model]) -> str:
    """The method that ranks the classes: a margin where there is one, and else a probability."""
    return "scores" if hasattr(model, "scores") else "probabilities"


def class_scores(pipeline: Pipeline, x: Any) -> np.ndarray:
    return pipeline.apply(score_method(pipeline.model), x)


def decide(pipeline: Pipeline, scores: np.ndarray) -> np.ndarray:
    """Class indices from `class_scores`, under the pipeline's threshold if it has one."""
    if pipeline.threshold is None:
        return scores.argmax(1)
    return (scores[:, 1].astype(np.float64) > pipeline.threshold).astype(np.int64)


def decisions(pipeline: Pipeline, x: Any) -> np.ndarray:
    """The predicted class index of each encoded row."""
    if pipeline.threshold is None:
        return pipeline.apply("predict", x)
    return decide(pipeline, class_scores(pipeline, x))


def wanted_threshold(job: Job, classes: list[Any] | None) -> float | Rule | None:
    if job.threshold is None:
        return None
    if job.options.get("threshold", 0.5) != 0.5:
        raise UserError("Give threshold or model.threshold, not both.")
    wanted = read_threshold(job.threshold, classes)
    is_probability = score_method(model_class(job.model)) == "probabilities"
    if is_probability and isinstance(wanted, float) and not 0 <= wanted <= 1:
        raise UserError(f"For this model, threshold is a probability from 0 to 1, not {wanted:g}.")
    return wanted


def _choose_threshold(rule: Rule, pipeline: Pipeline, dataset: Dataset) -> float:
    part, classes = dataset.parts["val"], dataset.encoder.classes or []
    curve = TradeOff.of(class_scores(pipeline, part.x)[:, 1], part.y, part.weight, rule.positive)
    place = rule.place_on(curve)
    note = (
        f"The threshold is {curve.thresholds[place]:.4g}. On the validation rows that chose it, "
        f"{quoted(classes[rule.positive])} has precision {curve.precision[place]:.3g} and recall "
        f"{curve.recall[place]:.3g}; new rows may fall a little short."
    )
    if np.mean(part.y != rule.positive) < RARE:
        other = classes[1 - rule.positive]
        note += f" The rare class is {quoted(other)}: end the rule with :{other} to aim at it."
    dataset.notes.append(note)
    return float(curve.thresholds[place])


def decision_metrics(part: Part, predicted: np.ndarray, n_classes: int) -> Metrics:
    """Precision, recall and F1 are the second class's of two, and else the mean over classes."""
    from sklearn.metrics import precision_recall_fscore_support  # prediction needs no scikit-learn

    precision, recall, f1, _ = precision_recall_fscore_support(
        part.y,
        predicted,
        labels=[1] if n_classes == 2 else None,
        average="macro",
        sample_weight=part.weight,
        zero_division=0,
    )
    accuracy = float(np.average(predicted == part.y, weights=part.weight))
    return {"accuracy": accuracy, "precision": precision, "recall": recall, "f1": f1}


def probability_metrics(part: Part, probabilities: np.ndarray) -> Metrics:
    of_true_class = probabilities[np.arange(len(part.rows)), part.y].astype(np.float64)
    losses = -np.log(of_true_class.clip(min=np.finfo(probabilities.dtype).eps))
    log_loss = float(np.average(losses, weights=part.weight))
    return ranking_metrics(part, probabilities) | {"log_loss": log_loss}


def ranking_metrics(part: Part, scores: np.ndarray) -> Metrics:
    """ROC AUC from a score per class, each against the rest. Left out if one class is present."""
    from sklearn.metrics import roc_auc_score

    y = np.asarray(part.y)
    present = np.unique(y if part.weight is None else y[part.weight > 0])
    if len(present) < 2:
        return {}
    scored = [1] if scores.shape[1] == 2 else present
    areas = [roc_auc_score(y == k, scores[:, k], sample_weight=part.weight) for k in scored]
    return {"roc_auc": float(np.mean(areas))}
