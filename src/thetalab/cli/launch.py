"""Running a command under Hydra, and turning a user's mistake into a message and a status."""

import os
import re
import signal
import sys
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
from thetalab.cli.arguments import for_hydra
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


def launch(command: str, arguments: list[str]) -> int:
    """Run `main(settings)` of the module named like the command, and return the exit status."""
    failures = 0

    def job(config: DictConfig) -> None:
        nonlocal failures
        try:
            settings: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
            if (run := HydraConfig.get()).mode == RunMode.MULTIRUN:
                settings["out"] = run.runtime.output_dir
                print(f"\n[{run.job.num}] {' '.join(run.overrides.task)}")
            import_module(f"thetalab.cli.{command}").main(settings)
        except MISTAKES as error:  # the other jobs of a sweep go on
            _explain(error)
            failures += 1

    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then leaves the reporting to us
    OmegaConf.register_new_resolver("sweep_folder", cache(_sweep_folder), replace=True)
    try:
        if command not in COMMANDS:
            raise unknown("command", command, COMMANDS)
        flags, overrides = for_hydra(arguments, sweeps=command == "train")
        about = [f"hydra.help.app_name={command}", f"hydra.help.header='{_escaped(command)}'"]
        sys.argv = [f"thetalab {command}", *flags, *_HYDRA_SETTINGS, *about, *overrides]
        hydra.main("pkg://thetalab.conf", command, version_base="1.3")(job)()
    except MISTAKES as error:
        _explain(error)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    return 1 if failures else 0


def _escaped(command: str) -> str:
    return COMMANDS[command].replace("'", r"\'")


def _sweep_folder(out: str | None) -> str:
    from thetalab.runs.folder import new_folder

    return str(new_folder(out, "multirun"))


def _explain(error: BaseException) -> None:
    message = str(error) or "Out of memory. Use fewer rows or features."
    if missing := re.match(r"Missing mandatory value: \S+\s+full_key: (\S+)", message):
        message = f"Give {missing[1]}=… (see --help)."
    elif stranger := re.match(r"Could not override '(.+?)'\.", message):
        message = f"There is no option {stranger[1]}. Add --cfg job to list those that there are."
    elif not isinstance(error, UserError):
        message = re.split(r"\s+(?:Config search path|full_key):|\nSee https", message)[0]
        message = re.sub(r"^\w+ raised while resolving interpolation: |\n\t_\w+", "", message)
    print(f"Error: {message}", file=sys.stderr)
