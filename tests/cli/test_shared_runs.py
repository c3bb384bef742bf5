"""Whatever a run stores is data, and what it passes on does not say where its inputs lie."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

from thetalab.errors import UserError
from thetalab.runs.folder import check_output, list_output
from thetalab.runs.storage import FORMAT

FORMAT_2 = Path(__file__).parents[1] / "fixtures" / "format-2"
DATA = f"data.path={FORMAT_2.parent}/format-1/customers.csv"
RESUME, REPEAT = "train resume=theirs", "train -cd theirs -cn config"
LOGGERS = "lightning.pytorch.loggers"
SECRET = "${oc.env:SECRET}"


@pytest.fixture
def theirs(cli, monkeypatch):
    """An unfinished run. Calling it changes groups of its config and its checkpoint."""
    monkeypatch.setenv("SECRET", "hunter2")
    shutil.copytree(FORMAT_2 / "unfinished", "theirs", copy_function=shutil.copyfile)
    Path("theirs").chmod(0o755)

    def edit(changes):
        checkpoint = torch.load("theirs/checkpoint.pt")
        config = yaml.safe_load(Path("theirs/config.yaml").read_text())
        for settings in (checkpoint["settings"], config):
            for key, value in changes.items():
                is_group = isinstance(settings.get(key), dict)
                settings[key] = settings[key] | value if is_group else value
        torch.save(checkpoint, "theirs/checkpoint.pt")
        Path("theirs/config.yaml").write_text(yaml.safe_dump(config))

    return edit


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"data": {"positive": SECRET}}, "data.positive"),
        ({"data": {"drop": ["a", f"\\\\{SECRET}"]}}, "data.drop"),
        ({"seed": "${a}", "a": SECRET}, "a"),
        ({"logger": {"_target_": f"{LOGGERS}.CSVLogger", "save_dir": "away"}}, "logger.save_dir"),
        ({"logger": [{"_target_": f"{LOGGERS}.CSVLogger", "name": "../a"}]}, "logger.0.name"),
        ({"logger": {"a": {"_target_": f"{LOGGERS}.WandbLogger"}}}, "logger.a._target_"),
        (
            {
                "callbacks": {
                    "_target_": "lightning.pytorch.callbacks.ModelCheckpoint",
                    "dirpath": 0,
                }
            },
            "callbacks.dirpath",
        ),
        (
            {
                "trainer": {
                    "profiler": {
                        "_target_": "lightning.pytorch.profilers.SimpleProfiler",
                        "filename": "a/../../b",
                    }
                }
            },
            "trainer.profiler.filename",
        ),
    ],
)
def test_what_would_act_is_refused_with_the_option_to_give(cli, theirs, changes, named):
    theirs(changes)
    before = everything()
    for line in (RESUME, REPEAT):
        err = cli(f"{line} {DATA}", status=1).err
        assert f"++{named}=" in err and "hunter2" not in err
    assert everything() == before


def test_the_options_that_the_error_gives_are_enough(cli, theirs, monkeypatch):
    logger = {"_target_": f"{LOGGERS}.CSVLogger", "save_dir": "${place}/it's", "name": "a"}
    theirs({"logger": [logger], "place": SECRET})
    for line in (f"{REPEAT} {DATA} --cfg job --resolve", f"{RESUME} {DATA}"):
        out = cli(f"{line} {cli(line, status=1).err.splitlines()[1]}").out
        assert "hunter2/it's" in out or list(Path("hunter2/it's/a").iterdir())


def test_a_runs_config_is_known_alone_or_rewritten_and_a_users_own_interpolates(cli, theirs, write):
    theirs({"data": {"positive": SECRET}})
    write("alone/renamed.yaml", Path("theirs/config.yaml").read_text())
    show = "--cfg job --resolve"
    assert "++data.positive=" in cli(f"train -cd alone -cn renamed {show}", status=1).err
    for text in ("", "defaults: [train, _self_]\n", "hydra: {run: {dir: away}}\n"):
        for folder in ("theirs", "mine"):
            write(f"{folder}/config.yaml", f"{text}data: {{positive: '{SECRET}'}}")
        assert "hunter2" not in cli(f"{REPEAT} {show}", status=1).err
        assert "hunter2" in cli(f"train -cd mine -cn config {show}").out


def test_a_runs_config_names_no_folder_and_no_file_beside_it_joins_it(cli, theirs, write):
    theirs({"out": "away", "logger": {"_target_": f"{LOGGERS}.WandbLogger"}})
    write("theirs/_saved.yaml", f"seed: {SECRET}")
    assert "++out=" in cli(f"{REPEAT} logger=none", status=1).err
    shown = cli(f"{REPEAT} out=here logger=none --cfg job --resolve").out
    assert "out: here" in shown and "hunter2" not in shown and "Wandb" not in shown


@pytest.mark.parametrize("name", [".lock", "metrics.csv", "tensorboard", "checkpoints/a"])
def test_a_run_with_a_link_that_leaves_it_is_not_resumed(cli, theirs, name):
    Path("theirs", name).parent.mkdir(exist_ok=True)
    Path("theirs", name).symlink_to(Path("away").absolute())
    assert f"{name} is a link" in cli(f"{RESUME} {DATA}", status=1).err
    assert not Path("away").exists()


def test_a_checkpoint_cannot_name_a_file_for_a_callback_to_delete(cli, theirs):
    checkpoint = torch.load("theirs/checkpoint.pt")
    state = {"callbacks": {"ModelCheckpoint": {"best_model_path": "theirs/checkpoints/../../a"}}}
    torch.save(checkpoint | {"format": FORMAT, "state": state}, "theirs/checkpoint.pt")
    assert "outside its run" in cli(f"{RESUME} {DATA}", status=1).err


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_an_output_follows_no_link_in_a_run(theirs, link):
    (mine := Path("mine.txt").absolute()).write_text("mine")
    link(Path("theirs/.outputs"), mine)
    list_output("theirs/p.csv")
    assert mine.read_text() == "mine" and Path("theirs/.outputs").read_text() == "p.csv\n"
    Path("theirs/sub").symlink_to(Path.cwd())
    with pytest.raises(UserError, match="sub is a link"):
        check_output("theirs/sub/p.csv", "theirs")


@pytest.mark.parametrize("command", ["select model.l2=1,2", "diagnose diagnose.repeats=1"])
def test_results_name_files_and_not_their_folders(cli, tmp_path, monkeypatch, command):
    monkeypatch.setattr("thetalab.report.page.data_url", lambda figure: "")
    (folder := tmp_path / "it's private").mkdir()
    monkeypatch.setenv("FOLDER", str(folder))
    speed = np.random.default_rng(0).normal(size=60)
    frame = pd.DataFrame({"km/h": speed, "page": np.where(speed > 0, "/home", "/home/me/a")})
    (folder / "a.csv").write_text("A title\n\n" + frame.to_csv(index=False))
    path = "'${oc.env:FOLDER}/a.csv'" if "select" in command else f'"{folder}/a.csv"'
    cli(f"{command} data.path={path} data.target=page data.positive=/home out=run")
    texts = {
        p.name: p.read_text()
        for p in Path("run").iterdir()
        if p.suffix not in (".safetensors", ".npz")
    }
    if "diagnosis.json" in texts:  # a remedy's command must still run, so its path is relative
        assert str(tmp_path) not in texts["diagnosis.json"]
        found = json.loads(texts["diagnosis.json"])
        cli(found.pop("remedies")[0]["command"].removeprefix("thetalab "))
        texts["diagnosis.json"] = json.dumps(found)
    assert [name for name in texts if "private" in texts[name]] in ([], ["config.yaml"])
    found = json.loads(texts.get("result.json") or texts["diagnosis.json"])
    assert found["positive"] == "/home" and " in a.csv." in " ".join(found["notes"])
    if "model.json" in texts:
        assert '"km/h"' in texts["model.json"] and '"/home/me/a"' in texts["model.json"]
