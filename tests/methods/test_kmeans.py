import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import io, sparse
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import load_digits, make_blobs
from sklearn.exceptions import ConvergenceWarning

from thetalab import KMeans
from thetalab.errors import UserError
from thetalab.methods.kmeans import screen
from thetalab.methods.kmeans.elbow import find_elbow
from thetalab.methods.kmeans.solver import ClusterSums
from thetalab.optim import Objective, Rows

BLOBS = make_blobs(400, 5, centers=4, cluster_std=1.5, random_state=3)[0]


def reference(x, start, weight=None, steps=300):
    peer = cluster.KMeans(len(start), init=start, n_init=1, tol=0, max_iter=steps)
    return peer.fit(x, sample_weight=weight)


def test_course_answer(reference_data, device):
    x = io.loadmat(reference_data / "course" / "ex7data2.mat")["X"]
    fitted = KMeans(3, init=[[3, 3], [6, 2], [8, 5]], device=device).fit(x)
    answer = [[1.953995, 5.025570], [3.043671, 1.015410], [6.033667, 3.000525]]
    np.testing.assert_allclose(fitted.cluster_centers_, answer, atol=1e-6)


@pytest.mark.parametrize("steps", [2, 300])
@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, np.float32])
@pytest.mark.parametrize("weighted", [False, True])
def test_same_start_ends_at_scikit_learns_centroids(form, weighted, steps, device):
    weight = np.random.default_rng(0).integers(0, 4, len(BLOBS)) if weighted else None
    peer = reference(BLOBS, BLOBS[:7], weight, steps)
    ours = KMeans(7, init=BLOBS[:7], max_iter=steps, tol=0 if steps == 2 else None, device=device)
    ours.fit(form(BLOBS), sample_weight=weight)
    np.testing.assert_allclose(ours.cluster_centers_, peer.cluster_centers_, atol=1e-5)
    np.testing.assert_array_equal(ours.labels_, peer.labels_)
    np.testing.assert_allclose(ours.transform(form(BLOBS)), peer.transform(BLOBS), atol=1e-4)
    assert ours.inertia_ == pytest.approx(peer.inertia_, rel=1e-6)
    assert ours.result_.costs[-1] == pytest.approx(ours.result_.objective, rel=1e-6)


def test_lloyd_ends_where_the_gradient_of_j_is_zero():
    fitted = KMeans(6).fit(BLOBS)
    rows = Rows.of(BLOBS).to(fitted.module_.centroids.device)
    cost, gradient = Objective(fitted.module_, rows).cost_and_gradient()
    assert fitted.result_.status == "converged" and gradient.abs().max() < 1e-12
    assert cost == pytest.approx(cdist(BLOBS, fitted.cluster_centers_, "sqeuclidean").min(1).mean())


@pytest.mark.parametrize(
    ("optimizer", "passes"), [("full_batch", None), ("mini_batch", 15), ("sgd", 2)]
)
def test_gradient_training_reaches_the_same_centroids(optimizer, passes, device):
    exact = KMeans(4, device=device).fit(BLOBS)
    start = exact.cluster_centers_ + 0.8
    options = {"optimizer": optimizer, "max_iter": passes, "lr": 0.02 if passes == 2 else None}
    fitted = KMeans(4, init=start, device=device, **options).fit(BLOBS)
    assert fitted.inertia_ == pytest.approx(exact.inertia_, rel=0.03 if passes == 2 else 2e-3)


@pytest.mark.parametrize("optimizer", ["auto", "full_batch"])
@pytest.mark.parametrize("steps", [1, 50])
def test_no_cluster_is_left_empty(optimizer, steps, device):
    start = np.vstack([BLOBS[:2], BLOBS[:1], np.full((3, 5), 1e4)])
    options = {"optimizer": optimizer, "max_iter": steps, "tol": 0, "device": device}
    fitted = KMeans(6, init=start, **options).fit(BLOBS)
    assert set(fitted.labels_) == set(range(6))
    assert fitted.inertia_ == pytest.approx(-fitted.score(BLOBS))


def test_an_empty_cluster_restarts_as_in_scikit_learn():
    start = np.vstack([BLOBS[:3], np.full(5, 1e3)])
    ours = KMeans(4, init=start).fit(BLOBS)
    np.testing.assert_allclose(ours.cluster_centers_, reference(BLOBS, start).cluster_centers_)


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(1, 9), st.sampled_from(["random", "k-means++"]))
def test_tied_and_repeated_rows_fill_every_cluster(seed, k, init):
    x = np.random.default_rng(seed).integers(0, 3, (40, 2)) * 1e3 / 7
    k = min(k, len(np.unique(x, axis=0)))
    fitted = KMeans(k, init=init, n_init=1, random_state=seed).fit(x)
    assert set(fitted.labels_) == set(range(k)) and fitted.result_.status == "converged"
    np.testing.assert_array_equal(fitted.labels_, fitted.predict(x))
    assert fitted.inertia_ == pytest.approx(-fitted.score(x), abs=1e-9)


def test_too_many_clusters_are_explained():
    x = np.repeat([[0.0, 1], [-0.0, 1], [2, 3], [4, 5]], 5, axis=0)
    with pytest.warns(ConvergenceWarning, match="distinct training rows, 3"):
        assert sorted(np.bincount(KMeans(5).fit(x).labels_)) == [5, 5, 10]
    with pytest.raises(UserError, match="too few"):
        KMeans(21).fit(x)


@pytest.mark.parametrize(("dtype", "offset"), [(np.float64, 1e6), (np.float32, 1e3)])
@pytest.mark.parametrize("init", ["random", "k-means++"])
def test_an_offset_changes_nothing(dtype, offset, init, device):
    x = (BLOBS / 10).astype(dtype)
    near, far = (KMeans(6, init=init, n_init=3, device=device).fit(x + o) for o in (0, offset))
    np.testing.assert_array_equal(near.labels_, far.labels_)
    rounding = 2 * offset * np.finfo(dtype).eps
    np.testing.assert_allclose(far.cluster_centers_ - offset, near.cluster_centers_, atol=rounding)


def test_float32_tells_near_clusters_apart_beside_far_ones():
    rng = np.random.default_rng(0)
    centres = np.array([[0, 0], [0, 1], [3e4, 0], [3e4, 1]], dtype=np.float32)
    x = centres.repeat(50, axis=0) + rng.normal(0, 0.05, (200, 2)).astype(np.float32)
    np.testing.assert_array_equal(KMeans(4, init=centres).fit(x).labels_, np.arange(200) // 50)
    assert np.bincount(KMeans(4).fit(x).labels_).tolist() == [50] * 4


def test_restarts_keep_the_lowest_j():
    fitted = KMeans(9, init="random", n_init=6).fit(BLOBS)
    starts = fitted.result_.details["starts"]
    assert len(set(starts)) == 6 and fitted.inertia_ == pytest.approx(min(starts) * len(BLOBS))


def test_kmeans_plus_plus_finds_a_small_far_cluster():
    x = np.vstack([BLOBS, BLOBS[:3] + 500])
    assert 3 in np.bincount(KMeans(5, n_init=1, max_iter=1, tol=0).fit(x).labels_)


def test_every_device_gives_the_cpus_result(device):
    here, there = (KMeans(7, device=name).fit(np.float32(BLOBS)) for name in ("cpu", device))
    np.testing.assert_array_equal(here.labels_, there.labels_)
    np.testing.assert_allclose(here.cluster_centers_, there.cluster_centers_, atol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "offset"), [(np.float32, 0), (np.float32, 1e3), (np.float64, 1e6)]
)
@pytest.mark.parametrize(
    ("limit", "product", "most_read"),
    [("_WORTHWHILE", "linear", 0.4), ("_MANY_ROWS", "scores_of", 0.8)],
)
def test_screened_steps_are_exact(limit, product, most_read, dtype, offset, monkeypatch):
    monkeypatch.setattr(screen, limit, 0)
    read, plain = [], getattr(screen, product)

    def counted(x, *rest):
        read.append(len(x) * (x.shape[1] == 64))
        return plain(x, *rest)

    monkeypatch.setattr(screen, product, counted)
    x = load_digits().data + np.random.default_rng(0).normal(0, 0.1, (1797, 64))
    x = (x + offset).astype(dtype)
    ours = KMeans(16, init=x[:16], device="cpu").fit(x)
    exact = np.float64(x) - offset
    np.testing.assert_array_equal(ours.labels_, reference(exact, exact[:16]).labels_)
    assert 0 < sum(read) < most_read * ours.n_iter_ * len(x)


@pytest.mark.parametrize(
    ("dtype", "scale"), [(np.float32, 1), (np.float64, 1), (np.float64, 1e-30), (np.float64, 1e30)]
)
@pytest.mark.parametrize(("k", "far"), [(5, 0), (40, 1e4)])
def test_margins_miss_no_row_that_changes_cluster(dtype, scale, k, far):
    """Rows on a grid have ties, and the shortest moves are below float32's last digit."""
    random = np.random.default_rng(0)
    x = random.integers(8, size=(2000, 3)) + far * (np.arange(2000) % 2)[:, None]
    x = torch.from_numpy((scale * x).astype(dtype))
    margins, centroids = screen.MarginScreen(x), x[:k]
    for move in (0, 0, 1e-9, 1e-9, 1e-6, 1e-3, 0.1, 0.1, 1, 1e-7, 0.01):
        centroids = centroids + torch.from_numpy(scale * random.normal(0, move, (k, 3))).to(x)
        assert margins(centroids).equal(screen.Nearest(centroids)._in_float64(x))


def test_sums_add_up_over_blocks(device):
    rows = Rows.of(BLOBS).to(torch.device("cuda" if device == "gpu" else "cpu"))
    labels, sums = torch.arange(400, device=rows.x.device) % 3, ClusterSums.empty(rows.x[0], 3)
    for block in (slice(0, 70), slice(70, 400)):
        sums.add(rows[block], labels[block])
    np.testing.assert_allclose(sums.means().cpu(), [BLOBS[k::3].mean(0) for k in range(3)])


@pytest.mark.parametrize(
    ("x", "k"),
    [
        (BLOBS, 4),
        (make_blobs(300, 20, centers=6, random_state=0)[0], 6),
        (np.eye(3).repeat(20, axis=0), 3),
        (np.random.default_rng(0).normal(size=(300, 3)), None),
        (np.random.default_rng(0).uniform(size=(300, 2)), None),
        (np.random.default_rng(0).uniform(size=(300, 1)), None),
    ],
)
def test_elbow(x, k):
    elbow = find_elbow(Rows.of(x), (k or 4) + 2)
    assert (elbow.evidence == "clear") == bool(k) and elbow.k in ([k] if k else range(2, 6))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"n_clusters": 0}, "whole number"),
        ({"n_clusters": 2.5}, "whole number"),
        ({"n_init": 0}, "whole number"),
        ({"init": "kmeans++"}, "Did you mean"),
        ({"init": BLOBS[:3]}, "shape is"),
        ({"optimizer": "eigen"}, "only PCA"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(UserError, match=words):
        KMeans(**options).fit(BLOBS)


def test_overflow_is_refused():
    with pytest.raises(UserError, match="overflow"):
        KMeans(3).fit(np.float32(BLOBS * 1e25))
