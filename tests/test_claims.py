"""The quick part of `scripts/benchmark claims`: runs, held against rows that they never had."""

from dataclasses import replace

import pytest

from benchmarks.claim_cases import generated_cases, real_cases
from benchmarks.claims import check

CASES = {case.name: case for case in generated_cases()}
QUICK = {"noise, each row five times": "mlp", "months: growth, December peaks": "mlp"}


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("thetalab.cli.train.write_report", lambda *_: None)


def plain_model(case):
    return "logistic" if case.has_classes else "linear"


@pytest.mark.parametrize("name", [n for n, case in CASES.items() if n in QUICK or not case.season])
def test_generated_cases(name):
    found = check(CASES[name], QUICK.get(name) or plain_model(CASES[name]))
    assert not found.failures, found


def test_new_rows_that_differ_belie_the_claims():
    case = CASES["errors that grow"]
    found = check(replace(case, new=case.new.assign(y=2 * case.new.y)), "linear")
    assert {"Score", "Coverage", "By fifths"} <= {*found.failures}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "model"),
    [("diamond", "linear"), ("diamond", "mlp"), ("parkinsons", "linear"), ("airline", "mlp")],
)
def test_real_tables(reference_data, name, model):
    found = check(next(case for case in real_cases(reference_data) if case.name == name), model)
    assert not found.failures, found
