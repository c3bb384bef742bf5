"""Running a command under Hydra, and turning a user's mistake into a message and a status."""

import gc
import os
import re
import signal
import sys
import traceback
from functools import cache
from importlib import import_module
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from thetalab.cli import COMMANDS
from thetalab.cli.arguments import as_grid, for_hydra
from thetalab.cli.sweep import Sweep
from thetalab.errors import UserError, unknown

MISTAKES = (UserError, HydraException, OmegaConfBaseException, OSError, MemoryError)

# Given here rather than in conf/, so that they also hold when a run's config.yaml is repeated.
_HYDRA_SETTINGS = [
    "hydra.run.dir=.",
    "hydra.sweep.dir='${sweep_folder:${oc.select:out,null}}'",
    "hydra.output_subdir=null",
    "hydra/job_logging=none",
    "hydra/hydra_logging=none",
    "hydra/help=thetalab",
]


# An experiment that holds one of these blocks is run by the command of that name.
_STUDIES = ("select", "descent")


def launch(command: str, arguments: list[str]) -> int:
    """Run `main(settings)` of the module named like the command, and return the exit status."""
    sweep, failures = Sweep(), list[str]()

    def job(config: DictConfig) -> float | None:
        run = HydraConfig.get()
        if run.mode != RunMode.MULTIRUN:
            try:
                _run(command, _settings(config))
            except MISTAKES as error:  # past here, Hydra would add a line of its own
                failures.append(_explain(error))
            return None
        print(f"\n[{run.job.num}] {' '.join(run.overrides.task)}")
        entry = sweep.add(run.job.num, list(run.overrides.task), run.sweep.dir)
        try:
            settings = _settings(config) | {"out": run.runtime.output_dir}
            sweep.rank_by = settings.pop("rank_by", None)
            entry.folder = _run(command, settings)
        except Exception as error:  # whatever it is, the other jobs go on
            if not isinstance(error, MISTAKES):
                traceback.print_exc()
            entry.failure = _explain(error)
            failures.append(entry.failure)
        gc.collect()  # trainers and figures refer to themselves, and would pile up
        return sweep.error_of(entry)  # what a sweeper such as Optuna's minimises

    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then leaves the reporting to us
    OmegaConf.register_new_resolver("sweep_folder", cache(_sweep_folder), replace=True)
    try:
        if command not in COMMANDS:
            raise unknown("command", command, COMMANDS)
        flags, overrides = for_hydra(arguments, sweeps=command == "train")
        if command == "select":
            overrides = list(map(as_grid, overrides))
        about = [f"hydra.help.app_name={command}", f"hydra.help.header='{_escaped(command)}'"]
        sys.argv = [f"thetalab {command}", *flags, *_HYDRA_SETTINGS, *about, *overrides]
        try:
            hydra.main("pkg://thetalab.conf", command, version_base="1.3")(job)()
        finally:  # an interrupted sweep still ranks the jobs that it finished
            sweep.conclude()
    except MISTAKES as error:
        _explain(error)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    return 1 if failures else 0


def _settings(config: DictConfig) -> Any:
    return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)


def _run(command: str, settings: dict[str, Any]) -> Any:
    if command == "train":
        command = next((name for name in _STUDIES if name in settings), command)
    own = {key: value for key, value in settings.items() if key == command or key not in _STUDIES}
    return import_module(f"thetalab.cli.{command}").main(own)


def _escaped(command: str) -> str:
    return COMMANDS[command].replace("'", r"\'")


def _sweep_folder(out: str | None) -> str:
    from thetalab.runs.folder import new_folder

    return str(new_folder(out, "multirun"))


def _explain(error: BaseException) -> str:
    message = str(error) or "Out of memory. Use fewer rows or features."
    if missing := re.match(r"Missing mandatory value: \S+\s+full_key: (\S+)", message):
        message = f"Give {missing[1]}=… (see --help)."
    elif stranger := re.match(r"Could not override '(.+?)'\.", message):
        message = f"There is no option {stranger[1]}. Add --cfg job to list those that there are."
    elif not isinstance(error, UserError):
        message = re.split(r"\s+(?:Config search path|full_key):|\nSee https", message)[0]
        message = re.sub(r"^\w+ raised while resolving interpolation: |\n\t_\w+", "", message)
    print(f"Error: {message}", file=sys.stderr)
    return message
