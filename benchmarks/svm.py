"""The support vector machine against libsvm, liblinear and Intel's extension."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np

from benchmarks.datasets import fashion_mnist
from benchmarks.harness import Row, Skip, Timing, measure, race, reference_data, workload
from thetalab import SVM

INTEL = "scikit-learn-intelex SVC"


@workload
def svm_gaussian() -> Iterator[Row]:
    from sklearn.svm import SVC

    yield from _gaussian(20_000, SVC, "scikit-learn SVC", repeats=1)


@workload
def svm_gaussian_intel() -> Iterator[Row]:
    yield from _gaussian(20_000, _intel_svc(), INTEL, repeats=3)


@workload
def svm_gaussian_all_rows() -> Iterator[Row]:
    yield from _gaussian(60_000, _intel_svc(), INTEL, repeats=1)


@workload
def svm_linear() -> Iterator[Row]:
    from scipy import sparse
    from sklearn.datasets import load_svmlight_files
    from sklearn.svm import SVC, LinearSVC

    x, y, x_test, y_test = load_svmlight_files(
        [reference_data() / "libsvm" / name for name in ("a9a", "a9a.t")]
    )
    # libsvm and liblinear take 32-bit indices only.
    x, x_test = (sparse.csr_matrix(part.toarray()) for part in (x, x_test))

    def quality(*fits: Timing) -> str:
        objectives, accuracies = [], []
        for fit in fits:
            theta = sparse.csr_matrix(fit.value.coef_).toarray()[0]
            hinge = np.maximum(0, 1 - y * (x @ theta + fit.value.intercept_))
            objectives.append(f"{hinge.sum() + theta @ theta / 2:.2f}")
            accuracies.append(f"{fit.value.score(x_test, y_test):.2%}")
        return f"objective {' vs '.join(objectives)}, accuracy {' vs '.join(accuracies)}"

    SVM(device="cpu").fit(x[:200], y[:200])  # the first fit in a process imports more of torch
    ours, liblinear = race(
        lambda: SVM(device="cpu").fit(x, y),
        lambda: LinearSVC(loss="hinge", max_iter=10**6, random_state=0).fit(x, y),
        repeats=5,
    )
    work = "Linear SVM, a9a, C = 1"
    yield Row(work, ours, liblinear, "liblinear, run to its tolerance", quality(ours, liblinear))
    (capped,) = race(lambda: LinearSVC(loss="hinge", random_state=0).fit(x, y), repeats=5)
    yield Row(work, ours, capped, "liblinear, stopped at its 1,000 passes", quality(ours, capped))
    libsvm = measure(lambda: SVC(kernel="linear").fit(x, y))
    yield Row(work, ours, libsvm, "scikit-learn SVC", quality(ours, libsvm))


def _gaussian(rows: int, peer_class: Any, peer_name: str, repeats: int) -> Iterator[Row]:
    x, y, x_test, y_test = fashion_mnist()
    x, y = x[:rows], y[:rows]
    gamma = 1 / (x.shape[1] * float(x.var()))
    models = SVM(10, kernel="gaussian", gamma=gamma, device="cpu"), peer_class(C=10, gamma=gamma)
    for model in models:
        model.fit(x[:200], y[:200])
    fits = race(*(lambda model=model: model.fit(x, y) for model in models), repeats=repeats)
    guesses = race(
        *(lambda model=model: model.predict(x_test) for model in models), repeats=repeats
    )
    accuracy = "accuracy " + " vs ".join(f"{np.mean(g.value == y_test):.2%}" for g in guesses)
    work = f"Gaussian SVM, {rows:,} Fashion-MNIST rows, C = 10"
    yield Row(f"{work}: fit", *fits, peer_name, f"{accuracy}, gap {models[0].result_.gap:.0e}")
    yield Row(f"{work}: predict 10,000 rows", *guesses, peer_name, accuracy)


def _intel_svc() -> Any:
    if not find_spec("sklearnex"):
        raise Skip("install scikit-learn-intelex")
    from sklearnex.svm import SVC

    return SVC
