"""One basket on each line, and the logs that must not be taken for such a file."""

import numpy as np
import pandas as pd
import pytest

import thetalab
from thetalab.data import DataOptions
from thetalab.errors import UserError
from thetalab.methods.collaborative.data.dataset import load_ratings


def shopping(seed, count=120, name="item {}x"):
    """Each basket holds 2 to 6 of its own aisle's 12 items. The aisle is the number modulo 5."""
    random = np.random.default_rng(seed)
    return [
        [name.format(5 * i + row % 5) for i in random.permutation(12)[: random.integers(2, 7)]]
        for row in range(count)
    ]


def saved(path, rows, separator=",", width=0):
    lines = (separator.join([*map(str, row), *[""] * (width - len(row))]) for row in rows)
    path.write_text("\n".join(lines) + "\n")
    return str(path)


def load(path):
    return load_ratings(DataOptions(path=path, split=[1, 0, 0]), seed=0)


@pytest.mark.parametrize(
    ("name", "separator", "width", "header"),
    [
        ("whole milk {}", ",", 0, None),
        ("whole milk {}", ";", 6, None),
        ("whole milk {}", ",", 6, "Item {}"),
        ("whole milk {}", "\t", 0, "V{}"),
        ("{}", " ", 0, None),
        ("{}", ",", 6, "{}"),
    ],
)
@pytest.mark.parametrize("order", [list, sorted])
def test_each_line_is_a_user(tmp_path, name, separator, width, header, order):
    baskets = [order(basket) for basket in shopping(0, name=name)]
    top = [[header.format(n) for n in range(1, 7)]] if header else []
    dataset = load(saved(tmp_path / "b.csv", top + baskets, separator, width))
    encoder = dataset.encoder
    found = {(encoder.users[u], encoder.items[i]) for u, i in dataset.parts["train"].x}
    assert found == {(str(n), i) for n, own in enumerate(baskets, 1 + len(top)) for i in own}
    assert "120 baskets" in dataset.notes[0]


@pytest.mark.parametrize("width", [0, 4])
@pytest.mark.parametrize("names", [("u{}", "i{}"), ("{}", "{}"), ("p{}", "p{}")])
@pytest.mark.parametrize("last", [(10**9, 2 * 10**9), (1, 4)])
@pytest.mark.parametrize("lengths", [(2,), (3,), (1, 2), (2, 3), (2, 3, 4)])
def test_a_log_with_missing_cells_is_no_baskets(tmp_path, width, names, last, lengths):
    random = np.random.default_rng(0)
    rows = [
        [*map(str.format, names, random.integers(1, 30, 2)), rating, random.integers(*last)]
        for rating in random.integers(1, 6, 100)
    ]
    path = saved(tmp_path / "log.csv", [row[: random.choice(lengths)] for row in rows], ",", width)
    try:
        assert not load(path).encoder.baskets
    except UserError as error:
        assert "where the other rows have" in str(error)


def test_titles_above_a_header_are_no_baskets(tmp_path):
    rows = [["Sales in May"], [], ["Item 1", "Item 2"], ["tea", "jam"], ["jam", "rice"]]
    encoder = load(saved(tmp_path / "b.csv", rows, width=2)).encoder
    assert (encoder.users, encoder.items) == (["4", "5"], ["tea", "jam", "rice"])


def test_a_workbook_may_hold_them(tmp_path):
    baskets = shopping(0)
    pd.DataFrame(map(pd.Series, baskets)).to_excel(tmp_path / "b.xlsx", index=False, header=False)
    dataset = load(str(tmp_path / "b.xlsx"))
    assert len(dataset.encoder.users) == 120
    assert len(dataset.parts["train"].x) == sum(map(len, baskets))


def test_a_run_completes_new_baskets(tmp_path, cli):
    saved(tmp_path / "b.csv", shopping(0, 400))
    options = "model.ranking.n_factors=5 model.ranking.l2=1"
    cli(f"train model=collaborative data.path=b.csv {options} out=run")
    run = thetalab.load("run")
    listed = run.recommend(items=["item 0x", "item 5x"], n=5)["item"]
    assert all(int(item[5:-1]) % 5 == 0 for item in listed)
    # Reversed, so that a line's number points to another aisle than in training.
    with pytest.warns(UserWarning):
        metrics = run.evaluate(saved(tmp_path / "new.csv", shopping(1, 59)[::-1]))
    assert metrics["recall_at_10"] > 0.9  # chance gives 10 in 57
