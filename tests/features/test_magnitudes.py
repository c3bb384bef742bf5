"""A column of any finite size gives what it gives in ordinary units."""

import numpy as np
import pytest
import torch
from scipy import sparse

import thetalab
from thetalab.data import DataOptions, load_dataset
from thetalab.errors import UserError
from thetalab.features import FeatureOptions, Features
from thetalab.linalg.sparse import dense
from thetalab.optim.rows import as_matrix

X = np.random.default_rng(0).lognormal(size=(80, 3)) + np.array([0, 30, 0])
extreme = pytest.mark.parametrize("unit", [1e300, 1e200, 1e-200, 1e-300])


def fitted(x, **options):
    features = Features(FeatureOptions(**options), [True] * 3)
    return features, dense(features.fit_transform(as_matrix(x)))


@extreme
@pytest.mark.parametrize(
    ("form", "options"),
    [
        (np.asarray, {"degree": 3, "bins": 4}),
        (np.asarray, {"transform": "auto", "scale": "range", "pca": 2}),
        (sparse.csr_matrix, {"bins": 4}),
    ],
)
def test_features_are_those_of_ordinary_units(unit, form, options):
    found = fitted(form(X * [unit, unit, 1]), **options)[1]
    np.testing.assert_allclose(found, fitted(form(X), **options)[1], atol=1e-9)


@extreme
def test_the_coefficients_of_a_polynomial_go_with_their_names(unit):
    x = X * [1, unit, 1]
    features, z = fitted(x, degree=2)
    weight = torch.linspace(1, 2, 9).double()[None]
    raw, bias = (part.numpy() for part in features.undo(weight, torch.zeros(1)))
    formulas = [name.replace("×", "*").replace("^", "**") for name in features.names([*"abc"])]
    terms = [eval(formula, dict(zip("abc", x.T, strict=True))) for formula in formulas]
    np.testing.assert_allclose(raw[0] @ terms + bias, z @ weight[0], atol=1e-8)


@extreme
def test_a_density_changes_by_the_unit_alone(unit):
    plain = thetalab.GaussianAnomalyDetector(false_alarm_rate=0.1).fit(X)
    scaled = thetalab.GaussianAnomalyDetector(false_alarm_rate=0.1).fit(x := X * [1, unit, 1])
    np.testing.assert_allclose(scaled.score_samples(x) + np.log(unit), plain.score_samples(X))
    np.testing.assert_array_equal(scaled.predict(x), plain.predict(X))


@extreme
def test_a_target_that_cannot_be_squared_is_refused(tmp_path, unit):
    np.savetxt(path := tmp_path / "table.csv", X * [1, 1, unit], delimiter=",")
    with pytest.raises(UserError, match=r"is the largest target, and too (large|small)"):
        load_dataset(DataOptions(path=path), "number")
