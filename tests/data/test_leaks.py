"""Columns that give the target away are named, and strong honest ones are not."""

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets

from thetalab.data import DataOptions, load_dataset


@pytest.fixture
def named(tmp_path):
    def run(frame, kind="class", seed=0):
        frame.to_csv(path := tmp_path / "rows.csv", index=False)
        notes = load_dataset(DataOptions(path=path, target="y"), kind, seed).notes
        return [note.split("'")[1] for note in notes if "gives the target" in note]

    return run


def sentences(random, count):
    return np.array([" ".join(f"w{j}" for j in random.zipf(1.3, 8) % 500) for _ in range(count)])


def size(y, r):
    return y + r.random(len(y))


OF_CLASSES = {
    "category": lambda y, r: [f"reason {k}-{r.integers(15)}" for k in y],
    "codes": lambda y, r: (y.max() + 1) * r.integers(12, size=len(y)) + y,
    "threshold": lambda y, r: np.exp(-size(y, r)),
    "date": lambda y, r: np.datetime64("2020-01-01") + (300 * size(y, r)).astype(int),
    "word": lambda y, r: sentences(r, len(y)) + np.array(["", " refunded", " lost"])[y],
    "empty number": lambda y, r: np.where(y == 1, np.nan, r.random(len(y))),
    "filled number": lambda y, r: np.where(y != 1, np.nan, r.random(len(y))),
    "empty category": lambda y, r: np.where(y == 1, "", r.choice([*"abc"], len(y))),
    "empty text": lambda y, r: np.where(y == 1, "", sentences(r, len(y))),
    "boolean": lambda y, r: y > 0,
}
OF_NUMBERS = {
    "units": lambda y, r: 1.8 * y + 32,
    "rounded logarithm": lambda y, r: np.log(y).round(2),
    "falling": lambda y, r: 1 / y,
    "with gaps": lambda y, r: np.where(r.random(len(y)) < 0.2, np.nan, y),
    "date": lambda y, r: np.datetime64("2020-01-01") + (300 * np.log(y)).astype(int),
}


def with_exceptions(y, share, random):
    """The targets, of which a few are another row's."""
    return np.where(random.random(len(y)) < share, random.permutation(y), y)


@pytest.mark.parametrize(
    ("rows", "shares", "exceptions"),
    [(1000, [0.7, 0.3], 0.03), (2000, [0.985, 0.015], 0), (600, [0.4, 0.3, 0.3], 0.01)],
)
def test_a_column_of_any_type_that_tells_the_class_is_named(named, rows, shares, exceptions):
    random = np.random.default_rng(0)
    y = random.choice(len(shares), rows, p=shares)
    frame = pd.DataFrame({name: make(y, random) for name, make in OF_CLASSES.items()})
    leaks = [name for name in frame if name != "boolean" or len(shares) == 2]
    frame = frame.assign(honest=y + random.normal(0, 0.3, rows), notes=sentences(random, rows))
    assert named(frame.assign(y=with_exceptions(y, exceptions, random))) == leaks


@pytest.mark.parametrize("exceptions", [0, 0.02])
def test_a_column_that_puts_a_number_in_order_is_named(named, exceptions):
    random = np.random.default_rng(0)
    y = random.lognormal(size=500)
    frame = pd.DataFrame({name: make(y, random) for name, make in OF_NUMBERS.items()})
    frame = frame.assign(honest=y * random.lognormal(0, 0.1, 500), band=np.log(y).round())
    frame["y"] = with_exceptions(y, exceptions, random)
    assert named(frame, "number") == list(OF_NUMBERS)


def test_a_tariff_is_given_away_by_its_steps_its_name_or_its_absence(named):
    random = np.random.default_rng(0)
    weight = random.uniform(0, 5, 400)
    y = np.array([0, 7.5, 3.2, 9.9, 20])[weight.astype(int)]
    frame = pd.DataFrame({"weight": weight, "plan": [f"p{int(4 * w)}" for w in weight]})
    frame = frame.assign(paid=np.where(y, random.random(400), np.nan), y=y)
    assert named(frame, "number") == ["weight", "plan", "paid"]


def test_rows_that_repeat_by_nature_and_many_classes_hide_nothing(named):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(4, size=(6000, 3))).add_prefix("x")
    y = random.integers(2, size=6000)
    assert named(frame.assign(leak=y, y=with_exceptions(y, 0.02, random))) == ["leak"]
    y = random.integers(500, size=6000)
    assert named(frame.assign(leak=random.permutation(500)[y], y=y)) == ["leak"]


@pytest.mark.parametrize("rows", [14, 30, 600])
def test_ids_and_luck_are_no_giveaways(named, rows):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(2, size=(rows, 60))).add_prefix("x")
    frame["street"] = [f"s{k}" for k in random.integers(rows, size=rows)]
    frame["patient_id"] = patient = random.integers(60, size=rows)
    frame["notes"] = sentences(random, rows)
    assert named(frame.assign(y=patient % 2)) == []


def test_copies_of_a_row_do_not_vouch_for_it(named):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.random(90), "street": [f"s{k}" for k in range(90)]})
    assert named(pd.concat([frame.assign(y=random.integers(2, size=90))] * 6)) == []


def test_strong_predictors_and_steady_growth_are_no_giveaways(named):
    iris = datasets.load_iris(as_frame=True).frame.rename(columns={"target": "y"})
    assert [named(iris, seed=seed) for seed in range(5)] == [[]] * 5
    days = pd.date_range("2020-01-01", periods=200)
    assert named(pd.DataFrame({"day": days, "y": 1.01 ** np.arange(200)}), "number") == []
