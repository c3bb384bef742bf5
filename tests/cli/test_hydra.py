"""Folders, saved configs, helper keys, secrets, code= and launchers."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes

import thetalab

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
LINEAR = "model=linear data=diabetes"
STEPS = f"{LINEAR} optimizer=mini_batch optimizer.max_iter=3 checkpoint_seconds=0 device=cpu"
NOTE = "code=mine.py +callbacks.note._target_=mine.Note"


def composed(cli, line):
    return yaml.safe_load(cli(f"{line} --cfg job").out)


def test_hydras_folder_is_the_run_and_paths_stay_with_the_launch_folder(cli, mine):
    load_diabetes(as_frame=True).frame.to_csv("rows.csv", index=False)
    line = f"train model=linear data.path=rows.csv data.target=target {NOTE} hydra.job.chdir=true"
    line += " +callbacks.note.path=where.txt 'hydra.run.dir=all/${now:%Y}'"
    cli(line)
    (folder,) = Path("all").iterdir()
    assert folder.name.isdigit() and (folder / "result.json").exists()
    assert Path("where.txt").read_text() == f"None {folder.absolute()}"
    assert "never overwritten" in cli(line, status=1).err
    cli(f"{line} hydra.run.dir=unused out=run")
    cli(f"{line} hydra.run.dir=refused model.l2=-1", status=1)
    assert {path.name for path in Path().glob("[!_]*/")} == {"all", "run"}


def test_a_saved_config_takes_other_choices(cli):
    cli(
        f"train {LINEAR} model.l2=7 optimizer=rmsprop optimizer.max_iter=2 scheduler=step out=first"
    )
    again = "train --config-dir first --config-name config"
    result = cli(f"{again} optimizer=lbfgs scheduler=none out=second").result
    assert result["optimizer"] == "lbfgs" and result["iterations"] <= 2
    assert thetalab.load("second").module_.l2 == 7
    other = composed(cli, f"{again} model=svm data=digits callbacks=lr_monitor trainer=cpu")
    assert "l2" not in other["model"] and other["data"]["name"] == "digits"
    assert other["optimizer"]["algorithm"] == "RMSprop" and other["scheduler"]["step_size"] == 10
    assert other["trainer"]["accelerator"] == "cpu" and "lr_monitor" in other["callbacks"]
    assert composed(cli, f"{again} experiment=course/xnor")["model"]["name"] == "mlp"


@pytest.mark.parametrize(
    "path", sorted(FORMAT_1.glob("*/config.yaml")), ids=lambda p: p.parent.name
)
def test_a_format_1_config_is_migrated(cli, path):
    stored = yaml.safe_load(path.read_text())
    command = "online" if "warm_up" in stored else "train"
    config = composed(cli, f"{command} --config-dir {path.parent} --config-name config")
    for group in ("model", "data", "features"):
        assert stored[group].items() <= config[group].items()
    mixed = stored["optimizer"]["mixed_precision"]
    assert config["trainer"]["precision"] == ("bf16-mixed" if mixed else None)
    assert bool(config["logger"]) == stored["tensorboard"]
    assert config["data"]["positive"] == ("(last)" if "threshold" in path.parent.name else None)


def test_a_format_1_config_trains(cli):
    line = f"train -cd {FORMAT_1}/mixed-precision -cn config data.path={FORMAT_1}/customers.csv"
    assert cli(f"{line} out=run").result["iterations"] == 5
    assert list(Path("run/tensorboard").glob("events.*"))


@pytest.mark.parametrize("format", ["format-1", "format-2"])
def test_an_earlier_checkpoint_is_trained_to_the_end(cli, format):
    shutil.copytree(FORMAT_1.with_name(format) / "unfinished", "cut")
    cli(f"train resume=cut data.path={FORMAT_1}/customers.csv")
    assert thetalab.load("cut").result["format"] == 3


def test_an_experiment_may_hold_helper_keys_but_no_misspelling(cli, write):
    write("my/experiment/a.yaml", "strength: 30\nmodel: {l2: '${strength}'}")
    write("my/experiment/b.yaml", "sede: 1")
    cli(f"train -cd my {LINEAR} experiment=a strength=4 out=run")
    saved = yaml.safe_load(Path("run/config.yaml").read_text())
    assert saved["model"]["l2"] == 4 and "strength" not in saved
    assert composed(cli, "train -cd my experiment=a model.l2=5")["model"]["l2"] == 5
    assert "Did you mean 'seed'" in cli("train -cd my experiment=b", status=1).err


def test_a_secret_is_used_and_never_stored(cli, mine, write, monkeypatch):
    write(
        "my/experiment/a.yaml",
        "user: ann\nkey: ${oc.env:KEY}\nmodel: {l2: '${oc.decode:${oc.env:L2}}'}\ncallbacks:\n"
        "  _target_: mine.Note\n  path: ${hydra:runtime.output_dir}/../seen\n"
        "  token: ${user}-${key}\n  stop: true",
    )
    for name, value in {"KEY": "hunter2", "L2": "3", "CUT": "1"}.items():
        monkeypatch.setenv(name, value)
    given = "train -cd my experiment=a code=mine.py"
    assert "cut short" in cli(f"{given} {STEPS} out=run", status=1).err
    assert Path("seen").read_text().startswith("ann-hunter2")
    assert "${oc.env:KEY}" in str(torch.load("run/checkpoint.pt")["settings"])
    assert not [path for path in Path("run").iterdir() if b"hunter2" in path.read_bytes()]
    monkeypatch.delenv("CUT")
    monkeypatch.setenv("L2", "4")
    assert "environment variable" in cli(f"{given} resume=run", status=1).err
    monkeypatch.setenv("L2", "3")
    cli(f"{given} resume=run")
    assert not [path for path in Path("run").iterdir() if b"hunter2" in path.read_bytes()]
    monkeypatch.setenv("KEY", "other")
    repeat = "train -cd run -cn config code=mine.py out=again"
    cli(f"{repeat} {cli(repeat, status=1).err.splitlines()[1]}")
    assert Path("seen").read_text().startswith("ann-other")


def test_on_resume_what_writes_outside_is_given_again(cli, mine, monkeypatch):
    outside = "logger=csv logger.csv.save_dir=logs"
    monkeypatch.setenv("CUT", "1")
    line = f"train {STEPS} callbacks=model_checkpoint {NOTE} +callbacks.note.stop=true {outside}"
    cli(f"{line} out=cut", status=1)
    monkeypatch.delenv("CUT")
    Path("cut").rename("moved")
    assert "logger.csv writes outside" in cli("train resume=moved code=mine.py", status=1).err
    assert "give code=" in cli(f"train resume=moved {outside}", status=1).err
    again = f"train resume=moved code=mine.py {outside}"
    assert "cannot go on" in cli(f"{again} callbacks=early_stopping", status=1).err
    cli(again)
    assert list(Path("moved/checkpoints").glob("epoch=2*")) and not Path("cut").exists()
    assert len(list(Path("logs").rglob("metrics.csv"))) == 2


def test_a_model_in_a_file_is_checked_trained_and_opened(cli, mine):
    cli("gradcheck code=mine.py model=mine data=diabetes")
    ours = cli("train code=mine.py model=mine model.l2=50 data=diabetes out=run").result
    assert_allclose(ours["objective"], cli(f"train {LINEAR} model.l2=50 out=b").result["objective"])
    assert "mine.py" not in Path("run/config.yaml").read_text()
    mine()
    predict = "predict run=run data=diabetes out=p.csv"
    assert "code=" in cli(predict, status=1).err
    assert "code=" in cli("train -cd run -cn config", status=1).err
    cli(f"{predict} code=mine.py")
    mine()
    x = load_diabetes(as_frame=True).data
    assert_allclose(
        thetalab.load("run", code="mine.py").predict(x), pd.read_csv("p.csv").prediction
    )


@pytest.mark.parametrize(
    "text",
    [
        "code: marker.py",
        "callbacks: {a: {_target_: marker.Thing}}",
        "name: marker.Thing\nlogger: {_target_: '${name}'}",
        "callbacks: [{_target_: lightning.pytorch.callbacks.Timer,"
        " duration: {_target_: marker.T}}]",
        "callbacks: {_target_: lightning.pytorch.callbacks.Timer, _args_: [1]}",
        "callbacks: {_target_: lightning.pytorch.callbacks.Timer, _partial_: true}",
        "callbacks: {_target_: torch.nn.Linear}",
        "callbacks: {_target_: thetalab.__main__.main}",
        "optimizer: {_target_: torch.os.system}",
        "optimizer: {_target_: torch.load, f: marker.py}",
        "scheduler: {_target_: torch.optim.SGD}",
        "trainer: {plugins: [{_target_: marker.Thing}]}",
        "hydra: {callbacks: {a: {_target_: marker.Thing}}}",
        "hydra: {job_logging: {root: {handlers: [a]}, handlers: {a: {class: marker.Thing}}}}",
        "hydra: {job: {env_set: {PYTHONPATH: .}}}",
        "a: {_target_: marker.Thing}\nhydra: {mode: MULTIRUN, sweeper: {params: {seed: '${a}'}}}",
        "hydra: {searchpath: ['pkg://marker']}",
        "hydra: {overrides: {hydra: ['hydra.searchpath=[pkg://marker]']}}",
        "hydra: {mode: MULTIRUN, sweeper: {params: {hydra.searchpath: '[pkg://marker]'}}}",
    ],
)
def test_a_shared_config_runs_no_code(cli, write, monkeypatch, text):
    write("shared/marker.py", "raise SystemExit('imported')")
    write("shared/config.yaml", text)
    monkeypatch.syspath_prepend(Path("shared").absolute())
    err = cli("train --config-dir shared --config-name config", status=1).err
    assert any(word in err for word in ("_target_", "takes no _", "no class", "command line"))
    assert [path.name for path in Path().iterdir()] == ["shared"]


@pytest.mark.filterwarnings("ignore:(?s).*ConfigStore schema")
def test_each_job_of_a_sweep_is_checked_and_no_file_stands_in_for_hydras_own(cli, write):
    write("my/experiment/a.yaml", "hydra: {job: {env_set: {A: b}}}")
    assert "hydra.job.env_set" in cli("train -cd my -m experiment=a,colours", status=1).err
    assert not list(Path().glob("runs/*"))
    write("my/hydra/sweeper/basic.yaml", "params: {_target_: marker.Thing}")
    assert "command line" in cli("train -cd my -m seed=0,1", status=1).err


def test_a_multirun_ranks_skewed_classes_as_select_does(cli):
    x = np.random.default_rng(0).normal(size=(600, 2))
    pd.DataFrame({"a": x[:, 0], "y": x.sum(1) > 2}).to_csv("skewed.csv", index=False)
    cli("train -m data.path=skewed.csv data.target=y model.l2=1e6,0.01 out=sweep")
    board = pd.read_csv("sweep/leaderboard.csv")
    assert board.job.tolist() == [1, 0] and board["val f1"][1] == 0


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["joblib hydra.launcher.n_jobs=2", "submitit_local"])
def test_a_launcher_takes_the_users_code_to_its_workers_and_ends_with_the_leaderboard(
    cli, mine, launcher
):
    line = "train -m code=mine.py model=mine data=diabetes model.l2=9000,-1,1 hydra.sweep.dir=sweep"
    command = [sys.executable, "-m", "thetalab", *f"{line} hydra/launcher={launcher}".split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "l2 must be" in done.stdout, done.stderr
    board = pd.read_csv("sweep/leaderboard.csv")
    assert board.job.tolist() == [2, 0, 1]
    best = json.loads(Path("sweep/2/result.json").read_text())
    assert board["val rmse"][0] == pytest.approx(best["metrics"]["val"]["rmse"])
