"""Text columns.

The default command, and scikit-learn on the same training and test rows.
"""

import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from benchmarks.harness import Row, contest, reference_data, workload
from thetalab import load
from thetalab.cli.launch import launch
from thetalab.data import DataOptions, load_dataset


def command(path: Path, test: pd.DataFrame) -> Any:
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(StringIO()):
        launch("train", [f"data.path={path}", "data.target=Positive", f"out={folder}/run"])
        return load(f"{folder}/run").predict_proba(test)[:, 1]


def peer(train: pd.DataFrame, test: pd.DataFrame) -> Any:
    terms = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    model = make_pipeline(terms, LogisticRegression(C=4)).fit(train.reviewText, train.Positive)
    return model.predict_proba(test.reviewText)[:, 1]


@workload
def reviews() -> Iterator[Row]:
    frame = pd.read_csv(path := reference_data() / "tables" / "reviews.csv.gz")
    parts = load_dataset(DataOptions(path=str(path), target="Positive"), "class", 0).parts
    train, test = (frame.iloc[parts[part].rows] for part in ("train", "test"))
    yield contest(
        f"`thetalab train` on {len(frame):,} reviews, with its run and report",
        partial(command, path, test),
        {"scikit-learn tf-idf of words and pairs, logistic": partial(peer, train, test)},
        lambda scores: f"ROC AUC {roc_auc_score(test.Positive, scores):.3f}",
    )
