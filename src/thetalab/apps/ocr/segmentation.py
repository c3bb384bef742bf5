"""Stage 2: cut out each line, and find its words and the places where they may be cut."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.special import expit
from torch import Tensor

from thetalab.apps.ocr.detection import smoothed
from thetalab.apps.ocr.lines import Line, cut_out
from thetalab.apps.ocr.networks import STRIP_CAP, Segmenter

_MARGIN, _GROWTH = 1.3, 4.0  # in heights of a capital
_MOST_LOOKS = 4
_CLOSE = 0.12  # a smaller correction, as a share of the height, is not worth another look
_FAINTEST_CUT = 0.06


@dataclass(frozen=True)
class Span:
    """A word that is yet to be read. Its first and last cuts are its ends."""

    line: Line  # with a point for each column of the strip
    strip: Tensor
    cuts: np.ndarray
    #: The probability of each cut, and of there being a word at all.
    chances: np.ndarray
    score: float = 1.0


def segment(
    segmenter: Segmenter, image: Image.Image, lines: list[Line], close: float = _CLOSE
) -> list[Span]:
    return [span for line in lines for span in _spans(segmenter, image, line, close)]


def _spans(segmenter: Segmenter, image: Image.Image, line: Line, close: float) -> list[Span]:
    """The segmenter looks again after it has corrected the line's course, height and ends."""
    line = line.extended(_MARGIN, _MARGIN)
    for look in range(_MOST_LOOKS):
        line = line.by_column()
        strip = cut_out(image, line).to(segmenter.device)
        cut, word, below, size = segmenter(strip[None])[0].cpu().numpy()
        cut, word = expit(cut), expit(word)
        inside = np.flatnonzero(word > 0.5)
        if len(inside) < 4:
            return []
        runs_on = inside[0] < 6, inside[-1] >= len(word) - 6
        if look == _MOST_LOOKS - 1 or (look and not any(runs_on)):
            break
        knots = np.linspace(inside[0], inside[-1], np.ptp(inside) // 16 + 2).round().astype(int)
        shift = smoothed(inside, below[inside], word[inside], knots, 2 * STRIP_CAP).clip(-1, 1)
        growth = smoothed(inside, size[inside], word[inside], knots, 4 * STRIP_CAP).clip(-1, 1)
        if not any(runs_on) and np.abs([shift, growth]).max() < close:
            break
        points = line.points[knots] + line.normals[knots] * (shift * line.caps[knots])[:, None]
        line = Line(points, line.caps[knots] * np.exp(growth), line.score)
        line = line.extended(*(_GROWTH if more else _MARGIN for more in runs_on))
    return [Span(line, strip, *found) for found in words_in(cut, word)]


def words_in(cut: np.ndarray, word: np.ndarray) -> list[tuple[np.ndarray, np.ndarray, float]]:
    """From each column's two probabilities: each word's cuts, their chances and its own."""
    padded = np.pad(cut, 1)
    before, after = padded[:-2], padded[2:]
    peaks = np.flatnonzero((cut > before) & (cut >= after) & (cut > _FAINTEST_CUT))
    mass = (before + cut + after)[peaks]
    places, chances = peaks + 0.5 + (after - before)[peaks] / mass, (mass / 1.9).clip(0.02, 0.97)
    found = []
    for (run,) in ndimage.find_objects(ndimage.label(ndimage.median_filter(word, 3) > 0.5)[0]):
        if run.stop - run.start >= 3:
            within = (places > run.start + 2.5) & (places < run.stop - 2.5)
            cuts = np.array([run.start, *places[within], run.stop])
            found.append((cuts, np.array([1, *chances[within], 1]), float(word[run].mean())))
    return found
