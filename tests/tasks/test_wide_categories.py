"""A long table's one-hot block is kept sparse, which must change no model's answers."""

import numpy as np
import pandas as pd
import pytest

import thetalab
from thetalab.data import fitting


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("linear", ["features.degree=2", "features.transform=auto"]),
        ("pca", ["model.n_components=2"]),
        ("anomaly", []),
        ("kmeans", []),
    ],
)
def test_sparse_storage_changes_no_answer(model, options, tmp_path, monkeypatch):
    random, m = np.random.default_rng(0), 1500
    frame = pd.DataFrame(
        {
            "price": random.lognormal(0, 2, m),
            "weight": random.normal(2000, 5, m),
            "shop": [f"shop {k}" for k in random.permutation(m) % 120],
        }
    )
    if model == "linear":
        frame["y"] = np.log(frame.price) * (frame.weight - 2000)

    def answers(most):
        monkeypatch.setattr(fitting, "DENSE_VALUES", most)
        run = thetalab.train(frame, *options, model=model, out=tmp_path / str(most))
        assert run.pipeline.encoder.is_sparse == (most == 0)
        return run.pipeline.features.names(run.pipeline.encoder.feature_names), run.outputs(frame)

    (names, found), (dense_names, expected) = answers(0), answers(10**9)
    assert names == dense_names
    pd.testing.assert_frame_equal(pd.DataFrame(found), pd.DataFrame(expected), atol=1e-3)
