"""Photo OCR as a task: it makes its own data, and reads pictures in place of rows."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import torch

from thetalab.apps.ocr.reading import Reader
from thetalab.apps.ocr.recognition import Word, classify_cropped
from thetalab.data import DataOptions, Dataset, Encoder, Part
from thetalab.data.table import Layout
from thetalab.errors import UserError
from thetalab.features import FeatureOptions
from thetalab.models import model_options
from thetalab.tasks.job import Job
from thetalab.tasks.pipeline import Pipeline, features_for
from thetalab.tasks.task import Task, Trained, register

if TYPE_CHECKING:
    from thetalab.apps.ocr.synthesis.scenes import Scene

DATA = "synthetic_scenes"


class NoColumns(Encoder):
    """A run of this task has no columns to encode."""

    def __init__(self) -> None:
        super().__init__([], {}, None, None, False, Layout(has_header=False))

    @property
    def image_shape(self) -> None:
        return None

    def summary(self) -> list[tuple[str, str, str]]:
        return [("image", "picture", "made afresh for every batch")]

    def to_json(self) -> dict[str, Any]:
        return {}

    def aligned(self, table: Any) -> NoReturn:
        _refuse_rows()


@dataclass
class Scenes(Dataset):
    """The scenes to score, whose rows are seeds. No batch is ever made from them."""

    fonts: dict[str, list[Any]]

    def of(self, part: str) -> Iterator["Scene"]:
        from thetalab.apps.ocr.synthesis.scenes import scene

        return (scene(self.fonts[part], seed) for seed in self.parts[part].x[:, 0].tolist())


@register("ocr")
class OCRTask(Task):
    target_kind = "optional"

    def load(self, job: Job) -> Scenes:
        if (
            replace(job.data, dir=None) != DataOptions(name=DATA)
            or job.features != FeatureOptions()
        ):
            raise UserError(
                "model=ocr makes its own data. Train it with experiment=ocr and no data or "
                "features options, then give your pictures to `thetalab ocr`."
            )
        if job.optimizer.name != "auto" or job.optimizer.algorithm:
            raise UserError("model=ocr has an optimizer of its own. Use optimizer=auto.")
        if job.cluster is not None:
            raise UserError("model=ocr cannot run in several processes. Use trainer.devices=1.")
        if job.optimizer.augment:
            raise UserError("model=ocr draws and distorts its own pictures. Leave augment out.")
        model: Any = job.new_model(0, None)
        fonts = dict(zip(("train", "test"), model.split_fonts(), strict=True))
        seeds = np.random.default_rng(job.seed).integers(2**62, size=(2, model.scenes, 1))
        rows = np.arange(model.scenes)
        parts = {part: Part(x, None, None, rows) for part, x in zip(fonts, seeds, strict=True)}
        names = [(font.family, font.style) for some in fonts.values() for font in some]
        notes = [
            f"The {part} scenes use {len(some)} fonts of "
            f"{', '.join(sorted({font.family for font in some}))}."
            for part, some in fonts.items()
        ]
        return Scenes(
            NoColumns(), parts, notes, hashlib.sha256(repr(names).encode()).hexdigest(), fonts
        )

    def start(self, job: Job, dataset: Dataset, centre: bool = True) -> NoReturn:
        raise UserError(
            "model=ocr has no fixed training rows to work on. Train it with experiment=ocr alone. "
            "To check its gradients, pass each of PhotoOCR.examples() to gradcheck.check_model."
        )

    def train(self, job: Job, dataset: Any) -> Trained:
        from thetalab.apps.ocr.scoring import ceilings, word_scores
        from thetalab.apps.ocr.training import train_stages

        model: Any = job.new_model(0, None)
        result = train_stages(job, model)
        result = replace(
            result, message=f"Trained the three stages for {result.iterations:,} passes."
        )
        rows, held_out = ceilings(model, dataset.of("test"))
        read = [(model.read(scene.image), scene.words) for scene in dataset.of("train")]
        metrics = {"train": word_scores(*map(list, zip(*read, strict=True))), "test": held_out}
        encoder, options = dataset.encoder, model_options(job.model, job.options)
        pipeline = Pipeline(job.model, options, encoder, features_for(encoder, job.features), model)
        return Trained(pipeline, result, {"ceilings": [row._asdict() for row in rows]}, metrics)

    def read(self, options: DataOptions, encoder: Encoder) -> NoReturn:
        _refuse_rows()

    def restore_encoder(self, stored: Any) -> Encoder:
        return NoColumns()

    def methods(self, pipeline: Pipeline) -> dict[str, Callable[..., Any]]:
        model: Any = pipeline.model

        def read(image: Any, **options: Any) -> list[Word]:
            return Reader(model, **options)(image)

        @torch.no_grad()
        def read_characters(images: Any) -> list[str]:
            pixels = np.asarray(images)
            if pixels.dtype != np.uint8 or pixels.ndim != 3 or not pixels.size:
                raise UserError("Give grey pictures as a uint8 array of (n, height, width).")
            grey = torch.tensor(pixels, device=model.classifier.device) / 255
            return classify_cropped(model.classifier, grey)

        return {"read": read, "read_characters": read_characters}


def _refuse_rows() -> NoReturn:
    raise UserError(
        "This run reads words in pictures, not rows. Use `thetalab ocr run=DIR data.path=PICTURES "
        "out=words.csv`, or its read(image) in Python."
    )
