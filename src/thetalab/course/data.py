"""The exercises' data as arrays."""

import os
from pathlib import Path

import numpy as np

from thetalab.data import DataOptions, read_table
from thetalab.data.generated import PREFIX
from thetalab.errors import unknown


def load_data(
    file: str, part: str = "train", folder: str | os.PathLike[str] | None = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """X and y of the generated stand-in for a course file, or of the file itself.

    Args:
        file: The course's name for it, such as "ex1data1.txt".
        part: "train" or, in some files, "val" or "test".
        folder: Where your own copy of the file lies.

    Returns:
        X, (m, n), and y, (m,), which is None where the rows have no labels.

    Examples:
        >>> X, y = load_data("ex1data1.txt")
        >>> X.shape, y.shape
        ((97, 1), (97,))
    """
    if folder is None:
        table = read_table(DataOptions(name=PREFIX + file))
    else:
        table = read_table(DataOptions(path=str(Path(folder, file))))
    parts = {"train": table, **table.held_out}
    if part not in parts:
        raise unknown(f"part of {file}", part, parts)
    columns = {name: np.array(cells, dtype=float) for name, cells in parts[part].columns.items()}
    target = list(columns)[-1] if file.endswith(".txt") else parts[part].target
    y = columns.pop(target) if target else None
    return np.column_stack(list(columns.values())), y
