import sys

import torch

from thetalab.models import Linear
from thetalab.optim import Rows
from thetalab.training import plan
from thetalab.training.fit import fit

PLUGIN = """
from lightning.pytorch.callbacks import LambdaCallback

ended = []

def make():
    number = len(ended)
    return LambdaCallback(on_train_end=lambda *_: ended.append(number))
"""


def fit_a_line():
    fit(Linear(1), Rows.of(torch.tensor([[0.0], [1.0]]), [1.0, 3.0]), device="cpu")


def test_a_plugin_installed_between_fits_makes_a_callback_for_each(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    fit_a_line()
    (tmp_path / "late_plugin.py").write_text(PLUGIN)
    (about := tmp_path / "late_plugin-1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Name: late_plugin\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text(
        "[lightning.pytorch.callbacks_factory]\nlate = late_plugin:make\n"
    )
    fit_a_line()
    fit_a_line()
    assert sys.modules.pop("late_plugin").ended == [0, 1]


def test_packages_are_searched_once_for_several_fits(tmp_path, monkeypatch):
    fit_a_line()  # for its imports
    searches = []
    monkeypatch.setattr(plan, "entry_points", lambda group: searches.append(group) or [])
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    fit_a_line()
    fit_a_line()
    assert searches == ["lightning.pytorch.callbacks_factory"]
