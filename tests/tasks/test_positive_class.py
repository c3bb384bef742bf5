"""Which of two classes the metrics and thresholds are about, and what class weights leave alone."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import thetalab
from thetalab.data import DataOptions, load_dataset
from thetalab.errors import UserError

CHURN = "data.path=churn.csv data.target=y"


@pytest.fixture
def churn(tmp_path):
    """The rare class sorts first."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(1000, 3)), columns=["a", "b", "c"])
    frame["y"] = np.where(2 * frame.a + random.logistic(size=1000) > 3.2, "Churned", "Stayed")
    frame.to_csv(tmp_path / "churn.csv", index=False)
    return frame


def positive_of(tmp_path, labels, **options):
    pd.DataFrame({"x": np.arange(len(labels)) % 7, "y": labels}).to_csv(tmp_path / "t.csv")
    encoder = load_dataset(
        DataOptions(path=tmp_path / "t.csv", target="y", **options), "class"
    ).encoder
    return encoder.classes[encoder.positive]


@pytest.mark.parametrize(
    ("common", "rare", "named", "expected"),
    [
        ("Stayed", "Churned", None, "Churned"),
        ("benign", "malignant", None, "malignant"),
        (4, 2, None, 2),
        (1, 0, None, 1),
        (1, -1, None, 1),
        (True, False, None, "True"),
        ("Yes", "No", None, "Yes"),
        ("Y", "N", None, "Y"),
        ("SPAM", "wanted", None, "SPAM"),
        ("Stayed", "Churned", "stayed", "Stayed"),
        (1, 0, 0, 0),
        ("yes", "no", False, "no"),
        ("Stayed", "Churned", "(last)", "Stayed"),
    ],
)
def test_it_is_named_or_means_yes_or_is_the_rarer(tmp_path, common, rare, named, expected):
    assert positive_of(tmp_path, [common] * 30 + [rare] * 10, positive=named) == expected


def test_the_rarer_is_counted_over_all_rows_and_not_the_training_rows(tmp_path):
    pd.DataFrame({"t": range(50), "y": [*"ab" * 10, *"a" * 10, *"b" * 20]}).to_csv(
        tmp_path / "t.csv"
    )
    options = DataOptions(path=tmp_path / "t.csv", target="y", time="t", features=["t"])
    assert load_dataset(options, "class").encoder.positive == 0


@pytest.mark.parametrize(("labels", "cause"), [("ab", "Unknown class"), ("abz", "two classes")])
def test_a_class_that_cannot_be_positive_is_refused(tmp_path, labels, cause):
    with pytest.raises(UserError, match=cause):
        positive_of(tmp_path, [*labels] * 20, positive="z")


@pytest.mark.parametrize("option", ["threshold=0.2", "model.threshold=0.2"])
def test_metrics_and_a_threshold_are_about_it(cli, churn, option):
    done = cli(f"train {CHURN} {option} data.positive=Churned out=run")
    assert done.result["positive"] == "Churned"
    assert "positive class is 'Churned'" in done.out
    assert "take Churned as the positive class" in Path("run/report.html").read_text("utf-8")
    run = thetalab.load("run")
    assert run.classes_.tolist() == ["Churned", "Stayed"]
    p, said = run.predict_proba(churn)[:, 0], run.predict(churn)
    assert ((p > 0.2) == (said == "Churned")).all()
    expected = metrics.precision_recall_fscore_support(churn.y, said, labels=["Churned"])[:3]
    cli("evaluate run=run data.path=churn.csv data.stream=true out=streamed.json")
    for found in (run.evaluate(churn), json.loads(Path("streamed.json").read_text())):
        assert [found[n] for n in ("precision", "recall", "f1")] == pytest.approx(
            np.ravel(expected)
        )


@pytest.mark.parametrize(
    "option",
    ["threshold=0.3", "model.threshold=0.3", "threshold=precision:0.5", "model=svm threshold=1"],
)
def test_a_threshold_that_could_be_about_either_class_is_refused(cli, churn, option):
    assert "data.positive=Churned" in cli(f"train {CHURN} {option}", status=1).err


def test_rules_aim_at_it_unless_they_name_the_other(cli, churn):
    f1 = cli(f"train {CHURN} model=svm model.kernel=linear threshold=f1 out=a").result
    val = churn.iloc[
        load_dataset(DataOptions(path="churn.csv", target="y"), "class").parts["val"].rows
    ]
    pipeline = thetalab.load("a").pipeline
    margins = pipeline.apply("scores", val[["a", "b", "c"]].to_numpy())[:, 0]
    precision, recall, _ = metrics.precision_recall_curve(val.y == "Churned", margins)
    best = (2 * precision * recall / (precision + recall + 1e-300)).max()
    assert f1["metrics"]["val"]["f1"] == pytest.approx(best)
    cli(f"train {CHURN} threshold=recall:0.7:Stayed out=b")
    said = thetalab.load("b").predict(val)
    assert 0.7 <= metrics.recall_score(val.y, said, pos_label="Stayed") < 0.9


def test_select_ranks_by_the_metric_that_the_run_names(cli, churn):
    for named, metric in (("null", "f1"), ("Stayed", "balanced_accuracy")):
        result = cli(f"select {CHURN} model.l2=1,30 data.positive={named} out={metric}").result
        chosen = json.loads(Path(metric, "selection.json").read_bytes())["candidates"][0]
        assert result["default_metric"] == metric
        assert chosen["val_error"] == pytest.approx(1 - result["metrics"]["val"][metric])


def test_class_weights_change_the_fit_and_no_score(cli, churn):
    done = cli(f"train {CHURN} data.class_weight=balanced data.split=[1,0,0] out=run")
    assert done.result["metrics"]["train"] == pytest.approx(thetalab.load("run").evaluate(churn))
    shares = churn.y.value_counts(normalize=True)
    constant = done.result["baselines"]["constant"]["train"]
    assert constant["log_loss"] == pytest.approx(-shares @ np.log(shares))
    assert constant["accuracy"] == pytest.approx(shares.max())
    assert "data.class_weight moves the decision" in done.out
