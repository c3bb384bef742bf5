"""model=auto as scikit-learn estimators."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, replace

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from thetalab.data.copies import copies_in_matrix
from thetalab.data.split import deal_folds
from thetalab.errors import UserError
from thetalab.estimators.base import Classifier, Estimator, Input, Regressor, parameters
from thetalab.features import FeatureOptions, Features
from thetalab.linalg.moments import row_blocks
from thetalab.linalg.sparse import Matrix, as_array
from thetalab.methods.auto.model import Auto
from thetalab.models import Model
from thetalab.models.ensemble import MEMBERS, with_folds
from thetalab.optim import Rows
from thetalab.optim.rows import as_matrix
from thetalab.tasks import Job, members
from thetalab.training.devices import apply


@parameters
class Automatic(Estimator[Model]):
    """What the classifier and the regressor share."""

    model_name = "auto"

    candidates: str | Sequence[str] | None = None
    _: KW_ONLY
    budget_seconds: float | None = None

    def _fit(self, train: Rows, n_classes: int | None = None, held: Rows | None = None) -> None:
        if len(train) < MEMBERS:
            raise UserError(f"{MEMBERS} folds need as many rows, and n_samples={len(train)}.")
        quantities = _quantities(train.x)
        bins = members.default_bins(len(train), sum(quantities), train.x)
        options = FeatureOptions("standard", bins=bins)
        features = Features(options, quantities)
        weight = None if train.weight is None else train.weight.double()
        x = features.fit_transform(train.x, weight=weight, short=True)
        rows = replace(train, x=x, ramps=features.ramps_for(train.x))
        model = self._new_model(rows, n_classes)
        assert isinstance(model, Auto) and rows.y is not None
        members.weigh_ramps(model, features)

        y, seed = rows.y.numpy(), self._seed()
        copies = copies_in_matrix(as_array(train.x), y, bool(n_classes))
        copies = copies if copies is not None and np.ptp(copies) else None
        ties = np.random.default_rng(seed).random(len(y))
        fold = torch.from_numpy(deal_folds(y, ties, copies, MEMBERS))
        rows = replace(rows, y=with_folds(rows.y.to(rows.x.dtype), fold))[fold.argsort(stable=True)]
        job = Job(
            "auto", {}, self._optimizer_options(), features=options, device=self.device, seed=seed
        )
        self._keep(model, job.fit(model, rows, rows))
        self.features_, self.search_ = features, model.findings["auto"]

    def _apply(self, method: str, X: Input) -> np.ndarray:
        check_is_fitted(self, "module_")
        x, function = as_matrix(self._validate(X, reset=False)), getattr(self.module_, method)
        blocks = (self.features_(x[rows]) for rows in row_blocks(x, self.features_.width))
        return np.concatenate([apply(self.module_, function, block) for block in blocks])


def _quantities(x: Matrix) -> list[bool]:
    """Which columns to scale. Indicators, and the weights of words in sparse rows, are not."""
    if not isinstance(x, torch.Tensor):
        outside = (x.values < 0) | (x.values > 1)
        return (x.columns[outside].bincount(minlength=x.shape[1]) > 0).tolist()
    return ((x != 0) & (x != 1)).any(0).tolist()


class AutoClassifier(Classifier, Automatic):
    """Tries logistic regression, SVMs, trees and networks on five folds, and blends the best.

    X needs no scaling.
    It also takes the [shared arguments][thetalab.estimators.base.Estimator], such as `optimizer`.

    Args:
        candidates: Some of "linear", "svm", "trees" and "mlp". None is all that suit the data.
        budget_seconds: A limit on the search. Without one, a seed always gives the same result.

    Attributes:
        classes_: The labels in sorted order, (K,).
        search_: What was tried and kept.
        features_: The transform that comes before `module_`.

    Examples:
        >>> X = np.random.default_rng(0).normal(size=(60, 2))
        >>> model = AutoClassifier(["linear", "svm"]).fit(X, X[:, 0] > 0)
        >>> model.predict([[-1, 0], [1, 0]])
        array([False,  True])
    """

    def predict_proba(self, X: Input) -> np.ndarray:
        """The probability of each of `classes_` for each row of X, (m, n) → (m, K)."""
        return self._apply("probabilities", X)


class AutoRegressor(Regressor, Automatic):
    """Tries linear models, trees and networks, of the target and its logarithm, and blends them.

    X needs no scaling.
    It also takes the [shared arguments][thetalab.estimators.base.Estimator], such as `optimizer`.

    Args:
        candidates: Some of "linear", "trees" and "mlp". None is all that suit the data.
        budget_seconds: A limit on the search. Without one, a seed always gives the same result.

    Attributes:
        search_: What was tried on five folds, and what was kept.
        features_: The transform that comes before `module_`.

    Examples:
        >>> X = np.random.default_rng(0).normal(size=(60, 2))
        >>> model = AutoRegressor("linear").fit(X, 3 * X[:, 0] + 1)
        >>> model.predict([[1, 0]]).round()
        array([4.])
    """
