"""A line of text, the level strip that is cut along it, and a window on one character."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from thetalab.apps.ocr.networks import STRIP, STRIP_CAP, WINDOW

_WIDEST_STRIP = 8192
_CONTEXT, _NARROWEST = 4.0, 11.0
# A character that comes already cropped is shown at this size, as if it stood in a strip.
_CROPPED_WIDTH, _CROPPED_HEIGHT = 16.0, STRIP_CAP + 4


@dataclass(frozen=True)
class Line:
    """Points along the middle of the capitals, (k, 2), and the capitals' height at each."""

    points: np.ndarray
    caps: np.ndarray
    score: float = 1.0

    @cached_property
    def normals(self) -> np.ndarray:
        """At each point, the unit vector towards the feet of the letters."""
        along = np.gradient(self.points, axis=0)
        return along[:, ::-1] * [-1, 1] / (np.linalg.norm(along, axis=1, keepdims=True) + 1e-9)

    def extended(self, before: float, after: float) -> "Line":
        """Longer at each end by so many heights of a capital."""
        first, last = self.normals[[0, -1], ::-1] * [1, -1] * self.caps[[0, -1], None]
        points = np.vstack(
            [self.points[0] - before * first, self.points, self.points[-1] + after * last]
        )
        return Line(points, self.caps[[0, *range(len(self.caps)), -1]], self.score)

    def by_column(self) -> "Line":
        """With a point for each column of its strip, whose width is a multiple of 8."""
        steps = np.linalg.norm(np.diff(self.points, axis=0), axis=1)
        places = np.cumsum([0, *(steps * 2 * STRIP_CAP / (self.caps[1:] + self.caps[:-1]))])
        count = min(max(8 * round(places[-1] / 8), 16), _WIDEST_STRIP)
        columns = np.linspace(0, places[-1], count)
        x, y, caps = (np.interp(columns, places, v) for v in (*self.points.T, self.caps))
        return Line(np.column_stack([x, y]), caps, self.score)

    def __getitem__(self, points: slice | np.ndarray) -> "Line":
        return Line(self.points[points], self.caps[points], self.score)


def cut_out(image: Image.Image, line: Line) -> Tensor:
    """The grey strip (STRIP, k) under a line that has a point for each column."""
    down = (np.arange(STRIP) + (1 - STRIP) / 2)[:, None] / STRIP_CAP
    # Each x and y lie in one long row, since NumPy is slow on a last axis of two.
    places = line.points.ravel() + down * (line.normals * line.caps[:, None]).ravel()
    size, outline = np.array(image.size), places[[0, -1]].reshape(-1, 2).T.copy()
    start = np.clip(np.floor(outline.min(1)) - 2, 0, size - 1).astype(int)
    end = np.clip(np.ceil(outline.max(1)) + 2, start + 1, size).astype(int)
    # Shrinking first keeps large letters from aliasing.
    shrink = min(1.4 * STRIP_CAP / float(line.caps.mean()), 1)
    width, height = (math.ceil(side * shrink) for side in end - start)
    region = image.resize((width, height), box=(*start.tolist(), *end.tolist()), reducing_gap=2)
    pixels = torch.from_numpy(np.array(region)).permute(2, 0, 1)[None] / 255
    origin, unit = np.tile([start, (end - start) / 2], len(line.caps))
    grid = torch.from_numpy((places - origin) / unit - 1).float().view(1, STRIP, -1, 2)
    return _clearest_grey(F.grid_sample(pixels, grid, "bilinear", "border", False)[0])


def _clearest_grey(colours: Tensor) -> Tensor:
    """The mix of red, green and blue that varies most, so that red on green stays readable."""
    quarter = STRIP // 4
    covariance = colours[:, quarter:-quarter].flatten(1).cov()
    # Grey wins a close call, because a JPEG keeps it sharper than colour.
    mix = torch.linalg.eigh(covariance + covariance.trace() / 12).eigenvectors[:, -1]
    return torch.einsum("c,chw->hw", mix / 3**0.5, colours - 0.5) + 0.5


def between_cuts(strip: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """For each pair of cuts in a strip (STRIP, w), a window that also shows the neighbours."""
    width = (right - left).clamp(min=_NARROWEST) + 2 * _CONTEXT
    steps = (torch.arange(WINDOW, device=strip.device) + 0.5) / WINDOW - 0.5
    x = (left + right)[:, None] / 2 + width[:, None] * steps
    between = (torch.minimum(x - left[:, None], right[:, None] - x) + 0.5).clamp(0, 1)
    x = (x - 0.5).clamp(0, strip.shape[1] - 1.001)
    columns, whole = strip.T.contiguous(), x.long()
    grey = torch.lerp(columns[whole], columns[whole + 1], (x - whole)[..., None]).mT
    return torch.stack([grey, between[:, None].expand_as(grey)], 1)


def in_boxes(images: Tensor, boxes: Tensor) -> Tensor:
    """A window for each image (n, h, w), showing only its box (left, top, right, bottom)."""
    left, top, right, bottom = boxes.T[..., None]

    def places(count: int, shown: float, start: Tensor, end: Tensor, size: int) -> Tensor:
        share = (torch.arange(count, device=images.device) + (1 - count) / 2) / shown + 0.5
        return torch.lerp(start, end, share).clamp(start + 0.5, end - 0.5) * 2 / size - 1

    x = places(WINDOW, _CROPPED_WIDTH, left, right, images.shape[2])
    y = places(STRIP, _CROPPED_HEIGHT, top, bottom, images.shape[1])
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), -1)
    grey = F.grid_sample(images[:, None], grid, padding_mode="border", align_corners=False)
    return torch.cat([grey, torch.zeros_like(grey)], 1)
