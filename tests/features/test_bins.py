"""features.bins, against hand-made ramps and scikit-learn's linear splines."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

import thetalab
from thetalab.errors import UserError
from thetalab.features import FeatureOptions, Features
from thetalab.linalg.sparse import dense
from thetalab.optim.rows import as_matrix


def fitted(x, quantities=None, **options):
    features = Features(FeatureOptions(**options), quantities or [True] * x.shape[1])
    return features, features.fit_transform(as_matrix(x))


def test_ramps_rise_between_quantiles_and_stay_level_outside():
    x = np.c_[[0.0, 1, 2, 4, 10], [0, 1, 0, 1, 1], [5, 6, 7, 8, 9], [3] * 5]
    features, _ = fitted(x, [True, True, False, True], bins=2, scale="none")
    new = torch.tensor([[value, 0, 0, 0] for value in (-9.0, 1, 6, 99)], dtype=torch.float64)
    assert features(new)[:, 4:].tolist() == [[0, 0], [0.5, 0], [1, 0.5], [1, 1]]
    assert features.names([*"abcd"])[4:] == ["a from 0 to 2", "a from 2 to 10"]


@given(st.lists(st.integers(-5, 40), min_size=1, max_size=60), st.integers(2, 12))
def test_the_ramps_add_up_to_their_column(values, count):
    features, x = fitted(np.array(values, dtype=float)[:, None] / 7, bins=count, scale="none")
    bins = features.bins
    assert len(bins) <= count and len(bins) != 1 and (bins.high > bins.low).all()
    if len(bins):
        np.testing.assert_allclose(
            bins.low[0] + x[:, 1:] @ (bins.high - bins.low), x[:, 0], 0, 1e-9
        )


def test_sparse_rows_get_the_ramps_of_dense_ones():
    random = np.random.default_rng(0)
    x = random.normal(size=(80, 3)) * (random.random((80, 3)) < 0.6)
    options = {"quantities": [True, False, True], "bins": 5, "scale": "none"}
    (features, found), (_, expected) = fitted(sparse.csr_matrix(x), **options), fitted(x, **options)
    assert expected.shape[1] > 8
    np.testing.assert_array_equal(dense(found), expected)
    np.testing.assert_array_equal(
        dense(features(as_matrix(sparse.csr_matrix(x[:3])))), expected[:3]
    )


@pytest.mark.parametrize("options", [{}, {"degree": 2}, {"pca": 4}])
def test_coefficients_come_back_for_the_columns_and_the_ramps(options):
    x = np.random.default_rng(0).normal(5, 3, size=(50, 2))
    features, seen = fitted(x, bins=3, **options)
    weight = torch.linspace(-1, 2, seen.shape[1], dtype=torch.float64)[None]
    undone, bias = features.undo(weight, torch.ones(1))
    terms = [x, x[:, :1] * x, x[:, 1:] ** 2] if "degree" in options else [x]
    plain = torch.tensor(np.hstack([*terms, features.bins(torch.tensor(x))]))
    np.testing.assert_allclose(plain @ undone.T + bias, seen @ weight.T + 1, atol=1e-9)
    assert len(features.names(["a", "b"])) == plain.shape[1]


def test_a_linear_model_on_bins_is_a_linear_spline(cli):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(161, 2)), columns=["a", "b"])
    y = np.sin(2 * frame.a) + frame.b.abs() + random.normal(size=161) / 10
    frame.assign(y=y).to_csv("curves.csv", index=False)
    line = "data.path=curves.csv data.target=y data.split=[1,0,0] features.bins=8 out=run"
    cli(f"train model=linear {line}")
    peer = make_pipeline(SplineTransformer(9, 1, knots="quantile"), LinearRegression())
    expected = peer.fit(frame, y).predict(frame / 2)
    np.testing.assert_allclose(thetalab.load("run").predict(frame / 2), expected, atol=1e-8)


@pytest.mark.parametrize("bins", [1, -2, 2.5, "many", True])
def test_a_senseless_count_is_refused(bins):
    with pytest.raises(UserError, match=r"features\.bins"):
        FeatureOptions(bins=bins)


def test_too_many_ramps_are_refused_before_they_are_made():
    with pytest.raises(UserError, match=r"Lower features\.bins"):
        fitted(np.arange(20_000.0)[:, None], bins=20_000)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_matrix])
def test_positions_give_the_ramps_again_even_in_float32(kind):
    random = np.random.default_rng(0)
    columns = 1.7e9 + random.random(300), random.integers(2, size=300), random.pareto(0.1, 300)
    x = np.column_stack(columns)
    features, _ = fitted(kind(x[:200]), bins=8)
    new = as_matrix(kind(x[200:]))
    short = features(new, short=True).to(dtype=torch.float32)
    assert short.shape[1] == 5  # a column of two values has no ramps
    ramps = features.ramps_for(new)(short)[:, 3:].double()
    torch.testing.assert_close(ramps, dense(features(new))[:, 3:], rtol=0, atol=1e-6)
