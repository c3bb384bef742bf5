"""Bringing what an earlier release stored up to today's format. Nothing else knows old formats.

Each new entry gets the value that does what the old release did, so a run predicts as before.
"""

from contextlib import suppress
from copy import deepcopy
from typing import Any

from torch import Tensor

from thetalab.data.target import LAST
from thetalab.tasks.pipeline import FINITE_LOGS

Plain = dict[str, Any]

# The entries that format 2 added, with the values that format 1 implied.
_MODEL: Plain = {"target_transform": None, "held_out_errors": None}
_FEATURES: Plain = {"bins": None}
_TARGET: Plain = {"positive": 1}
_LAYOUT: Plain = {"white": None}
#: By the model's name, its options.
_OPTIONS: dict[str, Plain] = {
    "ocr": {"context": False, "prior": 0, "made_up_fonts": 0},
}
#: By the task's name, its own kind of encoder.
_ENCODERS: dict[str, Plain] = {}
_QUANTITY: Plain = {"span": None, "marks_gaps": False, "trend": False}
#: By the column's kind.
_COLUMNS: dict[str, Plain] = {
    **dict.fromkeys(["number", "boolean", "derived"], _QUANTITY),
    "date": _QUANTITY | {"first_year": 1969, "with_days": True},
    "category": {"merges_missing": False, "gap_name": "(gap)", "rare": None, "shares": []},
    **{kind: {"merges_missing": False} for kind in ("text", "substrings")},
}
# The same for format 3.
_MODEL_3: Plain = {"log_limits": list(FINITE_LOGS), "calibration": None}
_ERRORS_3: Plain = {"spread": {"predictions": [0.0], "sizes": [1.0]}, "is_non_negative": False}
_NO_NOTATION: Plain = {"notation": None}
_COLUMNS_3: dict[str, Plain] = {
    "date": {"year_harmonics": 1},
    "number": _NO_NOTATION,
    "category": {"ignores_zeros": False},
    "text": {"runs": {}, "length": 1.0, "words_only": True, "width": None},
}
_LAYOUT_3: Plain = {"missing": None, "header_rows": [], "filled_down": [], "codebooks": {}}
_ENCODERS_3: dict[str, Plain] = {"ratings": {"baskets": False}}
_OPTIONS_3: dict[str, Plain] = {"cnn": {"fine": False}}
_RENAMED_3 = {"marks_gaps": "marks_missing", "gap_name": "missing_name"}
#: What tensorboard=true meant.
_TENSORBOARD: Plain = {
    "_target_": "lightning.pytorch.loggers.TensorBoardLogger",
    "name": "tensorboard",
    "version": "",
    "default_hp_metric": False,
}


def migrated_model(stored: Plain) -> Plain:
    """The contents of model.json. Whatever is malformed is left for the schema to name."""
    if stored["format"] == 1:
        stored = deepcopy(stored) | {"format": 2}
        _add(stored, _MODEL)
        _add(stored.get("features"), _FEATURES)
        _add(stored.get("options"), _OPTIONS.get(str(stored.get("model")), {}))
        with suppress(AttributeError, TypeError):
            encoder = stored.get("encoder", {})
            _add(encoder, _ENCODERS.get(str(stored.get("task")), {}))
            _add(encoder.get("layout"), _LAYOUT)
            _add(encoder.get("outcome"), _TARGET)
            for column in encoder.get("columns", []):
                _add(column, _COLUMNS.get(column.get("kind"), {}))
                if isinstance(column.get("fill"), bool):
                    column["fill"] = float(column["fill"])
    if stored["format"] == 2:
        stored = deepcopy(stored) | {"format": 3}
        _add(stored, _MODEL_3)
        _add(stored.get("options"), _OPTIONS_3.get(str(stored.get("model")), {}))
        _add(stored.get("features"), {"pretrained": None})
        _add(stored.get("encoder"), _ENCODERS_3.get(str(stored.get("task")), {}))
        if isinstance(errors := stored.get("held_out_errors"), dict) and "part" in errors:
            _add(errors, _ERRORS_3 | {"parts": [errors.pop("part")]})
        with suppress(AttributeError, TypeError):
            _add(stored.get("encoder", {}).get("layout"), _LAYOUT_3)
            _add(stored.get("encoder", {}).get("outcome"), _NO_NOTATION)
            for column in stored.get("encoder", {}).get("columns", []):
                for factor in column.get("factors", []):
                    _add(factor, _NO_NOTATION)
                _add(column, _COLUMNS_3.get(column.get("kind"), {}))
                for old in _RENAMED_3.keys() & column.keys():
                    column[_RENAMED_3[old]] = column.pop(old)
    return stored


def migrated_result(stored: Plain, classes: list[Any] | None) -> Plain:
    """The contents of result.json, given a classifier's classes. `format` stays as it is."""
    if stored["format"] == 1 and classes and len(classes) == 2:
        return {"positive": classes[1]} | stored
    return stored


def migrated_weights(
    stored: dict[str, Tensor], version: int, untrained: dict[str, Tensor]
) -> dict[str, Tensor]:
    """A tensor that an earlier format lacks keeps the value that its module is constructed with."""
    if version >= 3:
        return stored
    return untrained | {k.replace(".clues", ".implicit_factors"): v for k, v in stored.items()}


def migrated_config(config: Plain) -> Plain:
    """A run's config.yaml, or the settings in a checkpoint. Only format 1 has `tensorboard`."""
    if "tensorboard" not in config:
        return config
    config = deepcopy(config)
    if config.pop("tensorboard"):
        _add(config, {"logger": {"tensorboard": _TENSORBOARD}})
    _add(config.get("features"), _FEATURES)
    with suppress(AttributeError, LookupError):  # a config that was written by hand may lack any
        model, trainer = config["model"], config["trainer"]
        _add(model, _OPTIONS.get(model["name"], {}))
        config["trainer"] = {key: value for key, value in trainer.items() if value != 1}
        if config["optimizer"].pop("mixed_precision", None):
            config["trainer"]["precision"] = "bf16-mixed"
        has_threshold = config["threshold"] is not None or model.get("threshold", 0.5) != 0.5
        if has_threshold or "threshold" in str(config.get("select")):
            _add(config["data"], {"positive": LAST})
    return config


def migrated_checkpoint(stored: Plain) -> Plain:
    """The fields of a Checkpoint. An earlier format's rows are not today's, so it starts again."""
    if stored["format"] < 3:
        again = {"settings": migrated_config(stored["settings"]), "data_sha256": None}
        return again | {"is_compared": stored.get("is_compared", False)}
    return {name: value for name, value in stored.items() if name != "format"}


def _add(record: object, entries: Plain) -> None:
    if isinstance(record, dict):
        record |= deepcopy(entries) | record
