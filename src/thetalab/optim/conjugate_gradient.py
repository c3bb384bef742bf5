"""Nonlinear conjugate gradient, which torch lacks."""

import warnings
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor


class ConjugateGradient(torch.optim.Optimizer):
    """Polak–Ribière directions over one vector, with SciPy's strong Wolfe line search."""

    def __init__(self, vector: Tensor) -> None:
        super().__init__([vector], {})
        self._vector = vector

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        from scipy.optimize import line_search  # slow to import, and only cg needs it

        vector: Any = self._vector
        cost = closure()
        start, gradient = vector.clone(), vector.grad.clone()
        direction = -gradient
        last = self.state[vector]
        length = last.get("length", 1.0)
        if last:
            last_gradient, last_direction = last["gradient"], last["direction"]
            beta = gradient @ (gradient - last_gradient) / (last_gradient @ last_gradient)
            if beta > 0 and gradient @ (direction + beta * last_direction) < 0:
                direction += beta * last_direction
        stride = length * direction

        @cache
        def cost_and_slope(t: float) -> tuple[float, float]:
            vector.copy_(start + t * stride)
            return closure(), float(vector.grad @ stride)

        with warnings.catch_warnings(action="ignore"):  # a failed search is handled below
            t, *_ = line_search(
                lambda t: cost_and_slope(t[0])[0],
                lambda t: np.array([cost_and_slope(t[0])[1]]),
                xk=np.zeros(1),
                pk=np.ones(1),
                c2=0.2,
                maxiter=30,
            )
        if t is None:  # no point met both conditions, as at a kink: settle for a lower J
            t = next((t for t in 0.25 ** np.arange(20) if cost_and_slope(t)[0] < cost), 0.0)
        vector.copy_(start + t * stride)
        last.update(gradient=gradient, direction=direction, length=length * float(t or 1))
        return cost
