"""Numbers with units, marks and codes for a gap, and one value saved in two ways."""

import numpy as np
import pandas as pd
import pytest

from thetalab.data import Encoder, as_table
from thetalab.errors import UserError

NAN = np.nan


def read(encoder, cells, name="x"):
    """As a stored run reads a later frame, with the notes."""
    table = as_table(pd.DataFrame({name: cells}))
    return Encoder.from_json(encoder.to_json()).columns[0].values(table), " ".join(table.notes)


WRITTEN = [
    {"391.51 EUR": 391.51, "€2": 2, "EUR -3.5": -3.5, "(EUR 4.00)": -4},
    {"CHF 1.00": 1, "CHF 1'200.50": 1200.5, "CHF 12.-": 12},
    {"₹ 5.2 Lakh": 5.2e5, "Rs.1.1 Cr": 1.1e7, "₹85 L": 85e5, "₹ 1,20,000": 1.2e5},
    {"1.2bn": 1.2e9, "26.5m": 26.5e6, "400K": 4e5, "950": 950},
    {"€1,5 Mio": 1.5e6, "2,25 Mrd. €": 2.25e9, "3 k€": 3e3},
    {"USD 3k": 3e3, "$56.7M": 56.7e6, "-$2m": -2e6, "$ -": 0, "($1,200)": -1200},
    {"12,5 %": 0.125, "-3 %": -0.03},
    {"1,200 sq. ft.": 1200, "900 sqft": 900, "12.5 Sq Ft": 12.5},
    {"54 m²": 54, "1 ha": 1e4, "60 m2": 60},
    {"5 kg": 5, "500 g": 0.5, "2kg": 2, "999 g": 0.999},
    {"1.8 m": 1.8, "2 m": 2, "170 cm": 1.7},
    {"5.00 Dr": -5, "7.50 CR": 7.5, "0.00": 0},
    {"998 CC": 998, "1248 CC": 1248},
    {"58.2 bhp": 58.2, "74 bhp": 74},
    {"1.5": 1.5, "..": NAN, "...": NAN, ":": NAN, "***": NAN, "…": NAN, "2": 2},
    {f"{k}.5 widgets": k + 0.5 for k in range(15)},
]


@pytest.mark.parametrize("written", WRITTEN, ids=lambda written: next(iter(written)))
def test_amounts_are_read_in_training_and_one_row_at_a_time(column, written):
    dataset = column([*written] * 3)
    np.testing.assert_allclose(read(dataset.encoder, [*written])[0], [*written.values()])
    assert any("'x'" in note for note in dataset.notes)
    for cell, value in written.items():
        np.testing.assert_allclose(read(dataset.encoder, [cell])[0], [value])


@pytest.mark.parametrize(
    "cells",
    [
        ["3 BHK", "1 RK", "2 BHK"],
        [*(f"{k} BHK" for k in range(1, 16)), "1 RK", "4 Bedroom"],
        ["5G", "4G", "3G"],
        ["4K", "8K"],
        [f"{k}{seat}" for k in range(1, 30) for seat in "ABC"],
        [f"{k}A" for k in range(1, 30)],
        ["1st", "2nd", "3rd", *(f"{k}th" for k in range(4, 20))],
        ["a", "-", ":", "b"],
        ["*", "**", "***"],
        ["1-5 kg", "5-10 kg"],
        ["< 1 year", "2 years", "10+ years"],
    ],
    ids=lambda cells: cells[-1],
)
def test_names_with_figures_stay_categories(column, cells):
    assert sorted(column(cells * 3).encoder.columns[0].values) == sorted(cells)


@pytest.mark.parametrize("other", ["km/kg", "kg", "EUR"])
def test_units_that_do_not_convert_are_refused(column, other):
    cells = [f"{k}.4 kmpl" for k in range(10, 40)]
    with pytest.raises(UserError, match=r"row 32.*another unit"):
        column([*cells, f"26.6 {other}"])
    with pytest.raises(UserError, match="another unit"):
        read(column(cells).encoder, [f"26.6 {other}"])


@pytest.mark.parametrize(
    ("trained", "cells", "expected", "note"),
    [
        (["5 kg", "7 kg"], ["2 lb"], [0.90718474], "Converted lb to kg"),
        (["5 kg", "7 kg"], [6], [6], "as they stand, in kg"),
        (["₹2 Lakh", "₹9 Lakh"], [5.2], [5.2e5], "times 100000"),
        (["₹2 Lakh", "₹9 Lakh"], [5.2e5], [5.2e5], "as they stand"),
        (["5%", "95%"], [0.12, 0.01], [0.12, 0.01], "as they stand"),
        (["5%", "95%"], [12, 1, 99], [0.12, 0.01, 0.99], "times 0.01"),
        ([0.05, 0.95], ["12%", "0.5%"], [0.12, 0.005], "12% is 0.12"),
        ([5, 95], ["12%"], [12], "12% is 12"),
        ([5, 95], ["12 EUR"], [12], "no currency in training"),
    ],
)
def test_a_later_file_is_brought_to_the_scale_of_training(column, trained, cells, expected, note):
    values, notes = read(column(trained * 3).encoder, cells)
    np.testing.assert_allclose(values, expected)
    assert note in notes


@pytest.mark.parametrize(("trained", "cell"), [("{}", "5 kg"), ("${}", "€5"), ("{} kg", "5%")])
def test_a_later_unit_of_unknown_worth_is_refused(column, trained, cell):
    with pytest.raises(UserError, match="another unit"):
        read(column(map(trained.format, range(1, 9))).encoder, [cell])


@pytest.mark.parametrize(
    ("others", "extra", "codes"),
    [
        (range(-10, 30), ["-9999.0"] * 2, [-9999]),
        (range(18, 90), [999, 999, 99999, 99999], [999, 99999]),
        (range(20_000, 90_000, 999), [-999] * 2, [-999]),
        (range(-10, 30), [-999], []),
        (range(-990, 0, 30), [-999] * 3, []),
        (range(0, 900, 30), [999] * 3, []),
        ([9, 19, 29], [999] * 3, []),
        ([0, 0], [999] * 3, []),
    ],
)
def test_a_code_is_a_gap_only_if_it_repeats_far_from_the_rest(column, others, extra, codes):
    encoder = column([*others, *extra]).encoder
    assert encoder.columns[0].notation.codes == codes
    assert np.isnan(read(encoder, extra[:1])[0][0]) == bool(codes)


def test_a_gap_may_have_the_unit_and_a_slip_is_no_unit(column):
    cells = ["58.2 bhp", "74 bhp", "null bhp", " bhp"]
    np.testing.assert_array_equal(read(column(cells * 3).encoder, cells)[0], [58.2, 74, NAN, NAN])
    with pytest.raises(UserError, match="'4a' is not a number"):
        column([*range(30), "4a"])


def test_own_marks_are_gaps_in_every_column_and_later(load, later):
    rows = [["a", "b", "y"], [1, "u", 1], [3, "v", 2], ["-1.0", "No idea", 3], [5, "u", "no idea"]]
    dataset = load(rows, missing=["no idea", -1])
    encoder = Encoder.from_json(dataset.encoder.to_json())
    assert dataset.parts["train"].y.tolist() == [1, 2, 3]
    assert encoder.feature_names == ["a", "b=u", "b=v", "b=(gap)"]
    frame = as_table(pd.DataFrame({"a": [-1], "b": ["NO IDEA"]}))
    for table in (frame, later(encoder, "a,b\nno idea,-1\n")):
        assert encoder.encode(table).tolist() == [[2, 0, 0, 1]]


def test_an_empty_list_of_marks_keeps_a_code(column):
    assert column([*range(9), -999, -999], missing=[]).parts["train"].x.min() == -999


def test_the_target_and_a_formula_have_units_and_codes(load):
    rows = [["a", "b", "y"], *([f"{k} kg", "50%", f"${k}.5K"] for k in range(1, 9))]
    dataset = load([*rows, *[["500 g", "1%", -999]] * 2], derived={"c": "a*b"})
    assert dataset.parts["train"].y.tolist() == [1000 * k + 500 for k in range(1, 9)]
    assert dataset.parts["train"].x[:, -1].tolist() == [k / 2 for k in range(1, 9)]


def test_classes_keep_their_units_and_their_nines(load):
    for classes in (["36 months", "60 months"], [1, 2, 99]):
        rows = [["x", "y"], *enumerate(classes * 9)]
        assert load(rows, kind="class").encoder.classes == classes


@pytest.mark.parametrize("trained", [["01234", "07030"], ["1234", "7030"], ["01234", "7030"]])
def test_postal_codes_agree_with_and_without_their_zeros(column, later, trained):
    encoder = column([*trained, "94110"] * 3, name="Zip Code").encoder
    for text in ("Zip Code\n01234\n07030\n94110\n", "Zip Code\n1234\n7030\n94110\n"):
        assert encoder.encode(later(encoder, text)).tolist() == np.eye(3).tolist()


def test_an_earlier_format_reads_as_it_did(column, later):
    from thetalab.runs.migrations import migrated_model

    def aged(encoder, entry):
        stored = encoder.to_json()
        del stored["columns"][0][entry], stored["outcome"]["notation"]
        return Encoder.from_json(migrated_model({"format": 2, "encoder": stored})["encoder"])

    assert read(aged(column(["5%", "95%"]).encoder, "notation"), ["12%"])[0] == [12]
    encoder = aged(column(["01234", "94110"] * 2, name="zip").encoder, "ignores_zeros")
    assert encoder.encode(later(encoder, "zip\n1234\n")).tolist() == [[0.5, 0.5]]
