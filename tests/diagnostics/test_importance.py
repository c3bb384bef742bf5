"""Permutation importance and partial dependence, against known answers and scikit-learn."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression

from thetalab import tasks
from thetalab.data.encoder import take
from thetalab.diagnostics import importance


def trained(job):
    name, dataset = tasks.load(job)
    return tasks.task_named(name).train(job, dataset).pipeline, dataset


def explained(job):
    pipeline, dataset = trained(job)
    found = importance.explain(pipeline, dataset, 0)
    return found, {entry.column: entry for entry in found.columns}, dataset


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(1500, 3)), columns=["a", "b", "noise"])
    frame["town"] = random.choice([*"xyz"], 1500)
    return frame.assign(
        y=3 * frame.a - frame.b + 4 * (frame.town == "z") + random.normal(size=1500)
    )


def test_it_agrees_with_scikit_learn(job_on, frame):
    job = job_on(frame.drop(columns="town"), {"model": "linear"})
    _, by_name, dataset = explained(job)
    train, val = dataset.parts["train"], dataset.parts["val"]
    peer = LinearRegression().fit(train.x, train.y)
    options = {"scoring": "neg_root_mean_squared_error", "n_repeats": 30, "random_state": 0}
    expected = permutation_importance(peer, val.x, val.y, **options).importances_mean
    for name, rise in zip(["a", "b", "noise"], expected, strict=True):
        assert by_name[name].importance == pytest.approx(rise, abs=1.5 * by_name[name].uncertainty)
    assert by_name["a"].uncertainty < by_name["a"].importance / 10


@pytest.mark.parametrize("with_text", [False, True])
def test_a_category_is_one_column_and_curves_have_the_true_slopes(job_on, frame, with_text):
    if with_text:  # which makes the features sparse
        words = np.random.default_rng(1).integers(1200, size=(1500, 6))
        frame["ad"] = [" ".join(f"w{j}" for j in row) for row in words]
    found, _, dataset = explained(job_on(frame, {"model": "linear", "model.l2": 3}))
    assert dataset.encoder.is_sparse == with_text
    assert [entry.column for entry in found.columns[:3]] == ["a", "town", "b"]
    a, town, *_ = found.dependences
    np.testing.assert_allclose(np.diff(a.predicted[:, 0]) / np.diff(a.values), 3, atol=0.1)
    assert list(town.values) == [*"xyz"]
    np.testing.assert_allclose(np.diff(town.predicted[:, 0]), [0, 4], atol=0.3)


def test_a_derived_column_follows_its_sources(job_on, frame):
    frame["y"] = frame.a * frame.b
    found, by_name, _ = explained(
        job_on(frame, {"model": "linear"}, derived={"c": "a*b"}, drop="b")
    )
    assert set(by_name) == {"a", "b", "noise", "town"}
    for name in "ab":  # the error is then b (a − a′), whose variance is 2
        assert by_name[name].importance == pytest.approx(2**0.5, abs=3 * by_name[name].uncertainty)
    assert {curve.column for curve in found.dependences[:2]} == {*"ab"}


def test_members_that_learn_noise_by_heart_give_it_no_importance(job_on):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 9)), columns=[*"abcdefghy"])
    job = job_on(frame, {"model": "mlp", "model.members": 3, "optimizer.max_iter": 30})
    job = replace(job, optimizer=replace(job.optimizer, early_stopping=False))
    pipeline, dataset = trained(job)
    honest, flattered = (
        np.mean([entry.importance for entry in importance.explain(p, dataset, 0).columns])
        for p in (pipeline, replace(pipeline, folds=None))
    )
    assert abs(honest) < flattered / 3
    assert importance.explain(pipeline, dataset, 0).out_of_fold


def test_the_uncertainty_is_the_spread_over_new_rows(job_on):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(21_000, 2)), columns=[*"ab"])
    frame["y"] = 2 * frame.a + frame.b / 2 + random.normal(size=21_000)
    pipeline, dataset = trained(job_on(frame, {"model": "linear"}, split=[0.04, 0.96, 0]))
    figures = []
    for seed, rows in enumerate(np.arange(20_000).reshape(100, -1)):
        parts = dataset.parts | {"val": take(dataset.parts["val"], rows)}
        found = importance.explain(pipeline, replace(dataset, parts=parts), seed).columns
        figures.append([(entry.importance, entry.uncertainty) for entry in found])
    rises, doubts = np.transpose(figures)
    np.testing.assert_allclose(doubts.mean(1), rises.std(1), rtol=0.2)


def test_close_leaders_are_settled_and_the_rest_cost_little(job_on, monkeypatch):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(6000, 40))).add_prefix("x")
    frame["flag"] = np.arange(6000) % 300 == 0  # rare enough for a first look to miss it
    frame["y"] = frame.iloc[:, :5] @ [1, 0.9, 0.8, 0.7, 0.6] + 30 * frame.flag
    pipeline, dataset = trained(job_on(frame, {"model": "linear"}, split=[0.3, 0.7, 0]))
    drawn, outputs = Counter(), importance.Swaps.outputs

    def counted(self, name, rows, donors):
        drawn[name] += len(rows)
        return outputs(self, name, rows, donors)

    monkeypatch.setattr(importance.Swaps, "outputs", counted)
    monkeypatch.setattr(importance, "_FIRST_WORK", 0)
    for seed in range(3):
        found = importance.explain(pipeline, dataset, seed)
        assert [entry.column for entry in found.columns[:5]] == ["flag", "x0", "x1", "x2", "x3"]
    assert drawn["x20"] < drawn["x3"] / 20
    assert found.columns == importance.explain(pipeline, dataset, seed).columns


def test_one_wild_row_does_not_decide_the_order(job_on):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(200, 3)), columns=["a", "b", "weak"])
    frame["y"] = np.exp(0.3 * frame.a + 0.15 * frame.b + 0.01 * frame.weak**2)
    job = job_on(frame, {"model": "linear", "features.degree": 2}, target_transform="log")
    pipeline, dataset = trained(job)
    dataset.parts["val"].x[0, 2] = 1e4
    found = importance.explain(pipeline, dataset, 0)
    assert [entry.column for entry in found.columns] == ["a", "b", "weak"]
    assert all(0 < entry.uncertainty < 1 for entry in found.columns)
    assert all(np.isfinite(curve.predicted).all() for curve in found.dependences)


@pytest.mark.slow
def test_many_columns_are_screened_on_a_sample_and_the_best_scored_again(job_on, monkeypatch):
    monkeypatch.setattr(importance, "_FIRST_WORK", 0)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 80))).add_prefix("x")
    frame["y"] = frame.x7 + frame.x50 / 2 > 0
    found, by_name, _ = explained(job_on(frame, {"model": "svm"}))
    assert found.error == "1 − ROC AUC"
    assert len(by_name) == 80 and [entry.column for entry in found.columns[:2]] == ["x7", "x50"]
