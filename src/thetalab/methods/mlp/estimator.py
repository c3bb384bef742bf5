"""The multilayer perceptron as scikit-learn estimators."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

import numpy as np
import torch

from thetalab.data.copies import copies_in_matrix
from thetalab.errors import UserError
from thetalab.estimators.base import Estimator, Input, parameters
from thetalab.estimators.online import OnlineClassifier, OnlineRegressor
from thetalab.linalg.sparse import as_array
from thetalab.models import Model
from thetalab.optim import Rows


@parameters
class Network(Estimator[Model]):
    """`early_stopping` holds out `validation_fraction` of the rows and keeps the best weights.

    Left at None, it is on under optimizer="auto" for 200 to 20,000 rows. Fewer rows cannot spare
    any, and more get too few epochs to overfit.
    """

    model_name = "mlp"

    hidden_layer_sizes: int | Sequence[int] = (256,)
    activation: str = "relu"
    _: KW_ONLY
    l2: float = 0.1
    init: str | None = None
    early_stopping: bool | None = None
    validation_fraction: float = 0.1

    def _hold_out(self, rows: Rows) -> tuple[Rows, Rows | None]:
        suits = self.optimizer == "auto" and 200 <= len(rows) <= 20_000
        if not (suits if self.early_stopping is None else self.early_stopping):
            return rows, None
        if not 0 < self.validation_fraction <= 0.5:
            raise UserError("validation_fraction must be above 0 and at most 0.5.")
        # Even steps through the rows in order of target keep its distribution on both sides.
        ties = np.random.default_rng(self._seed()).random(len(rows))
        y = np.asarray(rows.y)
        copies = copies_in_matrix(as_array(rows.x), y, y.dtype.kind != "f")
        copies = np.arange(len(y)) if copies is None else copies
        order = np.lexsort((ties, y))
        firsts = order[copies[order] == order]
        count = max(1, round(self.validation_fraction * len(firsts)))
        chosen = firsts[((np.arange(count) + 0.5) * len(firsts) / count).astype(int)]
        held = np.isin(copies[order], chosen)  # copies stay together, or memorising would pay
        return rows[torch.from_numpy(order[~held])], rows[torch.from_numpy(order[held])]


class MLPClassifier(OnlineClassifier, Network):
    """A network with softmax outputs or, with `activation="sigmoid"`, the course's form."""

    def predict_proba(self, X: Input) -> np.ndarray:
        return self._apply("probabilities", X)


@parameters
class MLPRegressor(OnlineRegressor, Network):
    """A network with the loss ½(h − y)². The target needs no scaling.

    For counts, `distribution="poisson"` gives it a log link and half the deviance as its loss.
    """

    _: KW_ONLY
    distribution: str = "normal"
