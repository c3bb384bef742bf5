"""Windows' rules for files, signals, text and processes, imposed on Linux."""

import io
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import zipapp
from contextlib import ExitStack
from pathlib import Path, PureWindowsPath

import psutil
import pytest

import thetalab
from thetalab import files
from thetalab.cli import online
from thetalab.data.readers.folders import by_name
from thetalab.data.readers.pieces import Arrivals
from thetalab.runs.folder import CHECKPOINT, claim, new_folder
from thetalab.runs.storage import Checkpoint
from thetalab.training.checkpoints import MetricsFile
from thetalab.training.learner import Learner

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="finds open files as Linux lists them")

ROWS = ["x,y\n", *(f"{n % 7},{'θ' if n % 7 > 3 else 'é'}\n" for n in range(250))]
ONLINE = "online data.target=y warm_up=20 checkpoint_seconds=0 out=run"


@pytest.fixture
def refused(cli, monkeypatch):
    """No open or mapped file can be renamed, replaced or removed. Lists the names refused."""
    names = []

    def in_use(path):
        real = os.path.realpath(path)
        is_open = any(os.path.realpath(link) == real for link in Path("/proc/self/fd").iterdir())
        return is_open or real in Path("/proc/self/maps").read_text()

    def guarded(operation):
        def attempt(*paths, **options):
            for path in filter(in_use, paths):
                names.append(Path(path).name)
                raise PermissionError(13, "Access is denied", str(paths[0]))
            return operation(*paths, **options)

        return attempt

    for name in ("replace", "rename", "unlink", "remove"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))
    monkeypatch.setattr(files, "_PAUSES", (0, 0))
    return names


@pytest.fixture
def ctrl_break(monkeypatch):
    monkeypatch.setattr(signal, "SIGBREAK", signal.SIGUSR2, raising=False)
    earlier = signal.signal(signal.SIGBREAK, lambda *_: pytest.fail("Ctrl-Break was not handled"))
    yield signal.SIGBREAK
    signal.signal(signal.SIGUSR2, earlier)


@pytest.fixture
def learn(cli, monkeypatch):
    """Runs `online`, and calls a function before each save."""
    monkeypatch.setattr(online, "_standard_input", lambda _: iter(ROWS))
    monkeypatch.setattr(online, "save_online_plot", lambda *_: None)
    save = online._save

    def learn(before_saving=lambda: None):
        monkeypatch.setattr(online, "_save", lambda *given: (before_saving(), save(*given)))
        return cli(ONLINE)

    return learn


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "train data.path=rows.csv model=mlp checkpoint_seconds=0 optimizer.max_iter=3 out=next",
        "train data.path=rows.csv data.stream=true out=next",
        "train data.path=rows.csv -m model.l2=1,2 out=next",
        "select data.path=rows.csv model.l2=1,2 out=next",
        "predict run=run data.path=rows.csv data.stream=true out=run/p.csv.gz",
        "predict run=run data.path=rows.csv out=p.parquet",
        "export run=run out=model.onnx",
    ],
)
def test_no_command_replaces_or_removes_a_file_that_it_holds(cli, refused, line):
    Path("rows.csv").write_text("".join(ROWS))
    cli("train data.path=rows.csv out=run")
    cli(line)
    assert not refused


def test_a_loaded_run_holds_no_file(learn, refused):
    loaded = []
    learn(lambda: Path("run/result.json").exists() and loaded.append(thetalab.load("run")))
    assert loaded and not refused


def test_a_write_waits_for_a_reader(refused, monkeypatch):
    files.write_text(path := Path("a.txt"), "old")
    with path.open() as reader:
        monkeypatch.setattr(files.time, "sleep", lambda _: reader.close())
        files.write_text(path, "new")
    assert refused == ["a.txt"] and path.read_text() == "new"


@pytest.mark.slow
def test_a_file_that_stays_open_is_named_and_kept(cli, learn, refused):
    learn()
    Path("rows.csv").write_text("".join(ROWS))
    Path("p.csv").write_text("old")
    with Path("p.csv").open() as spreadsheet:
        said = cli("predict run=run data.path=rows.csv out=p.csv", status=1).err
        assert "p.csv" in said and "another program" in said and spreadsheet.read() == "old"
    assert not list(Path().glob(files.PARTIAL))


def test_online_learning_outlasts_a_spreadsheet(learn, refused):
    with ExitStack() as held:

        def open_until_refused():
            if refused:
                held.close()
            elif Path("run/metrics.csv").exists():
                held.enter_context(Path("run/metrics.csv").open())

        said = learn(open_until_refused)
    assert "another program" in said.err and said.result["rows"]["train"] == 250


def test_a_run_finishes_though_its_checkpoint_and_lock_are_held(refused):
    with ExitStack() as scanner, claim("run", "model", "config") as folder:
        for name in (CHECKPOINT, ".lock"):
            scanner.enter_context((folder / name).open("a"))
    assert {*refused} == {CHECKPOINT, ".lock"}


def test_a_models_name_makes_a_legal_folder(cli):
    assert new_folder(None, 'my/net:v2?"').name.endswith("_my_net_v2__")


def test_files_are_in_one_order_everywhere():
    names = ["B/x.png", "a/Z.png", "a/y.png"]
    assert [path.as_posix() for path in by_name(map(PureWindowsPath, names[::-1]))] == names


def test_an_inputs_folder_is_hidden_under_either_slash():
    named = files.input_namer([Path("/home/me/a.csv")])
    assert named(r"/home/me/a.csv \home\me\a.csv '\\home\\me\\a.csv'") == "a.csv a.csv 'a.csv'"


def test_online_rows_are_utf8_with_one_line_end(learn, monkeypatch):
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n")
    with monkeypatch.context() as windows:
        windows.setattr(sys, "stdout", pipe)
        learn()
    written = pipe.buffer.getvalue().decode()
    assert "θ" in written and written.count("\r") == written.count("\n") == len(ROWS)


def test_no_wait_for_rows_is_endless(monkeypatch):
    """Windows would not let Ctrl-C end it."""
    get, has_waited = queue.Queue.get, threading.Event()

    def bounded(self, timeout):
        assert timeout is not None
        try:
            return get(self, timeout=0)
        finally:
            has_waited.set()

    monkeypatch.setattr(queue.Queue, "get", bounded)
    assert Arrivals(line for line in ["1\n"] if has_waited.wait()).take(1) == ["1\n"]


def test_ctrl_break_saves_online_learning(learn, ctrl_break):
    signals = [ctrl_break]
    with pytest.raises(SystemExit, match=str(128 + ctrl_break)):
        learn(lambda: signals and signal.raise_signal(signals.pop()))
    assert thetalab.load("run").result["rows"]["train"] == 20


def test_ctrl_break_leaves_a_checkpoint(cli, ctrl_break, monkeypatch):
    monkeypatch.setattr(Learner, "on_train_batch_end", lambda *_: signal.raise_signal(ctrl_break))
    with pytest.raises(SystemExit, match=str(128 + ctrl_break)):
        cli("train data=breast_cancer optimizer=full_batch out=run")
    assert Checkpoint.load(Path("run")).state


def test_metrics_wait_while_a_spreadsheet_shows_them(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(13, "Permission denied", "metrics.csv")

    logger = MetricsFile(tmp_path)
    logger.log_metrics({"cost": 2})
    logger.save()
    with monkeypatch.context() as spreadsheet, pytest.warns(match="lacks the last 1 row"):
        spreadsheet.setattr(io, "open", refuse)
        spreadsheet.setattr("builtins.open", refuse)
        logger.log_metrics({"cost": 1, "val_loss": 3})
        logger.finalize("success")
    logger.save()
    assert (tmp_path / "metrics.csv").read_text() == "cost,step,val_loss\n2.0,1,\n1.0,2,3.0\n"


@pytest.mark.slow
def test_the_command_starts_its_other_processes_from_an_archive(tmp_path):
    """pip installs the command on Windows as a zip archive behind a launcher."""
    (tmp_path / "source").mkdir()
    zipapp.create_archive(
        tmp_path / "source", tmp_path / "thetalab.exe", main="thetalab.__main__:main"
    )
    line = "thetalab.exe train model=linear data=diabetes device=cpu trainer.devices=2 out=run"
    subprocess.run([sys.executable, *line.split()], cwd=tmp_path, check=True, timeout=120)
    assert json.loads((tmp_path / "run/result.json").read_bytes())["status"] == "converged"
