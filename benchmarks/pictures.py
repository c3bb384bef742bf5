"""The convolutional network on Fashion-MNIST, what distorting costs, and pretrained features."""

import json
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch

from benchmarks.datasets import fashion_mnist, fashion_mnist_folder
from benchmarks.harness import Row, Skip, contest, reference_data, watched, workload
from thetalab.optim.options import Transform
from thetalab.optim.rows import ImageLayout, Rows
from thetalab.training.augment import distorted, ready_made


@workload
def cnn() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as out:
        line = "train model=cnn data=fashion_mnist"
        where = [f"data.dir={fashion_mnist_folder()}", f"out={out}", "device=cpu"]
        timing = watched(["-m", "thetalab", *line.split(), *where])
        metrics = json.loads(Path(out, "result.json").read_text())["metrics"]
    timing.value = f"accuracy {metrics['test']['accuracy']:.2%}"
    yield Row(f"`thetalab {line}`", timing, quality=str)


@workload
def flowers() -> Iterator[Row]:
    if not find_spec("timm"):
        raise Skip("install the pretrained extra")
    for line in ("train features.pretrained=true", "train model=cnn"):
        with tempfile.TemporaryDirectory() as out:
            where = [f"data.path={reference_data() / 'flowers'}", f"out={out}", "device=cpu"]
            timing = watched(["-m", "thetalab", *line.split(), *where])
            metrics = json.loads(Path(out, "result.json").read_text())["metrics"]
        timing.value = f"accuracy {metrics['test']['accuracy']:.2%}"
        yield Row(f"`thetalab {line}`, 600 photographs of flowers", timing, quality=str)


@workload
def augment() -> Iterator[Row]:
    x = torch.from_numpy(fashion_mnist()[0][:10_240])

    def ours(steps: list[Transform]) -> None:
        for seed, batch in enumerate(x.split(256)):
            distorted(Rows(batch), ImageLayout((28, 28)), steps, seed)

    def one_by_one(steps: list[Transform]) -> None:
        for picture in x.view(-1, 1, 28, 28):
            for step in steps:
                picture = step(picture)

    steps = ready_made(["affine", "flip"])
    yield contest(
        f"`augment=[affine,flip]`, {len(x):,} pictures of 28 × 28",
        partial(ours, steps),
        {"torchvision, a picture at a time": partial(one_by_one, steps)},
        lambda _: "",
    )
