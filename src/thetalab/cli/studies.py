"""What diagnose, select and descent share: many fits of one job, in one process and one folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.status import Status

from thetalab.cli.settings import Settings, job_from
from thetalab.errors import UserError
from thetalab.runs.folder import check_free
from thetalab.tasks import Job

FORMAT = 1


def study_job(settings: Settings, command: str) -> Job:
    """The job that the settings describe, apart from the command's own block."""
    if any(settings["trainer"][key] != 1 for key in ("devices", "num_nodes")) or settings["resume"]:
        raise UserError(
            f"{command} makes its fits afresh, in one process. Leave out trainer.* and resume."
        )
    if settings["out"] is not None:
        check_free(settings["out"])
    return job_from(training_settings(settings, command))


def training_settings(settings: Settings, command: str) -> Settings:
    return {key: value for key, value in settings.items() if key != command}


@contextmanager
def spinner(text: str) -> Iterator[Status]:
    """Drawn on standard error, on a terminal only."""
    with Console(stderr=True).status(text) as status:
        yield status


def keep_config(folder: Path, config: str) -> None:
    (folder / "config.yaml").write_text(config, encoding="utf-8")
