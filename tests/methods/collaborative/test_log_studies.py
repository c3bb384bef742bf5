"""select and diagnose on a log."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import ndcg_score

from thetalab.data import Part
from thetalab.methods.collaborative.tuning import ListMeasure

LOG = "model=collaborative data.path=log.csv"


@pytest.fixture
def log(cli):
    """Each user keeps to one of six ranges of items."""
    user, item = np.ogrid[:90, :72]
    taken = np.random.default_rng(0).random((90, 72)) < np.where(user % 6 == item % 6, 0.7, 0.03)
    pd.DataFrame(np.argwhere(taken), columns=["user", "item"]).to_csv("log.csv", index=False)


def test_the_baseline_is_the_ndcg_of_the_popular_items_that_a_user_lacks():
    has = np.arange(30)[:, None] <= np.arange(25)  # so no two items are equally popular
    wanted = ~has & (np.random.default_rng(0).random(has.shape) < 0.4)
    train, val = (Part(np.argwhere(x), None, None, np.arange(x.sum())) for x in (has, wanted))
    scored = wanted.any(1)
    expected = ndcg_score(wanted[scored], np.where(has, -1, has.sum(0))[scored], k=10)
    found = ListMeasure("ndcg_at_10", "").of_constant(train, val, val.rows)
    assert found.value == pytest.approx(1 - expected)


def test_select_finds_the_factors_that_the_ranges_need(cli, log):
    run = cli(f"select {LOG} model.ranking.l2=3 model.ranking.n_factors=1,6 out=s")
    found = json.loads(Path("s/selection.json").read_text())
    assert found["best"] == {"model.ranking.n_factors": 6} and "NDCG" in found["error"]
    assert run.result["ranking"]["n_factors"] == 6


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("model.l2=1,2", "model.ranking.l2"),
        ("select.metric=rmse", "ndcg_at_10"),
        ("model.ranking=false", "nothing to learn"),
    ],
)
def test_what_cannot_be_compared_is_refused(cli, log, options, cause):
    assert cause in cli(f"select {LOG} {options}", status=1).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ("model.ranking.n_factors=1 model.ranking.l2=3", "high_bias"),
        ("model.ranking.n_factors=40 model.ranking.l2=0.1", "high_variance"),
        ("model.ranking.n_factors=6", "good_fit"),
    ],
)
def test_the_verdict_names_the_fault(cli, log, options, verdict):
    cli(f"diagnose {LOG} {options} out=d")
    found = json.loads(Path("d/diagnosis.json").read_text())
    assert found["verdict"] == verdict
    assert len(found["validation_curves"]["model.ranking.l2"]) >= 5
