"""Each figure of a diagnosis, a selection, a descent or a sweep lands where its label says."""

from types import SimpleNamespace as Stub

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from thetalab.diagnostics.curves import Point
from thetalab.diagnostics.descent import Descent, Landscape, Route
from thetalab.diagnostics.mistakes import Group, OperatingPoint, WorstRow
from thetalab.diagnostics.ranking import Trial
from thetalab.diagnostics.remedies import Remedy
from thetalab.report import descent, diagnosis, leaderboard, selection
from thetalab.report.findings import findings, overall
from thetalab.report.page import Page
from thetalab.report.plots import save_online_plot
from thetalab.tasks.measures import Comparison
from thetalab.tasks.other_splits import OtherSplit


def by_title(sections):
    return {section.title: section for section in sections}


def lines(figure):
    return {line.get_label(): line.get_xydata().tolist() for line in figure.axes[0].lines}


def named_in_legend(figure):
    names = [text.get_text() for text in figure.legends[0].texts]
    return dict(zip(names, lines(figure).values(), strict=True))


def first_row(section):
    return dict(zip(section.table.header, section.table.rows[0], strict=True))


def test_a_diagnosis(monkeypatch):
    point = OperatingPoint("this model", 0.5, 1, 2 / 3)
    monkeypatch.setattr(diagnosis, "operating_points", lambda *_: [point])
    points = [Point(10, 1, 0, 8, 0), Point(20, 2, 0, 6, 0)]
    curve = Stub(
        points=lambda: points, trials=[10, 20], hyperparameter=Stub(symbol="λ", current=20)
    )
    found = Stub(
        measure=Stub(label="error", positive=0),
        remedies=[Remedy("Larger λ", "variance", 0.25, 0.01, 6, ["model.l2=3"])],
        advice="",
        repeats=2,
        learning_curve=points,
        validation_curves=[curve],
        evidence=Stub(reachable_error=3),
        study=Stub(
            pictures=lambda places: None,
            classes=["fraud", "honest"],
            encoder=Stub(image_shape=None),
        ),
        predictions=Stub(scores=np.array([0.9, 0.6, 0.3]), actual=np.array([0, 1, 0]), weight=None),
        worst_places=np.array([0]),
        worst_rows=[WorstRow(7, "fraud", "honest", {"sum": "12"})],
        groups=[Group("abroad", 40, 0.5, 0.1, 0.3)],
    )
    sections = by_title(diagnosis.sections(found))
    drawn = lines(*sections["Learning curve"].figures)
    assert (drawn["training"], drawn["validation"]) == ([[10, 1], [20, 2]], [[10, 8], [20, 6]])
    own, *_ = lines(*sections["Validation curves"].figures).values()
    assert own[0][0] == 1  # the dashed line stands at the second value
    remedy = first_row(sections["What to try next"])
    assert (remedy["gain"], remedy["±"], remedy[""]) == (0.25, 0.01, "clear")

    trade_off = sections["Precision and recall"]
    drawn = lines(*trade_off.figures)
    assert_allclose(next(iter(drawn.values())), [(0.5, 1), (0.5, 0.5), (1, 2 / 3)])
    assert drawn["this model"] == [[1, 0.5]] and first_row(trade_off)["precision"] == 0.5
    worst = first_row(sections["The worst validation rows"])
    assert worst == {"row": 7, "actual": "fraud", "predicted": "honest", "sum": "12"}
    group = first_row(sections["Where errors gather"])
    assert (group["error rate"], group["elsewhere"], group["% of all error"]) == (0.5, 0.1, 30)

    found.study.pictures = lambda places: (np.eye(4)[places], (2, 2))
    found.worst_places = np.array([1])
    (axes,) = by_title(diagnosis.sections(found))["The worst validation rows"].figures[0].axes
    assert axes.images[0].get_array().tolist() == [[0, 1], [0, 0]]


def test_a_selection():
    grid = {"C": [1, 2, 3], "sigma": [10, 20]}
    trials = [
        Stub(
            changes={"C": C, "sigma": sigma},
            failure=None,
            fell_short=False,
            train_error=1 / C,
            val_error=sigma + (C - 2) ** 2,
            val=Stub(uncertainty=lambda: 0.1),
        )
        for C in grid["C"]
        for sigma in grid["sigma"]
    ]
    trials.sort(key=lambda trial: trial.val_error)
    sections = by_title(selection.sections(Stub(grid=grid, trials=trials, measure=Stub(label="e"))))
    by_C, by_sigma = map(lines, sections["Errors"].figures)
    assert by_C["validation"] == [[0, 11], [1, 10], [2, 11]]
    assert by_sigma["training"] == [[0, 0.5], [1, 0.5]]
    axes = sections["Validation error over the grid"].figures[0].axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("sigma", "C")
    assert axes.images[0].get_array().tolist() == [[11, 21], [10, 20], [11, 21]]
    assert axes.lines[0].get_xydata().tolist() == [[0, 1]]
    best = first_row(sections["Candidates"])
    assert (best["C"], best["train e"], best["val e"]) == ("2", 0.5, 10)


def test_a_descent():
    found = [
        Descent("sgd", None, "converged", [9, 4, 1], [0, 0.5, 0.75]),
        Descent("adam", None, "max_iter", [9, 5], [0, 0.25]),
    ]
    grid = np.array([np.linspace(-3, 5, 21), np.linspace(-4, 0, 21)])

    def cost(bias, slope):
        return (bias - 1) ** 2 + 9 * (slope + 2) ** 2

    route = Route("sgd", np.array([(0, 0), (1, -2)]), diverged=False)
    bowl = Landscape(
        "none", ["1", "x"], grid, cost(*np.meshgrid(*grid)), np.array([1, -2]), [route]
    )
    sections = by_title(descent.sections(found, [bowl]))
    assert named_in_legend(*sections["Against passes"].figures)["sgd"] == [[0, 9], [1, 4], [2, 1]]
    assert named_in_legend(*sections["Against time"].figures)["adam"] == [[0, 9], [0.25, 5]]
    row = first_row(sections["Results"])
    assert (row["J"], row["passes"], row["seconds"]) == (1, 2, 0.75)
    (figure,) = sections["Paths"].figures
    rings = figure.axes[0].collections[0]
    assert_allclose(cost(*rings.get_paths()[5].vertices.T), rings.levels[5], rtol=0.01)
    assert [*lines(figure).values()] == [[[1, -2]], [[0, 0], [1, -2]], [[1, -2]]]


def test_a_leaderboard(tmp_path, monkeypatch):
    sections = {}
    monkeypatch.setattr(Page, "write", lambda _, path, made: sections.update(by_title(made)))
    (tmp_path / "metrics.csv").write_text("step,cost,val_loss\n1,8,5\n2,4,6\n")
    result = {"metrics": {"train": {"rmse": 1.0}, "val": {"rmse": 2.0}}, "data_sha256": ""}
    worse = {"metrics": {"val": {"rmse": 5.0}}}
    trials = [Trial(4, {"model.l2": "3"}, tmp_path, result)]
    trials += [Trial(5, {"model.l2": "1"}, tmp_path / "5", worse)]
    leaderboard.write_leaderboard(tmp_path / "leaderboard.html", trials, "rmse")
    (plot,) = sections["Score by option"].figures
    assert plot.axes[0].lines[0].get_xydata().tolist() == [[1, 5], [3, 2]]
    row = first_row(sections["Ranking"])
    assert (row["rank"], row["jobs"], row["train rmse"], row["val rmse"]) == (1, "4", 1, 2)
    assert named_in_legend(*sections["Cost"].figures) == {"[4] model.l2=3": [[1, 8], [2, 4]]}


def test_an_online_plot(tmp_path, monkeypatch):
    saved = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: saved.append(figure))
    save_online_plot(tmp_path / "online.png", [(100, 0.75), (200, 0.5)], [(100, 41), (200, 47)])
    cost, price = saved[0].axes
    assert cost.lines[0].get_xydata().tolist() == [[100, 0.75], [200, 0.5]]
    assert {line.get_label(): [*line.get_ydata()] for line in price.lines}["learned"] == [41, 47]


@pytest.mark.parametrize(("verdict", "tone"), [("better", "doubtful"), ("worse", "bad")])
def test_the_findings_give_each_splits_own_scores(verdict, tone):
    own = Comparison("better", "test", 50, "accuracy", 0.1, 0.01, "constant", 0.4)
    later = Comparison(verdict, "test", 50, "accuracy", 0.25, 0.01, "constant", 0.5)
    found = [*findings(own, [OtherSplit("day", "time", {}, later, True)], [])]
    assert "accuracy is 0.9, against 0.6" in found[0].text
    assert "accuracy is 0.75, against 0.5" in found[1].text
    assert overall(found) == tone
