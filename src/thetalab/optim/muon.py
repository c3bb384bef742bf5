"""Muon (Jordan et al., 2024): momentum, with each layer's update made orthogonal."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from thetalab.errors import UserError
from thetalab.models import Model, Network
from thetalab.optim.mini_batch import MiniBatch
from thetalab.optim.rows import Rows
from thetalab.optim.solver import register

RATE = 0.03
#: What the parameters that Adam moves get of the rate, and of the weight decay.
ADAM_RATE, ADAM_DECAY = 1 / 6, 1 / 2


class Muon(torch.optim.Optimizer):
    """For the inner layers' weights. The first and last layers, and all vectors, follow AdamW.

    A group may name its own `matrices` in place of the inner layers: "none", or "stacked" if each
    of its parameters is a stack of them. Its `speed` is a factor on its rate.

    torch's own takes no convolutions, and works in bfloat16, which most CPUs do slowly.
    """

    def __init__(
        self,
        parameters: ParamsT,
        lr: float = RATE,
        weight_decay: float = 0.1,
        betas: tuple[float, float] = (0.9, 0.99),
        iterations: int = 5,
    ) -> None:
        given = {"lr": lr, "weight_decay": weight_decay, "betas": betas, "iterations": iterations}
        super().__init__(parameters, given | {"matrices": "inner", "speed": 1})

    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        cost = None if closure is None else closure()
        with torch.no_grad():
            for group in self.param_groups:
                every, kind = group["params"], group["matrices"]
                matrices = {*{"inner": _inner_weights(every), "stacked": every, "none": ()}[kind]}
                for weight in every:
                    update = self._muon if weight in matrices else self._adam
                    if weight.grad is not None:
                        update(weight, weight.grad, group["lr"] * group["speed"], group)
        return cost

    def _muon(self, weight: Tensor, gradient: Tensor, rate: float, group: dict[str, Any]) -> None:
        if not (state := self.state[weight]):
            state["velocity"] = torch.zeros_like(weight)
        momentum = group["betas"][0]
        ahead = gradient.lerp(state["velocity"].lerp_(gradient, 1 - momentum), momentum)
        ahead = ahead if group["matrices"] == "stacked" else ahead.flatten(1)
        weight.mul_(1 - rate * group["weight_decay"])
        weight.sub_(orthogonalised(ahead, group["iterations"]).view_as(weight), alpha=rate)

    def _adam(self, weight: Tensor, gradient: Tensor, rate: float, group: dict[str, Any]) -> None:
        state, rate, (momentum, memory) = self.state[weight], rate * ADAM_RATE, group["betas"]
        if not state:
            state.update(count=0, mean=torch.zeros_like(weight), square=torch.zeros_like(weight))
        count = state["count"] = state["count"] + 1
        mean = state["mean"].lerp_(gradient, 1 - momentum)
        spread = (state["square"].lerp_(gradient**2, 1 - memory) / (1 - memory**count)).sqrt_()
        if decay := group["weight_decay"]:
            weight.mul_(1 - rate * decay * ADAM_DECAY)
        weight.addcdiv_(mean, spread.add_(1e-8), value=-rate / (1 - momentum**count))


def orthogonalised(matrix: Tensor, iterations: int = 5) -> Tensor:
    """A matrix, or each of a stack, with its singular values moved near 1 by Newton-Schulz."""
    x = matrix.reshape(-1, *matrix.shape[-2:])
    x = x / (torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(iterations):
        gram = x.bmm(x.mT)
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.view_as(matrix)


def _inner_weights(parameters: Iterable[Tensor]) -> list[Tensor]:
    return [weight for weight in parameters if weight.ndim > 1][1:-1]


@register("muon")
class Orthogonal(MiniBatch):
    """Muon on mini-batches. Its updates have a fixed size, so one rate suits any data."""

    weight_copies = 9

    @classmethod
    def refusal(cls, model: Model, rows: Rows) -> str | None:
        is_deep = bool(_inner_weights(model.parameters()))
        return None if is_deep else "it is for networks with two or more hidden layers"

    def choose_rate(self) -> float:
        return RATE

    def working_rate(self) -> float:
        return RATE

    def make_optimizer(self, rate: float) -> Muon:
        model, trained = self.objective.model, set(self.objective.parameters)
        stages = model.stages() if isinstance(model, Network) else [model]
        groups = [{"params": [p for p in stage.parameters() if p in trained]} for stage in stages]
        return muon_for(groups, rate, self.options.arguments)


def muon_for(groups: list[dict[str, Any]], rate: float, arguments: dict[str, Any]) -> Muon:
    try:
        return Muon(groups, rate, **arguments)
    except TypeError as error:
        raise UserError(f"Muon refused its arguments: {error}") from error
