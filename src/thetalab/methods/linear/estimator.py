"""Linear regression as a scikit-learn estimator."""

from dataclasses import KW_ONLY

import numpy as np

from thetalab.estimators.base import parameters
from thetalab.estimators.online import OnlineRegressor


@parameters
class LinearRegression(OnlineRegressor):
    """Least squares, ridge regression, the lasso, and Poisson regression.

    It also takes the [shared arguments][thetalab.estimators.base.Estimator], such as `optimizer`.

    Args:
        l2: λ, which equals Ridge's `alpha`, or m times PoissonRegressor's.
        l1: m times Lasso's `alpha`. Above 0, columns that add little get a weight of exactly 0.
        distribution: "normal", or "poisson" for counts, which predicts exp(θᵀx + θ₀).

    Attributes:
        coef_: θ, (n,).
        intercept_: θ₀.

    Examples:
        >>> model = LinearRegression().fit([[0], [1], [2]], [1, 3, 5])
        >>> model.coef_.round(3), model.predict([[10]]).round(3)
        (array([2.]), array([21.]))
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
