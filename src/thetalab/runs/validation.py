"""validation.npz: each validation row's error, by which two runs are compared on the same rows."""

import hashlib
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from thetalab.data import Dataset, Part
from thetalab.data.stream import StreamedPart
from thetalab.errors import UserError
from thetalab.files import writing
from thetalab.runs.folder import VALIDATION
from thetalab.tasks import Job, Pipeline, Task
from thetalab.tasks.measures import Measure, RowErrors, independent_units
from thetalab.tasks.supervised import Supervised
from thetalab.tasks.threshold import is_cost

_MOST_SCORES = 2**24  # rows × classes


@dataclass
class Validation:
    #: A hash of which rows they are and of their targets, whatever features a model made of them.
    rows_sha256: str
    #: By metric.
    errors: dict[str, RowErrors]

    @classmethod
    def of(cls, task: Task, job: Job, pipeline: Pipeline, dataset: Dataset) -> "Validation | None":
        """None for a task without a target, and for a stream, whose rows are not held."""
        part = dataset.parts.get("val")
        if not isinstance(task, Supervised) or part is None or isinstance(part, StreamedPart):
            return None
        digest = hashlib.sha256()
        for array in (part.rows, part.y, part.weight):
            digest.update(b"" if array is None else np.asarray(array, np.float64).tobytes())
        fits = len(part.rows) * len(dataset.encoder.classes or []) <= _MOST_SCORES
        judge = pipeline.unlearned("val", dataset)
        return cls(digest.hexdigest(), _row_errors(task, job, judge, part) if fits else {})

    def save(self, folder: Path) -> None:
        arrays = {
            f"{metric}.{name}": value
            for metric, errors in self.errors.items()
            for name, value in vars(errors).items()
            if value is not None
        }
        with writing(folder / VALIDATION) as file:
            np.savez_compressed(file, rows_sha256=self.rows_sha256, **arrays)

    @classmethod
    def load(cls, folder: Path, metric: str) -> "Validation | None":
        """With this metric's errors alone, if it has them."""
        if not (path := folder / VALIDATION).is_file():
            return None
        try:
            with np.load(path, allow_pickle=False) as file:
                own = (name for name in file.files if name.startswith(f"{metric}."))
                fields = {name.partition(".")[2]: file[name][()] for name in own}
                errors = {metric: RowErrors(**fields)} if fields else {}
                return cls(str(file["rows_sha256"]), errors)
        except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
            raise UserError(f"{path} is damaged. Remove it, or train that run again.") from error


def _row_errors(task: Supervised, job: Job, pipeline: Pipeline, part: Part) -> dict[str, RowErrors]:
    encoder, predicted = pipeline.encoder, task.predicted(pipeline, part.x)
    decisions, probabilities = predicted["predicted"].ravel(), predicted.get("probabilities")
    given: dict[str, np.ndarray | None] = dict.fromkeys(["rmse", "mae"], decisions)
    if encoder.classes:
        given = dict.fromkeys(["accuracy", "balanced_accuracy"], decisions)
        given["f1"] = decisions if len(encoder.classes) == 2 else None
        given["log_loss"] = probabilities
        given["roc_auc"] = predicted.get("margins") if probabilities is None else probabilities
        given |= {str(job.threshold): decisions} if is_cost(job.threshold) else {}
    elif min(np.min(np.asarray(part.y)), decisions.min()) >= 0:
        given["deviance"] = decisions
    # A unit is named by its first row in the source, which is the same under any seed's split.
    units = independent_units(part)
    first = np.full(units.max() + 1, part.rows.max())
    np.minimum.at(first, units, part.rows)
    errors = {}
    for name, values in given.items():
        if values is not None:
            found = Measure.named(name, part, encoder).errors(values, part, first[units])
            errors[name.partition(":")[0]] = replace(found, loss=found.loss.astype(np.float64))
    return errors
