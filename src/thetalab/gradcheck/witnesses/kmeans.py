"""∂J/∂μⱼ = (2/m) Σ (μⱼ − x), over the rows nearest to μⱼ."""

from torch import Tensor
from torch.nn import functional as F

from thetalab.gradcheck.witnesses import derives
from thetalab.models.kmeans import KMeans
from thetalab.models.palette import Palette


@derives(KMeans)
@derives(Palette)
def kmeans(model: KMeans, x: Tensor, y: Tensor) -> dict[str, Tensor]:
    offsets = model.centroids - x[:, None]  # (m, k, n)
    nearest = F.one_hot(offsets.square().sum(2).argmin(1), len(model.centroids))
    return {"centroids": 2 * (nearest[:, :, None] * offsets).mean(0)}
