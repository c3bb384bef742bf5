"""What each column is taken to mean, and the features that it becomes."""

import numpy as np
import pandas as pd
import pytest

from thetalab.data import DataOptions, read_table
from thetalab.data.columns.dates import Date
from thetalab.data.columns.numbers import Number
from thetalab.data.dataset import dataset_of
from thetalab.data.readers import as_table
from thetalab.errors import UserError

SENTENCES = [
    f"the {a} cat saw {b} the dog" for a in ["red", "big", "old", "shy"] for b in "a b c d e"[::2]
]


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("hours", range(30), "number"),
        ("paid", range(30), "number"),
        ("index", np.linspace(1.3, 1.6, 30), "number"),
        ("PassengerId", range(30), "not used"),
        ("Unnamed: 0", range(30), "not used"),
        ("row no.", range(30), "not used"),
        ("ref", [f"A{i}" for i in range(30)], "not used"),
        ("ref", [10**18 + i for i in range(30)], "not used"),
        ("store_id", [1, 2, 3] * 10, "category"),
        ("zip", ["00712", "10001"] * 5, "category"),
        ("children", ["0", "1", "2", "3+"] * 5, "category"),
        ("country", ["NO", "NA"] * 5, "category"),
        ("ok", ["Y", "n", "?"] * 5, "boolean"),
        ("when", ["3 Jan 2024", "NA", "Feb 4, 2024"], "date"),
        ("review", SENTENCES, "text"),
        ("评论", [f"这个产品的质量真的非常好{chr(0x4E00 + i)}" for i in range(30)], "text"),
        ("nothing", ["", "NA", ""], "not used"),
    ],
)
def test_kind(load, name, cells, kind):
    rows = [[name, "other", "y"]] + [[cell, i % 3, i % 4] for i, cell in enumerate(cells)]
    content = "".join("\t".join(map(str, row)) + "\n" for row in rows)
    assert (name, kind) in [line[:2] for line in load(content).encoder.summary()]


def test_the_only_feature_is_kept_whatever_its_name(column):
    assert column(range(9), name="index").parts["train"].x.ravel().tolist() == list(range(9))


@pytest.mark.parametrize(
    "cells",
    [
        [*[1, 2, 3] * 9, "about 2"],
        [*(f"{i} kg" for i in range(30)), "heavy"],
        [1, 2, 3, *["x"] * 9],
    ],
)
def test_words_never_turn_numbers_into_categories(column, cells):
    with pytest.raises(UserError, match="is not a number"):
        column(cells)


def test_features_drop_types_and_ids(load):
    content = "id,a,b,2020,y\n1,5,1,3,1\n2,6,2,4,2\n"
    assert load(content, features=["B", "id"]).encoder.feature_names == ["id", "b"]
    assert load(content, drop=2020, ids="a").encoder.feature_names == ["b"]
    assert load(content, features="b", types=["b:category"]).encoder.feature_names == ["b=1", "b=2"]
    with pytest.raises(UserError, match=r"no column 'idd' \(data.drop\). Did you mean 'id'"):
        load(content, drop="idd")
    with pytest.raises(UserError, match="Did you mean 'category'"):
        load(content, types={"a": "categorical"})
    with pytest.raises(UserError, match=r"cannot also be in data\.features"):
        load(content, features=["a", "y"])


@pytest.mark.parametrize(
    ("name", "cells", "values"),
    [
        ("x", ["red", "Red", "red", " RED ", "blue"], ["blue", "red"]),
        ("x", ["a", "A", "a", "A", "b"], ["A", "a", "b"]),
        ("x", ["m"] * 20 + ["M", "w"], ["m", "w"]),
        ("x", ["AA", "Aa", "aa"] * 2, ["AA", "Aa", "aa"]),
        ("user_id", ["aB3", "Ab3", "zz"] * 2, ["Ab3", "aB3", "zz"]),
        ("x", ["007", "7", "07"] * 2, ["007", "07", "7"]),
    ],
)
def test_which_spellings_merge(load, name, cells, values):
    encoder = load([[name, "z", "y"]] + [[cell, 1, 2] for cell in cells]).encoder
    assert encoder.columns[0].values == values


def test_many_rare_and_unseen_values_share_a_feature(column, later):
    encoder = column(["common"] * 20 + [f"rare{i}" for i in range(40)]).encoder
    assert encoder.feature_names == ["x=common", "x=(other)"]
    x = encoder.encode(later(encoder, "x\nCOMMON\nrare3\nnew\n"))
    assert x.tolist() == [[1, 0], [0, 1], [0, 1]]


def test_unseen_value_is_reported_and_a_gap_takes_the_commonest(column, later):
    encoder = column(["cat", "dog", "dog"]).encoder
    table = later(encoder, "x,z\nbird,1\n,1\n")
    assert encoder.encode(table).tolist() == [[1 / 3, 2 / 3], [0, 1]]
    assert "'bird'" in table.notes[0]


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-31 18:00",
        "2024-01-31T19:30:00+01:30",
        "2024-01-31T18:00:00.000Z",
        "2024/1/31 6:00 PM",
        "31.01.2024 18:00",
        "31/01/24 18:00",
        "1/31/2024 18:00:00",
        "31-Jan-2024 18:00",
        "January 31st, 2024 18:00",
        "2024年1月31日 18:00",
    ],
)
def test_date_forms(column, cell):
    assert column([cell, cell]).parts["train"].x[0, 0] == 19753.75


def test_date_cycles(column):
    days = np.datetime64("2022-01-01") + np.arange(800)
    dataset = column(days)
    x, names = dataset.parts["train"].x, dataset.encoder.feature_names
    assert names == [f"x ({n})" for n in ("days", "year sin", "year cos", "week sin", "week cos")]
    np.testing.assert_allclose(x[7:, 3:], x[:-7, 3:], atol=1e-9)
    np.testing.assert_allclose(x[365:, 1:3], x[:-365, 1:3], atol=0.005)
    assert dataset.encoder.scalable.tolist() == [True, False, False, False, False]


def test_wide_one_hot_is_sparse(column):
    x = column([f"v{i % 1200}" for i in range(2400)]).parts["train"].x
    assert (x.format, x.shape, x.nnz) == ("csr", (2400, 1200), 2400)


def test_derived_columns(load, later):
    content = "length,km/h,y\n2,4,1\n3,6,2\n5,0,3\n8,2,4\n"
    derived = {"product": "length × km/h", "ratio": "LENGTH/km/h"}
    dataset = load(content, derived=derived, drop=["length", "km/h"])
    assert dataset.parts["train"].x.tolist() == [[8, 0.5], [18, 0.5], [0, 0.5], [16, 4]]
    assert any("divides by zero" in note for note in dataset.notes)
    encoder = dataset.encoder.from_json(dataset.encoder.to_json())
    assert encoder.encode(later(encoder, "km/h,length\n10,5\n")).tolist() == [[50, 0.5]]


@pytest.mark.parametrize(
    ("formula", "message"),
    [("print(1)", "not a column"), ("a**2", "not a column"), ("a*y", "uses the target")],
)
def test_a_formula_is_only_names_and_signs(load, formula, message):
    with pytest.raises(UserError, match=message):
        load("a,y\n1,2\n3,4\n", derived={"b": formula})


@pytest.mark.parametrize("gaps", [1, 150])
@pytest.mark.parametrize(
    ("values", "gap"),
    [
        (["yes"], "none"),
        (["yes"], ""),
        (["False"], "None"),
        (["1"], ""),
        (["0"], "-"),
        (["x"], ""),
        (["low", "high"], "None"),
    ],
)
def test_a_gap_that_is_an_answer_stays_apart(write, load, later, values, gap, gaps):
    path = write([["x", "z"]] + [[cell, 1] for cell in values * 150 + [gap] * gaps])
    dataset = load(path, "optional")
    x, encoder = dataset.parts["train"].x, dataset.encoder
    assert len(np.unique(x, axis=0)) == len(values) + 1
    assert not any("Filled" in note for note in dataset.notes)
    frame = as_table(pd.read_csv(path))
    np.testing.assert_array_equal(encoder.encode(later(encoder, path)), x)
    np.testing.assert_array_equal(encoder.encode(frame), x)
    from_frame = dataset_of(frame, DataOptions(path=path, split=[1, 0, 0]), "optional", 0)
    np.testing.assert_array_equal(from_frame.parts["train"].x, x)


@pytest.mark.parametrize(
    ("cells", "classes", "y"),
    [
        (["none", "yes", "yes"], ["none", "yes"], [0, 1, 1]),
        (["", "yes", "Yes"], ["no", "yes"], [0, 1, 1]),
        (["", "1", "1.0"], [0, 1], [0, 1, 1]),
        (["", "x", "x"], ["no", "x"], [0, 1, 1]),
        (["none", "yes", "", "yes"], ["none", "yes"], [0, 1, 1]),
        (["no", "yes", "none", "yes"], ["no", "yes"], [0, 1, 1]),
    ],
)
def test_a_target_that_only_says_yes(load, later, cells, classes, y):
    rows = [["x", "y"], *enumerate([*cells, cells[1]])]
    dataset = load(rows, "class")
    encoder = dataset.encoder.from_json(dataset.encoder.to_json())
    assert (encoder.classes, encoder.positive) == (classes, 1)
    assert dataset.parts["train"].y.tolist() == [*y, 1]
    assert encoder.labelled(later(encoder, rows))[0].y.tolist() == [*y, 1]


def test_a_refit_finds_cycles_and_gaps_in_its_own_rows(write):
    days = pd.date_range("2022-01-13", periods=800).strftime("%d/%m/%y")
    rows = [["day", "x"]] + [[day, "" if i > 790 else i] for i, day in enumerate(days)]
    table, early = read_table(DataOptions(path=write(rows))), np.arange(30)
    day, x = Date.fit(table, "day", early), Number.fit(table, "x", early)
    assert (day.cycles, x.marks_missing) == (["week"], False)
    day, x = (column.refitted(table, np.arange(800)) for column in (day, x))
    assert (day.cycles, day.day_first, x.marks_missing) == (["year", "week"], True, True)
