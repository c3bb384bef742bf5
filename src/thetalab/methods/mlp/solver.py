"""The ensemble's optimizers: Adam or Muon, judged by a running average of the weights."""

import math
from typing import Any, cast

import torch
from torch import Tensor
from torch.optim import Optimizer

from thetalab.models import Ensemble, Model
from thetalab.optim import OptimizerOptions, Rows
from thetalab.optim.mini_batch import Adaptive
from thetalab.optim.muon import ADAM_DECAY, ADAM_RATE, muon_for
from thetalab.optim.solver import register

_WEIGHTS = 5e5  # past which a wide table gets fewer updates
_NARROW, _LARGE_BATCH = 1000, 1024  # features, and rows
_MUON_RATE, _MUON_SPEED = 0.025, 8  # the hidden layers' rate is their product
_DECAY = 0.4
_DECAYED_ROWS = 20_000  # more rows need less decay


@register("averaged_adam")
class AveragedAdam(Adaptive):
    """The average is free of the batches' noise, so a fit can stop early at a high rate.

    Between epochs the model holds the average, which is what gets validated and kept.
    """

    algorithm, weight_copies = "AdamW", 10
    average_memory, usual_updates, usual_epochs = 0.99, 1000, (8, 50)

    @property
    def _model(self) -> Ensemble:
        return cast(Ensemble, self.objective.model)

    @classmethod
    def refusal(cls, model: Model, rows: Rows) -> str | None:
        return None if isinstance(model, Ensemble) else "it is for networks with members"

    def choose_rate(self) -> float:
        return self._model.adam_rate * (self.batch_size / 256) ** (1 / 3)

    def parameter_groups(self, rate: float) -> list[dict[str, Any]]:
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
        epochs = round(self.usual_updates * min(_WEIGHTS / weights, 1) / self.updates_per_epoch)
        fewest, most = self.usual_epochs
        return min(max(epochs, fewest), most)


@register("averaged_muon")
class AveragedMuon(AveragedAdam):
    """Orthogonal updates suit large batches, and get further in a sixth as many as Adam makes.

    The rate is that of the output layer and the biases, which follow Adam.
    """

    average_memory, usual_updates, usual_epochs = 0.9, 160, (3, 20)

    @classmethod
    def suits(cls, model: Model, rows: Rows) -> bool:
        """Words and rare categories learn better under Adam, which gives each its own rate."""
        return model.n_features <= _NARROW and super().suits(model, rows)

    @classmethod
    def rows_per_update(cls, count: int, device: torch.device, options: OptimizerOptions) -> int:
        """Of equal size, since a last batch of a few rows would take as long a step as any."""
        adams = super().rows_per_update(count, device, options)
        if options.batch_size or not count:
            return adams
        batches = max(round(count / min(3 * adams, max(adams, _LARGE_BATCH))), 1)
        return math.ceil(count / batches)

    def choose_rate(self) -> float:
        """A long fit has time for smaller steps, which leave less noise."""
        updates = self.max_iter * self.updates_per_epoch
        return _MUON_RATE * (self.usual_updates / max(updates, self.usual_updates)) ** 0.5

    def working_rate(self) -> float:
        return self.choose_rate()

    def make_optimizer(self, rate: float) -> Optimizer:
        """Each weight keeps the decay, and each that follows Adam the rate, that Adam gives it."""
        groups, hidden = [], set([*self._model.weights][:-1])
        for group in self.parameter_groups(1.0):
            for weight in group["params"]:
                speed, decay = group.get("lr", 1) / ADAM_RATE, group["weight_decay"] / ADAM_DECAY
                own = {"matrices": "none", "speed": speed, "weight_decay": decay}
                if weight in hidden:
                    decay = group["weight_decay"] / _MUON_SPEED
                    own = {"matrices": "stacked", "speed": _MUON_SPEED, "weight_decay": decay}
                groups.append({"params": [weight]} | own)
        return muon_for(
            groups, rate, {"betas": (0.8, 0.95), "iterations": 4} | self.options.arguments
        )
