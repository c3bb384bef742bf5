"""torch for ARM has no MKL, and may have no oneDNN."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import sparse
from torch.utils._python_dispatch import TorchDispatchMode

import thetalab
from thetalab.gradcheck import check_model
from thetalab.linalg.products import linear
from thetalab.models import model_class
from thetalab.optim.rows import as_matrix

#: Without MKL, torch refuses these for two sparse operands, and multiplies slowly for one.
SPARSE_BLAS = {"mm", "addmm", "mv", "addmv", "add", "add_", "triangular_solve"}


class WithoutMKL(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.overloadpacket.__name__ in SPARSE_BLAS:
            assert all(getattr(a, "layout", torch.strided) == torch.strided for a in args)
        return operation(*args, **kwargs or {})


def without_mkl(monkeypatch):
    monkeypatch.setattr(torch.backends.mkl, "is_available", lambda: False)
    return WithoutMKL()


X = sparse.random_array((60, 40), density=0.05, rng=0, format="csr")
Y = X @ np.arange(40.0)
CLASSES = np.digitize(Y, np.quantile(Y, [0.3, 0.7]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("outputs", [(), (1,), (3,), (300,)])
@pytest.mark.parametrize("rows", [slice(60), slice(5, 9), slice(0)])
def test_a_product_and_its_gradient_are_the_dense_ones(monkeypatch, dtype, outputs, rows):
    x = as_matrix(X).to(dtype=dtype)[rows]
    weight = torch.tensor(np.random.default_rng(0).normal(size=(40, *outputs)), dtype=dtype)
    plain = x.to_dense() @ weight.requires_grad_()
    with without_mkl(monkeypatch):
        ours = x @ weight
        gradient = torch.autograd.grad(ours.sin().sum(), weight)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(gradient, torch.autograd.grad(plain.sin().sum(), weight))


@pytest.mark.parametrize(
    ("name", "options", "y", "method"),
    [
        ("LinearRegression", {"l2": 1}, Y, "predict"),
        ("LogisticRegression", {}, CLASSES, "predict_proba"),
        ("MLPRegressor", {"hidden_layer_sizes": 3, "max_iter": 3}, Y, "predict"),
        ("SVM", {"kernel": "linear"}, CLASSES, "decision_function"),
        ("SVM", {}, CLASSES, "decision_function"),
        ("KMeans", {"n_clusters": 3, "n_init": 1}, None, "transform"),
        ("PCA", {"n_components": 2}, None, "transform"),
        ("GaussianAnomalyDetector", {"covariance_type": "diag"}, None, "score_samples"),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_model_gives_the_same_outputs(monkeypatch, name, options, y, method):
    def outputs():
        fitted = getattr(thetalab, name)(**options, device="cpu").fit(X, y)
        return getattr(fitted, method)(X)

    expected = outputs()
    with without_mkl(monkeypatch):
        assert_allclose(outputs(), expected, rtol=1e-4, atol=1e-4)


def test_the_gradient_check_passes(monkeypatch, seeded_torch):
    with without_mkl(monkeypatch):
        model = model_class("logistic")(40, 3)
        assert check_model(model, as_matrix(X), torch.tensor(CLASSES)).passed


def test_without_onednn_a_product_is_no_convolution(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    monkeypatch.delattr(torch.nn.functional, "conv2d")
    assert (linear(torch.ones(300, 40), torch.ones(2, 40)) == 40).all()
