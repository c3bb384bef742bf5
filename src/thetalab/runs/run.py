"""An opened run."""

import html
import os
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from thetalab.data import Encoder, Table, as_table
from thetalab.data.columns.base import UnusualCells
from thetalab.errors import UserError
from thetalab.models import Model
from thetalab.runs.folder import REPORT
from thetalab.runs.storage import open_run
from thetalab.runs.threshold import Threshold, with_threshold
from thetalab.tasks import Pipeline, Task, task_named
from thetalab.tasks.intervals import HeldOutErrors
from thetalab.tasks.reasons import Reasons
from thetalab.tasks.regression import Regression
from thetalab.training.devices import resolve_device
from thetalab.user_code import Code, import_code

#: A file's path, a data frame, an array, a mapping of columns or a list of rows.
Data = object


@dataclass(repr=False)
class Run:
    """A trained model with its preprocessing. `data` is a file's path, a data frame or an array."""

    folder: Path
    task: Task
    pipeline: Pipeline
    #: The contents of result.json.
    result: dict[str, Any]

    @property
    def module_(self) -> Model:
        return self.pipeline.model

    @property
    def classes_(self) -> np.ndarray:
        return np.array(self.pipeline.encoder.classes or [])

    def with_threshold(self, threshold: Threshold) -> "Run":
        """The same model, deciding by a number or by a rule such as "cost:5". Nothing is saved."""
        task, pipeline = with_threshold(
            self.folder, self.task, self.pipeline, self.result, threshold
        )
        return replace(self, task=task, pipeline=pipeline)

    def outputs(
        self,
        data: Data,
        interval: float | None = None,
        *,
        threshold: Threshold = None,
        reasons: int | str | None = None,
    ) -> dict[str, np.ndarray]:
        """Every column that `thetalab predict` writes. `interval=0.9` adds `lower` and `upper`.

        `reasons=3` adds `reason_1` to `reason_3`, and `reasons="all"` each column's effect.
        """
        table = as_table(data, like=self.pipeline.encoder)
        run = self.with_threshold(threshold)
        columns = run.counted_outputs(
            table, unusual_cells := UnusualCells(), interval, run.explainer(reasons)
        )
        if interval is not None and (errors := self.held_out_errors()).doubts:
            table.note(errors.promise(interval))
        _pass_on_notes(table, data, unusual_cells)
        return columns

    def counted_outputs(
        self,
        table: Table,
        unusual_cells: UnusualCells,
        interval: float | None = None,
        reasons: Reasons | None = None,
    ) -> dict[str, np.ndarray]:
        """As `outputs`, for one of several tables whose odd cells are counted together."""
        x = self.pipeline.encoder.encode(self._count(table, unusual_cells))
        columns = self.task.outputs(self.pipeline, x)
        if interval is not None:
            columns |= self._bounds(columns["prediction"], interval)
        return columns if reasons is None else columns | reasons.columns(table, x)

    def explainer(self, reasons: int | str | None) -> Reasons | None:
        """What gives these reasons, or the cause why this run cannot."""
        return None if reasons is None else Reasons(self.task, self.pipeline, reasons)

    def _bounds(self, middle: np.ndarray, interval: float) -> dict[str, np.ndarray]:
        pipeline = self.pipeline
        learned = np.log(middle) if pipeline.target_transform else middle
        lower, upper = map(
            pipeline.in_target_units, self.held_out_errors().bounds(learned, interval)
        )
        return {"lower": lower, "upper": upper}

    def held_out_errors(self) -> HeldOutErrors:
        """What intervals are made from, or the reason why this run has none."""
        if (errors := self.pipeline.held_out_errors) is not None:
            return errors
        if not isinstance(self.task, Regression):
            raise UserError(
                f"interval is for regression, which this {self.pipeline.name} run does not do."
            )
        cause = "had no validation or test rows. Train it again with some in data.split"
        if self.result["format"] == 1 or "experience" in self.result:
            cause = "is an online one, or from an earlier release. Train it again"
        raise UserError(f"An interval comes from errors on held-out rows, and this run {cause}.")

    def _count(self, table: Table, unusual_cells: UnusualCells) -> Table:
        if isinstance(encoder := self.pipeline.encoder, Encoder) and not encoder.whole_row:
            unusual_cells.add(encoder.columns, table := encoder.aligned(table))
        return table

    def predict(self, data: Data, *, threshold: Threshold = None) -> np.ndarray:
        return self.task.prediction(self.outputs(data, threshold=threshold))

    def predict_proba(self, data: Data) -> np.ndarray:
        """One column for each of `classes_`."""
        columns = [values for name, values in self.outputs(data).items() if name.startswith("p_")]
        if not columns:
            raise UserError(f"This {self.pipeline.name} model gives no probabilities.")
        return np.column_stack(columns)

    def evaluate(self, data: Data, *, threshold: Threshold = None) -> dict[str, float]:
        run, table = self.with_threshold(threshold), as_table(data, like=self.pipeline.encoder)
        metrics = run.task.metrics(run.pipeline, run.task.scored_rows(run.pipeline, table))
        self._count(table, unusual_cells := UnusualCells())
        _pass_on_notes(table, data, unusual_cells)
        return metrics

    def __getattr__(self, name: str) -> Any:
        methods = self.task.methods(self.pipeline) if "pipeline" in vars(self) else {}
        if name not in methods:
            raise AttributeError(f"This run has no attribute {name!r}.")
        return methods[name]

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, model={self.pipeline.name!r})"

    def _repr_html_(self) -> str | None:
        """The report, for a notebook. In a sandbox it can neither restyle the notebook nor run."""
        if (path := self.folder / REPORT).is_symlink() or not path.is_file():
            return None
        page, style = html.escape(path.read_text("utf-8")), "width: 100%; height: 48rem; border: 0"
        return f'<iframe sandbox="" title="Report" style="{style}" srcdoc="{page}"></iframe>'


def load(folder: str | os.PathLike[str], device: str = "auto", code: Code = None) -> Run:
    """Open a run folder. Nothing in its files is executed; `code` is your own, to import."""
    import_code(code)
    path = Path(folder).expanduser()
    task, pipeline, result = open_run(path)
    pipeline.model.to(resolve_device(device))
    return Run(path, task_named(task), pipeline, result)


def _pass_on_notes(table: Table, data: Data, unusual_cells: UnusualCells) -> None:
    for sentence in unusual_cells.notes():
        table.note(sentence)
    if table is not data:  # a caller who holds the table reads its notes there
        for note in table.notes:
            warnings.warn(note, stacklevel=3)
