"""Collaborative filtering as a scikit-learn estimator."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Self

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import ArrayLike
from pandas import DataFrame
from sklearn.base import RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted

from thetalab.data import Table, as_table
from thetalab.data.readers.arrays import to_cells
from thetalab.data.table import Cells, Layout
from thetalab.errors import UserError
from thetalab.estimators.base import Estimator, Input, parameters, row_weights, to_numpy
from thetalab.methods.collaborative.data.dataset import learn
from thetalab.methods.collaborative.data.encoder import RatingsEncoder, merged
from thetalab.methods.collaborative.data.history import History
from thetalab.methods.collaborative.data.ids import USUAL_NAMES, enrol, read_ids, recognised
from thetalab.methods.collaborative.fitting import Fitter, metrics
from thetalab.methods.collaborative.lists import NDCG
from thetalab.methods.collaborative.recommender import Recommender
from thetalab.models import Model, model_options
from thetalab.tasks import Job

Id = int | str


@parameters
class CollaborativeFilter(RegressorMixin, Estimator[Model]):
    """Predicts ratings and recommends items, by matrix factorisation.

    X is (m, 2): pairs of a user's id and an item's, as integers or text.
    It also takes the [shared arguments][thetalab.estimators.base.Estimator], such as `optimizer`.

    Args:
        n_factors: The length of each user's and each item's vector.
        l2: λ. None chooses it on a held-out share of the rows, along with `bias_l2` and
            `implicit` unless they are given, and then refits on all the rows.
        form: "biases", or "course" for each item's mean and no biases.
        bias_l2: λ for the biases.
        implicit: The weight of who rated what, whatever the rating.
        ranking: The `n_factors`, `l2` and `confidence` of the model that orders the lists. With
            False they go by the predicted rating.

    Attributes:
        users_: The users' ids.
        items_: The items' ids.
        l2_: λ, as given or as chosen.
        search_: The options that were tried, with their scores.
        ranking_: The settings of any model that orders the lists, and whether it `serves` them.

    Examples:
        >>> X = [["Al", "Up"], ["Al", "It"], ["Al", "Jaws"], ["Bo", "Up"]]
        >>> model = CollaborativeFilter(2, l2=1, ranking=False).fit(X, [5, 1, 4, 5])
        >>> model.recommend("Bo", n=2)["item"].tolist()
        ['Jaws', 'It']
    """

    model_name = "collaborative"
    accept_sparse = False

    n_factors: int = 32
    l2: float | None = None
    _: KW_ONLY
    form: str = "biases"
    bias_l2: float | None = None
    implicit: float | None = None
    ranking: dict[str, object] | bool | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = True
        tags.target_tags.required = False
        return tags

    def fit(
        self,
        X: Input,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        item_features: ArrayLike | dict[Id, ArrayLike] | None = None,
    ) -> Self:
        """Learn from ratings, or from a log of clicks or purchases.

        Args:
            X: The (user, item) pairs, (m, 2).
            y: Their ratings, (m,). Without y, or with a constant one, the pairs are a log.
            sample_weight: Each rating's weight or, in a log, each pair's count or amount, (m,).
            item_features: Fixed vectors for the items: a frame indexed by item, or an array whose
                row i is item i.
        """
        table = _pairs(X)
        if y is not None:
            y = check_array(column_or_1d(to_numpy(y), warn=True), ensure_2d=False, input_name="y")
            check_consistent_length(table.row_numbers, y)
            table.columns["rating"] = to_cells(np.asarray(y))
        names = list(table.columns)
        if (weight := row_weights(sample_weight, table.row_numbers)) is not None:
            table.columns["weight"] = to_cells(weight)
        layout, target = Layout(list(table.columns)), None if y is None else "rating"
        encoder = RatingsEncoder("user", "item", target, "weight", [], [], [], layout)
        part = learn(encoder, table, names)
        if not encoder.target and item_features is not None:
            raise UserError("item_features is for ratings. Give y, with values that vary.")
        features = None if item_features is None else _item_vectors(item_features, encoder)

        given = self.get_params(deep=False)
        options = {name: given[name] for name in model_options(self.model_name, {})}
        job = Job(
            self.model_name,
            options,
            self._optimizer_options(),
            device=self.device,
            seed=self._seed(),
        )
        job.new_model(2, None)  # which refuses a bad option
        rated = encoder.target is not None
        with torch.inference_mode(False):
            fitter = Fitter(job, len(encoder.users), len(encoder.items), rated, features)
            fitter.history = None if rated else History(part.x, np.asarray(part.y))
            fitted = fitter.fit({"train": part if rated else merged(part)})
        for note in (*table.notes, *fitter.warnings):
            warnings.warn(note, stacklevel=2)
        self._keep(fitted.model, fitted.result)
        self.l2_, self.search_, self.n_features_in_ = fitted.model.l2, fitted.trials, 2
        self.ranking_ = fitter.findings.get("ranking")
        self._recommender = Recommender(encoder, fitted.model)
        self._integer_ids = [name for name in encoder.inputs if _holds_integers(table[name])]
        self.users_, self.items_ = (
            self._ids("user", encoder.users),
            self._ids("item", encoder.items),
        )
        return self

    def predict(self, X: Input) -> np.ndarray:
        """The predicted rating or, after a log, the score of each pair in X, (m, 2) → (m,)."""
        return self.outputs(X)["prediction"]

    def outputs(self, X: Input) -> dict[str, np.ndarray]:
        """For the pairs X, `prediction` and the flags `unknown_user` and `unknown_item`, (m,)."""
        check_is_fitted(self, "module_")
        return self._recommender.predictions(self._recommender.encoder.encode(_pairs(X)))

    def score(
        self, X: Input, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """R² of the ratings y, by `sample_weight`. After a log, NDCG@10 of the lists against X."""
        check_is_fitted(self, "module_")
        own = self._recommender
        if own.encoder.target:
            return super().score(X, to_numpy(y), to_numpy(sample_weight))
        return metrics(own.model, own.encoder.labelled(_pairs(X))[0]).get(NDCG, 0.0)

    def recommend(
        self,
        user: Id | ArrayLike | None = None,
        n: int = 10,
        *,
        ratings: Mapping[Id, float] | None = None,
        items: ArrayLike | None = None,
        min_ratings: int | None = None,
        order: str | None = None,
        repeats: bool = False,
    ) -> DataFrame:
        """The best items that a user has not yet seen.

        Args:
            user: An id or a list of ids. By default, every user.
            n: The length of each list.
            ratings: In place of `user`, a new user's rating of each item.
            items: In place of `user`, the items that a new user took.
            min_ratings: Items with fewer training pairs come after all the others.
            order: "rating" lists by the predicted rating.
            repeats: After a log, ranks the user's own items too, and adds the column `is_new`.

        Returns:
            A row for each user and `rank`, with its `item`.
        """
        check_is_fitted(self, "module_")
        best = self._recommender.recommend(
            to_numpy(user),
            n,
            ratings=ratings,
            items=to_numpy(items),
            min_ratings=min_ratings,
            order=order,
            repeats=repeats,
        )
        return self._with_ids_as_given(best)

    def similar_items(
        self, item: Id, n: int = 10, *, min_ratings: int | None = None, order: str | None = None
    ) -> DataFrame:
        """The `n` items whose factors are nearest to `item`'s, by `rank`, with their `distance`.

        `min_ratings` and `order` are as in `recommend`.
        """
        check_is_fitted(self, "module_")
        nearest = self._recommender.similar_items(item, n, min_ratings=min_ratings, order=order)
        return self._with_ids_as_given(nearest)

    def _with_ids_as_given(self, frame: DataFrame) -> DataFrame:
        names = [name for name in self._integer_ids if name in frame]
        return frame.assign(**{name: self._ids(name, frame[name]) for name in names})

    def _ids(self, name: str, labels: Sequence[str]) -> np.ndarray:
        """Labels as integers, if they came as integers and all still are."""
        text = pa.array(labels, pa.string())
        if name in self._integer_ids:
            try:
                numbers = text.cast(pa.int64())
                if numbers.cast(pa.string()).equals(text):
                    return numbers.to_numpy()
            except pa.ArrowInvalid:
                pass
        return text.to_numpy(zero_copy_only=False)


def _pairs(X: Input) -> Table:
    X = to_numpy(X)
    shape = X.shape if hasattr(X, "shape") else np.array(X, dtype=object).shape
    if len(shape) != 2 or shape[1] != 2 or hasattr(X, "nnz"):
        raise UserError(f"X must be dense, with two columns, user and item, not of shape {shape}.")
    if getattr(X, "dtype", None) == np.float32 and np.abs(X).max(initial=0) >= 2**24:
        raise UserError("float32 cannot hold ids this large exactly. Give them as integers.")
    table = as_table(X)
    user, item = table.columns
    if user == recognised(table, USUAL_NAMES["item"]) or item == recognised(
        table, USUAL_NAMES["user"]
    ):
        user, item = item, user
    return Table("X", {"user": table[user], "item": table[item]}, table.row_numbers)


def _holds_integers(cells: Cells) -> bool:
    return pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)


def _item_vectors(
    features: ArrayLike | dict[Id, ArrayLike], encoder: RatingsEncoder
) -> torch.Tensor:
    """The features in the encoder's order. It takes in the items that nobody has rated."""
    if isinstance(features, dict):
        features = DataFrame.from_dict(features, orient="index")
    x = check_array(to_numpy(features), dtype=np.float32, input_name="item_features")
    index = features.index if isinstance(features, DataFrame) else np.arange(len(x))
    ids, codes = read_ids(as_table(np.asarray(index)[:, None]), "1")
    if len(ids) < len(x):
        raise UserError("item_features lists an item twice. Give each item one row.")
    if lacking := set(encoder.items) - set(ids):
        raise UserError(
            f"item_features has no row for item {min(lacking)!r}. Give a data frame indexed by "
            "item, or an array whose row i is item i."
        )
    places = enrol(ids, encoder.item_index)[codes]
    encoder.items = list(encoder.item_index)
    return torch.from_numpy(x[np.argsort(places)])
