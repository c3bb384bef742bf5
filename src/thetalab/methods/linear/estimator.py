"""Linear regression as a scikit-learn estimator."""

from dataclasses import KW_ONLY

import numpy as np

from thetalab.estimators.base import parameters
from thetalab.estimators.online import OnlineRegressor


@parameters
class LinearRegression(OnlineRegressor):
    """Least squares. `l2` is λ, which equals Ridge's `alpha`, and `l1` is m times Lasso's.

    With `distribution="poisson"` it predicts exp(θᵀx + θ₀), and `l2` is m times PoissonRegressor's
    `alpha`.
    """

    model_name = "linear"

    l2: float = 0.0
    _: KW_ONLY
    l1: float = 0.0
    distribution: str = "normal"

    @property
    def coef_(self) -> np.ndarray:
        return self._coefficients()[0][0]

    @property
    def intercept_(self) -> float:
        return self._coefficients()[1][0]
