"""Every public name says how to call it, and every example in the package runs."""

import doctest
import inspect
import re
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
import torch

from thetalab.estimators.base import Estimator
from thetalab.runs import Run

ROOT = Path(__file__).parents[1]
PACKAGES = ["", ".models", ".optim", ".gradcheck", ".course", ".course.plots"]
#: Examples that make a whole run, search or draw.
SLOW = r"\.(cli|runs|report|course\.plots|methods\.auto|methods\.cnn)\."


def exported(package):
    module = import_module(package)
    return [getattr(module, name) for name in module.__all__]


def named_in(pages, pattern):
    text = "\n".join(page.read_text("utf-8") for page in pages)
    return re.findall(pattern, text, re.MULTILINE)


def by_path(things):
    """Classes and functions, by where they are defined."""
    return {f"{t.__module__}.{t.__qualname__}": t for t in things if not inspect.ismodule(t)}


def public_names():
    """What the packages export, and what the manual imports."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    imports = named_in(pages, r"^ *from (thetalab[\w.]*) import ([\w, ]+)$")
    shown = [resolve_name(f"{m}.{n.strip()}") for m, names in imports for n in names.split(",")]
    return by_path([Run, *shown, *(t for p in PACKAGES for t in exported(f"thetalab{p}"))])


def referenced_names():
    paths = named_in(ROOT.glob("docs/reference/*.md"), r"^::: (\S+)")
    things = map(resolve_name, paths)
    return by_path(
        t for one in things for t in (exported(one.__name__) if inspect.ismodule(one) else [one])
    )


def all_examples():
    for file in sorted((ROOT / "src/thetalab").rglob("*.py")):
        if ">>> " in file.read_text("utf-8"):
            parts = file.relative_to(ROOT / "src").with_suffix("").parts
            module = import_module(".".join(parts).removesuffix(".__init__"))
            # An example may take for granted only torch, np, and the public names beside it.
            own = {n: t for n, t in vars(module).items() if f"{module.__name__}.{n}" in DOCUMENTED}
            for test in doctest.DocTestFinder().find(module, globs=own):
                test.globs |= {"torch": torch, "np": np}
                marks = [pytest.mark.slow] if re.search(SLOW, test.name) else []
                if test.examples:
                    yield pytest.param(test, id=test.name, marks=marks)


PUBLIC, REFERENCED = public_names(), referenced_names()
DOCUMENTED = PUBLIC | REFERENCED
ESTIMATORS = [t for t in exported("thetalab") if inspect.isclass(t) and issubclass(t, Estimator)]


def unexplained(thing, text):
    """The arguments that have no entry of their own, and that no sentence names."""
    prose = re.split(r"^Examples?:", text, flags=re.MULTILINE)[0]
    return [
        name
        for name in inspect.signature(thing).parameters
        if name not in ("self", "more")  # the second is what a subclass of Descent passes up
        and not re.search(rf"^ +\**{name}( \(.*\))?: |`\**{name}`", prose, re.MULTILINE)
        and not (name in ("X", "y") and re.search(rf"\b{name}\b", prose))
    ]


def test_the_reference_has_every_public_name():
    assert sorted(PUBLIC.keys() - REFERENCED.keys()) == []


@pytest.mark.parametrize("path", sorted(DOCUMENTED))
def test_a_public_name_gives_its_arguments_and_an_example(path):
    thing = DOCUMENTED[path]
    text = inspect.cleandoc(thing.__doc__ or "")  # its own, not an inherited one
    assert ">>> " in text
    if thing in ESTIMATORS:
        assert "thetalab.estimators.base.Estimator" in text
        text = inspect.getdoc(Estimator).partition("Examples:")[0] + text
    assert unexplained(thing, text) == []


@pytest.mark.parametrize("cls", [*ESTIMATORS, Run])
def test_methods_give_their_arguments(cls):
    for_commands = ("counted_outputs", "explainer", "held_out_errors")
    methods = {
        name: inspect.unwrap(method)
        for name, method in inspect.getmembers(cls, inspect.isfunction)
        if method.__module__.startswith("thetalab") and name[0] != "_" and name not in for_commands
    }
    assert methods.keys() & {"predict", "transform"}
    lacking = {
        name: unexplained(m, inspect.cleandoc(m.__doc__ or "")) for name, m in methods.items()
    }
    assert {name: arguments for name, arguments in lacking.items() if arguments} == {}


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("test", list(all_examples()))
def test_an_example_gives_what_it_shows(test, tmp_path, monkeypatch, seeded_torch):
    monkeypatch.chdir(tmp_path)
    report = []
    outcome = doctest.DocTestRunner(verbose=False).run(test, out=report.append, clear_globs=False)
    assert not outcome.failed, "".join(report)

    for estimator in (value for value in test.globs.values() if isinstance(value, Estimator)):
        text = type(estimator).__doc__ + Estimator.__doc__
        fitted = [name for name in dir(estimator) if name[0] != "_" and name[-1] == "_"]
        assert [name for name in fitted if f" {name}: " not in text] == []
