"""Finding the fonts that have letters, and keeping whole families out of training."""

import re
import string
from dataclasses import dataclass
from pathlib import Path

import matplotlib
from matplotlib.ft2font import FT2Font
from PIL import ImageFont

from thetalab.apps.ocr.language import ALPHABET
from thetalab.errors import UserError

#: More styles than this cost time and memory, and add little.
MOST_FONTS = 400
_SUFFIXES = (".ttf", ".otf", ".ttc")
# TeX's fonts name each style as a family, and Latin Modern and CMU are the same design.
_COMPUTER_MODERN = re.compile(r"cm[a-z]+\d+$|cmu |latin modern|lm ", re.IGNORECASE)
# These put other signs where the letters belong.
_SYMBOLS = re.compile(r"cm(ex|sy|mi)|ms[ab]m|symbol|dings|dingbat|d050|resort|emoji", re.IGNORECASE)
# STIX's alphabets for mathematics are further designs, one of them much like Helvetica.
_IN_STIX = {
    ("STIX Sans", "Regular"): 0x1D5A0,
    ("STIX Sans", "Bold"): 0x1D5D4,
    ("STIX Script", "Bold"): 0x1D4D0,
}


@dataclass(frozen=True)
class Font:
    family: str
    style: str
    path: Path | None = None  # None is the font built into Pillow
    #: The code of its A, if its letters are one of Unicode's mathematical alphabets.
    first: int = 0

    def spelt(self, text: str) -> str:
        letters = string.ascii_uppercase + string.ascii_lowercase if self.first else ""
        return text.translate({ord(one): self.first + at for at, one in enumerate(letters)})

    def sized(self, cap_height: float) -> ImageFont.FreeTypeFont:
        """The font at the size that makes a capital this many pixels high."""
        return self._open(cap_height * 200 / -self._open(200).getbbox("H", anchor="ls")[1])

    def _open(self, size: float) -> ImageFont.FreeTypeFont:
        if self.path is None:
            font = ImageFont.load_default(size)
            assert isinstance(font, ImageFont.FreeTypeFont)
            return font
        return ImageFont.truetype(self.path, size, layout_engine=ImageFont.Layout.BASIC)


def fonts_in(folder: Path) -> list[Font]:
    return _usable([path for path in folder.rglob("*") if path.suffix.lower() in _SUFFIXES])


def find_fonts(folder: str | None = None, system: bool = True) -> list[Font]:
    """Those that Pillow and matplotlib ship, then a folder's, then the system's."""
    shipped = Path(matplotlib.get_data_path(), "fonts/ttf")
    fonts = [Font("Aileron", "Regular"), *fonts_in(shipped)]
    fonts += [Font(*name, shipped / "STIXGeneral.ttf", first) for name, first in _IN_STIX.items()]
    if folder is not None:
        if not (own := fonts_in(Path(folder).expanduser())):
            raise UserError(
                f"{folder} holds no font with Latin letters and digits. "
                "Give model.fonts a folder of .ttf or .otf files."
            )
        fonts += own
    if system:
        from matplotlib.font_manager import findSystemFonts

        fonts += _usable([Path(path) for path in findSystemFonts()])
    distinct: dict[tuple[str, str], Font] = {}
    for font in fonts:
        distinct.setdefault((font.family, font.style), font)
    return list(distinct.values())[:MOST_FONTS]


def hold_out(fonts: list[Font], families: list[str]) -> tuple[list[Font], list[Font]]:
    """The fonts to train on, and those whose family's name starts with one of these."""
    for name in families:
        if not any(_belongs(font, name) for font in fonts):
            known = ", ".join(sorted({font.family for font in fonts})[:20])
            raise UserError(f"No font family is called {name!r}. Hold out one of: {known}.")
    held = [font for font in fonts if any(_belongs(font, name) for name in families)]
    if not 0 < len(held) < len(fonts):
        raise UserError("model.held_out must name at least one font family, and leave one.")
    return [font for font in fonts if font not in held], held


def _belongs(font: Font, family: str) -> bool:
    return font.family.lower().startswith(family.lower())


def _usable(paths: list[Path]) -> list[Font]:
    fonts = []
    for path in sorted(paths):
        try:
            face = FT2Font(str(path))
        except (OSError, RuntimeError):
            continue
        family, style = face.family_name, face.style_name
        has_letters = all(face.get_char_index(ord(character)) for character in ALPHABET)
        if has_letters and face.scalable and not _SYMBOLS.search(family):
            if _COMPUTER_MODERN.match(family):
                family, style = "Computer Modern", f"{family} {style}"
            fonts.append(Font(family, style, path))
    return fonts
