"""A frozen network from timm, which turns a picture into features."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from thetalab.errors import UserError, quoted

#: What features.pretrained=true means.
DEFAULT_NETWORK = "vit_small_patch14_dinov2.lvd142m"
#: A network that was trained on pictures above the first side gets the second, for speed.
_LARGEST_SIDE, _USUAL_SIDE = 384, 224


class FrozenNetwork(nn.Module):
    """From (m, height, width, channels) between 0 and 1 to (m, `width`) pooled features.

    Its weights are random unless they are given. Only `download` ever fetches any.
    """

    mean: Tensor
    spread: Tensor

    def __init__(
        self, name: str, size: Sequence[int], weights: dict[str, Tensor] | None = None
    ) -> None:
        super().__init__()
        config, self.name, self.size = _config(name), name, tuple(size)
        options: dict[str, Any] = {"img_size": self.size} if config.fixed_input_size else {}
        if weights is not None:  # timm fits them to this size, and drops the classifier's
            source = {"state_dict": weights, "custom_load": False}
            options |= {"pretrained": True, "pretrained_cfg_overlay": source}
        self.register_buffer("mean", torch.tensor(config.mean).view(-1, 1, 1))
        self.register_buffer("spread", torch.tensor(config.std).view(-1, 1, 1))
        built = f"{name} cannot be used on pictures of {size[0]} × {size[1]}"
        with _failing(built, "Change data.image_size or features.pretrained."):
            with torch.random.fork_rng(devices=[]):
                self.body = _timm().create_model(name, num_classes=0, **options)
            self.eval().requires_grad_(False)
            self.width: int = self(torch.zeros(1, *self.size, 3)).shape[1]

    @classmethod
    def download(cls, name: str, size: Sequence[int] = ()) -> "FrozenNetwork":
        """With its published weights, from the Hugging Face cache or else the hub."""
        config = _config(name)
        if not config.hf_hub_id:
            raise UserError(f"timm has no weights of {name} on Hugging Face. Name another network.")
        from huggingface_hub import hf_hub_download

        # timm's own download would go on to a pickle where this file is missing.
        repository, _, revision = config.hf_hub_id.partition("@")
        remedy = (
            "The first use needs a connection to Hugging Face, or a copy of its cache in the "
            "folder that HF_HUB_CACHE names. Only safetensors files are read."
        )
        with _failing(f"The weights of {name} cannot be had from {repository}", remedy):
            file = hf_hub_download(repository, "model.safetensors", revision=revision or None)
            weights = load_file(file)
        own = [side if side <= _LARGEST_SIDE else _USUAL_SIDE for side in config.input_size[1:]]
        return cls(name, size or own, weights)

    def forward(self, pictures: Tensor) -> Tensor:
        x = pictures.permute(0, 3, 1, 2)
        x = x[:, :3] if x.shape[1] >= 3 else x[:, :1]  # grey is broadcast to three colours below
        if x.shape[2:] != self.size:
            shrinks = x.shape[2] > self.size[0] or x.shape[3] > self.size[1]
            x = nn.functional.interpolate(x, self.size, mode="bilinear", antialias=shrinks)
        return self.body((x - self.mean) / self.spread).flatten(1)

    @torch.no_grad()
    def features_of(self, pictures: np.ndarray) -> np.ndarray:
        return self(torch.from_numpy(pictures).to(self.mean.device)).cpu().numpy()


def _timm() -> ModuleType:
    try:
        import timm
    except ImportError as error:
        raise UserError(
            "features.pretrained needs the pretrained extra. In a clone: "
            "pip install '.[pretrained]'"
        ) from error
    return timm


def _config(name: str) -> Any:
    """Only timm's own table is asked, as a prefix would make it read a repository or a folder."""
    models = _timm().models
    if re.fullmatch(r"[\w.-]+", name) and models.is_model(name):
        with _failing(f"timm has no network {quoted(name)}", "Check what follows the dot."):
            if (config := models.get_pretrained_cfg(name)) is not None:
                return config
    raise UserError(
        f"timm has no network {quoted(name)}. features.pretrained takes true, or a name from "
        "timm.list_pretrained(), such as resnet50.a1_in1k."
    )


@contextmanager
def _failing(what: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub, its HTTP client and each network raise their own kinds
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise UserError(f"{what} ({cause!r}). {remedy}") from error
