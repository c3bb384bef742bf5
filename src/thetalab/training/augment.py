"""Distorted copies of training pictures, the cheapest new data. Each picture has its own draw.

torchvision makes one draw for a whole batch, so its common transforms are done again here. NumPy
draws the few numbers of each picture, and the device works on all the pixels at once.
"""

from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from typing import Any

import numpy as np
import torch
import yaml
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms import v2

from thetalab.errors import UserError, unknown
from thetalab.linalg.sparse import dense
from thetalab.models.cnn import as_images
from thetalab.optim.options import Transform
from thetalab.optim.rows import ImageLayout, Rows
from thetalab.training.devices import seeded

_LUMA = 0.2989, 0.587, 0.114  # the shares of red, green and blue in grey
_ERASING_TRIES = 10


def ready_made(names: str | Sequence[str]) -> list[Transform]:
    """The transforms of these choices in conf/augment."""
    folder = files("thetalab.conf") / "augment"
    known = {file.name.removesuffix(".yaml"): file for file in folder.iterdir()}
    transforms = []
    for name in [names] if isinstance(names, str) else names:
        if name not in known:
            raise unknown("augment", name, known)
        for entry in yaml.safe_load(known[name].read_text(encoding="utf-8")).values():
            transforms.append(getattr(v2, entry.pop("_target_").rpartition(".")[2])(**entry))
    return transforms


def image_layout_of(rows: Rows, shape: Sequence[int] | None) -> ImageLayout:
    """How the rows are pictures: as they say, or of a model's `shape`, or as torchvision's are."""
    if rows.image_layout is not None:
        return rows.image_layout
    if shape is not None:
        return ImageLayout(tuple(shape))
    if len(rows.x.shape) == 4:
        channels, height, width = rows.x.shape[1:]
        return ImageLayout((height, width, channels))
    raise UserError(
        "augment distorts pictures, and these rows are none. Give it pictures, with no features "
        "option but features.scale, or leave it out."
    )


@torch.no_grad()
def distorted(
    batch: Rows, image_layout: ImageLayout, transforms: Sequence[Transform], seed: int
) -> Rows:
    """A copy of the batch, on its device. torch's own random state stays as it was."""
    x = dense(batch.x)
    if image_layout.mean is not None and image_layout.spread is not None:
        mean, spread = image_layout.mean.to(x), image_layout.spread.to(x)
        pixels = _distorted_pixels(mean.addcmul(x, spread), image_layout.shape, transforms, seed)
        return replace(batch, x=(pixels - mean) / spread)
    return replace(batch, x=_distorted_pixels(x, image_layout.shape, transforms, seed))


def _distorted_pixels(
    x: Tensor, shape: Sequence[int], transforms: Sequence[Transform], seed: int
) -> Tensor:
    images = given = as_images(x, shape)
    random = np.random.default_rng(seed)
    for transform in transforms:
        images = _applied(transform, images, random)
    return images if given is x else images.permute(0, 2, 3, 1).reshape(x.shape)


def _applied(transform: Any, images: Tensor, random: Generator) -> Tensor:
    match type(transform):  # a subclass may do anything
        case v2.RandomHorizontalFlip:
            return _flipped(transform.p, 3, images, random)
        case v2.RandomVerticalFlip:
            return _flipped(transform.p, 2, images, random)
        case v2.RandomErasing if len(transform.value or ()) == 1:
            return _erased(transform, images, random)
        case v2.RandomAffine if not (transform.shear or transform.center or transform.fill):
            return _moved(transform, images, random)
        case v2.ColorJitter if not transform.hue and _is_grey_or_rgb(images):
            return _jittered(transform, images, random)
    return _one_by_one(transform, images, random)


def _flipped(chance: float, axis: int, images: Tensor, random: Generator) -> Tensor:
    chosen = random.random((len(images), 1, 1, 1)) < chance
    return torch.where(_beside(images, chosen), images.flip(axis), images)


def _erased(erasing: v2.RandomErasing, images: Tensor, random: Generator) -> Tensor:
    """Each picture loses the first of its random boxes that fits inside it, if any does."""
    m, _, height, width = images.shape
    sides = np.array([height, width])
    area = height * width * _uniform(random, erasing.scale, m, _ERASING_TRIES)
    ratio = np.exp(_uniform(random, np.log(erasing.ratio).tolist(), m, _ERASING_TRIES))
    boxes = np.sqrt(np.stack([area * ratio, area / ratio], 2)).round().astype(int)
    fits = (boxes < sides).all(2) & (random.random((m, 1)) < erasing.p)
    size = (boxes * fits[..., None])[np.arange(m), fits.argmax(1)]
    start = random.integers(sides - size, endpoint=True)
    from_start = np.arange(sides.max()) - start[..., None]
    inside = _beside(images, (from_start >= 0) & (from_start < size[..., None]))
    rows, columns = inside.unbind(1)
    assert erasing.value is not None
    box = rows[:, None, :height, None] & columns[:, None, None, :width]
    return images.masked_fill(box, erasing.value[0])


def _moved(affine: v2.RandomAffine, images: Tensor, random: Generator) -> Tensor:
    m, _, height, width = shape = images.shape
    sides = np.array([width, height])
    angle = np.deg2rad(_uniform(random, affine.degrees, m))
    scale = _uniform(random, affine.scale or (1, 1), m)
    shift = (random.uniform(-1, 1, (m, 2)) * (affine.translate or 0) * sides).round()
    # From each pixel of the result back to its source, in half-widths and half-heights.
    half, cos, sin = sides / 2, np.cos(angle) / scale, np.sin(angle) / scale
    back = np.stack([cos, sin, -sin, cos], 1).reshape(m, 2, 2) / half[:, None]
    theta = np.concatenate([back * half, -back @ shift[..., None]], 2)
    grid = F.affine_grid(_beside(images, theta), list(shape), align_corners=False)
    mode = getattr(affine.interpolation, "value", affine.interpolation)
    return F.grid_sample(images, grid, mode, align_corners=False)


def _is_grey_or_rgb(images: Tensor) -> bool:
    return images.is_floating_point() and images.shape[1] in (1, 3)


def _jittered(jitter: v2.ColorJitter, images: Tensor, random: Generator) -> Tensor:
    """Brightness, contrast and saturation blend a picture with black, its mean grey and its grey.

    So one formula does any of them, and each picture can take them in an order of its own.
    """
    m, channels, *_ = images.shape
    ranges = [jitter.brightness, jitter.contrast, jitter.saturation if channels == 3 else None]
    kinds = [kind for kind, limits in enumerate(ranges) if limits]
    order = random.permuted(np.tile(kinds, (m, 1)), axis=1).astype(int)
    factors = np.stack([_uniform(random, limits or (1, 1), m) for limits in ranges], 1)
    kept = np.take_along_axis(factors, order, 1)
    shares = np.stack([kept, (1 - kept) * (order == 1), (1 - kept) * (order == 2)])
    luma = _beside(images, np.reshape(_LUMA if channels == 3 else 1.0, (-1, 1, 1)))
    images = images.contiguous()  # a CPU is slow on colours that lie side by side
    for step in _beside(images, shares.transpose(2, 0, 1)[..., None, None, None]).unbind():
        own, of_mean, of_grey = step.unbind()
        grey = (images * luma).sum(1, keepdim=True)
        other = torch.addcmul(of_mean * grey.mean((2, 3), keepdim=True), of_grey, grey)
        images = torch.addcmul(other, own, images).clamp_(0, 1)
    return images


def _one_by_one(transform: Transform, images: Tensor, random: Generator) -> Tensor:
    name, shape = type(transform).__name__, tuple(images.shape[1:])
    try:
        with seeded(int(random.integers(2**32)), images.device):
            changed = [transform(image) for image in images.clone()]  # it may work in place
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"augment's {name} cannot take these pictures: {error}") from error
    for image in changed:
        if (found := getattr(image, "shape", None)) != shape:
            raise UserError(
                f"augment's {name} must give a tensor of the pictures' shape, {shape}, not "
                f"{tuple(found or ())}. Change its size, or set data.image_size."
            )
    return torch.stack(changed).to(images.dtype)


def _uniform(random: Generator, limits: Sequence[float], *shape: int) -> np.ndarray:
    return limits[0] + (limits[1] - limits[0]) * random.random(shape)


def _beside(images: Tensor, draws: np.ndarray) -> Tensor:
    """On the pictures' device, without waiting for a card. Real numbers take their precision."""
    precision = None if draws.dtype == bool else images.dtype
    device = images.device
    return torch.as_tensor(draws, dtype=precision).to(device, non_blocking=device.type == "cuda")
