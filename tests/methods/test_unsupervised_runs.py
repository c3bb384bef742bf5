from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import thetalab

NUMBERS = ["height", "weight", "income"]


@pytest.fixture
def no_report(monkeypatch):
    """Drawing takes most of a small run's time."""
    monkeypatch.setattr("thetalab.cli.train.write_report", lambda *_: None)


@pytest.fixture
def people(cli):
    x, group = make_blobs(240, centers=[[0, 0, 0], [9, 0, 9], [0, 9, 9]], random_state=0)
    table = pd.DataFrame(x * [1, 10, 1000] + [170, 70, 5e4], columns=NUMBERS)
    table["=town"] = np.array(["<b>a</b>", "b", "c"])[group]
    table.to_csv("people.csv", index=False)
    return table


@pytest.fixture
def machines(cli):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal([50, 3], [5, 0.1], (600, 2)), columns=["heat", "speed"])
    table["load"] = rng.lognormal(0, 0.6, 600)
    table["state"] = np.where(np.arange(600) >= 570, "broken", "fine")
    table.loc[570:, "heat"] += 150
    table.to_csv("machines.csv", index=False)
    return table


def test_kmeans_finds_k_and_profiles_it_in_original_units(cli, people, device):
    line = "train model=kmeans model.n_clusters=auto model.elbow=5 model.n_init=2"
    done = cli(f"{line} data.path=people.csv data.split=[1,0,0] device={device} out=run")
    assert done.result["n_clusters"] == 3 and "The elbow is at k = 3" in done.out
    cli("predict run=run data.path=people.csv out=p.csv")
    labels = pd.read_csv("p.csv")["prediction"]
    assert adjusted_rand_score(people["=town"], labels) == 1
    profiles = pd.read_csv("run/clusters.csv")
    np.testing.assert_allclose(profiles[NUMBERS], people[NUMBERS].groupby(labels).mean())
    assert "'=town=b" in profiles and "<b>" not in Path("run/report.html").read_text()
    assert len(pd.read_csv("run/metrics.csv")) == done.result["iterations"]
    assert thetalab.load("run").evaluate(people) == pytest.approx(done.result["metrics"]["train"])


def test_kmeans_takes_its_start_in_original_units(cli, no_report, people):
    start = "[[170,160,59000],[170,70,50000],[179,70,59000]]"
    line = "train model=kmeans model.elbow=0 model.n_clusters=3 data.path=people.csv"
    done = cli(f"{line} data.target==town model.init={start} out=run")
    assert done.result["metrics"]["test"]["adjusted_rand"] == 1
    assert (thetalab.load("run").predict(people)[people["=town"] == "c"] == 0).all()


def test_kmeans_explains_what_it_cannot_do(cli):
    np.savez("few.npz", X=np.eye(3).repeat(10, axis=0))
    line = "train model=kmeans model.elbow=5"
    assert (
        "distinct training rows, 3" in cli(f"{line} model.elbow=0 data.path=few.npz", status=1).err
    )


def test_colours_of_a_picture(cli, device):
    colours = np.array([[250, 10, 10], [10, 200, 10], [30, 30, 240]])
    clean = colours[np.random.default_rng(0).integers(0, 3, (70, 90))]
    noise = np.random.default_rng(1).integers(-3, 4, clean.shape)
    Image.fromarray(np.uint8(clean + noise)).save("flag.png")
    line = "train experiment=colours data.path=flag.png model.n_clusters=3 model.n_init=1"
    done = cli(f"{line} device={device} out=run")
    np.testing.assert_array_equal(Image.open("run/reduced.png"), clean)
    assert done.result["metrics"]["train"]["rmse"] == pytest.approx(np.sqrt((noise**2).mean()))
    cli("predict run=run data.path=flag.png out=p.csv")
    np.testing.assert_array_equal(pd.read_csv("p.csv").iloc[:, 1:], clean.reshape(-1, 3))


def test_colours_of_the_bundled_picture(cli, no_report):
    done = cli("train experiment=colours model.n_init=1 optimizer.tol=0.02 out=run")
    picture = Image.open("run/reduced.png")
    assert picture.size == (640, 427) and len(picture.getcolors()) == 16
    assert done.result["metrics"]["train"]["psnr"] > 26


def test_pca_projects_and_reconstructs(cli, no_report, people, device):
    line = "train model=pca model.n_components=2 data.path=people.csv data.target==town"
    done = cli(f"{line} data.split=[1,0,0] device={device} out=run")
    cli("predict run=run data.path=people.csv out=p.csv")
    x, written = people[NUMBERS].to_numpy(), pd.read_csv("p.csv")
    scaled = stats.zscore(x)
    _, singular, axes = np.linalg.svd(scaled, full_matrices=False)
    z = scaled @ axes[:2].T
    np.testing.assert_allclose(written[["pc_1", "pc_2"]].abs(), abs(z), atol=1e-9)
    np.testing.assert_allclose(abs(thetalab.load("run").predict(people)), abs(z), atol=1e-9)
    restored = z @ axes[:2] * x.std(0) + x.mean(0)
    np.testing.assert_allclose(written.filter(like="reconstructed_"), restored)
    kept = 1 - singular[2] ** 2 / scaled.size
    assert done.result["metrics"]["train"]["variance_kept"] == pytest.approx(kept)


def test_pca_draws_the_components_of_images(cli):
    cli("train model=pca model.n_components=3 out=run")
    assert 'alt="Components"' in Path("run/report.html").read_text()


def test_features_pca_learns_from_training_rows_and_keeps_the_units(cli, no_report, people):
    people[:200].to_csv("train.csv", index=False)
    (people[200:].assign(weight=1e6)).to_csv("test.csv", index=False)
    line = "train model=linear data.path=train.csv data.test_path=test.csv data.split=[1,0,0]"
    cli(f"{line} data.target=income data.features=[height,weight] features.pca=1 out=run")
    run, inputs = thetalab.load("run"), people[["height", "weight"]]
    np.testing.assert_allclose(run.pipeline.features.pca.axes.abs(), [[0.5**0.5] * 2])
    intercept, *weights = pd.read_csv("run/coefficients.csv").iloc[:, 1]
    np.testing.assert_allclose(run.predict(people), inputs @ weights + intercept)


def test_anomalies_with_labels(cli, machines, device):
    line = "train model=anomaly data.path=machines.csv data.target=state"
    done = cli(f"{line} device={device} out=run")
    assert done.result["threshold_rule"] == "best_f1" and done.result["fitted_rows"] == 342
    assert done.result["metrics"]["test"]["f1"] == 1
    assert "features.transform=auto would use 'log(load" in done.out
    cli("predict run=run data.path=machines.csv out=p.csv")
    written = pd.read_csv("p.csv")
    np.testing.assert_array_equal(written["prediction"], machines["state"] == "broken")
    assert set(written["responsible"].dropna()) == {"heat"}
    assert sorted(pd.read_csv("run/flagged.csv")["row"]) == list(range(571, 601))


def test_anomalies_without_labels(cli, no_report, machines):
    clean = machines[:570].drop(columns="state")
    clean.to_csv("clean.csv", index=False)
    line = "train model=anomaly model.covariance_type=diag data.path=clean.csv data.split=[1,0,0]"
    done = cli(f"{line} model.n_components=1 features.transform=[load:log] out=run")
    assert "flag 1% of normal rows" in done.out
    assert done.result["metrics"]["train"]["flagged"] == 5 / 570
    run = thetalab.load("run")
    x = run.pipeline.features(thetalab.optim.rows.as_matrix(clean.to_numpy())).numpy()
    expected = stats.norm.logpdf(x, x.mean(0), x.std(0)).sum(1)
    np.testing.assert_allclose(run.outputs(clean)["log_density"], expected)
    assert run.predict(machines[570:]).all() and not run.predict(clean.median().to_frame().T).any()


def test_rare_categories_do_not_drown_the_numbers(cli, no_report, machines):
    table = machines[:570].drop(columns="state")
    table["crew"] = table["shift"] = [f"c{i // 2 if i < 80 else i % 3}" for i in range(570)]
    table.to_csv("crews.csv", index=False)
    cli("train model=anomaly data.path=crews.csv out=run")
    run = thetalab.load("run")
    assert run.predict(table).mean() < 0.05
    assert set(run.outputs(table.assign(heat=150))["responsible"][100:]) == {"heat"}


@pytest.mark.parametrize(("name", "f1"), [("ex8data1", 0.875), ("ex8data2", 0.75)])
def test_course_anomalies(cli, no_report, reference_data, name, f1):
    line = f"train model=anomaly model.covariance_type=diag data.dir={reference_data}"
    done = cli(f"{line} model.n_components=1 data.path=course/{name}.mat out=run")
    assert done.result["metrics"]["val"]["f1"] == pytest.approx(f1)


@pytest.mark.parametrize("model", ["kmeans model.n_clusters=2", "pca", "anomaly"])
def test_gradcheck_command(cli, people, model):
    assert "passed" in cli(f"gradcheck model={model} data.path=people.csv").out.lower()
