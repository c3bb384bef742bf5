"""select across kinds of model and by ROC AUC, and what it refuses before any fit."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from thetalab.data import Part
from thetalab.tasks.measures import Measure

SKEWED = "data.path=skewed.csv"


@pytest.mark.parametrize("classes", [2, 4])
def test_roc_auc_is_scikit_learns_with_ties_and_weights(classes):
    random = np.random.default_rng(0)
    y, weight = random.integers(classes, size=300), random.integers(4, size=300).astype(float)
    scores = random.integers(1, 4, size=(300, classes)) + np.eye(classes)[y]
    scores /= scores.sum(1, keepdims=True)
    errors = Measure("roc_auc", "").errors(scores, Part(scores, y, weight, y), np.arange(300))
    given = scores[:, 1] if classes == 2 else scores
    assert 1 - errors.value == pytest.approx(
        roc_auc_score(y, given, sample_weight=weight, multi_class="ovr")
    )


def test_its_uncertainty_is_its_spread_over_samples():
    random, y, rows = np.random.default_rng(0), (np.arange(200) < 40).astype(int), np.arange(200)
    margins = (y + random.normal(size=200) for _ in range(400))
    errors = [
        Measure("roc_auc", "").errors(np.c_[-z, z], Part(z, y, None, rows), rows) for z in margins
    ]
    stated = np.mean([e.uncertainty() for e in errors])
    assert stated == pytest.approx(np.std([e.value for e in errors]), rel=0.1)


def test_each_kind_is_crossed_with_its_own_options(cli):
    x = np.random.default_rng(0).normal(size=(200, 2))
    pd.DataFrame(x, columns=[*"ab"]).assign(y=np.hypot(*x.T) > 1).to_csv("rings.csv", index=False)
    grid = "model=logistic,svm model.l2=1,10 model.kernel=gaussian model.C=1,3"
    result = cli(f"select data.path=rings.csv {grid} select.metric=roc_auc out=run").result
    tried = json.loads(Path("run/selection.json").read_text())["candidates"]
    assert [set(c["options"]) for c in tried] == [
        *[{"model", "model.kernel", "model.C"}] * 2,
        *[{"model", "model.l2"}] * 2,
    ]
    assert result["model"] == "svm"
    assert 1 - tried[0]["val_error"] == pytest.approx(result["metrics"]["val"]["roc_auc"])


@pytest.mark.slow
def test_a_network_that_wins_predicts_numbers_if_its_rivals_do(cli):
    a = np.random.default_rng(0).normal(size=200)
    pd.DataFrame({"a": a, "y": np.rint(a**2).clip(max=4)}).to_csv("few.csv", index=False)
    grid = "model=mlp,linear model.hidden_layer_sizes=[16] optimizer=lbfgs optimizer.max_iter=15"
    result = cli(f"select data.path=few.csv {grid} out=run").result
    assert result["model"] == "mlp" and "rmse" in result["metrics"]["test"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("threshold=f1 select.folds=3 data.split=[0.8,0,0.2]", "the split leaves none"),
        ("optimizer.early_stopping=true select.folds=3 data.split=[0.8,0,0.2]", "for the winner"),
        ("model=logistic,svm select.metric=log_loss", "model=svm decides by margins"),
        ("model=logistic,linear", "model=linear predicts a number"),
        ("model=logistic,kmeans", "model=kmeans"),
        ("model=logistic,svm model.sigmas=1", "Did you mean 'model.sigma'"),
        ("select.metric=roc_auc select.folds=200", "two classes among the validation rows"),
    ],
)
def test_an_impossible_request_is_refused_before_any_fit(cli, skewed, monkeypatch, line, cause):
    monkeypatch.delattr("thetalab.tasks.Job.fit")
    assert cause in cli(f"select {SKEWED} {line}", 1).err
