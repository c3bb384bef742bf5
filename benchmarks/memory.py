"""The peak memory of a whole `thetalab train` process, on long, wide and many-class tables."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Row, watched, workload
from benchmarks.tables import long_table


def with_wide_category(m: int = 70_000, values: int = 800) -> pd.DataFrame:
    random = np.random.default_rng(0)
    x, shop = random.normal(size=(m, 14)), random.integers(values, size=m)
    y = x @ random.normal(size=14) + random.normal(size=values)[shop] + random.normal(size=m)
    columns = {f"x{j}": (x[:, j] * 10 + 100 * j).round(2) for j in range(14)}
    return pd.DataFrame(columns | {"shop": [f"shop {k}" for k in shop], "y": y.round(3)})


def labelled_texts(m: int = 50_000, classes: int = 5000) -> pd.DataFrame:
    """Four of the six words that belong to the row's class, and eight drawn by Zipf's law."""
    random = np.random.default_rng(0)
    words = np.array(["".join(w) for w in random.choice([*"abcdefghijklmnop"], (20_000, 6))])
    shares = 1 / np.arange(10, 10 + len(words))
    own = random.choice(words, (classes, 6), p=shares / shares.sum())
    y = random.permutation(m) % classes
    telling = random.permuted(own[y], axis=1)[:, :4]
    idle = random.choice(words, (m, 8), p=shares / shares.sum())
    texts = map(" ".join, random.permuted(np.hstack([telling, idle]), axis=1))
    return pd.DataFrame({"text": [*texts], "y": [f"class {k}" for k in y]})


def trained(work: str, frame: pd.DataFrame, metric: str, *options: str) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "rows.csv"), index=False)
        given = f"data.path={path}", "data.target=y", f"out={folder}/run", "device=cpu", *options
        timing = watched(["-m", "thetalab", "train", *given])
        result = json.loads(Path(folder, "run", "result.json").read_text())
    return Row(work, timing, quality=lambda _: f"{metric} {result['metrics']['test'][metric]:.3f}")


@workload
def long_memory() -> Iterator[Row]:
    yield trained("`model=mlp`, 150,000 × 14", long_table(150_000, 14), "log_loss", "model=mlp")
    table, options = long_table(600_000, 11, has_classes=False), ("model=mlp", "refit=true")
    yield trained("`model=mlp`, 600,000 × 11, with a refit", table, "rmse", *options)


@workload
def wide_category() -> Iterator[Row]:
    work = "`model=linear`, 70,000 × 14 and a category of 800 values"
    yield trained(work, with_wide_category(), "rmse", "model=linear")


@workload
def text_classes() -> Iterator[Row]:
    yield trained("50,000 texts in 5,000 classes", labelled_texts(), "accuracy")
