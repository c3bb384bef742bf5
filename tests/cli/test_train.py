"""train, predict and evaluate, as a user types them."""

import base64
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import thetalab
from thetalab.data import DataOptions, load_dataset


@pytest.fixture
def houses(cli):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"area": rng.uniform(30, 200, 120), "age": rng.uniform(0, 80, 120)})
    table["price"] = 5e4 + 2e3 * table.area - 300 * table.age + 4 * table.area * table.age
    table["sold"] = np.where(table.area + rng.normal(0, 40, 120) > 110, "yes", "no")
    table.to_csv("houses.csv", index=False)
    return table


def test_train_alone_writes_a_whole_run(cli):
    said = cli("train")
    (folder,) = Path().glob("*/*")
    result = json.loads((folder / "result.json").read_text())
    assert {path.name for path in folder.iterdir()} == {
        *("config.yaml", "model.json", "model.safetensors", "metrics.csv"),
        *("coefficients.csv", "report.html", "result.json", "validation.npz"),
    }
    assert (result["format"], result["status"]) == (3, "converged")
    assert result["rows"] == {"train": 1078, "val": 360, "test": 359}
    assert result["metrics"]["test"]["accuracy"] > 0.95
    assert len(pd.read_csv(folder / "metrics.csv")) == result["iterations"]
    assert str(folder) in said.out
    assert not said.err


@pytest.mark.parametrize("scale", ["standard", "range", "none"])
def test_coefficients_are_in_the_original_units(cli, houses, scale):
    cli(
        "train model=linear data.path=houses.csv data.target=price data.drop=sold out=run "
        f"features.degree=2 features.scale={scale}"
    )
    found = pd.read_csv("run/coefficients.csv", index_col="term").coefficient
    expected = {"(intercept)": 5e4, "area": 2e3, "age": -300, "area^2": 0, "area × age": 4}
    assert found.to_dict() == pytest.approx(expected | {"age^2": 0}, abs=1e-6)


@pytest.mark.parametrize("model", ["logistic", "mlp optimizer.max_iter=5"])
def test_predict_and_evaluate_agree_with_scikit_learns_metrics(cli, houses, model, device):
    cli(f"train model={model} data.path=houses.csv data.target=sold out=run device={device}")
    houses[["price", "age", "area"]].to_csv("new.csv", index=False)
    cli("predict run=run data.path=new.csv out=p.csv device=cpu")
    cli("evaluate run=run data.path=houses.csv out=m.json")
    written, actual = pd.read_csv("p.csv"), houses.sold == "yes"
    predicted = written.prediction == "yes"
    assert list(written) == ["prediction", "p_no", "p_yes"]
    assert (thetalab.load("run").predict(houses) == written.prediction).all()
    assert json.loads(Path("m.json").read_text()) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(actual, predicted),
            "precision": metrics.precision_score(actual, predicted),
            "recall": metrics.recall_score(actual, predicted),
            "f1": metrics.f1_score(actual, predicted),
            "roc_auc": metrics.roc_auc_score(actual, written.p_yes),
            "log_loss": metrics.log_loss(actual, written.p_yes),
        }
    )


def test_a_network_takes_a_continuous_target_as_regression(cli, houses):
    line = "train model=mlp data.path=houses.csv data.target=price optimizer.max_iter=30 out=run"
    assert cli(line).result["metrics"]["test"]["r2"] > 0.95
    run = thetalab.load("run")
    assert run.evaluate(houses)["r2"] == pytest.approx(
        metrics.r2_score(houses.price, run.predict(houses))
    )


@pytest.mark.parametrize("name", ["heart_scale", "a9a"])
def test_libsvm_files_do_as_well_as_a_scikit_learn_pipeline(cli, reference_data, name):
    path = reference_data / "libsvm" / name
    ours = cli(f"train data.path={path} out=run").result["metrics"]["test"]["accuracy"]
    parts, (x, y) = load_dataset(DataOptions(path=path), "class").parts, load_svmlight_file(path)
    train, test, x = parts["train"].rows, parts["test"].rows, x.toarray()
    peer = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(
        x[train], y[train]
    )
    assert ours >= peer.score(x[test], y[test]) - 0.01


def test_held_out_rows_change_nothing_that_is_fitted(cli, houses):
    train = load_dataset(DataOptions(path="houses.csv", target="price"), "number").parts["train"]
    houses.loc[~houses.index.isin(train.rows), ["area", "age"]] *= 100
    houses.to_csv("changed.csv", index=False)
    for name in ("houses", "changed"):
        cli(f"train model=linear data.path={name}.csv data.target=price device=cpu out={name}")
    weights = [Path(name, "model.safetensors").read_bytes() for name in ("houses", "changed")]
    assert weights[0] == weights[1]


def test_a_runs_config_repeats_it(cli, houses, monkeypatch):
    line = "model=mlp data.path=houses.csv data.target=sold optimizer.max_iter=3 seed=4 device=cpu"
    first = cli(f"train {line} out=run").result
    monkeypatch.chdir("run")
    again = cli("train --config-dir . --config-name config out=../again").result
    assert again["objective"] == first["objective"]


def test_a_failed_job_of_a_sweep_does_not_lose_the_others(cli):
    line = "train data=breast_cancer --multirun model.l2=0.1,-1,10 out=sweep"
    assert "l2 must be" in cli(line, status=1).err
    light, heavy = (thetalab.load(f"sweep/{job}").result["objective"] for job in (0, 2))
    assert light < heavy
    assert cli(line, status=1).out.count("Skipped") == 2


def test_an_optimizer_is_added_with_a_yaml_file(cli):
    Path("mine/optimizer").mkdir(parents=True)
    Path("mine/optimizer/momentum.yaml").write_text("algorithm: SGD\narguments: {momentum: 0.9}")
    line = "train --config-dir mine optimizer=momentum optimizer.max_iter=20 data=breast_cancer"
    result = cli(f"{line} logger=tensorboard out=run").result
    assert result["optimizer"] == "SGD"
    assert result["optimality"] < 0.1
    assert list(Path("run/tensorboard").glob("events.*"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("trian", "Did you mean 'train'"),
        ("train model=forest", "code="),
        ("train model.l3=1", "no option model.l3"),
        ("train +model.l3=1", "Choose from: l1, l2"),
        ("train +optimizer.momentum=1", "optimizer.momentum"),
        ("train +sede=1", "Did you mean 'seed'"),
        ("train seed=abc", "seed must be"),
        ("train houses.csv", "key=value"),
        ("train features.scale=minmax", "range"),
        ("train features.degree=9", "limit"),
        ("train data=diabetes", "model=linear"),
        ("train optimizer=normal_equation", "solves linear regression only"),
        ("train data.path=absent.csv", "absent.csv"),
        ("train model=linear data=diabetes optimizer=full_batch optimizer.lr=9 out=run", "lr=0."),
        ("predict data.path=x.csv out=y.csv", "Give run="),
        ("predict run=absent data.path=x.csv out=y.csv", "no run folder absent"),
    ],
)
def test_a_mistake_gets_its_cause_and_leaves_nothing(cli, line, cause):
    err = cli(line, status=1).err
    assert cause in err
    assert "Traceback" not in err
    assert not [path for path in Path().rglob("*") if path.name != "runs"]


def test_names_need_only_the_shells_quoting(cli, houses):
    names = {"area": "面积 (m², net)", "age": "a=b", "price": "007", "sold": "${sold} [y/n]"}
    houses.rename(columns=names).to_csv("房价, [v=2].csv", index=False)
    cli(
        "train model=linear 'data.path=房价, [v=2].csv' data.target=007 'out=run #1, a=b' "
        "'data.drop=${sold} [y/n]' 'data.features=[\"面积 (m², net)\", a=b]'"
    )
    cli("predict 'run=run #1, a=b' 'data.path=房价, [v=2].csv' 'out=预测 (1).csv' data.ids=a=b")
    written = pd.read_csv("预测 (1).csv")
    assert_allclose(written["a=b"], houses.age)
    assert np.corrcoef(written.prediction, houses.price)[0, 1] > 0.99
    cli("train --config-dir 'run #1, a=b' --config-name config")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", ["linear", "logistic"])
@pytest.mark.parametrize("n_features", [1, 2])
def test_markup_stays_text(cli, houses, model, n_features):
    hostile = "<script>$\\x$[/b]\x1b[2J"
    target = houses.price if model == "linear" else houses.sold.map({"yes": hostile, "no": "=1+1"})
    table = pd.DataFrame({hostile: houses.area, "=2+2": houses.age}).iloc[:, :n_features]
    table.assign(y=target).to_csv("hostile.csv", index=False)
    out = cli(f"train model={model} data.path=hostile.csv data.target=y out=run").out
    page = Path("run/report.html").read_text()
    assert "<script>$\\x$[/b]" in out and "\x1b" not in out
    assert "&lt;script&gt;" in page and "<script" not in page
    assert not re.search(r"(src|href)=\"(?!data:)", page)
    pictures = [base64.b64decode(data) for data in re.findall(r"svg\+xml;base64,([^\"]+)", page)]
    assert any("<script>$\\x$" in "".join(ElementTree.fromstring(p).itertext()) for p in pictures)
    assert not re.search("^=", Path("run/coefficients.csv").read_text(), re.MULTILINE)


def test_gradcheck_fails_on_a_wrong_gradient(cli, monkeypatch):
    assert "passed" in cli("gradcheck data=breast_cancer out=check").out
    assert Path("check/gradcheck.png").stat().st_size
    monkeypatch.setattr(
        thetalab.models.AffineModel, "penalty", lambda self: self.weight.detach().square().sum() / 2
    )
    assert "gradient check failed" in cli("gradcheck data=breast_cancer", status=1).err
    cli("train data=breast_cancer gradcheck=true out=run", status=1)
    assert not Path("run").exists()
