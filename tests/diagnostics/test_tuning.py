"""Each method states what is tried on it, and a user's model gets what its options allow."""

import numpy as np
import pandas as pd
import pytest

from thetalab.diagnostics.study import Study
from thetalab.diagnostics.tuning import COURSE_L2, tuning_of, tunings
from thetalab.models import MLP, AffineModel, register


@register("tuned_absolute")
class Absolute(AffineModel):
    tasks = ("regression",)

    def __init__(self, n_features, n_classes=None, *, l2=0.0):
        super().__init__(n_features, n_classes, n_outputs=1, l2=l2)


@register("tuned_network")
class Network(MLP):
    pass


@pytest.mark.parametrize(
    ("changes", "keys", "grid"),
    [
        ({"model": "tuned_absolute"}, ["l2"], ["l2"]),
        ({"model": "tuned_network"}, ["l2", "hidden_layer_sizes"], ["l2"]),
        ({"model": "svm", "model.kernel": "gaussian"}, ["C", "sigma"], ["C", "sigma"]),
    ],
)
def test_knobs_and_the_default_grid(job_on, changes, keys, grid):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    study = Study(job := job_on(frame.assign(y=np.arange(40) % 2), changes))
    pipeline, rows = study.task_of(job).start(job, study.fold(study.given_split()).dataset)
    pipeline.model.place(rows.x).prepare(rows.x, rows.y, None)
    tuning = tuning_of(job)
    found = [hyperparameter.key for hyperparameter in tuning.hyperparameters(study, pipeline)]
    bins = ["features.bins"] * isinstance(pipeline.model, AffineModel)
    assert found == [*(f"model.{key}" for key in keys), "features.degree", *bins]
    assert list(tuning.default_grid(study)) == [f"model.{key}" for key in grid]
    assert tuning.default_grid(study).get("model.l2", COURSE_L2) == COURSE_L2
    probes = {name for method in tunings() for name, _ in method.probes(study)}
    assert probes == {"Polynomial terms", "A Gaussian SVM" if study.classes else "A network"}
