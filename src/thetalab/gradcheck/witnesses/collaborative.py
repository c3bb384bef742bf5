"""With E = (h − y) ⊙ R: ∂J/∂Θ = (1/m) (EX + λΘ), and ∂J/∂X = (1/m) (EᵀΘ + λX)."""

import torch
from torch import Tensor

from thetalab.gradcheck.witnesses import derives
from thetalab.models.collaborative import Collaborative


@derives(Collaborative)
def collaborative(model: Collaborative, x: Tensor, y: Tensor) -> dict[str, Tensor]:
    user, item = x.long().T
    users, items = model.users, model.items
    error = (users.vectors[user] * items.vectors[item]).sum(1) + model.item_means[item] - y
    if users.bias is not None and items.bias is not None:
        error = error + users.bias[user] + items.bias[item]

    gradient = {}
    for name, side, own, other, partner in (
        ("users", users, user, item, items),
        ("items", items, item, user, users),
    ):
        k = side.factors.shape[1]
        values: Tensor = side.factors
        inputs, l2 = partner.vectors[other, :k], [model.l2] * k
        if side.bias is not None:  # a bias is a factor whose partner is always 1
            values = torch.column_stack([values, side.bias])
            inputs, l2 = torch.column_stack([inputs, torch.ones_like(y)]), [*l2, model.bias_l2]
        ridge = y.new_tensor(l2)
        if side.clues is not None:
            share = (side.implicit / torch.bincount(own)[own].to(y.dtype)).sqrt()[:, None]
            values = values.index_add(0, own, -share * side.clues[other])
            gradient[f"{name}.clues"] = ridge * side.clues.index_add(0, other, -share * values[own])
        slope = (ridge * values).index_add(0, own, error[:, None] * inputs)
        gradient[f"{name}.factors"] = slope[:, :k]
        if side.bias is not None:
            gradient[f"{name}.bias"] = slope[:, k]
    return {name: slope / len(y) for name, slope in gradient.items()}
