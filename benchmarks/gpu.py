"""On a GPU, against scikit-learn on the same host and a plain torch loop on the same card.

The data is generated and starts as a NumPy array, so every time includes its move to the card.
thetalab has its default settings, so a row also shows that device=auto takes the GPU.
"""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from sklearn import cluster, decomposition, linear_model, neural_network, svm
from torch import nn
from torch.nn import functional as F

import thetalab
from benchmarks.harness import Row, Skip, contest, measure, race, workload
from benchmarks.supervised import logistic_cost

#: `scripts/gpu-check --rehearse` runs this code on the CPU, with a hundredth of the rows.
REHEARSAL = bool(os.environ.get("THETALAB_REHEARSAL"))
DEVICE, FEWER = ("cpu", 100) if REHEARSAL else ("cuda", 1)


def generated(m: int, n: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """float32 rows with correlated columns, from overlapping clumps, three to a class."""
    if not (REHEARSAL or torch.cuda.is_available()):
        raise Skip("needs a CUDA GPU")
    draw: Any = {"generator": torch.Generator(DEVICE).manual_seed(0), "device": DEVICE}
    clump = torch.randint(3 * classes, (m // FEWER,), **draw)
    centres = torch.randn(3 * classes, n, **draw) * 3 / n**0.5
    spectrum = torch.arange(1, n + 1, device=DEVICE)[:, None] ** -0.5
    x = centres[clump] + torch.randn(len(clump), n, **draw)
    x = x @ (torch.randn(n, n, **draw) * spectrum / 3)
    return x.cpu().numpy(), (clump % classes).cpu().numpy()


def compare(
    work: str,
    ours: Callable[[], Any],
    peer: Callable[[], Any],
    plain: Callable[[], float] | None,
    quality: Callable[[Any], float],
    label: str,
) -> Row:
    """`plain` returns its own quality."""

    def reached(value: Any) -> str:
        return f"{label} {value if isinstance(value, float) else quality(value):.6g}"

    loops = {"plain torch": plain} if plain else {}
    result = race(ours, *loops.values(), repeats=1)[0].value.result_  # loads the CUDA kernels
    if result.device != "gpu" and not REHEARSAL:
        raise RuntimeError(f"device=auto took the CPU, because {result.device_reason}.")
    row = contest(work, ours, loops, reached)
    # scikit-learn may run out of time, which must not lose what the card did.
    for name, timing in ({"thetalab": row.ours} | row.peers).items():
        print(f"{work}: {name} {timing.seconds:.3g} s, {reached(timing.value)}", file=sys.stderr)
    with warnings.catch_warnings(action="ignore"):
        row.peers["scikit-learn"] = measure(peer)
    return row


@workload
def gpu_softmax() -> Iterator[Row]:
    x, y = generated(500_000, 512, 10)
    optimum = thetalab.LogisticRegression().fit(x, y).result_.objective

    def plain() -> float:
        rows, labels = torch.from_numpy(x).to(DEVICE), torch.from_numpy(y).to(DEVICE)
        layer = nn.Linear(512, 10, device=DEVICE)
        optimizer = torch.optim.LBFGS(layer.parameters(), line_search_fn="strong_wolfe")

        def cost() -> torch.Tensor:
            optimizer.zero_grad()
            j = F.cross_entropy(layer(rows), labels) + layer.weight.square().sum() / 2 / len(x)
            j.backward()
            return j.detach()

        for _ in range(100):
            if (reached := float(optimizer.step(cost))) <= optimum * (1 + 1e-4):
                break
        return reached

    yield compare(
        f"Softmax, {len(x):,} × 512, 10 classes",
        lambda: thetalab.LogisticRegression().fit(x, y),
        lambda: linear_model.LogisticRegression(solver="newton-cg", tol=1e-5).fit(x, y),
        plain,
        lambda model: logistic_cost(model, x, y),
        "J",
    )


@workload
def gpu_mlp() -> Iterator[Row]:
    x, y = generated(220_000, 784, 10)
    (x, x_test), (y, y_test) = (np.split(a, [200_000 // FEWER]) for a in (x, y))

    def plain() -> float:
        rows, labels = torch.from_numpy(x).to(DEVICE), torch.from_numpy(y).to(DEVICE)
        network = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10)).to(DEVICE)
        optimizer = torch.optim.Adam(network.parameters(), fused=True)
        for _ in range(5):
            for batch in torch.randperm(len(x), device=DEVICE).split(512):
                optimizer.zero_grad()
                F.cross_entropy(network(rows[batch]), labels[batch]).backward()
                optimizer.step()
        return np.mean(
            network(torch.from_numpy(x_test).to(DEVICE)).argmax(1).cpu().numpy() == y_test
        )

    yield compare(
        f"MLP 784-256-10, {len(x):,} rows, 5 passes",
        lambda: thetalab.MLPClassifier().fit(x, y),
        lambda: neural_network.MLPClassifier(256, batch_size=512, max_iter=5).fit(x, y),
        plain,
        lambda model: model.score(x_test, y_test),
        "test accuracy",
    )


@workload
def gpu_svm() -> Iterator[Row]:
    x, y = generated(22_000, 256, 10)
    (x, x_test), (y, y_test) = (np.split(a, [20_000 // FEWER]) for a in (x, y))
    gamma = float(1 / x.var(0).sum())  # what thetalab chooses
    yield compare(
        f"Gaussian SVM, {len(x):,} × 256, 10 classes",
        lambda: thetalab.SVM(kernel="gaussian").fit(x, y),
        lambda: svm.SVC(gamma=gamma, cache_size=2000).fit(x, y),
        None,  # no few lines of torch reach the hinge's optimum
        lambda model: model.score(x_test, y_test),
        "test accuracy",
    )


@workload
def gpu_kmeans() -> Iterator[Row]:
    x, _ = generated(1_000_000, 128, 100)
    options = {"n_clusters": 1024, "init": x[:1024], "n_init": 1, "max_iter": 20, "tol": 0}

    def plain() -> float:
        rows = torch.from_numpy(x).to(DEVICE)
        centroids = rows[:1024].clone()
        for _ in range(21):
            distances, nearest = torch.cdist(rows, centroids).min(1)
            sums = torch.zeros_like(centroids).index_add_(0, nearest, rows)
            centroids = sums / nearest.bincount(minlength=1024).clamp(min=1)[:, None]
        return distances.square().mean().item()

    yield compare(
        f"K-means, {len(x):,} × 128, k = 1,024, 20 steps",
        lambda: thetalab.KMeans(**options).fit(x),
        lambda: cluster.KMeans(**options).fit(x),
        plain,
        lambda model: model.inertia_ / len(x),
        "J",
    )


@workload
def gpu_pca() -> Iterator[Row]:
    x, _ = generated(500_000, 1000, 10)

    def plain() -> float:
        variances = torch.linalg.eigh(torch.from_numpy(x).to(DEVICE).T.cov()).eigenvalues
        return float(variances[-50:].sum() / variances.sum())

    yield compare(
        f"PCA, {len(x):,} × 1,000, 50 components",
        lambda: thetalab.PCA(50).fit(x),
        lambda: decomposition.PCA(50).fit(x),
        plain,
        lambda model: model.explained_variance_ratio_.sum(),
        "variance kept",
    )
