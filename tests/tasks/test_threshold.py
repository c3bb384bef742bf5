"""Whom to call: thresholds by cost, another threshold with no new fit, lift and an SVM's score."""

import html
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics, svm

import thetalab
from thetalab.errors import UserError
from thetalab.tasks.costs import cheapest_threshold
from thetalab.tasks.threshold import VALIDATION_SCORES, Rule, Scored, TradeOff

FIXTURES = Path(__file__).parents[1] / "fixtures"


def customers(count, seed=0):
    """The rare class sorts first."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(count, 2)), columns=["a", "b"])
    frame["c"], frame["w"] = random.normal(size=count), random.integers(0, 4, count)
    leaves = 2 * frame.a + random.logistic(size=count) > 2.5
    return frame.assign(y=np.where(leaves, "Churned", "Stayed"))


def paid(flagged, is_it, miss, weight=None):
    return np.average(np.where(is_it, miss * ~flagged, flagged), weights=weight)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cost")
    customers(200, seed=1).to_csv(folder / "test.csv", index=False)
    data = {"weight": "w", "test_path": str(folder / "test.csv")}
    return thetalab.train(
        customers(400), target="y", data=data, threshold="cost:5", out=str(folder / "run")
    )


@pytest.mark.parametrize("miss", [0.25, 5])
def test_many_rows_give_the_bayes_threshold_however_the_score_is_bent(miss):
    random = np.random.default_rng(0)
    odds = 2 * random.normal(size=20_000)
    is_it, ones = random.random(20_000) < expit(odds), np.ones(20_000)
    for bend, is_probability in [
        (expit, True),
        (lambda z: expit(3 * z + 1), True),
        (lambda z: z / 50 + 7, False),
        (np.exp, False),  # which no sigmoid fits
    ]:
        flagged = bend(odds) > cheapest_threshold(bend(odds), is_it, ones, miss, is_probability)
        assert np.mean(flagged != (odds > -np.log(miss))) < 0.03


def test_few_rows_cost_less_than_their_own_cheapest_threshold():
    random, own, plain = np.random.default_rng(0), [], []
    new = expit(1.5 * random.normal(size=5000) - 2)

    def expected(threshold):
        return np.where(new > threshold, 1 - new, 5 * new).mean()

    for _ in range(40):
        is_it = random.random(40) < (p := random.choice(new, 40))
        own.append(expected(cheapest_threshold(p, is_it, np.ones(40), 5, True)))
        plain.append(expected(min(p, key=lambda cut: paid(p > cut, is_it, 5))))
    assert np.mean(own) - expected(1 / 6) < (np.mean(plain) - expected(1 / 6)) / 4


def test_weights_and_the_class_aimed_at_are_other_ways_to_state_a_cost():
    random = np.random.default_rng(0)
    p = random.random(20_000)
    scores, y = np.column_stack([1 - p, p]), (random.random(20_000) < p).astype(int)
    assert Rule(miss=1).threshold(scores, y, 1 + 3.0 * y, 1) == pytest.approx(0.2, abs=0.02)
    assert Rule(miss=4).threshold(scores, y, None, 0) == pytest.approx(0.2, abs=0.02)
    assert Rule(miss=4, aim=0).threshold(scores, y, None, 1) == pytest.approx(0.8, abs=0.02)
    few = [Rule(miss=4).threshold(scores[:30], y[:30], np.full(30, w), 1) for w in (1e-3, 1e3)]
    assert few[0] == pytest.approx(few[1])


@pytest.mark.parametrize(("miss", "is_flagged"), [(2, False), (20, True)])
def test_a_score_that_says_nothing_flags_everyone_or_no_one(miss, is_flagged):
    is_it = np.arange(100) < 10
    assert (cheapest_threshold(np.zeros(100), is_it, np.ones(100), miss, False) < 0) == is_flagged


def test_lift_counts_weights_and_shares_out_ties():
    scores, is_it = np.array([3, 2, 2, 1.0]), np.array([True, True, False, False])
    table = pd.DataFrame(TradeOff.of(scores, is_it, np.array([5, 5, 15, 75.0])).lift())
    np.testing.assert_allclose(table.top, [0.01, 0.05, 0.1, 0.2, 0.5])
    np.testing.assert_allclose(table.recall, [0.1, 0.5, 0.625, 0.875, 1])
    np.testing.assert_allclose(table.precision, [1, 1, 0.625, 0.4375, 0.2])
    np.testing.assert_allclose(table.lift, [10, 10, 6.25, 4.375, 2])


def test_a_run_reports_its_cost_and_lift_on_the_test_rows(run):
    test, result = customers(200, seed=1), run.result
    is_it, columns = (test.y == "Churned").to_numpy(), run.outputs(test)
    flagged = columns["prediction"] == "Churned"
    choices = {"cost": flagged, "cost_flag_all": is_it | True, "cost_flag_none": is_it & False}
    for name, said in choices.items():
        assert result["metrics"]["test"][name] == pytest.approx(paid(said, is_it, 5, test.w))
    assert result["comparison"]["error"] == pytest.approx(result["metrics"]["test"]["cost"])
    assert result["verdict"] == "better"

    ranked = np.repeat(is_it, test.w)[np.argsort(-np.repeat(columns["p_Churned"], test.w))]
    for row in result["lift"]["table"]:
        top = ranked[: round(row["top"] * len(ranked))]
        assert row["recall"] == pytest.approx(top.sum() / ranked.sum(), abs=0.5 / ranked.sum())
    page = html.unescape((run.folder / "report.html").read_text(encoding="utf-8"))
    assert "share of all 'Churned'" in page and "A missed 'Churned' costs 5" in page


def test_another_threshold_needs_no_fit_and_ignores_the_rows_being_scored(run):
    new, own = customers(300, seed=2), run.pipeline.threshold
    p, is_it = run.outputs(new)["p_Churned"], (new.y == "Churned").to_numpy()
    assert run.with_threshold("cost:5").pipeline.threshold == own
    assert ((run.predict(new, threshold=0.7) == "Churned") == (p > 0.7)).all()
    assert run.evaluate(new, threshold=0.7)["cost"] == pytest.approx(paid(p > 0.7, is_it, 5, new.w))
    dearer = run.with_threshold("cost:20")
    cut = dearer.pipeline.threshold
    assert cut < own == run.pipeline.threshold
    expected = pytest.approx(paid(p > cut, is_it, 20, new.w))
    assert run.evaluate(new, threshold="cost:20")["cost"] == expected
    assert dearer.evaluate(new)["cost"] == expected

    scores, y, weight = Scored.load(run.folder)
    precision, recall, _ = metrics.precision_recall_curve(
        y == 0, scores[:, 0], sample_weight=weight
    )
    said = scores[:, 0] > run.with_threshold("f1").pipeline.threshold
    best = np.max(2 * precision * recall / (precision + recall).clip(min=1e-12))
    assert metrics.f1_score(y == 0, said, sample_weight=weight) == pytest.approx(best)


def test_the_commands_take_a_threshold(run, cli):
    (new := customers(100, seed=2)).to_csv("new.csv", index=False)
    given = f"run={run.folder} data.path=new.csv threshold=recall:0.99"
    assert "'Churned' is predicted where" in cli(f"predict {given} out=p.csv").out
    said = pd.read_csv("p.csv").prediction
    assert (said == run.predict(new, threshold="recall:0.99")).all()
    assert (said != run.predict(new)).any()
    assert "cost_flag_none" in cli(f"evaluate {given} data.stream=true").out


@pytest.mark.parametrize("given", ["cost", "cost:0", "cost:-1", "cost:5:Left", 1.5, True])
def test_a_bad_threshold_is_refused(run, given):
    with pytest.raises(UserError, match="threshold"):
        run.with_threshold(given)


def test_a_run_says_what_it_lacks(run, tmp_path):
    old = thetalab.load(FIXTURES / "format-2" / "threshold")
    assert old.with_threshold(0.25).pipeline.threshold == 0.25
    with pytest.raises(UserError, match=f"lacks {VALIDATION_SCORES}"):
        old.with_threshold("cost:5")
    with pytest.raises(UserError, match="two classes"):
        thetalab.load(FIXTURES / "format-2" / "linear").with_threshold(0.5)
    old.folder = tmp_path
    (tmp_path / VALIDATION_SCORES).write_bytes((run.folder / VALIDATION_SCORES).read_bytes()[:99])
    with pytest.raises(UserError, match="damaged"):
        old.with_threshold("f1")


@pytest.mark.slow
def test_the_test_rows_do_not_move_the_threshold(run, tmp_path):
    customers(200, seed=1).assign(y=lambda f: f.y.to_numpy()[::-1]).to_csv(tmp_path / "t.csv")
    data = {"weight": "w", "test_path": str(tmp_path / "t.csv")}
    other = thetalab.train(
        customers(400), target="y", data=data, threshold="cost:5", out=str(tmp_path / "run")
    )
    assert other.pipeline.threshold == run.pipeline.threshold
    assert other.result["verdict"] != "better"


@pytest.mark.slow
def test_select_goes_by_cost_and_a_refit_keeps_the_choice(cli):
    customers(400).to_csv("c.csv", index=False)
    line = "data.path=c.csv data.target=y model=svm model.C=0.1,1 threshold=cost:5 refit=true"
    done = cli(f"select {line} out=run")
    assert "mean cost at 5 for a missed 'Churned'" in done.out
    assert done.result["lift"]["part"] == "test" and "cost" in done.result["metrics"]["test"]
    again = thetalab.load("run").with_threshold("cost:5")
    assert again.pipeline.threshold == done.result["threshold"] < 0


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 3])
def test_an_svm_scores_as_scikit_learn_does(cli, n_classes):
    frame = customers(200).drop(columns="w")
    if n_classes == 3:
        frame.loc[frame.b > 0.7, "y"] = "Upgraded"
    x, data = frame.drop(columns="y"), {"split": [1, 0, 0]}
    run = thetalab.train(frame, "features.scale=none", target="y", model="svm", data=data)
    expected = svm.SVC(kernel="linear", tol=1e-8).fit(x, frame.y).decision_function(x)
    found = pd.DataFrame(run.outputs(x))
    np.testing.assert_allclose(
        found.score, -expected if n_classes == 2 else expected.max(1), 0, 0.02
    )
    if n_classes == 3:
        np.testing.assert_allclose(found.filter(like="score_"), expected, atol=0.02)
