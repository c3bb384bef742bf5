"""What the classifier sees of a character."""

import torch
from torch import Tensor
from torch.nn import functional as F

from thetalab.apps.ocr.networks import STRIP, STRIP_CAP, WINDOW

_CONTEXT, _NARROWEST = 4.0, 11.0
# A character that comes already cropped is shown at this size, as if it stood in a strip.
_CROPPED_WIDTH, _CROPPED_HEIGHT = 16.0, STRIP_CAP + 4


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
