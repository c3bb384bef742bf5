"""What diagnose, select and descent share: many fits of one job, in one process and one folder."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.status import Status

from thetalab.cli.interpolation import Settings
from thetalab.cli.processes import process_count
from thetalab.cli.settings import job_from, recording_keys, without_logging
from thetalab.errors import UserError
from thetalab.models.base import non_negative
from thetalab.runs.folder import check_free
from thetalab.tasks import Job

FORMAT = 1


def study_job(settings: Settings, command: str, ends_in_run: bool = False) -> Job:
    """The job that the settings describe, apart from the command's own block."""
    job = job_from(training_settings(settings, command))
    if process_count(job) > 1 or settings["resume"]:
        raise UserError(
            f"{command} makes its fits afresh, in one process. Leave out trainer.devices, "
            "trainer.num_nodes and resume."
        )
    if not ends_in_run and (keys := ", ".join(recording_keys(settings))):
        raise UserError(f"{command} makes many fits and records none, so it cannot use {keys}.")
    if not ends_in_run and job.refit is True:
        raise UserError(f"{command} saves no model, so it cannot use refit.")
    non_negative("checkpoint_seconds", settings["checkpoint_seconds"])
    if settings["out"] is not None:
        check_free(settings["out"])
    return without_logging(job, settings)


def training_settings(settings: Settings, command: str) -> Settings:
    return {key: value for key, value in settings.items() if key != command}


@contextmanager
def spinner(text: str) -> Iterator[Status]:
    """Drawn on standard error, on a terminal only."""
    with Console(stderr=True).status(text) as status:
        yield status
