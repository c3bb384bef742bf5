"""What neural networks share: their J is not convex, and its minimum usually overfits."""

from typing import ClassVar

from torch import nn

from thetalab.models.base import Model


class Network(Model):
    """Trained by Adam, keeping the weights of the lowest validation error, not the last ones."""

    optimizers: ClassVar[tuple[str, ...]] = ("adam",)
    stops_early: ClassVar[bool] = True
    #: Adam's peak rate, where one suits any data. Otherwise a rate is found by trial.
    adam_rate: ClassVar[float | None] = None
    #: Adam's β₁ and β₂ for a schedule of only a few hundred updates.
    short_betas: ClassVar[tuple[float, float]] = (0.9, 0.999)

    def epochs(self, m: int) -> int | None:
        """How many to train for on m rows, if the number of weights says little of their cost."""
        return None

    def uses_of_a_weight(self) -> float:
        """How often, on average, each is multiplied for one row."""
        return 1

    def stages(self) -> list[nn.Module]:
        """The separate networks that it holds, each with a first and a last layer of its own."""
        return [self]
