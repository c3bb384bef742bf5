"""refit=true: the scores of the first fit, and the model of a fit on every row."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

import thetalab
from thetalab import tasks


@pytest.fixture
def frame(cli, monkeypatch):
    monkeypatch.setattr("thetalab.cli.train.write_report", lambda *_: None)
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(200, 2)), columns=[*"ab"])
    frame["town"] = np.where(np.arange(200) < 190, random.choice([*"xy"], 200), "new")
    frame["size"] = frame.a + 5 * (frame.town == "new") + random.normal(size=200)
    frame["big"] = frame["size"] > 0.8
    frame.to_csv("rows.csv")
    frame[:150].to_csv("early.csv")
    frame[150:190].to_csv("late.csv")
    return frame


def test_a_category_that_only_held_out_rows_have_is_learned(cli, frame):
    frame.assign(day=range(200)).to_csv("rows.csv", index=False)
    data = "data.path=rows.csv data.target=size data.features=[a,town] data.time=day"
    line = f"train model=linear {data}"
    plain, again = cli(f"{line} refit=false out=plain").result, cli(f"{line} out=again").result
    assert (again["metrics"], again["rows"]) == (plain["metrics"], plain["rows"])
    assert again["refit"]["rows"] == 200
    assert again["refit"]["scored_fit"]["objective"] == plain["objective"]
    assert "120 training, 40 validation and 40 test rows" in again["notes"][-1]
    x = pd.get_dummies(frame[["a", "town"]])
    peer = LinearRegression().fit(x, frame["size"])
    np.testing.assert_allclose(thetalab.load("again").predict(frame), peer.predict(x))
    assert pd.read_csv("again/coefficients.csv").coefficient[1] == pytest.approx(peer.coef_[0])


@pytest.mark.parametrize("stream", [False, True])
def test_a_test_file_is_learned_too_and_the_threshold_stays(cli, frame, stream):
    data = f"data.path=early.csv data.test_path=late.csv data.target=big data.stream={stream}"
    rest = "data.features=[a,b] data.class_weight=[true:3] features.scale=none threshold=f1"
    result = cli(f"train {data} {rest} refit=true out=run").result
    run, (x, y) = thetalab.load("run"), (frame[:190][[*"ab"]], frame.big[:190])
    peer = LogisticRegression(class_weight={True: 3}, tol=1e-10).fit(x, y).predict_proba(x)
    taught = run.pipeline.apply("probabilities", x.to_numpy())
    np.testing.assert_allclose(taught, peer, atol=1e-4)
    assert result["refit"]["rows"] == 190
    assert run.pipeline.threshold == result["threshold"]
    assert f"above {result['threshold']:.4g}" in " ".join(result["notes"])


def test_a_test_file_in_another_form_brings_its_own_columns(cli, frame):
    rows = frame.assign(late=np.where(frame.index < 150, np.nan, frame.b), w=1 + frame.index % 2)
    rows["when"] = pd.Timestamp("2020-01-13") + pd.to_timedelta(rows.index, "D")
    rows = rows[["a", "town", "late", "when", "w", "size"]]
    rows[:150].to_csv("early.csv", sep=";", decimal=",", date_format="%d/%m/%Y", index=False)
    rows[150:].rename(columns=str.upper).to_parquet("late.parquet")
    rows.to_csv("all.csv", index=False)
    line = "train model=linear model.l2=1 data.target=size data.weight=w"
    cli(f"{line} data.path=early.csv data.test_path=late.parquet refit=true out=two")
    cli(f"{line} data.path=all.csv data.split=[1,0,0] out=one")
    two, one = thetalab.load("two"), thetalab.load("one")
    assert {"town=new", "late"} <= {*two.pipeline.encoder.feature_names}
    np.testing.assert_allclose(two.predict(rows), one.predict(rows))
    np.testing.assert_allclose(two.predict("early.csv"), one.predict(rows[:150]))


def test_sparse_features_and_pictures_of_a_test_file_are_learned(cli, frame):
    Path("a.txt").write_text("".join(f"{k % 2} 1:{k % 2 + k / 50}\n" for k in range(40)))
    Path("b.txt").write_text("".join(f"{k % 2} 1:0.5 {2 + k % 2}:1\n" for k in range(20)))
    cli("train data.path=a.txt data.test_path=b.txt refit=true out=sparse")
    assert thetalab.load("sparse").evaluate("b.txt")["accuracy"] == 1
    x, y = np.random.default_rng(0).integers(256, size=(60, 4, 4), dtype="uint8"), np.arange(60) % 2
    np.savez("parts.npz", X=x[:40], y=y[:40], Xtest=x[40:], ytest=y[40:])
    cli("train data.path=parts.npz refit=true out=pictures")
    peer = LogisticRegression(tol=1e-10).fit(flat := x.reshape(60, -1) / 255, y)
    found = thetalab.load("pictures").predict_proba(x)
    np.testing.assert_allclose(found, peer.predict_proba(flat), atol=1e-3)


@pytest.mark.parametrize("stream", [False, True])
def test_the_saved_model_is_of_the_rows_that_were_scored(cli, frame, monkeypatch, stream):
    """The file is replaced as soon as it has been read."""
    load = tasks.load

    def replacing(job):
        loaded = load(job)
        frame.assign(size=-frame["size"]).to_csv("rows.csv")
        return loaded

    monkeypatch.setattr(tasks, "load", replacing)
    line = "train model=linear data.path=rows.csv data.target=size data.features=[a] refit=true"
    done = cli(f"{line} data.stream={stream} out=run", status=int(stream))
    if stream:
        assert "changed while it was read" in done.err and not Path("run").exists()
    else:
        slope = pd.read_csv("run/coefficients.csv").coefficient[1]
        assert slope == pytest.approx(np.polyfit(frame.a, frame["size"], 1)[0])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("data.target=kind threshold=f1", "third class"),
        ("model=linear data.target=gain data.target_transform=log", "above 0"),
    ],
)
def test_a_refit_is_refused_before_any_fit(cli, frame, monkeypatch, options, cause):
    monkeypatch.setattr(tasks.Job, "fit", None)
    late = frame.index >= 190
    frame = frame.assign(kind=np.where(late, 2, frame.big), gain=np.where(late, 0, frame.b.abs()))
    frame.assign(day=range(200)).to_csv("rows.csv")
    said = cli(f"train data.path=rows.csv data.features=[a] data.time=day {options}", 1).err
    assert cause in said and "refit=false" in said


@pytest.mark.slow
def test_a_network_makes_as_many_passes_as_did_best(cli, frame):
    network = "model=mlp model.hidden_layer_sizes=64 optimizer.lr=0.03 optimizer.max_iter=40"
    data = "data.path=rows.csv data.target=size data.features=[a,b]"
    result = cli(f"train {network} {data} callbacks=early_stopping refit=true out=run").result
    errors = pd.read_csv("run/metrics.csv").val_error
    assert result["iterations"] == errors.argmin() + 1 < result["refit"]["scored_fit"]["iterations"]


def test_what_cannot_refit_says_so(cli, frame):
    data = "data.path=rows.csv data.features=[a,b] refit=true"
    assert "model=anomaly cannot be refitted" in cli(f"train model=anomaly {data}", 1).err
    assert "cannot use refit" in cli(f"diagnose data.target=big {data}", 1).err
