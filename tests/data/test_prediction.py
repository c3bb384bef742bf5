"""Reading later files as training did, the saved encoder, and writing predictions."""

import copy
import csv
import json
import re

import numpy as np
import pandas as pd
import pytest

from thetalab.data import DataOptions, Encoder, as_table, output, write_predictions
from thetalab.errors import UserError

TRAIN = "id;size;zip;day;y\n1;1.200,5;007;31/01/2024;cat\n2;3,5;100;01/02/2024;dog\n"
ROW = [[1234, 1, 0, 19754]]


@pytest.fixture
def encoder(load):
    return Encoder.from_json(json.loads(json.dumps(load(TRAIN, "class").encoder.to_json())))


@pytest.mark.parametrize(
    "content",
    [
        "size;zip;day\n1.234;007;01/02/2024",
        "Day;extra; ZIP ;size\n01/02/2024;x;007;1234\n",
        "size,zip,day\n1234.0,007,2024-02-01\n",
    ],
)
def test_one_row_by_name_with_trainings_conventions(encoder, later, content):
    assert encoder.encode(later(encoder, content)).tolist() == ROW


def test_a_file_that_contradicts_trainings_decimal_mark_is_not_guessed(encoder, later):
    content = "size,zip,day,other\n1.234,007,2024-02-01,0.5\n"
    with pytest.raises(UserError, match=r"data\.decimal"):
        encoder.encode(later(encoder, content))
    assert encoder.encode(later(encoder, content, decimal="point"))[0, 0] == 1.234


def test_missing_columns_are_listed(encoder, later):
    with pytest.raises(UserError, match="lacks 2 columns that the model needs: 'size', 'day'"):
        encoder.encode(later(encoder, "zip,other\n007,1\n"))


def test_objects_in_memory(encoder):
    row = {"day": pd.Timestamp("2024-02-01"), "zip": 7, "size": 1234}
    for data in (pd.DataFrame([row]), row, [row], [[1234, "007", "2024-02-01"]]):
        assert encoder.encode(as_table(data)).tolist() == ROW
    with pytest.raises(UserError, match="2 columns and no header"):
        encoder.encode(as_table(np.ones((1, 2))))


@pytest.mark.parametrize(
    ("train", "target", "content", "expected"),
    [
        ("1,2,3\n4,5,6\n", None, "7,8", [7, 8]),
        ("1,2,3\n4,5,6\n", None, "7,8,9", [7, 8]),
        ("1,2,3\n4,5,6\n", None, "7,", [7, 3.5]),
        ("1,2,3\n4,5,6\n", 1, "7,8", [7, 8]),
        ("1,5;3\n4,5;6\n", None, "7,5", [7.5]),
        ("a b,1\nc,2\na b,3\n", None, "a b", [1, 0]),
        ("a,u,1\nc,v,2\n", None, "c,u", [0, 1, 1, 0]),
        ("x z;y\n1,5;3\n4,5;6\n", "y", "x z\n7,5", [7.5]),
        ("x,y\n1,3\n4,6\n", "y", 'x\n""\n', [2.5]),
    ],
)
def test_one_row_without_its_target(load, later, train, target, content, expected):
    encoder = load(train, target=target).encoder
    assert encoder.encode(later(encoder, content)).tolist() == [expected]


def test_unseen_labels_are_named_and_not_scored(encoder, later):
    rows = [f"1;007;2024-01-01;{label}\n" for label in ("DOG", "", "bird", "cat")]
    part, notes = encoder.labelled(later(encoder, "size;zip;day;y\n" + "".join(rows)))
    assert (part.y.tolist(), part.rows.tolist(), len(part.x)) == ([1, 0], [0, 3], 2)
    assert "Left out 1 row" in notes[0] and "'bird'" in notes[1]
    with pytest.raises(UserError, match=r"No row can be scored.*'bird'"):
        encoder.labelled(later(encoder, "size;zip;day;y\n" + rows[2]))
    with pytest.raises(UserError, match="lacks the target"):
        encoder.labelled(later(encoder, "size;zip;day\n1;007;2024-01-01\n"))


def test_any_damage_to_the_saved_encoder_is_a_clear_error(encoder):
    def places(node, path=()):
        children = node.items() if isinstance(node, dict) else enumerate(node)
        for key, child in children:
            yield (*path, key)
            if isinstance(child, dict | list):
                yield from places(child, (*path, key))

    saved = encoder.to_json()
    for *path, key in places(saved):
        node = damaged = copy.deepcopy(saved)
        for step in path:
            node = node[step]
        node[key] = [[float("nan")]]
        with pytest.raises(ValueError, match=rf"encoder.*{re.escape(str(key))}.* should be"):
            Encoder.from_json(damaged)
    for damaged in (None, {}, saved | {"columns": []}, saved | {"columns": [{"kind": "os"}]}):
        with pytest.raises(ValueError, match=r"encoder|Unknown column"):
            Encoder.from_json(damaged)


def test_a_matrix_is_written_with_all_its_digits_and_inert_names(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "BLOCK_CELLS", 4)
    values = np.array([[0, -1e-300], [1 / 3, 2e22], [-5, np.inf]])
    output.write_matrix(path := tmp_path / "m.csv", ["term", "=a", "b"], ["=1", 'x,"', ""], values)
    header, *rows = csv.reader(path.read_text().splitlines())
    assert header == ["term", "'=a", "b"] and [row[0] for row in rows] == ["'=1", 'x,"', ""]
    assert [list(map(float, row[1:])) for row in rows] == values.tolist()


def test_ids_are_carried_and_formulas_made_inert(write, tmp_path):
    source = write('id,=x\n007,-5\n1234567890123456789,"@SUM(1,2)"\n')
    columns = {"prediction": np.array(["=1+1", "-1"]), "p": np.array([-0.5, 0.1], "float32")}
    options = DataOptions(path=source, ids=["ID", "=x"])
    write_predictions(out := tmp_path / "new" / "out.csv", columns, as_table(source), options)
    assert list(csv.reader(out.read_text().splitlines())) == [
        ["id", "'=x", "prediction", "p"],
        ["007", "-5", "'=1+1", "-0.5"],
        ["1234567890123456789", "'@SUM(1,2)", "-1", "0.1"],
    ]
    write_predictions(out := tmp_path / "out.parquet", columns, as_table(source), options)
    assert pd.read_parquet(out).loc[0].tolist() == ["007", "-5", "=1+1", -0.5]


def test_the_input_is_never_overwritten(write, tmp_path):
    source = write("a\n1\n")
    (link := tmp_path / "link.csv").symlink_to(source)
    for out in (source, link):
        with pytest.raises(UserError, match="never overwritten"):
            write_predictions(out, {"prediction": [1]}, as_table(source), DataOptions())
    assert source.read_text() == "a\n1\n"


def test_a_failed_write_leaves_the_old_file(write, tmp_path):
    table, out = as_table(write("a\n1\n")), write("old", "out.csv")
    with pytest.raises(ValueError, match="zip"):
        write_predictions(out, {"a": [1], "b": [1, 2]}, table, DataOptions())
    assert out.read_text() == "old" and len(list(tmp_path.iterdir())) == 2
