"""The multilayer perceptron as scikit-learn estimators."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

import numpy as np
import torch
from sklearn.base import is_classifier
from sklearn.model_selection import train_test_split

from thetalab.estimators.base import Classifier, Estimator, Regressor, parameters
from thetalab.optim import Rows


@parameters
class Network(Estimator):
    """`early_stopping` holds out `validation_fraction` of the rows and keeps the best weights."""

    model_name = "mlp"

    hidden_layer_sizes: int | Sequence[int] = (256,)
    activation: str = "relu"
    _: KW_ONLY
    l2: float = 0.1
    early_stopping: bool = False
    validation_fraction: float = 0.1

    def _hold_out(self, rows: Rows) -> tuple[Rows, Rows | None]:
        if not self.early_stopping:
            return rows, None
        train, held = train_test_split(
            np.arange(len(rows)),
            test_size=self.validation_fraction,
            stratify=np.asarray(rows.y) if is_classifier(self) else None,
            random_state=self._seed(),
        )
        return rows[torch.from_numpy(train)], rows[torch.from_numpy(held)]


class MLPClassifier(Classifier, Network):
    """A network with softmax outputs or, with `activation="sigmoid"`, the course's form."""

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._apply("probabilities", X)


class MLPRegressor(Regressor, Network):
    """A network with the loss ½(h − y)². The target needs no scaling."""
