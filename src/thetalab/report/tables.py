"""The tables that the terminal and the page both show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse

from thetalab.data import Dataset, Encoder
from thetalab.data.encoder import take
from thetalab.data.output import write_csv
from thetalab.linalg.sparse import as_array, dense
from thetalab.models import coefficients_of
from thetalab.tasks import Pipeline

_SAMPLE_VALUES = 2**20


@dataclass
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def cells(self) -> list[list[str]]:
        return [[cell_text(value) for value in row] for row in self.rows]

    def is_numeric(self, column: int) -> bool:
        return not any(isinstance(row[column], str) for row in self.rows)


def write_table(path: Path, grid: Grid) -> None:
    """As CSV, with every digit, and with text that a spreadsheet will not run."""
    write_csv(path, grid.header, grid.rows)


def cell_text(value: object) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:,.0f}" if 1e4 <= abs(float(value)) < 1e12 else f"{value:.5g}"
    return "" if value is None else printable(str(value))


def printable(text: str) -> str:
    """Users' text with its control characters spelled out, so that they control nothing."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def columns_table(encoder: Encoder, most: int) -> Grid:
    lines = encoder.summary()
    dullness = [{"not used": 2, "number": 1}.get(kind, 0) for _, kind, _ in lines]
    order = sorted(range(len(lines)), key=lambda i: (lines[i][1] != "target", dullness[i]))
    rows = [lines[i] for i in sorted(order[:most])]
    if left := order[most:]:
        unused = sum(lines[i][1] == "not used" for i in left)
        rows.append((f"… and {len(left):,} more" + f", {unused:,} not used" * bool(unused), "", ""))
    return Grid(["column", "read as", "detail"], rows)


def metrics_table(summary: Mapping[str, Any]) -> Grid:
    """A column for each part, each baseline and each other split."""
    columns = dict(summary["metrics"])
    for name, parts in summary["baselines"].items():
        columns |= {f"{name} ({part})": metrics for part, metrics in parts.items()}
    counts = dict(summary["rows"])
    for column, found in summary["other_comparisons"].items():
        name = f"{'later' if found['by'] == 'time' else 'new'} {column}"
        columns[name], counts[name] = summary["other_splits"][column], found["rows"]
    names = dict.fromkeys(name for metrics in columns.values() for name in metrics)
    if summary.get("default_metric") != "balanced_accuracy":
        names.pop("balanced_accuracy", None)
    rows = [[name, *(metrics.get(name) for metrics in columns.values())] for name in names]
    return Grid(["", *columns], [["rows", *map(counts.get, columns)], *rows])


def coefficients_table(
    pipeline: Pipeline, most: int, most_outputs: int, dataset: Dataset | None = None
) -> Grid | None:
    """The intercept, and the `most` terms that move the predictions most."""
    encoder, own = pipeline.encoder, coefficients_of(pipeline.model)
    if own is None or len(own[0]) > most_outputs or encoder.image_shape or encoder.whole_row:
        return None
    if dataset is None or (coefficients := pipeline.coefficients()) is None:
        return None
    outputs, terms, values = coefficients
    weight, bias = (part.detach().cpu().double() for part in own)
    train, pca = dataset.parts["train"], pipeline.features.pca
    cost = train.x.nnz if sparse.issparse(train.x) else len(train.rows) * pipeline.features.width
    train = take(train, np.s_[:: cost // _SAMPLE_VALUES + 1])
    if sparse.issparse(train.x) and pca is not None and len(values) == 1 + train.x.shape[1]:
        x, factors = train.x, values[1:]  # restored rows would be dense
    else:  # the terms as the model sees them, since powers of x itself may cancel each other
        x = pipeline.rows(train).x.to(dtype=torch.float64)
        if pca is not None:
            x, weight = pca.restore(dense(x)), pca.undo(weight, bias)[0]
        x, factors = as_array(x), weight.numpy().T
    effects = np.abs(factors).max(1) * _mean_deviations(sparse.coo_matrix(x))
    strongest = np.argsort(-effects, kind="stable")[:most]
    rows = [[terms[0], *values[0], None]]
    rows += [[terms[j + 1], *values[j + 1], float(f"{effects[j]:.3g}")] for j in strongest]
    if len(terms) > len(rows):
        rows.append([f"… and {len(terms) - len(rows):,} weaker", *[None] * (len(outputs) + 1)])
    return Grid(["term", *outputs, "effect"], rows)


def _mean_deviations(x: sparse.coo_matrix) -> np.ndarray:
    """Each column's mean distance from its mean. One odd row would sway a standard deviation."""
    m, n = x.shape
    mean = np.bincount(x.col, x.data, n) / m
    of_zeros = np.abs(mean) * (m - np.bincount(x.col, minlength=n))
    return (np.bincount(x.col, np.abs(x.data - mean[x.col]), n) + of_zeros) / m
