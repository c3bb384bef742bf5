"""Flagging rows that are unlike the normal ones."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import torch

from thetalab.data import Dataset, Encoder, Part, as_table
from thetalab.data.columns.base import Column
from thetalab.data.columns.categories import Category
from thetalab.data.columns.dates import Date
from thetalab.data.columns.numbers import TRUTH, Boolean, Quantity
from thetalab.data.columns.tags import Tags
from thetalab.data.describe import id_columns
from thetalab.data.output import write_csv
from thetalab.data.table import Matrix
from thetalab.data.target import Label
from thetalab.errors import UserError, counted, listing, quoted, unknown
from thetalab.features.unskew import Unskew
from thetalab.methods.anomaly.flagged import Usual, fields, is_flagged, responsible
from thetalab.metrics import Metrics, running_metrics
from thetalab.models.anomaly import ROWS_PER_FEATURE, Anomaly, best_f1_threshold
from thetalab.models.mixture_bag import MixtureBag
from thetalab.optim import Rows
from thetalab.optim.rows import as_matrix
from thetalab.tasks.job import Job
from thetalab.tasks.measures import Contest, Measure, independent_units
from thetalab.tasks.pipeline import Pipeline
from thetalab.tasks.task import TensorOutputs, Trained, Unlabelled, load_table, mean_of, register


@register("anomaly")
class AnomalyDetection(Unlabelled):
    takes_positive, refits = True, False  # ε is chosen on validation rows, for this density

    def load(self, job: Job) -> Dataset:
        return load_table(job, self.target_kind, revise=for_anomalies, keep_raw=True)

    def start(self, job: Job, dataset: Dataset, centre: bool = True) -> tuple[Pipeline, Rows]:
        """Features and model see normal rows only. Unscaled, p(x) is in the columns' own units."""
        given, encoder = job.options.get("anomaly_label"), dataset.encoder
        if given is None and job.data.positive is not None and encoder.classes:
            given = encoder.classes[encoder.positive]
        label = _anomaly_label(given, dataset)
        features = replace(job.features, scale=job.features.scale or "none")
        job = replace(job, options=job.options | {"anomaly_label": label})
        job = job if job.features.pca else replace(job, features=features)
        normal = normal_rows(dataset, label)
        if len(normal.rows) < 2:
            raise UserError("A Gaussian needs at least two normal training rows. Give more data.")
        pipeline, rows = super().start(
            job, replace(dataset, parts={"train": normal}, plain_train=None), centre
        )
        if pipeline.features.pca is None:
            columns, model = encoder.columns, pipeline.model
            flags = [
                isinstance(c, Category | Boolean | Tags) for c in columns for _ in c.scalable()
            ]
            model.indicators = torch.tensor(flags + [False] * (model.n_features - len(flags)))
        return pipeline, rows

    def train(self, job: Job, dataset: Dataset) -> Trained:
        pipeline, rows = self.start(job, dataset)
        model = cast(Anomaly, pipeline.model)
        held = None
        if job.optimizer.early_stopping and "val" in dataset.parts:
            held = pipeline.rows(normal_rows(dataset, model.anomaly_label, "val"))
        result = job.fit(model, rows, held)

        part = dataset.parts.get("val")
        marks = None if part is None else anomalies(pipeline, part)
        if part is not None and marks is not None and marks.any():
            scored = Rows.of(pipeline.apply("forward", part.x), marks, part.weight)
            model.threshold.copy_(best_f1_threshold(scored.x, scored.y, scored.weight))  # type: ignore[arg-type]
            rule, how = "best_f1", "has the best F1 on the validation rows"
        else:
            rule = "false_alarm_rate"
            how = f"is set to flag {100 * model.false_alarm_rate:g}% of normal rows"
            how += ", since no validation row is labelled as an anomaly"
        dataset.notes.append(f"The threshold, log ε = {float(model.threshold):.6g}, {how}.")
        dataset.notes += _remarks(pipeline, dataset, rows)
        findings: dict[str, Label] = {"log_epsilon": float(model.threshold), "threshold_rule": rule}
        findings |= {} if model.anomaly_label is None else {"positive": model.anomaly_label}
        return Trained(pipeline, result, findings | {"fitted_rows": len(rows)})

    def outputs(self, pipeline: Pipeline, x: Matrix) -> dict[str, np.ndarray]:
        scores = pipeline.apply("forward", x)
        flagged = is_flagged(pipeline, scores)
        reasons = np.full(len(scores), "", dtype=object)
        reasons[flagged] = responsible(pipeline, x[np.flatnonzero(flagged)])
        return {"prediction": flagged.astype(int), "log_density": scores, "responsible": reasons}

    def tensor_outputs(self, pipeline: Pipeline) -> TensorOutputs:
        model = pipeline.model
        return lambda x: {("prediction",): model.predict(x), ("log_density",): model(x)}

    def metrics(self, pipeline: Pipeline, part: Part) -> Metrics:
        from sklearn.metrics import average_precision_score

        scores = pipeline.apply("forward", part.x)
        flagged = is_flagged(pipeline, scores)
        metrics = {"flagged": mean_of(flagged, part)}
        if (marks := anomalies(pipeline, part)) is None or not marks.any():
            return metrics
        margins = np.column_stack([scores, -scores])
        counts = running_metrics(2, bounded=False).add(
            marks.astype(int), flagged.astype(int), weight=part.weight, margins=margins
        )
        metrics |= counts.metrics()
        area = average_precision_score(marks, -scores, sample_weight=part.weight)
        return metrics | {"average_precision": float(area)}

    def baselines(self, pipeline: Pipeline, dataset: Dataset, part: Part) -> dict[str, Metrics]:
        if (marks := anomalies(pipeline, part)) is None or not marks.any():
            return {}
        y = marks.astype(int)
        return {
            "flag all": running_metrics(2).add(y, np.ones_like(y), weight=part.weight).metrics()
        }

    def contest(
        self, job: Job, pipeline: Pipeline, dataset: Dataset, part: Part, metric: str | None
    ) -> Contest | None:
        """Flagging all rows, none, or some by chance has a balanced accuracy of a half."""
        if (marks := anomalies(pipeline, part)) is None or marks.all() or not marks.any():
            return None
        flagged = is_flagged(pipeline, pipeline.apply("forward", part.x))
        measure, truth = Measure("balanced_accuracy", ""), replace(part, y=marks.astype(int))
        own, everything = (
            measure.errors(flags.astype(int), truth, independent_units(part))
            for flags in (flagged, np.ones_like(flagged))
        )
        return measure.metric, own, {"flag all": everything}

    def write_files(self, folder: Path, trained: Trained, dataset: Dataset) -> None:
        header, rows = flagged_rows(trained.pipeline, dataset)
        write_csv(folder / "flagged.csv", header, rows)

    def methods(self, pipeline: Pipeline) -> dict[str, Callable[..., Any]]:
        def flagged(data: object) -> pd.DataFrame:
            """The table of flagged.csv for these rows, of which the others show what is usual."""
            table = pipeline.encoder.aligned(as_table(data, like=pipeline.encoder))
            x, ids = pipeline.encoder.encode(table), id_columns(pipeline.encoder, table)
            normal = np.flatnonzero(~is_flagged(pipeline, pipeline.apply("forward", x)))
            if not len(normal):
                raise UserError(
                    "Every row is flagged, so none shows what is usual. Add normal rows."
                )
            rows = Usual(pipeline, x[normal]).flagged(table, x, np.arange(len(table)), ids)
            return pd.DataFrame(rows, columns=fields(ids)).sort_values(
                "log_density", ignore_index=True
            )

        return {"flagged": flagged}


def for_anomalies(encoder: Encoder) -> Encoder:
    """A later date is no anomaly, and an unseen category is not to pass for an average one."""
    columns: list[Column] = []
    unused = dict(encoder.unused)
    for column in encoder.columns:
        if isinstance(column, Category):
            columns.append(replace(column, shares=[]))
        elif isinstance(column, Date) and column.cycles:
            columns.append(replace(column, with_days=False, trend=False))
        elif isinstance(column, Quantity) and column.trend:
            unused[column.name] = "moves with time, so every later row would be flagged"
        else:
            columns.append(column)
    return replace(encoder, columns=columns, unused=unused) if columns else encoder


def anomalies(pipeline: Pipeline, part: Part) -> np.ndarray | None:
    """Which rows are labelled as anomalies, if there are labels."""
    return _marks(pipeline.encoder.classes, pipeline.options["anomaly_label"], part)


def normal_rows(dataset: Dataset, label: Label | None, name: str = "train") -> Part:
    part = dataset.parts[name]
    if (marks := _marks(dataset.encoder.classes, label, part)) is None:
        return part
    kept = np.flatnonzero(~marks)
    return Part(part.x[kept], None, None if part.weight is None else part.weight[kept], kept)


def flagged_rows(pipeline: Pipeline, dataset: Dataset) -> tuple[list[str], list[list[Any]]]:
    """The header and the rows of flagged.csv, the least likely first."""
    usual, ids = (
        Usual(pipeline, normal_rows(dataset, pipeline.options["anomaly_label"]).x),
        dataset.ids,
    )
    header = ["part", *fields(ids)]
    rows = [
        [name, *row]
        for name, part in dataset.parts.items()
        for row in usual.flagged(dataset.cells(name), part.x, part.rows, ids)
    ]
    return header, sorted(rows, key=lambda row: row[header.index("log_density")])


def _marks(classes: list[Label] | None, label: Label | None, part: Part) -> np.ndarray | None:
    if part.y is None or classes is None or label not in classes:
        return None
    return np.asarray(part.y) == classes.index(label)


def _anomaly_label(given: Label | None, dataset: Dataset) -> Label | None:
    """The class that marks anomalies, or None if the labels do not say."""
    classes = dataset.encoder.classes or []
    spelled = {str(label).casefold(): label for label in classes}
    if given is not None:
        if not classes:
            raise UserError("model.anomaly_label needs a column of classes. Set data.target.")
        if str(given).casefold() not in spelled:
            raise unknown("model.anomaly_label", given, map(str, classes))
        return given if given in classes else spelled[str(given).casefold()]
    if len(classes) != 2:
        return None
    if [TRUTH.get(word) for word in spelled] == [0, 1]:
        return classes[1]
    seen = [part.y for name, part in dataset.parts.items() if name != "test" and part.y is not None]
    return classes[1 - np.bincount(np.concatenate(seen), minlength=2).argmax()] if seen else None


def _remarks(pipeline: Pipeline, dataset: Dataset, rows: Rows) -> list[str]:
    model = cast(Anomaly, pipeline.model)
    encoder, label, (m, n) = dataset.encoder, model.anomaly_label, rows.x.shape
    remarks = []
    if label is not None:
        left_out = len(dataset.parts["train"].rows) - m
        remarks.append(f"Rows where {quoted(encoder.target)} is {quoted(label)} are the anomalies.")
        if left_out:
            remarks[-1] += f" The fit leaves out the {left_out:,} among the training rows."
        if left_out > m:
            remarks[-1] += " They are the majority: model.anomaly_label names the other class."
    elif encoder.target:
        remarks.append(
            f"{quoted(encoder.target)} does not have two classes, so it is not used. "
            "model.anomaly_label names the class that marks anomalies."
        )
    if isinstance(model, MixtureBag) and not model.share:  # the rest is about the one Gaussian
        return remarks + _suggested_transforms(pipeline, dataset)
    wanted = ROWS_PER_FEATURE * model.shift.numel()
    if not model.diagonal and n > 1 and m < wanted:
        remarks.append(
            f"{counted(m, 'row')} are few for a full covariance of {n:,} features, which wants "
            f"{wanted:,}. Try model.covariance_type=diag."
        )
    names = pipeline.features.output_names(encoder.feature_names)
    if constant := [names[j] for j in torch.where(model.resolution >= 0)[0].tolist()]:
        remarks.append(
            f"Any change is an anomaly where training saw one value: {listing(constant, 5)}."
        )
    return remarks + _suggested_transforms(pipeline, dataset)


def _suggested_transforms(pipeline: Pipeline, dataset: Dataset) -> list[str]:
    encoder, unskew = dataset.encoder, pipeline.features.unskew
    sentence = "These take the place of skewed columns: {}."
    if unskew is None:
        if encoder.is_wide or not encoder.scalable.any():
            return []
        wanted = dict.fromkeys(np.flatnonzero(encoder.scalable).tolist(), "auto")
        unskew = Unskew(len(encoder.scalable), wanted)
        unskew.fit(as_matrix(normal_rows(dataset, pipeline.options["anomaly_label"]).x))
        sentence = "Some columns are skewed, and features.transform=auto would use {}."
    names = unskew.names(encoder.feature_names)
    bent = [names[j] for j in unskew.kind.nonzero()[:, 0].tolist()]
    return [sentence.format(listing(bent, 5))] if bent else []
