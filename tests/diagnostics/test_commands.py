"""diagnose, select, descent, thresholds and multiruns, from the command line."""

import gc
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import thetalab
from thetalab import tasks
from thetalab.cli import course, train
from thetalab.cli.course import EXERCISES
from thetalab.data import DataOptions
from thetalab.diagnostics.diagnosis import DiagnoseOptions, diagnose
from thetalab.diagnostics.selection import select
from thetalab.diagnostics.study import Study, k_folds

SKEWED = "data.path=skewed.csv data.target=y"


def read(path):
    return json.loads(Path(path).read_text())


def test_an_unconverged_fit_is_not_called_bias(cli):
    slow = "optimizer=full_batch optimizer.lr=0.001 optimizer.max_iter=5"
    printed = cli(f"diagnose model=linear data=diabetes {slow} diagnose.repeats=1 out=d").out
    found = read("d/diagnosis.json")
    assert found["verdict"] == "not_converged"
    assert found["remedies"][0]["treats"] == "convergence"
    assert found["remedies"][-1]["estimate"]
    assert found["remedies"][0]["command"] in printed
    result = cli(found["remedies"][0]["command"].removeprefix("thetalab ") + " out=run").result
    assert result["status"] == "converged"
    assert "Learning curve" in Path("d/diagnosis.html").read_text()


def test_skewed_classes_are_judged_by_f1_and_a_sample_is_declared(job_on, skewed, device):
    job = replace(job_on(skewed, {"model": "logistic"}), device=device)
    found = diagnose(job, DiagnoseOptions(repeats=1, max_rows=400))
    assert found.measure.label == "1 − F1 of 'yes'"
    assert ["threshold=f1"] in [remedy.overrides for remedy in found.remedies]
    assert "a sample of 400 of the 800" in found.notes[-1]
    assert [point.value for point in found.learning_curve[-2:]] == [300, 600]


def test_folds_give_scikit_learns_errors_on_rows_sorted_by_label(job_on, skewed):
    frame, grid = skewed.sort_values("y"), [0.1, 10, 100, 1000]
    job = job_on(frame, {"model": "logistic"}, split=[1, 0, 0])
    chosen = select(job, {"model.l2": grid}, folds=4, metric="log_loss")
    model = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10))
    folds = [(split.train, split.val) for split in k_folds(Study(job), 4, seed=0)]
    costs = {"logisticregression__C": [1 / l2 for l2 in grid]}
    peer = GridSearchCV(model, costs, scoring="neg_log_loss", cv=folds).fit(
        frame[["a", "b"]], frame.y
    )
    errors = {trial.changes["model.l2"]: trial.val_error for trial in chosen.trials}
    np.testing.assert_allclose(
        [errors[l2] for l2 in grid], -peer.cv_results_["mean_test_score"], 1e-4
    )
    assert chosen.winner.changes["model.l2"] == grid[peer.best_index_]


@pytest.mark.slow
def test_test_labels_change_no_choice_and_are_scored_once(cli, skewed, monkeypatch):
    skewed[:700].to_csv("rows.csv", index=False)
    kind, scored = type(tasks.task_named("classification")), []
    plain = kind.metrics
    monkeypatch.setattr(kind, "metrics", lambda *a: scored.append(len(a[2].rows)) or plain(*a))
    data = {"path": "rows.csv", "test_path": "test.csv", "target": "y"}
    line = " ".join(f"data.{key}={value}" for key, value in data.items())
    seen = []
    for out, labels in (("true", skewed.y), ("false", skewed.y.map({"yes": "no", "no": "yes"}))):
        skewed.assign(y=labels)[700:].to_csv("test.csv", index=False)
        result = cli(
            f"select {line} model.l2=0.1,10,1000 features.degree=1,2 threshold=f1 out={out}"
        ).result
        found = diagnose(
            tasks.Job("logistic", data=DataOptions(**data)), DiagnoseOptions(repeats=1)
        )
        choices = read(f"{out}/selection.json"), result["threshold"], found.verdict, found.remedies
        seen.append((choices, result["metrics"]["test"]["accuracy"]))
    assert seen[0][0] == seen[1][0]
    assert seen[0][1] == pytest.approx(1 - seen[1][1])
    assert scored.count(300) == 2
    assert thetalab.load("true").pipeline.options["l2"] == seen[0][0][0]["best"]["model.l2"]


@pytest.mark.parametrize(
    "model", ["logistic", "svm", "mlp model.hidden_layer_sizes=4 optimizer.max_iter=5"]
)
def test_predict_uses_the_chosen_threshold(cli, skewed, model):
    skewed[700:].to_csv("test.csv", index=False)
    line = f"train model={model} {SKEWED} data.test_path=test.csv threshold=recall:0.95 out=run"
    metrics = cli(line).result["metrics"]
    assert metrics["val"]["recall"] >= 0.95
    predicted = thetalab.load("run").predict("test.csv")
    assert f1_score(skewed.y[700:], predicted, pos_label="yes") == pytest.approx(
        metrics["test"]["f1"]
    )
    assert (predicted == "yes").mean() > 1.5 * (skewed.y == "yes").mean()


def test_a_multirun_is_ranked_on_validation_and_outlives_a_crash(cli, monkeypatch):
    plain = train.main
    monkeypatch.setattr(train, "main", lambda s: 1 / 0 if s["model"]["l2"] == 7 else plain(s))
    printed = cli("train -m model=linear data=diabetes model.l2=9000,7,1 out=sweep", status=1)
    board = pd.read_csv("sweep/leaderboard.csv")
    assert board.job.tolist() == [2, 0, 1]
    assert board.status.tolist() == ["converged", "converged", "failed"]
    assert board["val rmse"][0] == pytest.approx(
        read("sweep/2/result.json")["metrics"]["val"]["rmse"]
    )
    assert "ZeroDivisionError" in printed.err
    assert "<img" in Path("sweep/leaderboard.html").read_text()
    assert not any(type(thing).__name__ == "Trainer" for thing in gc.get_objects())


def test_a_rate_sweep_runs_from_slow_to_divergent(cli):
    cli("train experiment=learning_rate descent.passes=15 out=d")
    descents = sorted(read("d/descent.json")["descents"], key=lambda descent: descent["lr"])
    assert descents[-1]["status"] == "diverged"
    ends = [descent["costs"][-1] for descent in descents[:4]]
    assert ends == sorted(ends, reverse=True)
    assert len({descent["costs"][0] for descent in descents}) == 1
    assert all(np.diff(descents[0]["seconds"]) > 0)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("diagnose model=kmeans", "learns no target"),
        ("diagnose diagnose.reachable=95", "from 0 to 1"),
        ("diagnose diagnose.metric=rmse", "Unknown metric"),
        ("select model.l3=1,2", "Unknown logistic option"),
        ("select seed=1,2", "--multirun"),
        ("select data.split=[1,0,0]", "select.folds=5"),
        ("select model.l2=-1,-2", "l2 must be"),
        ("train threshold=f1", "two classes"),
        ("train data=breast_cancer threshold=precision:90", "from 0 to 1"),
        ("train data=breast_cancer threshold=f1 data.split=[1,0,0]", "validation rows"),
        ("descent descent.optimizers=lbfgs descent.rates=[1]", "no learning rate"),
    ],
)
def test_a_mistake_names_its_cause(cli, line, cause):
    assert cause in cli(line, status=1).err
    assert not list(Path().glob("runs/*"))


def test_the_gates_need_no_files(cli, capsys):
    assert course.main(["--only", "and", "xnor"]) == 0
    assert "4 of 4 answers agree" in capsys.readouterr().out


def test_the_courses_selections(cli, reference_data):
    cli(f"train experiment=course/ex5 data.dir={reference_data}/course out=ex5")
    errors = {part: m["rmse"] ** 2 / 2 for part, m in read("ex5/result.json")["metrics"].items()}
    assert read("ex5/selection.json")["best"] == {"model.l2": 3}
    assert [errors["val"], errors["test"]] == pytest.approx([3.8322, 3.5720], abs=1e-4)


def test_every_course_experiment_has_answers():
    folder = Path(__file__).parents[2] / "conf" / "experiment" / "course"
    assert {path.stem for path in folder.iterdir()} == {exercise.name for exercise in EXERCISES}


@pytest.mark.slow
def test_the_whole_course(cli, reference_data, capsys):
    assert course.main([str(reference_data / "course")]) == 0
    assert "skipped" not in capsys.readouterr().out


@pytest.mark.slow
def test_fifty_fits_print_no_framework_messages(tmp_path):
    line = "select model=linear data=diabetes model.l2=range(1,51)"
    command = [sys.executable, "-m", "thetalab", *line.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    assert not any(word in done.stdout for word in ("GPU", "TPU", "Trainer", "Lightning", "Tip"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "curves"),
    [
        ("model=svm model.kernel=gaussian data=breast_cancer", {"model.C", "model.sigma"}),
        ("model=mlp data=diabetes optimizer.max_iter=40", {"model.l2", "model.hidden_layer_sizes"}),
        ("model=collaborative data.path=ratings.csv", {"model.l2", "model.n_factors"}),
    ],
)
def test_each_model_has_its_curves(cli, line, curves):
    random = np.random.default_rng(0)
    user, item = np.nonzero(random.random((60, 40)) < 0.5)
    tastes = random.normal(size=(60, 2)) @ random.normal(size=(2, 40))
    rating = (3 + tastes[user, item] + random.normal(0, 0.3, len(user))).round(1)
    pd.DataFrame({"user": user, "item": item, "rating": rating}).to_csv("ratings.csv", index=False)
    cli(f"diagnose {line} diagnose.repeats=2 out=d")
    found = read("d/diagnosis.json")
    for key in curves:
        points = found["validation_curves"][key]
        assert len(points) >= 3
        assert len({point["train"] for point in points}) > 1
    assert len(found["learning_curve"]) >= 4


@pytest.mark.slow
def test_optunas_sweeper_minimises_validation_error(cli):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    sweeper = "hydra/sweeper=optuna hydra.sweeper.n_trials=4 hydra.sweeper.sampler.seed=0"
    cli(f"train -m model=linear data=diabetes {sweeper} model.l2=interval(0,1000) out=sweep")
    best = pd.read_csv("sweep/leaderboard.csv")["val rmse"][0]
    assert f"best_value: {best:.8f}"[:-1] in Path("sweep/optimization_results.yaml").read_text()
