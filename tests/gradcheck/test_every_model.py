"""The gradient-check suite: every example of every model under conf/model, on each device."""

import copy
from pathlib import Path

import pytest
import torch
import yaml

from thetalab.gradcheck import check_model
from thetalab.models import Ensemble, Model, model_class
from thetalab.models.blend import Blend
from thetalab.models.mixture import Mixture

pytestmark = pytest.mark.gradcheck

FILES = sorted((Path(__file__).parents[2] / "conf" / "model").rglob("*.yaml"))
CONFIGS = [yaml.safe_load(file.read_text(encoding="utf-8")) for file in FILES]


def examples(name):
    try:
        return list(model_class(name).examples())
    except NotImplementedError:
        return []


CASES = [
    pytest.param(example, id=f"{name}: {label}")
    for name in sorted({config["name"] for config in CONFIGS})
    for label, *example in examples(name)
] + [
    pytest.param(example, id=f"{part.__name__}: {label}")
    for part in (Ensemble, Blend)
    for label, *example in part.examples()
]
CASES += [pytest.param(example, id=f"mixture: {label}") for label, *example in Mixture.examples()]


def test_models_are_found():
    assert {"linear", "logistic", "mlp"} <= {config["name"] for config in CONFIGS}


@pytest.mark.parametrize("config", CONFIGS, ids=[file.stem for file in FILES])
def test_model_has_examples_of_its_own(config):
    models = [model for _, model, _, _ in examples(config["name"])]
    assert models, f"{config['name']} needs a classmethod examples()"
    assert all(type(model) is model_class(config["name"]) for model in models)
    if "l2" in config:
        assert {bool(model.penalty() > 0) for model in models} == {False, True}


@pytest.mark.parametrize("example", CASES)
def test_gradient(example, device):
    model, x, y = copy.deepcopy(example)
    where = "cuda" if device == "gpu" else "cpu"
    weight = torch.arange(len(x), device=where) % 3 / 1.7
    report = check_model(
        model.to(where), x.to(device=where), None if y is None else y.to(where), weight
    )
    assert report.passed and not report.unresolved, report
    assert report.witness is not None or type(model).hand_gradient is Model.hand_gradient
