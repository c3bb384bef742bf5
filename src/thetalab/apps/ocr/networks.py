"""The three stages, each a small convolutional network on grey pictures from 0 to 1."""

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


class Stage(nn.Module):
    """`channels` sets the size of the network."""

    layers: nn.Sequential

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def _run(self, x: Tensor) -> Tensor:
        with running_on(x.device):
            return self.layers(x.contiguous(memory_format=torch.channels_last))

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
        self.layers = nn.Sequential(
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
        self.layers = nn.Sequential(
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
        self.layers = nn.Sequential(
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
        self.layers = nn.Sequential(
            *conv_block(1, 2 * c, 4, stride=2, padding=1),
            *conv_block(2 * c, 4 * c, 3, stride=2, padding=1),
            *conv_block(4 * c, 4 * c, 3, padding=1),
            *conv_block(4 * c, 6 * c, 3, stride=(2, 1), padding=1),
            *conv_block(6 * c, 6 * c, 3, padding=1),
            *conv_block(6 * c, 10 * c, (STRIP // 8, 1)),
        )
        self.neighbours = nn.ModuleList(
            nn.Sequential(*conv_block(10 * c, 10 * c, (1, 3), padding=(0, d), dilation=(1, d)))
            for d in (1, 2, 4)
        )
        self.finer = nn.Conv2d(10 * c, 2 * 6 * c, 1)
        self.head = nn.Sequential(
            nn.Linear(3 * 6 * c + 1, 12 * c), nn.ReLU(), nn.Linear(12 * c, REJECT + 1)
        )

    def forward(self, x: Tensor, left: Tensor, right: Tensor) -> Tensor:
        return self.classify(self.features(x), left, right)

    def features(self, x: Tensor) -> Tensor:
        """A vector for every second column: (n, w/2, d)."""
        x = self._run(_even_contrast(x[:, None], (STRIP, 8)))
        for layer in self.neighbours:
            x = x + layer(x)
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


def _even_contrast(x: Tensor, cell: tuple[int, int]) -> Tensor:
    """Subtract the mean of the 5 × 5 cells around each pixel, and divide by their spread."""

    def local_mean(values: Tensor) -> Tensor:
        cells = F.avg_pool2d(values, cell)
        cells = F.avg_pool2d(cells, 5, stride=1, padding=2, count_include_pad=False)
        return F.interpolate(cells, x.shape[2:], mode="bilinear")

    x = x - local_mean(x)
    return x * (local_mean(x.square()) + 3e-4).rsqrt()
