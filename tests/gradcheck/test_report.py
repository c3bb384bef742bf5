import pickle

import pytest
import torch
from gradcheck.planted import Network, one_entry, rows, scaled
from torch import nn

from thetalab.errors import UserError
from thetalab.gradcheck import check


def test_text_shows_the_worst_coordinate_with_both_values():
    model = nn.ParameterDict({"w": torch.ones(2, 3), "v": torch.zeros(2)})
    report = check(model, lambda m: 2 * one_entry(1.5)(m["w"]).sum() + m["v"].relu().sum())
    headline, method, _, header, *lines = str(report).splitlines()
    table = {line.split()[0]: " ".join(line.split()[1:]) for line in lines[:2]}
    assert headline == "Gradient check FAILED for w: largest error 3.3e-01, tolerance 1e-05."
    assert method.startswith("Every coordinate (8)")
    assert header.split()[-2:] == ["autograd", "differences"]
    assert table["w"] == "2x3 FAILED 6/6 1 0 3.3e-01 [1, 2] +3.0000000e+00 +2.0000000e+00"
    assert table["v"].startswith("2 ok 2/2 0 2 ")
    assert report.kinks == 2 and not report
    assert str(pickle.loads(pickle.dumps(report))) == str(report)


def test_curves_make_a_v_or_level_off(tmp_path):
    report = check(Network({"w2": scaled(1.0005)}), Network.cost, *rows())
    errors = {curve.label.split()[0]: curve.errors for curve in report.curves}
    assert min(errors["w1"]) < 1e-9 < 1e-6 < min(errors["w1"][0], errors["w1"][-1])
    assert errors["w2"][6:9] == pytest.approx([5e-4] * 3, rel=0.01)
    report.save_plot(tmp_path / "new" / "epsilon.png")
    assert (tmp_path / "new" / "epsilon.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(UserError, match="Cannot save"):
        report.save_plot(tmp_path / "epsilon.unknown")


def test_names_stay_text(tmp_path):
    model = nn.ParameterDict({"$\\bad{$": torch.ones(1), "\x1b[2J": torch.ones(1)})
    assert "\x1b" not in str(check(model, lambda m: sum(m.values()).sum()))
    del model["\x1b[2J"]
    check(model, lambda m: sum(m.values()).sum()).save_plot(tmp_path / "epsilon.svg")
    assert "$\\bad{$" in (tmp_path / "epsilon.svg").read_text(encoding="utf-8")


def test_empty_report_can_be_drawn(tmp_path):
    check(nn.Tanh(), lambda m: torch.ones(())).save_plot(tmp_path / "epsilon.svg")
    assert "Nothing could be compared" in (tmp_path / "epsilon.svg").read_text(encoding="utf-8")
