"""Stage 1: slide the detector over the image at several scales, and join its hits into lines."""

from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch.nn import functional as F

from thetalab.apps.ocr.lines import Line
from thetalab.apps.ocr.networks import DETECTED_CAP, STRIDE, Detector

_ENLARGED = 2**0.5
#: From one scale to the next. The detector learns heights over a range of 2.4, so none is missed.
_STEP = 2
_TILE, _OVERLAP, _BORDER = 1024, 64, 16
_WEAK, _STRONG = 0.35, 0.6
_ENLARGED_PIXELS = 2_000_000


def detect(detector: Detector, image: Image.Image, step: float = _STEP) -> list[Line]:
    lines = []
    for level in _pyramid(image.convert("L"), step):
        scale = np.array(image.size) / level.size
        for line in lines_in(window_scores(detector, np.array(level))):
            lines.append(Line((line.points - _BORDER) * scale, line.caps * scale[1], line.score))
    return lines


def whole_frame(image: Image.Image) -> list[Line]:
    """Guesses at a line that fills the image."""
    width, height = image.size
    ends = np.array([[0, height / 2], [width, height / 2]])
    return [Line(ends, np.full(2, share * height)) for share in (0.45, 0.62, 0.85)]


def _pyramid(grey: Image.Image, step: float = _STEP) -> Iterator[Image.Image]:
    """From the largest down. A small image is first enlarged, for the sake of its small text."""
    width, height = grey.size
    scale = _ENLARGED if 2 * width * height <= _ENLARGED_PIXELS else 1
    while min(width, height) * scale >= 0.8 * DETECTED_CAP:
        level = grey.resize((round(width * scale), round(height * scale)))
        yield level
        grey = level if scale < 0.5 else grey
        scale /= step


def window_scores(detector: Detector, pixels: np.ndarray) -> np.ndarray:
    """The detector's three maps for the bordered image. Tiles bound the memory."""
    height, width = pixels.shape
    border = ((_BORDER, _BORDER + -height % 16), (_BORDER, _BORDER + -width % 16))
    padded = torch.from_numpy(np.pad(pixels, border, "edge"))
    maps = np.empty((3, padded.shape[0] // STRIDE, padded.shape[1] // STRIDE), np.float32)
    for top in range(0, padded.shape[0], _TILE):
        for left in range(0, padded.shape[1], _TILE):
            above, before = min(top, _OVERLAP), min(left, _OVERLAP)
            rows = slice(top - above, top + _TILE + _OVERLAP)
            tile = padded[rows, left - before : left + _TILE + _OVERLAP]
            out = detector(tile[None].to(detector.device) / 255)[0].cpu()
            out[0] = F.sigmoid(out[0])
            y, x, side = top // STRIDE, left // STRIDE, _TILE // STRIDE
            inner = out[:, above // STRIDE :, before // STRIDE :][:, :side, :side]
            maps[:, y : y + side, x : x + side] = inner.numpy()
    return maps


def lines_in(maps: np.ndarray) -> Iterator[Line]:
    """A line through each connected run of hits."""
    score, below, size = maps
    # A hit far from the middle that it points to may touch the next line.
    hits = (score > _WEAK) & (np.abs(below) * DETECTED_CAP < 0.85 * STRIDE)
    bridged = hits | ndimage.binary_closing(hits, np.ones((1, 3)))
    labels, _ = ndimage.label(bridged)
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        rows, columns = np.nonzero((labels[box] == label) & hits[box])
        at = rows + box[0].start, columns + box[1].start
        if len(rows) < 3 or np.ptp(columns) < 1 or score[at].max() < _STRONG:
            continue
        x, y = (at[1] + 0.5) * STRIDE, (at[0] + 0.5) * STRIDE + below[at] * DETECTED_CAP
        knots = np.linspace(x.min() - STRIDE / 2, x.max() + STRIDE / 2, np.ptp(columns) // 4 + 2)
        middle = smoothed(x, y, score[at], knots, 2.5 * DETECTED_CAP)
        log_cap = smoothed(x, size[at], score[at], knots, 4 * DETECTED_CAP).clip(-1, 1)
        strength = float(np.quantile(score[at], 0.75))
        yield Line(np.column_stack([knots, middle]), DETECTED_CAP * np.exp(log_cap), strength)


def smoothed(
    x: np.ndarray, y: np.ndarray, weight: np.ndarray, at: np.ndarray, reach: float
) -> np.ndarray:
    """Locally weighted linear regression of y on x, evaluated `at` other places."""
    offset = (x - at[:, None]) / reach
    near = weight * (np.exp(-0.5 * offset**2) + 1e-9) + 1e-30
    near /= near.sum(1, keepdims=True)
    mean_x, mean_y = (near * offset).sum(1), near @ y
    offset -= mean_x[:, None]
    slope = (near * offset) @ y / ((near * offset**2).sum(1) + 0.01)
    return mean_y - slope * mean_x
