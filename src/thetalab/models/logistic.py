"""Logistic regression: binary, softmax and one-vs-all."""

from collections.abc import Iterator
from itertools import product

from torch import Tensor

from thetalab.errors import UserError, unknown
from thetalab.linalg.sparse import Matrix
from thetalab.models.affine import AffineModel
from thetalab.models.base import Example, non_negative
from thetalab.models.losses import class_probabilities, likeliest_class, log_loss, softmax_loss
from thetalab.models.registry import register

MULTICLASS = ("softmax", "one_vs_all")


@register("logistic")
class Logistic(AffineModel):
    """h = Θx + θ₀ are logits, and J = (1/m) Σ log loss + (λ/2m) ‖Θ‖².

    Two classes share one output, and class 1 is predicted where its probability is above
    `threshold`. More classes get one output each.
    """

    tasks = ("classification",)

    def __init__(
        self,
        n_features: int,
        n_classes: int = 2,
        *,
        l2: float = 1.0,
        multiclass: str = "softmax",
        threshold: float = 0.5,
    ) -> None:
        binary = n_classes == 2
        super().__init__(n_features, n_classes, n_outputs=1 if binary else n_classes, l2=l2)
        if multiclass not in MULTICLASS:
            raise unknown("multiclass", multiclass, MULTICLASS)
        if isinstance(threshold, str):
            raise UserError(
                f"The model's threshold is a probability, not {threshold!r}. To have one chosen on "
                f"validation rows, run thetalab train with threshold={threshold}."
            )
        if non_negative("threshold", threshold) > 1:
            raise UserError(f"threshold is a probability from 0 to 1, not {threshold}.")
        if threshold != 0.5 and not binary:
            raise UserError(f"threshold needs two classes, and the target has {n_classes}.")
        self.softmax = multiclass == "softmax" and not binary
        self.threshold = threshold

    def output_loss(self, h: Tensor, y: Tensor) -> Tensor:
        return softmax_loss(h, y) if self.softmax else log_loss(h, y)

    def probabilities(self, x: Matrix) -> Tensor:
        return class_probabilities(self(x), self.softmax)

    def predict(self, x: Matrix) -> Tensor:
        if self.threshold == 0.5:
            return likeliest_class(self(x))
        return (self.probabilities(x)[:, 1] > self.threshold).long()

    def drop_redundancy(self) -> None:
        # Softmax ignores whatever all classes share.
        if self.softmax:
            self.weight.sub_(self.weight.mean(0))
            self.bias.sub_(self.bias.mean())

    @classmethod
    def examples(cls) -> Iterator[Example]:
        for n_classes, multiclass, l2 in product((2, 3), MULTICLASS, (0.0, 1.5)):
            model = cls(4, n_classes, l2=l2, multiclass=multiclass)
            yield model.example(f"{n_classes} classes, {multiclass}, l2={l2}")
