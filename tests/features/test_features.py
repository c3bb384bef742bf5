import numpy as np
import pytest
import torch
from scipy import sparse, stats
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from thetalab.errors import UserError
from thetalab.features import FeatureOptions, Features
from thetalab.optim.rows import as_matrix

RNG = np.random.default_rng(0)
NAMES = ["income", "age", "count", "flag"]
X = torch.tensor(
    np.c_[
        RNG.lognormal(size=500),
        RNG.normal(40, 5, 500),
        RNG.chisquare(3, 500),
        RNG.random(500) < 0.05,
    ]
)


def fitted(x=X, **options):
    features = Features(FeatureOptions(**options), [True] * 4, lambda: NAMES)
    return features, features.fit_transform(x)


@pytest.mark.parametrize("size", [2, 0.7])
@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
def test_pca_is_fitted_on_the_scaled_training_rows(size, form):
    features, _ = fitted(as_matrix(form(X[:300].numpy())), pca=size)
    peer = make_pipeline(StandardScaler(), PCA(size)).fit(X[:300])
    new = as_matrix(form(X[300:].numpy()))
    np.testing.assert_allclose(features(new), peer.transform(X[300:]), atol=1e-10)


@pytest.mark.parametrize("options", [{}, {"degree": 3}, {"transform": "auto", "degree": 2}])
def test_sparse_rows_get_the_features_of_dense_ones_and_stay_sparse(options):
    x = X + torch.tensor([0, 1e9, 0, 0])
    x[::9, 2] = 0
    rows = as_matrix(sparse.csr_matrix(x))
    (features, found), (_, expected) = fitted(rows, **options), fitted(x, **options)
    assert (found.columns == 3).sum() == x[:, 3].sum()
    torch.testing.assert_close(features(rows[:50]).to_dense(), found[:50].to_dense())
    offsets = (found := found.to_dense()).mean(0)
    assert offsets.abs().max() <= 1
    torch.testing.assert_close(found - offsets, expected, atol=1e-6, rtol=1e-6)


def test_coefficients_come_back_in_the_original_units():
    features, z = fitted(pca=3)
    weight, bias = torch.tensor([[1.0, -2, 3]]).double(), torch.tensor([0.5]).double()
    original, intercept = features.undo(weight, bias)
    np.testing.assert_allclose(X @ original.T + intercept, z @ weight.T + bias, atol=1e-10)


@pytest.mark.parametrize("offset", [20, -2000, 1e6, 1e9])
@pytest.mark.parametrize("learner", [LinearRegression(), Ridge(1)])
def test_polynomial_terms_fit_as_well_at_any_offset(offset, learner):
    x = np.random.default_rng(1).normal(size=(300, 4))
    y = x[:, 0] ** 3 - 2 * x[:, 0] * x[:, 1] + x[:, 2] ** 2
    z = fitted(torch.tensor(x + offset * np.array([1, 2, 1, 0])), degree=3)[1]
    assert learner.fit(z, y).score(z, y) > 0.999


@pytest.mark.parametrize("options", [{}, {"scale": "none"}, {"pca": 10}])
def test_polynomial_coefficients_are_those_of_the_raw_powers(options):
    x = X + torch.tensor([0, 0, -30, 0])
    features, z = fitted(x, degree=3, **options)
    weight, bias = torch.arange(2.0 * z.shape[1]).view(2, -1).double().cos(), torch.ones(2)
    original, intercept = features.undo(weight, bias)
    powers = PolynomialFeatures(3, include_bias=False).fit_transform(x.numpy())
    found = powers @ original.T.numpy() + intercept.numpy()
    np.testing.assert_allclose(found, z @ weight.T + bias, atol=1e-8)


def test_a_trend_keeps_to_itself_and_only_its_straight_part_extrapolates():
    features = Features(FeatureOptions(degree=2, scale="none"), [True] * 3, trends=[1])
    features.fit_transform(X[:, :3])
    assert features.names([*"atb"])[3:] == ["a^2", "a × b", "b^2", "t^2"]
    last, later = (features(torch.tensor([[1, t, 2]]).double()) for t in (X[:, 1].max(), 1000))
    assert later[0, 1] == 1000 and later[0, 3:].equal(last[0, 3:])


def test_auto_transforms_the_skewed_columns_only():
    features, z = fitted(transform="auto")
    names = features.names(NAMES)
    assert names[0].startswith("log(income") and names[2] != "count"
    assert (names[1], names[3]) == ("age", "flag")
    assert np.abs(stats.skew(z[:, [0, 2]])).max() < 0.2


@pytest.mark.parametrize(("kind", "function"), [("log", np.log), ("root", np.sqrt)])
def test_a_transform_is_what_its_name_says(kind, function):
    features, z = fitted(transform=[f"income:{kind}"], scale="none")
    c = float(
        features.names(NAMES)[0][len(f"{kind}(income") : -1].replace("−", "-").replace(" ", "")
    )
    np.testing.assert_allclose(z[:, 0], function(X[:, 0].numpy() + c), atol=1e-3)
    np.testing.assert_array_equal(z[:, 1:], X[:, 1:])


@pytest.mark.parametrize("kind", ["log", "root"])
def test_values_below_the_training_range_stay_finite_and_in_order(kind):
    features, _ = fitted(transform=kind)
    rows = torch.linspace(-100, 100, 401).double()[:, None].repeat(1, 4)
    assert features(rows).isfinite().all() and (features(rows).diff(dim=0) > 0).all()


def test_transforms_ignore_units_and_offsets():
    moved = fitted(X * 1e3 + 1e6, transform="auto")[1]
    np.testing.assert_allclose(moved, fitted(transform="auto")[1], atol=1e-8)


def test_restore_undoes_every_step():
    features, _ = fitted(X[:, [0, 1, 2, 0]] + torch.rand(500, 4), transform="log", degree=2, pca=14)
    np.testing.assert_allclose(features.restore(features(X - 2)), X - 2, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"pca": 5}, "more than the 4 components"),
        ({"pca": 1.5}, "features.pca must be"),
        ({"transform": "sqrt"}, "Choose from"),
        ({"transform": ["incme:log"]}, "Did you mean 'income'"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(UserError, match=words):
        fitted(**options)
