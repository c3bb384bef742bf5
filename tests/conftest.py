import gc
import json
import os
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings

from thetalab.cli.launch import launch

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--pretend-gpu", action="store_true", help="run GPU tests on a stand-in")


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks through all that torch has imported


@pytest.fixture(autouse=True)
def gpu_where_needed(request):
    if not request.node.get_closest_marker("gpu") or torch.cuda.is_available():
        yield
    elif request.config.getoption("pretend_gpu") and not request.node.get_closest_marker("cuda"):
        from pretend_gpu import pretend_gpu

        with pretend_gpu():
            yield
    else:
        pytest.skip("needs a CUDA device")


@pytest.fixture
def card():
    """The stand-in for a GPU, with its counts, whatever this machine has."""
    from pretend_gpu import pretend_gpu

    with pretend_gpu() as pretended:
        yield pretended


@pytest.fixture
def deterministic():
    """torch refuses any operation that may not repeat."""
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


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


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process and an empty folder, and checks its exit status.

    Returns `out` and `err`, and `result`: the result.json in the command's `out` folder, if any.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", sys.argv)
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")

    def run(line, status=0):
        command, *arguments = shlex.split(line)
        actual = launch(command, arguments)
        out, err = capsys.readouterr()
        assert actual == status, out + err
        saved = [Path(a[4:], "result.json") for a in arguments if a.startswith("out=")]
        result = json.loads(saved[0].read_text()) if saved and saved[0].is_file() else None
        return SimpleNamespace(out=out, err=err, result=result)

    return run


@pytest.fixture
def seeded_torch():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


@pytest.fixture
def two_threads():
    """The suite runs on one, and some of torch's kernels take another route on several."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)
