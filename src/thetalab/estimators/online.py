"""partial_fit: learning from rows a lot at a time, by updates or by adding up statistics."""

from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import check_classification_targets

from thetalab.errors import UserError
from thetalab.estimators.base import (
    Classifier,
    Estimator,
    Input,
    M,
    Regressor,
    row_weights,
    to_numpy,
)
from thetalab.linalg.scatter import Scatter
from thetalab.linalg.sparse import Matrix
from thetalab.models import Model
from thetalab.optim import Rows
from thetalab.optim.sgd import Experience
from thetalab.training.fit import fit_online

BATCH_SIZE = 32


def learn(estimator: Estimator[Model], rows: Rows, n_classes: int | None = None) -> None:
    """Go on from the estimator's module, or start one."""
    started, rows = hasattr(estimator, "module_"), estimator._counted(rows)
    model = estimator.module_ if started else estimator._new_model(rows, n_classes)
    experience = estimator._experience if started else Experience()
    options = estimator._optimizer_options()
    size = options.batch_size or (1 if options.name == "sgd" else BATCH_SIZE)
    result = fit_online(
        model,
        rows,
        replace(options, batch_size=size),
        experience,
        prepared=started,
        device=estimator.device,
        seed=estimator._seed(),
    )
    estimator._keep(model, result)
    estimator._experience = experience


class OnlineRegressor(Regressor):
    def partial_fit(self, X: Input, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Make one pass of updates on more rows, with X, y and `sample_weight` as in `fit`."""
        x, targets = self._validate(X, y, y_numeric=True, reset=not hasattr(self, "module_"))
        learn(self, Rows.of(x, targets.astype(x.dtype), row_weights(sample_weight, targets)))
        return self


class OnlineClassifier(Classifier):
    def partial_fit(
        self,
        X: Input,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Make one pass of updates on more rows, with X, y and `sample_weight` as in `fit`.

        The first call needs `classes`: every label that will ever come.
        """
        started = hasattr(self, "module_")
        X, y = self._validate(X, y, reset=not started)
        check_classification_targets(y)
        given = None if classes is None else np.unique(to_numpy(classes))
        known = self.classes_ if started else given
        if known is None or len(known) < 2:
            raise UserError("The first call to partial_fit needs `classes`: two labels or more.")
        if given is not None and not np.array_equal(given, known):
            raise UserError(f"classes={given} is not the same as on the first call: {known}.")
        if len(strangers := np.setdiff1d(y, known)):
            raise UserError(f"y has labels that are not in classes: {strangers}.")
        indices, weight = np.searchsorted(known, y), row_weights(sample_weight, y)
        if (by_label := getattr(self, "class_weight", None)) is not None:
            if isinstance(by_label, str):
                raise UserError("partial_fit cannot balance classes. Give class_weight as a dict.")
            by_class = np.array([by_label.get(label, 1.0) for label in known], dtype=np.float64)
            weight = by_class[indices] * (1 if weight is None else weight)
        learn(self, Rows.of(X, indices, weight), len(known))
        self.classes_ = known
        return self


class Summing(Estimator[M]):
    """For a model that the mean and covariance of its rows settle. Those add up exactly."""

    n_samples_seen_: int

    def partial_fit(self, X: Input, y: ArrayLike | None = None) -> Self:
        """Add the rows X, (m, n), and give the fit to all the rows so far. y is ignored."""
        first = not hasattr(self, "module_")
        x = Rows.of(self._validate(X, reset=first)).x
        if first:
            self.fit(X)
        x = x.to(next(self.module_.parameters()).device)
        scatter = self._scatter_of(x)
        if not first:
            scatter += self._scatter or self._implied_scatter()
            self.n_samples_seen_ += len(x)
            self._adopt(scatter, x)
        self._scatter: Scatter | None = scatter
        return self

    def _fit(self, train: Rows, n_classes: int | None = None, held: Rows | None = None) -> None:
        super()._fit(train, n_classes, held)
        self.n_samples_seen_, self._scatter = len(train), None

    def _scatter_of(self, x: Matrix) -> Scatter:
        raise NotImplementedError

    def _implied_scatter(self) -> Scatter:
        """What the module recalls of the rows that `fit` saw."""
        raise NotImplementedError

    def _adopt(self, scatter: Scatter, new: Matrix) -> None:
        raise NotImplementedError
