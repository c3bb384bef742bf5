"""The one implementation of the metrics, against scikit-learn's."""

import pickle
import tracemalloc

import numpy as np
import pytest
from sklearn import metrics as sk

from thetalab import metrics
from thetalab.metrics import default_metric, running_metrics


def classified(k, m=400, dtype=np.float64):
    rng = np.random.default_rng(k)
    y = rng.integers(k, size=m)
    odds = np.exp((rng.normal(size=(m, k)) + np.eye(k)[y]).round(1))  # rounded, for ties
    p = (odds / odds.sum(1, keepdims=True)).astype(dtype)
    p[0] = np.eye(k)[y[0] - 1]  # certain and wrong, so that the log loss is clipped
    return y, p.argmax(1), p, rng.uniform(0.1, 3, m)


def in_pieces(empty, *columns):
    """Three batches in one process and two in another, which sends its tally."""
    accumulators = [empty(), empty(), empty()]
    for index, rows in enumerate(np.array_split(np.arange(len(columns[0])), 5)):
        accumulators[index % 2].add(
            *(None if column is None else column[rows] for column in columns)
        )
    return (
        accumulators[2] + accumulators[0] + pickle.loads(pickle.dumps(accumulators[1]))
    ).metrics()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("k", "positive"), [(2, 0), (2, 1), (5, 1)])
def test_class_metrics_are_scikit_learns(k, positive, dtype, weighted):
    y, predicted, p, weight = classified(k, dtype=dtype)
    weight = weight if weighted else None
    how = {"pos_label": positive} if k == 2 else {"average": "macro"}
    scored = [positive] if k == 2 else range(k)
    expected = {
        "accuracy": sk.accuracy_score(y, predicted, sample_weight=weight),
        "precision": sk.precision_score(y, predicted, sample_weight=weight, **how),
        "recall": sk.recall_score(y, predicted, sample_weight=weight, **how),
        "f1": sk.f1_score(y, predicted, sample_weight=weight, **how),
        "roc_auc": np.mean(
            [sk.roc_auc_score(y == c, p[:, c], sample_weight=weight) for c in scored]
        ),
        "log_loss": sk.log_loss(y, p, sample_weight=weight),
    }
    found = in_pieces(lambda: running_metrics(k, positive), y, predicted, p, weight)
    assert found == pytest.approx(expected, rel=1e-6 if dtype == np.float32 else 1e-12)


def test_a_common_positive_class_adds_balanced_accuracy():
    y, predicted = np.arange(100) > 9, np.arange(100) > 3
    expected = sk.balanced_accuracy_score(y, predicted)
    assert running_metrics(2).add(y, predicted).metrics()["balanced_accuracy"] == pytest.approx(
        expected
    )


def test_errors_are_scikit_learns_far_from_zero():
    rng = np.random.default_rng(0)
    y, weight = 1e9 + rng.normal(size=300), rng.uniform(size=300)
    predicted = y + rng.normal(size=300) / 2
    expected = {
        "rmse": sk.mean_squared_error(y, predicted, sample_weight=weight) ** 0.5,
        "mae": sk.mean_absolute_error(y, predicted, sample_weight=weight),
        "r2": sk.r2_score(y, predicted, sample_weight=weight),
    }
    assert in_pieces(lambda: running_metrics(None), y, predicted, None, weight) == pytest.approx(
        expected
    )


def test_what_the_rows_cannot_tell_is_left_out():
    assert running_metrics(None).metrics() == running_metrics(3).metrics() == {}
    assert "r2" not in running_metrics(None).add(np.full(3, 0.1), np.zeros(3)).metrics()
    assert (
        "roc_auc"
        not in running_metrics(2).add(np.ones(2), np.ones(2), np.full((2, 2), 0.5)).metrics()
    )
    ranked = (
        running_metrics(2)
        .add(np.arange(2), np.ones(2), margins=np.array([[-1, 1], [-2, 2]]))
        .metrics()
    )
    assert ranked["roc_auc"] == 1
    assert "log_loss" not in ranked


@pytest.mark.parametrize("k", [2, 5])
def test_a_bounded_tally_stops_growing_and_rounds_only_the_area(k, monkeypatch):
    columns = classified(k, m=4000)
    monkeypatch.setattr(metrics, "KEPT_SCORES", 3000)
    exact = running_metrics(k, bounded=False).add(*columns).metrics()
    binned = in_pieces(lambda: running_metrics(k), *columns)
    assert binned.pop("roc_auc") == pytest.approx(exact.pop("roc_auc"), abs=5e-4)
    assert binned == pytest.approx(exact)
    growing = running_metrics(k).add(*columns)
    size = len(pickle.dumps(growing))
    assert len(pickle.dumps(growing.add(*columns).add(*columns))) < size + 20


def test_foreseen_scores_give_the_exact_area_and_keep_no_rows(monkeypatch):
    y, predicted, p, weight = classified(7)
    weight[(y == 3) | (np.arange(len(y)) % 11 == 0)] = 0
    monkeypatch.setattr(metrics, "_COUNTED_SCORES", 500)
    tally = running_metrics(7, bounded=False)
    tally.foresee(y, p[np.arange(len(y)), y], weight)
    for rows in np.array_split(np.arange(len(y)), 9):
        tally.add(y[rows], predicted[rows], p[rows], weight[rows])
        assert len(tally.ranks.batches) < 3
    areas = [sk.roc_auc_score(y == c, p[:, c], sample_weight=weight) for c in {*range(7)} - {3}]
    assert tally.metrics()["roc_auc"] == pytest.approx(np.mean(areas), abs=1e-12)


def test_many_classes_need_no_square_table():
    y = np.arange(20_000) % 5000
    tracemalloc.start()
    found = running_metrics(5000).add(y, np.where(y < 1000, y, 0)).metrics()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found["recall"] == pytest.approx(0.2)
    assert peak < 5e6


def test_the_default_metric_is_one_that_a_constant_does_badly_on():
    skewed = np.array([0.95, 0.05])
    assert default_metric(None) == "rmse"
    assert default_metric(np.array([0.6, 0.4])) == "accuracy"
    assert default_metric(skewed, positive=1) == "f1"
    assert default_metric(skewed, positive=0) == "balanced_accuracy"
