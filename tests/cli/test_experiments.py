"""Sweeps over models and seeds, running one again, and `compare`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from thetalab.cli import train
from thetalab.diagnostics.ranking import Trial, paired_uncertainty, ranked
from thetalab.runs.validation import Validation
from thetalab.tasks.measures import RowErrors

SWEEP = "train -m data.path=t.csv data.target=y out=s"


@pytest.fixture
def table(cli, monkeypatch):
    monkeypatch.setattr(train, "write_report", lambda *_: None)  # most of a small job's time
    x = np.random.default_rng(0).normal(size=(300, 3))
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": x[:, 0] + 0.4 * x[:, 2] > 0.3})
    frame.assign(g=np.arange(300) // 5).to_csv("t.csv", index=False)


def errors(loss, units=None):
    units = np.arange(len(loss)) if units is None else units
    return RowErrors(units, loss, np.ones(len(loss)), False)


def result(folder):
    return json.loads(Path(folder, "result.json").read_text())


def test_the_uncertainty_is_the_paired_t_tests_and_repeats_add_no_evidence():
    a, b = np.random.default_rng(0).random((2, 50))
    expected = (pytest.approx(stats.sem(a - b)), 50)
    assert paired_uncertainty([(errors(a), errors(b))]) == expected
    assert paired_uncertainty([(errors(a), errors(b))] * 3) == expected
    groups = np.arange(200) // 4
    assert paired_uncertainty([(errors(a[groups], groups), errors(b[groups], groups))]) == expected
    halves = [
        (errors(a[rows], rows), errors(b[rows], rows)) for rows in np.arange(50).reshape(2, -1)
    ]
    assert paired_uncertainty(halves)[0] == pytest.approx(stats.sem(a - b), rel=0.05)


def test_a_small_steady_loss_is_told_from_the_best_and_a_larger_noisy_one_is_not(tmp_path):
    best, noise = np.random.default_rng(0).normal([[9], [0]], 2, size=(2, 100))
    trials = []
    losses = {"best": best, "steady": best + 0.01, "noisy": best + noise - noise.mean() + 0.1}
    for name, loss in (losses | {"elsewhere": best + 1}).items():
        (folder := tmp_path / name).mkdir()
        Validation(str(name in losses), {"mae": errors(loss)}).save(folder)
        trials += [Trial(name, {"model": name}, folder, {"metrics": {"val": {"mae": loss.mean()}}})]
    found = [(s.options["model"], s.is_tied) for s in ranked(trials[::-1], "mae")]
    assert found == [("best", True), ("steady", False), ("noisy", True), ("elsewhere", None)]


@pytest.mark.slow
def test_each_option_goes_to_the_models_that_have_it(cli, table):
    cli(f"{SWEEP} model=logistic,svm model.l2=0.1,1e6 model.C=2 seed=0,1 data.group=g")
    assert sorted(path.name for path in Path("s").glob("?")) == list("012345")
    board = pd.read_csv("s/leaderboard.csv").set_index("job")
    assert board.seeds.tolist() == [2, 2, 2] and board.overrides[4] == "model=svm model.C=2"
    assert board["tied with best"].to_dict() == {0: "yes", 2: "no", 4: "yes"}
    scores = [result(f"s/{job}")["metrics"]["val"] for job in (4, 5)]
    accuracy = [score["accuracy"] for score in scores]
    assert board["val accuracy"][4] == pytest.approx(np.mean(accuracy))
    assert board.spread[4] == pytest.approx(np.std(accuracy, ddof=1))
    for metric in ("accuracy", "f1", "roc_auc"):
        stored = Validation.load(Path("s/4"), metric).errors[metric]
        assert 1 - stored.value == pytest.approx(scores[0][metric])
        assert set(stored.rows % 5) == {0}  # each group goes by its first row


def test_seeds_share_a_row_and_a_model_without_the_option_runs_once(cli, table):
    cli(f"{SWEEP} model=logistic,svm model.l2=-1,-2 seed=0,1", status=1)
    board = pd.read_csv("s/leaderboard.csv")
    assert board.jobs.tolist() == ["4 5", "0 1", "2 3"] and board.seeds.tolist() == [2, 0, 0]


def test_an_option_that_no_model_has_is_refused(cli):
    assert "no option model.k" in cli(f"{SWEEP} model=logistic,svm model.k=2,3", status=1).err
    assert not Path("s").exists()


@pytest.mark.slow
def test_a_sweep_goes_on_where_it_stopped_and_replaces_nothing(cli, table, monkeypatch):
    def interrupt(path, *_):
        if path.parent.name == "1":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(train, "write_report", interrupt)
        cli(f"{SWEEP} model.l2=1,2,3", status=130)
    first = Path("s/0/result.json").read_bytes()
    Path("s/3").mkdir()
    Path("s/3/mine.txt").write_text("mine")
    said = cli(f"{SWEEP} model.l2=-1,1,2,3", status=1).out
    assert said.count("Skipped") == said.count("Resuming") == 1
    board = pd.read_csv("s/leaderboard.csv").set_index("model.l2")
    assert board.job[[1, 2, 3]].tolist() == ["0", "1", "3_v2"] and "l2 must" in board.reason[-1]

    pd.read_csv("t.csv")[:200].to_csv("t.csv", index=False)
    assert "Skipped" not in cli(f"{SWEEP} model.l2=1").out
    assert sum(result("s/0_v2")["rows"].values()) == 200
    assert Path("s/0/result.json").read_bytes() == first and Path("s/3/mine.txt").exists()
    assert "never overwritten" in cli("train -m seed=0,1 out=s/3", status=1).err


@pytest.mark.slow
def test_compare_shows_what_differs_and_what_is_not_comparable(cli, table):
    for name, own in {"a": "", "b": "model.l2=1e6", "c": "seed=1 data.drop=[b]"}.items():
        cli(f"train data.path=t.csv data.target=y out={name} {own}")
    cli("train model=linear data=diabetes out=d")
    assert "comparable" not in cli("compare runs=[b,a] out=ab").out
    board = pd.read_csv("ab/leaderboard.csv")
    assert board.overrides.tolist() == ["model.l2=1", "model.l2=1000000"]
    assert board["tied with best"].tolist() == ["yes", "no"] and Path("ab/report.html").exists()
    cli("train data.path=t.csv data.target=y out=e model=svm model.C=3")
    cli("compare runs=[a,e] out=ae")
    assert {*pd.read_csv("ae/leaderboard.csv").overrides} == {
        "model=logistic",
        "model=svm model.C=3",
    }
    assert "rows are not comparable" in cli("compare runs=[a,c]").out
    assert "metrics are not comparable" in cli("compare runs=[a,d]").out
    shutil.copytree("b", "old", ignore=shutil.ignore_patterns("validation.npz"))
    assert "Ties cannot be tested" in cli("compare runs=[a,old]").out
    Path("old/result.json").write_text("[")
    for line, cause in {
        "runs=[a]": "two or more",
        "runs=[a,z]": "no run folder",
        "runs=[a,old]": "damaged",
        "runs=[a,b] out=a": "never overwritten",
        "runs=[a,b] rank_by=rmse": "Rank by one of",
    }.items():
        assert cause in cli(f"compare {line}", status=1).err


@pytest.mark.slow
def test_workers_run_each_job_once_and_a_later_sweep_skips_them(cli, table):
    line = f"{SWEEP} model=logistic,svm model.l2=1,2"
    parallel = f"{line} hydra/launcher=joblib hydra.launcher.n_jobs=2".split()
    subprocess.run([sys.executable, "-m", "thetalab", *parallel], check=True, capture_output=True)
    assert sorted(pd.read_csv("s/leaderboard.csv").job) == [0, 1, 2]
    assert cli(line).out.count("Skipped") == 3
