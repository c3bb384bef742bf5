"""The OCR networks learn, from pictures that are new in each epoch."""

import pytest

pytestmark = pytest.mark.slow
TRAIN = "train experiment=ocr_small device=cpu out=run"


def test_every_stages_loss_falls(cli):
    for losses in cli(TRAIN).result["stage_losses"].values():
        assert losses[-1] < losses[-2]


def test_each_epoch_draws_new_pictures(cli):
    """With weights that hardly move, only other pictures can change a loss."""
    for losses in cli(f"{TRAIN} optimizer.lr=1e-12").result["stage_losses"].values():
        assert losses[-1] != pytest.approx(losses[-2], rel=1e-5)
