"""Another threshold for a saved run, with no new fit."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from thetalab.errors import UserError
from thetalab.tasks import Pipeline, Task
from thetalab.tasks.classification import Classification, checked_threshold
from thetalab.tasks.threshold import VALIDATION_SCORES, Rule, Scored, costs_of

#: A number, or a rule such as "cost:5" or "f1". None keeps the run's own.
Threshold = float | str | None


def with_threshold(
    folder: Path, task: Task, pipeline: Pipeline, result: dict[str, Any], given: Threshold
) -> tuple[Task, Pipeline]:
    """A rule chooses on the scores that the run kept of its validation rows."""
    if not isinstance(task, Classification):
        if given is not None:
            raise UserError("threshold is for classifiers with two classes. Leave it out.")
        return task, pipeline
    # Costs hold until others are given, so that any threshold can be judged by them.
    own = task.costs or costs_of(result.get("threshold_rule"), pipeline.encoder)
    task = replace(task, costs=costs_of(given, pipeline.encoder) or own)
    if given is None:
        return task, pipeline
    wanted = checked_threshold(given, pipeline.encoder, pipeline.model)
    if isinstance(wanted, Rule):
        if not (folder / VALIDATION_SCORES).is_file():
            raise UserError(
                f"threshold={given} is chosen on the scores of validation rows, and this run "
                f"{_lack(result)}, or give a number."
            )
        wanted = wanted.threshold(*Scored.load(folder), pipeline.encoder.positive)
    return task, replace(pipeline, threshold=wanted)


def _lack(result: dict[str, Any]) -> str:
    if "experience" in result:
        return "is an online one, which has none. Use thetalab train"
    if not result["rows"]["val"]:
        return "had none. Train it again with some in data.split"
    return f"lacks {VALIDATION_SCORES}, which earlier releases did not write. Train it again"
