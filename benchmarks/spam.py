"""Spam.

From text to verdicts, with every fifth message held out.
"""

import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from benchmarks.harness import Row, contest, reference_data, workload
from thetalab import load, tasks
from thetalab.apps.spam.source import of_list
from thetalab.cli.launch import launch
from thetalab.data import DataOptions, read_table
from thetalab.tasks.classification import decisions


def messages(path: Path) -> pd.DataFrame:
    table = read_table(DataOptions(path=str(path), messages="ngrams"))
    parts = zip(*(table[name].to_pylist() for name in table.message_parts), strict=True)
    return pd.DataFrame({"label": table[table.target], "text": map("\n".join, parts)})


def command(train: pd.DataFrame, test: pd.DataFrame) -> Any:
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(StringIO()):
        train.to_parquet(f"{folder}/train.parquet")
        line = f"experiment=spam data.path={folder}/train.parquet data.split=[1,0,0] device=cpu"
        launch("train", [*line.split(), f"out={folder}/run"])
        return load(f"{folder}/run").predict(list(test.text))


def ours(train: pd.DataFrame, test: pd.DataFrame) -> Any:
    """The command's own steps, without its config, its run folder and its report."""
    with tempfile.TemporaryDirectory() as folder:
        train.to_parquet(path := f"{folder}/train.parquet")
        data = DataOptions(path=path, messages="ngrams", split=[1, 0, 0], class_weight="balanced")
        name, dataset = tasks.load(job := tasks.Job("logistic", data=data, device="cpu"))
    pipeline, encoder = tasks.task_named(name).train(job, dataset).pipeline, dataset.encoder
    x = encoder.encode(of_list(list(test.text)))
    return np.array(encoder.classes)[decisions(pipeline, x)]


def peer(train: pd.DataFrame, test: pd.DataFrame) -> Any:
    grams = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    return make_pipeline(grams, LinearSVC()).fit(train.text, train.label).predict(test.text)


@workload
def spam() -> Iterator[Row]:
    for name, file in (("SMS", "sms.tsv"), ("e-mail", "mail.tar.xz")):
        frame = messages(reference_data() / "spam" / file)
        train, test = frame[frame.index % 5 != 4], frame[4::5]
        f1 = partial(f1_score, test.label, pos_label="spam")
        works = {
            ours: f"Spam filter, {len(frame):,} {name} messages",
            command: "The same by `thetalab train`, which also writes a run and its report",
        }
        for filtered, work in works.items():
            yield contest(
                work,
                partial(filtered, train, test),
                {"scikit-learn `LinearSVC` on character n-grams": partial(peer, train, test)},
                lambda verdicts, f1=f1: f"F1 {f1(verdicts):.3f}",
                partial(filtered, train[::10], test[::10]),
            )
