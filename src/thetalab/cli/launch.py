"""From a command line to Hydra, from Hydra to a command, and from there to an exit status."""

import gc
import re
import signal
import sys
import traceback
from argparse import ArgumentParser, Namespace
from contextlib import chdir
from dataclasses import dataclass, replace
from pathlib import Path

from hydra import version
from hydra._internal.hydra import Hydra
from hydra._internal.utils import get_args_parser
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from thetalab.cli import COMMANDS, escape_unprintable, sweep
from thetalab.cli.arguments import as_grid, for_hydra, quoted
from thetalab.cli.interpolation import RUN_FOLDER, UNRESOLVED, Settings, resolved
from thetalab.cli.loader import STUDIES, Loader, temporary_configs
from thetalab.cli.sweep import Entry
from thetalab.errors import UserError, unknown
from thetalab.files import recording_inputs
from thetalab.imports import import_large
from thetalab.memory import explaining_shortage
from thetalab.user_code import import_code

MISTAKES = (UserError, HydraException, OmegaConfBaseException, OSError, MemoryError)
# Given here rather than in conf/, so that they also hold under a config of the user's own.
_HYDRA_SETTINGS = [
    "hydra/output=thetalab",
    "hydra.output_subdir=null",
    "hydra/job_logging=none",
    "hydra/hydra_logging=none",
    "hydra/help=thetalab",
]


@dataclass(frozen=True)
class Command:
    name: str
    #: The config's top-level keys that are options. Any other is a helper for interpolation.
    options: frozenset[str]
    code: list[str]
    launch_folder: Path
    #: From hydra.run.dir.
    out: str | None = None

    def __call__(self, config: DictConfig) -> Path | Exception | float | None:
        """A run's folder or a mistake, or in a multirun the error for a sweeper to lower."""
        escape_unprintable()
        with chdir(self.launch_folder):
            import_code(self.code)
            if HydraConfig.get().mode == RunMode.MULTIRUN:
                return self._job_of_sweep(config)
            try:
                return _run(*self._command(resolved(config, self.options)))
            except MISTAKES as error:  # if it were raised, Hydra would add a line of its own
                return error

    def _job_of_sweep(self, config: DictConfig) -> float:
        run = HydraConfig.get()
        print(f"\n[{run.job.num}] {' '.join(run.overrides.task)}")
        entry = Entry(int(run.job.num), list(run.overrides.task), run.runtime.output_dir)
        entry.save(Path(run.sweep.dir))
        try:
            from thetalab.cli.rerun import place_of

            settings = resolved(config, self.options) | {"out": entry.planned}
            entry.rank_by = settings.pop("rank_by", None)
            name, own = self._command(settings)
            folder, state = place_of(own, Path(entry.planned), Path(run.sweep.dir), name == "train")
            entry.folder = str(folder)
            entry.save(Path(run.sweep.dir))
            if state == "finished":
                print(f"Skipped: {folder} has this job's result.")
            elif state == "interrupted":
                print(f"Resuming {folder}.")
                _run(name, own | {"out": None, "resume": entry.folder})
            else:
                _run(name, own | {"out": entry.folder})
        except Exception as error:  # whatever it is, the other jobs go on
            if not isinstance(error, MISTAKES):
                traceback.print_exc()
            entry.failure = explain(error)
        entry.save(Path(run.sweep.dir))
        gc.collect()  # trainers and figures refer to themselves, and would pile up
        if not gc.get_freeze_count():
            gc.freeze()  # what the first job imported need not be searched after every other
        return entry.error()

    def _command(self, settings: Settings) -> tuple[str, Settings]:
        """The module that is to run, and the settings that it takes."""
        name = self.name
        if name == "train":
            name = next((study for study in STUDIES if study in settings), name)
        own = {key: value for key, value in settings.items() if key == name or key not in STUDIES}
        if "model" in own:  # then `out` is a folder
            checks = import_large("thetalab.cli.settings")
            checks.refuse_unusable(own, name)
            own = checks.file_or_stand_in(own) | {"code": self.code}
            if own["out"] in (None, RUN_FOLDER):
                own["out"] = self.out
        else:
            del own[UNRESOLVED]
        return name, own


def _run(name: str, settings: Settings) -> Path | None:
    with recording_inputs(settings), explaining_shortage():
        folder = import_large(f"thetalab.cli.{name}").main(settings)
    if "model" not in settings and settings.get("out") is not None:
        from thetalab.runs.folder import list_output

        list_output(str(settings["out"]))
    return folder


def explain(error: BaseException) -> str:
    message = str(error) or str(error.__cause__ or type(error).__name__)
    if missing := re.match(r"Missing mandatory value: \S+\s+full_key: (\S+)", message):
        message = f"Give {missing[1]}=… (see --help)."
    elif not isinstance(error, UserError):
        message = re.split(r"\s+(?:Config search path|full_key):|\nSee https", message)[0]
        message = re.sub(r"^\w+ raised while resolving interpolation: |\n\t_\w+", "", message)
    print(f"Error: {message}", file=sys.stderr)
    return message


def launch(command: str, arguments: list[str]) -> int:
    """Run `main(settings)` of the module named like the command, and return the exit status."""
    escape_unprintable()
    try:
        if command not in COMMANDS:
            raise unknown("command", command, COMMANDS)
        outcome = execute(command, arguments)
        return outcome if isinstance(outcome, int) else 0
    except MISTAKES as error:
        explain(error)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT


def execute(command: str, arguments: list[str]) -> Path | int | None:
    """The folder of the run that it made, or a multirun's exit status. Mistakes are raised."""
    hydra, config = GlobalHydra.instance(), HydraConfig.instance()
    callers = hydra.hydra, config.cfg  # the caller may be a Hydra application itself
    hydra.hydra = config.cfg = None
    try:
        with temporary_configs():
            return _launch(command, arguments)
    finally:
        hydra.hydra, config.cfg = callers


def _launch(command: str, arguments: list[str]) -> Path | int | None:
    """What `hydra.main` does, with a loader that checks each config before Hydra acts on it."""
    sweeps = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & {*arguments})
    given_flags, overrides, code = for_hydra(arguments, sweeps)
    if command == "select":
        overrides = as_grid(overrides)
    about = [f"hydra.help.app_name={command}", f"hydra.help.header={quoted(COMMANDS[command])}"]
    overrides = [*_HYDRA_SETTINGS, *about, *overrides]
    parser = get_args_parser()
    parser.prog = f"thetalab {command}"
    flags = parser.parse_args(given_flags)

    version.setbase("1.3")
    import_code(code)
    loader = Loader(command, flags.config_dir or flags.config_path, overrides, code)
    hydra, name = Hydra(command, loader), loader.primary(flags.config_name)
    GlobalHydra.instance().initialize(hydra)
    flags.overrides = overrides
    if _informed(hydra, name, parser, flags):
        return 0

    config = hydra.compose_config(name, overrides, RunMode.MULTIRUN, validate_sweep_overrides=False)
    HydraConfig.instance().set_config(config)
    if config.hydra.output_subdir is not None:
        raise UserError("A run keeps its config in config.yaml. Leave out hydra.output_subdir.")
    job = Command(command, loader.options, code, Path.cwd())
    if not flags.multirun and config.hydra.mode != RunMode.MULTIRUN:
        # The command makes the folder, so that one that is refused leaves none.
        job = replace(job, out=_unless_here(config.hydra.run.dir))
        outcome = hydra.run(name, job, [*overrides, "hydra.run.dir=."]).return_value
        if isinstance(outcome, Exception):
            raise outcome
        return outcome
    if command != "train":
        raise UserError("Only `thetalab train` takes --multirun.")
    with sweep.ranked(config.out or _unless_here(config.hydra.sweep.dir)) as (folder, entries):
        own = ["hydra.mode=MULTIRUN", f"hydra.sweep.dir={quoted(str(folder.absolute()))}"]
        sweep.multirun(hydra, name, job, [*overrides, *own])
    return int(any(entry.failure for entry in entries))


def _informed(hydra: Hydra, name: str, parser: ArgumentParser, flags: Namespace) -> bool:
    """Whether the flags asked for information, in place of a run."""
    if flags.shell_completion or flags.experimental_rerun:
        raise UserError("thetalab has no --shell-completion and no --experimental-rerun.")
    if flags.help:
        hydra.app_help(name, parser, flags)
    elif flags.hydra_help:
        hydra.hydra_help(name, parser, flags)
    elif flags.cfg:
        hydra.show_cfg(name, flags.overrides, flags.cfg, flags.package, flags.resolve)
    elif flags.info:
        hydra.show_info(flags.info, name, flags.overrides)
    elif flags.resolve:
        raise UserError("--resolve goes with --cfg or --help.")
    else:
        return False
    return True


def _unless_here(folder: str) -> str | None:
    return None if Path(folder) == Path() else folder
