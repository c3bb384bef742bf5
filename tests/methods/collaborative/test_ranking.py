"""The ranking model: its objective and solvers against independent answers, and its search."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_distances

from thetalab import CollaborativeFilter
from thetalab.errors import UserError
from thetalab.methods.collaborative.solver import ALS
from thetalab.models import Collaborative, Ranking
from thetalab.optim import Objective, OptimizerOptions, Rows
from thetalab.training.fit import fit

SMALL = {"n_factors": 3, "l2": 1.0, "confidence": 4.0}
FAINT = {"l2": 1.8, "confidence": 0.15}  # which leaves the factors little but popularity


def values(tensor):
    return tensor.detach().cpu().double().numpy()


def rows_of(x, y=None):
    return Rows(torch.tensor(x), torch.ones(len(x)).double() if y is None else torch.tensor(y))


@pytest.fixture
def model(clicks, device):
    return CollaborativeFilter(ranking=SMALL, tol=1e-5, device=device).fit(clicks)


@settings(max_examples=20)
@given(
    st.dictionaries(st.tuples(st.integers(0, 4), st.integers(0, 5)), st.integers(1, 9), min_size=1)
)
def test_objective_is_the_sum_over_every_pair(amounts):
    x, y = np.array([*amounts]), np.array([*amounts.values()], dtype=float)
    rows, model = rows_of(x, y), Ranking(n_factors=2, l2=1.5, confidence=3)
    model.prepare(rows.x, rows.y, None)
    for parameter in model.parameters():
        parameter.data.normal_(generator=torch.Generator().manual_seed(0))
    theta, items = values(model.users.factors), values(model.items.factors)
    scores, counts = theta @ items.T, np.bincount(x[:, 0])
    c = 3 * np.log2(1 + y / np.quantile(y, 0.5, method="lower"))
    activity = np.sqrt(counts.clip(min=1) / counts[counts > 0].mean())
    sizes = activity @ (theta**2).sum(1) + (items**2).sum()
    expected = (c @ (1 - scores[*x.T]) ** 2 + (scores**2).sum() + 1.5 * sizes) / 2 / len(x)
    assert model.objective(rows.x, rows.y).item() == pytest.approx(expected)


def test_all_pairs_are_never_formed():
    """These 10¹⁰ pairs would take 40 GB."""
    ids = torch.arange(100_000)
    rows = Rows(torch.column_stack([ids, ids]), torch.ones(len(ids)))
    model = Ranking(n_factors=2, l2=0.1)
    result = fit(model, rows, OptimizerOptions(max_iter=2), device="cpu")
    model.objective(rows.x, rows.y).backward()
    assert result.objective < result.costs[0] and model.items.factors.grad.isfinite().all()


@pytest.mark.parametrize("rated", [False, True])
@pytest.mark.parametrize("n_items", [31, 50], ids=["more users", "more items"])
def test_als_ends_where_autograd_finds_no_slope(pairs, rated, n_items, device):
    rows = Rows(*map(torch.tensor, pairs), torch.linspace(0.5, 1.5, 600).double())
    model = Ranking(n_factors=2, l2=8.0, rated=rated)
    model.describe(42, n_items)
    result = fit(model, rows, OptimizerOptions(tol=1e-12, max_iter=1000), device=device)
    cost, gradient = Objective(model, rows.to(model.centre.device)).cost_and_gradient()
    assert result.status == "converged" and result.objective == pytest.approx(float(cost))
    assert gradient.abs().max() < 1e-6 < model.users.factors.abs().max()
    assert (np.diff(result.costs) < 1e-9).all()


@pytest.mark.parametrize(
    ("optimizer", "passes", "within"),
    [
        ("lbfgs", 60, 0.002),
        ("full_batch", 100, 0.02),
        ("adam", 20, 0.03),
        ("mini_batch", 20, 0.05),
        pytest.param("sgd", 10, 0.1, marks=pytest.mark.slow),
    ],
)
def test_every_optimizer_nears_the_same_cost(clicks, optimizer, passes, within, device):
    rows = Rows.of(x := clicks[clicks[:, 0] < 15], np.ones(len(x)))
    best = fit(Ranking(**SMALL), rows, device="cpu").objective
    options = OptimizerOptions(optimizer, max_iter=passes)
    found = fit(Ranking(**SMALL), rows, options, device=device).objective
    assert found == pytest.approx(best, rel=within)


def test_a_restored_solver_takes_the_same_step(clicks):
    rows, models = rows_of(clicks), [Ranking(**SMALL) for _ in range(2)]
    for model in models:
        model.prepare(rows.x, rows.y, None)
    first, second = (ALS(Objective(model, rows), OptimizerOptions()) for model in models)
    first.update(first.optimizer, rows)
    models[1].load_state_dict(models[0].state_dict())
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    assert second.update(second.optimizer, rows) == first.update(first.optimizer, rows)
    assert second.optimality() == first.optimality()


def test_lists_are_the_best_unseen_items(model, clicks):
    lists = model.recommend(n=5)
    assert (lists["user"] % 3 == lists["item"] % 3).all()
    for user, listed in lists[lists["user"] < 9].groupby("user"):
        unseen = np.setdiff1d(np.arange(60), clicks[clicks[:, 0] == user, 1])
        scores = model.predict([[user, item] for item in unseen])
        np.testing.assert_allclose(listed["score"], np.sort(scores)[::-1][:5], atol=1e-5)


def test_similar_items_are_those_of_the_same_users(model):
    distances = cosine_distances(values(model.module_.items.factors))[model.items_ == 4][0]
    nearest = model.similar_items(4, n=19)
    assert set(nearest["item"]) == set(range(1, 60, 3)) - {4}
    expected = pd.Series(distances, model.items_)[nearest["item"]]
    np.testing.assert_allclose(nearest["distance"], expected, atol=1e-4)
    assert nearest["distance"].is_monotonic_increasing


@pytest.mark.filterwarnings("ignore:The ranking model did not beat")
@pytest.mark.parametrize("ranking", [{}, FAINT, {"l2": 1e6}])
def test_items_bought_together_are_found_where_popularity_explains_the_rest(ranking):
    """Half of those who buy an item from 10 to 19 also buy the one 30 further on."""
    random = np.random.default_rng(0)
    has = random.random((1000, 60)) < 0.8 / (np.arange(60) + 3)
    has[:, 40:50] |= has[:, 10:20] & (random.random((1000, 10)) < 0.5)
    model = CollaborativeFilter(ranking={"n_factors": 16} | ranking).fit(np.argwhere(has))
    has = has[has.any(1)]
    expected = cosine_distances((has - np.outer(has.sum(1), has.sum(0)) / has.sum()).T)
    by_factors = cosine_distances(values(model.module_.items.factors)[model.items_.argsort()])
    for item in range(10, 20):
        near = model.similar_items(item)
        assert near["item"][0] == item + 30 and near["distance"].nunique() > 7
        if ranking is FAINT:
            both = (expected + by_factors)[item, near["item"]] / 2
            np.testing.assert_allclose(near["distance"], both, atol=1e-4)


def test_a_new_user_is_a_ridge_regression_on_all_the_items(model):
    own, items = [3, 9, 10], values(model.module_.items.factors)
    has = np.isin(model.items_, own)
    ridge = Ridge(np.sqrt(3 / 12), fit_intercept=False).fit(items, has * 4 / 5, 1 + 4 * has)
    expected = pd.Series(ridge.predict(items), model.items_).drop(own).nlargest(5)
    listed = model.recommend(items=own, n=5)
    assert listed["item"].tolist() == expected.index.tolist()
    np.testing.assert_allclose(listed["score"], expected, atol=1e-4)


def test_a_known_users_items_give_their_scores_again(model, clicks):
    again = model.recommend(items=clicks[clicks[:, 0] == 5, 1])
    np.testing.assert_allclose(again["score"], model.recommend(5)["score"], atol=0.01)


def test_an_unknown_user_gets_the_popular_items(model, clicks):
    listed, counts = model.recommend("nobody"), np.bincount(clicks[:, 1])
    assert counts[listed["item"]].tolist() == sorted(counts, reverse=True)[:10]
    np.testing.assert_allclose(listed["score"], counts[listed["item"]] / 90, rtol=1e-6)
    assert listed["unknown_user"].all()


def test_repeats_are_amounts_in_any_unit_and_a_constant_y_is_none(clicks):
    def scores(*arguments):
        return CollaborativeFilter(ranking=SMALL, device="cpu").fit(*arguments).predict(clicks)

    amounts, plain = 1 + 4 * (np.arange(len(clicks)) < 50), scores(clicks)
    repeated = scores(clicks.repeat(amounts, axis=0))
    assert (repeated[:50] > plain[:50]).all()
    np.testing.assert_allclose(scores(clicks, None, 0.01 * amounts), repeated, atol=1e-4)
    assert np.array_equal(scores(clicks, np.ones(len(clicks))), plain)


def test_ratings_steer_the_lists_and_leave_the_predictions_alone():
    """Everyone watches both kinds of film, and likes those of their own parity."""
    x = np.random.default_rng(0).permutation(np.indices((40, 20)).reshape(2, -1).T)[:500]
    y = np.where(x.sum(1) % 2, 1, 5)
    both, alone = (
        CollaborativeFilter(2, l2=1, ranking=ranking, device="cpu").fit(x, y)
        for ranking in (SMALL, False)
    )
    lists = both.recommend(n=1)
    assert ((lists["user"] + lists["item"]) % 2 == 0).mean() > 0.9
    np.testing.assert_array_equal(lists["prediction"], alone.predict(lists[["user", "item"]]))
    pd.testing.assert_frame_equal(both.recommend(order="rating"), alone.recommend())
    pd.testing.assert_frame_equal(both.similar_items(3, order="rating"), alone.similar_items(3))


@pytest.mark.parametrize("most_rows", [10**6, 500])
def test_the_search_ends_near_the_best_trial_and_refits_on_all(clicks, monkeypatch, most_rows):
    monkeypatch.setattr("thetalab.methods.collaborative.ranking.MOST_SEARCHED_ROWS", most_rows)
    model = CollaborativeFilter(ranking={"n_factors": 8}).fit(clicks[200:])
    chosen = model.ranking_
    trials = sorted(chosen["search"], key=lambda trial: -trial["ndcg_at_10"])
    best = next(trial for trial in trials if trial["confidence"] == chosen["confidence"])
    # Another confidence is taken only if it gains more than the 1% by which trials vary.
    assert chosen["serves"] == "model" and best["ndcg_at_10"] >= 0.99 * trials[0]["ndcg_at_10"]
    # It may be half a step of 1.5 away, and more rows call for a little more.
    assert 1 / 1.5**0.5 < chosen["l2"] / best["l2"] < 1.5 * 1.5**0.5
    assert model.module_.users.counts.sum() == len(clicks) - 200
    assert model.score(clicks[:200]) > 0.4  # chance is under 0.15


def test_without_tastes_it_says_so_and_serves_popularity():
    x = np.argwhere(np.random.default_rng(0).random((100, 40)) < np.linspace(0.02, 0.6, 40))
    with pytest.warns(UserWarning, match="did not beat popularity"):
        model = CollaborativeFilter(ranking={"n_factors": 4}).fit(x)
    counts, own = np.bincount(x[:, 1]), x[x[:, 0] == 7, 1]
    expected = sorted(np.delete(counts, own), reverse=True)[:10]
    assert model.ranking_["serves"] == "popularity"
    for listed in (model.recommend(7), model.recommend(items=own)):
        assert counts[listed["item"]].tolist() == expected


@pytest.mark.parametrize("x", [[[0, 0]], [[0, 0], [0, 1]], [[0, 0], [1, 0], [1, 1]]])
def test_tiny_logs_stay_finite(x):
    model = CollaborativeFilter().fit(x)
    assert np.isfinite(model.predict(x)).all()
    assert len(model.recommend()) == (len(x) == 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ranking": {"l2": -1}}, "ranking.l2"),
        ({"ranking": {"confidence": 0}}, "ranking.confidence"),
        ({"ranking": {"factors": 2}}, "n_factors"),
        ({"ranking": 3}, "group of options"),
        ({"ranking": {"l2": 1}, "form": "course"}, "lists by rating"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        Collaborative(**options)


@pytest.mark.slow
def test_movielens(reference_data):
    frame = pd.read_csv(reference_data / "movielens-small" / "ratings.csv")
    x, y, held = frame[["userId", "movieId"]], frame["rating"], frame.index % 5 == 4
    liked = x[held & (y > y[~held].mean())].set_axis(["user", "item"], axis=1)
    gains = 1 / np.log2(np.arange(2, 12))
    ideal = liked.groupby("user").size().map(lambda wanted: gains[:wanted].sum())

    def ndcg(model):
        hits = model.recommend().merge(liked)
        return (gains[hits["rank"] - 1] / ideal[hits["user"]]).sum() / len(ideal)

    model = CollaborativeFilter().fit(x[~held], y[~held])
    assert np.sqrt(np.mean((model.predict(x[held]) - y[held]) ** 2)) < 0.82
    assert ndcg(model) > 0.30
    assert ndcg(CollaborativeFilter().fit(x[~held])) > 0.28
