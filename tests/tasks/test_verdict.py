"""The verdict, the naive forecasts, and the scores on new ids and later dates."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from thetalab.data import Part
from thetalab.tasks.measures import Comparison, RowErrors
from thetalab.tasks.supervised import naive_forecasts


def tone(run):
    return Path(run, "report.html").read_text().split('class="outcome ')[1].split('"')[0]


def patients(effect):
    random = np.random.default_rng(0)
    who = random.integers(40, size=600)
    frame = pd.DataFrame({"subject#": who, "age": random.random(40)[who], "a": random.random(600)})
    level = effect * random.normal(size=40)[who]
    frame = frame.assign(y=frame.a + level + random.normal(size=600) / 10)
    frame.assign(**{"subject#": [f"S{k}" for k in who]}).to_csv("rows.csv", index=False)


def test_the_verdict_is_a_paired_t_test():
    random, seen = np.random.default_rng(0), set()
    for shift in np.linspace(-0.4, 0.4, 60):
        own, plain = random.random(25) + 1 + shift, random.random(25) + 1
        first, second = (RowErrors(np.arange(25), e, np.ones(25), False) for e in (own, plain))
        test = stats.ttest_rel(own, plain)
        expected = "level" if test.pvalue > 0.05 else "better" if test.statistic < 0 else "worse"
        assert Comparison.of(("mae", first, {"constant": second}), "test", 25).verdict == expected
        seen.add(expected)
    assert len(seen) == 3


@pytest.mark.parametrize(
    ("signal", "share", "options", "verdict", "colour"),
    [
        (3, 0, "", "better", "good"),
        (0, 0, "", "level", "doubtful"),
        (0, -2.5, "", "level", "doubtful"),
        (2, -3, "data.class_weight=balanced", "better", "good"),
    ],
)
def test_colour_and_words_follow_the_verdict(cli, signal, share, options, verdict, colour):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(1000, 3)), columns=[*"abc"])
    frame.assign(y=random.logistic(size=1000) < signal * frame.a + share).to_csv("rows.csv")
    done = cli(f"train data.path=rows.csv {options} out=run")
    assert (done.result["verdict"], tone("run")) == (verdict, colour)
    assert f"the model is {verdict}" in done.out


def test_a_forecast_that_beats_a_constant_can_lose_to_last_season(cli):
    t = np.arange(120)
    y = np.minimum(t, 70) + 30 * (t % 12 == 11) + np.random.default_rng(0).normal(size=120)
    months = pd.date_range("2001-01-01", periods=120, freq="MS").strftime("%d/%m/%Y")
    pd.DataFrame({"month": months, "y": y}).to_csv("rows.csv", index=False)
    line = "train model=linear data.path=rows.csv data.time=month data.day_first=true out=run"
    result = cli(line).result
    errors = {name: found["test"]["mae"] for name, found in result["baselines"].items()}
    assert errors["seasonal"] == pytest.approx(abs(y[96:] - np.tile(y[84:96], 2)).mean())
    assert errors["last_value"] == pytest.approx(abs(y[96:] - y[95]).mean())
    assert (result["verdict"], result["comparison"]["baseline"]) == ("worse", "seasonal")
    assert tone("run") == "bad" and result["refit"]["rows"] == 120


@pytest.mark.parametrize(
    ("step", "season", "are_dates"), [(1, 7, True), (1 / 24, 24, True), (3, 12, False)]
)
def test_the_season_is_found_from_earlier_rows(step, season, are_dates):
    shape = np.random.default_rng(0).normal(size=season)
    t = np.arange(10 * season + 5).repeat(2)
    known, later = (
        Part(None, shape[own % season], None, own, time=own * step)
        for own in np.split(t, [16 * season])
    )
    np.testing.assert_allclose(naive_forecasts([known], later, 0, are_dates)["seasonal"], later.y)


@pytest.mark.parametrize(("effect", "differs"), [(2, True), (0, False)])
def test_new_values_of_a_repeating_id_are_scored(cli, effect, differs):
    patients(effect)
    done = cli("train model=linear model.l2=0.1 data.path=rows.csv out=run")
    result, rmse = done.result, done.result["other_splits"]["subject#"]["rmse"]
    assert result["metrics"]["test"]["rmse"] == pytest.approx(0.1, rel=0.3)
    assert rmse == pytest.approx(np.hypot(effect, 0.1), rel=0.4)
    assert result["other_comparisons"]["subject#"]["differs"] == differs
    for text in (done.out, Path("run/report.html").read_text()):
        assert ("data.group=subject#" in text) == differs
    assert (tone("run") == "good") != differs


def test_later_dates_score_as_data_time_would_even_if_dropped(cli):
    random, day = np.random.default_rng(0), np.arange(400) // 4
    frame = pd.DataFrame({"when": pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D")})
    frame.assign(a=(a := random.random(400)), y=a * (1 + day**2 / 500)).to_csv("r.csv", index=False)
    line = "train model=linear data.path=r.csv"
    for number, options in enumerate(["", "data.drop=when"]):
        named = cli(f"{line} {options} data.time=when out=named{number}").result
        found = cli(f"{line} {options} out=run{number}").result["other_splits"]
        assert found["when"] == pytest.approx(named["metrics"]["test"])
        assert named["other_splits"] == {}
    assert cli(f"{line} other_splits=false out=none").result["other_splits"] == {}


def test_a_diagnosis_is_made_on_new_ids_where_known_ones_flatter(cli):
    patients(2)
    said = cli("diagnose model=linear model.l2=0.1 data.path=rows.csv diagnose.repeats=1 out=d").out
    found = json.loads(Path("d/diagnosis.json").read_text())
    assert found["diagnosed_under"] == ["data.group=subject#"] and "a known 'subject#'" in said
    assert found["comparison"]["error"] < 0.2 < 1 < found["other_splits"]["subject#"]["rmse"]
    assert found["evidence"]["val_error"] > 1
    commands = [remedy["command"] for remedy in found["remedies"] if remedy["command"]]
    assert commands and all("data.group=subject#" in command for command in commands)


def test_a_giveaway_is_in_the_verdict_and_never_green(cli):
    random = np.random.default_rng(0)
    reason = random.choice(["", "price", "moved", "service"], 300, p=[0.55, 0.15, 0.15, 0.15])
    pd.DataFrame({"a": random.random(300), "why": reason, "y": reason != ""}).to_csv("rows.csv")
    done = cli("train data.path=rows.csv out=run")
    assert done.result["giveaways"] == ["why"] and "given away by 'why'" in done.out
    assert tone("run") == "doubtful"
