"""thetalab.train, and a run's report: in a notebook, and in its order."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hydra import compose, initialize_config_module
from sklearn.calibration import calibration_curve

import thetalab
from thetalab.report.classification import calibration


@pytest.fixture
def frame(cli):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"area": random.normal(90, 20, 120).round(), "zip": random.integers(3, size=120)}
    )
    frame["=town"], frame["sold"] = (
        random.choice(["a", "<b>"], 120),
        pd.date_range("2020", periods=120),
    )
    return frame.assign(**{"price [€]": (3 * frame.area + 9 * random.normal(size=120)).round()})


def titles(run):
    return re.findall("<h2>(.*)</h2>", (run.folder / "report.html").read_text("utf-8"))


def test_a_frame_gives_the_commands_own_run(cli, frame):
    options = {"data": {"types": {"zip": "category"}, "split": (0.5, 0.25, 0.25)}, "model.l2": 2}
    run = thetalab.train(
        frame, "data.time=sold", target="price [€]", model="linear", out=Path("a"), **options
    )
    frame.to_csv("rows.csv", index=False)
    data = "'data.target=price [€]' +data.types.zip=category data.split=[.5,.25,.25] data.time=sold"
    typed = cli(f"train model=linear model.l2=2 data.path=rows.csv {data} out=b").result
    assert (run.result["data_sha256"], run.result["metrics"]) == (
        typed["data_sha256"],
        typed["metrics"],
    )
    assert Path("a/importance.csv").read_bytes() == Path("b/importance.csv").read_bytes()

    found = pd.read_csv("a/importance.csv")
    assert list(found) == ["column", "importance", "uncertainty"]
    assert found.column[0] == "area" and "'=town" in list(found.column)
    assert titles(run)[:5] == [
        "Metrics",
        "Columns that matter",
        "How the prediction moves",
        "Why this row",
        "Over time",
    ]
    assert "Cost" not in titles(run)
    assert "made from a data frame" in cli("train --config-dir a --config-name config", 1).err

    shown = re.fullmatch(
        '<iframe sandbox="" [^<>]* srcdoc="([^"<>]*)"></iframe>', run._repr_html_()
    )
    assert html.unescape(shown[1]) == Path("a/report.html").read_text("utf-8")
    assert re.search("On 30 test rows, rmse is .*, against .* for a constant", shown[1])


def test_inside_another_hydra_application(cli):
    with initialize_config_module("thetalab.conf", version_base="1.3"):
        run = thetalab.train(data="breast_cancer")
        assert compose("train").model.name == "logistic"
    assert "Precision, recall, ROC and calibration" in titles(run) and "Cost" in titles(run)
    assert "<details><summary>31 rows" in (run.folder / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": "prize"}, "no column 'prize'"),
        ({"data": {"separator": ";"}}, "data.separator is for a file"),
        ({"data": "digits"}, "not both"),
        ({"trainer": {"devices": 2}}, "runs in this process"),
        ({"sead": 1}, "Did you mean seed"),
    ],
)
def test_a_mistake_is_raised(frame, options, cause):
    with pytest.raises(ValueError, match=cause):
        thetalab.train(frame, model="linear", **{"target": "area"} | options)


def test_calibration_is_scikit_learns():
    random = np.random.default_rng(0)
    is_it = random.random(500) < (probability := random.random(500)) ** 2
    expected = calibration_curve(is_it, probability, n_bins=10, strategy="quantile")
    np.testing.assert_allclose(calibration(probability, is_it, np.ones(500)), expected[::-1])
