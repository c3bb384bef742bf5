"""Reasons, against Shapley's definition worked on raw tables."""

import shutil
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import thetalab
from thetalab.data import Part, as_table
from thetalab.errors import UserError
from thetalab.models import Linear
from thetalab.runs.storage import save_pipeline
from thetalab.tasks.background import made_up_rows
from thetalab.tasks.reasons import Reasons
from thetalab.tasks.shapley import Design

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
slow = pytest.mark.slow


def customers(m=200):
    random = np.random.default_rng(0)
    age, noise, other = random.normal(size=(3, m))
    frame = pd.DataFrame({"age": 40 + 8 * age, "spend": np.exp(0.4 * age + 0.2 * other)})
    frame["=plan"] = random.choice(["basic", "plus", "gold"], m)
    frame["y"] = np.exp(0.3 * age + 0.5 * (frame["=plan"] == "gold") + 0.1 * noise)
    return frame


def with_words(frame):
    random, m = np.random.default_rng(1), len(frame)
    words = ["late", "broken", "fine", "good", "refund", "thanks", "again", "never"]
    return frame.assign(
        note=[" ".join(random.choice(words, 5)) for _ in range(m)],
        tags=[";".join(random.choice(["a", "b", "c", "d"], 2, replace=False)) for _ in range(m)],
        when=pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(900, size=m), "D"),
    )


def effects_of(outputs):
    return pd.DataFrame(outputs).filter(regex="^effect_")


def by_definition(output, row, background):
    """The mean gain of each column over every order, from a function of tables."""
    names, values = list(background), {}

    def value(joined):
        if (key := frozenset(joined)) not in values:
            values[key] = output(background.assign(**{n: row[n] for n in joined})).mean()
        return values[key]

    orders = list(permutations(names))
    gains = [
        [value(o[: o.index(name) + 1]) - value(o[: o.index(name)]) for name in names]
        for o in orders
    ]
    return [value([]), *np.mean(gains, 0)]


@pytest.fixture(scope="module")
def linear(tmp_path_factory):
    out = str(tmp_path_factory.mktemp("reasons") / "run")
    return thetalab.train(customers(), target="y", model="linear", refit=True, out=out)


def test_a_linear_effect_is_the_term_less_its_mean_over_all_training_rows(linear):
    frame = customers()
    x = pd.get_dummies(frame.drop(columns="y"), drop_first=True).astype(float)
    weights = np.linalg.lstsq(x.assign(one=1), frame["y"], rcond=None)[0][:-1]
    terms = ((x - x.mean()) * weights).to_numpy()
    found = effects_of(linear.outputs(frame, reasons="all"))
    assert list(found) == ["effect_base", "effect_age", "effect_spend", "effect_=plan"]
    expected = np.c_[np.full(len(x), frame["y"].mean()), terms[:, :2], terms[:, 2:].sum(1)]
    np.testing.assert_allclose(found, expected, atol=1e-8)


def test_the_background_is_like_the_training_rows_and_holds_none_of_their_numbers(linear):
    kept, numbers = linear.pipeline.background.toarray()[:, :2], customers()[["age", "spend"]]
    assert abs(kept[:, None] - numbers.to_numpy()).min() > 1e-9
    np.testing.assert_allclose(kept.std(0), numbers.std(), rtol=0.05)
    assert np.corrcoef(kept.T)[0, 1] == pytest.approx(numbers.corr().iloc[0, 1], abs=0.1)


def test_the_background_has_the_weighted_means(linear):
    encoder, weight = linear.pipeline.encoder, np.arange(200.0) % 7 * np.linspace(0, 1, 200)
    x = encoder.encode(as_table(customers(), like=encoder))
    kept = made_up_rows(encoder, Part(x, None, weight, np.arange(200)), lambda x: x[:, 0], 0)
    np.testing.assert_allclose(kept.toarray().mean(0), np.average(x, 0, weight))


def test_reasons_are_words_that_stay_text(linear, cli):
    Path("new.csv").write_text("age,spend,=plan\n40.50,1,gold\n9,,basic\n")
    cli(f"predict run={linear.folder} data.path=new.csv reasons=5 out=why.csv")
    said, effects = pd.read_csv("why.csv"), linear.outputs("new.csv", reasons="all")
    assert list(said) == ["prediction", "reason_1", "reason_2", "reason_3"]
    assert said["reason_1"][0] == f"'=plan = gold raises y by {effects['effect_=plan'][0]:.3f}"
    assert said["reason_1"][1] == f"age = 9 lowers y by {-effects['effect_age'][1]:.2f}"
    assert all(text in said.to_csv() for text in ("age = 40.50 ", "spend (empty) "))
    assert "Why this row" in (linear.folder / "report.html").read_text()


@pytest.mark.parametrize("wanted", [0, -1, 1.5, True, "some"])
def test_a_bad_count_is_refused(linear, wanted):
    with pytest.raises(UserError, match="whole number from 1, or all"):
        linear.outputs(customers(), reasons=wanted)


def test_a_run_without_a_background_says_so(linear, tmp_path):
    older = thetalab.load(shutil.copytree(linear.folder, tmp_path / "older"))
    older.pipeline.background = None
    save_pipeline(older.folder, "regression", older.pipeline)
    with pytest.raises(UserError, match=r"summary of the training rows.*Train it again"):
        thetalab.load(older.folder).outputs(customers(), reasons=3)


def test_sampled_orders_are_exact_for_pairs_and_close_beyond():
    random = np.random.default_rng(0)
    row, background, pairs = (random.normal(size=s) for s in (9, (32, 9), (9, 9)))

    def effects(design, f):
        tried = f(np.where(design.joined, row, background[design.donors]))
        return tried @ design.weights + f(row) * design.of_row + f(background) @ design.of_donors

    designs = Design.sampled(9, 32, 2048), Design.exact(9, 32)
    np.testing.assert_allclose(*(effects(d, lambda x: (x @ pairs * x).sum(-1)) for d in designs))
    sampled, exact = (effects(d, lambda x: np.tanh(x @ pairs[0] / 2)) for d in designs)
    assert 0 < np.linalg.norm(sampled - exact) < 0.05 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    "options",
    [
        "model=linear data.target_transform=log +data.derived.rate=spend/age",
        pytest.param("model=linear features.degree=3", marks=slow),
        pytest.param("model=linear features.bins=4", marks=slow),
        pytest.param("model=linear model.distribution=poisson", marks=slow),
        pytest.param("model=mlp optimizer.max_iter=5", marks=slow),
    ],
)
def test_effects_are_those_of_every_order(options, tmp_path):
    frame = customers()
    run = thetalab.train(frame, *options.split(), target="y", out=str(tmp_path / "run"))
    donors, encoder = frame.drop(columns="y")[10:16], run.pipeline.encoder
    run.pipeline.background = sparse.csr_matrix(encoder.encode(as_table(donors, like=encoder)))
    found = effects_of(run.outputs(frame[:2], reasons="all"))
    expected = [by_definition(run.predict, frame.iloc[i], donors) for i in range(2)]
    np.testing.assert_allclose(found, expected, atol=1e-5)


@slow
@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (0, "model=linear"),
        (0, "model=linear data.stream=true +data.derived.rate=spend/age"),
        (2, "model=logistic data.class_weight=balanced threshold=0.3 data.positive=c0"),
        (3, "model=logistic +data.derived.rate=spend/age"),
        (2, "model=svm model.kernel=linear"),
        (2, "model=svm model.probability=true"),
    ],
)
def test_effects_sum_to_what_is_shown_whatever_the_other_rows(classes, options, cli):
    frame = with_words(customers()).assign(more=np.sin(np.arange(200)))
    frame.loc[::7, "age"] = np.nan
    if classes:
        frame["y"] = pd.qcut(frame["y"], classes, labels=[f"c{k}" for k in range(classes)])
    frame.to_csv("rows.csv", index=False)
    kinds = "+data.types.note=text +data.types.tags=tags"
    cli(f"train data.path=rows.csv data.target=y {kinds} {options} out=run")
    run = thetalab.load("run")
    outputs = pd.DataFrame(run.outputs(frame[:12], reasons="all"))
    effects, shown = effects_of(outputs), outputs["prediction"]
    x = run.pipeline.encoder.encode(as_table(frame[:12], like=run.pipeline.encoder))
    if classes == 2:
        shown = outputs.get(f"p_{run.result['positive']}", outputs.get("score"))
    elif classes:
        shown = [outputs[f"p_{label}"][i] for i, label in enumerate(shown)]
    assert list(effects)[1:] == [f"effect_{name}" for name in frame if name != "y"]
    np.testing.assert_allclose(effects.sum(axis=1), shown, atol=1e-5)
    alone = effects_of(run.outputs(frame[5:6], reasons="all"))
    np.testing.assert_allclose(alone, effects[5:6], atol=1e-5)

    reasons = Reasons(run.task, run.pipeline)
    reasons.game.is_additive, reasons.game.link = False, None
    exact = reasons.effects(x, budget=2**20)[1]
    assert np.linalg.norm(effects.to_numpy()[:, 1:] - exact) < 0.03 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (3, "model=logistic features.bins=3"),
        pytest.param(2, "model=logistic data.class_weight=[c0:3] data.positive=c0", marks=slow),
        pytest.param(0, "model=linear data.target_transform=log features.pca=4", marks=slow),
    ],
)
def test_adding_up_terms_gives_the_effects_of_trying_each_row(
    classes, options, monkeypatch, tmp_path
):
    frame = with_words(customers()).drop(columns=[] if classes == 2 else ["note"])
    if classes:
        frame["y"] = pd.qcut(frame["y"], classes, labels=[f"c{k}" for k in range(classes)])
    run = thetalab.train(frame, *options.split(), target="y", out=str(tmp_path / "run"))
    x = run.pipeline.encoder.encode(as_table(frame[:5], like=run.pipeline.encoder))
    monkeypatch.setattr("thetalab.tasks.shapley._BATCH_VALUES", 2**15)
    linked, plain = (Reasons(run.task, run.pipeline) for _ in range(2))
    assert linked.game.link is not None
    plain.game.link = None
    for budget in (500, 4000):  # sampled, and exact
        found, expected = (reasons.effects(x, budget)[1] for reasons in (linked, plain))
        np.testing.assert_allclose(found, expected, atol=1e-12)


def test_effects_follow_a_subclass_that_predicts_in_its_own_way(linear):
    class Counts(Linear):
        def predict(self, x):
            return (x @ self.weight[0] + self.bias).exp()

    model = Counts(linear.module_.n_features).to(linear.module_.weight.dtype)
    model.load_state_dict(linear.module_.state_dict())
    run = replace(linear, pipeline=replace(linear.pipeline, model=model))
    outputs = run.outputs(customers()[:5], reasons="all")
    np.testing.assert_allclose(effects_of(outputs).sum(axis=1), outputs["prediction"], rtol=1e-6)


@slow
def test_a_run_without_a_target_is_refused(cli):
    cli("train model=kmeans data=diabetes out=run")
    said = cli("predict run=run data=diabetes reasons=3 out=why.csv", status=1)
    assert "predicts a target from named columns" in said.err
