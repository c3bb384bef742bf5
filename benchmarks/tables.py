"""The default network, the trees and model=auto on tables, against CatBoost and LightGBM.

Every fifth row is a test row. The error is log loss for classes, and RMSE for numbers. Each
contestant is timed from reading the files to scoring the test rows.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks.harness import Row, Skip, Timing, contest, reference_data, workload
from thetalab import tasks
from thetalab.data import DataOptions

#: By table: its target, and whether that holds classes.
SUITE = {
    "titanic": ("Survived", True),
    "concrete": ("strength", False),
    "juice": ("Purchase", True),
    "insurance": ("charges", False),
    "house": ("SalePrice", False),
    "diamond": ("Price", False),
    "satellite": ("Class", True),
    "bike": ("cnt", False),
    "telescope": ("Class", True),
    "credit": ("default", True),
    "bank": ("deposit", True),
}
LARGE = 5000  # rows


def ours(model: str, train: Path, test: Path, target: str, has_classes: bool) -> float:
    """What `thetalab train` fits."""
    job = tasks.Job(model, data=DataOptions(path=str(train), test_path=str(test), target=target))
    name, dataset = tasks.load(job)
    task = tasks.task_named(name)
    metrics = task.metrics(task.train(job, dataset).pipeline, dataset.parts["test"])
    return metrics["log_loss" if has_classes else "rmse"]


def boosted(library: str, train: Path, test: Path, target: str, has_classes: bool) -> float:
    x = pd.concat([pd.read_csv(train), pd.read_csv(test)], keys=["train", "test"])
    y = x.pop(target)
    x.columns = [f"x{index}" for index in range(x.shape[1])]  # LightGBM refuses some names
    words = list(x.select_dtypes(exclude="number"))
    x[words] = x[words].fillna("").astype(str if library == "CatBoost" else "category")
    prefix, options = {
        "CatBoost": (
            "CatBoost",
            {"cat_features": words, "verbose": 0, "allow_writing_files": False},
        ),
        "LightGBM": ("LGBM", {"verbose": -1}),
    }[library]
    kind = prefix + ("Classifier" if has_classes else "Regressor")
    model = getattr(import_module(library.lower()), kind)(**options)
    model.fit(x.loc["train"], y.loc["train"])
    if has_classes:
        return log_loss(y.loc["test"], model.predict_proba(x.loc["test"]))
    return root_mean_squared_error(y.loc["test"], model.predict(x.loc["test"]))


def mean_row(work: str, rows: Sequence[Row], peer: str) -> Row:
    """Geometric means of the times, and of each error divided by CatBoost's."""

    def mean(of: Callable[[Row], Timing]) -> Timing:
        seconds = geometric_mean(of(row).seconds for row in rows)
        error = geometric_mean(of(row).value / row.peers["CatBoost"].value for row in rows)
        return Timing([seconds], max(of(row).megabytes for row in rows), error)

    peers = {peer: mean(lambda row: row.peers[peer])}
    return Row(work, mean(lambda row: row.ours), peers, "error {:.3f} of CatBoost's".format)


def long_table(rows: int, columns: int, has_classes: bool = True) -> pd.DataFrame:
    """Numbers, some of them skewed, rounded or of no use, and a noisy target `y`."""
    random = np.random.default_rng(0)
    z = random.normal(size=(rows, columns)) + 0.5 * random.normal(size=(rows, 1))
    a, b, c, d, e, f, g, h = z[:, :8].T
    signal = np.sin(2 * a) + b * np.tanh(c) + (d > 0.5) * (e < 0) + np.abs(f - g) - h / 2 - 1.3
    z[:, 1::4], z[:, 2::4] = np.exp(z[:, 1::4]), (4 * z[:, 2::4]).round()
    y = signal + random.logistic(size=rows) / 2
    table = pd.DataFrame(z.round(4)).add_prefix("x")
    return table.assign(y=np.where(y > 0, "yes", "no") if has_classes else y.round(4))


def table_row(
    name: str, cells: pd.DataFrame, target: str, has_classes: bool, model: str, peers: Sequence[str]
) -> Row:
    if not all(find_spec(library.lower()) for library in peers):
        raise Skip("install the bench extra, for CatBoost and LightGBM")
    for module in ("catboost", "lightgbm", "thetalab.training.fit"):  # no import is timed
        import_module(module)
    is_test = np.arange(len(cells)) % 5 == 4
    with tempfile.TemporaryDirectory() as folder:
        cells[~is_test].to_csv(train := Path(folder, "train.csv"), index=False)
        cells[is_test].to_csv(test := Path(folder, "test.csv"), index=False)
        problem = train, test, target, has_classes
        return contest(
            f"{name}, {len(cells):,} × {cells.shape[1] - 1}",
            partial(ours, model, *problem),
            {library: partial(boosted, library, *problem) for library in peers},
            ("log loss {:.4f}" if has_classes else "RMSE {:,.5g}").format,
            repeats=3 if model == "mlp" and len(cells) < 18_000 else 1,
        )


@workload
def tables_long() -> Iterator[Row]:
    for has_classes in (True, False):
        cells = long_table(150_000, 14, has_classes)
        yield table_row("Generated", cells, "y", has_classes, "mlp", ["CatBoost"])


@workload
def tables() -> Iterator[Row]:
    return over_the_suite("mlp", ("CatBoost", "LightGBM"))


@workload
def tables_auto() -> Iterator[Row]:
    return over_the_suite("auto", ("CatBoost",))


@workload
def tables_trees() -> Iterator[Row]:
    return over_the_suite("trees", ("CatBoost",))


def over_the_suite(model: str, libraries: Sequence[str]) -> Iterator[Row]:
    rows, large = [], []
    for name, (target, has_classes) in SUITE.items():
        cells = pd.read_csv(reference_data() / f"suite/{name}.csv.gz", dtype=str, na_filter=False)
        row = table_row(f"`{name}`", cells, target, has_classes, model, libraries)
        rows.append(row)
        large += [row] * (len(cells) > LARGE)
        yield replace(row, peers={"CatBoost": row.peers["CatBoost"]})
    for library in libraries:
        yield mean_row(f"Geometric mean of all {len(rows)}", rows, library)
        yield mean_row(f"The same of the {len(large)} with over {LARGE:,} rows", large, library)
    worst = max(rows, key=lambda row: row.ours.value / row.peers["CatBoost"].value)
    yield mean_row(f"The worst table: {worst.work}", [worst], "CatBoost")
