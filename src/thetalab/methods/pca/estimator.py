"""PCA as a scikit-learn estimator."""

from dataclasses import replace
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from thetalab import models
from thetalab.errors import UserError
from thetalab.estimators.base import PRECISIONS, Input, parameters, to_numpy
from thetalab.estimators.online import Summing
from thetalab.linalg.scatter import Scatter
from thetalab.linalg.sparse import Matrix
from thetalab.linalg.spectrum import MAX_SIDE, of_scatter, signed
from thetalab.optim import Rows
from thetalab.training.devices import apply


@parameters
class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Summing[models.PCA]):
    """Projects rows onto the k axes of greatest variance.

    It also takes the [shared arguments][thetalab.estimators.base.Estimator], such as `optimizer`.

    Args:
        n_components: k, a share of the variance to keep such as 0.99, or None for all.

    Attributes:
        components_: The axes, (k, n).
        mean_: The mean row, (n,).
        explained_variance_: Along each axis, (k,). It divides by m − 1, as scikit-learn's does.
        explained_variance_ratio_: Each axis's share of the whole variance, (k,).
        singular_values_: Those of the centred rows, (k,).
        n_components_: k.
        n_samples_seen_: The number of rows so far.

    Examples:
        >>> model = PCA(1).fit([[0, 0], [3, 4], [6, 8]])
        >>> model.components_.round(3), model.transform([[6, 8]]).round(3)
        (array([[0.6, 0.8]]), array([[5.]]))
    """

    model_name = "pca"

    n_components: int | float | None = None

    def fit(self, X: Input, y: ArrayLike | None = None) -> Self:
        """Find the axes of X, (m, n). y is ignored."""
        self._fit(Rows.of(self._validate(X)))
        self._publish()
        return self

    def transform(self, X: Input) -> np.ndarray:
        """The place of each row of X along the axes, (m, n) → (m, k)."""
        return self._apply("forward", X)

    def inverse_transform(self, X: Input) -> np.ndarray:
        """The rows that the projections X stand for, (m, k) → (m, n)."""
        check_is_fitted(self, "module_")
        module = self.module_
        z = check_array(to_numpy(X), dtype=PRECISIONS)
        if z.shape[1] != self.n_components_:
            raise UserError(f"X has {z.shape[1]} columns, and PCA has {self.n_components_} axes.")
        return apply(module, module.reconstruct, z)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _publish(self) -> None:
        module = self.module_
        m, variances = self.n_samples_seen_, to_numpy(module.variances)
        self.components_, self.mean_ = to_numpy(module.components), to_numpy(module.mean)
        self.n_components_ = self._n_features_out = len(self.components_)
        self.explained_variance_ = variances * m / max(m - 1, 1)
        self.explained_variance_ratio_ = to_numpy(module.shares())
        self.singular_values_ = np.sqrt(variances * m)

    def _scatter_of(self, x: Matrix) -> Scatter:
        if x.shape[1] > MAX_SIDE:
            raise UserError(f"partial_fit adds up Σ, which is limited to {MAX_SIDE:,} features.")
        return Scatter.of(x)

    def _implied_scatter(self) -> Scatter:
        """The variance that `fit` dropped is taken as spread evenly over the dropped axes."""
        module = self.module_
        axes, variances = module.components.detach().double(), module.variances.double()
        (k, n), m = axes.shape, axes.new_tensor(self.n_samples_seen_)
        rest = (module.total_variance - variances.sum()).clamp(min=0) / max(n - k, 1)
        covariance = axes.T * (variances - rest) @ axes + rest.expand(n).diag()
        return Scatter(m, module.mean.double(), m * covariance)

    def _adopt(self, scatter: Scatter, new: Matrix) -> None:
        module = self.module_
        found = of_scatter(scatter).leading(module.n_components or self.n_samples_seen_)
        module.mean = scatter.mean.to(module.mean)
        module.components = torch.nn.Parameter(module.mean.new_empty(found.axes.shape))
        module.adopt(replace(found, axes=signed(found.axes)))
        self._publish()
