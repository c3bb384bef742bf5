"""Muon (Jordan et al., 2024): momentum, with each layer's update made orthogonal."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from thetalab.errors import UserError
from thetalab.models import Model, Network
from thetalab.optim.mini_batch import MiniBatch
from thetalab.optim.rows import Rows
from thetalab.optim.solver import register

RATE = 0.03
_MOMENTUM, _MEMORY = 0.9, 0.99
#: What the parameters that Adam moves get of the rate, and of the weight decay.
_ADAM_RATE, _ADAM_DECAY = 1 / 6, 1 / 2


class Muon(torch.optim.Optimizer):
    """For the inner layers' weights. The first and last layers, and all vectors, follow AdamW.

    torch's own takes no convolutions, and works in bfloat16, which most CPUs do slowly.
    """

    def __init__(self, parameters: ParamsT, lr: float = RATE, weight_decay: float = 0.1) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        cost = None if closure is None else closure()
        for group in self.param_groups:
            inner = set(_inner_weights(group["params"]))
            for weight in group["params"]:
                update = self._muon if weight in inner else self._adam
                if weight.grad is not None:
                    update(weight, weight.grad, group["lr"], group["weight_decay"])
        return cost

    @torch.no_grad()
    def _muon(self, weight: Tensor, gradient: Tensor, rate: float, decay: float) -> None:
        velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
        ahead = gradient.lerp(velocity.lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
        weight.mul_(1 - rate * decay)
        weight.sub_(orthogonalised(ahead.flatten(1)).view_as(weight), alpha=rate)

    @torch.no_grad()
    def _adam(self, weight: Tensor, gradient: Tensor, rate: float, decay: float) -> None:
        state, rate = self.state[weight], rate * _ADAM_RATE
        if not state:
            state.update(count=0, mean=torch.zeros_like(weight), square=torch.zeros_like(weight))
        count = state["count"] = state["count"] + 1
        mean = state["mean"].lerp_(gradient, 1 - _MOMENTUM)
        spread = (state["square"].lerp_(gradient**2, 1 - _MEMORY) / (1 - _MEMORY**count)).sqrt_()
        weight.mul_(1 - rate * decay * _ADAM_DECAY)
        weight.addcdiv_(mean, spread.add_(1e-8), value=-rate / (1 - _MOMENTUM**count))


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values moved near 1, by a Newton-Schulz iteration."""
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, -4.775 * gram + 2.0315 * gram @ gram, x, beta=3.4445)
    return x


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
        try:
            return Muon(groups, rate, **self.options.arguments)
        except TypeError as error:
            raise UserError(f"Muon refused its arguments: {error}") from error
