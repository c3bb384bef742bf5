"""K-means as a scikit-learn estimator."""

import warnings
from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from thetalab.errors import UserError
from thetalab.estimators.base import Estimator, parameters, row_weights, to_numpy
from thetalab.models import Model
from thetalab.models.seeding import TooFewRows
from thetalab.optim import OptimizerOptions, Rows
from thetalab.training.fit import fit
from thetalab.training.restarts import best_of_starts
from thetalab.training.result import FitResult


@parameters
class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """`init` is `k-means++`, `random` or the starting centroids. `inertia_` is m · J.

    With fewer distinct rows than `n_clusters`, it warns and gives each of them a cluster.
    """

    model_name = "kmeans"

    n_clusters: int = 8
    _: KW_ONLY
    init: Any = "k-means++"
    n_init: int | str = "auto"

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        X = self._validate(X)
        rows = Rows.of(X, weight=row_weights(sample_weight, X))
        self._fit(rows)
        self.labels_ = to_numpy(self.module_.training_labels)
        self.inertia_ = self.result_.objective * rows.total_weight()
        self._n_features_out = len(self.cluster_centers_)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._apply("predict", X)

    def transform(self, X: Any) -> np.ndarray:
        """The distance to each centroid."""
        return self._apply("distances", X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of these rows."""
        errors = self._apply("loss", X).astype(np.float64)
        weight = row_weights(sample_weight, errors)
        return -float(errors.sum() if weight is None else errors @ weight)

    @property
    def cluster_centers_(self) -> np.ndarray:
        check_is_fitted(self, "module_")
        return self.module_.get_parameter("centroids").detach().cpu().numpy()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _train(
        self, model: Any, train: Rows, options: OptimizerOptions, held: Rows | None, seed: int
    ) -> tuple[Model, FitResult]:
        def one_start(start: Model, seed: int) -> FitResult:
            return fit(start, train, options, device=self.device, seed=seed)

        if len(train) < model.n_clusters:
            raise UserError(f"n_samples={len(train)} is too few for n_clusters={self.n_clusters}.")
        try:
            return best_of_starts(model, train, seed, one_start)
        except TooFewRows as shortage:
            message = f"{shortage} This fit has {shortage.distinct} clusters."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
            model.n_clusters, model.init, model.n_init = shortage.distinct, "random", 1
            return best_of_starts(model, train, seed, one_start)
