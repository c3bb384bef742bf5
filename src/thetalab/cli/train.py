"""thetalab train"""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from thetalab import tasks
from thetalab.cli.gradcheck import check_job
from thetalab.cli.settings import Settings, job_from, repeatable_config
from thetalab.cli.terminal import say, show, show_notes
from thetalab.errors import UserError
from thetalab.report.page import Subject, write_report
from thetalab.report.tables import coefficients_table, columns_table, metrics_table
from thetalab.runs import folder as files
from thetalab.runs.storage import save_pipeline
from thetalab.runs.summary import summarise, write_coefficients


def main(settings: Settings) -> None:
    job, out = job_from(settings), settings["out"]
    if out is not None:
        files.check_free(out)
    if settings["tensorboard"] and not find_spec("tensorboard"):
        raise UserError("tensorboard=true needs TensorBoard. Run: pip install tensorboard")
    task_name, dataset = tasks.load(job)
    task, shown_notes = tasks.task_named(task_name), list(dataset.notes)
    show(columns_table(dataset.encoder, most=20))
    show_notes(shown_notes)
    if settings["gradcheck"]:
        check_job(job, task, dataset)

    config = repeatable_config(settings)
    with files.claim(out, job.model, config) as folder:
        trained = task.train(_observed(job, folder, settings["tensorboard"]), dataset)
        summary = summarise(task, trained, dataset)
        save_pipeline(folder, task_name, trained.pipeline)
        write_coefficients(folder / files.COEFFICIENTS, trained.pipeline)
        subject = Subject(job, dataset, trained)
        write_report(folder / files.REPORT, task_name, subject, summary, config)
        task.write_files(folder, trained, dataset)
        files.write_json(folder / files.RESULT, summary)  # last: it marks the run as finished

    result = trained.result
    if coefficients := coefficients_table(trained.pipeline, most=12, most_outputs=4):
        show(coefficients)
    show(metrics_table(summary))
    show_notes(note for note in summary["notes"] if note not in shown_notes)
    say(result.message, "bold red" if result.fell_short else "")
    say(
        f"J = {result.objective:.7g}; {result.optimizer} on {result.device}, {result.seconds:.2f} s"
    )
    say(f"Run:    {folder}", "bold")
    say(f"Report: {folder / files.REPORT}")


def _observed(job: tasks.Job, folder: Path, tensorboard: bool) -> tasks.Job:
    """The job with its logs and progress bar. Lightning is slow to import, so mistakes go first."""
    from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

    from thetalab.training.progress import ProgressBar

    loggers: list[Any] = [CSVLogger(folder, name="", version="")]
    if tensorboard:
        name = files.TENSORBOARD
        loggers.append(TensorBoardLogger(folder, name, version="", default_hp_metric=False))
    return replace(job, loggers=loggers, callbacks=[ProgressBar()])
