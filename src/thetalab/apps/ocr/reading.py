"""From image files to words, and from words to an annotated image."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from thetalab.apps.ocr.decoding import WordList
from thetalab.apps.ocr.model import MIN_CONFIDENCE, PhotoOCR
from thetalab.apps.ocr.recognition import Word
from thetalab.data.readers.images import opened, page_count, turn_to, upright
from thetalab.errors import UserError

Source = str | os.PathLike[str] | Image.Image | np.ndarray
_GREEN = (0, 200, 80)


class Reader:
    """A trained model with the options of `thetalab ocr`."""

    def __init__(
        self,
        model: PhotoOCR,
        word_list: str | os.PathLike[str] | Iterable[str] | WordList | None = None,
        cropped: bool = False,
        min_confidence: float = MIN_CONFIDENCE,
    ) -> None:
        if not isinstance(min_confidence, int | float) or not 0 <= min_confidence <= 1:
            raise UserError(f"min_confidence must be from 0 to 1, not {min_confidence!r}.")
        if cropped not in (True, False):
            raise UserError(f"cropped must be true or false, not {cropped!r}.")
        if isinstance(word_list, str | os.PathLike):
            word_list = WordList.read(Path(word_list).expanduser())
        elif not isinstance(word_list, WordList | None):
            word_list = WordList(word_list)
        self.model, self.listed = model, word_list
        self.cropped, self.min_confidence = cropped, float(min_confidence)

    def __call__(self, image: Source) -> list[Word]:
        """The words of an image or, page after page, of a file."""
        if isinstance(image, str | os.PathLike):
            return [word for _, page in pages(Path(image).expanduser()) for word in self(page)]
        image = as_rgb(image)
        if self.cropped:
            return self.model.read_cropped(image, self.listed)
        return self.model.read(image, self.listed, self.min_confidence)


def pages(path: Path) -> Iterator[tuple[str, Image.Image]]:
    """Each page, with what follows the file's name in its own: #1, #2, or nothing if alone."""
    with opened(path) as image:
        count = page_count(image)
    for page in range(count):
        with opened(path) as image:
            turn_to(image, page, path)
            page_image = as_rgb(image)
        yield f"#{page + 1}" if count > 1 else "", page_image


def as_rgb(image: Source) -> Image.Image:
    """A path, a Pillow image or an array of bytes, in RGB and as a viewer would show it."""
    if isinstance(image, str | os.PathLike):
        with opened(Path(image).expanduser()) as file:
            return as_rgb(file)
    if isinstance(image, np.ndarray):
        is_image = image.ndim > 1 and image.shape[2:] in ((), (3,), (4,))
        image = Image.fromarray(image) if is_image and image.dtype == np.uint8 else image
    if not isinstance(image, Image.Image) or not all(image.size):
        raise UserError("Give a path, a Pillow image, or a uint8 array of (height, width[, 3]).")
    return upright(_on_contrasting_paper(image)).convert("RGB")


def _on_contrasting_paper(image: Image.Image) -> Image.Image:
    """Light letters on a transparent ground would vanish on white."""
    if not image.has_transparency_data or image.mode[0] in "IF":
        return image
    rgba = image.convert("RGBA")
    counts = rgba.convert("L").histogram(rgba.getchannel("A"))
    if np.dot(counts, range(256)) <= 150 * sum(counts):
        return image
    dark = Image.alpha_composite(Image.new("RGBA", image.size, "black"), rgba)
    dark.info = image.info  # keeps the EXIF orientation
    return dark


def annotated(image: Image.Image, words: list[Word]) -> Image.Image:
    """A copy with a box round each word, and its reading above."""
    image = image.copy()
    draw, unit = ImageDraw.Draw(image), max(image.size) / 640
    for word in words:
        box = word.x, word.y, word.x + word.width - 1, word.y + word.height - 1
        draw.rectangle(box, outline=_GREEN, width=max(round(unit), 1))
    for word in words:
        font = ImageFont.load_default(max(min(0.6 * word.height, 16 * unit), 10))
        _, _, width, height = draw.textbbox((0, 0), word.text, font)
        x, y = word.x, max(word.y - height - 2, 0)
        draw.rectangle((x, y, x + width + 2, y + height + 1), _GREEN)
        draw.text((x + 1, y), word.text, "black", font)
    return image
