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
    """What the classifier and the regressor share."""

    model_name = "mlp"

    hidden_layer_sizes: int | Sequence[int] = (256,)
    activation: str = "relu"
    _: KW_ONLY
    l2: float = 0.1
    init: str | None = None
    early_stopping: bool | None = None
    validation_fraction: float = 0.1

    def _hold_out(self, rows: Rows) -> tuple[Rows, Rows | None]:
        """Fewer than 200 rows cannot spare any, and over 20,000 get too few epochs to overfit."""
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
    """A neural network for classes. Scale the columns first.

    It also takes the [shared arguments][thetalab.estimators.base.Estimator], such as `optimizer`.

    Args:
        hidden_layer_sizes: The units in each hidden layer.
        activation: "relu" or "tanh", with softmax outputs, or "sigmoid" for the course's form.
        l2: λ. The penalty is divided by m, not by the size of a batch.
        init: "random", the default, or "zeros", which shows why a random start is needed.
        early_stopping: Whether to hold out rows and keep the weights that do best on them. None
            does so under `optimizer="auto"` for 200 to 20,000 rows.
        validation_fraction: The share of the rows to hold out, at most 0.5.

    Attributes:
        classes_: The labels in sorted order, (K,).

    Examples:
        >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> model = MLPClassifier(16, lr=0.05, max_iter=30).fit(X, [0, 1, 1, 0])
        >>> model.predict(X)
        array([0, 1, 1, 0])
    """

    def predict_proba(self, X: Input) -> np.ndarray:
        """The probability of each of `classes_` for each row of X, (m, n) → (m, K)."""
        return self._apply("probabilities", X)


@parameters
class MLPRegressor(OnlineRegressor, Network):
    """A neural network for numbers. Scale the columns first; the target needs no scaling.

    It also takes the [shared arguments][thetalab.estimators.base.Estimator], such as `optimizer`.

    Args:
        hidden_layer_sizes: The units in each hidden layer.
        activation: "relu", "tanh" or "sigmoid".
        l2: λ. The penalty is divided by m, not by the size of a batch.
        init: "random", the default, or "zeros", which shows why a random start is needed.
        early_stopping: Whether to hold out rows and keep the weights that do best on them. None
            does so under `optimizer="auto"` for 200 to 20,000 rows.
        validation_fraction: The share of the rows to hold out, at most 0.5.
        distribution: "normal" has the loss ½(h − y)². For counts, "poisson" has a log link and
            half the deviance as its loss.

    Examples:
        >>> X, y = [[-2], [-1], [0], [1], [2]], [4, 1, 0, 1, 4]
        >>> model = MLPRegressor(16, lr=0.05, max_iter=60).fit(X, y)
        >>> model.predict([[-2], [1]]).round()
        array([4., 1.])
    """

    _: KW_ONLY
    distribution: str = "normal"
