"""A model with everything that comes before it: raw table → encoder → features → model."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from scipy import sparse

from thetalab.data import Dataset, Encoder, Part
from thetalab.data.encoder import take
from thetalab.data.stream import StreamedPart
from thetalab.data.table import Matrix
from thetalab.errors import UserError, quoted
from thetalab.features import FeatureOptions, Features
from thetalab.linalg.moments import row_blocks
from thetalab.models import Model, Network, coefficients_of
from thetalab.models.affine import HasCoefficients
from thetalab.models.ensemble import CrossFitted
from thetalab.optim import Rows
from thetalab.optim.rows import ImageLayout, Portion, Stream, as_matrix
from thetalab.tasks.calibration import Calibration
from thetalab.tasks.intervals import HeldOutErrors
from thetalab.training.devices import apply

#: Beyond these, an exponential is no finite number.
FINITE_LOGS = (-700.0, 700.0)


@dataclass
class Pipeline:
    #: The model's registered name, and the options that it was built with.
    name: str
    options: dict[str, Any]
    encoder: Encoder
    features: Features
    model: Model
    #: The positive class is predicted above this score. None leaves it to the model.
    threshold: float | None = None
    #: What the model learns in place of the target itself.
    target_transform: Literal["log"] | None = None
    #: What a regression's intervals come from, if it had rows to spare.
    held_out_errors: HeldOutErrors | None = None
    #: Under a log target, the lowest and the highest logarithm that is predicted.
    log_limits: list[float] = field(default_factory=lambda: list(FINITE_LOGS))
    #: What undoes class weights and label smoothing in the probabilities.
    calibration: Calibration | None = None
    #: Made-up encoded rows that stand for the training rows, against which reasons are measured.
    background: sparse.csr_matrix | None = None
    #: Where an ensemble has learned from validation rows: by each one's position in the source,
    #: the member that left it out. A saved run does not keep this.
    folds: dict[int, int] | None = None
    #: The member that answers for each row, if not all of them do.
    _answering: np.ndarray | None = None

    def out_of_fold(self, validation: Part) -> "Pipeline":
        """The pipeline to judge by these validation rows, which it has not learned from.

        It takes their x, or an altered copy with the same rows in the same order.
        """
        if (folds := self.folds) is None:
            return self
        return replace(self, _answering=np.array([folds[row] for row in validation.rows.tolist()]))

    def unlearned(self, name: str, dataset: Dataset) -> "Pipeline":
        """The pipeline to judge by the dataset's part of this name."""
        return self.out_of_fold(dataset.parts[name]) if name == "val" else self

    def rows(self, part: Part, short: bool = False) -> Rows:
        """Encoded rows as the model takes them or, if `short`, as a fit expands for each batch."""
        x = as_matrix(self._held(part.x))
        rows = Rows.of(self.features(x, short), self.targets(part), part.weight)
        ramps = self.features.ramps_for(x) if short else None
        return replace(rows, stream=self.stream(part), ramps=ramps)

    def image_layout(self) -> ImageLayout | None:
        """How the model's rows are pictures, if they still are after the features' transforms."""
        shape, options = self.encoder.image_shape, self.features.options
        if shape is None or options.degree > 1 or options.pca or options.transform or options.bins:
            return None
        scale = self.features.scale
        return ImageLayout(shape) if scale is None else ImageLayout(shape, scale.mean, scale.spread)

    def targets(self, part: Part) -> np.ndarray | None:
        """What the model is to output for these rows. A row of weight 0 may hold any number."""
        if self.target_transform is None or part.y is None:
            return part.y
        counted = part.y if part.weight is None else np.where(part.weight > 0, part.y, 1.0)
        if (counted <= 0).any():
            raise UserError(
                f"data.target_transform=log needs every {quoted(self.encoder.target)} to be above "
                f"0, and one is {counted.min():g}. Leave the option out, or correct such rows."
            )
        return np.log(counted)

    def predict(self, x: Matrix) -> np.ndarray:
        """The model's prediction for encoded rows, in the target's own units."""
        return self.in_target_units(self.apply("predict", x))

    def in_target_units(self, learned: np.ndarray) -> np.ndarray:
        if self.target_transform is None:
            return learned
        return np.exp(learned.astype(np.float64).clip(self.log_limits[0], self.log_limits[1]))

    def probabilities(self, x: Matrix) -> np.ndarray:
        """(m, n_classes), of the classes as they occur in the user's rows."""
        taught = self.apply("probabilities", x)
        return self.calibration(torch.from_numpy(taught)).numpy() if self.calibration else taught

    def stream(self, part: Part) -> Stream | None:
        """The rows of which the part holds only a sample, if it does."""
        return stream_of(self, part)

    def apply(self, method: str, x: Matrix) -> np.ndarray:
        """The model's method on encoded rows."""
        if (answering := self._answering) is None:
            return self._apply(self.model, method, x)
        assert isinstance(self.model, CrossFitted) and len(answering) == x.shape[0]
        answers = [
            self._apply(self.model.member(k), method, x[answering == k])
            for k in np.unique(answering)
        ]
        return np.concatenate(answers)[answering.argsort(kind="stable").argsort()]

    def _apply(self, model: Model, method: str, x: Matrix) -> np.ndarray:
        matrix, function = as_matrix(self._held(x)), getattr(model, method)
        width = self.features.width - self.features.n_inputs
        blocks = (self.features(matrix[rows]) for rows in row_blocks(matrix, width))
        return np.concatenate([apply(model, function, block) for block in blocks])

    def trend_limits(self) -> tuple[list[int], np.ndarray, np.ndarray] | None:
        """The features that move with time, and how low and how high the model can follow them.

        A straight line goes on for ever. A network goes on straight, but with slopes that its
        weights fit by chance, so it gets one more length of the range. Distances get none.
        """
        if not (trends := getattr(self.encoder, "trends", {})):
            return None
        if coefficients_of(self.model) is not None:
            return None
        places, (low, high) = list(trends), np.array(list(trends.values())).T
        reach = high - low if isinstance(self.model, Network) else 0
        return places, low - reach, high + reach

    def _held(self, x: Matrix) -> Matrix:
        """Encoded rows within `trend_limits`."""
        if (limits := self.trend_limits()) is None:
            return x
        places, low, high = limits
        values = x[:, places].toarray() if sparse.issparse(x) else x[:, places]
        held = values.clip(low, high)
        if (held == values).all():
            return x
        if sparse.issparse(x):
            to_places = sparse.identity(x.shape[1], format="csr")[places]
            return x + sparse.csr_matrix(held - values) @ to_places
        x = x.copy()
        x[:, places] = held
        return x

    def coefficients(self) -> tuple[list[str], list[str], np.ndarray] | None:
        """Outputs, terms and their (terms, outputs) values in original units, intercept first."""
        model = self.model
        if not isinstance(model, HasCoefficients) or not (coefficients := model.coefficients()):
            return None
        weight, bias = self.features.undo(*coefficients)
        classes = [f"{self.encoder.target}={label}" for label in self.encoder.classes or []]
        outputs = model.output_names(classes)
        terms = ["(intercept)", *self.features.names(self.encoder.feature_names)]
        return outputs, terms, np.vstack([bias.numpy(), weight.numpy().T])


def features_for(encoder: Encoder, options: FeatureOptions) -> Features:
    """Unfitted transforms for the encoder's columns. Pixels are scaled only on request."""
    images = encoder.image_shape is not None
    options = replace(options, scale=options.scale or ("none" if images else "standard"))
    quantities, trends = (encoder.scalable | images).tolist(), list(getattr(encoder, "trends", {}))
    seasonal = encoder.seasonal if trends else []
    return Features(options, quantities, lambda: encoder.feature_names, trends, seasonal)


def stream_of(pipeline: "Pipeline", part: Part | None) -> Stream | None:
    """The rows of which the part holds only a sample, if it does."""
    if not isinstance(part, StreamedPart):
        return None

    def read(seed: int | None) -> Iterator[Rows]:
        growth = pipeline.features.width // pipeline.features.n_inputs
        for piece in part.read(seed):
            # Polynomial terms multiply a piece's size, so it is dealt into smaller ones.
            for first in range(min(growth, len(piece.rows))):
                yield pipeline.rows(take(piece, slice(first, None, growth)))

    def portion(rank: int, size: int) -> Portion:
        here = part.portion(rank, size)
        return Portion(stream_of(pipeline, here), partial(_reread, pipeline, here.detached()))

    return Stream((part.spool.count, part.spool.weight), read, portion if part.folder else None)


def _reread(pipeline: "Pipeline", part: StreamedPart) -> Stream | None:
    return stream_of(pipeline, part.reread())
