"""The three stages, each a small convolutional network on grey pictures from 0 to 1."""

from collections.abc import Iterator
from itertools import zip_longest

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from thetalab.apps.ocr.language import REJECT
from thetalab.models.cnn import conv_block
from thetalab.training.devices import running_on

#: The detector's window moves this far, and knows capitals of about this height.
STRIDE, DETECTED_CAP = 4, 14.0
#: A line of text is cut out as a strip this high, with capitals of this height.
STRIP, STRIP_CAP = 32, 18.0
#: The width of the classifier's window.
WINDOW = 24
#: The class of a place in a batch that holds no candidate.
UNUSED = -1
#: Strips are read side by side, this far apart. No one filter reaches across the gap.
_GAP = 16
#: A row of strips has one of a few widths, since each new one has its convolutions planned afresh.
_ROW_UNIT, _ROW = 256, 2048


class Folded(nn.Sequential):
    """Outside training, a batch normalisation is a fixed scale and shift: a part of its filter."""

    def forward(self, x: Tensor, inside: Tensor | None = None) -> Tensor:
        """`inside` is 0 between strips, where each layer must see the zeros of its padding."""
        if self.training:
            return super().forward(x)
        x = x.to(memory_format=torch.channels_last)  # contiguous() leaves one channel as it is
        for layer, after in zip_longest(self, [*self][1:]):
            if isinstance(layer, nn.Conv2d) and isinstance(after, nn.BatchNorm2d):
                assert after.running_mean is not None and after.running_var is not None
                scale = after.weight * (after.running_var + after.eps).rsqrt()
                shift = after.bias - scale * after.running_mean
                x = layer._conv_forward(x, layer.weight * scale[:, None, None, None], shift)
                if inside is not None:
                    x *= inside[:: len(inside) // x.shape[3]]
            elif not isinstance(layer, nn.BatchNorm2d):
                x = layer(x)
        return x


class Stage(nn.Module):
    """`channels` sets the size of the network."""

    layers: nn.Sequential

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def _run(self, x: Tensor, *inside: Tensor | None) -> Tensor:
        with running_on(x.device):
            return self.layers(x.contiguous(memory_format=torch.channels_last), *inside)

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        """The loss of each picture."""
        raise NotImplementedError


class Detector(Stage):
    """A sliding window, run as convolutions: (n, h, w) → (n, 3, h/4, w/4).

    For each window: the logit that a line of text runs through its centre, how far below the
    line's middle is, and the log of its height. Both are in units of DETECTED_CAP.
    """

    def __init__(self, channels: int = 16) -> None:
        super().__init__()
        c = channels
        self.layers = Folded(
            *conv_block(1, c, 4, stride=2, padding=1),
            *conv_block(c, 2 * c, 3, stride=2, padding=1),
            *conv_block(2 * c, 3 * c, 3, stride=2, padding=1),
            *conv_block(3 * c, 3 * c, 3, padding=1),
            *conv_block(3 * c, 3 * c, 3, padding=(1, 2), dilation=(1, 2)),
            *conv_block(3 * c, 3 * c, 3, padding=1),
            nn.Conv2d(3 * c, 3 * 4, 1),
            nn.PixelShuffle(2),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self._run(_even_contrast(x[:, None], (8, 8)))

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        """y holds the three true maps, and a fourth that says which scores count."""
        out, text = self(x), y[:, 0]
        score = F.binary_cross_entropy_with_logits(out[:, 0], text, reduction="none") * y[:, 3]
        place = F.smooth_l1_loss(out[:, 1:], y[:, 1:3], reduction="none", beta=0.1).sum(1)
        return 10 * (score * (1 + text) + 2 * place * text).mean((1, 2))


class Segmenter(Stage):
    """A window that slides along a strip: (n, STRIP, w) → (n, 4, w).

    For each column: the logits that a cut between characters lies there and that it is part of a
    word, then the line's middle and log height as for the detector, in units of STRIP_CAP.
    """

    def __init__(self, channels: int = 16) -> None:
        super().__init__()
        c = channels
        self.layers = nn.Sequential(  # one strip is too little work to repay folding
            *conv_block(1, c, 4, stride=2, padding=1),
            *conv_block(c, 2 * c, 3, stride=(2, 1), padding=1),
            *conv_block(2 * c, 3 * c, 3, stride=(2, 1), padding=1),
            *conv_block(3 * c, 4 * c, (4, 3), padding=(0, 1)),
            *conv_block(4 * c, 4 * c, (1, 3), padding=(0, 2), dilation=(1, 2)),
            *conv_block(4 * c, 4 * c, (1, 3), padding=(0, 4), dilation=(1, 4)),
            *conv_block(4 * c, 4 * c, (1, 3), padding=(0, 7), dilation=(1, 7)),
            nn.Conv2d(4 * c, 4 * 2, (1, 3), padding=(0, 1)),
        )

    def forward(self, x: Tensor) -> Tensor:
        pairs = self._run(_even_contrast(x[:, None], (STRIP, 8)))  # one for two columns
        return pairs.reshape(len(x), 4, 2, -1).transpose(2, 3).flatten(2)

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        out = self(x)
        scores = F.binary_cross_entropy_with_logits(out[:, :2], y[:, :2], reduction="none")
        place = F.smooth_l1_loss(out[:, 2:], y[:, 2:], reduction="none", beta=0.1).sum(1)
        return (2 * scores[:, 0] + scores[:, 1] + place * y[:, 1]).mean(1)


class Classifier(Stage):
    """Logits for the alphabet and REJECT: (n, 2, STRIP, WINDOW) → (n, REJECT + 1).

    The second channel marks the columns between the character's two cuts.
    """

    def __init__(self, channels: int = 16) -> None:
        super().__init__()
        c = channels
        self.layers = Folded(
            *conv_block(2, 2 * c, 4, stride=2, padding=1),
            *conv_block(2 * c, 4 * c, 3, stride=2, padding=1),
            *conv_block(4 * c, 4 * c, 3, padding=1),
            *conv_block(4 * c, 6 * c, 3, stride=2, padding=1),
            nn.Flatten(),
            nn.Linear(6 * c * (STRIP // 8) * (WINDOW // 8), 10 * c, bias=False),
            nn.BatchNorm1d(10 * c),
            nn.ReLU(),
            nn.Linear(10 * c, REJECT + 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        grey, between = x[:, :1], x[:, 1:]
        grey = grey - grey.mean((2, 3), keepdim=True)
        grey = grey * (grey.square().mean((2, 3), keepdim=True) + 1e-4).rsqrt()
        return self._run(torch.cat([grey, between], 1))

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(self(x), y, reduction="none", label_smoothing=0.02)


class ContextClassifier(Stage):
    """The same logits from a whole strip, so with several neighbours in view on each side.

    Strips (n, STRIP, w) and their candidates' cuts, (n, e) and (n, e) → (n, e, REJECT + 1).
    """

    def __init__(self, channels: int = 16) -> None:
        super().__init__()
        c = channels
        self.layers = Folded(
            *conv_block(1, 2 * c, 4, stride=2, padding=1),
            *conv_block(2 * c, 4 * c, 3, stride=2, padding=1),
            *conv_block(4 * c, 4 * c, 3, padding=1),
            *conv_block(4 * c, 6 * c, 3, stride=(2, 1), padding=1),
            *conv_block(6 * c, 6 * c, 3, padding=1),
            *conv_block(6 * c, 10 * c, (STRIP // 8, 1)),
        )
        self.neighbours = nn.ModuleList(
            Folded(*conv_block(10 * c, 10 * c, (1, 3), padding=(0, d), dilation=(1, d)))
            for d in (1, 2, 4)
        )
        self.finer = nn.Conv2d(10 * c, 2 * 6 * c, 1)
        self.head = nn.Sequential(
            nn.Linear(3 * 6 * c + 1, 12 * c), nn.ReLU(), nn.Linear(12 * c, REJECT + 1)
        )

    def forward(self, x: Tensor, left: Tensor, right: Tensor) -> Tensor:
        return self.classify(self.features(x), left, right)

    def features(self, x: Tensor, inside: Tensor | None = None) -> Tensor:
        """A vector for every second column: (n, w/2, d)."""
        x = self._run(_even_contrast(x[:, None], (STRIP, 8), inside), inside)
        for layer in self.neighbours:
            x = x + layer(x, inside)
        return self.finer(x)[:, :, 0].mT.unflatten(2, (2, -1)).flatten(1, 2)

    def classify(self, features: Tensor, left: Tensor, right: Tensor) -> Tensor:
        """From the features at each candidate's two cuts and at its middle, and its width."""
        places = torch.stack([left, (left + right) / 2, right], 2).flatten(1) / 2 - 0.5
        columns = torch.arange(features.shape[1], device=features.device)
        shares = (1 - (places.clamp(0, len(columns) - 1)[..., None] - columns).abs()).relu()
        seen = (shares @ features).view(*left.shape, -1)
        return self.head(torch.cat([seen, (right - left)[..., None] / 4 - 3], 2))

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        """y holds each strip's left cuts, then its right cuts, then its classes."""
        left, right, classes = y.chunk(3, 1)
        logits = self(x, left, right).mT
        return F.cross_entropy(
            logits, classes.long(), ignore_index=UNUSED, reduction="none", label_smoothing=0.01
        ).mean(1)


def packed_strips(strips: list[Tensor]) -> Iterator[tuple[Tensor, Tensor, list[slice]]]:
    """Rows of strips (1, STRIP, w), each with its `inside` (w,) and its strips' columns.

    One strip is too little work for a call. Their widths are multiples of 8.
    """
    first, width, places = 0, 0, []
    for count, strip in enumerate(strips, 1):
        places.append(slice(width, width + strip.shape[1]))
        width += strip.shape[1] + _GAP
        if count == len(strips) or width + strips[count].shape[1] + _GAP > _ROW:
            row = strip.new_zeros(1, STRIP, width + -width % _ROW_UNIT)
            inside = strip.new_zeros(row.shape[2])
            for one, place in zip(strips[first:count], places, strict=True):
                row[0, :, place], inside[place] = one, 1
            yield row, inside, places
            first, width, places = count, 0, []


def _even_contrast(x: Tensor, cell: tuple[int, int], inside: Tensor | None = None) -> Tensor:
    """Subtract the mean of the 5 × 5 cells around each pixel, and divide by their spread."""

    def blurred(cells: Tensor) -> Tensor:
        return F.avg_pool2d(cells, 5, stride=1, padding=2, count_include_pad=False)

    def local_mean(values: Tensor) -> Tensor:
        cells = F.avg_pool2d(values, cell)
        if inside is None:
            return F.interpolate(blurred(cells), x.shape[2:], mode="bilinear")
        # Both means weigh only the cells of the strip itself, and the gaps stay 0.
        own, size = inside[None, None, None, :: cell[1]], (1, len(inside))
        cells = own * blurred(cells) / blurred(own).clamp(min=0.1)
        sums, weights = F.interpolate(torch.cat([cells, own], 1), size, mode="bilinear")[0]
        return inside * sums / weights.clamp(min=0.1)

    x = x - local_mean(x)
    return x * (local_mean(x.square()) + 3e-4).rsqrt()
