"""experiment=ocr and `thetalab ocr`. How well a full run reads is for scripts/benchmark."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont

import thetalab
from thetalab.apps.ocr.model import PhotoOCR
from thetalab.apps.ocr.reading import as_rgb
from thetalab.apps.ocr.recognition import Word
from thetalab.cli.launch import launch
from thetalab.errors import UserError


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ocr") / "run"
    assert launch("train", ["experiment=ocr_small", "device=cpu", f"out={folder}"]) == 0
    return folder


def sign(text="Exit", mode="RGB", paper="white", ink="black"):
    image = Image.new(mode, (160, 64), paper)
    ImageDraw.Draw(image).text((20, 10), text, ink, ImageFont.load_default(36))
    return image


@pytest.mark.slow
def test_a_run_holds_its_ceiling_analysis_and_opens_again(run):
    result = json.loads((run / "result.json").read_text())
    assert set(result["metrics"]["test"]) == {"word_f1", "word_precision", "word_recall"}
    page = (run / "report.html").read_text()
    assert all(name in page for name in ("text detection", "character segmentation", "Readings"))
    characters = thetalab.load(run).read_characters(np.zeros((3, 20, 20), np.uint8))
    assert len(characters) == 3 and all(map(str.isalnum, characters))


def test_a_picture_is_read_as_a_viewer_shows_it(tmp_path):
    clean, path = sign(), tmp_path / "sign.png"
    exif = Image.Exif()
    exif[0x0112] = 6
    forms = [
        (sign(mode="L"), {}),
        (sign(mode="RGBA", paper=(0, 0, 0, 0)), {}),
        (clean.convert("P"), {}),
        (Image.fromarray(np.array(clean.convert("L"), np.uint16) * 257), {}),
        (clean.rotate(90, expand=True), {"exif": exif}),
    ]
    for image, options in forms:
        image.save(path, **options)
        assert np.abs(np.array(as_rgb(path), int) - np.array(clean)).mean() < 1


def test_white_letters_on_nothing_stay_visible():
    image = as_rgb(sign(mode="RGBA", paper=(255, 255, 255, 0), ink="white"))
    assert np.array_equal(image, sign(paper="black", ink="white"))


@pytest.mark.slow
def test_a_batch_goes_on_past_an_unreadable_file(cli, run, monkeypatch):
    monkeypatch.setattr(PhotoOCR, "read", lambda *_: [Word(20, 16, 60, 30, "=Exit", 0.9)])
    Path("photos/more").mkdir(parents=True)
    sign().save("photos/more/b.PNG")
    sign().save("photos/a.jpg")
    Path("photos/cut.jpg").write_bytes(Path("photos/a.jpg").read_bytes()[:700])
    for _ in range(2):  # the second call must not read the first one's annotated copies
        assert "cut.jpg" in cli(f"ocr run={run} data.path=photos out=photos/words.csv").err
        assert pd.read_csv("photos/words.csv").to_numpy().tolist() == [
            [name, 20, 16, 60, 30, "'=Exit", 0.9] for name in ("a.jpg", "more/b.PNG")
        ]
    red, green, _ = Image.open("photos/words_annotated/a.jpg.words.jpg").getpixel((50, 45))
    assert green > red + 30


@pytest.mark.parametrize("size", [(1, 1), (3, 500), (500, 3), (200, 150)])
@pytest.mark.slow
def test_a_picture_of_any_shape_is_read(run, size):
    image, opened = Image.new("L", size, 128), thetalab.load(run)
    assert opened.read(image) == []
    assert len(opened.read(image, cropped=True)) <= 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ocr run={} data.path=none out=w.csv", "no picture at"),
        ("ocr run={} data.path=list.txt out=w.csv", "No picture could be read"),
        ("ocr run={} data.path=a.png out=a.png", ".csv"),
        ("ocr run={} data.path=a.png out=w.csv min_confidence=35", "from 0 to 1"),
        ("ocr run={} data.path=a.png out=w.csv word_list=list.txt", "no word in Latin"),
        ("predict run={} data.path=a.png out=w.csv", "thetalab ocr"),
        ("train experiment=ocr_small data.path=a.png", "makes its own data"),
        ("train experiment=ocr_small augment=flip", "Leave augment out"),
        ("train experiment=ocr_small model.held_out=Nonesuch", "Nonesuch"),
    ],
)
@pytest.mark.slow
def test_mistakes_are_named(cli, run, line, cause):
    sign().save("a.png")
    Path("list.txt").write_text("出口\n")
    assert cause in cli(line.format(run), status=1).err
    assert not Path("w.csv").exists()


@pytest.mark.slow
def test_other_runs_still_open_beside_one(cli, run):
    cli("train data=breast_cancer out=table")
    assert len(thetalab.load("table").predict(np.zeros((2, 30)))) == 2


@pytest.mark.slow
def test_rows_are_refused_in_python(run):
    with pytest.raises(UserError, match="pictures"):
        thetalab.load(run).predict(np.zeros((2, 2)))


@pytest.mark.slow
def test_a_seed_gives_the_same_weights(cli, run):
    cli("train experiment=ocr_small device=cpu out=again")
    first, second = (thetalab.load(folder).module_.state_dict() for folder in (run, "again"))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.gpu
def test_a_run_made_on_a_gpu_reads_alike_on_the_cpu(cli):
    cli("train experiment=ocr_small device=gpu out=run")
    pixels = np.stack([np.array(sign(text, "L"))[:, :64] for text in "ABC"])
    runs = [thetalab.load("run", device) for device in ("gpu", "cpu")]
    there, here = (
        (run.read_characters(pixels), len(run.read(sign(), cropped=True))) for run in runs
    )
    assert there == here


@pytest.mark.slow
def test_a_short_training_reads_a_clear_sign_and_nothing_on_a_wall(cli):
    small = "model.system_fonts=false model.backgrounds=100 model.scenes=2 optimizer.max_iter=30"
    cli(f"train experiment=ocr {small} out=run")
    run = thetalab.load("run")
    assert [word.text for word in run.read(sign("Bakery"))] == ["Bakery"]
    wall = np.random.default_rng(0).normal(128, 10, (200, 300)).astype(np.uint8)
    assert run.read(wall) == []
