"""Logs of clicks and purchases: how they are read, and the commands on them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import thetalab
from thetalab.data import DataOptions, Part, as_table
from thetalab.errors import UserError
from thetalab.methods.collaborative.data.dataset import load_ratings
from thetalab.methods.collaborative.data.encoder import earliest, last_of_each_pair, merged

SHOP = "Customer,SKU,Quantity,Country\na,x,2,FR\na,x,3,FR\n,x,1,FR\nb,x,-1,DE\nb,y,4,DE\nb,z,0,DE\n"


@pytest.fixture
def load(tmp_path):
    def read(text, **options):
        (path := tmp_path / "log.csv").write_text(text)
        return load_ratings(DataOptions(path=str(path), **{"split": [1, 0, 0]} | options), seed=0)

    return read


def amounts(dataset, name="train"):
    encoder, part = dataset.encoder, dataset.parts[name]
    pairs = zip(part.x.tolist(), part.y.tolist(), strict=True)
    return {encoder.users[user] + encoder.items[item]: y for (user, item), y in pairs}


@pytest.mark.parametrize(
    ("header", "ending"),
    [
        ("user,item\n", ""),
        ("user,item,rating\n", ",1"),
        ("user,item,timestamp\n", ",88125094{}"),
        ("user,item,event\n", ",click"),
        ("visitorId,productId,page,country\n", ",{},FR"),
    ],
)
def test_rows_without_ratings_that_vary_are_interactions(load, header, ending):
    rows = [pair + ending.format(n) for n, pair in enumerate(["a,x", "b,y", "a,x", "b,x"])]
    dataset = load(header + "\n".join(rows))
    assert dataset.encoder.target is None
    assert amounts(dataset) == {"ax": 2, "by": 1, "bx": 1}


def test_a_third_column_of_numbers_holds_ratings_unless_it_is_the_weight(load):
    text = "user,item,plays\na,x,3\nb,y,1\na,x,2\n"
    assert load(text).encoder.target == "plays"
    assert amounts(load(text, weight="plays")) == {"ax": 5, "by": 1}
    assert amounts(load(text, drop=["plays"])) == {"ax": 2, "by": 1}


def test_a_test_file_may_list_pairs_that_did_not_occur(load, tmp_path):
    (test := tmp_path / "test.csv").write_text("user,item,label\na,y,1\nb,x,0\n")
    dataset = load("user,item,label\na,x,1\nb,y,1\n", test_path=str(test))
    assert amounts(dataset, "test") == {"ay": 1}


def test_ids_may_be_numbers_or_descriptions(load):
    assert amounts(load("Member_number,Date,itemDescription\n7,2015-07-21,milk\n")) == {"7milk": 1}


def test_what_is_left_out_is_counted(load):
    assert amounts(load(SHOP)) == {"ax": 2, "bx": 1, "by": 1, "bz": 1}
    dataset = load(SHOP, weight="Quantity")
    assert amounts(dataset) == {"ax": 5, "by": 4}
    for why in ("with no 'Customer'", "is negative, as returns", "is 0"):
        assert sum("Left out 1 row" in note and why in note for note in dataset.notes) == 1
    with pytest.raises(UserError, match="no interaction left"):
        load("user,item,n\na,x,-1\n", weight="n")


def test_time_holds_out_the_latest_and_nothing_leaks_back(load):
    days = {1: "a,x", 2: "a,y", 3: "b,x", 4: "b,x", 5: "c,y", 6: "c,z", 7: "a,x", 8: "b,z"}
    text = "".join(f"{days[day]},2024-03-0{day}\n" for day in (7, 2, 8, 1, 4, 6, 3, 5))
    dataset = load("user,item,day\n" + text, time="day", split=[0.75, 0, 0.25])
    assert amounts(dataset) == {"ax": 1, "ay": 1, "bx": 2, "cy": 1, "cz": 1}
    assert amounts(dataset, "test") == {"bz": 1}


@pytest.mark.parametrize("ids", [1, 12, 10**6], ids=["one pair", "many repeats", "none"])
def test_repeated_pairs_are_grouped_as_pandas_does(ids):
    random, rows = np.random.default_rng(0), np.arange(3000)
    x, values = random.integers(ids, size=(3000, 2), dtype=np.int32), random.integers(1, 99, 3000)
    groups = pd.Series(values).groupby([*x.T], sort=False)
    log = merged(Part(x, values.astype(np.float32), None, rows))
    assert log.rows.tolist() == groups.head(1).index.tolist()
    assert log.y.tolist() == groups.sum().tolist()
    assert earliest(x, values).tolist() == groups.transform("min").tolist()
    assert last_of_each_pair(as_table(x), *x.T, rows).tolist() == groups.tail(1).index.tolist()


def test_from_a_log_to_recommendations(cli, clicks, device):
    log = pd.DataFrame(clicks, columns=["user", "item"])
    log.assign(description="Thing " + log["item"].astype(str)).to_csv("log.csv", index=False)
    options = f"model.ranking.n_factors=3 model.l2=5 data.path=log.csv device={device}"
    trained = cli(f"train model=collaborative {options} out=run")
    own, popular = trained.result["metrics"], trained.result["baselines"]["popularity"]
    assert "not used" not in trained.out  # the descriptions are the titles
    assert "l2 had no effect" in trained.out and "rmse" not in own["test"]
    assert own["test"]["ndcg_at_10"] > 3 * popular["test"]["ndcg_at_10"]
    assert own["test"]["coverage_at_10"] > popular["test"]["coverage_at_10"]
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("recall_at_10", "by popularity", "Thing "))

    cli(f"recommend run=run n=100 out=all.csv device={device}")
    listed = pd.read_csv("all.csv")
    assert len(listed) == 90 * 60 - len(log) and listed.merge(log).empty
    cli("predict run=run data.path=all.csv out=p.csv")
    np.testing.assert_allclose(pd.read_csv("p.csv")["prediction"], listed["score"], atol=1e-6)
    cli("evaluate run=run data.path=log.csv out=m.json")
    assert json.loads(Path("m.json").read_text())["precision_at_10"] > 0.55

    Path("mine.txt").write_text("4\n7\n")
    for given in ("items=4,7", "'items=Thing 4,Thing 7'", "items=mine.txt"):
        cli(f"recommend run=run {given} out=new.csv")
        items = pd.read_csv("new.csv")["item"]
        assert (items % 3 == 1).all() and not items.isin([4, 7]).any()
    assert thetalab.load("run").recommend(items=[4, 7])["item"].tolist() == [*map(str, items)]
    assert "most popular" in cli("recommend run=run user=nobody").out
    assert "no ratings to order by" in cli("recommend run=run order=rating", status=1).err


def test_gradcheck(cli, clicks):
    pd.DataFrame(clicks[:100], columns=["user", "item"]).to_csv("log.csv", index=False)
    line = "gradcheck model=collaborative model.ranking.n_factors=1 data.path=log.csv"
    assert "Hand-derived" in cli(line).out


@pytest.mark.slow
def test_purchases(cli, reference_data):
    columns = "data.user=CustomerID data.item=StockCode data.weight=Quantity"
    path = reference_data / "tables" / "purchases.csv.gz"
    trained = cli(f"train model=collaborative 'data.path={path}' {columns} out=run")
    own, popular = trained.result["metrics"], trained.result["baselines"]["popularity"]
    assert "66 rows" in trained.out and "149 rows" in trained.out
    assert own["test"]["ndcg_at_10"] > popular["test"]["ndcg_at_10"]


def test_neighbours_keep_their_sense_when_later_rows_favour_popularity(cli):
    """Customers first buy within one of three ranges, and then only what sells best."""
    random, user, item = np.random.default_rng(0), *np.ogrid[:150, :60]
    chance = np.where(item < 12, 0.45, np.where(user % 3 == item % 3, 0.35, 0.01))
    early = random.random(chance.shape) < chance
    late = ~early & (item < 12)
    log = pd.DataFrame(np.vstack([np.argwhere(early), random.permutation(np.argwhere(late))]))
    log.set_axis(["user", "item"], axis=1).to_csv("log.csv", index_label="moment")
    trained = cli("train model=collaborative data.path=log.csv data.time=moment out=run")
    assert trained.result["ranking"]["serves"] == "popularity"
    assert "not used" not in trained.out and "Chose" not in trained.out
    for one in (20, 30, 40):
        cli(f"recommend run=run item={one} out=near{one}.csv")
        near = pd.read_csv(f"near{one}.csv")["item"]
        assert ((near % 3 == one % 3) & (near >= 12)).all()
