"""PCA as a scikit-learn estimator."""

from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from thetalab.errors import UserError
from thetalab.estimators.base import PRECISIONS, Estimator, parameters, to_numpy
from thetalab.optim import Rows
from thetalab.training.devices import apply


@parameters
class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """`n_components` is a count, a share of the variance to keep, or None for all.

    `explained_variance_` divides by m − 1, as scikit-learn's does.
    """

    model_name = "pca"

    n_components: int | float | None = None

    def fit(self, X: Any, y: Any = None) -> Any:
        rows = Rows.of(self._validate(X))
        self._fit(rows)
        module: Any = self.module_
        self.components_, self.mean_ = to_numpy(module.components), to_numpy(module.mean)
        self.n_components_ = self._n_features_out = len(self.components_)
        self.explained_variance_ = to_numpy(module.variances) * len(rows) / max(len(rows) - 1, 1)
        self.explained_variance_ratio_ = to_numpy(module.shares())
        self.singular_values_ = np.sqrt(to_numpy(module.variances) * len(rows))
        return self

    def transform(self, X: Any) -> np.ndarray:
        return self._apply("forward", X)

    def inverse_transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "module_")
        module: Any = self.module_
        z = check_array(to_numpy(X), dtype=PRECISIONS)
        if z.shape[1] != self.n_components_:
            raise UserError(f"X has {z.shape[1]} columns, and PCA has {self.n_components_} axes.")
        return apply(module, module.reconstruct, z)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
