"""Splits, refitting, measures, the stack and error analysis, each against something independent."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from thetalab.data import Part
from thetalab.diagnostics.curves import Point, gain_from_doubling
from thetalab.diagnostics.mistakes import Predictions, weak_groups, worst_rows
from thetalab.diagnostics.study import Split, Study, k_folds, ranking, repeated
from thetalab.diagnostics.trials import TrialRunner
from thetalab.diagnostics.tuning import model_advice
from thetalab.methods.logistic.stack import Stack
from thetalab.models import Logistic
from thetalab.optim import Objective, Rows
from thetalab.tasks.measures import Measure
from thetalab.tasks.threshold import Rule, TradeOff
from thetalab.training.fit import fit

LINEAR, LOGISTIC = {"model": "linear"}, {"model": "logistic"}


def normal_frame(m, n, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(m, n))).add_prefix("x")


def test_folds_and_subsets_keep_the_classes_of_rows_sorted_by_label(job_on):
    frame = normal_frame(200, 2).assign(y=np.repeat([0, 1, 2], [120, 60, 20]))
    study = Study(job_on(frame, LOGISTIC, split=[1, 0, 0]))
    splits = k_folds(study, 5, seed=0)
    assert sorted(np.concatenate([split.val for split in splits])) == list(range(200))
    for split in splits:
        assert not {*split.train} & {*split.val}
        assert np.bincount(study.pool.y[split.val]).tolist() == [24, 12, 4]
    small, large = (study.subset(splits[0].train, size, seed=3) for size in (20, 40))
    assert np.bincount(study.pool.y[small]).tolist() == [12, 6, 2]
    assert {*small} < {*large}
    assert {*small} != {*study.subset(splits[0].train, 20, seed=4)}


def test_groups_stay_whole_and_the_future_stays_out_of_training(job_on):
    frame = normal_frame(120, 2).assign(y=lambda f: f.x0, key=np.arange(120)[::-1] // 4)
    for option in ("group", "time"):
        study = Study(job_on(frame, LINEAR, **{option: "key"}))
        keys = frame.key.to_numpy()[study.pool.rows]
        for split in [*k_folds(study, 3, seed=0), *repeated(study, 4)]:
            assert not {*keys[split.train]} & {*keys[split.val]}
            assert option == "group" or keys[split.train].max() < keys[split.val].min()


def test_preprocessing_comes_from_a_folds_training_rows_alone(job_on):
    size = [1, 2, 3, None, 100, 200, 300, None]
    frame = pd.DataFrame({"size": size, "town": list("aabbccdd"), "y": np.arange(8.0) ** 2})
    study = Study(job_on(frame, LINEAR, split=[1, 0, 0], types={"town": "category"}))
    fold = study.fold(Split(np.arange(4), np.arange(4, 8)))
    assert fold.dataset.parts["val"].x[3, 0] == 2  # the median of 1, 2 and 3
    assert "town=c" not in fold.dataset.encoder.feature_names
    trial = TrialRunner(study, Measure("rmse", "RMSE")).one({}, [fold], keep=True)
    assert trial.fits[0].pipeline.features.scale.mean[0] == 2


@given(st.integers(0, 30))
def test_measures_are_scikit_learns(seed):
    random = np.random.default_rng(seed)
    y, weight = (np.arange(60) < 9).astype(int), random.uniform(0.5, 2, 60)
    p, rows = random.uniform(0.01, 0.99, 60), np.arange(60)
    said, both, by = (p > 0.5).astype(int), np.column_stack([1 - p, p]), {"sample_weight": weight}
    for metric, predicted, expected in [
        ("accuracy", said, 1 - metrics.accuracy_score(y, said, **by)),
        ("balanced_accuracy", said, 1 - metrics.balanced_accuracy_score(y, said, **by)),
        ("f1", said, 1 - metrics.f1_score(y, said, **by)),
        ("log_loss", both, metrics.log_loss(y, p, **by)),
        ("rmse", p, metrics.root_mean_squared_error(y, p, **by)),
        ("mae", p, metrics.mean_absolute_error(y, p, **by)),
    ]:
        encoder = SimpleNamespace(classes=None if predicted is p else [0, 1], positive=1)
        measure = Measure.named(metric, part := Part(None, y, weight, rows), encoder)
        assert measure.errors(predicted, part, rows).value == pytest.approx(expected)


def test_a_gains_uncertainty_is_its_spread_over_new_rows():
    random, measure, gains, claimed = np.random.default_rng(0), Measure("rmse", ""), [], []
    for _ in range(400):
        part = Part(None, random.normal(size=200), None, np.arange(200))
        a, b = (measure.errors(s * random.normal(size=200), part, part.rows) for s in (0.2, 0.6))
        gains.append(a.value - b.value)
        claimed.append(a.uncertainty(b))
    assert np.mean(claimed) == pytest.approx(np.std(gains), rel=0.1)


def test_more_rows_is_extrapolated_as_least_squares_behaves():
    def point(m, p=20):
        return Point(m, (1 - p / m) ** 0.5, 0, (1 + p / (m - p - 1)) ** 0.5, 0)

    true_gain = point(200).val - point(400).val
    assert gain_from_doubling([point(100), point(200)]) == pytest.approx(true_gain, rel=0.15)


@pytest.mark.parametrize(
    ("n_classes", "multiclass"), [(2, "softmax"), (4, "softmax"), (3, "one_vs_all")]
)
def test_each_member_of_a_stack_ends_at_its_own_optimum(n_classes, multiclass, device):
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 6)) @ random.normal(size=(6, 6))
    y = (x[:, :n_classes] + random.gumbel(size=(300, n_classes))).argmax(1)
    x, weight = x * [1, 1, 1, 100, 0.01, 0] + 50, random.integers(0, 3, 300).astype(float)
    rows = Rows.of(x, y, weight)
    members = [Logistic(6, n_classes, l2=l2, multiclass=multiclass) for l2 in (0.01, 1, 100)]
    result = fit(Stack(members), rows, device=device)
    assert result.status == "converged"
    for member, reported in zip(members, result.details["objectives"], strict=True):
        alone = fit(Logistic(6, n_classes, l2=member.l2, multiclass=multiclass), rows, device="cpu")
        assert Objective(member.cpu(), rows).cost() == pytest.approx(alone.objective, rel=3e-5)
        assert reported == pytest.approx(alone.objective, rel=3e-5)
    if multiclass == "softmax":
        peer = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(x, y, weight)
        with torch.no_grad():
            np.testing.assert_allclose(
                members[1].probabilities(rows.x), peer.predict_proba(x), atol=5e-3
            )


def test_screening_finds_columns_that_matter_only_together(job_on):
    frame = normal_frame(200, 20).assign(y=lambda f: f.x7 * f.x13 + f.x4)
    study = Study(job_on(frame, LINEAR))
    assert {*ranking(study.encoder, study.pool, curved=True)[:3]} == {4, 7, 13}
    assert ranking(study.encoder, study.pool, curved=False)[0] == 4


@pytest.mark.parametrize("extra_noise", [0, 3])
def test_errors_are_traced_to_their_group_and_their_rows(job_on, extra_noise):
    random = np.random.default_rng(1)
    frame = normal_frame(400, 3).assign(shop=random.choice(["north", "south", "west"], 400))
    frame["y"] = frame.x0 + random.normal(size=400) * (1 + extra_noise * (frame.shop == "west"))
    frame.loc[41, "y"] = 60
    study = Study(job_on(frame, LINEAR, split=[1, 0, 0]))
    folds = [study.fold(split) for split in k_folds(study, 2, seed=0)]
    trial = TrialRunner(study, Measure("rmse", "RMSE")).one({}, folds, keep=True)
    found = Predictions.of(study, folds, trial)
    names = [group.name for group in weak_groups(study, found) if "y" not in group.name]
    assert names == (["shop=west"] if extra_noise else [])
    worst = worst_rows(study, found, 3)[0][0]
    assert (worst.row, worst.actual, worst.cells["shop"]) == (43, 60, frame.shop[41])


@given(st.integers(0, 30), st.sampled_from([0, 1]))
def test_a_threshold_is_the_best_of_all_that_there_are(seed, positive):
    random = np.random.default_rng(seed)
    y = np.arange(40) % 2
    scores, weight = (y + random.normal(size=40)).round(1), random.integers(1, 4, 40)
    signed = scores if positive else -scores
    precision, recall, _ = metrics.precision_recall_curve(
        y == positive, signed, sample_weight=weight
    )

    def reached(rule):
        said = (scores > rule.threshold(np.c_[-scores, scores], y, weight, 1)).astype(int)
        return metrics.precision_recall_fscore_support(
            y, said, pos_label=positive, average="binary", sample_weight=weight
        )

    f1 = 2 * precision * recall / (precision + recall).clip(min=1e-9)
    assert reached(Rule(None, 0, positive))[2] == pytest.approx(f1.max())
    assert reached(Rule("recall", 0.8, positive))[0] == pytest.approx(
        precision[recall >= 0.8].max()
    )
    assert reached(Rule("precision", 0.6, positive))[1] == pytest.approx(
        recall[precision >= 0.6].max()
    )
    assert len(TradeOff.of(scores, y == positive, weight).thresholds) == len({*scores})


@pytest.mark.parametrize(
    ("m", "n", "advice"),
    [(500, 10_000, "advises logistic"), (5000, 20, "Gaussian"), (200_000, 20, "more features")],
)
def test_the_courses_advice(m, n, advice):
    assert advice in model_advice(m, n, classes=True)
