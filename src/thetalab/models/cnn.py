"""A convolutional network: each unit looks at a small patch, with the same weights at every place.

    z[k, i, j] = Σ Θ[k, c, u, v] a[c, i + u, j + v]      over channels c and a 3 × 3 patch (u, v)
    J = −(1/m) Σᵢ Σₖ yₖ log hₖ + (λ/2m) Σₗ ‖Θ⁽ˡ⁾‖²,   where h is the softmax of the last layer

With `smoothing`, that share of each y is spread evenly over the classes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, product
from numbers import Integral

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from thetalab.errors import UserError
from thetalab.linalg import is_transformed
from thetalab.linalg.moments import column_moments
from thetalab.linalg.products import squared_norm
from thetalab.linalg.scatter import mean_row
from thetalab.linalg.sparse import Matrix, dense
from thetalab.models.base import Example, Network, example, non_negative, require_room
from thetalab.models.registry import register
from thetalab.randomness import drawing_from, generator

#: In a picture with a longer side than this, the first filters are larger and take longer steps.
_SIDE = 40
Pair = int | tuple[int, int]


@register("cnn")
class CNN(Network):
    """For each of `channels`, two convolutions with a pooling between them that halves the sides.

    The first pair pools after both, so that it sees fine textures. The last layer sees each
    channel's mean over the picture.

    Each picture is normalised by itself. Batch normalisation would make a row's loss depend on
    the other rows, and J would be no sum for the optimizers to divide as they like.

    Args:
        n_features: n = height · width · colours. A row of x, (m, n), is a flattened picture.
        n_classes: K.
        channels: The number of units at each place, in each block.
        fine: False puts the first pooling between its pair too, which is cheaper.
        dropout: The share of units dropped after each convolution but the first two.
        smoothing: The share of each label that is spread over all classes.
        l2: λ.
        image_shape: (height, width) or (height, width, colours).

    Examples:
        >>> CNN(64, 10, channels=(4, 8), image_shape=(8, 8))(torch.rand(5, 64)).shape
        torch.Size([5, 10])
    """

    tasks = ("classification",)
    needs_pixels = True
    optimizers = ("muon",)
    adam_rate = 0.005
    # Accuracy is best at the end of the schedule, even if the validation loss was lower earlier.
    stops_early = False

    pixel_mean: Tensor
    pixel_spread: Tensor

    def __init__(
        self,
        n_features: int,
        n_classes: int,
        *,
        channels: int | Sequence[int] = (16, 48, 64),
        fine: bool = True,
        dropout: float = 0.15,
        smoothing: float = 0.1,
        l2: float = 0.0,
        image_shape: Sequence[int] | None = None,
    ) -> None:
        super().__init__(n_features, n_classes)
        self.image_shape = _checked_shape(image_shape, n_features)
        self.l2, self.label_smoothing = non_negative("l2", l2), smoothing
        for name, share in (("smoothing", smoothing), ("dropout", dropout)):
            if non_negative(name, share) >= 1:
                raise UserError(f"{name} must be below 1, not {share!r}.")
        if fine not in (True, False):
            raise UserError(f"fine must be true or false, not {fine!r}.")
        height, width, colours = (*self.image_shape, 1)[:3]
        widths, step = _whole_numbers("channels", channels), math.ceil(max(height, width) / _SIDE)
        require_room(18 * sum(count**2 for count in widths), "Use fewer channels.")

        layers: list[nn.Module] = []
        height, width = math.ceil(height / step), math.ceil(width / step)
        self._places, self._first_channels = height * width, widths[0]
        with torch.device("meta"):  # torch would draw their weights from its global generator
            for before, after in pairwise([colours, *widths]):
                reach, stride = (1, 1) if layers else (step, step)
                first = conv_block(before, after, 2 * reach + 1, stride, reach, norm=_norm)
                second = conv_block(after, after, 3, padding=1, norm=_norm)
                pooling = nn.MaxPool2d((min(height, 2), min(width, 2)))
                (second if fine and not layers else first).insert(1, pooling)
                # The first block gets no dropout: it has few weights, and the costliest masks.
                share = dropout if layers else 0.0
                layers += [*first, _Dropout(share), *second, _Dropout(share)]
                height, width = max(height // 2, 1), max(width // 2, 1)
            layers += [
                nn.AvgPool2d((height, width)),
                nn.Flatten(),
                nn.Linear(widths[-1], n_classes),
            ]
        self.layers = nn.Sequential(*layers).to_empty(device="cpu").apply(_initialise)
        self.register_buffer("pixel_mean", torch.zeros(colours, 1, 1))
        self.register_buffer("pixel_spread", torch.ones(colours, 1, 1))

    def forward(self, x: Matrix) -> Tensor:
        """The last layer's z, (m, n_classes)."""
        a = (as_images(dense(x), self.image_shape) - self.pixel_mean) / self.pixel_spread
        # With the channels last in memory, a CPU pools and convolves much faster.
        # vmap refuses that layout, and contiguous() would leave one channel looking like it.
        if is_transformed():
            a = a.flatten().reshape(a.shape)
        else:
            a = a.to(memory_format=torch.channels_last)
        return self.layers(a).to(x.dtype)

    def loss(self, x: Matrix, y: Tensor) -> Tensor:
        classes = y.flatten().long()
        return F.cross_entropy(
            self(x), classes, reduction="none", label_smoothing=self.label_smoothing
        )

    def penalty(self) -> Tensor | float:
        weights = (theta for theta in self.parameters() if theta.ndim > 1)
        return self.l2 and self.l2 / 2 * sum(map(squared_norm, weights))

    def predict(self, x: Matrix) -> Tensor:
        return self(x).argmax(1)

    def probabilities(self, x: Matrix) -> Tensor:
        return self(x).softmax(1)

    def prepare(self, x: Matrix, y: Tensor, weight: Tensor | None) -> None:
        images = as_images(dense(x), self.image_shape)
        if weight is None:
            spread, mean = torch.std_mean(images, (0, 2, 3))
        else:
            within, means = torch.var_mean(images, (2, 3), correction=0)
            mean, between = column_moments(means, weight)
            spread, mean = (mean_row(within, weight) + between).sqrt().to(means), mean.to(means)
        self.pixel_mean = mean[:, None, None]
        self.pixel_spread = spread.where(spread > 0, 1)[:, None, None]

    def epochs(self, m: int) -> int:
        """11 for 45,000 pictures, and 39 for 1,000."""
        return min(max(round(390 / m ** (1 / 3)), 2), 40)

    def working_width(self, x: Matrix) -> int:
        return 2 * self._first_channels * self._places

    def uses_of_a_weight(self) -> float:
        """Most weights lie in the last layers, which have the fewest places."""
        return max(self._places / 16, 1)

    @classmethod
    def examples(cls) -> Iterator[Example]:
        for shape, channels in product([(6, 5), (3, 42, 3)], [[2], [3, 2]]):
            l2 = 1.5 * (len(channels) - 1)
            with drawing_from(torch.Generator()):
                model = cls(math.prod(shape), 3, channels=channels, l2=l2, image_shape=shape).eval()
            case = example(model, f"{shape}, channels={channels}, l2={l2}")
            for layer in model.layers:
                if isinstance(layer, nn.GroupNorm):  # or ReLU could zero all of so few channels
                    layer.bias.data.abs_()
            yield case


class _Dropout(nn.Dropout):
    """On a CPU, torch's draws its mask on one thread, a 64-bit number for each unit. 16 will do."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p and input.is_cpu) or is_transformed():
            return super().forward(input)
        m, channels, height, width = input.shape
        bits = torch.empty(-(-input.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.int16)[: input.numel()].view(m, height, width, channels)
        kept = draws.permute(0, 3, 1, 2) >= int(self.p * 2**16) - 2**15
        return input * kept.to(input.dtype).div_(1 - self.p)


def _norm(channels: int) -> nn.Module:
    return nn.GroupNorm(1, channels)


@torch.no_grad()
def _initialise(layer: nn.Module) -> None:
    if isinstance(layer, nn.GroupNorm):
        layer.reset_parameters()
    elif isinstance(layer, nn.Conv2d | nn.Linear):
        epsilon = layer.weight[0].numel() ** -0.5
        for parameter in layer.parameters():
            parameter.uniform_(-epsilon, epsilon, generator=generator())


def _checked_shape(shape: Sequence[int] | None, n_features: int) -> tuple[int, ...]:
    if shape is None:
        raise UserError(
            "A convolutional network needs pictures: a folder of them, or an array of "
            "(m, height, width[, channels]). If each row holds a picture's pixels, give its "
            "image_shape, as in model.image_shape=[28,28]."
        )
    sides = _whole_numbers("image_shape", shape)
    if len(sides) not in (2, 3):
        raise UserError(f"image_shape must be [height, width] or those and channels, not {shape}.")
    if math.prod(sides) != n_features:
        raise UserError(
            f"Pictures of {' × '.join(map(str, sides))} have {math.prod(sides):,} values, and the "
            f"rows have {n_features:,}. Correct image_shape, or leave the features options out."
        )
    return sides


def _whole_numbers(name: str, given: int | Sequence[int]) -> tuple[int, ...]:
    values = list(given) if isinstance(given, Sequence) else [given]
    if not values or not all(isinstance(value, Integral) and int(value) > 0 for value in values):
        raise UserError(f"{name} must be whole numbers above 0, not {given!r}.")
    return tuple(map(int, values))


def conv_block(
    before: int,
    after: int,
    kernel: Pair,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    norm: Callable[[int], nn.Module] = nn.BatchNorm2d,
) -> list[nn.Module]:
    """A convolution, a normalisation and ReLU. The normalisation supplies the bias."""
    convolution = nn.Conv2d(before, after, kernel, stride, padding, dilation, bias=False)
    return [convolution, norm(after), nn.ReLU(inplace=True)]


def as_images(x: Tensor, shape: Sequence[int]) -> Tensor:
    """(m, channels, height, width), from rows of a picture's `shape`, flattened or not.

    Pictures that have their channels first already, as torchvision's do, stay as they are.
    """
    height, width, channels = (*shape, 1)[:3]
    if x.ndim == 4 and x.shape[1:] == (channels, height, width):
        return x
    return x.reshape(-1, height, width, channels).permute(0, 3, 1, 2)
