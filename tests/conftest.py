import os
from pathlib import Path

import pytest
import torch


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public reference data."""
    if not os.environ.get("THETALAB_DATA"):
        pytest.skip("set THETALAB_DATA to the folder of reference data")
    return Path(os.environ["THETALAB_DATA"])


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """Each value of the `device` option that this machine has."""
    return request.param
