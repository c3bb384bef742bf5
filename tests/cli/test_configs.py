"""Every YAML file names something that exists, with the defaults that Python has."""

from pathlib import Path

import pytest
from omegaconf import OmegaConf

import thetalab
from thetalab.models import model_arguments, model_class, model_options

CONF = Path(__file__).parents[2] / "conf"


def plain(options):
    return {key: list(v) if isinstance(v, tuple) else v for key, v in options.items()}


@pytest.mark.parametrize("path", sorted(CONF.glob("model/*.yaml")), ids=lambda path: path.stem)
def test_a_models_file_lists_its_defaults(path):
    given = OmegaConf.to_container(OmegaConf.load(path))
    name = given.pop("name")
    assert name == path.stem
    for key, value in given.items():  # a group whose options are all null is itself not given
        given[key] = None if isinstance(value, dict) and {*value.values()} == {None} else value
    # Left out, as in an earlier run or in Python, n_components means one Gaussian.
    own = {"n_components": "auto"} if name == "anomaly" else {}
    assert given == plain(model_options(name, own))
    for optimizer in model_class(name).optimizers:
        assert (CONF / "optimizer" / f"{optimizer}.yaml").exists()


@pytest.mark.parametrize("name", ["LinearRegression", "LogisticRegression", "MLPRegressor"])
def test_an_estimator_has_its_models_defaults(name):
    estimator = getattr(thetalab, name)()
    assert model_arguments(estimator.model_name, {}).items() <= estimator.get_params().items()
