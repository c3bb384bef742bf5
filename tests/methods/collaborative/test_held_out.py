"""Held-out rows: those of the search, the errors on them, and a refit that takes them in."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from thetalab import tasks
from thetalab.data import DataOptions
from thetalab.methods.collaborative import search
from thetalab.methods.collaborative.task import Ratings, recommender

TASK = Ratings()


@pytest.fixture
def load(tmp_path):
    def read(frame, test=None, options=None, **data):
        frame.to_csv(path := tmp_path / "rows.csv", index=False)
        if test is not None:
            test.to_csv(data.setdefault("test_path", str(tmp_path / "test.csv")), index=False)
        options = options or {"ranking": {"n_factors": 3}}
        job = tasks.Job("collaborative", options, data=DataOptions(path=str(path), **data))
        return replace(job, device="cpu"), TASK.load(job)

    return read


@pytest.fixture
def log(clicks):
    """With repeats, and with days that are in no order in the file."""
    x = np.vstack([clicks, clicks[:300]])
    days = np.random.default_rng(1).integers(50, size=len(x))
    return pd.DataFrame({"user": x[:, 0], "item": x[:, 1], "day": days})


def pairs_of(dataset, x):
    users, items = (np.array(ids, int) for ids in (dataset.encoder.users, dataset.encoder.items))
    return pd.MultiIndex.from_arrays([users[x[:, 0]], items[x[:, 1]]], names=["user", "item"])


def refit(job, dataset):
    first = TASK.train(job, dataset)
    options = first.pipeline.options if dataset.encoder.target else job.options
    return first, TASK.train(replace(job, options=options), dataset.whole())


@pytest.mark.parametrize("by", [{}, {"time": "day"}, {"group": "day"}])
def test_the_whole_of_a_log_has_every_amount(load, log, by):
    dataset = load(log[:1200], log[1200:], **by)[1]
    whole, expected = dataset.whole(), log.groupby(["user", "item"])["day"]
    (train,) = whole.parts.values()
    pairs = pairs_of(whole, train.x)
    assert pd.Series(train.y, pairs).sort_index().tolist() == expected.size().tolist()
    assert whole.notes == [] and dataset.notes
    if "time" in by:
        assert expected.min()[pairs[whole.latest_first]].is_monotonic_decreasing


def test_a_test_file_without_times_is_the_latest(load, ratings):
    first = ratings[:500].assign(day=np.arange(500), w=2.0)
    whole = load(first, ratings[490:], time="day", weight="w")[1].whole()
    train = whole.parts["train"]
    found = pd.Series(train.y, pairs_of(whole, train.x)).iloc[whole.latest_first]
    expected = pd.concat([ratings[490:], ratings[489::-1]]).set_index(["user", "item"])
    pd.testing.assert_series_equal(found, expected["rating"], check_dtype=False, check_names=False)
    assert train.weight.sum() == 2 * 490 + 110


@pytest.mark.parametrize("rated", [False, True])
def test_a_refit_lists_nothing_from_either_file(load, log, rated):
    log = log.assign(rating=log.index % 5) if rated else log
    options = {"ranking": {"n_factors": 3}} | ({"n_factors": 2} if rated else {})
    first, again = refit(*load(log[:1000], log[1000:], options, time="day"))
    listed = recommender(again.pipeline).recommend(n=100)[["user", "item"]].astype(int)
    assert len(listed) == 90 * (60 - 12) and listed.merge(log).empty
    assert again.findings["ranking"]["search"] == first.findings["ranking"]["search"] != []
    assert again.findings.get("search") == first.findings.get("search")


@pytest.mark.parametrize("ranking", [{"n_factors": 2}, False])
def test_a_refit_lists_as_the_scored_model_did(load, ranking):
    random = np.random.default_rng(0)
    x = np.argwhere(random.random((100, 40)) < np.linspace(0.02, 0.6, 40))
    frame = pd.DataFrame(x, columns=["user", "item"]).assign(rating=random.integers(5, size=len(x)))
    for fit in refit(*load(frame, options={"n_factors": 2, "l2": 5.0, "ranking": ranking})):
        lists = fit.pipeline.model.ranking
        assert lists.serves_popularity if ranking else lists is None


@pytest.mark.parametrize("by", ["time", "group"])
@pytest.mark.parametrize("rated", [False, True])
def test_the_search_holds_out_whole_groups_and_the_latest_times(load, log, monkeypatch, by, rated):
    class StopError(Exception):
        pass

    def fit(job, model, rows):
        raise StopError(rows.x.numpy())

    log = log.drop_duplicates(["user", "item"])
    log = log.assign(rating=log.index % 5) if rated else log
    job, dataset = load(log, split=[1, 0, 0], **{by: "day"})
    monkeypatch.setattr(search, "fit", fit)
    with pytest.raises(StopError) as stop:
        TASK.train(job, dataset)
    days = log.set_index(["user", "item"])["day"]
    is_fitted = days.index.isin(pairs_of(dataset, stop.value.args[0]))
    assert 0.8 < is_fitted.mean() < 0.9 and not {*days[is_fitted]} & {*days[~is_fitted]}
    assert (days[is_fitted].max() < days[~is_fitted].min()) == (by == "time")


@pytest.mark.parametrize("name", ["val", "test"])
@pytest.mark.parametrize("rated", [False, True])
def test_the_comparison_is_of_the_reported_scores(load, log, ratings, name, rated):
    options = {"n_factors": 2, "ranking": False} if rated else None
    frame = ratings.assign(w=1 + ratings.index % 3) if rated else log[["user", "item"]]
    job, dataset = load(frame, options=options, weight="w" if rated else None)
    trained, part = TASK.train(job, dataset), dataset.parts[name]
    metric, own, baselines = TASK.contest(job, trained.pipeline, dataset, part, None)
    ((baseline, plain),) = baselines.items()
    assert (metric, baseline) == (("rmse", "mean") if rated else ("ndcg_at_10", "popularity"))
    reported = (
        trained.metrics.get(name) or TASK.metrics(trained.pipeline, part),
        TASK.baselines(trained.pipeline, dataset, part)[baseline],
    )
    for errors, metrics in zip((own, plain), reported, strict=True):
        assert (errors.value if rated else 1 - errors.value) == pytest.approx(metrics[metric])
        assert {*errors.rows} == {*part.x[:, 0]}
    assert plain.value - own.value > 2 * own.uncertainty(plain) > 0


def test_rows_that_were_only_scored_after_training_on_them_give_no_comparison(load, ratings):
    job, dataset = load(ratings[:30], split=[0.8, 0.2, 0])
    pipeline = TASK.train(job, dataset).pipeline
    assert TASK.contest(job, pipeline, dataset, dataset.parts["val"], None) is None
