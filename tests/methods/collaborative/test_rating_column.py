"""Which third columns are taken for ratings."""

import numpy as np
import pandas as pd
import pytest

from thetalab.data import DataOptions
from thetalab.errors import UserError
from thetalab.methods.collaborative.data.dataset import load_ratings

N = 400
_random = np.random.default_rng(0)
USERS = _random.integers(30, size=N // 5).repeat(5)
ITEMS = _random.integers(60, size=N)
STARS = _random.integers(1, 6, N)
ORDERS = np.arange(N) // 5

OTHERS = {
    "order id": 5000 + ORDERS,
    "small order id": ORDERS,
    "shuffled order id": _random.permutation(N // 5)[ORDERS],
    "invoice with cancellations": [f"{'C' * (n % 50 == 7)}{536000 + n}" for n in ORDERS.tolist()],
    "row number": np.arange(N),
    "each user's counter": pd.Series(USERS).groupby(USERS).cumcount(),
    "timestamp": _random.integers(1_600_000_000, 1_700_000_000, N),
    "time of day": [f"0:{n % 60:02}" for n in _random.permutation(N)],
    "hour": _random.integers(24, size=N),
    "item's price": _random.uniform(1, 5, 60).round(2)[ITEMS],
    "changing price": _random.uniform(1, 99, N).round(2),
    "price with a symbol": [f"${n}" for n in STARS],
    "quantity": _random.geometric(0.5, N),
    "user's branch": _random.integers(1, 6, 30)[USERS],
    "flag": STARS > 3,
    "constant with gaps": np.where(STARS > 3, 1, np.nan),
}
RATINGS = {
    "stars": STARS,
    "sorted stars": np.sort(STARS),
    "mostly fives": _random.choice([1, 2, 3, 4, 5], N, p=[0.05, 0.03, 0.07, 0.15, 0.7]),
    "halves": _random.integers(1, 11, N) / 2,
    "thumbs": _random.integers(2, size=N),
    "slider": _random.uniform(-10, 10, N).round(2),
    "out of 20": _random.integers(21, size=N),
    "out of 100": _random.normal(65, 15, N).clip(0, 100).round().astype(int),
    "by user and item": (3 + np.sin(USERS) + np.cos(ITEMS)).round(),
}


@pytest.fixture
def load(tmp_path):
    def read(name, cells, **options):
        frame = pd.DataFrame({"user": USERS, "item": ITEMS, name or "third": cells})
        frame.to_csv(path := tmp_path / "rows.csv", index=False, header=bool(name))
        given = {"path": str(path), "split": [1, 0, 0], "header": None if name else False}
        return load_ratings(DataOptions(**given | options), seed=0)

    return read


def is_log_of_every_row(dataset):
    return dataset.encoder.target is None and dataset.parts["train"].y.sum() == N


@pytest.mark.parametrize("name", ["wert", None])
def test_values_tell_ratings_from_other_numbers(load, name):
    assert [k for k, cells in OTHERS.items() if not is_log_of_every_row(load(name, cells))] == []
    assert [k for k, cells in RATINGS.items() if not load(name, cells).encoder.target] == []


def test_names_tell_where_values_cannot(load):
    for name in ("order_id", "InvoiceNo", "rating_id", "price_usd", "Quantity", "basket"):
        assert is_log_of_every_row(load(name, STARS)), name
    for name in ("order_satisfaction", "no_of_stars", "enjoyment"):
        assert load(name, STARS).encoder.target == name
    assert load("order_id", STARS, target="order_id").encoder.target == "order_id"
    assert load("score", STARS, weight="score").encoder.target is None


@pytest.mark.parametrize("options", [{}, {"target": "rating"}])
def test_a_column_that_says_nothing_leaves_a_log(load, options):
    for cells in (1, True, np.where(STARS > 3, "Yes", "y"), np.where(STARS > 3, "buy", "")):
        assert is_log_of_every_row(load("rating", cells, **options))
    assert options or is_log_of_every_row(load("rating", ""))


def test_yes_and_no_are_ratings_where_they_answer_the_item(load):
    last = pd.Series(STARS > 3, [USERS, ITEMS]).groupby(level=[0, 1]).last()
    for name, options in (("is_liked", {}), ("ok", {"target": "ok"})):
        dataset = load(name, np.where(STARS > 3, "yes", "no"), **options)
        assert dataset.parts["train"].y.sum() == last.sum() and dataset.encoder.target == name


def test_faults_in_ratings_are_still_reported(load):
    with pytest.raises(UserError, match="'four'"):
        load("enjoyment", [*STARS[1:], "four"])
    with pytest.raises(UserError, match=r"holds words.*data\.drop"):
        load("rating", np.where(STARS > 3, "good", "bad"))
