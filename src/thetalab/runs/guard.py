"""Keeping a command's output off a run's files and data, and from following a run's links."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import yaml

from thetalab.errors import UserError
from thetalab.runs.folder import CHECKPOINT, CONFIG, FILES, MODEL, REPORT, WEIGHTS

#: In a run folder, the list of the files that are outputs and not the run's own.
OUTPUTS = ".outputs"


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
