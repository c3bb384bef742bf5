"""Distorted copies of training pictures, the cheapest new data. Each picture has its own draw."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files

import torch
import yaml
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms import v2

from thetalab.errors import UserError, unknown
from thetalab.linalg.sparse import dense
from thetalab.models.cnn import as_images
from thetalab.optim.options import Transform
from thetalab.optim.rows import ImageLayout, Rows
from thetalab.training.devices import seeded

_FLIPS = {v2.RandomVerticalFlip: 2, v2.RandomHorizontalFlip: 3}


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
        pixels = replace(batch, x=x * spread + mean)
        changed = distorted(pixels, ImageLayout(image_layout.shape), transforms, seed)
        return replace(batch, x=(dense(changed.x) - mean) / spread)
    given = as_images(x, image_layout.shape)
    images = given.clone()  # a transform may work in place
    with seeded(seed, x.device):
        for transform in transforms:
            images = _applied(transform, images)
    return replace(batch, x=images if given is x else images.permute(0, 2, 3, 1).reshape(x.shape))


def _applied(transform: Transform, images: Tensor) -> Tensor:
    """torchvision makes one draw for a whole batch, so most transforms get a picture at a time."""
    # A subclass may do anything, so only torchvision's own classes are taken at once.
    if type(transform) in _FLIPS and isinstance(transform, v2.Transform):
        return _flipped(images, transform.p, _FLIPS[type(transform)])
    if _is_plain_affine(transform):
        return _moved(transform, images)
    name, shape = type(transform).__name__, tuple(images.shape[1:])
    try:
        changed = [transform(image) for image in images]
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"augment's {name} cannot take these pictures: {error}") from error
    for image in changed:
        if (found := getattr(image, "shape", None)) != shape:
            raise UserError(
                f"augment's {name} must give a tensor of the pictures' shape, {shape}, not "
                f"{tuple(found or ())}. Change its size, or set data.image_size."
            )
    return torch.stack(changed).to(images.dtype)


def _flipped(images: Tensor, chance: float, axis: int) -> Tensor:
    chosen = (torch.rand(len(images), 1, 1, 1) < chance).to(images.device)
    return torch.where(chosen, images.flip(axis), images)


def _is_plain_affine(transform: Transform) -> bool:
    is_affine = type(transform) is v2.RandomAffine
    return is_affine and not any(getattr(transform, name) for name in ("shear", "center", "fill"))


def _moved(affine: v2.RandomAffine, images: Tensor) -> Tensor:
    """RandomAffine's draws and its warp, for all pictures in one step."""
    m, _, height, width = images.shape

    def uniform(low: float, high: float) -> Tensor:
        return torch.empty(m).uniform_(low, high)

    angle, scale = uniform(*affine.degrees).deg2rad(), uniform(*affine.scale or (1, 1))
    reach = torch.tensor(affine.translate or (0, 0)) * torch.tensor([width, height])
    shift = (torch.empty(m, 2).uniform_(-1, 1) * reach).round()
    # From each pixel of the result back to its source, in half-widths and half-heights.
    half = torch.tensor([width, height]) / 2
    cos, sin = angle.cos() / scale, angle.sin() / scale
    back = torch.stack([cos, sin, -sin, cos], 1).view(m, 2, 2) / half[:, None]
    theta = torch.cat([back * half, -back @ shift[..., None]], 2).to(images)
    grid = F.affine_grid(theta, list(images.shape), align_corners=False)
    mode = getattr(affine.interpolation, "value", affine.interpolation)
    return F.grid_sample(images, grid, mode, align_corners=False)
