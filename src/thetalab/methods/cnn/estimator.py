"""The convolutional network as a scikit-learn estimator."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from thetalab.errors import UserError
from thetalab.estimators.base import Classifier, parameters, to_numpy
from thetalab.models import Model, model_options
from thetalab.optim import OptimizerOptions, Rows
from thetalab.optim.options import Transform
from thetalab.training.devices import new_model


@parameters
class CNNClassifier(Classifier):
    """A convolutional network for pictures.

    X is (m, height, width), with any channels last or first, or flat rows of `image_shape`.
    It also takes the [shared arguments][thetalab.estimators.base.Estimator], such as `optimizer`.

    Args:
        channels: For each, two convolutions and a pooling that halves the sides.
        fine: Whether the first pair pools after both convolutions, and not between them.
        dropout: The share of units dropped after each convolution but the first two.
        smoothing: The share of each label that is spread over all classes.
        l2: λ.
        image_shape: (height, width) or (height, width, channels), for flat rows. A square number
            of pixels needs none.
        augment: How to distort training pictures: a name such as "shift" or "flip", a torchvision
            transform, or a list of those.

    Attributes:
        classes_: The labels in sorted order, (K,).
        image_shape_: The shape of one picture, as given or as found.

    Examples:
        >>> from sklearn.datasets import load_digits
        >>> digits = load_digits(n_class=2)
        >>> model = CNNClassifier(channels=(8, 16), max_iter=10).fit(digits.images, digits.target)
        >>> model.image_shape_, model.predict(digits.images[:4])
        ((8, 8), array([0, 1, 0, 1]))
    """

    model_name, accept_sparse = "cnn", False

    channels: int | Sequence[int] = (16, 48, 64)
    _: KW_ONLY
    fine: bool = True
    dropout: float = 0.15
    smoothing: float = 0.1
    l2: float = 0.0
    image_shape: Sequence[int] | None = None
    augment: str | Transform | Sequence[str | Transform] | None = None

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the labels y, (m,), of the pictures X. A `sample_weight` of 2 counts one twice."""
        shape = _channels_last(X).shape[1:]
        if len(shape) == 1:
            side = math.isqrt(shape[0])
            shape = (side, side) if side**2 == shape[0] else ()
        self.image_shape_ = self.image_shape or shape or None
        return super().fit(X, y, sample_weight)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The probability of each of `classes_` for each picture in X, (m, K)."""
        return self._apply("probabilities", X)

    def _validate(self, X: ArrayLike, y: ArrayLike = "no_validation", **checks: object) -> object:
        if (images := _channels_last(X)).ndim > 2:
            found, wanted = images.shape[1:], tuple(self.image_shape_ or ())
            if (*found, 1)[:3] != (*wanted, 1)[:3]:
                raise UserError(f"X has pictures of {found}, and the network takes {wanted}.")
            X = images.reshape(len(images), -1)
        return super()._validate(X, y, **checks)

    def _new_model(self, train: Rows, n_classes: int | None) -> Model:
        options = {name: getattr(self, name) for name in model_options(self.model_name, {})}
        options["image_shape"] = self.image_shape_
        return new_model(self.model_name, train.x.shape[1], n_classes, self._seed(), **options)

    def _optimizer_options(self) -> OptimizerOptions:
        if self.augment is None:
            return super()._optimizer_options()
        from thetalab.training.augment import ready_made  # torchvision loads slowly

        given = self.augment
        steps: list[Transform] = []
        for step in (
            given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
        ):
            steps += ready_made(step) if isinstance(step, str) else [step]
        return replace(super()._optimizer_options(), augment=steps)


def _channels_last(X: ArrayLike) -> np.ndarray:
    x = np.asarray(to_numpy(X))
    return np.moveaxis(x, 1, -1) if x.ndim == 4 and x.shape[-1] > 4 >= x.shape[1] else x
