"""thetalab train"""

import sys
from contextlib import chdir, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from thetalab import tasks
from thetalab.cli.gradcheck import check_job
from thetalab.cli.interpolation import Settings
from thetalab.cli.processes import cluster_for
from thetalab.cli.resume import resumable, resumed_settings
from thetalab.cli.settings import job_from, repeatable_config, with_absolute_paths
from thetalab.cli.terminal import say, show, show_findings, show_notes
from thetalab.cli.watchers import unwatched, watched
from thetalab.diagnostics.importance import explain
from thetalab.errors import UserError
from thetalab.models.base import non_negative
from thetalab.report.findings import findings
from thetalab.report.page import Subject
from thetalab.report.run import importance_table, write_report
from thetalab.report.tables import coefficients_table, columns_table, metrics_table, write_table
from thetalab.runs import folder as files
from thetalab.runs.checkpoint import Checkpoint
from thetalab.runs.storage import save_pipeline
from thetalab.runs.summary import after_refit, summarise, write_coefficients
from thetalab.tasks.other_splits import score_other_splits
from thetalab.tasks.refit import refit, rows_for_refit
from thetalab.tasks.supervised import Supervised
from thetalab.training.devices import NO_CARD


def main(settings: Settings, is_compared: bool = False) -> Path:
    """Train, or go on training, and return the run's folder."""
    resumed = None
    if settings["resume"] is not None:
        folder = Path(str(settings["resume"])).expanduser()
        resumed = Checkpoint.load(folder)
        settings = resumed_settings(resumed.settings, settings) | {"out": str(folder)}
    if HydraConfig.get().job.chdir:
        settings = with_absolute_paths(settings)
    job = job_from(settings)
    non_negative("checkpoint_seconds", settings["checkpoint_seconds"])
    with cluster_for(job, settings["code"]) as cluster:
        is_compared |= HydraConfig.get().mode == RunMode.MULTIRUN
        is_compared |= resumed is not None and resumed.is_compared
        return _train(settings, replace(job, cluster=cluster, is_compared=is_compared), resumed)


def _train(settings: Settings, job: tasks.Job, resumed: Checkpoint | None) -> Path:
    out, config = settings["out"], repeatable_config(settings)
    if out is not None and resumed is None:
        files.check_free(out)
    task_name, dataset = tasks.load(job)
    if resumed is not None and resumed.data_sha256 not in (None, dataset.digest):
        raise UserError(f"The data has changed since {out} began. Restore it, or start a new run.")
    if resumed is not None and resumed.data_sha256 is None:
        dataset.notes.append("An earlier release began this run, so it is trained from the start.")
    task, shown_notes = tasks.task_named(task_name), list(dataset.notes)
    task.check(job, dataset)
    whole = rows_for_refit(task, job, dataset)
    show(columns_table(dataset.encoder, most=20))
    show_notes(shown_notes)
    if settings["gradcheck"]:
        check_job(job, task, dataset)

    own = files.reopen(Path(out)) if resumed else files.claim(out, job.model, config)
    with own as folder:
        if resumed is None or resumed.data_sha256 is None:
            resumed = Checkpoint(resumable(settings), dataset.digest, is_compared=job.is_compared)
            resumed.save(folder, 0, None)
        placed = _in_folder(job, settings, folder, resumed)
        with chdir(folder) if HydraConfig.get().job.chdir else nullcontext():
            trained = task.train(placed, dataset)
        aside, verdict = unwatched(job, settings), task.compare(job, trained.pipeline, dataset)
        others = score_other_splits(task, aside, dataset, verdict)
        summary = summarise(task, trained, dataset, verdict, others)
        subject = Subject(job, dataset, trained, [*findings(verdict, others, dataset.giveaways)])
        if isinstance(task, Supervised):
            subject.explanation = explain(trained.pipeline, dataset, job.seed)
        if whole is not None:
            again = replace(aside, checkpoints=placed.checkpoints)
            trained, dataset = refit(task, again, trained, whole), whole
            summary = after_refit(summary, trained, dataset)
            if not isinstance(task, Supervised):  # the first fit numbers its clusters otherwise
                subject = Subject(job, dataset, trained, subject.findings)
        elif job.refit is True:
            summary["notes"].append("No row was held out, so the model needed no refit.")

        save_pipeline(folder, task_name, trained.pipeline)
        write_coefficients(folder / files.COEFFICIENTS, trained.pipeline)
        if found := subject.explanation:
            write_table(folder / files.IMPORTANCE, importance_table(found))
            summary["importance"] = {"part": found.part, "error": found.error}
        saved = Subject(job, dataset, trained)
        write_report(folder / files.REPORT, task_name, subject, saved, summary, config)
        task.write_files(folder, trained, dataset)
        files.write_json(folder / files.RESULT, summary)  # last: it marks the run as finished

    result = trained.result
    show_findings(subject.findings)
    if coefficients := coefficients_table(trained.pipeline, 12, 4, dataset):
        show(coefficients)
    show(metrics_table(summary))
    if found and (names := [e.column for e in found.columns if e.importance > 2 * e.uncertainty]):
        say(f"Columns that matter most: {', '.join(names[:5])}")
    show_notes(note for note in summary["notes"] if note not in shown_notes)
    say(result.message, "bold red" if result.fell_short else "")
    place = result.device + (f" × {job.cluster.size}" if job.cluster else "")
    say(f"J = {result.objective:.7g}; {result.optimizer} on {place}, {result.seconds:.2f} s")
    if job.device == "auto" and result.device_reason != NO_CARD:  # there was a choice
        say(f"device=auto took the {result.device.upper()}, because {result.device_reason}.", "dim")
    say(f"Run:    {folder}", "bold")
    say(f"Report: {folder / files.REPORT}")
    return folder


def _in_folder(
    job: tasks.Job, settings: Settings, folder: Path, checkpoint: Checkpoint
) -> tasks.Job:
    """The job with its logs and checkpoints. Lightning is slow to import, so mistakes go first."""
    from thetalab.training.checkpoints import Checkpoints, MetricsFile

    folder = folder.absolute()
    job = watched(job, settings, folder)
    save, saved = partial(checkpoint.save, folder), (checkpoint.fit, checkpoint.state)
    return replace(
        job,
        trainer=({"enable_progress_bar": True} if sys.stdout.isatty() else {}) | job.trainer,
        loggers=[MetricsFile(folder), *job.loggers],
        checkpoints=Checkpoints(save, settings["checkpoint_seconds"], saved),
    )
