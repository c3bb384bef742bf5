"""Painting pages on signs and photographing them, a batch at a time, and what lies behind them.

The backgrounds hold what looks most like text: bricks, windows, fences and twigs.
"""

import math
import random
from functools import cache

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2.functional import jpeg

from thetalab.apps.ocr.synthesis.glyphs import REACH
from thetalab.apps.ocr.synthesis.pages import HEIGHT, WIDTH, Page

SIDE = 256
_DRAWN = 2 * SIDE
Colour = tuple[int, int, int]


def grey_backgrounds(count: int, seed: int | str) -> Tensor:
    rng = random.Random(seed)
    return torch.from_numpy(np.array([background(rng).convert("L") for _ in range(count)]))


class Painter:
    """Images are (n, height, width), from 0 to 1. A draw for each image is (n, 1, 1)."""

    def __init__(self, rng: random.Random, backgrounds: Tensor) -> None:
        self.rng, self.generator = rng, torch.Generator().manual_seed(rng.getrandbits(63))
        self._backgrounds = backgrounds

    def uniform(self, n: int, low: float = 0, high: float = 1) -> Tensor:
        return low + (high - low) * torch.rand(n, 1, 1, generator=self.generator)

    def normal(self, n: int, spread: float) -> Tensor:
        return spread * torch.randn(n, 1, 1, generator=self.generator)

    def chance(self, n: int, probability: float) -> Tensor:
        return (self.uniform(n) < probability).float()

    def ripples(self, like: Tensor, wavelength: int) -> Tensor:
        """Smooth noise of about unit size."""
        n, height, width = like.shape
        shape = (n, 1, height // wavelength + 2, width // wavelength + 2)
        knots = torch.randn(shape, generator=self.generator)
        return F.interpolate(knots, (height, width), mode="bilinear", align_corners=True)[:, 0]

    def scenery(self, n: int, height: int, width: int) -> Tensor:
        chosen = torch.randint(len(self._backgrounds), (n,), generator=self.generator)
        angle = self.normal(n, 0.08) + self.chance(n, 0.2) * self.uniform(n, 0, 6.3)
        zoom = self.uniform(n, -0.9, 0.3).exp() / 128
        x, y = centred(height, width)
        x = x * zoom * self.normal(n, 0.2).exp() * (1 - 2 * self.chance(n, 0.5))
        y = y * zoom
        u = (x * angle.cos() + self.uniform(n, -0.6, 0.6)) - y * angle.sin()
        v = (x * angle.sin() + self.uniform(n, -0.8, 0.8)) + y * angle.cos()
        source, grid = self._backgrounds[chosen, None].float(), torch.stack([u, v], -1)
        return F.grid_sample(source, grid, "bilinear", "reflection", False)[:, 0] / 255

    def sign(
        self, behind: Tensor, pages: list[Page], u: Tensor, v: Tensor, zoom: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Images with a sign on each, and where the signs cover them.

        (u, v) is each pixel's place on its page, and `zoom` the pixels to one of the page's. Each
        page serves as many images in a row.
        """
        n = len(behind)
        bounds = torch.tensor([page.bounds() for page in pages], dtype=torch.float32)
        left, top, right, bottom = bounds.repeat_interleave(n // len(pages), 0).T[..., None, None]
        across = torch.minimum(u - left, right - u) + 2 + 70 * self.uniform(n) ** 2
        inside = torch.minimum(across, torch.minimum(v - top, bottom - v) + self._margin(n))
        cover = (inside * zoom + 0.5).clamp_(0, 1)

        contrast = self.uniform(n, 0.12, 0.9)
        paper = self.uniform(n) * (1 - contrast)
        paper, ink = _swapped(paper, paper + contrast, self.chance(n, 0.5))
        grain = contrast * self.uniform(n) ** 3 * 0.9
        texture = torch.lerp(behind, behind.roll(1, 0), self.chance(n, 0.5)) - 0.5
        image = torch.lerp(behind, paper + grain * texture, cover)

        fields = torch.from_numpy(np.stack([page.field for page in pages]))[:, None].add_(REACH)
        field = _read(fields, u, v)
        rule = self.uniform(n, 0.4, 2) - (inside - self.uniform(n, -1, 2)).abs()
        field = torch.maximum(field, rule - 20 * self.chance(n, 0.7))
        letters = (field * zoom + 0.5).clamp_(0, 1)
        image = self._raise(image, fields, u, v, zoom, paper, ink)
        face = ink + self.ripples(image, 5) * (0.25 * contrast * self.uniform(n) ** 4)
        face = face + self.ripples(image, 16) * (0.3 * contrast * self.uniform(n) ** 4)
        image, face = self._outline(image, face, field, zoom, paper, ink)
        return torch.lerp(image, face, letters), cover

    def _margin(self, n: int) -> Tensor:
        return 4 + 60 * self.uniform(n) ** 2

    def _raise(
        self,
        image: Tensor,
        fields: Tensor,
        u: Tensor,
        v: Tensor,
        zoom: Tensor,
        paper: Tensor,
        ink: Tensor,
    ) -> Tensor:
        """Letters that stand off the wall show their sides, or cast a shadow."""
        n = len(image)
        across, down = self.normal(n, 1.7), self.normal(n, 1.5)
        near, far = (_read(fields, u + k * across, v + k * down) for k in (0.5, 1))
        softness = self.uniform(n, 0.3, 1)
        shadow = (far * softness + 0.5).clamp_(0, 1) * self.chance(n, 0.2)
        image = image * (1 - shadow * self.uniform(n, 0.2, 0.85))
        sides = (torch.maximum(near, far) * zoom + 0.5).clamp_(0, 1) * self.chance(n, 0.22)
        tone = torch.lerp(paper, ink, self.uniform(n, -0.8, 0.8)).clamp_(0, 1)
        return torch.lerp(image, tone, sides)

    def _outline(
        self, image: Tensor, face: Tensor, field: Tensor, zoom: Tensor, paper: Tensor, ink: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Some letters have a rim or a glow, and of some the rim is all that stands out."""
        n = len(image)
        glow = (1 + field / REACH).clamp_(0, 1) ** 2 * self.chance(n, 0.06)
        image = torch.lerp(image, ink, glow * self.uniform(n, 0.2, 0.7))
        hollow = self.chance(n, 0.05)
        width = torch.lerp(self.uniform(n, 0.6, 2.2), self.uniform(n, 0.6, 1.3), hollow)
        rim = ((field + width) * zoom + 0.5).clamp_(0, 1)
        tone = torch.lerp(paper, ink, self.uniform(n, -1.5, 0.5)).clamp_(0, 1)
        image = torch.lerp(image, tone, rim * self.chance(n, 0.15))
        core = ((field - self.uniform(n, 0, 0.8)) * zoom + 0.5).clamp_(0, 1)
        filling = torch.lerp(paper, ink, self.uniform(n, -0.4, 0.6)).clamp_(0, 1)
        return torch.lerp(image, ink, rim * hollow), torch.lerp(face, filling, core * hollow)

    def obstruct(self, image: Tensor) -> Tensor:
        """Twigs and wires in front of some."""
        n = len(image)
        twigs = (1.4 - self.ripples(image, 24).abs() * self.uniform(n, 15, 40)).clamp_(0, 1)
        tone = image.mean((1, 2), keepdim=True) + self.normal(n, 1.5) * _spread(image)
        return torch.lerp(image, tone, twigs * self.chance(n, 0.06))

    def photograph(self, image: Tensor, most_blur: float, coarsest: float = 1) -> Tensor:
        """Uneven light, blur, sharpening, noise and JPEG, some with pixels up to so much wider."""
        n, height, width = image.shape
        light = self.ripples(image, 48)
        edge = (light * 12).clamp_(-1, 1) * (self.chance(n, 0.12) * self.uniform(n, 0, 0.3))
        image = image * (1 + light * (0.25 * self.uniform(n) ** 2) + edge)
        blur = 0.25 + most_blur * self.uniform(n) ** 2.2
        # A lens blurs light and not its gamma, so bright strokes swell.
        gamma = self.uniform(n, 0.8, 2.2)
        image = image.clamp_(0.01, 1.2) ** gamma
        image = _blurred(image, blur * self.normal(n, 0.2).exp(), blur) ** (1 / gamma)
        halo = self.chance(n, 0.25) * self.uniform(n, 0, 1.5)
        image = image + halo * (image - _blurred(image, halo + 0.5, halo + 0.5))
        noise = _spread(image) * 0.22 * self.uniform(n) ** 2.5
        image = (image + noise * self.ripples(image, self.rng.choice((1, 2)))).clamp_(0, 1)
        for some in image[: 3 * n // 4, None].split(max(n // 8, 1)):
            if len(some):
                shrink = coarsest ** (self.rng.random() ** 1.5)
                size = round(height / shrink), round(width / shrink)
                small = (F.interpolate(some, size, mode="bilinear") * 255).byte()
                saved = jpeg(small.view(1, -1, size[1]), self.rng.randint(30, 95)).view_as(small)
                some.copy_(F.interpolate(saved / 255, (height, width), mode="bilinear"))
        return image


def centred(height: int, width: int) -> tuple[Tensor, Tensor]:
    """The x (1, 1, width) and y (1, height, 1) of each pixel's centre, from the image's."""
    x, y = (torch.arange(size) + (1 - size) / 2 for size in (width, height))
    return x[None, None, :], y[None, :, None]


def _spread(images: Tensor) -> Tensor:
    return images.std((1, 2), keepdim=True)


def _swapped(one: Tensor, other: Tensor, swap: Tensor) -> tuple[Tensor, Tensor]:
    return torch.lerp(one, other, swap), torch.lerp(other, one, swap)


def _read(fields: Tensor, u: Tensor, v: Tensor) -> Tensor:
    """The pages' fields (p, 1, HEIGHT, WIDTH), which are 0 far from ink, at these places."""
    grid = torch.stack([u * (2 / WIDTH) - 1, v * (2 / HEIGHT) - 1], -1)
    grid = grid.view(len(fields), -1, u.shape[2], 2)
    return F.grid_sample(fields, grid, align_corners=False).view_as(u) - REACH


def _blurred(image: Tensor, across: Tensor, down: Tensor) -> Tensor:
    """Gaussian blur with a width for each image."""
    n, taps = len(image), torch.arange(-4.0, 5)
    wide, tall = (
        (-0.5 * (taps / sigma) ** 2).clamp(min=-30).softmax(-1) for sigma in (across, down)
    )
    padded = F.pad(image[None], (4, 4, 4, 4), "replicate")
    padded = F.conv2d(padded, wide.view(n, 1, 1, 9), groups=n)
    return F.conv2d(padded, tall.view(n, 1, 9, 1), groups=n)[0]


def background(rng: random.Random) -> Image.Image:
    """An RGB square of SIDE pixels."""
    if rng.random() < 0.22:
        photo = rng.choice(_photos())
        side = rng.randint(140, photo.height)
        x, y = rng.randint(0, photo.width - side), rng.randint(0, photo.height - side)
        return photo.resize((SIDE, SIDE), box=(x, y, x + side, y + side))
    image = Image.new("RGB", (_DRAWN, _DRAWN), colour(rng))
    draw = ImageDraw.Draw(image)
    for pattern in rng.choices(_PATTERNS, k=rng.randint(1, 3)):
        pattern(draw, rng)
    image = image.reduce(2).filter(ImageFilter.GaussianBlur(rng.uniform(0, 0.8)))
    return Image.blend(image, _clouds(rng), rng.uniform(0, 0.8) ** 2)


def colour(rng: random.Random, near: Colour | None = None, spread: float = 50) -> Colour:
    grey = rng.uniform(0, 255) if near is None else rng.gauss(0, spread)
    tint = 45 if near is None else spread / 4
    red, green, blue = (
        min(max(round(base + grey + rng.gauss(0, tint)), 0), 255) for base in near or (0, 0, 0)
    )
    return red, green, blue


@cache
def _photos() -> list[Image.Image]:
    from sklearn.datasets import load_sample_images

    temple, flower = (Image.fromarray(pixels) for pixels in load_sample_images().images)
    return [temple, temple, flower]


def _clouds(rng: random.Random) -> Image.Image:
    noise, roughness = np.random.default_rng(rng.getrandbits(32)), rng.uniform(-0.2, 0.7)
    total = np.zeros((SIDE, SIDE), np.float32)
    for cells in (4, 12, 32, 64, 128):
        octave = Image.fromarray(noise.standard_normal((cells, cells), np.float32))
        total += np.asarray(octave.resize((SIDE, SIDE))) / cells**roughness
    return Image.fromarray((128 + 55 * total / total.std()).clip(0, 255)).convert("RGB")


def _region(rng: random.Random) -> tuple[int, int, int, int]:
    left, top = rng.randint(-200, 250), rng.randint(-200, 350)
    right, bottom = left + rng.randint(300, 800), top + rng.randint(220, 700)
    return max(left, 0), max(top, 0), min(right, _DRAWN), min(bottom, _DRAWN)


def _shape(
    draw: ImageDraw.ImageDraw, kind: int, box: tuple[float, ...], fill: Colour, stroke: int
) -> None:
    left, top, right, bottom = box
    if kind == 0:
        draw.rectangle(box, fill)
    elif kind == 1:
        draw.ellipse(box, fill)
    elif kind == 2:
        draw.rectangle(box, outline=fill, width=stroke)
    elif kind == 3:
        draw.polygon([(left, bottom), (right, bottom), ((left + right) / 2, top)], fill)
    else:
        draw.ellipse(box, outline=fill, width=stroke)


def _clutter(draw: ImageDraw.ImageDraw, rng: random.Random) -> None:
    """Overlapping shapes with many small and few large, as in natural scenes."""
    kinds, smallest = rng.sample((0, 0, 1, 1, 2, 3, 4), 2), rng.uniform(4, 25)
    for _ in range(rng.randint(20, 500)):
        size, aspect = min(smallest / (1 - rng.random()) ** 0.7, 300), rng.lognormvariate(0, 0.6)
        x, y = rng.uniform(-30, _DRAWN), rng.uniform(-30, _DRAWN)
        box = (x, y, x + size * aspect, y + size / aspect)
        _shape(draw, rng.choice(kinds), box, colour(rng), rng.randint(1, 6))


def _grid(draw: ImageDraw.ImageDraw, rng: random.Random) -> None:
    """Bricks, tiles, windows or a row of ornaments."""
    left, top, right, bottom = _region(rng)
    height = rng.randint(12, 60)
    width = max(round(height * rng.lognormvariate(0.2, 0.7)), 8)
    gap_x, gap_y = (rng.randint(2, 6) if rng.random() < 0.5 else rng.randint(4, 40) for _ in "xy")
    kind, stroke = rng.choice((0, 0, 0, 0, 1, 2, 2, 3, 4)), rng.randint(2, 5)
    base, spread, stagger = colour(rng), rng.uniform(0, 45), rng.choice((0, 0.5))
    draw.rectangle((left, top, right, bottom), mortar := colour(rng))
    panes = rng.random() < 0.3
    for row, y in enumerate(range(top, bottom, height + gap_y)):
        for x in range(left - round(row % 2 * stagger * width), right, width + gap_x):
            _shape(draw, kind, (x, y, x + width, y + height), colour(rng, base, spread), stroke)
            if panes:
                draw.line((x + width / 2, y, x + width / 2, y + height), mortar, 2)
                draw.line((x, y + height / 2, x + width, y + height / 2), mortar, 2)


def _fence(draw: ImageDraw.ImageDraw, rng: random.Random) -> None:
    left, top, right, _ = _region(rng)
    fill, stroke, step = colour(rng), rng.randint(2, 8), rng.randint(8, 36)
    height, lean = rng.choice((rng.randint(18, 60), rng.randint(60, 400))), rng.gauss(0, 0.15)
    uneven = rng.choice((0, 0, 0.3))
    for post in range(left, right, step):
        x = post + rng.gauss(0, uneven * step)
        draw.line((x, top, x + lean * height, top + height), colour(rng, fill, 15), stroke)
    for share in rng.sample((0, 0.2, 0.5, 0.8, 1), rng.randint(0, 3)):
        draw.line((left, top + share * height, right, top + share * height), fill, stroke)


def _twigs(draw: ImageDraw.ImageDraw, rng: random.Random) -> None:
    base, length, bend = colour(rng), rng.uniform(5, 40), rng.uniform(0.05, 0.9)
    thickest, spread = rng.randint(2, 7), rng.uniform(5, 70)
    heading = rng.choice((None, math.pi / 2))
    for _ in range(rng.randint(15, 400)):
        points = [(rng.uniform(0, _DRAWN), rng.uniform(0, _DRAWN))]
        angle = heading or rng.uniform(0, math.tau)
        for _ in range(rng.randint(1, 5)):
            angle += rng.gauss(0, bend)
            x, y = points[-1]
            points.append((x + length * math.cos(angle), y + length * math.sin(angle)))
        draw.line(points, colour(rng, base, spread), rng.randint(1, thickest))


def _frames(draw: ImageDraw.ImageDraw, rng: random.Random) -> None:
    """The long edges of walls, doors and shelves."""
    for _ in range(rng.randint(3, 25)):
        x, y = rng.uniform(-100, _DRAWN), rng.uniform(-100, _DRAWN)
        box = (x, y, x + 600 * rng.random() ** 2 + 4, y + 600 * rng.random() ** 2 + 4)
        _shape(draw, rng.choice((0, 0, 2)), box, colour(rng), rng.randint(2, 9))


_PATTERNS = (_clutter, _clutter, _grid, _grid, _fence, _twigs, _frames, _frames)
