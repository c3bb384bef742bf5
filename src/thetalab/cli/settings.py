"""From a command's settings to a job and its callbacks, and back to a run's config."""

import inspect
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar

from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from thetalab.cli.interpolation import RUN_FOLDER, UNRESOLVED, Settings, member, storable
from thetalab.cli.targets import (
    PATH_ARGUMENT,
    TARGET,
    check_targets,
    entries,
    factory,
    made,
    target,
)
from thetalab.data import DataOptions
from thetalab.data.generated import PREFIX
from thetalab.errors import UserError, unknown
from thetalab.features import FeatureOptions
from thetalab.files import PATH_OPTIONS
from thetalab.models import model_options
from thetalab.optim import OptimizerOptions, Scheduler
from thetalab.tasks import Job
from thetalab.training.devices import check_device, checked_seed

Options = TypeVar("Options")

_TRAINING_KEYS = (
    *(
        "model",
        "optimizer",
        "scheduler",
        "augment",
        "data",
        "features",
        "threshold",
        "device",
        "seed",
    ),
    *("trainer", "callbacks", "logger", "out", "resume", "checkpoint_seconds", "gradcheck", "code"),
    *("refit", "other_splits", "compile"),
)
_LIGHTNING = ("trainer", "callbacks", "logger", "scheduler", "augment")
_UNUSABLE = {
    "gradcheck": ((*_LIGHTNING, "refit"), "trains nothing"),
    "online": ((*_LIGHTNING, "refit"), "learns from each row as it comes"),
    "descent": (("trainer.max_epochs", "callbacks"), "follows each fit for descent.passes"),
}
_PROFILERS = {
    "simple": "SimpleProfiler",
    "advanced": "AdvancedProfiler",
    "pytorch": "PyTorchProfiler",
}
_RECORDING_ARGUMENTS = (
    *("profiler", "default_root_dir", "log_every_n_steps"),
    *("enable_checkpointing", "enable_progress_bar", "enable_model_summary"),
)


def refuse_unknown(settings: Iterable[str], known: Iterable[str], prefix: str = "") -> None:
    """Hydra lets `+key=value` add anything. Nothing may be ignored in silence."""
    known = list(known)
    for key in settings:
        if key not in known:
            raise unknown("option", f"{prefix}{key}", (prefix + name for name in known))


def options_from(settings: Settings, group: str, cls: type[Options]) -> Options:
    dataclass: Any = cls
    refuse_unknown(_group(settings, group), (f.name for f in fields(dataclass)), f"{group}.")
    return cls(**settings[group])


def job_from(settings: Settings) -> Job:
    """The job, without its callbacks and loggers. What needs no data to check is checked."""
    refuse_unknown(settings.keys() - {UNRESOLVED}, _TRAINING_KEYS)
    check_targets(settings)
    for key, entry in (entries(settings, "callbacks") | entries(settings, "logger")).items():
        target(key, entry)
    given = dict(_group(settings, "model"))
    name = given.pop("name", None)
    job = Job(
        model=name,
        options=model_options(name, given),
        optimizer=_optimizer(settings),
        data=options_from(settings, "data", DataOptions),
        features=options_from(settings, "features", FeatureOptions),
        device=settings["device"],
        seed=checked_seed(settings["seed"]),
        threshold=settings.get("threshold"),
        refit=settings.get("refit", "auto"),
        other_splits=settings.get("other_splits", True),
        trainer=_trainer(settings),
    )
    check_device(job.device)
    return job


def _optimizer(settings: Settings) -> OptimizerOptions:
    given = dict(_group(settings, "optimizer"))
    own = {field.name for field in fields(OptimizerOptions)} - {"scheduler", "augment"}
    if given.get(TARGET):
        if given.get("algorithm"):
            raise UserError("Give optimizer._target_ or optimizer.algorithm, not both.")
        entry = {key: given.pop(key) for key in list(given) if key not in own}
        given["algorithm"], arguments = target("optimizer", entry)
        given["arguments"] = arguments | _group({"arguments": {}} | given, "arguments")
    given.pop(TARGET, None)
    refuse_unknown(given, own, "optimizer.")
    if (compiles := settings.get("compile")) is not None:
        if given.get("compile") not in (None, compiles):
            raise UserError("compile conflicts with optimizer.compile. Give one of them.")
        given["compile"] = compiles
    if settings.get("scheduler"):
        kind, arguments = target("scheduler", settings["scheduler"])
        timing = {key: arguments.pop(key) for key in ("interval", "monitor") if key in arguments}
        given["scheduler"] = Scheduler(kind, arguments, **timing)
    given["augment"] = [made(*entry) for entry in entries(settings, "augment").items()]
    return OptimizerOptions(**given)


def _trainer(settings: Settings) -> Settings:
    given = {key: value for key, value in _group(settings, "trainer").items() if value is not None}
    for group in given.keys() & {"callbacks", "logger"}:
        raise UserError(f"trainer.{group} has a group of its own. Give {group}=NAME.")
    if given.get("plugins") is not None:
        raise UserError("trainer.plugins is not supported. Use thetalab.Learner under a Trainer.")
    if given.pop("default_root_dir", RUN_FOLDER) != RUN_FOLDER:
        raise UserError("trainer.default_root_dir is the run's folder. Give out=DIR.")
    if given:
        from lightning.pytorch import Trainer

        refuse_unknown(given, inspect.signature(Trainer).parameters, "trainer.")
    return given


def _group(settings: Settings, group: str) -> Settings:
    if not isinstance(settings.get(group), dict):
        raise UserError(f"{group} is a group of options. Give {group}.KEY=VALUE.")
    return settings[group]


def refuse_unusable(settings: Settings, command: str) -> None:
    """Name each of Lightning's options that is set, and that would do nothing in this command."""
    trainer = _group(settings, "trainer")
    keys = [f"trainer.{key}" for key in trainer if trainer[key] is not None]
    keys += [*entries(settings, "callbacks"), *entries(settings, "logger")]
    keys += entries(settings, "augment")
    keys += [
        key for key in ("scheduler", "refit") if settings.get(key) not in (None, False, "auto", {})
    ]
    prefixes, reason = _UNUSABLE.get(command, ((), ""))
    if unusable := ", ".join(key for key in keys if key.startswith(prefixes)):
        typed = any(key.startswith((*prefixes, "debug")) for key in given_keys())
        if typed or command != "gradcheck":  # the model of any experiment can be checked
            raise UserError(f"{command} {reason}, so it cannot use {unusable}.")
        print(f"Note: {command} {reason}, so it does not use {unusable}.")


def given_keys() -> list[str]:
    """The options that the command line set."""
    return [
        override.partition("=")[0].lstrip("+~") for override in HydraConfig.get().overrides.task
    ]


def with_absolute_paths(settings: Settings) -> Settings:
    groups = {group: dict(settings[group]) for group in PATH_OPTIONS}
    for group, options in groups.items():
        for key in PATH_OPTIONS[group]:
            if options.get(key) and (path := Path(str(options[key])).expanduser()).exists():
                options[key] = str(path.absolute())
    return settings | groups


def stored_config(settings: Settings) -> Settings:
    """A config that repeats the run from any folder, into a new run folder."""
    trainer = {key: value for key, value in settings["trainer"].items() if value is not None}
    return storable(with_absolute_paths(settings) | {"trainer": trainer, "out": None})


def repeatable_config(settings: Settings) -> str:
    return OmegaConf.to_yaml(stored_config(settings))


def with_callbacks(job: Job, settings: Settings, folder: Path) -> Job:
    """The job as a run makes it."""
    trainer = job.trainer | {"default_root_dir": folder.absolute()}
    if profiler := trainer.get("profiler"):
        if not isinstance(profiler, dict):
            if str(profiler) not in _PROFILERS:
                raise unknown("trainer.profiler", profiler, _PROFILERS)
            profiler = {TARGET: f"lightning.pytorch.profilers.{_PROFILERS[str(profiler)]}"}
        inside = {"filename": "profile"} | profiler | {"dirpath": RUN_FOLDER}
        trainer["profiler"] = factory("trainer.profiler", inside, folder)()
    callbacks = [factory(*entry, folder) for entry in entries(settings, "callbacks").items()]
    loggers = [factory(*entry, folder)() for entry in entries(settings, "logger").items()]
    return replace(job, trainer=trainer, callbacks=callbacks, loggers=loggers)


def without_logging(job: Job, settings: Settings) -> Job:
    """The job as a study makes it, many times over: with only what can change the outcome."""
    left_out = set(recording_keys(settings))
    trainer = {key: value for key, value in job.trainer.items() if key not in _RECORDING_ARGUMENTS}
    kept = (entry for entry in entries(settings, "callbacks").items() if entry[0] not in left_out)
    return replace(job, trainer=trainer, callbacks=[factory(*entry, Path()) for entry in kept])


def recording_keys(settings: Settings) -> Iterator[str]:
    """The options that ask for a fit to be shown or recorded."""
    yield from (f"trainer.{key}" for key in _RECORDING_ARGUMENTS if settings["trainer"].get(key))
    yield from entries(settings, "logger")
    for key, entry in entries(settings, "callbacks").items():
        from lightning.pytorch import callbacks as stock

        cls, arguments = target(key, entry)
        shown = (stock.ProgressBar, stock.ModelSummary)
        recorded = (stock.Checkpoint, stock.LearningRateMonitor, stock.DeviceStatsMonitor)
        writes = RUN_FOLDER in str(arguments) or any(map(PATH_ARGUMENT.fullmatch, arguments))
        if writes or issubclass(cls, shown + recorded):
            yield key


def file_or_stand_in(settings: Settings) -> Settings:
    """An experiment names both. Only the one that is used stays, so that its run can be repeated.

    A file that the user has pointed to is never replaced: if it is missing, that is an error.
    """
    data, given = settings["data"], given_keys()
    name, path = member(data, "name"), member(data, "path")
    if not (path and str(name).startswith(PREFIX)):
        return settings
    pointed_to = data.get("dir") is not None or "data.path" in given or name != f"{PREFIX}{path}"
    if pointed_to or Path(path).exists():
        return settings | {"data": data | {"name": None}}
    test_path = data.get("test_path") if "data.test_path" in given else None
    return settings | {"data": data | {"path": None, "test_path": test_path}}
