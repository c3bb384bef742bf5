"""Sparse rows, against the same numbers written out in full."""

import pytest
import torch
from scipy import sparse

from thetalab.optim.rows import as_matrix


@pytest.mark.parametrize("precision", [torch.float64, torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("shape", "density"), [((40, 7), 0.2), ((3, 90), 0.1), ((5, 4), 0)])
def test_the_transpose_holds_the_same_entries_in_rising_order(shape, density, precision, device):
    x = as_matrix(sparse.random(*shape, density, rng=0))
    x = x.to("cuda" if device == "gpu" else "cpu", precision)
    assert torch.equal(x.T.to_dense(), x.to_dense().T)
    assert torch.equal(x.T.T.columns, x.columns)
    assert torch.equal(x.T.T.starts, x.starts)
