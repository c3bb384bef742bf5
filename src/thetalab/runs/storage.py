"""A run's model, result and checkpoint: names, numbers and tensors, and nothing that can run.

Any change to these records, or to the encoder's, needs a step in migrations.py.
"""

import errno
import hashlib
import json
import os
import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as write_tensors
from scipy import sparse
from torch import Tensor, nn

from thetalab.data.embedding import embedding_of
from thetalab.data.stored import from_plain, to_plain
from thetalab.errors import UserError
from thetalab.features import FeatureOptions
from thetalab.features.pretrained import FrozenNetwork
from thetalab.files import input_namer, replacing, writing
from thetalab.models import model_arguments, model_class
from thetalab.runs.folder import CHECKPOINT, MODEL, RESULT, WEIGHTS, check_links, write_json
from thetalab.runs.migrations import (
    migrated_checkpoint,
    migrated_model,
    migrated_result,
    migrated_weights,
)
from thetalab.tasks import Pipeline, task_named
from thetalab.tasks.calibration import Calibration
from thetalab.tasks.intervals import HeldOutErrors
from thetalab.tasks.measures import Verdict
from thetalab.tasks.pipeline import features_for
from thetalab.training.devices import make_room_for, new_model

FORMAT = 3
#: Among the weights, the arrays of the background's CSR matrix. A run may have none.
_BACKGROUND = {f"background.{array}": array for array in ("data", "indices", "indptr")}
#: JSON has no NaN or infinity, so such a figure is null.
Figure = float | None
ByPart = dict[str, dict[str, Figure]]


class ModelFile(TypedDict):
    format: int
    #: Registered names, never import paths.
    task: str
    model: str
    n_features: int
    n_classes: int | None
    #: The model's keyword arguments, which its constructor checks.
    options: dict[str, Any]
    features: FeatureOptions
    threshold: float | None
    target_transform: Literal["log"] | None
    log_limits: list[float]
    held_out_errors: HeldOutErrors | None
    calibration: Calibration | None
    #: The record that the task's `restore_encoder` reads: for a table, an Encoder.
    encoder: dict[str, Any]


class RowCounts(TypedDict):
    train: int
    val: int
    test: int


class Experience(TypedDict):
    updates: int
    m: float
    costs: float
    steepness: float


class Refit(TypedDict):
    #: How many the saved model learned from.
    rows: int
    #: How the fit that `metrics` is about ended, under result.json's own keys.
    scored_fit: dict[str, Any]


class ResultFile(TypedDict):
    """An optimizer or a task may add entries of its own."""

    format: int
    status: str
    message: str
    objective: Figure
    iterations: int
    model: str
    optimizer: str
    device: str
    rows: RowCounts
    metrics: ByPart
    versions: dict[str, str]
    positive: NotRequired[str | int | float | bool | None]
    default_metric: NotRequired[str | None]
    # An online run has `experience`, and any other has the rest.
    experience: NotRequired[Experience]
    optimality: NotRequired[Figure]
    fit_seconds: NotRequired[float]
    baselines: NotRequired[dict[str, ByPart]]
    verdict: NotRequired[Verdict | None]
    other_splits: NotRequired[ByPart]
    refit: NotRequired[Refit]
    notes: NotRequired[list[str]]
    data_sha256: NotRequired[str]


def save_pipeline(folder: Path, task: str, pipeline: Pipeline) -> None:
    model, named = pipeline.model, input_namer()
    state = _modules(pipeline).state_dict()
    tensors = {name: value.cpu().contiguous() for name, value in state.items()}
    if pipeline.background is not None:
        tensors |= {
            k: torch.tensor(getattr(pipeline.background, a)) for k, a in _BACKGROUND.items()
        }
    # The checksum lies in the file that it guards, so newer weights can take its place alone.
    with writing(folder / WEIGHTS) as file:
        file.write(write_tensors(tensors, {"sha256": _checksum(tensors)}))
    description: ModelFile = {
        "format": FORMAT,
        "task": task,
        "model": pipeline.name,
        "n_features": model.n_features,
        "n_classes": model.n_classes,
        "options": {k: named(v) if isinstance(v, str) else v for k, v in pipeline.options.items()},
        "features": pipeline.features.options,
        "threshold": pipeline.threshold,
        "target_transform": pipeline.target_transform,
        "log_limits": pipeline.log_limits,
        "held_out_errors": pipeline.held_out_errors,
        "calibration": pipeline.calibration,
        "encoder": pipeline.encoder.to_json(),
    }
    write_json(folder / MODEL, to_plain(description))


def open_run(folder: Path) -> tuple[str, Pipeline, dict[str, Any]]:
    """The task's name, the pipeline on the CPU, and the contents of result.json."""
    if not folder.is_dir():
        raise UserError(f"There is no run folder {folder}. Give the one that `train` printed.")
    if missing := [name for name in (MODEL, WEIGHTS, RESULT) if not (folder / name).is_file()]:
        remedy = (
            " Go on with `thetalab train resume=DIR`." if (folder / CHECKPOINT).exists() else ""
        )
        raise UserError(f"{folder} is not a finished run: it lacks {', '.join(missing)}.{remedy}")
    result, stored = (_read_json(folder / name) for name in (RESULT, MODEL))
    with _naming_damage(folder / MODEL):
        description: ModelFile = from_plain(migrated_model(stored), ModelFile)
    pipeline = _restore(description, folder, stored["format"])
    classes = pipeline.encoder.classes if task_named(stored["task"]).takes_threshold else None
    with _naming_damage(folder / RESULT):
        result = from_plain(migrated_result(result, classes), ResultFile)
    return description["task"], pipeline, result


def _restore(stored: ModelFile, folder: Path, version: int) -> Pipeline:
    tensors, name = _read_weights(folder / WEIGHTS), stored["model"]
    task, _ = task_named(stored["task"]), model_class(name)  # an unknown name is no damage
    with _naming_damage(folder / MODEL):
        options = model_arguments(name, stored["options"])
        model = new_model(name, stored["n_features"], stored["n_classes"], 0, **options)
        encoder = task.restore_encoder(stored["encoder"])
        if column := embedding_of(encoder):
            column.module = FrozenNetwork(column.network, column.size)
            if column.width != column.module.width:
                raise ValueError(f"{column.network} gives {column.module.width} features")
        features = features_for(encoder, stored["features"])
        pipeline = Pipeline(name, options, encoder, features, model.eval(), stored["threshold"])
        pipeline.target_transform = stored["target_transform"]
        lowest, highest = stored["log_limits"]
        pipeline.log_limits, pipeline.calibration = [lowest, highest], stored["calibration"]
        pipeline.held_out_errors = stored["held_out_errors"]
        if pipeline.calibration and len(pipeline.calibration.class_weights) != model.n_classes:
            raise ValueError("calibration should have a weight for each class")
        if _BACKGROUND.keys() & tensors.keys():
            data, indices, starts = (tensors.pop(key).numpy() for key in _BACKGROUND)
            shape = len(starts) - 1, features.n_inputs
            pipeline.background = sparse.csr_matrix((data, indices, starts), shape)
            pipeline.background.check_format()
        modules = _modules(pipeline)
        tensors = migrated_weights(tensors, version, modules.state_dict())
        make_room_for(tensors, modules)
        modules.load_state_dict(tensors, assign=True)
    return pipeline


def _read_weights(path: Path) -> dict[str, Tensor]:
    try:
        with safe_open(path, "pt") as file:
            # Copies, because the library's tensors map a file that may be replaced.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            stated = (file.metadata() or {}).get("sha256")
    except SafetensorError as error:
        raise _damaged(path, str(error)) from error
    if stated != _checksum(tensors):
        raise _damaged(path, "its checksum is wrong")
    return tensors


def _checksum(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].flatten().numpy().data)
    return digest.hexdigest()


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        version = content["format"]
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise _damaged(path, "it is not the JSON that a run holds") from error
    if type(version) is not int or version < 1:
        raise _damaged(path, f"format should be a whole number from 1, not {version!r:.40}")
    if version > FORMAT:
        raise UserError(f"{path} has format {version!r}, which needs a later release of thetalab.")
    return content


def _modules(pipeline: Pipeline) -> nn.Module:
    modules = nn.ModuleDict({"features": pipeline.features, "model": pipeline.model})
    if column := embedding_of(pipeline.encoder):
        modules["pretrained"] = column.module
    return modules


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, RuntimeError, AttributeError) as error:
        raise _damaged(path, " ".join(str(error).split()).rstrip(".")) from error


def _damaged(path: Path, cause: str) -> UserError:
    return UserError(f"{path} is damaged ({cause}). Restore it from a copy, or train again.")


@dataclass(frozen=True)
class Checkpoint:
    settings: dict[str, Any]
    #: None where it cannot be checked, as the rows were encoded in an earlier format.
    data_sha256: str | None
    #: Which of the run's fits the state belongs to, counted from 1. At the start there is none.
    fit: int = 0
    state: dict[str, Any] | None = None
    #: The job's, which its settings do not show.
    is_compared: bool = False

    def save(self, folder: Path, fit: int, state: dict[str, Any] | None) -> None:
        content = {"format": FORMAT, **vars(replace(self, fit=fit, state=state))}
        with replacing(folder / CHECKPOINT) as partial, partial.open("wb") as file:
            try:
                torch.save(content, file)
            except RuntimeError as error:  # torch's word for a full disk
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error

    @classmethod
    def load(cls, folder: Path) -> "Checkpoint":
        path = folder / CHECKPOINT
        if (folder / RESULT).exists():
            raise UserError(f"{folder} is a finished run, so there is nothing to resume.")
        if not path.is_file():
            raise UserError(f"{folder} has no {CHECKPOINT} to resume from. Start the run again.")
        check_links(folder)
        damage = (pickle.PickleError, EOFError, RuntimeError, LookupError, TypeError, ValueError)
        with path.open("rb") as file:
            try:
                content = torch.load(file, map_location="cpu", weights_only=True)
                is_later = content["format"] > FORMAT
                checkpoint = None if is_later else cls(**migrated_checkpoint(content))
            except (*damage, OSError) as error:  # a seek past the start of a short archive
                raise UserError(
                    f"{path} is damaged: it is cut short, or is no checkpoint. Start the run again."
                ) from error
        if checkpoint is None:
            raise UserError(f"{path} needs a later release of thetalab.")
        # ModelCheckpoint deletes the files that its state names, if they begin with its folder.
        if re.search(r"[/\\]\.\.[/\\]", str((checkpoint.state or {}).get("callbacks"))):
            raise UserError(f"{path} names a file outside its run. Start the run again.")
        return checkpoint
