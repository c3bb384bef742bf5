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


def test_convolutions_keep_their_digits_and_the_setting_comes_back(card):
    def precision(x):
        return torch.tensor([torch.backends.cudnn.conv.fp32_precision == "ieee"])

    assert apply(Logistic(4, 3).to("cuda"), precision, X).all()
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"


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
