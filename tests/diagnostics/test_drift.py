"""With data.time, the gap between training and later rows is drift or overfitting."""

import numpy as np
import pandas as pd
import pytest

from thetalab.diagnostics.diagnosis import DiagnoseOptions, diagnose
from thetalab.diagnostics.tuning import Tuning


@pytest.fixture(autouse=True)
def no_probes(monkeypatch):
    monkeypatch.setattr(Tuning, "has_features", False)


def dated(m, n, growth):
    """The first column's weight changes after the training rows."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(m, n))).add_prefix("x").assign(t=np.arange(m))
    late = frame.t >= 0.6 * m
    return frame.assign(y=frame.x0 * (2 + growth * late) + growth * late + random.normal(size=m))


def test_later_rows_that_differ_are_drift(job_on):
    frame = dated(500, 2, growth=3)
    found = diagnose(job_on(frame, {"model": "linear"}, time="t"), DiagnoseOptions(repeats=2))
    assert found.verdict == "drift"
    assert "overfits" not in " ".join(found.reasons)
    assert found.evidence.same_period_error == pytest.approx(1, abs=0.2)
    constant = np.mean((frame.y[300:400] - frame.y[:300].mean()) ** 2) ** 0.5
    assert found.evidence.constant_error == pytest.approx(constant, rel=0.01)


def test_too_many_columns_still_overfit(job_on):
    job = job_on(dated(150, 60, growth=0), {"model": "linear"}, time="t")
    found = diagnose(job, DiagnoseOptions(repeats=3))
    assert found.verdict == "high_variance"
    assert "drift" not in " ".join(found.reasons)
