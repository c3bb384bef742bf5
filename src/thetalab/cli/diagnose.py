"""thetalab diagnose"""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser

from thetalab.cli.arguments import for_shell, quoted
from thetalab.cli.settings import Settings, options_from, repeatable_config
from thetalab.cli.studies import FORMAT, spinner, study_job
from thetalab.cli.terminal import say, show, show_findings, show_notes
from thetalab.diagnostics.diagnosis import DiagnoseOptions, Diagnosis, diagnose
from thetalab.diagnostics.mistakes import operating_points
from thetalab.diagnostics.remedies import Remedy
from thetalab.diagnostics.verdict import TITLES
from thetalab.files import PATH_OPTIONS
from thetalab.report.diagnosis import groups_table, remedies_table, sections
from thetalab.report.findings import Finding, findings, overall
from thetalab.report.page import Page, job_title
from thetalab.runs.folder import claim, write_json
from thetalab.runs.summary import comparisons


def main(settings: Settings) -> None:
    job, options = (
        study_job(settings, "diagnose"),
        options_from(settings, "diagnose", DiagnoseOptions),
    )
    with spinner("Reading the data") as status:
        found = diagnose(job, options, status.update)
    config = repeatable_config(settings)
    title, is_good = TITLES[found.verdict], found.verdict == "good_fit"
    splits, first = found.splits, list[Finding]()
    own = splits.own if any(other.differs for other in splits.others) else None
    first += findings(own, splits.others, found.study.dataset.giveaways)
    if splits.chosen:
        first.append(Finding(f"All that follows is under {splits.overrides[0]}.", "doubtful"))
    outcome = [*(finding.text for finding in first), " ".join([f"{title}.", *found.reasons])]
    tone = overall(first) if is_good else "doubtful"
    page = Page(f"Diagnosis: {title.lower()}", job_title(job), outcome, tone, found.notes, config)
    with claim(settings["out"], "diagnosis", config) as folder:
        page.write(folder / "diagnosis.html", sections(found))
        write_json(folder / "diagnosis.json", _plain(found))

    show_findings(first)
    say(f"Verdict: {title.lower()}", "bold green" if is_good else "bold red")
    for sentence in found.reasons:
        say(f"  {sentence}")
    say("")
    show(remedies_table(found))
    if found.groups:
        show(groups_table(found))
    if found.advice:
        say(found.advice)
    show_notes(found.notes)
    best = next((remedy for remedy in found.remedies if not remedy.estimate), None)
    if best and best.gain > 0.01 * best.val_error and (best.is_clear or not is_good):
        say(f"Next:   {_command(best, splits.overrides)}", "bold")
    say(f"Report: {folder / 'diagnosis.html'}")


def _plain(found: Diagnosis) -> dict[str, Any]:
    """The contents of diagnosis.json."""
    classes = found.study.classes or []
    return {
        "format": FORMAT,
        "verdict": found.verdict,
        "converged": found.verdict != "not_converged",
        "reasons": found.reasons,
        "error": found.measure.label,
        **({"positive": classes[found.measure.positive]} if len(classes) == 2 else {}),
        **comparisons(found.splits.own, found.splits.others),
        "diagnosed_under": found.splits.overrides,
        "evidence": asdict(found.evidence),
        "remedies": [
            asdict(r) | {"command": _command(r, found.splits.overrides, _from_here)}
            for r in found.remedies
        ],
        "advice": found.advice,
        "repeats": found.repeats,
        "rows": len(found.study),
        "learning_curve": list(map(asdict, found.learning_curve)),
        "validation_curves": {
            curve.hyperparameter.key: list(map(asdict, curve.points()))
            for curve in found.validation_curves
        },
        "operating_points": list(map(asdict, operating_points(found.study, found.predictions))),
        "worst_rows": list(map(asdict, found.worst_rows)),
        "groups": list(map(asdict, found.groups)),
        "notes": found.notes,
    }


def _command(remedy: Remedy, split: list[str], spelled: Callable[[str], str] = str) -> str | None:
    """The user's own command line, as a training run with the remedy applied."""
    if remedy.estimate:
        return None
    replaced = {"diagnose", "out", *(override.partition("=")[0] for override in remedy.overrides)}

    def stays(override: str) -> bool:
        key = override.partition("=")[0].lstrip("+~")
        return not replaced & {key, key.partition(".")[0]}

    kept = map(spelled, filter(stays, HydraConfig.get().overrides.task))
    return f"thetalab train {for_shell([*kept, *split, *remedy.overrides])}"


def _from_here(override: str) -> str:
    """With a relative path for an absolute one, so that the command runs and can be passed on."""
    key = override.partition("=")[0]
    if key.removeprefix("data.") in PATH_OPTIONS["data"]:
        path = Path(str(OverridesParser.create().parse_override(override).value()))
        with suppress(ValueError):  # it is on another drive
            return f"{key}={quoted(os.path.relpath(path))}" if path.is_absolute() else override
    return override
