"""Gaussian anomaly detection as a scikit-learn estimator."""

from dataclasses import KW_ONLY
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from thetalab.errors import UserError
from thetalab.estimators.base import Input, parameters, to_numpy
from thetalab.estimators.online import Summing
from thetalab.linalg.scatter import Scatter
from thetalab.linalg.sparse import Matrix
from thetalab.models.anomaly import Anomaly, best_f1_threshold
from thetalab.optim import Rows
from thetalab.training.devices import apply

RECENT_ROWS = 10_000


@parameters
class GaussianAnomalyDetector(OutlierMixin, Summing[Anomaly]):
    """Fit it on normal rows. As in scikit-learn, `predict` gives −1 for an anomaly and 1 otherwise.

    `fit` sets the threshold from `false_alarm_rate`, and `choose_threshold` from labelled rows.
    `n_components` is how many Gaussians to mix. "auto" is a bag of small mixtures, for rows that
    form groups or have anomalies among them.
    """

    model_name = "anomaly"

    covariance_type: str = "full"
    _: KW_ONLY
    n_components: int | str = 1
    false_alarm_rate: float = 0.01
    variance_floor: float = 1e-6

    def fit(self, X: Input, y: ArrayLike | None = None) -> Self:
        self._fit(Rows.of(self._validate(X, ensure_min_samples=2)))
        self._publish()
        #: How far the latest rows of `partial_fit` fell below the peak. None keeps the threshold.
        self._shortfalls: np.ndarray | None = np.empty(0)
        return self

    def _is_one_gaussian(self) -> bool:
        if self.n_components != 1:
            raise AttributeError("partial_fit needs n_components=1, as only its sums add up.")
        return True

    @available_if(_is_one_gaussian)
    def partial_fit(self, X: Input, y: ArrayLike | None = None) -> Self:
        """The first call is `fit`. Later ones give the Gaussian of all the rows so far."""
        return super().partial_fit(X, y)

    def choose_threshold(self, X: Input, is_anomaly: ArrayLike) -> Self:
        """Take the threshold with the best F1 on these rows. 1 or True marks an anomaly."""
        scores, marks = self.score_samples(X), column_or_1d(to_numpy(is_anomaly))
        check_consistent_length(scores, marks)
        if not np.isin(marks, (0, 1)).all() or not marks.any():
            raise UserError("is_anomaly must be 1 or True for some rows, and 0 or False otherwise.")
        best = best_f1_threshold(torch.tensor(scores), torch.tensor(marks.astype(bool)), None)
        self.module_.threshold.copy_(best)
        self._shortfalls = None
        return self

    def score_samples(self, X: Input) -> np.ndarray:
        """log p(x)."""
        return self._apply("forward", X)

    def decision_function(self, X: Input) -> np.ndarray:
        """log p(x) − log ε, which is negative for an anomaly."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Input) -> np.ndarray:
        return 1 - 2 * self._apply("predict", X)

    def contributions(self, X: Input) -> np.ndarray:
        """Each feature's part of a row's squared Mahalanobis distance."""
        return self._apply("contributions", X)

    @property
    def offset_(self) -> float:
        """log ε."""
        check_is_fitted(self, "module_")
        return float(self.module_.threshold)

    def _publish(self) -> None:
        module = self.module_
        self.mean_, self.covariance_ = to_numpy(module.mean()), to_numpy(module.covariance())

    def _scatter_of(self, x: Matrix) -> Scatter:
        if (self.module_.units() != 1).any():
            raise UserError("partial_fit needs columns between 1e-100 and 1e100. Rescale them.")
        return Scatter.of(x, diagonal=self.covariance_type == "diag")

    def _implied_scatter(self) -> Scatter:
        module = self.module_
        covariance, varies = module.covariance().detach(), module.resolution < 0
        m = covariance.new_tensor(self.n_samples_seen_)
        kept = varies if module.diagonal else varies.outer(varies)
        return Scatter(m, module.mean().detach(), m * covariance * kept)

    def _adopt(self, scatter: Scatter, new: Matrix) -> None:
        """New rows are scored before they are learned from, so they show the false alarm rate."""
        module = self.module_
        peak = float(module.peak)
        limit, shortfalls = peak - self.offset_, peak - apply(module, module, new)
        variances = scatter.covariance if module.diagonal else scatter.covariance.diagonal()
        spread = variances.clamp(min=0).sqrt()
        module.prepare(torch.stack([scatter.mean - spread, scatter.mean + spread]), None, None)
        module.estimate(scatter)
        if self._shortfalls is not None:
            # Skip the earlier half, which was scored by a Gaussian fitted to few rows.
            recent = min(self.n_samples_seen_ // 2, RECENT_ROWS)
            self._shortfalls = np.concatenate([self._shortfalls, shortfalls])[-recent:]
            if len(self._shortfalls) * self.false_alarm_rate >= 1:
                limit = np.quantile(self._shortfalls, 1 - self.false_alarm_rate) * (1 + 1e-9) + 1e-9
            module.threshold = module.peak - limit
        self._publish()
