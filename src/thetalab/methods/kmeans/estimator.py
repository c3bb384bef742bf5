"""K-means as a scikit-learn estimator."""

import warnings
from dataclasses import KW_ONLY
from typing import Self, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from thetalab import models
from thetalab.errors import UserError
from thetalab.estimators.base import Estimator, Input, parameters, row_weights, to_numpy
from thetalab.methods.kmeans.elbow import find_elbow
from thetalab.methods.kmeans.restarts import best_of_starts
from thetalab.models import Model
from thetalab.models.kmeans import ELBOW, TooFewRows, chooses_k
from thetalab.optim import OptimizerOptions, Rows
from thetalab.training.devices import apply, checked_seed, new_model
from thetalab.training.fit import fit
from thetalab.training.result import FitResult


@parameters
class KMeans(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator[models.KMeans]
):
    """Groups rows round k centroids.

    With fewer distinct rows than `n_clusters`, it warns and gives each of them a cluster.
    It also takes the [shared arguments][thetalab.estimators.base.Estimator], such as `optimizer`.

    Args:
        n_clusters: k. "auto" chooses it by the elbow, and warns if the evidence is not clear.
        init: "k-means++", "random", or the starting centroids, (k, n).
        n_init: The number of starts, of which the best is kept. "auto" is up to 10.

    Attributes:
        cluster_centers_: The centroids, (k, n).
        labels_: The cluster of each training row, (m,).
        inertia_: The sum of their squared distances from their centroids, m · J.
        n_clusters_: k, as given or as chosen.
        elbow_: After "auto", the `distortions` for each k, and how clear the `evidence` is.

    Examples:
        >>> model = KMeans(2, init=[[0], [5]]).fit([[0], [2], [10], [12]])
        >>> model.labels_, model.cluster_centers_.tolist()
        (array([0, 0, 1, 1]), [[1.0], [11.0]])
    """

    model_name = "kmeans"

    n_clusters: int | str = 8
    _: KW_ONLY
    init: str | ArrayLike = "k-means++"
    n_init: int | str = "auto"

    def fit(
        self, X: Input, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Cluster X, (m, n). A `sample_weight` of 2 counts a row twice, and y is ignored."""
        X = self._validate(X)
        rows = self._counted(Rows.of(X, weight=row_weights(sample_weight, X)))
        self._fit(rows)
        labels = np.asarray(self.module_.training_labels)
        self.labels_ = labels if self._kept is None else apply(self.module_, self.module_, X)
        self.inertia_ = self.result_.objective * rows.total_weight()
        self._n_features_out = self.n_clusters_ = len(self.cluster_centers_)
        self._weights = np.bincount(labels, to_numpy(rows.weight), self._n_features_out)
        return self

    def partial_fit(
        self, X: Input, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add more rows, with X, y and `sample_weight` as in `fit`.

        The first call is `fit`. Later rows join their nearest centroid, which is their mean.
        """
        if not hasattr(self, "module_"):
            return self.fit(X, sample_weight=sample_weight)
        x = self._validate(X, reset=False)
        self.labels_, weight = apply(self.module_, self.module_, x), row_weights(sample_weight, x)
        weight, k = np.ones(x.shape[0]) if weight is None else weight, len(self._weights)
        members = sparse.csr_array(
            (weight, (self.labels_, np.arange(len(weight)))), (k, len(weight))
        )
        centres, sums, added = self.cluster_centers_, members @ x, members.sum(1)
        self._weights = self._weights + added
        pull = (sums.toarray() if sparse.issparse(sums) else sums) - added[:, None] * centres
        moved = torch.from_numpy(centres + pull / self._weights[:, None])
        self.module_.centroids.detach().copy_(moved)
        self.inertia_ = _total(apply(self.module_, self.module_.loss, x), weight)
        return self

    def predict(self, X: Input) -> np.ndarray:
        """The index of the nearest centroid for each row of X, (m, n) → (m,)."""
        return self._apply("predict", X)

    def transform(self, X: Input) -> np.ndarray:
        """The distance from each row of X to each centroid, (m, n) → (m, k)."""
        return self._apply("distances", X)

    def score(
        self, X: Input, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Minus the inertia of the rows X, weighted by `sample_weight`. y is ignored."""
        errors = self._apply("loss", X).astype(np.float64)
        return -_total(errors, row_weights(sample_weight, errors))

    @property
    def cluster_centers_(self) -> np.ndarray:
        check_is_fitted(self, "module_")
        return self.module_.centroids.detach().cpu().numpy()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _new_model(self, train: Rows, n_classes: int | None) -> models.KMeans:
        k, seed = self.n_clusters, checked_seed(self._seed())
        if chooses_k(k, self.init):
            self.elbow_ = find_elbow(train, ELBOW, self.device, seed)
            k = self.elbow_.k
            if self.elbow_.evidence != "clear":
                warnings.warn(str(self.elbow_), stacklevel=4)
        options = {"n_clusters": k, "init": self.init, "n_init": self.n_init}
        return cast(
            models.KMeans, new_model(self.model_name, train.x.shape[1], None, seed, **options)
        )

    def _train(
        self,
        model: models.KMeans,
        train: Rows,
        options: OptimizerOptions,
        held: Rows | None,
        seed: int,
    ) -> tuple[models.KMeans, FitResult]:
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


def _total(errors: np.ndarray, weight: np.ndarray | None) -> float:
    return float(errors.sum() if weight is None else np.where(weight > 0, errors, 0) @ weight)
