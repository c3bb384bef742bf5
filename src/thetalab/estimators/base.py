"""What the estimators share: checking input, calling fit(), and running the trained module."""

import copy
import io
import pickle
import warnings
from dataclasses import KW_ONLY, dataclass
from types import FunctionType
from typing import (
    Any,
    ClassVar,
    Generic,
    Self,
    TypeAlias,
    TypeVar,
    cast,
    dataclass_transform,
    overload,
)

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_consistent_length
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from thetalab.errors import UserError
from thetalab.models import Model, coefficients_of, model_options
from thetalab.optim import OptimizerOptions, Rows
from thetalab.optim.rows import as_tensor
from thetalab.optim.sgd import Experience
from thetalab.training.devices import apply, new_model
from thetalab.training.fit import fit
from thetalab.training.result import FitResult

PRECISIONS = (np.float64, np.float32)  # anything else becomes the first

T = TypeVar("T")
M = TypeVar("M", bound=Model)
#: Rows as a user gives them: an array, a data frame, a tensor, a sparse matrix or lists.
Input: TypeAlias = ArrayLike | sparse.sparray | sparse.spmatrix


@dataclass_transform(eq_default=False)
def parameters(cls: type[T]) -> type[T]:
    """Write the constructor that scikit-learn expects from the annotated class attributes."""
    return dataclass(eq=False, repr=False)(cls)


@parameters
class Estimator(BaseEstimator, Generic[M]):
    """The arguments and fitted attributes that every estimator has.

    X is (m, n): an array, a sparse matrix, a data frame or a tensor. float32 stays float32, and
    other input becomes float64. Results are NumPy arrays. An argument that is None is chosen from
    the model and the data.

    Args:
        optimizer: Such as "lbfgs", "sgd" or "adam". "auto" takes the model's best.
        lr: The learning rate α, held constant.
        batch_size: The rows in each update.
        max_iter: The most passes over the data.
        tol: The bound in the optimality test. 0 runs every pass.
        decay: Makes the rate after t updates `lr` / (1 + t/`decay`).
        compile: Whether to run each mini-batch through `torch.compile`.
        device: "cpu", "gpu", or "auto" to choose by the size of the job.
        random_state: The seed. None means 0, so a fit repeats.

    Attributes:
        module_: The trained `nn.Module`.
        result_: A `FitResult`, which says why training stopped.
        n_iter_: The passes that it took.
        n_features_in_: n.
        feature_names_in_: The names of the columns, if X was a data frame.

    Examples:
        >>> from thetalab import LinearRegression
        >>> model = LinearRegression(optimizer="lbfgs", device="cpu")
        >>> model.fit([[0], [1], [2]], [1, 3, 6]).result_.status
        'converged'
    """

    model_name: ClassVar[str]
    accept_sparse: ClassVar[str | bool] = "csr"

    _: KW_ONLY
    optimizer: str = "auto"
    lr: float | None = None
    batch_size: int | None = None
    max_iter: int | None = None
    tol: float | None = None
    decay: float | None = None
    compile: bool = False
    device: str = "auto"
    random_state: int | np.random.RandomState | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = bool(self.accept_sparse)
        return tags

    def __getstate__(self) -> dict[str, object]:
        """A pickle holds no tensor of a GPU, so that it opens on any machine."""
        state = super().__getstate__()
        on_gpu = "module_" in state and next(self.module_.parameters()).device.type != "cpu"
        return copied_to_cpu(state) if on_gpu else state

    def _validate(self, X: Input, y: ArrayLike = "no_validation", **checks: object) -> Any:
        """X as an array or a sparse matrix, in a pair with y if that is given."""
        X = to_numpy(X)
        return validate_data(
            self,
            X,
            to_numpy(y),
            accept_sparse=self.accept_sparse,
            dtype=PRECISIONS,
            ensure_all_finite=not _sums_to_a_number(X),
            **checks,
        )

    def _seed(self) -> int:
        """None stands for seed 0: drawing a seed would change NumPy's global state."""
        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(2**31))
        return 0 if self.random_state is None else self.random_state

    def _fit(self, train: Rows, n_classes: int | None = None, held: Rows | None = None) -> None:
        model, options = self._new_model(train, n_classes), self._optimizer_options()
        self._keep(*self._train(model, train, options, held, self._seed()))
        self._experience = Experience(len(train), train.total_weight())  # for partial_fit

    def _new_model(self, train: Rows, n_classes: int | None) -> M:
        """Parameters that are named like the model's options go to the model."""
        given = self.get_params(deep=False)
        own = {name: given[name] for name in model_options(self.model_name, {}) if name in given}
        return cast(M, new_model(self.model_name, train.n_features, n_classes, self._seed(), **own))

    def _train(
        self, model: M, train: Rows, options: OptimizerOptions, held: Rows | None, seed: int
    ) -> tuple[M, FitResult]:
        return model, fit(model, train, options, validation=held, device=self.device, seed=seed)

    def _optimizer_options(self) -> OptimizerOptions:
        names = ("lr", "batch_size", "max_iter", "tol", "decay", "compile")
        return OptimizerOptions(self.optimizer, **{name: getattr(self, name) for name in names})

    def _keep(self, model: M, result: FitResult) -> None:
        self.module_: M = model
        self.result_, self.n_iter_ = result, result.iterations
        if result.fell_short:
            warnings.warn(result.message, ConvergenceWarning, stacklevel=4)
        for name in result.unused:
            warnings.warn(f"{name} has no effect on {result.optimizer}.", stacklevel=4)

    def _apply(self, method: str, X: Input) -> np.ndarray:
        check_is_fitted(self, "module_")
        return apply(self.module_, getattr(self.module_, method), self._validate(X, reset=False))

    def _coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self, "module_")
        coefficients = coefficients_of(self.module_)
        if coefficients is None:
            raise AttributeError("Only a linear model has coefficients.")
        weight, bias = (part.detach().cpu().numpy() for part in coefficients)
        return weight, bias

    def _counted(self, rows: Rows) -> Rows:
        """Without the rows of weight 0, which may hold anything. `_kept` says which are left."""
        self._kept: torch.Tensor | None = None
        if rows.weight is None or rows.weight.all() or not rows.weight.any():
            return rows
        self._kept = rows.weight.nonzero()[:, 0]
        return rows[self._kept]

    def _hold_out(self, rows: Rows) -> tuple[Rows, Rows | None]:
        """The rows to train on, and any to stop early by."""
        return rows, None


class Regressor(RegressorMixin, Estimator[Model]):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = getattr(self, "distribution", None) == "poisson"
        return tags

    def fit(self, X: Input, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the targets y, (m,), from X, (m, n). A `sample_weight` of 2 counts a row twice."""
        x, targets = self._validate(X, y, y_numeric=True)
        rows = Rows.of(x, targets.astype(x.dtype), row_weights(sample_weight, targets))
        train, held = self._hold_out(self._counted(rows))
        self._fit(train, held=held)
        return self

    def predict(self, X: Input) -> np.ndarray:
        """The predicted target, (m,), for the rows X, (m, n)."""
        return self._apply("predict", X)


class Classifier(ClassifierMixin, Estimator[Model]):
    def fit(self, X: Input, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the labels y, (m,), from X, (m, n). A `sample_weight` of 2 counts a row twice."""
        X, y = self._validate(X, y)
        check_classification_targets(y)
        classes, indices = np.unique(y, return_inverse=True)
        weight = row_weights(sample_weight, y)
        if len(classes if weight is None else np.unique(indices[weight > 0])) < 2:
            raise UserError("A classifier needs two classes or more, and y has only one class.")
        if (class_weight := getattr(self, "class_weight", None)) is not None:
            by_class = compute_class_weight(
                class_weight, classes=classes, y=y, sample_weight=weight
            )
            weight = by_class[indices] * (1 if weight is None else weight)
        train, held = self._hold_out(self._counted(Rows.of(X, indices, weight)))
        self._fit(train, len(classes), held)
        self.classes_ = classes
        return self

    def predict(self, X: Input) -> np.ndarray:
        """One of `classes_` for each row of X, (m, n) → (m,)."""
        indices = self._apply("predict", X)
        return self.classes_[indices]

    def score(self, X: Input, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of the rows of X whose label y is predicted, weighted by `sample_weight`."""
        return super().score(X, to_numpy(y), to_numpy(sample_weight))


@overload
def to_numpy(values: torch.Tensor) -> np.ndarray: ...
@overload
def to_numpy(values: T) -> T: ...
def to_numpy(values: object) -> object:
    return values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else values


def _sums_to_a_number(x: Input) -> bool:
    """Which spares scikit-learn's search for NaN, on its one core."""
    is_plain = type(x) is np.ndarray and x.dtype in PRECISIONS and x.flags.c_contiguous and x.ndim
    return bool(is_plain and as_tensor(x).sum().isfinite())


def row_weights(sample_weight: ArrayLike | None, rows: Input) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weight = check_array(
        to_numpy(sample_weight), ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    check_consistent_length(weight, rows)
    if weight.ndim != 1 or (weight < 0).any() or not weight.any():
        raise UserError("sample_weight needs one weight per row: none negative, and not all zero.")
    return weight


def copied_to_cpu(value: T) -> T:
    """A deep copy with every tensor on the CPU, registered in a module or not."""
    finder = _Finder()
    finder.dump(value)
    return copy.deepcopy(value, finder.on_cpu)


class _Finder(pickle.Pickler):
    """Visits all that a pickle would hold."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        #: By the id of each tensor and device, its counterpart.
        self.on_cpu: dict[int, object] = {}
        self._seen: list[object] = []  # kept alive, so that no id is used twice

    def persistent_id(self, part: object) -> bool | None:
        if isinstance(part, nn.Parameter):
            self.on_cpu[id(part)] = nn.Parameter(part.detach().cpu(), part.requires_grad)
        elif isinstance(part, Tensor):
            self.on_cpu[id(part)] = part.detach().cpu()
        elif isinstance(part, torch.device):
            self.on_cpu[id(part)] = torch.device("cpu")
        elif not isinstance(part, FunctionType | type):  # which only joblib may be able to pickle
            return None
        self._seen.append(part)
        return True
