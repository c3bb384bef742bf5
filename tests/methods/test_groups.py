"""What clusters and flagged rows tell a colleague, against pandas and planted truths."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import thetalab
from thetalab.features.unskew import KINDS, Unskew
from thetalab.methods.kmeans.elbow import Elbow

QUICK = {"name": "kmeans", "n_clusters": 2, "n_init": 2, "elbow": 0}


@pytest.fixture(autouse=True)
def in_a_folder_without_reports(monkeypatch, tmp_path):
    monkeypatch.setattr("thetalab.cli.train.write_report", lambda *_: None)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def customers():
    random, rich = np.random.default_rng(0), np.arange(200) < 60
    days = random.integers(0, 5, 200) + 40 * rich
    return pd.DataFrame(
        {
            "id": [f"=c{i}" for i in range(200)],
            "spend": random.normal(100 + 100 * rich, 10),
            "plan": np.where(rich, "@gold", "basic"),
            "joined": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"),
            "share": random.uniform(size=200),
        }
    )


@pytest.mark.parametrize("refit", [False, True])
def test_clusters_cover_every_row_in_the_users_terms(customers, refit):
    customers["known"] = ["a", "b", None, "b"] * 50  # rows without a target are in no part
    run = thetalab.train(customers, model=QUICK, target="known", refit=refit, out="run")
    labels, written = run.predict(customers), pd.read_csv("run/clusters.csv")
    assigned, groups, rich = (
        pd.read_csv("run/assignments.csv"),
        customers.groupby(labels),
        labels[0],
    )
    assert_array_equal(assigned["id"], "'" + customers["id"])
    assert_array_equal(assigned["cluster"], labels)
    assert written["rows"][rich] == 60 and written["rows"].sum() == 200
    assert_allclose(written["cluster share"], groups.size() / 200)
    assert_allclose(written[["spend", "share"]], groups[["spend", "share"]].mean())
    assert_allclose(written["typical spend"], groups["spend"].median())
    assert_array_equal(written["typical joined"], groups["joined"].median().dt.date.astype(str))
    assert written["typical plan"][rich] == "'@gold"
    for words in ("mostly plan=@gold (100% against 30% overall)", "high spend", "late joined"):
        assert words in written["sets_it_apart"][rich]
    own = run.clusters(customers)
    assert own["typical plan"][rich] == "@gold"
    pd.testing.assert_frame_equal(
        own.drop(columns="typical plan"), written.drop(columns="typical plan")
    )


def test_a_value_of_three_rows_sets_no_cluster_apart(tmp_path):
    spend = np.repeat([100.0, 0.0], [40, 560]) + np.random.default_rng(0).normal(size=600)
    table = pd.DataFrame({"spend": spend, "shop": ["rare"] * 3 + ["usual"] * 597})
    run = thetalab.train(table, model={"name": "kmeans", "n_clusters": 2}, out=tmp_path / "run")
    assert "shop" not in " ".join(run.clusters(table)["sets_it_apart"])


def test_weights_count_in_all_but_rows(customers):
    customers["n"] = [0, 1, 2, 3] * 50
    run = thetalab.train(
        customers, "data.weight=n", "data.features=[spend]", model=QUICK, out="run"
    )
    repeated = customers.loc[customers.index.repeat(customers["n"])]
    groups, written = repeated.groupby(run.predict(repeated)), pd.read_csv("run/clusters.csv")
    assert_allclose(written["typical spend"], groups["spend"].median())
    assert_allclose(written["share"], groups.size() / len(repeated))
    assert written["rows"].sum() == 200 and "id" in pd.read_csv("run/assignments.csv")


def test_a_few_huge_spenders_take_no_cluster(customers):
    table = customers[["spend"]].assign(visits=customers["spend"][::-1].to_numpy() % 1)
    table.loc[:2, "spend"] = [3e4, 1e5, 2e5]
    options = "data.split=[1,0,0]", "data.features=[spend]"
    run = thetalab.train(table, *options, model=QUICK, out="run")
    assert adjusted_rand_score(np.arange(200) < 60, run.predict(table)) == 1
    plain = thetalab.train(table, *options, "features.transform=none", model=QUICK, out="plain")
    assert plain.clusters(table)["rows"].min() <= 3


@pytest.mark.slow
def test_clipped_columns_are_exported(cli, customers):
    import onnxruntime

    customers.loc[:2, "share"] = [-1e6, 1e6, 2e6]
    run = thetalab.train(customers, "data.features=[spend,share]", model=QUICK, out="run")
    assert "clip(share)" in run.pipeline.features.names(["spend", "share"])
    cli("export run=run out=m.onnx")
    session = onnxruntime.InferenceSession("m.onnx")
    inputs = {given.name: customers[given.name].to_numpy() for given in session.get_inputs()}
    assert_allclose(session.run(["distance"], inputs)[0], run.outputs(customers)["distance"], 1e-4)


def test_tails_bend_only_what_a_few_rows_dominate():
    random = np.random.default_rng(0)
    normal, rows = random.normal(size=20_000), np.arange(20_000)
    columns = [
        ("none", normal),
        ("none", normal + 20 * (rows % 8 == 0)),  # a small group is no tail
        ("log", np.exp(1.5 * normal)),
        ("clip", np.where(rows == 7, -1e6, normal)),
        ("clip", np.where(rows % 50, 0, np.exp(3 * normal))),
    ]
    x = torch.tensor(np.column_stack([values for _, values in columns]))
    unskew = Unskew(5, dict.fromkeys(range(5), "tails"))
    unskew.fit(x)
    assert [KINDS[kind] for kind in unskew.kind] == [kind for kind, _ in columns]
    bent = unskew(x)
    assert ((bent - bent.mean(0)) / bent.std(0)).abs().max() < 10
    assert_allclose(unskew.restore(bent)[:, :3], x[:, :3], atol=1e-9)


@pytest.mark.parametrize(
    ("costs", "k", "evidence", "words"),
    [
        ([1 / k * (1 if k < 4 else 0.3) for k in range(1, 9)], 4, "clear", "elbow is at k = 4"),
        ([1 / k * (1 if k < 4 else 0.75) for k in range(1, 9)], 4, "weak", "falls 2.00 times"),
        ([1 / k for k in range(1, 10)], 3, "none", "very weak"),
        ([1, 0.5], 2, "none", "very weak"),
        ([0], 1, "none", "no evidence"),
    ],
)
def test_an_elbow_always_has_a_k_and_says_how_good_it_is(costs, k, evidence, words):
    elbow = Elbow.of(costs)
    assert (elbow.k, elbow.evidence) == (k, evidence) and words in str(elbow)


@pytest.mark.slow
def test_auto_chooses_in_the_command_and_in_the_estimator():
    noise = np.random.default_rng(0).normal(size=(200, 3))
    run = thetalab.train(pd.DataFrame(noise), model=QUICK | {"n_clusters": "auto"}, out="run")
    assert run.result["n_clusters"] > 1 and run.result["elbow"]["evidence"] == "none"
    with pytest.warns(UserWarning, match="very weak"):
        assert thetalab.KMeans("auto").fit(noise).n_clusters_ > 1
    x, group = make_blobs(300, 20, centers=6, random_state=0)
    assert adjusted_rand_score(group, thetalab.KMeans("auto").fit_predict(x)) == 1


@pytest.mark.parametrize("more", ["features.transform=[spend:log]", "features.pca=3"])
def test_flagged_rows_carry_ids_and_unusual_values(customers, more):
    table = customers.drop(columns="joined")
    later = table[:20].assign(id=[f"n{i}" for i in range(20)])
    later.loc[5, "spend"], later.loc[9, "plan"] = 9000, "trial"
    later.to_csv("later.csv", index=False)
    options = "model=anomaly", "model.n_components=1", "data.split=[1,0,0]", more
    run = thetalab.train(table, *options, "data.test_path=later.csv", out="run")
    written = pd.read_csv("run/flagged.csv").set_index("id")
    low, high = table["spend"].quantile([0.025, 0.975])
    assert f"spend is 9000 (usually {low:.5g} to {high:.5g})" in written["unusual"]["n5"]
    assert written.loc["n5", ["part", "row"]].tolist() == ["test", 6]
    if "pca" not in more:
        assert "plan is trial (in 0% of normal rows)" in written["unusual"]["n9"]
    first = run.flagged(later.drop(index=9)).iloc[0]
    assert first["id"] == "n5" and first["unusual"].startswith("spend is 9000 (usually")
