"""Logistic regression as a scikit-learn estimator."""

from collections.abc import Hashable
from dataclasses import KW_ONLY

import numpy as np

from thetalab.estimators.base import Input, parameters
from thetalab.estimators.online import OnlineClassifier


@parameters
class LogisticRegression(OnlineClassifier):
    """Binary, softmax or one-vs-all logistic regression.

    It also takes the [shared arguments][thetalab.estimators.base.Estimator], such as `optimizer`.

    Args:
        l2: λ, which equals scikit-learn's 1/C.
        l1: 1/C of an ℓ₁ penalty. Above 0, columns that add little get a weight of exactly 0.
        multiclass: "softmax" or "one_vs_all".
        threshold: Of two classes, the second is predicted where its probability is above this.
        class_weight: A factor for the rows of each label, or "balanced".

    Attributes:
        classes_: The labels in sorted order, (K,).
        coef_: θ, (K, n), or (1, n) for two classes.
        intercept_: θ₀, (K,), or (1,) for two classes.

    Examples:
        >>> model = LogisticRegression().fit([[0], [1], [3], [4]], ["no", "no", "yes", "yes"])
        >>> model.predict([[0], [5]]).tolist(), model.predict_proba([[2]]).round(2)
        (['no', 'yes'], array([[0.5, 0.5]]))
    """

    model_name = "logistic"

    l2: float = 1.0
    _: KW_ONLY
    l1: float = 0.0
    multiclass: str = "softmax"
    threshold: float = 0.5
    class_weight: dict[Hashable, float] | str | None = None

    def predict_proba(self, X: Input) -> np.ndarray:
        """The probability of each of `classes_` for each row of X, (m, n) → (m, K)."""
        return self._apply("probabilities", X)

    def decision_function(self, X: Input) -> np.ndarray:
        """z = θᵀx + θ₀ for each row of X: (m,) for two classes, and otherwise (m, K)."""
        logits = self._apply("forward", X)
        return logits[:, 0] if logits.shape[1] == 1 else logits

    @property
    def coef_(self) -> np.ndarray:
        return self._coefficients()[0]

    @property
    def intercept_(self) -> np.ndarray:
        return self._coefficients()[1]
