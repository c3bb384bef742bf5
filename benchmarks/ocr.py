"""Photo OCR: the default training, then real pictures that it never saw, beside Tesseract."""

import json
import math
import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.harness import Row, Skip, contest, race, reference_data, watched, workload
from thetalab import load


def bag(text: str) -> Counter[str]:
    return Counter(re.findall(r"[a-z0-9]{3,}", text.lower()))


def bare(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "", text.lower())


def tesseract(path: Path, mode: int) -> str:
    command = ["tesseract", str(path), "-", "--psm", str(mode)]
    # With threads of its own it is slower on two cores.
    alone = os.environ | {"OMP_THREAD_LIMIT": "1"}
    return subprocess.run(command, capture_output=True, check=True, text=True, env=alone).stdout


def side_by_side(
    work: str,
    labels: Path,
    read: Callable[[Path], list],
    mode: int,
    quality: Callable[[list[str], list[str]], str],
) -> Row:
    texts = pd.read_csv(labels, dtype=str, keep_default_na=False).groupby("image").text
    truth = texts.agg(" ".join)
    paths = [labels.with_name(name) for name in truth.index]
    row = contest(
        f"{work}, {len(paths)} files",
        lambda: [" ".join(word.text for word in read(path)) for path in paths],
        {f"Tesseract `--psm {mode}`": lambda: [tesseract(path, mode) for path in paths]},
        lambda found: quality(found, list(truth)),
        repeats=1,
    )
    next(iter(row.peers.values())).megabytes = math.nan  # it is another process
    return row


def bag_f_score(found: list[str], truth: list[str]) -> str:
    pairs = [(bag(a), bag(b)) for a, b in zip(found, truth, strict=True)]
    right = sum((a & b).total() for a, b in pairs)
    return f"F {2 * right / sum(a.total() + b.total() for a, b in pairs):.3f}"


def word_accuracy(found: list[str], truth: list[str]) -> str:
    return f"{np.mean([bare(a) == bare(b) for a, b in zip(found, truth, strict=True)]):.1%} right"


def reading(folder: Path, data: Path, scratch: Path) -> Iterator[Row]:
    run = load(folder, "cpu")
    photos, words = data / "photos/words.csv", data / "words/labels.csv"
    yield side_by_side("OCR of real photographs", photos, run.read, 11, bag_f_score)
    yield side_by_side(
        "OCR of cropped words", words, lambda path: run.read(path, cropped=True), 8, word_accuracy
    )

    characters = np.load(data / "characters.npz")
    images, labels = characters["X"], np.char.lower(characters["y"])
    yield Row(
        f"OCR of {len(images):,} real characters, either case",
        race(lambda: run.read_characters(images))[0],
        quality=lambda found: f"{np.mean(np.char.lower(found) == labels):.1%} right",
    )

    Image.open(min(photos.parent.glob("*.jpg"))).resize((4000, 3000)).save(scratch / "large.jpg")
    line = f"ocr run={folder} data.path={scratch}/large.jpg out={scratch}/words.csv device=cpu"
    yield Row("`thetalab ocr`, 12 megapixels", watched(["-m", "thetalab", *line.split()]))


@workload
def ocr() -> Iterator[Row]:
    """THETALAB_OCR_RUN names a run to use again, or the folder to keep the new one in."""
    data = reference_data() / "ocr"
    if not shutil.which("tesseract"):
        raise Skip("install Tesseract")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(os.environ.get("THETALAB_OCR_RUN") or f"{scratch}/run")
        if not folder.exists():
            line = f"train experiment=ocr model.system_fonts=false device=cpu out={folder}"
            timing = watched(["-m", "thetalab", *line.split()])
            scores = json.loads((folder / "result.json").read_text())["metrics"]["test"]
            timing.value = f"F {scores['word_f1']:.3f} on scenes in other fonts"
            yield Row("`thetalab train experiment=ocr`, shipped fonts only", timing, quality=str)
        yield from reading(folder, data, Path(scratch))
