"""Rows that differ from training's: other formats, unseen values, gaps and later dates."""

import numpy as np
import pandas as pd
import pytest

import thetalab


@pytest.fixture
def trained(cli):
    def train(frame, line):
        frame.to_csv("train.csv", index=False)
        cli(f"train data.path=train.csv out=run {line}")
        return thetalab.load("run")

    return train


def hourly(start, hours, seed=0):
    """Two sensors and a row counter. `y` does not depend on time."""
    a, b, noise = np.random.default_rng(seed).normal(size=(3, hours))
    when = pd.date_range(start, periods=hours, freq="h")
    count = (when - pd.Timestamp("2020-01-01")) // pd.Timedelta(hours=1)
    return pd.DataFrame({"when": when, "reading": count, "a": a, "b": b, "y": a + 0.1 * noise})


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_format_gives_one_answer_and_an_unseen_value_an_average_one(trained):
    kinds = np.resize(["NA", "None", "", "null", "tile", "tile", "slate"], 70)
    frame = pd.DataFrame({"roof": kinds, "note": np.resize(["None", "a b c", "none of it"], 70)})
    frame["y"] = 100 + 10 * (kinds == "tile") + np.arange(70) % 3
    run = trained(frame, "model=linear +data.types.note=text")
    by_pandas, expected = pd.read_csv("train.csv"), run.predict("train.csv")
    by_pandas.to_parquet("rows.parquet")
    by_pandas.to_excel("rows.xlsx", index=False)
    for rows in (by_pandas, "rows.parquet", "rows.xlsx"):
        np.testing.assert_array_equal(run.predict(rows), expected)

    (roof, _), row = run.pipeline.encoder.columns, frame[:1]
    each = [run.predict(row.assign(roof=value))[0] for value in roof.values]
    assert run.predict(row.assign(roof="thatch")) == pytest.approx(np.dot(each, roof.shares))
    assert roof.shares == pytest.approx([1 / 7, 2 / 7, 4 / 7], abs=0.1)


def test_a_gap_that_tells_is_learned_and_predict_counts_odd_cells(trained, cli):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(500, 2)), columns=["a", "b"])
    gaps = random.random(500) < 0.4
    frame = frame.assign(a=frame.a.mask(gaps), y=gaps ^ (random.random(500) < 0.15))
    run = trained(frame, "model=logistic")
    assert run.result["metrics"]["test"]["roc_auc"] > 0.75

    odd = pd.DataFrame({"a": [None] * 4, "b": [0.5, 2000, -900, None]})
    with pytest.warns(UserWarning) as caught:
        run.predict(odd)
    said = "\n".join(str(warning.message) for warning in caught)
    assert "value: 4 cells of 'a', 1 cell of 'b'." in said and "unit: 2 cells of 'b'." in said
    (folder := run.folder.with_name("pieces")).mkdir()
    for name in ("1.csv", "2.csv"):
        odd.assign(c=1).to_csv(folder / name, index=False)
    said = " ".join(cli("predict run=run data.path=pieces data.stream=true out=p.csv").out.split())
    assert "8 cells of 'a', 2 cells of 'b'" in said and "unit: 4 cells of 'b'" in said


@pytest.mark.parametrize("unix", [False, True])
def test_a_later_week_is_no_anomaly_but_a_new_category_is(trained, unix):
    def rows(*period):
        frame = hourly(*period).assign(site=lambda f: np.where(f.reading % 2, "north", "south"))
        return frame.assign(when=frame.reading * 3600 + 16 * 10**8) if unix else frame

    run = trained(rows("2024-01-01", 336), "model=anomaly data.drop=[y]")
    later = rows("2024-06-03", 1000, 1)
    assert 0.002 < run.predict(later).mean() < 0.04
    assert run.predict(later.assign(a=8)).all()
    with pytest.warns(UserWarning, match="none of the known"):
        assert run.predict(later.assign(site="east")).all()


@pytest.mark.filterwarnings("ignore:Far outside")
@pytest.mark.parametrize(
    "line", ["model=svm model.kernel=gaussian", "model=kmeans model.n_clusters=2"]
)
def test_later_dates_do_not_swamp_distances(trained, line):
    def rows(*period):
        frame = hourly(*period).drop(columns="reading")
        side = frame.y > 0
        return frame.assign(a=frame.a + 8 * side, b=frame.b + 8 * side, y=side.astype(int))

    run, later = trained(rows("2024-01-01", 336), f"{line} data.target=y"), rows("2034-01-01", 99)
    assert abs(np.corrcoef(run.predict(later), later.y)[0, 1]) > 0.95


@pytest.mark.filterwarnings("ignore:Far outside")
def test_a_straight_trend_goes_on_under_polynomial_terms(trained):
    def rows(*period):
        frame = hourly(*period)
        return frame.assign(y=frame.y + frame.a * frame.b + 0.01 * (frame.reading - 35000))

    run = trained(rows("2024-01-01", 500), "model=linear features.degree=2 data.time=when")
    assert run.evaluate(rows("2024-03-01", 200, 1))["rmse"] < 0.3


def test_the_bike_table_beats_the_constant(cli, reference_data):
    data = f"data.path={reference_data}/tables/bike_dated.csv.gz data.target=cnt data.time=dteday"
    result = cli(f"train model=linear features.degree=2 {data} out=run").result
    assert result["metrics"]["test"]["rmse"] < 0.8 * result["baselines"]["constant"]["test"]["rmse"]
