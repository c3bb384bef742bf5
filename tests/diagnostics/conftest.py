import numpy as np
import pandas as pd
import pytest

from thetalab.data import DataOptions
from thetalab.diagnostics.changes import changed
from thetalab.tasks import Job


@pytest.fixture
def job_on(tmp_path):
    """A job on a data frame whose target is y."""

    def make(frame, changes, **data):
        frame.to_csv(path := tmp_path / "rows.csv", index=False)
        return changed(Job("", data=DataOptions(path=path, target="y", **data)), changes)

    return make


@pytest.fixture
def skewed(tmp_path):
    """skewed.csv, in which about one row in ten is fraud."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(1000, 2)), columns=["a", "b"])
    frame["y"] = np.where(2 * frame.a + random.logistic(size=1000) > 3.4, "yes", "no")
    frame.to_csv(tmp_path / "skewed.csv", index=False)
    return frame
