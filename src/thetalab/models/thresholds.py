"""Choosing log ε, below which a row's log density marks it as an anomaly."""

import copy
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from thetalab.linalg.moments import divided, row_blocks
from thetalab.linalg.scatter import Scatter
from thetalab.linalg.sparse import Matrix

if TYPE_CHECKING:
    from thetalab.models.anomaly import Anomaly

_PLENTY = 100  # rows per feature, from which training rows score like new ones
_FOLDS = 10
_FOLD_WORK = 5e10  # multiplications in all the refits together


def best_f1_threshold(log_density: Tensor, is_anomaly: Tensor, weight: Tensor | None) -> Tensor:
    """Of all thresholds, the one with the best F1: halfway between two neighbouring scores."""
    scores, order = log_density.sort()
    weight = torch.ones_like(scores) if weight is None else weight[order].double()
    found = (weight * is_anomaly[order]).cumsum(0)
    f1 = 2 * found / (weight.cumsum(0) + found[-1])
    following = torch.cat([scores[1:], scores[-1:] + 2])
    best = f1.where(following > scores, -1).argmax()  # no threshold separates equal scores
    return (scores[best] / 2 + following[best] / 2).maximum(scores[best].nextafter(following[best]))


def false_alarm_threshold(model: "Anomaly", x: Matrix, weight: Tensor | None) -> Tensor:
    """The threshold that flags about `model.false_alarm_rate` of new rows like these.

    A Gaussian gives its training rows a higher density than new rows, more so as n nears m. Unless
    rows are plentiful, each is therefore scored by a fit that left it out.
    """
    if weight is not None and not weight.all():
        x, weight = x[torch.where(weight > 0)[0]], weight[weight > 0]
    rate = model.false_alarm_rate
    if not 2 < len(x) < _PLENTY * model.n_features:
        limit = _top(_distances(model, x), weight, rate)
    else:
        rows, distances = _left_out_distances(model, x, weight)
        weight = None if weight is None else weight[rows]
        # A gross outlier looks far worse when left out, and would lift the limit above itself.
        bulk = _top(distances, weight, 2.5 * rate, at_least=1 if len(rows) >= 30 else 0)
        limit = _top(distances, weight, rate).minimum(1.5 * bulk)
    return model.peak - (limit * (1 + 1e-9) + 1e-9) / 2  # a tie is no anomaly, however it rounds


def _top(distances: Tensor, weight: Tensor | None, share: float, at_least: int = 0) -> Tensor:
    """The largest distance that is left without the top `share` of the rows."""
    distances, order = distances.sort(descending=True)
    weights = torch.ones_like(distances) if weight is None else weight[order].double()
    beyond = int((weights.cumsum(0) <= share * weights.sum()).sum())
    return distances[min(max(beyond, at_least), len(distances) - 1)]


def _distances(model: "Anomaly", x: Matrix) -> Tensor:
    blocks = row_blocks(x, model.working_width(x))
    return torch.cat([model.contributions(x[rows]).sum(1) for rows in blocks])


def _left_out_distances(
    model: "Anomaly", x: Matrix, weight: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Some or all of the rows, and their distances under cross-validation."""
    m, n = x.shape
    order = torch.randperm(m, generator=torch.Generator().manual_seed(0)).to(x.device)
    folds = order.tensor_split(min(_FOLDS, m))
    work = 50 * m * n if model.diagonal else (m + n + 20 * min(m, n)) * n * min(m, n)
    affordable = max(int(_FOLD_WORK // work), 1 + 300 // len(folds[0]))
    twin, distances = copy.deepcopy(model), []
    for index, fold in enumerate(folds[:affordable]):
        rest = torch.cat([*folds[:index], *folds[index + 1 :]])
        others, weights = x[rest], None if weight is None else weight[rest]
        twin.prepare(others, None, weights)
        if len(rest) < n and not model.diagonal:
            distances.append(_distances_from_few(twin, others, weights, x[fold]))
            continue
        others, origin = divided(others, units := twin.units()), twin.centre / units
        twin.estimate(Scatter.of(others, weights, origin=origin, diagonal=twin.diagonal))
        distances.append(_distances(twin, x[fold]))
    return torch.cat(folds[:affordable]), torch.cat(distances)


def _distances_from_few(model: "Anomaly", few: Matrix, weight: Tensor | None, x: Matrix) -> Tensor:
    """The distances that `estimate` would lead to, without decomposing an n × n matrix."""
    rows, new = (model.deviations(part) / model.floors.sqrt() for part in (few, x))
    weight = torch.ones_like(rows[:, 0]) if weight is None else weight.double()
    rows *= (weight / weight.sum()).sqrt()[:, None]
    variances, mixtures = torch.linalg.eigh(rows @ rows.T)
    variances = variances.clamp(min=1)
    along = (new @ rows.T @ mixtures).square() / variances
    return new.square().sum(1) - along @ (1 - 1 / variances)
