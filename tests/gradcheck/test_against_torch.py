"""The verdicts of the side-by-side table in docs/gradcheck.md."""

import pytest
import torch
from gradcheck.planted import scaled
from torch import nn

from thetalab.gradcheck import check


@pytest.mark.parametrize(
    ("function", "right", "torch_passes"),
    [
        pytest.param(lambda w: w.sin().sum(), True, True, id="right"),
        pytest.param(lambda w: scaled(-1)(w).sin().sum(), False, False, id="wrong sign"),
        pytest.param(lambda w: scaled(1.0005)(w).sin().sum(), False, True, id="0.05% off"),
        pytest.param(lambda w: 1e-6 * scaled(2)(w).sin().sum(), False, True, id="small loss"),
        pytest.param(lambda w: w.relu().sum(), True, False, id="ReLU at zero"),
        pytest.param(lambda w: 1e9 + w.sin().sum(), True, False, id="large constant"),
    ],
)
def test_verdicts(function, right, torch_passes):
    w = torch.tensor([0.0, 0.5, -1.0], dtype=torch.float64, requires_grad=True)
    assert check(nn.ParameterDict({"w": w}), lambda m: function(m["w"])).passed == right
    assert torch.autograd.gradcheck(function, w, raise_exception=False) == torch_passes
