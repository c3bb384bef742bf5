"""An online learner's run folder, which is whole after every save."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from thetalab.data.output import write_csv
from thetalab.errors import DivergenceError
from thetalab.optim.sgd import Experience
from thetalab.runs import folder as files
from thetalab.runs.schema import FORMAT
from thetalab.runs.storage import save_pipeline
from thetalab.runs.summary import versions, write_coefficients
from thetalab.tasks.online import OnlineLearner


def save_online(folder: Path, learner: OnlineLearner, costs: list[tuple[int, float]]) -> None:
    pipeline, first = learner.pipeline, next(learner.pipeline.model.parameters())
    if not all(parameter.isfinite().all() for parameter in pipeline.model.parameters()):
        raise DivergenceError("Training diverged. Try a tenth of lr, or leave it unset.")
    save_pipeline(folder, learner.task_name, pipeline)
    write_coefficients(folder / files.COEFFICIENTS, pipeline)
    write_csv(folder / files.METRICS, ["cost", "step"], ((cost, rows) for rows, cost in costs))
    result = {
        "format": FORMAT,
        "status": "max_iter",
        "message": "Learned once from each row that has arrived.",
        "objective": learner.running_cost,
        "iterations": learner.experience.updates,
        "model": pipeline.name,
        "optimizer": "online",
        "experience": asdict(learner.experience),
        "device": "gpu" if first.is_cuda else "cpu",
        "rows": {"train": learner.learned, "val": 0, "test": 0},
        "metrics": {"train": {"running_cost": learner.running_cost}},
        "versions": versions(),
    }
    if (classes := pipeline.encoder.classes) and len(classes) == 2:
        result["positive"] = classes[pipeline.encoder.positive]
    files.write_json(folder / files.RESULT, result)


def experience_of(result: dict[str, Any]) -> Experience:
    """What a run has learned from, so that new rows do not sweep it away."""
    rows = result["refit"]["rows"] if "refit" in result else result["rows"]["train"]
    stored = result.get("experience", {"updates": rows, "m": rows})
    return Experience(**{name: stored[name] for name in vars(Experience()) if name in stored})
