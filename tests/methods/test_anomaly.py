import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import io, sparse, stats
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.model_selection import train_test_split

from thetalab import GaussianAnomalyDetector as Detector
from thetalab.errors import UserError
from thetalab.models.anomaly import _distances_from_few, best_f1_threshold
from thetalab.optim import Objective, Rows

both = pytest.mark.parametrize("kind", ["full", "diag"])
RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 4)) @ (np.eye(4) + 0.4) * [1, 10, 0.1, 3] + 5
TRAIN, NEW = X[:300], X[300:] * 1.2


def awkward(m):
    """With a constant column that later changes, a copy of a column, and a sum of two."""
    x = np.random.default_rng(1).normal(size=(m + 50, 30))
    x = np.c_[x, np.full(len(x), 0.3), x[:, 0], x[:, 1] + x[:, 2]]
    x[-5:, 30] += np.arange(1, 6) / 10
    return x[:m], x[m:]


@both
@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
def test_log_density_matches_scipy(kind, form, device):
    covariance = np.cov(TRAIN.T, bias=True) if kind == "full" else TRAIN.var(0)
    fitted = Detector(kind, device=device).fit(form(TRAIN))
    rows = np.vstack([NEW, NEW * 100])  # whose densities underflow
    expected = stats.multivariate_normal(TRAIN.mean(0), covariance).logpdf(rows)
    np.testing.assert_allclose(fitted.score_samples(form(rows)), expected, rtol=1e-10)
    np.testing.assert_allclose(fitted.covariance_, covariance, rtol=1e-10)


@pytest.mark.parametrize(("name", "f1"), [("ex8data1", 0.875), ("ex8data2", 0.75)])
def test_course_answers(reference_data, name, f1, device):
    data = io.loadmat(reference_data / "course" / f"{name}.mat")
    x, y = data["Xval"], data["yval"].ravel()
    fitted = Detector("diag", device=device).fit(data["X"]).choose_threshold(x, y)
    assert f1_score(y, fitted.predict(x) == -1) == pytest.approx(f1)


@pytest.mark.parametrize(
    ("name", "kind", "least"), [("cardio", "diag", 0.95), ("satimage-2", "full", 0.98)]
)
def test_roc_auc_on_real_data(reference_data, name, kind, least):
    data = io.loadmat(reference_data / "anomaly" / f"{name}.mat")
    areas = []
    for seed in range(10):
        parts = train_test_split(
            data["X"], y := data["y"].ravel(), test_size=0.4, stratify=y, random_state=seed
        )
        x, x_test, y, y_test = parts
        areas.append(roc_auc_score(y_test, -Detector(kind).fit(x[y == 0]).score_samples(x_test)))
    assert np.mean(areas) >= least


@both
def test_arrhythmia_ranks_the_same_in_any_units(reference_data, kind, device):
    data = io.loadmat(reference_data / "anomaly" / "arrhythmia.mat")
    x, train = data["X"], np.flatnonzero(data["y"] == 0)[:230]
    units = 10.0 ** np.random.default_rng(0).integers(-6, 7, x.shape[1])
    fits = [(Detector(kind, device=device).fit(rows[train]), rows) for rows in (x, x * units)]
    first, second = (np.delete(fit.score_samples(rows), train) for fit, rows in fits)
    assert np.isfinite(first).all()
    np.testing.assert_array_equal(first.argsort(), second.argsort())


@both
@pytest.mark.parametrize("m", [20, 400])
def test_units_change_nothing_on_wide_constant_and_collinear_data(kind, m, device):
    train, new = awkward(m)
    units = 10.0 ** np.linspace(-8, 8, train.shape[1])
    first, second = (Detector(kind, device=device).fit(train * u) for u in (1, units))
    np.testing.assert_allclose(
        first.decision_function(new), second.decision_function(new * units), rtol=1e-6, atol=1e-6
    )
    assert (kind == "full" and m == 20) or (first.predict(new[-5:]) == -1).all()


@both
@pytest.mark.parametrize(
    ("dtype", "offset", "error"), [(np.float64, 1e6, 1e-7), (np.float32, 1e3, 0.02)]
)
def test_an_offset_changes_nothing(kind, dtype, offset, error, device):
    train, new = awkward(400)
    near, far = (
        Detector(kind, device=device).fit(dtype(train + o)).score_samples(dtype(new + o))
        for o in (0, offset)
    )
    np.testing.assert_allclose(far, near, atol=error, rtol=1e-8)


@both
@pytest.mark.parametrize(("m", "n"), [(3000, 3), (200, 15), (100, 60), (60, 200)])
@pytest.mark.parametrize("draw", ["normal", "lognormal"])
def test_clean_rows_are_rarely_flagged(kind, m, n, draw, device):
    x = getattr(np.random.default_rng(0), draw)(size=(m + 4000, n))
    fitted = Detector(kind, device=device).fit(x[:m])
    assert (fitted.predict(x[m:]) == -1).mean() < 0.05
    assert fitted.predict(x[-1:] + 100) == -1


def test_the_shortcut_for_wide_rows_gives_the_fitted_distances():
    few, new = map(torch.tensor, awkward(20))
    model = Detector(device="cpu").fit(few).module_
    with torch.no_grad():
        found = _distances_from_few(model, few, None, new)
        np.testing.assert_allclose(found, model.contributions(new).sum(1), rtol=1e-6)


def test_the_false_alarm_rate_is_kept():
    x = np.random.default_rng(0).standard_t(4, size=(20_000, 3))
    flagged = Detector(false_alarm_rate=0.05).fit(x[:10_000]).predict(x[10_000:]) == -1
    assert flagged.mean() == pytest.approx(0.05, abs=0.008)


@both
@pytest.mark.parametrize("m", [35, 120])
def test_an_outlier_among_the_training_rows_is_flagged(kind, m):
    x = TRAIN[:m].copy()
    x[7, 1] = 1e4
    assert Detector(kind).fit(x).predict(x)[7] == -1


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(-5, 5), st.booleans()), max_size=12))
def test_the_threshold_has_the_best_f1_of_all(pairs):
    scores, marks = map(np.array, zip((0.0, True), *pairs, strict=True))
    threshold = float(best_f1_threshold(torch.tensor(scores), torch.tensor(marks), None))

    def f1(flagged):
        return 2 * (flagged & marks).sum() / (flagged.sum() + marks.sum())

    assert f1(scores < threshold) == max(f1(scores <= cut) for cut in scores)


@both
def test_contributions_name_the_feature_and_sum_to_the_distance(kind):
    fitted = Detector(kind).fit(TRAIN)
    rows = TRAIN.mean(0) + 6 * np.diag(TRAIN.std(0))
    parts = fitted.contributions(rows)
    assert parts.argmax(1).tolist() == [0, 1, 2, 3]
    fall = fitted.score_samples(TRAIN.mean(0)[None]) - fitted.score_samples(rows)
    np.testing.assert_allclose(parts.sum(1), 2 * fall)


@both
@pytest.mark.parametrize("x", [TRAIN, awkward(20)[0]])
def test_the_exact_step_ends_where_the_gradient_of_j_is_zero(kind, x):
    fitted = Detector(kind, device="cpu").fit(x)
    cost, gradient = Objective(fitted.module_, Rows.of(x)).cost_and_gradient()
    assert gradient.abs().max() < 1e-7
    assert cost == pytest.approx(fitted.result_.objective) == -fitted.score_samples(x).mean()


@both
@pytest.mark.parametrize(
    ("options", "excess"),
    [
        ({"optimizer": "full_batch"}, 1e-6),
        ({"optimizer": "mini_batch", "max_iter": 20}, 0.01),
        ({"optimizer": "sgd", "max_iter": 2, "lr": 0.005, "decay": 300}, 0.05),
    ],
)
def test_gradient_training_finds_the_same_gaussian(kind, options, excess, device):
    x = np.c_[TRAIN, np.ones(300)]
    exact, trained = Detector(kind).fit(x), Detector(kind, device=device, **options).fit(x)
    assert 0 <= exact.score_samples(x).mean() - trained.score_samples(x).mean() + 1e-12 < excess
    assert 0 < (trained.predict(x) == -1).mean() < 0.04


@pytest.mark.parametrize(
    "options", [{"covariance_type": "tied"}, {"false_alarm_rate": 5}, {"variance_floor": 0}]
)
def test_bad_options(options):
    with pytest.raises(UserError, match=next(iter(options))):
        Detector(**options).fit(X)


def test_refusals():
    with pytest.raises(UserError, match="covariance_type=diag"):
        Detector().fit(np.ones((3, 6000)))
    with pytest.raises(UserError, match="is_anomaly"):
        Detector().fit(X).choose_threshold(X[:2], [1, -1])
