"""Describing rows by a few principal components."""

from pathlib import Path
from typing import cast

import numpy as np
import torch

from thetalab.data import Dataset, Part
from thetalab.data.output import write_csv
from thetalab.data.table import Matrix
from thetalab.features.features import component_names
from thetalab.linalg.moments import column_moments
from thetalab.metrics import Metrics
from thetalab.models.pca import PCA
from thetalab.tasks.job import Job
from thetalab.tasks.pipeline import Pipeline
from thetalab.tasks.task import TensorOutputs, Trained, Unlabelled, mean_of, register
from thetalab.training.devices import apply

MOST_WRITTEN = 2**22  # numbers in components.csv


@register("projection")
class Projection(Unlabelled):
    def train(self, job: Job, dataset: Dataset) -> Trained:
        trained = super().train(job, dataset)
        model = cast(PCA, trained.pipeline.model)
        shares = model.shares().tolist()
        dataset.notes.append(
            f"{len(shares):,} of {model.n_features:,} components keep {sum(shares):.2%} of the "
            "training rows' variance."
        )
        trained.findings = {"n_components": len(shares), "explained_variance_ratio": shares}
        return trained

    def outputs(self, pipeline: Pipeline, x: Matrix) -> dict[str, np.ndarray]:
        """`prediction` repeats pc_1. The reconstruction of wide rows is too much to write."""
        z = pipeline.apply("forward", x)
        columns = {"prediction": z[:, 0], **dict(zip(component_names(len(z.T)), z.T, strict=True))}
        columns["reconstruction_error"] = pipeline.apply("loss", x)
        if not pipeline.encoder.is_wide:
            names = (f"reconstructed_{name}" for name in pipeline.encoder.feature_names)
            columns |= zip(names, reconstruction(pipeline, z).T, strict=True)
        return columns

    def tensor_outputs(self, pipeline: Pipeline) -> TensorOutputs:
        model = cast(PCA, pipeline.model)

        def outputs(x: torch.Tensor) -> dict[tuple[str, ...], torch.Tensor]:
            z = model(x)
            columns = {("prediction",): z[:, 0], tuple(component_names(z.shape[1])): z}
            columns |= {("reconstruction_error",): model.loss(x)}
            if not pipeline.encoder.is_wide:
                names = tuple(f"reconstructed_{name}" for name in pipeline.encoder.feature_names)
                columns[names] = pipeline.features.restore(model.reconstruct(z)).to(z.dtype)
            return columns

        return outputs

    def prediction(self, outputs: dict[str, np.ndarray]) -> np.ndarray:
        return np.column_stack([z for name, z in outputs.items() if name.startswith("pc_")])

    def metrics(self, pipeline: Pipeline, part: Part) -> Metrics:
        rows = pipeline.rows(part)
        mean, variance = column_moments(rows.x, rows.weight)
        whole = float((variance + (mean - pipeline.model.get_buffer("mean").cpu()) ** 2).sum())
        error = mean_of(pipeline.apply("loss", part.x), part)
        return {"reconstruction_error": error} | (
            {"variance_kept": 1 - error / whole} if whole else {}
        )

    def write_files(self, folder: Path, trained: Trained, dataset: Dataset) -> None:
        axes = trained.pipeline.model.get_parameter("components").detach()
        axes = axes[: max(1, MOST_WRITTEN // axes.shape[1])]
        names = trained.pipeline.features.output_names(dataset.encoder.feature_names)
        rows = ([name, *row] for name, row in zip(names, axes.T.tolist(), strict=True))
        write_csv(folder / "components.csv", ["feature", *component_names(len(axes))], rows)


def reconstruction(pipeline: Pipeline, z: np.ndarray) -> np.ndarray:
    """Projected rows back in the columns' original units."""
    model = cast(PCA, pipeline.model)
    rows = torch.from_numpy(apply(model, model.reconstruct, z))
    return pipeline.features.restore(rows).numpy().astype(z.dtype)
