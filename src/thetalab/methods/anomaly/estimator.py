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
    """Flags the rows whose density p(x) is below a threshold ε. Fit it on normal rows.

    It also takes the [shared arguments][thetalab.estimators.base.Estimator], such as `optimizer`.

    Args:
        covariance_type: "full", or "diag" for independent columns.
        n_components: How many Gaussians to mix. "auto" is a bag of small mixtures, for rows that
            form groups or have anomalies among them.
        false_alarm_rate: About what share of new normal rows to flag. `fit` sets ε from it.
        variance_floor: The least variance in any direction, with each column's own as 1.

    Attributes:
        mean_: μ, (n,).
        covariance_: Σ, (n, n), or the n variances for "diag".
        offset_: log ε.
        n_samples_seen_: The number of rows so far.

    Examples:
        >>> model = GaussianAnomalyDetector().fit(np.random.default_rng(0).normal(size=(200, 2)))
        >>> model.predict([[0, 0], [6, 6]])
        array([ 1, -1])
    """

    model_name = "anomaly"

    covariance_type: str = "full"
    _: KW_ONLY
    n_components: int | str = 1
    false_alarm_rate: float = 0.01
    variance_floor: float = 1e-6

    def fit(self, X: Input, y: ArrayLike | None = None) -> Self:
        """Learn the density of X, (m, n), and set the threshold. y is ignored."""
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
        """Add the rows X, (m, n), and give the Gaussian of all the rows so far. y is ignored."""
        return super().partial_fit(X, y)

    def choose_threshold(self, X: Input, is_anomaly: ArrayLike) -> Self:
        """Take the threshold with the best F1 on X. In `is_anomaly`, (m,), 1 or True marks one."""
        scores, marks = self.score_samples(X), column_or_1d(to_numpy(is_anomaly))
        check_consistent_length(scores, marks)
        if not np.isin(marks, (0, 1)).all() or not marks.any():
            raise UserError("is_anomaly must be 1 or True for some rows, and 0 or False otherwise.")
        best = best_f1_threshold(torch.tensor(scores), torch.tensor(marks.astype(bool)), None)
        self.module_.threshold.copy_(best)
        self._shortfalls = None
        return self

    def score_samples(self, X: Input) -> np.ndarray:
        """log p(x) for each row of X, (m, n) → (m,)."""
        return self._apply("forward", X)

    def decision_function(self, X: Input) -> np.ndarray:
        """log p(x) − log ε for each row of X, (m, n) → (m,). It is negative for an anomaly."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Input) -> np.ndarray:
        """For each row of X, −1 for an anomaly and 1 otherwise, as in scikit-learn."""
        return 1 - 2 * self._apply("predict", X)

    def contributions(self, X: Input) -> np.ndarray:
        """Each feature's part of the squared Mahalanobis distance of each row of X, (m, n)."""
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
