"""scripts/make_venv.py and scripts/gpu-check, on a copy, beside stand-ins for what is large."""

import shutil
import subprocess
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    clone = tmp_path / "a clone"
    shutil.copytree(ROOT / "scripts", clone / "scripts")
    shutil.copy(ROOT / "pyproject.toml", clone)
    return clone


@pytest.mark.parametrize(("version", "suits"), [("2.11.0+cu128", True), ("2.8.0", False)])
def test_a_suitable_torch_is_borrowed_even_from_a_virtual_environment(clone, version, suits):
    venv.create(own := clone.parent / "own", symlinks=True)
    (packages,) = own.glob("lib/*/site-packages")
    (described := packages / f"torch-{version}.dist-info").mkdir()
    (described / "METADATA").write_text(f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n")
    (clone / "src").mkdir()
    for module in (packages / "torch.py", packages / "thetalab.py", clone / "src/thetalab.py"):
        module.touch()

    made = run(own / "bin/python", clone / "scripts/make_venv.py")
    assert made.returncode == 0 and version in made.stderr
    python = clone / ".venv/bin/python"
    assert (run(python, "-m", "pip", "show", "torch").returncode == 0) == suits
    if suits:
        assert (clone / ".venv/constraints.txt").read_text() == f"torch=={version}\n"
        found = run(python, "-c", "import thetalab, torch; print(thetalab.__file__)")
        assert Path(found.stdout.strip()) == clone / "src/thetalab.py"


def test_a_stage_that_fails_or_hangs_does_not_stop_the_rest(clone):
    (clone / "scripts/setup").write_text("#!/bin/sh\n")
    (python := clone / ".venv/bin/python").parent.mkdir(parents=True)
    python.write_text(
        """#!/bin/sh
        case "$*" in
          *pytest*) exit 1 ;;
          *gpu_pca) echo started; exec sleep 100 ;;
          *gpu_svm) sed 's/^/so far, /' runs/gpu-check/results.txt ;;
        esac"""
    )
    python.chmod(0o755)
    assert run(clone / "scripts/gpu-check", "--seconds", "12").returncode == 1
    results, log = ((clone / f"runs/gpu-check/{n}.txt").read_text() for n in ("results", "log"))
    outcomes = [line.split(": ")[1].split(",")[0] for line in results.splitlines()]
    assert outcomes == ["FAILED", "OUT OF TIME", *["passed"] * 4]
    assert "started" in log and "so far, tests: FAILED" in log
