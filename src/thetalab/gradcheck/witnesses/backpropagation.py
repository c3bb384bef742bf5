"""δ⁽ᴸ⁾ = a⁽ᴸ⁾ − y;  δ⁽ˡ⁾ = (Θ⁽ˡ⁾ᵀδ⁽ˡ⁺¹⁾) ⊙ g′;  ∂J/∂Θ⁽ˡ⁾ = (1/m) (δ⁽ˡ⁺¹⁾a⁽ˡ⁾ᵀ + λΘ⁽ˡ⁾)."""

from collections.abc import Callable

from torch import Tensor

from thetalab.gradcheck.witnesses import derives
from thetalab.gradcheck.witnesses.logistic import output_error
from thetalab.models import MLP

#: g(z), and g′ written in terms of a = g(z).
UNITS: dict[str, tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]] = {
    "sigmoid": (lambda z: 1 / (1 + (-z).exp()), lambda a: a * (1 - a)),
    "tanh": (lambda z: z.tanh(), lambda a: 1 - a**2),
    "relu": (lambda z: z.clamp(min=0), lambda a: a > 0),
}


@derives(MLP)
def backpropagation(model: MLP, x: Tensor, y: Tensor) -> dict[str, Tensor]:
    g, slope = UNITS[model.activation]
    inputs = [x - model.input_mean]  # of each layer
    for weight, bias in zip(model.weights, model.biases, strict=True):
        z = inputs[-1] @ weight.T + bias
        inputs.append(g(z))

    scale = model.target_scale  # 1 for a classifier
    if model.n_classes:
        delta = output_error(z, y, model.softmax)
    else:
        delta = (model.target_mean + scale * z - y.reshape(-1, 1)) * scale

    gradient = {}
    for layer in reversed(range(len(model.weights))):
        a, weight = inputs[layer], model.weights[layer]
        gradient[f"weights.{layer}"] = (delta.T @ a + model.l2 * scale**2 * weight) / len(x)
        gradient[f"biases.{layer}"] = delta.mean(0)
        delta = delta @ weight * slope(a)
    return gradient
