"""Predicting a class."""

from typing import Any

import numpy as np

from thetalab.data import Part
from thetalab.tasks.pipeline import Pipeline
from thetalab.tasks.task import Metrics, Task, register


@register("classification")
class Classification(Task):
    target_kind = "class"

    def probabilities(self, pipeline: Pipeline, x: Any) -> np.ndarray | None:
        return pipeline.apply("probabilities", x)

    def outputs(self, pipeline: Pipeline, x: Any) -> dict[str, np.ndarray]:
        classes = pipeline.encoder.classes or []
        columns = {"prediction": np.array(classes)[pipeline.apply("predict", x)]}
        if (probabilities := self.probabilities(pipeline, x)) is not None:
            columns |= {f"p_{label}": probabilities[:, k] for k, label in enumerate(classes)}
        return columns

    def metrics(self, pipeline: Pipeline, part: Part) -> Metrics:
        predicted = pipeline.apply("predict", part.x)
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
