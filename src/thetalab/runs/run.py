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
    """A trained model with its preprocessing, as `train` and `load` return it.

    Each method's `data` is m rows in their original units: a file's path, a data frame or an array.
    In a notebook, a run shows its report. Some models add methods:

    | Model | Methods |
    |---|---|
    | `kmeans` | `clusters(data)`, the table of clusters.csv for these rows |
    | `anomaly` | `flagged(data)`, the table of flagged.csv for these rows |
    | `collaborative` | `recommend` and `similar_items`, as on `CollaborativeFilter` |
    | `ocr` | `read(image)` and `read_characters(images)` |

    Attributes:
        folder: Where the run's files are.
        task: What the model does, such as regression.
        pipeline: The fitted encoder, feature transforms and model.
        result: The contents of result.json.
        module_: The trained `nn.Module`.
        classes_: A classifier's labels, (K,).

    Examples:
        >>> import thetalab
        >>> from sklearn.datasets import load_breast_cancer
        >>> table = load_breast_cancer(as_frame=True).frame
        >>> run = thetalab.train(table, target="target", model="logistic")  # doctest: +ELLIPSIS
        column ...
        >>> run.predict_proba(table[:3]).shape, run.evaluate(table)["accuracy"] > 0.95
        ((3, 2), True)
    """

    folder: Path
    task: Task
    pipeline: Pipeline
    result: dict[str, Any]

    @property
    def module_(self) -> Model:
        return self.pipeline.model

    @property
    def classes_(self) -> np.ndarray:
        return np.array(self.pipeline.encoder.classes or [])

    def with_threshold(self, threshold: Threshold) -> "Run":
        """The same model of two classes, deciding by another `threshold`. Nothing is saved.

        It is a number, or a rule such as "f1" or "cost:5", which chooses on the validation rows.
        """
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
        """Every column that `thetalab predict` writes.

        Args:
            data: The m rows.
            interval: For a regression, a share such as 0.9. It adds `lower` and `upper`.
            threshold: As in `with_threshold`, for this call alone.
            reasons: 3 adds `reason_1` to `reason_3`, and "all" each column's effect.

        Returns:
            Each column, (m,), by its name.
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
        """The prediction for each row of `data`, with any `threshold` as in `with_threshold`."""
        return self.task.prediction(self.outputs(data, threshold=threshold))

    def predict_proba(self, data: Data) -> np.ndarray:
        """The probability of each of `classes_` for each row of `data`, (m, K)."""
        columns = [values for name, values in self.outputs(data).items() if name.startswith("p_")]
        if not columns:
            raise UserError(f"This {self.pipeline.name} model gives no probabilities.")
        return np.column_stack(columns)

    def evaluate(self, data: Data, *, threshold: Threshold = None) -> dict[str, float]:
        """The metrics by name, on `data` with its target. `threshold` is as in `with_threshold`."""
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
    """Open a run folder. Nothing in its files is executed.

    Args:
        folder: The folder that `train` wrote.
        device: Where to predict: "cpu", "gpu" or "auto".
        code: Python files of your own to import first, which register a model or a kernel.

    Returns:
        The run, ready to predict.

    Examples:
        >>> import thetalab
        >>> _ = thetalab.train(data="diabetes", model="linear", out="first")  # doctest: +ELLIPSIS
        column ...
        >>> load("first")
        Run('first', model='linear')
    """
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
