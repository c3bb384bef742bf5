"""PCA in one step: the leading eigenvectors of Σ."""

from dataclasses import replace
from typing import cast

import torch

from thetalab.errors import UserError
from thetalab.linalg.spectrum import MAX_SIDE, Spectrum, of_scatter, principal_axes, signed
from thetalab.models import Model, same_objective
from thetalab.models.pca import PCA
from thetalab.optim.options import OptimizerOptions
from thetalab.optim.rows import Rows
from thetalab.optim.solver import Solver, Work, register


@register("eigen")
class Eigen(Solver):
    """J starts at the whole variance, with no component, and ends at what the components drop."""

    distributes = True
    default_max_iter = 1

    @classmethod
    def refusal(cls, model: Model, rows: Rows) -> str | None:
        return None if same_objective(model, PCA) else "it solves only PCA's own objective"

    @classmethod
    def work(cls, model: Model, rows: Rows, options: OptimizerOptions) -> Work:
        m, n = rows.x.shape
        products = m * n * min(m, n) if isinstance(rows.x, torch.Tensor) else 0
        return Work(products, products)

    @torch.no_grad()
    def step(self) -> float:
        if self.costs:
            return self.costs[-1]
        model = cast(PCA, self.objective.model)
        spectrum = model.solution or self._spectrum(model)
        model.adopt(spectrum)
        self._route = spectrum.route
        self.costs.append(float(spectrum.total))
        return max(float(spectrum.total - spectrum.variances.sum()), 0.0)

    def optimality(self) -> float:
        return 0.0

    def finish(self) -> float:
        # The difference of two variances has no digits left if nearly everything is kept.
        close = self.costs[-1] < 1e-3 * self.costs[0]
        return self.objective.cost() if close else self.costs[-1]

    def details(self) -> dict[str, object]:
        return {"decomposition": self._route}

    def _spectrum(self, model: PCA) -> Spectrum:
        rows = self.objective.rows
        if self.objective.group.size == 1:
            return principal_axes(rows.x, rows.weight, model.mean, model.n_components)
        if rows.x.shape[1] > MAX_SIDE:
            raise UserError(
                f"Several processes add up Σ, which is limited to {MAX_SIDE:,} features."
            )
        found = of_scatter(self.objective.scatter(model.mean)).leading(model.n_components)
        return replace(found, axes=signed(found.axes))
