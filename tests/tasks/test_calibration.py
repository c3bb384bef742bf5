"""Under class weights and label smoothing, `p_` columns are probabilities of the user's classes."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax

import thetalab
from thetalab.tasks.calibration import Calibration


def drawn(m, seed, n_classes=2):
    """Rows, and each one's true probabilities. The last class is rare."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(m, 2))
    truth = softmax(np.c_[0 * x[:, 0], 1.5 * x[:, 0] - 2.5, x[:, 1]][:, :n_classes], axis=1)
    y = (random.random((m, 1)) > truth.cumsum(1)).sum(1)
    return pd.DataFrame(x, columns=[*"ab"]).assign(y=y), truth


@pytest.mark.parametrize(
    ("options", "n_classes"),
    [
        ("data.class_weight=balanced", 2),
        ("data.class_weight=[1:8] data.split=[1,0,0]", 3),
        ("data.class_weight=balanced data.stream=true", 2),
        ("data.class_weight=balanced model=mlp optimizer.max_iter=8", 2),
        pytest.param(
            "data.class_weight=balanced model=svm model.probability=true", 2, marks=pytest.mark.slow
        ),
    ],
)
def test_weights_move_the_decision_and_not_the_probability(cli, monkeypatch, options, n_classes):
    monkeypatch.setattr("thetalab.cli.train.write_report", lambda *_: None)
    drawn(4000, 0, n_classes)[0].to_csv("rows.csv", index=False)
    cli(f"train data.path=rows.csv {options} out=run")
    run, (new, truth) = thetalab.load("run"), drawn(2000, 1, n_classes)
    assert abs(run.predict_proba(new) - truth).mean() < 0.025
    assert (run.predict(new) == 1).mean() > 2 * (truth.argmax(1) == 1).mean()


@pytest.mark.parametrize("key", ["threshold", "model.threshold"])
def test_a_threshold_cuts_the_probability_that_is_shown(cli, key):
    (frame := drawn(500, 0)[0]).to_csv("rows.csv", index=False)
    cli(f"train data.path=rows.csv data.class_weight=balanced {key}=0.3 out=run")
    found = thetalab.load("run").outputs(frame)
    np.testing.assert_array_equal(found["prediction"], found["p_1"] > 0.3)


def test_validation_rows_correct_a_model_that_departs_from_theory():
    frame, truth = drawn(20_000, 0, 3)
    weights = np.array([1.0, 6.0, 2.0])
    taught = softmax(np.log(truth) / 1.6 + np.log(weights) / 4, axis=1)
    found = Calibration.in_theory(weights, 0).fitted(taught, frame.y.to_numpy(), None)
    assert (found.sharpness, found.correction) == pytest.approx((1.6, 0.4), abs=0.06)


def test_smoothing_is_undone_in_theory_and_in_a_run(cli):
    truth = torch.tensor([[0.9, 0.05, 0.05]], dtype=torch.float64)
    torch.testing.assert_close(Calibration.in_theory(np.ones(3), 0.3)(0.7 * truth + 0.1), truth)

    y = np.arange(400) % 2
    x = np.random.default_rng(0).integers(0, 60, (400, 6, 6)) + 150 * y[:, None, None]
    np.savez("plain.npz", X=x.astype("uint8"), y=y)
    network = "model=cnn model.channels=[4] model.smoothing=0.4 optimizer.max_iter=10"
    cli(f"train {network} data.path=plain.npz out=run")
    # These classes are certain, and the network was taught 0.8.
    assert thetalab.load("run").predict_proba("plain.npz").max(1).mean() > 0.95
