"""thetalab compare"""

import json
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from thetalab.cli.interpolation import Settings, leaves
from thetalab.cli.settings import refuse_unknown
from thetalab.cli.sweep import check_metric, conclude, is_sweep
from thetalab.diagnostics.ranking import Trial
from thetalab.errors import UserError, written
from thetalab.runs.folder import CHECKPOINT, CONFIG, REPORT, RESULT, provisional_folder
from thetalab.runs.migrations import migrated_config
from thetalab.runs.storage import FORMAT

_NO_EFFECT = ("out", "resume", "checkpoint_seconds")


def main(settings: Settings) -> Path:
    refuse_unknown(settings, ("runs", "out", "rank_by"))
    given = settings["runs"] if isinstance(settings["runs"], list) else [settings["runs"]]
    found = [run for name in given for run in _runs_in(Path(str(name)).expanduser())]
    folders = list({folder.resolve(): folder for folder in found}.values())
    if len(folders) < 2:
        raise UserError("Give two or more runs, as in runs=[a,b], or the folder of a sweep.")
    results, configs = zip(*map(_read, folders), strict=True)
    trials = [
        Trial(*fields)
        for fields in zip(
            _names(folders), _differences(configs, results), folders, results, strict=True
        )
    ]
    check_metric(trials, settings["rank_by"])
    with provisional_folder(settings["out"], "compare") as folder:
        conclude(folder / REPORT, trials, settings["rank_by"], "run")
    return folder


def _runs_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise UserError(f"There is no run folder {folder}. Give the one that `train` printed.")
    inner = {path.parent for path in folder.rglob(CONFIG)} if is_sweep(folder) else {folder}
    runs = [run for run in inner if (run / RESULT).is_file() or (run / CHECKPOINT).is_file()]
    if not runs:
        raise UserError(f"{folder} is neither a run nor a sweep with runs: it has no {RESULT}.")
    return sorted(runs, key=lambda run: (len(str(run)), run))


def _read(folder: Path) -> tuple[dict[str, Any], Settings]:
    """A run's result and its options by dotted key. They are data, and nothing is resolved."""
    try:
        result = json.loads((folder / RESULT).read_bytes()) if (folder / RESULT).exists() else {}
        options = {"model.name": result.get("model")}
        if (path := folder / CONFIG).exists():
            options = dict(leaves(migrated_config(yaml.safe_load(path.read_bytes()))))
        is_later = result.get("format", FORMAT) > FORMAT
        for part in ("train", "val"):
            sum(Trial("", {}, folder, result).scores(part).values())  # they must be numbers
    except (yaml.YAMLError, ValueError, TypeError, AttributeError) as error:
        raise UserError(f"{folder} has a damaged {CONFIG} or {RESULT}.") from error
    if is_later:
        raise UserError(f"{folder} needs a later release of thetalab.")
    named = {key.removesuffix(".name") if key.count(".") == 1 else key: key for key in options}
    return result, {name: options[key] for name, key in named.items() if key not in _NO_EFFECT}


def _differences(
    configs: tuple[Settings, ...], results: tuple[dict[str, Any], ...]
) -> list[dict[str, str]]:
    """For each run, its values of the options on which the runs that have them disagree."""
    shown: list[dict[str, str]] = [{} for _ in configs]
    models = [str(config.get("model")) for config in configs]
    for key in dict.fromkeys(key for config in configs for key in config):
        # An option that is absent is null, unless the run is too old to have had it.
        values = {
            index: config.get(key)
            for index, (config, result) in enumerate(zip(configs, results, strict=True))
            if key in config or ("seed" in config and result.get("format") == FORMAT)
        }
        for index, value in values.items():
            others = list(values.values())
            if key.startswith("model."):  # one name may mean another thing to another model
                others = [values[other] for other in values if models[other] == models[index]]
                others += [_defaults(models[index]).get(key, value)] * (len({*models}) > 1)
            if any(other != value for other in others):
                shown[index][key] = written(value)
    return shown


@cache
def _defaults(model: str) -> Settings:
    own = (
        file
        for file in (files("thetalab.conf") / "model").iterdir()
        if file.name == f"{model}.yaml"
    )
    return {
        key: v for file in own for key, v in leaves(yaml.safe_load(file.read_bytes()), "model.")
    }


def _names(folders: list[Path]) -> list[str]:
    """The shortest ends of their paths that tell them apart."""
    paths = [folder.resolve().parts for folder in folders]
    depth = next(n for n in range(1, 2 + max(map(len, paths))) if _are_distinct(paths, n))
    return ["/".join(path[-depth:]) for path in paths]


def _are_distinct(paths: list[tuple[str, ...]], depth: int) -> bool:
    return len({path[-depth:] for path in paths}) == len(paths)
