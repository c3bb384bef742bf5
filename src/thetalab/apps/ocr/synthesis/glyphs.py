"""Characters as signed distance fields, drawn from fonts or made up from pen strokes.

One drawing then serves any size and weight. Strokes give the narrow, heavy, round and square
letters of shop signs, which fonts lack.
"""

import random
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import distance_transform_edt

from thetalab.apps.ocr.language import ALPHABET
from thetalab.apps.ocr.synthesis.fonts import Font

#: The height of a capital, and of a whole field, which is centred on the capitals.
CAP, ROWS = 24, 52
#: A field reaches this far beyond the ink.
REACH = 5
#: Characters are first drawn so many times larger, on a canvas of this size, from this point.
FINE = 3
CANVAS, ORIGIN = (4 * CAP * FINE, ROWS * FINE), (CAP * FINE, (ROWS + CAP) // 2 * FINE)

# A point is two signs: across from 0 to 8, and down from 0 (the top of a capital or of an x) to 8
# (the baseline), or else a (ascender) or d (descender). The pen swerves past a point marked ~, as
# in TrueType. A comma lifts the pen, and a bar starts another form of the same character.
_RING, _BOWL, _BACK = "40 ~80 ~88 ~08 ~00 40", "03 ~00 40 ~80 ~88 48 ~08 05", "82 ~80 40 ~00 ~08 48"
_BELLY, _ARCH, _CUP = f"{_BACK} ~88 85", "03 ~00 40 ~80 83 88", "00 05 ~08 48 ~88 85"
_LOOP, _SNAKE = "00 08, 00 40 ~80 ~84 44 04", "40 ~00 ~04 44 ~84 ~88 48"
_EITHER_CASE = {
    "C": f"{_BACK} ~88 86 | 81 ~70 50 ~00 ~08 58 ~78 87 | 80 50 ~00 ~08 58 88",
    "O": _RING,
    "S": f"82 ~80 {_SNAKE} ~08 06 | 71 ~60 40 ~00 ~03 44 ~85 ~88 48 ~18 07 | 70 {_SNAKE} 08",
    "V": "00 48 80",
    "W": "00 28 40 68 80 | 00 28 42 68 80",
    "X": "00 88, 80 08",
    "Z": "00 80, 80 08, 08 88",
}
_FORMS = _EITHER_CASE | {name.lower(): forms for name, forms in _EITHER_CASE.items()}
_FORMS |= {
    "A": f"08 40 88, 16 76 | 08 30 50 88, 16 76 | 08 40 88, 16 76 | 08 {_ARCH}, 05 85",
    "B": "00 08, 00 40 ~70 ~74 44 04, 44 ~84 ~88 48 08",
    "D": "00 08, 00 30 ~80 ~88 38 08",
    "E": "00 08, 00 80, 04 74, 08 88 | " * 7 + "80 50 ~00 ~08 58 88, 04 74",
    "F": "00 08, 00 80, 04 74",
    "G": f"{_BACK} ~88 84, 84 44 | {_BELLY}, 44 84, 84 88 | 70 50 ~00 ~08 58 ~78 87, 87 84, 84 54",
    "H": "00 08, 80 88, 04 84",
    "I": "00 08",
    "J": "80 85 ~88 48 ~08 06 | 50 55 ~58 28 08",
    "K": "00 08, 80 05, 33 88 | 00 08, 80 14 88",
    "L": "00 08, 08 88",
    "M": "08 00, 00 48 80, 80 88 | 08 00, 00 45 80, 80 88 | 08 10 48 70 88",
    "N": "08 00, 00 88, 88 80",
    "P": f"{_LOOP} | 00 08, 00 40 ~80 ~85 45 05",
    "Q": f"{_RING}, 46 89 | {_RING}, 48 ~59 89",
    "R": f"{_LOOP}, 44 88 | {_LOOP}, 44 ~84 86 88 | 00 08, 00 40 ~80 ~85 45 25 88",
    "T": "00 80, 40 48",
    "U": f"{_CUP} 80 | {_CUP} 80 | {_CUP}, 80 88",
    "Y": "00 44 80, 44 48 | 00 45 80, 45 48",
    "a": f"{_BELLY}, 80 88 | 12 ~10 40 ~80 83 88, 84 44 ~04 ~08 38 ~88 85",
    "b": f"0a 08, {_BOWL}",
    "d": f"8a 88, {_BELLY}",
    "e": "04 84, 84 ~80 ~00 ~08 48 ~78 87 | 04 84, 84 ~80 ~00 ~08 48 78 | "
    "05 82 ~70 40 ~00 ~08 48 ~78 86",
    "f": "38 30 ~3a 6a 8a, 00 80",
    "g": f"{_BELLY}, 80 88 ~8d 4d 1d | {_BELLY}, 80 88 ~8d 4d ~1d 09",
    "h": f"0a 08, {_ARCH}",
    "i": "00 08, 0a",
    "j": "80 88 ~8d 0d, 8a",
    "k": "0a 08, 70 05, 33 88 | 0a 08, 70 14 88",
    "l": "0a 08",
    "m": "00 08, 03 ~00 20 ~40 43 48, 43 ~40 60 ~80 83 88",
    "n": f"00 08, {_ARCH} | 00 08, {_ARCH} | 08 {_ARCH}",
    "p": f"00 0d, {_BOWL}",
    "q": f"80 8d, {_BELLY}",
    "r": "00 08, 04 ~00 60 80 | 00 08, 03 ~10 50 ~80 81 | 08 03 ~00 60 80",
    "t": "3b 36 ~38 68 88, 00 80 | 4b 48, 00 80 | 0b 05 ~08 68 88, 00 70",
    "u": f"{_CUP}, 80 88 | {_CUP}, 80 88 | {_CUP} 80",
    "y": f"00 48, 80 2d | 00 48, 80 48 ~3d 1d | {_CUP}, 80 88 ~8d 4d 1d",
    "0": _RING,
    "1": "12 50, 50 58 | 20 50, 50 58",
    "2": "02 ~00 ~80 82 ~84 45 08, 08 88",
    "3": "01 ~10 40 ~80 ~84 34, 44 ~84 ~88 48 ~08 06 | 00 80, 80 33, 33 ~83 ~88 48 ~18 07",
    "4": "68 60, 60 06, 06 86",
    "5": "80 10, 10 04, 04 ~23 43 ~83 ~88 48 ~18 07",
    "6": "71 ~60 40 ~00 05, 43 ~83 ~88 ~08 ~03 43 | 50 05, 43 ~83 ~88 ~08 ~03 43",
    "7": "00 80, 80 28",
    "8": "40 ~70 ~74 ~14 ~10 40, 44 ~84 ~88 ~08 ~04 44",
    "9": "17 ~28 48 ~88 83, 40 ~80 ~85 ~05 ~00 40 | 38 83, 40 ~80 ~85 ~05 ~00 40",
    ".": "08",
    "-": "05 55",
    "'": "00 02",
}
#: Each character's width, relative to that of an n.
_WIDTHS = {"j": 0.4, "frt": 0.65, "s": 0.85, "EFLJ": 0.95, "BPRSTZ": 1.1, "mw": 1.75}
_WIDTHS |= {"CDHKNUXY": 1.2, "AGOQV": 1.35, "M": 1.7, "W": 2.0}


@dataclass(frozen=True)
class Glyph:
    field: np.ndarray  # pixels to the edge of the ink: positive inside
    left: float  # where the ink above the baseline starts and ends, in the field
    right: float
    before: float  # the font's own space on each side of that
    after: float


@dataclass(frozen=True)
class Typeface:
    glyphs: dict[str, Glyph]
    hairline: float  # half the width of its thin strokes
    stem: float  # and of its thick ones


@cache
def typeface(font: Font) -> Typeface:
    """The font's glyphs. Italics are set upright, and get their slant back with other warps."""
    sized = font.sized(CAP * FINE)

    def ink(character: str, slant: float) -> np.ndarray:
        image = Image.new("L", CANVAS)
        ImageDraw.Draw(image).text(ORIGIN, font.spelt(character), 255, sized, anchor="ls")
        if slant:
            shear = (1, -slant, slant * CANVAS[1] / 2, 0, 1, 0)
            image = image.transform(
                CANVAS, Image.Transform.AFFINE, shear, Image.Resampling.BILINEAR
            )
        return np.asarray(image) > 127

    rows, columns = np.nonzero(ink("l" if font.first else "I", 0))  # a script's I curls
    slant = round(-np.polyfit(rows, columns, 1)[0], 2) if len(rows) else 0
    return traced({one: (ink(one, slant), sized.getlength(font.spelt(one))) for one in ALPHABET})


def traced(inks: dict[str, tuple[np.ndarray, float]]) -> Typeface:
    """From each character's ink on the canvas, and how far it moves the pen."""
    glyphs = {one: _glyph(*drawn) for one, drawn in inks.items() if drawn[0][: ORIGIN[1]].any()}
    bowl = glyphs["o"].field
    return Typeface(glyphs, float(bowl[:, bowl.shape[1] // 2].max()), float(bowl.max()))


def resized(glyph: Glyph, scale: float, lift: float) -> Glyph:
    """Larger or smaller on the same baseline, and then raised by so many pixels."""
    baseline, size = ORIGIN[1] / FINE, (round(glyph.field.shape[1] * scale), ROWS)
    back = (1 / scale, 0, 0, 0, 1 / scale, baseline + (lift - baseline) / scale)
    field = Image.fromarray(glyph.field + REACH).transform(
        size, Image.Transform.AFFINE, back, Image.Resampling.BILINEAR
    )
    lengths = glyph.left * scale, glyph.right * scale, glyph.before, glyph.after
    return Glyph(np.asarray(field) - REACH, *lengths)


def _glyph(ink: np.ndarray, advance: float) -> Glyph:
    columns, upper = np.flatnonzero(ink.any(0)), np.flatnonzero(ink[: ORIGIN[1]].any(0))
    start = max(int(columns[0]) - REACH * FINE, 0)
    ink = ink[:, start : columns[-1] + (REACH + 1) * FINE]
    fine = np.where(ink, distance_transform_edt(ink) - 0.5, 0.5 - distance_transform_edt(~ink))
    field = np.maximum(fine[1::FINE, 1::FINE] / FINE, -REACH).astype(np.float32)
    left, right = int(upper[0]), int(upper[-1]) + 1
    lengths = left - start, right - start, left - ORIGIN[0], ORIGIN[0] + advance - right
    return Glyph(field, *(length / FINE for length in lengths))


@dataclass(frozen=True)
class Pen:
    """Lengths are in heights of a capital."""

    stem: float
    #: How many times thicker upright strokes are than level ones.
    contrast: float
    counter: float  # the white inside an n
    x_height: float
    waist: float
    #: 0.71 draws circles, and more draws rounded boxes.
    squareness: float
    round_ends: bool
    serif: float

    def strokes(self, character: str, form: str, width: float) -> list[np.ndarray]:
        """Each stroke's points (k, 2): rightwards from the left stem, and down to the baseline."""
        half = self.stem / self.contrast / 2
        top = half - (self.x_height if character.islower() else 1)
        steps = np.interp(range(9), (0, 4, 8), (0, self.waist, 1))
        levels = {str(k): top + float(step) * (-half - top) for k, step in enumerate(steps)}
        levels |= {"9": 0.1, "a": half - 1.05, "b": half - 0.93, "d": 0.3 - half}
        found = []
        for stroke in form.split(","):
            names = stroke.split()
            points = np.array([(int(name[-2]) / 8 * width, levels[name[-1]]) for name in names])
            found.append(self._curve(points, [name[0] == "~" for name in names]))
        return found

    def _curve(self, points: np.ndarray, swerves: list[bool]) -> np.ndarray:
        t = np.linspace(0, 1, 9)[:, None]
        shares = np.hstack([(1 - t) ** 2, 2 * self.squareness * t * (1 - t), t**2])
        pieces = []
        for at, point in enumerate(points):
            if swerves[at]:
                start, end = (
                    (points[k] + point) / 2 if swerves[k] else points[k] for k in (at - 1, at + 1)
                )
                point = shares @ [start, point, end] / shares.sum(1, keepdims=True)
            pieces.append(point)
        path = np.vstack(pieces)
        return path[np.r_[True, np.abs(np.diff(path, axis=0)).sum(1) > 1e-6]]

    def ink(self, strokes: list[np.ndarray], left: float) -> np.ndarray:
        """A round pen on a taller canvas, which is then squashed, thins the level strokes."""
        image = Image.new("L", (CANVAS[0], round(CANVAS[1] * self.contrast)))
        draw, radius = ImageDraw.Draw(image), self.stem * CAP * FINE / 2
        for stroke in strokes:
            points = (np.add(stroke, (left, 0)) * CAP * FINE + ORIGIN) * [1, self.contrast]
            for start, end in pairwise(points.tolist()):
                draw.line([*start, *end], 255, round(2 * radius))
            for point in points:
                draw.ellipse([*(point - radius + 0.5), *(point + radius - 0.5)], 255)
            for end, inner in ((0, min(1, len(points) - 1)), (-1, -min(2, len(points)))):
                self._finish(draw, points[end], points[end] - points[inner], radius)
        return np.asarray(image.resize(CANVAS, Image.Resampling.BILINEAR)) > 127

    def _finish(
        self, draw: ImageDraw.ImageDraw, end: np.ndarray, heading: np.ndarray, radius: float
    ) -> None:
        """Square a stroke's end off and, if it is upright, give it a serif."""
        across, down = np.abs(heading)
        if not self.round_ends and min(across, down) <= 0.6 * max(across, down):
            draw.rectangle([*(end - radius + 0.5), *(end + radius - 0.5)], 255)
        if self.serif and down > 1.2 * across and down > 0.2 * CAP * FINE:
            reach, way = radius + self.serif * CAP * FINE, np.sign(heading[1])
            top, bottom = sorted(end[1] + way * radius * np.array([1, -0.3]))
            draw.rectangle([end[0] - reach, top, end[0] + reach, bottom], 255)


@cache
def made_up(number: int) -> Typeface:
    """The same typeface for the same number."""
    rng = random.Random(f"typeface {number}")
    stem, counter = rng.triangular(0.06, 0.3, 0.18), rng.triangular(0.07, 0.62, 0.32)
    thinnest = max(stem / 0.19, 1.05)  # three level strokes must fit into an e
    pen = Pen(
        stem=stem,
        contrast=max(thinnest, rng.choice((1, 1, 1, rng.uniform(1, stem / 0.055)))) * 1.1,
        counter=counter,
        x_height=rng.uniform(0.6 + 0.4 * stem, 0.82),
        waist=rng.gauss(0.5, 0.04),
        squareness=rng.choice((0.71, 0.75, 0.85, rng.uniform(0.8, 2.5))),
        round_ends=rng.random() < 0.25,
        serif=min(rng.uniform(0.05, 0.12), counter / 3) * (rng.random() < 0.25),
    )
    side = stem / 2 + 0.6 * pen.serif + 0.035 + 0.08 * counter
    inks = {}
    for character, forms in _FORMS.items():
        share = next((width for some, width in _WIDTHS.items() if character in some), 1)
        width = share * (stem + counter) * rng.lognormvariate(0, 0.08)
        strokes = pen.strokes(character, rng.choice(forms.split("|")), width)
        advance = max(stroke[:, 0].max() for stroke in strokes) + 2 * side
        inks[character] = pen.ink(strokes, side), advance * CAP * FINE
    return traced(inks)
