"""thetalab train, from the start or with resume=DIR."""

import hashlib
import shlex
import sys
from contextlib import chdir, nullcontext
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import OmegaConf

from thetalab import tasks
from thetalab.cli.gradcheck import check_job
from thetalab.cli.interpolation import UNRESOLVED, Settings, leaves, member, resolved
from thetalab.cli.processes import cluster_for
from thetalab.cli.settings import (
    given_keys,
    job_from,
    repeatable_config,
    stored_config,
    with_absolute_paths,
    with_callbacks,
    without_logging,
)
from thetalab.cli.stored import CALLBACK_GROUPS, WITHHELD, Stored, with_named_entries
from thetalab.cli.targets import TARGET
from thetalab.cli.terminal import say, show, show_findings, show_notes
from thetalab.diagnostics.importance import explain
from thetalab.errors import UserError
from thetalab.imports import import_lightning
from thetalab.models.base import non_negative
from thetalab.report.findings import findings
from thetalab.report.page import Subject
from thetalab.report.run import importance_table, write_report
from thetalab.report.tables import coefficients_table, columns_table, metrics_table, write_table
from thetalab.runs import folder as files
from thetalab.runs.storage import Checkpoint, save_pipeline
from thetalab.runs.summary import after_refit, summarise, write_coefficients
from thetalab.runs.validation import Validation
from thetalab.tasks.other_splits import score_other_splits
from thetalab.tasks.reasons import background_for
from thetalab.tasks.refit import refit, rows_for_refit
from thetalab.tasks.supervised import Supervised
from thetalab.training.devices import NO_CARD

#: The data may have moved: its hash is checked once it has been read.
_MAY_CHANGE = ("device", "checkpoint_seconds", "data.path", "data.test_path", "data.dir")
_ENVIRONMENT, SOURCES = "environment_sha256", "sources_sha256"
_CHECKED_APART = ("resume", "out", "experiment", "hydra", *CALLBACK_GROUPS)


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
    whole, unlabelled = rows_for_refit(task, job, dataset), dataset.unlabelled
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
        aside, verdict = (
            without_logging(job, settings),
            task.compare(job, trained.pipeline, dataset),
        )
        others = score_other_splits(task, aside, dataset, verdict)
        summary = summarise(task, trained, dataset, verdict, others)
        subject = Subject(job, dataset, trained, [*findings(verdict, others, dataset.giveaways)])
        if isinstance(task, Supervised):
            subject.explanation = explain(trained.pipeline, dataset, job.seed)
        summary[SOURCES] = sources_digest(settings)
        if validation := Validation.of(task, job, trained.pipeline, dataset):
            validation.save(folder)
        if whole is not None:
            again = replace(aside, checkpoints=placed.checkpoints)
            trained, dataset = refit(task, again, trained, whole), whole
            summary = after_refit(summary, trained, dataset)
            if not isinstance(task, Supervised):  # the first fit numbers its clusters otherwise
                subject = Subject(job, dataset, trained, subject.findings)
        elif job.refit is True:
            summary["notes"].append("No row was held out, so the model needed no refit.")

        trained.pipeline.background = background_for(task, trained.pipeline, dataset, job.seed)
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
    for path in unlabelled:
        given = [f"run={folder}", f"data.path={path}", f"out={path.name}_predictions.csv"]
        say("To predict the pictures without labels:")
        say(f"  thetalab predict {shlex.join(given)}")
    return folder


def _in_folder(
    job: tasks.Job, settings: Settings, folder: Path, checkpoint: Checkpoint
) -> tasks.Job:
    """The job with its logs and checkpoints. Lightning is slow to import, so mistakes go first."""
    import_lightning()
    from thetalab.training.checkpoints import Checkpoints, MetricsFile

    folder = folder.absolute()
    job = with_callbacks(job, settings, folder)
    save, saved = partial(checkpoint.save, folder), (checkpoint.fit, checkpoint.state)
    return replace(
        job,
        trainer=({"enable_progress_bar": True} if sys.stdout.isatty() else {}) | job.trainer,
        loggers=[MetricsFile(folder), *job.loggers],
        checkpoints=Checkpoints(save, settings["checkpoint_seconds"], saved),
        progress=partial(say, style="dim"),
    )


def resumable(settings: Settings) -> Settings:
    """What a checkpoint keeps."""
    return stored_config(settings) | {_ENVIRONMENT: _environment_digest(settings)}


def resumed_settings(stored: Settings, given: Settings) -> Settings:
    """They are compared as they are stored, with what the environment gives unresolved."""
    if given["out"] not in (None, given["resume"]):
        raise UserError("A resumed run stays in its folder. Leave out `out`.")
    again = with_named_entries(stored_config(given))
    data = Stored.of(stored | {"out": None, "resume": None}, given.keys() - {"code", UNRESOLVED})
    config = again | data.config
    for group in CALLBACK_GROUPS:
        config[group] = _callbacks_or_loggers(
            group, data.config.get(group) or {}, again.get(group) or {}
        )
    for (*groups, last), value in data.withheld.items():
        holder = reduce(member, groups, config)
        if member(holder, last) == WITHHELD and reduce(member, [*groups, last], again) == value:
            holder[last] = value
    for key in given_keys():
        *groups, last = path = key.split(".")
        if path[0].split("/")[0] in _CHECKED_APART:
            continue
        if key in ("model", "optimizer", "data"):
            path = [key, "name"]
        elif key in ("trainer", "debug"):  # a choice of options that may be anywhere
            for inner, value in leaves(again["trainer"], "trainer."):
                _check_same(inner, reduce(member, inner.split("."), stored), value)
            continue
        if key in _MAY_CHANGE:
            reduce(member, groups, config)[last] = reduce(member, path, again)
        else:
            _check_same(key, *(reduce(member, path, side) for side in (stored, again)))
    data.check_given(config)
    settings = resolved(OmegaConf.create(config), given) | {"code": given["code"]}
    if stored.get(_ENVIRONMENT) not in (None, _environment_digest(settings)):
        raise UserError(
            "An option reads an environment variable that has changed since the run was started. "
            "Set it as it was, or start a new run."
        )
    return settings


def _environment_digest(settings: Settings) -> str:
    """Of what the environment gave to the options that decide the fit, which are no secrets."""
    deciding = ("model", "optimizer", "scheduler", "augment", "features", "seed")
    paths = sorted(path for path in settings[UNRESOLVED].values if path[0] in deciding)
    return hashlib.sha256(repr([reduce(member, p, settings) for p in paths]).encode()).hexdigest()


def sources_digest(settings: Settings) -> str:
    """Of what decides a fit besides its config and its data: the environment, and code=."""
    code = b"".join(Path(path).read_bytes() for path in settings["code"])
    return hashlib.sha256(_environment_digest(settings).encode() + code).hexdigest()


def _callbacks_or_loggers(group: str, stored: Any, given: Any) -> Any:
    """The stored callbacks or loggers, under those that the command line gives."""
    if not isinstance(stored, dict) or not isinstance(given, dict):
        return given or stored
    if TARGET in stored | given:  # a single one, with no name
        return _callback_or_logger(group, stored, given)
    return {
        n: _callback_or_logger(f"{group}.{n}", stored.get(n), given.get(n)) for n in stored | given
    }


def _callback_or_logger(key: str, stored: Any, given: Any) -> Any:
    group = key.partition(".")[0]
    if WITHHELD not in str(stored):
        if given and group == "callbacks":  # unlike a logger, one can change the result
            _check_same(key, stored, given)
    elif not given and group in given_keys():
        return None
    is_partial = isinstance(stored, dict) and isinstance(given, dict) and TARGET not in given
    return stored | given if is_partial else given or stored


def _check_same(key: str, then: object, now: object) -> None:
    if then != now:
        raise UserError(
            f"The run was started with {key}={then}, and cannot go on with {now}. "
            "Give resume=DIR alone, or start a new run."
        )
