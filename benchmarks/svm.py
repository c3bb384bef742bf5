"""Support vector machines."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_files, make_classification
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC, LinearSVC

from benchmarks.datasets import fashion_mnist
from benchmarks.harness import Row, contest, peer_classes, reference_data, workload
from thetalab import SVM, models
from thetalab.optim import Rows
from thetalab.training.fit import fit


@workload
def svm_gaussian() -> Iterator[Row]:
    yield from gaussian(20_000, peer_classes("svm", "SVC"))


@workload
def svm_gaussian_all_rows() -> Iterator[Row]:
    """Without scikit-learn, which would take longer than all the other workloads of the SVM."""
    peers = peer_classes("svm", "SVC")
    del peers["scikit-learn"]
    yield from gaussian(60_000, peers)


@workload
def svm_gaussian_many_rows() -> Iterator[Row]:
    """It takes a while, so it shows the progress bar that `thetalab train` has in a terminal."""
    x, y = make_classification(200_000, 30, n_informative=10, random_state=0)
    x, gamma = x.astype(np.float32), 1 / (x.shape[1] * float(x.var()))

    def ours(m: int) -> int:
        model = models.SVM(x.shape[1], 2, kernel="gaussian", gamma=gamma)
        with redirect_stdout(sys.stderr):
            shown = {"enable_progress_bar": True}
            result = fit(model, Rows.of(x[:m], y[:m]), device="cpu", trainer=shown)
        assert result.status == "converged", result.message
        return len(model.support)

    def theirs(peer: Any) -> int:
        return len(peer(gamma=gamma).fit(x, y).support_)

    classes = peer_classes("svm", "SVC")
    del classes["scikit-learn"]
    yield contest(
        f"Gaussian SVM, {len(x):,} × 30, C = 1",
        partial(ours, len(x)),
        {title: partial(theirs, peer) for title, peer in classes.items()},
        "{:,} support vectors".format,
        partial(ours, len(x) // 10),
    )


@workload
def svm_gaussian_large_c() -> Iterator[Row]:
    """Noisy labels leave thousands of support vectors free, between 0 and C."""
    classes = peer_classes("svm", "SVC")
    del classes["scikit-learn"]
    yield from (noisy(features, classes) for features in (10, 30))


@workload
def svm_linear() -> Iterator[Row]:
    x, y, x_test, y_test = load_svmlight_files(
        [reference_data() / "libsvm" / name for name in ("a9a", "a9a.t")]
    )
    # libsvm and liblinear take 32-bit indices only.
    x, x_test = (sparse.csr_matrix(part.toarray()) for part in (x, x_test))

    def objective(model: Any) -> str:
        theta = sparse.csr_matrix(model.coef_).toarray()[0]
        hinge = np.maximum(0, 1 - y * (x @ theta + model.intercept_))
        return f"objective {hinge.sum() + theta @ theta / 2:.2f}, {model.score(x_test, y_test):.2%}"

    liblinear = LinearSVC(loss="hinge", max_iter=10**6, random_state=0)
    yield contest(
        "Linear SVM, a9a, C = 1",
        lambda: SVM(device="cpu").fit(x, y),
        {
            "scikit-learn `SVC`": lambda: SVC(kernel="linear").fit(x, y),
            "liblinear, to its tolerance": lambda: liblinear.fit(x, y),
        },
        objective,
        lambda: SVM(device="cpu").fit(x[: len(y) // 10], y[: len(y) // 10]),
        repeats=9,
    )
    yield contest(
        "The same, with our `tol` at the 2e-5 by which liblinear misses the optimum",
        lambda: SVM(tol=2e-5, device="cpu").fit(x, y),
        {"liblinear, to its tolerance": lambda: liblinear.fit(x, y)},
        objective,
        repeats=9,
    )


def noisy(features: int, classes: dict[str, Any]) -> Row:
    x, y = make_classification(
        20_000, features, n_informative=features // 2, flip_y=0.2, random_state=0
    )
    x, gamma = x.astype(np.float32), 1 / (features * float(x.var()))

    def objective(model: Any) -> str:
        a = model.module_.weight.detach().numpy() if isinstance(model, SVM) else model.dual_coef_
        a, support, wide = a[0].astype(float), model.support_, x.astype(float)
        blocks = np.array_split(wide, 40)
        sums = np.concatenate([rbf_kernel(part, wide[support], gamma=gamma) @ a for part in blocks])
        hinge = np.maximum(0, 1 - (2 * y - 1) * (sums + model.intercept_))
        return f"objective {100 * hinge.sum() + a @ sums[support] / 2:,.0f}"

    ours = SVM(100, kernel="gaussian", gamma=gamma, device="cpu")
    return contest(
        f"Gaussian SVM, {len(x):,} × {features} noisy rows, C = 100",
        partial(ours.fit, x, y),
        {title: partial(peer(C=100, gamma=gamma).fit, x, y) for title, peer in classes.items()},
        objective,
        partial(ours.fit, x[: len(x) // 10], y[: len(x) // 10]),
    )


def gaussian(rows: int, classes: dict[str, Any]) -> Iterator[Row]:
    x, y, x_test, y_test = fashion_mnist()
    x, y = x[:rows], y[:rows]
    gamma = 1 / (x.shape[1] * float(x.var()))
    ours = SVM(10, kernel="gaussian", gamma=gamma, device="cpu")
    peers = {title: peer(C=10, gamma=gamma) for title, peer in classes.items()}
    yield contest(
        f"Gaussian SVM, {rows:,} Fashion-MNIST rows, C = 10",
        partial(ours.fit, x, y),
        {title: partial(peer.fit, x, y) for title, peer in peers.items()},
        lambda model: f"{len(model.support_):,} support vectors",
        partial(ours.fit, x[: rows // 10], y[: rows // 10]),
    )
    yield contest(
        "Its predictions for 10,000 rows",
        partial(ours.predict, x_test),
        {title: partial(peer.predict, x_test) for title, peer in peers.items()},
        lambda guesses: f"accuracy {np.mean(guesses == y_test):.2%}",
        partial(ours.predict, x_test[:1000]),
    )
