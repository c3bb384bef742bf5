"""Boosted trees: their steps against a hand derivation, and their scores on new rows."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss

import thetalab
from thetalab.errors import DivergenceError, UserError
from thetalab.models import Trees
from thetalab.models.ensemble import with_folds
from thetalab.optim import OptimizerOptions, Rows
from thetalab.optim.rows import as_matrix
from thetalab.training.fit import fit


def fitted(x, y, n_classes=None, weight=None, lr=None, **options):
    model = Trees(x.shape[1], n_classes, **options)
    fit(model, Rows.of(x, y, weight), OptimizerOptions(lr=lr))
    return model.requires_grad_(False)


def rules(m, seed):
    """Three classes by thresholds on two of six columns, with a tenth of the labels at random."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(m, 6))
    y = np.where(x[:, 0] > 0.5, 2, (x[:, 0] > -0.5) ^ (x[:, 1] > 0))
    return x, np.where(random.random(m) < 0.1, random.integers(3, size=m), y)


def test_a_stump_takes_a_newton_step_on_each_side_of_the_midpoint():
    x, y, weight = np.array([[0.0], [0], [4], [4]]), np.array([0, 1, 1, 1]), [3.0, 1, 2, 2]
    model = fitted(x, y, 2, weight, lr=0.5, n_trees=1, depth=1, l2=2)
    h = 5 / 8
    steps = np.array([1 - 4 * h, 4 - 4 * h]) / (4 * h * (1 - h) + 2)
    z = model(torch.tensor([[1.99], [2.01]]).double())[:, 0]
    np.testing.assert_allclose(z, np.log(5 / 3) + 0.5 * steps)


def test_it_is_level_with_scikit_learns_boosting_on_new_rows():
    (x, y), (new_x, new_y) = rules(600, 0), rules(3000, 1)
    rows = Rows.of(x, with_folds(torch.from_numpy(y).double(), torch.arange(600) % 5))
    result = fit(model := Trees(6, 3), rows, validation=rows)
    assert result.status == "early_stopped" and model.grown == result.details["trees"] < 200
    peer = HistGradientBoostingClassifier(early_stopping=True, random_state=0).fit(x, y)
    ours = log_loss(new_y, model.probabilities(torch.from_numpy(new_x)).detach())
    assert ours < log_loss(new_y, peer.predict_proba(new_x))
    assert min(result.validation_errors) == pytest.approx(ours, rel=0.25)


def test_a_member_knows_nothing_of_its_own_fold():
    random, fold = np.random.default_rng(0), torch.arange(200) % 5
    x, y = torch.from_numpy(random.normal(size=(200, 4))), torch.from_numpy(random.normal(size=200))
    model = fitted(x, with_folds(y, fold), lr=0.5, n_trees=40)
    errors = (model.member(0).predict(x) - y).square()
    assert errors[fold != 0].mean() < 0.2 and errors[fold == 0].mean() > 0.8 * y[fold == 0].var()


@pytest.mark.parametrize("unit", [1e-20, 1e20])
def test_units_and_sparse_rows_change_nothing(unit):
    x = rules(80, 0)[0].clip(min=0)
    y = x[:, 0] + (x[:, 1] > 0.5)
    expected = fitted(x, y, n_trees=8).predict(torch.from_numpy(x))
    other = sparse.csr_array(x * unit)
    found = fitted(other, y * unit, n_trees=8).predict(as_matrix(other))
    np.testing.assert_allclose(found / unit, expected, atol=1e-9)


def test_with_nothing_to_ask_it_predicts_the_mean():
    model = fitted(np.ones((9, 2)), np.arange(9.0), n_trees=3)
    assert model.predict(torch.tensor([[0.0, 5]]).double()).item() == pytest.approx(4)


def test_too_long_a_step_is_blamed_on_the_rate():
    with pytest.raises(DivergenceError, match=r"lr=0\.1"):
        fitted(*rules(80, 0), 3, lr=50, n_trees=20)


def test_auto_takes_trees_for_a_rule():
    (x, y), (new_x, new_y) = rules(300, 0), rules(1000, 1)
    model = thetalab.AutoClassifier(["linear", "trees"]).fit(x, y)
    shares = {one["options"]: one["share"] for one in model.search_["candidates"]}
    assert shares["model=trees"] > 0.5 and model.score(new_x, new_y) > 0.88


@pytest.mark.slow
def test_it_exports(cli):
    x, y = rules(200, 0)
    pd.DataFrame(x, columns=[*"abcdef"]).assign(y=y).to_csv("rows.csv", index=False)
    done = cli("train model=trees data.path=rows.csv data.target=y out=run")
    assert done.result["metrics"]["test"]["accuracy"] > 0.8
    cli("export run=run out=model.onnx")  # which compares the file with the run


@pytest.mark.parametrize("options", [{"depth": 9}, {"depth": 2.5}, {"n_trees": 0}, {"l2": -1}])
def test_bad_options_are_named(options):
    with pytest.raises(UserError, match=next(iter(options))):
        Trees(2, **options)
