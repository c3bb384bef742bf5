"""Options that are meant for a GPU, and what only a GPU shows."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import lightning as L
import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset

import thetalab
from thetalab.methods.kmeans.screen import SpanScreen
from thetalab.methods.svm.solver import dual_newton, margins
from thetalab.methods.svm.solver.primal_newton import PrimalNewton
from thetalab.models import MLP, SVM, KMeans, Logistic
from thetalab.optim import Objective, OptimizerOptions, Rows, choose_solver
from thetalab.optim.distributed import ProcessGroup
from thetalab.training.devices import seeded
from thetalab.training.fit import fit

X, Y = load_digits(return_X_y=True)
ROWS = Rows.of((X / 16).astype("float32"), Y)


def cost(device, trainer=None, **options):
    with seeded(0):
        model = MLP(64, 10, hidden_layer_sizes=32)
    options = OptimizerOptions(max_iter=5, **options)
    return fit(model, ROWS, options, device=device, trainer=trainer).objective


@pytest.mark.cuda
def test_mixed_precision_changes_the_rounding_only(device):
    plain, mixed = cost(device), cost(device, {"precision": "bf16-mixed"})
    assert mixed != plain
    assert mixed == pytest.approx(plain, rel=0.02)


@pytest.mark.slow
@pytest.mark.cuda
def test_compiling_changes_nothing(device):
    assert cost(device, compile=True) == pytest.approx(cost(device), rel=1e-3)


@pytest.mark.gpu
def test_the_gpu_follows_the_cpu():
    assert cost("gpu") == pytest.approx(cost("cpu"), rel=1e-3)


@pytest.mark.gpu
@pytest.mark.cuda
@pytest.mark.parametrize("name", ["adam", "mini_batch"])
@pytest.mark.parametrize("model_class", [MLP, Logistic])
def test_no_update_waits_for_the_gpu(name, model_class):
    rows, options = ROWS.to(torch.device("cuda")), OptimizerOptions(name, lr=0.01, batch_size=100)
    model = model_class(64, 10).place(rows.x)
    solver = choose_solver(options, model, rows)[1](Objective(model, rows), options)
    rates = torch.full((10,), 0.01)
    torch.cuda.set_sync_debug_mode("error")
    try:
        costs = solver.run(rows[:1000], rates, solver.optimizer)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert costs[-1] < costs[0]


@pytest.mark.cuda
def test_mixed_precision_on_sparse_rows(device):
    rows = Rows.of(sparse.csr_array(X.astype("float32") / 16), Y)
    options = OptimizerOptions("adam", lr=0.1, max_iter=2)
    plain, mixed = (
        fit(Logistic(64, 10), rows, options, device=device, trainer=trainer).objective
        for trainer in ({}, {"precision": "bf16-mixed"})
    )
    assert mixed == pytest.approx(plain, rel=0.02)


@pytest.mark.cuda
def test_mixed_precision_tells_300_clusters_apart(device):
    x = ROWS.x.to("cuda" if device == "gpu" else "cpu")
    model = KMeans(64, n_clusters=300, init=x[:300])
    model.prepare(x, None, None)
    with torch.autocast(x.device.type, torch.bfloat16):
        assert model(x)[:300].tolist() == [*range(300)]


@pytest.mark.usefixtures("deterministic")
def test_deterministic_mode_takes_the_screen_of_large_k_means():
    screen = SpanScreen(ROWS.x)
    for centroids in (ROWS.x[:8], ROWS.x[8:16], ROWS.x[8:16] * 1.1):
        nearest = torch.cdist(ROWS.x.double(), centroids.double()).min(1).values
        found = (ROWS.x - centroids[screen(centroids)]).norm(dim=1)
        np.testing.assert_allclose(found, nearest, atol=1e-5)


@pytest.mark.gpu
@pytest.mark.usefixtures("deterministic")
def test_deterministic_mode_takes_the_svms_proximal_rounds(monkeypatch):
    monkeypatch.setattr(dual_newton, "_SETBACKS", 0)
    machine = thetalab.SVM(kernel="gaussian", device="gpu").fit(X[:100], Y[:100] % 2)
    assert machine.result_.status == "converged"


@pytest.mark.gpu
def test_a_kernel_written_in_numpy():
    def kernel(a, b):
        return (np.asarray(a) @ np.asarray(b).T / 1000 + 1) ** 2

    on_gpu, on_cpu = (
        thetalab.SVM(kernel=kernel, device=device).fit(X[:100], Y[:100] % 2).decision_function(X)
        for device in ("gpu", "cpu")
    )
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-2)


@pytest.mark.cuda
@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize(
    ("optimizer", "precision"), [("auto", "32-true"), ("sgd", "32-true"), ("adam", "bf16-mixed")]
)
def test_a_learner_under_the_users_own_trainer(device, optimizer, precision):
    def cost_on(accelerator, precision):
        rate = {} if optimizer == "auto" else {"lr": 0.01}
        learner = thetalab.Learner(Logistic(64, 10), optimizer, **rate)
        loader = DataLoader(TensorDataset(ROWS.x[:300], ROWS.y[:300]), 100)
        trainer = L.Trainer(
            accelerator=accelerator, devices=1, precision=precision, max_epochs=3, **quiet
        )
        trainer.fit(learner, loader, loader)
        assert len(torch.cat(trainer.predict(learner, loader))) == 300
        assert learner.result.device == accelerator
        return learner.result.objective

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    assert cost_on(device, precision) == pytest.approx(cost_on("cpu", "32-true"), rel=0.02)


def test_processes_agree_on_the_svms_step_though_their_running_sums_differ(monkeypatch):
    barrier, posted, local = threading.Barrier(2, timeout=20), [None, None], threading.local()

    class Threads(ProcessGroup):
        def gather(self, part, device=None):
            posted[self.rank] = part
            barrier.wait()
            parts = [*posted]
            barrier.wait()
            return parts

        def total(self, part):
            return sum(self.gather(part))

    def line_search(*arguments, exact=margins.line_search):
        length, straight = exact(*arguments)
        return length * (1 - 1e-9 * local.rank), straight

    def weights(rank):
        local.rank, rows = rank, Rows.of(X[:200][rank::2] / 16, Y[:200][rank::2] % 2)
        model, options = SVM(64).place(rows.x), OptimizerOptions()
        objective = Objective(model, rows, Threads(rank, 2))
        solver = choose_solver(options, model, rows, 2)[1](objective, options)
        for _ in range(3):
            solver.step()
        return model.weight

    monkeypatch.setattr(margins, "line_search", line_search)
    for cached in vars(PrimalNewton).values():  # Python 3.11 lets one thread in at a time
        if hasattr(cached, "lock"):
            monkeypatch.setattr(cached, "lock", nullcontext())
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(weights, (0, 1))
    assert first.any() and torch.equal(first, second)


# The first process stands for one that waits inside NCCL, unless both are to end well.
PEERS = """
import atexit, os, signal, sys, time
from pathlib import Path
import torch.distributed as dist
from thetalab.training.cluster import Heartbeat

def threads():
    return set(Path("/proc/self/task").glob("*"))

@atexit.register  # before the heartbeat's own handler, so it runs after it
def fail_if_threads_remain():
    # A gloo worker that lives into Python's shutdown aborts the process, but only now and then.
    for _ in range(100):  # a joined thread stays listed for a moment
        if threads() <= threads_before:
            return
        time.sleep(0.1)
    os._exit(4)

rank, store, fate = int(sys.argv[1]), sys.argv[2], sys.argv[3]
dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
threads_before = threads()
Heartbeat(interval=0.1, grace=2)
dist.barrier()
time.sleep(3 if rank or fate == "ends" else 120)
if fate == "is killed":
    os.kill(os.getpid(), signal.SIGKILL)
sys.exit(3 if fate == "fails" else 0)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fate", "statuses"), [("is killed", [1, -signal.SIGKILL]), ("fails", [1, 3]), ("ends", [0, 0])]
)
def test_no_process_outlives_its_peer(tmp_path, fate, statuses):
    peers = [
        subprocess.Popen([sys.executable, "-c", PEERS, rank, tmp_path / "store", fate])
        for rank in "01"
    ]
    assert [peer.wait(90) for peer in peers] == statuses
