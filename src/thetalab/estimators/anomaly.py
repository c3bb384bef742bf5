"""Gaussian anomaly detection as a scikit-learn estimator."""

from dataclasses import KW_ONLY
from typing import Any

import numpy as np
import torch
from sklearn.base import OutlierMixin
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted

from thetalab.errors import UserError
from thetalab.estimators.base import Estimator, parameters, to_numpy
from thetalab.models.thresholds import best_f1_threshold
from thetalab.optim import Rows


@parameters
class GaussianAnomalyDetector(OutlierMixin, Estimator):
    """Fit it on normal rows. As in scikit-learn, `predict` gives −1 for an anomaly and 1 otherwise.

    `fit` sets the threshold from `false_alarm_rate`, and `choose_threshold` from labelled rows.
    """

    model_name = "anomaly"

    covariance_type: str = "full"
    _: KW_ONLY
    false_alarm_rate: float = 0.01
    variance_floor: float = 1e-6

    def fit(self, X: Any, y: Any = None) -> Any:
        self._fit(Rows.of(self._validate(X, ensure_min_samples=2)))
        module: Any = self.module_
        self.mean_, self.covariance_ = to_numpy(module.mean()), to_numpy(module.covariance())
        return self

    def choose_threshold(self, X: Any, is_anomaly: Any) -> Any:
        """Take the threshold with the best F1 on these rows. 1 or True marks an anomaly."""
        scores, marks = self.score_samples(X), column_or_1d(to_numpy(is_anomaly))
        check_consistent_length(scores, marks)
        if not np.isin(marks, (0, 1)).all() or not marks.any():
            raise UserError("is_anomaly must be 1 or True for some rows, and 0 or False otherwise.")
        best = best_f1_threshold(torch.tensor(scores), torch.tensor(marks.astype(bool)), None)
        self.module_.get_buffer("threshold").copy_(best)
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """log p(x)."""
        return self._apply("forward", X)

    def decision_function(self, X: Any) -> np.ndarray:
        """log p(x) − log ε, which is negative for an anomaly."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        return 1 - 2 * self._apply("predict", X)

    def contributions(self, X: Any) -> np.ndarray:
        """Each feature's part of a row's squared Mahalanobis distance."""
        return self._apply("contributions", X)

    @property
    def offset_(self) -> float:
        """log ε."""
        check_is_fitted(self, "module_")
        return float(self.module_.get_buffer("threshold"))
