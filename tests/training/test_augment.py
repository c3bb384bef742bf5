"""augment: each training picture gets a draw of its own, and no other row gets any."""

import json
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader, TensorDataset
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as reference

import thetalab
from thetalab.models import CNN
from thetalab.optim import OptimizerOptions, Rows
from thetalab.optim.rows import ImageLayout
from thetalab.training.augment import distorted, ready_made
from thetalab.training.fit import fit

CHOICES = ["affine", "colour", "erase", "flip", "shift"]
SHAPE = (12, 16, 3)
PHOTO = torch.rand(SHAPE, generator=torch.Generator().manual_seed(0))


def copies(transforms, seed=0, m=40, device="cpu"):
    batch = Rows(PHOTO.flatten().repeat(m, 1).to(device))
    return distorted(batch, ImageLayout(SHAPE), transforms, seed).x.view(m, *SHAPE).cpu()


@pytest.mark.parametrize("name", CHOICES)
def test_each_picture_has_its_own_draw_and_a_seed_repeats_it(name, device):
    state, place = torch.get_rng_state(), "cuda" if device == "gpu" else "cpu"
    first, again, other = (copies(ready_made(name), seed, device=place) for seed in (0, 0, 1))
    assert len(first.unique(dim=0)) > 1
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    "transform",
    [
        v2.RandomHorizontalFlip(1),
        v2.RandomVerticalFlip(1),
        v2.RandomAffine((25, 25), scale=(0.8, 0.8), interpolation=v2.InterpolationMode.BILINEAR),
        v2.RandomAffine((25, 25), shear=(9, 9), fill=1),
    ],
)
def test_a_whole_batch_is_distorted_as_torchvision_distorts_one_picture(transform):
    expected = transform(PHOTO.permute(2, 0, 1)).permute(1, 2, 0)
    inside = (slice(3, -3), slice(4, -4))  # torchvision fades the edge twice
    torch.testing.assert_close(copies([transform])[7][inside], expected[inside], atol=1e-4, rtol=0)


def test_shifts_are_those_that_torchvision_draws():
    shift = v2.RandomAffine((90, 90), translate=(0.1, 0.1))
    torch.manual_seed(0)
    theirs = torch.stack([shift(PHOTO.permute(2, 0, 1)).permute(1, 2, 0) for _ in range(300)])
    assert torch.equal(copies([shift], m=300).unique(dim=0), theirs.unique(dim=0))


def on_pictures(transform, pictures):
    channels, height, width = pictures.shape[1:]
    return distorted(Rows(pictures), ImageLayout((height, width, channels)), [transform], 0).x


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation"])
def test_each_picture_is_jittered_as_torchvision_would_with_its_factor(name, channels):
    torch.manual_seed(0)
    pictures = 0.3 + 0.4 * torch.rand(50, channels, 5, 6, dtype=torch.float64)  # none is clipped
    found = on_pictures(v2.ColorJitter(**{name: 0.3}), pictures)
    adjust = getattr(reference, f"adjust_{name}")
    if (name, channels) == ("saturation", 1):
        assert torch.equal(found, pictures)
        return
    origin = adjust(pictures, 0)
    factors = ((found - origin) / (pictures - origin))[:, 0, 0, 0].tolist()
    torch.testing.assert_close(found, torch.stack([*map(adjust, pictures, factors)]))
    assert 0.7 <= min(factors) < 0.8 and 1.2 < max(factors) <= 1.3


def test_each_picture_takes_the_colour_changes_in_an_order_of_its_own():
    factors, picture = {"brightness": 1.5, "contrast": 1.4, "saturation": 2}, PHOTO.permute(2, 0, 1)
    expected = []
    for order in permutations(factors):
        expected.append(picture)
        for name in order:
            expected[-1] = getattr(reference, f"adjust_{name}")(expected[-1], factors[name])
    jitter = v2.ColorJitter(**{name: (factor, factor) for name, factor in factors.items()})
    found = on_pictures(jitter, picture.expand(60, -1, -1, -1))
    errors, orders = (found[:, None] - torch.stack(expected)).abs().amax((2, 3, 4)).min(1)
    assert errors.max() < 1e-5 and len(orders.unique()) == 6


@pytest.mark.parametrize("scale", [(0.1, 0.5), (0.8, 1)])  # large boxes seldom fit
def test_erased_boxes_are_those_that_torchvision_draws(scale):
    torch.manual_seed(0)
    erasing, pictures = (
        v2.RandomErasing(0.7, scale, value=2),
        torch.rand(2, 3, 4).repeat(1500, 1, 1, 1),
    )
    ours, theirs = on_pictures(erasing, pictures), torch.stack([*map(erasing, pictures)])
    assert torch.equal(ours.unique(dim=0), theirs.unique(dim=0))
    torch.testing.assert_close(
        *((x == 2).float().mean(0) for x in (ours, theirs)), atol=0.05, rtol=0
    )


@pytest.mark.parametrize(
    "transform",
    [v2.ColorJitter(hue=0.3), v2.RandomErasing(1, value="random"), v2.GaussianBlur(3)],
)
def test_any_other_transform_has_seeded_draws_too(transform):
    state = torch.get_rng_state()
    first, again, other = (copies([transform], seed, m=4) for seed in (0, 0, 1))
    assert len(first.unique(dim=0)) > 1
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)


def operations(mode, names, m):
    """Counted on the meta device, where reading a value back is an error."""
    calls = []

    def count(self, function, types, args=(), kwargs=None):
        calls.append(function)
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result.is_meta:
            assert result.dtype != torch.float64  # which MPS lacks
        return result

    hook = "__torch_function__" if mode is TorchFunctionMode else "__torch_dispatch__"
    batch, transforms = Rows(torch.empty(m, PHOTO.numel(), device="meta")), ready_made(names)
    scaled = ImageLayout(SHAPE, *torch.ones(2, PHOTO.numel()))
    with type("Counting", (mode,), {hook: count})():
        distorted(batch, scaled, transforms, 0)
    return len(calls)


@pytest.mark.parametrize("mode", [TorchDispatchMode, TorchFunctionMode])
@pytest.mark.parametrize("names", [*CHOICES, ["colour", "erase"]], ids=str)
def test_a_batch_of_any_size_takes_few_operations(names, mode):
    assert operations(mode, names, 2) == operations(mode, names, 128) < 60


def test_scaled_pixels_are_distorted_as_pixels():
    mean, spread = torch.rand(2, PHOTO.numel()) + 0.5
    batch = Rows((PHOTO.view(1, -1) - mean) / spread)
    found = distorted(batch, ImageLayout(SHAPE, mean, spread), [v2.RandomHorizontalFlip(1)], 0).x
    torch.testing.assert_close(found * spread + mean, PHOTO.flip(1).reshape(1, -1))


@pytest.mark.parametrize("optimizer", ["auto", "sgd", "own trainer"])
def test_only_training_batches_are_touched_and_only_as_copies(optimizer):
    seen = []

    def blanked(picture):
        seen.append(float(picture.max()))
        return picture.zero_()

    model, y = CNN(16, 2, channels=2, image_shape=(4, 4)), torch.arange(10) % 2
    train, val = torch.ones(10, 16), torch.full((10, 16), 2.0)
    if optimizer == "own trainer":
        loaders = (DataLoader(TensorDataset(x.view(10, 1, 4, 4), y), 5) for x in (train, val))
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        learner = thetalab.Learner(model, augment=blanked, lr=1e-6)
        Trainer(max_epochs=2, accelerator="cpu", **quiet).fit(learner, *loaders)
    else:
        options = OptimizerOptions(optimizer, lr=1e-6, max_iter=2, augment=[blanked])
        fit(model, Rows(train, y), options, validation=Rows(val, y), device="cpu")
    assert seen == [1.0] * 20 and train.min() == 1 and val.min() == 2


@pytest.fixture
def halves(cli):
    """The class is the lit row. Training lights its left half, and the test rows its right."""
    y = np.arange(90) % 3
    x = np.eye(4)[y, :, None] * [1, 1, 0, 0] * np.random.default_rng(0).uniform(0.5, 1, (90, 1, 1))
    np.savez("left.npz", X=x, y=y)
    np.savez("right.npz", X=x[:, :, ::-1], y=y)
    return "data.path=left.npz data.test_path=right.npz"


def test_a_flip_teaches_any_model_the_mirror_image_and_the_config_repeats_it(cli, halves):
    cli(f"train {halves} out=plain")
    cli(f"train {halves} augment=flip optimizer.max_iter=8 out=run")
    cli("train --config-dir run --config-name config out=again")
    plain, run, again = (
        json.loads(Path(name, "result.json").read_text()) for name in ("plain", "run", "again")
    )
    assert plain["metrics"]["test"]["accuracy"] < 0.5 and run["metrics"]["test"]["accuracy"] == 1
    assert run["optimizer"] == "adam" and run["objective"] == again["objective"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train augment=shift optimizer=lbfgs", "cannot use augment"),
        ("train augment=shift optimizer=full_batch", "cannot use augment"),
        ("train augment=shift data=breast_cancer", "these rows are none"),
        ("train augment=shift features.pca=16", "these rows are none"),
        ("gradcheck augment=shift", "cannot use augment"),
        ("train augment=flip augment.flip.p=2", "augment.flip cannot be made"),
        ("train augment=flip augment.flip._target_=torch.nn.Identity", "must be a subclass"),
        (
            "train augment=flip ~augment.flip.p +augment.flip.size=4 "
            "augment.flip._target_=torchvision.transforms.v2.CenterCrop",
            "the pictures' shape",
        ),
    ],
)
def test_mistakes_are_named(cli, line, cause):
    assert cause in cli(line, status=1).err


@pytest.mark.slow
def test_diagnose_finds_that_distorted_copies_help(cli):
    rng, y = np.random.default_rng(0), np.arange(120) % 2
    x = rng.random((120, 16, 16)) / 2
    for picture, label, column in zip(x, y, rng.integers(16, size=120), strict=True):
        picture[2 + 4 * label : 10 + 4 * label, column] += 0.5
    np.savez("marks.npz", X=x, y=y)
    assert "augment=[shift" in cli("diagnose data.path=marks.npz out=found").out
