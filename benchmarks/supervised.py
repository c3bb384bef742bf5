"""Linear, logistic and neural models."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logsumexp
from sklearn import datasets, linear_model, neural_network
from sklearn.preprocessing import scale

from benchmarks.datasets import fashion_mnist
from benchmarks.harness import Row, contest, peer_classes, workload
from thetalab import LogisticRegression, MLPClassifier


def logistic_cost(model: Any, x: np.ndarray, y: np.ndarray) -> float:
    """J at λ = 1, in float64, from either library's coefficients."""
    weight = model.coef_.astype(float)
    h = x @ weight.T + model.intercept_
    h = np.column_stack([0 * h, h]) if len(weight) == 1 else h
    return ((logsumexp(h, axis=1) - h[np.arange(len(y)), y]).sum() + (weight**2).sum() / 2) / len(y)


def race_logistic(work: str, x: np.ndarray, y: np.ndarray, repeats: int, **options: Any) -> Row:
    def ours(m: int) -> Any:
        return LogisticRegression(device="cpu").fit(x[:m], y[:m])

    peers = {
        f"{title} `{options['solver']}`": partial(peer(**options).fit, x, y)
        for title, peer in peer_classes("linear_model", "LogisticRegression").items()
    }
    return contest(
        work,
        partial(ours, len(x)),
        peers,
        lambda model: f"J {logistic_cost(model, x, y):.6g}",
        partial(ours, len(x) // 10),
        repeats,
    )


@workload
def softmax() -> Iterator[Row]:
    x, y, _, _ = fashion_mnist()
    yield race_logistic("Softmax, Fashion-MNIST (188 MB)", x, y, 3, solver="newton-cg")


@workload
def small_logistic() -> Iterator[Row]:
    for name, load in ("breast cancer", datasets.load_breast_cancer), ("wine", datasets.load_wine):
        x, y = load(return_X_y=True)
        order = np.random.default_rng(0).permutation(len(y))  # a tenth must hold every class
        for tol in 1e-6, 1e-4:  # the peer's default stops short of the optimum
            work = f"Logistic, {name}, {len(y)} rows, peer's `tol` {tol:.0e}"
            yield race_logistic(work, scale(x)[order], y[order], 7, solver="lbfgs", tol=tol)


@workload
def many_classes() -> Iterator[Row]:
    random = np.random.default_rng(0)
    x = random.normal(size=(20_000, 5))
    y = (x @ random.normal(size=(5, 100)) + random.gumbel(size=(len(x), 100))).argmax(1)
    work = "Softmax, 20,000 × 5, 100 classes"
    yield race_logistic(work, x, y, 3, solver="lbfgs", tol=1e-6, max_iter=1000)


@workload
def mlp() -> Iterator[Row]:
    x, y, x_test, y_test = fashion_mnist()

    # The peer is told, at no cost to it, the first epoch at which it reaches the accuracy.
    scout, epochs = neural_network.MLPClassifier(256, random_state=0), 0
    while epochs < 40 and (not epochs or scout.score(x_test, y_test) < 0.88):
        scout.partial_fit(x, y, classes=range(10))
        epochs += 1

    def run_peer() -> Any:
        model = neural_network.MLPClassifier(256, random_state=0)
        for _ in range(epochs):
            model.partial_fit(x, y, classes=range(10))
        return model

    def ours(passes: int | None, m: int = len(x)) -> Any:
        return MLPClassifier(max_iter=passes, device="cpu").fit(x[:m], y[:m])

    fewest = next(n for n in range(1, 40) if ours(n).score(x_test, y_test) >= 0.88)
    works = {
        None: "MLP 784-256-10 to 88%, Fashion-MNIST",
        fewest: f"The same, with ours also told its fewest passes ({fewest})",
    }
    for passes, work in works.items():
        yield contest(
            work,
            partial(ours, passes),
            {f"scikit-learn {epochs} epochs": run_peer},
            lambda model: f"accuracy {model.score(x_test, y_test):.2%}",
            partial(ours, passes, 6000),
        )


@workload
def sgd() -> Iterator[Row]:
    x, y = datasets.make_classification(200_000, 20, random_state=0)

    def ours(m: int) -> Any:
        model = LogisticRegression(optimizer="sgd", lr=1e-3, max_iter=1, tol=0, device="cpu")
        return model.fit(x[:m], y[:m])

    peer = linear_model.SGDClassifier(
        "log_loss", alpha=1 / len(x), learning_rate="constant", eta0=1e-3, max_iter=1, tol=None
    )
    yield contest(
        "`sgd`, 200,000 updates of one row of 20 features",
        partial(ours, len(x)),
        {"scikit-learn `SGDClassifier`": partial(peer.set_params(random_state=0).fit, x, y)},
        lambda model: f"J {logistic_cost(model, x, y):.3f}",
        partial(ours, len(x) // 10),
    )
