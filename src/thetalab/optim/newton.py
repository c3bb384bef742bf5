"""Newton's method, θ ← θ − t H⁻¹∇J, for affine models with few parameters."""

from torch import Tensor

from thetalab.models import AffineModel, Model
from thetalab.optim.curvature import hessian_is_affordable
from thetalab.optim.gradient import GradientSolver
from thetalab.optim.rows import Rows
from thetalab.optim.solver import register

_AUTO_PARAMETERS = 128  # up to here, a Hessian costs about as much as a pass


@register("newton")
class Newton(GradientSolver):
    default_max_iter = 100

    @classmethod
    def refusal(cls, model: Model, rows: Rows) -> str | None:
        if not isinstance(model, AffineModel):
            return "it needs a linear or logistic model"
        return None if hessian_is_affordable(model, rows.count) else "its Hessian is too large"

    @classmethod
    def suits(cls, model: Model, rows: Rows) -> bool:
        size = sum(parameter.numel() for parameter in model.parameters())
        return size <= _AUTO_PARAMETERS and super().suits(model, rows)

    def advance(self) -> float:
        if self.stuck:
            return self.cost
        variables = self.preconditioner(fresh=True)
        slope = variables.whiten(self.gradient)
        step, promised = variables.unwhiten(slope), float(slope @ slope) / 2
        start, cost = self.objective.theta, self.cost
        self._left = self.relative(promised)

        self.objective.theta = start - step
        t, reached = 1.0, self.evaluate()  # with ∇J, since the whole step is usually taken
        if cost - reached > 1.1 * promised:  # far from the optimum, J flattens along the step
            while (further := self._cost_at(start - 2 * t * step)) < reached and t < 64:
                t, reached = 2 * t, further
        while not reached < cost and t > 1e-6 and self._left > self.tol:
            t /= 4
            reached = self._cost_at(start - t * step)
        self.stuck = not reached < cost
        self.objective.theta = start if self.stuck else start - t * step
        return self.evaluate() if self.stuck or t != 1 else reached

    def gap(self) -> float:
        """Newton's estimate from before the last step, which can only have lowered it."""
        return self._left

    def _cost_at(self, theta: Tensor) -> float:
        self.objective.theta = theta
        return self.objective.cost()
