"""Every feature through each interface, on generated rows and on a tenth of them.

Look for a cost that grows faster than the rows, or that is out of line with the fit's.
"""

import io
import tempfile
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import cluster, decomposition, ensemble, linear_model, neural_network, svm

import thetalab
from benchmarks.harness import Row, measure, watched, workload
from thetalab.cli.launch import execute

NUMBERS = [f"x{j}" for j in range(12)]
TABLE = [*NUMBERS, "shop", "region"]
#: The rows, the columns with any target last, the options of `train`, and those of each `predict`.
RUNS: dict[str, tuple[int, list[str], str, *tuple[str, ...]]] = {
    "linear": (200_000, [*TABLE, "amount"], "model=linear", "", "interval=0.9", "reasons=3"),
    "logistic": (200_000, [*TABLE, "label"], "model=logistic", "", "reasons=3"),
    "Poisson": (100_000, [*TABLE, "count"], "model=linear model.distribution=poisson", ""),
    "lasso": (100_000, [*TABLE, "amount"], "model=linear model.l1=1000", ""),
    "Gaussian SVM": (10_000, [*TABLE, "label"], "model=svm model.kernel=gaussian", ""),
    "MLP": (5_000, [*TABLE, "label"], "model=mlp", ""),
    "auto": (2_000, [*TABLE, "amount"], "model=auto", ""),
    "k-means": (100_000, TABLE, "model=kmeans", ""),
    "PCA": (200_000, TABLE, "model=pca", ""),
    "anomaly": (200_000, TABLE, "model=anomaly", ""),
    "recommender": (100_000, ["user", "item", "rating"], "model=collaborative", ""),
    "text": (50_000, ["review", "label"], "model=logistic", "", "reasons=3"),
    "forecast": (100_000, ["day", "shop", "amount"], "model=linear data.time=day", "interval=0.9"),
}
TARGETS = ("amount", "label", "count")
#: The rows, the target, our estimator and scikit-learn's.
ESTIMATORS: dict[str, tuple[int, str, Callable[[], Any], Callable[[], Any]]] = {
    "linear": (500_000, "amount", thetalab.LinearRegression, linear_model.LinearRegression),
    "logistic": (500_000, "label", thetalab.LogisticRegression, linear_model.LogisticRegression),
    "Poisson": (
        500_000,
        "count",
        partial(thetalab.LinearRegression, distribution="poisson"),
        partial(linear_model.PoissonRegressor, alpha=0),
    ),
    "lasso": (
        500_000,
        "amount",
        partial(thetalab.LinearRegression, l1=5000),
        partial(linear_model.Lasso, 0.01),
    ),
    "Gaussian SVM": (10_000, "label", partial(thetalab.SVM, kernel="gaussian"), svm.SVC),
    "MLP": (
        10_000,
        "label",
        thetalab.MLPClassifier,
        partial(neural_network.MLPClassifier, early_stopping=True, random_state=0),
    ),
    "k-means": (
        500_000,
        "label",
        partial(thetalab.KMeans, n_init=1),
        partial(cluster.KMeans, n_init=1, tol=0, random_state=0),
    ),
    "PCA": (500_000, "label", partial(thetalab.PCA, 5), partial(decomposition.PCA, 5)),
    "anomaly": (500_000, "label", thetalab.GaussianAnomalyDetector, ensemble.IsolationForest),
}


@cache
def generated(m: int) -> pd.DataFrame:
    """Correlated numbers in five groups, categories, dates, text, ratings, and three targets."""
    random = np.random.default_rng(0)
    mixture, centres, slopes = (random.normal(size=s) for s in ((12, 12), (5, 12), 12))
    x = random.normal(size=(m, 12)) @ mixture / 4 + centres[random.integers(5, size=m)] / 2
    shop, user, item = (random.integers(n, size=m) for n in (30, m // 40, m // 100))
    signal = x @ slopes / 3 + np.sin(2 * x[:, 0]) * x[:, 1] + np.cos(shop) / 2
    noisy = signal + random.normal(size=m) / 2
    words = 2 * (random.zipf(1.3, (m, 12)) % 5000) + (noisy[:, None] > random.normal(0, 4, (m, 12)))
    return pd.DataFrame(x.round(4), columns=NUMBERS).assign(
        shop=[f"shop {number}" for number in shop],
        region=random.choice(["north", "south", "east", "west"], m),
        day=np.datetime64("2020-01-01") + np.sort(random.integers(1500, size=m)),
        review=[" ".join(f"w{word:x}" for word in row) for row in words.tolist()],
        user=user,
        item=item,
        rating=(3 + 2 * np.sin(user) * np.cos(item) + noisy / 3).round().clip(1, 5),
        amount=noisy.round(3),
        label=np.where(noisy > 0, "yes", "no"),
        count=random.poisson(np.exp(np.tanh(signal))),
    )


def grown(work: str, step: Callable[[int], Any], m: int) -> Row:
    with redirect_stdout(io.StringIO()):
        tenth, whole = (measure(partial(step, rows)) for rows in (m // 10, m))
    return Row(f"{work}, {m:,} rows", whole, tenth=tenth)


def runs(folder: Path, name: str) -> Iterator[Row]:
    m, columns, options, *predictions = RUNS[name]
    target = columns[-1] if columns[-1] in TARGETS else None
    for size in (m // 10, m):
        generated(size)[columns].to_csv(folder / f"{size}.csv", index=False)

    def train(size: int) -> None:
        out = str(folder / str(size))
        thetalab.train(f"{out}.csv", *options.split(), target=target, out=out, device="cpu")

    def use(line: str, size: int) -> None:
        command, *rest = line.split()
        run = folder / str(size)
        execute(command, [f"run={run}", f"data.path={run}.csv", "device=cpu", *rest])

    yield grown(f"{name}: `thetalab.train`", train, m)
    for extra in predictions:
        line = f"predict {extra}".strip()
        yield grown(f"{name}: `{line}`", partial(use, f"{line} out={folder / 'out.csv'}"), m)
    yield grown(f"{name}: `evaluate`", partial(use, "evaluate"), m)


def estimators(name: str) -> Iterator[Row]:
    m, target, *makers = ESTIMATORS[name]
    x, y = np.ascontiguousarray(generated(m)[NUMBERS]), np.array(generated(m)[target].tolist())
    ours, peer = (make() for make in makers)
    ours.set_params(device="cpu")

    def call(method: str, estimator: Any, size: int) -> None:
        getattr(estimator, method)(*(x[:size], y[:size])[: 1 + (method == "fit")])

    for method in ("fit", "predict" if hasattr(ours, "predict") else "transform"):
        row = grown(f"{name}: the estimator's `{method}`", partial(call, method, ours), m)
        row.peers = {"scikit-learn": measure(partial(call, method, peer, m))}
        yield row


def commands(folder: Path, m: int = 10_000) -> Iterator[Row]:
    """Whole processes, with their imports."""
    generated(m)[[*TABLE, "label"]].to_csv(table := folder / "table.csv", index=False)
    data, run = f"data.path={table} device=cpu", folder / "run"
    for line in (
        f"train {data} data.target=label out={run}",
        f"predict {data} run={run} out={run}.csv",
        f"evaluate {data} run={run}",
        f"select {data} data.target=label model.l2=0.1,1,10,100 out={folder / 'best'}",
        f"export run={run} out={run}.onnx",
        f"online device=cpu data.target=label out={folder / 'live'}",
    ):
        with table.open() as lines:
            timing = watched(["-m", "thetalab", *line.split()], lines)
        yield Row(f"`thetalab {line.split()[0]}`, logistic, {m:,} rows", timing)


@workload
def survey() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as root:
        with redirect_stdout(io.StringIO()):  # the first run pays for the imports
            thetalab.train(data="breast_cancer", out=f"{root}/first", device="cpu")
        for name in RUNS:
            yield from runs(Path(tempfile.mkdtemp(dir=root)), name)
        for name in ESTIMATORS:
            yield from estimators(name)
        yield from commands(Path(root))
    generated.cache_clear()
