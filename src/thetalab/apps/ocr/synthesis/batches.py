"""Fresh training batches for each stage."""

import random
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from thetalab.apps.ocr import lines
from thetalab.apps.ocr.language import ALPHABET, REJECT
from thetalab.apps.ocr.networks import DETECTED_CAP, STRIDE, STRIP, STRIP_CAP, UNUSED
from thetalab.apps.ocr.synthesis.fonts import Font
from thetalab.apps.ocr.synthesis.glyphs import CAP
from thetalab.apps.ocr.synthesis.pages import Page, Typesetter
from thetalab.apps.ocr.synthesis.painting import Painter, centred

Batch = tuple[Tensor, Tensor]
_PATCH, _STRIP_WIDTH, _STRIPS_A_PAGE = (96, 128), 192, 4
_EDGES_A_STRIP = 48


@dataclass
class Strips:
    images: Tensor  # (n, STRIP, w)
    #: For each strip, its words and their cuts, some of which lie beyond its ends.
    words: list[list[tuple[str, list[float]]]]
    middle: Tensor  # (n, w): how far the line's middle lies below the strip's
    cap: Tensor  # (n,)


class Synthesiser:
    def __init__(
        self, fonts: list[Font], backgrounds: Tensor, seed: int | str, made_up_fonts: int = 0
    ) -> None:
        self.rng = random.Random(seed)
        self.typesetter = Typesetter(fonts, self.rng, made_up_fonts)
        self.painter = Painter(self.rng, backgrounds)

    def for_detector(self, n: int) -> Batch:
        """Scenery with up to two signs. Text too small or large for this scale counts as none."""
        images = self.painter.scenery(n, *_PATCH)
        truth = torch.zeros(n, 4, _PATCH[0] // STRIDE, _PATCH[1] // STRIDE)
        truth[:, 3] = 1
        for count, stray in ((3 * n // 4, 25), (n // 4, 70)):
            if count:
                self._add_signs(images[n - count :], truth[n - count :], stray)
        order = torch.randperm(n, generator=self.painter.generator)
        return self.painter.photograph(images[order], 0.9), truth[order]

    def _add_signs(self, images: Tensor, truth: Tensor, stray: float) -> None:
        n, draw = len(images), self.painter
        pages = [self.typesetter.page(self.rng.choice((1, 1, 2, 3, 4, 6))) for _ in range(n)]
        size = torch.lerp(
            draw.uniform(n, -0.4, 0.45), draw.uniform(n, -1.2, 2), draw.chance(n, 0.3)
        )
        zoom = size.exp() * DETECTED_CAP / CAP
        angle = draw.normal(n, 0.04) + draw.chance(n, 0.25) * draw.normal(n, 0.2)
        x, y = centred(*_PATCH)
        x, y = x + draw.normal(n, stray), y + draw.normal(n, 0.6 * stray)
        along, down = x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()
        left, top, right, bottom = torch.tensor([page.bounds() for page in pages]).T[
            ..., None, None
        ]
        v = down / zoom
        u = (along / zoom + v * self._slant(n)) / self._stretch(n)
        u = u + torch.lerp(left, right, draw.uniform(n, 0.15, 0.85))
        v = v + torch.lerp(top, bottom, draw.uniform(n, 0.2, 0.8))
        painted, cover = draw.sign(images, pages, u, v, zoom)
        images.copy_(painted)

        u, v, cover = (torch.nn.functional.avg_pool2d(full, STRIDE) for full in (u, v, cover))
        below, inward = _nearest_lines(pages, u, v)
        text = (below.abs() < 0.27 * CAP) & (inward > 0)
        near = (below.abs() < 0.36 * CAP) & (inward > -0.3 * CAP)
        fits, nearly_fits = (size > -0.42) & (size < 0.47), (size > -0.75) & (size < 0.8)
        text &= fits
        offset = below * zoom / angle.cos() / DETECTED_CAP
        maps = [text, offset * text, size * text, text | ~(near & nearly_fits)]
        truth.copy_(torch.where(cover[:, None] > 0.5, torch.stack(maps, 1), truth))

    def for_segmenter(self, n: int) -> Batch:
        strips = self._strips(n, looseness=1.6, empty=n // 5)
        truth = np.zeros((len(strips.words), 4, _STRIP_WIDTH), np.float32)
        x = np.arange(_STRIP_WIDTH) + 0.5
        for row, words in zip(truth, strips.words, strict=True):
            if words:
                every = np.concatenate([cuts for _, cuts in words])
                row[0] = np.exp(-0.5 * (np.abs(x - every[:, None]).min(0) / 1.1) ** 2)
            for _, cuts in words:
                row[1, max(round(cuts[0]), 0) : max(round(cuts[-1]), 0)] = 1
        truth[:, 2] = strips.middle.numpy() / STRIP_CAP
        truth[:, 3] = (strips.cap / STRIP_CAP).log().numpy()[:, None]
        return strips.images, torch.from_numpy(truth)

    def for_classifier(self, n: int) -> Batch:
        """About n windows: characters between cuts, wrong cuts, and characters in tight boxes."""
        strips, rng = self._strips(n // 9, looseness=1, empty=n // 50), self.rng
        spans, labels, boxes, boxed = [], [], [], []
        for index, words in enumerate(strips.words):
            start, cap = index * _STRIP_WIDTH, float(strips.cap[index])
            for character, left, right in self._candidates(words, carelessness=1):
                if character and character.isalnum() and rng.random() < 0.2:
                    middle = STRIP / 2 + float(strips.middle[index, int(left)])
                    top, bottom = (middle + cap * end for end in _extent(character))
                    loose = [abs(rng.gauss(0, 0.07 * cap)) for _ in range(4)]
                    sides = left - loose[0], top - loose[1], right + loose[2], bottom + loose[3]
                    boxes.append(sides)
                    boxed.append((index, ALPHABET.index(character)))
                else:
                    spans.append((start + left, start + right))
                    labels.append(ALPHABET.index(character) if character else REJECT)
        joined = strips.images.transpose(0, 1).reshape(STRIP, -1)
        rows, classes = torch.tensor(boxed, dtype=torch.long).view(-1, 2).T
        views = [
            lines.between_cuts(joined, *torch.tensor(spans).view(-1, 2).T),
            lines.in_boxes(strips.images[rows], torch.tensor(boxes).view(-1, 4)),
        ]
        x, y = torch.cat(views), torch.cat([torch.tensor(labels, dtype=torch.long), classes])
        # One size for every batch, because each new size has its convolutions planned afresh.
        chosen = torch.randperm(max(n, len(y)), generator=self.painter.generator)[:n] % len(y)
        return x[chosen], y[chosen]

    def for_context(self, n: int) -> Batch:
        """Strips, and for each its candidates' left cuts, right cuts and classes, side by side."""
        strips = self._strips(n, looseness=1.1, empty=n // 8)
        truth = []
        for words in strips.words:
            found = [one for _ in range(4) for one in self._candidates(words, carelessness=2.2)]
            self.rng.shuffle(found)
            rows = [(a, b, ALPHABET.index(one) if one else REJECT) for one, a, b in found]
            truth.append((rows + [(0, 1, UNUSED)] * _EDGES_A_STRIP)[:_EDGES_A_STRIP])
        return strips.images, torch.tensor(truth, dtype=torch.float32).mT.flatten(1)

    def _candidates(
        self, words: list[tuple[str, list[float]]], carelessness: float
    ) -> list[tuple[str, float, float]]:
        """Each character between its cuts, and as "" the mistakes that a segmenter makes."""
        rng, found = self.rng, []
        for text, cuts in words:
            for at, (left, right) in enumerate(pairwise(cuts)):
                found.append((text[at], left, right))
                chance, part = rng.random() / carelessness, (right - left) * rng.uniform(0.33, 0.67)
                if chance < 0.11 and at + 2 < len(cuts):
                    merged = 3 if chance < 0.02 and at + 3 < len(cuts) else 2
                    found.append(("", left, cuts[at + merged]))
                elif chance < (0.5 if text[at] in "mwMW" else 0.21) and right - left > 8:
                    earlier, later = cuts[max(at - 1, 0)], cuts[min(at + 2, len(cuts) - 1)]
                    halves = (left, left + part), (left + part, right)
                    wrong = (*halves, *halves, (earlier, left + part), (left + part, later))
                    found.append(("", *rng.choice(wrong)))
        if not words:
            starts = [rng.uniform(0, _STRIP_WIDTH) for _ in range(7)]
        else:
            starts = [words[-1][1][-1] + rng.uniform(0, 12)]
            first = words[0][1][0] - rng.uniform(0, 6)
            found.append(("", first - rng.uniform(4, 18), first))
        found += [("", start, start + rng.uniform(4, 22)) for start in starts]
        moved = [(one, a + rng.gauss(0, 0.75), b + rng.gauss(0, 0.75)) for one, a, b in found]
        return [(one, a, b) for one, a, b in moved if 0 < a < b - 1 < _STRIP_WIDTH - 1]

    def _strips(self, n: int, looseness: float, empty: int) -> Strips:
        """Lines as the detector hands them on: `looseness` scales its errors. Some hold no text."""
        draw, rng = self.painter, self.rng
        count = -(-(n - empty) // _STRIPS_A_PAGE)
        pages = [self.typesetter.page(rng.randint(2, 4)) for _ in range(count)]
        lines = [page.lines[k % len(page.lines)] for page in pages for k in range(_STRIPS_A_PAGE)]
        m = len(lines)
        cap = STRIP_CAP * draw.normal(m, 0.09 * looseness).exp()
        zoom, stretch = cap / CAP, self._stretch(m)
        wide = zoom * stretch
        x, y = centred(STRIP, _STRIP_WIDTH)
        middle = draw.normal(m, 1.1) + x * draw.normal(m, 0.008) + x**2 * draw.normal(m, 6e-5)
        swing = (x * draw.uniform(m, 0.012, 0.04) + draw.uniform(m, 0, 6.3)).sin()
        middle = (
            middle + swing * draw.normal(m, 1.1 * looseness) * draw.chance(m, 0.3)
        ) * looseness
        left, right = torch.tensor([line.ends for line in lines]).T[..., None, None]
        slack = (right - left - _STRIP_WIDTH / wide).abs() / 2 + 12
        centre = (left + right) / 2 + slack * draw.uniform(m, -1, 1)
        v = (y - middle) / zoom
        u = centre + x / wide + v * self._slant(m) / stretch
        # Other fonts put their crossbars, bowls and x-height elsewhere.
        v = v + draw.normal(m, 0.9) * (v * (3.14 / CAP)).clamp(-1.57, 1.57).cos()
        wobble = draw.uniform(m, 0, 0.9)
        u, v = u + wobble * draw.ripples(u, 7), v + wobble * draw.ripples(v, 8)
        v = v + torch.tensor([line.middle for line in lines])[:, None, None]
        scenery = draw.scenery(m + empty, STRIP, _STRIP_WIDTH)
        painted, _ = draw.sign(scenery[:m], pages, u, v, zoom)
        images = torch.cat([painted, scenery[m:]])
        words = [
            [
                (text, [(cut - at) * scale + _STRIP_WIDTH / 2 for cut in cuts])
                for text, cuts in line.words
            ]
            for line, at, scale in zip(
                lines, centre.flatten().tolist(), wide.flatten().tolist(), strict=True
            )
        ] + [[]] * empty
        middle = torch.cat([middle[:, 0], torch.zeros(empty, _STRIP_WIDTH)])
        cap = torch.cat([cap.flatten(), torch.full((empty,), STRIP_CAP)])
        order = torch.randperm(m + empty, generator=draw.generator)[:n]
        images = draw.photograph(draw.obstruct(images[order]), 1.25, coarsest=2.1)
        strips = Strips(images, [words[i] for i in order.tolist()], middle[order], cap[order])
        self._crop(strips)
        return strips

    def _crop(self, strips: Strips) -> None:
        """Where a strip reaches past the edge of a picture, the last pixels are repeated."""
        rng = self.rng
        for index, words in enumerate(strips.words):
            if words and rng.random() < 0.25:
                middle, cap = STRIP / 2 + strips.middle[index], float(strips.cap[index])
                top = int(middle.min() - cap * rng.uniform(0.45, 0.9))
                bottom = int(middle.max() + cap * rng.uniform(0.5, 0.9))
                left = min(int(words[0][1][0] - rng.uniform(-1, 9)), _STRIP_WIDTH - 1)
                right = max(int(words[-1][1][-1] + rng.uniform(-1, 9)), 0)
                rows = torch.arange(STRIP).clamp(top, bottom)
                columns = torch.arange(_STRIP_WIDTH).clamp(left, right)
                strips.images[index] = strips.images[index, rows[:, None], columns]

    def _stretch(self, n: int) -> Tensor:
        return (self.painter.normal(n, 0.23) - 0.13).exp().clamp(0.48, 1.5)

    def _slant(self, n: int) -> Tensor:
        draw = self.painter
        return draw.normal(n, 0.08) + draw.chance(n, 0.22) * draw.uniform(n, -0.22, 0.4)


def _extent(character: str) -> tuple[float, float]:
    """The usual top and bottom of a character, in capitals' heights from their middle."""
    top = -0.24 if character in "acegmnopqrsuvwxyz" else -0.52
    return top, 0.78 if character in "gjpqy" else 0.52


def _nearest_lines(pages: list[Page], u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """How far below each point the nearest line's middle lies, and how far inside its ends."""
    below, inward = torch.empty_like(u), torch.empty_like(u)
    for index, page in enumerate(pages):
        middles, lefts, rights = torch.tensor([(one.middle, *one.ends) for one in page.lines]).T
        nearest = (middles - v[index, ..., None]).abs().argmin(-1)
        below[index] = middles[nearest] - v[index]
        inward[index] = torch.minimum(u[index] - lefts[nearest], rights[nearest] - u[index])
    return below, inward
