"""J over two parameters, and the paths across it, against the formulas in NumPy."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from thetalab import LinearRegression, tasks
from thetalab.data import DataOptions
from thetalab.data.dataset import dataset_of
from thetalab.data.readers.arrays import from_array
from thetalab.diagnostics.descent import landscapes
from thetalab.features import FeatureOptions
from thetalab.optim import OptimizerOptions

X = np.random.default_rng(0).uniform(2, 6, (12, 1))
Y = 1 + 2 * X[:, 0] + np.sin(5 * X[:, 0])
A, RATE, PASSES = np.c_[np.ones(12), X], 0.02, 3


@pytest.fixture(scope="module")
def planes():
    dataset = dataset_of(from_array("X", X, Y), DataOptions(split=[1, 0, 0]), "number", 0)
    job = tasks.Job(
        "linear", {}, OptimizerOptions(max_iter=PASSES), features=FeatureOptions("none")
    )
    task = tasks.task_named("regression")
    return landscapes(task, job, dataset, ["full_batch", "sgd"], [RATE, 5])


def test_the_surface_is_j_before_and_after_scaling(planes):
    scaled = np.c_[np.ones(12), (X - X.mean()) / X.std()]
    for plane, a in zip(planes, (A, scaled), strict=True):
        thetas = np.dstack(np.meshgrid(*plane.grid))
        np.testing.assert_allclose(plane.costs, ((thetas @ a.T - Y) ** 2).mean(2) / 2)
        np.testing.assert_allclose(plane.minimum, np.linalg.lstsq(a, Y)[0])
        assert plane.names == ["bias", "weight"]


def test_the_full_batch_path_is_the_lectures_update(planes):
    steps = [np.zeros(2)]
    for _ in range(PASSES):
        steps.append(steps[-1] - RATE * A.T @ (A @ steps[-1] - Y) / 12)
    np.testing.assert_allclose(planes[0].routes[0].points, steps)


def test_the_stochastic_path_has_each_rows_update_and_ends_where_sgd_does(planes):
    points = planes[0].routes[2].points
    assert len(points) == 1 + 12 * PASSES
    for before, after in pairwise(points):
        by_each_row = before - RATE * (A @ before - Y)[:, None] * A
        assert abs(by_each_row - after).sum(1).min() < 1e-10
    plain = LinearRegression(optimizer="sgd", lr=RATE, max_iter=PASSES, tol=0).fit(X, Y)
    np.testing.assert_allclose(points[-1], [plain.intercept_, *plain.coef_])


def test_a_runaway_does_not_stretch_the_map_and_the_other_scale_finds_its_own_rates(planes):
    assert [route.diverged for route in planes[0].routes] == [False, True] * 2
    assert abs(planes[0].grid).max() < 10
    assert [route.diverged for route in planes[1].routes] == [False] * 2


def test_descent_draws_the_paths_of_a_model_with_two_parameters(cli):
    line = "descent descent.optimizers=full_batch descent.passes=2"
    done = cli(f"{line} experiment=course/ex1 descent.rates=auto out=line")
    assert "generated data" in done.out
    assert "<h2>Paths" in Path("line/descent.html").read_text("utf-8")
    descents = json.loads(Path("line/descent.json").read_text())["descents"]
    assert len({descent["lr"] for descent in descents}) == 8

    cli(f"{line} experiment=course/ex2 out=plane")
    assert "<h2>Paths" not in Path("plane/descent.html").read_text("utf-8")
