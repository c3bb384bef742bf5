"""Products, statistics and decompositions of dense and sparse rows. They know no model."""

import torch
from torch.autograd import forward_ad


def is_transformed() -> bool:
    """Whether a `torch.func` transform or forward-mode autograd is running.

    Fast paths then give way to plain operations, which every transform supports to any order.
    Custom backward passes, sparse kernels and branches on a tensor's values do not.
    """
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
