"""Images as a viewer shows them: one file, a plain folder, or one subfolder for each class."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps

from thetalab.data.options import MAX_IMAGE_PIXELS, MAX_IMAGE_SIDE, check_unpacked
from thetalab.data.readers.folders import by_name
from thetalab.data.readers.parts import Folder, find_parts
from thetalab.data.readers.request import Request, reading
from thetalab.data.readers.unpack import is_hidden
from thetalab.data.table import Layout, Table
from thetalab.errors import UserError, counted, listing

# Images that differ in size, or are larger than this, are resized to it.
USUAL_SIDE, RESIZED = 64, "Images are resized to"
# Pillow recognises these, but leaves reading them to another program.
DELEGATED = {"EPS", "WMF", "HDF5", "BUFR", "GRIB", "MPEG", "IPTC"}


@dataclass
class Pictures(Table):
    #: The folders beside the training pictures that have no labels, and are left to predict.
    unlabelled: list[Path] = field(default_factory=list)
    #: Each row's path.
    files: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=object))

    def take(self, rows: np.ndarray) -> Self:
        return replace(super().take(rows), files=self.files[rows])

    def resized(self, shape: list[int]) -> "Pictures":
        """Without labels, read from their files again in this shape."""
        return _table(Folder(Path(self.source), list(self.files)), [], shape, self.layout)


def read(request: Request) -> Table:
    root = request.path
    files, skipped = image_files(root)
    if not files:
        raise UserError(
            f"The folder {root} holds no images or tables. Give data.path a file, or a folder "
            "with one subfolder of images for each class."
        )
    whole, notes = Folder(root, files), [skipped] if skipped else []
    parts = find_parts(whole) or {"train": whole.unwrapped()}
    unlabelled = [parts.pop(name) for name in list(parts) if _lacks_labels(name, parts)]
    if request.trained:
        scored = parts.get("test") or parts.get("val") or parts["train"]
        if scored.files != files:
            notes.append(f"Every picture can be predicted, and those in {scored.path} scored.")
        label_of = dict(zip(scored.files, scored.labels(), strict=True))
        parts, labels = {"train": whole}, [label_of.get(file, "") for file in files]
    else:
        notes += _layout_notes(whole, parts, unlabelled)
        labels = parts["train"].labels()

    trained = request.trained.image_shape if request.trained else None
    shape = trained or _choose_shape(request, parts["train"].files, notes)
    size = 4 * math.prod(shape) * sum(len(part.files) for part in parts.values())
    check_unpacked(f"{root}, at data.image_size={shape[:2]},", size, request.options)
    table = _table(parts.pop("train"), labels, shape, request.trained)
    table.held_out = {n: _table(own, own.labels(), shape, table.layout) for n, own in parts.items()}
    table.unlabelled = [folder.path for folder in unlabelled]
    table.notes[:0] = notes
    return table


def _lacks_labels(name: str, parts: dict[str, Folder]) -> bool:
    """Its pictures are loose, or all in one folder such as unknown/, and training's are not."""
    trained, own = parts["train"].classes(), parts[name].classes()
    return name == "predict" or (len(trained) > 1 and len(own) < 2 and not own & trained)


def _layout_notes(whole: Folder, parts: dict[str, Folder], unlabelled: list[Folder]) -> list[str]:
    notes = []
    if parts["train"].path != whole.path:
        places = ", ".join(f"{name} from {part.path}" for name, part in parts.items())
        notes.append(f"The pictures are read by their folders' names: {places}.")
    for folder in unlabelled:
        count = counted(len(folder.files), "picture")
        notes.append(f"Left {count} in {folder.path} to predict, with no folders of classes.")
    used = {file for folder in [*parts.values(), *unlabelled] for file in folder.files}
    if others := [file.relative_to(whole.path) for file in whole.files if file not in used]:
        notes.append(f"Skipped {counted(len(others), 'picture')} in no part: {listing(others, 3)}.")
    return notes


def image_files(root: Path) -> tuple[list[Path], str | None]:
    """The pictures under a folder, and a note on its other files."""
    if root.is_file():
        return [root], None
    # The first glob also follows class folders that are links.
    found = (file for child in root.glob("*") for file in [child, *child.rglob("*")])
    names = by_name(file.relative_to(root) for file in found if not file.is_dir())
    files = [name for name in names if is_image(name) and not is_hidden(name)]
    others = by_name(set(names).difference(files))
    note = f"Skipped {counted(len(others), 'file')} in {root}, hidden or of no known image format"
    return [root / name for name in files], f"{note}: {listing(others, 5)}." if others else None


def _choose_shape(request: Request, files: list[Path], notes: list[str]) -> list[int]:
    sizes, grey = set(), True
    for file in files:
        with opened(file) as image:
            sizes.add((image.height, image.width))
            grey &= Image.getmodebase(image.mode) == "L"
    size = (request.options.image_size * 2)[:2] or list(max(sizes))
    if not request.options.image_size and (len(sizes) > 1 or max(size) > USUAL_SIDE):
        size = [min(USUAL_SIDE, max(map(max, sizes)))] * 2
        notes.append(f"{RESIZED} {size[0]} × {size[1]}; data.image_size changes that.")
    if max(size) > MAX_IMAGE_SIDE:
        raise UserError(f"data.image_size is limited to {MAX_IMAGE_SIDE} pixels a side.")
    return size if grey else [*size, 3]


def _pixels(image: Image.Image, shape: list[int], keep_depth: bool) -> np.ndarray:
    """Bytes, or the float values of a picture that has more than 8 bits."""
    size, channels = (shape[1], shape[0]), math.prod(shape[2:])
    image.draft(None, (2 * max(shape), 2 * max(shape)))  # lets JPEG decode at a smaller size
    if not keep_depth or (values := deep_values(image)) is None:
        mode = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}[channels]
        image = upright(image, stretch=False).convert(mode)
        return np.asarray(image.resize(size, Image.Resampling.BILINEAR)).ravel()
    planes = [Image.fromarray(plane) for plane in np.moveaxis(np.atleast_3d(values), -1, 0)]
    values = np.dstack([np.asarray(p.resize(size, Image.Resampling.BILINEAR)) for p in planes])
    return (values if len(planes) == channels else values.mean(axis=2).repeat(channels)).ravel()


def _table(folder: Folder, labels: list[str], shape: list[int], trained: Layout | None) -> Pictures:
    """Training's pictures settle which value is white, so later ones share its scale."""
    root, files = folder.path, folder.files
    matrix: np.ndarray = np.empty((len(files), math.prod(shape)), dtype=np.uint8)
    is_deep, paged = np.zeros(len(files), dtype=bool), 0
    for row, file in enumerate(files):
        with opened(file) as image:
            paged += page_count(image) > 1
            pixels = _pixels(image, shape, keep_depth=not trained or bool(trained.white))
        is_deep[row] = pixels.dtype != np.uint8
        matrix = matrix.astype(np.result_type(matrix, pixels), copy=False)
        matrix[row] = pixels
    white = trained.white if trained else None
    if is_deep.any():
        white = white or white_of(float(np.abs(matrix).max(axis=1)[is_deep].max()))
        matrix[~is_deep] *= white / 255
    names = [file.relative_to(root) if file != root else Path(file.name) for file in files]
    columns = {"image": [name.as_posix() for name in names]}
    if any(labels):
        columns["label"] = labels
    # A file name need not be valid Unicode.
    cells = {
        key: pa.chunked_array([[text.encode(errors="replace") for text in texts]], pa.string())
        for key, texts in columns.items()
    }
    layout = Layout(has_header=False, image_shape=shape, white=white)
    table = Pictures(str(root), cells, np.arange(1, len(files) + 1), layout, matrix=matrix)
    table.target, table.ids = "label" if "label" in cells else None, ["image"]
    table.files = np.array(files, dtype=object)
    table.white = white if white and is_deep.any() else 255
    if paged:
        table.note(f"Read only the first page of {counted(paged, 'file')} in {root}.")
    return table


@cache
def _formats() -> dict[str, str]:
    """By suffix, what the installed Pillow reads."""
    known = Image.registered_extensions()
    return {suffix: name for suffix, name in known.items() if name in Image.OPEN.keys() - DELEGATED}


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _formats()


@contextmanager
def opened(file: Path) -> Iterator[Image.Image]:
    """The image, of which only the header has been read so far."""
    formats = list(dict.fromkeys(_formats().values()))
    with reading(file, "an image"), warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        try:
            image = Image.open(file, formats=formats)
        except Image.DecompressionBombError:
            raise _too_large(file) from None
        with image:
            turn_to(image, 0, file)
            yield image


def _too_large(file: Path) -> UserError:
    return UserError(f"{file} has more than {MAX_IMAGE_PIXELS:,} pixels. Make it smaller.")


def page_count(image: Image.Image) -> int:
    """The frames of other formats are an animation or a preview."""
    return getattr(image, "n_frames", 1) if image.format in ("TIFF", "DCX") else 1


def turn_to(image: Image.Image, page: int, file: Path) -> None:
    if page:
        image.seek(page)
    if image.width * image.height > MAX_IMAGE_PIXELS:
        raise _too_large(file)


def deep_values(image: Image.Image) -> np.ndarray | None:
    """The upright picture's own values, if they have more than 8 bits. It must be unread."""
    if image.mode[0] in "IF":
        values = np.asarray(ImageOps.exif_transpose(image), dtype=np.float32)
        return np.nan_to_num(values, posinf=0, neginf=0)
    tiles = getattr(image, "tile", [])
    if image.mode not in ("RGB", "RGBA") or not tiles or not _other_byte(tiles[0].args):
        return None
    # Of 16-bit colour Pillow keeps the high bytes. Told the other byte order, it keeps the low.
    with Image.open(image.filename) as low:  # type: ignore[attr-defined]
        low.seek(image.tell())
        low.tile = [tile._replace(args=_other_byte(tile.args)) for tile in tiles]
        halves = [np.asarray(ImageOps.exif_transpose(half), np.float32) for half in (image, low)]
    values = 256 * halves[0] + halves[1]
    if image.mode == "RGBA" and halves[0][..., 3].min() < 255 and values[..., :3].max() > 2**15:
        return None  # an ordinary picture, which needs paper behind it
    return values[..., :3]


def _other_byte(decoding: object) -> object:
    """The decoder's arguments for 16-bit colour, with the byte order swapped."""
    mode, *rest = decoding if isinstance(decoding, tuple) and decoding else [decoding]
    channels, _, depth = str(mode).partition(";")
    other = {"16B": "16L", "16L": "16B", "16N": "16B"}.get(depth)
    return (f"{channels};{other}", *rest) if other and channels in ("RGB", "RGBA") else None


def white_of(brightest: float) -> float:
    """The full value of the scale that this one suggests: 1, 255, 4095, 65535 and so on."""
    if brightest > 1:
        return 2.0 ** math.ceil(math.log2(brightest + 1)) - 1
    return 2.0 ** math.ceil(math.log2(brightest)) if 0 < brightest < 2**-8 else 1.0


def upright(image: Image.Image, stretch: bool = True) -> Image.Image:
    """Turned, in 8 bits, on white paper. Without `stretch`, 12 bits count as a dark 16."""
    is_float = image.mode == "F"
    if (values := deep_values(image)) is not None:
        white = white_of(float(values.max()))
        if not stretch:
            white = 1 if is_float and white <= 1 else 255 if white <= 255 else 65535
        levels = values * (256 / (white + 1)) if white >= 255 else (values * (255 / white)).round()
        return Image.fromarray(levels.clip(0, 255).astype(np.uint8))
    image = ImageOps.exif_transpose(image)
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return image
