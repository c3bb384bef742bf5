"""Several processes give the one-process result."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from sklearn.datasets import load_breast_cancer

import thetalab.training.fit  # noqa: F401  # before Cluster is replaced
from thetalab.optim.distributed import ProcessGroup

THETALAB = [sys.executable, "-m", "thetalab", "train", "device=cpu"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]

# Each case is fitted by both processes together, and then by the first alone.
CASES = """
import copy, dataclasses, json, sys
import numpy as np, torch
from scipy import sparse
from thetalab.models import model_class
from thetalab.optim import OptimizerOptions, Rows
from thetalab.optim.rows import Stream
from thetalab.training.cluster import Cluster
from thetalab.training.fit import fit

cluster = Cluster(devices=2, num_nodes=1, device=sys.argv[1])
if not cluster.group.leads:
    raise SystemExit(cluster.serve())
rng = np.random.default_rng(0)
x = rng.normal(size=(201, 5)) * [1, 2, 3, 4, 5] + 10
y = x @ rng.normal(size=5) + rng.normal(size=201)
labels = np.digitize(y + 3 * rng.normal(size=201), np.quantile(y, [0.3, 0.7]))
weight = rng.random(201)
pairs = np.argwhere(np.ones((20, 15)))[rng.permutation(300)[:201]]
numbers, classes, bare = Rows.of(x, y, weight), Rows.of(x, labels, weight), Rows.of(x, None, weight)
thin = Rows.of(sparse.csr_array((x - 10).clip(0)), labels)
ratings = Rows(torch.tensor(pairs), torch.tensor(labels * 1.0))
far = np.vstack([x[:3], np.full(5, 1e3)])  # its last cluster starts empty

def streamed(rows):
    pieces = [rows[:100], rows[100:101], rows[101:]]  # one is too short to give each process a row
    stream = Stream((len(rows), rows.total_weight()), lambda seed: iter(pieces))
    return dataclasses.replace(rows[:50], stream=stream)

many = np.random.default_rng(1).normal(size=(6001, 4))  # the SVM works on a part of these
cases = [
    ("linear", {"l2": 1}, streamed(numbers), None, "auto"),
    *(("logistic", {}, streamed(classes), 3, name) for name in ("auto", "lbfgs")),
    ("logistic", {"l2": 50}, streamed(Rows.of((x - 10) / 3, labels)), 3, "adam"),
    *(("linear", {"l2": 1}, numbers, None, name) for name in ("auto", "lbfgs", "cg", "full_batch")),
    *(("logistic", {}, classes, 3, name) for name in ("auto", "lbfgs", "cg")),
    ("logistic", {}, thin, 3, "lbfgs"),
    *(("mlp", {"hidden_layer_sizes": 4, "activation": "tanh"}, classes, 3, name)
      for name in ("lbfgs", "full_batch")),
    ("svm", {}, classes, 3, "auto"),
    ("svm", {}, thin, 3, "auto"),
    ("svm", {}, Rows.of(many[:, :3], 1 * (many @ [5, 2, 0, 1] > 0)), 2, "auto"),
    *(("collaborative", {"l2": 1, "n_factors": 2, "implicit": implicit}, ratings, None, name)
      for name, implicit in (("auto", 0), ("auto", 1), ("lbfgs", 0))),
    ("kmeans", {"n_clusters": 4}, bare, None, "auto"),
    ("kmeans", {"n_clusters": 4, "init": far}, bare, None, "auto"),
    ("pca", {"n_components": 2}, bare, None, "auto"),
    *(("anomaly", {"covariance_type": kind}, bare, None, "auto") for kind in ("full", "diag")),
    *(("anomaly", {"n_components": k}, bare, None, "auto") for k in (2, "auto")),
    *(("logistic", {"l2": 50}, Rows.of((x - 10) / 3, labels), 3, name)
      for name in ("mini_batch", "adam")),
]
for name, options, rows, n_classes, optimizer in cases:
    shared = model_class(name, options)(rows.x.shape[1], n_classes, **options)
    alone = copy.deepcopy(shared)
    settings = OptimizerOptions(optimizer, max_iter=None if optimizer == "auto" else 15)
    two = fit(shared, rows, settings, device=sys.argv[1], cluster=cluster)
    one = fit(alone, rows, settings, device="cpu")
    both = zip(shared.state_dict().values(), alone.state_dict().values())
    error = max(float((a.cpu() - b).double().norm() / (1 + b.double().norm())) for a, b in both)
    print(json.dumps([name, optimizer, error, two.objective / one.objective - 1]), flush=True)
cluster.dismiss()
"""


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=[pytest.mark.gpu, pytest.mark.cuda])])
def two_devices(request):
    if request.param == "gpu" and torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    return request.param


def result_of(folder):
    return json.loads((folder / "result.json").read_text())


@pytest.mark.slow
def test_every_model_and_optimizer(tmp_path, two_devices):
    (tmp_path / "cases.py").write_text(CASES)
    done = subprocess.run(
        [sys.executable, "cases.py", two_devices],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(results) == 29
    for name, optimizer, weights, objective in results:
        if optimizer in ("mini_batch", "adam"):  # their batches differ, but not their optimum
            assert abs(objective) < 0.01, (name, optimizer)
        else:
            assert max(weights, abs(objective)) < 1e-6, (name, optimizer)


@pytest.mark.slow
def test_two_nodes_under_torchrun(cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shape = ["--nnodes=2", "--nproc-per-node=1", "--master-addr=127.0.0.1", f"--master-port={port}"]
    line = ["data=breast_cancer", "optimizer=lbfgs", "trainer.num_nodes=2", "out=two"]
    nodes = [
        subprocess.Popen([*TORCHRUN, *shape, f"--node-rank={rank}", *THETALAB[1:], *line])
        for rank in (0, 1)
    ]
    assert [node.wait(300) for node in nodes] == [0, 0]
    one = cli("train data=breast_cancer optimizer=lbfgs device=cpu out=one").result
    two = result_of(tmp_path / "two")
    assert two["rows"] == one["rows"] == {"train": 341, "val": 114, "test": 114}
    assert two["objective"] == pytest.approx(one["objective"], rel=1e-9)
    for part, metrics in one["metrics"].items():
        assert two["metrics"][part] == pytest.approx(metrics, rel=1e-6)


# Notes the files that each process reads, and hides them from the third.
SPY = """
import os
from thetalab.data.readers.request import Request

def of(path, *rest, real=Request.of):
    rank = os.environ["LOCAL_RANK"]
    if rank == "2":
        raise FileNotFoundError(path)
    with open(f"read_by_{rank}", "a") as log:
        print(path.name, file=log)
    return real(path, *rest)

Request.of = of
"""


@pytest.mark.slow
def test_each_process_reads_its_own_files_unless_it_cannot_see_them(cli, tmp_path):
    table = load_breast_cancer(as_frame=True).frame.sort_values("target")
    Path("rows").mkdir()
    for number in range(6):
        table[95 * number : 95 * (number + 1)].to_csv(f"rows/{number}.csv", index=False)
    Path("spy.py").write_text(SPY)
    line = "data.path=rows data.target=target data.stream=true data.class_weight=balanced"
    shape = ["trainer.devices=3", "code=spy.py", "out=three"]
    subprocess.run([*THETALAB, *line.split(), *shape], check=True)
    one, three = cli(f"train {line} device=cpu out=one").result, result_of(tmp_path / "three")
    assert three["rows"] == one["rows"]
    assert three["objective"] == pytest.approx(one["objective"], rel=1e-9)
    assert Path("read_by_1").read_text().split() == ["1.csv", "2.csv", "3.csv"]


@pytest.mark.slow
@pytest.mark.parametrize("start", ["python -B", "pipx under SLURM"])
def test_the_other_processes_start_however_the_first_did(tmp_path, start):
    command, environment = [sys.executable, "-B", *THETALAB[1:]], dict(os.environ)
    if start != "python -B":
        script = shutil.which("thetalab", path=Path(sys.executable).parent)
        command = [sys.executable, "-s", script, *THETALAB[3:]]  # pipx's launcher adds a flag
        environment |= {f"SLURM_{name}": "0" for name in ("PROCID", "LOCALID", "NODEID")}
        environment |= {"SLURM_NTASKS": "1", "SLURM_JOB_NAME": "job", "SLURM_JOB_ID": "7"}
        (tmp_path / "hpc_ckpt_1.ckpt").write_bytes(b"someone else's")
    line = "model=mlp model.hidden_layer_sizes=8 data=breast_cancer trainer.devices=2 out=run"
    line += " optimizer.lr=0.05 optimizer.patience=2 trainer.gradient_clip_val=5"
    printed = subprocess.check_output(
        [*command, *line.split()], cwd=tmp_path, env=environment, text=True, timeout=300
    )
    result = result_of(tmp_path / "run")
    assert "cpu × 2" in printed
    assert result["status"] == "early_stopped" and result["metrics"]["test"]["accuracy"] > 0.9


OWN_TRAINER = """
import sys, lightning as L, torch
from sklearn import datasets, linear_model, preprocessing
from torch.utils.data import DataLoader, TensorDataset
from thetalab import Learner
from thetalab.models import Logistic

x, y = datasets.load_wine(return_X_y=True)
x = preprocessing.scale(x)
expected = linear_model.LogisticRegression(C=1 / 30, tol=1e-10).fit(x, y).coef_
for optimizer, error in (("auto", 1e-5), ("adam", 0.02)):
    learner = Learner(Logistic(13, 3, l2=30), optimizer)
    loader = DataLoader(TensorDataset(torch.tensor(x), torch.tensor(y)), 16, shuffle=True)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = L.Trainer(accelerator=sys.argv[1], devices=2, strategy="ddp", max_epochs=30, **quiet)
    trainer.fit(learner, loader, loader)
    assert abs(learner.model.weight.detach().cpu().numpy() - expected).max() < error, optimizer
"""


@pytest.mark.slow
def test_a_learner_under_the_users_own_ddp_trainer(tmp_path, two_devices):
    (tmp_path / "own.py").write_text(OWN_TRAINER)
    subprocess.run([sys.executable, "own.py", two_devices], cwd=tmp_path, check=True, timeout=300)


@pytest.mark.slow
@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_process_ends_the_job(tmp_path, victim):
    line = "model=mlp optimizer.max_iter=100000 optimizer.tol=0 trainer.devices=2 out=run"
    first = psutil.Popen([*THETALAB, *line.split(), "checkpoint_seconds=0"], cwd=tmp_path)
    checkpoint, deadline = tmp_path / "run/checkpoint.pt", time.time() + 200
    while not checkpoint.exists() or checkpoint.stat().st_size < 10**5:  # until a pass is saved
        assert time.time() < deadline and first.poll() is None
        time.sleep(0.1)
    processes = [first, *first.children()]
    processes[victim].kill()
    assert first.wait(60) != 0
    _, left = psutil.wait_procs(processes[1:], timeout=20)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in left)
    assert not (tmp_path / "run/result.json").exists()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--multirun seed=0,1", "--multirun runs each job in one process"),
        ("optimizer=sgd", "optimizer=sgd cannot run in several processes"),
        ("model=svm model.kernel=gaussian", "cannot run in several processes"),
    ],
)
def test_what_cannot_be_shared_is_refused(cli, monkeypatch, line, cause):
    class Idle:
        size, group, place = 2, ProcessGroup(0, 2), None

    monkeypatch.setattr("thetalab.training.cluster.Cluster", lambda *_: Idle)
    assert cause in cli(f"train trainer.devices=2 data=breast_cancer {line}", status=1).err
