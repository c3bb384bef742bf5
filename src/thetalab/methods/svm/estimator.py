"""The support vector machine as a scikit-learn estimator."""

import warnings
from collections.abc import Callable, Hashable
from copy import copy
from dataclasses import KW_ONLY, fields
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils import Tags, check_array
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from thetalab import models
from thetalab.data.columns.text import Substrings
from thetalab.errors import UserError
from thetalab.estimators.base import Classifier, Input, parameters, to_numpy
from thetalab.estimators.online import OnlineClassifier
from thetalab.methods.svm.calibration import calibrate
from thetalab.models.kernels import Kernel, KernelOptions, MercerReport, check_mercer, make_kernel
from thetalab.optim import Rows
from thetalab.optim.rows import as_matrix


@parameters
class SVM(OnlineClassifier):
    """A support vector machine. It minimises C Σ hinge + ½‖θ‖², with no penalty on the intercept.

    `result_.gap` is the relative duality gap.
    It also takes the [shared arguments][thetalab.estimators.base.Estimator], such as `optimizer`.

    Args:
        C: The cost of a row inside the margin. A larger one fits the training rows more closely.
        kernel: "linear", "gaussian", "polynomial", "chi_square", "intersection", "string", a
            registered name, or a function of two tensors, (m, n), (L, n) → (m, L). With "string",
            X is a list of strings.
        sigma: The Gaussian kernel's width σ. None chooses it from the data.
        gamma: The scale of the polynomial and chi-square kernels, or the Gaussian's 1/2σ².
        degree: The polynomial kernel's power.
        coef0: The polynomial kernel's constant.
        substring_length: The characters in each piece that the string kernel counts.
        loss: "hinge" or "squared_hinge".
        penalty: "kernel" for θᵀKθ, or "landmark" for the course's plain sum of squares.
        multiclass: "one_vs_one" or "one_vs_all".
        class_weight: A factor for the rows of each label, or "balanced".
        probability: Whether to calibrate `predict_proba`, at the cost of five more fits.
        n_landmarks: Approximates the kernel on this many training rows.
        memory_megabytes: For kernel values. None is 1,000, or a quarter of a GPU's memory.

    Attributes:
        classes_: The labels in sorted order, (K,).
        support_: The indices of the support vectors among the training rows.
        coef_: With the linear kernel, θ for each of the P two-class problems, (P, n).
        intercept_: θ₀ for each problem, (P,).
        sigma_: The Gaussian kernel's σ.

    Examples:
        >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> model = SVM(C=10, kernel="gaussian", sigma=0.5).fit(X, [0, 1, 1, 0])
        >>> model.predict(X)
        array([0, 1, 1, 0])
    """

    model_name = "svm"

    C: float = 1.0
    _: KW_ONLY
    kernel: str | Callable[[Tensor, Tensor], Tensor] = "linear"
    sigma: float | None = None
    gamma: float | None = None
    degree: int = 3
    coef0: float = 1.0
    substring_length: int = 3
    loss: str = "hinge"
    penalty: str = "kernel"
    multiclass: str = "one_vs_one"
    class_weight: dict[Hashable, float] | str | None = None
    probability: bool = False
    n_landmarks: int | None = None
    memory_megabytes: float | None = None

    def decision_function(self, X: Input) -> np.ndarray:
        """For each row of X, h if there are two classes, (m,), or else a score for each, (m, K)."""
        check_is_fitted(self, "module_")
        if len(self.classes_) == 2:
            return self._apply("forward", X)[:, 0]
        return self._apply("scores", X)

    def _has_probabilities(self) -> bool:
        if not self.probability:
            raise AttributeError("predict_proba needs probability=True.")
        return True

    @available_if(_has_probabilities)
    def predict_proba(self, X: Input) -> np.ndarray:
        """The probability of each of `classes_` for each row of X. It needs `probability=True`."""
        if not len(self._machine.sigmoids):
            raise UserError("This SVM was fitted with probability=False. Fit it again.")
        return self._apply("probabilities", X)

    def _is_linear(self) -> bool:
        if (self.kernel, self.penalty, self.n_landmarks) != ("linear", "kernel", None):
            raise AttributeError("partial_fit needs the linear kernel.")
        if self.probability:
            raise AttributeError("partial_fit cannot calibrate probabilities.")
        return True

    @available_if(_is_linear)
    def partial_fit(
        self,
        X: Input,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Make one pass of updates on more rows, with X, y and `sample_weight` as in `fit`.

        It needs the linear kernel. The first call needs `classes`: every label that will ever come.
        """
        return super().partial_fit(X, y, classes, sample_weight)

    def check_kernel(self, X: Input, rows: int = 500) -> MercerReport:
        """Whether the kernel meets Mercer's condition on up to `rows` rows of X. Needs no fit."""
        kernel = self._new_kernel()
        if self.kernel == "string":
            X = Substrings.of("text", _texts(X), self.substring_length).counts(_texts(X))
        x = as_matrix(check_array(to_numpy(X), accept_sparse="csr", dtype=np.float64))
        kernel.prepare(x, None)
        return check_mercer(kernel, x, rows)

    @property
    def support_(self) -> np.ndarray:
        """The indices of the support vectors among the training rows, in rising order."""
        support, kept = self._machine.support, getattr(self, "_kept", None)
        return (support if kept is None else kept[support]).numpy()

    @property
    def sigma_(self) -> float:
        """The Gaussian kernel's σ, as given or as chosen from the data."""
        if "sigma" not in (settings := self._machine.kernel.settings()):
            raise AttributeError("Only the Gaussian kernel has a sigma.")
        return settings["sigma"]

    @property
    def coef_(self) -> np.ndarray:
        return self._coefficients()[0]

    @property
    def intercept_(self) -> np.ndarray:
        return self._machine.bias.detach().cpu().numpy()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.kernel in ("chi_square", "intersection")
        if self.kernel == "string":
            tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags

    @property
    def _machine(self) -> models.SVM:
        check_is_fitted(self, "module_")
        assert isinstance(self.module_, models.SVM)
        return self.module_

    def _new_kernel(self) -> Kernel:
        options = {field.name: getattr(self, field.name) for field in fields(KernelOptions)}
        return make_kernel(self.kernel, **options)

    def _validate(self, X: Input, y: ArrayLike = "no_validation", **checks: object) -> Any:
        if self.kernel == "string":
            texts = _texts(X)
            if checks.get("reset", True):
                length = self._new_kernel().options.substring_length
                self.substrings_ = Substrings.of("text", texts, length)
            X = self.substrings_.counts(texts)
        return super()._validate(X, y, **checks)

    def _fit(self, train: Rows, n_classes: int | None = None, held: Rows | None = None) -> None:
        super()._fit(train, n_classes, held)
        for name in self._machine.unused_options():
            warnings.warn(f"{name} has no effect on this kernel.", stacklevel=3)

        def refit(rows: Rows) -> models.SVM:
            twin = copy(self).set_params(**self._machine.kernel.settings())
            twin.gamma = None if "sigma" in self._machine.kernel.uses else twin.gamma
            Classifier._fit(twin, rows, n_classes)
            return twin._machine

        if self.probability:
            with torch.inference_mode(False):
                calibrate(self._machine, train, refit, self._seed())


def _texts(X: Input) -> list[str]:
    """A list, a Series or a single column of strings."""
    texts = np.asarray(X, dtype=object)
    texts = texts[:, 0] if texts.shape[1:] == (1,) else texts
    if texts.ndim != 1 or not all(isinstance(text, str) for text in texts):
        raise UserError("The string kernel takes a list of strings, one for each row.")
    return texts.tolist()
