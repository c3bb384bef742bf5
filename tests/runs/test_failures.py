"""A failure removes what it wrote, and nothing else."""

from importlib import import_module
from pathlib import Path

import pytest

from thetalab.errors import DivergenceError
from thetalab.files import write_text
from thetalab.runs.folder import CHECKPOINT, claim, reopen

LINEAR = "model=linear data=diabetes"


def tree():
    return sorted(map(str, Path().rglob("*")))


def fail(context, error, saves=1, meanwhile=lambda folder: None):
    with pytest.raises(error), context as folder:
        for name in [CHECKPOINT] * saves + ["model.json", "clusters.csv"]:
            write_text(folder / name, "ours")
        (folder / "metrics.csv").write_text("Lightning's")
        meanwhile(folder)
        raise error


@pytest.mark.parametrize("error", [DivergenceError, OSError, MemoryError, KeyError])
@pytest.mark.parametrize("out", [None, "a/b", "empty"])
def test_no_stub_is_left(cli, capsys, out, error):
    Path("empty").mkdir()
    fail(claim(out, "model", "config"), error)
    assert tree() == ["empty"] and "resume" not in capsys.readouterr().err


def test_files_that_came_meanwhile_stay(cli):
    def add(folder):
        for name in ("notes.txt", ".download.partial", "checkpoints/a.txt", "other/metrics.csv"):
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text("theirs")

    fail(claim("run", "model", "config"), DivergenceError, saves=2, meanwhile=add)
    assert [path.read_text() for path in Path().rglob("*") if path.is_file()] == ["theirs"] * 4


@pytest.mark.parametrize(("error", "saves"), [(KeyboardInterrupt, 1), (MemoryError, 2)])
def test_an_interrupt_or_progress_keeps_what_resuming_needs(cli, capsys, error, saves):
    fail(claim("run", "model", "config"), error, saves)
    assert "resume=run" in capsys.readouterr().err
    assert tree() == ["run", "run/checkpoint.pt", "run/config.yaml", "run/metrics.csv"]
    Path("run/.download.partial").touch()
    before = tree()
    fail(reopen(Path("run")), DivergenceError)
    assert tree() == before


@pytest.mark.parametrize("option", ["out=", "hydra.run.dir=", "-m seed=0,1 out="])
def test_a_full_folder_is_refused_by_a_roundabout_name(cli, option):
    Path("full").mkdir()
    Path("full/mine.txt").touch()
    line = f"train {LINEAR} optimizer=full_batch optimizer.lr=9 {option}absent/../full"
    assert "never overwritten" in cli(line, status=1).err
    assert tree() == ["full", "full/mine.txt"]


@pytest.mark.parametrize(
    ("line", "left"),
    [
        ("train", []),
        ("descent descent.passes=2 descent.optimizers=[full_batch]", []),
        ("train -m seed=0", ["leaderboard.csv", "leaderboard.html", "multirun.yaml"]),
    ],
)
def test_a_command_that_cannot_write_its_page_leaves_nothing(cli, monkeypatch, line, left):
    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("thetalab.cli.train.write_report", full_disk)
    monkeypatch.setattr("thetalab.cli.descent.sections", full_disk)
    assert "No space" in cli(f"{line} {LINEAR} out=run", status=1).err
    assert tree() == (left and ["run", *(f"run/{name}" for name in left)])


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_running_out_of_memory_says_what_to_reduce(cli, monkeypatch, library):
    monkeypatch.setattr("thetalab.tasks.load", lambda job: import_module(library).empty(2**50))
    assert "ran out of memory. Use fewer columns" in cli("train", 1).err
