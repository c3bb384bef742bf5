"""What files declare about their columns: ARFF, Parquet, data frames, SPSS and Stata."""

import gzip
import sys
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from pyarrow import parquet

from thetalab.data import DataOptions, Encoder, as_table
from thetalab.data.dataset import dataset_of
from thetalab.data.stream import load_stream
from thetalab.errors import UserError

CODES = pd.DataFrame({"code": [10, 20, 30] * 4, "y": np.arange(12) / 2})
NAMES = ["code=10", "code=20", "code=30"]


def arrow_dictionary(path):
    codes = pa.array(CODES.code).dictionary_encode()
    parquet.write_table(pa.table({"code": codes, "y": CODES.y}), path)


DECLARED = {
    "t.arff": lambda path: path.write_text(
        "@relation t\n@attribute code {10,20,30}\n@attribute y real\n@data\n"
        + CODES.to_csv(index=False, header=False)
    ),
    "numbers.parquet": CODES.astype({"code": "category"}).to_parquet,
    "text.parquet": CODES.astype({"code": str}).astype({"code": "category"}).to_parquet,
    "arrow.parquet": arrow_dictionary,
}


@pytest.mark.parametrize("name", DECLARED)
def test_declared_categories_stay_categories(load, tmp_path, name):
    DECLARED[name](path := tmp_path / name)
    dataset = load(path)
    assert dataset.encoder.feature_names == NAMES
    assert any("Declared as categories" in note for note in dataset.notes)
    assert dataset.encoder.encode(as_table({"code": [20.0]})).tolist() == [[0, 1, 0]]
    assert load(path, types={"code": "number"}).encoder.feature_names == ["code"]


def test_undeclared_digits_in_parquet_stay_numbers(load, tmp_path):
    CODES.astype({"code": str}).to_parquet(path := tmp_path / "t.parquet")
    assert load(path).encoder.feature_names == ["code"]


def test_a_declared_target_has_classes_that_stay_numbers():
    table = as_table(pd.DataFrame({"x": range(12), "y": pd.Categorical([0.5, 1.5, 2.5] * 4)}))
    dataset = dataset_of(table, DataOptions(split=[1, 0, 0]), "auto", 0)
    assert dataset.encoder.classes == [0.5, 1.5, 2.5]


def test_a_frame_declares_categories():
    table = as_table(CODES.astype({"code": "category"}))
    assert dataset_of(table, DataOptions(), "number", 0).encoder.feature_names == NAMES


@pytest.mark.parametrize("name", ["numbers.parquet", "text.parquet", "arrow.parquet"])
def test_a_stream_keeps_declared_categories(tmp_path, name):
    DECLARED[name](path := tmp_path / name)
    options = DataOptions(path=path, split=[1, 0, 0], stream=True)
    assert load_stream(options, "number", 0).encoder.feature_names == NAMES


ARFF = r"""% A comment
@RELATION 'it\'s'  % another
@Attribute	'the \'kind\''	{ 'a, b' , "c%" , d }  % of three
@attribute n INTEGER
@attribute text String
@attribute seen DATE "dd.MM.yyyy 'at' HH:mm Z"
@DATA
'a, b', 2.5, 'say \"no\"\n\u00E9', '01.02.2024 at 10:30 +0100' % late
"c%"	?	'?'	?
% between rows

d,3,'x	{y}\q',?, {4}
{1 7, 2 "a b"}, {0.5}
"""


def test_arff_follows_its_specification(write):
    table = as_table(write(ARFF.replace("\n", "\r\n"), "t.arff"))
    assert {name: cells.to_pylist() for name, cells in table.columns.items()} == {
        "the 'kind'": ["a, b", "c%", "d", "a, b"],
        "n": [2.5, None, 3, 7],
        "text": ['say "no"\né', "?", "x\t{y}q", "a b"],
        "seen": ["2024-02-01 09:30:00", None, None, "1970-01-01"],
        "instance weight": [1, 1, 4, 0.5],
    }


def test_arff_weights_are_no_feature(load, write):
    head = "@relation t\n@attribute x real\n@attribute y real\n@data\n"
    path = write(head + "1,2,{3}\n2,5\n4,1\n", "t.arff")
    assert load(path).encoder.feature_names == ["x"]
    assert load(path, weight="instance weight").parts["train"].weight.tolist() == [3, 1, 1]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("d,3", "e,3", "line 12, has a value that its @attribute does not list"),
        ("d,3", "d,three", "line 12, has text where a number"),
        ("d,3", "d", "line 12, does not fit the 4"),
        ("String", "relational", "line 5, has a type other"),
    ],
)
def test_a_fault_in_arff_names_its_line(write, old, new, cause):
    with pytest.raises(UserError, match=cause):
        as_table(write(ARFF.replace(old, new), "t.arff"))


SURVEY = pd.DataFrame(
    {
        "area": [1.0, 2, 3, 1, 2, 3, 1, 2],
        "age": [20.0, 31, 45, 99, 52, 60, 28, 39],
        "agree": [1.0, 2, 3, 4, 5, 2, 3, 4],
        "asked": [date(2024, 1, day) for day in range(1, 9)],
        "y": np.arange(8) / 2,
    }
)
LABELS = {
    "area": {1: "10 km", 2: "20 km", 3: "Far, far"},
    "age": {99: "Refused"},
    "agree": {1: "Not at all", 5: "Fully"},
}


def saved(path, frame=SURVEY, labels=LABELS, **options):
    if path.suffix == ".dta":
        frame.to_stata(path, write_index=False, value_labels=labels, **options)
    else:
        packed = path.suffix == ".zsav"
        pyreadstat.write_sav(frame, path, variable_value_labels=labels, compress=packed, **options)
    return path


@pytest.mark.parametrize("name", ["t.sav", "t.zsav", "t.dta"])
def test_labels_name_categories_and_leave_numbers_alone(load, tmp_path, name):
    frame = SURVEY.assign(asked=pd.to_datetime(SURVEY.asked)) if name == "t.dta" else SURVEY
    dataset = load(path := saved(tmp_path / name, frame))
    area, age, agree, asked = dataset.encoder.columns
    assert area.values == ["10 km", "20 km", "Far, far"]
    assert (age.span, agree.span, asked.span) == ([20, 60], [1, 5], [19723, 19730])
    assert any("99 in 'age'" in note for note in dataset.notes)
    assert load(path, types={"area": "number"}).encoder.columns[0].span == [1, 3]


def test_declared_missing_values_are_gaps(tmp_path):
    ranges = {"age": [{"lo": 50, "hi": float("inf")}, 20], "area": [3]}
    ranges["asked"] = [{"lo": 0, "hi": (date(2024, 1, 1) - date(1582, 10, 14)).days * 86400}]
    table = as_table(saved(tmp_path / "t.sav", missing_ranges=ranges))
    assert table["age"].to_pylist() == [None, 31, 45, None, None, None, 28, 39]
    assert table["area"].to_pylist()[:3] == ["10 km", "20 km", None]
    assert table["asked"].to_pylist()[:2] == [None, date(2024, 1, 2)]
    path = saved(tmp_path / "t.dta", pd.DataFrame({"x": [1.5, 7.25, 2]}), {})
    dot_a = bytes.fromhex("000000000001e07f")  # Stata's .a
    path.write_bytes(path.read_bytes().replace(np.float64(7.25).tobytes(), dot_a))
    assert as_table(path)["x"].to_pylist() == [1.5, None, 2]


def test_a_later_file_gives_codes_or_labels_as_training_had(load, later, tmp_path):
    path = saved(tmp_path / "t.sav")
    for area in (SURVEY.area, SURVEY.area.map(LABELS["area"]).replace("10 km", "near")):
        dataset = load(SURVEY.assign(area=area)[["area", "y"]].to_csv(index=False))
        x = dataset.encoder.encode(later(dataset.encoder, path))
        np.testing.assert_array_equal(x[1:3], dataset.parts["train"].x[1:3])


def test_the_codes_are_stored_for_later_files(load, later, tmp_path):
    labels = LABELS | {"area": {1: "2", 2: "3", 3: "1"}}
    dataset = load(path := saved(tmp_path / "t.sav", labels=labels))
    encoder = Encoder.from_json(dataset.encoder.to_json())
    for source in (path, SURVEY.to_csv(index=False)):
        x = encoder.encode(encoder.aligned(later(encoder, source)))
        np.testing.assert_array_equal(x, dataset.parts["train"].x)


def test_the_size_limit_holds_for_a_compressed_file(load, tmp_path):
    frame = pd.DataFrame(np.zeros((20_000, 10)), columns=[*"abcdefghiy"])
    path = saved(tmp_path / "t.zsav", frame, {})
    assert path.stat().st_size < 2**16
    with pytest.raises(UserError, match="max_megabytes"):
        load(path, max_megabytes=1)


def test_packed_and_damaged_files(write, tmp_path):
    content = saved(tmp_path / "t.sav").read_bytes()
    assert len(as_table(write(gzip.compress(content), "t.sav.gz"))) == len(SURVEY)
    for name, program in {"cut.sav": "SPSS", "t.dta": "Stata", "t.sas7bdat": "SAS"}.items():
        with pytest.raises(UserError, match=f"cannot be read as a file of {program}"):
            as_table(write(content[:-40], name))


def test_the_error_names_the_extra(write, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(UserError, match="the formats extra"):
        as_table(write("x", "t.sav"))
