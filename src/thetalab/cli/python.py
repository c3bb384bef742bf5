"""thetalab.train: the `train` command, called from Python."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from thetalab.cli.arguments import quoted
from thetalab.cli.launch import execute
from thetalab.cli.processes import MAY_START_OTHERS
from thetalab.data.readers import frames
from thetalab.errors import UserError, written
from thetalab.runs import Run, load

_RUNS_NOTHING = "thetalab.train makes one run. Use the command for --multirun, --cfg and descent."


def train(
    table: object = None, *overrides: str, target: str | None = None, **options: object
) -> Run:
    """Train as `thetalab train` does, and return the run.

    Args:
        table: A raw data frame or a path. Leave it out for a named set: `data="digits"`.
        *overrides: Text as on the command line, such as "model.l2=3".
        target: The column to predict.
        **options: Any option as a keyword: `model="linear"`, `out="run"`,
            `features={"degree": 2}` or `**{"model.l2": 3}`.

    Returns:
        The run, opened from the folder that it wrote. Its summary is printed.

    Raises:
        ValueError: For bad input, with the cause.

    Examples:
        >>> from sklearn.datasets import load_diabetes
        >>> table = load_diabetes(as_frame=True).frame
        >>> run = train(table, target="target", model="linear")  # doctest: +ELLIPSIS
        column ...
        >>> run.predict(table[:3]).shape
        (3,)
    """
    if isinstance(table, str) and "=" in table and not os.path.exists(table):  # noqa: PTH110
        overrides = (table, *overrides)  # a named set needs no table before them
        table = None
    arguments = [*overrides, *(o for key, value in options.items() for o in _overrides(key, value))]
    if {"-m", "--multirun", "hydra.mode=MULTIRUN"} & {*arguments}:
        raise UserError(_RUNS_NOTHING)
    if target is not None:
        arguments.append(f"data.target={quoted(str(target))}")
    if table is not None and any(a.startswith(("data=", "data.path=")) for a in arguments):
        raise UserError("Give a table, or data or data.path, and not both.")
    if isinstance(table, str | os.PathLike):
        arguments.append(f"data.path={quoted(os.fspath(table))}")
    elif table is not None:
        arguments += [f"data.name={quoted(frames.NAME)}", "data.path=null"]

    token = MAY_START_OTHERS.set(False)
    try:
        with frames.offering(table):
            folder = execute("train", arguments)
    finally:
        MAY_START_OTHERS.reset(token)
    if not isinstance(folder, Path):
        raise UserError(_RUNS_NOTHING)
    return load(folder.absolute(), str(options.get("device", "auto")))


def _overrides(key: str, value: object) -> Iterator[str]:
    """A mapping is a group's options, with its choice under `name`."""
    if isinstance(value, Mapping) and not key.startswith("data."):
        for name, inner in value.items():
            yield from _overrides(key if name == "name" else f"{key}.{name}", inner)
    elif isinstance(value, Mapping):  # its keys are columns or classes, which Hydra may not take
        yield f"{key}={written([f'{name}:{inner}' for name, inner in value.items()])}"
    elif hasattr(value, "tolist"):
        yield f"{key}={written(np.asarray(value).tolist())}"
    else:
        yield f"{key}={written(value)}"
