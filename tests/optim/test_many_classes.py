"""Many outputs change the weights' layout, the blocks and the history, but never the optimum."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import thetalab
from thetalab.data import DataOptions, fitting, load_dataset
from thetalab.linalg import moments
from thetalab.models import Logistic
from thetalab.models.affine import arrange_for
from thetalab.optim import Objective, OptimizerOptions, Rows, line_search, objective
from thetalab.tasks import supervised
from thetalab.training.fit import fit

K, RANDOM = 20, np.random.default_rng(0)
X = sparse.random_array((600, 15), density=0.3, rng=0, format="csr")
Y = (X @ RANDOM.normal(0, 3, (15, K)) + RANDOM.gumbel(size=(600, K))).argmax(1)
Y[:K], WEIGHT = range(K), RANDOM.uniform(0, 2, 600)


@pytest.fixture(autouse=True)
def three_blocks(monkeypatch):
    monkeypatch.setattr(objective, "row_blocks", lambda x, _: moments.row_blocks(x, 2**30))


@pytest.mark.parametrize("multiclass", ["softmax", "one_vs_all"])
def test_sparse_rows_sum_to_the_gradient_derived_by_hand(multiclass, device):
    model = Logistic(15, K, l2=2, multiclass=multiclass).double()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    whole = Rows.of(X.toarray(), Y, WEIGHT)
    parts = model.hand_gradient(whole.x, whole.y, whole.weight).values()
    expected = model.objective(whole.x, whole.y, whole.weight).item()
    place = torch.device("cuda" if device == "gpu" else device)
    arrange_for(model, Rows.of(X).x)
    cost, gradient = Objective(model.to(place), Rows.of(X, Y, WEIGHT).to(place)).cost_and_gradient()
    assert cost == pytest.approx(expected)
    torch.testing.assert_close(gradient.cpu(), torch.cat([part.flatten() for part in parts]))


@pytest.mark.parametrize("x", [X, X.toarray()], ids=["sparse", "dense"])
def test_a_history_in_float32_reaches_scikit_learns_optimum(x, monkeypatch):
    monkeypatch.setattr(line_search, "LONG", 0)
    monkeypatch.setattr("thetalab.optim.curvature._EXACT_SIZE", 0)
    model = Logistic(15, K)
    assert fit(model, Rows.of(x, Y, WEIGHT), device="cpu").status == "converged"
    peer = LogisticRegression(solver="newton-cg", tol=1e-9).fit(X, Y, WEIGHT)
    np.testing.assert_allclose(model.weight.detach(), peer.coef_, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["proximal", "newton", "cg", "sgd", "mini_batch", "adam"])
def test_every_optimizer_goes_on_from_weights_stored_by_feature(name):
    rows, model = Rows.of(X, Y), Logistic(15, K, l1=0.1 * (name == "proximal"))
    arrange_for(model, rows.x)
    assert model.weight.T.is_contiguous()
    result = fit(model, rows, OptimizerOptions(name, max_iter=3), device="cpu")
    assert Objective(model, rows).cost() == pytest.approx(result.objective)
    assert result.objective < 0.9 * np.log(K)


def texts(path):
    words = [f"own{k} shared{k % 3} all the time" for k in Y]
    rows = [f"{text} row{i}" for i, text in enumerate(words)]
    pd.DataFrame({"text": rows, "y": [f"c{k}" for k in Y]}).to_csv(path, index=False)
    return path


def test_very_many_classes_keep_their_rare_words(tmp_path, monkeypatch):
    """One word tells the class, and a footer has more terms than there are features."""
    monkeypatch.setattr(fitting, "TEXT_WEIGHTS", 60 * K)
    random = np.random.default_rng(0)
    words = np.array(["".join(word) for word in random.choice([*"abcdefghij"], (K + 40, 6))])
    y = np.arange(25 * K) % K
    text = [" ".join([words[k], *words[K:]]) for k in y]
    frame = pd.DataFrame({"text": text, "y": words[y]})
    run = thetalab.train(frame[:400], target="y", out=tmp_path / "run")
    assert len(run.pipeline.encoder.feature_names) == 60
    assert thetalab.load(tmp_path / "run").evaluate(frame[400:])["accuracy"] > 0.8


def test_max_terms_keeps_the_commonest_words(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "TEXT_WEIGHTS", 3 * K)
    options = DataOptions(path=texts(tmp_path / "texts.csv"), target="y")
    assert any("data.max_terms" in note for note in load_dataset(options, "class", 0).notes)
    encoder = load_dataset(replace(options, max_terms=5), "class", 0).encoder
    words = "all", "all the", "the", "the time", "time"
    assert encoder.feature_names == [f"text: {word}" for word in words]


@pytest.mark.slow
def test_a_run_scores_alike_in_one_pass_and_in_two(tmp_path, monkeypatch):
    frame = pd.DataFrame(X.toarray()).add_prefix("x").assign(y=[f"c{k}" for k in Y])
    run = thetalab.train(frame, target="y", out=tmp_path / "run")
    expected = run.evaluate(frame)
    monkeypatch.setattr(supervised, "_KEPT_SCORES", 0)
    monkeypatch.setattr(supervised, "_BLOCK_SCORES", 2000)
    assert run.evaluate(frame) == pytest.approx(expected)
