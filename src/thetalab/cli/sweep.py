"""A multirun's jobs, and the leaderboard that ends it."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hydra._internal.callbacks import Callbacks
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode, TaskFunction
from omegaconf import DictConfig, OmegaConf

from thetalab.cli.interpolation import Settings, unresolved
from thetalab.cli.loader import NoModelOptionError
from thetalab.errors import UserError
from thetalab.files import write_text

if TYPE_CHECKING:
    from thetalab.diagnostics.ranking import Trial

_CONFIG, _ENTRIES = "multirun.yaml", ".job-*.json"


def multirun(hydra: Hydra, name: str, job: TaskFunction, overrides: list[str]) -> None:
    """`Hydra.multirun`, except that the default sweeper's grid is first cut by `_distinct_jobs`."""
    config = hydra.compose_config(name, overrides, RunMode.MULTIRUN)
    sweeper, loader = unresolved(config.hydra.sweeper), hydra.config_loader
    if not sweeper["_target_"].endswith(".BasicSweeper"):
        hydra.multirun(name, job, overrides)
        return
    given = [f"{key}={value}" for key, value in (sweeper["params"] or {}).items()]
    parsed = OverridesParser.create(loader).parse_overrides([*given, *config.hydra.overrides.task])
    jobs = _distinct_jobs(BasicSweeper.split_arguments(parsed, None)[0], loader, config)

    context = HydraContext(loader, callbacks := Callbacks(config))
    callbacks.on_multirun_start(config=config, config_name=name)
    launcher = Plugins.instance().instantiate_launcher(context, job, config)
    write_text(Path(config.hydra.sweep.dir, _CONFIG), OmegaConf.to_yaml(config))
    started = 0
    for batch in BasicSweeper.split_overrides_to_chunks(jobs, sweeper["max_batch_size"]):
        for outcome in launcher.launch(batch, started):
            _ = outcome.return_value  # raises what ended a worker
        started += len(batch)
    callbacks.on_multirun_end(config=config, config_name=name)


def _distinct_jobs(
    grid: list[list[str]], loader: ConfigLoader, config: DictConfig
) -> list[list[str]]:
    """Each job with only its own model's options, and none twice."""
    jobs, seen, lacking = list[list[str]](), list[Settings](), Counter[str]()
    for job in grid:
        options = None
        while options is None:
            try:
                options = unresolved(loader.load_sweep_config(config, job)) | {"hydra": None}
            except NoModelOptionError as error:
                lacking[error.key] += 1
                if lacking[error.key] == len(grid):
                    raise
                job = error.without_it(job)
        if options not in seen:
            seen.append(options)
            jobs.append(job)
    return jobs


@dataclass
class Entry:
    """A job. It may run on another machine, so it leaves this in the multirun's folder."""

    number: int
    overrides: list[str]
    #: The folder that Hydra made for it, and the one that holds its run once that is known.
    planned: str
    folder: str | None = None
    rank_by: str | None = None
    failure: str | None = None

    def save(self, sweep_folder: Path) -> None:
        name = _ENTRIES.replace("*", str(self.number))
        write_text(sweep_folder / name, json.dumps(asdict(self)))

    def trial(self, shared: Sequence[str] = ()) -> "Trial":
        from thetalab.diagnostics.ranking import Trial
        from thetalab.runs.folder import RESULT

        folder = Path(self.folder or self.planned)
        is_finished = self.folder and not self.failure and (folder / RESULT).is_file()
        result = json.loads((folder / RESULT).read_bytes()) if is_finished else {}
        own = (override.partition("=") for override in self.overrides if override not in shared)
        options = {key.lstrip("+"): value for key, _, value in own}
        name = self.number if folder == Path(self.planned) else folder.name
        return Trial(name, options, folder, result, self.failure)

    def error(self) -> float:
        """What a sweeper is to lower."""
        return (trial := self.trial()).error(self.rank_by or trial.usual_metric())


def is_sweep(folder: Path) -> bool:
    """Of thetalab's, and not of another Hydra application's."""
    config = folder / _CONFIG
    is_plain = config.is_file() and not config.is_symlink()
    return is_plain and b"hydra/output=thetalab" in config.read_bytes()


@contextmanager
def ranked(out: str | None) -> Iterator[tuple[Path, list[Entry]]]:
    """A new folder or an earlier sweep's for the jobs, and a list that holds them afterwards."""
    from thetalab.runs.folder import locked, provisional_folder, remove_empty, remove_files

    entries, named = list[Entry](), Path(out or "").expanduser()
    is_again = out is not None and is_sweep(named)
    own = nullcontext(named) if is_again else provisional_folder(out, "multirun")
    with own as folder, locked(folder):
        remove_files(folder.glob(_ENTRIES))  # of a sweep that was killed
        try:
            yield folder, entries
        finally:  # an interrupted sweep still ranks the jobs that it finished
            saved = list(folder.glob(_ENTRIES))
            entries += [Entry(**json.loads(path.read_bytes())) for path in saved]
            remove_files(saved)
            jobs = (Path(entry.planned) for entry in entries)
            remove_empty(job for job in jobs if folder.resolve() in job.resolve().parents)
            if entries:
                entries.sort(key=lambda entry: entry.number)
                shared = [o for o in entries[0].overrides if all(o in e.overrides for e in entries)]
                trials = [entry.trial(shared) for entry in entries]
                metric = next(filter(None, (entry.rank_by for entry in entries)), None)
                conclude(folder / "leaderboard.html", trials, metric, "job")
                check_metric(trials, metric)
            elif not is_again:  # it was refused
                remove_files([folder / _CONFIG])


def conclude(page: Path, trials: Sequence["Trial"], metric: str | None, noun: str) -> None:
    """Print the leaderboard, and write its page, with leaderboard.csv beside it."""
    from thetalab.cli.terminal import say, show, show_notes
    from thetalab.report.leaderboard import write_leaderboard

    table, outcome, notes = write_leaderboard(page, trials, metric, noun)
    say("")
    show(table)
    say(outcome, "bold")
    show_notes(notes)
    say(f"Leaderboard: {page}", "bold")


def check_metric(trials: Sequence["Trial"], metric: str | None) -> None:
    reported = sorted({name for trial in trials for name in trial.scores()})
    if reported and metric not in (None, *reported):
        raise UserError(f"No job has {metric}. Rank by one of: {', '.join(reported)}.")
