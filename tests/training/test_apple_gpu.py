"""Which fits go to Apple's GPU, and that they can run there. All on the stand-in."""

import numpy as np
import pytest
import quiet_trainer
import torch
from pretend_gpu import pretend_gpu
from scipy import sparse
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset

import thetalab
from thetalab.errors import UserError
from thetalab.models import CNN, MLP, PCA, SVM, Ensemble, KMeans, Logistic
from thetalab.optim import OptimizerOptions, Rows
from thetalab.training import devices
from thetalab.training.augment import ready_made
from thetalab.training.devices import seeded
from thetalab.training.fit import fit

X, Y = (part[:120] for part in load_digits(return_X_y=True))
X = np.float32(X / 16)


@pytest.fixture(autouse=True)
def mac(monkeypatch):
    for name in ("_STARTING", "_LAUNCHING", "_UPLOADING"):  # so that any job would gain
        monkeypatch.setattr(devices, name, 0)
    with pretend_gpu("mps") as card:
        yield card


def test_the_stand_in_refuses_what_mps_lacks():
    x = torch.eye(2).to("mps")
    assert (x @ x).device.type == "mps"
    with pytest.raises(TypeError, match="float64"):
        x.sum(dtype=torch.float64)
    with pytest.raises(NotImplementedError, match="eig"):
        torch.linalg.eigvals(x)


@pytest.mark.parametrize(
    ("make", "y", "options"),
    [
        (lambda: MLP(64, 10, hidden_layer_sizes=8), Y, {}),
        (lambda: MLP(64, hidden_layer_sizes=8), Y / 9, {"name": "mini_batch"}),
        (lambda: Ensemble(64, 10, hidden_layer_sizes=8), Y, {}),
        (
            lambda: CNN(64, 10, channels=[4], image_shape=(8, 8), dropout=0.0),
            Y,
            {"augment": ready_made(["shift", "flip", "colour", "erase"])},
        ),
    ],
    ids=["mlp", "regression", "ensemble", "cnn"],
)
def test_a_network_trains_there_and_comes_back(make, y, options):
    def fitted(device):
        with seeded(0):
            model = make()
        rows, two = Rows.of(X, y, 1 + Y % 2), OptimizerOptions(max_iter=2, batch_size=60, **options)
        result = fit(model, rows, two, validation=rows, device=device)
        assert next(model.parameters()).device.type == "cpu"
        return result

    there, here = fitted("auto"), fitted("cpu")
    assert there.device == "gpu"
    assert there.objective == pytest.approx(here.objective, rel=1e-3)


@pytest.mark.parametrize(
    ("model", "x", "optimizer", "cause"),
    [
        (Logistic(64, 10), X, "auto", "no float64"),
        (Logistic(64, 10), X, "adam", "no float64"),
        (SVM(64, 10, kernel="gaussian"), X, "auto", "no float64"),
        (KMeans(64, n_clusters=3), X, "auto", "no float64"),
        (PCA(64, n_components=2), X, "auto", "no float64"),
        (MLP(64, 10, hidden_layer_sizes=4), X, "lbfgs", "no float64"),
        (MLP(64, 10, hidden_layer_sizes=4), X, "sgd", "no float64"),
        (MLP(64, 10, hidden_layer_sizes=4), np.float64(X), "adam", "not float32"),
        (MLP(64, 10, hidden_layer_sizes=4), sparse.csr_array(X), "adam", "no sparse rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_other_fits_stay_on_the_cpu_or_are_refused(mac, model, x, optimizer, cause):
    rows, options = Rows.of(x, Y), OptimizerOptions(optimizer, max_iter=1)
    with pytest.raises(UserError, match=cause):
        fit(model, rows, options, device="gpu")
    result = fit(model, rows, options)
    assert result.device == "cpu" and cause in result.device_reason and not mac.uploads


def test_the_command(cli):
    done = cli("train data.name=breast_cancer model=mlp optimizer.max_iter=2 device=gpu out=run")
    assert (done.result["device"], done.result["gpu"]) == ("gpu", "Apple MPS")


def test_a_users_own_trainer_is_told_what_to_change(monkeypatch):
    trainer = quiet_trainer.trainer(max_epochs=1)
    monkeypatch.setattr(trainer.strategy, "_root_device", devices.MPS)
    monkeypatch.setattr(trainer.accelerator, "setup_device", lambda device: None)
    loader = DataLoader(TensorDataset(torch.tensor(X), torch.tensor(Y)), 60)
    with pytest.raises(UserError, match='accelerator="cpu"'):
        trainer.fit(thetalab.Learner(Logistic(64, 10)), loader)
