"""Reading and preparing tables, against pandas and a scikit-learn pipeline."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.harness import Row, contest, workload
from thetalab.data import DataOptions, as_table, load_dataset
from thetalab.data.columns.calendars import read_dates


def write_table(path: Path, rows: int) -> None:
    """16 columns of numbers, four of them with gaps, three of categories, and a target."""
    random = np.random.default_rng(0)
    columns = {}
    for index in range(16):
        gaps = random.random(rows) < (0.02 if index < 4 else 0)
        columns[f"x{index}"] = pa.array(random.normal(50, 20, rows).round(4), mask=gaps)
    for index, count in enumerate((3, 5, 12)):
        values = pa.array([f"kind{value}" for value in range(count)])
        columns[f"c{index}"] = values.take(random.integers(count, size=rows))
    columns["y"] = pa.array(random.integers(2, size=rows))
    with path.open("wb") as file:
        file.write((",".join(columns) + "\n").encode())
        options = csv.WriteOptions(include_header=False, quoting_style="none")
        csv.write_csv(pa.table(columns), file, options)


def prepare(path: Path) -> tuple[int, ...]:
    dataset = load_dataset(DataOptions(path=str(path), target="y"), "class", seed=0)
    # The peer scales, so the same work is done here.
    train, scalable = dataset.parts["train"].x, dataset.encoder.scalable
    mean = train.mean(axis=0)
    deviation = np.sqrt(np.einsum("ij,ij->j", train, train) / len(train) - mean**2)
    for part in dataset.parts.values():
        part.x -= np.where(scalable, mean, 0)
        part.x /= np.where(scalable, deviation, 1)
    return train.shape


def prepare_with_peer(path: Path) -> tuple[int, ...]:
    frame = pd.read_csv(path)
    y = frame.pop("y")
    train, rest, _, y_rest = train_test_split(frame, y, train_size=0.6, stratify=y, random_state=0)
    val, test = train_test_split(rest, train_size=0.5, stratify=y_rest, random_state=0)
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    pipeline = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_exclude="number")),
    )
    parts = [pipeline.fit_transform(train), pipeline.transform(val), pipeline.transform(test)]
    return parts[0].shape


@workload
def read_csv() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        write_table(full := Path(folder, "full.csv"), 1_000_000)
        write_table(tenth := Path(folder, "tenth.csv"), 100_000)
        yield contest(
            "Read and prepare a 1,000,000 × 20 CSV",
            partial(prepare, full),
            {"scikit-learn with pandas": partial(prepare_with_peer, full)},
            lambda shape: f"{shape[1]} columns",
            partial(prepare, tenth),
        )


@workload
def read_times() -> Iterator[Row]:
    """The peer is told the format."""
    seconds = np.random.default_rng(0).integers(10**8, size=1_000_000)
    moments = pd.Timestamp("2020") + pd.to_timedelta(seconds, "s")

    def ours(cells: pd.DataFrame) -> np.ndarray:
        return read_dates(as_table(cells), "time")[0] * 86400

    def peer(cells: pd.DataFrame, form: str) -> np.ndarray:
        times = pd.to_datetime(cells["time"], format=form, utc=True)
        return (times - pd.Timestamp("1970", tz="UTC")).dt.total_seconds().to_numpy()

    for written, form in (("%Y-%m-%dT%H:%M:%SZ", "ISO8601"), ("%m/%d/%Y %I:%M:%S %p",) * 2):
        cells = pd.DataFrame({"time": moments.strftime(written)})
        yield contest(
            f"Read a million times like `{cells['time'][0]}`",
            partial(ours, cells),
            {"pandas' `to_datetime`": partial(peer, cells, form)},
            lambda found: f"mean {found.mean():,.0f} s",
            partial(ours, cells[:100_000]),
        )
