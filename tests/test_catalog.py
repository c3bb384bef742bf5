"""The table of methods agrees with the code and with conf/."""

import pkgutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import yaml

import thetalab
from thetalab.catalog import METHODS, modules_of
from thetalab.data.columns.base import _kinds
from thetalab.data.sources import Source
from thetalab.diagnostics.tuning import Tuning
from thetalab.errors import UserError
from thetalab.estimators.base import Estimator
from thetalab.models.registry import _models
from thetalab.optim.solver import _solvers
from thetalab.report.page import own_sections
from thetalab.tasks.task import _tasks

ROOT = Path(__file__).parents[1]
REGISTRIES = {
    "models": _models,
    "solvers": _solvers,
    "tasks": _tasks,
    "reports": own_sections,
    "columns": _kinds,
}


@pytest.fixture(scope="module", autouse=True)
def every_module():
    """Imports whatever could register a name, whether or not the table lists it."""
    for name in ("apps", "methods", "report", "tasks", "data.columns", "optim", "models"):
        package = import_module(f"thetalab.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)


def own(things):
    return {name: t.__module__ for name, t in things if t.__module__.startswith("thetalab.")}


def descendants(cls):
    return [found for child in cls.__subclasses__() for found in (child, *descendants(child))]


@pytest.mark.parametrize("part", REGISTRIES)
def test_the_table_says_where_each_name_is_registered(part):
    listed, found = modules_of(part), own(REGISTRIES[part]._found.items())
    assert listed.keys() == found.keys()
    for name, module in listed.items():  # a package may stand for the module that it imports
        is_inside = found[name].startswith(f"{module}.")
        assert found[name] == module or (is_inside and hasattr(sys.modules[module], "__path__"))


@pytest.mark.parametrize(("part", "base"), [("remedies", Tuning), ("sources", Source)])
def test_the_table_lists_every_subclass(part, base):
    assert modules_of(part) == own((cls.__name__, cls) for cls in descendants(base))


def test_thetalab_exports_every_estimator():
    leaves = [cls for cls in descendants(Estimator) if not own(enumerate(cls.__subclasses__()))]
    assert own((cls.__name__, cls) for cls in leaves).items() <= modules_of("estimators").items()
    for method in METHODS.values():
        for name in method.estimators:
            assert getattr(thetalab, name).__name__ == name and name in dir(thetalab)


def test_a_method_is_a_folder_and_its_entry_names_no_other():
    source = ROOT / "src" / "thetalab"
    folders = [*source.glob("methods/*/__init__.py"), *source.glob("apps/*/__init__.py")]
    assert {path.parent.name for path in folders} == set(METHODS)
    for name, method in METHODS.items():
        for module in (module for part in vars(method).values() for module in part.values()):
            assert module.startswith(("models.", f"methods.{name}.", f"apps.{name}."))


def test_all_that_a_model_or_a_config_asks_for_is_listed():
    for name in modules_of("models"):
        assert set(_models[name].tasks) <= modules_of("tasks").keys()
        assert set(_models[name].optimizers) <= modules_of("solvers").keys()
    for path in ROOT.glob("conf/model/*.yaml"):
        assert yaml.safe_load(path.read_text())["name"] in modules_of("models")


def test_a_misspelt_name_is_answered_from_the_table():
    with pytest.raises(UserError, match="normal_equation"):
        _solvers["normal_equations"]


def test_importing_thetalab_loads_no_library():
    program = "import sys, thetalab; dir(thetalab); exit(bool({'torch', 'numpy'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
