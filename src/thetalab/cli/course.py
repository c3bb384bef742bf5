"""scripts/course: runs every course experiment, and prints computed against expected.

θ lists the intercept first. The course's squared error is half the mean, so it is RMSE² / 2.
"""

import argparse
import contextlib
import io
import json
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from thetalab.cli.launch import launch
from thetalab.cli.terminal import say, show
from thetalab.data import DataOptions, as_table, read_table
from thetalab.errors import UserError, counted
from thetalab.models import MLP, Linear, Logistic, Model
from thetalab.models.kernels import make_kernel
from thetalab.optim import Objective, Rows
from thetalab.report.tables import Grid
from thetalab.runs import load
from thetalab.runs.folder import new_folder

GATE_INPUTS = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])


@dataclass
class Answer:
    quantity: str
    computed: ArrayLike
    expected: ArrayLike
    #: How far the two may differ, given the digits that are known. None asks for at least as much.
    tolerance: float | None = 1e-6

    @property
    def agrees(self) -> bool:
        excess = np.asarray(self.computed, dtype=float) - np.asarray(self.expected)
        return bool(
            (excess >= 0 if self.tolerance is None else abs(excess) <= self.tolerance).all()
        )


class Outcome:
    def __init__(self, folder: Path, data: Path) -> None:
        self.folder, self.data, self.run = folder, data, load(folder, "cpu")

    def metric(self, part: str, name: str) -> float:
        return self.run.result["metrics"][part][name]

    def theta(self) -> np.ndarray:
        coefficients: Any = self.run.pipeline.coefficients()
        return coefficients[2][:, 0]

    def chosen(self) -> dict[str, Any]:
        return json.loads((self.folder / "selection.json").read_bytes())["best"]

    def at(self, model: Model, theta: ArrayLike, file: str, degree: int = 1) -> list[float]:
        """J and ∇J at θ, on the file's own numbers or, above degree 1, on the run's terms."""
        pipeline = self.run.pipeline
        part = pipeline.encoder.labelled(read_table(DataOptions(path=str(self.data / file))))[0]
        rows = pipeline.rows(part) if degree > 1 else Rows.of(part.x, part.y)
        objective = Objective(model.double(), rows)
        objective.theta = torch.tensor(np.roll(theta, -1), dtype=torch.float64)
        cost, gradient = objective.cost_and_gradient()
        return [cost, *np.roll(gradient.numpy(), 1)]


Answers = Callable[[Outcome], Iterator[Answer]]


@dataclass
class Exercise:
    name: str
    #: The course file that it reads, if it needs one.
    file: str | None
    answers: Answers


EXERCISES: list[Exercise] = []


def _exercise(file: str | None = None, name: str | None = None) -> Callable[[Answers], Answers]:
    def add(answers: Answers) -> Answers:
        EXERCISES.append(Exercise(name or answers.__name__, file, answers))
        return answers

    return add


@_exercise("ex1data1.txt")
def ex1(got: Outcome) -> Iterator[Answer]:
    yield Answer("J at (0, 0)", got.at(Linear(1), [0, 0], "ex1data1.txt")[0], 32.072734)
    yield Answer("J at (−1, 2)", got.at(Linear(1), [-1, 2], "ex1data1.txt")[0], 54.242455)
    yield Answer("θ after 1,500 steps", got.theta(), [-3.630291, 1.166362])


@_exercise("ex1data2.txt")
def ex1_multi(got: Outcome) -> Iterator[Answer]:
    yield Answer("θ", got.theta(), [89597.9095, 139.210674, -8738.01911], 1e-4)
    yield Answer("price of (1650, 3)", got.run.predict(np.array([[1650, 3]])), 293081.46, 0.01)


@_exercise("ex2data1.txt")
def ex2(got: Outcome) -> Iterator[Answer]:
    at_zero = got.at(Logistic(2, l2=0), [0, 0, 0], "ex2data1.txt")
    yield Answer("J and ∇J at 0", at_zero, [0.693147, -0.1, -12.009217, -11.262842])
    yield Answer("J at the optimum", got.run.result["objective"], 0.203498)
    yield Answer("θ", got.theta(), [-25.16133, 0.206232, 0.201472], 1e-5)
    yield Answer("p(45, 85)", got.run.predict_proba(np.array([[45, 85]]))[0, 1], 0.77629, 1e-5)
    yield Answer("training accuracy", got.metric("train", "accuracy"), 0.89)


@_exercise("ex2data2.txt")
def ex2_reg(got: Outcome) -> Iterator[Answer]:
    at_ones = got.at(Logistic(27, l2=10), np.ones(28), "ex2data2.txt", degree=6)
    yield Answer("J at ones, λ = 10", at_ones[0], 3.164509)
    yield Answer("J at the optimum", got.run.result["objective"], 0.529003)
    yield Answer("training accuracy", got.metric("train", "accuracy"), 0.8305, 1e-4)


@_exercise(name="ex4")
@_exercise(name="ex3")
def _digits(got: Outcome) -> Iterator[Answer]:
    """The bundled digits are not the course's, so there is a floor and no known answer."""
    yield Answer("training accuracy", got.metric("train", "accuracy"), 0.95, None)
    yield Answer("test accuracy", got.metric("test", "accuracy"), 0.93, None)


def _gate(bias: int, truth: list[int], got: Outcome) -> Iterator[Answer]:
    unit = Logistic(2).requires_grad_(False).double()
    unit.bias[:], unit.weight[:] = -bias, 20
    yield Answer(f"weights (−{bias}, 20, 20)", unit.predict(torch.tensor(GATE_INPUTS)), truth)
    yield Answer("learned", got.run.predict(GATE_INPUTS), truth)


_exercise(name="and")(partial(_gate, 30, [0, 0, 0, 1]))
_exercise(name="or")(partial(_gate, 10, [0, 1, 1, 1]))


@_exercise()
def xnor(got: Outcome) -> Iterator[Answer]:
    network = MLP(2, 2, hidden_layer_sizes=2, activation="sigmoid").requires_grad_(False).double()
    network.weights[0][:] = network.weights[1][:] = torch.tensor([[20, 20], [-20, -20]])
    network.biases[0][:] = torch.tensor([-30, 10])  # AND, NOR
    network.weights[1].neg_()
    network.biases[1][:] = torch.tensor([10, -10])  # NOR, OR
    yield Answer("OR of AND and NOR", network.predict(torch.tensor(GATE_INPUTS)), [1, 0, 0, 1])
    yield Answer("learned", got.run.predict(GATE_INPUTS), [1, 0, 0, 1])


@_exercise("ex5data1.mat")
def ex5(got: Outcome) -> Iterator[Answer]:
    at_ones = got.at(Linear(1, l2=1), [1, 1], "ex5data1.mat")
    yield Answer("J and ∇J at (1, 1)", at_ones, [303.993192, -15.303016, 598.250744])
    yield Answer("best λ", got.chosen()["model.l2"], 3)
    yield Answer("validation error", got.metric("val", "rmse") ** 2 / 2, 3.8322, 1e-4)
    yield Answer("test error", got.metric("test", "rmse") ** 2 / 2, 3.5720, 1e-4)


@_exercise("ex6data1.mat")
def ex6_linear(got: Outcome) -> Iterator[Answer]:
    yield Answer("training accuracy", got.metric("train", "accuracy"), 0.98, None)


@_exercise("ex6data2.mat")
def ex6_gaussian(got: Outcome) -> Iterator[Answer]:
    a, b = torch.tensor([[[1.0, 2, 1]], [[0, 4, -1]]], dtype=torch.float64)
    yield Answer(
        "k((1, 2, 1), (0, 4, −1))", make_kernel("gaussian", sigma=2).against(b)(a), 0.324652
    )
    yield Answer("training accuracy", got.metric("train", "accuracy"), 0.98, None)


@_exercise("ex6data3.mat")
def ex6(got: Outcome) -> Iterator[Answer]:
    yield Answer("best validation error", 1 - got.metric("val", "accuracy"), 0.035)
    tried = json.loads((got.folder / "selection.json").read_bytes())["candidates"]
    usual = next(c for c in tried if c["options"] == {"model.C": 1, "model.sigma": 0.1})
    yield Answer("at C = 1, σ = 0.1", usual["val_error"], 0.035)


@_exercise("spamTrain.mat")
def ex6_spam(got: Outcome) -> Iterator[Answer]:
    yield Answer("training accuracy", got.metric("train", "accuracy"), 0.99825)
    yield Answer("test accuracy", got.metric("test", "accuracy"), 0.989)


@_exercise("ex7data2.mat")
def ex7(got: Outcome) -> Iterator[Answer]:
    pipeline = got.run.pipeline
    centroids = pipeline.features.restore(pipeline.model.get_parameter("centroids"))
    known = [[1.953995, 5.025570], [3.043671, 1.015410], [6.033667, 3.000525]]
    for number, expected in enumerate(known):
        yield Answer(f"centroid {number + 1}", sorted(centroids.tolist())[number], expected)


@_exercise("ex7data1.mat")
def ex7_pca(got: Outcome) -> Iterator[Answer]:
    axis = got.run.module_.get_parameter("components")[0].detach()
    yield Answer("first axis", axis * axis[0].sign(), [0.707107, 0.707107])
    yield Answer("variance kept", got.run.result["explained_variance_ratio"][0], 0.8678, 1e-4)


@_exercise("bird_small.png")
def ex7_colours(got: Outcome) -> Iterator[Answer]:
    from PIL import Image

    with Image.open(got.folder / "reduced.png") as image:
        yield Answer("colours", len(image.getcolors(2**24) or []), 16)


@_exercise("ex8data1.mat")
def ex8(got: Outcome) -> Iterator[Answer]:
    yield Answer("best F1", got.metric("val", "f1"), 0.875)


@_exercise("ex8data2.mat")
def ex8_many(got: Outcome) -> Iterator[Answer]:
    yield Answer("best F1 of all thresholds", got.metric("val", "f1"), 0.75)


@_exercise()
def ex8_films(got: Outcome) -> Iterator[Answer]:
    encoder: Any = got.run.pipeline.encoder
    pairs = pd.DataFrame({encoder.user: "a new user", encoder.item: encoder.items})
    predicted = got.run.pipeline.apply("predict", encoder.encode(as_table(pairs)))
    yield Answer("a user without ratings", predicted, [2.5, 2.5, 2, 2.25, 1.25])


def main(arguments: list[str]) -> int:
    """The exit status is 1 if an experiment fails or an answer differs."""
    parser = argparse.ArgumentParser("scripts/course", description=__doc__)
    parser.add_argument("dir", nargs="?", help="your copy of the exercise files; also data.dir=DIR")
    parser.add_argument("--out", help="a new folder for the runs")
    parser.add_argument("--only", nargs="+", choices=[e.name for e in EXERCISES], metavar="NAME")
    given = parser.parse_args(["--" + a if a.startswith("out=") else a for a in arguments])
    folders = _folders(given.dir)
    out, rows = new_folder(given.out, "course"), []
    for exercise in EXERCISES:
        if given.only and exercise.name not in given.only:
            continue
        data = next(
            (f for f in folders if not exercise.file or (f / exercise.file).is_file()), None
        )
        if data is None and given.dir:
            rows.append([exercise.name, f"needs {exercise.file}", "", "", "skipped"])
        else:
            print(f"experiment=course/{exercise.name}", file=sys.stderr)
            rows += _compared(exercise, data, out / exercise.name)
    show(Grid(["experiment", "quantity", "computed", "expected", ""], rows))
    same, ran, skipped = (sum(row[-1] == word for row in rows) for word in ("ok", "ran", "skipped"))
    checked = len(rows) - ran - skipped
    say(f"{same} of {checked} answers agree. The runs are in {out}", "bold")
    if ran:
        say(
            f"{counted(ran, 'experiment')} ran on generated data, which has no known answers. "
            "To check those, get the files that docs/course.md lists, and run scripts/course DIR."
        )
    if skipped:
        say(f"Skipped {counted(skipped, 'experiment')} for lack of a file in {folders[0]}.")
    return int(same < checked)


def _folders(given: str | None) -> list[Path]:
    """Where to look for the course's files."""
    if given is None:
        reference = os.environ.get("THETALAB_DATA")
        return [Path(reference, "course"), Path()] if reference else [Path()]
    if not (folder := Path(given.removeprefix("data.dir=")).expanduser()).is_dir():
        raise UserError(f"There is no folder {folder}. Give the one that holds ex1data1.txt.")
    return [folder]


def _compared(exercise: Exercise, data: Path | None, out: Path) -> list[list[str]]:
    """Without a folder that holds its file, the experiment runs on generated data."""
    line = [f"experiment=course/{exercise.name}", f"out={out}"]
    with contextlib.redirect_stdout(io.StringIO()):
        if launch("train", line if data is None else [*line, f"data.dir={data}"]):
            return [[exercise.name, "training", "", "", "FAILED"]]
    if data is None:
        cost = load(out, "cpu").result["objective"]
        return [[exercise.name, "J, on generated data", _shown(cost), "", "ran"]]
    rows = []
    for answer in exercise.answers(Outcome(out, data)):
        expected = _shown(answer.expected)
        expected = f"at least {expected}" if answer.tolerance is None else expected
        verdict = "ok" if answer.agrees else "DIFFERS"
        rows.append([exercise.name, answer.quantity, _shown(answer.computed), expected, verdict])
    return rows


def _shown(values: object) -> str:
    return ", ".join(f"{value:.8g}" for value in np.ravel(np.asarray(values, dtype=float)))


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except UserError as error:
        sys.exit(f"Error: {error}")
