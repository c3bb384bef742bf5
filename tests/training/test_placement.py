"""What device=auto chooses, and what happens when the card fails. All on the stand-in."""

import io
import pickle

import numpy as np
import pytest
import torch
from pretend_gpu import on_card
from sklearn.datasets import load_iris

import thetalab
from thetalab.errors import UserError
from thetalab.models import MLP, PCA, SVM, KMeans, Logistic
from thetalab.optim import OptimizerOptions, Rows, choose_solver
from thetalab.training import devices
from thetalab.training.checkpoints import MetricsFile
from thetalab.training.devices import apply, place_fit, place_processes, seeded
from thetalab.training.fit import fit
from thetalab.training.plan import accelerator_for

X, Y = load_iris(return_X_y=True)
OUT_OF_MEMORY = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


def choice(model, m, optimizer="auto"):
    rows = Rows(torch.zeros(1).expand(m, model.n_features), torch.zeros(1).long().expand(m))
    options = OptimizerOptions(optimizer)
    place, reason = place_fit("auto", model, rows, choose_solver(options, model, rows)[1], options)
    return place.type, reason


@pytest.fixture
def any_job_gains(monkeypatch):
    for name in ("_STARTING", "_LAUNCHING", "_UPLOADING"):
        monkeypatch.setattr(devices, name, 0)


@pytest.mark.parametrize(
    ("model", "many"),
    [
        (Logistic(512, 10), 500_000),
        (MLP(784, 10), 200_000),
        (SVM(256, 10, kernel="gaussian"), 20_000),
        (KMeans(128, n_clusters=1024), 1_000_000),
        (PCA(1000, n_components=50), 500_000),
    ],
)
def test_only_a_large_job_goes_to_the_gpu(card, model, many):
    assert choice(model, 2000) == ("cpu", "the job is too small to gain from a GPU")
    assert not card.reads, "a small job must not start CUDA"
    card.free_memory = 16e9
    assert choice(model, many) == ("cuda", "the job is large enough to gain")


def test_small_steps_stay_on_the_cpu(card):
    kind, reason = choice(MLP(784, 10), 200_000, "sgd")
    assert kind == "cpu" and "steps are too small" in reason


def test_a_job_that_does_not_fit_stays_on_the_cpu(card):
    kind, reason = choice(Logistic(512, 10), 2_000_000)
    assert kind == "cpu" and "the GPU has 4.3 GB free" in reason


def test_a_card_without_kernels_is_passed_over_or_refused(card):
    card.fault, card.fails = RuntimeError("CUDA error: no kernel image"), lambda name: True
    assert choice(MLP(784, 10), 200_000) == ("cpu", "the GPU fails (CUDA error: no kernel image)")
    with pytest.raises(UserError, match="no kernel image"):
        thetalab.LogisticRegression(device="gpu").fit(X, Y)


@pytest.mark.parametrize(("cards", "kind"), [(1, "cpu"), (2, "cuda")])
def test_processes_take_gpus_only_if_each_can_have_one(card, monkeypatch, cards, kind):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cards)
    assert place_processes("auto", 2).device.type == kind


def run_out_at_update(card, count):
    updates = iter(range(1, 10**6))
    card.fault = OUT_OF_MEMORY
    card.fails = lambda name: name == "backward" and next(updates) == count


def network_fit(device, **more):
    with seeded(0):
        model = MLP(4, 3, hidden_layer_sizes=4)
    options = OptimizerOptions(max_iter=3, batch_size=50)
    return fit(model, Rows.of(X, Y), options, device=device, **more)


def test_auto_starts_over_on_the_cpu_when_memory_runs_out(card, any_job_gains):
    run_out_at_update(card, 5)
    result = network_fit("auto")
    assert (result.device, result.device_reason) == ("cpu", "the GPU ran out of memory")
    assert result.costs == network_fit("cpu").costs


def test_no_pass_is_logged_twice(card, any_job_gains, tmp_path):
    run_out_at_update(card, 2)
    result = network_fit("auto", loggers=[log := MetricsFile(tmp_path)])
    assert [row["cost"] for row in log.rows] == pytest.approx(result.costs[1:])
    run_out_at_update(card, 5)
    with pytest.raises(MemoryError):
        network_fit("auto", loggers=[MetricsFile(tmp_path / "later")])


def test_the_run_says_why_and_keeps_its_checkpoint(card, cli, tmp_path):
    done = cli("train data.name=breast_cancer model=logistic out=small")
    assert "took the CPU, because the job is too small" in " ".join(done.out.split())
    assert done.result["device_reason"] == "the job is too small to gain from a GPU"
    run_out_at_update(card, 1)
    failed = cli(
        "train data.name=breast_cancer model=logistic optimizer=adam device=gpu out=run", 1
    )
    assert "The GPU ran out of memory. Use device=cpu" in failed.err
    assert (tmp_path / "run/checkpoint.pt").exists()


@pytest.mark.parametrize(
    "message",
    [
        "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    ],
)
def test_a_library_that_cannot_allocate_is_out_of_memory(card, any_job_gains, message):
    run_out_at_update(card, 2)
    card.fault = RuntimeError(message)
    assert network_fit("auto").device_reason == "the GPU ran out of memory"


def test_another_fault_of_the_card_is_not(card, any_job_gains):
    run_out_at_update(card, 2)
    card.fault = RuntimeError("cuDNN error: CUDNN_STATUS_BAD_PARAM")
    with pytest.raises(RuntimeError, match="BAD_PARAM"):
        network_fit("auto")


@pytest.mark.filterwarnings("ignore:Please use the new API")
@pytest.mark.parametrize(
    ("setting", "inside"),
    [
        ("pass", "ieee"),
        ("cudnn.allow_tf32 = False", "none"),
        ("cudnn.conv.fp32_precision = 'ieee'", "ieee"),
        ("cuda.matmul.fp32_precision = 'ieee'", "ieee"),
        ("cuda.matmul.fp32_precision = 'tf32'", "tf32"),
        ("cuda.matmul.allow_tf32 = True", "tf32"),
    ],
)
def test_tf32_is_off_unless_asked_for_and_the_switches_come_back(card, setting, inside):
    cudnn, cuda = torch.backends.cudnn, torch.backends.cuda

    def switches():
        return [part.fp32_precision for part in (cudnn.conv, cudnn.rnn, cuda.matmul)]

    def check(x):
        assert cudnn.conv.fp32_precision == inside
        assert cudnn.allow_tf32 == (inside == "tf32")  # it raises if old and new are mixed
        return x

    try:
        exec(setting)
        before = switches()
        apply(Logistic(4, 3).to("cuda"), check, X)
        assert switches() == before
    finally:
        cuda.matmul.allow_tf32, cudnn.allow_tf32 = False, True
        cuda.matmul.fp32_precision = "none"


@pytest.mark.parametrize(
    "estimator",
    [
        thetalab.LogisticRegression(),
        thetalab.SVM(kernel="gaussian"),
        thetalab.KMeans(3, n_init=1),
        thetalab.GaussianAnomalyDetector(),
        thetalab.CollaborativeFilter(2, 1.0, ranking=False),
    ],
    ids=repr,
)
def test_a_pickle_holds_nothing_of_the_gpu(card, estimator):
    class Strict(pickle.Pickler):
        def persistent_id(self, part):
            assert not (isinstance(part, torch.Tensor) and on_card(part))
            assert not (isinstance(part, torch.device) and part.type == "cuda")

    is_ratings = isinstance(estimator, thetalab.CollaborativeFilter)
    x = np.column_stack(np.divmod(np.arange(150), 10)) if is_ratings else X
    estimator.set_params(device="gpu").fit(x, Y)
    if isinstance(estimator, thetalab.GaussianAnomalyDetector):
        estimator.partial_fit(x)  # which keeps its sums beside the module
    Strict(file := io.BytesIO()).dump(estimator)
    assert next(estimator.module_.parameters()).is_cuda
    np.testing.assert_allclose(pickle.loads(file.getvalue()).predict(x), estimator.predict(x), 1e-6)


def test_lightning_starts_on_a_card_once_the_new_tf32_switch_is_set(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(torch.cuda, "set_device", (chosen := []).append)
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        accelerator_for(card := torch.device("cuda", 0)).setup_device(card)
    finally:
        torch.backends.cuda.matmul.fp32_precision = "none"
    assert chosen == [card]
