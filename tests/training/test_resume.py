"""An interrupted run goes on to the bits of an unbroken one."""

import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from sklearn.datasets import load_wine

import thetalab
from thetalab.errors import UserError
from thetalab.runs.folder import reopen
from thetalab.training.learner import Learner

NETWORK = "model=mlp model.hidden_layer_sizes=8 data=breast_cancer optimizer.max_iter=8"


@pytest.fixture
def interrupt(cli, monkeypatch):
    """Runs `train`, and sends a signal before the end of its nth pass. Counts all passes."""
    end, passes, plan = Learner.on_train_epoch_end, [], {}

    def counted(self):
        passes.append(self.current_epoch)
        if len(passes) == plan["at"]:
            signal.raise_signal(plan["signal"])
        end(self)

    def run(line, at=None, number=signal.SIGINT, status=130):
        passes.clear()
        plan.update(at=at, signal=number)
        cli(f"train {line}", status=status if at else 0)
        return len(passes)

    monkeypatch.setattr(Learner, "on_train_epoch_end", counted)
    monkeypatch.setattr("thetalab.cli.train.write_report", lambda *_: None)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield run
    signal.signal(signal.SIGINT, handler)


def stored(folder):
    return [Path(folder, name).read_bytes() for name in ("model.safetensors", "metrics.csv")]


@pytest.mark.parametrize(
    "line",
    [
        NETWORK,
        f"{NETWORK} optimizer=lbfgs",
        f"{NETWORK} model.members=2",
        *(
            f"data=breast_cancer optimizer={name} optimizer.max_iter=8"
            for name in ("lbfgs", "cg", "full_batch", "sgd", "mini_batch")
        ),
        "data=breast_cancer optimizer=newton model.l2=0.001",  # which takes over five passes
        "model=mlp model.distribution=poisson data=diabetes optimizer.max_iter=8",
        "data=breast_cancer model.l1=0.1 refit=true",
        "model=auto model.candidates=mlp data=diabetes optimizer.max_iter=8",
        "model=trees model.n_trees=60 optimizer.lr=0.03 data=diabetes",
        "model=kmeans model.n_init=2 model.elbow=0 data=digits",
        "model=collaborative model.l2=0.1 data=five_films",
    ],
)
def test_resuming_gives_the_same_bits_without_repeating_a_pass(interrupt, line):
    total = interrupt(f"{line} device=cpu out=whole")
    interrupt(f"{line} device=cpu out=cut", at=5)
    assert torch.load("cut/checkpoint.pt", weights_only=True)["state"]
    assert interrupt("resume=cut") == total - 5
    assert stored("cut") == stored("whole")
    assert {p.name for p in Path("cut").iterdir()} == {p.name for p in Path("whole").iterdir()}


def test_a_run_goes_on_on_another_device(interrupt, device):
    interrupt(f"{NETWORK} device=cpu out=whole")
    interrupt(f"{NETWORK} device=cpu out=cut", at=2)
    interrupt(f"resume=cut device={device}", at=2)
    interrupt("resume=cut device=cpu")
    whole, cut = (thetalab.load(name).result["objective"] for name in ("whole", "cut"))
    assert cut == pytest.approx(whole, rel=1e-6)


def test_a_run_keeps_its_batches_where_another_device_would_choose_others(interrupt, monkeypatch):
    interrupt(f"{NETWORK} out=whole")
    interrupt(f"{NETWORK} out=cut", at=2)
    monkeypatch.setattr("thetalab.optim.mini_batch._batch_size", lambda m, on_gpu: 100)
    interrupt("resume=cut")
    whole, cut = (thetalab.load(name).result["objective"] for name in ("whole", "cut"))
    assert cut == whole


def test_sigterm_leaves_a_checkpoint_and_a_failure(interrupt):
    with pytest.raises(SystemExit, match="143"):
        interrupt(f"{NETWORK} out=cut", at=3, number=signal.SIGTERM)
    with pytest.raises(UserError, match="resume=DIR"):
        thetalab.load("cut")
    assert interrupt(f"{NETWORK} resume=cut") == 5


def test_what_would_change_the_result_is_refused(interrupt, cli):
    table = load_wine(as_frame=True).frame
    table.to_csv("wine.csv", index=False)
    interrupt("data.path=wine.csv out=cut", at=2)
    assert "model.l2=1.0" in cli("train resume=cut model.l2=2", status=1).err
    with reopen(Path("cut")):
        assert "another process" in cli("train resume=cut", status=1).err
        kept = Path("cut/checkpoint.pt").read_bytes()
    Path("cut/checkpoint.pt").write_bytes(kept)
    Path("wine.csv").rename("moved.csv")
    table.assign(ash=table.ash.mask(table.index == 7, 9)).to_csv("wine.csv", index=False)
    assert "data has changed" in cli("train resume=cut", status=1).err
    cli("train resume=cut data.path=moved.csv")
    assert "finished run" in cli("train resume=cut", status=1).err


def test_a_failed_write_keeps_the_last_checkpoint(interrupt, cli, monkeypatch):
    interrupt(f"{NETWORK} out=cut", at=2)
    before = Path("cut/checkpoint.pt").read_bytes()

    def full_disk(content, file):
        file.write(b"half")
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", full_disk)
        assert "No space" in cli("train resume=cut checkpoint_seconds=0", status=1).err
    assert Path("cut/checkpoint.pt").read_bytes() == before
    assert not Path("cut/result.json").exists()
    assert interrupt("resume=cut") == 6


@pytest.mark.slow
def test_twenty_kills_at_random_moments(tmp_path):
    # Forked from one interpreter that has done the imports, which take longer than the training.
    script = """
import os, sys
import lightning, sklearn.datasets, torch._dynamo, thetalab.cli.train
from thetalab.cli.launch import launch
for line in sys.stdin:
    if not (child := os.fork()):
        sys.stdout = sys.stderr
        os._exit(launch("train", line.split()))
    print(child, flush=True)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""
    line = f"{NETWORK} optimizer.max_iter=400 optimizer.tol=0 checkpoint_seconds=0 device=cpu"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    checkpoint, chance = tmp_path / "cut/checkpoint.pt", random.Random(0)
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as server:

        def start(arguments):
            print(arguments, file=server.stdin)
            return int(server.stdout.readline())

        for kill in range(20):
            before = checkpoint.stat().st_mtime_ns if kill else 0
            child, deadline = start("resume=cut" if kill else f"{line} out=cut"), time.time() + 60
            while not checkpoint.exists() or checkpoint.stat().st_mtime_ns == before:
                assert time.time() < deadline
                time.sleep(0.005)
            time.sleep(chance.uniform(0, 0.1))
            os.kill(child, signal.SIGKILL)
            assert int(server.stdout.readline()) == -signal.SIGKILL
            assert not (tmp_path / "cut/result.json").exists()
            assert torch.load(checkpoint, weights_only=True)["format"] == 3
        for arguments in ("resume=cut", f"{line} out=whole"):
            start(arguments)
            assert int(server.stdout.readline()) == 0
    assert stored(tmp_path / "cut") == stored(tmp_path / "whole")
