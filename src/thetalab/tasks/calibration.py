"""Probabilities of the user's classes, from a model that was taught other ones.

Class weights w multiply the odds that a model learns by w, and label smoothing flattens them. Both
are undone by p ∝ qˢ / wᵃ, for the model's own probabilities q. Theory gives s and a for a model
that is exactly right, and validation rows say how far this one departs from that.
"""

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor

#: How far log s and a are expected to lie from theory, which holds them where rows are few.
_DOUBTS = np.array([0.3, 0.4])
_LEAST = 1e-30


@dataclass
class Calibration:
    sharpness: float
    #: How much of the weights' effect is undone: 1 for all of it.
    correction: float
    class_weights: list[float]

    def __post_init__(self) -> None:
        if self.sharpness <= 0 or min(self.class_weights, default=-1) < 0:
            raise ValueError("calibration should have a sharpness above 0, and no negative weight")

    @classmethod
    def in_theory(cls, class_weights: np.ndarray, smoothing: float) -> "Calibration":
        """Smoothing is no power, so s is the one that is exact at a probability of 0.9."""
        k = len(class_weights)
        truth = np.array([0.9, 0.1 / (k - 1)])
        taught = (1 - smoothing) * truth + smoothing / k
        sharpness = math.log(truth[0] / truth[1]) / math.log(taught[0] / taught[1])
        return cls(sharpness, 1.0, class_weights.tolist())

    def __call__(self, taught: Tensor) -> Tensor:
        """(m, n_classes) → the same."""
        offsets = taught.new_tensor(self.correction * self._log_weights())
        return (self.sharpness * taught.clamp(min=_LEAST).log() - offsets).softmax(1)

    def fitted(self, taught: np.ndarray, y: np.ndarray, weight: np.ndarray | None) -> "Calibration":
        """The likeliest near this one, given rows that the model has not learned from."""
        from scipy.optimize import minimize
        from scipy.special import log_softmax

        logs, log_weights = np.log(taught.astype(float).clip(min=_LEAST)), self._log_weights()
        start, rows = np.array([math.log(self.sharpness), self.correction]), np.arange(len(y))
        weight = np.ones(len(y)) if weight is None else weight / weight.mean()

        def cost(point: np.ndarray) -> tuple[float, np.ndarray]:
            sharpened = math.exp(point[0]) * logs
            log_p = log_softmax(sharpened - point[1] * log_weights, axis=1)
            error, departure = np.exp(log_p), (point - start) / _DOUBTS
            error[rows, y] -= 1
            slopes = np.array([weight @ (error * sharpened).sum(1), -weight @ error @ log_weights])
            return departure @ departure / 2 - weight @ log_p[rows, y], slopes + departure / _DOUBTS

        bounds = [(value - 3, value + 3) for value in start]
        best = minimize(cost, start, jac=True, method="L-BFGS-B", bounds=bounds).x
        return Calibration(math.exp(best[0]), float(best[1]), self.class_weights)

    def _log_weights(self) -> np.ndarray:
        """A class of weight 0 was never taught, and nothing can bring it back."""
        weights = np.array(self.class_weights)
        return np.log(np.where(weights > 0, weights, 1))
