"""Model selection."""

import contextlib
import io
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from benchmarks.datasets import fashion_mnist
from benchmarks.harness import Row, measure, race, workload
from thetalab.cli import train
from thetalab.cli.launch import launch
from thetalab.data import DataOptions
from thetalab.diagnostics.selection import select
from thetalab.diagnostics.study import Study, k_folds
from thetalab.tasks import Job


def race_grid(
    work: str, data: DataOptions, smallest: float, tol: float, repeats: int, n_folds: int = 5
) -> Row:
    """Both sides get the same folds, and neither refits the winner. Ours also reads the data.

    The peer has its quickest solver and a process on each core. Its `tol` is the loosest power
    of 100 that brings J within about 0.1% of the optimum.
    """
    job, grid = Job("logistic", data=data, device="cpu"), [smallest * 2**k for k in range(12)]
    study = Study(job)
    x, y = study.pool.x, study.pool.y
    folds = [(split.train, split.val) for split in k_folds(study, n_folds, job.seed)]

    def score(model: Any, x_val: np.ndarray, y_val: np.ndarray) -> dict[str, float]:
        rows = next(train for train, val in folds if np.array_equal(y[val], y_val))
        h = model.decision_function(x[rows]).astype(float)
        loss = (logsumexp(h, axis=1) - h[np.arange(len(rows)), y[rows]]).sum()
        penalty = np.square(model.coef_, dtype=float).sum() / model.C / 2
        return {"accuracy": model.score(x_val, y_val), "J": (loss + penalty) / len(rows)}

    def peer_search(values: list[float], cv: Any) -> Any:
        model = LogisticRegression(solver="newton-cg", tol=tol, max_iter=1000)
        costs = {"C": [1 / l2 for l2 in values]}
        return GridSearchCV(model, costs, scoring=score, cv=cv, refit=False, n_jobs=-1).fit(x, y)

    select(
        Job("logistic", device="cpu"), {"model.l2": grid[-3:]}
    )  # imports, and the peer's workers
    peer_search(grid[-2:], folds[:1])
    ours, peer = race(
        lambda: select(job, {"model.l2": grid}, n_folds),
        lambda: peer_search(grid, folds),
        repeats=repeats,
    )
    trials = sorted(ours.value.trials, key=lambda trial: trial.changes["model.l2"])
    assert all(fit.result.status == "converged" for trial in trials for fit in trial.fits)
    results = peer.value.cv_results_
    excess = np.array([trial.objective for trial in trials]) / results["mean_test_J"] - 1
    best = results["mean_test_accuracy"].argmax()
    winner = ours.value.winner
    ours.value = (
        f"λ {winner.changes['model.l2']:g}, accuracy {1 - winner.val_error:.4f}, "
        f"J at most {excess.max():+.0e} of the peer's"
    )
    peer.value = f"λ {grid[best]:g}, accuracy {results['mean_test_accuracy'][best]:.4f}"
    peer.megabytes = math.nan  # its workers are other processes
    return Row(work, ours, {"scikit-learn `GridSearchCV`": peer}, str)


@workload
def selection_digits() -> Iterator[Row]:
    yield race_grid("12 λ × 5 folds, digits", DataOptions(split=[1, 0, 0]), 0.01, 1e-6, 3)


@workload
def selection_fashion() -> Iterator[Row]:
    x, y, _, _ = fashion_mnist()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fashion.npz")
        np.savez(path, X=(255 * x[:10_000]).round().astype("u1").reshape(-1, 28, 28), y=y[:10_000])
        data = DataOptions(path=str(path), split=[1, 0, 0])
        yield race_grid("12 λ × 5 folds, 10,000 Fashion-MNIST rows", data, 0.25, 1e-4, 1)


@workload
def multirun_memory() -> Iterator[Row]:
    resident, plain = [], train.main

    def watched(settings: Any) -> Path:
        resident.append(psutil.Process().memory_info().rss / 1e6)
        return plain(settings)

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        line = ["-m", "data=breast_cancer", "model.l2=range(1,51)", "device=cpu", f"out={folder}"]
        train.main = watched
        try:
            timing = measure(lambda: launch("train", line))
        finally:
            train.main = plain
    sizes = ", ".join(f"{resident[job] - resident[5]:+.0f}" for job in (25, 49))
    yield Row("Multirun of 50 jobs", timing, quality=lambda _: f"{sizes} MB from job 5 to 25, 49")
