"""Claiming a run folder, and keeping failures and other commands' outputs off its files."""

import itertools
import json
import math
import os
import re
import shlex
import sys
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from thetalab.errors import UserError
from thetalab.files import PARTIAL, input_namer, recording_writes, write_text
from thetalab.training.devices import GPUMemoryError

CONFIG, MODEL, WEIGHTS = "config.yaml", "model.json", "model.safetensors"
METRICS, COEFFICIENTS, REPORT = "metrics.csv", "coefficients.csv", "report.html"
RESULT, IMPORTANCE, TENSORBOARD = "result.json", "importance.csv", "tensorboard"
CHECKPOINT, VALIDATION, _LOCK = "checkpoint.pt", "validation.npz", ".lock"
FILES = (RESULT, CHECKPOINT, MODEL, WEIGHTS, METRICS, COEFFICIENTS, IMPORTANCE, REPORT, CONFIG)
#: What Lightning writes for every run, and for the ready loggers, callbacks and profilers.
_LOGS = (
    *(METRICS, "csv/version_*/metrics.csv", "csv/version_*/hparams.yaml", "checkpoints/*.ckpt"),
    *(f"{TENSORBOARD}/events.out.*", f"{TENSORBOARD}/hparams.yaml", "fit-profile*"),
)
_LOG_FOLDERS = ("csv/version_*", "csv", "checkpoints", TENSORBOARD)
#: In a run folder, the list of the files that are outputs and not the run's own.
OUTPUTS = ".outputs"


def new_folder(out: str | None, label: str) -> Path:
    """`out`, if it is new or empty, or else a new folder under runs/."""
    if out is not None:
        folder = check_free(out)
        folder.mkdir(parents=True, exist_ok=True)
        return folder
    label = re.sub(r"[^\w-]", "_", label)  # a user's model may have a name that no folder can
    stem = f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{label}"
    for attempt in itertools.count(1):
        folder = Path("runs", stem if attempt == 1 else f"{stem}_{attempt}")
        folder.parent.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            folder.mkdir()  # atomic: of several processes, one succeeds
            break
    return folder


def check_free(out: str) -> Path:
    folder = Path(out).expanduser()
    real = folder.resolve()  # absent/../full does not exist, until its parents are made
    if real.exists() and (not real.is_dir() or any(real.iterdir())):
        raise _taken(folder)
    return folder


@contextmanager
def provisional_folder(out: str | None, label: str) -> Iterator[Path]:
    """As `new_folder`, but the folders that it made are removed if they end up empty."""
    wanted = Path(out or "runs").expanduser()
    made = [path for path in (wanted, *wanted.parents) if not path.resolve().exists()]
    folder = new_folder(out, label)
    try:
        yield folder
    finally:
        remove_empty(made if out else [folder, *made])


@contextmanager
def claim(out: str | None, label: str, config: str) -> Iterator[Path]:
    """A folder that holds the config and is this run's alone.

    A run that fails removes the files that it wrote, and no others. Its checkpoint and logs stay if
    it is worth resuming.
    """
    with provisional_folder(out, label) as folder:
        try:
            (folder / CONFIG).touch(exist_ok=False)  # atomic: of several processes, one succeeds
        except FileExistsError:
            raise _taken(folder) from None
        with _offering_to_resume(folder), recording_writes() as written:
            try:
                with _training_in(folder):
                    write_text(folder / CONFIG, config)
                    yield folder
            except BaseException as error:
                if _is_worth_resuming(error, written.count(folder.absolute() / CHECKPOINT)):
                    _take_back(folder, written, kept=(CONFIG, CHECKPOINT))
                elif not (folder / RESULT).exists():
                    logs = [path for pattern in _LOGS for path in folder.glob(pattern)]
                    _take_back(folder, [*written, *logs, folder / CONFIG])
                    remove_empty(path for name in _LOG_FOLDERS for path in folder.glob(name))
                raise


@contextmanager
def reopen(folder: Path) -> Iterator[Path]:
    """An unfinished run's folder. If it fails again, it still has every file that it had."""
    with _offering_to_resume(folder), _training_in(folder), recording_writes() as written:
        remove_files(folder.glob(PARTIAL))
        before = [path.name for path in folder.iterdir()]
        try:
            yield folder
        except BaseException:
            _take_back(folder, written, kept=before)
            raise


def remove_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


@contextmanager
def _training_in(folder: Path) -> Iterator[None]:
    """Work that ends well needs no checkpoint."""
    with locked(folder):
        yield
        remove_files([folder / CHECKPOINT])


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """No other process may work in the folder."""
    try:
        lock = FileLock(folder / _LOCK).acquire(timeout=0)  # the system frees it if we are killed
    except Timeout:
        raise UserError(f"{folder} is still being trained by another process.") from None
    try:
        with lock:
            yield
    finally:
        remove_files([folder / _LOCK])


def remove_files(paths: Iterable[Path]) -> None:
    """Windows keeps a file that is open elsewhere, which is no reason for a run to fail."""
    for path in paths:
        with suppress(OSError):
            path.unlink()


def _is_worth_resuming(error: BaseException, checkpoints: int) -> bool:
    """The first checkpoint holds only the settings. That is enough to go on with device=cpu."""
    if isinstance(error, GPUMemoryError) or not isinstance(error, Exception):
        return checkpoints > 0
    return checkpoints > 1 and not isinstance(error, UserError)


def _take_back(folder: Path, paths: list[Path], kept: Container[str] = ()) -> None:
    """Remove those of the files that lie in the folder, unless its run is finished."""
    if not (folder / RESULT).exists():
        inside = (path for path in paths if path.parent.resolve().is_relative_to(folder.resolve()))
        remove_files(path for path in inside if path.name not in kept)


@contextmanager
def _offering_to_resume(folder: Path) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if (folder / CHECKPOINT).exists() and not isinstance(error, UserError):
            print(f"To go on: thetalab train resume={shlex.quote(str(folder))}", file=sys.stderr)
        raise


def write_json(path: Path, content: Any) -> None:
    """Text names the inputs without their folders, except in a model, which needs every value."""
    plain = _plain(content, (lambda text: text) if path.name == MODEL else input_namer())
    write_text(path, json.dumps(plain, indent=1, ensure_ascii=False) + "\n")


def _plain(content: Any, named: Callable[[str], str]) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(content, dict):
        return {key: _plain(value, named) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [_plain(value, named) for value in content]
    if isinstance(content, str):
        return named(content)
    return None if isinstance(content, float) and not math.isfinite(content) else content


def _taken(folder: Path) -> UserError:
    return UserError(f"{folder} already exists, and is never overwritten. Choose another out.")


def check_output(out: str | Path, run: str | Path) -> None:
    """Refuse an `out` that is a file of any run, or data of `run`, under whatever name or link."""
    given, run = Path(out).expanduser(), Path(run).expanduser()
    check_way_to(given)
    path = given.parent.resolve() / given.name
    own = run.rglob("*") if path.is_file() and _is_run(run) else ()
    aliases = [file.parent.resolve() / file.name for file in own if _same(file, path)]
    if any(map(_belongs_to_run, [path, path.resolve(), *aliases])):
        raise UserError(f"{out} belongs to a run, and is never overwritten. Choose another out.")
    if path.is_file() and any(_is_data(path, source, run) for source in _sources(run)):
        raise UserError(
            f"{out} is data that {run} was trained or tested on, and is never overwritten. "
            "Choose another out."
        )


def check_way_to(out: Path) -> None:
    """A run may be anyone's, and a link in it may lead anywhere."""
    for link in filter(Path.is_symlink, out.absolute().parents):
        if folder := _run_holding(link.parent.resolve() / link.name):
            _refuse_if_it_leaves(link, folder)


def check_links(run: Path) -> None:
    """For a run that is to be written in. Lightning's loggers follow any link."""
    for link in filter(Path.is_symlink, run.rglob("*")):
        _refuse_if_it_leaves(link, run)


def list_output(out: str | Path) -> None:
    """An earlier output may be replaced, so one that went into a run folder is listed there."""
    given = Path(out).expanduser()
    path = given.parent.resolve() / given.name
    if (folder := _run_holding(path)) is None:
        return
    if (name := bytes(path.relative_to(folder))) not in _outputs(folder):
        with suppress(OSError):
            if not _is_plain_file(folder / OUTPUTS):
                (folder / OUTPUTS).unlink(missing_ok=True)
            with (folder / OUTPUTS).open("ab") as file:  # other commands may be adding theirs
                file.write(name + b"\n")


def _refuse_if_it_leaves(link: Path, run: Path) -> None:
    if not Path(os.path.realpath(link)).is_relative_to(run.resolve()):
        raise UserError(
            f"{link} is a link that leads out of its run, and is not followed. "
            "Remove it, or put a copy in its place."
        )


def _outputs(folder: Path) -> list[bytes]:
    listed = folder / OUTPUTS
    return listed.read_bytes().splitlines() if _is_plain_file(listed) else []


def _is_plain_file(path: Path) -> bool:
    return not path.is_symlink() and path.is_file() and path.stat().st_nlink == 1


def _is_run(folder: Path) -> bool:
    """Finished or not, or a study such as a diagnosis."""
    pairs = [(MODEL, WEIGHTS), (CONFIG, CHECKPOINT), (CONFIG, REPORT)]
    return any(all((folder / name).exists() for name in pair) for pair in pairs)


def _run_holding(path: Path) -> Path | None:
    return next(filter(_is_run, path.parents), None)


def _belongs_to_run(path: Path) -> bool:
    if (folder := _run_holding(path)) is None:
        return False
    name, outputs = path.relative_to(folder), _outputs(folder)
    return str(name) in (*FILES, OUTPUTS) or (path.is_file() and bytes(name) not in outputs)


def _sources(run: Path) -> Iterator[Path]:
    """The files and folders under `data` in the run's config, where all paths are absolute."""
    with suppress(OSError, yaml.YAMLError, LookupError, TypeError, AttributeError):
        for value in yaml.safe_load((run / CONFIG).read_bytes())["data"].values():
            if isinstance(value, str) and Path(value).is_absolute():
                yield Path(value)


def _is_data(path: Path, source: Path, run: Path) -> bool:
    if source.is_dir():  # a file that came later was not learned from
        older = path.stat().st_mtime <= (run / CONFIG).stat().st_mtime
        return older and source.resolve() in path.resolve().parents
    # A project may have been moved or copied since, with its runs and its data.
    moved = not source.exists() or source.stat().st_size == path.stat().st_size
    return _same(path, source) or (moved and source.name == path.resolve().name)


def _same(one: Path, other: Path) -> bool:
    return one.exists() and other.exists() and one.samefile(other)
