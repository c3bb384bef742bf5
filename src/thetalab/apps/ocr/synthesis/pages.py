"""Setting random words in lines, as on a sign, and noting where each character lies."""

import random
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from thetalab.apps.ocr.language import punctuated, random_case, random_word
from thetalab.apps.ocr.synthesis.fonts import Font
from thetalab.apps.ocr.synthesis.glyphs import (
    CAP,
    REACH,
    ROWS,
    Glyph,
    Typeface,
    made_up,
    resized,
    typeface,
)

HEIGHT, WIDTH = 256, 512
_KERNED = {a + b for a in "ALPF" for b in "AVWYT" if a != b} | {
    a + b for a in "VWYT" for b in "Aaeoruy"
}


@dataclass
class SetLine:
    middle: int
    #: Each word, and the cuts before, between and after its characters.
    words: list[tuple[str, list[float]]]

    @property
    def ends(self) -> tuple[float, float]:
        return self.words[0][1][0], self.words[-1][1][-1]


@dataclass
class Page:
    field: np.ndarray  # (HEIGHT, WIDTH): the distance to the edge of the ink
    lines: list[SetLine]

    def bounds(self) -> tuple[float, float, float, float]:
        lefts, rights = zip(*(line.ends for line in self.lines), strict=True)
        top, bottom = self.lines[0].middle - CAP / 2, self.lines[-1].middle + CAP / 2
        return min(lefts), top, max(rights), bottom


class Typesetter:
    def __init__(self, fonts: list[Font], rng: random.Random, made_up_fonts: int = 0) -> None:
        self.fonts, self.rng, self.made_up_fonts = fonts, rng, made_up_fonts
        styles = Counter(font.family for font in fonts)
        self._weights = [_commonness(font.family) / styles[font.family] for font in fonts]

    def page(self, lines: int) -> Page:
        rng = self.rng
        page = Page(np.full((HEIGHT, WIDTH), -REACH, np.float32), [])
        middle, pitch, centred = ROWS // 2, rng.uniform(1.3, 2.2), rng.random() < 0.5
        while len(page.lines) < lines and middle + ROWS // 2 <= HEIGHT:
            if not page.lines or rng.random() < 0.4:
                face = self._face()
                weight = self._weight(face)
                spacing = 1.6 * weight + self._tracking()
            room = rng.uniform(0.25, 1) * (WIDTH - 4 * CAP)
            self._set_line(page, middle, face, weight, spacing, room, centred)
            if rng.random() < 0.06:
                self._underline(page)
            middle += round(CAP * pitch * rng.uniform(1, 1.15))
        return page

    def _face(self) -> Typeface:
        if self.made_up_fonts and self.rng.random() < 0.4:
            return made_up(self.rng.randrange(self.made_up_fonts))
        return typeface(self.rng.choices(self.fonts, self._weights)[0])

    def _weight(self, face: Typeface) -> float:
        """How far to move the edge of the ink outwards."""
        if self.rng.random() < 0.25:
            return -self.rng.uniform(0, max(face.hairline - 0.55, 0))
        return self.rng.random() ** 1.5 * min(max(3.1 - face.stem, 0.2), 1.4)

    def _tracking(self) -> float:
        wide = self.rng.random() < 0.15
        return self.rng.uniform(2, 13) if wide else self.rng.uniform(-2.6, 2)

    def _set_line(
        self,
        page: Page,
        middle: int,
        face: Typeface,
        weight: float,
        spacing: float,
        room: float,
        centred: bool,
    ) -> None:
        rng, case = self.rng, random_case(self.rng)
        space = CAP * rng.uniform(0.28, 0.7) + 0.6 * max(spacing, 0)
        initial = rng.uniform(1.12, 1.4) if case != "lower" and rng.random() < 0.16 else 1
        bounce = rng.uniform(0.4, 1.3) if rng.random() < 0.04 else 0
        words: list[list[tuple[str, Glyph, int]]] = []
        pen = 0.0
        while pen < room:
            word = punctuated(rng, random_word(rng, case, round(rng.triangular(0.6, 11, 4))))
            placed: list[tuple[str, Glyph, int]] = []
            for character in filter(face.glyphs.__contains__, word):
                if pen > WIDTH - 4 * CAP:
                    break
                glyph = face.glyphs[character]
                scale = initial if character.isupper() and not placed else 1
                if scale > 1 or bounce:
                    lift = rng.gauss(0, bounce) - rng.choice((0, 0, CAP * (scale - 1) / 2))
                    glyph = resized(glyph, scale, lift)
                kerned = placed and placed[-1][0] + character in _KERNED
                pen += max(glyph.before, -1) - (2 if kerned else 0)
                placed.append((character, glyph, round(pen - glyph.left)))
                pen += glyph.right - glyph.left + max(glyph.after, -1) + spacing
            words += [placed] if placed else []
            pen += space
        indent = max(round((WIDTH - pen) / 2), CAP) if centred else CAP
        band = page.field[middle - ROWS // 2 : middle + ROWS // 2]
        line = SetLine(middle, [])
        for placed in words:
            inks = []
            for _, glyph, x in placed:
                x += indent
                under = band[:, x : x + glyph.field.shape[1]]
                np.maximum(under, glyph.field[:, : under.shape[1]] + weight, out=under)
                inks.append((x + glyph.left - weight, x + glyph.right + weight))
            between = [(one[1] + other[0]) / 2 for one, other in pairwise(inks)]
            text = "".join(character for character, _, _ in placed)
            line.words.append((text, [inks[0][0] - 1, *between, inks[-1][1] + 1]))
        page.lines.append(line)

    def _underline(self, page: Page) -> None:
        line = page.lines[-1]
        left, right = map(round, line.ends)
        level = line.middle + CAP * self.rng.uniform(0.62, 0.85)
        rule = self.rng.uniform(0.5, 1.5) - np.abs(np.arange(HEIGHT, dtype=np.float32) - level)
        np.maximum(page.field[:, left:right], rule[:, None], out=page.field[:, left:right])


def _commonness(family: str) -> float:
    """Signs favour sans-serif fonts, and seldom use a typewriter's or a script."""
    if "Mono" in family or "Script" in family:
        return 0.4
    return 1.3 if "Sans" in family or family == "Aileron" else 1.2
