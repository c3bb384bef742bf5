"""The function that Hydra calls for each job, here or in a launcher's worker."""

import gc
import re
import sys
import traceback
from contextlib import chdir
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from thetalab.cli import escape_unprintable
from thetalab.cli.interpolation import RUN_FOLDER, UNRESOLVED, Settings, resolved
from thetalab.cli.loader import STUDIES
from thetalab.cli.sweep import Entry
from thetalab.errors import UserError
from thetalab.paths import recording_inputs
from thetalab.user_code import import_code

MISTAKES = (UserError, HydraException, OmegaConfBaseException, OSError, MemoryError)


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
                return self._run(resolved(config, self.options))
            except MISTAKES as error:  # if it were raised, Hydra would add a line of its own
                return error

    def _job_of_sweep(self, config: DictConfig) -> float:
        run = HydraConfig.get()
        print(f"\n[{run.job.num}] {' '.join(run.overrides.task)}")
        entry = Entry(int(run.job.num), list(run.overrides.task), run.runtime.output_dir)
        entry.save(Path(run.sweep.dir))
        try:
            settings = resolved(config, self.options) | {"out": entry.folder}
            entry.rank_by = settings.pop("rank_by", None)
            self._run(settings)
        except Exception as error:  # whatever it is, the other jobs go on
            if not isinstance(error, MISTAKES):
                traceback.print_exc()
            entry.failure = explain(error)
        entry.save(Path(run.sweep.dir))
        gc.collect()  # trainers and figures refer to themselves, and would pile up
        if not gc.get_freeze_count():
            gc.freeze()  # what the first job imported need not be searched after every other
        return entry.error(entry.metric())

    def _run(self, settings: Settings) -> Path | None:
        name = self.name
        if name == "train":
            name = next((study for study in STUDIES if study in settings), name)
        own = {key: value for key, value in settings.items() if key == name or key not in STUDIES}
        if trains := "model" in own:  # then `out` is a folder
            from thetalab.cli.course_files import file_or_stand_in
            from thetalab.cli.settings import refuse_unusable

            refuse_unusable(own, name)
            own = file_or_stand_in(own) | {"code": self.code}
            if own["out"] in (None, RUN_FOLDER):
                own["out"] = self.out
        else:
            del own[UNRESOLVED]
        with recording_inputs(own):
            folder = import_module(f"thetalab.cli.{name}").main(own)
        if not trains and own.get("out") is not None:
            from thetalab.runs.guard import list_output

            list_output(str(own["out"]))
        return folder


def explain(error: BaseException) -> str:
    message = str(error) or str(error.__cause__ or "Out of memory. Use fewer rows or features.")
    if missing := re.match(r"Missing mandatory value: \S+\s+full_key: (\S+)", message):
        message = f"Give {missing[1]}=… (see --help)."
    elif not isinstance(error, UserError):
        message = re.split(r"\s+(?:Config search path|full_key):|\nSee https", message)[0]
        message = re.sub(r"^\w+ raised while resolving interpolation: |\n\t_\w+", "", message)
    print(f"Error: {message}", file=sys.stderr)
    return message
