"""Losses per row, from a model's outputs h, (m, k), and its targets y, (m,)."""

import torch
from torch import Tensor
from torch.nn import functional as F


def squared_error(h: Tensor, y: Tensor) -> Tensor:
    """½(h − y)². Both sides are flattened, so a column target cannot broadcast."""
    return (h.flatten() - y.flatten()).square() / 2


def softmax_loss(h: Tensor, y: Tensor) -> Tensor:
    """−log softmax(h)[y]."""
    return F.cross_entropy(h, y.flatten().long(), reduction="none")


def log_loss(h: Tensor, y: Tensor) -> Tensor:
    """One log loss per output unit, summed. A single unit stands for class 1 of two."""
    classes = 1 if h.shape[1] == 1 else torch.arange(h.shape[1], device=h.device)
    against = h * (1 - 2 * (y.reshape(-1, 1) == classes))
    return F.softplus(against, threshold=40).sum(1)  # the default threshold costs float64 digits


def squared_norm(weight: Tensor) -> Tensor:
    """‖θ‖². A dot product and its gradient read the weights fewer times than a sum of squares."""
    flat = weight.flatten()
    return flat.dot(flat)


def class_probabilities(h: Tensor, softmax: bool) -> Tensor:
    """The probabilities that go with either loss, (m, n_classes). Each row sums to 1."""
    if h.shape[1] == 1:
        return torch.cat([-h, h], dim=1).sigmoid()
    return (h if softmax else F.logsigmoid(h)).softmax(1)


def likeliest_class(h: Tensor) -> Tensor:
    return (h[:, 0] > 0).long() if h.shape[1] == 1 else h.argmax(1)
