"""Dates, times, durations, gaps and counters, in the ways that people write them."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from thetalab.data import Encoder, Table, as_table, read_numbers
from thetalab.data.columns.calendars import read_dates
from thetalab.data.columns.cells import null_where_missing
from thetalab.errors import UserError

MONTHS = pd.date_range("2021-01-01", periods=30, freq="MS")


def days(*moment):
    return datetime(*moment, tzinfo=UTC).timestamp() / 86400


def first_feature(dataset):
    return dataset.parts["train"].x[:, 0].tolist()


@pytest.mark.parametrize(
    ("years", "later_years"),
    [(range(1950, 1969), [1969, 1945]), (range(1935, 2011), [2015]), (range(2019, 2025), [2031])],
)
def test_two_digit_years_stay_together_and_the_run_keeps_their_century(
    column, later, years, later_years
):
    dataset = column([f"15/06/{year % 100:02}" for year in years])
    assert first_feature(dataset) == [days(year, 6, 15) for year in years]
    encoder = Encoder.from_json(dataset.encoder.to_json())
    for year in later_years:
        for cell in (f"15/06/{year % 100:02}", f"{year}-06-15"):
            assert encoder.encode(later(encoder, f"x\n{cell}\n"))[0, 0] == days(year, 6, 15)


@pytest.mark.parametrize(
    "form",
    ["%b-%y", "%B %Y", "%b '%y", "%b%y", "%YM%m", "%y-%b", "%Y-%b", "%m/%Y", "%m/%y", "%m.%Y"],
)
def test_a_month_is_a_date_also_to_split_by(column, form):
    dataset = column(MONTHS.strftime(form), time="x", split=[0.8, 0, 0.2])
    assert first_feature(dataset) == [days(m.year, m.month, 1) for m in MONTHS[:24]]
    assert dataset.encoder.columns[0].cycles == ["year"]


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        ("2024-01-31 13:00:00 EST", (2024, 1, 31, 18)),
        ("2024-07-31 20:00 CEST", (2024, 7, 31, 18)),
        ("2024-01-31 23:30:00 IST", (2024, 1, 31, 18)),
        ("2024-07-31 14:00:00 America/New_York", (2024, 7, 31, 18)),
        ("2024-01-31T19:00+01:00[Europe/Paris]", (2024, 1, 31, 18)),
        ("1/31/2024 10:00 AM Pacific Standard Time", (2024, 1, 31, 18)),
        ("2024-01-31 18:00:00 +0000 UTC", (2024, 1, 31, 18)),
        ("Wed Jan 31 10:00:00 PST 2024", (2024, 1, 31, 18)),
        ("Wed Jan 31 2024 19:00:00 GMT+0100 (Central European Standard Time)", (2024, 1, 31, 18)),
        ("31/Jan/2024:13:00:00 -0500", (2024, 1, 31, 18)),
        ("31/01/2024 18.00.00", (2024, 1, 31, 18)),
        ("31JAN2024:18:00:00", (2024, 1, 31, 18)),
        ("20240131T180000Z", (2024, 1, 31, 18)),
        ("20240131 18:00:00", (2024, 1, 31, 18)),
        ("2024-01-31-18.00.00.000000", (2024, 1, 31, 18)),
        ("31.01.2024, 18:00 Uhr", (2024, 1, 31, 18)),
        ("13.03.21", (2021, 3, 13)),
        ("2024Q2", (2024, 4, 1)),
        ("2024-W05", (2024, 1, 29)),
    ],
)
def test_moments(column, cell, moment):
    assert first_feature(column([cell, cell])) == [days(*moment)] * 2


@pytest.mark.parametrize(
    ("form", "zone", "unit"),
    [
        ("%Y-%m-%dT%H:%M:%S.%fZ", "UTC", "ms"),
        ("%Y-%m-%d %H:%M:%S%z", "Asia/Kathmandu", "s"),
        ("%m/%d/%Y %I:%M:%S %p", "UTC", "s"),
        ("%d.%m.%Y, %H:%M", "UTC", "min"),
        ("%d/%m/%Y %H:%M:%S.%f", "UTC", "ms"),
        ("%a %b %d %H:%M:%S %Z %Y", "America/New_York", "s"),
        ("%d/%m/%Y %H:%M Pacific/Chatham", "Pacific/Chatham", "min"),
        ("%d%b%y:%H:%M", "UTC", "min"),
        ("%d/%b/%Y:%H:%M:%S %z", "Europe/Paris", "s"),
    ],
)
def test_any_moment_is_read_back_as_pandas_wrote_it(form, zone, unit):
    """The last few lie round 2:45, when Chatham's clocks go forward."""
    offsets = np.random.default_rng(0).uniform(0, 2e7, 300)
    offsets = np.append(offsets, 14_824_800 + np.arange(-1500, 1500, 300))
    moments = pd.Timestamp("2024-04-10", tz="UTC") + pd.to_timedelta(offsets, "s").round(unit)
    cells = [*moments.tz_convert(zone).strftime(form), ""]
    found, _ = read_dates(as_table(pd.DataFrame({"x": cells})), "x")
    expected = [*(moment.timestamp() for moment in moments), np.nan]
    np.testing.assert_allclose(found * 86400, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("cell", ["Jan 5 10:30 pm", "Jan 5 20:13:55"])
def test_an_hour_is_not_taken_for_a_missing_year(cell):
    with pytest.raises(UserError, match="is not a date"):
        read_dates(as_table(pd.DataFrame({"x": [cell]})), "x")


@pytest.mark.parametrize(
    ("cells", "kind", "seconds"),
    [
        (["1:04:11", "0:53:19", "26:00:00.5"], "duration", [3851, 3199, 93600.5]),
        (["1:04:11", "53:19", "12:30"], "duration", [3851, 3199, 750]),
        (["1:23.45", "0:59.5"], "duration", [83.45, 59.5]),
        (["1 day, 2:00:00", "0 days 01:04:11", "-0:00:05"], "duration", [93600, 3851, -5]),
        (["1h 4m 11s", "PT53M19S", "2 hours"], "duration", [3851, 3199, 7200]),
        (["00.00.00", "01.00.00", "18.30.00"], "time", [0, 3600, 66600]),
        (["06:00", "18:30"], "time", [21600, 66600]),
        (["12:15 AM", "6 pm"], "time", [900, 64800]),
    ],
)
def test_durations_and_times_of_day_are_seconds(column, cells, kind, seconds):
    dataset = column(cells)
    assert (dataset.encoder.columns[0].kind, first_feature(dataset)) == (kind, seconds)


def test_typed_and_written_durations_take_turns(column, load, later, tmp_path):
    frame = pd.DataFrame({"x": pd.to_timedelta([3851, 60], unit="s"), "y": [1, 2]})
    assert column(["0:10:00", "0:20:00"]).encoder.encode(as_table(frame))[0, 0] == 3851
    frame.to_parquet(path := tmp_path / "typed.parquet")
    encoder = load(path).encoder
    assert encoder.encode(later(encoder, "x\n1:04:11\n"))[0, 0] == 3851


@pytest.mark.parametrize(
    "form",
    [
        "{} janv. 2024",
        "{}. März 2024",
        "2024_01_{}",
        "Mar-{:02}",
        "{}:61:00",
        "1/{} 18:00",
        "{:02}/02",
        "02-{:02}",
        "2024年1月{}日 6时09分",
        "19-02-{:02}",
        "19.02.{:02}",
    ],
)
def test_the_shape_of_a_date_is_never_dropped_as_an_identifier(load, form):
    rows = [["when", "z", "y"]] + [[form.format(i), i % 3, i % 4] for i in range(1, 29)]
    with pytest.raises(UserError, match=r"row \d+, column 'when'"):
        load(rows)
    assert load(rows, drop="when").encoder.feature_names == ["z"]


@pytest.mark.parametrize(
    "cells",
    [
        ["1.10.12", "2.11.10"],
        ["08:00", "09:00", "closed"],
        ["5m", "10m"],
        ["Oct-14", "9-May", "15-19"],
        [f"10.0.{i}.1" for i in range(20)],
    ],
)
def test_what_only_resembles_a_time_stays_a_category(column, cells):
    assert column(cells * 3).encoder.columns[0].kind == "category"


@pytest.mark.parametrize("gap", ["Inf", "-inf", "Infinity", "∞", "1.#INF", "1e999", "#DIV/0!"])
def test_infinity_is_a_counted_gap(column, gap):
    dataset = column(["1", gap, "2", "6"])
    assert first_feature(dataset) == [1, 2, 2, 6]
    assert any("1 cell of 'x'" in note for note in dataset.notes)


@pytest.mark.parametrize("gap", ["", "NA"])
@pytest.mark.parametrize("cell", ["6.5", "6,5", "$6.5", 6.5])
def test_sliced_cells_stay_whole(gap, cell):
    """Arrow before 24 corrupts sliced text in `if_else`."""
    one, gap = ("1", gap) if isinstance(cell, str) else (1.0, None)
    cells = pa.chunked_array([[cell, one, gap, cell] * 9, [one, gap, cell, cell]]).slice(33, 6)
    values = read_numbers(Table("", {"x": cells}, np.arange(6)), "x")
    np.testing.assert_array_equal(values, [1, np.nan, 6.5] * 2)
    assert null_where_missing(cells).to_pylist() == ["1", None, str(cell)] * 2


def test_a_counter_without_a_header_is_left_out_unless_wanted(load, later):
    rows = [[i, i * 7 % 5 + 0.5, i // 6] for i in range(1, 13)]
    dataset = load(rows)
    assert dataset.encoder.feature_names == ["2"] and "counts the rows" in dataset.notes[-1]
    assert dataset.encoder.encode(later(dataset.encoder, "13,2.5\n")).tolist() == [[2.5]]
    for options in ({"features": [1, 2]}, {"types": {"1": "number"}}, {"drop": 2}):
        assert load(rows, **options).encoder.feature_names[0] == "1"
    years = [[1980 + i, i * 7 % 5 + 0.5, i] for i in range(40)]
    assert load(years).encoder.feature_names == ["1", "2"]


def test_used_columns_come_first(load):
    summary = load("a,y,b,c\n1,2,3,4\n2,3,5,5\n", features="c").encoder.summary()
    assert [line[0] for line in summary] == ["c", "y", "a", "b"]
