import gc
import subprocess
import sys

import pytest

from thetalab.imports import import_large


def test_the_collector_rests_during_an_import_and_is_left_as_it_was(tmp_path, monkeypatch):
    (tmp_path / "watching.py").write_text("import gc\nraise KeyError(gc.isenabled())")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(gc, "get_freeze_count", lambda: 0)
    monkeypatch.setattr(gc, "freeze", lambda: None)  # the suite has frozen objects of its own
    monkeypatch.setattr(gc, "unfreeze", lambda: None)
    with pytest.raises(KeyError, match="False"):
        import_large("watching")
    assert gc.isenabled()


@pytest.mark.slow
def test_lightning_comes_quietly_and_with_triton_only_for_a_gpu():
    code = """
import gc, importlib.util, sys, torch
from thetalab.imports import import_lightning
is_installed = bool(importlib.util.find_spec("triton"))
import_lightning()
assert "lightning" in sys.modules and gc.isenabled() and not gc.get_freeze_count()
assert ("triton" in sys.modules) == (is_installed and torch.accelerator.is_available())
assert bool(importlib.util.find_spec("triton")) == is_installed
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
