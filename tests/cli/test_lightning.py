"""The groups trainer, callbacks, logger, scheduler and debug."""

import inspect
import math
from pathlib import Path

import pandas as pd
import pytest
import yaml
from lightning.pytorch import Trainer
from numpy.testing import assert_allclose

CONF = Path(__file__).parents[2] / "conf"
LINEAR = "model=linear data=diabetes device=cpu"
STEPS = f"{LINEAR} optimizer=mini_batch optimizer.lr=0.01 optimizer.batch_size=100 optimizer.tol=0"


def test_every_argument_of_the_trainer_is_an_option():
    listed = yaml.safe_load((CONF / "train.yaml").read_text())["trainer"]
    assert {*listed, "callbacks", "logger"} == {*inspect.signature(Trainer).parameters}


@pytest.mark.parametrize(
    ("choice", "rates"),
    [
        ("cosine", [(1 + math.cos(math.pi * epoch / 4)) / 2 for epoch in range(4)]),
        ("step scheduler.step_size=2", [1, 1, 0.5, 0.5]),
        ("exponential", [0.95**epoch for epoch in range(4)]),
        ("plateau scheduler.mode=max scheduler.patience=0", [1, 1, 0.5, 0.25]),
        ("one_cycle", [1 / 25]),
    ],
)
def test_a_scheduler_sets_the_rate(cli, choice, rates):
    cli(f"train {STEPS} trainer.max_epochs=4 callbacks=lr_monitor scheduler={choice} out=run")
    logged = pd.read_csv("run/metrics.csv").filter(like="lr-").iloc[:, 0]
    assert_allclose(logged[: len(rates)] / 0.01, rates)


def test_ready_choices_write_inside_the_run(cli):
    callbacks = "callbacks=[early_stopping,model_checkpoint,progress_bar,model_summary]"
    hasty = "callbacks.early_stopping.patience=2 callbacks.early_stopping.min_delta=1e9"
    done = cli(f"train {STEPS} {callbacks} {hasty} logger=[csv,tensorboard] debug=profiler")
    assert "after 3 passes" in done.out
    (folder,) = Path().glob("*/*")
    for pattern in ("checkpoints/*.ckpt", "tensorboard/events.*", "csv/*/metrics.csv", "fit-pro*"):
        assert list(folder.glob(pattern)), pattern


@pytest.mark.parametrize(
    ("choice", "passes"), [("default", 1), ("fast_dev_run", 1), ("overfit optimizer.max_iter=2", 2)]
)
def test_debug_choices_cut_a_fit_short(cli, choice, passes):
    assert cli(f"train {LINEAR} model=mlp debug={choice} out=run").result["iterations"] == passes


def test_an_optimizers_target_gets_its_arguments(cli, mine, write):
    write("my/optimizer/a.yaml", "_target_: mine.Plain\n_partial_: true\nlr: 0.01\nmomentum: 0.9")
    write(
        "my/optimizer/b.yaml", "algorithm: SGD\narguments: {lr: 0.01, momentum: 0.9, fused: false}"
    )
    line = f"train -cd my code=mine.py {LINEAR} trainer.max_epochs=2"
    a, b, without = (
        cli(f"{line} optimizer={choice} out=run{i}").result["objective"]
        for i, choice in enumerate(["a", "b", "a optimizer.momentum=0"])
    )
    assert a == b != without


def test_select_chooses_under_the_callbacks_and_records_only_the_winner(cli):
    line = "model.l2=1,10,100 callbacks=[early_stopping,model_checkpoint] logger=csv"
    hasty = "callbacks.early_stopping.patience=1 callbacks.early_stopping.min_delta=1e9"
    result = cli(f"select {STEPS} {line} {hasty} out=run").result
    assert result["iterations"] == 2
    best = pd.read_csv("run/selection.csv").filter(like="val").iloc[:, 0].min()
    assert best == pytest.approx(result["metrics"]["val"]["rmse"], rel=1e-4)
    assert [path.name for path in Path().iterdir()] == ["run"]
    assert len(list(Path("run/checkpoints").iterdir())) == 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train tensorboard=true", "logger=tensorboard"),
        ("train optimizer.mixed_precision=true", "trainer.precision"),
        ("train +trainer.max_epoch=1", "Did you mean 'trainer.max_epochs'"),
        ("train +trainer.logger=false", "logger=NAME"),
        ("train trainer.default_root_dir=elsewhere", "out=DIR"),
        ("train trainer.profiler=fast", "simple"),
        ("train trainer=gpu", "conflicts with device=cpu"),
        ("train callbacks=lr_monitor +callbacks.lr_monitor.every=2", "callbacks.lr_monitor"),
        ("train callbacks=early_stopping callbacks.early_stopping.monitor=val_f2", "val_f2"),
        ("train callbacks=model_checkpoint callbacks.model_checkpoint.monitor=val_f2", "val_f2"),
        ("train scheduler=cosine logger=[csv,tensorboard] debug=profiler", "scheduler"),
        ("train optimizer=full_batch optimizer.lr=9 logger=tensorboard", "diverged"),
        ("train hydra.output_subdir=.hydra", "hydra.output_subdir"),
        ("train code=absent.py", "absent.py"),
        ("diagnose logger=csv", "logger.csv"),
        ("diagnose scheduler=cosine", "scheduler"),
        ("descent callbacks=model_checkpoint", "callbacks.model_checkpoint"),
        ("descent trainer.max_epochs=3", "trainer.max_epochs"),
        ("select model.l2=1,2 trainer.gradient_clip_val=1", "gradient_clip_val"),
        ("select trainer=ddp", "trainer.devices"),
        ("gradcheck callbacks=early_stopping", "callbacks.early_stopping"),
        ("online debug=fast_dev_run", "trainer.fast_dev_run"),
        ("online scheduler=cosine", "scheduler"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name_and_leaves_nothing(cli, line, cause):
    assert cause in cli(f"{line} {LINEAR}", status=1).err
    assert not [path for path in Path().rglob("*") if path.name != "runs"]
