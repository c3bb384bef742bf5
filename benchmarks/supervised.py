"""Linear, logistic and neural models."""

import logging
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from scipy.special import logsumexp
from sklearn import datasets, neural_network
from sklearn.preprocessing import scale

from benchmarks.datasets import fashion_mnist
from benchmarks.harness import Row, contest, peer_classes, workload
from thetalab import LogisticRegression, MLPClassifier
from thetalab.models import Logistic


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
    x, y = datasets.load_breast_cancer(return_X_y=True)
    yield race_logistic("Logistic, breast cancer", scale(x), y, 21, solver="lbfgs", tol=1e-6)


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


class StepPerRow(LightningModule):
    def __init__(self, m: int) -> None:
        super().__init__()
        self.model, self.m = Logistic(20).double(), m

    def training_step(self, row: Any) -> torch.Tensor:
        return self.model.loss(*row).sum() + self.model.penalty() / self.m

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.01)


@workload
def sgd() -> Iterator[Row]:
    x, y = datasets.make_classification(5000, 20, random_state=0)
    rows = list(zip(torch.tensor(x).split(1), torch.tensor(y).split(1), strict=True))

    def run_peer() -> float:
        module = StepPerRow(len(x))
        trainer = Trainer(accelerator="cpu", max_epochs=1, barebones=True)
        trainer.fit(module, (row for row in rows))
        return module.model.objective(torch.tensor(x), torch.tensor(y)).item()

    def run_ours() -> float:
        model = LogisticRegression(optimizer="sgd", lr=0.01, max_iter=1, tol=0, device="cpu")
        return model.fit(x, y).result_.objective

    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        peers = {"a Lightning step per row": run_peer}
        row = contest("sgd, 5,000 updates of one row", run_ours, peers, "J {:.3f}".format)
    yield row
