"""With X centred, Z = XWᵀ and the residuals R = X − ZW, ∂J/∂W = −(2/m) (ZᵀR + WRᵀX)."""

from torch import Tensor

from thetalab.gradcheck.witnesses import derives
from thetalab.models.pca import PCA


@derives(PCA)
def pca(model: PCA, x: Tensor, y: Tensor) -> dict[str, Tensor]:
    x, axes = x - model.mean, model.components
    z = x @ axes.T
    residuals = x - z @ axes
    return {"components": -2 / len(x) * (z.T @ residuals + axes @ residuals.T @ x)}
