"""Whole colour photographs for scoring, with text set by a route that training never takes."""

import io
import random
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from thetalab.apps.ocr.language import random_case, random_word, vocabulary
from thetalab.apps.ocr.lines import Line
from thetalab.apps.ocr.recognition import Candidate, Word
from thetalab.apps.ocr.synthesis.fonts import Font
from thetalab.apps.ocr.synthesis.glyphs import CAP, typeface
from thetalab.apps.ocr.synthesis.painting import Colour, background, colour

SIZE = (640, 480)
_CAP = 48  # signs are drawn with capitals this high, and then scaled


@dataclass
class TrueLine:
    line: Line
    #: Each word, and the points (characters + 1, 2) at which its cuts cross the line.
    words: list[tuple[str, np.ndarray]]


@dataclass
class Scene:
    image: Image.Image
    lines: list[TrueLine]

    @property
    def words(self) -> list[Word]:
        return [
            Candidate(text, 1, 1, Line(cuts, np.full(len(cuts), true.line.caps.mean()))).word(SIZE)
            for true in self.lines
            for text, cuts in true.words
        ]


def scene(fonts: list[Font], seed: int, signs: int = 4) -> Scene:
    """Up to so many signs, in perspective, with capitals from 11 to 60 pixels high."""
    rng = random.Random(seed)
    image = background(rng).resize(SIZE)
    lines, taken = [], list[np.ndarray]()
    for _ in range(6 * signs):
        if len(taken) == signs:
            break
        sign, set_lines = _sign(rng.choice(fonts), rng)
        scale = 11 * (60 / 11) ** rng.random() / _CAP
        view = _viewpoint(sign.size, scale, rng)
        corners = _project(view, np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * sign.size)
        box = np.array([corners.min(0), corners.max(0)])
        clashes = any((box[0] < other[1]).all() and (box[1] > other[0]).all() for other in taken)
        if box.min() >= 0 and (box[1] <= SIZE).all() and not clashes:
            taken.append(box)
            _hang(image, sign, view, scale)
            lines += [_seen(view, words) for words in set_lines]
    return Scene(_photographed(image, rng), lines)


def _sign(font: Font, rng: random.Random) -> tuple[Image.Image, list[list[tuple[str, np.ndarray]]]]:
    sized, case = font.sized(_CAP), random_case(rng)
    texts = [
        [_word(rng, case) for _ in range(rng.choice((1, 1, 2, 3)))]
        for _ in range(rng.choice((1, 1, 2, 3)))
    ]
    margin, pitch = _CAP * rng.uniform(0.4, 1.2), _CAP * rng.uniform(1.5, 2.1)
    width = max(sized.getlength(font.spelt(" ".join(words))) for words in texts) + 2 * margin
    size = round(width), round(_CAP + (len(texts) - 1) * pitch + 2 * margin)
    paper, ink = colour(rng), colour(rng)
    while abs(_brightness(paper) - _brightness(ink)) < 60:
        ink = colour(rng)
    sign = Image.new("RGBA", size, (*paper, rng.choice((255, 255, 225))))
    draw, lines = ImageDraw.Draw(sign), []
    if rng.random() < 0.3:
        draw.rectangle((0, 0, *size), outline=ink, width=rng.randint(2, 6))
    for row, words in enumerate(texts):
        text, middle = font.spelt(" ".join(words)), margin + _CAP / 2 + row * pitch
        left = (width - sized.getlength(text)) / 2
        draw.text((left, middle + _CAP / 2), text, ink, sized, anchor="ls")
        pens = np.array([left + sized.getlength(text[:n]) for n in range(len(text) + 1)])
        ends = np.cumsum([len(word) + 1 for word in words])
        each = zip(words, np.split(pens, ends[:-1]), strict=True)
        lines.append([(word, _cuts(font, word, own, middle)) for word, own in each])
    return sign, lines


def _word(rng: random.Random, case: str) -> str:
    """Most are English. The rest are random strings and numbers, which a spelling cannot help."""
    if rng.random() < 0.25:
        return random_word(rng, case, rng.randint(3, 9))
    return getattr(rng.choices(*vocabulary())[0], case)()


def _cuts(font: Font, word: str, pens: np.ndarray, middle: float) -> np.ndarray:
    """Halfway between the inks, as the segmenter learns them. The pen may lie inside an italic."""
    glyphs, unit = [typeface(font).glyphs[character] for character in word], _CAP / CAP
    lefts = pens[:-1] + unit * np.array([glyph.before for glyph in glyphs])
    rights = pens[1:] - unit * np.array([glyph.after for glyph in glyphs])
    across = [lefts[0] - unit, *(rights[:-1] + lefts[1:]) / 2, rights[-1] + unit]
    return np.array([(x, middle) for x in across])


def _brightness(rgb: Colour) -> float:
    return float(np.dot(rgb, (0.299, 0.587, 0.114)))


def _viewpoint(size: tuple[int, int], scale: float, rng: random.Random) -> np.ndarray:
    """A homography from the sign to the image."""
    angle, (width, height) = rng.gauss(0, 0.07), size
    cos, sin = scale * np.cos(angle), scale * np.sin(angle)
    x, y = (side * rng.uniform(0.15, 0.85) for side in SIZE)
    centre = np.array([[1, 0, -width / 2], [0, 1, -height / 2], [0, 0, 1]])
    squeeze, shear, depth = rng.uniform(0.75, 1.1), rng.gauss(0, 0.05), rng.gauss(0, 0.1) / width
    tilt = np.array([[squeeze, shear, 0], [0, 1, 0], [depth, 0, 1]])
    return np.array([[cos, -sin, x], [sin, cos, y], [0, 0, 1]]) @ tilt @ centre


def _project(view: np.ndarray, points: np.ndarray) -> np.ndarray:
    moved = points @ view[:, :2].T + view[:, 2]
    return moved[:, :2] / moved[:, 2:]


def _hang(image: Image.Image, sign: Image.Image, view: np.ndarray, scale: float) -> None:
    small = sign.resize((round(sign.width * scale), round(sign.height * scale)))
    back = np.diag([small.width / sign.width, small.height / sign.height, 1]) @ np.linalg.inv(view)
    terms = (back / back[2, 2]).ravel()[:8].tolist()
    seen = small.transform(SIZE, Image.Transform.PERSPECTIVE, terms, Image.Resampling.BICUBIC)
    image.paste(seen, mask=seen)


def _seen(view: np.ndarray, words: list[tuple[str, np.ndarray]]) -> TrueLine:
    ends, half = np.array([words[0][1][0], words[-1][1][-1]]), np.array([0, _CAP / 2])
    caps = np.linalg.norm(_project(view, ends + half) - _project(view, ends - half), axis=1)
    seen = [(text, _project(view, cuts)) for text, cuts in words]
    return TrueLine(Line(_project(view, ends), caps), seen)


def _photographed(image: Image.Image, rng: random.Random) -> Image.Image:
    noise = np.random.default_rng(rng.getrandbits(32))
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1))), np.float32)
    light = np.asarray(Image.fromarray(noise.uniform(0.6, 1.15, (3, 4)).astype("f")).resize(SIZE))
    grain = rng.uniform(0, 7) * noise.standard_normal(light.shape, np.float32)
    pixels = (pixels * light[..., None] + grain[..., None]).clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG", quality=rng.randint(50, 95))
    return Image.open(jpeg).convert("RGB")
