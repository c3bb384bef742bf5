"""model.json and model.safetensors: names, numbers and tensors, and nothing that can run."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load as read_tensors
from safetensors.torch import save as write_tensors
from torch import nn

from thetalab.errors import UserError
from thetalab.features import FeatureOptions
from thetalab.models import model_class, model_options
from thetalab.runs.folder import MODEL, RESULT, WEIGHTS, write_json
from thetalab.tasks import Pipeline, task_named
from thetalab.tasks.pipeline import features_for
from thetalab.training.devices import seeded

FORMAT = 1


def save_pipeline(folder: Path, task: str, pipeline: Pipeline) -> None:
    model = pipeline.model
    state = _modules(pipeline).state_dict()
    weights = write_tensors({name: value.cpu().contiguous() for name, value in state.items()})
    (folder / WEIGHTS).write_bytes(weights)
    description = {
        "format": FORMAT,
        "task": task,
        "model": pipeline.name,
        "n_features": model.n_features,
        "n_classes": model.n_classes,
        "options": pipeline.options,
        "features": asdict(pipeline.features.options),
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
        "encoder": pipeline.encoder.to_json(),
    }
    write_json(folder / MODEL, description)


def open_run(folder: Path) -> tuple[str, Pipeline, dict[str, Any]]:
    """The task's name, the pipeline on the CPU, and the contents of result.json."""
    if not folder.is_dir():
        raise UserError(f"There is no run folder {folder}. Give the one that `train` printed.")
    if missing := [name for name in (MODEL, WEIGHTS, RESULT) if not (folder / name).is_file()]:
        raise UserError(f"{folder} is not a finished run: it lacks {', '.join(missing)}.")
    result, stored = (_read_json(folder / name) for name in (RESULT, MODEL))
    try:
        return stored["task"], _restore(stored, folder / WEIGHTS), result
    except UserError:
        raise
    except (LookupError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        raise _damaged(folder / MODEL, f"{type(error).__name__}: {error}") from error


def _restore(stored: dict[str, Any], weights_path: Path) -> Pipeline:
    weights = weights_path.read_bytes()
    if hashlib.sha256(weights).hexdigest() != stored["weights_sha256"]:
        raise _damaged(weights_path, f"its checksum is not the one in {MODEL}")
    name, options = stored["model"], model_options(stored["model"], stored["options"])
    with seeded(0):  # a constructor may draw weights, which must not use the caller's generator
        model = model_class(name)(stored["n_features"], stored["n_classes"], **options)
    encoder = task_named(stored["task"]).restore_encoder(stored["encoder"])
    features = features_for(encoder, FeatureOptions(**stored["features"]))
    pipeline = Pipeline(name, options, encoder, features, model.eval())
    modules, tensors = _modules(pipeline), read_tensors(weights)
    for key, tensor in modules.state_dict(keep_vars=True).items():
        if not tensor.numel():  # its shape comes from the data, as with support vectors
            tensor.data = tensor.new_empty(tensors[key].shape)
    modules.load_state_dict(tensors, assign=True)
    return pipeline


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        version = content["format"]
    except (ValueError, LookupError, TypeError) as error:
        raise _damaged(path, "it is not the JSON that a run holds") from error
    if version != FORMAT:
        raise UserError(f"{path} has format {version!r}, which needs a later release of thetalab.")
    return content


def _modules(pipeline: Pipeline) -> nn.Module:
    return nn.ModuleDict({"features": pipeline.features, "model": pipeline.model})


def _damaged(path: Path, cause: str) -> UserError:
    return UserError(f"{path} is damaged ({cause}). Restore it from a copy, or train again.")
