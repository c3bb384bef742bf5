"""Rows that repeat one another stay in one part, unless new rows would repeat them too."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from thetalab import MLPClassifier, tasks
from thetalab.data import DataOptions, load_dataset
from thetalab.data.copies import copies_in_matrix
from thetalab.data.split import deal_folds, divide_at_random
from thetalab.data.stream import load_stream
from thetalab.diagnostics.study import Study, k_folds
from thetalab.optim import OptimizerOptions, Rows


def repeated(times=5, count=100):
    """`a` tells the originals apart. Each copy has an id and a name of its own."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"a": np.arange(count) + 0.5, "b": random.normal(size=count)})
    frame["town"], frame["y"] = random.choice([*"pqr"], count), random.choice([*"xy"], count)
    frame = pd.concat([frame] * times).sample(frac=1, random_state=0)
    return frame.assign(id=range(len(frame)), ref=[f"R{k}" for k in range(len(frame))])


def options_for(frame, tmp_path, **options):
    frame.to_csv(tmp_path / "rows.csv", index=False)
    return DataOptions(path=tmp_path / "rows.csv", target="y", **options)


@pytest.mark.parametrize("load", [load_dataset, load_stream])
@pytest.mark.parametrize("slips", [0, 0.05])
def test_copies_stay_in_one_part(tmp_path, load, slips):
    frame = repeated()
    frame.loc[np.random.default_rng(1).random(len(frame)) < slips, "y"] = "x"
    parts = load(options_for(frame, tmp_path), "class", 0).parts.values()
    assert sum(len(np.unique(part.x[:, 0])) for part in parts) == 100
    assert [len(part.rows) for part in parts] == pytest.approx([300, 100, 100], abs=40)


@pytest.mark.parametrize("kind", ["switches", "catalogue", "lookup"])
def test_natural_repeats_are_split_like_any_rows(tmp_path, kind):
    random = np.random.default_rng(0)
    product = random.integers(60, size=1000)
    if kind == "switches":
        frame = pd.DataFrame(random.choice(["yes", "no"], (1000, 3)), columns=[*"abc"])
        frame["y"] = frame.a == frame.b
    elif kind == "catalogue":
        frame = pd.DataFrame(random.normal(size=(60, 4))[product], columns=[*"abcd"])
        frame["y"] = frame.a + random.normal(size=1000) * 2 > 0
    else:
        frame = pd.DataFrame({"code": [f"kind {k}" for k in product], "y": product % 2})
    parts = load_dataset(options_for(frame, tmp_path), "class").parts
    assert [len(part.rows) for part in parts.values()] == [600, 200, 200]
    assert {*map(bytes, parts["test"].x)} <= {*map(bytes, parts["train"].x)}


def test_folds_and_members_keep_copies_and_groups_whole(tmp_path):
    frame = repeated()
    for data, column in (({}, frame.a), ({"group": "ward"}, frame.a // 4)):
        options = options_for(frame.assign(ward=frame.a // 4), tmp_path, **data)
        job = tasks.Job("mlp", optimizer=OptimizerOptions(max_iter=1), data=options)
        study, unit = Study(job), column.to_numpy()
        for split in k_folds(study, 4, 0):
            train, val = (unit[study.pool.rows[rows]] for rows in (split.train, split.val))
            assert not {*train} & {*val}
        folds = study.task_of(job).train(job, study.dataset).pipeline.folds
        assert len(folds) == len(study) and len({*folds.values()}) == 5
        assert (pd.Series(folds).groupby(lambda row, unit=unit: unit[row]).nunique() == 1).all()


def test_an_estimator_stops_early_on_rows_that_it_has_no_copy_of():
    frame = repeated()
    rows = Rows.of(frame[["a", "b"]].to_numpy(), (frame.y == "x").to_numpy(int))
    train, held = MLPClassifier()._hold_out(rows)
    assert len(held) == 50 and not {*train.x[:, 0].tolist()} & {*held.x[:, 0].tolist()}


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
def test_copies_of_pictures_and_sparse_rows_are_found(form):
    random = np.random.default_rng(0)
    x = random.random((40, 100)) * (random.random((40, 100)) < 0.2)
    which = np.r_[np.arange(40), 3, 3, 17]
    assert copies_in_matrix(form(x[which]), which % 2, True).tolist() == which.tolist()
    assert copies_in_matrix(form(x), None, False) is None


@given(st.lists(st.integers(0, 30), min_size=1, max_size=80), st.integers(0, 9))
def test_no_division_parts_a_group_or_loses_a_row(labels, seed):
    _, first, group = np.unique(labels, True, True)
    classes, shares = group % 2, np.array([0.6, 0.2, 0.2])
    parts = divide_at_random(len(labels), shares, seed, classes, first[group])
    assert sorted(np.concatenate([*parts.values()])) == list(range(len(labels)))
    assert sum(len({*group[rows]}) for rows in parts.values()) == len(first)
    assert {*classes[parts["train"]]} == {*classes}
    fold = deal_folds(classes, np.random.default_rng(seed).random(len(labels)), group, 3)
    assert (fold == fold[first[group]]).all() and np.ptp(np.bincount(fold[first])) <= 1
