"""PCA in one step: the leading eigenvectors of Σ."""

from typing import Any

import torch

from thetalab.models import Model
from thetalab.models.pca import PCA
from thetalab.models.spectrum import principal_axes
from thetalab.optim.rows import Rows
from thetalab.optim.solver import Solver, register


@register("eigen")
class Eigen(Solver):
    """J starts at the whole variance, with no component, and ends at what the components drop."""

    default_max_iter = 1

    @classmethod
    def refusal(cls, model: Model, rows: Rows) -> str | None:
        return None if isinstance(model, PCA) else "it solves PCA only"

    @torch.no_grad()
    def advance(self) -> float:
        if self.costs:
            return self.costs[-1]
        model: Any = self.objective.model
        x, weight = self.objective.rows.x, self.objective.rows.weight
        spectrum = model.solution or principal_axes(x, weight, model.mean, model.n_components)
        model.adopt(spectrum)
        self._route = spectrum.route
        self.costs.append(float(spectrum.total))
        return max(float(spectrum.total - spectrum.variances.sum()), 0.0)

    def gap(self) -> float:
        return 0.0

    def finish(self) -> float:
        # The difference of two variances has no digits left if nearly everything is kept.
        close = self.costs[-1] < 1e-3 * self.costs[0]
        return self.objective.cost() if close else self.costs[-1]

    def details(self) -> dict[str, Any]:
        return {"decomposition": self._route}
