"""An image before and after its colours are reduced."""

import math
from collections.abc import Iterator
from typing import cast

import numpy as np
from matplotlib.figure import Figure

from thetalab.methods.palette.task import Pixels, palette, reduced_image
from thetalab.report.page import Section, Subject, register
from thetalab.report.plots import canvas

_SIDE = 800  # pixels shown, at most


@register("palette")
def sections(subject: Subject) -> Iterator[Section]:
    image = cast(Pixels, subject.dataset)
    part, colours = image.parts["train"], palette(subject.pipeline)
    before = part.x.astype(np.uint8)[image.pixels]
    after = reduced_image(subject.pipeline, image)
    bits, pixels = max(math.ceil(math.log2(len(colours))), 1), image.pixels.size
    ratio = 24 * pixels / (bits * pixels + 24 * len(colours))
    text = (
        f"A pixel takes {bits} bits in place of 24, which with the palette is {ratio:.1f} times "
        "smaller. reduced.png holds the result at full size."
    )
    figures = [_shown(before, len(part.rows)), _shown(after, len(colours))]
    yield Section("Before and after", text, figures)

    labels = subject.pipeline.apply("predict", part.x)
    shares = np.bincount(labels, part.weight, len(colours)) / pixels
    order = np.argsort(-shares)[:256]
    axes = canvas(9.6, 2, ylabel="% of pixels", xticks=[])
    axes.bar(range(len(order)), 100 * shares[order], color=colours[order] / 255, edgecolor="0.6")
    yield Section("Palette", "clusters.csv lists the colours.", [axes.figure])


def _shown(image: np.ndarray, colours: int) -> Figure:
    step = math.ceil(max(image.shape) / _SIDE)
    axes = canvas(title=f"{colours:,} colours")
    axes.imshow(image[::step, ::step], interpolation="none")
    axes.set_axis_off()
    return axes.figure
