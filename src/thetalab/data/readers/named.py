"""The sets that have a name: scikit-learn's bundled ones, and torchvision's."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from thetalab.data import generated
from thetalab.data.options import DataOptions, check_unpacked
from thetalab.data.readers.arrays import to_cells
from thetalab.data.readers.request import reading
from thetalab.data.readers.unpack import streamed
from thetalab.data.table import Layout, Table
from thetalab.errors import UserError, unknown

IDX_FILES = [
    f"{part}-{content}-ubyte"
    for part in ("train", "t10k")
    for content in ("images-idx3", "labels-idx1")
]


def read(options: DataOptions) -> Table:
    if options.name is None:
        raise UserError("Give data.path=FILE, or a named set such as data=digits.")
    if options.name not in SETS:
        raise unknown("data set", options.name, SETS)
    return SETS[options.name](options)


def _image_table(name: str, images: np.ndarray, labels: np.ndarray, white: int) -> Table:
    layout = Layout(has_header=False, image_shape=list(images.shape[1:]))
    table = Table(name, {"target": to_cells(labels)}, np.arange(1, len(labels) + 1), layout)
    table.matrix, table.white, table.target = images.reshape(len(images), -1), white, "target"
    return table


def _digits(options: DataOptions) -> Table:
    from sklearn.datasets import load_digits

    bunch = load_digits()
    return _image_table("digits", bunch.images.astype(np.uint8), bunch.target, white=16)


def _bundled(name: str, options: DataOptions) -> Table:
    from sklearn import datasets

    bunch = getattr(datasets, f"load_{name}")()
    columns = dict(zip(map(str, bunch.feature_names), map(to_cells, bunch.data.T), strict=True))
    columns["target"] = to_cells(bunch.target)
    return Table(name, columns, np.arange(1, len(bunch.target) + 1), target="target")


def _gate(name: str, outputs: list[int], options: DataOptions) -> Table:
    columns = {"x1": [0, 0, 1, 1], "x2": [0, 1, 0, 1], "y": outputs}
    cells = {key: to_cells(np.array(values)) for key, values in columns.items()}
    return Table(name, cells, np.arange(1, 5), target="y")


def _mnist(title: str, options: DataOptions) -> Table:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "thetalab"
    root = Path(options.dir or cache).expanduser()
    files = _idx_files(root / title / "raw") or _idx_files(root) or _download(title, root)
    arrays = [_read_idx(file, options) for file in files]
    tables = []
    for images, labels in (arrays[:2], arrays[2:]):
        if images.ndim != 3 or labels.shape != images.shape[:1]:
            raise UserError(f"The images and labels in {files[0].parent} do not belong together.")
        tables.append(_image_table(str(options.name), images, labels, white=255))
    tables[0].held_out = {"test": tables[1]}
    return tables[0]


def _idx_files(folder: Path) -> list[Path]:
    """The four files, packed or not, or nothing if one is missing."""
    forms = [(folder / name, folder / f"{name}.gz") for name in IDX_FILES]
    files = [plain if plain.is_file() else packed for plain, packed in forms]
    return files if all(file.is_file() for file in files) else []


def _download(title: str, root: Path) -> list[Path]:
    from torchvision import datasets

    try:
        getattr(datasets, title)(str(root), download=True)
    except (RuntimeError, OSError) as error:
        raise UserError(
            f"{title} is not in {root} and could not be downloaded there. Check the connection, "
            f"or set data.dir to a folder that holds {', '.join(f'{n}.gz' for n in IDX_FILES)}."
        ) from error
    return _idx_files(root / title / "raw")


def _read_idx(path: Path, options: DataOptions) -> np.ndarray:
    """torchvision reads these only after unpacking them in place, which needs a writable folder."""
    with reading(path, "an IDX file"), streamed(path) as file:
        magic = file.read(4)
        if magic[:3] != b"\0\0\x08":
            raise ValueError("it does not start as one")
        shape = np.frombuffer(file.read(4 * magic[3]), ">u4").tolist()
        check_unpacked(path, size := np.prod(shape, dtype=float), options)
        return np.frombuffer(file.read(int(size)), np.uint8).reshape(shape)


SETS: dict[str, Callable[[DataOptions], Table]] = {
    "digits": _digits,
    "diabetes": partial(_bundled, "diabetes"),
    "breast_cancer": partial(_bundled, "breast_cancer"),
    "and": partial(_gate, "and", [0, 0, 0, 1]),
    "or": partial(_gate, "or", [0, 1, 1, 1]),
    "xnor": partial(_gate, "xnor", [1, 0, 0, 1]),
    "mnist": partial(_mnist, "MNIST"),
    "fashion_mnist": partial(_mnist, "FashionMNIST"),
    **dict.fromkeys(generated.STAND_INS, generated.read),
}
