"""Workers draw the pictures that the training process would have drawn."""

import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import thetalab
from thetalab.apps.ocr import training
from thetalab.apps.ocr.synthesis.fonts import Font
from thetalab.apps.ocr.synthesis.loader import EpochLoader, SyntheticBatches

TRAIN = "train experiment=ocr_small device=cpu optimizer.max_iter=3"
#: It has no guard round its work, and its whole job is told to end in the second epoch.
SCRIPT = f"""
import os, signal
from thetalab.apps.ocr import training
from thetalab.cli.launch import launch

def end_job(self, trainer, *_):
    if trainer.global_step == 50:
        os.killpg(0, signal.SIGTERM)

print("started", flush=True)
training.count_workers = lambda *_: 2
training._StageLosses.on_train_batch_start = end_job
raise SystemExit(launch("train", {TRAIN.split()[1:]} + ["out=broken"]))
"""


def test_a_batch_depends_only_on_its_epoch_and_place():
    batches = SyntheticBatches([("segmenter", 5)] * 2, [Font("Aileron", "Regular")], 0, 2, 0)
    state, loader = torch.get_rng_state(), EpochLoader(batches, workers=0)
    drawn = [x for seed in (4, 5) for x, _ in loader.epoch(seed)]
    assert len(torch.stack(drawn).unique(dim=0)) == 4
    assert torch.equal(batches[4, 1][0], drawn[1])
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("device", "cores", "threads", "steps", "workers"),
    [
        ("cpu", 2, 2, 7000, 0),
        ("cpu", 16, 1, 7000, 0),  # the user asked for one core
        ("cpu", 16, 16, 7000, 0),
        ("cpu", 16, 8, 7000, 4),
        ("cuda", 4, 4, 7000, 3),
        ("cuda", 64, 32, 7000, 8),
        ("cuda", 16, 8, 86, 0),
    ],
)
def test_workers_take_only_free_cores(monkeypatch, device, cores, threads, steps, workers):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    assert training.count_workers(torch.device(device), steps) == workers


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="it signals a process group")
def test_a_run_is_the_same_with_any_workers_and_across_a_signal(cli, monkeypatch):
    cli(f"{TRAIN} out=alone")
    Path("script.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, "script.py"],
        capture_output=True,
        text=True,
        start_new_session=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 128 + signal.SIGTERM and "Traceback" not in done.stderr, done.stderr
    assert done.stdout.count("started") == 1 and Path("broken/checkpoint.pt").exists()
    monkeypatch.setattr(training, "count_workers", lambda *_: 1)
    before = multiprocessing.active_children()
    cli("train resume=broken")
    assert multiprocessing.active_children() == before
    alone, resumed = (thetalab.load(run).module_.state_dict() for run in ("alone", "broken"))
    torch.testing.assert_close(resumed, alone, rtol=0, atol=0)
