"""model=auto: what it keeps, and that its scores are those of new rows."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import nnls
from sklearn.datasets import make_circles

import thetalab
from thetalab.data import DataOptions
from thetalab.errors import UserError
from thetalab.methods.auto.model import Auto
from thetalab.models.blend import Blend
from thetalab.optim import OptimizerOptions, Rows
from thetalab.tasks import Job, load
from thetalab.training.fit import fit

QUICK = "model=auto optimizer.max_iter=4 other_splits=false data.path=rows.csv data.target=y"


def kept(result):
    return [one["options"] for one in result["auto"]["candidates"] if one["share"]]


def growth(m, seed=0):
    """A target whose logarithm is linear."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(m, 2))
    return x, np.exp(x @ [1, 0.5] + random.normal(0, 0.02, m))


def test_the_blend_averages_probabilities():
    (blend := Blend(4, 2)).theta.data = torch.tensor([0.75, 0.25]).double().sqrt()
    x = torch.tensor([[0.2, 0.8, 0.9999, 0.0001]]).double().log()
    assert blend.probabilities(x)[0, 1].item() == pytest.approx(0.6, abs=1e-4)


def test_the_blend_is_least_squares_with_no_negative_weight():
    random = np.random.default_rng(0)
    y = random.normal(5, 1, 300)
    x = np.column_stack([y + random.normal(0, s, 300) for s in (0.5, 1)] + [10 - y])
    fit(blend := Blend(3), Rows.of(x, y))
    expected = nnls(x - y.mean(), y - y.mean())[0]
    np.testing.assert_allclose(blend.weights.detach(), expected, atol=1e-4)


@pytest.mark.parametrize("optimizer", ["full_batch", "sgd", "mini_batch"])
def test_the_blend_tempers_an_overconfident_model(optimizer, device):
    random = np.random.default_rng(0)
    odds = random.normal(size=600)
    y = (random.random(600) < 1 / (1 + np.exp(-odds))).astype(int)
    x = torch.tensor(np.column_stack([0 * odds, 3 * odds])).log_softmax(1)
    fit(blend := Blend(2, 2), Rows.of(x, y), OptimizerOptions(optimizer, max_iter=8), device=device)
    assert blend.weights.item() == pytest.approx(1 / 3, abs=0.1)


def test_it_finds_a_log_target_and_a_seed_repeats():
    (x, y), (new_x, new_y) = growth(120), growth(200, 1)
    first, second = (thetalab.AutoRegressor("linear").fit(x, y) for _ in range(2))
    assert all("target_transform=log" in one for one in kept({"auto": first.search_}))
    assert first.score(new_x, new_y) > 0.97
    np.testing.assert_array_equal(first.predict(new_x), second.predict(new_x))


def test_it_drops_a_line_for_a_curve_and_its_probabilities_hold():
    x, y = make_circles(900, noise=0.2, factor=0.5, random_state=0)
    x[:, 0] *= 1000
    model = thetalab.AutoClassifier(["linear", "svm"]).fit(x[:200], y[:200])
    assert any("svm" in one for one in kept({"auto": model.search_}))
    assert {one["outcome"] for one in model.search_["candidates"]} >= {"dropped early", "kept"}
    p = model.predict_proba(x[200:])
    assert p.max(1).mean() == pytest.approx(model.score(x[200:], y[200:]), abs=0.04)
    assert model.score(x[200:], y[200:]) > 0.85


def test_a_spent_budget_leaves_the_first_candidate():
    model = thetalab.AutoRegressor(budget_seconds=1e-6).fit(*growth(60))
    assert {one["outcome"] for one in model.search_["candidates"] if "mlp" in one["options"]} == {
        "out of time"
    }
    assert "budget" in model.result_.message and np.isfinite(model.predict(growth(5)[0])).all()


def test_weights_count():
    x = np.tile(np.linspace(-1, 1, 40), 2)[:, None]
    y, weight = x[:, 0] * np.repeat([1, -1], 40), np.repeat([9, 1], 40)
    model = thetalab.AutoRegressor("linear").fit(x, y, weight)
    assert model.predict([[1.0]])[0] == pytest.approx(0.8, abs=0.12)


def test_groups_are_not_recited(cli):
    random = np.random.default_rng(0)
    who = np.repeat(np.arange(60), 5)
    x = random.normal(size=(60, 4))[who] + random.normal(0, 0.01, (300, 4))
    rows = pd.DataFrame(x, columns=[*"abcd"]).assign(who=who, y=random.choice([*"pq"], 60)[who])
    rows.to_csv("rows.csv", index=False)
    result = cli(f"train {QUICK} data.group=who model.candidates=svm out=run").result
    assert result["auto"]["error"] > 0.55  # chance is 0.69, and reciting gives nearly 0


def test_a_run_with_text_and_time_reports_refits_and_opens(cli, tmp_path):
    random = np.random.default_rng(0)
    mood = random.choice(["good", "bad"], 150)
    said = [f"the {m} day number w{k % 40} of many" for k, m in enumerate(mood)]
    rows = pd.DataFrame({"t": range(150), "said": said, "a": random.normal(size=150)})
    rows["y"] = rows.t / 10 + 3 * (mood == "good") + rows.a - 5
    rows[:120].to_csv("rows.csv", index=False)
    done = cli(f"train {QUICK} data.time=t out=run")
    assert "model=linear" in done.out and done.result["auto"]["rows"] == 24
    assert done.result["refit"]["rows"] == 120
    page = (tmp_path / "run/report.html").read_text()
    assert "What was tried" in page and "The simplest good model" in page
    errors = thetalab.load("run").predict(rows[120:].drop(columns="y")) - rows.y[120:]
    assert abs(errors).mean() < 0.5  # it follows the trend into rows that it never had


def test_pictures(cli):
    random, y = np.random.default_rng(0), np.arange(90) % 3
    np.savez("pictures.npz", X=random.random((90, 6, 6)) / 2 + np.eye(6)[y, None] / 2, y=y)
    line = "train model=auto data.path=pictures.npz optimizer.max_iter=2 refit=true out=run"
    result = cli(line).result
    assert any(one["options"] == "model=cnn" for one in result["auto"]["candidates"])
    assert result["metrics"]["test"]["accuracy"] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("classes", [False, True])
def test_it_exports(cli, tmp_path, classes):
    x, y = growth(200)
    y = np.digitize(np.hypot(*x.T) + x[:, 0] / 3, [0.8, 1.5]) if classes else y + x[:, 0] ** 2
    pd.DataFrame(x, columns=[*"ab"]).assign(y=y).to_csv("rows.csv", index=False)
    cli(f"train {QUICK} optimizer.max_iter=30 out=run")
    assert len(json.loads((tmp_path / "run/model.json").read_text())["options"]["blend"]) > 1
    cli("export run=run out=model.onnx")  # which compares the file with the run


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"candidates": "forest"}, "Unknown candidate"),
        ({"candidates": []}, "Unknown candidate"),
        ({"candidates": ["svm"]}, "needs a class"),
        ({"budget_seconds": 0}, "above 0"),
        ({"blend": [{"recipe": 3}]}, "not what a search keeps"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(UserError, match=cause):
        Job("auto", options).new_model(2, None)


def test_it_cannot_be_trained_as_one_model():
    with pytest.raises(UserError, match="until its search is done"):
        fit(Auto(2), Rows.of(*growth(20)))


def test_only_a_model_with_few_weights_for_each_feature_gets_parts_of_words(tmp_path):
    said = [f"a rather {word} day, number {k}" for k, word in enumerate(["good", "bad"] * 30)]
    pd.DataFrame({"said": said, "y": [*"pq"] * 30}).to_csv(path := tmp_path / "a.csv", index=False)
    for model, has_runs in (("auto", True), ("logistic", True), ("mlp", False)):
        dataset = load(Job(model, data=DataOptions(path=str(path), target="y"), refit=True))[1]
        for encoder in (dataset.encoder, dataset.whole().encoder):
            assert bool(encoder.columns[0].runs) == has_runs
