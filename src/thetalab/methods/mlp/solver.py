"""The ensemble's optimizer: Adam with weight decay, judged by a running average of its weights."""

from typing import cast

from torch import Tensor

from thetalab.models import Ensemble, Model
from thetalab.optim import Rows
from thetalab.optim.mini_batch import Adaptive
from thetalab.optim.solver import register

_UPDATES = 1000
_FEWEST_EPOCHS, _MOST_EPOCHS = 8, 50
_WORK = 5e8  # weights × updates, past which a wide table gets fewer updates
_DECAY = 0.4
_DECAYED_ROWS = 20_000  # more rows need less decay


@register("averaged_adam")
class AveragedAdam(Adaptive):
    """The average is free of the batches' noise, so a fit can stop early at a high rate.

    Between epochs the model holds the average, which is what gets validated and kept.
    """

    algorithm, weight_copies = "AdamW", 10
    average_memory = 0.99

    @property
    def _model(self) -> Ensemble:
        return cast(Ensemble, self.objective.model)

    @classmethod
    def refusal(cls, model: Model, rows: Rows) -> str | None:
        return None if isinstance(model, Ensemble) else "it is for networks with members"

    def choose_rate(self) -> float:
        return self._model.adam_rate * (self.batch_size / 256) ** (1 / 3)

    def parameter_groups(self, rate: float) -> list[dict[str, object]]:
        """The first layer has most of the weights and decays fastest. Gates learn fastest."""
        model, usual = self._model, _DECAY * min(_DECAYED_ROWS / max(self.objective.count, 1), 1)
        decay, (first, *later) = self.options.arguments.get("weight_decay", usual), model.weights
        return [
            {"params": later, "weight_decay": decay},
            {"params": [first], "weight_decay": 3 * decay},
            {"params": [*model.biases], "weight_decay": 0},
            {"params": [model.gates], "weight_decay": 0, "lr": 3 * rate},
        ]

    def loss(self, batch: Rows) -> Tensor:
        cost = super().loss(batch)
        if cost.requires_grad:  # in the target's own unit, small gradients would vanish beside ε
            cost.register_hook(lambda gradient: gradient / self._model.loss_unit())
        return cost

    def gradient_unit(self) -> float:
        return super().gradient_unit() / float(self._model.loss_unit())

    def choose_epochs(self) -> int:
        weights = sum(parameter.numel() for parameter in self.objective.parameters)
        epochs = round(min(_UPDATES, _WORK / weights) / self.updates_per_epoch)
        return min(max(epochs, _FEWEST_EPOCHS), _MOST_EPOCHS)
