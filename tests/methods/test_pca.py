import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import io, sparse
from scipy.linalg import subspace_angles
from sklearn import decomposition

from thetalab import PCA
from thetalab.errors import UserError
from thetalab.linalg import spectrum
from thetalab.linalg.scatter import Scatter
from thetalab.optim import Objective, Rows


def rows_with(spreads, m, n, seed=0):
    """Rows whose principal axes are random, and have these standard deviations."""
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.normal(size=(n, len(spreads)))).Q.T
    return rng.normal(size=(m, len(spreads))) * spreads @ axes + rng.normal(size=n)


X = rows_with(0.7 ** np.arange(8), 300, 8)


def assert_matches_svd(fitted, x, tolerance):
    peer = decomposition.PCA(fitted.n_components_, svd_solver="full").fit(np.float64(x))
    np.testing.assert_allclose(fitted.components_, peer.components_, atol=tolerance)
    for name in ("explained_variance_", "explained_variance_ratio_", "singular_values_"):
        np.testing.assert_allclose(getattr(fitted, name), getattr(peer, name), rtol=tolerance)
    return peer


def test_course_answer(reference_data, device):
    x = io.loadmat(reference_data / "course" / "ex7data1.mat")["X"]
    fitted = PCA(1, device=device).fit((x - x.mean(0)) / x.std(0))
    np.testing.assert_allclose(fitted.components_, [[0.707107, 0.707107]], atol=1e-6)
    assert fitted.explained_variance_ratio_[0] == pytest.approx(0.8678, abs=5e-5)


@pytest.mark.parametrize(
    ("x", "route", "tolerance"),
    [
        (X, "covariance", 1e-11),
        (np.float32(X), "covariance", 1e-6),
        (np.c_[X, X[:, 0] + X[:, 1], np.full(300, 7.0)], "covariance", 1e-11),
        (rows_with(0.7 ** np.arange(8), 20, 500), "gram", 1e-11),
        (rows_with(0.01 ** np.arange(5), 300, 8), "svd", 1e-6),
        (rows_with(0.01 ** np.arange(5), 20, 500), "svd", 1e-6),
    ],
)
@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
def test_matches_a_float64_svd(x, form, route, tolerance, device):
    fitted = PCA(5, device=device).fit(form(x))
    peer = assert_matches_svd(fitted, x, tolerance)
    assert fitted.result_.details["decomposition"] == route
    z = fitted.transform(form(x))
    np.testing.assert_allclose(z, peer.transform(x), atol=5 * tolerance)
    restored = peer.inverse_transform(peer.transform(x))
    np.testing.assert_allclose(fitted.inverse_transform(z), restored, atol=5 * tolerance)


@pytest.mark.parametrize(("decay", "tolerance"), [(0.8, 1e-5), (0.1, 1e-6)])
def test_large_float32_data_keeps_its_weak_axes(decay, tolerance, monkeypatch, device):
    monkeypatch.setattr(spectrum, "_SMALL_WORK", 0)
    x = np.float32(rows_with(decay ** np.arange(5), 2000, 130))
    assert_matches_svd(PCA(5, device=device).fit(x), x, tolerance)


@pytest.mark.parametrize("offset", [0, 0.1, 30])
@pytest.mark.parametrize("decay", [0.8, 0.999])
def test_float32_keeps_its_digits_at_any_offset(decay, offset, monkeypatch):
    monkeypatch.setattr(spectrum, "_SMALL_WORK", 0)
    x = rows_with(decay ** np.arange(200), 3001, 200)
    x = np.float32(x - x.mean(0) + offset)
    fitted = PCA(4, device="cpu").fit(x)
    peer = decomposition.PCA(4, svd_solver="full").fit(np.float64(x))
    np.testing.assert_allclose(fitted.explained_variance_, peer.explained_variance_, rtol=1e-5)
    assert subspace_angles(np.float64(fitted.components_.T), peer.components_.T).max() < 1e-4


def test_wide_rows_never_form_an_n_by_n_matrix(device):
    x = rows_with([3, 2, 1], 12, 300_000)  # Σ would take 720 GB
    assert_matches_svd(PCA(3, device=device).fit(x), x, 1e-9)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csr_matrix.toarray])
@pytest.mark.parametrize("size", [6, 0.3])
def test_rows_too_large_to_decompose_are_iterated_on(form, size, monkeypatch, device):
    monkeypatch.setattr(spectrum, "MAX_SIDE", 100)
    x = sparse.csr_matrix(sparse.random(300, 400, 0.05, rng=0).multiply(0.98 ** np.arange(400)))
    fitted = PCA(size, device=device).fit(form(x))
    assert fitted.result_.details["decomposition"] == "krylov"
    assert fitted.n_components_ == decomposition.PCA(size).fit(x.toarray()).n_components_
    assert_matches_svd(fitted, x.toarray(), 1e-5)
    with pytest.raises(UserError, match="at most 18 components"):
        PCA(0.999, device=device).fit(form(x))


@settings(max_examples=20)
@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 99))
def test_all_components_are_orthonormal_and_lose_nothing(m, n, seed):
    x = np.random.default_rng(seed).integers(0, 2, (m, n)) * 1.0
    fitted = PCA().fit(x)
    axes = fitted.components_
    np.testing.assert_allclose(axes @ axes.T, np.eye(min(m, n)), atol=1e-12)
    np.testing.assert_allclose(fitted.inverse_transform(fitted.transform(x)), x, atol=1e-12)
    assert fitted.explained_variance_ratio_.sum() == pytest.approx(float(x.std(0).any()))


@pytest.mark.parametrize("share", [0.1, 0.8, 0.99])
def test_a_share_takes_the_fewest_components_that_keep_it(share):
    kept = PCA(share).fit(X).explained_variance_ratio_
    assert kept[:-1].sum() < share <= kept.sum()


def test_eigen_ends_where_the_gradient_of_j_is_zero():
    fitted = PCA(3, device="cpu").fit(X)
    cost, gradient = Objective(fitted.module_, Rows.of(X)).cost_and_gradient()
    assert gradient.abs().max() < 1e-12 and cost == pytest.approx(fitted.result_.objective)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"optimizer": "full_batch"}, 1e-4),
        ({"optimizer": "lbfgs"}, 1e-4),
        ({"optimizer": "mini_batch", "max_iter": 30}, 0.02),
        ({"optimizer": "sgd", "max_iter": 6, "lr": 0.03, "decay": 200}, 0.1),
    ],
)
def test_gradient_training_finds_the_same_axes_and_signs(options, tolerance, device):
    exact, trained = PCA(2).fit(X), PCA(2, device=device, **options).fit(X)
    assert subspace_angles(exact.components_.T, trained.components_.T).max() < tolerance
    np.testing.assert_allclose(trained.components_, exact.components_, atol=tolerance)
    np.testing.assert_allclose(trained.explained_variance_, exact.explained_variance_, tolerance)


def test_rounding_does_not_choose_the_sign():
    axes = torch.tensor([[0.7071, -0.70711], [-0.70711, 0.7071], [0.1, -0.9]])
    assert spectrum.signed(axes).sign().tolist() == [[1, -1], [1, -1], [-1, 1]]


@pytest.mark.parametrize(("dtype", "offset"), [(np.float64, 1e6), (np.float32, 1e3)])
@pytest.mark.parametrize("x", [X, rows_with(0.7 ** np.arange(8), 20, 50)])
def test_an_offset_changes_nothing(x, dtype, offset, monkeypatch, device):
    monkeypatch.setattr(spectrum, "_SMALL_WORK", 0)
    near, far = x.astype(dtype), (x + offset).astype(dtype)
    first, second = (PCA(4, device=device).fit(rows) for rows in (near, far))
    rounding = 3 * offset * np.finfo(dtype).eps
    np.testing.assert_allclose(second.components_, first.components_, atol=rounding)
    np.testing.assert_allclose(second.transform(far), first.transform(near), atol=rounding)


@pytest.mark.parametrize("diagonal", [False, True])
def test_scatters_add_up_and_weights_repeat_rows(diagonal):
    counts = np.arange(300) % 3
    rows = Rows.of(X + 1e6, weight=counts)
    first, second = (Scatter.of(r.x, r.weight, diagonal=diagonal) for r in (rows[:40], rows[40:]))
    expected = np.cov(X.repeat(counts, axis=0).T, bias=True)
    expected = expected.diagonal() if diagonal else expected
    np.testing.assert_allclose((first + second).covariance, expected, atol=1e-9)


def test_the_float32_scatter_of_many_columns_is_whole():
    x = np.random.default_rng(0).normal(3, 1, (300, 401)).astype(np.float32)
    found = Scatter.of(torch.from_numpy(x), precision=torch.float32).covariance
    np.testing.assert_allclose(found, np.cov(x.T, bias=True), atol=2e-6)


@pytest.mark.parametrize("size", [0, -1, 1.0, 2.5, True, "all", 9])
def test_bad_sizes(size):
    with pytest.raises(UserError, match="n_components"):
        PCA(size).fit(X)


def test_overflow_is_refused():
    with pytest.raises(UserError, match="overflow"):
        PCA(2).fit(X * 1e200)


def test_many_equal_variances_settle():
    m, n = 2200, 1100
    size = np.random.default_rng(0).normal(size=(m, 1))
    x = sparse.hstack([size, sparse.eye(n, format="csr")[np.arange(m) % n]], format="csr")
    ours = PCA(3, device="cpu").fit(x)
    assert ours.result_.details["decomposition"] == "krylov"
    exact = np.linalg.eigvalsh(np.cov(x.toarray().T))[::-1][:3]
    np.testing.assert_allclose(ours.explained_variance_, exact, rtol=1e-8)
