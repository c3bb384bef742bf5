"""Lists that rank a user's own items along with new ones."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import thetalab
from thetalab.errors import UserError
from thetalab.methods.collaborative.data.history import History
from thetalab.models.factors import Habits

QUICK = {"ranking": {"n_factors": 2, "l2": 1.0}, "max_iter": 2, "device": "cpu"}
pytestmark = pytest.mark.filterwarnings("ignore")


def shop(rows=900):
    """Most rows are of one of the user's own three staples."""
    random = np.random.default_rng(0)
    user, staples = random.integers(30, size=rows), random.integers(60, size=(30, 3))
    item = staples[user, random.integers(3, size=rows)]
    item = np.where(random.random(rows) < 0.7, item, random.integers(60, size=rows))
    return pd.DataFrame({"user": user, "item": item})


def test_the_score_is_frequency_plus_popularity_plus_taste():
    log = shop(300)
    model = thetalab.CollaborativeFilter(**QUICK).fit(log)
    lists = model.recommend(n=100, repeats=True)
    counts = log.value_counts().reindex(pd.MultiIndex.from_frame(lists[["user", "item"]]))
    sold = log["item"].value_counts()
    expected = counts.fillna(0).to_numpy() + lists["item"].map(sold / sold.max())
    expected += model.predict(lists[["user", "item"]])
    np.testing.assert_allclose(lists["score"], expected, atol=1e-5)
    assert (lists["is_new"] == counts.isna().to_numpy()).all()
    assert (lists.groupby("user")["score"].diff().dropna() <= 0).all()

    stranger = model.recommend(999, n=1, repeats=True).iloc[0]
    assert sold[stranger["item"]] == sold.max() and stranger["is_new"] and stranger["unknown_user"]
    own = model.recommend(items=[item := int(sold.index[-1])] * 5, n=2, repeats=True)
    assert own["item"][0] == item and own["is_new"].tolist() == [False, True]

    with pytest.raises(UserError, match="true or false"):
        model.recommend(repeats="no")
    model.module_.habits = Habits()  # as a run of an earlier release opens
    with pytest.raises(UserError, match="earlier release"):
        model.recommend(repeats=True)


def test_ratings_have_no_repeats():
    model = thetalab.CollaborativeFilter(2, 1.0, ranking=False, max_iter=1)
    with pytest.raises(UserError, match="learned from ratings"):
        model.fit([(1, 1), (1, 2), (2, 1)], [1, 2, 3]).recommend(repeats=True)


def test_old_rows_count_half_and_totals_count_by_their_amounts():
    x, amounts = np.array([[0, 0], [0, 1], [0, 0]]), np.array([2.0, 4, 12])
    history = History(x, amounts, np.arange(3))
    np.testing.assert_allclose(history.frequencies().y, [1.5, 0.5**0.5])
    np.testing.assert_allclose(History(x[:2], amounts[:2]).frequencies().y, [2 / 3, 4 / 3])


def test_later_rows_go_by_time_or_else_by_each_users_order():
    x, ones = np.column_stack([np.arange(10) // 5, np.arange(10)]), np.ones(10)
    assert np.flatnonzero(History(x, ones).later()).tolist() == [4, 9]
    assert np.flatnonzero(History(x, ones, np.arange(10)[::-1]).later()).tolist() == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "data.time=day refit=true", "data.test_path=log.csv.2"])
def test_a_run_says_that_repeats_are_many_and_lists_them(cli, options):
    log = shop().rename_axis("day")
    log[: 800 if "test_path" in options else None].to_csv("log.csv")
    log[800:].to_csv("log.csv.2")
    run = cli(f"train model=collaborative data.path=log.csv model.ranking.l2=3 {options} out=run")
    found = run.result["repeats"]
    assert found["share"] == pytest.approx(log.duplicated().mean())
    both, frequent, new = (scores["ndcg_at_10"] for scores in found["metrics"].values())
    assert both > 0.95 * frequent > 3 * new
    assert "repeats=true" in run.out and "buy it again" in Path("run/report.html").read_text()
    cli("recommend run=run repeats=true n=60 out=offers.csv")
    offers = pd.read_csv("offers.csv")
    old = offers.loc[~offers["is_new"], ["user", "item"]]
    assert {*map(tuple, old.to_numpy())} == {*map(tuple, log.to_numpy())}
