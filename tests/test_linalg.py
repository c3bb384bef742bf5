"""Fast products and sparse rows, against the same numbers written out in full."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import sparse

from thetalab.linalg.products import affine, gram, linear
from thetalab.optim.rows import as_matrix


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_fast_routes_give_the_plain_product(dtype):
    rng = np.random.default_rng(0)
    x = torch.tensor(rng.normal(size=(2345, 530)), dtype=dtype)
    weight = torch.tensor(rng.normal(size=(5, 530)), dtype=dtype, requires_grad=True)
    plain = x @ weight.T + 1
    (expected,) = torch.autograd.grad(plain.sin().sum(), weight)
    for rows in (x, as_matrix(sparse.csr_array(x.numpy()))):
        ours = affine(rows, weight, torch.ones(5, dtype=dtype))
        (gradient,) = torch.autograd.grad(ours.sin().sum(), weight)
        assert (ours - plain).norm() <= 100 * torch.finfo(dtype).eps * plain.norm()
        assert (gradient - expected).norm() <= 1000 * torch.finfo(dtype).eps * expected.norm()
    assert (gram(x) - x.T @ x).norm() <= 100 * torch.finfo(dtype).eps * (x.T @ x).norm()


@pytest.mark.parametrize("m", [64, 301])
def test_a_thin_product_shared_among_threads_is_the_plain_one(m, two_threads):
    rng = np.random.default_rng(0)
    x, weight, upstream = (rng.normal(size=shape) for shape in ((m, 12), (300, 12), (m, 300)))
    operands = [torch.tensor(part, requires_grad=True) for part in (x, weight)]
    product = linear(*operands)
    of_x, of_weight = torch.autograd.grad(product, operands, torch.tensor(upstream))
    assert_allclose(product.detach(), x @ weight.T, atol=1e-12)
    assert_allclose(of_x, upstream @ weight, atol=1e-12)
    assert_allclose(of_weight, upstream.T @ x, atol=1e-12)


def test_sparse_rows_slice_as_scipys_do():
    matrix = sparse.random(30, 9, density=0.2, random_state=0, format="csr")
    for rows in (slice(3, 11), slice(25, 99), torch.tensor([29, 0, 7, 7])):
        assert_allclose(as_matrix(matrix)[rows].to_dense(), matrix.toarray()[rows])


@pytest.mark.parametrize("precision", [torch.float64, torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("shape", "density"), [((40, 7), 0.2), ((3, 90), 0.1), ((5, 4), 0)])
def test_the_transpose_holds_the_same_entries_in_rising_order(shape, density, precision, device):
    x = as_matrix(sparse.random(*shape, density, rng=0))
    x = x.to("cuda" if device == "gpu" else "cpu", precision)
    assert torch.equal(x.T.to_dense(), x.to_dense().T)
    assert torch.equal(x.T.T.columns, x.columns)
    assert torch.equal(x.T.T.starts, x.starts)
