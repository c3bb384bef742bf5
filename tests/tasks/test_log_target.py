"""data.target_transform=log, against scikit-learn's TransformedTargetRegressor."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LinearRegression

import thetalab

PRICES = "data.path=prices.csv data.target=price"
LOG = f"{PRICES} data.target_transform=log"


@pytest.fixture
def prices(cli):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(300, 3)), columns=[*"abc"])
    frame["price"] = np.exp(5 + frame.a - frame.b / 2 + random.normal(size=300) / 10)
    frame.to_csv("prices.csv", index=False)
    return frame


@pytest.mark.parametrize("stream", [False, True])
def test_predictions_and_metrics_are_in_the_targets_units(cli, prices, stream):
    result = cli(f"train model=linear {LOG} data.split=[1,0,0] data.stream={stream} out=run").result
    x = prices[[*"abc"]]
    peer = TransformedTargetRegressor(LinearRegression(), func=np.log, inverse_func=np.exp)
    expected = peer.fit(x, prices.price).predict(x)
    np.testing.assert_allclose(thetalab.load("run").predict(x), expected, rtol=1e-9)
    assert result["metrics"]["train"]["mae"] == pytest.approx(abs(expected - prices.price).mean())


def test_a_target_without_a_logarithm_is_refused(cli, prices):
    prices.assign(price=prices.price.where(prices.index != 7, 0)).to_csv("prices.csv", index=False)
    refusal = cli(f"train model=linear {LOG} data.split=[1,0,0] out=run", 1).err
    assert "needs every 'price' to be above 0, and one is 0" in refusal
    assert not Path("run").exists()
    for model in ("logistic", "kmeans", "collaborative"):
        assert "data.target_transform is for regression" in cli(f"train model={model} {LOG}", 1).err


@pytest.mark.slow
def test_diagnose_offers_it_for_a_skewed_target(cli, prices):
    cli(f"diagnose model=linear {PRICES} diagnose.repeats=2 out=found")
    remedies = json.loads(Path("found/diagnosis.json").read_text())["remedies"]
    (offer,) = (r for r in remedies if r["overrides"] == ["data.target_transform=log"])
    assert offer["gain"] > 2 * offer["uncertainty"]


def test_a_wild_row_gets_a_finite_prediction_and_interval(cli):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"a": random.random(100)})
    frame.assign(y=np.exp(3 * frame.a + random.normal(size=100) / 9)).to_csv("r.csv", index=False)
    cli("train model=linear data.path=r.csv data.target_transform=log out=run")
    run, wild = thetalab.load("run"), pd.DataFrame({"a": [-1e4, 2, 1e4], "y": 1})
    with pytest.warns(UserWarning):
        found, metrics = run.outputs(wild, 0.8), run.evaluate(wild)
    assert all(1e-4 < value < 1e5 for column in found.values() for value in column)
    assert found["prediction"][1] == pytest.approx(np.exp(6), rel=0.2) and metrics["rmse"] < 1e5
