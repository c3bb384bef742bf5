"""What only a real process shows: imports, installs and simultaneous starts."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from thetalab.cli import COMMANDS

ROOT = Path(__file__).parents[2]
FORMAT_1 = ROOT / "tests" / "fixtures" / "format-1"


def shell(*command, cwd, **env):
    done = subprocess.run(
        command, cwd=cwd, capture_output=True, errors="replace", env=os.environ | env
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def packages_imported(*arguments, cwd):
    log = shell(sys.executable, "-X", "importtime", "-m", "thetalab", *arguments, cwd=cwd).stderr
    return {line.split("|")[-1].strip().split(".")[0] for line in log.splitlines()}


@pytest.mark.parametrize("line", ["--help", "train --cfg job", *(f"{c} --help" for c in COMMANDS)])
def test_help_imports_neither_torch_nor_lightning(tmp_path, line):
    imported = packages_imported(*line.split(), cwd=tmp_path)
    assert "thetalab" in imported
    assert not imported & {"torch", "lightning"}
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_predict_does_not_import_lightning(tmp_path):
    arguments = [f"run={FORMAT_1}/logistic", f"data.path={FORMAT_1}/new.csv", "out=p.csv"]
    imported = packages_imported("predict", *arguments, cwd=tmp_path)
    assert "torch" in imported
    assert not imported & {"lightning", "pytorch_lightning", "sklearn", "matplotlib"}


@pytest.mark.slow
def test_output_in_a_windows_code_page_loses_nothing(tmp_path):
    program = "from thetalab.cli import COMMANDS; from thetalab.cli.launch import launch\n"
    program += "for command in COMMANDS: launch(command, ['--help', 'out=θ'])\n"
    program += "exit(launch('train', ['model=anomaly', 'data=breast_cancer']))"
    out = shell(sys.executable, "-c", program, cwd=tmp_path, PYTHONIOENCODING="cp1252").stdout
    assert out.count("\\u03b8") == len(COMMANDS) and "\\u03b5" in out


def test_the_build_finds_every_package():
    program = (
        "from setuptools import Distribution; build = Distribution(); "
        "build.parse_config_files(); build.set_defaults(); print(*build.packages)"
    )
    built = shell(sys.executable, "-c", program, cwd=ROOT).stdout.split()
    found = (path.parent.relative_to(ROOT / "src") for path in ROOT.glob("src/**/__init__.py"))
    assert {".".join(path.parts) for path in found} | {"thetalab.conf"} <= {*built}
    assert all(name.split(".")[0] == "thetalab" for name in built)


@pytest.mark.slow
def test_twenty_simultaneous_starts_make_twenty_runs(tmp_path):
    command = [sys.executable, "-m", "thetalab", "train", "model=linear", "data=diabetes"]
    starts = [subprocess.Popen([*command, "device=cpu"], cwd=tmp_path) for _ in range(20)]
    assert [start.wait() for start in starts] == [0] * 20
    assert len(list(tmp_path.glob("runs/*/result.json"))) == 20


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_trains_from_another_folder(tmp_path, source):
    if source == "wheel":
        copy = tmp_path / "copy"
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "*.egg-info"))
        shell(sys.executable, "-m", "build", "--wheel", cwd=copy)
        (package,) = copy.glob("dist/*.whl")
    else:
        package = f"git+{ROOT.as_uri()}"
    home = tmp_path / "venv"
    venv.create(home)
    python = home / "bin" / "python"
    shell(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", package, cwd=home
    )
    # The dependencies are borrowed. A path added this way brings no editable install with it.
    (site,) = home.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    shell(home / "bin" / "thetalab", "train", "gradcheck=true", "out=run", cwd=tmp_path)
    assert (tmp_path / "run" / "report.html").exists()
    for folder, installed in (("src/thetalab", "thetalab"), ("conf", "thetalab/conf")):
        files = [path for path in (ROOT / folder).rglob("*.*") if "__pycache__" not in path.parts]
        assert not [
            p for p in files if not (site / installed / p.relative_to(ROOT / folder)).exists()
        ]
