"""What a run found: result.json and coefficients.csv."""

import platform
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from thetalab.data import Dataset, Part
from thetalab.data.output import write_matrix
from thetalab.data.split import PARTS
from thetalab.data.stream import StreamedPart
from thetalab.runs.storage import FORMAT
from thetalab.tasks import Pipeline, Task, Trained
from thetalab.tasks.measures import Comparison
from thetalab.tasks.other_splits import OtherSplit
from thetalab.training.devices import gpu_name

LIBRARIES = ("thetalab", "torch", "lightning", "numpy", "scikit-learn")


def summarise(
    task: Task,
    trained: Trained,
    dataset: Dataset,
    own: Comparison | None = None,
    others: Sequence[OtherSplit] = (),
) -> dict[str, Any]:
    """The contents of result.json."""
    pipeline, result, parts = trained.pipeline, trained.result, dataset.scored_parts
    last = list(parts)[-1]
    baselines = task.baselines(pipeline, dataset, parts[last])
    given = (key if key == "compile" else f"optimizer.{key}" for key in result.unused)
    unused = [f"{option} has no effect on {result.optimizer}." for option in given]
    return {
        "format": FORMAT,
        **_ending(trained),
        "rows": {name: row_count(parts[name]) if name in parts else 0 for name in PARTS},
        "metrics": {
            name: trained.metrics.get(name) or task.metrics(pipeline.unlearned(name, dataset), part)
            for name, part in parts.items()
        },
        "default_metric": task.default_metric(dataset),
        "baselines": {name: {last: metrics} for name, metrics in baselines.items()},
        "verdict": own and own.verdict,
        **comparisons(own, others),
        "giveaways": dataset.giveaways,
        "notes": [*dataset.notes, *unused],
        "data_sha256": dataset.digest,
        "versions": versions(),
    }


def comparisons(own: Comparison | None, others: Sequence[OtherSplit]) -> dict[str, Any]:
    """The figures behind a verdict, and the other splits."""
    return {
        "comparison": own and asdict(own),
        "other_splits": {other.column: other.metrics for other in others},
        "other_comparisons": {
            other.column: {"by": other.option, "differs": other.differs} | asdict(other.comparison)
            for other in others
        },
    }


def after_refit(summary: dict[str, Any], saved: Trained, whole: Dataset) -> dict[str, Any]:
    """The scores stay those of the first fit, and all else is about the saved model."""
    rows, (train, val, test) = row_count(whole.parts["train"]), summary["rows"].values()
    note = (
        f"The saved model was trained again on {rows:,} rows. The scores are those of a first fit "
        f"with {train:,} training, {val:,} validation and {test:,} test rows."
    )
    first = {key: summary[key] for key in ("status", "message", "objective", "iterations")}
    refit = {"refit": {"rows": rows, "scored_fit": first}, "notes": [*summary["notes"], note]}
    return summary | _ending(saved) | refit


def _ending(trained: Trained) -> dict[str, Any]:
    pipeline, result = trained.pipeline, trained.result
    return {
        "status": result.status,
        "message": result.message,
        "objective": result.objective,
        "optimality": result.optimality,
        "iterations": result.iterations,
        "fit_seconds": result.seconds,
        "model": pipeline.name,
        "optimizer": result.optimizer,
        **result.details,
        **trained.findings,
        "device": result.device,
        "device_reason": result.device_reason,
        **({"gpu": gpu_name()} if result.device == "gpu" else {}),
    }


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}


def row_count(part: Part) -> int:
    return part.spool.count if isinstance(part, StreamedPart) else len(part.rows)


def write_coefficients(path: Path, pipeline: Pipeline) -> None:
    if (coefficients := pipeline.coefficients()) is None:
        return
    outputs, terms, values = coefficients
    write_matrix(path, ["term", *outputs], terms, values)
