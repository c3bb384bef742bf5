"""Images: a folder with one subfolder for each class, a plain folder, or a single file."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from thetalab.data.limits import MAX_IMAGE_PIXELS, MAX_IMAGE_SIDE, check_unpacked
from thetalab.data.readers.request import Request, reading
from thetalab.data.table import Layout, Table
from thetalab.errors import UserError

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".pgm", ".ppm", ".tif", ".tiff", ".webp")
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
PART_FOLDERS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B")
# Images that differ in size, or are larger than this, are resized to it.
USUAL_SIDE = 64


def read(request: Request) -> Table:
    root = request.path
    folders = [child for child in sorted(root.glob("[!.]*")) if child.is_dir()]
    roots = {PART_FOLDERS.get(folder.name.lower(), ""): folder for folder in folders}
    if "" in roots or "train" not in roots:
        roots = {"train": root}
    files = {part: image_files(folder) for part, folder in roots.items()}
    if empty := [roots[part] for part in roots if not files[part]]:
        raise UserError(
            f"The folder {empty[0]} holds no images. Give data.path a file, or a folder with one "
            "subfolder of images for each class."
        )
    trained = request.trained.image_shape if request.trained else None
    notes: list[str] = []
    shape = trained or _choose_shape(request, files["train"], notes)
    size = 4 * math.prod(shape) * sum(map(len, files.values()))
    check_unpacked(f"{root}, at data.image_size={shape[:2]},", size, request.options)
    tables = {part: _table(roots[part], files[part], shape) for part in roots}
    table = tables.pop("train")
    table.held_out, table.notes = tables, notes
    return table


def image_files(root: Path) -> list[Path]:
    if root.is_file():
        return [root]
    # The first glob also follows class folders that are links.
    found = (file for child in root.glob("*") for file in [child, *child.rglob("*")])
    return sorted(
        file
        for file in found
        if file.suffix.lower() in SUFFIXES
        and not any(name.startswith((".", "__MACOSX")) for name in file.relative_to(root).parts)
    )


@contextmanager
def opened(file: Path) -> Iterator[Any]:
    """The image, of which only the header has been read so far."""
    from PIL import Image

    too_large = UserError(f"{file} has more than {MAX_IMAGE_PIXELS:,} pixels. Make it smaller.")
    with reading(file, "an image"), warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        try:
            image = Image.open(file, formats=FORMATS)
        except Image.DecompressionBombError:
            raise too_large from None
        with image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise too_large
            yield image


def _choose_shape(request: Request, files: list[Path], notes: list[str]) -> list[int]:
    sizes, grey = set(), True
    for file in files:
        with opened(file) as image:
            sizes.add((image.height, image.width))
            grey &= image.mode in GREY_MODES
    size = (request.options.image_size * 2)[:2] or list(max(sizes))
    if not request.options.image_size and (len(sizes) > 1 or max(size) > USUAL_SIDE):
        size = [min(USUAL_SIDE, max(map(max, sizes)))] * 2
        notes.append(f"Images are resized to {size[0]} × {size[1]}; data.image_size changes that.")
    if max(size) > MAX_IMAGE_SIDE:
        raise UserError(f"data.image_size is limited to {MAX_IMAGE_SIDE} pixels a side.")
    return size if grey else [*size, 3]


def upright(image: Any) -> Any:
    """As a viewer shows it: turned, in 8 bits, on white paper."""
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16 bits, which converting would clip
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return image


def _pixels(file: Path, shape: list[int]) -> np.ndarray:
    from torchvision.transforms.functional import resize

    with opened(file) as image:
        image.draft(None, (2 * max(shape), 2 * max(shape)))  # lets JPEG decode at a smaller size
        mode = {2: "LA", 3: "RGB", 4: "RGBA"}[shape[2]] if len(shape) == 3 else "L"
        return np.asarray(resize(upright(image).convert(mode), shape[:2])).ravel()


def _table(root: Path, files: list[Path], shape: list[int]) -> Table:
    matrix = np.empty((len(files), math.prod(shape)), dtype=np.uint8)
    for row, file in enumerate(files):
        matrix[row] = _pixels(file, shape)
    names = [file.relative_to(root) if file != root else Path(file.name) for file in files]
    columns = {"image": [name.as_posix() for name in names]}
    if any(labels := [name.parts[0] if len(name.parts) > 1 else "" for name in names]):
        columns["label"] = labels
    # A file name need not be valid Unicode.
    cells = {
        key: pa.chunked_array([[text.encode(errors="replace") for text in texts]], pa.string())
        for key, texts in columns.items()
    }
    layout = Layout(has_header=False, image_shape=shape)
    table = Table(str(root), cells, np.arange(1, len(files) + 1), layout, matrix=matrix)
    table.target, table.ids = "label" if "label" in cells else None, ["image"]
    return table
