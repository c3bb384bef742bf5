"""With Σ = AAᵀ + floors and v = Σ⁻¹(u − μ): ∂J/∂μ = −mean v, and ∂J/∂A = (Σ⁻¹ − mean vvᵀ) A."""

import torch
from torch import Tensor

from thetalab.gradcheck.witnesses import derives
from thetalab.models.anomaly import Anomaly


@derives(Anomaly)
def anomaly(model: Anomaly, x: Tensor, y: Tensor) -> dict[str, Tensor]:
    offsets, factor = x - model.centre, model.factor
    changed = offsets.sign() * (offsets.abs() > model.resolution)
    deviations = torch.where(model.resolution < 0, offsets / model.scale, changed) - model.shift
    if model.diagonal:
        precision = 1 / (factor**2 + model.floors)
        v = deviations * precision
        return {"shift": -v.mean(0), "factor": (precision - v.square().mean(0)) * factor}
    precision = torch.linalg.inv(factor @ factor.T + model.floors.diag())
    v = deviations @ precision
    return {"shift": -v.mean(0), "factor": (precision - v.T @ v / len(x)) @ factor}
