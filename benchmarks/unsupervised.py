"""Learning without labels."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from benchmarks.datasets import fashion_mnist
from benchmarks.harness import Row, contest, peer_classes, reference_data, workload

STEPS = 20


@workload
def kmeans() -> Iterator[Row]:
    from sklearn.metrics import pairwise_distances_argmin_min

    from thetalab import KMeans

    x = fashion_mnist()[0]
    start = x[np.random.default_rng(0).choice(len(x), 64, replace=False)]

    def lloyd(estimator: Any, m: int = len(x), **options: Any) -> np.ndarray:
        fitted = estimator(64, init=start, n_init=1, max_iter=STEPS, tol=0, **options).fit(x[:m])
        return fitted.cluster_centers_

    def with_faiss() -> np.ndarray:
        import faiss

        peer = faiss.Kmeans(x.shape[1], 64, niter=STEPS, max_points_per_centroid=len(x))
        peer.train(x, init_centroids=start)
        return peer.centroids

    def distortion(centroids: np.ndarray) -> str:
        distances = pairwise_distances_argmin_min(x, centroids)[1]
        return f"J {np.square(distances, dtype=float).mean():.4f}"

    peers = {name: partial(lloyd, peer) for name, peer in peer_classes("cluster", "KMeans").items()}
    peers |= {"faiss": with_faiss} if find_spec("faiss") else {}
    work = f"K-means, Fashion-MNIST, k = 64, {STEPS} steps from the same start"
    ours = partial(lloyd, KMeans, device="cpu")
    yield contest(work, ours, peers, distortion, partial(ours, len(x) // 10), repeats=5)


@workload
def palette() -> Iterator[Row]:
    from sklearn.datasets import load_sample_image
    from sklearn.metrics import pairwise_distances_argmin_min

    from thetalab import KMeans

    x = load_sample_image("china.jpg").reshape(-1, 3) / np.float32(255)
    start = x[np.random.default_rng(0).choice(len(x), 16, replace=False)]

    def centres(estimator: Any) -> np.ndarray:
        return estimator(16, init=start, n_init=1, max_iter=100, tol=0).fit(x).cluster_centers_

    def distortion(centroids: np.ndarray) -> str:
        return f"J {np.square(pairwise_distances_argmin_min(x, centroids)[1]).mean():.5f}"

    peers = {n: partial(centres, peer) for n, peer in peer_classes("cluster", "KMeans").items()}
    work = f"K-means, a photograph's {len(x):,} pixels, k = 16, 100 steps from the same start"
    yield contest(work, partial(centres, KMeans), peers, distortion)


@workload
def pca() -> Iterator[Row]:
    from thetalab import PCA

    x = fashion_mnist()[0]
    exact = np.linalg.eigh(np.cov(x.T)).eigenvectors.T[::-1][:50]

    def axes(estimator: Any, m: int = len(x), **options: Any) -> np.ndarray:
        return estimator(50, **options).fit(x[:m]).components_

    def error(found: np.ndarray) -> str:
        aligned = found * np.sign((found * exact).sum(1, keepdims=True))
        return f"axes off by {np.abs(aligned - exact).max():.0e}"

    classes, ours = peer_classes("decomposition", "PCA"), partial(axes, PCA, device="cpu")
    peers = {name: partial(axes, peer) for name, peer in classes.items()}
    work = "PCA, Fashion-MNIST, 50 components"
    yield contest(work, ours, peers, error, partial(ours, len(x) // 10), repeats=15)

    def in_float64() -> np.ndarray:
        return classes["scikit-learn"](50).fit(x.astype(float)).components_

    work = "The same, with scikit-learn in float64, which it needs to be as exact"
    yield contest(work, ours, {"scikit-learn": in_float64}, error)


@workload
def anomaly() -> Iterator[Row]:
    from scipy.io import loadmat
    from sklearn.ensemble import IsolationForest
    from sklearn.metrics import roc_auc_score
    from sklearn.model_selection import StratifiedShuffleSplit

    from thetalab import GaussianAnomalyDetector

    def mean_area(detector: Any, x: np.ndarray, y: np.ndarray) -> float:
        areas = []
        for train, test in StratifiedShuffleSplit(10, test_size=0.4, random_state=0).split(x, y):
            scores = detector.fit(x[train][y[train] == 0]).score_samples(x[test])
            areas.append(roc_auc_score(y[test], -scores))
        return float(np.mean(areas))

    for name, kind in (("cardio", "diag"), ("satimage-2", "full"), ("arrhythmia", "diag")):
        data = loadmat(reference_data() / "anomaly" / f"{name}.mat")
        area = partial(mean_area, x=data["X"], y=data["y"].ravel())
        ours = partial(area, GaussianAnomalyDetector(kind, device="cpu"))
        peers = {"scikit-learn `IsolationForest`": partial(area, IsolationForest(random_state=0))}
        work = f"Anomaly detection, {name}, {kind} covariance, ten splits"
        yield contest(work, ours, peers, "ROC AUC {:.3f}".format)


@workload
def anomaly_unlabelled() -> Iterator[Row]:
    """Fitted and scored on all rows, anomalies among them. Labels only judge the scores."""
    from scipy.io import loadmat
    from sklearn.ensemble import IsolationForest
    from sklearn.metrics import average_precision_score

    from thetalab import GaussianAnomalyDetector

    ours = partial(GaussianAnomalyDetector, n_components="auto", device="cpu")
    peer, folder = "scikit-learn `IsolationForest`", reference_data() / "anomaly"
    sets = [loadmat(folder / f"{name}.mat") for name in ("cardio", "satimage-2", "arrhythmia")]

    def precision(detector: Any, x: np.ndarray, y: np.ndarray, seed: int = 0) -> float:
        scores = detector(random_state=seed).fit(x).score_samples(x)
        return float(average_precision_score(y, -scores))

    def mean_precision(detector: Any) -> float:
        cases = [(data["X"], data["y"].ravel(), seed) for data in sets for seed in range(5)]
        return float(np.mean([precision(detector, *case) for case in cases]))

    work = "Anomalies without labels, three ODDS sets, five seeds"
    peers = {peer: partial(mean_precision, IsolationForest)}
    row = contest(work, partial(mean_precision, ours), peers, str)
    theirs = row.peers[peer].value
    row.quality = lambda mean: f"mean average precision {mean:.3f}, ratio {mean / theirs:.2f}"
    yield row

    random = np.random.default_rng(0)
    for m in (1000, 200_000):
        x = 2 * random.normal(size=(5, 20))[np.arange(m) % 5] + random.normal(size=(m, 20))
        y = np.arange(m) < m // 50
        x[y] = random.normal(size=x[y].shape) * 2
        work = f"Anomalies without labels, {m:,} × 20 in five groups"
        peers = {peer: partial(precision, IsolationForest, x, y)}
        yield contest(
            work, partial(precision, ours, x, y), peers, "average precision {:.3f}".format
        )
