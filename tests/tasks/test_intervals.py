"""predict interval=…: the conformal rank, its coverage, and when it is approximate or refused."""

import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import thetalab
from thetalab import tasks
from thetalab.data import DataOptions
from thetalab.errors import UserError
from thetalab.optim import OptimizerOptions
from thetalab.tasks.intervals import HeldOutErrors

ROWS = "model=linear data.path=rows.csv"


def drawn(m, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(m, 2)), columns=[*"ab"])
    return frame.assign(day=np.arange(m) // 4, y=np.exp(frame.a + random.standard_t(5, m) / 4))


@pytest.fixture
def rows(cli):
    drawn(1000, 0).to_csv("rows.csv", index=False)


@pytest.mark.parametrize("count", [9, 19, 200, 1000, 54_321])
def test_the_radius_is_the_conformal_rank_or_just_above_it(count):
    y = -np.random.default_rng(0).permutation(count) - 1.0
    errors = HeldOutErrors.of(["val"], 0 * y, y, y < 0, False, [])
    for percent in (1, 50, 80, 90):
        rank = -(-percent * (count + 1) // 100)
        assert rank <= errors.radius(percent / 100) <= rank + (count > 1000) * count / 1000
    with pytest.raises(UserError, match="needs 99,999 held-out rows"):
        errors.radius(0.99999)


@pytest.mark.parametrize("transform", ["null", "log"])
def test_new_rows_are_covered_at_the_level(cli, rows, transform):
    cli(
        f"train {ROWS} data.drop=day data.target_transform={transform} data.split=[.5,.5,0] out=run"
    )
    (new := drawn(5000, 1)).to_csv("new.csv", index=False)
    said = cli("predict run=run data.path=new.csv interval=0.9 out=p.csv").out
    assert "500 validation rows" in said and "approximate" not in said
    found = pd.read_csv("p.csv")
    assert list(found) == ["prediction", "lower", "upper"]
    error = math.sqrt(0.9 * 0.1 * (1 / 500 + 1 / 5000))
    assert new.y.between(found.lower, found.upper).mean() == pytest.approx(0.9, abs=2.5 * error)
    assert (found.lower > 0).all() == (transform == "log") and (found.lower >= 0).all()
    np.testing.assert_allclose(thetalab.load("run").outputs(new, 0.9)["upper"], found.upper)


@pytest.mark.parametrize(
    ("model", "options", "data", "part", "doubt"),
    [
        ("linear", {}, {"split": [0.8, 0, 0.2]}, "test", None),
        ("linear", {}, {"time": "day"}, "val test", "later rows"),
        ("linear", {}, {"group": "day"}, "val test", "not independent"),
        ("mlp", {"hidden_layer_sizes": 4}, {}, "test", None),  # it stops early by the others
        ("mlp", {"hidden_layer_sizes": 4}, {"split": [0.8, 0.2, 0]}, "val", "choose the model"),
        ("mlp", {"members": 2}, {}, "test", None),  # its members learn from validation rows
        ("mlp", {"members": 2}, {"split": [0.8, 0.2, 0]}, "val", "one member"),
    ],
)
def test_which_rows_serve_and_what_they_promise(rows, model, options, data, part, doubt):
    job = tasks.Job(
        model, options, OptimizerOptions(max_iter=1), DataOptions(path="rows.csv", **data)
    )
    name, dataset = tasks.load(job)
    errors = tasks.task_named(name).train(job, dataset).pipeline.held_out_errors
    assert errors.parts == part.split()
    assert ("approximate" in errors.promise(0.9)) == bool(doubt)
    assert (doubt or "") in errors.promise(0.9)


def test_a_selected_and_refitted_run_says_approximate(cli, rows):
    cli(f"select {ROWS} model.l2=0,1 data.split=[.8,.2,0] refit=true out=run")
    said = cli("predict run=run data.path=rows.csv interval=0.8 out=p.csv").out
    assert "approximate" in said and "choose the model" in said and "trained again" in said
    with pytest.warns(UserWarning, match="approximate"):
        thetalab.load("run").outputs(drawn(3, 1), interval=0.8)
    assert "between 0 and 1" in cli("predict run=run data.path=rows.csv interval=90 out=p", 1).err


def test_without_held_out_errors_it_is_refused(cli, rows):
    cli(f"train {ROWS} data.split=[1,0,0] out=all")
    for name in ("linear", "logistic"):
        shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1" / name, name)
    causes = {"all": "no validation or test", "linear": "earlier release", "logistic": "regression"}
    for run, cause in causes.items():
        assert cause in cli(f"predict run={run} data.path=rows.csv interval=0.9 out=p.csv", 1).err
    assert not Path("p.csv").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("bike", "cnt"),
        ("diamond", "Price"),
        ("house", "SalePrice"),
        ("concrete", "strength"),
        ("insurance", "charges"),
    ],
)
def test_the_suites_test_rows_are_covered(cli, reference_data, name, target):
    table = pd.read_csv(reference_data / f"suite/{name}.csv.gz")
    test = table[4::5]
    run = thetalab.train(table.drop(test.index), target=target, model="linear")
    found = run.outputs(test, 0.9)
    error = math.sqrt(0.9 * 0.1 * (1 / run.held_out_errors().count + 1 / len(test)))
    assert test[target].between(found["lower"], found["upper"]).mean() == pytest.approx(
        0.9, abs=2.5 * error
    )
