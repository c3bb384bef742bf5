"""From a file of ratings to recommendations, through the commands."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import thetalab
from thetalab.errors import UserError

TRAIN = "train model=collaborative model.n_factors=3 data.path=r.csv out=run"


@pytest.fixture
def files(cli, ratings):
    ratings.to_csv("r.csv", index=False)
    titles = ["=1+1", "<script>$x$", *(f"Film {item}" for item in range(2, 30))]
    pd.DataFrame({"item": range(30), "title": titles}).to_csv("titles.csv", index=False)


def test_five_films(cli, device):
    cli(f"train model=collaborative model.form=course data=five_films out=run device={device}")
    assert "rests on means" in cli("recommend run=run user=Eve out=eve.csv").out
    listed = pd.read_csv("eve.csv").set_index("item")
    assert listed["unknown_user"].all()
    assert listed["prediction"].to_dict() == {
        "Love at last": 2.5,
        "Romance forever": 2.5,
        "Cute puppies of love": 2,
        "Nonstop car chases": 2.25,
        "Swords vs. karate": 1.25,
    }


@pytest.mark.parametrize("l2", ["null", "1"])
def test_nothing_rated_in_any_part_is_recommended(cli, files, ratings, l2, device):
    ratings[:500].to_csv("r.csv", index=False)
    ratings[500:].to_csv("t.csv", index=False)
    cli(f"{TRAIN} model.l2={l2} data.test_path=t.csv device={device}")
    Path("r.csv").unlink()
    Path("t.csv").unlink()
    cli(f"recommend run=run n=100 out=all.csv device={device}")
    listed = pd.read_csv("all.csv")
    assert len(listed) == 40 * 30 - len(ratings)
    assert listed.merge(ratings, on=["user", "item"]).empty


@pytest.mark.parametrize("seed", range(2))
def test_lists_from_ratings_follow_what_people_take_up(cli, clicks, seed):
    stars = np.random.default_rng(seed).integers(1, 6, len(clicks))
    pd.DataFrame(clicks, columns=["user", "item"]).assign(rating=stars).to_csv("r.csv", index=False)
    result = cli(f"{TRAIN} seed={seed}").result
    own, popular = result["metrics"]["test"], result["baselines"]["popularity"]["test"]
    assert own["ndcg_at_10"] > 2 * popular["ndcg_at_10"]


def test_from_ratings_to_recommendations(cli, files, ratings):
    result = cli(f"{TRAIN} data.titles=titles.csv").result
    metrics, run = result["metrics"], thetalab.load("run")
    assert metrics["test"]["rmse"] < 0.6 * result["baselines"]["mean"]["test"]["rmse"]
    # The refit takes in the validation rows, whose metrics are those from before it.
    assert run.module_.users.counts.sum() == result["rows"]["train"] + result["rows"]["val"]
    assert metrics["val"]["rmse"] == pytest.approx(min(t["rmse"] for t in result["search"]), 1e-5)
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert "Sample recommendations" in page and "Film " in page and "<script>" not in page

    Path("new.csv").write_text("item,user\n3,2\n3,nobody\nnothing,2\n")
    cli("predict run=run data.path=new.csv out=p.csv")
    predicted = pd.read_csv("p.csv")
    assert predicted["unknown_user"].tolist() == [False, True, False]
    assert predicted["unknown_item"].tolist() == [False, False, True]
    np.testing.assert_allclose(run.predict([[2, 3]]), predicted["prediction"][0], rtol=1e-6)
    ratings.set_axis(["a", "b", "c"], axis=1).to_csv("odd.csv", index=False)
    cli("evaluate run=run data.path=odd.csv data.user=a data.item=b data.target=c out=m.json")
    error = np.abs(run.predict(ratings) - ratings["rating"]).mean()
    assert json.loads(Path("m.json").read_text())["mae"] == pytest.approx(error, rel=1e-5)

    assert run.recommend(7, 1)["title"][0] in cli("recommend run=run user=7 n=1").out
    assert run.similar_items(4, 1)["title"][0] in cli("recommend run=run 'item=Film 4' n=1").out
    Path("mine.csv").write_text("title,rating\nFilm 4,5\nFilm 9,1\n")
    cli("recommend run=run ratings=mine.csv n=30 out=a.csv")
    assert "'zz'" in cli("recommend run=run ratings=4:5,9:1,zz:3 n=30 out=b.csv").out
    assert Path("a.csv").read_text() == Path("b.csv").read_text()
    assert "'=1+1" in Path("a.csv").read_text() and "Film 4," not in Path("a.csv").read_text()

    for mistake, message in {
        "user=1 item=2": "one of user, item, items and ratings",
        "n=0": "n must be",
        "item=film": "Did you mean 'Film",
        "ratings=4:good": "pairs such as",
        "ratings=zz:1": "none of these items",
        "ratings=r.csv": "several users",
        "ratings=mine.csv out=mine.csv": "never overwritten",
    }.items():
        assert message in cli(f"recommend run=run {mistake}", status=1).err


def test_content_based_runs_predict_for_unrated_items(cli):
    sweetness = np.linspace(-1, 1, 21)
    pd.DataFrame({"item": range(21), "sweet": sweetness}).to_csv("items.csv", index=False)
    tastes = {"ann": 2, "bo": -2}
    rows = [(u, i, 3 + t * sweetness[i]) for u, t in tastes.items() for i in range(21) if i != 15]
    pd.DataFrame(rows).to_csv("r.csv", index=False, header=False)
    cli(f"{TRAIN} model.l2=0.001 data.item_features=items.csv data.split=[1,0,0] gradcheck=true")
    listed = thetalab.load("run").recommend()
    assert listed["item"].tolist() == ["15", "15"] and not listed["unknown_item"].any()
    np.testing.assert_allclose(listed["prediction"], [4, 2], atol=0.01)


def test_gradcheck(cli, files):
    assert (
        "Hand-derived" in cli("gradcheck model=collaborative model.n_factors=1 data.path=r.csv").out
    )


def test_ratings_and_other_models_do_not_mix(cli):
    assert "model=collaborative" in cli("train data=five_films", status=1).err
    cli("train model=linear data=diabetes out=run")
    assert "model=collaborative" in cli("recommend run=run user=1", status=1).err


def test_a_format_1_run_keeps_its_lists():
    run = thetalab.load(Path(__file__).parents[2] / "fixtures" / "format-1" / "collaborative")
    for listed, items, figures in (
        (run.recommend(), "vwv", [3.3996055, 2.7410593, 3.2623787]),
        (run.recommend("nobody"), "ywzxv", [3.559043, 3.205803, 3.109358, 3.036898, 3.541151]),
        (run.recommend(ratings={"w": 5, "x": 1}), "yzv", [5.0, 1.317244, 2.527228]),
        (run.similar_items("w"), "xyzv", [0.828408, 1.905227, 2.076739, 1.139333]),
    ):
        assert "".join(listed["item"]) == items and "score" not in listed
        column = "distance" if "distance" in listed else "prediction"
        assert listed[column].tolist() == pytest.approx(figures, rel=1e-5)
    with pytest.raises(UserError, match="by rating only"):
        run.recommend(order="ranking")
