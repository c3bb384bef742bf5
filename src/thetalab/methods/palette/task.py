"""Reducing an image to a few colours."""

import math
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
from PIL import Image

from thetalab.data import DataOptions, Dataset, Encoder, Part, Table, as_table, generated
from thetalab.data.dataset import digest_of
from thetalab.data.fitting import FITTERS, fit_encoder
from thetalab.data.readers import locate
from thetalab.data.readers.images import is_image, opened, upright
from thetalab.data.table import Matrix
from thetalab.errors import UserError
from thetalab.files import writing
from thetalab.methods.kmeans.profiles import Profiles
from thetalab.methods.kmeans.task import Clustering, write_clusters
from thetalab.optim import Rows
from thetalab.tasks.job import Job
from thetalab.tasks.pipeline import Pipeline
from thetalab.tasks.task import Metrics, Trained, mean_of, register

BUNDLED = ("china", "flower")
CHANNELS = ("red", "green", "blue")


@dataclass
class Pixels(Dataset):
    """Its rows are the distinct colours, each weighted by its pixels, which gives the same J."""

    #: Each pixel's row, (height, width).
    pixels: np.ndarray


@register("palette")
class PaletteTask(Clustering):
    exports = False

    def load(self, job: Job) -> Pixels:
        rgb = read_image(job.data)
        codes = rgb @ np.array([1 << 16, 1 << 8, 1], dtype=np.int32)
        _, first, pixels, counts = np.unique(codes, True, True, True)
        table, rows = _table(rgb.reshape(-1, 3)[first]), np.arange(len(first))
        numbers = DataOptions(types=dict.fromkeys(CHANNELS, "number"))
        encoder = fit_encoder(table, rows, None, numbers, FITTERS)
        parts = {"train": Part(encoder.encode(table), None, counts.astype(float), rows)}
        note = f"The picture has {codes.size:,} pixels in {len(rows):,} colours, one to a row."
        is_generated = job.data.path is None and job.data.name == generated.PHOTO
        notes = [generated.note(generated.PHOTO), note] if is_generated else [note]
        source = replace(table, weights=parts["train"].weight)
        return Pixels(
            encoder, parts, notes, digest_of(parts), pixels.reshape(codes.shape), source=source
        )

    def read(self, options: DataOptions, encoder: Encoder) -> Table:
        """An image's pixels, line by line, or a table of colours."""
        if options.path and not is_image(Path(options.path)):
            return super().read(options, encoder)
        return _table(read_image(options).reshape(-1, 3))

    def start(self, job: Job, dataset: Dataset, centre: bool = True) -> tuple[Pipeline, Rows]:
        features = replace(job.features, scale=job.features.scale or "none")
        return super().start(replace(job, features=features), dataset, centre)

    def outputs(self, pipeline: Pipeline, x: Matrix) -> dict[str, np.ndarray]:
        labels = pipeline.apply("predict", x)
        return {"prediction": labels} | dict(
            zip(CHANNELS, palette(pipeline)[labels].T, strict=True)
        )

    def metrics(self, pipeline: Pipeline, part: Part) -> Metrics:
        """The error of a channel on the scale of 0 to 255, and the same in decibels."""
        reduced = palette(pipeline)[pipeline.apply("predict", part.x)]
        rmse = mean_of(np.square(part.x - reduced).mean(1), part) ** 0.5
        return {"rmse": rmse} | ({"psnr": 20 * math.log10(255 / rmse)} if rmse else {})

    def baselines(self, pipeline: Pipeline, dataset: Dataset, part: Part) -> dict[str, Metrics]:
        return {}

    def write_files(self, folder: Path, trained: Trained, dataset: Dataset) -> None:
        assert dataset.source is not None
        write_clusters(folder, Profiles(trained.pipeline, dataset.source, dataset.parts["train"].x))
        with writing(folder / "reduced.png") as file:
            Image.fromarray(reduced_image(trained.pipeline, cast(Pixels, dataset))).save(
                file, "PNG"
            )


def palette(pipeline: Pipeline) -> np.ndarray:
    """The k colours, (k, 3)."""
    centroids = pipeline.features.restore(pipeline.model.get_parameter("centroids"))
    return centroids.round().clamp(0, 255).byte().numpy()


def reduced_image(pipeline: Pipeline, image: Pixels) -> np.ndarray:
    return palette(pipeline)[pipeline.apply("predict", image.parts["train"].x)][image.pixels]


def read_image(options: DataOptions) -> np.ndarray:
    """(height, width, 3) at full size."""
    if options.path is not None:
        path = locate(options.path, options.dir)
    elif options.name == generated.PHOTO:
        return generated.image()
    elif options.name in BUNDLED:
        path = Path(str(files("sklearn") / "datasets" / "images" / f"{options.name}.jpg"))
    else:
        raise UserError("Give data.path=PHOTO, or data.name=china or flower for a bundled one.")
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give data.path one picture.")
    with opened(path) as image:
        return np.asarray(upright(image).convert("RGB"))


def _table(colours: np.ndarray) -> Table:
    return replace(as_table(pd.DataFrame(colours, columns=CHANNELS)), source="the picture")
