"""model=cnn and CNNClassifier. How well it does on real pictures is for scripts/benchmark."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.base import clone
from sklearn.datasets import load_digits
from torchvision.transforms import v2

import thetalab
from thetalab import CNNClassifier, LogisticRegression
from thetalab.errors import UserError
from thetalab.models import CNN
from thetalab.optim.muon import Muon

SMALL = {"channels": (8, 8), "max_iter": 5, "batch_size": 16}


def bars(m, seed=0):
    """A short bar, level or upright, anywhere: no pixel by itself says which."""
    rng, x, y = np.random.default_rng(seed), np.zeros((m, 10, 12), np.uint8), np.arange(m) % 2
    for picture, upright, (row, column) in zip(x, y, rng.integers(1, 9, (m, 2)), strict=True):
        picture[row - upright : row + upright + 1, column - 1 + upright : column + 2 - upright] = (
            255
        )
    return x, y


def test_it_finds_a_shape_wherever_it_lies():
    (x, y), (new, truth) = bars(120), bars(200, seed=1)
    assert CNNClassifier(**SMALL).fit(x, y).score(new, truth) > 0.97
    flat = LogisticRegression().fit(x.reshape(120, -1) / 255, y)
    assert flat.score(new.reshape(200, -1) / 255, truth) < 0.8


def test_augment_takes_a_name_a_transform_or_a_list():
    x, y = bars(20)
    plain, *distorted = (
        CNNClassifier(2, max_iter=1, augment=given).fit(x, y).predict_proba(x)
        for given in (None, "flip", v2.RandomHorizontalFlip(), ["none", "flip"])
    )
    assert all((one == distorted[0]).all() and (one != plain).any() for one in distorted)


def test_every_layout_of_the_pictures_gives_one_model():
    x, y = np.random.default_rng(0).random((20, 6, 7, 3)), np.array(["cat", "dog"] * 10)
    model = CNNClassifier(2, max_iter=1)
    expected = clone(model).fit(x, y).predict_proba(x)
    first, flat = torch.tensor(x).permute(0, 3, 1, 2), x.reshape(20, -1)
    np.testing.assert_allclose(clone(model).fit(first, y).predict_proba(first), expected)
    fitted = model.set_params(image_shape=(6, 7, 3)).fit(flat, y)
    np.testing.assert_allclose(fitted.predict_proba(x), expected)
    with torch.no_grad():
        np.testing.assert_allclose(fitted.module_.probabilities(first), expected)
    with pytest.raises(UserError, match=r"pictures of \(7, 6, 3\)"):
        fitted.predict(x.swapaxes(1, 2))
    with pytest.raises(UserError, match="image_shape"):
        CNNClassifier().fit(flat, y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_optimizer_without_batches_drops_nothing():
    x, y = bars(20)
    plain, dropping = (
        CNNClassifier(2 * [2], dropout=share, optimizer="full_batch", max_iter=3).fit(x, y)
        for share in (0, 0.5)
    )
    assert plain.result_.costs == dropping.result_.costs


def test_a_rows_loss_is_its_own_and_the_smoothed_cross_entropy():
    model = (
        CNN(30, 3, channels=[4, 2], dropout=0, smoothing=0.3, image_shape=(6, 5)).double().train()
    )
    x, y = torch.rand(5, 30, dtype=torch.float64), torch.tensor([0, 1, 2, 1, 0])
    alone = torch.cat([model.probabilities(row[None]) for row in x])
    by_hand = -((0.7 * torch.eye(3, dtype=torch.float64)[y] + 0.1) * alone.log()).sum(1)
    torch.testing.assert_close(model.loss(x, y), by_hand)


@pytest.mark.parametrize("share", [0.15, 0.9])
def test_dropout_drops_its_share_of_units_independently_and_keeps_the_mean(share):
    torch.manual_seed(0)
    model = CNN(64, 2, channels=[2, 2], dropout=share, image_shape=(8, 8))
    dropout = [layer for layer in model.layers if isinstance(layer, torch.nn.Dropout)][-1]
    out = dropout(ones := torch.ones(20_001, 5, 1, 1)).flatten(1)
    assert out.unique().tolist() == pytest.approx([0, 1 / (1 - share)])
    np.testing.assert_allclose((out == 0).float().mean(0), share, atol=0.01)
    np.testing.assert_allclose(out.T.corrcoef(), np.eye(5), atol=0.03)
    assert torch.equal(dropout.eval()(ones), ones)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (3, 200), (41, 41, 4), (128, 96, 3)])
def test_pictures_of_any_shape_fit(shape):
    model = CNN(int(np.prod(shape)), 2, channels=[2, 2, 2], image_shape=shape)
    assert model(torch.rand(2, *shape)).shape == (2, 2)


def test_muon_moves_the_outer_layers_as_adamw_does():
    torch.manual_seed(0)
    ours = [torch.randn(3, 4, dtype=torch.float64, requires_grad=True) for _ in range(3)]
    theirs = [weight.detach().clone().requires_grad_() for weight in ours]
    for weights, optimizer in (
        (ours, Muon(ours, 0.06, 0.02)),
        (theirs, torch.optim.AdamW(theirs, 0.01, betas=(0.9, 0.99))),
    ):
        for _ in range(4):
            optimizer.zero_grad()
            sum(weight.sin().sum() for weight in weights).backward()
            optimizer.step()
    torch.testing.assert_close(ours[::2], theirs[::2])
    assert not torch.allclose(ours[1], theirs[1], atol=0.01)


def test_a_folder_of_pictures_is_learned_reported_and_predicted(cli):
    for number, (picture, label) in enumerate(zip(*bars(100), strict=True)):
        (folder := Path("bars", ("level", "upright")[label])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).convert("RGB").save(folder / f"{number}.png")
    cli("train model=cnn model.channels=[8,8] data.path=bars augment=flip out=run")
    assert json.loads(Path("run/result.json").read_text())["metrics"]["test"]["accuracy"] >= 0.9
    page = Path("run/report.html").read_text()
    assert all(title in page for title in ("First filters", "Distorted samples", "Worst mistakes"))
    assert thetalab.load("run").predict("bars/upright").tolist().count("upright") >= 45


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("data=breast_cancer", "needs pictures"),
        ("model.image_shape=[4,16]", "the pictures are [8, 8]"),
        ("features.pca=10", "the rows have 10"),
        ("model.channels=[8,0]", "channels must be whole numbers"),
        ("model.fine=3", "true or false"),
        ("model.smoothing=1", "below 1"),
    ],
)
def test_mistakes_are_named(cli, options, cause):
    assert cause in cli(f"train model=cnn {options}", status=1).err


@pytest.mark.slow
def test_the_defaults_read_digits():
    x, y = load_digits(return_X_y=True)
    assert CNNClassifier().fit(x[::2], y[::2]).score(x[1::2], y[1::2]) > 0.97
