"""The estimator, listing by rating: ids, fallbacks, lists, and the choice of λ."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

import thetalab
from thetalab.data import Part
from thetalab.errors import UserError
from thetalab.methods.collaborative.fitting import metrics
from thetalab.models.collaborative import Collaborative
from thetalab.optim import Rows
from thetalab.training.fit import fit

CollaborativeFilter = partial(thetalab.CollaborativeFilter, ranking=False)


@pytest.fixture
def model(pairs, device):
    return CollaborativeFilter(3, l2=1, device=device).fit(*pairs)


def values(tensor):
    return tensor.detach().cpu().numpy()


def test_lists_are_the_best_unrated_items(model, ratings):
    lists = model.recommend(n=5)
    assert len(lists) == 40 * 5
    for user, listed in lists.groupby("user"):
        unrated = sorted(set(range(30)) - set(ratings["item"][ratings["user"] == user]))
        predicted = model.predict([[user, item] for item in unrated])
        assert set(listed["item"]) <= set(unrated)
        assert listed["rank"].tolist() == [1, 2, 3, 4, 5]
        np.testing.assert_allclose(listed["prediction"], np.sort(predicted)[::-1][:5], atol=1e-5)


@settings(max_examples=15)
@given(st.sets(st.tuples(st.integers(0, 4), st.integers(0, 6)), min_size=2), st.integers(1, 9))
def test_a_long_list_holds_exactly_what_is_unrated(rated, n):
    x = np.array(sorted(rated))
    model = CollaborativeFilter(2, l2=1, max_iter=2, tol=0).fit(x, np.arange(len(x)) % 6)
    lists = model.recommend(n=n)
    for user in set(x[:, 0]):
        unrated = {item for item in x[:, 1] if (user, item) not in rated}
        listed = lists["item"][lists["user"] == user].tolist()
        assert set(listed) <= unrated and len(set(listed)) == min(n, len(unrated))


@pytest.mark.parametrize("form", ["biases", "course"])
def test_one_five_star_rating_does_not_top_the_lists(ratings, form):
    x = np.vstack([ratings[["user", "item"]], [3, 99]])
    model = CollaborativeFilter(2, l2=0.1, form=form).fit(x, [*ratings["rating"], 5])
    assert 99 not in model.recommend(n=3)["item"].tolist()
    assert model.recommend("stranger", n=31)["item"].tolist()[-1] == 99
    assert model.recommend("stranger", n=1, min_ratings=0)["item"].tolist() == [99]


def test_similar_items_are_the_nearest(model):
    factors = values(model.module_.items.factors)
    distances = np.linalg.norm(factors - factors[model.items_ == 4], axis=1)
    nearest, order = model.similar_items(4, n=6), distances.argsort()[1:7]
    assert nearest["item"].tolist() == model.items_[order].tolist()
    np.testing.assert_allclose(nearest["distance"], distances[order], rtol=1e-5)
    with pytest.raises(UserError, match="no rating of item '77'"):
        model.similar_items(77)


def test_a_new_user_is_a_ridge_regression_on_the_items(model):
    own, module = {3: 5.0, 8: 1.0, "12": 4.0}, model.module_
    design = pd.DataFrame(values(module.items.factors), model.items_).assign(bias=1).to_numpy()
    levels = float(module.mean) + values(module.items.bias)
    rows = [model.items_.tolist().index(int(item)) for item in own]
    ridge = Ridge(1, fit_intercept=False).fit(design[rows], [*own.values()] - levels[rows])
    expected = pd.Series(ridge.predict(design) + levels, model.items_).drop([3, 8, 12]).nlargest(5)
    listed = model.recommend(ratings=own, n=5)
    assert listed["item"].tolist() == expected.index.tolist()
    np.testing.assert_allclose(listed["prediction"], expected.clip(1, 5), atol=1e-4)


def test_a_known_users_ratings_give_their_list_again(ratings, pairs, device):
    model = CollaborativeFilter(3, l2=2, implicit=1, tol=1e-7, device=device).fit(*pairs)
    again = model.recommend(ratings=ratings[ratings["user"] == 5], n=4)
    assert again["item"].tolist() == model.recommend(5, n=4)["item"].tolist()
    np.testing.assert_allclose(again["prediction"], model.recommend(5, 4)["prediction"], atol=0.01)


def test_strangers_get_means_and_a_flag(model, pairs):
    outputs = model.outputs([["x", 3], [2, "y"], ["x", "y"], [2, 3]])
    of_item = values(model.module_.items.bias)[model.items_ == 3][0]
    of_user = values(model.module_.users.bias)[model.users_ == 2][0]
    expected = pairs[1].mean() + np.array([of_item, of_user, 0])
    np.testing.assert_allclose(outputs["prediction"][:3], expected, rtol=1e-6)
    assert outputs["unknown_user"].tolist() == [True, False, True, False]
    assert outputs["unknown_item"].tolist() == [False, True, True, False]


def test_ids_are_labels():
    users = [42, "42", 42.0, "007", 7, 10**30, 10**30 + 1]
    x = [[user, item] for item, user in enumerate(users)]
    model = CollaborativeFilter(2, l2=1).fit(x, [0, 1, 2, 3, 4, 5, 0])
    assert model.users_.tolist() == ["42", "007", "7", str(10**30), str(10**30 + 1)]
    assert model.module_.users.counts.tolist() == [3, 1, 1, 1, 1]
    huge = CollaborativeFilter(2, l2=1).fit(np.array([[2**62, 1], [2**62 + 1, 2]]), [1, 2])
    assert huge.recommend(2**62)[["user", "item"]].to_numpy().tolist() == [[2**62, 2]]
    with pytest.raises(UserError, match="too long for a float"):
        CollaborativeFilter().fit(np.array([[2.0**62, 1]]), [1])


def test_every_kind_of_input_gives_the_same_bits(ratings, pairs):
    x, y = pairs
    expected = CollaborativeFilter(2, l2=1, device="cpu").fit(x, y).predict(x)
    for other in (x.astype(str), x.astype(float), torch.tensor(x), ratings[["item", "user"]]):
        model = CollaborativeFilter(2, l2=1, device="cpu").fit(other, torch.tensor(y))
        assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(x), expected)


def test_the_last_of_repeated_ratings_counts():
    with pytest.warns(UserWarning, match="last rating counts"):
        model = CollaborativeFilter(l2=1, form="course").fit([[1, 1], ["1", 1], [2, 2]], [5, 0, 3])
    assert model.predict([["new", 1]]) == 0


def test_lambda_suits_the_noise_and_the_scale(pairs, device):
    x, y = pairs
    clean = CollaborativeFilter(4, implicit=0, device=device).fit(x, y)
    noise = np.random.default_rng(0).normal(0, 1, len(y))
    noisy = CollaborativeFilter(4, implicit=0, device=device).fit(x, y + noise)
    # By a power of ten, so that λ is rounded alike.
    scaled = CollaborativeFilter(4, implicit=0, device=device).fit(x, 100 * y)
    assert noisy.l2_ > 3 * clean.l2_
    assert clean.l2_ == min(clean.search_, key=lambda trial: trial["rmse"])["l2"]
    assert clean.module_.users.counts.sum() == len(y)
    np.testing.assert_allclose(scaled.predict(x) / 100, clean.predict(x), atol=0.005)


def test_ranking_metrics_match_a_loop(pairs, device):
    x, y = pairs
    model = Collaborative(n_factors=3, l2=1)
    fit(model, Rows.of(x[:400], y[:400]), device=device)
    model.held_out = torch.tensor(x[400:], device=model.mean.device).int()
    grid = torch.cartesian_prod(torch.arange(40), torch.arange(30)).to(model.mean.device)
    scores = values(model(grid)).reshape(40, 30)
    scores[*x[:500].T] = -100  # rows 400 to 500 are another held-out part
    liked = np.zeros((40, 30))
    liked[*x[500:].T] = y[500:] > y[:400].mean()
    scores, liked = scores[liked.any(1)], liked[liked.any(1)]
    hits = np.take_along_axis(liked, np.argsort(-scores)[:, :10], 1).sum(1)
    top = np.argsort(-scores)[:, :10]
    expected = {
        "precision_at_10": hits.mean() / 10,
        "recall_at_10": (hits / liked.sum(1)).mean(),
        "ndcg_at_10": ndcg_score(liked, scores, k=10),
        "coverage_at_10": len(np.unique(top)) / 30,
    }
    found = metrics(model, Part(x[500:], y[500:], None, np.arange(100)))
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_grid_search(pairs):
    search = GridSearchCV(CollaborativeFilter(2), {"l2": [1000, 1]}, cv=2).fit(*pairs)
    assert search.best_params_ == {"l2": 1}


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    """A check is exempt only if it fails for giving X other than two columns, which are ids."""
    results = check_estimator(CollaborativeFilter(2, l2=1, max_iter=5), on_fail=None)
    for result in results:
        if result["status"] == "failed":
            causes = error = result["exception"]
            while error := error.__cause__ or error.__context__:
                causes = f"{causes} {error}"
            assert "two columns, user and item" in str(causes), result["check_name"]
    assert sum(result["status"] == "passed" for result in results) >= 20
