"""A row of weight 0 is absent, and one of weight 2 is two rows, in all that is fitted."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import thetalab
from thetalab import models
from thetalab.data import DataOptions, load_dataset
from thetalab.features import FeatureOptions, Features
from thetalab.optim.rows import as_matrix
from thetalab.tasks.job import Job
from thetalab.tasks.task import load, task_named

ROWS = 120
REPEATS = np.random.default_rng(0).integers(0, 4, ROWS)


def table(seed=1):
    random = np.random.default_rng(seed)
    words = ["red", "big", "old", "shy", "cat", "dog", "saw", "ran"]
    frame = pd.DataFrame(
        {
            "size": random.lognormal(0, 1, ROWS),
            "age": np.where(random.random(ROWS) < 0.1, np.nan, random.normal(50, 3, ROWS)),
            "town": [f"town{k}" for k in random.zipf(1.5, ROWS)],
            "owns": random.choice(["yes", "no", ""], ROWS),
            "text": [" ".join([*random.choice(words, 7), f"w{k}"]) for k in range(ROWS)],
        }
    )
    frame.loc[np.flatnonzero(REPEATS == 2)[0], "size"] = np.nan  # one gap, which counts as two
    return frame.assign(y=frame["size"].fillna(1) + random.normal(size=ROWS))


def options(tmp_path, frame, **more):
    frame.to_csv(path := tmp_path / "table.csv", index=False)
    weight = "w" if "w" in frame else None
    return DataOptions(path=path, target="y", weight=weight, split=[1, 0, 0], **more)


@pytest.mark.parametrize(
    ("model", "own", "features"),
    [
        ("linear", {"l1": 3}, {}),
        ("linear", {"l2": 5}, {"degree": 2, "bins": 5, "transform": "auto"}),
        ("linear", {"l2": 5}, {"scale": "range", "pca": 4}),
        ("anomaly", {"covariance_type": "diag"}, {"transform": "log"}),
    ],
)
def test_a_weighted_file_is_the_file_with_its_rows_repeated(tmp_path, model, own, features):
    def outputs(frame):
        job = Job(model, own, data=options(tmp_path, frame), features=FeatureOptions(**features))
        name, dataset = load(job)
        pipeline = task_named(name).train(job, dataset).pipeline
        new = task_named(name).read(options(tmp_path, table(seed=2)), dataset.encoder)
        return pipeline.apply("forward", dataset.encoder.encode(new))

    weighted = table().assign(w=REPEATS)
    weighted.loc[REPEATS == 0, "age"] = 1e250
    repeated = table().iloc[np.arange(ROWS).repeat(REPEATS)]
    np.testing.assert_allclose(outputs(weighted), outputs(repeated), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("weight", [0.001, 0.1, 1e4])
def test_the_unit_of_weights_that_are_no_repeats_changes_no_feature(tmp_path, weight):
    def features(frame):
        dataset = load_dataset(options(tmp_path, frame), "number")
        train, steps = dataset.parts["train"], FeatureOptions("standard", 1, None, "auto", 7)
        weights = None if train.weight is None else torch.tensor(train.weight)
        fitted = Features(steps, dataset.encoder.scalable.tolist())
        return fitted.fit_transform(as_matrix(train.x), weight=weights)

    np.testing.assert_allclose(features(table().assign(w=weight)), features(table()), atol=1e-9)


def test_fractional_weights_move_medians_and_shares_but_not_what_is_rare(tmp_path):
    towns = [f"town{k}" for k in range(13)] + ["York"] * 2
    frame = pd.DataFrame({"age": range(15), "town": towns, "y": 1, "w": [0.001] * 14 + [0.1]})
    age, town = load_dataset(options(tmp_path, frame), "number").encoder.columns
    assert age.fill == 14 and town.values == ["York"]
    np.testing.assert_allclose(town.shares, np.array([101, 13]) / 114)


def test_sparse_rows_are_weighed_and_may_be_wild_at_weight_zero():
    x = sparse.random(ROWS, 6, density=0.4, format="csr", random_state=0)
    wild = sparse.diags(np.where(REPEATS, 1, 1e30)) @ x
    weighted, repeated = (Features(FeatureOptions(bins=3, pca=4), [True] * 6) for _ in range(2))
    weighted.fit_transform(as_matrix(wild), weight=torch.tensor(REPEATS).double())
    repeated.fit_transform(as_matrix(x[np.arange(ROWS).repeat(REPEATS)]))
    np.testing.assert_allclose(weighted(as_matrix(x)), repeated(as_matrix(x)), atol=1e-9)


@pytest.mark.parametrize(
    "model",
    [models.MLP(4), models.Ensemble(4, members=2), models.CNN(4, 2, image_shape=[2, 2])],
    ids=["mlp", "ensemble", "cnn"],
)
def test_networks_take_weighted_means_and_scales(model):
    x, repeats = torch.tensor(np.random.default_rng(0).random((ROWS, 4))), torch.tensor(REPEATS)

    def buffers(x, weight):
        model.double().prepare(x, x[:, 0], weight)
        return torch.cat([buffer.flatten() for buffer in model.buffers()])

    # Unweighted pixels divide by their number less one.
    rtol = 1e-3 if isinstance(model, models.CNN) else 1e-12
    expected = buffers(x.repeat_interleave(repeats, 0), None)
    np.testing.assert_allclose(buffers(x, repeats.double()), expected, rtol=rtol)


@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("LinearRegression", {"l1": 1}),
        ("LogisticRegression", {}),
        ("SVM", {"kernel": "gaussian"}),
        ("MLPRegressor", {"max_iter": 2, "hidden_layer_sizes": 3}),
        ("KMeans", {"n_clusters": 3, "n_init": 1}),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_estimator_never_looks_at_a_row_of_weight_zero(name, own):
    x, kept = np.random.default_rng(0).normal(size=(ROWS, 3)), REPEATS > 0
    y, wild = (x[:, 0] > 0).astype(float), np.where(kept[:, None], x, 1e200)
    ours = getattr(thetalab, name)(**own).fit(wild, y, sample_weight=REPEATS)
    absent = getattr(thetalab, name)(**own).fit(x[kept], y[kept], sample_weight=REPEATS[kept])
    np.testing.assert_array_equal(ours.predict(x), absent.predict(x))
    if name == "SVM":
        np.testing.assert_array_equal(ours.support_, np.flatnonzero(kept)[absent.support_])
    if name == "KMeans":
        np.testing.assert_array_equal(ours.labels_[kept], absent.labels_)
